"""Models one step away from a closed form must not take it, and must get the right posterior."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import bayesbandits as bb
from tests.support import assert_moments, draws_of, index, quadrature

ARM = np.array([0, 0, 0, 1, 1, 1, 1, 0])
CLICKS = np.array([1, 1, 1, 1, 0, 1, 0, 1])
COUNTS = np.array([3, 1, 4, 0, 1, 0, 2, 2])
VALUES = np.array([1.9, 0.7, 1.4, -0.3, 0.9, 0.2, 0.4, 2.2])
UNIT, LINE, POSITIVE = (0, 1, 600), (-6, 6, 600), (0, 12, 600)
normal = stats.norm.logpdf


def by_row(a, b):
    return np.stack([a, b], axis=-1)[..., ARM]


def check(model, outcomes, logp, axes, names=("theta",)):
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), seed=0)
    assert bandit.engine.name == "smc"
    bandit.learn({"arm": ARM, "y": outcomes})
    draws = np.column_stack([draws_of(bandit, name) for name in names])
    assert_moments(draws, *quadrature(logp, *axes))
    for engine in ("conjugate", "gaussian", "enumeration"):
        with pytest.raises(bb.ModelError, match=f"{engine} engine does not apply, because"):
            bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), inference=engine)


@pytest.mark.sweep("clipped")
@pytest.mark.parametrize(
    ("link", "truth"),
    [
        (lambda p, i: 0.9 * p[i], lambda a, b: 0.9 * by_row(a, b)),
        (lambda p, i: (0.9 * p)[i], lambda a, b: 0.9 * by_row(a, b)),
        (lambda p, i: p[i] ** 2, lambda a, b: by_row(a, b) ** 2),
        (lambda p, i: p[i] * p[0], lambda a, b: by_row(a, b) * a[..., None]),
        (lambda p, i: pt.clip(p[i], 0, 0.6), lambda a, b: by_row(a, b).clip(0, 0.6)),
        (lambda p, i: pt.cumprod(p)[i], lambda a, b: by_row(a, a * b)),
        (lambda p, i: pt.sort(p)[i], lambda a, b: by_row(np.minimum(a, b), np.maximum(a, b))),
    ],
    ids=["scaled", "scaled-first", "squared", "product", "clipped", "cumprod", "sorted"],
)
def test_altered_chance(link, truth):
    with pm.Model() as model:
        pm.Bernoulli("y", link(pm.Beta("theta", 1, 1, shape=2), index()), observed=[0])
    check(
        model, CLICKS, lambda a, b: stats.bernoulli.logpmf(CLICKS, truth(a, b)).sum(-1), [UNIT] * 2
    )


@pytest.mark.sweep("potential")
@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (
            lambda: (p := pm.Beta("theta", 1, 1, shape=2), pm.Potential("tilt", -4 * p.sum()))[0],
            lambda a, b: -4 * (a + b),
        ),
        (
            lambda: pm.Truncated("theta", pm.Beta.dist(2, 2), upper=0.6, shape=2),
            lambda a, b: np.log(a * (1 - a) * b * (1 - b) * (np.maximum(a, b) < 0.6)),
        ),
        (
            lambda: pm.Uniform("theta", 0.2, 0.7, shape=2),
            lambda a, b: np.log((np.minimum(a, b) > 0.2) & (np.maximum(a, b) < 0.7), dtype=float),
        ),
        (
            lambda: pm.Uniform("theta", shape=2, default_transform=transforms.Interval(0, 0.5)),
            lambda a, b: np.log(np.maximum(a, b) < 0.5, dtype=float),
        ),
        (
            lambda: pm.Beta(
                "theta", 1, 1, shape=2, transform=transforms.ordered, initval=[0.3, 0.6]
            ),
            lambda a, b: np.log(np.heaviside(b - a, 0.5)),
        ),
    ],
    ids=["potential", "truncated", "uniform", "interval", "ordered"],
)
def test_altered_beta_prior(prior, log_prior):
    with pm.Model() as model:
        pm.Bernoulli("y", prior()[index()], observed=[0])

    def logp(a, b):
        return log_prior(a, b) + stats.bernoulli.logpmf(CLICKS, by_row(a, b)).sum(-1)

    check(model, CLICKS, logp, [UNIT] * 2)


@pytest.mark.sweep("clipped")
@pytest.mark.parametrize(
    ("link", "truth"),
    [
        (lambda m: pt.clip(m, -1, 1), lambda m: m.clip(-1, 1)),
        (lambda m: pt.maximum(m, 0.5), lambda m: np.maximum(m, 0.5)),
        (pt.floor, np.floor),
        (lambda m: m + (m > 0), lambda m: m + (m > 0)),
        (lambda m: pt.switch(m > 0, m, 0.1 * m), lambda m: np.where(m > 0, m, 0.1 * m)),
        (lambda m: m.astype("int64"), np.trunc),
        (lambda m: pt.minimum(m, 25), lambda m: np.minimum(m, 25)),
        (lambda m: m * m, lambda m: m * m),
    ],
    ids=["clipped", "floored", "floor", "step", "kink", "cast", "far-clip", "square"],
)
def test_altered_mean(link, truth):
    with pm.Model() as model:
        pm.Normal("y", link(pm.Normal("theta", 0, 1, shape=2)[index()]), 1, observed=[0.0])

    def logp(a, b):
        return normal(a) + normal(b) + normal(VALUES, truth(by_row(a, b))).sum(-1)

    check(model, VALUES, logp, [LINE] * 2)


def test_product_of_two_parameters():
    with pm.Model() as model:
        a, b = pm.Normal("a", 1, 1), pm.Normal("b", 0.5, 1)
        pm.Normal("y", a * b * (1 + index()), 1, observed=[0.0])

    def logp(a, b):
        return (
            normal(a, 1) + normal(b, 0.5) + normal(VALUES, (a * b)[..., None] * (1 + ARM)).sum(-1)
        )

    check(model, VALUES, logp, [LINE] * 2, ["a", "b"])


def test_truncated_normal_prior():
    with pm.Model() as model:
        mu = pm.TruncatedNormal("theta", 0, 1, lower=0.5, shape=2)
        pm.Normal("y", mu[index()], 1, observed=[0.0])

    def logp(a, b):
        return normal(a) + normal(b) + normal(VALUES, by_row(a, b)).sum(-1)

    check(model, VALUES, logp, [(0.5, 6, 600)] * 2)


def test_ordered_normal_prior():
    with pm.Model() as model:
        mu = pm.Normal("theta", [0, 1], [1, 2], transform=transforms.ordered)
        pm.Normal("y", mu[index()], 1, observed=[0.0])

    def logp(a, b):
        ordered = np.log(np.heaviside(b - a, 0.5))
        return ordered + normal(a) + normal(b, 1, 2) + normal(VALUES, by_row(a, b)).sum(-1)

    check(model, VALUES, logp, [LINE] * 2)


@pytest.mark.slow
def test_learned_prior_scale():
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, pm.HalfNormal("scale", 1))
        pm.Normal("y", slope * (1 - index()), 1, observed=[0.0])

    def logp(slope, scale):
        fit = normal(VALUES, slope[..., None] * (1 - ARM)).sum(-1)
        return normal(scale) + normal(slope, 0, scale) + fit

    check(model, VALUES, logp, [LINE, (0, 6, 600)], ["slope", "scale"])


@pytest.mark.sweep("unscaled-prior", "noise-floor")
@pytest.mark.parametrize(
    ("prior_sd", "noise_sd"),
    [
        (lambda v: 0.3 + 0 * v, lambda v: v**0.5),
        (lambda v: v, lambda v: v),
        (lambda v: v**0.5, lambda v: (v + 1) ** 0.5),
        (lambda v: v**0.5, lambda v: 1 + 0 * v),
    ],
    ids=["unscaled-prior", "sd-not-variance", "noise-floor", "known-noise"],
)
def test_altered_unknown_noise(prior_sd, noise_sd):
    with pm.Model() as model:
        v = pm.InverseGamma("v", 8, 6)
        slope = pm.Normal("slope", 0, prior_sd(v))
        pm.Normal("y", slope * (1 - index()), noise_sd(v), observed=[0.0])

    def logp(slope, v):
        fit = normal(VALUES, slope[..., None] * (1 - ARM), noise_sd(v)[..., None]).sum(-1)
        return stats.invgamma.logpdf(v, 8, scale=6) + normal(slope, 0, prior_sd(v)) + fit

    check(model, VALUES, logp, [LINE, POSITIVE], ["slope", "v"])


def test_unknown_noise_with_a_plain_prior():
    with pm.Model() as model:
        v, slope = pm.InverseGamma("v", 8, 6), pm.Normal("slope", 0, 0.3)
        pm.Normal("y", slope * (1 - index()), pt.sqrt(v), observed=[0.0])

    def logp(slope, v):
        fit = normal(VALUES, slope[..., None] * (1 - ARM), np.sqrt(v)[..., None]).sum(-1)
        return stats.invgamma.logpdf(v, 8, scale=6) + normal(slope, 0, 0.3) + fit

    check(model, VALUES, logp, [LINE, POSITIVE], ["slope", "v"])


@pytest.mark.parametrize("link", [lambda r: r + 0.5, lambda r: 1 / r], ids=["offset", "inverse"])
def test_altered_rate(link):
    with pm.Model() as model:
        pm.Poisson("y", link(pm.Gamma("theta", 3, 2, shape=2)[index()]), observed=[0])

    def logp(a, b):
        prior = stats.gamma.logpdf([a, b], 3, scale=0.5).sum(0)
        return prior + stats.poisson.logpmf(COUNTS, link(by_row(a, b))).sum(-1)

    check(model, COUNTS, logp, [POSITIVE] * 2)


def test_gamma_prior_on_an_exponential_scale():
    with pm.Model() as model:
        pm.Exponential("y", scale=pm.Gamma("theta", 3, 2, shape=2)[index()], observed=[1.0])

    def logp(a, b):
        prior = stats.gamma.logpdf([a, b], 3, scale=0.5).sum(0)
        return prior + stats.expon.logpdf(COUNTS + 0.5, scale=by_row(a, b)).sum(-1)

    check(model, COUNTS + 0.5, logp, [POSITIVE] * 2)


def test_reversed_categories_are_not_conjugate():
    with pm.Model() as model:
        chances = pm.Dirichlet("p", np.ones((2, 3)))[index()][:, ::-1]
        pm.Categorical("y", chances, observed=[0])
        pm.Deterministic("first", chances[:, 0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "first"), seed=0)
    bandit.learn({"arm": [0] * 5, "y": [0] * 5})
    truth = stats.beta([1, 1, 6], [7, 7, 2])
    assert_moments(draws_of(bandit, "p")[:, 0], truth.mean(), truth.std())


def test_a_custom_distribution_cannot_pass_for_a_normal():
    def laplace(value, mu, sd):
        return -pt.abs(value - mu) / sd

    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("theta", 0, 1, shape=2)[index()])
        pm.CustomDist("y", mu, 1.0, logp=laplace, observed=[0.0], class_name="Normal")
    assert bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "mu")).engine.name == "smc"


def test_the_models_own_logp_overrules_a_wrong_reading(monkeypatch):
    monkeypatch.setattr("bayesbandits.model.closed_forms.gaussian.is_affine", lambda *_: True)
    with pm.Model() as model:
        pm.Normal("y", pt.tanh(pm.Normal("theta", shape=2)[index()]), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}))
    assert "does not match the logp" in repr(bandit)
