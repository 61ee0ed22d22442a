"""Continuous arms: each decision is the highest point of one posterior draw."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar

import bayesbandits as bb
from tests.support import assert_moments, index, play


def known(curve, arms, shapes=None, **settings):
    """A bandit whose reward is a curve of its inputs, plus a level that is the same everywhere."""
    with pm.Model() as model:
        inputs = {
            name: pm.Data(name, np.zeros((1, *(shapes or {}).get(name, ())))) for name in arms
        }
        pm.Normal("y", pm.Normal("level") + curve(**inputs), observed=[0.0])
    return bb.Bandit(
        bb.RewardModel(model, arms, minimize=settings.pop("minimize", False)), seed=0, **settings
    )


def parabola(upper=5, **settings):
    """The peak is at b / 2, and b has a Normal posterior."""
    with pm.Model() as model:
        price = pm.Data("price", [0.0])
        pm.Normal("y", pm.Normal("b", 4, 0.5) * price - price**2, observed=[0.0])
        pm.Deterministic("churn", 0.1 * price)
    model = bb.RewardModel(model, {"price": bb.Interval(0, upper)})
    return model, bb.Bandit(model, seed=0, **settings)


def test_decisions_and_the_posterior_follow_the_law_of_the_optimum():
    _, bandit = parabola()
    bandit.learn({"price": [2.0], "y": [6.0]})  # precision 4 + 4, so b is N(4.5, 1/8)
    decisions = bandit.select_many(1500)
    assert all(d.arm == d.inputs["price"] for d in decisions)
    assert_moments(np.array([d.arm for d in decisions]), 2.25, 32**-0.5, ess=1500)
    posterior = bandit.posterior(400).posterior
    np.testing.assert_allclose(posterior["optimal_price"], posterior["b"] / 2, atol=1e-3)
    assert bandit.verdict().arm == pytest.approx(2.25, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_the_highest_of_several_peaks_is_found(seed):
    a, b, c = np.random.default_rng(seed).uniform([5, 17, 0], [9, 25, 6])

    def curve(x, m=pm.math):
        return m.sin(a * x + c) + m.sin(b * x) / 2

    fine = np.linspace(-2, 3, 200_001)
    chosen = known(curve, {"x": bb.Interval(-2, 3)}).select().arm
    assert curve(chosen, np) == pytest.approx(curve(fine, np).max(), abs=1e-4)


@pytest.mark.parametrize(("minimize", "bound"), [(False, 0.7), (True, 0.1)])
def test_a_bound_is_reached_exactly(minimize, bound):
    assert known(lambda x: x, {"x": bb.Interval(0.1, 0.7)}, minimize=minimize).select().arm == bound


def test_a_box_beside_listed_values():
    def curve(x, z, size):
        return size - (x - size) ** 2 - 5 * (z - x / 2) ** 2 - 2 * (size > 2)

    arms = {"x": bb.Interval(0, 4), "z": bb.Interval(-1, 0.9), "size": [1.0, 2.0, 3.0]}
    bandit = known(curve, arms)
    best = minimize_scalar(lambda x: -curve(x, 0.9, 2)).x
    assert bandit.select().inputs == pytest.approx({"x": best, "z": 0.9, "size": 2}, abs=0.01)
    decision = bandit.select(available=[1.0])
    assert (decision.arm, decision.inputs["z"]) == (1, pytest.approx(0.5, abs=0.01))


def test_a_split_fills_the_best_channels():
    gains = np.array([4, 2, 1, 0.1])
    bandit = known(lambda s: pm.math.log1p(s) @ gains, {"s": bb.Simplex(4, total=11)}, {"s": (4,)})
    # The marginal gains are equal where 1 + share is in proportion to the gain.
    np.testing.assert_allclose(split := bandit.select().arm, [7, 3, 1, 0], atol=0.03)
    assert split.sum() == pytest.approx(11)
    assert bandit.summary()["mean"].notna().all()


@pytest.mark.parametrize("chance", [None, 0.9])
def test_a_constraint_moves_the_choice_to_its_edge(chance):
    _, bandit = parabola(constraints=[bb.Constraint("churn", at_most=0.1, chance=chance)])
    assert 0.999 < bandit.select().arm <= 1
    _, bandit = parabola(constraints=[bb.Constraint("churn", at_most=-1, chance=chance)])
    with pytest.raises(bb.NoArmError, match="churn"):
        bandit.select()


def test_a_budget_paces_a_region():
    _, bandit = parabola(constraints=[bb.Budget("price", 100, horizon=100)])
    prices = play(bandit, 100, lambda d: 4 * d.arm - d.arm**2)
    assert 99 < sum(prices) <= 100 + 1e-6
    assert np.std(prices) < 0.05


def test_history_files_and_looks(tmp_path):
    model, bandit = parabola(journal=tmp_path / "prices.db", forgetting=bb.Discount(0.99))
    prices = play(bandit, 12, lambda d: d.arm)
    bandit.save(tmp_path / "saved")
    copy = bb.Bandit(model)
    copy.learn(bandit.history().drop(columns="price"))
    for each in (
        bb.Bandit(model, journal=tmp_path / "prices.db"),
        bb.Bandit.load(tmp_path / "saved", model),
        copy,
    ):
        assert each.history()["arm"].tolist() == prices
        table = each.summary()
        assert (table.index.min(), table.index.max(), table["pulls"].sum()) == (0, 5, 12)
    bandit.set_model(parabola(upper=9)[0])
    assert bandit.history()["price"].tolist() == prices
    assert bandit.diagnose().checks.loc["engine", "status"] == "ok"


def test_predictions_anywhere():
    _, bandit = parabola()
    found = bandit.predict(at={"price": [1.0, 9.0]}, draws=4000)
    assert (found.dims, found["arm"].values.tolist()) == (("chain", "draw", "arm"), [1, 9])
    law = stats.norm([3, -45], [0.5, 4.5])
    assert_moments(np.concatenate(found.values), law.mean(), law.std(), ess=4000)
    churn = bandit.predict("churn", at={"price": [2.0, 2.0]})
    np.testing.assert_allclose(churn.sel(arm=1), 0.2)
    with pytest.raises(ValueError, match="'profit' is not"):
        bandit.predict("profit")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.Interval(3, 3), "is empty"),
        (lambda: bb.Interval(0, np.inf), "finite number"),
        (lambda: bb.Simplex(1), "from 2"),
        (lambda: bb.Simplex(3, total=0), "positive"),
        (lambda: known(lambda x: x, {"x": bb.Simplex(3)}), "shape"),
        (lambda: parabola(policy=bb.BayesUCB()), "needs ThompsonSampling"),
        (lambda: parabola(propensities=True), "no propensities"),
        (lambda: parabola(floor=0.1), "no floor"),
        (lambda: parabola()[1].probabilities(), "probabilities"),
        (lambda: parabola()[1].select_set(bb.oracles.top_k(1)), "select_set"),
        (lambda: parabola()[1].add_arms([7.0]), "cannot grow"),
        (lambda: parabola(constraints=[bb.Escalation("price")]), "listed number"),
    ],
)
def test_what_cannot_apply_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_index_cannot_be_an_interval():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", shape=3)[index()], observed=[0.0])
    with pytest.raises(ValueError, match="only whole numbers"):
        bb.RewardModel(model, {"arm": bb.Interval(0, 2)})


def test_a_decision_among_listed_points_shows_its_value():
    decision = parabola()[1].select(available=pd.DataFrame({"price": [1.5, 2.5]}))
    assert decision.arm == decision.inputs["price"]
