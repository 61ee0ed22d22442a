"""Every policy goes on playing as arms are retired, brought back and added."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesbandits as bb
from tests.policies.test_family import FAMILY, coins
from tests.policies.test_policies import EVERY, shared_slope
from tests.support import play

CASES = {name: (shared_slope, policy) for name, policy in EVERY.items()} | FAMILY
CASES["thompson"] = shared_slope, bb.ThompsonSampling()
CASES["ts_ucb"] = shared_slope, bb.TSUCB()
CASES["information_gain"] = shared_slope, bb.InformationGain(draws=200)
DUELS = ("double", "duels")


def played(bandit, rounds):
    rng = np.random.default_rng(0)
    return set(play(bandit, rounds, lambda _: int(rng.random() < 0.4)))


@pytest.mark.parametrize("name", CASES)
def test_a_retired_arm_is_not_played_until_it_is_back(name):
    model, policy = CASES[name]
    played(bandit := bb.Bandit(model(), policy, seed=0), 8)
    labels, late = bandit.probabilities().index.tolist(), bandit.select()
    bandit.retire(late.arm)
    bandit.update(late, 1)
    assert late.arm not in played(bandit, 12)
    assert bandit.probabilities().sum() == pytest.approx(1)
    bandit.verdict()
    bandit.add_arms([late.arm])
    assert bandit.probabilities().index.tolist() == labels
    assert played(bandit, 5) <= set(labels)


@pytest.mark.parametrize("name", CASES)
def test_an_added_arm_is_on_offer_and_available_limits_the_choice(name):
    model, policy = CASES[name]
    played(bandit := bb.Bandit(model(), policy, seed=0), 8)
    old = bandit.probabilities().index.tolist()
    if name == "whittle":
        with pytest.raises(ValueError, match="transitions for 3 arms"):
            bandit.add_arms([30])
    elif name == "double":
        bandit.add_arms([(item, "d") for item in "abc"])
    elif model is shared_slope:
        bandit.add_arms({"dose": [2]})
    elif model is coins:
        bandit.add_arms(pd.DataFrame({"arm_index": [0]}, ["like 0"]))
    elif name != "duels":  # a preference model's items are fixed
        bandit.add_arms([30])
    labels = bandit.probabilities().index.tolist()
    assert (len(labels) > len(old)) == (name not in ("whittle", "duels"))
    assert played(bandit, 12) <= set(labels)
    some = [("a", "b")] if name in DUELS else [labels[-1], labels[0]]
    if name in ("exp3", "halving"):
        with pytest.raises(ValueError, match="all its arms"):
            bandit.select(available=some)
        some = labels[::-1]
    assert {decision.arm for decision in bandit.select_many(6, available=some)} <= set(some)


def test_exp3_weighs_the_arms_that_are_left():
    bandit = bb.Bandit([0.2, 0.5, 0.6], bb.EXP3(horizon=50), seed=0)
    play(bandit, 20, lambda decision: decision.arm)
    bandit.retire(0.6)
    play(bandit, 20, lambda decision: decision.arm)
    rows = bandit.history()
    losses = ((1 - rows["reward"]) / rows["propensity"]).groupby(rows["arm"]).sum()[[0.2, 0.5]]
    expected = special.softmax(-np.sqrt(2 * np.log(3) / 150) * losses)
    assert bandit.probabilities().to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("arm", [0.2, 0.1])
def test_exp3_gives_no_head_start_for_the_losses_that_a_retired_arm_missed(arm):
    bandit = bb.Bandit([0.2, 0.5, 0.6], bb.EXP3(), seed=0)
    play(bandit, 50, lambda decision: decision.arm)
    bandit.retire(0.2)
    play(bandit, 3000, lambda decision: decision.arm)
    bandit.add_arms([arm])  # the retired one, or a new one
    # With the retired arm's old loss, it would take nearly all these rounds.
    assert play(bandit, 1000, lambda decision: decision.arm).count(arm) < 200
    assert bandit.probabilities().equals(bandit.as_of(4050).probabilities())


@pytest.mark.parametrize("rounds", [0, 7, 25, 60])
def test_halving_finds_the_best_of_the_rest_when_its_leader_is_retired(rounds):
    bandit = bb.Bandit([1, 2, 3, 4], bb.SuccessiveHalving(budget=40), seed=0)
    play(bandit, rounds, lambda decision: decision.arm)
    bandit.retire(4)
    play(bandit, 40, lambda decision: decision.arm)
    assert (bandit.verdict().arm, bandit.verdict().stop) == (3, True)
    bandit.add_arms([4])
    play(bandit, 40, lambda decision: decision.arm)
    assert (bandit.verdict().arm, bandit.verdict().stop) == (4, True)


@pytest.mark.parametrize("policy", [bb.DoubleThompson(), bb.ThompsonDuels()])
def test_an_item_is_retired_one_duel_at_a_time(policy):
    items = [1, 2, 3, 4]
    pairs = list(product(items, repeat=2))
    model = bb.preference_model(items) if isinstance(policy, bb.ThompsonDuels) else pairs
    bandit = bb.Bandit(model, policy, seed=0)
    bandit.learn({"arm": list(combinations(items, 2)), "reward": [0] * 6, "n": [20] * 6}, count="n")
    for pair in (leaving := [pair for pair in pairs if 4 in pair]):
        assert bandit.verdict().arm == 4
        bandit.retire(pair)
        gone = leaving[: leaving.index(pair) + 1]
        assert set(play(bandit, 3, lambda d: d.arm[0] > d.arm[1])).isdisjoint(gone)
    assert bandit.verdict().arm == 3
    with pytest.raises(ValueError, match="every two items need a duel"):
        bandit.select(available=[(1, 2), (2, 3)])
