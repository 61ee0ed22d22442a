"""A model is a GLM only if it is one for all rows and all values of its parameters."""

from functools import cached_property
from unittest.mock import patch

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms import latent
from bayesbandits.model.closed_forms.glm import glm_form
from bayesbandits.model.closed_forms.latent import GroupedForm
from bayesbandits.model.closed_forms.linearity import Kind, degree, is_affine, kind_of
from bayesbandits.model.closed_forms.links import NormalLink
from tests.support import assert_moments, draws_of, index, quadrature

LEVELS = pt.constant([10.0, 20, 40, 60])


class Parts:
    """The inputs and parameters of a model, each made when it is first used.

    The rows that the library tries have x near 0 and no flag, and its `far` is near 3.
    """

    g = cached_property(lambda _: index("g"))
    other = cached_property(lambda _: index("other"))
    x = cached_property(lambda _: pm.Data("x", [0.0]))
    flag = cached_property(lambda _: pm.Data("flag", np.array([False])))
    z = cached_property(lambda _: pm.Normal("z", shape=4))
    w = cached_property(lambda _: pm.Normal("w", shape=4))
    lift = cached_property(lambda _: pm.Normal("lift"))
    tau = cached_property(lambda _: pm.HalfNormal("tau"))
    taus = cached_property(lambda _: pm.HalfNormal("taus", shape=4))
    sd = cached_property(lambda _: pm.HalfNormal("sd"))
    far = cached_property(lambda _: pm.StudentT("far", 5, mu=50, sigma=20))
    eta = cached_property(lambda p: p.tau * p.z[p.g])


def normal(mean, sd=0.5, **options):
    pm.Normal("y", mean, None if options else sd, observed=[0.0], **options)


def chance(p):
    pm.Bernoulli("y", p, observed=[0])


def count(mean):
    pm.Poisson("y", mean, observed=[0])


def amount(mean, variation):
    pm.Gamma("y", mu=mean, sigma=mean * variation, observed=[1.0])


def bin_of(x):
    return pt.clip(x // 50, 0, 3).astype(int)


def shared_bins(p):
    chosen = bin_of(p.x)
    return pm.Normal("longer", shape=9)[chosen] + p.taus[chosen] * p.z[chosen]


def steep(p):
    return 1 + pt.sigmoid(20 * (LEVELS - p.far))


def read(write):
    with pm.Model() as model:
        write(Parts())
    return bb.RewardModel(model, {"g": range(4)})._model


def cases(**named):
    return pytest.mark.parametrize("write", named.values(), ids=named.keys())


@pytest.mark.sweep("threshold", "hinge", "learned_index", "steep_sigmoid")
@cases(
    threshold=lambda p: normal(p.w[p.g] + p.lift * pt.switch(p.x + 50 > p.far, 1.0, 0.0)),
    cap_on_a_feature=lambda p: normal(p.w[p.g] * pt.minimum(p.x, p.far)),
    hinge=lambda p: normal(p.w[p.g] + p.lift * pt.maximum(p.x - p.far, 0)),
    change_point=lambda p: normal(pt.switch(p.x > p.far, p.w[p.g], p.z[p.g])),
    learned_index=lambda p: normal(p.w[p.g] + p.z[(p.x > p.far).astype(int)]),
    threshold_on_an_index=lambda p: normal(p.w[p.g] + p.lift * (LEVELS[p.g] > p.far)),
    table_of_thresholds=lambda p: normal(p.w[p.g] + p.lift * (p.far < LEVELS)[p.g]),
    steep_sigmoid=lambda p: normal(p.w[p.g] + p.lift * pt.sigmoid(20 * (p.x + 50 - p.far))),
    steep_table=lambda p: normal(p.w[p.g] + p.lift * pt.sigmoid(20 * (LEVELS - p.far))[p.g]),
    rare_feature=lambda p: normal(p.z[p.g] * (p.tau + p.sd * (p.x > 100))),
    rare_flag=lambda p: normal(p.z[p.g] * (p.tau + p.sd * p.flag)),
    rare_switch=lambda p: normal(p.z[p.g] * pt.switch(p.x > 100, p.tau, p.sd)),
    rare_index=lambda p: normal(p.z[p.g] * p.taus[(p.x > 100).astype(int)]),
    rare_offset=lambda p: normal(p.tau * (p.z[p.g] + pt.maximum(p.x - 100, 0))),
    timestamp=lambda p: normal(p.z[p.g] * (p.tau + p.sd * (p.x / 1e15))),
)
def test_a_hyperparameter_that_does_more_than_scale_is_declined(write):
    with pytest.raises(Unsuitable, match="do more than scale"):
        GroupedForm(read(write))


@pytest.mark.sweep("learned_cap", "soft_cap", "rare_floor")
@cases(
    learned_cap=lambda p: normal(pt.minimum(p.eta, 1e6 + p.far)),
    fixed_cap=lambda p: normal(pt.minimum(p.eta, 1e6)),
    soft_cap=lambda p: normal(1e6 * pt.tanh(p.eta / 1e6)),
    cap_on_a_rate=lambda p: count(pt.exp(pt.minimum(p.eta, 1e6))),
    learned_floor=lambda p: chance(pt.maximum(pt.sigmoid(p.eta), pt.sigmoid(p.far - 50))),
    smooth_floor=lambda p: chance(1 - pt.sigmoid(50 - p.far) * pt.sigmoid(-p.eta)),
    rare_floor=lambda p: chance(1 - (1 - 0.25 * p.flag) * pt.sigmoid(-p.eta)),
    rare_background=lambda p: count(pt.exp(p.eta) + 5 * (p.x > 100)),
    rare_link=lambda p: count(pt.switch(p.x > 100, 5 + pt.exp(p.eta), pt.exp(p.eta))),
    threshold_in_the_noise=lambda p: normal(p.eta, pt.switch(p.x + 50 > p.far, p.sd, 2 * p.sd)),
    kink_in_the_noise=lambda p: normal(p.eta, p.sd * (2 + pt.sign(p.x + 50 - p.far))),
)
def test_a_link_with_a_cap_or_a_floor_is_declined(write):
    with pytest.raises(Unsuitable, match="likelihood of 'y' is not known to be"):
        GroupedForm(read(write))


@cases(
    fixed_cap=lambda p: normal(pt.minimum(p.z[p.g], 1e6)),
    rare_floor=lambda p: chance(1 - (1 - 0.25 * p.flag) * pt.sigmoid(-p.z[p.g])),
)
def test_such_a_link_is_declined_without_hyperparameters_too(write):
    with pytest.raises(Unsuitable, match="likelihood of 'y' is not known to be"):
        glm_form(read(write))


def wild_rows(program, rng, n=200):
    columns = {"x": rng.uniform(1, 200, n), "y": np.ones(n), "flag": rng.integers(2, size=n)}
    columns |= {"g": rng.integers(4, size=n), "other": rng.integers(4, size=n)}
    return {name: columns[name].astype(field.dtype) for name, field in program.graph.fields.items()}


def assert_split_holds(program):
    """Compare with the model's own mean and sd, at rows and hyperparameters that were not tried."""
    with patch.object(latent, "_SMALL_GROUP", 0):  # so that all the weights are shared
        form, rng = GroupedForm(program), np.random.default_rng(0)
    columns, link = wild_rows(program, rng), form.links["y"]
    hyper = form.space.theta(form._draw_prior(10, rng))
    slopes = form.design("y", columns, 200)[0]
    for prior in map(form.prior(hyper).take, range(10)):
        z = rng.standard_normal(form.size)
        mean, sd = program.likelihoods["y"].params.one(
            form.theta(z, [values[0] for values in prior.hyper]), columns, 200
        )
        whole = np.append(z, 1)
        coefficients = whole if prior.shared is None else prior.shared[0] @ whole
        np.testing.assert_allclose(coefficients @ slopes, mean, 1e-6, 1e-9)
        if isinstance(link, NormalLink):
            classes = columns[link.column] if link.column else 0
            claimed = prior.sds[0, classes] * link.multiples(columns, 200)
            np.testing.assert_allclose(*np.broadcast_arrays(claimed, sd), 1e-6)
    return link


@pytest.mark.sweep("rare_feature", "bins", "scale_used_twice")
@cases(
    rare_feature=lambda p: normal(p.w[p.g] + p.tau * p.z[p.g] * (p.x > 100)),
    rare_flag=lambda p: normal(p.w[p.g] + p.tau * p.z[p.g] * p.flag),
    rare_switch=lambda p: normal(pt.switch(p.x > 100, p.eta, p.sd * p.w[p.g])),
    bins=lambda p: normal(p.w[p.g] + p.taus[bin_of(p.x)] * p.z[bin_of(p.x)]),
    own_threshold=lambda p: normal(p.z[p.g] * (p.far < LEVELS)[p.g] + p.lift * p.x),
    indexed_log_scale=lambda p: normal(p.z[p.g] * pt.exp(p.taus[p.g] - p.tau) * p.x),
    scale_used_twice=lambda p: normal(p.tau * p.z[p.g] - p.tau * p.z[p.other]),
    axes_of_two_lengths=lambda p: normal(p.w[p.g] + shared_bins(p)),
    quotient=lambda p: normal(p.z[p.g] * p.x / p.tau),
    student_coefficient=lambda p: normal(p.z[p.g] + p.far * p.x),
    uniform_coefficient=lambda p: normal(p.z[p.g] + pm.Uniform("slope", 1, 2) * p.x),
    noise_by_arm=lambda p: normal(p.z[p.g], p.taus[p.g] / pt.sqrt(p.x + 1)),
    log_noise_by_arm=lambda p: normal(p.z[p.g], pt.exp(p.tau + p.taus[p.g]) * (1 + p.flag)),
    weighted_precision=lambda p: normal(p.z[p.g], tau=p.tau * (p.x + 1)),
    table_in_the_noise=lambda p: normal(p.z[p.g], (1 + (p.far < LEVELS)[p.g]) * (1 + p.flag)),
)
def test_scales_and_noises_are_right_far_from_the_probes(write):
    assert isinstance(assert_split_holds(read(write)), NormalLink)


@cases(
    rare_flag=lambda p: normal(p.z[p.g], p.sd + p.tau * p.flag),
    steep_sigmoid=lambda p: normal(p.z[p.g], p.sd + pt.sigmoid(20 * (p.x + 50 - p.far))),
    steep_table=lambda p: normal(p.z[p.g] + p.w[p.other], steep(p)[p.g] * p.taus[p.other]),
)
def test_a_noise_that_is_no_multiple_keeps_the_models_own_logp(write):
    assert not isinstance(assert_split_holds(read(write)), NormalLink)


@pytest.mark.sweep("cloglog")
@cases(
    probit=lambda p: chance(pm.math.invprobit(p.eta)),
    cloglog=lambda p: chance(1 - pt.exp(-pt.exp(p.eta))),
    exposure=lambda p: count(pt.exp(p.eta) * p.x),
    negative_binomial=lambda p: pm.NegativeBinomial(
        "y", mu=pt.exp(p.eta), alpha=p.taus[p.g], observed=[0]
    ),
    gamma=lambda p: amount(pt.exp(p.eta), p.sd),
)
def test_ordinary_links_are_recognised(write):
    assert GroupedForm(read(write)).size == 4


def test_a_rare_feature_that_links_groups_is_seen():
    with pm.Model() as model:
        w = pm.Normal("w", 0, pm.HalfNormal("spread"), shape=400)
        normal(w[index("g")] + w[index("other")] * (pm.Data("x", [0.0]) > 100))
    with pytest.raises(Unsuitable, match="do not belong to one group"):
        GroupedForm(bb.RewardModel(model, {"g": range(400)})._model)


def test_a_learned_threshold_matches_quadrature():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 100, 40)
    y = rng.normal(1.5 * (dose > 30), 1)
    with pm.Model() as model:
        active = pm.Data("dose", [60.0]) > pm.Normal("threshold", 50, 20)
        normal(pm.Normal("lift", 0, 2) * active + 0.1 * pm.Data("x", [0.0]), 1)
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": [20.0, 40.0, 60.0]}), seed=0)
    bandit.learn({"dose": dose, "x": np.zeros(40), "y": y})

    def logp(threshold, lift):
        fit = stats.norm.logpdf(y, lift[..., None] * (dose > threshold[..., None])).sum(-1)
        return fit + stats.norm.logpdf(threshold, 50, 20) + stats.norm.logpdf(lift, 0, 2)

    draws = np.column_stack([draws_of(bandit, name) for name in ("threshold", "lift")])
    assert_moments(draws, *quadrature(logp, (-30, 130, 800), (-1, 4, 60)), ess=500)


@pytest.mark.parametrize(
    ("write", "kind", "power"),
    [
        (lambda v, c: pt.maximum(c, 0), Kind.CONSTANT, 0),
        (lambda v, c: pt.switch(c > 0, v, 2 * v).cumsum(), Kind.AFFINE, 1),
        (lambda v, c: v + c, Kind.AFFINE, None),
        (lambda v, c: c / (v * v), Kind.RATIONAL, -2),
        (lambda v, c: pt.sqrt(v * c), Kind.SMOOTH, 0.5),
        (lambda v, c: abs(c * pt.exp(v)), Kind.SMOOTH, None),
        (lambda v, c: abs(pt.exp(v) - c), Kind.OTHER, None),
        (lambda v, c: pt.exp(pt.minimum(v, 1e9)), Kind.OTHER, None),
        (lambda v, c: pt.switch(pt.eq(v, 0), 0.5, v), Kind.OTHER, None),
    ],
)
def test_kinds_and_degrees(write, kind, power):
    v, c = pt.dvectors("v", "c")
    assert (kind_of(write(v, c), [v]), degree(write(v, c), v)) == (kind, power)


def test_a_variable_is_followed_when_it_comes_from_a_wrapped_graph():
    inner = pt.einsum("ij,j->i", pt.dmatrix(), pt.dvector()) + 1
    assert not is_affine(pt.exp(inner), [inner])
