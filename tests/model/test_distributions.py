"""PyMC's priors, likelihoods and ops, held against PyMC's own logp and draws."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pytensor.compile.mode import get_mode
from scipy import stats

import bayesbandits as bb
from bayesbandits.data.batch import Batch
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.rewards import sample
from tests.support import assert_moments, draws_of, index


def uncompiled():
    """Even in FAST_COMPILE mode, PyTensor builds inner graphs in C, which takes seconds."""
    return pytensor.config.change_flags(cxx="", mode="FAST_COMPILE")


# Or a rejection sampler makes room for all its tries, which takes gigabytes.
LAST_TRY_ONLY = get_mode("FAST_COMPILE").including("ShapeOpt", "canonicalize", "scan_save_mem")
CUTS = np.array([-1.0, 0.5, 2.0])
LIKELIHOODS = {
    "StudentT": lambda m: (pm.StudentT, {"nu": 5, "mu": m, "sigma": 2}),
    "Laplace": lambda m: (pm.Laplace, {"mu": m, "b": 2}),
    "LogNormal": lambda m: (pm.LogNormal, {"mu": m, "sigma": 0.5}),
    "Gamma": lambda m: (pm.Gamma, {"mu": pt.exp(m), "sigma": 0.5}),
    "Beta": lambda m: (pm.Beta, {"mu": pt.sigmoid(m), "nu": 8}),
    "Weibull": lambda m: (pm.Weibull, {"alpha": 2, "beta": pt.exp(m)}),
    "SkewNormal": lambda m: (pm.SkewNormal, {"mu": m, "sigma": 1, "alpha": 3}),
    "Uniform": lambda m: (pm.Uniform, {"lower": m - 3, "upper": m + 4}),
    "Bernoulli": lambda m: (pm.Bernoulli, {"logit_p": m}),
    "Binomial": lambda m: (pm.Binomial, {"n": 9, "logit_p": m}),
    "BetaBinomial": lambda m: (pm.BetaBinomial, {"n": 9, "alpha": pt.exp(m), "beta": 2}),
    "Geometric": lambda m: (pm.Geometric, {"p": pt.sigmoid(m)}),
    "NegativeBinomial": lambda m: (pm.NegativeBinomial, {"mu": pt.exp(m), "alpha": 3}),
    "ZeroInflatedPoisson": lambda m: (pm.ZeroInflatedPoisson, {"psi": 0.6, "mu": pt.exp(m)}),
    "ZeroInflatedBinomial": lambda m: (
        pm.ZeroInflatedBinomial,
        {"psi": pt.sigmoid(m), "n": 6, "p": 0.4},
    ),
    "HurdlePoisson": lambda m: (pm.HurdlePoisson, {"psi": 0.6, "mu": pt.exp(m)}),
    "HurdleNegativeBinomial": lambda m: (
        pm.HurdleNegativeBinomial,
        {"psi": 0.6, "mu": pt.exp(m), "alpha": 3},
    ),
    "HurdleGamma": lambda m: (pm.HurdleGamma, {"psi": pt.sigmoid(m), "alpha": 3, "beta": 2}),
    "HurdleLogNormal": lambda m: (pm.HurdleLogNormal, {"psi": 0.4, "mu": m, "sigma": 0.5}),
    "OrderedLogistic": lambda m: (pm.OrderedLogistic, {"eta": m, "cutpoints": CUTS}),
    "OrderedProbit": lambda m: (pm.OrderedProbit, {"eta": m, "cutpoints": CUTS}),
    "TruncatedNormal": lambda m: (pm.TruncatedNormal, {"mu": m, "sigma": 1, "lower": 0.5}),
    "CensoredNormal": lambda m: (pm.Censored, {"dist": pm.Normal.dist(m), "lower": 0, "upper": 1}),
    "CensoredAbove": lambda m: (
        pm.Censored,
        {"dist": pm.Normal.dist(m), "lower": None, "upper": 1},
    ),
    "CensoredWeibull": lambda m: (
        pm.Censored,
        {"dist": pm.Weibull.dist(2, pt.exp(m)), "lower": None, "upper": 1.5},
    ),
    "CensoredPoisson": lambda m: (
        pm.Censored,
        {"dist": pm.Poisson.dist(pt.exp(m)), "lower": None, "upper": 2},
    ),
    "TruncatedExponential": lambda m: (
        pm.Truncated,
        {"dist": pm.Exponential.dist(pt.exp(m)), "lower": 0.5},
    ),
    "TruncatedPoisson": lambda m: (
        pm.Truncated,
        {"dist": pm.Poisson.dist(pt.exp(m)), "lower": 1, "upper": 4},
    ),
    "NormalMixture": lambda m: (
        pm.NormalMixture,
        {"w": [0.3, 0.7], "mu": pt.stack([m, 2 * m + 1], axis=-1), "sigma": 1},
    ),
}


@pytest.mark.sweep("StudentT", "Binomial")
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihood_and_default_reward(name):
    doses, slope = np.array([-0.5, 0.3, 1.2]), 0.8
    family, settings = LIKELIHOODS[name](pt.constant(slope * doses))
    with uncompiled():
        outcomes = pm.draw(
            family.dist(**settings, size=(20_000, 3)), random_seed=0, mode=LAST_TRY_ONLY
        )
        truth = pm.logp(family.dist(**settings), outcomes[:4]).eval().ravel()
    with pm.Model() as model:
        family, settings = LIKELIHOODS[name](pm.Normal("slope") * pm.Data("dose", [0.0, 0.0]))
        family("y", **settings, observed=outcomes[0, :2])
    program = bb.RewardModel(model, {"dose": doses})._model
    theta = [np.array([slope, 0.1])]
    rewards = program.rewards(theta, {"dose": doses}, 3)[0]
    error = 4.5 * outcomes.std(0) / np.sqrt(20_000)
    np.testing.assert_array_less(np.abs(rewards - outcomes.mean(0)), error)
    columns = {"dose": np.tile(doses, 4), "y": outcomes[:4].ravel()}
    np.testing.assert_allclose(program.likelihoods["y"].by_row(theta, columns, 12)[0], truth, 1e-5)


def correlated():
    chol, _, _ = pm.LKJCholeskyCov("packed", n=2, eta=2, sd_dist=pm.Exponential.dist(4))
    return pm.MvNormal("theta", np.zeros(2), chol=chol)


PRIORS = {
    "HalfCauchy": (lambda: pt.arctan(pm.HalfCauchy("raw", 1)), stats.uniform(0, np.pi / 2)),
    "SpikyBeta": (lambda: pm.Beta("raw", 0.02, 0.02), stats.beta(0.02, 0.02)),
    "Kumaraswamy": (lambda: pm.Kumaraswamy("raw", 1, 3), stats.beta(1, 3)),
    "Pareto": (lambda: pm.Pareto("raw", 9, 2), stats.pareto(9, scale=2)),
    "VonMises": (lambda: pm.VonMises("raw", 0, 1e-6), stats.uniform(-np.pi, 2 * np.pi)),
    "Poisson": (lambda: pm.Poisson("raw", 30), stats.poisson(30)),
    "Simplex": (lambda: pm.Dirichlet("raw", [1, 2, 3])[0], stats.beta(1, 5)),
    "Multinomial": (lambda: pm.Multinomial("raw", 90, [0.2, 0.3, 0.5])[0], stats.binom(90, 0.2)),
    "Nested": (lambda: pm.Uniform("raw", 0, pm.Beta("top", 2, 1)), stats.beta(1, 2)),
    "Untransformed": (lambda: pm.HalfNormal("raw", default_transform=None), stats.halfnorm()),
    "RandomWalk": (
        lambda: pm.GaussianRandomWalk("raw", init_dist=pm.Normal.dist(), steps=3)[-1],
        stats.norm(0, 2),
    ),
    "Mixture": (
        lambda: pm.Mixture("raw", [0.5, 0.5], [pm.Beta.dist(1, 2), pm.Beta.dist(2, 1)]),
        stats.uniform(),
    ),
    "LogpOnly": (
        lambda: pm.CustomDist("raw", 40.0, logp=lambda x, m: -((x - m) ** 2) / 50),
        stats.norm(40, 5),
    ),
    "Generative": (
        lambda: pm.CustomDist(
            "raw", 0.2, dist=lambda s, size: pt.exp(pm.Normal.dist(0, s, size=size))
        ),
        stats.lognorm(0.2),
    ),
    "SixOrdered": (
        lambda: pm.Normal("raw", 0, 50, shape=6, transform=transforms.ordered)[-1] / 50,
        stats.order_statistic(stats.Normal(), r=6, n=6),
    ),
    "Constraint": (
        lambda: (x := pm.Normal("raw"), pm.Potential("cut", pt.switch(x > 1, 0, -np.inf)))[0],
        stats.truncnorm(1, np.inf),
    ),
    "LKJ": (lambda: correlated()[0], stats.norm(0, np.sqrt(2) / 4)),
}


@pytest.mark.sweep("HalfCauchy", "SpikyBeta", "Simplex", "LogpOnly")
@pytest.mark.parametrize("name", PRIORS)
def test_prior_is_the_models_own(name):
    build, truth = PRIORS[name]
    with pm.Model() as model:
        value = pm.Deterministic("value", build())
        pm.StudentT("y", 4, mu=value * pm.Data("dose", [0.0]), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": [1, 2]}), inference="smc", seed=0)
    mean, sd = truth.mean(), (truth.std if hasattr(truth, "std") else truth.standard_deviation)()
    assert_moments(draws_of(bandit, "value"), mean, sd)
    scores, weights = sample(bandit.engine, bandit._loop.offer.arms.columns, 2, None)
    assert abs(np.average(scores[:, 0], weights=weights) - mean) < 4.5 * sd / np.sqrt(500)


def rows_of(x):
    return pt.arange(x.shape[0])


def process(w, x, arm):
    kernel = pm.gp.cov.ExpQuad(1, ls=pt.exp(w[0, 0] / 4))
    return pm.gp.Latent(cov_func=kernel).prior("f", np.arange(3.0)[:, None], jitter=0.01)[arm]


MEANS = {
    "dot": lambda w, x, arm: x @ w[0] + w[1, 0] * arm,
    "einsum": lambda w, x, arm: pt.einsum("nd,nd->n", x, w[arm]),
    "paired-index": lambda w, x, arm: (x @ w.T)[rows_of(arm), arm],
    "take-along": lambda w, x, arm: pt.take_along_axis(x @ w.T, arm[:, None], 1)[:, 0],
    "one-hot": lambda w, x, arm: (pt.eye(3)[arm] * (x @ w.T)).sum(1),
    "transposed": lambda w, x, arm: (w.T[:, arm] * x.T).sum(0),
    "stack": lambda w, x, arm: (pt.stack([x[:, 0], x[:, 1] ** 2], axis=1) * w[arm]).sum(1),
    "intercept": lambda w, x, arm: (
        pt.concatenate([pt.ones((x.shape[0], 1)), x[:, :1]], axis=1) * w[arm]
    ).sum(1),
    "assign": lambda w, x, arm: pt.zeros((arm.shape[0], 3))[:, 1:].set(x * w[arm]).sum(1),
    "reshape": lambda w, x, arm: (x.reshape((-1, 1, 2)) * w).sum((1, 2)) + arm,
    "softmax": lambda w, x, arm: pt.special.softmax(x @ w.T, axis=1)[:, 0] + arm,
    "logsumexp": lambda w, x, arm: pt.logsumexp(x * w[arm], axis=1),
    "network": lambda w, x, arm: pt.tanh(x @ w.T) @ w[:, 0] * (arm + 1),
    "monotone": lambda w, x, arm: pt.softplus(w[:, 0]).cumsum()[arm] * x.max(1),
    "computed-index": lambda w, x, arm: w.ravel()[2 * arm + (x[:, 0] > 0)],
    "latent-index": lambda w, x, arm: w[arm, pm.Bernoulli("side", 0.5)] * x[:, 0],
    "latent-lookup": lambda w, x, arm: (
        w[:, 0][pm.Categorical("k", [0.5] * 2, shape=3)[arm]] + x[:, 0]
    ),
    "gp": lambda w, x, arm: process(w, x, arm) + x[:, 0],
    "erf": lambda w, x, arm: pm.math.invprobit((w[arm] * x).sum(1)),
}


@pytest.mark.sweep("paired-index")
@pytest.mark.parametrize("name", MEANS)
def test_density_and_gradient_match_pymc(name):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(5, 2)), "arm": rng.integers(3, size=5), "y": rng.normal(size=5)}

    def build(n):
        with pm.Model() as model:
            w = pm.Normal("w", 0, pm.HalfNormal("scale"), shape=(3, 2))
            mean = MEANS[name](w, pm.Data("x", data["x"][:n]), pm.Data("arm", data["arm"][:n]))
            pm.Normal("y", mean, pm.Gamma("noise", 3, 3), observed=data["y"][:n])
        return model

    program, full = bb.RewardModel(build(1), {"arm": [0, 1, 2]})._model, build(5)
    assert set(program.schema.inputs) == {"x", "arm"}
    points = program.space.pack(program.forward.draw(900, rng).theta)
    target = Posterior(program, [Batch("y", data, np.ones(5))])
    density, gradient = target.evaluate(points).base, target.gradient(points)
    with uncompiled():
        logp, dlogp = full.compile_logp(), full.compile_dlogp()
    for particle in (0, 899):
        pieces = [piece[particle] for piece in program.space.split(points)]
        point = {v.name: piece for v, piece in zip(full.value_vars, pieces, strict=True)}
        np.testing.assert_allclose(density[particle], logp(point), 1e-6)
        smooth = gradient[~program.space.discrete, particle]
        np.testing.assert_allclose(smooth, dlogp(point), 1e-6, 1e-9)


def test_multivariate_outcome():
    with pm.Model() as model:
        mean = pm.Normal("mu", shape=(2, 2))[index()]
        pm.MvNormal("y", mean, np.array([[1, 0.5], [0.5, 1]]), observed=np.zeros((1, 2)))
        pm.Deterministic("total", mean.sum(1))
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "total"), seed=0)
    bandit.update(bandit.select(available=[0]), [2.0, -1.0])
    covariance = np.linalg.inv(np.eye(2) + np.linalg.inv([[1, 0.5], [0.5, 1]]))
    mean = covariance @ np.linalg.solve([[1, 0.5], [0.5, 1]], [2, -1])
    assert_moments(draws_of(bandit, "mu")[:, 0], mean, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize(
    ("settings", "truth"),
    [
        (
            lambda s: {"dist": lambda m, size: pt.exp(pm.Normal.dist(m, 0.5, size=size))},
            lambda y, m, s: stats.lognorm.logpdf(y, 0.5, scale=np.exp(m)),
        ),
        (
            lambda s: {"dist": lambda m, size: m + pm.Exponential.dist(1, size=size)},
            lambda y, m, s: stats.expon.logpdf(y - m),
        ),
        (lambda s: {"logp": lambda y, m: -pt.abs(y - m) * s}, lambda y, m, s: -abs(y - m) * s),
    ],
    ids=["transformed", "shifted", "closure"],
)
def test_custom_likelihoods(settings, truth):
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("slope") * pm.Data("dose", [0.0]))
        pm.CustomDist("y", mean, **settings(pm.HalfNormal("s")), observed=[1.0])
    likelihood = bb.RewardModel(model, {"dose": [0, 1]}, "mean")._model.likelihoods["y"]
    dose, y = np.array([0.5, 1, 2]), np.array([1.0, 2, 3])
    (logp,) = likelihood.by_row([np.array([0.4]), np.array([3.0])], {"dose": dose, "y": y}, 3)
    np.testing.assert_allclose(logp, truth(y, 0.4 * dose, 3), 1e-6)


@pytest.mark.slow
def test_a_rejection_sampler_draws_the_right_outcomes():
    with pm.Model() as model:
        rate = pm.Gamma("rate", mu=0.7, sigma=1e-4, shape=1)[index()]
        pm.HurdlePoisson("y", psi=0.6, mu=rate, observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0]}), seed=0)
    bandit.learn({"arm": [0] * 50, "y": [1] * 50})
    drawn = bandit.posterior(400, groups=["posterior_predictive"]).posterior_predictive["y"]
    poisson = stats.poisson(0.7)
    positive = np.array([*poisson.pmf([1, 2, 3]), poisson.sf(3)]) / poisson.sf(0)
    counts = np.bincount(drawn.to_numpy().ravel().clip(max=4))
    assert stats.chisquare(counts, drawn.size * np.array([0.4, *(0.6 * positive)])).pvalue > 0.001


def test_truncated_outcomes_can_be_drawn_before_their_likelihood_is_read():
    with pm.Model() as model:
        shape = pm.Deterministic("shape", pm.LogNormal("rate", 0.4, 0.3) * pm.Data("dose", [1.0]))
        pm.Truncated("y", pm.Gamma.dist(shape, 1), lower=0.9, upper=4, observed=[1.0])
    model = bb.RewardModel(model, {"dose": [1.0, 2.0]}, reward="shape")
    environment = bb.Environment.from_model(model, {"rate": 1.5})
    bb.simulate(environment, {"ours": bb.Bandit(model)}, horizon=5, runs=2, progress=False)
    drawn = environment._start(np.random.default_rng(0))(2000).outcomes["y"][:, 0]
    low, high = stats.gamma(1.5).cdf([0.9, 4])
    assert (
        stats.kstest((stats.gamma(1.5).cdf(drawn) - low) / (high - low), "uniform").pvalue > 0.001
    )
