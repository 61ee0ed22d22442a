"""Selecting, updating and learning."""

import copy
from collections import Counter

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from tests.problems import beta_binomial, two_outcomes
from tests.support import assert_moments, draws_of, emax_model, index


@pytest.fixture
def linear():
    return bb.Bandit(bb.linear_model(["A", "B"], 2, prior_sd=1, noise_sd=1), seed=0)


def test_outcomes_arrive_in_any_order_and_count_once():
    bandit = bb.Bandit(bb.bernoulli_model(1), seed=0)
    first, second, third = bandit.select_many(3)
    for decision in (third, first.id, second, first):
        bandit.update(decision, True)
    with pytest.raises(ValueError, match="'reward' is already 1 for this decision"):
        bandit.update(second, 0)
    assert bandit.summary()["pulls"].tolist() == [3]
    assert_moments(draws_of(bandit, "p"), 0.8, stats.beta(4, 1).std())


def test_ids_differ_between_equal_seeds_and_copies():
    bandit, twin = (bb.Bandit(bb.bernoulli_model(2), seed=0) for _ in range(2))
    before = bandit.select()
    clone = copy.deepcopy(bandit)
    decisions = [before, twin.select(), twin.select(), bandit.select(), clone.select()]
    assert len({decision.id for decision in decisions}) == 5
    clone.update(before, 1)
    for stranger in (decisions[1], decisions[3], "nonsense", 0, None):
        with pytest.raises(ValueError, match="is not a decision of this bandit"):
            clone.update(stranger, 1)


def test_later_changes_to_a_context_do_not_reach_the_history(linear):
    x = np.array([1.0, 0.0])
    decision = linear.select({"x": x}, available=["A"])
    x[:] = decision.inputs["x"][:] = 9
    linear.update(decision, 4.0)
    assert_moments(draws_of(linear, "weights")[:, 0], np.array([2, 0]), np.sqrt([0.5, 1]))


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "depends on 'x'"),
        ({"x": [1.0]}, r"'x' has shape \(1,\)"),
        ({"x": np.ones((1, 2))}, r"'x' has shape \(1, 2\)"),
        ({"x": 1.0}, r"'x' has shape \(\)"),
        ({"x": np.array([1.0, np.nan])}, "'x' is nan"),
        ({"x": ["1", "2"]}, "'x' is the text"),
        ({"x": [1, [2, 3]]}, "'x'"),
        ({"x": [1, 2], "z": 0}, "'z' in the context is not an input"),
        ({"x": [1, 2], "arm_index": 0}, "'arm_index' is set by the arms"),
        ([1.0, 2.0], "must be a dict"),
    ],
)
def test_a_bad_context_changes_nothing(linear, context, message):
    twin, good = copy.deepcopy(linear), {"x": [1.0, 2.0]}
    with pytest.raises(ValueError, match=message):
        linear.select(context)
    with pytest.raises(ValueError, match=f"in row 1 of the contexts, .*{message}"):
        linear.select_many([good, context])
    assert repr(linear) == repr(twin)
    choices = [[d.arm for d in each.select_many([good] * 30)] for each in (linear, twin)]
    assert choices[0] == choices[1]


@pytest.mark.parametrize(
    ("available", "message"),
    [(["A", "Z"], "unknown arm 'Z'"), ("A", "list of labels"), (["A", "A"], "repeat")],
)
def test_bad_candidates_are_named(linear, available, message):
    with pytest.raises(ValueError, match=message):
        linear.select({"x": [1, 2]}, available=available)


def test_contexts_come_as_a_list_or_a_table(linear):
    x = np.arange(6.0).reshape(3, 2)
    frame = pd.DataFrame({"x": list(x)}, index=[7, 8, 9])
    for contexts in ([{"x": row} for row in x], {"x": x}, frame):
        np.testing.assert_array_equal([d.inputs["x"] for d in linear.select_many(contexts)], x)
    assert linear.select_many([]) == []


def articles():
    with pm.Model() as model:
        topics, affinity = pm.Data("topics", np.zeros((1, 2))), pm.Data("affinity", [0.0])
        pm.Normal("read", topics @ pm.Normal("taste", shape=2) + affinity, 0.1, observed=[0.0])
    arms = pd.DataFrame({"topics": [[1, 0], [0, 1]]}, index=["old", "older"])
    return bb.Bandit(bb.RewardModel(model, arms), seed=0)


def test_candidates_change_with_each_request():
    bandit = articles()
    today = pd.DataFrame({"topics": [[1, 1], [1, 1]], "affinity": [0, 1]}, index=["a", "b"])
    decision = bandit.select(available=today)
    bandit.update(decision, 5.0)
    assert decision.arm == "b"
    table = bandit.summary(available=today)
    assert table["pulls"].tolist() == [0, 1]
    assert table["mean"].tolist() == pytest.approx([8 / 2.01, 1 + 8 / 2.01], abs=0.002)
    assert list(bandit.summary({"affinity": 0}).index) == ["old", "older"]


def test_a_request_can_set_one_input_of_known_arms():
    bandit = articles()
    assert (
        bandit.select(available=pd.DataFrame({"affinity": [0, 50]}, ["old", "older"])).arm
        == "older"
    )
    with pytest.raises(ValueError, match=r"unknown arm 'new'.*must also give 'topics'"):
        bandit.select(available=pd.DataFrame({"affinity": [0]}, ["new"]))


def test_an_input_known_only_afterwards():
    bandit = bb.Bandit(beta_binomial().model, seed=0)
    decision = bandit.select(available=[0])
    for report, message in [
        (3, "needs 'n'"),
        ({"y": 3, "n": 2}, "'y' is 3, which is outside the support .* n = 2"),
        ({"y": 3, "n": 7.5}, "'n' is 7.5"),
        ({"y": 3, "n": 120, "arm": 1}, "'arm' is already 0"),
        ({"n": 120}, "no outcome"),
    ]:
        with pytest.raises(ValueError, match=message):
            bandit.update(decision, report)
    for _ in range(2):
        bandit.update(decision, {"y": 3, "n": 120})
    assert_moments(draws_of(bandit, "p")[:, 0], 4 / 122, stats.beta(4, 118).std())


@pytest.mark.parametrize("engine", ["conjugate", "smc"])
def test_several_outcomes_arrive_apart_or_never(engine):
    bandit = bb.Bandit(two_outcomes().model, inference=engine, seed=0)
    decision = bandit.select(available=[0])
    with pytest.raises(ValueError, match="several outcomes"):
        bandit.update(decision, 1)
    with pytest.raises(ValueError, match="'bought' is 2"):
        bandit.update(decision, {"basket": 50.0, "bought": 2})
    bandit.update(decision, {"bought": 1})
    bandit.update(decision, {"bought": 1, "basket": 3.0})
    bandit.learn({"arm": [0, 0], "bought": [0, np.nan], "basket": [None, 6.0]})
    assert bandit.summary()["pulls"].tolist() == [3, 0, 0]
    assert_moments(draws_of(bandit, "p")[:, 0], 0.5, stats.beta(2, 2).std())
    assert_moments(draws_of(bandit, "mu")[:, 0], 3, np.sqrt(1 / 3))


def test_an_outcome_answers_to_its_data_name():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2)[index()], observed=pm.Data("seen", np.array([0])))
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), seed=0)
    bandit.update(bandit.select(available=[0]), {"seen": 1.5})
    bandit.learn({"arm": [0], "seen": [1.5]})
    assert_moments(draws_of(bandit, "mu")[:, 0], 1, np.sqrt(1 / 3))
    with pytest.raises(ValueError, match="same outcome"):
        bandit.learn({"arm": [0], "seen": [1.5], "y": [1.5]})


def test_learned_rows_count_for_the_arm_with_their_inputs():
    bandit = bb.Bandit(emax_model(), seed=0)
    bandit.learn(pd.DataFrame({"dose": [0, 7, 2.5, 2.5], "response": 0.1, "note": "ignored"}))
    bandit.learn({"arm": [160], "response": [0.3]})
    bandit.learn({"dose": [], "response": []})
    assert bandit.summary()["pulls"].tolist() == [1, 2, 0, 0, 0, 0, 0, 1]
    assert "5 outcomes" in repr(bandit)


@pytest.mark.parametrize(
    ("change", "count", "message"),
    [
        ({"arm": ["A", "Z"]}, None, "unknown arm 'Z' in row 'tue'"),
        ({"reward": [1, np.nan]}, None, "'reward' in row 'tue' is missing"),
        ({"reward": [1, "n/a"]}, None, "'reward' in row 'tue' is the text"),
        ({"x": [[1, 2], [1]]}, None, "'x' in row 'tue' has shape"),
        ({"x": [[1, 2], None]}, None, "'x' in row 'tue' is missing"),
        ({"x": None}, None, "needs a column 'x'"),
        ({"arm": None}, None, "needs a column 'arm_index', or a column 'arm'"),
        ({"reward": None}, None, "no column for the outcome 'reward'"),
        ({"n": [1, -1]}, "n", "'n' in row 'tue' is negative"),
        ({"n": [1, 0.5]}, "n", "'n' in row 'tue' is 0.5"),
        ({}, "n", "count must name a column"),
    ],
)
def test_a_bad_table_is_rejected_whole(linear, change, count, message):
    columns = {"arm": ["A", "B"], "x": [[1, 2], [3, 4]], "reward": [1, 2]} | change
    table = pd.DataFrame({k: v for k, v in columns.items() if v is not None}, ["mon", "tue"])
    before = linear.summary({"x": [1, 1]})
    with pytest.raises(ValueError, match=message):
        linear.learn(table, count=count)
    assert linear.summary({"x": [1, 1]}).equals(before)


def test_ties_break_at_random():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("gain") * (pm.Data("dose", [0.0]) > 0), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": [1, 0, 2, 3]}), seed=0)
    counts = Counter(decision.arm for decision in bandit.select_many(3000))
    assert [counts[dose] for dose in range(4)] == pytest.approx([0, 1000, 1000, 1000], abs=110)
    assert bandit.probabilities().tolist() == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3])


def test_minimising_keeps_the_sign():
    costs = bb.RewardModel(
        bb.gaussian_model(2, prior_mean=[5, 6], prior_sd=1, noise_sd=1),
        {"arm_index": [0, 1]},
        minimize=True,
    )
    bandit = bb.Bandit(costs, seed=0)
    cheaper, gap = stats.norm.cdf(1 / np.sqrt(2)), stats.norm(-1, np.sqrt(2))
    expected = [0, 5, 1, 5 - 1.645, 5 + 1.645, cheaper, gap.expect(lambda d: d, lb=0)]
    assert bandit.summary().loc[0].tolist() == pytest.approx(expected, abs=0.03)
    assert np.mean([d.arm == 0 for d in bandit.select_many(4000)]) == pytest.approx(
        cheaper, abs=0.03
    )
    assert_moments(draws_of(bandit, "expected_reward"), np.array([5, 6]), 1)


def test_an_undefined_reward_is_an_error():
    with pm.Model() as model:
        dose = pm.Data("dose", [1.0])
        pm.Normal("y", pm.Normal("slope") * dose * pm.math.log(dose), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": [1, 0]}))
    for look in (bandit.select, bandit.summary, bandit.probabilities):
        with pytest.raises(ValueError, match="reward of arm 0 is NaN"):
            look()


def test_each_arms_weights_form_their_own_block():
    bandit, rng = (
        bb.Bandit(bb.linear_model(1000, 5, prior_sd=1, noise_sd=1), seed=0),
        np.random.default_rng(0),
    )
    arms = np.tile(np.arange(1000), 2)
    bandit.learn({"arm": arms, "x": rng.normal(size=(2000, 5)), "reward": rng.normal(size=2000)})
    assert np.bincount(bandit.engine._z.labels()).tolist() == [5] * 1000


@pytest.mark.parametrize("value", [np.timedelta64(3, "s"), np.ma.masked, 10**400, 1j])
def test_values_that_are_not_plain_numbers_are_refused(value):
    bandit = bb.Bandit(bb.gaussian_model(2), seed=0)
    with pytest.raises(ValueError, match="'reward'"):
        bandit.update(bandit.select(), value)
    with pytest.raises(ValueError, match="'reward' in row 0"):
        bandit.learn({"arm": [0], "reward": [value]})


def test_a_mask_is_not_a_list_of_labels():
    with pytest.raises(ValueError, match="boolean mask"):
        bb.Bandit(bb.bernoulli_model(2)).select(available=np.array([False, True]))


def test_a_history_from_arms_in_another_order_cannot_teach_the_wrong_arm():
    old, new = (bb.Bandit(bb.bernoulli_model(list(order)), seed=0) for order in ("AB", "BA"))
    old.update(old.select(available=["A"]), 1)
    with pytest.raises(ValueError, match="'arm_index' in row 1 is 0, but arm 'A' has 1"):
        new.learn(old.history())
    new.learn(old.history().drop(columns="arm_index"))
    assert new.summary()["mean"]["A"] == pytest.approx(2 / 3, abs=0.01)
