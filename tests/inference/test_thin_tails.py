"""Long, thin tails: where one of two decays fades, where their rates meet, or a spread is zero."""

import numpy as np
import pymc as pm
import pytest

import bayesbandits as bb
from bayesbandits.inference.particles import mixing

TIMES, REPEATS, NOISE, PRIOR_RATES = np.array([0.25, 0.5, 1, 2, 4, 8]), 10, 0.05, [0, -1]
RUNS = 6


@pytest.fixture(scope="module")
def decays():
    with pm.Model() as model:
        sizes, rates = pm.HalfNormal("sizes", 2, shape=2), pm.LogNormal("rates", PRIOR_RATES, 1)
        curves = pm.math.exp(-rates * pm.Data("t", [0.0])[:, None])
        pm.Normal("y", (sizes * curves).sum(1), NOISE, observed=[0.0])
    mean = np.exp(-0.4 * TIMES) + np.exp(-1.5 * TIMES)
    y = np.random.default_rng(0).normal(mean, NOISE, (REPEATS, len(TIMES)))
    return bb.RewardModel(model, {"t": TIMES}), y, true_log_sds(y)


def true_log_sds(y):
    """Lay the rates on a grid. Given them, the sizes are Gaussian, cut off at zero."""
    rng, axis = np.random.default_rng(1), np.linspace(-6, 5, 500)
    logs = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    design = np.exp(-np.exp(logs)[:, None] * TIMES[:, None])
    covariance = np.linalg.inv(design.swapaxes(1, 2) @ design * REPEATS / NOISE**2 + np.eye(2) / 4)
    pull = y.sum(0) @ design / NOISE**2
    mean = (covariance @ pull[..., None])[..., 0]
    fit = (mean * pull - (logs - PRIOR_RATES) ** 2).sum(1) + np.log(np.linalg.det(covariance))
    weights = np.exp((fit - fit.max()) / 2)
    picks = rng.choice(len(logs), 500_000, p=weights / weights.sum())
    noise = np.linalg.cholesky(covariance[picks]) @ rng.normal(size=(len(picks), 2, 1))
    kept = ((sizes := mean[picks] + noise[..., 0]) > 0).all(1)
    return np.hstack([np.log(sizes[kept]), logs[picks[kept]]]).std(0)


def mean_stretch(model, y, truth):
    stretches = []
    for seed in range(RUNS):
        bandit = bb.Bandit(model, inference="smc", seed=seed)
        for row in y:
            bandit.learn({"t": TIMES, "y": row})
        posterior = bandit.posterior().posterior
        draws = np.hstack([posterior[n].to_numpy().reshape(-1, 2) for n in ("sizes", "rates")])
        stretches.append(np.log(draws).std(0) / truth - 1)
    print("sds are off by", np.mean(stretches, 0).round(3), "at worst", np.min(stretches).round(3))
    return np.abs(np.mean(stretches, 0)).max()


# One run's sd has a Monte Carlo error of up to 2.5%.
LIMIT = 4 * 0.025 / np.sqrt(RUNS)


def test_thin_tails_have_their_full_width(decays):
    assert mean_stretch(*decays) < LIMIT


@pytest.mark.slow
def test_plain_moves_leave_them_too_narrow(decays, monkeypatch):
    monkeypatch.setattr(mixing.Mixer, "refine", mixing.Mixer.mix)
    assert mean_stretch(*decays) > LIMIT


def test_spreads_that_may_be_zero_have_their_long_tails():
    """Four copies of one small hierarchy, each of whose spreads has a posterior by quadrature."""
    y = np.array([-2.6, -1.9, -0.8, -0.1, 0.4, 1.1, 1.8, 2.7])
    with pm.Model() as model:
        effects = pm.Normal("z", shape=(4, 8)) * pm.HalfNormal("spread", 20, shape=4)[:, None]
        pm.Normal("y", effects.ravel()[pm.Data("arm", [0])], 1, observed=[0.0])
    logs = np.linspace(-14, 5, 4000)
    variances = np.exp(2 * logs)[:, None] + 1
    fit = logs - np.exp(2 * logs) / 800 - (np.log(variances) + y**2 / variances).sum(1) / 2
    truth = np.cov(logs, aweights=np.exp(fit - fit.max()), ddof=0) ** 0.5
    model, stretches = bb.RewardModel(model, {"arm": range(32)}), []
    for seed in range(RUNS):
        bandit = bb.Bandit(model, inference="collapsed", seed=seed)
        bandit.learn({"arm": range(32), "y": np.tile(y, 4)})
        spreads = bandit.posterior().posterior["spread"].to_numpy()
        stretches += list(np.log(spreads).std((0, 1)) / truth - 1)
    print("sds are off by", np.mean(stretches).round(3), "each by", np.std(stretches).round(3))
    # The tail gives one sd a Monte Carlo error of about 5%.
    assert abs(np.mean(stretches)) < 3 * 0.05 / np.sqrt(len(stretches))
