"""Thompson sampling from point estimates."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    SGDClassifier,
    SGDRegressor,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import bayesbandits as bb
from tests.problems import hidden_type
from tests.support import DOSES, assert_moments, draws_of, emax_model, index, play


@pytest.mark.sweep("1-estimator0")
@pytest.mark.parametrize("estimator", [DummyRegressor(), DummyClassifier()])
@pytest.mark.parametrize("warmup", [1, 100])
def test_a_weighted_mean_is_exactly_beta(estimator, warmup):
    model = bb.EstimatorModel(estimator, 1, outcomes=(0, 1), warmup=warmup)
    bandit = bb.Bandit(model, inference=bb.Bootstrap(replicates=1000), seed=0)
    bandit.learn({"arm": [0, 0], "reward": [1, 0], "n": [7, 3]}, count="n")
    assert (
        stats.kstest(draws_of(bandit, "expected_reward")[:, 0], stats.beta(8, 4).cdf).pvalue > 0.001
    )


UNLUCKY = {"arm": [0] * 3 + [1] * 3, "reward": [0, 0, 0, 1, 0, 0]}


def test_the_naive_bootstrap_starves_the_best_arm():
    rng = np.random.default_rng(0)
    seen = [UNLUCKY["reward"][:3], UNLUCKY["reward"][3:]]
    for _ in range(30):
        seen[1].append(int(rng.random() < 0.3))
    for _ in range(400):
        arm = np.argmax([rng.choice(outcomes, len(outcomes)).mean() for outcomes in seen])
        seen[arm].append(int(rng.random() < (0.8, 0.3)[arm]))
    assert len(seen[0]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        lambda: bb.RewardModel(bb.bernoulli_model(2), {"arm_index": [0, 1]}),
        lambda: bb.EstimatorModel(DummyRegressor(), 2, warmup=1),
        lambda: bb.EstimatorModel(DummyClassifier(), 2, warmup=1),
    ],
    ids=["pymc", "regressor", "classifier"],
)
def test_this_one_does_not(model):
    model = model()
    for seed in range(8):
        bandit, rng = (
            bb.Bandit(model, inference="bootstrap", seed=seed),
            np.random.default_rng(seed),
        )
        bandit.learn(UNLUCKY)
        bandit.learn({"arm": [1] * 30, "reward": rng.random(30) < 0.3})
        arms = play(bandit, 400, lambda d, r=rng: r.random() < (0.8, 0.3)[d.arm])
        assert arms[-100:].count(0) > 90


@pytest.mark.slow
def test_with_much_data_the_bootstrap_is_the_posterior():
    rng = np.random.default_rng(0)
    dose = rng.choice(DOSES, 3000)
    table = {"dose": dose, "response": rng.normal(0.2 + dose / (15 + dose), 0.5)}
    tables = []
    for engine in ("smc", bb.Bootstrap(replicates=4000)):
        bandit = bb.Bandit(emax_model(), inference=engine, seed=0)
        bandit.learn(table)
        tables.append(bandit.summary())
    np.testing.assert_array_less(abs(tables[0]["mean"] - tables[1]["mean"]) / tables[0]["sd"], 0.15)
    np.testing.assert_allclose(tables[1]["sd"], tables[0]["sd"], 0.15)


def test_with_no_data_it_is_the_prior():
    bandit = bb.Bandit(bb.poisson_model(2, alpha=3), inference="bootstrap", seed=0)
    assert_moments(draws_of(bandit, "rate"), 3, np.sqrt(3))


def test_an_unseen_arm_borrows_through_a_hierarchy():
    with pm.Model() as model:
        effects = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 0.5), shape=9)
        pm.Normal("y", effects[index()], 0.3, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(9)}), inference="bootstrap", seed=0)
    bandit.learn({"arm": list(range(8)) * 5, "y": np.random.default_rng(0).normal(6, 0.3, 40)})
    assert np.median(draws_of(bandit, "effect", 400)[:, 8]) == pytest.approx(6, abs=0.3)


def test_discrete_parameters_are_fitted_too():
    bandit = bb.Bandit(hidden_type().model, inference="bootstrap", seed=0)
    arm = np.tile([0, 1, 2], 200)
    bandit.learn({"arm": arm, "y": np.random.default_rng(0).normal(np.array([1.0, 0, 0])[arm])})
    assert (draws_of(bandit, "kind", 200) == 0).mean() > 0.9


ESTIMATORS = [
    LogisticRegression(),
    LinearSVC(),
    GaussianNB(),
    KNeighborsClassifier(),
    SGDClassifier(loss="log_loss", alpha=0.01),
    SGDRegressor(eta0=0.05),
    Ridge(),
    PoissonRegressor(alpha=0.01),
    SGDClassifier(loss="log_loss", alpha=0.01, class_weight="balanced"),
    DecisionTreeRegressor(max_depth=2),
    make_pipeline(StandardScaler(), LogisticRegression()),
]


@pytest.mark.sweep("SGDRegressor")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_estimators_start_cold_learn_and_stay_untouched(estimator):
    before, rng = pickle.dumps(estimator), np.random.default_rng(0)
    model = bb.EstimatorModel(estimator, ["low", "high"], {"x": [0.0, 0.0]})
    bandit = bb.Bandit(model, inference=bb.Bootstrap(replicates=8, refit_growth=0.3), seed=0)
    assert {d.arm for d in bandit.select_many([{"x": [1, 0]}] * 40)} == {"low", "high"}
    one_class = bb.Bandit(model, seed=0)
    one_class.learn(
        {"arm": ["low", "high"] * 12, "x": rng.normal(size=(24, 2)), "reward": [0] * 24}
    )
    assert {d.arm for d in one_class.select_many({"x": rng.normal(size=(60, 2))})} == {
        "low",
        "high",
    }
    right = []
    for x in rng.normal(size=(400, 2)):
        decision = bandit.select({"x": x})
        right.append((decision.arm == "high") == (x[0] > 0))
        bandit.update(decision, right[-1])
    assert np.mean(right[-100:]) > 0.8
    assert pickle.dumps(estimator) == before


def test_partial_fit_takes_only_the_new_rows(monkeypatch):
    model = bb.EstimatorModel(SGDRegressor(), 1, {"x": 0.0})
    sizes, original = [], SGDRegressor.partial_fit
    monkeypatch.setattr(
        SGDRegressor,
        "partial_fit",
        lambda s, x, y, **k: sizes.append(len(y)) or original(s, x, y, **k),
    )
    settings = bb.Bootstrap(replicates=4, refit_every=20, refit_growth=0)
    bandit = bb.Bandit(model, inference=settings, seed=0)
    play(bandit, 100, lambda _: 1.0, lambda t: {"x": t / 100})
    bandit.probabilities({"x": 0.5})
    # The first two fits grow the rows by more than half, and so start afresh.
    assert len(sizes) == 3 * 4
    assert np.mean(sizes) == pytest.approx(20, abs=6)


def test_arms_with_features_share_one_pipeline():
    columns = make_column_transformer((PolynomialFeatures(2), ["dose", "weight"]))
    model = bb.EstimatorModel(
        make_pipeline(columns, Ridge(1e-3)),
        pd.DataFrame({"dose": [0.0, 1, 2, 3]}),
        {"weight": 0.0},
        minimize=True,
    )
    bandit, rng = bb.Bandit(model, seed=0), np.random.default_rng(0)
    dose, weight = rng.uniform(0, 3, (2, 500))
    bandit.learn({"dose": dose, "weight": weight, "reward": (dose - weight) ** 2})
    assert [bandit.select({"weight": w}).arm for w in (1, 2)] == [1, 2]


@pytest.mark.slow
def test_looking_at_estimators_changes_no_choice():
    runs = []
    for look in (False, True):
        model = bb.EstimatorModel(SGDClassifier(loss="log_loss"), 2, {"x": 0.0})
        bandit, rng = bb.Bandit(model, seed=0), np.random.default_rng(0)
        runs.append([])
        for _ in range(4):
            runs[-1] += play(bandit, 17, lambda _, r=rng: r.integers(2), lambda t: {"x": t / 10})
            if look:
                bandit.summary({"x": 1}), bandit.probabilities({"x": 1})
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: bb.EstimatorModel(StandardScaler(), 2), "regressor or classifier"),
        (lambda: bb.EstimatorModel(Ridge(), 2, outcomes=[1]), "low and a high"),
        (lambda: bb.EstimatorModel(Ridge(), 2, {"x": "red"}), "'x' is the text"),
        (lambda: bb.Bandit(bb.EstimatorModel(Ridge(), 2), inference="smc"), "bootstrap"),
        (
            lambda: bb.Bandit(bb.EstimatorModel(GaussianNB(), 2)).learn(
                {"arm": [0], "reward": [3]}
            ),
            "row 0 is 3",
        ),
        (lambda: bb.Bootstrap(refit_growth=-1), "refit_growth"),
    ],
)
def test_bad_settings_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_one_bad_outcome_under_a_wide_prior_leaves_room_to_recover():
    bandit = bb.Bandit(bb.gaussian_model(2, prior_sd=100), inference="bootstrap", seed=0)
    bandit.learn({"arm": [0, 1, 1], "reward": [-0.5, -1, 1], "n": [1, 500, 500]}, count="n")
    assert bandit.summary()["p_best"][0] > 0.05


def test_a_shared_estimator_keeps_exploring_every_arm():
    model = bb.EstimatorModel(DecisionTreeRegressor(), {"k": range(10)}, outcomes=(0, 1))
    bandit = bb.Bandit(model, inference=bb.Bootstrap(replicates=400), seed=0)
    bandit.learn({"k": [0, 5, 5], "reward": [0, 0, 1], "n": [3, 600, 400]}, count="n")
    assert (
        stats.kstest(draws_of(bandit, "expected_reward")[:, 0], stats.beta(1, 4).cdf).pvalue > 0.001
    )


def test_an_online_learner_fits_a_whole_table():
    bandit = bb.Bandit(bb.EstimatorModel(SGDRegressor(), ["A", "B"]), seed=0)
    bandit.learn(
        {"arm": list("AABB"), "reward": [1, 0, 1, 0], "n": [100, 900, 300, 700]}, count="n"
    )
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.1, 0.3], abs=0.03)
