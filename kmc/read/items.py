"""Small tables about items: a list of them, their weights, and their names."""

import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike

import msgspec

from kmc.errors import InputError
from kmc.read.delimited import Delimited
from kmc.read.fields import USUAL, listed, simple, usual
from kmc.read.ids import Unusable, as_id, as_text, shown
from kmc.read.layout import Layout
from kmc.read.scan import as_records
from kmc.read.sources import JsonLines, Source, Table, open_all

_ITEM = (*USUAL["item"], "id")
_WEIGHT = ("weight", "margin value score price")
_NAME = ("name itemname productname", "title label", "description")
_MARK = ("sustainable", "issustainable")
_YES, _NO = {"true", "t", "yes", "y", "1"}, {"false", "f", "no", "n", "0", ""}
_HEADINGS = set(" ".join(_ITEM).split())

_Row = tuple[str, dict[str, object]]  # its place, and its cells by name


def read_items(source: Source) -> frozenset[str]:
    """The ids in a table's item column, in a file of one id a line, or in a collection."""
    if isinstance(source, set | frozenset | list | tuple) or len(getattr(source, "shape", ())) == 1:
        items = source.tolist() if hasattr(source, "tolist") else source
        return frozenset(_id("the item list", item) for item in items)
    return frozenset(item for place, item, row in _entries(source) if _is_marked(place, row))


def read_item_weights(source: Source) -> dict[str, float]:
    """Each item's weight, from columns such as `item_id,weight` or from a mapping."""
    weights: dict[str, float] = {}
    for place, item, row in _entries(source, ("weight", _WEIGHT)):
        value = row["weight"]
        try:
            weight = float(str(value))
        except ValueError:
            weight = math.nan
        if not math.isfinite(weight):
            raise InputError(f"{place}: the weight {shown(value)} is not a number such as 1.5")
        if weights.setdefault(item, weight) != weight:
            raise InputError(f"{place}: item {shown(item)} already has another weight")
    return weights


def read_catalogue(source: Source) -> dict[str, str]:
    """Each item's first name, from columns such as `item_id,name` or from a mapping."""
    names: dict[str, str] = {}
    for _, item, row in _entries(source, ("name", _NAME)):
        if name := as_text(row["name"]):
            names.setdefault(item, name)
    return names


def _is_marked(place: str, row: dict[str, object]) -> bool:
    """False for an item that a `sustainable` column says is not."""
    mark = next((row[name] for name in row if simple(name) in _MARK), True)
    answer = (as_text(mark) or "").casefold().removesuffix(".0")
    if answer not in _YES | _NO:
        raise InputError(f"{place}: sustainable must be true or false, not {shown(mark)}")
    return answer in _YES


def _entries(
    source: Source, *others: tuple[str, Sequence[str]]
) -> Iterator[tuple[str, str, dict[str, object]]]:
    """Each row's place, its item and its cells, which the `others` are among under their roles."""
    roles = [("item", _ITEM), *others]
    if isinstance(source, Mapping):
        place = "the mapping"
        yield from ((place, _id(place, key), {roles[-1][0]: source[key]}) for key in source)
        return
    chosen: dict[tuple[str, ...], list[str]] = {}
    for part in open_all(source, Layout(), None, _fit):
        for place, row in _json_rows(part) if isinstance(part, JsonLines) else _table_rows(part):
            names = tuple(row)
            if names not in chosen:
                chosen[names] = _choose(part.name, names, roles)
            row |= {role: row[name] for (role, _), name in zip(roles, chosen[names], strict=True)}
            yield place, _id(place, row["item"]), row
    if not chosen:
        raise InputError(
            f"{source if isinstance(source, str | PathLike) else 'the frame'} is empty"
        )


def _fit(cells: Sequence[str]) -> int:
    return any(simple(cell) in _HEADINGS for cell in cells)


def _choose(name: str, names: Sequence[str], roles: list[tuple[str, Sequence[str]]]) -> list[str]:
    """A column for each role: by its usual name, or in order if there are no other columns."""
    try:
        found = [usual(role, groups, names) for role, groups in roles]
    except Unusable as problem:
        raise InputError(f"{name}: {problem.detail}") from None
    taken = [str(field[0][0][0]) if field else None for field in found]
    if None in taken and len(names) != len(roles):
        role = roles[taken.index(None)][0]
        raise InputError(f"{name}: no {role} column among {listed(names)}")
    spare = (one for one in names if one not in taken)
    return [one or next(spare) for one in taken]


def _table_rows(table: Table) -> Iterator[_Row]:
    if isinstance(table, Delimited):
        for row, is_data in table.everything():
            place = f"{table.name}, line {row.line}"
            if is_data and row.problem:
                raise InputError(f"{place}: {row.problem}")
            if is_data:
                yield place, dict(zip(table.columns, row.cells, strict=False))
        return
    batches = table.batches(table.columns, lambda *_: None)
    for number, record in enumerate((one for batch in batches for one in as_records(batch)), 1):
        yield f"{table.name}, row {number}", record


def _json_rows(lines: JsonLines) -> Iterator[_Row]:
    for noun, number, text in lines.records():
        place = f"{lines.name}, {noun} {number}"
        try:
            record = msgspec.json.decode(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{place}: not valid JSON ({error})") from None
        yield place, record if isinstance(record, dict) else {"item": record}


def _id(place: str, value: object) -> str:
    try:
        return as_id(value, "item", 2**31)
    except Unusable as problem:
        raise InputError(f"{place}: {problem.detail}") from None
