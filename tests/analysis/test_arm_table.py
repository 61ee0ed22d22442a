"""`summary` of many arms, against quadrature and NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.analysis.arm_table import _from_draws

ARMS = 1200


def by_quadrature(marginals, sign, grid):
    """Return each arm's chance of being best, and the mean and sd of the best reward."""
    edges = grid[::sign, None]
    logs = marginals.logcdf(edges) if sign > 0 else marginals.logsf(edges)
    logs = logs.clip(-700)
    steps, mass = np.diff(logs, axis=0), np.diff(np.exp(logs.sum(1)))
    chances = mass @ (steps / steps.sum(1, keepdims=True).clip(1e-300))
    middles = (edges[1:, 0] + edges[:-1, 0]) / 2
    return chances, (mean := mass @ middles), np.sqrt(mass @ (middles - mean) ** 2)


@pytest.mark.sweep("gaussian-1")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_many_independent_arms_match_quadrature(family, sign):
    rng = np.random.default_rng(0)
    pulls = np.r_[300, 40, rng.integers(5, 30, ARMS - 2)]
    arm = np.repeat(range(ARMS), pulls)
    chance = np.where(arm < 2, 0.5 + 0.45 * sign, 0.5)
    y = rng.poisson(5 * chance) if family == "poisson" else rng.binomial(1, chance)
    total = np.bincount(arm, y)
    marginals, grid = {
        "bernoulli": (stats.beta(1 + total, 1 + pulls - total), np.linspace(0, 1, 1000)),
        "poisson": (stats.gamma(1 + total, scale=1 / (1 + pulls)), np.linspace(0, 11, 1000)),
        "gaussian": (stats.norm(total / (1 + pulls), (1 + pulls) ** -0.5), np.linspace(-3, 4, 999)),
    }[family]
    priors = {"poisson": {"beta": 1}, "gaussian": {"prior_mean": 0, "prior_sd": 1, "noise_sd": 1}}
    model = getattr(bb, f"{family}_model")(ARMS, **priors.get(family, {}))
    bandit = bb.Bandit(bb.RewardModel(model, {"arm_index": range(ARMS)}, minimize=sign < 0), seed=0)
    bandit.learn({"arm": arm, "reward": y})
    table = bandit.summary()
    exact = [pulls, marginals.mean(), marginals.std(), *marginals.interval(0.9)]
    assert np.allclose(table[["pulls", "mean", "sd", "lower", "upper"]].T, exact)

    chances, best, spread = by_quadrature(marginals, sign, grid)
    order = np.argsort(-chances)  # sums over the arms in this order are binomial too
    assert table["p_best"].to_numpy()[order].cumsum() == pytest.approx(
        chances[order].cumsum(), abs=2 / np.sqrt(8000)
    )
    error = 4 * (spread + marginals.std()[(sign * marginals.mean()).argmax()]) / np.sqrt(8000)
    losses = sign * (best - marginals.mean())
    assert table["expected_loss"].to_numpy() == pytest.approx(losses, abs=error)


def test_a_sure_winner_has_no_loss():
    bandit = bb.Bandit(bb.gaussian_model(ARMS, prior_mean=0, prior_sd=1, noise_sd=1), seed=0)
    bandit.learn({"arm": [7], "reward": [100.0]})
    assert bandit.summary().loc[7, ["p_best", "expected_loss"]].tolist() == [1, 0]


def test_rewards_that_round_to_a_tie_are_shared():
    table = bb.Bandit(bb.bernoulli_model(ARMS, alpha=0.001, beta=0.001), seed=0).summary()
    assert table["p_best"].to_numpy() == pytest.approx(1 / ARMS, rel=0.15)
    assert table["expected_loss"].to_numpy() == pytest.approx(0.5, abs=0.05)


def test_the_leader_gets_an_equal_share_of_ties():
    bandit = bb.Bandit(bb.bernoulli_model(ARMS, alpha=0.001, beta=0.001), seed=0)
    rows = {"arm": range(ARMS), "reward": np.arange(ARMS) < 2, "n": np.full(ARMS, 20)}
    bandit.learn(rows, count="n")
    assert bandit.summary()["p_best"][:2].tolist() == pytest.approx([0.5, 0.5], abs=0.025)


def test_arms_that_share_a_parameter_are_not_independent():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[pm.Data("kind", np.array([0]))], observed=[0])
    arms = {"kind": np.arange(ARMS) % 2}
    model = bb.RewardModel(model, pd.DataFrame(arms, index=[f"arm {i}" for i in range(ARMS)]))
    losses = bb.Bandit(model, seed=0).summary()["expected_loss"]
    assert losses.to_numpy() == pytest.approx(2 / 3 - 1 / 2, abs=0.02)


@pytest.mark.parametrize("even", [True, False])
def test_draws_are_summarised_as_numpy_would(even):
    rng = np.random.default_rng(0)
    rewards, weights = rng.gamma(2, size=(1003, 300)), np.ones(1003) if even else rng.random(1003)
    weights /= weights.sum()
    mean, sd, lower, upper, chances, losses = _from_draws(-rewards, weights, -1)
    interval = np.quantile(rewards, [0.05, 0.95], 0, weights=weights, method="inverted_cdf")
    assert np.array_equal([lower, upper], interval)
    assert mean == pytest.approx(weights @ rewards)
    assert sd**2 == pytest.approx(np.cov(rewards.T, aweights=weights, ddof=0).diagonal())
    assert chances == pytest.approx(np.bincount(rewards.argmin(1), weights, 300))
    assert losses == pytest.approx(mean - weights @ rewards.min(1))
