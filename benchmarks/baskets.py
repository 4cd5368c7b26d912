"""TIFU-kNN on Ta-Feng: Recall@10 beside cornac's, and whether planted bulk buyers sink.

python benchmarks/baskets.py DATA recall [--cornac PYTHON]
python benchmarks/baskets.py DATA bulk

PYTHON is the interpreter of an environment with cornac, pandas and pyarrow.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import kmc
from kmc.analysis import cuts

NEIGHBOURS = 300  # cornac's default
PLANTED = 70  # of each kind: together 1% of the users
PROMOTED = 20


def recall(log: pd.DataFrame, cornac: str | None) -> None:
    """Every user's last basket is the test set."""
    last = log.basket_id == log.groupby("user_id").basket_id.transform("max")
    train, test = log[~last], log[last]
    print(f"Recall@10 of {test.user_id.nunique():,} users' last baskets, k={NEIGHBOURS}")
    options = {"model": "tifu", "metric": "recall@10", "k": NEIGHBOURS}
    for label, own_weight in (("kmc", 0.7), ("kmc, own history only", 1.0)):
        score = kmc.evaluate(train, test, own_weight=own_weight, **options)["recall@10"]
        print(f"{score:.4f}  {label}", flush=True)
    if cornac:
        with tempfile.TemporaryDirectory() as folder:
            train.to_parquet(Path(folder, "train.parquet"))
            test.to_parquet(Path(folder, "test.parquet"))
            script = Path(__file__).with_name("cornac_tifu.py")
            subprocess.run([cornac, script, folder, str(NEIGHBOURS)], check=True)


def with_bulk_buyers(log: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A basket holds an item once, so bulk has to show as repetition or as breadth.

    A reseller buys one to three promoted items in every basket, and halfway switches to others.
    A wholesaler fills every basket with 50 to 150 items, drawn as often as they are bought.
    """
    rng = np.random.default_rng(seed)
    promoted = rng.choice(log.item_id.unique(), PROMOTED, replace=False)
    counts = rng.choice(log.groupby("user_id").basket_id.nunique(), PLANTED)
    rows = []
    for user, count in enumerate(counts):
        stock = [rng.choice(promoted, rng.integers(1, 4), replace=False) for _ in range(2)]
        for basket in range(count):
            rows += [(f"reseller-{user}", basket, i) for i in stock[int(basket >= count // 2)]]
            breadth = rng.choice(log.item_id, rng.integers(50, 151))
            rows += [(f"wholesaler-{user}", basket, item) for item in breadth]
    planted = pd.DataFrame(rows, columns=["user_id", "basket_id", "item_id"])
    return pd.concat([log.assign(user_id="genuine-" + log.user_id.astype(str)), planted])


def bulk(log: pd.DataFrame, seed: int) -> None:
    users = kmc.read_sessions(with_bulk_buyers(log, seed), baskets=True)
    kinds = np.array([user.split("-")[0] for user in users.ids.to_pylist()])
    print("| validated by | users | in the lowest 5% | below 0 | exactly 0 | above 0 |")
    print("|---|---|---|---|---|---|")
    for label, trusted in (("everyone", None), ("genuine users", kinds == "genuine")):
        value = kmc.value(replace(users, trusted=trusted), model="tifu", iterations=32).value
        marks = (cuts.lowest(value, 0.05), value < 0, value == 0, value > 0)
        for kind in np.unique(kinds):
            shares = " | ".join(f"{marked[kinds == kind].mean():.0%}" for marked in marks)
            print(f"| {label} | {(kinds == kind).sum():,} {kind} | {shares} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tafeng/")
    parser.add_argument("study", choices=("recall", "bulk"))
    parser.add_argument("--cornac", metavar="PYTHON")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    log = pd.read_parquet(args.data / "tafeng" / "full.parquet")
    if args.study == "recall":
        recall(log, args.cornac)
    else:
        bulk(log, args.seed)


if __name__ == "__main__":
    main()
