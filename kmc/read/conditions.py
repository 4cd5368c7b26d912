"""Filters such as `type=view|cart`, `InvoiceNo!=C*` and `Quantity>0`."""

import fnmatch
import operator
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from kmc.errors import InputError
from kmc.read.ids import as_text

Test = Callable[[object], bool]

_SYNTAX = re.compile(r"((?:\[[^\]]*\]|[^=!<>\[])+)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition(NamedTuple):
    """A field, and a test of its value. A missing value is tested as the empty text."""

    field: str
    holds: Test

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _SYNTAX.fullmatch(text)
        if not match or not match[1].strip():
            raise InputError(
                f"{text!r} is not a condition such as type=view, InvoiceNo!=C* or Quantity>0"
            )
        field, sign, operand = (part.strip() for part in match.groups())
        if sign in _ORDERS:
            return cls(field, _compares(_ORDERS[sign], operand))
        matches = one_of(operand.split("|"))
        return cls(field, (lambda value: not matches(value)) if sign == "!=" else matches)


def one_of(patterns: Iterable[str]) -> Test:
    """A test for any of the patterns, in which * and ? are wildcards."""
    choices = [fnmatch.translate(pattern.strip().replace("[", "[[]")) for pattern in patterns]
    match = re.compile("|".join(choices) or "(?!)").match
    return lambda value: match(_text(value)) is not None


def _compares(order: Callable[..., bool], bound: str) -> Test:
    """Compare as numbers if the bound is one, and else as text, which suits ISO dates."""
    try:
        number = float(bound)
    except ValueError:
        return lambda value: bool(text := _text(value)) and order(text, bound)

    def holds(value: object) -> bool:
        try:
            return order(float(_text(value).replace(",", ".")), number)
        except ValueError:
            return False

    return holds


def _text(value: object) -> str:
    text = as_text(value)
    return str(value) if text is None else text
