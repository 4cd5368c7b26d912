"""Read one part of a source into a log: flat tables by column, all else by record."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from kmc.errors import InputError
from kmc.read import vectors
from kmc.read.delimited import Delimited
from kmc.read.duck import BATCH_ROWS
from kmc.read.events import Decoder, Rejected, Verdict
from kmc.read.fields import Field, Fields, listed, not_found, resolve, simple, spell
from kmc.read.ids import Unusable, shown
from kmc.read.layout import Layout
from kmc.read.log import EXAMPLES, Log
from kmc.read.records import MAPPED, UNTIMED, Click, Delete, Mapper
from kmc.read.sources import JsonLines, Table

_SURVEYED = 1000  # records of a JSON file whose keys are looked at
_TIME_LIKE = re.compile(r"time|^date|date$|stamp|^ts\d*$|edat$|^(when|day|dt|hour)$")


def table_mapper(table: Table, layout: Layout, baskets: bool) -> Mapper:
    """Raises InputError if a column is missing or ambiguous."""
    try:
        fields = resolve(layout, table.columns, baskets, table=True)
    except Unusable as problem:
        raise InputError(
            f"{table.name}: {problem.detail}; name the right one of {listed(table.columns)}"
            " with an option such as --session, --item or --time"
        ) from None
    if fields.absent:
        role, given = fields.absent[0]
        raise InputError(f"{table.name}: {not_found(role, given, table.columns, 'column')}")
    _require_no_time(table.name, layout, fields, table.columns)
    _require_no_finer_time(table.name, layout, fields, table.columns)
    return Mapper(layout, baskets, fields)


def scan_table(table: Table, mapper: Mapper, log: Log, enough: Callable[[], bool]) -> None:
    fields = mapper.table
    assert fields is not None
    log.found(fields, table.columns)
    if not fields.time and log.untimed is None:
        log.untimed = table.name
    by_column = all(len(one) == 1 for one in fields.used()) and all(
        len(path) == 1 for path in fields.paths()
    )
    first_row = log.rows
    examples: dict[int, str] = {}
    for batch in table.batches(fields.columns(), log.refuse):
        batch = tidy(batch, table)
        if by_column and not any(pa.types.is_nested(kind) for kind in batch.schema.types):
            bad = _add_columns(batch, fields, mapper, log)
        else:
            bad = log.add_verdicts(verdict(mapper, row) for row in as_records(batch))
        for row in bad[: EXAMPLES - len(examples)]:
            [record] = as_records(batch.slice(row - log.rows + len(batch), 1))
            found = verdict(mapper, record)
            examples[row - first_row] = found.detail if isinstance(found, Rejected) else "unusable"
        if enough():
            break
    if examples:
        for place, cause in zip(table.places(list(examples)), examples.values(), strict=True):
            log.name_problem(place, cause)


def scan_json(lines: JsonLines, decoder: Decoder, log: Log, enough: Callable[[], bool]) -> None:
    """The daemon's own decoder reads the lines, so a file and a topic cannot disagree."""

    def verdicts() -> Iterator[Verdict]:
        for noun, number, text in lines.records():
            found = decoder.parse(text, UNTIMED)
            if isinstance(found, Rejected):
                log.name_problem(f"{lines.name}, {noun} {number}", found.detail)
            elif log.untimed is None and _lacks_time(found):
                log.untimed = f"{lines.name}, {noun} {number}"
            yield found

    usable, rows = log.usable, -1
    stream = verdicts()
    while log.rows > rows and not enough():
        rows = log.rows
        log.add_verdicts(islice(stream, BATCH_ROWS))
    keys, seen = survey(decoder, (text for *_, text in islice(lines.records(), _SURVEYED)), log)
    for role, given in seen[0].absent if seen and log.usable == usable else ():
        if all((role, given) in fields.absent for fields in seen):
            raise InputError(f"{lines.name}: {not_found(role, given, keys, 'field')}")
    if seen and not any(fields.time for fields in seen):
        _require_no_time(lines.name, decoder.mapper.layout, seen[0], keys)


def survey(decoder: Decoder, values: Iterable[bytes], log: Log) -> tuple[list[str], list[Fields]]:
    """The keys of some JSON records, and where their fields are, which the log is told."""
    shapes: dict[tuple[str, ...], Fields] = {}
    for value in values:
        with suppress(Unusable):
            record = decoder.record(value)
            if isinstance(record, dict) and MAPPED not in record:
                shapes[tuple(record)] = decoder.mapper.fields(record)
    for keys, fields in shapes.items():
        log.found(fields, keys)
    return list(dict.fromkeys(key for keys in shapes for key in keys)), list(shapes.values())


def tidy(batch: pa.RecordBatch, table: Table) -> pa.RecordBatch:
    columns = [vectors.plain(column) for column in batch.columns]
    for name, column in zip(batch.schema.names, columns, strict=True):
        if vectors.has_lost_digits(column):
            raise InputError(
                f"{table.name}: the column {shown(name)} has lost digits as a"
                f" {column.type.bit_width}-bit float: load it as whole numbers or text"
            )
    if isinstance(table, Delimited):
        columns = [vectors.without_marks(column) for column in columns]
    return pa.record_batch(columns, names=batch.schema.names)


def as_records(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    try:
        return list(batch.to_pylist(maps_as_pydicts="lossy"))
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"a value in {listed(batch.schema.names)} is unreadable: {error}"
        ) from None


def verdict(mapper: Mapper, row: dict[str, Any]) -> Verdict:
    """Of a table's row. Unlike an event, it has no other time than its own to fall back on."""
    try:
        found = mapper.read(row, UNTIMED)
    except Unusable as problem:
        return Rejected(problem.reason, problem.detail)
    if mapper.table and mapper.table.time and _lacks_time(found):
        return Rejected("missing_field", "the time is missing")
    return found


def _lacks_time(found: list[Click] | Delete) -> bool:
    return isinstance(found, list) and any(click[2] == UNTIMED for click in found)


def _require_no_time(name: str, layout: Layout, fields: Fields, names: list[str]) -> None:
    """Row order stands in for time only if nothing looks like a time."""
    if fields.time or layout.time == "":
        return
    others = [one for one in names if one not in fields.columns()]
    if layout.gap_micros or any(_TIME_LIKE.search(simple(one)) for one in others):
        raise InputError(
            f"{name}: no time of a usual name among {listed(names)}: name it with --time"
            + ("" if layout.gap_micros else ", or go by the order of the rows with --no-time")
        )


def _require_no_finer_time(name: str, layout: Layout, fields: Fields, names: list[str]) -> None:
    """A day is taken for the time unasked only if no other column may order its clicks."""
    day = spell(fields.time)
    if layout.time or fields.time_offset or simple(day) not in ("date", "eventdate"):
        return
    others = [one for one in names if one not in fields.columns()]
    if finer := [one for one in others if _TIME_LIKE.search(simple(one))]:
        raise InputError(
            f"{name}: the time could be {listed([day, *finer], ' or ')}: name it with --time"
        )


def _add_columns(batch: pa.RecordBatch, fields: Fields, mapper: Mapper, log: Log) -> list[int]:
    """Returns the numbers of the unusable rows."""
    layout = mapper.layout
    rows = np.arange(log.rows, log.rows + len(batch))
    log.rows += len(batch)

    def parts(field: Field) -> list[pa.Array]:
        return [batch[path[0]] for choice in field for path in choice]

    for field, test in [*fields.where, *[(fields.event, mapper.is_click)] * bool(fields.event)]:
        wanted = vectors.holds(parts(field), test)
        log.filtered += len(batch) - int(wanted.sum())
        batch, rows = batch.filter(wanted), rows[wanted]

    columns: dict[str, Any] = {"row": rows, "time": np.full(len(batch), UNTIMED)}
    usable = np.ones(len(batch), bool)
    for role in ("session", "item", "basket")[: 2 + log.baskets]:
        columns[role] = vectors.ids(parts(getattr(fields, role)), layout.max_id_length)
        if columns[role].null_count:
            usable &= np.asarray(columns[role].is_valid())
    if fields.time:
        earliest = mapper.clock.earliest(spell(fields.time))
        offsets = parts(fields.time_offset)
        columns["time"] = vectors.times(parts(fields.time), offsets, mapper.clock, earliest)
        usable &= columns["time"] != UNTIMED
    if layout.trusted:
        columns["trusted"] = vectors.holds(parts(fields.event), mapper.is_trusted)
    log.add_columns(columns, None if usable.all() else usable)
    log.usable += int(usable.sum())
    log.bad += int((~usable).sum())
    return list(rows[~usable].tolist())
