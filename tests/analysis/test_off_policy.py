"""Off-policy evaluation, against closed forms and simulated logs whose truth is known."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge

import bayesbandits as bb
from bayesbandits.analysis.evaluation.log import read_log
from bayesbandits.analysis.evaluation.play import predictions
from benchmarks.off_policy import (
    BEST,
    COMMON,
    EVEN,
    RARE,
    WORST,
    Fixed,
    coverage,
    thompson_log,
    uniform_log,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OBD = Path(__file__).parents[3] / "shared/data/obd/random/men.csv"


def fixed(chances, **settings):
    return bb.Bandit(range(len(chances)), Fixed(chances), **settings)


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).all()


@pytest.fixture
def log():
    return uniform_log(COMMON, 900, np.random.default_rng(0))


def test_estimates_follow_their_formulas():
    log = {"arm": [0, 0, 1, 1], "reward": [1, 0, 1, 3], "propensity": [0.5, 0.25, 0.5, 0.75]}
    table = bb.evaluate(fixed([0.25, 0.75]), log, bounds=(0, 3))  # weights 1/2, 1, 3/2, 1
    assert table.loc["ips", "estimate"] == pytest.approx(5 / 4)
    assert table.loc["snips", "ess"] == pytest.approx(16 / 4.5)
    table = bb.evaluate(fixed([0.5, 0.5]), log, bounds=(0, 3))  # weights 1, 2, 1, 2/3
    assert table.loc[["ips", "snips"], "estimate"].tolist() == pytest.approx([1, 4 / (14 / 3)])


@pytest.mark.parametrize(("clicks", "n"), [(0, 1000), (1, 1000), (7, 50), (300, 1000), (40, 40)])
@pytest.mark.parametrize("level", [0.9, 0.99])
def test_equal_weights_give_the_clopper_pearson_interval(clicks, n, level):
    log = {"arm": [0] * n, "reward": np.arange(n) < clicks, "propensity": [1] * n}
    table = bb.evaluate(fixed([1]), log, bounds=(0, 1), level=level)
    low, high = stats.binomtest(clicks, n).proportion_ci(level)
    for name in ("replay", "ips", "snips"):
        ends = table.loc[name, ["lower", "upper"]].tolist()
        assert ends == pytest.approx([low, high], abs=0.03 * (high - low))


def test_no_sales_leave_room_for_the_highest_price():
    with pm.Model() as shop:
        chance = pm.Beta("chance", 1, 1, shape=2)[pm.Data("level", np.array([0]))]
        pm.Bernoulli("sold", chance, observed=[0])
        pm.Deterministic("revenue", pm.Data("price", [0.0]) * chance)
    model = bb.RewardModel(shop, {"level": [0, 1], "price": [10, 60]}, reward="revenue")
    log = {"arm": [0, 1] * 100, "sold": [0] * 200, "propensity": [0.5] * 200}
    table = bb.evaluate(bb.Bandit(model, Fixed([0.5, 0.5])), log)
    assert table["upper"].tolist() == pytest.approx([60 * (1 - 0.05 ** (1 / 200))] * 4, rel=0.03)
    table = bb.evaluate(bb.Bandit(model, Fixed([0.5, 0.5])), log | {"sold": [0, 1] * 100})
    assert table.loc["ips", "estimate"] == pytest.approx(30)


def test_constant_rewards_of_unknown_scale_give_no_finite_interval():
    bandit, log = bb.Bandit(bb.gaussian_model(1)), {"arm": [0] * 9, "reward": [0] * 9}
    log["propensity"] = [1] * 9
    with pytest.warns(UserWarning, match="bounds="):
        table = bb.evaluate(bandit, log)
    assert table[["lower", "upper"]].isna().all(axis=None)
    assert (table["estimate"] == 0).all()
    assert bb.evaluate(bandit, log, bounds=(0, 50))["upper"].between(10, 20).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "means", "chances", "widest"),
    [
        (uniform_log, COMMON, BEST, 0.2),
        (uniform_log, RARE, BEST, 0.05),
        (lambda *a: thompson_log(*a, floor=0.05, batch=50), COMMON, EVEN, 0.2),
        (lambda *a: thompson_log(*a, batch=50), np.array([0.05, 0.5, 0.95]), EVEN, 0.8),
    ],
)
def test_intervals_cover(make, means, chances, widest):
    rng = np.random.default_rng(1)
    covered, width, _ = coverage([make(means, 500, rng) for _ in range(100)], means, chances)
    assert covered.min() >= 0.9 - 3 * 0.03
    assert width.max() < widest


def contextual_log(n, rng):
    x, arm = rng.normal(size=n).round(1), rng.integers(2, size=n)
    table = pd.DataFrame({"arm": arm, "reward": rng.normal(5 + x * arm, 0.3), "propensity": 0.5})
    return table.assign(x=list(np.column_stack([np.ones(n), x])))


@pytest.mark.sweep("pymc")
@pytest.mark.parametrize("kind", ["pymc", "estimator"])
def test_a_contextual_policy_is_valued_and_the_model_narrows_the_interval(kind):
    rng = np.random.default_rng(2)
    if kind == "pymc":
        model = bb.linear_model(2, n_features=2, prior_sd=5, noise_sd=0.3)
    else:
        model = bb.EstimatorModel(Ridge(), 2, context={"x": [0.0, 0.0]})
    bandit, log = bb.Bandit(model, seed=0), contextual_log(600, rng)
    bandit.learn(contextual_log(600, rng))
    table = bb.evaluate(bandit, log, bounds=(log["reward"].min(), log["reward"].max()), level=0.999)
    assert covers(table, 5 + np.stack(log["x"])[:, 1].clip(0).mean())
    width = table["upper"] - table["lower"]
    assert width["doubly_robust"] < 0.95 * width["snips"] < 0.3 * width["ips"]


@pytest.mark.parametrize("model", [bb.gaussian_model(3), range(3)], ids=["model", "labels"])
@pytest.mark.parametrize("row", [9, 200, 899])
def test_a_prediction_never_sees_its_row_or_a_later_one(log, model, row):
    own = bb.Bandit(model, Fixed(EVEN), seed=0)._loop

    def predict(table):
        rounds = read_log(table, own.problem.model, None, None)
        return np.array(predictions(own, rounds, np.array([EVEN]), np.random.default_rng(0))[1:])

    before, after = predict(log), predict(log.assign(reward=log["reward"] + 9 * (log.index >= row)))
    assert np.array_equal(before[:, : row + 1], after[:, : row + 1])
    assert row == 899 or not np.array_equal(before, after)


def test_learning_replay_matches_live_play_on_an_uneven_log():
    rng, rates, chances = np.random.default_rng(3), np.array([0.1, 0.9]), np.array([0.8, 0.2])
    arm = rng.choice(2, 2000, p=chances)
    log = {"arm": arm, "reward": rng.random(2000) < rates[arm], "propensity": chances[arm]}
    table = bb.evaluate(fixed([0.5, 0.5]), log, bounds=(0, 1), learning=True, level=0.999)
    assert covers(table, 0.5)  # matching without thinning would give 0.26
    assert table.loc["replay", "rows"] == pytest.approx(400, abs=60)
    bandit = bb.Bandit(bb.bernoulli_model(2), seed=0)
    assert bb.evaluate(bandit, log, learning=True).loc["replay", "estimate"] > 0.84
    assert covers(bb.evaluate(bandit, log, level=0.999), 0.5)


@pytest.mark.parametrize("learning", [False, True])
def test_the_bandit_is_not_changed(log, learning):
    rules = {
        "seed": 0,
        "expiry": bb.Expiry(outcome=0, seconds=1e6),
        "forgetting": bb.Discount(0.99),
    }
    used, twin = (bb.Bandit(bb.bernoulli_model(3), **rules) for _ in range(2))
    first = bb.evaluate(used, log, learning=learning)
    assert first.equals(bb.evaluate(used, log, learning=learning))
    assert used.history().empty
    assert [d.arm for d in used.select_many(40)] == [d.arm for d in twin.select_many(40)]


def test_a_history_is_a_log():
    logger = bb.Bandit(bb.bernoulli_model(["A", "B"]), floor=0.3, propensities=True, seed=0)
    logger.learn({"arm": ["A"], "reward": [1]})
    for decision in logger.select_many(603)[:600]:
        logger.update(decision, decision.arm == "B")
    always_b = bb.Bandit(bb.bernoulli_model(["B", "A"]))  # numbered the other way round
    always_b.retire("A")
    table = bb.evaluate(always_b, logger.history())
    assert table.loc["snips", ["estimate", "rows"]].tolist() == [1, 600]
    assert table.attrs["pending"] == 3
    with pytest.warns(UserWarning, match="has learned from this log"):
        bb.evaluate(logger, logger.history())
    bb.evaluate(logger.as_of(200), logger.history().loc[201:])


def test_the_floor_is_part_of_the_policy(log):
    with_floor, plain = fixed(BEST, floor=0.1), fixed([0.1, 0.1, 0.8])
    pd.testing.assert_frame_equal(
        bb.evaluate(with_floor, log, bounds=(0, 1)), bb.evaluate(plain, log, bounds=(0, 1))
    )


@pytest.mark.parametrize(
    ("change", "chances", "words"),
    [
        (lambda log: log[log["arm"] > 0].assign(propensity=0.5), EVEN, "33% of its rounds to 0"),
        (lambda log: log[log["arm"] > 0].assign(propensity=0.5), WORST, "100% of its rounds"),
        (lambda log: log.assign(propensity=0.9), EVEN, "covers only about 37%"),
        (lambda log: log.assign(propensity=0.1), EVEN, "average 3.33"),
        (lambda log: log[:90], BEST, "worth only"),
    ],
)
def test_poor_overlap_warns(log, change, chances, words):
    with pytest.warns(bb.OverlapWarning, match=words):
        table = bb.evaluate(fixed(chances), change(log), bounds=(0, 1))
    assert "average" in words or covers(table, COMMON @ chances)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"propensity": 0.0}, {}, "propensity in row 5 is 0"),
        ({"propensity": 33.0}, {}, "propensity in row 5 is 33"),
        ({"propensity": np.nan}, {}, "row 5 is missing.*propensities=True"),
        ({"arm": 7}, {}, "unknown arm 7 in row 5"),
        ({"reward": 20.0}, {}, "'reward' in row 5 is 20"),
        ({"count": 4}, {}, "row 5 is not 1"),
        ({}, {"bounds": (0, 0.5)}, "out of bounds"),
        ({}, {"bounds": (1, 0)}, "bounds must be"),
        ({}, {"level": 90}, "level"),
        ({}, {"reward": "revenue"}, "needs a column 'revenue'"),
    ],
)
def test_bad_input_is_named(log, change, options, words):
    log = log.assign(count=1)
    for name, value in change.items():
        log.loc[5, name] = value
    with pytest.raises(ValueError, match=words):
        bb.evaluate(bb.Bandit(bb.bernoulli_model(3)), log, **options)


ROUND = st.tuples(st.integers(0, 1), st.integers(-5, 5), st.floats(0.01, 1))


@pytest.mark.slow
@given(st.lists(ROUND, min_size=2, max_size=30), st.floats(0, 1), st.sampled_from([1e-3, 1e6]))
def test_intervals_hold_their_estimates_and_scale_with_the_rewards(rounds, chance, scale):
    log = pd.DataFrame(rounds, columns=["arm", "reward", "propensity"])
    bandit = fixed([round(chance, 3), 1 - round(chance, 3)])
    with warnings.catch_warnings(action="ignore", category=bb.OverlapWarning):
        table = bb.evaluate(bandit, log, bounds=(-5, 5))
        log["reward"] *= scale
        scaled = bb.evaluate(bandit, log, bounds=(-5 * scale, 5 * scale))
    ends = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(scaled[ends] / scale, table[ends], atol=1e-6)
    assert (table["lower"] < table["upper"]).all()
    known = table[table["estimate"].between(-5, 5)]
    assert known["estimate"].between(known["lower"] - 1e-9, known["upper"] + 1e-9).all()


@pytest.mark.skipif(not OBD.exists(), reason="the Open Bandit Dataset is not in ../shared")
def test_the_open_bandit_sample_cannot_rank_items():
    log = pd.read_csv(OBD, usecols=["item_id", "click", "propensity_score"])
    log.columns = ["arm", "reward", "propensity"]
    rates = log.groupby("arm")["reward"].mean()
    worst, best = (
        bb.evaluate(fixed(np.eye(34)[a]), log, bounds=(0, 1))
        for a in (rates.idxmin(), rates.idxmax())
    )
    assert (worst["upper"] > best["lower"]).all()
    assert bb.evaluate(fixed([1 / 34] * 34), log, bounds=(0, 1)).loc[
        "ips", "estimate"
    ] == pytest.approx(0.0046)


def test_clicks_do_not_count_before_the_silence_around_them_has_expired():
    model = bb.bernoulli_model(1)
    live = bb.Bandit(model, propensities=True, expiry=bb.Expiry(outcome=0, rounds=100))
    for visit in range(200):
        decision = live.select()
        if visit % 10 == 9:
            live.update(decision, 1)
    table = bb.evaluate(bb.Bandit(model), live.history())
    assert table.loc["snips", "estimate"] == pytest.approx(0.1)
    assert table.attrs["pending"] == 100
