"""`diagnose` names what is wrong, and keeps quiet about right models."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.analysis.extremes import Extremes, Subject
from bayesbandits.analysis.predictive import normal_scores
from benchmarks import diagnosis
from tests.support import index

cases = cache(diagnosis.cases)


def diagnosed(name, seed=0):
    right, wrong = cases()
    return diagnosis.play((right | wrong)[name], seed).diagnose()


def warnings_of(found):
    return found.checks["finding"][found.checks["status"] == "warning"].to_dict()


@pytest.mark.sweep("best_arm*", "overdispersed*", "prior*")
@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("line_for_emax_floor_0.03", "fit", "'response' is lower than predicted for arm 0"),
        ("best_arm_fades", "drift", "'reward' is lower for arm 2 after round"),
        ("overdispersed", "fit", "more spread out"),
        ("curved_in_context", "fit", "x[0] from"),
        ("prior_5_sd_off", "prior", "where the prior expected -1.9"),
    ],
)
def test_a_wrong_model_is_named(name, check, words):
    found = diagnosed(name)
    assert not found.ok
    assert words in warnings_of(found)[check]
    assert check in repr(found).splitlines()[0]


TRIALS = {
    "Binomial": lambda n, p: pm.Binomial("y", n, p, observed=[0]),
    "BetaBinomial": lambda n, p: pm.BetaBinomial("y", 50 * p, 50 * (1 - p), n=n, observed=[0]),
    "zero-inflated": lambda n, p: pm.ZeroInflatedBinomial("y", 0.99, n, p, observed=[0]),
    "censored": lambda n, p: pm.Censored("y", pm.Binomial.dist(n, p), 0, 90, observed=[0]),
    "truncated": lambda n, p: pm.Truncated("y", pm.Binomial.dist(n, p), 0, 90, observed=[0]),
    "Multinomial": lambda n, p: pm.Multinomial(
        "y", n, pm.math.stack([p, 1 - p], -1), observed=[[0, 1]]
    ),
}


@pytest.mark.sweep("Binomial", "Multinomial")
@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=[pytest.mark.slow] * (f == "truncated")) for f in TRIALS]
)
def test_an_arm_is_tested_by_its_trials_and_not_by_its_rows(family):
    with pm.Model() as model:
        rate = pm.Deterministic("rate", pm.Beta("chance", 2, 2, shape=3)[index("page")])
        TRIALS[family](pm.Data("visits", np.array([1])), rate)
    bandit = bb.Bandit(bb.RewardModel(model, {"page": range(3)}, "rate"), seed=0)
    # Page 0 has 40 trials in two rows, page 1 has 6 in three, and page 2 has 4 in six.
    visits = np.array([20, 20, 2, 2, 2, 1, 1, 1, 1, 0, 0])
    sales = np.array([9, 11, 1, 0, 2, 1, 0, 0, 1, 0, 0])
    outcomes = np.c_[sales, visits - sales] if family == "Multinomial" else sales
    bandit.learn({"page": [0] * 2 + [1] * 3 + [2] * 6, "visits": visits, "y": outcomes})
    assert "It is untested at 2, with" in bandit.diagnose().checks.loc["fit", "finding"]


def test_a_line_that_plays_only_its_ends_is_called_untested():
    found = diagnosed("line_for_emax")
    assert repr(found).startswith("No trouble found, but 6 of 7 arms are untested.")
    assert "5, 10, 20, 40, 80" in found.checks.loc["fit", "finding"]


def test_forgotten_outcomes_test_nothing():
    bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), forgetting=bb.Window(40), seed=0)
    bandit.learn({"arm": ["A"] * 40 + ["B"] * 40, "reward": [0, 1] * 40})
    assert "untested at 'A'," in bandit.diagnose().checks.loc["fit", "finding"]


def seldom_warns(name, runs=60):
    """A true rate of 5% fails with chance 1%, and one of 25% passes with chance 2%."""
    alarms = sum(not diagnosed(name, seed).ok for seed in range(runs))
    return alarms <= stats.binom.ppf(0.99, runs, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bernoulli", "200_normal_arms"])
@pytest.mark.study
def test_right_models_seldom_warn(name):
    assert seldom_warns(name)


@pytest.mark.slow
@pytest.mark.study
def test_checks_that_are_too_eager_would_be_caught(monkeypatch):
    finding = Extremes.finding
    monkeypatch.setattr(Extremes, "finding", lambda self, level: finding(self, 25 * level))
    assert not seldom_warns("bernoulli")


def test_one_freak_draw_does_not_fail_a_sound_gaussian_fit():
    # On this run, the first 2,000 importance weights give a Pareto k above 0.7.
    assert diagnosed("logistic", seed=15).checks.loc["engine", "status"] == "ok"


@pytest.mark.parametrize("groups", [1, 40])
def test_the_level_holds_for_any_number_of_skewed_groups(groups):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(600):
        extremes = Extremes()
        sums = rng.gamma(np.geomspace(0.3, 30, groups)[:, None], size=(groups, 200))
        extremes.add(sums, [Subject("high", "low")] * groups)
        alarms += bool(extremes.finding(0.1).descriptions)
    assert stats.binomtest(alarms, 600, 0.1).pvalue > 0.001


def test_too_little_spread_is_noticed():
    rng, bandit = (
        np.random.default_rng(0),
        bb.Bandit(bb.gaussian_model(2, prior_mean=0, prior_sd=1, noise_sd=1), seed=0),
    )
    bandit.learn({"arm": [0, 1] * 50, "reward": rng.normal(0, 0.4, 100)})
    assert "less spread out" in warnings_of(bandit.diagnose())["fit"]


def test_counted_rows_show_no_drift():
    bandit = bb.Bandit(bb.bernoulli_model(1), seed=0)
    bandit.learn({"arm": [0, 0], "reward": [0, 1], "n": [300, 200]}, count="n")
    assert bandit.diagnose().checks["status"].tolist() == ["ok", "ok", "skipped", "ok"]


def test_what_was_not_checked_is_said():
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("mu", shape=2)[index()])
        pm.CustomDist("y", mean, logp=lambda y, mean: -abs(y - mean), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "mean"), seed=0)
    assert "the fit was not checked" in repr(bandit.diagnose())
    bandit.learn({"arm": [0, 1] * 15, "y": [0.1, 0.3, -0.4] * 10})
    assert "the fit was not checked" in repr(found := bandit.diagnose())
    assert "only a logp" in found.checks.loc["fit", "finding"]


class Prior(bb.Engine):
    """Learns nothing."""

    def fit(self, density, last, rng):
        return density.sample_prior(1000, rng)

    def draw(self, fitted, size, rng):
        picks = rng.integers(1000, size=size)
        return {name: values[picks] for name, values in fitted.items()}


def test_an_engine_that_nothing_checks_is_not_vouched_for():
    for inference in Prior(), "bootstrap":
        diagnosis = bb.Bandit(bb.bernoulli_model(2), inference=inference, seed=0).diagnose()
        assert diagnosis.checks.loc["engine", "status"] == "skipped"
        assert "the engine was not checked" in str(diagnosis)


@pytest.mark.slow
def test_nuts_catches_a_wrong_engine_and_agrees_with_a_corrected_one():
    table = {"dose": [0, 160] * 10, "response": [0.1, 1.4, -0.2, 1.1] * 5}
    with pm.Model() as model:
        effect = pm.HalfNormal("top", 2) * pm.Data("dose", [0.0]) / 160
        pm.Normal("response", effect + pm.HalfNormal("base", 1), 0.5, observed=[0.0])
    model, found = bb.RewardModel(model, {"dose": [0, 160]}), {}
    for engine in ("smc", "laplace", "own"):
        bandit = bb.Bandit(model, inference=Prior() if engine == "own" else engine, seed=0)
        bandit.learn(table)
        found[engine] = bandit.diagnose(nuts=True)
    assert found["smc"].checks.loc[["engine", "nuts"], "status"].eq("ok").all()
    assert found["laplace"].checks.loc[["engine", "nuts"], "status"].eq("ok").all()
    assert "NUTS disagrees" in warnings_of(found["own"])["nuts"]


def long_history(seed, rare_mean=0.0, busy_mean=0.0):
    """Two arms with 5,000 rows each and one with 6, under a model that says all are alike."""
    rng, arms = np.random.default_rng(seed), np.repeat([0, 1, 2], [5000, 5000, 6])
    with pm.Model() as alike:
        mean = pm.Normal("mean", shape=1)[0 * pm.Data("arm", np.array([0]))]
        pm.Normal("y", mean, 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(alike, {"arm": range(3)}), seed=seed)
    arms = rng.permutation(arms)
    bandit.learn({"arm": arms, "y": rng.normal(np.array([0, busy_mean, rare_mean])[arms])})
    return bandit.diagnose()


@pytest.mark.parametrize(("wrong", "arm"), [({"rare_mean": 2.5}, 2), ({"busy_mean": 0.15}, 1)])
def test_a_long_history_is_checked_at_rare_arms_and_by_all_its_rows(wrong, arm):
    assert f"higher than predicted for arm {arm}" in warnings_of(long_history(0, **wrong))["fit"]


@pytest.mark.slow
def test_a_right_model_of_a_long_history_seldom_warns():
    assert sum(bool(warnings_of(long_history(seed))) for seed in range(12)) <= 2


def test_normal_scores_are_those_of_scipys_ranks():
    values = np.random.default_rng(0).normal(size=(4, 112)) * np.c_[[0, 0.3, 3, 1e9]]
    scores, distinct = normal_scores(values.round())
    np.testing.assert_allclose(scores, stats.norm.ppf(stats.rankdata(values.round(), axis=1) / 113))
    assert distinct.ravel().tolist() == [len(set(row)) for row in values.round()]
