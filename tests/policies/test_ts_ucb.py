"""TS-UCB, against its rule as worked out from closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb

WINS, LOSSES = np.array([30, 4, 0, 2]), np.array([20, 4, 1, 9])


def rule(wins, losses, narrowing=1.0):
    rates = stats.beta(1 + wins, 1 + losses)
    targets = rates.rvs((20_000, 8, len(wins)), random_state=0).max(2).mean(1)
    indices = (targets[:, None] - rates.mean()) / (rates.std() * narrowing)
    return np.bincount(indices.argmin(1), minlength=len(wins)) / len(targets)


def clicks(minimize=False, **settings):
    model = bb.RewardModel(bb.bernoulli_model(4), {"arm_index": range(4)}, minimize=minimize)
    bandit = bb.Bandit(model, bb.TSUCB(), seed=0, **settings)
    rewards = np.repeat([0, 1] if minimize else [1, 0], 4)
    bandit.learn({"arm": [0, 1, 2, 3] * 2, "reward": rewards, "n": [*WINS, *LOSSES]}, count="n")
    return bandit


def shares(bandit, n, context=None):
    """Cancel each decision, so that none is pending."""
    arms = []
    for _ in range(n):
        decision = bandit.select(context)
        bandit.cancel(decision)
        arms.append(decision.arm)
    return pd.Series(arms).value_counts(normalize=True)


@pytest.mark.parametrize(
    ("inference", "minimize"), [("auto", False), ("auto", True), ("smc", False)]
)
def test_it_plays_its_rule(inference, minimize):
    bandit, wanted = clicks(minimize, inference=inference), rule(WINS, LOSSES)
    assert bandit.probabilities().to_numpy() == pytest.approx(wanted, abs=0.1)
    played = shares(bandit, 300).reindex(range(4), fill_value=0)
    assert played.to_numpy() == pytest.approx(wanted, abs=0.12)


def test_pending_decisions_narrow_the_sd_and_a_floor_is_logged():
    bandit = clicks(floor=0.02, propensities=True)
    decisions = bandit.select_many(40)
    pending, pulls = np.bincount([d.arm for d in decisions], minlength=4), WINS + LOSSES + 2
    assert (pending[:3] > 1).all()
    wanted = 0.02 + 0.92 * rule(WINS, LOSSES, np.sqrt(pulls / (pulls + pending)))
    assert bandit.probabilities().to_numpy() == pytest.approx(wanted, abs=0.08)
    assert min(d.propensity for d in decisions) >= 0.02


def shop(prices, **limits):
    """Demand is 10 - price, which the rows nearly tell. Revenue peaks at 5."""
    with pm.Model() as model:
        price = pm.Data("price", [1.0])
        demand = pm.Normal("base", 8, 3) - pm.Normal("slope", 1, 0.5) * price
        pm.Deterministic("revenue", price * pm.Deterministic("demand", demand))
        pm.Normal("sold", demand, 0.5, observed=[0.0])
        pm.Deterministic("cost", 10 - price)
    bandit = bb.Bandit(
        bb.RewardModel(model, {"price": prices}, "revenue"), bb.TSUCB(), seed=0, **limits
    )
    bandit.learn({"price": [2.0, 8.0] * 200, "sold": [8.0, 2.0] * 200})
    return bandit


@pytest.mark.sweep("constraint-listed", "free-listed")
@pytest.mark.parametrize(
    "prices", [np.arange(1.0, 10), bb.Interval(1, 9)], ids=["listed", "region"]
)
@pytest.mark.parametrize(
    ("limit", "best"),
    [
        (None, 5),
        (bb.Constraint("demand", at_least=6.9), 3),
        (bb.Budget("cost", 300, horizon=100), 7),
    ],
    ids=["free", "constraint", "budget"],
)
def test_it_finds_the_best_price_within_limits(prices, limit, best):
    bandit = shop(prices, constraints=[limit] if limit else [])
    played = [decision.arm for decision in bandit.select_many(6)]
    assert played == pytest.approx([best] * 6, abs=0.3)


def test_it_explores_the_allowed_arms_beside_a_far_better_one_that_is_not():
    """Measured against the arm that is ruled out, the widest posterior would always win."""
    with bb.gaussian_model(3, prior_mean=0, prior_sd=10, noise_sd=1) as model:
        pm.Deterministic("mean", model["mu"][model["arm_index"]])
    bandit = bb.Bandit(model, bb.TSUCB(), constraints=[bb.Constraint("mean", at_most=5)], seed=0)
    bandit.learn({"arm": [0, 1, 2], "reward": [20, 2, 0], "n": [50, 50, 5]}, count="n")
    assert shares(bandit, 40)[1] > 0.9


def test_a_set_and_a_saved_bandit(tmp_path):
    bandit = clicks()
    assert 3 not in [decision.arm for decision in bandit.select_set(bb.oracles.top_k(2))]
    bandit.save(tmp_path / "bandit")
    model = bb.RewardModel(bb.bernoulli_model(4), {"arm_index": range(4)})
    again = bb.Bandit.load(tmp_path / "bandit", model)
    assert [d.arm for d in again.select_many(20)] == [d.arm for d in bandit.select_many(20)]


def test_silence_that_the_posterior_holds_does_not_narrow_again():
    bandit = bb.Bandit(bb.bernoulli_model(2), bb.TSUCB(), delay=bb.Delay(rounds=2), seed=0)
    for arm, period, rounds in (0, 40, 40), (1, 12, 360):
        for t in range(rounds):
            decision = bandit.select(available=[arm])
            if t % period == 0:
                bandit.update(decision, 1)
    wanted = rule(np.array([1, 30]), np.array([39, 330]))
    assert bandit.probabilities().to_numpy() == pytest.approx(wanted, abs=0.12)
