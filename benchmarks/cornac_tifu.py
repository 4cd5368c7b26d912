"""Recall@10 of cornac's TIFUKNN, then with its departures from the paper undone one at a time.

baskets.py runs this in cornac's environment, with a folder that holds the split, and k.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cornac
import numpy as np
import pandas as pd
from cornac.data import BasketDataset
from cornac.models import TIFUKNN
from scipy import sparse

CUTOFF = 10
CHECKED = 100  # users scored by cornac's own `score`, whose k-d tree is slow on 12,000 items
BATCH = 256
Baskets = list[list[int]]


def recall(scores: Any, wanted: list[int], size: int) -> float:
    """Tied items share their ranks, as in kmc."""
    above = (scores > scores[wanted, None]).sum(axis=1)
    tied = (scores == scores[wanted, None]).sum(axis=1)
    return float((np.clip(CUTOFF - above, 0, tied) / tied).sum() / size)


def published_vector(model: Any, baskets: Baskets) -> Any:
    """Decay restarts in each group, and the last group is not decayed."""
    vector = np.zeros(model.total_items)
    groups = np.array_split(np.arange(len(baskets))[::-1], min(model.n_groups, len(baskets)))
    for group_age, group in enumerate(groups):
        for age, basket in enumerate(group):
            decay = model.group_decay_rate**group_age * model.within_decay_rate**age
            vector[baskets[basket]] += decay / len(group) / len(groups)
    return vector


def main(folder: Path, k: int) -> None:
    train, test = (pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "test"))
    train = train.sort_values(["user_id", "basket_id"], kind="stable")
    rows = [(user, (user, basket), item) for user, basket, item in train.to_numpy().tolist()]
    data = BasketDataset.build(rows, fmt="UBI")
    model = TIFUKNN(n_neighbors=k).fit(data)
    order = [(users[0], baskets[0]) for users, _, baskets in data.ubi_iter(batch_size=1)]
    bought = test.groupby("user_id").item_id.agg(set)
    truth = [bought[data.user_ids[user]] for user, _ in order]
    wanted = [[data.iid_map[item] for item in items if item in data.iid_map] for items in truth]

    def vectors(make: Callable[[Baskets], Any]) -> Any:
        return sparse.vstack([sparse.csr_array(make(baskets)[None]) for _, baskets in order], "csr")

    def measure(label: str, own: Any, others: Any = None, itself: bool = True) -> None:
        total = 0.0
        for first in range(0, len(order), BATCH):
            scores = model.alpha * own[first : first + BATCH].toarray()
            if others is not None:
                products = (others @ own[first : first + BATCH].T).toarray().T
                distances = others.power(2).sum(axis=1) - 2 * products
                if not itself:
                    np.fill_diagonal(distances[:, first:], np.inf)
                for row, nearest in enumerate(np.argpartition(distances, k)[:, :k]):
                    scores[row] += (1 - model.alpha) * others[nearest].mean(axis=0)
            for user, row in enumerate(scores, first):
                total += recall(row, wanted[user], len(truth[user]))
        print(f"{total / len(order):.4f}  {label}", flush=True)

    own = vectors(model._compute_user_vector)
    for place in np.linspace(0, len(order) - 1, CHECKED, dtype=int):
        rest = model.score(*order[place]) - model.alpha * own[[place]].toarray()[0]
        assert np.ptp(rest) < 1e-6, "cornac's neighbours now change its ranking"
    measure(f"cornac {cornac.__version__}: its neighbours add one constant to every item", own)
    measure("+ the neighbours' mean taken per item", own, sparse.csr_array(model.user_vectors))
    measure("+ neighbours keep their last basket, and are other users", own, own, itself=False)
    published = vectors(lambda baskets: published_vector(model, baskets))
    measure("+ decay as published", published, published, itself=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
