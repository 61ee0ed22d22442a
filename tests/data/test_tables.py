"""Tables as users hold them, in every call that takes one."""

import io
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from sklearn.linear_model import Ridge

import bayesbandits as bb

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_frame = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


def line(arms):
    """With slope ~ N(0, 1) and unit noise, the mean slope is sum(x y) / (1 + sum(x^2))."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("dose", [0.0]), observed=[0.0])
    table = {"dose": arms} if isinstance(arms, list | np.ndarray) else arms
    return bb.Bandit(bb.RewardModel(model, table), seed=0)


def shop(countries=("FR", "DE"), arms=None):
    with pm.Model(coords={"country": countries}) as model:
        level = pm.Normal("level", dims="country")[pm.Data("market", np.array([0]))]
        pm.Normal("y", level + pm.Normal("slope") * pm.Data("price", [0.0]), observed=[0.0])
    return bb.Bandit(bb.RewardModel(model, {"price": [1.0, 2.0]} if arms is None else arms), seed=0)


def coins(labels="AB"):
    return bb.Bandit(bb.bernoulli_model(list(labels)), seed=0)


def linear():
    return bb.Bandit(bb.linear_model(["A", "B"], n_features=2), seed=0)


def pulls(bandit, context=None):
    return bandit.summary(context)["pulls"].tolist()


def through_csv(history, **options):
    return pd.read_csv(io.StringIO(history.to_csv()), **options)


# Series


def test_series_are_paired_by_index():
    bandit = linear()
    x = pd.DataFrame([[3, 4], [1, 2]], ["v", "u"])
    arm, reward = pd.Series({"u": "A", "v": "B"}), pd.Series({"v": 20, "u": 10})
    bandit.learn({"arm": arm, "x": x, "reward": reward})
    rows = [(r.arm, *r.x, r.reward) for r in bandit.history().itertuples()]
    assert rows == [("A", 1, 2, 10), ("B", 3, 4, 20)]


def test_series_of_arms_and_contexts_are_paired_by_index():
    table = {"price": pd.Series({0: 1.0, 1: 2.0}), "market": pd.Series({1: "DE", 0: "FR"})}
    assert shop(arms=table).select(available=[1]).inputs == {"price": 2.0, "market": 1}
    bandit = shop(arms={"market": ["FR"]})
    bandit.add_arms({"market": pd.Series({"new": "DE"})})
    assert list(bandit.summary({"price": 1}).index) == ["FR", "DE"]
    with pm.Model() as model:
        mean = pm.Normal("w") * pm.Data("dose", [0.0]) + pm.Data("a", [0.0]) * pm.Data("b", [0.0])
        pm.Normal("y", mean, observed=[0.0])
    a = pd.Series(np.arange(40.0))
    for n in (3, 40):
        bandit = bb.Bandit(bb.RewardModel(model, {"dose": [0, 1]}), seed=0)
        decisions = bandit.select_many({"a": a[:n], "b": a[:n][::-1]})
        assert [(d.inputs["a"], d.inputs["b"]) for d in decisions] == [(i, i) for i in range(n)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": [1, 2]}, "no index on 'n'"),
        ({"reward": pd.Series([0, 1], ["u", "u"])}, "repeat in the index of 'reward'"),
        ({"reward": pd.Series({("u", 1): 0, ("v", 1): 1})}, "numbers of levels"),
        ({"reward": pd.Series({"u": 1})}, "'reward' in row 'v' is missing"),
    ],
)
def test_series_that_cannot_be_paired_are_refused(change, message):
    table = {"arm": pd.Series({"u": "A", "v": "B"}), "reward": pd.Series({"v": 0, "u": 1})}
    with pytest.raises(ValueError, match=message):
        (bandit := coins()).learn(table | change)
    assert bandit.history().empty


def test_series_with_one_index_pair_with_lists_by_position():
    bandit, index = coins(), [5, 5, 2]
    table = {"arm": pd.Series(list("ABA"), index), "reward": pd.Series([1, 0, 1], index)}
    bandit.learn(table | {"n": [1, 2, 4]}, count="n")
    assert pulls(bandit) == [5, 2]


# Decimals


@pytest.mark.parametrize("number", [Decimal, Fraction])
def test_exact_numbers_are_numbers(number):
    bandit, half, tenth = linear(), number("0.5"), number("0.1")
    bandit.update(decision := bandit.select({"x": [half, tenth]}), half)
    bandit.correct(decision, {"reward": tenth})
    table = {"arm": ["A"], "x": [[half, tenth]], "reward": [tenth], "n": [number(3)]}
    bandit.learn(table, count="n")
    bandit.learn(pd.DataFrame(table))
    history = bandit.history()
    assert np.stack(history["x"]).tolist() == [[0.5, 0.1]] * 3
    assert history["reward"].tolist() == [0.1] * 3
    assert history["count"].tolist() == [1, 3, 1]


def test_a_decimal_nan_is_missing():
    with pytest.raises(ValueError, match="'reward' in row 1 is missing"):
        coins().learn({"arm": ["A", "B"], "reward": [Decimal(1), Decimal("NaN")]})


def test_decimal_arms_and_float_arms_find_each_other():
    bandit = line([Decimal("19.99")])
    bandit.add_arms([24.99])
    bandit.learn({"arm": [19.99, Decimal("24.99"), Decimal("24.99")], "y": [1, 1, 1]})
    assert pulls(bandit) == [1, 2]
    assert bandit.select(available=[Decimal("24.99")]).inputs == {"dose": 24.99}


def test_a_constant_grows_by_decimals():
    with pm.Model(coords={"item": ["a"]}) as model:
        cost = pm.Data("cost", [1.0], dims="item")[pm.Data("i", np.array([0]))]
        pm.Normal("y", pm.Normal("base", 0, 0.01) - cost, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"i": ["a"]}), seed=0)
    bandit.add_arms(["b"], data={"cost": [Decimal("2.5")]})
    assert bandit.summary()["mean"].tolist() == pytest.approx([-1, -2.5], abs=0.01)


# polars and Arrow


@every_frame
def test_frames_are_learned_and_selected_from(frame):
    bandit, x = linear(), [[1.0, 2.0], [3.0, 4.0]]
    bandit.learn(frame({"arm": ["B", "A"], "x": x, "reward": [Decimal("0.5"), Decimal("1.5")]}))
    rows = [(r.arm, *r.x, r.reward) for r in bandit.history().itertuples()]
    assert rows == [("B", 1, 2, 0.5), ("A", 3, 4, 1.5)]
    assert [d.inputs["x"].tolist() for d in bandit.select_many(frame({"x": x}))] == x
    decision = bandit.select(available=frame({"arm": ["B"], "x": x[1:]}))
    assert (decision.arm, decision.inputs["x"].tolist()) == ("B", x[1])


@every_frame
def test_frames_hold_arms(frame):
    bandit = line(frame({"dose": [5, 10]}))
    bandit.add_arms(frame({"dose": [20]}))
    assert list(bandit.summary().index) == [5, 10, 20]
    fitted = bb.Bandit(bb.EstimatorModel(Ridge(), frame({"dose": [5, 10]})), seed=0)
    assert fitted.select(available=[10]).inputs == {"dose": 10}


@every_frame
@pytest.mark.parametrize("change", [{"reward": [1, None]}, {"x": [[1, 2], None]}])
def test_a_null_is_missing(frame, change):
    table = {"arm": ["A", "B"], "x": [[1, 2], [3, 4]], "reward": [1, 2]} | change
    with pytest.raises(ValueError, match=f"{next(iter(change))!r} in row 1 is missing"):
        linear().learn(frame(table))


@pytest.mark.parametrize("column", [pl.Series, pa.array, lambda v: pa.chunked_array([v])])
def test_columns_of_polars_and_arrow_pair_by_position(column):
    bandit = bb.Bandit(bb.bernoulli_model(column(["A", "B"])), seed=0)
    bandit.learn({"arm": column(["A", "B"]), "reward": pd.Series([True, False], [1, 0])})
    assert bandit.history().set_index("arm")["reward"].to_dict() == {"A": 1, "B": 0}
    assert bandit.select(available=column(["B"])).arm == "B"


def test_a_polars_column_of_matrices():
    with pm.Model() as model:
        mean = pm.Data("m", np.zeros((1, 2, 2))).sum((1, 2)) + pm.Data("dose", [0.0])
        pm.Normal("y", pm.Normal("w") * mean, observed=[0.0])
    bandit, m = bb.Bandit(bb.RewardModel(model, {"dose": [0, 1]})), np.arange(8.0).reshape(2, 2, 2)
    bandit.learn(pl.DataFrame({"m": pl.Series(m), "dose": [0, 1], "y": [1, 2]}))
    np.testing.assert_array_equal(np.stack(bandit.history()["m"]), m)


def test_a_log_is_evaluated_alike_in_every_form():
    warnings.simplefilter("ignore", bb.OverlapWarning)  # pytest restores the filters afterwards
    live = bb.Bandit(bb.linear_model(["1", "2"], n_features=2), propensities=True, seed=0)
    for t in range(60):
        live.update(decision := live.select({"x": [1, t % 3 / 4]}), (t % 5) * (decision.arm == "1"))
    log, fresh = live.history(), live.as_of(0)
    expected = bb.evaluate(fresh, log, bounds=(-9, 9))
    forms = [
        pl.from_pandas(log),
        through_csv(log),
        live.history(labels=True),
        log.assign(reward=log["reward"].map(Decimal)),
        dict(log.items()) | {"reward": log["reward"][::-1]},
    ]
    for form in forms:
        pd.testing.assert_frame_equal(bb.evaluate(fresh, form, bounds=(-9, 9)), expected)


# Histories


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("carry", [pd.DataFrame, through_csv, pl.from_pandas, dict])
def test_a_history_keeps_its_counts_and_leaves_out_what_is_pending(carry, labels):
    original, copy = coins(), coins()
    original.learn({"arm": ["A", "A"], "reward": [1, 0], "n": [90, 10]}, count="n")
    _, second = original.select_many(2, available=["B"])
    original.update(second, 1)
    copy.learn(carry(original.history(labels=labels)))
    assert pulls(copy) == [100, 1]
    assert copy.summary()["mean"].tolist() == pytest.approx([91 / 102, 2 / 3], abs=0.005)
    assert len(copy.history()) == 3


def test_a_history_that_is_empty_or_all_pending_teaches_nothing():
    original, copy = linear(), linear()
    for _ in range(2):
        copy.learn(original.history(labels=True))
        copy.learn(through_csv(original.history()))
        original.select({"x": [1, 2]})
    assert copy.history().empty


def test_pending_rows_that_the_user_filled_in_are_learned():
    original, copy = coins(), coins()
    original.select_many(3, available=["A"])
    copy.learn(original.history().fillna({"reward": 0}))
    assert pulls(copy) == [3, 0]


def test_a_history_whose_model_took_our_names():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 1, 1, shape=2)[pm.Data("arm", np.array([0]))]
        pm.Poisson("count", rate, observed=[0])
    original, copy = (bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}), seed=0) for _ in "ab")
    original.learn({"arm": [1], "count": [3], "n": [9]}, count="n")
    copy.learn(through_csv(original.history()))
    assert pulls(copy) == [0, 9]
    assert copy.summary().loc[1, "mean"] == pytest.approx(28 / 10, abs=0.01)


@pytest.mark.parametrize("others", [{}, {"status": ["expired"], "weight": [2.5]}])
def test_the_count_of_another_table_is_not_used_unasked(others):
    bandit = coins()
    with pytest.warns(UserWarning, match="count='count'"):
        bandit.learn({"arm": ["A"], "reward": [1], "count": [7]} | others)
    assert pulls(bandit) == [1, 0]


@pytest.mark.parametrize(
    "labels",
    [["01", "02"], ["None", "B"], [("a", 1), ("b", 2)], list(pd.date_range("2024", periods=2))],
)
def test_labels_survive_a_csv_file(labels):
    arms = pd.DataFrame({"dose": [1, 2]}, pd.Index(labels, tupleize_cols=False))
    original, copy = line(arms), line(arms)
    original.learn({"dose": [1, 2, 2, 7], "y": [0.0] * 4})
    copy.learn(through_csv(original.history()))
    assert pulls(copy) == [1, 2]


def test_vectors_survive_a_csv_file():
    original, copy = linear(), linear()
    x = [[1.0, -0.25], [1e-9, 3e5]]
    original.learn({"arm": ["A", "B"], "x": x, "reward": [1, 2]})
    copy.learn(table := through_csv(original.history()))
    assert np.stack(copy.history()["x"]).tolist() == x
    with pytest.raises(ValueError, match="'x' in row 0 was cut short"):
        copy.learn(table.assign(x="[1. ... 2.]"))


def test_labels_carry_a_history_to_coords_in_another_order():
    original, copy = shop(["FR", "DE"]), shop(["DE", "FR"])
    original.update(original.select({"market": "DE"}), 0.5)
    assert original.history()["market"].tolist() == [1]
    copy.learn(through_csv(original.history(labels=True)))
    assert copy.history(labels=True)["market"].tolist() == ["DE"]
    assert copy.history()["market"].tolist() == [0]


def test_labels_show_arms_that_were_added():
    bandit = coins()
    bandit.add_arms(["C"])
    bandit.select(available=["C"])
    assert bandit.history(labels=True)["arm_index"].tolist() == ["C"]


def test_coords_that_a_file_turned_into_numbers_are_pointed_out():
    original, copy = shop(["1", "2"]), shop(["1", "2"])
    original.update(original.select({"market": "1"}), 0.5)
    copy.learn(through_csv(original.history(labels=True), dtype={"market": str}))
    assert copy.history()["market"].tolist() == [0]
    with pytest.warns(UserWarning, match="also spell its coords"):
        copy.learn(through_csv(original.history(labels=True)))


def test_an_unknown_arm_does_not_teach_another_in_silence():
    original = coins("AB")
    original.learn({"arm": ["B"], "reward": [1]})
    with pytest.warns(UserWarning, match="'B' in row 1 is not an arm.*teaches arm 'C'"):
        coins("AC").learn(original.history())


# Rounding


@pytest.mark.parametrize("column", ["dose", "arm"])
@pytest.mark.parametrize("dtypes", [(float, float), (float, np.float32), (np.float32, float)])
def test_rows_reach_arms_that_differ_by_rounding(column, dtypes):
    grid = np.arange(-1, 1.05, 0.1)  # its zero is -2e-16
    bandit = line(grid.astype(dtypes[0]))
    bandit.learn({column: grid.round(1).astype(dtypes[1]), "y": np.zeros(21)})
    assert pulls(bandit) == [1] * 21


@pytest.mark.parametrize(
    ("arms", "rows", "expected"),
    [
        ([1e-12, 2e-12, 100], [1e-12, np.float32(2e-12), 0, 1.1e-12, 3e-12], [1, 1, 0]),
        ([0, 1], [1e-12, 1.00001], [0, 0]),
        ([0.3, 0.1 + 0.2], [0.3, 0.3, 0.1 + 0.2, np.float32(0.3)], [2, 1]),
        ([0.3, 0.3 + 1e-9], [np.float32(0.3)], [0, 0]),
        ([10**7, 10**12], [10**7 + 1, 10**12 + 1], [0, 0]),
    ],
)
def test_distinct_values_are_never_merged(arms, rows, expected):
    bandit = line(arms)
    bandit.learn({"dose": rows, "y": np.zeros(len(rows))})
    assert pulls(bandit) == expected


def test_every_input_must_match():
    bandit = shop(arms={"price": [0.1 + 0.2, 0.3, 0.5], "market": ["FR", "DE", "FR"]})
    bandit.learn({"price": [0.3, 0.1 + 0.2, 0.5], "market": ["FR", "DE", "DE"], "y": [0, 0, 0]})
    assert pulls(bandit) == [1, 1, 0]


def test_rounding_in_available_and_in_a_new_model():
    bandit = line(np.linspace(0, 1, 11))
    bandit.update(bandit.select(available=[0.3]), 1.0)
    assert pulls(bandit)[3] == 1
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("dose", [0.0]), observed=[0.0])
    bandit.set_model(bb.RewardModel(model, {"dose": [0.3, 0.5]}))
    assert pulls(bandit) == [1, 0]


def test_rounding_in_a_log():
    log = {"y": [0, 1] * 20, "propensity": [0.5] * 40}
    bandit = line([0.1 + 0.2, 0.5])
    expected = bb.evaluate(bandit, log | {"dose": [0.1 + 0.2, 0.5] * 20}, bounds=(-9, 9))
    for column in ("dose", "arm"):
        assert bb.evaluate(bandit, log | {column: [0.3, 0.5] * 20}, bounds=(-9, 9)).equals(expected)
    with pytest.raises(ValueError, match="'dose' in row 1 is not that of arm 2e-12"):
        bb.evaluate(line([1e-12, 2e-12]), log | {"arm": [1e-12, 2e-12] * 20, "dose": [1e-12] * 40})


# Frames with no labels


@every_frame
def test_row_numbers_credit_no_other_arm(frame):
    bandit = line([0, 1, 2])
    with pytest.raises(ValueError, match=r"default index.*'dose' in row 1 is not that of arm 1"):
        bandit.select(available=frame({"dose": [0, 50]}))
    for dose in (50, 2):
        bandit.update(bandit.select(available=frame({"dose": [dose]})), 1.0)
    assert bandit.history()["arm"].tolist() == [-1, 2]
    assert pulls(bandit) == [0, 0, 1]
    assert bandit.summary().loc[1, "mean"] == pytest.approx(52 / 2505, abs=0.001)


def test_row_numbers_serve_where_they_mislead_nobody():
    def offered(bandit, frame):
        return list(bandit.probabilities(available=frame).index)

    bandit = shop(arms=pd.DataFrame({"price": [0.1 + 0.2, 7]}, [0, 1]))
    today = pd.DataFrame({"market": ["DE", "FR"]})
    assert offered(bandit, today) == [0, 1]
    assert offered(bandit, today.loc[[0]]) == [0]
    assert offered(bandit, today.assign(price=[0.3, 7])) == [0, 1]
    assert offered(bandit, today.assign(price=9).loc[[1]]) == [1]
    assert offered(bandit, today.assign(price=9).rename_axis("arm")) == [0, 1]
    assert offered(line([10, 20]), pd.DataFrame({"dose": [50, 60]})) == [0, 1]
