"""Everything besides the data and the iteration count that decides a value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real

from kmc.errors import InputError

DEFAULT_METRICS = {"vmis": "mrr@20", "tifu": "ndcg@20"}
METHODS = ("shapley", "loo", "banzhaf", "beta")
MAX_NEIGHBOURS = 10_000  # keeps item scores within 32 bits
ERROR_GOAL = 0.05  # the relative Monte Carlo error that a batch run aims for by default
MAX_ITERATIONS = 4_096  # and where it gives up
_KINDS: dict[object, tuple[type, str]] = {
    str: (str, "text"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The recommender, its metric and the valuation method. docs/values.md defines each."""

    model: str = "vmis"
    metric: str = ""  # empty: the model's default
    method: str = "shapley"
    k: int = 50
    m: int = 500
    window: int = 20_000
    seed: int = 0
    sustainable: frozenset[str] | None = None
    sustainable_weight: float = 0.2
    item_weights: Mapping[str, float] | None = field(default=None, hash=False)
    alpha: float = 4.0  # Beta Shapley
    beta: float = 1.0
    groups: int = 7  # TIFU-kNN
    basket_decay: float = 0.9
    group_decay: float = 0.7
    own_weight: float = 0.7

    def __post_init__(self) -> None:
        for setting in fields(self):
            if setting.type in _KINDS:
                kind, wanted = _KINDS[setting.type]
                self._require(setting.name, isinstance(getattr(self, setting.name), kind), wanted)
        for name, choices in (("model", DEFAULT_METRICS), ("method", METHODS)):
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name in ("k", "m", "window", "groups"):
            self._require(name, 0 < getattr(self, name) < 2**31, "from 1 to 2^31 - 1")
        self._require("k", self.k <= MAX_NEIGHBOURS, f"at most {MAX_NEIGHBOURS:,}")
        self._require("seed", 0 <= self.seed < 2**63, "from 0 to 2^63 - 1")
        for name in ("sustainable_weight", "own_weight"):
            self._require(name, 0 <= getattr(self, name) <= 1, "from 0 to 1")
        for name in ("basket_decay", "group_decay"):
            self._require(name, 0 < getattr(self, name) <= 1, "above 0 and at most 1")
        for name in ("alpha", "beta"):
            self._require(name, 1 <= getattr(self, name) < math.inf, "at least 1")
        object.__setattr__(self, "metric", self.metric or DEFAULT_METRICS[self.model])

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}")

    @property
    def baskets(self) -> bool:
        """Whether the model reads users' baskets rather than sessions' clicks."""
        return self.model == "tifu"


def require_count(name: str, count: object) -> int:
    """For the counts that are no settings, such as iterations and threads."""
    if not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")
    return int(count)
