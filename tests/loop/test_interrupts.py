"""Ctrl-C at any line leaves a call done or not done, and the posterior equal to the history's."""

import time
from functools import cache

import numpy as np
import pytest

import bayesbandits as bb
from bayesbandits import progress
from bayesbandits.errors import warn
from bayesbandits.inference.rewards import moments
from bayesbandits.loop.view import Inspection
from bayesbandits.model.reward_model import as_reward_model
from tests.support import emax_model, interrupted, new_journal

lines = cache(lambda: as_reward_model(bb.linear_model(["A", "B"], 1)))
coins = cache(lambda: as_reward_model(bb.bernoulli_model(["A", "B"])))
other_coins = cache(lambda: as_reward_model(bb.bernoulli_model(["A", "B"], alpha=3)))
X = {"x": [1.0]}

# Each takes the ids of an observed decision and a pending one, then the arm that this one lacks.
CALLS = {
    "select": lambda bandit, context, _: bandit.select(context),
    "select_many": lambda bandit, context, _: bandit.select_many([context or {}] * 2),
    "update": lambda bandit, _, ids: bandit.update(ids[1], 1),
    "correct": lambda bandit, _, ids: bandit.correct(ids[0], 0),
    "learn": lambda bandit, context, _: bandit.learn(
        {"arm": ["B"], "reward": [1]} | {name: [v] for name, v in (context or {}).items()}
    ),
    "select_id": lambda bandit, context, _: bandit.select(context, id="order"),
    "update_many": lambda bandit, _, ids: bandit.update_many(ids[:2], [1, 1], at=time.time()),
    "played": lambda bandit, _, ids: bandit.update(ids[1], 1, played=ids[2]),
    "cancel": lambda bandit, _, ids: bandit.cancel(ids[1]),
    "retire": lambda bandit, *_: bandit.retire("B"),
    "summary": lambda bandit, context, _: bandit.summary(context),
}
SETTINGS = {
    "conjugate": (coins, None, {}),
    "gaussian": (lines, X, {}),
    "ucb": (coins, None, {"policy": bb.UCB()}),
    "observing": (coins, None, {"policy": bb.EXP3()}),
    "forgetting": (coins, None, {"forgetting": bb.Window(2)}),
    "background": (coins, None, {"background": True, "forgetting": bb.Window(seconds=1e6)}),
    "expiry": (coins, None, {"expiry": bb.Expiry(outcome=0, rounds=2)}),
}


def rows_of(bandit):
    history = bandit.history()
    history["named"], history["reward"] = history["id"] == "order", history["reward"].fillna(-1)
    kept = ["status", "arm", "arm_index", "reward", "named"]
    return history[kept].to_numpy().tolist()


def agent_of(bandit):
    with Inspection(bandit._loop, posterior=False, agent=True) as view:
        return view.agent


def assert_follows_its_history(bandit, context):
    rebuilt = bandit.as_of(len(bandit.history()))
    live, fresh = map(agent_of, (bandit, rebuilt))
    if live.statistics is not None:
        for name in "pulls", "pending", "means":
            assert getattr(live.tally, name) == pytest.approx(getattr(fresh.tally, name))
    for name, engine in live.engines.items():
        inputs = {"arm_index": np.arange(2), "x": np.ones((2, 1))}
        ours, theirs = (
            moments(each, inputs, 2, np.random.default_rng(0))
            for each in (engine, fresh.engines[name])
        )
        assert np.array(ours) == pytest.approx(np.array(theirs))
    bandit.update(bandit.select(context), 1)


def sweep(call, settings, database=None, folder=None, places=25):
    """Interrupt a call at evenly spread lines, or with `places=None` at all of them."""
    model, context, options = SETTINGS[settings]

    def start():
        journal = new_journal(database, folder)
        bandit = bb.Bandit(model(), seed=0, journal=journal, propensities=False, **options)
        ids = [(last := bandit.select(context)).id for _ in range(2)]
        other = "B" if last.arm == "A" else "A"
        bandit.update(ids[0], 1)
        return bandit, lambda: call(bandit, context, [*ids, other])

    bandit, run = start()
    before, total = rows_of(bandit), interrupted(run, None)
    after = rows_of(bandit)
    for line in range(1, total, max(1, total // places) if places else 1):
        bandit, run = start()
        interrupted(run, line)
        assert rows_of(bandit) in (before, after), line
        assert_follows_its_history(bandit, context)


@pytest.mark.sweep("*-conjugate", "update-*")
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("call", CALLS)
def test_an_interrupted_call_is_done_or_not_done(call, settings):
    sweep(CALLS[call], settings, places=10)


@pytest.mark.slow
@pytest.mark.parametrize("journal", [None, pytest.param("sqlite", marks=pytest.mark.study)])
@pytest.mark.parametrize("call", ["select", "update", "played"])
def test_at_every_line(call, journal, tmp_path):
    sweep(CALLS[call], "gaussian", journal, tmp_path, places=None)


@pytest.mark.sweep("select-*", "update-*", "correct-*")
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.parametrize("call", CALLS)
def test_on_a_journal(call, database, tmp_path):
    sweep(CALLS[call], "conjugate", database, tmp_path, places=15)


def test_an_offer_is_logged_with_its_decision_or_not_at_all():
    def run(line):
        bandit = bb.Bandit(coins(), propensities=True, seed=0)
        total = interrupted(lambda: bandit.select(available=["B"], id="order"), line)
        bandit.select(available=["B"], id="order"), bandit.select(available=["A"])
        assert bandit.history()["available"].tolist() == [("B",), ("A",)]
        return total

    total = run(None)
    for line in range(total - 70, total):
        run(line)


@pytest.mark.sweep("None")
@pytest.mark.parametrize("journal", [None, "sqlite"])
def test_a_change_of_model(journal, tmp_path):
    sweep(lambda bandit, *_: bandit.set_model(other_coins()), "conjugate", journal, tmp_path)


def test_an_outcome_for_particles_counts_once_when_repeated():
    model = emax_model()

    def run(line):
        bandit = bb.Bandit(model, seed=0)
        decision = bandit.select(available=[0])
        total = interrupted(lambda: bandit.update(decision, 3.0), line)
        bandit.update(decision, 3.0)
        return total, bandit.summary().loc[0, "mean"]

    total = run(None)[0]
    for line in np.linspace(1, total, 8, dtype=int):
        # Normal(0, 1) after one 3.0 with noise 0.5. Counted twice, it would be 2.67.
        assert run(line)[1] == pytest.approx(2.4, abs=0.08)


def test_an_interrupted_inspection_silences_no_later_warning(monkeypatch):
    shown = []
    monkeypatch.setattr(progress.Watch, "show", lambda self, text, *_: shown.append(text))

    def run(line):
        bandit = bb.Bandit(coins(), seed=0)
        total = interrupted(bandit.summary, line)
        with pytest.warns(bb.InferenceWarning, match="in doubt"):
            warn("in doubt")
        progress.report("outside any call")
        return total

    for line in range(1, min(run(None), run(None))):
        run(line)
    assert not shown
