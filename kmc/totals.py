"""Partial sums over some of the validation sessions, in the form that workers exchange."""

import json
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from kmc.arrays import Int64s, Keys
from kmc.columns import lookup

# Sums over validation sessions of a session's contribution, its square, and 1 where it is not 0.
# A square needs more than 64 bits, so it is split in two.
COLUMNS = 4
SUM, SQUARES_HIGH, SQUARES_LOW, SUPPORT = range(COLUMNS)
LOW_BITS = 38


class Overall(NamedTuple):
    """Sums that belong to no one session."""

    queries: int
    utility: int  # of the model itself, in fixed point
    noise: float  # squared Monte Carlo error


class Totals(NamedTuple):
    """Absolute sums, for the sessions that have any, by the hash of their id."""

    keys: Keys
    sums: Int64s
    overall: Overall

    def to_bytes(self) -> bytes:
        table = pa.table(
            [self.keys, *np.ascontiguousarray(self.sums.T)],
            names=["key", *map(str, range(COLUMNS))],
            metadata={"overall": json.dumps(self.overall)},
        )
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        table = pa.ipc.open_stream(data).read_all()
        keys, *columns = (column.to_numpy() for column in table.columns)
        overall = Overall(*json.loads(table.schema.metadata[b"overall"]))
        return cls(keys, np.column_stack(columns), overall)


def merge(parts: Sequence[Totals], keys: Keys) -> tuple[Int64s, Overall]:
    """The sums of all parts for the sessions with these keys. Other sessions' are left out."""
    sums = np.zeros((len(keys), COLUMNS), dtype=np.int64)
    for part in parts:
        rows = lookup(pa.array(keys), pa.array(part.keys))
        sums[rows >= 0] += part.sums[rows[rows >= 0]]
    return sums, Overall(
        queries=sum(part.overall.queries for part in parts),
        utility=sum(part.overall.utility for part in parts),
        noise=sum(part.overall.noise for part in parts),
    )
