"""What each plot draws, against values worked out by hand."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.text import Text
from scipy import stats

import bayesbandits as bb
from bayesbandits.plots.style import plain_all
from benchmarks.structured import three_curves
from tests.support import play

HISTORIES = [bb.plots.allocation, bb.plots.regret, bb.plots.posterior_over_time]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def texts(ax):
    ax.figure.canvas.draw()
    shown = ax.figure.findobj(lambda artist: isinstance(artist, Text) and artist.get_visible())
    return [text.get_text().replace(r"\$", "$") for text in set(shown)]


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def data_points(ax):
    return ax.containers[0].lines[0].get_xydata().astype(float)


@cache
def slope_model(minimize=False):
    with pm.Model() as model:
        x, z = pm.Data("x", [0.0]), pm.Data("z", [0.0])
        mean = (pm.Normal("slope", 0, 5) + pm.Normal("lift", 0, 5) * z) * x
        pm.Normal("y", mean, 0.1, observed=[0.0])
    return bb.RewardModel(model, {"x": [-1, 1, 2]}, minimize=minimize)


def sloped(minimize=False):
    """The truth is (1 + 2 z) x, and each arm is seen in contexts of its own."""
    x, z = np.tile([-1, 1, 2], 40), np.tile([-1, 0, 1], 40)
    bandit = bb.Bandit(slope_model(minimize), seed=0)
    y = np.random.default_rng(0).normal((1 + 2 * z) * x, 0.1)
    bandit.learn({"x": x, "z": z, "y": y})
    return bandit


def coins():
    bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    bandit.learn({"arm": ["A"] * 20 + ["B"] * 20, "reward": [0, 0, 0, 1] * 5 + [1, 1, 1, 0] * 5})
    return bandit


def test_arms_shows_the_beta_intervals():
    ax = bb.plots.arms(coins())
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, stats.beta([[6], [16]], [[16], [6]]).ppf([0.05, 0.95]), 0.02)
    assert {"<1% (20)", ">99% (20)"} <= set(texts(ax))


@pytest.mark.parametrize(("minimize", "row"), [(False, 2), (True, 0)])
def test_arms_marks_the_leader(minimize, row):
    ax = bb.plots.arms(sloped(minimize), {"z": 0})
    assert [line.get_ydata().tolist() for line in ax.lines if line.get_marker() == "D"] == [[row]]
    assert ("lowest is best" in ax.get_xlabel()) == minimize


def test_curve_moves_the_data_to_the_plotted_context():
    ax = bb.plots.curve(sloped(), context={"z": 2})
    for x, y in (ax.lines[0].get_xydata().T, data_points(ax).T):
        np.testing.assert_allclose(y, 5 * x, atol=0.15)


def test_curve_gives_no_error_bar_to_few_or_equal_outcomes():
    bandit = bb.Bandit(bb.bernoulli_model(3), seed=0)
    bandit.learn({"arm": [0] * 10 + [1] * 10 + [2] * 2, "reward": [0, 1] * 5 + [0] * 11 + [1]})
    ax = bb.plots.curve(bandit)
    assert data_points(ax).tolist() == [[0, 0.5]]
    bar = ax.containers[0].lines[2][0].get_segments()[0][:, 1]
    np.testing.assert_allclose(bar, 0.5 + 2 * stats.sem([0, 1] * 5) * np.array([-1, 1]))
    assert ax.lines[-1].get_xydata().tolist() == [[1, 0], [2, 0.5]]


def test_curve_does_not_join_arms_that_share_a_value():
    with pm.Model() as model:
        mean = pm.Normal("a") * pm.Data("x", [0.0]) + pm.Normal("b") * pm.Data("z", [0.0])
        pm.Normal("y", mean, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": [0, 0, 1, 1], "z": [0, 1, 0, 1]}), seed=0)
    assert bb.plots.curve(bandit, "x").lines[0].get_linestyle() == "None"
    with pytest.raises(ValueError, match="'x', 'z'"):
        bb.plots.curve(bandit)


def test_posterior_over_time_follows_the_beta_medians():
    rounds, medians = bb.plots.posterior_over_time(coins(), "p", steps=5).lines[0].get_data()
    seen = np.minimum(rounds, 20)
    exact = stats.beta(1 + seen // 4, 1 + seen - seen // 4)
    assert (rounds[0], rounds[-1]) == (0, 40)
    np.testing.assert_array_less(np.abs(exact.cdf(medians) - 0.5), 4.5 * 0.5 / np.sqrt(1000))


def test_allocation_shows_who_was_played_when():
    ax = bb.plots.allocation(coins())
    assert legend_of(ax) == ["B", "A"]
    first, second = (band.get_paths()[0] for band in ax.collections)
    points = [(10, 0.1), (10, 0.9), (30, 0.1), (30, 0.9)]
    assert first.contains_points(points).tolist() == [True, True, False, False]
    assert second.contains_points(points).tolist() == [False, False, True, True]


@pytest.mark.parametrize(("minimize", "per_cycle"), [(False, 0 + 1 + 0), (True, 3 + 2 + 9)])
def test_regret_scores_each_round_in_its_own_context(minimize, per_cycle):
    rounds, regret = bb.plots.regret(sloped(minimize)).lines[0].get_data()
    assert (rounds[-1], regret[0]) == (120, 0)
    assert regret[-1] == pytest.approx(40 * per_cycle, rel=0.05)


def test_structure_shades_the_confidence_set():
    bandit = bb.Bandit(three_curves(), bb.Competitive(bb.UCB(alpha=3, sigma=2)), seed=0)
    bandit.learn({"arm": [0], "y": [3.0], "n": [1000]}, count="n")
    ax, reach = bb.plots.structure(bandit), np.sqrt(2 * 3 * 4 * np.log(1000) / 1000) / 2
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    np.testing.assert_allclose([shaded.min(), shaded.max()], [0.5 - reach, 0.5 + reach], atol=0.015)
    assert legend_of(ax) == ["0 (competitive)", "1", "2", "confidence set"]


def test_structure_marks_the_best_arm_of_each_plausible_type():
    means = pd.DataFrame({"A": [3, 3, 0] * 10, "B": [1, 4, 9] * 10}, [f"t{i}" for i in range(30)])
    bandit = bb.Bandit(means, bb.Competitive(bb.UCB()), seed=0)
    bandit.learn({"arm": ["A"] * 50, "reward": [3] * 50})
    _, first, second = bb.plots.structure(bandit).lines
    assert sorted(first.get_xydata().tolist()) == [[x, 3] for x in range(10)]
    assert sorted(second.get_xydata().tolist()) == [[x, 4] for x in range(10, 20)]


def test_competitive_count_has_all_three_regimes():
    theta, counts = bb.plots.competitive_count(three_curves()).lines[0].get_data()
    assert np.interp([0.5, 1.8, 2.8], theta, counts).tolist() == [1, 2, 3]


@pytest.mark.slow
def test_200_arms_with_long_labels_stay_apart():
    labels = [f"Save $5 or $^_ on everything, variant {i}, with a blue banner" for i in range(200)]
    bandit = bb.Bandit(bb.bernoulli_model(labels), seed=0)
    play(bandit, 300, lambda decision: decision.arm == labels[7])
    table = pd.DataFrame(np.eye(200)[:10], columns=labels)
    plots = [bb.plots.arms(bandit), bb.plots.allocation(bandit)]
    plots += [bb.plots.posterior_over_time(bandit, steps=2)]
    plots += [bb.plots.structure(bb.Bandit(table, bb.Competitive(bb.UCB())))]
    for ax in plots:
        names = [text for text in texts(ax) if "variant" in text]
        assert 6 <= len(set(names)) == len(names) <= 25
        assert ax.get_position().width > 0.4


def test_dollars_are_not_formulas():
    label = r"$\no_^$"
    with pm.Model() as model:
        pm.Normal("y", pm.Normal(label + "b") * pm.Data(label, [0.0]), observed=[0.0])
    model = bb.RewardModel(model, pd.DataFrame({label: [1.0, 2.0]}, [label, "_b"]))
    bandit = bb.Bandit(model, bb.Competitive(bb.UCB()), seed=0)
    bandit.learn({"arm": [label, "_b"], "y": [0.0, 0.1]})
    world = bb.Environment.from_model(model, None)
    result = bb.simulate(world, {label: bandit}, horizon=2, runs=2, progress=False)
    plots = [bb.plots.arms, bb.plots.curve, bb.plots.allocation, bb.plots.posterior_over_time]
    plots += [bb.plots.structure, lambda _, ax: bb.plots.competitive_count(model, ax=ax)]
    for plot in [*plots, lambda _, ax: result.plot(ax)]:
        ax = pyplot.subplots()[1]
        assert plot(bandit, ax=ax) is ax
        assert any(label in text for text in texts(ax))


@given(
    st.lists(
        st.text("ab", max_size=40).map(lambda text: f"{'x' * 20}{text}{'y' * 12}"), unique=True
    )
    | st.lists(st.floats(1e6, 1e6 + 1), unique=True)
)
def test_shortened_labels_stay_distinct(labels):
    assert len(set(plain_all(labels))) == len(labels)


def test_before_any_data():
    bandit = bb.Bandit(slope_model(), seed=0)
    lower, upper = bb.plots.arms(bandit, {"z": 0}).collections[0].get_segments()[1][:, 0]
    assert (lower, upper) == pytest.approx(stats.norm(0, 5).interval(0.9), rel=0.03)
    assert not bb.plots.curve(bandit, context={"z": 0}).containers
    for plot in HISTORIES:
        with pytest.raises(ValueError, match="no rounds"):
            plot(bandit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.plots.arms(slope_model()), "expected a Bandit"),
        (lambda: bb.plots.curve(sloped()), "'z'"),
        (lambda: bb.plots.posterior_over_time(coins(), "q"), "not 'q'"),
        (lambda: bb.plots.structure(coins()), "only Competitive"),
        (lambda: bb.plots.competitive_count(["A", "B"]), "not a structured bandit"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not pyplot.get_fignums()
