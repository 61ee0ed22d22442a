"""Vague priors and lost gradients give the right posterior, and an engine's advice works."""

import re
import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import digamma, polygamma

import bayesbandits as bb
from bayesbandits.inference.particles import hamiltonian, mixing
from tests.support import assert_moments, draws_of, index, quadrature

ARMS = np.repeat([0, 1, 2], 10)
GROUPS = {"arm": ARMS, "y": 10.0 * (ARMS + 1) + np.tile([-1, 1], 15)}


@pytest.fixture(scope="module")
def vague():
    """The precisions of the BUGS examples, under which the levels' prior reaches 1e150."""
    with pm.Model() as model:
        between, within = pm.Gamma("between", 1e-3, 1e-3), pm.Gamma("within", 1e-3, 1e-3)
        level = pm.Normal("level", pm.Normal("centre", 0, 1000), tau=between, shape=3)
        pm.Normal("y", level[index()], tau=within, observed=[0.0])
    return bb.RewardModel(model, {"arm": [0, 1, 2]})


@pytest.mark.slow
def test_vague_precisions(vague):
    bandit = bb.Bandit(vague, inference="smc", seed=0)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert np.isfinite(draws_of(bandit, "level", 100)).all()
        bandit.learn(GROUPS)
    posterior = bandit.posterior().posterior.to_dataset().stack(s=("chain", "draw"))
    # The groups lie far apart, so each precision has the Gamma posterior of its sum of squares.
    for name, shape, rate in [("between", 2 / 2, 200 / 2), ("within", 27 / 2, 30 / 2)]:
        logs = np.log(posterior[name].to_numpy())
        assert_moments(logs, digamma(shape) - np.log(rate), polygamma(1, shape) ** 0.5)
    assert_moments(posterior["level"].to_numpy().T, [10, 20, 30], (30 / 25 / 10) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "engine", ["laplace", "advi", "bootstrap", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_other_engines_get_vague_precisions_right_or_point_to_smc(vague, engine):
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            bandit = bb.Bandit(vague, inference=engine, seed=0)
            bandit.learn(GROUPS)
            levels = draws_of(bandit, "level")
    except (bb.ModelError, bb.InferenceWarning) as told:
        assert 'inference="smc"' in str(told)  # noqa: PT017
    else:
        assert levels.mean(0) == pytest.approx([10, 20, 30], abs=0.05)


@pytest.mark.slow
def test_vague_variances_are_not_taken_for_improper():
    with pm.Model() as model:
        between, within = (pm.InverseGamma(name, 1e-3, 1e-3) for name in ("between", "within"))
        level = pm.Normal("level", pm.Normal("centre", 0, 1000), between**0.5, shape=3)
        pm.Normal("y", level[index()], within**0.5, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1, 2]}), inference="smc", seed=0)
    bandit.learn(GROUPS)
    assert_moments(draws_of(bandit, "level", 1000), [10, 20, 30], (30 / 25 / 10) ** 0.5)


def test_a_variance_whose_prior_overflows_is_learned_under_auto():
    with pm.Model() as model:
        level = pm.Normal("level", 0, pm.InverseGamma("between", 1e-3, 1e-3) ** 0.5, shape=8)
        pm.Normal("y", level[index()], 1, observed=[0.0])
    bandit, y = bb.Bandit(bb.RewardModel(model, {"arm": range(8)}), seed=0), np.linspace(-4, 4, 8)
    bandit.learn({"arm": range(8), "y": y})
    assert bandit.engine.name == "collapsed"

    def logp(log):
        rows = stats.norm.logpdf(y[:, None], 0, np.sqrt(1 + np.exp(log))).sum(0)
        return rows - 1e-3 * (log + np.exp(-log))

    assert_moments(np.log(draws_of(bandit, "between", 1000)), *quadrature(logp, (-12, 10, 400)))


def edge():
    """The rows rule out nearly all the prior, and the posterior peaks on the edge of the rest."""
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.LogNormal("top") * pm.Data("x", [1.0]), observed=[0.5])
    return bb.RewardModel(model, {"x": [1.0]})


@pytest.mark.parametrize(
    "engine", ["laplace", "advi", pytest.param("nuts", marks=pytest.mark.slow)]
)
def test_an_engine_that_fails_hands_over_or_names_one_that_works(engine):
    def fitted(engine):
        bandit = bb.Bandit(edge(), inference=engine, seed=0)
        bandit.learn({"x": np.ones(10), "y": np.linspace(3, 30, 10)})
        return draws_of(bandit, "top")

    advice = engine
    if engine == "nuts":  # the last step of the ladder
        with pytest.raises((ValueError, bb.InferenceWarning)) as told:
            fitted(engine)
        assert len(str(told.value)) < 400
        (advice,) = re.findall(r'inference="(\w+)"', str(told.value))
    (mean,), (sd,) = quadrature(
        lambda top: stats.lognorm.logpdf(top, 1) - 10 * np.log(top), (30, 200, 20_000)
    )
    assert_moments(fitted(advice), mean, sd)


@pytest.mark.slow
def test_smc_advises_no_other_engine_and_its_advice_works():
    """Each root may have either sign, which makes too many modes for 64 particles."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", shape=4)[index()] ** 2, 0.1, observed=[0.0])
    model = bb.RewardModel(model, {"arm": range(4)})

    def fitted(particles):
        bandit = bb.Bandit(model, inference=bb.SMC(particles=particles), seed=0)
        bandit.learn({"arm": range(4), "y": np.full(4, 2.0)})
        return draws_of(bandit, "root", 250)

    with pytest.raises(bb.InferenceWarning) as told:
        fitted(64)
    assert 'inference="' not in str(told.value)
    draws = fitted(int(re.search(r"particles=(\d+)", str(told.value))[1]))
    truth = quadrature(lambda x: -(x**2) / 2 + stats.norm.logpdf(2, x**2, 0.1), (-3, 3, 3000))
    assert_moments(draws, *truth)


def test_a_move_whose_covariance_is_singular_gives_way_to_the_others(monkeypatch):
    def singular(*_):
        calls.append(1)
        raise np.linalg.LinAlgError

    calls = []
    monkeypatch.setattr(hamiltonian, "metric_root", singular)
    monkeypatch.setattr(mixing, "_FEW", 0)
    bandit = bb.Bandit(bb.bernoulli_model(2), inference="smc", seed=0)
    bandit.learn({"arm": [0] * 20, "reward": [1] * 5 + [0] * 15})
    assert calls
    assert bandit.summary()["mean"].tolist() == pytest.approx([6 / 22, 0.5], abs=0.03)


@pytest.mark.parametrize("engine", ["laplace", pytest.param("nuts", marks=pytest.mark.slow)])
def test_a_hill_curve_with_an_arm_at_zero(engine):
    """At a dose of zero, the plain chain rule gives 0 × ∞."""
    with pm.Model() as model:
        effect = 1 / (1 + (2 / pm.Data("x", [1.0])) ** pm.LogNormal("n", 0.5, 0.5))
        pm.Normal("y", effect, 0.1, observed=[0.0])
    x = np.repeat(doses := [0.0, 1.0, 2.0, 4.0, 8.0], 20)
    y = np.random.default_rng(0).normal(x**2 / (4 + x**2), 0.1)

    def logp(n):
        fit = stats.norm.logpdf(y, x ** n[:, None] / (2 ** n[:, None] + x ** n[:, None]), 0.1)
        return stats.lognorm.logpdf(n, 0.5, scale=np.exp(0.5)) + fit.sum(1)

    bandit = bb.Bandit(bb.RewardModel(model, {"x": doses}), inference=engine, seed=0)
    bandit.learn({"x": x, "y": y})
    assert_moments(draws_of(bandit, "n")[:, None], *quadrature(logp, (1, 4, 600)), ess=1000)


def test_class_weights_do_not_level_the_arms():
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    estimator = make_pipeline(LogisticRegression(class_weight="balanced"))
    with pytest.warns(UserWarning, match="class_weight"):
        bandit = bb.Bandit(bb.EstimatorModel(estimator, ["A", "B"], {"x": 0.0}), seed=0)
    clicks = np.r_[np.arange(500) < 25, np.arange(500) < 150]
    bandit.learn({"arm": ["A"] * 500 + ["B"] * 500, "x": np.zeros(1000), "reward": clicks})
    assert bandit.summary({"x": 0.0})["mean"].tolist() == pytest.approx([0.05, 0.3], abs=0.03)
    assert estimator[-1].class_weight == "balanced"
