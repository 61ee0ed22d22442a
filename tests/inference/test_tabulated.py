"""The short way for arms with their own weights gives the same answers as the long one."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandits as bb
from tests.problems import regression
from tests.support import assert_moments, draws_of, held, index

SD = np.array([0.5, 1.0, 2.0])
SHAPES = {
    # Each gives the features of (x, u), and whether the table applies.
    "plain": (lambda x, u, lib: [x[:, 0], x[:, 1], u], True),
    "intercept": (lambda x, u, lib: [1 + 0 * u, x[:, 0] - 2 * u, 3 * x[:, 1] + 1], True),
    "interaction": (lambda x, u, lib: [x[:, 0], x[:, 1], x[:, 0] * u], False),
    "far kink": (lambda x, u, lib: [x[:, 0], x[:, 1], lib.minimum(u, 50)], False),
}


def own_weights(shape, **options):
    with pm.Model() as model:
        arm, x, u = index(), pm.Data("x", np.zeros((1, 2))), pm.Data("u", [0.0])
        w = pm.Normal("w", 0.3, 1.5, shape=(3, 3))
        features = SHAPES[shape][0](x, u, pm.math)
        mean = sum(w[arm, j] * f for j, f in enumerate(features)) + 0.01 * u
        pm.Normal("y", mean, pm.Data("sd", SD)[arm], observed=[0.0])
    return bb.RewardModel(model, {"arm": [2, 0, 1]}, **options)


@pytest.mark.sweep("far kink-gaussian")
@pytest.mark.parametrize("engine", ["gaussian", "laplace"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_posterior_and_the_draws_are_exact(shape, engine):
    bandit, rng = bb.Bandit(own_weights(shape), inference=engine, seed=0), np.random.default_rng(0)
    assert (held(bandit)._form.table is not None) == SHAPES[shape][1]
    x, u, y = rng.normal(size=(31, 2)), rng.uniform(-80, 80, 31), rng.normal(size=30)
    x[::4, 0], arms = 0, []
    for t in range(30):
        bandit.update(decision := bandit.select({"x": x[t], "u": u[t]}), y[t])
        arms.append(decision.arm)
    features = np.column_stack(SHAPES[shape][0](x, u, np))
    design = (np.eye(3)[arms][:, :, None] * features[:30, None]).reshape(30, 9) / SD[arms, None]
    values = (y - 0.01 * u[:30]) / SD[arms]
    mean, covariance = regression(design, values, np.full(9, 0.3), 1.5**2 * np.eye(9), 1)
    assert_moments(draws_of(bandit, "w").reshape(-1, 9), mean, np.diag(covariance) ** 0.5, 4000)

    asked = np.kron(np.eye(3), features[30])[[2, 0, 1]]
    truth = asked @ mean + 0.01 * u[30], np.diag(asked @ covariance @ asked.T) ** 0.5
    situation = bandit._loop.offer.situation({"x": x[30], "u": u[30]}, None)
    assert_moments(np.array([situation.draw_scores() for _ in range(2000)]), *truth, 2000)
    halved = np.array([situation.draw_scores(0.5) for _ in range(2000)])
    assert_moments(halved, truth[0], truth[1] / 2, 2000)
    if SHAPES[shape][1]:
        contexts = {"x": x[[30] * 4000], "u": u[[30] * 4000]}
        assert_moments(bandit.engine.draw_at_arms(contexts, 4000, 1), *truth, 4000)


def test_unknown_noise_gives_student_draws():
    bandit = bb.Bandit(bb.linear_model(2, n_features=1, noise_sd=None), seed=0)
    one = [bandit.engine.draw_at_arms({"x": np.ones(1)}, None, 1)[0] for _ in range(3000)]
    many = bandit.engine.draw_at_arms({"x": np.ones((3000, 1))}, 3000, 1)[:, 0]
    for draws in one, many:
        assert stats.kstest(draws, stats.t(4, scale=0.5**0.5).cdf).pvalue > 1e-3


def test_a_reward_other_than_the_mean_is_respected():
    with pm.Model() as model:
        arm, x = index(), pm.Data("x", [0.0])
        logit = pm.Normal("w", 0, 0.01, shape=2)[arm] * x
        pm.Bernoulli("sold", logit_p=logit, observed=[0])
        pm.Deterministic("revenue", pm.Data("price", [0.0]) * pm.math.sigmoid(logit))
    model = bb.RewardModel(model, {"arm": [0, 1], "price": [1, 3]}, "revenue")
    engine = bb.Bandit(model, inference="laplace", seed=0).engine
    assert engine.draw_at_arms({"x": 1.0}, None, 1) == pytest.approx(
        expit(0) * np.array([1, 3]), rel=0.03
    )


def test_a_row_that_links_two_arms_ends_the_short_way():
    with pm.Model() as model:
        w, share = pm.Normal("w", shape=2), pm.Data("share", [0.0])
        pm.Normal(
            "y", (share * w[0] + (1 - share) * w[1]) * pm.Data("x", [0.0]), 0.1, observed=[0.0]
        )
    bandit = bb.Bandit(bb.RewardModel(model, {"share": [0, 1]}), seed=0)
    assert bandit.engine._z.aligned
    bandit.learn({"share": [0.5], "x": [2], "y": [0]})
    situation = bandit._loop.offer.situation({"x": 1}, None)
    assert np.corrcoef([situation.draw_scores() for _ in range(200)], rowvar=False)[0, 1] < -0.95


@pytest.mark.parametrize("minimize", [False, True])
def test_a_bulk_selection_is_like_many_single_ones(minimize):
    bandit = bb.Bandit(own_weights("plain", minimize=minimize), seed=0)
    bandit.learn({"arm": [0, 1], "x": np.eye(2), "u": [1, 1], "y": [2, -1]})
    context = {"x": [1.0, 0.5], "u": 2.0}
    decisions = bandit.select_many(pd.DataFrame([context] * 3000))
    shares = pd.Series([decision.arm for decision in decisions]).value_counts(normalize=True)
    assert (shares - bandit.probabilities(context)).abs().max() < 4.5 * (0.25 / 3000) ** 0.5
    bandit.update(last := decisions[-1], 1.0)
    row = bandit.history().iloc[-1]
    assert (row["id"], row["arm"], row["x"].tolist(), row["u"], row["y"]) == (
        last.id,
        last.arm,
        [1, 0.5],
        2,
        1,
    )
    assert (last.inputs["arm"], last.inputs["x"].tolist(), last.inputs["u"]) == (
        last.arm,
        [1, 0.5],
        2,
    )


def test_a_bulk_selection_shares_ties_and_names_a_bad_row():
    bandit, x = bb.Bandit(bb.linear_model(3, n_features=2), seed=0), np.zeros((3000, 2))
    counts = np.bincount([decision.arm for decision in bandit.select_many({"x": x})])
    assert counts == pytest.approx([1000] * 3, abs=100)
    x[70, 1] = np.nan
    with pytest.raises(ValueError, match="row 70"):
        bandit.select_many({"x": x})
    assert len(bandit.history()) == 3000


def test_changing_a_decisions_inputs_changes_nothing():
    bandit = bb.Bandit(bb.bernoulli_model(2), seed=0)
    decision = bandit.select(available=[0])
    decision.inputs["arm_index"] = 1
    bandit.update(decision, 1)
    assert bandit.select(available=[0]).inputs == {"arm_index": 0}
    assert bandit.summary()["mean"].tolist() == pytest.approx([2 / 3, 1 / 2], abs=0.01)


def test_a_glm_is_recognised_however_many_features_it_has():
    assert bb.Bandit(bb.logistic_model(2, n_features=100_000)).engine.name == "laplace"


@pytest.mark.sweep("logistic_model")
@pytest.mark.parametrize("build", [bb.linear_model, bb.logistic_model])
def test_a_covariance_that_cannot_fit_is_refused_and_nothing_changes(build):
    bandit = bb.Bandit(build(1, n_features=50_000), seed=0)
    decision = bandit.select({"x": np.ones(50_000)})
    with pytest.raises(bb.ModelError, match=r"link 50,000 weights.*SGDRegressor"):
        bandit.update(decision, 1)
    assert bandit.history()["status"].tolist() == ["pending"]


def test_rows_that_read_no_weight_leave_the_prior():
    bandit = bb.Bandit(bb.logistic_model(2, n_features=2), inference="laplace", seed=0)
    bandit.learn({"arm": [0] * 40, "x": np.zeros((40, 2)), "reward": [1] * 40})
    assert_moments(draws_of(bandit, "weights"), 0, 1, 4000)


@pytest.mark.parametrize("engine", ["gaussian", "laplace"])
def test_an_input_far_from_zero_keeps_its_slope(engine):
    with pm.Model() as model:
        hours = (pm.Data("ms", [1.7e12]) - 1.7e12) / 3.6e6
        pm.Normal("y", pm.Normal("w", shape=2)[index()] * hours, 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), inference=engine, seed=0)
    assert held(bandit)._form.table is not None
    bandit.update(bandit.select({"ms": 1.7e12 + 2 * 3.6e6}, available=[0]), 5)
    assert_moments(draws_of(bandit, "w"), np.array([2, 0]), np.array([0.2**0.5, 1]), 4000)
