"""Potentials that are likelihood terms, and those that hold rows of their own."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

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
        mean = pm.Deterministic("mean", pm.Normal("slope") * X)
        pm.Normal("y", mean, observed=Y)
        pm.Potential("extra", W * pm.logp(pm.Normal.dist(mean), Y))
    with pytest.raises(bb.ModelError, match=r"'extra' takes its rows from .*\(1, 0.2, 3, 0.5"):
        bb.RewardModel(model, ARMS, "mean", inputs={"x": X})
    inputs = {"x": X, "w": W} | ({name: Y} if name else {})
    bandit = bb.Bandit(bb.RewardModel(model, ARMS, "mean", inputs=inputs), seed=0)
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


def with_potential(term, observed=(1.0, 2.0)):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=3)
        pm.Exponential("y", rate[pm.Data("arm", np.array([0, 1]))], observed=np.array(observed))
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
def test_a_potential_with_rows_of_its_own_is_refused(term):
    with pytest.raises(bb.ModelError, match="'extra' holds rows of its own"):
        with_potential(term)


def test_a_potentials_own_placeholder_is_refused():
    with pytest.raises(bb.ModelError, match="holds rows of its own, in 'waited'"):
        with_potential(lambda rate: -rate[0] * pm.Data("waited", [1.0]), observed=[1.0, 1.0])


def as_a_prior():
    return with_potential(lambda rate: -rate[[0, 0]] * np.array([3.0, 4.0]), observed=[1.0, 1.0])


def as_censored_rows():
    with pm.Model() as model:
        rate = pm.Deterministic("hazard", pm.Gamma("rate", 2, 1, shape=3)[index()])
        pm.Censored("y", pm.Exponential.dist(rate), None, pm.Data("limit", [9.0]), observed=[1.0])
    return bb.RewardModel(model, {"arm": [0, 1, 2]}, "hazard")


@pytest.mark.parametrize(
    ("remedy", "table"),
    [
        (as_a_prior, {"arm": [0, 1], "y": [1.0, 2.0]}),
        (as_censored_rows, {"arm": [0, 1, 0, 0], "y": [1.0, 2, 3, 4], "limit": [9.0, 9, 3, 4]}),
    ],
)
def test_the_remedies_for_rows_of_its_own_work(remedy, table):
    """Each rate is Gamma(2 + failures, 1 + total time), with times of 3 and 4 censored."""
    bandit = bb.Bandit(remedy(), seed=0)
    bandit.learn(table)
    shapes, times = np.array([3, 3, 2]), np.array([9, 3, 1])
    assert_moments(draws_of(bandit, "rate"), shapes / times, shapes**0.5 / times, ess=500)


def test_a_potential_leaves_no_default_reward():
    """Cut off below 0, a Normal at -1 has a mean of 0.53, and one at 1 has a mean of 1.29."""
    with pm.Model() as model:
        centre = pm.Normal("centre", [-1, 1], 1e-3)[index()]
        pm.Normal("y", centre, observed=[1.0])
        kept = pm.logcdf(pm.Normal.dist(), centre)
        pm.Potential("cut", -kept)
        pm.Deterministic("mean", centre + pt.exp(pm.logp(pm.Normal.dist(), centre) - kept))
    with pytest.raises(bb.ModelError, match=r"'cut' changes the likelihood of 'y'.* Pass reward="):
        bb.RewardModel(model, {"arm": [0, 1]})
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "mean"), seed=0)
    truth = [stats.truncnorm.mean(-centre, np.inf, centre) for centre in (-1, 1)]
    assert bandit.summary()["mean"].tolist() == pytest.approx(truth, abs=0.01)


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
def test_a_potential_on_the_prior_is_accepted(term):
    assert "potentials: extra" in repr(with_potential(term))
