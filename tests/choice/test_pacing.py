"""Budgets beside contexts, and beside decisions that stay silent."""

import warnings
from contextlib import suppress

import numpy as np
import pymc as pm
import pytest

import bayesbandits as bb


def gifts(sizes, total, curve=lambda size: size, **settings):
    """A gift earns the visitor's worth times a curve of its size."""
    with pm.Model() as model:
        earned = pm.Data("worth", [1.0]) * curve(pm.Data("size", [0.0]))
        pm.Normal("y", pm.Normal("gain", 1, 0.01) * earned, observed=[0.0])
    budget = bb.Budget("size", total, horizon=90)
    model = bb.RewardModel(model, {"size": sizes})
    return bb.Bandit(model, constraints=[budget], seed=0, **settings)


@pytest.mark.parametrize("propensities", [False, True])
def test_stock_is_saved_for_the_better_visitors(propensities):
    bandit, worths = gifts([0.0, 1.0], 30, propensities=propensities), np.tile([1.0, 3.0], 45)
    sizes = np.array([decision.arm for decision in bandit.select_many({"worth": worths})])
    assert sizes.sum() <= 30
    assert sizes @ worths >= 0.95 * 90
    if propensities:
        assert bandit.history()["propensity"][2::2].tolist() == pytest.approx([1] * 44)


def test_a_region_gives_each_context_the_same_marginal_gain():
    """With square roots, sizes are in proportion to the square of the worth."""
    bandit = gifts(bb.Interval(0, 20), 450, pm.math.sqrt)
    sizes = [bandit.select({"worth": worth}).arm for worth in [1.0, 3.0] * 45]
    assert sum(sizes) <= 450 + 1e-6
    np.testing.assert_allclose(np.reshape(sizes, (-1, 2))[15:40].mean(0), [1, 9], rtol=0.06)


def shop(**silence):
    stock = bb.Budget("reward", 12, horizon=60)
    return bb.Bandit(bb.bernoulli_model(2), constraints=[stock], seed=0, **silence)


def sell(bandit, visitors, look=False):
    """Every fourth who is served buys two visitors later. Return the arms, and the sales."""
    arms, due = [], {}
    for visitor in range(visitors):
        with suppress(bb.NoArmError):
            if look:
                bandit.probabilities()
        with suppress(bb.NoArmError):
            decision = bandit.select()
            arms.append(decision.arm)
            if len(arms) % 4 == 0:
                due[visitor + 2] = decision
        if visitor in due:
            bandit.update(due[visitor], 1)
    return arms, len(due)


@pytest.mark.slow
@pytest.mark.parametrize(
    "silence", [{"expiry": bb.Expiry(outcome=0, rounds=8)}, {"delay": bb.Delay(rounds=2)}]
)
def test_silent_decisions_give_their_reserves_back(silence):
    assert sell(shop(**silence), 400)[1] == 12


def test_a_decision_that_is_forgotten_keeps_its_reserve():
    """Any of the first twelve may still buy, though the window holds only four."""
    bandit, served = shop(expiry=bb.Expiry(outcome=0, rounds=100), forgetting=bb.Window(4)), []
    with warnings.catch_warnings(action="ignore"):
        for _ in range(30):
            with suppress(bb.NoArmError):
                served.append(bandit.select())
    assert 12 <= len(served) <= 14  # it is safe to assume that one or two will not buy


def test_without_a_rule_for_silence_the_reserves_stay():
    assert len(sell(shop(), 100)[0]) == 12


@pytest.mark.slow
def test_a_look_changes_no_later_choice():
    plain, watched = (shop(delay=bb.Delay(rounds=2)) for _ in range(2))
    assert sell(plain, 45) == sell(watched, 45, look=True)
