"""Off-policy evaluation of a log in which the best arm was often not on offer."""

import numpy as np
import pymc as pm
import pytest

import bayesbandits as bb

PAY = {"A": 1.0, "B": 0.5, "C": 0.0}


def log(some=("B", "C"), every=None):
    arms, offers = list("BCBCBCABCABC"), [some] * 6 + [every] * 6
    return {
        "arm": arms * 50,
        "reward": [PAY[arm] for arm in arms] * 50,
        "propensity": ([1 / 2] * 6 + [1 / 3] * 6) * 50,
        "available": offers * 50,
    }


def greedy(**settings):
    bandit = bb.Bandit(list(PAY), bb.UCB(), seed=0, **settings)
    bandit.learn({"arm": list(PAY), "reward": list(PAY.values()), "n": [10**6] * 3}, count="n")
    return bandit


@pytest.mark.parametrize(
    "forms",
    [(), (["C", "B"], list(PAY)), ("('B', 'C')", np.nan), ('["B","C"]', ""), ("B; C", "{A,B,C}")],
)
def test_the_policy_chooses_among_the_available_arms(forms):
    table = bb.evaluate(greedy(), log(*forms), bounds=(0, 1))
    assert table.loc[["ips", "snips"], "estimate"].tolist() == pytest.approx([0.75] * 2)


def test_replay_and_floors_keep_to_them_too():
    replay = bb.evaluate(greedy(), log(), bounds=(0, 1), learning=True).loc["replay"]
    assert replay["estimate"] == pytest.approx(0.75, abs=0.06)
    floored = bb.evaluate(greedy(floor={"C": 0.2}), log(), bounds=(0, 1))
    assert floored.loc["ips", "estimate"] == pytest.approx(0.8 * 0.75)


@pytest.mark.parametrize(("some", "words"), [("B|D", "has 'D'"), ("A|B", "'C' was played")])
def test_a_wrong_list_is_named(some, words):
    with pytest.raises(ValueError, match=words):
        bb.evaluate(greedy(), log(some))


def test_the_bounds_cover_an_arm_that_the_log_lacks():
    with pm.Model() as model:
        price, chance = pm.Data("price", [0.0]), pm.Beta("chance", 1, 1)
        pm.Bernoulli("sold", chance, observed=[0])
        pm.Deterministic("revenue", price * chance)
    bandit = bb.Bandit(bb.RewardModel(model, {"price": [1, 50]}, "revenue"), seed=0)
    with pytest.warns(bb.OverlapWarning):
        table = bb.evaluate(bandit, {"price": [1] * 9, "sold": [1] * 9, "propensity": [1] * 9})
    assert (table["upper"] == 50).all()


@pytest.mark.parametrize("learning", [False, True])
def test_a_constraint_reads_its_context_from_the_log(learning):
    with pm.Model() as model:
        dose, frail = pm.Data("dose", [0.0]), pm.Data("frail", [0.0])
        pm.Normal("y", pm.Normal("slope", 1, 0.01) * dose, 1 + frail, observed=[0.0])
        pm.Deterministic("risk", dose * frail)
    safe = [bb.Constraint("risk", at_most=1.5)]
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": [1, 2]}), constraints=safe, seed=0)
    rows = {"dose": [1, 2] * 20, "frail": [0, 0, 1, 1] * 10, "y": [1, 2] * 20}
    table = bb.evaluate(
        bandit, rows | {"propensity": [0.5] * 40}, bounds=(-9, 9), learning=learning
    )
    assert table.loc["replay", "estimate"] == pytest.approx(1.5)


def test_blank_outcomes_beside_successes_alone_are_refused():
    rows = {"arm": ["A"] * 40, "reward": [1, None] * 20, "propensity": [1] * 40}
    with pytest.raises(ValueError, match="only successes"):
        bb.evaluate(greedy(), rows, bounds=(0, 1))
