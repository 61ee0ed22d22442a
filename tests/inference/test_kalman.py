"""The Kalman filter: exact where the mean is affine, and useful and calibrated on networks."""

from functools import cache
from itertools import pairwise

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandits as bb
from bayesbandits.choice.chances import Chance
from bayesbandits.inference.rewards import sample
from tests.problems import regression
from tests.support import assert_moments, draws_of, index, quadrature

TWO = {"arm": [0, 1]}


def layers(widths=(3, 50), activation=pm.math.tanh):
    """Return the output of a network for two arms. The default has 302 weights."""
    units = pm.Data("x", np.zeros((1, widths[0])))
    for layer, shape in enumerate(pairwise(widths)):
        weights = pm.Normal(f"w{layer}", 0, shape[0] ** -0.5, shape=shape)
        units = activation(units @ weights + pm.Normal(f"b{layer}", shape=shape[1]))
    arm, last = index(), pm.Normal("last", 0, 3 * widths[-1] ** -0.5, shape=(2, widths[-1]))
    return (last[arm] * units).sum(1) + pm.Normal("level", shape=2)[arm]


OUTCOMES = {
    "fixed": lambda f: pm.Normal("y", f, 0.3, observed=[0.0]),
    "learned": lambda f: pm.Normal("y", f, pm.HalfNormal("sd", 2), observed=[0.0]),
    "bernoulli": lambda f: pm.Bernoulli("y", logit_p=f, observed=[0]),
    "poisson": lambda f: pm.Poisson("y", pm.math.exp(f), observed=[0]),
}
SHAPES = {
    "tanh": {},
    "deep relu": {"widths": (3, 16, 16), "activation": lambda a: pm.math.maximum(a, 0)},
}


@cache
def network(outcome="fixed", shape="tanh"):
    with pm.Model() as model:
        OUTCOMES[outcome](layers(**SHAPES[shape]))
    return bb.RewardModel(model, TWO)


def saddle(n, outcome="fixed", seed=0):
    """Return rows whose predictor no line can follow, and their true means."""
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(2, size=n), rng.uniform(-1.5, 1.5, (n, 3))
    f = (2 * arm - 1) * x[:, 0] * x[:, 1]
    if outcome == "bernoulli":
        y = rng.random(n) < (f := expit(2 * f))
    else:
        y = rng.poisson(f := np.exp(f)) if outcome == "poisson" else rng.normal(f, 0.3)
    return {"arm": arm, "x": x, "y": y}, f


def means(bandit, table):
    columns = {"arm": table["arm"], "x": table["x"]}
    return bandit.engine.draw_rewards(columns, len(table["x"]), scale=0)


def taught(rows=60, **settings):
    bandit = bb.Bandit(network(), seed=0, **settings)
    bandit.learn(saddle(rows)[0])
    return bandit


def test_an_affine_mean_gives_the_closed_form():
    rng = np.random.default_rng(0)
    x, y, counts = rng.normal(size=(75, 6)), rng.normal(size=75), rng.integers(1, 4, 75)
    y[40] = 500  # only a network's steps are shortened
    prior = 1 + np.eye(6)
    with pm.Model() as model:
        w = pm.MvNormal("w", np.ones(6), prior)
        pm.Normal("y", pm.Data("x", np.zeros((1, 6))) @ w, 0.5, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": np.eye(6)}), inference="kalman", seed=0)
    bandit.learn({"x": x, "y": y, "n": counts}, count="n")
    mean, covariance = regression(x.repeat(counts, 0), y.repeat(counts), np.ones(6), prior, 0.5)
    z, colour = bandit.engine._belief.weights.gaussian, np.linalg.cholesky(prior)
    root = colour @ z.spread(np.eye(6)).T
    np.testing.assert_allclose(1 + colour @ z.mean, mean, 1e-9)
    np.testing.assert_allclose(root @ root.T, covariance, 1e-8)
    draws = np.array([bandit.engine.draw_rewards({"x": np.eye(6)}, 6) for _ in range(2000)])
    assert_moments(draws, mean, np.sqrt(np.diag(covariance)), 2000)
    looks, _ = sample(bandit.engine, {"x": np.eye(6) + 1}, 6, rng)
    sums = (np.eye(6) + 1) @ covariance @ (np.eye(6) + 1)
    assert_moments(looks, mean + mean.sum(), np.sqrt(np.diag(sums)), 4000)


@pytest.mark.parametrize("outcome", ["bernoulli", "poisson", "learned"])
def test_links_and_noises_come_near_quadrature(outcome):
    rng = np.random.default_rng(1)
    y, logp = {
        "bernoulli": (rng.random(150) < 0.7, lambda y, f, _: stats.bernoulli.logpmf(y, expit(f))),
        "poisson": (rng.poisson(2, 150), lambda y, f, _: stats.poisson.logpmf(y, np.exp(f))),
        "learned": (rng.normal(0.7, 1.5, 150), stats.norm.logpdf),
    }[outcome]
    with pm.Model() as model:
        OUTCOMES[outcome](pm.Normal("f", shape=2)[index()])
    bandit = bb.Bandit(bb.RewardModel(model, TWO), inference="kalman", seed=0)
    bandit.learn({"arm": np.zeros(150, int), "y": y})
    mean, sd = quadrature(
        lambda f, sd: sum(logp(each, f, sd) for each in y) - f**2 / 2 - sd**2 / 8,
        (-1, 2.5, 120),
        (0.8, 2.4, 60),
    )
    found = [
        draws_of(bandit, "f")[:, 0],
        *([draws_of(bandit, "sd")] if outcome == "learned" else []),
    ]
    for draws, own_mean, own_sd in zip(found, mean, sd, strict=False):
        assert abs(draws.mean() - own_mean) < 0.25 * own_sd
        assert draws.std() == pytest.approx(own_sd, rel=0.15)


@pytest.mark.sweep("fixed-tanh")
@pytest.mark.parametrize(
    ("outcome", "shape"), [*((outcome, "tanh") for outcome in OUTCOMES), ("fixed", "deep relu")]
)
def test_a_network_learns_what_no_line_can(outcome, shape):
    bandit = bb.Bandit(network(outcome, shape), seed=0)
    assert bandit.engine.name == "kalman"
    bandit.learn(saddle(1200 if outcome in ("bernoulli", "learned") else 600, outcome)[0])
    unseen, truth = saddle(300, outcome, seed=1)
    # The best line explains none of this variance.
    assert np.mean((means(bandit, unseen) - truth) ** 2) < 0.25 * truth.var()
    if outcome == "learned":
        assert draws_of(bandit, "sd", 400).mean() == pytest.approx(0.3, rel=0.2)
    if outcome == "bernoulli":
        chances = bandit.posterior(400, context={"x": [9, -9, 9]}).posterior["expected_reward"]
        assert 0 <= chances.min() < chances.max() <= 1


def from_the_prior(rng, widths=(3, 50), activation=np.tanh):
    """Return one network as `layers` describes it, as a function of contexts and arms."""
    hidden = [(rng.normal(0, a**-0.5, (a, b)), rng.normal(size=b)) for a, b in pairwise(widths)]
    last, level = rng.normal(0, 3 * widths[-1] ** -0.5, (2, widths[-1])), rng.normal(size=2)

    def mean(x, arm):
        for weights, bias in hidden:
            x = activation(x @ weights + bias)
        return (last[arm] * x).sum(-1) + level[arm]

    return mean


@pytest.mark.slow
def test_intervals_cover_networks_drawn_from_the_prior():
    rng, covered = np.random.default_rng(0), []
    deep = {"widths": (3, 16, 16), "activation": lambda a: a.clip(0)}
    cases = [("learned", "tanh", {}, 60), ("fixed", "deep relu", deep, 100)]
    for outcome, shape, settings, rows in 12 * cases:
        truth, bandit = from_the_prior(rng, **settings), bb.Bandit(network(outcome, shape), seed=0)
        x, arm = rng.normal(size=(rows, 3)), rng.integers(2, size=rows)
        noise = 0.3 if outcome == "fixed" else abs(rng.normal(0, 2))
        bandit.learn({"arm": arm, "x": x, "y": rng.normal(truth(x, arm), noise)})
        for new in rng.normal(size=(10, 3)):
            table, true = bandit.summary({"x": new}), truth(new, [0, 1])
            covered.extend((table["lower"] < true) & (true < table["upper"]))
    assert 0.85 < np.mean(covered) < 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "prior"),
    [
        (1e9, lambda: pm.HalfCauchy("sd", 1)),
        (1e-9, lambda: pm.HalfNormal("sd", 1)),
    ],
)
def test_a_noise_of_any_size_is_learned_though_its_prior_is_far_off(unit, prior):
    with pm.Model() as model:
        pm.Normal("y", unit * layers((3, 8)), prior(), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, TWO), inference="kalman", seed=0)
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(400, 3)), rng.integers(2, size=400)
    y = unit * rng.normal(from_the_prior(rng, (3, 8))(x, arm), 1)
    bandit.learn({"arm": arm, "x": x, "y": y})
    # 400 rows pin an sd to 3.5%.
    assert draws_of(bandit, "sd", 400).mean() / unit == pytest.approx(1, rel=0.12)


@pytest.mark.slow
def test_every_reading_of_the_reward_follows_one_law():
    bandit, x = taught(), [1.0, -1.0, 0.5]
    table, rows = bandit.summary({"x": x}), {"arm": np.arange(2), "x": np.array([x, x])}
    # The summary's own 4,000 draws add to the error of each comparison.
    decisions = np.array([bandit.engine.draw_rewards(rows, 2) for _ in range(1000)])
    assert_moments(decisions, table["mean"].values, table["sd"].values, 800)
    exported = bandit.posterior(1000, context={"x": x}).posterior["expected_reward"]
    assert_moments(exported.values.reshape(-1, 2), table["mean"].values, table["sd"].values, 800)


@pytest.mark.slow
def test_named_quantities_follow_the_law_of_the_reward():
    with pm.Model() as model:
        f = layers((3, 8))
        sd = pm.HalfNormal("sd")
        pm.Normal("y", f, sd, observed=[0.0])
        pm.Deterministic("both", pm.math.stack([f**2, f - sd], axis=1))
        pm.Deterministic("cost", 2.0 * model["arm"])
        pm.Deterministic("sums", model["x"] @ model["w0"])
    bandit = bb.Bandit(bb.RewardModel(model, TWO), inference="kalman", seed=0)
    bandit.learn(saddle(60)[0])
    engine, rng = bandit.engine, np.random.default_rng(0)
    names, rows = (None, "both", "cost"), {"arm": np.arange(2), "x": np.ones((2, 3))}

    reward, both, cost = engine.draw_quantities(names)(rows, 2)
    np.testing.assert_allclose(both[:, 0], reward**2)
    draws = engine.draws(4000, rng)
    rewards, both, cost = (draws.values(rows, 2, name) for name in names)
    np.testing.assert_allclose(both[..., 0], rewards**2)
    assert (cost == [0, 2]).all()
    noises = rewards - both[..., 1]
    assert noises.mean() == pytest.approx(draws_of(bandit, "sd").mean(), rel=0.03)

    upper = bandit.summary({"x": [1, 1, 1]})["upper"][0]
    assert Chance(engine, bb.Constraint("y", at_most=upper), 0)(rows, 2)[0] == pytest.approx(
        0.95, abs=0.02
    )
    with pytest.raises(bb.ModelError, match=r"'sums' is not one real number.*nuts"):
        engine.draw_quantities(("sums",))


def test_auto_keeps_a_posterior_for_what_is_small_or_no_network():
    with pm.Model() as small:
        OUTCOMES["fixed"](layers((3, 8)))
    with pm.Model() as curves:
        arm = index()
        top, rate = (pm.Normal(name, 1, 0.3, shape=150)[arm] for name in ("top", "rate"))
        OUTCOMES["fixed"](top * pm.math.exp(-rate * pm.Data("x", [1.0])))
    assert bb.Bandit(bb.RewardModel(small, TWO)).engine.name != "kalman"
    assert bb.Bandit(bb.RewardModel(curves, {"arm": range(150)})).engine.name == "nuts"


NEAR_MISSES = {
    "log-concave": lambda f: pm.StudentT("y", nu=4, mu=f, observed=[0.0]),
    "noise of 'y' depends": lambda f: pm.Normal("y", f, pm.math.exp(f), observed=[0.0]),
    "not Normal": lambda f: OUTCOMES["fixed"](f * pm.HalfNormal("size")),
    "prior is learned": lambda f: OUTCOMES["fixed"](f + pm.Normal("a", 0, pm.HalfNormal("s"))),
    "Potential": lambda f: [OUTCOMES["fixed"](f), pm.Potential("p", pm.Normal("a") ** 3)],
}


@pytest.mark.parametrize("reason", NEAR_MISSES)
def test_near_misses_are_declined(reason):
    with pm.Model() as model:
        NEAR_MISSES[reason](layers((3, 4)))
    with pytest.raises(bb.ModelError, match=f"kalman engine does not apply.*{reason}"):
        bb.Bandit(bb.RewardModel(model, TWO), inference="kalman")


@pytest.mark.slow
def test_weights_are_left_out_with_a_pointer_to_nuts():
    bandit = taught()
    tree = bandit.posterior(400, groups="all")
    assert not tree.posterior.data_vars
    assert 'inference="nuts"' in tree.posterior.attrs["caveat"]
    assert "w0" in tree.prior
    assert {"sample_stats", "log_likelihood"}.isdisjoint(tree.children)
    with pytest.raises(ValueError, match=r"no log_likelihood.*nuts"):
        bandit.compare({"deep": network(shape="deep relu")})
    with pytest.raises(ValueError, match=r"no variable.*context=.*nuts"):
        bb.plots.posterior_over_time(bandit)
    diagnosis = bandit.diagnose()
    assert set(diagnosis.checks["status"]) == {"skipped"}
    assert "not the posterior" in diagnosis.checks.loc["engine", "finding"]
    assert "the engine was not checked" in str(diagnosis)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["learned", "bernoulli"])
def test_outcomes_are_predicted_from_the_rewards_that_are_played(outcome):
    # There are more rows than weights, and than are read at once.
    bandit, table = bb.Bandit(network(outcome), seed=0), saddle(520, outcome)[0]
    bandit.learn(table)
    arm, x = table["arm"][-1], table["x"][-1]
    tree = bandit.posterior(1000, {"x": x}, groups="posterior_predictive")
    mean, row = tree.posterior["expected_reward"].values[..., arm], {"arm": [arm], "x": [x]}
    sd = tree.posterior["sd"].values if outcome == "learned" else np.sqrt(mean * (1 - mean))
    errors = (tree.posterior_predictive["y"].values[..., -1] - mean) / sd
    assert_moments(errors.ravel(), 0, 1, 1000)
    columns = {name: np.array(values) for name, values in row.items()}
    played = np.array([bandit.engine.draw_rewards(columns, 1)[0] for _ in range(400)])
    assert stats.ks_2samp(played, mean.ravel()).pvalue > 1e-3
    assert stats.ks_2samp(played, bandit.predict(at=row, draws=1000).values.ravel()).pvalue > 1e-3


def test_each_draws_optimum_is_that_of_its_own_rewards():
    with pm.Model() as model:
        units = pm.math.tanh(pm.Data("x", [0.0])[:, None] * pm.Normal("w", shape=8))
        sd = pm.HalfNormal("sd")
        pm.Normal("y", units @ (last := pm.Normal("last", shape=8)), sd, observed=[0.0])
        pm.Deterministic("variance", sd**2)
        pm.Deterministic("total", last.sum())
    bandit = bb.Bandit(bb.RewardModel(model, {"x": bb.Interval(-2, 2)}), inference="kalman", seed=0)
    x = np.random.default_rng(0).uniform(-2, 2, 40)
    bandit.learn({"x": x, "y": np.sin(2 * x)})
    posterior = bandit.posterior(40).posterior
    assert set(posterior.data_vars) == {"sd", "variance", "optimal_x", "expected_reward"}
    np.testing.assert_allclose(posterior["variance"], posterior["sd"] ** 2)
    grid = posterior["arm"].values.astype(float)
    gaps = abs(posterior["optimal_x"] - grid[posterior["expected_reward"].argmax("arm")])
    # Two peaks may all but tie, so that the grid misses the higher.
    assert (gaps <= np.diff(np.sort(grid)).max()).mean() > 0.9


def test_probabilities_are_those_of_the_decisions():
    bandit, context = taught(), {"x": [0.1, 0.1, 0]}
    chance = bandit.probabilities(context)[1]
    share = np.mean([decision.arm for decision in bandit.select_many({"x": [context["x"]] * 1500})])
    assert 0.03 < chance < 0.97
    assert abs(share - chance) < 4.5 * np.sqrt(chance * (1 - chance) * (1 / 1500 + 1 / 2000))


def test_late_outcomes_a_table_and_a_journal_give_one_fit(tmp_path):
    table, path = saddle(40)[0], tmp_path / "network.db"
    live = bb.Bandit(network(), seed=0, journal=path)
    rows = zip(table["arm"], table["x"], strict=True)
    decisions = [live.select({"x": x}, available=[arm]) for arm, x in rows]
    for decision, y in zip(decisions, table["y"], strict=True):
        live.update(decision, y)
    for other in taught(40), bb.Bandit(network(), seed=0, journal=path):
        np.testing.assert_allclose(means(other, table), means(live, table), atol=1e-3)


@pytest.mark.slow
def test_a_typo_does_bounded_harm_and_can_be_corrected():
    bandit, (unseen, truth) = taught(500), saddle(300, seed=1)
    decision = bandit.select({"x": [0, 0, 0]})
    bandit.update(decision, 1e5)
    assert np.abs(means(bandit, unseen) - truth).max() < 3
    bandit.correct(decision, 0.0)
    assert np.mean((means(bandit, unseen) - truth) ** 2) < 0.25 * truth.var()


def test_a_row_that_overflows_is_refused_and_leaves_no_trace():
    bandit, table = taught(), saddle(20)[0]
    before = means(bandit, table)
    with pytest.raises(ValueError, match="'y'"):
        bandit.learn(table | {"y": np.append(table["y"][1:], 1e308)})
    np.testing.assert_array_equal(means(bandit, table), before)


@pytest.mark.slow
@pytest.mark.parametrize("forgetting", [bb.Window(500), bb.Discount(0.996)])
def test_forgetting_follows_a_change(forgetting):
    bandit, (table, truth) = taught(400, forgetting=forgetting), saddle(800, seed=1)
    bandit.learn(table | {"y": -table["y"]})
    bandit.select({"x": [0, 0, 0]})  # which ages the rows
    assert np.mean((means(bandit, table) + truth) ** 2) < 0.25 * truth.var()
