"""Models that defeat a simple particle sampler get the right posterior, or a warning."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbandits as bb
from tests.problems import regression
from tests.support import assert_moments, assert_near, draws_of, feed, index, nuts, quadrature

normal = stats.norm.logpdf


def funnel():
    with pm.Model() as model:
        effects = pm.Normal("effect", 0, pm.HalfNormal("tau", 1), shape=8)
        pm.Normal("y", effects[index()], 1, observed=[0.0])
    return bb.RewardModel(model, {"arm": range(8)})


@pytest.mark.parametrize("how", ["rows", "batch"])
def test_a_centred_funnel(how):
    bandit = feed(bb.Bandit(funnel(), seed=0), {"arm": range(8), "y": np.zeros(8)}, how)
    (mean,), (sd,) = quadrature(
        lambda t: normal(t) + 8 * normal(0, 0, np.hypot(1, t)), (0, 6, 6000)
    )
    assert mean == pytest.approx(0.30, abs=0.005)
    assert_moments(draws_of(bandit, "tau"), mean, sd)
    np.testing.assert_allclose(draws_of(bandit, "effect").std(0), 0.33, atol=0.035)


def test_laplace_refuses_a_funnel():
    with pytest.raises(bb.ModelError, match=r"degenerate in 'tau'.*smc"):
        bb.Bandit(funnel(), inference="laplace", seed=0)


@pytest.mark.slow
def test_two_hundred_pooled_effects():
    rng = np.random.default_rng(0)
    n = rng.choice([1, 3, 100], 200)
    y = rng.normal(rng.normal(1, 0.3, 200), n**-0.5)
    with pm.Model() as model:
        effects = pm.Normal("effect", pm.Normal("mu", 0, 3), pm.HalfNormal("tau"), shape=200)
        pm.Normal("y", effects[index()], 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(200)}), seed=0)
    bandit.learn({"arm": range(200), "y": y, "n": n}, count="n")

    def logp(mu, tau):
        fit = normal(y, mu[..., None], np.sqrt(tau[..., None] ** 2 + 1 / n)).sum(-1)
        return normal(mu, 0, 3) + normal(tau) + fit

    posterior = bandit.posterior().posterior
    draws = np.column_stack([posterior[name].to_numpy().ravel() for name in ("mu", "tau")])
    assert bandit.engine.name == "collapsed"
    assert_moments(draws, *quadrature(logp, (0.7, 1.3, 100), (0.1, 0.6, 100)))


@pytest.mark.slow
def test_strong_correlations_in_forty_dimensions():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(60, 1)) + 0.01 * rng.normal(size=(60, 40))) * np.logspace(-1, 2, 40)
    y = rng.normal(x @ rng.normal(size=40), 0.1)
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", x[:1]) @ pm.Normal("w", shape=40), 0.1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": x[:2]}), inference="smc", seed=0)
    bandit.learn({"x": x, "y": y})
    mean, covariance = regression(x, y, np.zeros(40), np.eye(40), 0.1)
    assert_moments(draws_of(bandit, "w"), mean, np.sqrt(np.diag(covariance)))


def wave():
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Uniform("pace", 0, 12) * pm.Data("t", [0.0])), 0.3, observed=[0.0])
    return bb.RewardModel(model, {"t": [1.0, 2.0]})


def wave_truth(table):
    def logp(pace):
        return normal(table["y"], np.sin(pace[:, None] * table["t"]), 0.3).sum(1)

    return quadrature(logp, (0, 12, 40_000))


def test_several_unequal_modes():
    table = {"t": np.full(30, 1.0), "y": np.random.default_rng(0).normal(0.5, 0.3, 30)}
    bandit = feed(bb.Bandit(wave(), seed=0), table, "rows")
    assert_moments(draws_of(bandit, "pace")[:, None], *wave_truth(table))


@pytest.mark.slow
def test_a_mode_that_died_early_comes_back():
    t, pace = np.tile([0.7, 1.0, 1.9], 70), np.repeat([2.0, 9.0], [30, 180])
    table = {"t": t, "y": np.random.default_rng(0).normal(np.sin(pace * t), 0.3)}
    bandit = feed(bb.Bandit(wave(), seed=0), table, "rows")
    assert wave_truth(table)[0] == pytest.approx(9, abs=0.3)
    assert_moments(draws_of(bandit, "pace")[:, None], *wave_truth(table))


@pytest.mark.sweep("laplace", "advi")
@pytest.mark.parametrize("engine", ["laplace", "advi", "nuts"])
def test_one_mode_engines_hand_over_or_warn_of_a_second(engine):
    with pm.Model() as model:
        pm.Normal("y", (pm.Normal("x") * pm.Data("gain", [1.0])) ** 2, 0.2, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"gain": [1]}), inference=engine, seed=0)
    table = {"gain": np.ones(50), "y": np.ones(50)}
    if engine == "nuts":
        with pytest.warns(bb.InferenceWarning, match='inference="smc"'):
            bandit.learn(table)
        return
    bandit.learn(table)
    assert "smc, because" in repr(bandit)
    assert f"{engine} failed its check" in repr(bandit)
    assert_moments(draws_of(bandit, "x"), 0, 1)


@pytest.mark.sweep("rows")
@pytest.mark.parametrize("how", ["rows", "batch"])
def test_a_discrete_threshold_with_a_continuous_lift(how):
    rng = np.random.default_rng(0)
    dose = rng.integers(12, size=60)
    y = rng.normal(0.9 * (dose >= 7))
    with pm.Model() as model:
        start, lift = pm.DiscreteUniform("start", 0, 11), pm.HalfNormal("lift", 2)
        pm.Normal("y", lift * (pm.Data("dose", [0.0]) >= start), 1, observed=[0.0])
    bandit = feed(
        bb.Bandit(bb.RewardModel(model, {"dose": range(12)}), seed=0), {"dose": dose, "y": y}, how
    )

    def logp(start, lift):
        return normal(lift, 0, 2) + normal(y, lift[..., None] * (dose >= start[..., None])).sum(-1)

    draws = np.column_stack([draws_of(bandit, name) for name in ("start", "lift")])
    assert bandit.engine.name == "smc"
    assert_moments(draws, *quadrature(logp, (-0.5, 11.5, 12), (0, 5, 2000)))


SETTINGS = np.linspace(0, 3, 8)


def process_data():
    rng = np.random.default_rng(0)
    arm = rng.integers(7, size=30)
    return arm, rng.normal(np.sin(2 * SETTINGS)[arm], 0.3)


def kernel(length):
    gaps = np.abs(SETTINGS[:, None] - SETTINGS) * np.sqrt(3) / length
    return (1 + gaps) * np.exp(-gaps) + 1e-6 * np.eye(8)


def process(length, centred=False):
    with pm.Model() as model:
        covariance = pm.gp.cov.Matern32(1, ls=length())
        f = pm.gp.Latent(cov_func=covariance).prior(
            "f", SETTINGS[:, None], reparameterize=not centred
        )
        pm.Normal("y", f[index()], 0.3, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(8)}), seed=0)
    bandit.learn(dict(zip(["arm", "y"], process_data(), strict=True)))
    return bandit


@pytest.mark.parametrize("centred", [False, True])
def test_a_gaussian_process_with_fixed_hyperparameters_is_exact(centred):
    bandit, (arm, y) = process(lambda: 0.8, centred), process_data()
    mean, covariance = regression(np.eye(8)[arm], y, np.zeros(8), kernel(0.8), 0.3)
    assert bandit.engine.name == "gaussian"
    assert_moments(draws_of(bandit, "f"), mean, np.sqrt(np.diag(covariance)), ess=4000)


@pytest.mark.sweep("True")
@pytest.mark.parametrize("centred", [False, True])
def test_a_gaussian_process_with_a_learned_length(centred):
    bandit, (arm, y) = process(lambda: pm.LogNormal("length", 0, 0.5), centred), process_data()

    @np.vectorize
    def logp(length):
        marginal = stats.multivariate_normal(
            cov=kernel(length)[np.ix_(arm, arm)] + 0.09 * np.eye(30)
        )
        return stats.lognorm.logpdf(length, 0.5) + marginal.logpdf(y)

    assert bandit.engine.name == "collapsed"
    assert_moments(draws_of(bandit, "length")[:, None], *quadrature(logp, (0, 5, 200)))


@pytest.mark.slow
def test_efficacy_and_toxicity_with_gaps():
    rng = np.random.default_rng(0)
    dose = rng.integers(5, size=120).astype(float)
    toxic = np.where(rng.random(120) < 0.3, np.nan, rng.random(120) < 0.1 * dose)
    benefit = np.where(toxic == 1, np.nan, rng.standard_t(4, 120) + 0.5 * dose)

    def build(benefit_rows, toxic_rows):
        with pm.Model() as model:
            frailty, slope = pm.Normal("frailty", -2, 1), pm.HalfNormal("slope", 1)
            pm.StudentT(
                "benefit", 4, mu=slope * benefit_rows(), observed=benefit[~np.isnan(benefit)]
            )
            pm.Bernoulli(
                "toxic", logit_p=frailty + slope * toxic_rows(), observed=toxic[~np.isnan(toxic)]
            )
        return model

    truth = nuts(build(lambda: dose[~np.isnan(benefit)], lambda: dose[~np.isnan(toxic)]))
    with pm.Model():
        given = pm.Data("dose", [0.0])
        with build(lambda: given, lambda: given) as model:
            risk = pm.math.sigmoid(model["frailty"] + model["slope"] * given)
            pm.Deterministic("utility", model["slope"] * given - 4 * risk)
    bandit = bb.Bandit(bb.RewardModel(model.root, {"dose": range(5)}, "utility"), seed=0)
    bandit.learn({"dose": dose, "toxic": toxic, "benefit": benefit})
    for name in ("frailty", "slope"):
        assert_near(draws_of(bandit, name), truth[name].mean().item(), truth[name].std().item())


def test_a_large_smooth_model_goes_to_nuts():
    with pm.Model() as model:
        effects = pm.Normal("z", shape=300) * pm.HalfNormal("tau")
        pm.StudentT("y", 4, mu=effects[index()], observed=[0.0])
    assert bb.Bandit(bb.RewardModel(model, {"arm": range(300)})).engine.name == "nuts"
