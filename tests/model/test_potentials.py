"""Potentials that are likelihood terms, and those that hold rows of their own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesbandits as bb
from tests.support import assert_moments, draws_of, index

X = np.array([1.0, 2.0, 1.0, 3.0, 2.0])
Y = np.array([0.5, 2.5, 1.5, 2.0, 1.0])
W = np.array([1.0, 0.2, 3.0, 0.5, 2.0])
ARMS = {"x": [1.0, 2.0]}


def assert_weighted(bandit, weights, prior_precision=1):
    precision = prior_precision + weights @ X**2
    mean = weights @ (X * Y) / precision
    assert_moments(draws_of(bandit, "slope"), mean, precision**-0.5, ess=500)


def weighted(total, observe=True):
    with pm.Model() as model:
        slope, y = pm.Normal("slope"), pm.Data("seen" if observe else "y", Y)
        mean = pm.Deterministic("mean", slope * pm.Data("x", X))
        if observe:
            pm.Normal("y", mean, observed=y)
        pm.Potential("extra", total(pm.Data("w", W), pm.logp(pm.Normal.dist(mean), y), slope))
    return bb.RewardModel(model, ARMS, "mean")


@pytest.mark.parametrize(
    ("total", "prior_precision"),
    [
        (lambda w, logp, _: w * logp, 1),
        (lambda w, logp, _: pt.dot(w, logp), 1),
        (lambda w, logp, _: -2 * pt.stack([w * logp] * 2).sum() / -4, 1),
        (lambda w, logp, slope: (w * logp).sum() - 10 * slope**2, 21),
    ],
)
def test_weights_count_for_each_row(total, prior_precision):
    model = weighted(total)
    bandit = bb.Bandit(model, seed=0)
    bandit.learn(model.rows)
    assert_weighted(bandit, 1 + W, prior_precision)


@pytest.mark.parametrize("inference", ["conjugate", "gaussian", "enumeration"])
def test_closed_forms_decline(inference):
    with pytest.raises(bb.ModelError, match="does not apply"):
        bb.Bandit(weighted(lambda w, logp, _: w * logp), inference=inference)


@pytest.mark.parametrize("inference", ["auto", "laplace"])
def test_a_potential_may_be_the_whole_likelihood(inference, tmp_path):
    model = weighted(lambda w, logp, _: w * logp, observe=False)
    assert "outcomes:   y (Potential)" in repr(model)
    bandit = bb.Bandit(model, inference=inference, seed=0)
    bandit.learn(model.rows[:3])
    bandit.save(tmp_path / "bandit")
    bandit = bb.Bandit.load(tmp_path / "bandit", model)
    with pytest.raises(ValueError, match="needs 'w'"):
        bandit.update(bandit.select(), 1.0)
    for x, y, w in zip(X[3:], Y[3:], W[3:], strict=True):
        bandit.learn({"x": [x], "y": [y], "w": [w]})
    assert_weighted(bandit, W)


@pytest.mark.parametrize("name", [None, "y", "seen"])
def test_a_potential_on_plain_arrays_may_read_the_observed_one(name):
    with pm.Model() as model:
        mean = pm.Normal("slope") * X
        pm.Normal("y", mean, observed=Y)
        pm.Potential("extra", W * pm.logp(pm.Normal.dist(mean), Y))
    with pytest.raises(bb.ModelError, match=r"'extra' takes its rows from .*\(1, 0.2, 3, 0.5"):
        bb.RewardModel(model, ARMS, inputs={"x": X})
    inputs = {"x": X, "w": W} | ({name: Y} if name else {})
    bandit = bb.Bandit(bb.RewardModel(model, ARMS, inputs=inputs), seed=0)
    bandit.learn({"x": X, "w": W, "y": Y})
    assert_weighted(bandit, 1 + W)


def test_censoring_by_a_potential():
    """An exponential rate with a Gamma(2, 1) prior is Gamma(2 + failures, 1 + total time)."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=2)[index()]
        time, failed = pm.Data("time", [1.0]), pm.Data("failed", [True])
        pm.Potential("survival", pm.math.where(failed, pt.log(rate), 0) - rate * time)
        pm.Deterministic("hazard", rate)
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "hazard"), seed=0)
    for time, failed in [(2.0, True), (5.0, False), (1.0, True)]:
        bandit.update(bandit.select(available=[0]), {"time": time, "failed": failed})
    assert_moments(draws_of(bandit, "rate"), [4 / 9, 2], [2 / 9, 2**0.5], ess=500)


@pytest.mark.parametrize(
    "total",
    [
        lambda w, logp, _: (w * logp).mean(),
        lambda w, logp, _: w / w.sum() * logp,
        lambda w, logp, _: (w * logp).sum() ** 2,
        lambda w, logp, _: logp[w > 1],
        lambda w, logp, _: logp[1:],
        lambda w, logp, _: logp.cumsum(),
        lambda w, logp, _: logp / logp.shape[0],
    ],
)
def test_a_potential_that_mixes_rows_is_refused(total):
    with pytest.raises(bb.ModelError, match=r"not a sum over the rows|depend on each other"):
        weighted(total)


def test_outcomes_are_not_drawn_without_their_potential():
    with pytest.raises(bb.ModelError, match="cannot be drawn"):
        bb.Environment.from_model(
            weighted(lambda w, logp, _: w * logp), None, contexts={"w": [1.0]}
        )


def test_among_several_outcomes_a_potential_must_name_its_own():
    def build(term):
        with pm.Model() as model:
            mean = pm.Deterministic("mean", pm.Normal("slope") * pm.Data("x", X))
            y, _ = pm.Normal("y", mean, observed=Y), pm.Normal("z", mean, observed=Y)
            term(mean, y)
        return bb.RewardModel(model, ARMS, "mean")

    with pytest.raises(bb.ModelError, match="does not say which of 'y', 'z'"):
        build(lambda mean, y: pm.Potential("extra", -(mean**2)))
    for term, table in [
        (lambda mean, y: pm.Potential("extra", -((y - mean) ** 2) / 2 + 0 * mean), {"y": Y}),
        (
            lambda mean, y: pm.CustomDist("v", mean, logp=lambda v, m: -(m**2) / 2, observed=Y),
            {"y": 2 * Y, "v": Y},
        ),
    ]:
        bandit = bb.Bandit(build(term), seed=0)
        bandit.learn({"x": X} | table)
        assert_weighted(bandit, np.full(5, 2))


def with_potential(term):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=3)
        pm.Exponential("y", rate[pm.Data("arm", np.array([0, 1]))], observed=[1.0, 2.0])
        pm.Potential("extra", term(rate))
    return bb.RewardModel(model, {"arm": [0, 1, 2]})


@pytest.mark.parametrize(
    "term",
    [
        lambda rate: -rate[[0, 0, 1, 2]] * np.array([3.0, 4.0, 5.0, 6.0]),
        lambda rate: -(rate[pm.Data("still", np.array([0, 0]))] * pm.Data("t", [3.0, 4.0])).sum(),
        lambda rate: -rate[[0, 0, 1, 2]] * 30,
        lambda rate: pm.logccdf(pm.Exponential.dist(rate[0]), np.array([3.0, 4.0])),
    ],
)
def test_a_potential_with_rows_of_its_own_warns(term):
    with pytest.warns(bb.InferenceWarning, match="'extra' holds rows of its own"):
        with_potential(term)


@pytest.mark.parametrize(
    "term",
    [
        lambda rate: -(((rate - np.array([1.0, 2.0, 3.0])) / pm.Data("scale", np.ones(3))) ** 2),
        lambda rate: -((rate[[0, 1]] - rate[[1, 2]]) ** 2).sum(),
        lambda rate: -rate @ (np.eye(3) + 0.1) @ rate,
        lambda rate: -(pt.diff(rate) ** 2),
        lambda rate: pt.switch(rate[0] < rate[1], 0, -np.inf),
    ],
)
def test_a_potential_on_the_prior_does_not_warn(term):
    assert "potentials: extra" in repr(with_potential(term))
