from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest

from kmc.errors import InputError
from kmc.synth import GENUINE, Shop, plant, synth


def journeys(log, label):
    found = defaultdict(list)
    for session, item, _, kind in zip(*log.to_pydict().values(), strict=True):
        if kind == label:
            found[session].append(item)
    return list(found.values())


@pytest.mark.parametrize(
    ("clicks", "sessions", "items"), [(1, 1, 1), (50, 50, 7), (300, 1, 61), (20_000, 3000, 500)]
)
def test_a_log_has_the_size_asked_for_in_time_order(clicks, sessions, items):
    log = synth(clicks, sessions, items)
    assert log.column_names == ["session_id", "item_id", "timestamp"]
    assert (len(log), len(log["session_id"].unique())) == (clicks, sessions)
    assert len(log["item_id"].unique()) <= items
    assert (np.diff(log["timestamp"]) >= 0).all()


def test_the_seed_decides_the_log():
    assert synth(5000, noise=0.1, seed=1) == synth(5000, noise=0.1, seed=1)
    assert synth(5000, seed=1) != synth(5000, seed=2)


def test_popularity_and_lengths_are_skewed():
    log = synth(50_000).to_pydict()
    popularity = sorted(Counter(log["item_id"]).values(), reverse=True)
    lengths = list(Counter(log["session_id"]).values())
    assert sum(popularity[: len(popularity) // 10]) > 0.4 * 50_000
    assert np.median(lengths) < np.mean(lengths) < max(lengths) / 10


def test_later_sessions_are_new_and_every_item_has_its_own_name():
    shop = Shop(20_000, items=2000)
    log, later, catalogue = (
        shop.log(0.03).to_pydict(),
        shop.later(200).to_pydict(),
        shop.catalogue(),
    )
    lengths = Counter(later["session_id"])
    assert (len(lengths), min(lengths.values())) == (200, 2)
    assert lengths.keys().isdisjoint(log["session_id"])
    assert min(later["timestamp"]) > max(log["timestamp"])
    assert {*log["item_id"], *later["item_id"]} <= set(catalogue["item_id"].to_pylist())
    assert len(catalogue["name"].unique()) == 2000


@pytest.mark.parametrize("time_type", [pa.float64(), pa.int64(), pa.timestamp("us", "UTC")])
def test_noise_is_planted_in_equal_parts_and_leaves_the_log_as_it_was(time_type):
    session, item, seconds = synth(24_000, 4000).columns
    time = pa.array((seconds.to_numpy() * 1e6).astype(np.int64)).cast(time_type, safe=False)
    log = pa.table({"session": session, "item": item, "time": time})
    noisy = plant(log, 0.03)

    genuine = noisy.filter(pa.compute.field("label") == GENUINE).drop_columns("label")
    assert genuine.to_pydict() == log.to_pydict()
    crawlers, mixed, shills = (journeys(noisy, kind) for kind in ("crawler", "mixed", "shilling"))
    assert len(crawlers) == len(mixed) == len(shills) == 40
    assert all(8 <= len(journey) <= 30 for journey in crawlers)
    assert all(len(journey) >= 3 for journey in mixed)
    assert [(len(burst), n) for burst, n in Counter(map(tuple, shills)).items()] == [(4, 20)] * 2
    places = np.flatnonzero(np.array(noisy["label"]) != GENUINE) / len(noisy)
    assert np.histogram(places, bins=4, range=(0, 1))[0].min() > len(places) / 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clicks": 0}, "clicks must be at least 1"),
        ({"clicks": 5, "sessions": 6}, "too few for 6 sessions"),
        ({"items": 0}, "items must be"),
        ({"seed": -1}, "seed must be"),
        ({"clicks": 100, "noise": 3}, "share from 0 to 1"),
    ],
)
def test_impossible_shapes_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        synth(**options)
