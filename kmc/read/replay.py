"""From a log to the events that give a daemon the same sessions."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import repeat
from operator import itemgetter

import msgspec
import numpy as np
import pyarrow as pa

from kmc.errors import InputError
from kmc.read.clicks import open_log, read_log, session_ids, surviving
from kmc.read.duck import BATCH_ROWS
from kmc.read.events import Decoder, Rejected
from kmc.read.layout import Layout
from kmc.read.records import MAPPED, UNTIMED, Delete
from kmc.read.sources import JsonLines, Source

Record = tuple[bytes | None, bytes]  # a Kafka key and value


class _Event(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    session_id: str | None = None
    user_id: str | None = None
    basket_id: str | None = None
    item_id: str | None = None
    delete: bool = False
    timestamp: float  # seconds; exact to the microsecond until the year 2106
    trusted: bool = False
    mapped: int = msgspec.field(name=MAPPED)


@dataclass(frozen=True)
class Records:
    """A log's clicks and deletes in time order, and in row order at equal times.

    They are keyed by session, so one partition has all of a session and keeps that order.
    """

    clicks: pa.Table
    deletes: list[Delete]

    def __len__(self) -> int:
        return len(self.clicks) + len(self.deletes)

    def __iter__(self) -> Iterator[Record]:
        encode = msgspec.json.Encoder().encode
        deletes = (
            (time, key, _Event(session_id=key, delete=True, timestamp=time / 1e6, mapped=1))
            for key, time in sorted(self.deletes, key=itemgetter(1))
        )
        for _, key, event in merge(self._clicks(), deletes, key=itemgetter(0)):
            yield key.encode(), encode(event)

    def later_than(self, micros: int) -> int:
        return int((self.clicks["time"].to_numpy() > micros).sum())

    def _clicks(self) -> Iterator[tuple[int, str, _Event]]:
        ordered = self.clicks.take(np.argsort(self.clicks["time"].to_numpy(), kind="stable"))
        for batch in ordered.to_batches(BATCH_ROWS):
            rows = batch.to_pydict()
            optional = rows.get("basket", repeat(None)), rows.get("trusted", repeat(False))
            for key, item, time, basket, trusted in zip(
                rows["session"], rows["item"], rows["time"], *optional, strict=False
            ):
                event = _Event(item_id=item, timestamp=time / 1e6, trusted=trusted, mapped=1)
                if basket is None:
                    event.session_id = key
                else:
                    event.user_id, event.basket_id = key, basket
                yield time, key, event


def to_records(
    source: Source, layout: Layout | None = None, *, baskets: bool = False, split: bool = True
) -> Records:
    """Read all of a log, so that a bad row stops a replay before anything is sent.

    With `split`, the layout's gap is applied here. Without, it is left to the daemon.
    """
    layout = layout or Layout()
    log = read_log(open_log(source, layout, baskets), layout, baskets)
    clicks = surviving(log)
    if split:
        clicks = clicks.set_column(0, "session", session_ids(clicks, layout.gap_micros))
    return Records(clicks, log.deletes)


def raw_records(source: Source, layout: Layout, baskets: bool) -> list[Record]:
    """The lines of JSON files as they are, usable or not, keyed by session where there is one."""
    decoder = Decoder(layout, baskets)
    records: list[Record] = []
    for part in open_log(source, layout, baskets):
        if not isinstance(part, JsonLines):
            raise InputError(f"{part.name} is not JSON lines, so it cannot be sent as it is")
        for *_, text in part.records():
            found = decoder.parse(text, UNTIMED)
            first = found[0] if found and isinstance(found, list) else found
            key = None if isinstance(first, list | Rejected) else first[0].encode()
            records.append((key, text.strip()))
    return records
