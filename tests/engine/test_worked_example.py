import json
from pathlib import Path

import pytest

import kmc

FOLDER = Path(__file__).parent / "worked_example"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
LOGS = (FOLDER / "train.csv", FOLDER / "valid.csv")
MODEL = {"k": EXPECTED["k"], "m": EXPECTED["m"], "sustainable": FOLDER / "sustainable.csv"}


@pytest.mark.parametrize("metric", EXPECTED["metrics"])
def test_the_metric(metric):
    expected = {metric: EXPECTED["metrics"][metric]["score"]}
    assert kmc.evaluate(*LOGS, metric=metric, **MODEL) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("metric", EXPECTED["metrics"])
@pytest.mark.parametrize(
    ("method", "within"), [("shapley", 1e-3), ("banzhaf", 1e-3), ("loo", 1e-10)]
)
def test_the_values(metric, method, within):
    values = kmc.value(*LOGS, metric=metric, method=method, iterations=100_000, **MODEL)
    found = dict(zip(values.ids.to_pylist(), values.value, strict=True))
    assert found == pytest.approx(EXPECTED["metrics"][metric][method], abs=within)
    assert found["s8"] == 0  # it is no query's candidate
