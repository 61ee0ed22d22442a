"""One worker's trouble does not become another's."""

import os
import subprocess
import sys
import threading

import pytest

import bayesbandits as bb
from bayesbandits.inference.particles.tempering import Sampler
from bayesbandits.storage.database import Database
from bayesbandits.storage.events import entry
from tests.support import emax_model


def test_an_outcome_that_an_engine_refuses_is_never_committed(tmp_path):
    model, path = bb.logistic_model(["A", "B"], n_features=10), tmp_path / "ads.db"
    worker, other = (bb.Bandit(model, inference="laplace", journal=path) for _ in range(2))
    decision = worker.select({"x": [1e200] + [1.0] * 9})
    with pytest.raises(ValueError, match=r"large|finite"):
        worker.update(decision, 0)
    other.update(other.select({"x": [1.0] * 10}), 1)
    assert other.history()["status"].tolist() == ["pending", "observed"]


@pytest.mark.parametrize("opened", ["before", "after"])
def test_a_committed_row_that_cannot_be_learned_is_set_aside(opened, tmp_path):
    model, path = bb.bernoulli_model(["A"]), tmp_path / "ads.db"
    bandit = bb.Bandit(model, journal=path)
    good, bad = bandit.select_many(2)
    bandit.update(good, 1)
    # An earlier release could commit such a row.
    Database(bb.Journal(path)).append([entry("outcome", id=bad.id, values={"reward": 7})], 4)
    with pytest.warns(UserWarning, match=f"leaves out '{bad.id}' until correct"):
        (bandit := bb.Bandit(model, journal=path) if opened == "after" else bandit).select()
    with pytest.warns(UserWarning, match="until correct"):
        assert bandit.summary().loc["A", "mean"] == pytest.approx(2 / 3, abs=0.01)
    bandit.correct(bad, 1)
    for each in bandit, bb.Bandit(model, journal=path):
        assert each.summary().loc["A", "mean"] == pytest.approx(3 / 4, abs=0.01)


@pytest.mark.parametrize("landed", [True, False])
def test_learn_counts_once_when_repeated_after_a_lost_reply(landed, tmp_path, monkeypatch):
    bandit = bb.Bandit(bb.bernoulli_model(["A"]), journal=tmp_path / "ads.db")
    table, append = {"arm": ["A"] * 3, "reward": [1, 1, 0]}, Database.append

    def lose_the_reply(*arguments):
        if landed:
            append(*arguments)
        raise bb.JournalError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(Database, "append", lose_the_reply)
        with pytest.raises(bb.JournalError):
            bandit.learn(table)
    bandit.learn(table)
    assert bandit.summary()["pulls"].tolist() == [3]
    bandit.learn(table)  # now it is meant
    assert bandit.summary()["pulls"].tolist() == [6]


def test_select_goes_on_while_another_workers_correction_is_refitted(tmp_path, monkeypatch):
    model, path = emax_model(), tmp_path / "doses.db"
    worker, other = (bb.Bandit(model, journal=path, seed=seed) for seed in range(2))
    worker.update(decision := worker.select(available=[0]), -3.0)
    other.select()
    worker.correct(decision, 3.0)
    refitting, selected, run = threading.Event(), threading.Event(), Sampler.temper

    def wait_for_select(*arguments):
        refitting.set()
        assert selected.wait(60)
        return run(*arguments)

    monkeypatch.setattr(Sampler, "temper", wait_for_select)
    other.select()
    assert refitting.wait(60)
    other.select()
    selected.set()
    assert other.summary().loc[0, "mean"] == pytest.approx(2.4, abs=0.08)


FORKS = """
import os, sys, threading
import bayesbandits as bb

bandit = bb.Bandit(list(range(10)), bb.EpsilonGreedy(epsilon=1), journal=sys.argv[1])
done = threading.Event()

def serve():
    while not done.is_set():
        bandit.update(bandit.select(), 1)

(thread := threading.Thread(target=serve)).start()
for fork in range(40):
    if (child := os.fork()) == 0:
        print(*(bandit.select().arm for _ in range(20)), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    if fork == 30:
        assert thread.is_alive()
        done.set()
assert bandit.history()["id"].is_unique
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_children_forked_beside_a_busy_thread_explore_independently(tmp_path):
    command = [sys.executable, "-c", FORKS, tmp_path / "ads.db"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert len(set(result.stdout.splitlines())) == 40
