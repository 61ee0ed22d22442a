"""The search of a region within limits, against closed forms and SciPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from benchmarks.concave import Concave
from tests.choice.test_regions import known

GAINS = np.array([5.0, 3, 2, 1])


def channels(region, *constraints, minimize=False, **settings):
    """The reward is `GAINS @ log(spend)`, so free shares are in proportion to the gains."""
    with pm.Model() as model:
        spend = pm.Data("spend", np.ones((1, 4)))
        mean = pm.Normal("level", 0, 0.01) + pm.math.log(spend) @ GAINS
        pm.Normal("y", -mean if minimize else mean, observed=[0.0])
        pm.Deterministic("smallest", spend.min(-1))
        pm.Deterministic("risk", pm.Normal("rate", 1, 0.1) * spend[:, 0])
    model = bb.RewardModel(model, {"spend": region}, minimize=minimize)
    return model, bb.Bandit(model, constraints=constraints, seed=0, **settings)


def assert_both(bandit, expected, atol=0.02):
    np.testing.assert_allclose(bandit.select().arm, expected, atol=atol)
    np.testing.assert_allclose(bandit.verdict().arm, expected, atol=atol)


@pytest.mark.sweep("1-False", "3-True")
@pytest.mark.parametrize(
    ("n", "simplex"),
    [(1, False), (2, False), (3, True), (6, False), (11, True), (20, False), (20, True)],
)
def test_concave_rewards_within_random_limits(n, simplex):
    problem = Concave(n, 1, simplex)
    for point in problem.points():
        assert problem.allows(point)
        assert problem.reward(point) == pytest.approx(problem.best(), rel=1e-3)


@pytest.mark.parametrize("minimize", [False, True])
def test_floors_and_caps_hold_in_every_look(minimize):
    region = bb.Simplex(4, 100, lower=[0, 0, 0, 15], upper=35)
    _, bandit = channels(region, minimize=minimize)
    assert_both(bandit, [35, 30, 20, 15])
    optima = bandit.posterior(8).posterior["optimal_spend"].to_numpy().reshape(-1, 4)
    np.testing.assert_allclose(optima - [35, 30, 20, 15], 0, atol=0.02)
    shown = bandit.summary().index
    assert shown.is_unique
    assert region._contains(np.array(shown.tolist()))


@pytest.mark.parametrize(
    "limits", [{"lower": 25}, {"upper": 25}, {"lower": 25, "upper": 25}, {"lower": [25, 25, 25, 0]}]
)
def test_limits_that_leave_one_point(limits):
    _, bandit = channels(bb.Simplex(4, 100, **{"upper": 25} | limits))
    assert_both(bandit, [25] * 4, 1e-9)
    assert len(bandit.summary()) == 1


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"lower": 0.4}, "over the total"),
        ({"upper": 0.3}, "under the total"),
        ({"lower": -0.1}, "negative"),
        ({"lower": [0.5, 0, 0], "upper": 0.4}, "is above"),
        ({"upper": [1, 1]}, "one number or 3"),
        ({"upper": np.nan}, "finite"),
    ],
)
def test_limits_that_cannot_be_met_are_refused(limits, message):
    with pytest.raises(ValueError, match=message):
        bb.Simplex(3, **limits)


def test_a_floor_on_a_minimum_is_followed():
    _, bandit = channels(bb.Simplex(4, 100), bb.Constraint("smallest", at_least=20))
    assert_both(bandit, [37.5, 22.5, 20, 20])


def test_a_chance_is_followed_in_several_dimensions():
    _, bandit = channels(bb.Simplex(4, 100), bb.Constraint("risk", at_most=30, chance=0.9))
    first = 30 / stats.norm(1, 0.1).ppf(0.9)
    # The quantile of 4,000 draws has a standard error of 0.0027, which is 0.064 in this share.
    assert_both(bandit, [first, *(100 - first) * GAINS[1:] / 6], 0.26)


def test_limits_survive_files(tmp_path):
    region, cap = bb.Simplex(4, 100, lower=[0, 0, 0, 15]), bb.Constraint("spend", at_most=[35] * 4)
    model, bandit = channels(region, cap, journal=tmp_path / "splits.db")
    bandit.update(bandit.select(), 36.0)
    bandit.save(tmp_path / "saved")
    for copy in (
        bb.Bandit.load(tmp_path / "saved", model),
        bb.Bandit(model, constraints=[cap], journal=tmp_path / "splits.db"),
    ):
        assert len(copy.history()) == 1
        assert_both(copy, [35, 30, 20, 15])
    with pytest.raises(ValueError, match="has 2 limits"):
        bb.Bandit(model, constraints=[bb.Constraint("spend", at_most=[1, 2])])


def test_a_loose_budget_leaves_the_best_point_and_a_tight_one_its_rate():
    with pm.Model() as model:
        spend = pm.Data("spend", np.ones((1, 4)))
        pm.Normal("y", pm.Normal("level") + pm.math.log(spend) @ GAINS, observed=[0.0])
        pm.Deterministic("first", spend[:, 0])
    model = bb.RewardModel(model, {"spend": bb.Simplex(4, 110, lower=1)})
    for total, expected in (1e5, [50, 30, 20, 10]), (200, [20, 45, 30, 15]):
        bandit = bb.Bandit(model, constraints=[bb.Budget("first", total, horizon=10)], seed=0)
        np.testing.assert_allclose(bandit.select().arm, expected, atol=0.05)


@pytest.mark.parametrize("lower", [0, -1e7])
def test_a_small_peak_in_a_wide_region(lower):
    def hill(x, top):
        return x / top * pm.math.exp(-abs(x) / top)

    wide = bb.Interval(lower, 1e7)
    assert_both(known(lambda x: hill(x, 7), {"x": wide}), 7, 0.1)
    chosen = known(lambda x, z: hill(x, 7) + hill(z, 900), {"x": wide, "z": wide}).select().inputs
    assert chosen == pytest.approx({"x": 7, "z": 900}, rel=0.02)


def test_a_peak_on_a_kink():
    def tent(x, z, w):
        return -abs(x - 0.3) - 2 * abs(z - x) - pm.math.maximum(w - 0.8, 3 * (0.8 - w))

    chosen = known(tent, dict.fromkeys("xzw", bb.Interval(0, 1))).select().inputs
    assert chosen == pytest.approx({"x": 0.3, "z": 0.3, "w": 0.8}, abs=1e-3)


def test_a_reward_that_moves_in_steps():
    tops = np.array([0.25, 0.65, 0.15, 0.85, 0.45])

    def stairs(**inputs):
        return -(
            (pm.math.floor(10 * pm.math.stack(list(inputs.values()), 1)) - 10 * tops + 0.5) ** 2
        ).sum(1)

    chosen = known(stairs, dict.fromkeys("abcde", bb.Interval(0, 1))).select().inputs
    np.testing.assert_allclose([chosen[name] for name in "abcde"], tops, atol=0.05)


def test_a_limit_that_few_draws_meet_is_drawn_again():
    """The rate must be two standard deviations below its mean, and then ten."""
    region = bb.Simplex(4, 100, lower=[50, 1, 1, 1])
    _, bandit = channels(region, bb.Constraint("risk", at_most=40))
    assert region._contains(bandit.select().arm[None])
    _, bandit = channels(region, bb.Constraint("risk", at_most=0))
    with pytest.raises(bb.NoArmError, match="risk"):
        bandit.select()


def test_a_verdict_among_steps_that_escalation_has_not_reached():
    arms = {"x": bb.Interval(0, 1), "step": [1.0, 2.0, 3.0]}
    bandit = known(lambda x, step: x + step, arms, constraints=[bb.Escalation("step")])
    assert bandit.verdict().arm == (1, 1)
    assert bandit.verdict(available=[3.0]) == bb.Verdict(None, stop=True)
