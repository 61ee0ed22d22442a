"""Confidence sets, competitive arms and the policies for a hidden θ."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb
from benchmarks.structured import REFERENCE, contenders, three_curves
from tests.policies.support import inside
from tests.support import index, play


def curves(prior, means, noise=1):
    with pm.Model() as model:
        stacked = pm.math.stack(means(prior()))
        pm.Normal("y", stacked[index()], noise, observed=[0.0])
    return bb.RewardModel(model, {"arm": range(stacked.type.shape[0])})


def regrets(model, theta, policy, horizon, runs):
    environment, bandits = (
        bb.Environment.from_model(model, {"theta": theta}),
        {"it": bb.Bandit(model, policy)},
    )
    return bb.simulate(environment, bandits, horizon=horizon, runs=runs, seed=0, progress=False)


def test_the_number_of_competitive_arms():
    model = three_curves()
    assert [len(bb.bounds.competitive_arms(model, {"theta": t})) for t in REFERENCE] == [1, 2, 3]
    plane = curves(
        lambda: pm.Uniform("theta", -1, 1, shape=2),
        lambda t: [t[0] + t[1], t[0] - t[1], abs(t).max()],
    )
    assert [
        len(bb.bounds.competitive_arms(plane, {"theta": t})) for t in ([0.9, 0.2], [-0.2, 0.1])
    ] == [1, 3]


@pytest.mark.parametrize("theta", REFERENCE)
@pytest.mark.slow
@pytest.mark.study
def test_regret_matches_an_independent_implementation(theta):
    model = three_curves()
    environment = bb.Environment.from_model(model, {"theta": theta})
    table = bb.simulate(
        environment, contenders(model), horizon=5000, runs=16, seed=0, progress=False
    ).summary()
    # The reference has 100 runs.
    error = table["se"] * np.sqrt(1 + 16 / 100)
    np.testing.assert_array_less(abs(table["regret"] - [r[0] for r in REFERENCE[theta]]), 4 * error)


def test_the_confidence_set_is_the_interval_that_the_widths_allow():
    bandit = bb.Bandit(three_curves(), bb.Competitive(bb.UCB(alpha=3, sigma=2)))
    assert bandit.competitive_arms() == [0, 1, 2]
    bandit.learn({"arm": [0], "y": [3.0], "n": [1000]}, count="n")
    reach, theta = np.sqrt(24 * np.log(1000) / 1000) / 2, bandit.confidence_set()["theta"]
    assert [theta.min(), theta.max()] == pytest.approx([0.5 - reach, 0.5 + reach], abs=0.01)
    assert bandit.competitive_arms() == [0]
    assert bandit.competitive_arms(available=[1, 2]) == [1]


@pytest.mark.slow
def test_a_set_narrower_than_the_grid_is_not_empty():
    for mean in np.linspace(2.9, 3.1, 7):
        bandit = bb.Bandit(three_curves(), bb.Competitive(bb.UCB(sigma=1e-7)))
        bandit.learn({"arm": [0, 0], "y": [mean] * 2})
        assert bandit.confidence_set()["theta"].mean() == pytest.approx(2 - mean / 2, abs=0.01)
        assert bandit.competitive_arms() == [0]


@pytest.mark.parametrize("theta", [0.4, 0.6])
@pytest.mark.parametrize(
    "policy",
    [
        bb.Competitive(bb.UCB(sigma=0.1)),
        bb.UCBS(sigma=0.1),
        bb.OSSB(sigma=0.1),
        bb.WAGP(),
        bb.UCBG(),
    ],
)
def test_a_vague_prior_makes_the_grid_coarse_but_the_best_arm_is_found(policy, theta):
    model = curves(lambda: pm.Normal("theta", 0, 1000), lambda t: [t, 1 - t], 0.1)
    assert regrets(model, theta, policy, 400, 2).regret.max() < 0.2 * 400 / 10


@pytest.mark.parametrize("policy", [bb.Competitive(bb.UCB()), bb.UCBS(sigma=0.5)])
def test_an_empty_set_keeps_all_arms(policy):
    bandit = bb.Bandit(pd.DataFrame({"A": [-1, -2], "B": [-3, -4]}), policy, seed=0)
    arms = play(bandit, 100, lambda d: {"A": -9, "B": -7}[d.arm])
    assert bandit.confidence_set().empty
    assert bandit.competitive_arms() == ["A", "B"]
    assert arms[-50:].count("B") > 45


def test_a_users_policy_sees_only_the_competitive_arms():
    class Last(bb.Policy):
        def choose(self, situation, rng):
            return len(situation.labels) - 1

    bandit = bb.Bandit(
        pd.DataFrame({"A": [3, 0], "B": [0, 3], "C": [1, 1]}), bb.Competitive(Last())
    )
    assert bandit.select().arm == "B"
    assert bandit.probabilities().tolist() == [0, 1, 0]


def test_the_informative_arm_need_not_be_competitive():
    means = pd.DataFrame({"A": [1, 0.9], "B": [0.9, 1], "probe": [-9, 0]})
    assert bb.Bandit(means, bb.Competitive(bb.UCB(), gamma=30)).select().arm == "probe"
    assert bb.Bandit(means, bb.Competitive(bb.UCB())).probabilities()["probe"] == 0


@pytest.mark.slow
@pytest.mark.study
def test_ucb_s_on_opposite_arms():
    model = curves(lambda: pm.Uniform("theta", -1, 1), lambda t: [t, -t])
    regret, error, _ = regrets(model, 0.2, bb.UCBS(), 3000, 60).summary().iloc[0]
    assert regret == pytest.approx(5.6, abs=4 * error)


def test_ossb_has_the_classical_rates_without_structure():
    levels = [0.2, 0.5, 0.5001]
    table = pd.DataFrame([(a, b) for a in levels for b in levels])
    policy = inside(bb.Bandit(table, bb.OSSB(family="bernoulli")), bb.OSSB)[0]
    divergence = 0.2 * np.log(0.2 / 0.5) + 0.8 * np.log(0.8 / 0.5)
    assert policy._rates(3, np.arange(2)) == pytest.approx([0, 1 / divergence], rel=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [bb.WAGP(), bb.UCBG()])
def test_one_shared_theta_gives_bounded_regret(policy):
    model = curves(lambda: pm.Uniform("theta", 0, 1), lambda t: [1 - t**0.5, 0.8 * t, t**2], 0.5)
    regret = regrets(model, 0.6, policy, 2000, 10).regret.mean("run")
    assert regret.sel(round=2000) - regret.sel(round=1000) < 0.2


@pytest.mark.parametrize("policy", [bb.OSSB(sigma=0.1), bb.UCBG(width=0.1)])
def test_a_lost_first_outcome_does_not_starve_the_best_arm(policy):
    model = curves(lambda: pm.Uniform("theta", 0, 1, shape=2), lambda t: [t[0], t[1]], 0.1)
    bandit = bb.Bandit(model, policy, seed=0)
    bandit.select(available=[1])
    assert play(bandit, 50, lambda d: [0.2, 0.8][d.arm]).count(1) > 40


def test_ucb_g_finds_the_groups_and_the_best_arm():
    model = curves(
        lambda: pm.Uniform("theta", 0, 1, shape=2), lambda t: [t[0], 1 - t[0], t[1], 1 - t[1]], 0.3
    )
    groups = inside(bb.Bandit(model, bb.UCBG()), bb.UCBG)[0]._groups
    assert [group.tolist() for group in groups] == [[0, 1], [2, 3]]
    assert regrets(model, [0.6, 0.1], bb.UCBG(width=0.3), 1000, 3).pulls.sel(arm=3).min() > 900


def test_the_bounds_hold():
    model, means = three_curves(), [3, 2, 1]
    etc = bb.ExploreThenCommit.tuned(gap=1, horizon=2000, sigma=2)
    bound = bb.bounds.explore_then_commit(means, horizon=2000, pulls=etc.pulls, sigma=2)
    assert 3 * etc.pulls <= regrets(model, 0.5, etc, 2000, 10).summary()["regret"].item() <= bound
    bound = bb.bounds.ucb(means, horizon=2000, alpha=3, sigma=2)
    assert (
        bound / 8
        < regrets(model, 0.5, bb.UCB(alpha=3, sigma=2), 2000, 5).summary()["regret"].item()
        < bound
    )
    assert bb.bounds.lai_robbins([0.9, 0.8], horizon=100) / np.log(100) == pytest.approx(
        2.2521, abs=1e-4
    )


def test_ucb_cs_constant_bound_is_finite_only_past_alpha_three():
    def bound(alpha, horizon):
        return bb.bounds.ucb_c(pd.DataFrame([[9, 0], [0, 9]]), 0, horizon=horizon, alpha=alpha).loc[
            1
        ]

    assert bound(4, 10**6)["constant"] == pytest.approx(bound(4, 10**5)["constant"], abs=0.01)
    assert bound(3, 10**6)["constant"] - bound(3, 10**5)["constant"] == pytest.approx(
        96 * np.log(10), 1e-3
    )
    assert bound(3, 10**12)["constant"] - bound(3, 100)["constant"] == pytest.approx(
        96 * (np.log(1e12) + np.euler_gamma - (1 / np.arange(1, 101)).sum()) + 4 / 100.5, abs=1e-4
    )
