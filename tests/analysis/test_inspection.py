"""The groups that ArviZ reads, earlier rounds, comparisons and notebook displays."""

from functools import cache
from html.parser import HTMLParser

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import special, stats
from sklearn.linear_model import Ridge

import bayesbandits as bb
from tests import problems
from tests.support import assert_moments, index, play

NORMAL, SD = cache(problems.normal_normal), np.array([0.5, 1, 3])


def flat(variable):
    return variable.to_numpy().reshape(-1, *variable.shape[2:])


def taught(problem, **settings):
    bandit = bb.Bandit(problem.model, seed=0, **settings)
    bandit.learn(problem.table)
    return bandit


def exact_loo(table, prior_mean=1, prior_sd=2):
    arm, y = table["arm"], table["y"]
    precision = prior_sd**-2 + (np.bincount(arm)[arm] - 1) / SD[arm] ** 2
    mean = (prior_mean / prior_sd**2 + (np.bincount(arm, y)[arm] - y) / SD[arm] ** 2) / precision
    return stats.norm.logpdf(y, mean, np.sqrt(SD[arm] ** 2 + 1 / precision))


def assert_arviz_plots(tree, name):
    for chart in (az.plot_prior_posterior(tree, var_names=[name]), az.plot_ppc_dist(tree)):
        assert all(ax.has_data() for ax in chart.viz["figure"].item().axes[:1])
    pyplot.close("all")


@pytest.mark.sweep("smc")
@pytest.mark.parametrize(
    "engine", ["conjugate", "gaussian", "smc", "laplace", "advi", "nuts", "bootstrap"]
)
def test_every_group_is_right_and_arviz_reads_it(engine):
    arm, y = NORMAL().table.values()
    tree = taught(NORMAL(), inference=engine).posterior(2000, groups="all")
    mu = flat(tree.posterior["mu"])
    logp = stats.norm.logpdf(y, mu[:, arm], SD[arm])

    np.testing.assert_array_equal(tree.observed_data["y"], y)
    np.testing.assert_allclose(flat(tree.log_likelihood["y"]), logp, atol=1e-6)
    lp = logp.sum(1) + stats.norm.logpdf(mu, 1, 2).sum(1)
    np.testing.assert_allclose(flat(tree.sample_stats["lp"]), lp, atol=1e-5)
    assert ("diverging" in tree.sample_stats) == (engine == "nuts")
    assert_moments(flat(tree.prior["mu"]), 1, 2)
    # Each replicate must come from the draw that it stands beside.
    for group in ("prior", "posterior"):
        noise = flat(tree[f"{group}_predictive"]["y"]) - flat(tree[group]["mu"])[:, arm]
        assert_moments((noise / SD[arm]).reshape(-1, 1), 0, 1)

    assert_arviz_plots(tree, "mu")
    # The bootstrap's spread is the data's own, so it is only near the posterior's.
    tolerance = 1.5 if engine == "bootstrap" else 0.3
    assert az.loo(tree).elpd == pytest.approx(exact_loo(NORMAL().table).sum(), abs=tolerance)
    worse = tree.copy(deep=True)
    worse["log_likelihood"]["y"] = tree.log_likelihood["y"] - 1
    assert list(az.compare({"worse": worse, "ours": tree}).index) == ["ours", "worse"]


def test_loo_takes_a_discrete_theta():
    rng, arm = problems.rows(40)
    means = np.array([[0.0, 0.3, 0.6], [0.2, 0.2, 0.4], [0.1, 0.5, 0.3]])
    y = rng.normal(means[0, arm])
    with pm.Model() as model:
        kind = pm.Categorical("kind", np.ones(3) / 3)
        pm.Normal("y", pm.Data("means", means)[kind, index()], 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, problems.THREE), seed=0)
    bandit.learn({"arm": arm, "y": y})
    assert bandit.engine.name == "enumeration"
    tree, logp = bandit.posterior(groups="all"), stats.norm.logpdf(y, means[:, arm])
    total = logp.sum(1, keepdims=True)
    exact = special.logsumexp(total) - special.logsumexp(total - logp, axis=0)
    np.testing.assert_allclose(az.loo(tree, pointwise=True).elpd_i, exact, atol=0.02)
    assert_arviz_plots(tree, "kind")


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_loo_takes_rows_that_read_no_parameter():
    problem = problems.linear_per_arm()
    blank = ~problem.table["x"].any(1)
    assert blank.any()
    loo = az.loo(taught(problem).posterior(1000, groups="all"), pointwise=True)
    exact = stats.norm.logpdf(problem.table["y"][blank], 3, 0.5)
    np.testing.assert_allclose(loo.elpd_i[blank], exact, atol=1e-6)
    assert (loo.pareto_k[blank] < 0.7).all()


def test_vector_outcomes_have_one_likelihood_a_row():
    problem = problems.dirichlet_multinomial()
    tree = taught(problem).posterior(40, groups="all")
    chances = flat(tree.posterior["p"])[:, problem.table["arm"]]
    logp = stats.multinomial.logpmf(problem.table["y"], 5, chances)
    np.testing.assert_allclose(flat(tree.log_likelihood["y"]), logp, atol=1e-6)
    assert (flat(tree.posterior_predictive["y"]).sum(-1) == 5).all()


def test_each_outcome_keeps_only_its_own_rows():
    bandit = bb.Bandit(problems.two_outcomes().model, seed=0)
    first, second, _ = bandit.select_many(3)
    bandit.update(first, {"bought": 0})
    bandit.update(second, {"bought": 1, "basket": 2.5})
    tree = bandit.posterior(40, groups="all")
    assert tree.observed_data["bought"].values.tolist() == [0, 1]
    logp = stats.norm.logpdf(2.5, flat(tree.posterior["mu"])[:, [second.arm]])
    np.testing.assert_allclose(flat(tree.log_likelihood["basket"]), logp, atol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 30)), min_size=1, max_size=8))
def test_counted_rows_are_repeated(rows):
    values, counts = np.array([*rows, (1, 1)]).T
    bandit = bb.Bandit(counts_model(), seed=0)
    bandit.learn({"arm": 0 * values, "reward": values, "n": counts}, count="n")
    seen = bandit.posterior(4, groups=["observed_data"]).observed_data["reward"]
    np.testing.assert_array_equal(seen, values.repeat(counts))


@cache
def counts_model():
    return bb.RewardModel(bb.poisson_model(1, beta=1), {"arm_index": [0]})


def test_groups_that_do_not_exist():
    fresh = bb.Bandit(NORMAL().model, seed=0)
    assert set(fresh.posterior(40, groups="all").children) == {
        "posterior",
        "prior",
        "log_prior",
        "sample_stats",
    }
    with pytest.raises(ValueError, match="no log_likelihood, because no outcome"):
        fresh.posterior(groups=["log_likelihood"])
    with pytest.raises(ValueError, match="not 'priors'"):
        fresh.posterior(groups=["priors"])
    estimator = bb.Bandit(bb.EstimatorModel(Ridge(), ["A", "B"], {"x": 0.0}), seed=0)
    estimator.learn({"arm": ["A", "B"], "x": [0.0, 1.0], "reward": [0.0, 1.0]})
    tree = estimator.posterior(40, {"x": 0.0}, groups="all")
    assert set(tree.children) == {"posterior", "observed_data", "constant_data"}
    with pytest.raises(ValueError, match="needs a PyMC model"):
        estimator.diagnose()


@pytest.mark.parametrize("rounds", [0, 7, 45])
def test_as_of_gives_the_earlier_posterior(rounds):
    problem = problems.beta_bernoulli()
    bandit = taught(problem)
    arm, y = (column[:rounds] for column in problem.table.values())
    wins, losses = np.bincount(arm, y, 3), np.bincount(arm, ~y, 3)
    exact = stats.beta(2 + wins, np.array([1, 2, 3]) + losses)
    earlier = bandit.as_of(rounds)
    assert_moments(flat(earlier.posterior().posterior["p"]), exact.mean(), exact.std())
    earlier.update(earlier.select(), 1)
    assert len(bandit.history()) == 45


def test_as_of_lacks_outcomes_that_came_later():
    bandit = bb.Bandit(counts_model(), seed=0)
    slow = bandit.select()
    bandit.update(bandit.select(), 1)
    bandit.select()
    bandit.update(slow, 50)
    assert bandit.as_of(2).history()["status"].tolist() == ["pending", "observed"]
    means = [bandit.as_of(round).summary()["mean"].item() for round in (1, 2, 3)]
    assert means == pytest.approx([1, 2 / 2, 52 / 3], rel=0.02)
    for round, message in [(4, "the last is 3"), (-1, "round"), (1.5, "round")]:
        with pytest.raises(ValueError, match=message):
            bandit.as_of(round)


def test_compare_matches_exact_leave_one_out():
    with pm.Model() as stubborn:
        i = index()
        mu = pm.Normal("mu", 0, 0.1, shape=3)
        pm.Normal("y", mu[i], pm.math.constant(SD)[i], observed=[0.0])
    table = taught(NORMAL()).compare({"stubborn": bb.RewardModel(stubborn, problems.THREE)})
    exact = [exact_loo(NORMAL().table).sum(), exact_loo(NORMAL().table, 0, 0.1).sum()]
    assert list(table.index) == ["current", "stubborn"]
    np.testing.assert_allclose(table["elpd"], exact, atol=0.5)


def test_compare_refuses_what_cannot_be_compared():
    bandit = bb.Bandit(bb.bernoulli_model(2), seed=0)
    with pytest.raises(ValueError, match="no outcome"):
        bandit.compare({"other": bb.bernoulli_model(2)})
    bandit.learn({"arm": [0, 1] * 5, "reward": [0, 1] * 5})
    with pytest.raises(ValueError, match="discrete or continuous"):
        bandit.compare({"density": bb.gaussian_model(2)})
    with pytest.raises(ValueError, match="for 'labels'"):
        bandit.compare({"labels": [0, 1]})
    with pytest.raises(ValueError, match="a dict"):
        bandit.compare([bb.bernoulli_model(2)])


@pytest.mark.parametrize("engine", ["conjugate", "smc", "laplace"])
def test_looking_changes_no_later_choice(engine):
    watched, alone = (taught(NORMAL(), inference=engine) for _ in range(2))
    watched.posterior(40, groups="all"), watched.diagnose(), watched.as_of(5).select()
    watched.compare({"same": NORMAL().model}, 400), bb.plots.regret(watched)
    pyplot.close("all")
    assert play(watched, 60, lambda _: 0.0) == play(alone, 60, lambda _: 0.0)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_labels_stay_text_in_html():
    label = "<i>$5 & $6</i>"
    model = bb.RewardModel(bb.bernoulli_model([label]), pd.DataFrame({"arm_index": [0]}, [label]))
    bandit = bb.Bandit(model, seed=0)
    bandit.learn({"arm": [label] * 100, "reward": [0] * 50 + [1] * 50})
    world = bb.Environment.from_model(model, None)
    result = bb.simulate(world, {label: bandit}, horizon=2, runs=2, progress=False)
    for shown in (model, bandit, bandit.diagnose(), result):
        page = Page(shown._repr_html_())
        assert "i" not in page.tags
        assert label in "".join(page.texts)
        assert all(text == "$" or "$" not in text for text in page.texts)


@pytest.mark.slow
def test_the_log_prior_and_the_inputs_serve_arviz():
    with pm.Model(coords={"part": ["a", "b"]}) as model:
        x, sd = pm.Data("x", [0.0]), pm.HalfNormal("sd", 2)
        shares, w = pm.Dirichlet("shares", [2, 3], dims="part"), pm.Normal("w", 0, sd, dims="part")
        pm.Potential("pull", -(w**2))
        mean = pm.Deterministic("mean", (w * shares).sum() * x)
        pm.Normal("y", mean, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": [0, 1]}, "mean"), seed=0)
    bandit.learn({"x": [1, 2, 3, 4], "y": [0.5, 1, 1, 2], "n": [1, 2, 1, 1]}, count="n")
    tree = bandit.posterior(400, groups="all")
    sd, shares, w = (flat(tree.posterior[name]) for name in ("sd", "shares", "w"))
    right = {
        "sd": stats.halfnorm.logpdf(sd, scale=2),
        "shares": stats.beta.logpdf(shares[:, 0], 2, 3),
        "w": stats.norm.logpdf(w, 0, sd[:, None]),
        "pull": -(w**2).sum(1),
    }
    for name, values in right.items():
        np.testing.assert_allclose(flat(tree.log_prior[name]), values, atol=1e-6)
    assert tree.log_prior["w"].dims == ("chain", "draw", "part")
    assert tree.constant_data["x"].values.tolist() == [1, 2, 2, 3, 4]
    assert az.psense(tree, var_names=["sd"])["sd"] > 0.05  # five rows leave it to the prior
    assert az.plot_lm(tree, x="x", y="y").viz["figure"].item().axes[0].has_data()
    pyplot.close("all")
