"""Information gain, against closed forms and grids."""

from collections import Counter
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import entr, expit

import bayesbandits as bb
from bayesbandits.choice.pending import awaiting, pending_rows
from tests.inference.test_kalman import network
from tests.support import index

XS = np.linspace(-1, 2, 7)
LEVELS = (np.arange(100) + 0.5) / 100
NORMALS = stats.norm.ppf(LEVELS)


def start(model, about=None, draws=4000, **settings):
    return bb.Bandit(model, bb.InformationGain(about, draws=draws), seed=0, **settings)


def gains(bandit, context=None):
    loop = bandit._loop
    situation = awaiting(loop.offer.situation(context, None), pending_rows(loop.history, None))
    return loop.updater.agent.policy._scores(situation, None, 1)[0]


def assert_close(found, truth):
    """A variance from 4,000 draws has a standard error of 2.2%, and a gain goes as one or two."""
    np.testing.assert_allclose(found, truth, rtol=0.1, atol=0.06 * truth.max())


def on_a_grid(chances):
    """Return the gain about both of two parameters, the first and the second.

    `chances` runs over equally likely values of each, then over the arms and the outcomes.
    """
    before = entr(chances.mean((0, 1))).sum(-1)
    given = chances, chances.mean(1)[None], chances.mean(0)[None]
    return [before - entr(own).sum(-1).mean((0, 1)) for own in given]


@cache
def quadratic(spread=1.0, region=False):
    with pm.Model() as model:
        x = pm.Data("x", [0.0])
        a, b, c = (pm.Normal(name, 0, spread) for name in "abc")
        pm.Deterministic("at_one", a + b + c)
        pm.Normal("y", pm.Deterministic("mean", a + b * x + c * x**2), observed=[0.0])
    return bb.RewardModel(model, {"x": bb.Interval(-1, 2) if region else XS})


def linear_gain(spread, played, named):
    """The named rows of weights lose this much entropy."""
    before = np.eye(3) / spread**2 + (rows := np.vander(played, 3, True)).T @ rows
    named = np.array(named, float)

    def entropy(precision):
        return np.linalg.slogdet(named @ np.linalg.solve(precision, named.T))[1] / 2

    return np.array(
        [entropy(before) - entropy(before + np.outer(r, r)) for r in np.vander(XS, 3, True)]
    )


@pytest.mark.sweep("b-named1-1.0", "about2-named2-1.0")
@pytest.mark.parametrize("spread", [1.0, 1000.0])
@pytest.mark.parametrize(
    ("about", "named"),
    [(None, np.eye(3)), ("b", [[0, 1, 0]]), (["b", "c"], np.eye(3)[1:])],
)
def test_a_linear_design_has_its_closed_form_with_and_without_pending_rows(spread, about, named):
    bandit = start(quadratic(spread), about)
    assert_close(gains(bandit), linear_gain(spread, np.empty(0), named))
    played = [decision.arm for decision in bandit.select_many(4)]
    assert_close(gains(bandit), linear_gain(spread, played, named))


def test_a_deterministic_may_be_named():
    assert_close(gains(start(quadratic(), "at_one")), linear_gain(1, np.empty(0), [[1, 1, 1]]))


def test_many_named_numbers_are_told_from_a_larger_nuisance():
    design = np.random.default_rng(0).normal(size=(6, 20)) / 4
    noises = np.array([0, 0.5, 1, 2, 5, 30])
    with pm.Model() as model:
        arm = index()
        mean = pm.math.constant(design)[arm] @ pm.Normal("w", shape=20)
        pm.Normal("y", mean + pm.math.constant(noises)[arm] * pm.Normal("u"), observed=[0.0])
    found = gains(start(bb.RewardModel(model, {"arm": range(6)}), "w"))
    assert_close(found, np.log1p((design**2).sum(1) / (1 + noises**2)) / 2)


def curve(law, arms=XS):
    with pm.Model() as model:
        law(pm.Data("x", [0.0]), pm.Normal("u"), pm.Normal("v"))
    return bb.RewardModel(model, {"x": arms})


def threshold(x, u, v):
    chance = 0.5 + 0.48 * pm.math.sigmoid(pm.math.exp(0.7 + 0.6 * v) * (x - u))
    pm.Bernoulli("y", pm.Deterministic("chance", chance), observed=[0])


def threshold_chances(x, u, v):
    chance = 0.5 + 0.48 * expit(np.exp(0.7 + 0.6 * v) * (x - u))
    return np.concatenate([chance, 1 - chance], -1)


def censored_chances(x, u, v):
    edges = np.append(np.linspace(-9, 1, 60), np.inf)
    return np.diff(stats.norm.cdf(edges, u * x + v), prepend=0)


def two_outcomes(x, u, v):
    first = pm.Bernoulli("y", logit_p=2 * u * x, observed=[0])
    pm.Binomial("z", 2, logit_p=2 * v + first, observed=[0])
    pm.Deterministic("worth", u * x)


def two_outcome_chances(x, u, v):
    first = [stats.bernoulli.pmf(y, expit(2 * u * x)) for y in (0, 1)]
    return np.concatenate(
        [first[y] * stats.binom.pmf(range(3), 2, expit(2 * v + y)) for y in (0, 1)], -1
    )


LAWS = {
    "binary": (threshold, threshold_chances),
    "counts": (
        lambda x, u, v: pm.Poisson("y", pm.math.exp(1 + x + 0.3 * u * x + 0.2 * v), observed=[0]),
        lambda x, u, v: stats.poisson.pmf(range(150), np.exp(1 + x + 0.3 * u * x + 0.2 * v)),
    ),
    "rare counts": (
        lambda x, u, v: pm.Poisson("y", pm.math.exp(0.3 * u * x + 0.3 * v - 12), observed=[0]),
        lambda x, u, v: stats.poisson.pmf(range(3), np.exp(0.3 * u * x + 0.3 * v - 12)),
    ),
    "heteroscedastic": (
        lambda x, u, v: pm.Normal("y", u * (2 - x) / 3, pm.math.exp(0.3 * v * x), observed=[0.0]),
        lambda x, u, v: np.diff(
            stats.norm.cdf(np.sinh(np.linspace(-4, 4, 120)), u * (2 - x) / 3, np.exp(0.3 * v * x))
        ),
    ),
    "censored": (
        lambda x, u, v: pm.Censored("y", pm.Normal.dist(u * x + v), None, 1, observed=[0.0]),
        censored_chances,
    ),
}


@pytest.mark.sweep("binary")
@pytest.mark.parametrize("name", LAWS)
def test_any_likelihood_matches_a_grid(name):
    law, chances = LAWS[name]
    model, points = curve(law), stats.norm.ppf((np.arange(60) + 0.5) / 60)
    truths = on_a_grid(chances(XS[:, None], points[:, None, None, None], points[:, None, None]))
    for about, truth in zip([None, "u", "v"], truths, strict=True):
        np.testing.assert_allclose(
            gains(start(model, about)), truth, rtol=0.15, atol=0.03 * truths[0].max()
        )


def test_an_outcome_may_read_another():
    with pm.Model() as model:
        two_outcomes(pm.Data("x", [0.0]), pm.Normal("u"), pm.Normal("v"))
    model = bb.RewardModel(model, {"x": XS}, "worth")
    chances = two_outcome_chances(XS[:, None], NORMALS[:, None, None, None], NORMALS[:, None, None])
    for about, truth in zip([None, "u"], on_a_grid(chances), strict=False):
        assert_close(gains(start(model, about)), truth)


def test_a_discrete_variable_picks_the_arm_where_two_theories_differ():
    with pm.Model() as model:
        arm, theory = index(), pm.Bernoulli("theory", 0.5)
        means = pm.math.stack([5 * pm.Normal("nuisance"), 1.0 * theory, 0.5 * theory])
        pm.Normal("y", means[arm], observed=[0.0])
    model = bb.RewardModel(model, {"arm": range(3)})
    assert [start(model, about, 1000).select().arm for about in (None, "theory")] == [0, 1]


def test_a_pending_trial_is_averaged_over_its_outcomes():
    bandit = start(curve(threshold), "u")
    played = [decision.arm for decision in bandit.select_many(2)]
    u, v = NORMALS[:, None, None, None], NORMALS[:, None, None]
    first, second = (threshold_chances(np.array([[x]]), u, v) for x in played)
    pending = (first[..., None] * second[..., None, :]).reshape(100, 100, 1, 4)
    joint = pending[..., None] * threshold_chances(XS[:, None], u, v)[..., None, :]
    truth = on_a_grid(joint.reshape(100, 100, 7, 8))[1] - on_a_grid(pending)[1]
    # Only eight sets of outcomes are imagined.
    np.testing.assert_allclose(gains(bandit), truth, atol=0.2 * truth.max())


def test_a_batch_in_a_region_is_near_the_d_optimal_design():
    """One step at a time, the closed form picks 2, then -1, and then 0.5."""
    played = [d.arm for d in start(quadratic(1000.0, True), draws=200).select_many(3)]
    assert np.sort(played) == pytest.approx([-1, 0.5, 2], abs=0.3)


@pytest.mark.parametrize("engine", ["gaussian", "kalman", "smc", "laplace", "importance"])
def test_each_engine_gives_the_closed_form(engine):
    bandit = start(quadratic(), "b", inference=engine)
    bandit.learn({"x": [1.0, 2.0], "y": [0.5, 1.0]})
    played = [1, 2, bandit.select().arm]
    truth = linear_gain(1, played, [[0, 1, 0]])
    np.testing.assert_allclose(gains(bandit), truth, atol=0.2 * truth.max())


def test_an_engine_with_few_draws_still_averages_over_a_nuisance():
    model = curve(lambda x, u, v: pm.Normal("y", u * x + v, 0.1, observed=[0.0]))
    found = gains(start(model, "u", 1000, inference=bb.Bootstrap(replicates=200)))
    # With 200 draws, a variance has a standard error of 10%.
    np.testing.assert_allclose(found, np.log1p(XS**2 / 1.01) / 2, rtol=0.25, atol=0.04)


def test_a_box_is_searched_for_the_point_that_leaves_the_nuisance_out():
    with pm.Model() as model:
        logit = pm.Normal("u") * pm.Data("x", [0.0]) + pm.Normal("v") * pm.Data("z", [0.0])
        pm.Bernoulli("y", logit_p=logit, observed=[0])
    model = bb.RewardModel(model, {"x": bb.Interval(-1, 2), "z": bb.Interval(-1, 3)})
    assert start(model, "u", 1000).select().inputs == pytest.approx({"x": 2, "z": 0}, abs=0.25)


@pytest.mark.slow
def test_a_network_seeks_the_arm_that_it_has_not_seen():
    bandit, context = start(network("learned"), draws=200), {"x": [0.5, 0, -1]}
    bandit.learn({"arm": [0] * 8, "x": [context["x"]] * 8, "y": np.linspace(0, 1, 8)})
    assert [decision.arm for decision in bandit.select_many([context] * 2)] == [1, 1]
    with pytest.raises(bb.ModelError, match="names a network's weights"):
        start(network("learned"), "level").select(context)


def test_pending_rows_count_in_their_own_contexts():
    bandit = start(bb.linear_model(["A", "B"], n_features=2), draws=1000)
    bandit.learn({"arm": ["A", "B"] * 20, "x": [[0, 0]] * 40, "reward": [0, 0, 1, 1] * 10})
    arms = [d.arm for d in bandit.select_many([{"x": x} for x in [[9, 0], [0, 9]] * 2])]
    assert arms[0] != arms[2]
    assert arms[1] != arms[3]


@pytest.mark.parametrize(
    "settings",
    [{}, {"delay": bb.Delay(rounds=50)}, {"expiry": bb.Expiry(outcome=0, rounds=50)}],
)
def test_a_batch_is_shared_among_equal_arms(settings):
    bandit = start(bb.bernoulli_model(3), draws=1000, **settings)
    counts = Counter(decision.arm for decision in bandit.select_many(18))
    assert sorted(counts.values()) == pytest.approx([6, 6, 6], abs=1)


def test_floors_and_propensities_are_those_of_the_choice():
    bandit = start(quadratic(), "b", 200, floor=0.05, propensities=True)
    for _ in range(6):
        chances, decision = bandit.probabilities(), bandit.select()
        assert sorted(chances) == pytest.approx([0.05] * 6 + [0.7])
        assert decision.propensity == chances[decision.arm]


@pytest.mark.parametrize("region", [False, True])
def test_it_goes_as_far_as_is_safe(region):
    safe = bb.Constraint("mean", at_most=2.4, chance=0.9)
    chosen = start(quadratic(region=region), draws=200, constraints=[safe]).select(
        available=None if region else XS[1:]
    )
    # The limit is where 1 + x² + x⁴ = (2.4 / 1.28)², on either side.
    assert abs(chosen.arm) == pytest.approx(1.078 if region else 1, abs=0.01)


def test_a_file_and_a_journal_keep_the_pending_rows(tmp_path):
    bandit = start(quadratic(), ("b", "c"), 200, journal=tmp_path / "journal.db")
    bandit.update(bandit.select_many(3)[0], 1.0)
    bandit.save(tmp_path / "saved")
    loaded = bb.Bandit.load(tmp_path / "saved", quadratic())
    worker = start(quadratic(), ("b", "c"), 200, journal=tmp_path / "journal.db")
    for other in loaded, worker:
        other.probabilities()
        np.testing.assert_allclose(gains(other), gains(bandit), atol=1e-9)


def logp_only(x, u, v):
    pm.CustomDist("y", u * x, logp=lambda y, mean: -abs(y - mean), observed=[0.0])
    pm.Deterministic("worth", u * x)


def model_of(law):
    with pm.Model() as model:
        law(pm.Data("x", [0.0]), pm.Normal("u"), None)
    return bb.RewardModel(model, {"x": XS}, "worth")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: start(quadratic(), "d"), "'d' in about is not in the model.*'a', 'b', 'c'"),
        (lambda: start(quadratic(), "mean"), "'mean' in about has a value for each row"),
        (lambda: bb.InformationGain([]), "a name or a list"),
        (lambda: start(["A", "B"]), "needs a PyMC model"),
        (lambda: start(network("learned"), "w0", 200), "pass draws=1500"),
        (lambda: start(model_of(logp_only)).select(), "only a logp"),
        (
            lambda: start(quadratic(), constraints=[bb.Budget("x", 9, horizon=9)]),
            "Budget.* needs ThompsonSampling",
        ),
    ],
)
def test_what_cannot_apply_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
