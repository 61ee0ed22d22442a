"""The shares of real selections, on models where a plain Gaussian or plain particles go wrong.

The true chances of the hierarchies are from quadrature.
"""

import warnings
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import log_expit
from sklearn.linear_model import Ridge

import bayesbandits as bb
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.gaussian import checked
from bayesbandits.inference.gaussian.collapsed import CollapsedEngine
from tests.support import held, index

# Counting 2,000 selections has an error of 0.011, and the draws behind them about as much.
LIMIT = 0.055


def share(bandit, arm, context=None, count=2000):
    decisions = bandit.select_many([context] * count if context else count)
    return np.mean([decision.arm == arm for decision in decisions])


def assert_plays_and_shows(bandit, arm, chance, context=None):
    assert share(bandit, arm, context) == pytest.approx(chance, abs=LIMIT)
    assert bandit.summary(context)["p_best"][arm] == pytest.approx(chance, abs=0.04)


def tell(bandit, arms, outcomes):
    for arm, outcome in zip(arms, outcomes, strict=True):
        bandit.update(bandit.select(available=[arm]), outcome)


@cache
def rates(count, mean_sd, spread_sd):
    with pm.Model() as model:
        own = pm.HalfNormal("spread", spread_sd) * pm.Normal("z", shape=count)[index()]
        rate = pm.Deterministic("rate", pm.math.sigmoid(pm.Normal("mean", 0, mean_sd) + own))
        pm.Binomial("wins", pm.Data("tries", np.array([1])), rate, observed=[0])
    return bb.RewardModel(model, {"arm": range(count)}, "rate")


def with_a_perfect_record(**settings):
    bandit = bb.Bandit(rates(10, 10, 50), seed=0, **settings)
    tries = [20, 200, 150, 300, 120, 250, 180, 90, 220, 160]
    wins = [20, 170, 112, 258, 96, 215, 130, 70, 190, 136]
    bandit.learn({"arm": range(10), "tries": tries, "wins": wins})
    return bandit


def with_many_blanks(how="bulk", **settings):
    bandit = bb.Bandit(rates(40, 5, 5), seed=0, **settings)
    tries, wins = [200, 200, *[100] * 38], [20, 14, *[0] * 38]
    at_once = 40 if how == "bulk" else 30
    bandit.learn({"arm": range(at_once), "tries": tries[:at_once], "wins": wins[:at_once]})
    tell(bandit, range(at_once, 40), [{"tries": 100, "wins": 0}] * (40 - at_once))
    return bandit


def test_a_wide_prior_does_not_stay_in_the_sites():
    assert_plays_and_shows(with_a_perfect_record(), 0, 0.50)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["bulk", "late"])
def test_arms_with_no_successes_have_no_false_tail(how):
    bandit = with_many_blanks(how)
    assert "corrects its Gaussian" in bandit.engine.assurance
    assert_plays_and_shows(bandit, 0, 0.87)


def test_without_its_check_the_gaussian_would_be_wrong(monkeypatch):
    monkeypatch.setattr(checked, "TOLERANCE", 1e9)
    assert share(with_many_blanks(), 0) < 0.87 - LIMIT


def test_a_corrected_gaussian_comes_back_down_when_the_rows_allow():
    bandit = with_many_blanks()
    bandit.learn({"arm": range(40), "tries": [5000] * 40, "wins": range(100, 140)})
    assert "passed its last check" in bandit.engine.assurance


@pytest.mark.slow
def test_a_corrected_posterior_resumes_from_a_file_and_meets_limits(tmp_path):
    cap = bb.Constraint("rate", at_least=0.03, chance=0.9)
    bandit = with_many_blanks(constraints=[cap], propensities=True)
    assert bandit.summary()["meets_rate"].gt(0.9).tolist() == [True] * 2 + [False] * 38
    tell(bandit, [1], [{"tries": 5, "wins": 0}])
    bandit.save(tmp_path / "saved.bandit")
    runs = []
    for each in bandit, bb.Bandit.load(tmp_path / "saved.bandit", rates(40, 5, 5)):
        runs.append([])
        for _ in range(4):
            decision = each.select()
            each.update(decision, {"tries": 10, "wins": 1})
            runs[-1].append((decision.arm, decision.propensity))
    assert runs[0] == runs[1]


@pytest.mark.sweep("0")
@pytest.mark.parametrize("seed", range(3))
def test_flat_priors_on_a_trend(seed):
    powers = np.vander(np.linspace(-1.5, 1.5, 12), 4)
    y = [-0.63, 0.37, 1.28, 1.92, 2.41, 2.88, 3.22, 3.35, 3.29, 3.22, 3.16, 3.04]
    with pm.Model() as model:
        wiggle = pm.HalfNormal("spread") * pm.Normal("z", shape=12)[index()]
        cubic = pm.Data("powers", powers[:1]) @ pm.Uniform("b", -100, 100, shape=4)
        pm.Normal("y", cubic + wiggle, 0.05, observed=[0.0])
    arms = {"arm": range(12), "powers": powers}
    bandit = bb.Bandit(bb.RewardModel(model, arms), seed=seed)
    bandit.learn(arms | {"y": y})
    assert_plays_and_shows(bandit, 8, 0.62)


def test_a_spread_returns_to_its_low_tail():
    with pm.Model() as model:
        effect = pm.HalfCauchy("spread", 25) * pm.Normal("z", shape=8)[index()]
        pm.Normal("y", pm.Normal("mean", 0, 10) + effect, pm.Data("sd", [1.0]), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(8)}), seed=0)
    close = [{"y": y, "sd": 0.1} for y in (0, 0.1, -0.1, 0.05, 0, -0.05, 0.1)]
    tell(bandit, range(8), [{"y": 5.5, "sd": 1.0}, *close])
    assert_plays_and_shows(bandit, 0, 0.41)


@pytest.mark.slow
def test_overdispersed_groups_that_come_late():
    arms = np.r_[np.arange(6).repeat(100), [6, 7] * 15]
    means = np.array([5] * 6 + [9, 8])[arms]
    counts = np.random.default_rng(0).negative_binomial(2, 2 / (2 + means))
    with pm.Model() as model:
        logs = pm.Normal("mean", 2, 2) + pm.HalfNormal("spread", 2) * pm.Normal("z", shape=8)
        shape = pm.Gamma("shape", 2, 0.5)
        pm.NegativeBinomial("y", mu=pm.math.exp(logs[index()]), alpha=shape, observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(8)}), seed=0)
    bandit.learn({"arm": arms[:600], "y": counts[:600]})
    tell(bandit, arms[600:].tolist(), counts[600:].tolist())
    assert_plays_and_shows(bandit, 6, 0.82)


@pytest.mark.slow
def test_a_glm_with_vague_priors_corrects_itself():
    """Three hundred ads that nobody clicked must not share out the traffic of one that works."""
    with pm.Model() as model:
        logit = pm.Normal("logit", 0, 10, shape=301)[index()]
        pm.Binomial("wins", 400, logit_p=logit, observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(301)}), seed=0)
    bandit.learn({"arm": range(301), "wins": [6] + [0] * 300})
    grid = np.linspace(-50, 0, 5001)
    logs = np.outer([6, 0], grid) + 400 * log_expit(-grid) + stats.norm.logpdf(grid, 0, 10)
    good, blank = np.exp(logs) / np.exp(logs).sum(1, keepdims=True)
    assert bandit.engine.name == "laplace"
    assert_plays_and_shows(bandit, 0, good @ blank.cumsum() ** 300)


@pytest.mark.slow
def test_one_sparse_context_among_a_thousand_is_checked():
    with pm.Model() as model:
        logit = pm.Normal("logit", 0, 10, shape=(1000, 3))[index("site"), index()]
        pm.Binomial("wins", pm.Data("tries", np.array([1])), logit_p=logit, observed=[0])
        pm.Deterministic("rate", pm.math.sigmoid(logit))
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(3)}, "rate"), seed=0)
    tries, wins = [200, 100, 100, *[400] * 297], [3, 0, 0, *[100] * 297]
    sites = np.arange(100).repeat(3)
    bandit.learn({"site": sites, "arm": [0, 1, 2] * 100, "tries": tries, "wins": wins})
    assert_plays_and_shows(bandit, 0, 0.953, {"site": 0})


def test_a_quantity_that_only_a_constraint_reads_is_checked():
    with pm.Model() as model:
        arm = index()
        gain = pm.Deterministic("gain", pm.Normal("mean", shape=4)[arm])
        pm.Normal("y", gain, pm.HalfNormal("sd"), observed=[0.0])
        risk = pm.Deterministic("risk", pm.math.sigmoid(pm.Normal("logit", 0, 10, shape=4)[arm]))
        pm.Binomial("harms", 30, risk, observed=[0])
    safe = bb.Constraint("risk", at_most=0.02, chance=0.97)
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(4)}, "gain"), constraints=[safe], seed=0)
    y = np.random.default_rng(0).normal(size=20)
    bandit.learn({"arm": [0, 1, 2, 3] * 5, "y": y, "harms": [0] * 20})
    assert bandit.summary()["meets_risk"].tolist() == pytest.approx([0.998] * 4, abs=0.01)


def test_a_good_fit_of_many_linked_weights_passes_with_no_warning():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.1, (1500, 120))
    y = rng.random(1500) < np.exp(log_expit(x @ rng.normal(size=120)))
    bandit = bb.Bandit(bb.logistic_model(2, 120, prior_sd=1), seed=0)
    with warnings.catch_warnings(action="error"):
        bandit.learn({"arm": [0] * 1500, "x": x, "reward": y})
        bandit.posterior(400)
    assert "passed its last check" in bandit.engine.assurance


@pytest.mark.parametrize("engine", ["smc", "importance"])
def test_an_arm_far_rarer_than_one_particle_gets_its_share(engine):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("lift") * pm.Data("on", [0.0]), 1, observed=[0.0])
    model, shares = bb.RewardModel(model, {"on": [0.0, 1.0]}), []
    for seed in range(5):
        bandit = bb.Bandit(model, inference=engine, seed=seed)
        bandit.learn({"on": [1.0] * 15, "y": [-16 / 15] * 15})  # the lift is 4 sds below zero
        shares.append(bandit.probabilities()[1.0])
    assert min(shares) > 0
    assert np.mean(shares) == pytest.approx(stats.norm.sf(4), rel=0.6)


@pytest.mark.parametrize("engine", ["smc", "importance"])
def test_a_far_shoulder_comes_back(engine):
    """One row makes a far peak all but impossible, and a later one makes it likely again."""
    with pm.Model() as model:
        place = pm.Normal("place", 0, 3)
        pm.StudentT("y", nu=4, mu=place * pm.Data("on", [0.0]), sigma=0.3, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"on": [-1.0, 1.0]}), inference=engine, seed=0)
    y = [-0.5, 3.0, 3.0]
    tell(bandit, [1.0] * 3, y)
    tell(bandit, [1.0], [-0.5])
    grid = np.linspace(-6, 6, 4001)
    weights = stats.t.pdf(np.array([*y, -0.5])[:, None], 4, grid, 0.3).prod(0)
    weights *= stats.norm.pdf(grid, 0, 3)
    assert_plays_and_shows(bandit, 1.0, weights[grid > 0].sum() / weights.sum())


@pytest.mark.slow
def test_an_engine_that_cannot_learn_the_rows_hands_them_over_and_back(monkeypatch, tmp_path):
    def refuse(self, hyper):
        raise Unsuitable("it was told to")

    with monkeypatch.context() as patch:
        patch.setattr(CollapsedEngine, "_fit_sites", refuse)
        bandit = with_a_perfect_record()
    assert "smc, because collapsed could not learn the rows" in repr(bandit)
    assert_plays_and_shows(bandit, 0, 0.50)
    bandit.save(tmp_path / "saved.bandit")
    loaded = bb.Bandit.load(tmp_path / "saved.bandit", rates(10, 10, 50))
    assert loaded.summary().equals(bandit.summary())
    bandit.learn({"arm": [*range(10)] * 2, "tries": [2] * 20, "wins": [2] * 20})
    assert isinstance(held(bandit), CollapsedEngine)


def test_an_estimator_hears_of_a_rare_arm_long_before_all_its_rows_grow():
    bandit = bb.Bandit(bb.EstimatorModel(Ridge(), 2, {"x": 0.0}), seed=0)
    rewards = np.r_[[5.0] * 10, np.random.default_rng(0).normal(1, 1, 2000)]
    bandit.learn({"arm": [0] * 10 + [1] * 2000, "x": np.zeros(2010), "reward": rewards})
    assert share(bandit, 0, {"x": 0.0}, 100) > 0.9
    for _ in range(60):
        bandit.update(bandit.select({"x": 0.0}, available=[0]), -2.0)
    assert share(bandit, 0, {"x": 0.0}, 100) < 0.1
