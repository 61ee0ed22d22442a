"""A history under another model: `set_model`, `refit=True`, and models that have grown."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb
from tests.support import index

AB = ["A", "B"]


def valued_ads(values, regions=("north", "south")):
    with pm.Model(coords={"ad": AB, "region": list(regions)}) as model:
        p, ad = pm.Beta("p", 1, 1, dims="ad"), index("i")
        pm.Bernoulli("click", p[ad], observed=[0])
        pm.Deterministic("worth", p[ad] * pm.Data("value", np.array(values), dims="ad")[ad])
    return bb.RewardModel(model, {"i": AB}, reward="worth")


def funnel(*outcomes):
    with pm.Model() as model:
        arm = index("i")
        for name in outcomes:
            pm.Bernoulli(name, (p := pm.Beta(f"p_{name}", 1, 1, shape=2))[arm], observed=[0])
        pm.Deterministic("worth", p[arm])
    return bb.RewardModel(model, {"i": [0, 1]}, reward="worth")


def pages(layouts):
    with pm.Model(coords={"layouts": layouts, "offers": ["none", "gift"]}) as model:
        look, lure = (
            pm.Normal("look", 0, 5, dims="layouts"),
            pm.Normal("lure", 0, 0.01, dims="offers"),
        )
        pm.Normal("spend", look[index("layout")] + lure[index("offer")], 0.1, observed=[0.0])
    arms = pd.DataFrame({"layout": ["grid", "list"], "offer": "none"}, ["grid", "list"])
    return bb.RewardModel(model, arms)


def prices(values, name="price"):
    with pm.Model() as model:
        mean = pm.Normal("slope") * pm.Data(name, [0.0]) + pm.Data("gift", [0.0])
        pm.Normal("spend", mean, 1, observed=[0.0])
    return bb.RewardModel(model, {name: values, "gift": np.zeros(len(values))})


def test_growth_does_not_hide_a_change_to_the_constants(tmp_path):
    bandit = bb.Bandit(valued_ads([1, 2]))
    bandit.add_arms(["C"], coords={"region": ["east"]}, data={"value": [3]})
    bandit.save(path := tmp_path / "ads")
    with pytest.raises(bb.ModelError, match="the reward differs"):
        bb.Bandit.load(path, changed := valued_ads([10.5, 2]))
    with pytest.raises(bb.ModelError, match="not the one"):
        bb.Bandit.load(path, valued_ads([1, 2], ("south", "north")))
    bb.Bandit.load(path, changed, refit=True).save(path)
    means = bb.Bandit.load(path, changed).summary()["mean"]
    np.testing.assert_allclose(means, [5.25, 1, 1.5], rtol=0.02)


def test_growth_does_not_hide_a_change_to_a_table_of_means(tmp_path):
    means = pd.DataFrame({"A": [0.3, 0], "B": [0, 0.2]})
    bandit = bb.Bandit(means, bb.Competitive(bb.UCB()))
    bandit.add_arms(pd.DataFrame({"C": [0.1, 0.1]}))
    bandit.save(path := tmp_path / "types")
    assert list(bb.Bandit.load(path, means).summary().index) == ["A", "B", "C"]
    with pytest.raises(bb.ModelError, match="the table of means differs"):
        bb.Bandit.load(path, 2 * means)


def test_new_priors_keep_the_added_arms(tmp_path):
    bandit = bb.Bandit(bb.bernoulli_model(AB), journal=tmp_path / "ads.db")
    bandit.add_arms(["C", "D"])
    bandit.update(bandit.select(available=["C"]), 1)
    bandit.save(tmp_path / "ads")
    wary = bb.bernoulli_model(AB, beta=3)
    for refitted in (
        bb.Bandit.load(tmp_path / "ads", wary, refit=True),
        bb.Bandit(wary, journal=bb.Journal(tmp_path / "ads.db", refit=True)),
        bb.Bandit(wary, journal=tmp_path / "ads.db"),
    ):
        np.testing.assert_allclose(refitted.summary()["mean"], [0.25, 0.25, 0.4, 0.25], atol=0.01)


def test_an_arm_with_a_pending_decision_cannot_be_dropped():
    bandit = bb.Bandit(bb.bernoulli_model(["A", "B", "C"]))
    pending = bandit.select(available=["C"])
    with pytest.raises(ValueError, match="for round 1, but has no arm 'C'"):
        bandit.set_model(bb.bernoulli_model(AB))
    bandit.update(pending, 1)
    assert bandit.summary()["pulls"].tolist() == [0, 0, 1]


def test_an_outcome_that_went_unread_comes_back_as_itself():
    bandit = bb.Bandit(funnel("sale", "click"))
    bandit.update(bandit.select(), {"click": 1, "sale": 0})
    bandit.set_model(funnel("click"))
    bandit.set_model(funnel("sale"))
    assert bandit.history().loc[1, ["click", "sale"]].tolist() == [1, 0]


def test_a_row_at_no_arm_follows_its_coords():
    bandit = bb.Bandit(pages(["grid", "list"]))
    bandit.learn({"layout": ["grid"], "offer": ["gift"], "spend": [3.0]})
    bandit.set_model(pages(["list", "grid"]))
    np.testing.assert_allclose(bandit.summary()["mean"], [3, 0], atol=0.1)


def test_a_model_can_be_swapped_back():
    bandit = bb.Bandit(AB, bb.UCB())
    bandit.update(bandit.select(available=["A"]), 1)
    bandit.set_model(valued_ads([1, 1]))
    bandit.update(bandit.select(available=["B"]), 0)
    bandit.set_model(bb.bernoulli_model(["B", "A"]))
    np.testing.assert_allclose(bandit.summary()["mean"], [1 / 3, 2 / 3], atol=0.01)


def test_numbered_arms_cannot_rewrite_the_history():
    bandit = bb.Bandit(prices([10, 20]))
    bandit.update(bandit.select(available=[0]), 1.0)
    with pytest.raises(ValueError, match="arm 0 has another 'price'"):
        bandit.set_model(prices([5, 10, 20]))
    bandit.set_model(prices([10, 20, 5]))
    bandit.set_model(prices([1000, 2000, 500], "cents"))
    assert bandit.history().loc[1, ["price", "cents"]].tolist() == [10, 1000]


def test_past_rows_keep_the_inputs_that_were_played(tmp_path):
    def priced(*values):
        with pm.Model() as model:
            pm.Normal("spend", pm.Normal("slope") * pm.Data("price", [0.0]), 1, observed=[0.0])
        return bb.RewardModel(model, pd.DataFrame({"price": values}, ["low", "high"]))

    bandit, cheaper = bb.Bandit(priced(3.0, 4.0), journal=tmp_path / "shop.db"), priced(1.0, 2.0)
    bandit.update(bandit.select(available=["low"]), 6.0)
    pending = bandit.select(available=["high"])
    bandit.save(tmp_path / "shop")
    reopened = bb.Bandit(cheaper, journal=bb.Journal(tmp_path / "shop.db", refit=True))
    bandit.set_model(cheaper)
    for each in bandit, reopened, bb.Bandit.load(tmp_path / "shop", cheaper, refit=True):
        each.update(pending, 8.0)
        assert each.history()["price"].tolist() == [3, 4]
        slope = (3 * 6 + 4 * 8) / (1 + 3**2 + 4**2)
        np.testing.assert_allclose(each.summary()["mean"], [slope, 2 * slope], atol=0.01)


def test_a_row_keeps_the_coord_that_was_played_when_its_arm_takes_another():
    def offering(layout):
        with pm.Model(coords={"layouts": ["grid", "list"]}) as model:
            pm.Normal("spend", pm.Normal("look", dims="layouts")[index("layout")], observed=[0.0])
        return bb.RewardModel(model, pd.DataFrame({"layout": [layout]}, ["home"]))

    bandit = bb.Bandit(offering("grid"))
    bandit.update(bandit.select(), 3.0)
    bandit.set_model(offering("list"))
    assert bandit.history(labels=True)["layout"].tolist() == ["grid"]


def test_any_list_of_labels_brings_retired_arms_back():
    bandit = bb.Bandit(AB, bb.UCB())
    for labels in ("A",), np.array(["A"]), pd.Index(["A"]):
        bandit.retire("A")
        bandit.add_arms(labels)
        assert list(bandit.summary().index) == AB
