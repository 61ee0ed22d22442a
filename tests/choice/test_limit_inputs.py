"""Inputs that only a limit reads, and what safety rules go by."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb
from tests.support import index

WITHIN = bb.Constraint("excess", at_most=0)


@cache
def parcels():
    """A larger parcel earns more, and each van has its own room."""
    with pm.Model() as model:
        size = pm.Data("size", [1.0])
        pm.Normal("y", pm.Normal("gain", 5, 0.1) * size, observed=[0.0])
        pm.Deterministic("excess", size - pm.Data("room", [0.0]))
    return model


@cache
def listed():
    return bb.RewardModel(parcels(), {"size": [1.0, 2.0, 4.0]})


def test_each_request_has_its_own_limit():
    bandit = bb.Bandit(listed(), constraints=[WITHIN], seed=0)
    assert [d.arm for d in bandit.select_many({"room": [1.5, 3.0, 9.0]})] == [1, 2, 4]
    assert bandit.verdict(context={"room": 3.0}).arm == 2
    with pytest.raises(ValueError, match="'room'"):
        bandit.select()
    bandit.set_model(bb.RewardModel(parcels(), {"size": bb.Interval(1, 4)}))
    assert 2.499 < bandit.select({"room": 2.5}).arm <= 2.5
    assert bandit.history()["room"].tolist() == [1.5, 3, 9, 2.5]


def test_files_keep_the_input(tmp_path):
    bandit = bb.Bandit(listed(), constraints=[WITHIN], journal=tmp_path / "vans.db", seed=0)
    for room in 1.5, 3.0, 9.0:
        decision = bandit.select({"room": room})
        bandit.update(decision, 5 * decision.arm)
    bandit.save(tmp_path / "saved")
    assert bb.Bandit.load(tmp_path / "saved", listed()).select({"room": 3.0}).arm == 2
    free = bb.Bandit(listed(), journal=tmp_path / "vans.db")
    assert (free.history()["room"].tolist(), free.select().arm) == ([1.5, 3, 9], 4)
    assert bandit.select({"room": 3.0}).arm == 2


def test_a_limit_is_added_to_a_journal(tmp_path):
    free = bb.Bandit(listed(), journal=tmp_path / "vans.db")
    free.update(free.select(), 20.0)
    with pytest.raises(bb.ModelError, match="'room' is new"):
        bb.Bandit(listed(), constraints=[WITHIN], journal=tmp_path / "vans.db")
    journal = bb.Journal(tmp_path / "vans.db", refit=True)
    bandit = bb.Bandit(listed(), constraints=[WITHIN], journal=journal)
    assert bandit.select({"room": 3.0}).arm == 2
    free.set_model(listed())
    assert len(free.history()) == 2


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_models_are_compared_on_such_a_history():
    bandit, rng = bb.Bandit(listed(), constraints=[WITHIN], seed=0), np.random.default_rng(0)
    decisions = bandit.select_many({"room": rng.uniform(1, 5, 30)})
    bandit.update_many(decisions, [rng.normal(5 * decision.arm) for decision in decisions])
    with pm.Model() as flat:
        pm.Normal("y", pm.Normal("level", 0, 10) + 0.1 * pm.Data("size", [1.0]), observed=[0.0])
    table = bandit.compare({"line": listed(), "flat": bb.RewardModel(flat, {"size": [1.0, 2, 4]})})
    assert table.index[-1] == "flat"


def test_arms_may_set_the_input():
    model = bb.RewardModel(parcels(), {"size": [1.0, 2.0, 4.0], "room": [5.0, 5.0, 3.0]})
    assert bb.Bandit(model, constraints=[WITHIN]).select().inputs == {"size": 2, "room": 5}


@pytest.mark.parametrize("contexts", [{"room": [3.0]}, lambda rng, n: {"room": np.full(n, 3.0)}])
def test_a_simulation_gives_the_input(contexts):
    truth = bb.Environment.from_model(listed(), {"gain": 5.0}, contexts)
    bandits = {"held": bb.Bandit(listed(), constraints=[WITHIN]), "free": bb.Bandit(listed())}
    result = bb.simulate(truth, bandits, horizon=10, runs=1, seed=0, progress=False)
    assert result.pulls.to_numpy()[:, 0].tolist() == [[0, 10, 0], [0, 0, 10]]
    assert not result.regret.any()


def test_escalation_counts_values_and_not_labels():
    arms = pd.DataFrame({"size": [1.0, 1.0, 2.0, 4.0]}, list("abcd"))
    bandit = bb.Bandit(bb.RewardModel(parcels(), arms), constraints=[bb.Escalation("size")])
    bandit.learn({"arm": ["c", "d"], "size": [1.0, 1.0], "y": [5.0, 5.0]})
    assert bandit.select().arm == "c"
    bandit.learn({"size": [2.0], "y": [10.0]})
    assert bandit.select().arm == "d"


def test_a_limit_in_the_background_goes_by_every_outcome():
    with pm.Model() as model:
        risk = pm.math.sigmoid(pm.StudentT("odds", nu=4, mu=-2, shape=2)[index()])
        pm.Bernoulli("harm", risk, observed=[0])
    limit = bb.Constraint("harm", at_most=0.5, chance=0.5)
    model = bb.RewardModel(model, {"arm": range(2)})
    bandit = bb.Bandit(model, constraints=[limit], background=True, seed=0)
    bandit.update_many(bandit.select_many(20, available=[1]), [1] * 20)
    assert {decision.arm for decision in bandit.select_many(10)} == {0}
