"""From one record, flat or nested, to its clicks. This defines what every reader returns."""

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from kmc.errors import InputError
from kmc.read.conditions import one_of
from kmc.read.fields import Field, Fields, name_filter, resolve, spell
from kmc.read.ids import Unusable, as_id, as_text, joined, shown
from kmc.read.layout import Layout
from kmc.read.paths import Each, Path, follow
from kmc.read.times import Clock, offset_micros

Click = tuple[str, str, int, str | None, bool]  # session, item, microseconds, basket, trusted
Record = dict[str, Any]
Scope = tuple[Any, ...]  # a record, then one element of each list on the way to an item
Getter = Callable[[Scope], Any]

UNTIMED = -(2**62)  # stands for a time that the record does not state
MAPPED = "kmc"  # marks an event that `kmcd replay` has already mapped and filtered
_SPLIT_SUFFIX = 20  # room for the "@time" that a gap adds to a session id


class Delete(NamedTuple):
    """Erase the clicks of a session, or user, up to and including a time."""

    session: str
    time: int


class Mapper:
    """Applies a layout to records, whose keys may differ from one to the next."""

    def __init__(self, layout: Layout, baskets: bool, fields: Fields | None = None) -> None:
        """`fields` is given for the rows of a table, which are clicks and nothing else."""
        if baskets and layout.gap_micros:
            raise InputError("a gap splits sessions, not users' baskets: set it to 0")
        self.layout = layout
        self.baskets = baskets
        self.clock = Clock(layout.time_format)
        self.table = fields
        self._table_shapes = None if fields is None else self._shapes(fields)
        self.is_click = one_of((layout.events or ("*",)) + layout.trusted)
        self.is_trusted = one_of(layout.trusted)
        self._may_matter = name_filter(layout)
        self._shapes_among = lru_cache(maxsize=256)(self._resolve)
        self._shapes_for = lru_cache(maxsize=256)(  # optional keys make many sets of keys
            lambda keys: self._shapes_among(tuple(filter(self._may_matter, keys)))
        )
        self._mapped: Mapper | None = None

    def read(self, record: object, untimed: int) -> list[Click] | Delete:
        """A record's clicks, none if it is filtered out, or a delete. Raises Unusable.

        `untimed` is the time of whatever states none.
        """
        if not isinstance(record, dict):
            raise Unusable("not_an_object", "the record is not a JSON object")
        if self.table is None:
            if record.get(MAPPED) == 1 and self.layout is not _AS_MAPPED:
                return self._read_mapped(record, untimed)
            if record.get("delete") is True:
                return self._delete(record, untimed)
        clicks = []
        limit = self.layout.max_id_length
        for shape, scope, items, trusted in self._found(record):
            session = as_id(shape.session(scope), "user" if self.baskets else "session", limit)
            basket = as_id(shape.basket(scope), "basket", limit) if self.baskets else None
            ids = [as_id(item, "item", limit) for item in items]
            time = self._click_time(shape, scope, untimed)
            clicks += [(session, item, time, basket, trusted) for item in ids]
        return clicks

    def remove(self, record: Record, unwanted: Collection[int]) -> None:
        """Take the clicks at these positions of `read`'s answer out of the record's lists."""
        position = 0
        for shape, scope, items, _ in list(self._found(record)):
            stay = [item for at, item in enumerate(items, position) if at not in unwanted]
            position += len(items)
            items[:] = stay  # the record's own list, where the item field holds one
            if not stay and shape.lists:
                holder = follow(scope[-2], shape.lists[-1][0])
                if isinstance(holder, list):
                    holder.remove(scope[-1])

    def fields(self, record: Record) -> Fields:
        return self._shapes_for(tuple(record))[0].fields

    def _resolve(self, keys: tuple[str, ...]) -> list["_Shape"]:
        return self._shapes(resolve(self.layout, keys, self.baskets, table=False))

    def _shapes(self, fields: Fields) -> list["_Shape"]:
        earliest = self.clock.earliest(spell(fields.time))
        items: list[Field] = [(parts,) for parts in fields.item]
        return [_Shape(fields, item, earliest) for item in items or [()]]

    def _found(self, record: Record) -> Iterator[tuple["_Shape", Scope, list[Any], bool]]:
        """Each place in the record that passes the filters, with its items and its trust."""
        for shape in self._table_shapes or self._shapes_for(tuple(record)):
            scopes = shape.scopes(record)
            values = [shape.item(scope) for scope in scopes]
            if has_item := values.count(None) < len(values):
                break
        for scope, value in zip(scopes, values, strict=True):
            if value is None and has_item and not shape.lists_events:
                continue  # a context of another kind beside the product's
            trusted = False
            if self.layout.events or self.layout.trusted:
                kind = shape.event(scope)
                if not self.is_click(kind):
                    continue
                trusted = self.is_trusted(kind)
            for get, holds in shape.where:
                if not holds(get(scope)):
                    break
            else:
                yield shape, scope, value if type(value) is list and value else [value], trusted

    def _click_time(self, shape: "_Shape", scope: Scope, untimed: int) -> int:
        if (stated := shape.time(scope)) is None:
            return untimed
        time = self.clock.micros(stated)
        if time < shape.earliest:
            raise Unusable(
                "bad_time",
                f"the date {shown(stated)} needs a time format, such as spreadsheet, %Y%m%d or s",
            )
        if shape.fields.time_offset:
            return self.clock.checked(time + offset_micros(shape.time_offset(scope)), stated)
        return time

    def _delete(self, record: Record, untimed: int) -> Delete:
        shape = self._shapes_for(tuple(record))[0]
        scope = shape.scopes(record)[0]
        session = _first(record.get("session_id"), shape.session(scope), record.get("user_id"))
        if shape.time(scope) is None and record.get("timestamp") not in (None, ""):
            time = Clock().micros(record["timestamp"])  # the layout's format is another field's
        else:
            time = self._click_time(shape, scope, untimed)
        limit = self.layout.max_id_length + _SPLIT_SUFFIX
        return Delete(as_id(session, "session", limit), time)

    def _read_mapped(self, record: Record, untimed: int) -> list[Click] | Delete:
        self._mapped = self._mapped or Mapper(_AS_MAPPED, self.baskets)
        found = self._mapped.read(record, untimed)
        if isinstance(found, Delete):
            return found
        limit = self.layout.max_id_length
        for session, item, _, basket, _ in found:
            as_id(session, "session", limit + _SPLIT_SUFFIX)
            as_id(max(item, basket or "", key=len), "item or basket", limit)
        return [(*click[:4], record.get("trusted") is True) for click in found]


_AS_MAPPED = Layout(max_id_length=2**16)


class _Shape:
    """The fields as seen from one alternative for the item.

    Each list on the way to the item is walked. Another field that goes through the same list
    reads the same element, so `events[].ts` is the time of its own `events[].aid`.
    """

    def __init__(self, fields: Fields, item: Field, earliest: int) -> None:
        self.fields = fields
        self.earliest = earliest
        self._lead = item[0][0] if item else ()
        self._starts = [0]  # where the path goes on after each list
        self.lists: list[tuple[Path, Each]] = []
        for at, step in enumerate(self._lead):
            if isinstance(step, Each):
                self.lists.append((self._lead[self._starts[-1] : at], step))
                self._starts.append(at + 1)
        self.item = self._getter(item)
        self.session = self._getter(fields.session)
        self.basket = self._getter(fields.basket)
        self.event = self._getter(fields.event)
        self.time = self._getter(fields.time, _date_and_time)
        self.time_offset = self._getter(fields.time_offset)
        self.where = [(self._getter(field), holds) for field, holds in fields.where]
        self.lists_events = any(self._depth(path) for parts in fields.time for path in parts)

    def scopes(self, record: Record) -> list[Scope]:
        scopes: list[Scope] = [(record,)]
        for path, each in self.lists:
            scopes = [
                (*scope, element)
                for scope in scopes
                for element in each.elements(follow(scope[-1], path)) or [None]
            ]
        return scopes

    def _depth(self, path: Path) -> int:
        return sum(path[:start] == self._lead[:start] for start in self._starts) - 1

    def _getter(self, field: Field, join: Callable[[list[object]], object] = joined) -> Getter:
        """A function from a scope to the field's value, which is None if blank."""
        if len(field) != 1:
            choices = [self._getter((parts,), join) for parts in field]
            return lambda scope: _first(*[get(scope) for get in choices])
        if len(field[0]) > 1:
            parts = [self._getter(((path,),)) for path in field[0]]
            return lambda scope: join([get(scope) for get in parts])
        depth = self._depth(field[0][0])
        rest = field[0][0][self._starts[depth] :]

        def get(scope: Scope) -> Any:
            value = follow(scope[depth], rest)
            blank = not value.strip() if type(value) is str else value != value
            return None if blank else value

        return get


def _first(*values: Any) -> Any:
    for value in values:
        if value is not None:
            return value
    return None


def _date_and_time(parts: list[object]) -> str | None:
    return None if None in parts else " ".join(as_text(part) or str(part) for part in parts)
