"""Plots, checks, evaluation and commands, where a bandit has a region or constraints."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure

import bayesbandits as bb
from bayesbandits.cli import main
from tests.choice.test_constraints import TOXIC, taught, trial

SAFE = bb.Constraint("toxicity", at_most=0.35, chance=0.5)


def drawn(plot, *arguments, **settings):
    ax = plot(*arguments, **settings, ax=Figure().subplots())
    legend = ax.get_legend()
    return ax, [text.get_text() for text in legend.get_texts()] if legend else []


def learned(arms, mean, truth, shape=()):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Data("x", np.zeros((1, *shape)))), 0.01, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": arms}), seed=0)
    x = np.random.default_rng(0).dirichlet(np.ones(3), 200)
    x = x if shape else x[:, 0]
    bandit.learn({"x": x, "y": np.random.default_rng(1).normal(truth(x), 0.01)})
    return bandit


@pytest.mark.parametrize("name", ["toxicity", "toxic"])
def test_a_curve_by_name_has_its_data_and_what_is_ruled_out(name):
    ax, labels = drawn(bb.plots.curve, taught(SAFE), name=name)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), (1 + TOXIC) / 12, atol=0.01)
    np.testing.assert_allclose(ax.containers[0][0].get_ydata().astype(float), [0.2, 0.7])
    assert ("Limit" in labels) == (name == "toxicity")
    (shade,) = ax.collections[1].get_paths()
    assert (shade.vertices[:, 0].min(), shade.vertices[:, 0].max()) == (1.5, 2)


def test_a_curve_passes_through_the_best_split():
    gains = np.array([1.0, 2.0, 2.0])
    bandit = learned(
        bb.Simplex(3), lambda x: x**0.5 @ pm.Normal("g", shape=3), lambda x: x**0.5 @ gains, (3,)
    )
    ax, _ = drawn(bb.plots.curve, bandit, "x[0]")
    for x, y in ax.lines[0].get_data(), ax.containers[0][0].get_data():
        x, y = np.array([x, y], float)
        np.testing.assert_allclose(y, x**0.5 + (8 * (1 - x)) ** 0.5, atol=0.04)
    ax, labels = drawn(bb.plots.allocation, bandit)
    assert labels == ["x[0]", "x[1]", "x[2]"]
    np.testing.assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)
    with pytest.raises(ValueError, match=r"'x\[2\]'"):
        bb.plots.curve(bandit)


def test_a_wrong_curve_is_caught_along_an_interval():
    bandit = learned(
        bb.Interval(0, 1), lambda x: pm.Normal("a") + pm.Normal("b") * x, lambda x: 0.2 * x**2
    )
    assert "than predicted for x from" in " ".join(bandit.diagnose().checks.loc["fit"])
    with pytest.raises(ValueError, match="Interval"):
        bb.evaluate(bandit, bandit.history())


def test_plots_and_evaluation_keep_to_the_safe_arms():
    ax, labels = drawn(bb.plots.arms, bandit := taught(SAFE))
    assert (labels, [line.get_ydata().tolist() for line in ax.lines]) == (
        ["Ruled out"],
        [[0], [1], [2]],
    )
    plain, safe = (
        drawn(bb.plots.regret, b)[0].lines[0].get_ydata()[-1] for b in (taught(), bandit)
    )
    assert safe < 0.5 * plain
    dose = np.arange(600) % 3
    log = {"dose": dose, "cured": dose == 2, "toxic": 0 * dose, "propensity": np.full(600, 1 / 3)}
    assert bb.evaluate(bandit, log).loc["snips", "estimate"] == 0
    spender = bb.Bandit(trial(), constraints=[bb.Budget("cost", 9, horizon=9)])
    spender.select()
    for call in bb.plots.regret, lambda own: bb.evaluate(own, log):
        with pytest.raises(ValueError, match="Budget"):
            call(spender)


@pytest.mark.slow
def test_a_model_file_may_have_a_region_and_constraints(tmp_path, capsys):
    (file := tmp_path / "model.py").write_text(
        "import pymc as pm, bayesbandits as bb\n"
        "with pm.Model() as line:\n"
        "    pm.Normal('y', pm.Normal('a') * pm.Data('x', [0.0]), 0.1, observed=[0.0])\n"
        "model = bb.RewardModel(line, {'x': bb.Interval(0, 9)})\n"
        "environment = bb.Environment.from_model(model, {'a': 1})\n"
        "constraints = [bb.Constraint('y', at_most=4.1)]\n"
    )
    pd.DataFrame({"x": [9] * 30, "y": [9] * 30}).to_csv(log := tmp_path / "log.csv", index=False)
    main(["recommend", str(file), str(log), "--json", "--report", str(tmp_path / "page.html")])
    table = pd.DataFrame(json.loads(capsys.readouterr().out)["arms"]).set_index("arm")
    assert table.loc[4.0, "allocation"] == pytest.approx(1)
    size = ["--runs", "2", "--horizon", "12", "--batch", "3"]
    main(["simulate", str(file), *size, "--together", "--arms", "--json"])
    region, _ = json.loads(capsys.readouterr().out)["arms"]
    assert (region["named"], region["pulls"]) == (1, 12)


def test_a_curve_does_not_take_late_successes_for_all_the_data():
    with pm.Model() as model:
        pm.Bernoulli("sold", logit_p=pm.Normal("slope") * pm.Data("x", [0.0]), observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": [1, 2]}), delay=bb.Delay(rounds=3), seed=0)
    bandit.learn({"x": [1] * 8, "sold": [0, 0, 0, 1] * 2})
    bandit.update_many(bandit.select_many(20)[:8], [1] * 8)
    ax, _ = drawn(bb.plots.curve, bandit)
    assert ax.containers[0][0].get_ydata().tolist() == [0.25]
