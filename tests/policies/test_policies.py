"""The contract that every policy keeps, and each rule's check values."""

import subprocess
import sys
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import curve_fit
from sklearn.linear_model import Ridge

import bayesbandits as bb
from bayesbandits.data.divergence import kl_bound
from bayesbandits.policies.information import optimal_mix
from tests.policies.support import SafeThompson, inside
from tests.support import DOSES, emax_model, index, play


@cache
def shared_slope(minimize=False):
    with pm.Model() as model:
        dose = pm.Data("dose", [0.0])
        pm.Normal("y", pm.Normal("slope", 0, 2) * dose - 3, 0.5, observed=[0.0])
    return bb.RewardModel(model, {"dose": [-1, 0.5, 1]}, minimize=minimize)


POLICIES = {
    "etc": bb.ExploreThenCommit(pulls=20),
    "epsilon": bb.EpsilonGreedy(epsilon=lambda t: 5 / t),
    "ucb": bb.UCB(),
    "kl": bb.KLUCB(family="gaussian", sigma=0.5),
    "moss": bb.MOSS(horizon=400),
    "gaussian": bb.GaussianThompson(sigma=0.5),
    "linucb": bb.LinUCB(width="oful"),
    "glm": bb.GLMUCB(),
    "gp": bb.GPUCB(),
    "bayes": bb.BayesUCB(),
    "ids": bb.InformationDirected(draws=200),
    "ucb-c": bb.Competitive(bb.UCB()),
    "ts-c": bb.Competitive(bb.ThompsonSampling(), sigma=0.5),
    "informative": bb.Competitive(bb.UCB(), gamma=5),
    "entropy": bb.Competitive(bb.UCB(), gamma=5, information="entropy"),
    "ucb-s": bb.UCBS(sigma=0.5),
    "ossb": bb.OSSB(sigma=0.5),
    "wagp": bb.WAGP(),
    "ucb-g": bb.UCBG(),
    "raw": bb.RAWUCB(sigma=0.3),
}
# These seek the best arm, and do not settle on playing it.
SEEKERS = {"top-two": bb.TopTwoThompson(), "lucb": bb.LUCB(), "lucb-c": bb.Competitive(bb.LUCB())}
EARNERS = POLICIES | {"documented": SafeThompson("y", limit=-1)}
EVERY = EARNERS | SEEKERS


@pytest.mark.sweep("etc-True", "ucb-*", "linucb-False", "bayes-True", "ts-c-False")
@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize("name", EARNERS)
def test_finds_the_best_arm_with_late_negative_rewards_in_batches(name, minimize):
    bandit, rng = (
        bb.Bandit(shared_slope(minimize), EARNERS[name], seed=0),
        np.random.default_rng(0),
    )
    waiting, arms = [], []
    for _ in range(50):
        waiting += bandit.select_many(8)
        while len(waiting) > 10:
            decision = waiting.pop(rng.integers(len(waiting)))
            bandit.update(decision, rng.normal(1.5 * decision.arm - 3, 0.5))
            arms.append(decision.arm)
    assert arms[-100:].count(-1 if minimize else 1) > 85
    assert bandit.summary()["mean"][1] == pytest.approx(-1.5, abs=0.15)


@pytest.mark.sweep("etc", "ucb", "gaussian", "linucb", "ts-c")
@pytest.mark.parametrize("name", EVERY)
def test_keeps_to_the_available_arms_and_reports_its_chances(name):
    def started(seed):
        bandit = bb.Bandit(shared_slope(), EVERY[name], seed=seed)
        bandit.learn({"dose": [-1, 0.5, 1], "y": [-3.0, -3.1, -2.9]})
        return bandit

    chances = (bandit := started(0)).probabilities(available=[0.5, -1])
    assert chances.sum() == pytest.approx(1)
    counts = Counter(started(seed).select(available=[0.5, -1]).arm for seed in range(150))
    assert counts[-1] / 150 == pytest.approx(chances[-1], abs=4.5 * np.sqrt(0.25 / 150))
    assert {d.arm for d in bandit.select_many(20, available=[0.5, -1])} <= {0.5, -1}


@pytest.mark.sweep("etc", "ucb", "gaussian", "linucb", "ts-c", "top-two")
@pytest.mark.parametrize("name", EVERY)
def test_looking_changes_no_choice_and_bandits_share_no_policy(name):
    runs = []
    for look in (False, True):
        bandit, rng = bb.Bandit(shared_slope(), EVERY[name], seed=1), np.random.default_rng(0)
        runs.append([])
        for _ in range(3):
            runs[-1] += play(bandit, 15, lambda d, r=rng: r.normal(0.2 * d.arm - 3, 0.5))
            if look:
                bandit.probabilities(), bandit.summary()
    assert runs[0] == runs[1]


@pytest.mark.parametrize("name", ["etc", "ucb", "kl", "moss", "gaussian", "epsilon", "raw"])
def test_untried_arms_share_a_batch(name):
    counts = Counter(d.arm for d in bb.Bandit(range(4), POLICIES[name], seed=0).select_many(4000))
    assert list(counts.values()) == pytest.approx([1000] * 4, abs=100)


@pytest.mark.parametrize("name", ["etc", "ucb", "kl", "moss", "gaussian", "epsilon"])
@pytest.mark.parametrize(("lost", "winner"), [(3, "A"), (10**6, "B")])
def test_lost_outcomes_neither_starve_an_arm_nor_stop_the_learning(name, lost, winner):
    bandit, arms = bb.Bandit(list("ABC"), POLICIES[name], seed=0), []
    for _ in range(500):
        arms.append((decision := bandit.select()).arm)
        if decision.arm != "A" or arms.count("A") > lost:
            bandit.update(decision, {"A": -1, "B": -3, "C": -5}[decision.arm])
    if name == "etc" and winner == "B":  # it goes on taking turns
        assert arms.count("B") == pytest.approx(500 / 3, abs=1)
    else:
        assert arms[-100:].count(winner) > 90


def indices(bandit, context=None):
    offered = []
    bandit.select_set(lambda scores: offered.append(scores) or [], context)
    return offered[0].to_numpy()


def after(policy, model=(0, 1), rewards=(0.5, 0.2)):
    bandit = bb.Bandit(model, policy, seed=0)
    bandit.learn({"arm": [0, 1], "reward": rewards, "n": [10, 90]}, count="n")
    return bandit


@pytest.mark.parametrize(
    ("policy", "mean", "expected"),
    [
        (bb.UCB(), 0.5, 0.5 + np.sqrt(2 * np.log(100) / 10)),
        (bb.UCB(alpha=3, sigma=1), 0.5, 0.5 + np.sqrt(2 * np.log(100**3) / 10)),
        (bb.KLUCB(), 0.5, 0.887909),
        (bb.KLUCB(family="poisson"), 2, 3.680105),
        (bb.KLUCB(family="gaussian", sigma=2), 0.5, 0.5 + 2 * np.sqrt(2 * np.log(100) / 10)),
        (bb.MOSS(horizon=1000), 0.5, 0.5 + np.sqrt(np.log(50) / 10)),
    ],
)
def test_index_values(policy, mean, expected):
    assert indices(after(policy, rewards=(mean, 0.2)))[0] == pytest.approx(expected, abs=1e-6)


def test_kl_bounds_at_the_edges():
    means, level = np.array([0.0, 1.0]), np.full(2, 0.3)
    np.testing.assert_allclose(
        kl_bound(means, level, "bernoulli", 1, 1), [1 - np.exp(-0.3), 1], 1e-6
    )
    np.testing.assert_allclose(kl_bound(means, level, "bernoulli", 1, -1), [0, np.exp(-0.3)], 1e-6)


def test_posterior_indices():
    bandit = bb.Bandit(bb.bernoulli_model(2), bb.BayesUCB())
    bandit.learn({"arm": [1] * 9, "reward": [1] * 9})
    assert indices(bandit) == pytest.approx([0.9, stats.beta(10, 1).ppf(0.9)])
    precision, beta = np.array([11, 91]), 2 * np.log(2 * (101 * np.pi) ** 2 / 0.6)
    with pm.Model() as diagonal:
        pm.Normal("reward", pm.MvNormal("f", np.zeros(2), np.eye(2))[index("k")], observed=[0.0])
    for model in (
        bb.gaussian_model(2, prior_mean=0, prior_sd=1, noise_sd=1),
        bb.RewardModel(diagonal, {"k": [0, 1]}),
    ):
        expected = np.array([5, 18]) / precision + np.sqrt(beta / precision)
        assert indices(after(bb.GPUCB(), model)) == pytest.approx(expected)


def test_explore_then_commit_does_not_change_its_mind():
    bandit = bb.Bandit(["A", "B"], bb.ExploreThenCommit(pulls=3), seed=0)
    assert Counter(play(bandit, 6, lambda d: d.arm == "A")) == {"A": 3, "B": 3}
    assert set(play(bandit, 50, lambda _: -9)) == {"A"}


def test_linucb_and_glm_ucb_are_ridge_and_least_squares():
    rng = np.random.default_rng(0)
    x, probe = rng.normal(size=(40, 3)), np.array([1.0, -2, 0.5])
    y, gram = rng.normal(x @ [1, 2, 3]), 2 * np.eye(3) + x.T @ x
    norm = np.sqrt(probe @ np.linalg.solve(gram, probe))
    radius = np.sqrt(2 * np.log(20) + np.log(np.linalg.det(gram) / 8)) + np.sqrt(2) * 4
    for policy, expected in [
        (
            bb.LinUCB(width="oful", ridge=2, sigma=1, norm=4),
            probe @ np.linalg.solve(gram, x.T @ y) + radius * norm,
        ),
        (bb.GLMUCB(rho=1, ridge=2), probe @ np.linalg.lstsq(x, y)[0] + np.sqrt(np.log(42)) * norm),
    ]:
        bandit = bb.Bandit(bb.linear_model(1, 3), policy, seed=0)
        bandit.learn({"arm": [0] * 40, "x": x, "reward": y})
        assert indices(bandit, {"x": probe})[0] == pytest.approx(expected, abs=0.01)


def test_greedy_uses_the_maximum_likelihood_fit_of_a_nonlinear_model():
    def curve(dose, base, top, ed50):
        return base + top * dose / (ed50 + dose)

    rng, doses = np.random.default_rng(0), np.array(DOSES)
    dose = rng.choice(DOSES, 200)
    response = rng.normal(curve(dose, 3, 5, 8), 0.5)
    bandit = bb.Bandit(emax_model(), bb.EpsilonGreedy(epsilon=0), seed=0)
    bandit.learn({"dose": dose, "response": response})
    expected = curve(doses, *curve_fit(curve, dose, response, [3, 5, 8])[0]) - 0.004 * doses
    assert inside(bandit, bb.EpsilonGreedy)[1].fitted_scores() == pytest.approx(expected, abs=0.01)


def test_greedy_on_an_estimator():
    bandit = bb.Bandit(
        bb.EstimatorModel(Ridge(), 2, {"x": 0.0}), bb.EpsilonGreedy(epsilon=0), seed=0
    )
    x = np.tile(np.linspace(-1, 1, 50), 2)
    bandit.learn({"arm": [0] * 50 + [1] * 50, "x": x, "reward": x * np.repeat([1, -1], 50)})
    assert [bandit.select({"x": value}).arm for value in (0.8, -0.8)] == [0, 1]


@pytest.mark.parametrize("seed", range(8))
def test_ids_matches_a_search_over_all_pairs(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(rng.normal(size=(5, 1)), rng.uniform(0.2, 2, (5, 1)), (5, 3000))
    best, means = scores.argmax(0), scores.mean(1)
    regret = scores.max(0).mean() - means
    information = sum(
        (best == j).mean() * (scores[:, best == j].mean(1) - means) ** 2 for j in set(best)
    )
    share = np.linspace(0, 1, 2001)[:, None, None]
    ratios = (share * regret[:, None] + (1 - share) * regret) ** 2 / (
        share * information[:, None] + (1 - share) * information
    )
    mix = optimal_mix(scores, np.full(3000, 1 / 3000))
    assert (mix @ regret) ** 2 / (mix @ information) == pytest.approx(ratios.min(), rel=1e-4)


def pricing(reward):
    with pm.Model() as model:
        price = pm.Data("price", [0.0])
        chance = pm.math.sigmoid(pm.Normal("appeal") - price / 10)
        pm.Bernoulli("sold", chance, observed=[0])
        pm.Deterministic("revenue", reward(price, chance))
    return bb.RewardModel(model, {"price": [10, 20]}, "revenue")


def test_statistics_are_of_the_reward_and_not_the_outcome():
    bandit = bb.Bandit(pricing(lambda price, chance: price * chance), bb.UCB(), seed=0)
    bandit.learn({"price": [10, 10, 20], "sold": [1, 0, 1]})
    decision = bandit.select(available=[20])
    with pytest.raises(ValueError, match="outside the support"):
        bandit.update(decision, 20)
    bandit.update(decision, 0)
    assert inside(bandit, bb.UCB)[1].means.tolist() == [5, 10]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bb.Bandit(["A", "B"]), "ThompsonSampling does not apply.*needs a reward model"),
        (lambda: bb.Bandit(["A", "B"], bb.LinUCB()), "has no features"),
        (lambda: bb.Bandit(emax_model(), bb.LinUCB()), "affine predictor"),
        (lambda: bb.Bandit(["A"], bb.Competitive(bb.UCB())), "has no hidden θ"),
        (lambda: bb.Bandit(bb.linear_model(2, 2), bb.UCBS()), "depend on the context 'x'"),
        (lambda: bb.Bandit(emax_model(), bb.WAGP()), "not one number"),
        (lambda: bb.Bandit(emax_model(), bb.UCBG()), "more than one coordinate"),
        (lambda: bb.Bandit(pricing(lambda p, c: p * c**2), bb.UCB()), "cannot be told"),
        (lambda: bb.Bandit(["A"], bb.UCB(), inference="smc"), "needs a reward model"),
        (lambda: bb.Bandit(["A"], bb.UCB()).posterior(), "has no posterior"),
        (lambda: after(bb.KLUCB(), rewards=(0.5, 3)), "outside the bernoulli family's range"),
        (lambda: bb.Bandit(pd.DataFrame({"A": [1, None]}), bb.UCBS()), "'A' in row 1"),
        (lambda: bb.Bandit(pd.DataFrame({"A": [3]}), bb.OSSB(family="bernoulli")), "outside"),
        (lambda: bb.UCB(sigma=0), "sigma"),
    ],
)
def test_pairings_that_cannot_work_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_users_policy_is_checked():
    class Lost(bb.Policy):
        def choose(self, situation, rng):
            return situation.labels[0]

    with pytest.raises(ValueError, match="must return a position"):
        bb.Bandit(["A"], Lost()).select()


def test_policies_with_no_model_do_not_import_pymc():
    code = "import sys, bayesbandits as bb; bb.Bandit([1], bb.UCB()).select()"
    code += "; bb.Bandit([1], bb.LUCB()).verdict(bb.Stop(delta=0.1)); bb.problems, bb.oracles"
    code += (
        "; bb.EXP3, bb.Whittle, bb.RAWUCB, bb.FiringUCB, bb.DoubleThompson, bb.SuccessiveHalving"
    )
    code += "; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
