"""The collapsed engine against quadrature over the hyperparameters."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbandits as bb
from tests.problems import Problem, regression
from tests.support import assert_moments, draws_of, feed, index, live_moments, quadrature


def midpoints(high, n):
    return (np.arange(n) + 0.5) * high / n


def mixed(logs, means, variances=0):
    """Average some conditional moments over a grid."""
    weights, means = np.exp(logs - np.max(logs)), np.array(means)
    mean = np.average(means, 0, weights)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))


def given_scales(grid, log_prior, design, y, covariance, noise):
    """Return the log weight of each point of a grid, and the weights' moments over it."""
    logs, means, variances = [], [], []
    for point in grid:
        prior, sd = covariance(point), noise(point)
        marginal = design @ prior @ design.T + sd**2 * np.eye(len(y))
        root = np.linalg.cholesky(marginal)
        errors = np.linalg.solve(root, y)
        logs.append(log_prior(point) - errors @ errors / 2 - np.log(root.diagonal()).sum())
        gain = np.linalg.solve(marginal, design @ prior).T
        means.append(gain @ y), variances.append(np.diag(prior - gain @ design @ prior))
    return np.array(logs), mixed(np.array(logs), means, np.array(variances))


def learned_noise():
    rng = np.random.default_rng(0)
    arm, x = rng.integers(2, size=30), rng.normal(size=(30, 2))
    y = x @ [1, -1] + arm + rng.normal(0, 0.6, 30)
    with pm.Model() as model:
        mean = (pm.Normal("w", 0, 2, shape=(2, 2))[index()] * pm.Data("x", np.zeros((1, 2)))).sum(1)
        pm.Normal("y", mean, pm.HalfCauchy("sd", 1), observed=[0.0])
    design, sds = (np.eye(2)[arm][:, :, None] * x[:, None]).reshape(30, 4), midpoints(3, 150)
    prior = stats.halfcauchy.logpdf
    logs, w = given_scales(sds, prior, design, y, lambda _: 4 * np.eye(4), lambda sd: sd)
    truth = {"sd": mixed(logs, sds), "w": np.reshape(w, (2, 2, 2))}
    return Problem(bb.RewardModel(model, {"arm": [0, 1]}), {"arm": arm, "x": x, "y": y}, truth)


def _hierarchy(groups, centred):
    rng = np.random.default_rng(1)
    arm = rng.integers(min(groups, 15), size=40)
    y = rng.normal(rng.normal(1, 0.7, groups)[arm], 0.5)
    with pm.Model() as model:
        common, spread = pm.Normal("common"), pm.HalfNormal("spread")
        if centred:
            effect = pm.Normal("effect", common, spread, shape=groups)
        else:
            effect = common + spread * pm.Normal("z", shape=groups)
        pm.Normal("y", effect[index()], pm.Exponential("sd", 1), observed=[0.0])
    grid = np.array([(a, b) for a in midpoints(2.4, 36) for b in 0.2 + midpoints(0.9, 20)])
    design = np.column_stack([np.ones(40), np.eye(15)[arm]])
    logs, (means, sds) = given_scales(
        grid,
        lambda point: -(point[0] ** 2) / 2 - point[1],
        design,
        y,
        lambda point: np.diag([1] + [point[0] ** 2] * 15),
        lambda point: point[1],
    )
    truth = {"spread": mixed(logs, grid[:, 0]), "sd": mixed(logs, grid[:, 1])}
    truth["common"] = means[0], sds[0]
    return Problem(bb.RewardModel(model, {"arm": range(groups)}), {"arm": arm, "y": y}, truth)


def centred():
    return _hierarchy(10, True)


def many_groups_not_centred():
    return _hierarchy(300, False)


def noise_by_arm():
    rng = np.random.default_rng(2)
    arm = np.arange(48) % 4
    y = rng.normal(arm, 0.3 + 0.4 * arm)
    with pm.Model() as model:
        mean, sd = pm.Normal("mean", 0, 3, shape=4), pm.HalfNormal("sd", 2, shape=4)
        pm.Normal("y", mean[i := index()], sd[i], observed=[0.0])

    def alone(own):
        def logp(mean, sd):
            return stats.norm.logpdf(own, mean[..., None], sd[..., None]).sum(-1) - (
                mean**2 / 18 + sd**2 / 8
            )

        return quadrature(logp, (-2, 7, 300), (0, 5, 200))

    found = np.array([alone(y[arm == k]) for k in range(4)])
    truth = {"mean": found[:, :, 0].T, "sd": found[:, :, 1].T}
    return Problem(bb.RewardModel(model, {"arm": range(4)}), {"arm": arm, "y": y}, truth)


def _pooled_clicks(groups):
    rng = np.random.default_rng(3)
    arm = rng.integers(10, size=60)
    y = rng.random(60) < expit(rng.normal(-0.5, 1, 10))[arm]
    with pm.Model() as model:
        logit = pm.Normal("logit", pm.Normal("common"), pm.HalfNormal("spread"), shape=groups)
        pm.Bernoulli("y", logit_p=logit[index()], observed=[0])
    z, wins, n = np.linspace(-6, 6, 121), np.bincount(arm, y), np.bincount(arm)

    def logp(common, spread):
        chances = expit(common[..., None] + spread[..., None] * z)[..., None]
        each = logsumexp(stats.binom.logpmf(wins, n, chances) - z[:, None] ** 2 / 2, -2)
        return each.sum(-1) - (common**2 + spread**2) / 2

    moments = np.transpose(quadrature(logp, (-3, 2, 30), (0, 4, 40)))
    truth = dict(zip(["common", "spread"], moments, strict=True))
    return Problem(bb.RewardModel(model, {"arm": range(groups)}), {"arm": arm, "y": y}, truth)


def pooled_clicks():
    return _pooled_clicks(10)


def many_pooled_clicks():
    return _pooled_clicks(200)


PROBLEMS = [learned_noise, centred, many_groups_not_centred, noise_by_arm, pooled_clicks]
PROBLEMS = [pytest.param(cache(p), id=p.__name__) for p in [*PROBLEMS, many_pooled_clicks]]


@pytest.mark.sweep(
    "learned_noise-rows",
    "centred-batch",
    "many_groups_not_centred-batch",
    "noise_by_arm-batch",
    "pooled_clicks-rows",
)
@pytest.mark.parametrize("how", ["rows", "batch"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_posterior_and_the_decisions_match_quadrature(problem, how):
    bandit = feed(bb.Bandit(problem().model, seed=0), problem().table, how)
    assert bandit.engine.name == "collapsed"
    posterior = bandit.posterior().posterior
    for name, (mean, sd) in problem().truth.items():
        assert_moments(np.concatenate(posterior[name].to_numpy()), mean, sd, ess=1500)
        # Decisions draw the hyperparameters from as few as 64 particles.
        live_mean, live_sd = live_moments(bandit, name)
        np.testing.assert_array_less(np.abs(live_mean - mean) / sd, 4 / np.sqrt(45))
        np.testing.assert_array_less(np.abs(live_sd / sd - 1), 4 / np.sqrt(90))


def test_a_wild_outcome_is_learned_at_once():
    problem = learned_noise()
    bandit = feed(bb.Bandit(problem.model, seed=0), problem.table, "batch")
    bandit.update(bandit.select({"x": [0.0, 0.0]}), 1e5)
    # One error swamps the 30 others, and a half-Cauchy's tail counts as one more row.
    exact = stats.invgamma(16, scale=1e10 / 2).expect(np.sqrt, lb=1e7, ub=3e9)
    assert live_moments(bandit, "sd")[0] == pytest.approx(exact, rel=0.1)
    assert draws_of(bandit, "sd").mean() == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("outcome", [1e200, 2])
def test_an_impossible_outcome_changes_nothing(outcome):
    problem = learned_noise() if outcome > 2 else pooled_clicks()
    bandit = feed(bb.Bandit(problem.model, seed=0), problem.table, "batch")
    decision = bandit.select({"x": [1.0, 1.0]} if outcome > 2 else None)
    before = live_moments(bandit, name := next(iter(problem.truth)))
    with pytest.raises(ValueError, match=r"too large|outside"):
        bandit.update(decision, outcome)
    assert live_moments(bandit, name) == before


def test_a_fixed_noise_gives_the_closed_form():
    problem = learned_noise()
    with pm.Model() as model:
        mean = pm.Data("x", np.zeros((1, 2))) @ pm.Normal("w", 1, 2, shape=2) + index()
        pm.Normal("y", mean, pm.Uniform("sd", 0.5999, 0.6001), observed=[0.0])
    bandit = feed(bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), seed=0), problem.table, "rows")
    arm, x, y = problem.table.values()
    mean, covariance = regression(x, y - arm, np.ones(2), 4 * np.eye(2), 0.6)
    draws = np.array([bandit.engine.draw()[0] for _ in range(2000)])
    assert_moments(draws, mean, np.sqrt(covariance.diagonal()), ess=2000)


def _student(effect, spread):
    pm.StudentT("y", 3, mu=effect, sigma=0.5, observed=[0.0])


def _spread_in_a_curve(effect, spread):
    pm.Normal("y", pm.math.tanh(spread * effect), 0.5, observed=[0.0])


def _two_modes(effect, spread):
    pm.Normal("y", effect**2, spread, observed=[0.0])


def _noise_that_follows_the_mean(effect, spread):
    pm.Normal("y", effect, spread * pm.math.exp(effect), observed=[0.0])


@pytest.mark.parametrize(
    "outcome", [_student, _spread_in_a_curve, _two_modes, _noise_that_follows_the_mean]
)
def test_near_misses_are_declined(outcome):
    with pm.Model() as model:
        spread = pm.HalfNormal("spread")
        outcome(pm.Normal("effect", 0, spread, shape=10)[index()], spread)
    model = bb.RewardModel(model, {"arm": range(10)})
    assert "not collapsed" in repr(bb.Bandit(model))
    with pytest.raises(bb.ModelError, match="collapsed engine does not apply"):
        bb.Bandit(model, inference="collapsed")
