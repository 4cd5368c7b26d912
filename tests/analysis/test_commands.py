import csv
import io
import json
import shlex
import shutil
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest

from kmc import InputError, evaluate, value
from kmc.analysis import Cut, Study

QUICK = ("--iterations", 4, "-k", 10, "-m", 40)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_explain_gives_the_row_that_value_gives(kmc, shop):
    worst = rows_of(kmc("value", shop / "train.csv", "-m", 20).out)[0]
    about = json.loads(
        kmc("explain", shop / "train.csv", worst["session_id"], "-m", 20, "--json").out
    )
    assert about["value"] == pytest.approx(float(worst["value"]), abs=1e-10)
    assert str(about["flagged"]).lower() == worst["flagged"]


@pytest.mark.parametrize("option", [(), ("--lowest", "10%")])
def test_prune_keeps_every_other_line_and_measures_the_change(kmc, shop, tmp_path, option):
    train, test, out = shop / "train.csv", shop / "test.csv", tmp_path / "pruned.csv"
    printed = kmc("prune", train, "--out", out, "--test", test, "--iterations", 8, *option).out
    values = value(train, iterations=8).to_pandas()
    gone = set((values[: round(len(values) / 10)] if option else values[values.flagged]).session_id)
    lines = train.read_text().splitlines()
    assert out.read_text().splitlines() == [row for row in lines if row.split(",")[0] not in gone]
    change = evaluate(out, test)["mrr@20"] - evaluate(train, test)["mrr@20"]
    assert f"Dropped {len(gone)} sessions" in printed
    assert f"changes by {change:+.4f}" in printed


def test_values_do_not_overwrite_the_log(kmc, shop, tmp_path):
    log = shutil.copy(shop / "train.csv", tmp_path / "log.csv")
    assert "one of the inputs" in kmc("value", log, "--out", log, code=2).err
    assert log.read_bytes() == (shop / "train.csv").read_bytes()


def test_a_validation_set_that_cannot_judge_is_pointed_out(shop, caplog):
    train, valid = shop / "train.csv", pd.read_csv(shop / "test.csv")
    evaluate(train, valid)
    assert not caplog.text
    evaluate(train, train)
    assert "also trains" in caplog.text
    assert evaluate(train, valid.assign(item_id=valid.item_id.map("x{}".format))) == {"mrr@20": 0}
    assert "shares no item" in caplog.text


def test_no_cut_is_advised_where_no_loss_could_show():
    log = pd.DataFrame({"session": sorted([*range(400)] * 2), "item": range(800), "time": 1})
    with pytest.raises(InputError, match="scores 0 on the test set"):
        Study(log, iterations=2).advise()


def test_prune_takes_rare_items_out_of_a_frame(shop, tmp_path):
    frame = pd.read_csv(shop / "baskets.csv")
    common = frame.groupby("item_id").user_id.transform("nunique") >= 10
    done = Study(frame, model="tifu").prune(tmp_path / "out.parquet", Cut(min_support=10))
    assert 0 < done.clicks_dropped == (~common).sum()
    assert pd.read_parquet(tmp_path / "out.parquet").equals(frame[common].reset_index(drop=True))


def test_dropped_users_lose_their_own_history_and_that_is_counted(kmc, tmp_path):
    train, test, out = (tmp_path / f"{name}.csv" for name in ("train", "test", "out"))
    habits = pd.DataFrame({"user_id": range(40), "item_id": range(40)})
    pd.concat([habits.assign(basket_id=number) for number in (0, 1)]).to_csv(train, index=False)
    habits.assign(basket_id=2).to_csv(test, index=False)
    options = ("--model", "tifu", "--metric", "recall@1", "--test", test, *QUICK)
    printed = kmc("prune", train, "--oldest", "50%", "--out", out, *options).out
    assert "It changes by -0.5000" in printed
    assert "For the users kept, it changes by +0.0000" in printed
    assert "keep everything" in kmc("advise", train, *options).err


@pytest.mark.parametrize("command", ["prune", "items", "removal", "advise"])
def test_no_input_is_ever_overwritten(kmc, shop, tmp_path, command):
    (tmp_path / "logs").mkdir()
    log, valid = tmp_path / "logs" / "day.csv", tmp_path / "valid.csv"
    shutil.copy(shop / "train.csv", log)
    shutil.copy(shop / "test.csv", valid)
    (tmp_path / "link.csv").symlink_to(log)
    for train, out in ((log, tmp_path / "link.csv"), (log.parent, log), (log, valid)):
        printed = kmc(command, train, "--valid", valid, "--out", out, code=2)
        assert "one of the inputs" in printed.err
    assert log.read_bytes() == (shop / "train.csv").read_bytes()


def test_removal_shows_that_values_beat_chance_and_draws_it(kmc, shop, tmp_path):
    arguments = ("--test", shop / "test.csv", "--shares", "20%", "--plot", tmp_path / "plot.svg")
    rows = rows_of(kmc("removal", shop / "train.csv", "--iterations", 16, *arguments).out)
    change = {(row["first"], row["by"]): float(row["difference"]) for row in rows}
    assert change["best", "shapley"] < change["best", "random"] < change["worst", "shapley"]
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")


def test_the_command_that_advise_prints_applies_its_recommendation(kmc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"s{n},{side}{n % 8},{n},view" for n in range(400) for side in "ab"]
    (tmp_path / "my log.csv").write_text("\n".join(["who,what,ts,kind", *lines]))
    layout = ("--session", "who", "--item", "what", "--where", "kind!=a b", "--header")
    printed = kmc("advise", "my log.csv", *layout, *QUICK)
    (best,) = [row for row in rows_of(printed.out) if row["recommended"] == "true"]
    command = shlex.split(printed.err.splitlines()[-1])
    assert command[:2] == ["kmc", "prune"]
    kmc(*command[1:])
    assert len(pd.read_csv("pruned.csv")) == round(int(best["clicks"]) / 0.9) < len(lines)


@pytest.mark.parametrize(
    ("log", "options", "session"),
    [
        ("train.csv", ("--metric", "recall@5"), "s7"),
        ("baskets.csv", ("--model", "tifu", "--method", "loo"), "u7"),
    ],
)
def test_a_terminal_gets_readable_text(kmc, shop, monkeypatch, log, options, session):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    common = (shop / log, *QUICK, *options)
    assert f"'{session}': " in kmc("explain", *common, session).out
    assert "popularity explains" in kmc("items", *common, "--catalogue", shop / "names.csv").err
    assert "Leave-one-out  " in kmc("removal", *common, "--shares", "0.1").out
    advised = kmc("advise", *common)
    assert "90% by recency" in advised.out
    assert "Recommendation: keep" in advised.err


def test_mistakes_are_named(kmc, shop, tmp_path, caplog):
    train, out, tiny = shop / "train.csv", tmp_path / "out.csv", tmp_path / "tiny.csv"
    tiny.write_text("session_id,item_id,timestamp\na,tub,1\nb,tub,2\n")
    for cause, words in {
        "no session 'nobody'": ("explain", train, "nobody"),
        "would leave no session": ("prune", train, "--min-length", 9999, "--out", out),
        "too small to hold back": ("removal", tiny),
        "asks no queries": ("removal", train, "--test", tiny),
        "must end in .svg": ("removal", train, "--plot", out),
        "must end in .html": ("report", train, "--out", out),
    }.items():
        assert cause in kmc(*words, code=2).err
    assert not out.exists()
    Study(train, tiny, test=tiny)
    assert "also trains or validates" in caplog.text
