"""Cuts, test sets, removal curves, advice and suspect items, each against plain arithmetic."""

import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import kmc
from kmc.analysis import Cut, Study, lists
from kmc.analysis.trial import Trial
from kmc.analysis.valuation import Valuation
from kmc.settings import Settings
from tests.engine import reference
from tests.engine.logs import SETTINGS, as_reference, as_sessions, random_rows

MODELS = pytest.mark.parametrize("model", ["vmis", "tifu"])


def contents(sessions):
    return sessions.table().to_pylist()


def test_a_cut_leaves_what_reading_the_filtered_rows_would():
    rows = random_rows(random.Random(0), "vmis", 40, items=30)
    whole = as_reference(rows)
    support = Counter(item for clicks in whole.values() for item in set(clicks))
    stay = {s for s in list(whole)[10:] if len(whole[s]) >= 2}
    left = [row for row in rows if row[0] in stay and support[row[1]] >= 4]
    log = Valuation(as_sessions(rows), Settings())
    kept = Cut(oldest=0.25, min_length=2, min_support=4).select(log)
    assert 0 < len(left) < len(rows)
    assert contents(kept.of(log.corpus)) == contents(as_sessions(left))


@MODELS
def test_what_is_held_back_is_the_newest_and_is_not_trained_on(model):
    rows = random_rows(random.Random(0), model, 50, longest=8)
    whole = as_reference(rows)
    trial = Trial.held_back(Valuation(as_sessions(rows), Settings(model=model)))
    train, test = trial.log.corpus, trial.test
    expected = dict(list(whole.items())[-5:])
    if model == "tifu":
        expected = {user: baskets[-1] for user, baskets in whole.items() if len(baskets) > 2}
    found = {s: sorted(test.clicks(p)) for p, s in enumerate(test.ids.to_pylist())}
    assert found == {s: sorted(items) for s, items in expected.items()}
    assert len(train.items) + len(test.items) == len(as_sessions(rows).items)


@MODELS
def test_removal_curves_match_retraining_the_reference(model):
    rng = random.Random(3)
    rows, asking = random_rows(rng, model, 20), random_rows(rng, model, 25)
    options = {"model": model, "metric": "ndcg@3", "k": 4, "m": 6, "iterations": 8, **SETTINGS}
    study = Study(as_sessions(rows), test=as_sessions(asking), **options)
    settings, corpus = study.log.settings, as_reference(rows)
    make = reference.tifu_games if settings.baskets else reference.vmis_games

    def score(dropped, unasked):
        left = {s: held for s, held in corpus.items() if s not in dropped}
        scored = [
            reference.metric("ndcg@3", scores(ranked[:4]), following, settings)
            for asker, ranked, scores, following in make(left, as_reference(asking), settings)
            if not (settings.baskets and asker in unasked)
        ]
        return np.mean(scored)

    worth = {
        "shapley": study.values.value,
        "loo": kmc.value(study.log.corpus, method="loo", **options).value,
        "length": -study.log.corpus.lengths,
    }
    curves = study.removal([0.25, 0.1]).to_pylist()
    assert len(curves) == 2 * 4 * 2
    assert study.trial.score == pytest.approx(score((), ()))
    for row in curves:
        if row["by"] != "random":
            keys = worth[row["by"]] * (1 if row["first"] == "worst" else -1)
            ranked = sorted(corpus, key=dict(zip(corpus, keys, strict=True)).get)
            dropped = ranked[: round(20 * row["share"])]
            expected = score(dropped, dropped) - score((), dropped)
            assert row["difference"] == pytest.approx(expected, abs=1e-9)


def test_agreement_coverage_and_diversity():
    whole = np.array([[1, 2, 3], [4, -1, -1], [-1, -1, -1]], dtype=np.int32)
    sampled = np.array([[2, 9, 1], [-1, -1, -1], [1, -1, -1]], dtype=np.int32)
    first = (2 + 3 / 2) / (3 + 2 / math.log2(3) + 1 / 2)
    assert lists.agreement(sampled, whole) == pytest.approx(first / 2)
    assert lists.agreement(whole, whole) == pytest.approx(1)
    shown = [2, 1, 1, 0, 0]
    gini = sum(abs(a - b) for a in shown for b in shown) / (2 * len(shown) * sum(shown))
    assert lists.spread(sampled, 5) == pytest.approx((0.6, 1 - gini))
    assert lists.spread(whole[2:], 5) == (0, 0)


def journeys(name, clicks, start=0):
    rows = [
        (f"{name}{number}", item, start + 10 * number + step)
        for number, items in enumerate(clicks)
        for step, item in enumerate(items)
    ]
    return pd.DataFrame(rows, columns=["session_id", "item_id", "timestamp"])


def test_a_redundant_log_can_be_sampled_and_a_lean_one_cannot():
    pairs = [(f"a{number}", f"b{number}") for number in range(40)]
    test = journeys("t", pairs)
    advice = Study(journeys("s", pairs * 20), test=test, iterations=4).advise()
    assert advice.limit("oldest") == 0.9
    assert advice.limit("min_support") == 20
    assert advice.limit("min_length") == 2
    assert (advice.best.clicks, advice.best.effect.difference) == (160, 0)
    advice = Study(journeys("s", pairs), test=test, iterations=4).advise()
    assert advice.best is None
    tried = {(step.cut, step.amount): step for step in advice.steps}
    assert tried["random", 0.1].agreement == pytest.approx(0.9)
    assert tried["random", 0.1].effect.difference == pytest.approx(-0.1)
    assert tried["random", 0.1].coverage == 36 / 80
    assert ("random", 0.2) not in tried


def test_a_misplaced_product_is_the_suspect_and_the_bestseller_is_not():
    genuine = [(f"bath{n % 10}", f"duck{n % 10}", "bestseller") for n in range(300)]
    misled = [(f"bath{n}", "laundry basket", "bestseller") for n in range(10)]
    valid = journeys("v", [clicks[:2] for clicks in genuine[:50]])
    names = {"laundry basket": "Foldable baby bath"}
    study = Study(journeys("s", genuine + misled), valid, catalogue=names, iterations=64)
    (suspect,) = study.items().to_pylist()
    assert suspect["name"] == "Foldable baby bath"
    assert (suspect["sessions"], suspect["harmful"]) == (10, 10)
    assert suspect["lift"] == pytest.approx(10 / suspect["expected"])
    assert suspect["value"] == pytest.approx(study.values.value[-10:].sum())
    assert not len(Study(journeys("s", genuine), valid, iterations=8).items())


def test_an_item_of_flagged_sessions_is_suspect_even_if_their_values_are_positive():
    log = journeys("s", [("tub", "duck")] * 200 + [("tub", "promoted")] * 20)
    study = Study(log, iterations=8)
    assert study.values.value[-20:].sum() > 0
    study.values.flagged[:] = np.arange(220) >= 200
    assert study.items(lowest=0)["item_id"].to_pylist() == ["promoted"]


@pytest.mark.parametrize("amounts", [{"lowest": 5}, {"random": math.nan}, {"min_support": 0}])
def test_an_impossible_cut_is_refused(amounts):
    with pytest.raises(kmc.InputError, match=next(iter(amounts))):
        Cut(**amounts)
