"""A labelled vector is matched to the model's coords, wherever it is given."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesbandits as bb

CHANNELS = ["tv", "search", "social"]
SHUFFLED = pd.Series({"social": 10.0, "tv": 50.0, "search": 20.0})
FRAME, RIGHT = SHUFFLED.to_frame().T, [50, 20, 10]


def media(channels=CHANNELS, dims=("week", "channel")):
    with pm.Model(coords={"channel": channels, "week": [0]}) as model:
        spend, cost = (pm.Data(name, np.ones((1, 3)), dims=dims) for name in ("spend", "cost"))
        gain = pm.Normal("gain", 1, 1, dims="channel")
        each = pm.Deterministic("each", gain * spend - cost, dims=("week", "channel"))
        pm.Deterministic("total", each.sum(1))
        pm.Normal("sales", each, 1, observed=np.zeros((1, 3)), dims=dims)
    return model


@pytest.fixture(scope="module")
def model():
    return bb.RewardModel(media(), {"spend": bb.Simplex(3, 80)}, "total")


def assert_all_right(bandit):
    for name in "spend", "cost", "sales":
        assert np.stack(bandit.history()[name]).tolist() == [RIGHT] * len(bandit.history())


@pytest.mark.parametrize("given", [SHUFFLED, xr.DataArray(SHUFFLED), pd.Series(RIGHT), RIGHT])
def test_one_round(model, given):
    bandit = bb.Bandit(model, seed=0)
    bandit.update(bandit.select({"cost": given}), {"sales": given}, played=given)
    assert_all_right(bandit)


@pytest.mark.parametrize(
    "column", [FRAME, xr.DataArray(FRAME), [SHUFFLED], pd.Series([SHUFFLED]), pd.DataFrame([RIGHT])]
)
def test_tables(model, column):
    bandit = bb.Bandit(model, seed=0)
    bandit.learn(dict.fromkeys(["spend", "cost", "sales"], column))
    (decision,) = bandit.select_many({"cost": column})
    bandit.update(decision, None, played=RIGHT)
    bandit.update_many([decision], {"sales": column})
    assert_all_right(bandit)
    spent = bandit.predict("spend", at={"spend": column})
    assert spent.sel(channel=CHANNELS)[0, 0, 0].values.tolist() == RIGHT
    listed = bb.Bandit(bb.RewardModel(media(), {"spend": column}, "total"))
    assert listed.predict("spend")[0, 0, 0].values.tolist() == RIGHT


@pytest.mark.parametrize(
    "labels", [["tv", "search", "radio"], ["tv", "tv", "social"], ["a", "b", "c"], [4, 5, 6]]
)
def test_other_labels_are_refused(model, labels):
    given, bandit = pd.Series(RIGHT, labels), bb.Bandit(model)
    calls = [
        lambda: bandit.select({"cost": given}),
        lambda: bandit.learn({"spend": given.to_frame().T, "cost": FRAME, "sales": FRAME}),
        lambda: bb.Bandit(model, constraints=[bb.Constraint("each", at_most=given)]),
        lambda: bb.RewardModel(media(), {"spend": bb.Simplex(3, 60, upper=given)}, "total"),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="coords are 'tv', 'search', 'social'"):
            call()


def test_an_input_with_no_coords_is_read_by_position():
    bandit = bb.Bandit(bb.RewardModel(media(dims=None), {"spend": FRAME}, "total"))
    assert bandit.predict("spend")[0, 0, 0].values.tolist() == [10, 50, 20]


def test_limits_are_compared_and_saved_in_the_models_order(model, tmp_path):
    split = bb.Simplex(3, 70, lower=[45, 5, 5], upper=SHUFFLED)
    assert "upper=(50.0, 20.0, 10.0)" in repr(bb.RewardModel(media(), {"spend": split}, "total"))
    with pytest.raises(ValueError, match="is above upper"):
        bb.RewardModel(
            media(), {"spend": bb.Simplex(3, 70, lower=[0, 30, 0], upper=SHUFFLED)}, "total"
        )
    limit = bb.Constraint("spend", at_least=[45, 5, 5], at_most=SHUFFLED + 1)
    bandit = bb.Bandit(model, constraints=[limit], seed=0)
    bandit.save(tmp_path / "saved")
    for each in bandit, bb.Bandit.load(tmp_path / "saved", model):
        assert each.select({"cost": RIGHT}).arm == pytest.approx(RIGHT, abs=2.01)


def test_a_new_model_must_keep_the_order_of_the_coords(model, tmp_path):
    other = bb.RewardModel(media(CHANNELS[::-1]), {"spend": bb.Simplex(3, 80)}, "total")
    bb.Bandit(model).save(tmp_path / "saved")
    for bandit in bb.Bandit(model), bb.Bandit.load(tmp_path / "saved", model):
        with pytest.raises(ValueError, match="Keep the old order"):
            bandit.set_model(other)
    with pytest.raises(ValueError, match="the coords of 'spend' differ"):
        bb.Bandit.load(tmp_path / "saved", other)
    with pytest.raises(ValueError, match="Keep the old order"):
        bb.Bandit.load(tmp_path / "saved", other, refit=True)
    bb.Bandit(model, journal=tmp_path / "journal.db")
    with pytest.raises(ValueError, match="the coords of 'spend' differ"):
        bb.Bandit(other, journal=tmp_path / "journal.db")


def test_priors_and_constants_are_matched_to_the_arms():
    bandit = bb.Bandit(bb.bernoulli_model(CHANNELS, alpha=SHUFFLED, beta=100 - SHUFFLED))
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.5, 0.2, 0.1], abs=0.005)
    with pm.Model(coords={"arm": ["radio"]}) as priced:
        price = pm.Data("price", [1.0], dims="arm")[pm.Data("arm_index", [0])]
        pm.Normal("reward", pm.Normal("slope") * pm.Deterministic("paid", price), observed=[0.0])
    bandit = bb.Bandit(priced)
    bandit.add_arms(CHANNELS, data={"price": SHUFFLED})
    assert bandit.predict("paid")[0, 0].values.tolist() == [1, *RIGHT]


def test_results_carry_the_coords(model):
    bandit, context = bb.Bandit(model, seed=0), {"cost": RIGHT}
    bandit.learn(dict.fromkeys(["spend", "cost", "sales"], FRAME))
    tree = bandit.posterior(8, context, groups="all")
    for variable in (
        tree.posterior["optimal_spend"],
        tree.observed_data["sales"],
        tree.posterior_predictive["sales"],
        tree.constant_data["cost"],
        bandit.predict("each", context),
    ):
        assert variable.dims[-1] == "channel"
        assert variable["channel"].values.tolist() == CHANNELS
    with pytest.raises(ValueError, match=r"table\[columns\].*'tv', 'search', 'social'"):
        bandit.learn({"tv": [1], "cost": FRAME, "sales": FRAME})


def test_plots_name_the_shares(model):
    plt = pytest.importorskip("matplotlib.pyplot")
    bandit, context = bb.Bandit(model, seed=0), {"cost": RIGHT}
    bandit.learn(dict.fromkeys(["spend", "cost", "sales"], FRAME))
    named, numbered = (bb.plots.curve(bandit, f"spend[{at}]", context) for at in ("search", 1))
    assert named.get_xlabel() == numbered.get_xlabel() == "spend[search]"
    np.testing.assert_array_equal(named.lines[0].get_ydata(), numbered.lines[0].get_ydata())
    legend = bb.plots.allocation(bandit).get_legend()
    assert [text.get_text() for text in legend.texts] == [f"spend[{c}]" for c in CHANNELS]
    plt.close("all")
