"""The command's own models: long tails, and segments."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.cli.families import robust_noise


def test_one_huge_outcome_widens_its_own_arm(run):
    spent = np.random.default_rng(0).negative_binomial(0.3, 0.1, 1000)
    table = pd.DataFrame({"arm": ["A", "B"] * 1000, "purchases": spent.repeat(2)})
    table.loc[0, "purchases"] += 20_000
    answer = run(table.to_csv(index=False), "--outcome", "purchases")
    assert "long tails" in answer["model"]
    arms, own = pd.DataFrame(answer["arms"]), table.groupby("arm")["purchases"]
    assert arms["mean"].tolist() == pytest.approx(own.mean().tolist(), abs=0.2)
    assert arms["sd"][0] == pytest.approx(own.sem()["A"], rel=0.02)
    assert 0.5 < arms["p_best"][0] < 0.85
    forced = run(table.to_csv(index=False), "--outcome", "purchases", "--family", "poisson")
    assert "too narrow" in forced["warnings"][0]


@pytest.mark.sweep("2.5-sizes2", "1.2-sizes2")
@pytest.mark.parametrize("sizes", [(1000, 1000), (50, 2000), (3, 3)])
@pytest.mark.parametrize("tail", [1.2, 2.5])
def test_equal_arms_are_seldom_told_apart(sizes, tail):
    """A calibrated chance passes 0.99 for one arm or the other in 2% of runs."""
    rng, cells, ones, sure = (
        np.random.default_rng(0),
        np.repeat([0, 1], sizes),
        np.ones(sum(sizes)),
        0,
    )
    for _ in range(500):
        values = rng.pareto(tail, len(cells)) * (rng.random(len(cells)) < 100 / len(cells))
        errors = robust_noise(values, ones, cells, (2,), ones) / np.sqrt(sizes)
        gap = values[cells == 0].mean() - values[cells == 1].mean()
        sure += abs(gap) > stats.norm.ppf(0.99) * np.hypot(*errors)
    assert sure <= stats.binom.ppf(0.99, 500, 0.02)


def test_big_spenders_do_not_blur_another_segment():
    rng, cells, ones = np.random.default_rng(0), np.arange(4).repeat(5000), np.ones(20_000)
    values = rng.exponential(np.array([1, 30, 1, 30])[cells])
    noise = robust_noise(values, ones, cells, (2, 2), ones)
    assert noise.ravel() == pytest.approx([1, 30, 1, 30], rel=0.06)


def test_a_stray_code_among_clicks_is_refused(run):
    assert "99.0 is not 0 or 1" in run("arm,outcome\nA,1\nA,0\nB,1\nB,99")


@pytest.mark.slow
def test_a_small_segment_borrows_and_a_large_one_need_not(run):
    rows = [
        f"{region},A,4000,400\n{region},B,4000,{600 + at}\n" for at, region in enumerate("PQRS")
    ]
    text = "Region,Variant,Visitors,Clicks\n" + "".join(rows) + "T,A,9000,1400\nT,B,9000,1200\n"
    answer = run(text + ",A,10,1\n,B,12,1", "--by", "region", "--control", "A")
    table = pd.DataFrame(answer["arms"]).set_index(["segment", "arm"])
    shares = table["allocation"].unstack()
    assert shares.sum(axis=1).tolist() == pytest.approx([1] * 6)
    assert shares.loc["P", "B"] > 0.99 and shares.loc["T", "A"] > 0.99  # noqa: PT018
    assert shares.loc["(blank)", "B"] > 0.65  # its own rows give 0.44
    assert table.loc["(blank)", "pulls"].tolist() == [10, 12]
    assert table.loc[("T", "B"), "lift"] == pytest.approx(-200 / 9000, abs=0.004)


SHOP = """
import numpy as np, pymc as pm, bayesbandits as bb
with pm.Model(coords={"lands": ["FR", "DE"]}) as shop:
    slope = pm.Normal("slope", dims="lands")[pm.Data("land", np.array([0]))]
    pm.Normal("y", slope * pm.Data("dose", [0.0]), 1, observed=[0.0])
model = bb.RewardModel(shop, {"dose": [0, 1]})
"""


def test_segments_of_a_model_match_the_closed_form(run, tmp_path):
    files = {"shop.py": SHOP, "log.csv": "Land,dose,y\nDE,1,2\nFR,1,-1\nDE,0,5"}
    right = stats.norm.cdf(np.array([1, -0.5]) / 0.5**0.5)  # each slope is N(y / 2, 1 / 2)
    answer = run(files, "--by", "Land", "--csv", str(tmp_path / "out.csv"))
    table = pd.read_csv(tmp_path / "out.csv", index_col=["segment", "arm"])
    assert table["allocation"].xs(1, level="arm").tolist() == pytest.approx(right, abs=0.01)
    assert [arm["pulls"] for arm in answer["arms"]] == [1, 1, 0, 1]
    assert "must name a context of the model: 'land'" in run(files, "--by", "dose")

    bandit = bb.Bandit(runpy.run_path(str(tmp_path / "shop.py"))["model"], seed=0)
    bandit.learn({"land": ["DE", "FR"], "dose": [1, 1], "y": [2, -1]})
    shares = bandit.probabilities(pd.DataFrame({"land": ["DE", "FR"]}, ["east", "west"]))
    assert shares[1].to_dict() == pytest.approx({"east": right[0], "west": right[1]}, abs=0.01)
    for form in {"land": ["DE", "FR"]}, [{"land": "DE"}, {"land": "FR"}]:
        assert bandit.probabilities(form).equals(shares.reset_index(drop=True))
    with pytest.raises(ValueError, match="in row 1 of the contexts, 'land' is the text 'UK'"):
        bandit.probabilities({"land": ["DE", "UK"]})
