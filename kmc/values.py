"""The result of a valuation."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from kmc import flags
from kmc.arrays import Bools, Floats, Int64s
from kmc.kernel.play import ONE
from kmc.kernel.rules import Rules
from kmc.sessions import Sessions
from kmc.totals import LOW_BITS, SQUARES_HIGH, SQUARES_LOW, SUM, SUPPORT, Overall


@dataclass(frozen=True, eq=False, repr=False)
class Values:
    """A value per corpus session. The arrays are in recency order, and the tables lowest first."""

    ids: pa.Array
    value: Floats
    stderr: Floats
    support: Int64s
    flagged: Bools
    recovered: Bools  # whether there is evidence enough to clear a flag that stands
    score: float  # the model's metric on the validation queries
    queries: int
    iterations: int
    error: float  # relative L2 Monte Carlo error; NaN after a single iteration

    @classmethod
    def of(cls, corpus: Sessions, sums: Int64s, overall: Overall, rules: Rules) -> Self:
        scale = rules.unit / ONE / max(overall.queries, 1)
        value = sums[:, SUM] * scale
        squares = sums[:, SQUARES_HIGH] * 2.0**LOW_BITS + sums[:, SQUARES_LOW]
        stderr = np.sqrt(squares * 2.0**12) * scale
        support = sums[:, SUPPORT].copy()
        norm = math.sqrt(np.square(value).sum())
        error = math.sqrt(overall.noise) * ONE * scale / norm if norm else 0.0
        return cls(
            ids=corpus.ids,
            value=value,
            stderr=stderr,
            support=support,
            flagged=flags.harmful(value, stderr),
            recovered=flags.recovered(value, stderr, support),
            score=overall.utility * scale,
            queries=overall.queries,
            iterations=rules.iterations,
            error=0.0 if rules.method == 1 else error if rules.iterations > 1 else math.nan,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return (
            f"Values({len(self):,} sessions, {self.flagged.sum():,} flagged, "
            f"score={self.score:.4f}, iterations={self.iterations}, error={self.error:.1%})"
        )

    def table(self) -> pa.Table:
        """`session_id, value, stderr, support, flagged`: lowest value first, then oldest first."""
        columns = {name: getattr(self, name) for name in ("value", "stderr", "support", "flagged")}
        table = pa.table({"session_id": self.ids, **columns})
        return table.take(np.argsort(self.value, kind="stable"))

    def to_pandas(self) -> Any:
        return self.table().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets `polars.DataFrame(values)` and other Arrow readers take the table."""
        return self.table().__arrow_c_stream__(requested_schema)
