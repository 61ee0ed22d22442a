"""Data that would break a plain particle filter."""

import copy
import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.inference.particles.proposal import Proposal
from bayesbandits.inference.particles.scoring import RowScorer
from tests.support import (
    DOSES,
    assert_moments,
    draws_of,
    emax_model,
    feed,
    held,
    index,
    live_moments,
    quadrature,
)


def one_parameter(prior, likelihood, seed=0):
    with pm.Model() as model:
        likelihood(prior() * pm.Data("gain", [1.0]))
    return bb.Bandit(bb.RewardModel(model, {"gain": [1]}), inference="smc", seed=seed)


def assert_diverse(bandit):
    assert np.unique(held(bandit)._points).size > 0.7 * held(bandit)._points.size


@pytest.mark.sweep("40.0-*", "0.3-*")
@pytest.mark.parametrize(("value", "noise"), [(40.0, 1.0), (0.3, 1e-6), (-500.0, 1.0)])
def test_a_surprising_row(value, noise):
    bandit = one_parameter(
        lambda: pm.Normal("x"), lambda m: pm.Normal("y", m, noise, observed=[0.0])
    )
    bandit.update(bandit.select(), value)
    precision = 1 + noise**-2
    assert_diverse(bandit)
    assert_moments(draws_of(bandit, "x"), value / noise**2 / precision, precision**-0.5)


def test_a_huge_batch():
    bandit = bb.Bandit(bb.bernoulli_model(2), inference="smc", seed=0)
    bandit.learn({"arm": [0, 0], "reward": [1, 0], "n": [3 * 10**6, 10**9]}, count="n")
    truth = stats.beta([3e6 + 1, 1], [1e9 + 1, 1])
    assert_moments(draws_of(bandit, "p"), truth.mean(), truth.std())


@pytest.mark.sweep("rows")
@pytest.mark.parametrize("how", ["rows", "batch", "sorted"])
def test_a_likelihood_with_hard_edges(how):
    y = np.random.default_rng(0).uniform(0.7, 1.7, 300)
    bandit = one_parameter(
        lambda: pm.Normal("x", 0, 3), lambda m: pm.Uniform("y", m, m + 1, observed=[0.5])
    )
    feed(bandit, {"gain": np.ones(300), "y": y}, how)
    truth = stats.uniform(y.max() - 1, y.min() - y.max() + 1)
    assert_diverse(bandit)
    assert_moments(draws_of(bandit, "x"), truth.mean(), truth.std())


def test_a_row_that_rules_out_every_particle():
    bandit = one_parameter(
        lambda: pm.Uniform("x", 0, 10), lambda m: pm.Uniform("y", 0, m, observed=[0.5])
    )
    bandit.learn({"gain": np.ones(200), "y": np.linspace(0, 1, 200)})
    bandit.update(bandit.select(), 6.0)
    truth = stats.pareto(200, scale=6)
    assert_moments(draws_of(bandit, "x"), truth.mean(), truth.std())


def test_contradictory_rows_change_nothing():
    bandit = one_parameter(
        lambda: pm.Normal("x", 0, 3), lambda m: pm.Uniform("y", m, m + 1, observed=[0.5])
    )
    bandit.update(bandit.select(), 0.0)
    decision = bandit.select()
    twin = copy.deepcopy(bandit)
    with pytest.raises(ValueError, match="can explain this 'y' along with the other data"):
        bandit.update(decision, 2.0)
    for each in (bandit, twin):
        each.learn({"gain": [1], "y": [0.9]})
    assert bandit.summary().equals(twin.summary())


def test_both_modes_survive():
    bandit = one_parameter(
        lambda: pm.Normal("x", 0.3, 1), lambda m: pm.Normal("y", m**2, 0.5, observed=[0.0])
    )
    y = np.random.default_rng(0).normal(2, 0.5, 400)
    feed(bandit, {"gain": np.ones(400), "y": y}, "rows")
    truth = quadrature(
        lambda x: stats.norm.logpdf(x, 0.3) - 400 * (y.mean() - x**2) ** 2 / 0.5, (-3, 3, 20_000)
    )
    assert_moments(draws_of(bandit, "x")[:, None], *truth)
    assert abs(live_moments(bandit, "x")[0] - truth[0]) < 4.5 * truth[1] / np.sqrt(400)


def test_repeated_rows_are_grouped():
    bandit, rng = bb.Bandit(emax_model(noise=None), seed=0), np.random.default_rng(0)
    feed(bandit, {"dose": rng.choice(DOSES, 500), "response": rng.normal(size=500)}, "rows")
    (batch,) = held(bandit).evidence.batches()
    assert len(batch) == 2 * len(DOSES)
    assert batch.weights.sum() == pytest.approx(500)


def test_stuck_particles_warn_and_can_stop_the_update(monkeypatch):
    bandit = bb.Bandit(emax_model(), inference="smc", seed=0)
    monkeypatch.setattr(
        "bayesbandits.inference.particles.target.Target.gain", lambda _, a, b: a.base - np.inf
    )
    monkeypatch.setattr("bayesbandits.inference.particles.mixing.Mixer.budget", 20)
    table, before = {"dose": [10] * 5, "response": [3.0] * 5}, bandit.probabilities()
    with warnings.catch_warnings(action="error"), pytest.raises(bb.InferenceWarning):
        bandit.learn(table)
    assert bandit.probabilities().equals(before)
    with pytest.warns(bb.InferenceWarning, match="'base'") as caught:
        bandit.learn(table)
    assert caught[0].filename == __file__


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the particles could not move")
def test_rates_that_round_to_one_keep_their_mass():
    wins = np.array([5, 5, 5, 5, 5, 5, 0, 0, 5, 4])
    with pm.Model() as model:
        mean, weight = pm.Beta("mean", 1, 1), pm.Exponential("weight", 1)
        p = pm.Beta("p", mean * weight, (1 - mean) * weight, shape=10)
        pm.Binomial("y", 5, p[index()], observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(10)}), inference="smc", seed=1)
    assert abs(live_moments(bandit, "weight")[0] - 1) < 4.5 / np.sqrt(1024)
    bandit.learn({"arm": range(10), "y": wins})

    def logp(m, w):
        return -w + sum(stats.betabinom.logpmf(y, 5, m * w, (1 - m) * w) for y in wins)

    draws = np.column_stack([draws_of(bandit, name) for name in ("mean", "weight")])
    assert_moments(draws, *quadrature(logp, (0, 1, 200), (0, 8, 800)), ess=1000)


def test_a_row_far_beyond_the_priors_draws():
    bandit = one_parameter(
        lambda: pm.Poisson("x", 20), lambda n: pm.Binomial("y", n, 0.5, observed=[0])
    )
    bandit.learn({"gain": [1], "y": [45]})
    assert_moments(draws_of(bandit, "x"), 55, np.sqrt(10))
    bandit = one_parameter(
        lambda: pm.Exponential("x", 1), lambda m: pm.Uniform("y", m - 30, m, observed=[0.0])
    )
    bandit.update(bandit.select(), 25.0)
    assert_moments(draws_of(bandit, "x"), 26, 1)


def test_a_policy_cannot_spoil_the_rewards_that_are_kept():
    class Bonus(bb.Policy):
        needs = ("posterior",)

        def choose(self, situation, rng):
            scores = situation.draw_scores()
            scores += 1
            return 0

    with pytest.raises(ValueError, match="read-only"):
        bb.Bandit(
            bb.gaussian_model(2, prior_mean=0, prior_sd=1, noise_sd=1),
            Bonus(),
            inference="smc",
            seed=0,
        ).select()


@pytest.mark.parametrize("count", [2, 3, 6])
def test_the_proposal_has_the_density_that_it_claims(count):
    rng = np.random.default_rng(count)
    shuffle = rng.permutation(count)

    def bent(size):
        points = rng.normal(size=(count, size))
        points[1] += points[0] ** 2
        return points[shuffle]

    # Weighing its draws by a known density over the claimed one must give that density's moments.
    proposal = Proposal.fit(bent(500), np.ones(500), rng)
    drawn = proposal.draw(100_000, rng)
    straight = drawn[shuffle.argsort()]
    straight[1] -= straight[0] ** 2
    log_weights = stats.norm.logpdf(straight).sum(0) - proposal.logp(drawn)
    assert np.exp(log_weights).mean() == pytest.approx(1, abs=0.02), "it does not sum to 1"
    weights = np.exp(log_weights - log_weights.max())
    ess = weights.sum() ** 2 / (weights**2).sum()
    assert ess > 50_000, "it did not follow the bend"
    kept = rng.choice(len(weights), 100_000, p=weights / weights.sum())
    assert_moments(straight.T[kept], 0, 1, 1 / (1 / ess + 1 / 100_000))


def test_kept_scores_are_the_likelihoods():
    with pm.Model() as model:
        dose, slope, noise = pm.Data("dose", [1.0]), pm.Normal("slope"), pm.Normal("noise", 9)
        pm.Normal("size", pm.Deterministic("mean", slope * dose), noise - dose, observed=[0.0])
        pm.Poisson("count", pm.math.exp(slope * dose / 9), observed=[0])
    program = bb.RewardModel(model, {"dose": [1, 2, 8]}, reward="mean")._model
    slope, noise = np.array([-1.0, 0.5, 2]), np.array([7.0, 9, 11])
    score, rng = RowScorer(program, [slope, noise]), np.random.default_rng(0)
    for dose in [1.0, 2.0, 8.0] * 10:  # the last gives one particle a negative sd
        row = {"dose": dose, "size": rng.normal(), "count": int(rng.integers(2))}
        normal = stats.norm.logpdf(row["size"], slope * dose, noise - dose)
        np.testing.assert_allclose(score("size", row), np.nan_to_num(normal, nan=-np.inf), 1e-7)
        poisson = stats.poisson.logpmf(row["count"], np.exp(slope * dose / 9))
        np.testing.assert_allclose(score("count", row), poisson, 1e-7)
    assert sorted(map(len, score._kept.values())) == [0, 1, 1, 1, 1, 1, 1, 3, 3]


def long_shot(kind):
    """Return a model, a bandit with 256 particles, and the exact chance of its second arm."""
    with pm.Model() as model:
        arm = index()
        if kind == "discrete":
            level = pm.Poisson("level", 4)
            truth = stats.poisson.pmf(np.arange(60), 4) * stats.norm.pdf(5, np.arange(60), 3)
            bar, chance = 9.5, truth[10:].sum() / truth.sum()
        else:
            level = pm.Normal("levels", shape=41).sum()
            mean, sd = 5 * 41 / 50, (41 * 9 / 50) ** 0.5
            bar, chance = mean + 2.9 * sd, stats.norm.sf(2.9)
        pm.Normal("y", level + 0 * arm, 3, observed=[0.0])
        pm.Deterministic("gain", pm.math.where(arm, level, bar))
    rewards = bb.RewardModel(model, {"arm": [0, 1]}, "gain")
    bandit = bb.Bandit(rewards, inference=bb.SMC(particles=256), seed=0)
    bandit.learn({"arm": [0], "y": [5.0]})
    assert chance < 0.6 / 256
    return rewards, bandit, chance


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["discrete", "large"])
def test_an_arm_below_one_particle_gets_its_share_of_the_decisions(kind):
    (_, bandit, chance), count = long_shot(kind), 40_000
    before = bandit.summary()
    plays = sum(decision.arm for decision in bandit.select_many(count))
    # A particle serves several decisions, or lasts several moves, which widens a Poisson's spread.
    assert abs(plays - count * chance) < 4 * np.sqrt(3 * count * chance)
    assert bandit.summary().equals(before)


def test_worn_particles_are_saved_whole_and_the_next_row_renews_them(tmp_path):
    model, bandit, _ = long_shot("discrete")
    decision = bandit.select_many(700)[0]
    bandit.save(tmp_path / "worn")
    twin = bb.Bandit.load(tmp_path / "worn", model)
    assert [bandit.engine.draw() for _ in range(300)] == [twin.engine.draw() for _ in range(300)]
    bandit.update(decision, 30.0)
    levels = np.arange(80)
    truth = stats.poisson.pmf(levels, 4) * stats.norm.pdf([[5], [30]], levels, 3).prod(0)
    truth /= truth.sum()
    played = np.array([bandit.engine.draw()[0] for _ in range(200)])
    assert_moments(played, truth @ levels, np.sqrt(truth @ (levels - truth @ levels) ** 2), 60)


def test_a_shift_leaves_no_gap_at_an_edge():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("ordered", pm.math.switch(x[1] > x[0], 0, -np.inf))
        pm.Normal("y", (x[1] - x[0]) * pm.Data("gain", [1.0]), 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"gain": [1]}), inference="smc", seed=0)
    bandit.learn({"gain": np.ones(100), "y": np.zeros(100)})
    bandit.learn({"gain": np.ones(5), "y": np.full(5, 3.0)})
    sd = 105.5**-0.5
    truth = stats.truncnorm(-15 * sd, np.inf, 15 * sd**2, sd)
    draws = bandit.predict(draws=400).values.ravel()
    assert stats.kstest(draws, truth.cdf).pvalue > 0.001
    assert draws.min() < truth.ppf(0.02)


def test_a_shift_keeps_a_small_mode_that_moves_the_other_way():
    bandit = one_parameter(
        lambda: pm.Normal("x", 0.8, 1), lambda m: pm.Normal("y", m**2, 1, observed=[0.0])
    )
    y = np.r_[np.full(100, 2.0), np.full(30, 4.0)]
    for part in np.split(y, range(100, 130, 5)):
        bandit.learn({"gain": np.ones(len(part)), "y": part})
    mean, sd = quadrature(
        lambda x: stats.norm.logpdf(x, 0.8) - 130 * (y.mean() - x**2) ** 2 / 2, (-3, 3, 20_000)
    )
    assert abs(live_moments(bandit, "x")[0] - mean) < 4.5 * sd / np.sqrt(500)
