"""Every call matches a label in the same way."""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest

import bayesbandits as bb

LONG = 7_300_000_000_000_000_001


def stores(labels):
    with pm.Model(coords={"stores": labels}) as model:
        level = pm.Normal("level", dims="stores")[pm.Data("store", np.array([0]))]
        pm.Normal("y", level * pm.Data("dose", [0.0]), observed=[0.0])
    return bb.Bandit(bb.RewardModel(model, {"dose": [0, 1]}, open_dims=["stores"]), seed=0)


def test_an_odd_space_splits_no_arm():
    bandit = bb.Bandit(bb.bernoulli_model(["Ad A", "Ad B"]), seed=0)
    log = {"arm": ["Ad\u00a0A", "Ad B ", "Ad A"] * 10, "reward": [1, 0, 1] * 10}
    found = bb.evaluate(bandit, log | {"propensity": [2 / 3, 1 / 3, 2 / 3] * 10})
    assert found.loc["snips", "estimate"] == pytest.approx(0.5, abs=0.01)
    bandit.learn(log)
    assert bandit.summary()["pulls"].tolist() == [20, 10]
    assert bandit.select(available=["Ad\u202fB"]).arm == "Ad B"


def test_labels_that_the_model_keeps_apart_stay_apart():
    bandit = bb.Bandit(bb.bernoulli_model(["a b", "a\u00a0b"]), seed=0)
    bandit.learn({"arm": ["a\u00a0b"], "reward": [1]})
    assert bandit.summary()["pulls"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("known", "given", "stored"),
    [
        (["Le Mans"], ["Le\u00a0Mans", "Le Puy", "Le\u00a0Puy"], ["Le Mans", "Le Puy", "Le Puy"]),
        ([0.1, 0.2], np.float32([0.2, 0.1, 0.2]), [0.2, 0.1, 0.2]),
        ([LONG], pd.array([LONG + 1, LONG, LONG + 2]), [LONG + 1, LONG, LONG + 2]),
    ],
)
def test_members_of_an_open_dimension(known, given, stored):
    bandit = stores(known)
    bandit.learn(pd.DataFrame({"store": given, "dose": 1, "y": 0.0}))
    bandit.select_many(pd.DataFrame({"store": given}))
    assert bandit.history()["store"].tolist() == stored * 2


@pytest.mark.parametrize("frame", [lambda t: pd.DataFrame(t, dtype="Int64"), pl.DataFrame])
def test_a_gap_does_not_round_long_ids(frame):
    bandit = bb.Bandit(bb.bernoulli_model([LONG, LONG + 1]), seed=0)
    bandit.learn(frame({"arm": [LONG + 1, None], "arm_index": [1, 1], "reward": [1, 0]}))
    assert bandit.summary()["pulls"].tolist() == [0, 2]


def test_a_long_id_that_has_been_a_float_is_refused():
    with pytest.raises(ValueError, match="lost its last digits"):
        stores([LONG]).learn({"store": [float(LONG)], "dose": [1], "y": [0.0]})
