"""laplace, advi and nuts."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, stats
from scipy.special import expit

import bayesbandits as bb
from tests.problems import gamma_poisson, linear_per_arm
from tests.support import (
    assert_moments,
    assert_near,
    documented,
    draws_of,
    feed,
    held,
    index,
    nuts,
    play,
)

# Tests that share a model share its compiled density.
LINEAR, POISSON = cache(linear_per_arm), cache(gamma_poisson)
COINS = cache(lambda: bb.RewardModel(bb.bernoulli_model(2), {"arm_index": [0, 1]}))


def click_rate(prior):
    with pm.Model() as model:
        pm.Bernoulli("click", logit_p=prior()[index()], observed=[0])
    return bb.RewardModel(model, {"arm": [0]})


@pytest.mark.sweep("general-smc-sorted")
@pytest.mark.parametrize("how", ["rows", "batch", "sorted"])
@pytest.mark.parametrize("engine", ["laplace", "advi", "smc"])
@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Normal("x", 0, 10**0.5, shape=1),
        lambda: pm.StudentT("x", 500, sigma=10**0.5, shape=1),
    ],
    ids=["glm", "general"],
)
def test_arrival_order_leaves_no_trace(prior, engine, how):
    bandit = bb.Bandit(click_rate(prior), inference=engine, seed=0)
    feed(bandit, {"arm": [0] * 1000, "click": [1] * 30 + [0] * 970}, how)
    row = bandit.summary().loc[0]
    assert [row["lower"], row["upper"]] == pytest.approx([0.022, 0.040], abs=0.0015)


def logistic_data(n, arms, features, seed=0):
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(arms, size=n), rng.normal(size=(n, features))
    chance = expit((rng.normal(size=(arms, features))[arm] * x).sum(1))
    return {"arm_index": arm, "x": x, "reward": 1 * (rng.random(n) < chance)}


@pytest.mark.slow
def test_logistic_weights_match_nuts_even_with_few_rows():
    table = logistic_data(200, 2, 20)
    truth = nuts(_fitted(table))["weights"]
    mean, sd = truth.mean(("chain", "draw")).data, truth.std(("chain", "draw")).data
    for how in ("rows", "batch"):
        bandit = feed(bb.Bandit(bb.logistic_model(2, 20, prior_sd=1), seed=0), table, how)
        assert bandit.engine.name == "laplace"
        assert_near(draws_of(bandit, "weights"), mean, sd)
        live = np.array([bandit.engine.draw()[0] for _ in range(2000)])
        np.testing.assert_array_less(np.abs(live.mean(0) - mean) / sd, 0.15)


def _fitted(table):
    with pm.Model() as model:
        weights = pm.Normal("weights", shape=(2, 20))
        pm.Bernoulli(
            "y", logit_p=(weights[table["arm_index"]] * table["x"]).sum(1), observed=table["reward"]
        )
    return model


def test_pareto_k_tells_a_good_fit_from_a_poor_one():
    bandit = bb.Bandit(bb.logistic_model(2, 3, prior_sd=1), inference="laplace", seed=0)
    bandit.learn(logistic_data(2000, 2, 3))
    assert bandit.posterior().posterior.attrs["importance_efficiency"] > 0.95
    separable = bb.Bandit(bb.logistic_model(1, 3, prior_sd=50), inference="laplace", seed=0)
    separable.learn({"arm": [0] * 3, "x": np.eye(3), "reward": [1] * 3})
    assert_moments(
        draws_of(separable, "weights"), 50 * np.sqrt(2 / np.pi), 50 * np.sqrt(1 - 2 / np.pi)
    )
    heavy = bb.Bandit(
        click_rate(lambda: pm.Cauchy("x", 0, 0.2, shape=1)), inference="laplace", seed=0
    )
    assert heavy.engine.name == "smc"
    posterior = heavy.posterior().posterior
    assert posterior.attrs["pareto_k"] > 0.7
    assert np.mean(abs(posterior["x"]) > 2) == pytest.approx(2 * stats.cauchy.sf(10), abs=0.02)


@pytest.mark.slow
def test_thousands_of_weights_with_sparse_contexts():
    """A Normal outcome makes the exact answer known, and takes the same path as any GLM."""
    rng, size, n = np.random.default_rng(0), 2000, 600
    x = sparse.random_array((n, size), density=0.004, rng=rng, format="csr")
    y = rng.normal(x @ rng.normal(size=size))
    bandit = bb.Bandit(
        bb.linear_model(1, size, prior_sd=1, noise_sd=1), inference="laplace", seed=0
    )
    bandit.learn({"arm": [0] * (n - 1), "x": x[:-1], "reward": y[:-1]})
    bandit.update(bandit.select({"x": x[[n - 1]]}), y[-1])
    gram = (x @ x.T).toarray()
    hat = gram @ np.linalg.inv(gram + np.eye(n))
    situation = bandit._loop.offer.situation({"x": x[0]}, None)
    rewards = np.array([situation.draw_scores() for _ in range(1000)])
    assert held(bandit)._z.largest > 1000
    assert_moments(rewards, hat[0] @ y, np.sqrt(hat[0, 0]), ess=900)
    last = bandit.summary({"x": x[n - 1]}).loc[0]
    assert last["mean"] == pytest.approx(hat[-1] @ y, abs=4.5 * last["sd"] / np.sqrt(4000))
    np.testing.assert_array_equal(
        bandit._loop.history.rows().batches(bandit._loop.problem.model.schema)[0].columns["x"],
        x.toarray(),
    )


def test_large_counts_do_not_overflow_a_log_link():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("x", 0, 10, shape=2)[index()]), observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), inference="laplace", seed=0)
    feed(bandit, {"arm": [0] * 20 + [1] * 20, "y": [50_000] * 20 + [10] * 20}, "rows")
    truth = stats.loggamma([1e6, 200], loc=-np.log(20))
    assert_moments(draws_of(bandit, "x"), truth.mean(), truth.std())


@pytest.mark.sweep("linear*-laplace-rows", "linear*-advi-batch", "gamma*-nuts-batch")
@pytest.mark.parametrize("how", ["rows", "batch", "sorted"])
@pytest.mark.parametrize(
    ("problem", "engine"),
    [
        (LINEAR, "laplace"),
        (LINEAR, "advi"),
        (LINEAR, "nuts"),
        (POISSON, "nuts"),
    ],
)
def test_exact_where_they_should_be(problem, engine, how):
    problem = problem()
    bandit = feed(bb.Bandit(problem.model, inference=engine, seed=0), problem.table, how)
    for name, truth in problem.truth.items():
        assert_moments(draws_of(bandit, name), *truth)


class Seldom(documented("engines.md", "Metropolis")):
    refit_every = 1000


@pytest.mark.sweep("Seldom")
@pytest.mark.parametrize("settings", [bb.Laplace, bb.ADVI, bb.NUTS, bb.Bootstrap, Seldom])
def test_each_row_reaches_the_decisions_whatever_the_schedule(settings):
    inference = Seldom() if settings is Seldom else settings(refit_every=1000)
    bandit = bb.Bandit(COINS(), inference=inference, seed=0)
    bandit.learn({"arm": [0, 0, 1, 1], "reward": [1, 0, 1, 0], "n": [24, 16, 20, 20]}, count="n")
    grid = np.linspace(0, 1, 2001)
    for failures in range(1, 25):
        bandit.update(bandit.select(available=[0]), 0)
        if failures % 4 == 0:
            chance = np.mean(stats.beta.pdf(grid, 25, 17 + failures) * stats.beta.cdf(grid, 21, 21))
            share = np.mean([decision.arm == 0 for decision in bandit.select_many(2000)])
            # A bootstrap has 256 replicates, and the other engines over 1,000 effective draws.
            assert share == pytest.approx(chance, abs=0.17 if settings is bb.Bootstrap else 0.06)
            assert bandit.summary()["p_best"][0] == pytest.approx(bandit.probabilities()[0])


@pytest.mark.sweep("False-laplace")
@pytest.mark.filterwarnings("ignore::bayesbandits.errors.InferenceWarning")
@pytest.mark.parametrize("engine", ["laplace", "advi", "nuts", "bootstrap"])
@pytest.mark.parametrize("glm", [False, True])
def test_looking_and_bad_outcomes_change_no_choice(engine, glm):
    source = bb.logistic_model(2, 1, prior_sd=1) if glm else bb.bernoulli_model(2)
    model, context = bb.RewardModel(source, {"arm_index": [0, 1]}), {"x": [1.0]} if glm else None
    runs = []
    for disturbed in (False, True):
        bandit, rng = bb.Bandit(model, inference=engine, seed=0), np.random.default_rng(0)
        runs.append([])
        for _ in range(3):
            runs[-1] += play(bandit, 12, lambda _, r=rng: r.integers(2), lambda _: context)
            decision = bandit.select(context)
            if disturbed:
                bandit.posterior(40), bandit.probabilities(context)
                with pytest.raises(ValueError, match="outside the support"):
                    bandit.update(decision, 20)
    assert runs[0] == runs[1]


@pytest.mark.slow
def test_nuts_compiles_once(monkeypatch):
    import nutpie

    compiles, original = [], nutpie.compile_pymc_model
    monkeypatch.setattr(nutpie, "compile_pymc_model", lambda m: compiles.append(m) or original(m))
    problem = gamma_poisson()
    for seed in range(2):
        feed(bb.Bandit(problem.model, inference="nuts", seed=seed), problem.table, "rows")
    assert len(compiles) == 1


@pytest.mark.parametrize("engine", ["laplace", "advi", "nuts"])
def test_discrete_parameters_are_refused(engine):
    with pytest.raises(bb.ModelError, match="'x' is discrete"):
        bb.Bandit(click_rate(lambda: pm.Poisson("x", 1, shape=1)), inference=engine)


@pytest.mark.parametrize(
    ("outcome", "engine"),
    [
        (lambda m: pm.Bernoulli("y", pm.math.invprobit(m), observed=[0]), "laplace"),
        (lambda m: pm.NegativeBinomial("y", mu=pm.math.exp(m), alpha=3, observed=[0]), "laplace"),
        (lambda m: pm.StudentT("y", 3, mu=m, sigma=20, observed=[0.0]), "importance"),
        (lambda m: pm.Normal("y", pm.math.tanh(m / 50), observed=[0.0]), "importance"),
    ],
)
def test_auto_takes_laplace_only_for_a_concave_likelihood(outcome, engine):
    with pm.Model() as model:
        outcome((pm.Normal("w", shape=(2, 10))[index()] * pm.Data("x", np.zeros((1, 10)))).sum(1))
    assert bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]})).engine.name == engine


def test_rows_too_sharp_for_a_step_are_refitted_at_once():
    bandit = bb.Bandit(bb.logistic_model(3, 1, prior_sd=3), inference="laplace", seed=0)
    for arms, counts in ([2, 2], [3000, 97_000]), ([0, 0, 1, 1], [300, 9700, 200, 9800]):
        n = len(arms)
        bandit.learn(
            {"arm": arms, "x": np.ones((n, 1)), "reward": [1, 0] * (n // 2), "n": counts}, count="n"
        )
    assert bandit.probabilities({"x": [1]}, available=[0, 1])[0] > 0.999


def test_smc_stands_in_for_laplace_until_the_rows_have_a_mode():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=3)[index()], pm.HalfNormal("s"), observed=[0.0])
    bandit, rng = (
        bb.Bandit(bb.RewardModel(model, {"arm": range(3)}), inference="laplace", seed=0),
        np.random.default_rng(0),
    )
    names = set()
    for _ in range(200):
        bandit.update(bandit.select(), rng.normal())
        names.add(bandit.engine.name)
    assert names == {"smc", "laplace"}
    assert bandit.engine.name == "laplace"


@pytest.mark.sweep("4")
@pytest.mark.parametrize("features", [4, 3000])
def test_a_glms_check_sees_the_rewards_of_the_whole_model(features):
    """The check leaves out the weights that no row has read, and must keep their variance."""
    bandit = bb.Bandit(
        bb.linear_model(3, features, prior_sd=1, noise_sd=1), inference="laplace", seed=0
    )
    x = np.eye(2, features) + np.eye(2, features, 1)
    bandit.learn({"arm": [0, 1], "x": x, "reward": [4.0, -3.0]})
    joint, requests = held(bandit)._to_check()
    rng, size = np.random.default_rng(0), 4000
    rewards = requests.rewards(joint, joint.completed(np.empty((0, size)), rng), rng)
    contexts = requests._columns["x"][::3]
    for arm, (row, y) in enumerate([(x[0], 4.0), (x[1], -3.0), (0 * x[0], 0.0)]):
        gains = contexts @ row / (row @ row + 1)
        covariance = contexts @ contexts.T - np.outer(gains, contexts @ row)
        sds = np.sqrt(covariance.diagonal())
        errors = (np.cov(rewards[:, :, arm].T) - covariance) / np.outer(sds, sds)
        assert abs(errors).max() < 4.5 * np.sqrt(2 / size)
        assert abs((rewards[:, :, arm].mean(0) - gains * y) / sds).max() < 4.5 / np.sqrt(size)


@pytest.mark.slow
@pytest.mark.parametrize("has_two_modes", [False, True])
def test_nuts_samples_a_centred_funnel_and_finds_only_real_modes(has_two_modes):
    """The eight schools of Rubin (1981). Given the spread, the posterior has a closed form."""
    effects, errors = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    with pm.Model() as schools:
        school = pm.Data("school", np.array([0]))
        effect = pm.Normal("effect", 0, pm.HalfNormal("spread", 10), shape=8)
        mean = pm.Deterministic("mean", effect[school])
        pm.Normal("y", mean, pm.math.constant(errors)[school], observed=[0.0])
        pm.Normal("square", pm.Normal("root") ** 2 + 0 * school, 0.1, observed=[0.0])
    model = bb.RewardModel(schools, {"school": range(8)}, "mean")
    bandit = bb.Bandit(model, inference="nuts", seed=0)
    rows = {"school": range(8), "y": effects, "square": np.full(8, 2.0 * has_two_modes)}
    if has_two_modes:
        with pytest.warns(bb.InferenceWarning, match="one mode|disagree about 'root'"):
            bandit.learn(rows)
        return
    bandit.learn(rows)
    grid = np.linspace(0.01, 60, 3000)
    logs = stats.norm.logpdf(effects, 0, np.hypot(grid[:, None], errors)).sum(1) - grid**2 / 200
    weights = np.exp(logs) / np.exp(logs).sum()
    spread = bandit.posterior().posterior["spread"]
    # About 1,000 effective draws give standard errors of 0.15 and 0.01.
    assert spread.mean().item() == pytest.approx(weights @ grid, abs=0.6)
    assert (spread < 1).mean().item() == pytest.approx(weights @ (grid < 1), abs=0.035)
