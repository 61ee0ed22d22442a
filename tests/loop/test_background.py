"""With background=True, fits leave the caller's thread, and the posterior loses nothing."""

import copy
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import bayesbandits as bb
from bayesbandits.choice.agent import Agent
from bayesbandits.loop.unsettled import Unsettled
from tests.setups import SETUPS, run
from tests.storage.test_formats import open_model
from tests.support import assert_moments, draws_of


class Gated(bb.Engine):
    """Beta posteriors. A fit waits for `gate`, and raises `error` once."""

    gate, entered, error = threading.Event(), threading.Event(), None

    def fit(self, density, last, rng):
        counts = np.ones((2, 2))
        for batch in density.rows:
            Gated.entered.set()
            assert Gated.gate.wait(60)
            if error := Gated.error:
                Gated.error = None
                raise error
            np.add.at(counts, (batch.columns["reward"], batch.columns["arm_index"]), batch.weights)
        return counts

    def draw(self, fitted, size, rng):
        return {"p": rng.beta(fitted[1], fitted[0], (size, 2))}


@pytest.fixture
def gated(request, tmp_path):
    Gated.gate.clear(), Gated.entered.clear()
    journal = tmp_path / "ads.db" if getattr(request, "param", None) else None
    yield bb.Bandit(
        bb.bernoulli_model(["A", "B"]), inference=Gated(), background=True, journal=journal
    )
    Gated.gate.set()
    finish()


def finish():
    for thread in threading.enumerate():
        if thread.name == "bayesbandits":
            thread.join(60)
            assert not thread.is_alive()


def report(bandit, times, outcome=1):
    decisions = bandit.select_many(times, available=["A"])
    for decision in decisions:
        bandit.update(decision, outcome)
    return decisions


def mean(bandit):
    return bandit.summary().loc["A", "mean"]


@pytest.mark.parametrize("gated", [False, True], indirect=True)
def test_calls_go_on_during_a_fit_and_a_look_waits_for_it(gated):
    interval = sys.getswitchinterval()
    report(gated, 1)
    assert Gated.entered.wait(60)
    report(gated, 7)
    assert sys.getswitchinterval() == interval
    assert "fitting; decisions lack 8 of the outcomes" in repr(gated)
    threading.Timer(0.05, Gated.gate.set).start()
    assert mean(gated) == pytest.approx(0.9, abs=0.01)
    finish()
    assert "idle; decisions lack 0 of" in repr(gated)


def test_the_thread_catches_up_with_no_further_call(gated):
    report(gated, 60)
    Gated.gate.set()
    finish()
    assert "decisions lack 0 of" in repr(gated)
    assert sum(decision.arm == "A" for decision in gated.select_many(200)) > 180


def test_updates_slow_down_once_decisions_are_stale(gated, monkeypatch):
    naps = []
    monkeypatch.setattr("bayesbandits.loop.background.sleep", naps.append)
    report(gated, 105)
    assert len(naps) == 5


def test_calls_go_on_during_a_correction(gated):
    Gated.gate.set()
    first, _ = report(gated, 2)
    finish()
    Gated.gate.clear(), Gated.entered.clear()
    (correcting := threading.Thread(target=gated.correct, args=(first, 0))).start()
    assert Gated.entered.wait(60)
    report(gated, 4)
    Gated.gate.set()
    correcting.join()
    assert mean(gated) == pytest.approx(6 / 8, abs=0.01)


def test_bad_input_is_still_refused_at_once(gated):
    with pytest.raises(ValueError, match="outside"):
        gated.update(gated.select(), 7)
    assert gated.history()["status"].tolist() == ["pending"]


def test_a_failure_reaches_the_next_call_once(gated):
    Gated.error = RuntimeError("out of luck")
    report(gated, 3)
    Gated.gate.set()
    finish()
    with pytest.raises(RuntimeError, match="out of luck"):
        gated.select()
    assert mean(gated) == pytest.approx(0.8, abs=0.01)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_fit_makes_its_own(gated):
    report(gated, 3)
    assert Gated.entered.wait(60)
    if not (child := os.fork()):
        try:
            Gated.gate, Gated.entered = threading.Event(), threading.Event()
            Gated.gate.set()
            report(gated, 5)
            os._exit(int(abs(mean(gated) - 0.9) > 0.01))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.sweep("smc", "expiry", "own-policy")
@pytest.mark.parametrize("name", ["smc", "collapsed", "expiry", "window", "own-policy", "ucb"])
def test_the_posterior_is_that_of_the_history_and_can_be_saved(name, tmp_path):
    build, settings, _, context = SETUPS[name]
    bandit = bb.Bandit(model := build(), background=True, seed=0, **settings)
    run(bandit, name, 0, 80)
    bandit.save(tmp_path / "saved")
    loaded = bb.Bandit.load(tmp_path / "saved", model, policy=settings.get("policy"))
    assert "background" in repr(loaded)
    assert "background" in repr(copy.deepcopy(loaded))
    expected = bandit.as_of(80).summary(where := context and context(0))
    for each in bandit, loaded:
        found = each.summary(where)
        assert found["pulls"].equals(expected["pulls"])
        gaps = (found["mean"] - expected["mean"]).abs().fillna(0)
        assert (gaps <= 0.2 * expected["sd"].fillna(0) + 1e-9).all()


def meanwhile(monkeypatch, owner, name, call):
    """Make a call from another thread, when a method is next entered."""
    method = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.undo()
        (thread := threading.Thread(target=call)).start()
        thread.join(30)
        return method(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


def test_amendments_during_a_refit_reach_the_pending_counts(monkeypatch):
    bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), bb.UCB(), background=True)
    first, second, third = bandit.select_many(3, available=["A"])
    bandit.update(first, 1)

    def amend():
        bandit.cancel(second), bandit.update(third, 1, played="B"), bandit.cancel(bandit.select())

    meanwhile(monkeypatch, Agent, "learn", amend)
    bandit.correct(first, 0)
    assert bandit.summary()["pulls"].tolist() == [1, 1]
    assert bandit._loop.updater.agent.tally.pending.tolist() == [0, 0]


def test_a_cancellation_during_a_look_reaches_the_next(monkeypatch):
    bandit = bb.Bandit(
        bb.bernoulli_model(["A", "B"]), delay=bb.Delay(rounds=1), background=True, seed=0
    )
    silent = bandit.select_many(8, available=["A"])
    bandit.select_many(8, available=["B"]), bandit.history(), finish()
    meanwhile(monkeypatch, Unsettled, "engine", lambda: [*map(bandit.cancel, silent)])
    assert mean(bandit) < 0.3
    assert mean(bandit) == pytest.approx(0.5, abs=0.04)


def test_a_copy_made_as_a_fit_ends_has_every_outcome(gated, monkeypatch):
    report(gated, 8)
    assert Gated.entered.wait(60)

    def copy_then_let_the_fit_end(agent, memo):
        monkeypatch.undo()
        copied = copy.deepcopy(agent, memo)
        Gated.gate.set()
        threading.Event().wait(0.3)
        return copied

    monkeypatch.setattr(Agent, "__deepcopy__", copy_then_let_the_fit_end, raising=False)
    assert mean(copy.deepcopy(gated)) == pytest.approx(0.9, abs=0.01)


def test_an_update_that_raises_an_earlier_failure_records_nothing(gated):
    decision, Gated.error = gated.select(), RuntimeError("out of luck")
    report(gated, 1)
    Gated.gate.set(), finish()
    with pytest.raises(RuntimeError, match="out of luck"):
        gated.update(decision, 1)
    assert gated.history()["status"].tolist() == ["pending", "observed"]


def test_outcomes_that_come_during_a_correction_are_fitted_with_no_further_call(gated, monkeypatch):
    Gated.gate.set()
    (first,) = report(gated, 1)
    finish()
    meanwhile(monkeypatch, Agent, "learn", lambda: report(gated, 5))
    gated.correct(first, 0)
    finish()
    assert "decisions lack 0 of" in repr(gated)


def test_a_new_member_joins_during_a_refit(monkeypatch):
    bandit = bb.Bandit(open_model(), background=True, seed=0)
    bandit.update(first := bandit.select({"store": 0}), 100.0)
    joined = []

    def join():
        bandit.update(bandit.select({"store": 7}), 6.0)
        joined.append(bandit._loop.updater.agent)

    before = bandit._loop.updater.agent
    meanwhile(monkeypatch, Agent, "learn", join)
    bandit.correct(first, 2.0)
    assert joined == [before]
    bandit.update(bandit.select({"store": 7}), 3.0)
    assert_moments(draws_of(bandit, "mu"), [0, 1, 3], np.array([1, 2, 3]) ** -0.5, 1000)


@pytest.mark.slow
def test_python_exits_cleanly_during_a_fit():
    script = """
import bayesbandits as bb
bandit = bb.Bandit(bb.logistic_model(2, 3), background=True)
for _ in range(50):
    bandit.update(bandit.select({"x": [1, 2, 3]}), 1)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_background_must_be_true_or_false():
    with pytest.raises(ValueError, match="background must be True or False"):
        bb.Bandit(bb.bernoulli_model(2), background="yes")


def test_a_worker_offers_the_arms_that_another_has_added(tmp_path):
    model, journal = bb.bernoulli_model(["A"]), tmp_path / "shop.db"
    one, other = (bb.Bandit(model, journal=journal, background=True) for _ in range(2))
    one.add_arms(["B"])
    one.retire("A")
    assert other.select().arm == "B"
