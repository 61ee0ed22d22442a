"""Long, thin tails: where one of two decays fades, where their rates meet, or a spread is zero."""

import numpy as np
import pymc as pm
import pytest

import bayesbandits as bb
from bayesbandits.inference.particles import mixing, tempering
from benchmarks.corpus.hierarchies import sleep_study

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


def mean_stretch(model, y, truth, exported=True):
    stretches = []
    for seed in range(RUNS):
        bandit = bb.Bandit(model, inference="smc", seed=seed)
        for row in y:
            bandit.learn({"t": TIMES, "y": row})
        rng = np.random.default_rng(seed)
        draws = bandit.engine.chains(1000, rng) if exported else bandit.engine.draws(4000, rng)
        variances = np.cov(np.log(np.hstack(draws.theta)).T, aweights=draws.weights, ddof=0)
        stretches.append(np.sqrt(variances.diagonal()) / truth - 1)
    print("sds are off by", np.mean(stretches, 0).round(3), "at worst", np.min(stretches).round(3))
    return np.abs(np.mean(stretches, 0)).max()


# One run's sd has a Monte Carlo error of up to 2.5%.
LIMIT = 4 * 0.025 / np.sqrt(RUNS)


@pytest.mark.slow
@pytest.mark.parametrize("exported", [pytest.param(True, marks=pytest.mark.study), False])
def test_thin_tails_have_their_full_width(decays, exported):
    assert mean_stretch(*decays, exported) < LIMIT


@pytest.mark.slow
def test_a_few_plain_moves_leave_them_too_narrow(decays, monkeypatch):
    monkeypatch.setattr(tempering, "can_propose", lambda _: False)
    monkeypatch.setattr(mixing, "MOST_COORDINATES", 0)
    monkeypatch.setattr(mixing.Mixer, "budget", 4)
    monkeypatch.setattr(mixing, "_STUCK", 2)
    monkeypatch.setattr(mixing, "_DISAGREE", 99)
    assert mean_stretch(*decays, exported=False) > LIMIT


def true_sd_of_log_spread(y):
    """Lay the sleep study's three scales on a grid. Given them, it is Gaussian and balanced."""
    axes = np.linspace(-6, 6, 50), np.linspace(-12, 4, 70), np.linspace(2.6, 3.9, 16)
    logs = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    level, slope, noise = np.exp(2 * logs).T[..., None, None]
    trend, gaps, mean = np.outer(range(8), range(8)), y - y.mean(0), y.mean(0) - 300
    within = level + slope * trend + noise * np.eye(8)
    between = within / 9 + 260**2 + 50**2 * trend
    misfit = 8 * np.linalg.slogdet(within)[1] + np.linalg.slogdet(between)[1]
    misfit += np.linalg.solve(within, gaps.T @ gaps).trace(0, 1, 2)
    misfit += np.linalg.solve(between, mean) @ mean
    misfit += (level / 260**2 + slope / 50**2 + 5 * np.log1p(noise / 56**2 / 4)).ravel()
    fit = logs.sum(1) - misfit / 2
    return np.cov(logs[:, 1], aweights=np.exp(fit - fit.max()), ddof=0) ** 0.5


@pytest.mark.slow
def test_a_spread_that_may_be_zero_has_its_long_tail():
    case = sleep_study(np.random.default_rng(0))
    model, sds = bb.RewardModel(case.model, case.arms, inputs=case.inputs), []
    for seed in range(RUNS):
        (bandit := bb.Bandit(model, seed=seed)).learn(model.rows)
        sds.append(np.log(bandit.posterior().posterior["Days|Subject_sigma"]).std().item())
    truth = true_sd_of_log_spread(model.rows["Reaction"].to_numpy().reshape(9, 8))
    print("the sd is", round(truth, 3), "and ours is off by", (np.mean(sds) / truth - 1).round(3))
    assert abs(np.mean(sds) / truth - 1) < LIMIT
