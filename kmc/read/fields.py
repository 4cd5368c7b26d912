"""Match a layout to the columns of a table or the keys of a record."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kmc.read import paths
from kmc.read.conditions import Condition, Test
from kmc.read.ids import Unusable, shown
from kmc.read.layout import Layout
from kmc.read.paths import Path
from kmc.read.presets import PRESETS

Field = tuple[tuple[Path, ...], ...]  # alternatives, each of parts to join; empty if not found

# Groups of names, as `simple` spells them. A later group counts only if no earlier name is there.
USUAL = {
    "session": ("sessionid session sessionkey usersession", "sid visitid invoiceno invoice"),
    "user": ("userid user customerid customer", "sessionid"),
    "basket": ("basketid basket", "orderid invoiceno invoice transactionid"),
    "item": ("itemid item productid product", "sku stockcode articleid aid itemids items"),
    "time": (
        "timestamp time ts datetime eventtime eventtimestamp",
        "createdat unixtime epoch timestampms clicktime invoicedate orderdate eventdate date",
    ),
    "event": ("eventtype event eventname", "type action"),
}
USUAL_NAMES = frozenset(" ".join(" ".join(groups) for groups in USUAL.values()).split())
DOCUMENTED = {
    "session": "session_id",
    "user": "user_id",
    "basket": "basket_id",
    "item": "item_id",
    "time": "timestamp",
}


@dataclass(frozen=True)
class Fields:
    session: Field
    item: Field
    time: Field
    time_offset: Field
    basket: Field
    event: Field
    where: tuple[tuple[Field, Test], ...]
    absent: tuple[tuple[str, str | None], ...]  # (role, what the layout calls it) where not found

    def roles(self) -> dict[str, Field]:
        names = ("session", "basket", "item", "time", "time_offset", "event")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def used(self) -> list[Field]:
        return [*self.roles().values(), *(field for field, _ in self.where)]

    def paths(self) -> Iterator[Path]:
        return (path for field in self.used() for parts in field for path in parts)

    def columns(self) -> list[str]:
        """The top-level names that are read."""
        return list(dict.fromkeys(str(path[0]) for path in self.paths()))


@lru_cache(maxsize=4096)
def simple(name: str) -> str:
    """A name without case, spaces and punctuation: `Session ID` and `session_id` agree."""
    return re.sub(r"[\W_]+", "", name.casefold())


def spell(field: Field) -> str:
    return "|".join("+".join(map(paths.spell, parts)) for parts in field)


def name_filter(layout: Layout) -> Callable[[str], bool]:
    """A quick test that every name passes which `resolve` could pick."""
    given = (layout.session, layout.item, layout.time, layout.time_offset, layout.basket)
    text = simple("".join(filter(None, (*given, layout.event, *layout.where, "timeframe"))))
    return lambda name: simple(name) in text or simple(name) in USUAL_NAMES


def resolve(layout: Layout, names: Sequence[str], baskets: bool, *, table: bool) -> Fields:
    """Find each field among the names. Raises Unusable if several usual names compete.

    Only a table has positions. In a record, the documented event's own keys beat other names.
    """
    absent: list[tuple[str, str | None]] = []

    def find(role: str, given: str | None, required: bool = True) -> Field:
        if given is not None:
            field = locate(given, names, table)
        elif not table and DOCUMENTED.get(role) in names:
            field = (((DOCUMENTED[role],),),)
        else:
            field = usual(role, USUAL[role], names)
        if not field and (given or required):
            absent.append((role, given))
        return field

    session = find("user" if baskets else "session", layout.session)
    basket = find("basket", layout.basket) if baskets else ()
    item = find("item", layout.item)
    time = find("time", layout.time, required=False)
    offset = find("time offset", layout.time_offset or "", required=False)
    if layout.time_offset is None and simple(spell(time)) == "eventdate":
        offset = locate("timeframe", names, table)
    event = find("event", layout.event) if layout.events or layout.trusted else ()
    conditions = map(Condition.parse, layout.where)
    where = tuple((find("filter", field), holds) for field, holds in conditions)
    return Fields(session, item, time, offset, basket, event, where, tuple(absent))


def usual(role: str, groups: Sequence[str], names: Sequence[str]) -> Field:
    for group in groups:
        found = [name for name in names if simple(name) in group.split()]
        if len(found) > 1:
            raise Unusable("ambiguous_field", f"the {role} could be {listed(found, ' or ')}")
        if found:
            return (((found[0],),),)
    return ()


def locate(text: str, names: Sequence[str], table: bool) -> Field:
    """The alternatives of a field that are among the names."""
    if text in names:
        return (((text,),),)
    choices = (
        tuple(_path(part, names, table) for part in paths.split(choice, "+"))
        for choice in paths.split(text, "|")
    )
    return tuple(parts for parts in choices if parts and all(parts))


def _path(text: str, names: Sequence[str], table: bool) -> Path:
    if name := _named(text, names):  # also a nested field that an export has flattened
        return (name,)
    if table and text.isdecimal() and 1 <= int(text) <= len(names):
        return (names[int(text) - 1],)
    path = paths.parse(text)
    if len(path) > 1 and isinstance(path[0], str) and (name := _named(path[0], names)):
        return (name, *path[1:])
    return ()


def _named(text: str, names: Sequence[str]) -> str | None:
    if text in names:
        return text
    wanted = simple(text)
    found = [name for name in names if simple(name) == wanted]
    if len(found) > 1:
        raise Unusable("ambiguous_field", f"{shown(text)} could be {listed(found, ' or ')}")
    return found[0] if found and wanted else None


def listed(names: Sequence[str], between: str = ", ") -> str:
    return between.join(map(shown, names[:40])) + (", ..." if len(names) > 40 else "")


def not_found(role: str, given: str | None, names: Sequence[str], noun: str) -> str:
    """The message for a missing column or field: what is there, and what may help."""
    what = f"no {noun} {shown(given)} for the {role}" if given else f"no {role} {noun}"
    option = {"user": "session", "filter": "where"}.get(role, role.replace(" ", "-"))
    fix = f"name it with --{option}"
    known = set(map(simple, names))
    if role == "session" and not given and "userid" in known:
        fix += " (and --gap 30m to split users' clicks), or read baskets with --model tifu"
    for name, preset in PRESETS.items() if role in ("session", "item") and not given else ():
        if all(locate(preset[key], names, False) for key in ("session", "item")):
            fix += f", or try --preset {name}"
            break
    return f"{what} among {listed(names) or 'none'}: {fix}"
