"""A sum of two decays has long, thin tails, where one term fades or the two rates meet."""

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
