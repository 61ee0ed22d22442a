"""Stopping at a posterior sd, and asking from a posterior how many more rounds that needs."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesbandits as bb


@cache
def line(region=False):
    """After rows at x, the slope's precision is 1 + Σ x²."""
    with pm.Model() as model:
        slope = pm.Normal("slope")
        pm.Deterministic("both", pm.math.stack([slope, 3 * slope]))
        pm.Normal("y", slope * pm.Data("x", [0.0]), observed=[0.0])
    return bb.RewardModel(model, {"x": bb.Interval(0, 2) if region else [1.0, 2.0]})


def learned(region=False, **settings):
    bandit = bb.Bandit(line(region), bb.InformationGain(draws=200), seed=0, **settings)
    bandit.learn({"x": [2.0] * 2, "y": [4.0, 5.0]})
    return bandit  # the slope is N(2, 1/9)


@pytest.mark.parametrize("region", [False, True])
def test_every_element_of_every_variable_must_be_precise(region):
    bandit = learned(region)
    verdict = bandit.verdict(bb.Stop(sd={"slope": 0.35, "both": 0.9}))
    assert (verdict.arm, verdict.stop, verdict.threshold) == (2, False, 0.9)
    assert verdict.value == pytest.approx(1, rel=0.03)
    assert bandit.verdict(bb.Stop(sd={"slope": 0.35, "both": 1.05}))


def test_no_context_is_needed():
    with pm.Model() as model:
        mean = pm.Normal("slope") * pm.Data("x", [0.0]) * pm.Data("z", [0.0])
        pm.Normal("y", mean, observed=[0.0])
    verdict = bb.Bandit(bb.RewardModel(model, {"x": [1.0]})).verdict(bb.Stop(sd={"slope": 1.1}))
    assert (verdict.arm, verdict.stop) == (None, True)


@pytest.mark.sweep("False")
@pytest.mark.parametrize("region", [False, True])
def test_runs_go_on_from_the_data_until_the_rule_is_met(region):
    bandit = learned(region)
    world = bb.Environment.from_model(line(region), bandit.posterior(50))

    def rounds(precision):
        stop = bb.Stop(sd={"slope": precision**-0.5})
        result = bb.simulate(
            world, {"own": bandit}, horizon=4, runs=2, seed=0, stop=stop, progress=False
        )
        return result.pulls.sum("arm").to_numpy().ravel().tolist()

    assert [rounds(7), rounds(19), rounds(100)] == [[0, 0], [3, 3], [4, 4]]


def test_each_run_takes_one_draw_of_the_posterior():
    world = bb.Environment.from_model(line(), learned().posterior())
    means = np.array([world._start(np.random.default_rng(s))(2).means[:, 0] for s in range(300)])
    assert (means[:, 0] == means[:, 1]).all()
    assert stats.kstest(means[:, 0], stats.norm(2, 1 / 3).cdf).pvalue > 0.001


def test_draws_are_matched_by_their_labels():
    model = bb.bernoulli_model(["A", "B"])
    given = xr.Dataset({"p": (["arm", "draw", "chain"], [[[0.9]], [[0.2]]])}, {"arm": ["B", "A"]})
    world = bb.Environment.from_model(model, xr.DataTree.from_dict({"posterior": given}))
    assert world._start(np.random.default_rng(0))(1).means.tolist() == [[0.2, 0.9]]
    with pytest.raises(ValueError, match="lacks the arm 'A'"):
        bb.Environment.from_model(model, given.sel(arm=["B"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.Stop(sd=0.1), "dict by variable"),
        (lambda: bb.Stop(sd={"slope": 0}), "positive"),
        (lambda: bb.Stop(sd={"slope": 1}, p_best=0.9), "exactly one"),
        (lambda: learned().verdict(bb.Stop(sd={"slop": 1})), "'slop' in Stop.*'slope', 'both'"),
        (lambda: bb.Bandit([0, 1], bb.UCB()).verdict(bb.Stop(sd={"p": 1})), "needs a PyMC model"),
        (lambda: learned(forgetting=bb.Window(9)).verdict(bb.Stop(sd={"slope": 1})), "not hold"),
        (
            lambda: bb.Environment.from_model(bb.bernoulli_model(2), learned().posterior(9)),
            "lacks 'p'",
        ),
    ],
)
def test_what_cannot_apply_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
