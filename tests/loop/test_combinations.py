"""Delays, bulk outcomes, ids, cancelling and other arms played, where they meet other features."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb
from bayesbandits.model.reward_model import as_reward_model
from tests.support import index

COINS, DELAY = as_reward_model(bb.bernoulli_model(["A", "B"])), bb.Delay(rounds=5)


def test_a_delay_refuses_a_success_that_cannot_be():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1) * pm.Data("on", [1.0]), observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"on": [0.0, 1.0]}), delay=DELAY, seed=0)
    with pytest.raises(ValueError, match="'y'"):
        bandit.update(bandit.select(available=[0.0]), 1)
    assert bandit.history()["status"].tolist() == ["pending"]


def test_a_new_model_names_the_input_that_silent_decisions_lack():
    bandit = bb.Bandit(COINS, delay=DELAY, seed=0)
    bandit.cancel(bandit.select_many(3)[0])
    with pytest.raises(ValueError, match=r"needs 'x'.*round 2"):
        bandit.set_model(bb.logistic_model(["A", "B"], 1))


@pytest.mark.parametrize("in_bulk", [False, True])
def test_only_the_delayed_outcome_ends_the_wait(in_bulk, clock):
    with pm.Model() as model:
        chance = pm.Deterministic("chance", pm.Beta("p", 1, 1, shape=2)[index()])
        pm.Bernoulli("bought", chance, observed=[0])
        pm.Normal("dwell", pm.Normal("mu"), observed=[0.0])
    model = bb.RewardModel(model, {"arm": [0, 1]}, "chance")
    bandit = bb.Bandit(model, delay=bb.Delay(seconds=600), seed=0)
    decision = bandit.select()
    for outcome in {"dwell": 2.0}, {"bought": 1}:
        bandit.update_many([decision], [outcome]) if in_bulk else bandit.update(decision, outcome)
        clock[0] += 500
    row = bandit.history().loc[1]
    assert row["outcome_time"] - row["time"] == timedelta(seconds=500)


def test_a_history_of_successes_alone_is_not_taken_for_the_whole():
    bandit = bb.Bandit(COINS, propensities=True, floor=0.3, seed=0)
    bandit.update_many(bandit.select_many(100)[::5], [1] * 20)
    history, other = bandit.history(), bb.Bandit(COINS, delay=DELAY)
    for call in other.learn, bb.Bandit(COINS).learn, lambda log: bb.evaluate(bb.Bandit(COINS), log):
        with pytest.raises(ValueError, match=r"80 decisions.*only successes"):
            call(history)
    assert other.history().empty
    other.learn(history.fillna({"reward": 0}))
    assert len(other.history()) == 100


def test_outcomes_in_bulk_bring_new_members():
    with pm.Model(coords={"clerks": ["a"]}) as model:
        gain = pm.Deterministic("gain", pm.Normal("w") * pm.Data("offer", [0.0]))
        pm.Normal("y", gain + pm.Normal("mu", dims="clerks")[index("clerk")], observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"offer": [0, 1]}, "gain", open_dims=["clerks"]))
    decisions = bandit.select_many(3)
    with pytest.raises(ValueError, match="not a decision"):
        bandit.update_many(["typo"], {"y": [1], "clerk": ["z"]})
    bandit.update_many(decisions[:2], [{"y": 1, "clerk": "c"}, {"y": 1, "clerk": "a"}])
    bandit.update_many(decisions[2:], pd.DataFrame({"y": [1], "clerk": ["d"]}))
    assert bandit.history()["clerk"].tolist() == ["c", "a", "d"]
    assert bandit.posterior(8).posterior["clerks"].values.tolist() == ["a", "c", "d"]


def test_outcomes_whose_index_is_in_another_order_are_refused():
    bandit = bb.Bandit(COINS)
    ids = pd.Series([bandit.select(id=own).id for own in "xy"])
    for outcomes in pd.Series({"y": 1, "x": 0}), pd.DataFrame({"reward": [1, 0]}, [1, 0]):
        with pytest.raises(ValueError, match="another order"):
            bandit.update_many(ids, outcomes)
    bandit.update_many(ids, pd.Series({"x": 0, "y": 1}))
    assert bandit.history()["reward"].tolist() == [0, 1]


def test_long_ids_are_whole_beside_past_rows():
    bandit = bb.Bandit(COINS)
    bandit.learn({"arm": ["A"], "reward": [1]})
    bandit.select(id=2**60 + 1)
    assert bandit.history()["id"].tolist() == [None, 2**60 + 1]


def test_an_outcome_from_the_future_is_refused():
    bandit = bb.Bandit(COINS)
    with pytest.raises(ValueError, match="in the future"):
        bandit.update(bandit.select(), 1, at=datetime.now(UTC) + timedelta(hours=1))


def test_a_cancelled_decision_cannot_be_corrected():
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, rounds=1))
    bandit.cancel(first := bandit.select_many(2)[0])
    with pytest.raises(ValueError, match="was cancelled"):
        bandit.correct(first, 1)


def test_the_arm_played_does_not_borrow_the_inputs_of_another():
    with pm.Model() as model:
        level = pm.Normal("mu", shape=2)[index("item")] - pm.Data("price", [0.0])
        pm.Normal("y", level + pm.Data("stock", [0.0]), observed=[0.0])
    arms = pd.DataFrame({"item": [0, 1], "price": [1.0, 2.0]}, ["A", "B"])
    bandit = bb.Bandit(bb.RewardModel(model, arms))
    decision = bandit.select(available=pd.DataFrame({"price": [5.0], "stock": [7.0]}, ["A"]))
    with pytest.raises(ValueError, match="available= set 'price'"):
        bandit.update(decision, 1.0, played="B")
    with pytest.raises(ValueError, match="'item' is already"):
        bandit.update(decision, {"y": 1.0, "price": 6.0, "item": 0}, played="B")
    for _ in range(2):
        bandit.update(decision, {"y": 1.0, "price": 6.0, "stock": 3.0}, played="B")
    assert bandit.history().loc[1, ["item", "price", "stock"]].tolist() == [1, 6, 3]


@pytest.mark.parametrize("forgetting", [None, bb.Window(9)])
def test_an_outcome_that_contradicts_the_others_is_refused_however_it_comes(forgetting):
    with pm.Model() as sides:
        pm.Bernoulli("y", 1.0 * pm.math.eq(pm.Bernoulli("side", 0.5), index()), observed=[0])
    bandit = bb.Bandit(bb.RewardModel(sides, {"arm": [0, 1]}), forgetting=forgetting)
    first, second = bandit.select_many(2, available=[0])
    bandit.update(first, 1)
    with pytest.raises(ValueError, match="along with the other data"):
        bandit.update(second, 1, played=1)
    with pytest.raises(ValueError, match="along with the other data"):
        bandit.update_many([second], [0])
    assert bandit.history()[["arm", "status"]].values.tolist() == [[0, "observed"], [0, "pending"]]
