"""The importance engine against quadrature, where drawing afresh works and where it cannot."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.inference.particles.proposal import Proposal
from tests.support import (
    assert_moments,
    draws_of,
    emax_model,
    feed,
    held,
    index,
    live_moments,
    quadrature,
)


def curve(mean, outcome=pm.Normal):
    with pm.Model() as model:
        a, b, x = pm.Normal("a"), pm.Normal("b"), pm.Data("x", [0.0])
        outcome("y", mu=mean(a, b, x, pm.math) + index(), sigma=0.3, observed=[0.0])
    return bb.RewardModel(model, {"arm": [0, 1]})


def check(mean, n, how, outcome=pm.Normal, law=stats.norm, offset=0, engine="importance"):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, n)
    y = mean(1.0, 0.5, x, np) + offset + 0.3 * rng.normal(size=n)
    bandit = bb.Bandit(curve(mean, outcome), inference=engine, seed=0)
    feed(bandit, {"arm": np.zeros(n, int), "x": x, "y": y}, how)

    def logp(a, b):
        fitted = mean(a[..., None], b[..., None], x, np)
        return law.logpdf((y - fitted) / 0.3).sum(-1) - (a**2 + b**2) / 2

    for name, *truth in zip("ab", *quadrature(logp, (-3, 3, 1200), (-4, 4, 80)), strict=True):
        assert_moments(draws_of(bandit, name), *truth, ess=800)
        live_mean, live_sd = live_moments(bandit, name)
        assert abs(live_mean - truth[0]) / truth[1] < 4.5 / np.sqrt(
            400 if engine == "importance" else 45
        )
        assert abs(live_sd / truth[1] - 1) < 4.5 / np.sqrt(400)
    return bandit


@pytest.mark.slow
@pytest.mark.parametrize("how", ["rows", "batch"])
def test_a_curved_ridge_needs_no_moves(how):
    bandit = check(lambda a, b, x, m: m.exp(a) * x / (m.exp(b) + x), 120, how)
    assert held(bandit)._sampler.redraws


def test_heavy_tailed_outcomes():
    def student(name, **given):
        return pm.StudentT(name, 3, **given)

    check(lambda a, b, x, m: a + b * x, 30, "rows", student, stats.t(3), np.eye(30)[0] * 9)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["rows", "batch"])
def test_two_modes_go_back_to_moving_particles(how):
    bandit = check(lambda a, b, x, m: 3 * a**2 * x + 0.1 * b, 60, how)
    assert not held(bandit)._sampler.redraws


@pytest.mark.slow
def test_two_modes_of_a_hyperparameter_stay_in_the_collapsed_engine():
    check(lambda a, b, x, m: 3 * a**2 * x + 0.1 * b, 60, "batch", engine="collapsed")


def test_auto_takes_it_only_if_the_rows_do_not_merge():
    assert bb.Bandit(curve(lambda a, b, x, m: m.tanh(a * x + b))).engine.name == "importance"
    assert bb.Bandit(emax_model()).engine.name == "smc"


def test_a_proposal_knows_its_own_density():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 4000))
    points = np.array([first, first**2 + 0.5 * np.exp(0.3 * first) * second])
    proposal = Proposal.fit(points, np.ones(4000), rng)
    drawn = proposal.draw(40_000, rng)
    logs = stats.norm.logpdf(drawn[0]) - proposal.logp(drawn)
    logs += stats.norm.logpdf(drawn[1], drawn[0] ** 2, 0.5 * np.exp(0.3 * drawn[0]))
    # P(first < 1) and E(second), by importance sampling.
    found = np.average([drawn[0] < 1, drawn[1].clip(-9, 9)], 1, np.exp(logs))
    np.testing.assert_allclose(found, [stats.norm.cdf(1), 1], atol=0.05)
