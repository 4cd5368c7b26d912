"""What has been read so far: the usable clicks, and an account of every other row."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from kmc.read.events import Rejected, Verdict
from kmc.read.fields import Fields, spell
from kmc.read.records import UNTIMED, Click, Delete
from kmc.read.times import EARLIEST

EXAMPLES = 10  # unusable rows that are named one by one


@dataclass
class Log:
    """Every row is counted once: as usable, filtered, a delete or bad."""

    baskets: bool
    trusted: bool
    origins: bool = False  # whether each click keeps the number of its row

    batches: list[pa.RecordBatch] = field(default_factory=list)
    deletes: list[Delete] = field(default_factory=list)
    rows: int = 0  # those that could be split into cells, which `origins` counts
    usable: int = 0
    filtered: int = 0
    bad: int = 0
    problems: list[str] = field(default_factory=list)
    untimed: str | None = None  # the first place that has no time
    fields: dict[str, list[str]] = field(default_factory=dict)  # by role, where it was found
    names: dict[str, None] = field(default_factory=dict)  # all columns or keys, in order
    inputs: list[str] = field(default_factory=list)
    by_row: bool = False  # whether the order of the rows stands in for times
    _open_deletes: list[tuple[str, int]] = field(default_factory=list)  # with the batches above

    @property
    def schema(self) -> pa.Schema:
        columns = [("session", pa.string()), ("item", pa.string()), ("time", pa.int64())]
        columns += [("basket", pa.string())] * self.baskets
        columns += [("trusted", pa.bool_())] * self.trusted
        return pa.schema(columns + [("row", pa.int64())] * self.origins)

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self.batches, self.schema)

    def add_columns(self, columns: dict[str, object], keep: object = None) -> None:
        batch = pa.RecordBatch.from_pydict(columns, schema=self.schema)
        # Either way a copy: one buffer shared with DuckDB would keep all of its batch alive.
        self.batches.append(pa.concat_batches([batch]) if keep is None else batch.filter(keep))

    def add_verdicts(self, verdicts: Iterable[Verdict]) -> list[int]:
        """Take in one row for each. Returns the numbers of those that are unusable."""
        clicks: list[Click] = []
        rows: list[int] = []
        bad = []
        for found in verdicts:
            if isinstance(found, Rejected):
                bad.append(self.rows)
            elif isinstance(found, Delete) and found.time != UNTIMED:
                self.deletes.append(found)
            elif isinstance(found, Delete):
                self._add_clicks(clicks, rows)
                clicks, rows = [], []
                self._open_deletes.append((found.session, len(self.batches)))
            elif found:
                clicks += found
                rows += [self.rows] * len(found)
                self.usable += 1
            else:
                self.filtered += 1
            self.rows += 1
        self._add_clicks(clicks, rows)
        self.bad += len(bad)
        return bad

    def _add_clicks(self, clicks: list[Click], rows: list[int]) -> None:
        if clicks:
            names = ("session", "item", "time", "basket", "trusted")
            self.add_columns(
                {**dict(zip(names, zip(*clicks, strict=True), strict=True)), "row": rows}
            )

    def refuse(self, place: str, cause: str) -> None:
        self.bad += 1
        self.name_problem(place, cause)

    def name_problem(self, place: str, cause: str) -> None:
        if len(self.problems) < EXAMPLES:
            self.problems.append(f"{place}: {cause}")

    def found(self, fields: Fields, names: Iterable[str]) -> None:
        self.names |= dict.fromkeys(names)
        for role, one in fields.roles().items():
            places = self.fields.setdefault(role, [])
            if spell(one) not in places:
                places.append(spell(one))

    def snapshot(self) -> dict[str, Any]:
        return {name: copy(value) for name, value in vars(self).items()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        vars(self).update(snapshot)

    def settle_times(self) -> None:
        """Give times to clicks and deletes that have none, or count the clicks as unusable.

        If no click has a time, rows are a second apart, and baskets go by their ids.
        """
        if self.untimed is not None:
            timed = [np.asarray(batch["time"]) != UNTIMED for batch in self.batches]
            self.by_row = not any(mask.any() for mask in timed)
            if self.by_row:
                self._number_rows()
            elif lost := sum(int((~mask).sum()) for mask in timed):
                self.batches = list(map(pa.RecordBatch.filter, self.batches, timed))
                self.usable -= lost
                self.bad += lost
                self.name_problem(self.untimed, "the time is missing, though other rows have one")
        if self._open_deletes:  # such a delete reaches the clicks above it
            peaks = (np.max(batch["time"].to_numpy(), initial=EARLIEST) for batch in self.batches)
            reach = list(accumulate(map(int, peaks), max, initial=EARLIEST))
            self.deletes += [Delete(session, reach[at]) for session, at in self._open_deletes]

    def _number_rows(self) -> None:
        start = 0
        for at, batch in enumerate(self.batches):
            micros = np.arange(start, start + len(batch)) * (0 if self.baskets else 1_000_000)
            self.batches[at] = batch.set_column(2, "time", pa.array(micros))
            start += len(batch)
