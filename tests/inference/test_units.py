"""The builders' defaults, which learn the units of rewards and features from the rows."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb

MEANS = np.array([50.0, 55, 60])


@cache
def model(name, *shape, **given):
    built = getattr(bb, f"{name}_model")(3, *shape, **given)
    return bb.RewardModel(built, {"arm_index": range(3)})


def played(bandit, outcome, context=lambda z: None, rounds=150):
    rng, arms = np.random.default_rng(1), []
    for z in rng.normal(size=rounds):
        decision = bandit.select(context(z))
        bandit.update(decision, outcome(decision.arm, z, rng))
        arms.append(decision.arm)
    return arms


@pytest.mark.parametrize(("factor", "zero"), [(1e-6, 0), (1e6, 0), (1, -1e6)])
@pytest.mark.parametrize("name", ["gaussian", "linear"])
def test_the_rewards_unit_changes_no_choice(name, factor, zero):
    def arms(factor, zero):
        def outcome(arm, z, rng):
            return zero + factor * rng.normal(MEANS[arm] + 5 * z * arm, 20)

        if name == "gaussian":
            return played(bb.Bandit(model(name), seed=0), outcome)
        return played(bb.Bandit(model(name, 2), seed=0), outcome, lambda z: {"x": [1.0, z]})

    assert arms(factor, zero) == arms(1, 0)


@pytest.mark.parametrize("forgetting", [None, bb.Discount(0.999)])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_arms_far_apart_beside_their_noise(one_by_one, forgetting):
    """The truth is each arm's t interval, though one arm has nearly all the rows."""
    rng, bandit = np.random.default_rng(0), bb.Bandit(model("gaussian"), forgetting=forgetting)
    arms = np.r_[[0, 1, 2] * 10, [2] * 170]
    y = rng.normal(1000.0 * arms, 0.5)
    for rows in np.split(np.arange(200), 200 if one_by_one else 1):
        bandit.learn({"arm": arms[rows], "reward": y[rows]})
    weights, table = bandit.history()["weight"].to_numpy(), bandit.summary()
    pulls = np.bincount(arms, weights)
    means = np.bincount(arms, weights * y) / pulls
    sds = np.sqrt(weights @ (y - means[arms]) ** 2 / (pulls.sum() - 3) / pulls)
    assert (abs(table["mean"] - means) < 0.1 * sds).all()
    assert table["sd"].to_numpy() == pytest.approx(sds, rel=0.04)


def test_intervals_cover_after_a_few_rows():
    rng, hits = np.random.default_rng(0), []
    for _ in range(60):
        truth, bandit = rng.normal(300, 30, 3), bb.Bandit(model("gaussian"))
        bandit.learn({"arm": np.arange(12) % 3, "reward": rng.normal(np.tile(truth, 4), 20)})
        agent = bandit._loop.updater.agent
        levels = agent.posterior.marginals(agent.model.arms.columns, 3).cdf(truth)
        hits += list(abs(levels - 0.5) < 0.45)
    assert np.mean(hits) == pytest.approx(0.9, abs=0.07)


def test_features_in_raw_units_give_the_least_squares_fit():
    rng, n = np.random.default_rng(0), 1500
    x = np.c_[rng.normal(2020, 2, n), np.ones(n), rng.lognormal(11, 0.5, n), rng.normal(0, 1e-5, n)]
    arms, truth = np.arange(n) % 3, np.array([3.0, -5000, 2e-4, 4e5])
    y = rng.normal(x @ truth + 10 * arms, 5)
    bandit = bb.Bandit(model("linear", 4), seed=0)
    bandit.learn({"arm": arms, "x": x, "reward": y})
    draws = bandit.posterior(groups=["prior"])
    weights = draws.posterior["weights"].to_numpy()[..., 1, :].reshape(-1, 4)
    inverse = np.linalg.pinv(x[arms == 1] / x.mean(0).clip(1e-5)) / x.mean(0).clip(1e-5)[:, None]
    sds = 5 * np.linalg.norm(inverse, axis=1)
    assert (abs(weights.mean(0) - inverse @ y[arms == 1]) < 0.15 * sds).all()
    assert weights.std(0) == pytest.approx(sds, rel=0.08)
    assert draws.posterior["variance"].mean() == pytest.approx(25, rel=0.1)
    assert draws.prior["variance"].median() == pytest.approx(25, rel=0.5)
    assert bandit.diagnose().checks.loc["prior", "status"] == "ok"


def test_log_odds_in_raw_units():
    rng, n = np.random.default_rng(0), 3000
    z, arms = rng.normal(size=n), np.arange(n) % 3
    sold, tables = rng.random(n) < 1 / (1 + np.exp(2 - z * (arms - 1))), []
    for centre, unit in (0, 1), (5e4, 1e4), (0, 1e-6):
        bandit = bb.Bandit(model("logistic", 2), inference="laplace", seed=0)
        bandit.learn({"arm": arms, "x": np.c_[np.ones(n), centre + unit * z], "reward": sold})
        tables.append(bandit.summary({"x": [1, centre + unit]})[["mean", "sd"]].to_numpy())
    truth = 1 / (1 + np.exp(2 - np.array([-1, 0, 1])))
    assert (abs(tables[0][:, 0] - truth) < 3 * tables[0][:, 1]).all()
    assert np.allclose(tables[1:], tables[0], atol=1e-3)


@pytest.mark.parametrize("rate", [1e-3, 1e6])
def test_counts_of_any_size(rate):
    counts = np.random.default_rng(0).poisson(rate * MEANS * 1000 / 50)
    bandit = bb.Bandit(model("poisson"), seed=0)
    if rate < 1:  # a few events among 100,000 rows
        counts = 100 * counts + 100
        rows = {
            "reward": [1] * 3 + [0] * 3,
            "n": [*counts, *(100_000 - counts)],
            "arm": [0, 1, 2] * 2,
        }
    else:
        rows = {"reward": counts, "n": [1] * 3, "arm": [0, 1, 2]}
    bandit.learn(rows, count="n")
    exact, table = stats.gamma(counts + 1, scale=1e-5 if rate < 1 else 1), bandit.summary()
    assert (abs(table["mean"] - exact.mean()) < 0.15 * exact.std()).all()


@pytest.mark.slow
def test_what_is_given_keeps_its_meaning():
    rows = {"arm": [0, 1] * 200, "reward": np.random.default_rng(0).normal([1000, 1030] * 200, 20)}

    def summary(**given):
        bandit = bb.Bandit(model("gaussian", **given), seed=0)
        bandit.learn(rows)
        return bandit.summary()

    assert summary(noise_sd=100).loc[0, "sd"] == pytest.approx(100 / 200**0.5, rel=0.02)
    assert summary(prior_sd=40).loc[2, ["mean", "sd"]].tolist() == pytest.approx([1015, 40], abs=3)
    assert summary(prior_mean=900).loc[2, "mean"] == pytest.approx(900, abs=3)
    assert summary(prior_sd=3, noise_sd=None).loc[2, "sd"] == pytest.approx(60, rel=0.1)


def test_every_engine_works_in_the_learned_units():
    rows = {
        "arm": [0, 1, 2] * 30,
        "reward": np.random.default_rng(0).normal([*MEANS] * 30, 20) * 1e6,
    }
    bandits = [
        bb.Bandit(model("gaussian"), inference=name, seed=0) for name in ("conjugate", "smc")
    ]
    bandits.append(bb.Bandit(model("gaussian"), bb.EpsilonGreedy(epsilon=0), seed=0))
    for bandit in bandits:
        bandit.learn(rows)
    exact, sampled, _ = (bandit.summary() for bandit in bandits)
    assert (abs(sampled["mean"] - exact["mean"]) < 0.15 * exact["sd"]).all()
    assert bandits[2].select().arm == exact["mean"].idxmax()


def test_a_copy_and_a_reward_of_your_own_learn_their_units_too():
    with bb.gaussian_model(3).copy() as built:
        pm.Deterministic("profit", built["mu"][built["arm_index"]] - 7 * built["arm_index"])
    bandit = bb.Bandit(bb.RewardModel(built, {"arm_index": [2, 0]}, "profit"), seed=0)
    bandit.learn({"arm_index": [0, 2, 0, 2] * 50, "reward": [49, 59, 51, 61] * 50})
    assert bandit.summary()["mean"].tolist() == pytest.approx([46, 50], abs=0.05)
    assert bandit.select().arm == 0


def test_a_refused_row_names_the_users_value_and_leaves_no_trace():
    bandit = bb.Bandit(model("poisson"), seed=0)
    bandit.learn({"arm": [0, 1, 2] * 9, "reward": [500] * 27})
    before = bandit.summary()
    with pytest.raises(ValueError, match="-3"):
        bandit.update(bandit.select(), -3)
    assert bandit.summary().equals(before)


@pytest.mark.parametrize(
    "policy",
    [
        bb.UCB(),
        bb.GaussianThompson(),
        bb.MOSS(horizon=150),
        bb.KLUCB(family="gaussian"),
        bb.RAWUCB(),
        bb.LUCB(),
    ],
    ids=repr,
)
def test_a_policy_with_no_sigma_follows_the_unit(policy):
    def arms(factor):
        bandit = bb.Bandit([0, 1, 2], policy, seed=0)
        return played(bandit, lambda arm, z, rng: factor * rng.normal(40 + 15 * arm, 20))

    assert arms(1) == arms(1e6)
    assert 1 < arms(1).count(0) < arms(1).count(2)


@pytest.mark.parametrize("policy", [bb.LinUCB(), bb.LinUCB(width="oful"), bb.GLMUCB()], ids=repr)
def test_a_linear_policy_with_no_width_tries_every_arm(policy):
    bandit = bb.Bandit(model("linear", 2), policy, seed=0)
    arms = played(bandit, lambda a, z, rng: rng.normal(400 + 200 * a, 100), lambda z: {"x": [1, z]})
    assert np.bincount(arms[-50:]).argmax() == 2


def test_rewards_from_0_to_1_keep_ucb1():
    def arms(**given):
        bandit = bb.Bandit([0, 1, 2], bb.UCB(**given), seed=0)
        return played(bandit, lambda arm, z, rng: rng.random() * (arm + 1) / 3)

    assert arms() == arms(sigma=0.5) != arms(sigma=0.2)


def test_an_estimated_noise_follows_forgetting_and_bulk_rows():
    rng, y = np.random.default_rng(0), np.empty(0)
    bandit = bb.Bandit(["A"], bb.GaussianThompson(), forgetting=bb.Window(50), seed=0)
    bandit.learn({"arm": ["A"] * 40, "reward": rng.normal(0, 1000, 40)})
    for y in rng.normal(7, 3, (2, 50)):
        for value in y:
            bandit.update(bandit.select(), value)
    assert bandit._loop.updater.agent.tally.noise_sds()[0] == pytest.approx(y.std(ddof=1), rel=0.05)


def test_a_changed_model_must_be_given_its_priors():
    with bb.gaussian_model(2) as extended:
        pm.Bernoulli("complaint", pm.Beta("risk", 1, 1), observed=[0])
        pm.Deterministic("mean", extended["mu"][extended["arm_index"]])
    fixed = bb.RewardModel(pm.do(bb.gaussian_model(2), {"variance": 400.0}), {"arm_index": [0, 1]})
    for changed in bb.RewardModel(extended, {"arm_index": [0, 1]}, "mean"), fixed:
        with pytest.raises(bb.ModelError, match="Give the builder a value"):
            bb.Bandit(changed)


def test_a_given_prior_sd_holds_while_the_noise_changes():
    bandit, rng = bb.Bandit(model("gaussian", prior_mean=100, prior_sd=5)), np.random.default_rng(0)
    for y in rng.normal(100, np.repeat([1, 4], [64, 60])):
        bandit.learn({"arm": [0], "reward": [y]})
    assert bandit.summary().loc[2, "sd"] == pytest.approx(5, rel=0.1)
