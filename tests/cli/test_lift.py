"""`recommend --control`."""

import json

import pandas as pd
import pytest

import bayesbandits as bb
from bayesbandits.cli import main
from tests.analysis.test_lift import VALID, coins, logging, play

SEQUENCE = "--control A --propensity propensity --floor 0.2"


@pytest.fixture(scope="module")
def bandit():
    bandit = play(logging(coins()), 300)
    last = bandit.select_many(20)[-1]
    bandit.update(last, 1)
    return bandit


@pytest.fixture
def recommend(tmp_path, capsys):
    def run(log, options):
        log.to_csv(path := tmp_path / "log.csv")
        main(["recommend", str(path), "--json", *options.split()])
        result = json.loads(capsys.readouterr().out)
        return {row["arm"]: row for row in result["arms"]}, result["warnings"]

    return run


def test_the_command_agrees_with_the_library(bandit, recommend):
    own = bandit.lift("A").loc["B"]
    arms, warnings = recommend(bandit.history(), "--control A --minimize")
    assert arms["B"]["lift_lower"] == pytest.approx(own["lower"], abs=0.005)
    assert arms["B"]["p_better"] < 0.01
    assert "valid_lower" not in arms["B"]
    arms, _ = recommend(bandit.history(), SEQUENCE)
    assert [arms["B"][name] for name in VALID] == pytest.approx(own[VALID].tolist(), abs=0.005)
    assert warnings == []


def test_amounts_need_bounds(bandit, recommend):
    log = bandit.history()[:300].eval("reward = reward * 2.5")
    arms, warnings = recommend(log, SEQUENCE + " --family normal")
    assert arms["B"]["valid_lower"] is None
    assert "--bounds" in warnings[0]


def test_a_sorted_log_has_no_sequence(bandit, recommend):
    arms, warnings = recommend(bandit.history()[:300].sort_values("arm"), SEQUENCE)
    assert arms["B"]["valid_lower"] is None
    assert "sorted" in warnings[0]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, "--control Z", "unknown arm 'Z' in --control"),
        ({}, "--control A --propensity propensity", "--floor"),
        ({}, "--control A --bounds 0 1", "--bounds goes only"),
        ({}, SEQUENCE + " --bounds 0 0.5", "out of bounds"),
        ({"propensity": 20}, SEQUENCE, "at most 1"),
        ({"count": 2}, SEQUENCE, "a row for each decision"),
    ],
)
def test_bad_options(bandit, recommend, capsys, change, options, message):
    with pytest.raises(SystemExit):
        recommend(bandit.history().assign(**change), options)
    assert message in capsys.readouterr().err


def test_cancelled_decisions_and_lists_of_available_arms_are_read(recommend):
    bandit = bb.Bandit(bb.bernoulli_model(list("ABC")), floor=0.2, propensities=True, seed=0)
    for visitor in range(200):
        if visitor % 40 == 0:
            bandit.cancel(bandit.select())
        decision = bandit.select(available=["A", "C"] if visitor % 2 else None)
        bandit.update(decision, decision.arm == "B")
    arms, warnings = recommend(bandit.history(), SEQUENCE)
    assert arms["B"]["valid_lower"] == pytest.approx(bandit.lift("A").loc["B", "valid_lower"])
    assert arms["B"]["valid_lower"] > 0
    assert warnings == []


def test_a_log_whose_failures_are_blank_is_refused(recommend, capsys):
    log = pd.DataFrame({"arm": ["A", "B"] * 15, "reward": [1, None, None] * 10})
    with pytest.raises(SystemExit):
        recommend(log, "")
    assert "only successes" in capsys.readouterr().err
