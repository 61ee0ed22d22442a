"""Simulations with regions, constraints, cohorts and delays by arm, against worked answers."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesbandits as bb
from tests.choice.test_constraints import trial
from tests.support import index

PRICES, CHANCES = np.array([29.9, 34.9, 39.9, 44.9]), [0.8, 0.6, 0.3, 0.1]


def simulate(environment, bandits, horizon=30, runs=2, **settings):
    bandits = bandits if isinstance(bandits, dict) else {"own": bandits}
    return bb.simulate(
        environment, bandits, horizon=horizon, runs=runs, seed=0, progress=False, **settings
    )


@cache
def parabola():
    with pm.Model() as model:
        x, shift = pm.Data("x", [0.0]), pm.Data("shift", [0.0])
        mean = pm.Normal("a", 1) * (x - shift) - (x - shift) ** 2
        pm.Normal("y", mean, 0.1, observed=[0.0])
        pm.Deterministic("load", 2 * x)
    return model


def on(x, **settings):
    return bb.Bandit(bb.RewardModel(parabola(), {"x": x}), **settings)


def hill(shifts=(0.0,)):
    """Its peak is 0.25 high, at 0.5 past the shift."""
    model = bb.RewardModel(parabola(), {"x": bb.Interval(0, 2)})
    return bb.Environment.from_model(model, {"a": 1.0}, {"shift": shifts})


def doses(toxicities):
    return bb.Environment.from_model(trial(), {"e": [0.2, 0.5, 0.9], "t": toxicities})


def test_regret_in_a_region_is_against_its_peak():
    result = simulate(hill(), {"free": on(bb.Interval(0, 2)), "fixed": on([0.2])}, horizon=100)
    np.testing.assert_allclose(result.regret.sel(policy="fixed", round=100), 9, rtol=1e-5)
    assert 0 < result.summary().loc["free", "regret"] < 1.5
    assert (result.pulls == 100).all()


def test_the_peak_moves_with_the_context_and_the_limit():
    result = simulate(hill((0.0, 1.0)), on([1.0]))
    np.testing.assert_allclose(result.regret.sel(round=30), 30 * 0.25, rtol=1e-5)
    bandit = on([0.1], constraints=[bb.Constraint("load", at_most=0.6, chance=0.5)])
    result = simulate(hill(), bandit)
    np.testing.assert_allclose(result.regret.sel(round=30), 30 * (0.21 - 0.09), rtol=1e-3)
    assert result.characteristics()["named"].isna().all()


@pytest.mark.slow
def test_a_trial_is_measured_against_the_best_safe_dose(tmp_path):
    limits = [bb.Constraint("toxicity", at_most=0.4, chance=0.2), bb.Escalation("dose")]
    bandits = {"safe": bb.Bandit(trial(), constraints=limits), "plain": bb.Bandit(trial())}
    settings = {"horizon": 60, "runs": 6, "batch": 3, "together": True}
    result = simulate(doses([0.0, 0.0, 1.0]), bandits, **settings)
    pulls, regret = result.pulls.to_numpy(), result.regret.sel(round=60).to_numpy()
    assert not (pulls % 3).any()
    np.testing.assert_allclose(regret, [pulls[0] @ [0.3, 0, 0], pulls[1] @ [0.7, 0.4, 0]])
    table = result.characteristics()
    assert table.loc["safe", "named"].to_dict() == {0: 0, 1: 1, 2: 0, "none": 0}
    assert table.loc[("plain", 2), ["named", "violations", "mean_toxic"]].tolist() == [1, 0, 1]
    assert table.loc[("safe", 2), "violations"] == pulls[0, :, 2].mean() == 3
    assert table.loc[("safe", 1), "mean_cured"] == pytest.approx(0.5, abs=0.12)
    path = tmp_path / "study.nc"
    simulate(doses([0.0, 0.0, 1.0]), bandits, **settings | {"runs": 2}, resume=path)
    resumed = simulate(doses([0.0, 0.0, 1.0]), bandits, **settings, resume=path)
    xr.testing.assert_equal(resumed.outcomes, result.outcomes)
    pd.testing.assert_frame_equal(bb.SimulationResult.load(path).characteristics(), table)


def test_a_run_ends_when_no_dose_is_left():
    limits = [bb.Constraint("toxicity", at_most=0.4, chance=0.2), bb.Escalation("dose")]
    result = simulate(doses([1.0] * 3), bb.Bandit(trial(), constraints=limits), batch=3)
    assert result.characteristics().loc[("own", "none"), "named"] == 1
    assert (result.pulls.sum("arm") <= 9).all()
    assert (result.violations == result.pulls).all()
    assert (result.regret == 0).all()


@pytest.mark.sweep("0-50-10.1")
@pytest.mark.parametrize(("delay", "stock", "bound"), [(0, 50, 10.10), (10, 100, 17.95)])
def test_a_budget_is_measured_against_its_linear_programme(delay, stock, bound):
    with pm.Model() as shop:
        chance = pm.Beta("p", 1, 1, shape=4)[level := index("level")]
        pm.Bernoulli("sold", chance, observed=[0])
        pm.Deterministic("revenue", pm.math.constant(PRICES)[level] * chance)
    model = bb.RewardModel(shop, {"level": range(4)}, "revenue")
    bandit = bb.Bandit(model, constraints=[bb.Budget("sold", stock, horizon=200)])
    result = simulate(bb.Environment.from_model(model, {"p": CHANCES}), bandit, 200, delay=delay)
    earned = result.pulls.to_numpy() @ (PRICES * CHANCES)
    np.testing.assert_allclose(result.regret.sel(round=200) + earned, 200 * bound, rtol=1e-9)
    sold = result.outcomes.sum("arm")
    assert ((sold <= stock) & (sold > 0.85 * stock)).all()


class Recorder(bb.Policy):
    """Takes turns, and notes what it has heard before each."""

    needs, heard = ("statistics",), []

    def choose(self, situation, rng):
        Recorder.heard.append(situation.pulls.tolist())
        return (len(Recorder.heard) - 1) % 2


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("only", "last"), [(False, [10, 7]), (True, [0, 7])])
def test_each_arm_has_its_delay_and_failures_may_stay_silent(only, last, live):
    Recorder.heard.clear()
    world = bb.Environment.from_distributions({"B": stats.bernoulli(1), "A": stats.bernoulli(0)})
    settings = {"delay": {"A": 0, "B": stats.uniform(4, 1)}, "successes_only": only}
    simulate(world, bb.Bandit(["A", "B"], Recorder()), 20, 1, characteristics=live, **settings)
    assert Recorder.heard[19] == last


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate(hill(), on([3.0])), "outside the environment's 'x'"),
        (lambda: simulate(hill(), bb.Bandit([0.5], bb.UCB())), "arm inputs, 'x'"),
        (lambda: simulate(doses([0.1] * 3), on(bb.Interval(0, 1))), "has a region"),
        (lambda: simulate(hill(), on([1.0]), together=True), "no contexts"),
        (lambda: simulate(hill(), on([1.0]), together="yes"), "True or False"),
        (lambda: simulate(hill(), on([1.0])).characteristics(), "characteristics=True"),
        (lambda: simulate(doses([0.1] * 3), bb.Bandit(trial()), delay={0: 1}), "name the arms"),
        (
            lambda: simulate(
                bb.Environment.from_model(bb.bernoulli_model(3), None),
                bb.Bandit(trial(), constraints=[bb.Constraint("odds", at_most=1)]),
            ),
            "in the environment's model 'odds'",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_study_from_the_first_release_resumes(tmp_path):
    old = Path(__file__).parents[1] / "fixtures/simulation_resume_1.nc"
    world = bb.Environment.from_distributions([stats.bernoulli(0.3), stats.bernoulli(0.6)])
    settings = {"delay": stats.poisson(3), "resume": shutil.copy(old, tmp_path)}
    result = simulate(world, {"u": bb.Bandit([0, 1], bb.UCB())}, 50, 3, **settings)
    np.testing.assert_array_equal(result.regret[:, :2], bb.SimulationResult.load(old).regret)


def test_a_budget_is_best_kept_for_the_contexts_that_pay():
    with pm.Model() as model:
        cost = pm.Data("cost", [0.0])
        pm.Normal("y", pm.Normal("a") * cost * pm.Data("worth", [0.0]), observed=[0.0])
    model = bb.RewardModel(model, {"cost": [1]})
    world = bb.Environment.from_model(model, {"a": 1}, lambda _, n: {"worth": np.resize([1, 3], n)})
    result = simulate(world, bb.Bandit(model, constraints=[bb.Budget("cost", 10, horizon=20)]), 20)
    np.testing.assert_allclose(result.regret.sel(round=20), 10 * 3 - 5 * (1 + 3))


def regional(regions, **settings):
    """It knows already that arm 0 pays in the north, and arm 1 elsewhere."""
    with pm.Model(coords={"region": regions, "arm": [0, 1]}) as model:
        known = np.array([[5.0, 0] if region == "north" else [0, 5.0] for region in regions])
        prior = (0, 5) if settings else (known, 0.01)
        means = pm.Normal("means", *prior, dims=("region", "arm"))
        pm.Normal("y", means[index("where"), index("which")], 0.1, observed=[0.0])
    return bb.RewardModel(model, {"which": [0, 1]}, **settings)


def test_contexts_reach_a_bandit_by_their_labels():
    regions = ["north", "south"]
    world = bb.Environment.from_model(regional(regions), None, {"where": regions})
    growing = bb.Bandit(regional(["south"], open_dims=["region"]))
    bandits = {"reversed": bb.Bandit(regional(regions[::-1])), "growing": growing}
    for environment in world, bb.problems.sets(world, bb.oracles.top_k(1)):
        regret = simulate(environment, bandits, runs=1).summary()["regret"]
        assert regret["reversed"] == 0
        assert regret["growing"] < 21  # two wrong tries in each region


def test_a_study_resumes_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    world, bandit = bb.Environment.from_distributions([stats.norm()]), bb.Bandit([0], bb.UCB())
    for runs in 3, 1:
        simulate(world, bandit, runs=runs, resume="~/study.nc")
    assert bb.SimulationResult.load(tmp_path / "study.nc").regret.sizes["run"] == 3
