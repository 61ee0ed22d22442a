"""Files that earlier releases wrote still open. Never write these fixtures again: add new ones."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.choice.rules import Rules
from tests.support import assert_moments, draws_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
RULES = {"expiry": bb.Expiry(outcome=0.0, rounds=3), "forgetting": bb.Window(100), "floor": 0.01}


def model(sd=1.0):
    with pm.Model(coords={"ad": ["007", "é"]}) as ads:
        ad, words = pm.Data("ad_index", np.array([0])), pm.Data("words", np.zeros((1, 256)))
        mean = pm.Normal("mu", 0, sd, dims="ad")[ad] + words.sum(1) * pm.Data("hour", [0.0])
        pm.Normal("y", mean + pm.Data("xy", np.zeros((1, 2))).sum(1), 1, observed=[0.0])
    return bb.RewardModel(ads, {"ad_index": ["007", "é"]})


def write(bandit):
    """What each fixture holds: every kind of event, column and status."""
    context = {"words": np.eye(256)[9], "hour": 0.5, "xy": [1.0, -1.5]}
    bandit.set_model(model())
    bandit.learn(
        {"arm": ["é"], **{n: [v] for n, v in context.items()}, "y": [2.0], "n": [3]}, count="n"
    )
    bandit.add_arms(["new"])
    _, late, wrong, _, _ = (
        bandit.select(context, available=[a]) for a in ["007"] * 3 + ["new"] * 2
    )
    bandit.update(wrong, 400.0)
    bandit.update(late, 1.0)
    bandit.correct(wrong, 4.0)
    bandit.retire("é")


def from_snapshot(tmp_path):
    bandit = bb.Bandit.load(FIXTURES / "format1.bandit", model())
    assert bandit._loop.updater.given_policy == bb.ThompsonSampling(scale=0.9)
    assert bandit._loop.rules == Rules(**RULES, propensities=True)
    assert bandit._loop.updater.agent.inference == bb.SMC(particles=512)
    return bandit


def from_journal(tmp_path):
    return bb.Bandit(model(), journal=shutil.copy(FIXTURES / "format1.db", tmp_path))


def from_checkpoint(tmp_path):
    path = shutil.copy(FIXTURES / "format1.db", tmp_path)
    return bb.Bandit(model(), journal=bb.Journal(path, name="checkpointed"))


@pytest.mark.sweep("from_snapshot")
@pytest.mark.parametrize("opened", [from_snapshot, from_journal, from_checkpoint])
def test_format_1(opened, tmp_path):
    history = (bandit := opened(tmp_path)).history()
    assert history["arm"].tolist() == ["é", "007", "007", "007", "new", "new"]
    assert history["status"].tolist() == [
        "past",
        "expired",
        "observed",
        "observed",
        "pending",
        "pending",
    ]
    assert history["y"].tolist()[:4] == [2, 0, 1, 4]
    assert history["count"].tolist() == [3, 1, 1, 1, 1, 1]
    assert history["propensity"].tolist()[1:] == [1] * 5
    assert history["time"][2] > pd.Timestamp("2026-01-01", tz="UTC")
    assert np.array_equal(history["words"][6], np.eye(256)[9])
    assert history["xy"][6].tolist() == [1, -1.5]
    assert bandit.as_of(4).history()["status"][3] == "pending"
    bandit.update_many(history["id"].tolist()[4:], [-1.0, -1.0])
    assert_moments(
        draws_of(bandit, "mu"), [5 / 4, 6 / 4, -2 / 3], np.array([4, 4, 3]) ** -0.5, 1000
    )
    with pytest.raises(ValueError, match="retired"):
        bandit.select({}, available=["é"])


def open_model():
    with pm.Model(coords={"stores": [1, 0]}) as shops:
        level = pm.Normal("mu", dims="stores")[pm.Data("store", np.array([0]))]
        pm.Normal("y", level + pm.Data("offer", [0.0]), 1, observed=[0.0])
    return bb.RewardModel(shops, {"offer": [0]}, open_dims=["stores"])


def write_members(bandit):
    """What format 2's fixtures hold: members that take a spare slot, and one that needs more."""
    for store in 7, 0, 9, 8, 7:
        bandit.update(bandit.select({"store": store}), float(store))


@pytest.mark.parametrize("name", ["format2.bandit", "format2.db"])
def test_format_2(name, tmp_path):
    path, model = shutil.copy(FIXTURES / name, tmp_path), open_model()
    bandit = bb.Bandit(model, journal=path) if name.endswith("db") else bb.Bandit.load(path, model)
    assert bandit.history()["store"].tolist() == [7, 0, 9, 8, 7]
    bandit.update(bandit.select({"store": 2}), 2.0)
    assert bandit.posterior(8).posterior["stores"].values.tolist() == [1, 0, 7, 9, 8, 2]
    sds = np.array([1, 2, 3, 2, 2, 2]) ** -0.5
    assert_moments(draws_of(bandit, "mu"), [0, 0, 14 / 3, 9 / 2, 8 / 2, 2 / 2], sds, 1000)


LIVE_RULES = {
    "delay": bb.Delay(seconds=3600),
    "forgetting": bb.Discount(half_life=86400),
    "ignore_extra": True,
    "propensities": True,
}


def write_reports(bandit, clock):
    """What the `format2_reports` fixtures hold: ids, offers, times and each new kind of report."""
    for own in "order-1", 2, None, None, None, None:
        bandit.select({"browser": "lynx"}, available=["A"], id=own)
    ids = bandit.history()["id"].tolist()
    clock[0] += 600
    bandit.update_many(ids[:2], [1, 1], at=[1e9 + 100, 1e9 + 200])
    bandit.update(ids[2], 1, played="B", at=1e9 + 300)
    bandit.update(ids[3], 1)
    bandit.cancel(ids[4])


@pytest.mark.parametrize("name", ["format2_reports.bandit", "format2_reports.db"])
def test_format_2_reports(name, tmp_path, clock):
    path, coins = shutil.copy(FIXTURES / name, tmp_path), bb.bernoulli_model(["A", "B"])
    clock[0] += 86400
    if name.endswith("db"):
        bandit = bb.Bandit(coins, journal=path, **LIVE_RULES)
    else:
        bandit = bb.Bandit.load(path, coins)
        assert (bandit._loop.rules, "background" in repr(bandit)) == (Rules(**LIVE_RULES), True)
    history = bandit.history()
    assert history["id"].tolist()[:2] == ["order-1", 2]
    assert history["arm"].tolist() == list("AABAAA")
    assert history["status"].tolist() == ["observed"] * 4 + ["cancelled", "pending"]
    assert history["propensity"].fillna(0).tolist() == pytest.approx([1, 1, 0, 1, 1, 1])
    assert history["available"].tolist() == [("A",)] * 6
    assert history["weight"].tolist() == [0.5] * 6
    waits = (history["outcome_time"] - history["time"]).dt.total_seconds()
    assert waits.fillna(0).tolist() == [100, 200, 300, 600, 0, 0]
    # After a day, silence is all but a failure. Each row has half its weight.
    truth = stats.beta([2.5, 1.5], [1.5, 1])
    assert_moments(draws_of(bandit, "p"), truth.mean(), truth.std(), 1000)
    assert bandit.select(id=2).arm == "A"
    assert len(bandit.history()) == 6


SHORT = bb.Expiry(outcome=0, rounds=5)


def write_batches(bandit):
    """What format 3's fixtures hold: the meaning of silence, and the decisions of one call."""
    bandit.update(bandit.select_many(4, available=["A"])[2], 1)
    bandit.select_many(5, available=["B"])


@pytest.mark.parametrize("name", ["format3.bandit", "format3.db"])
def test_format_3(name, tmp_path):
    path, coins = shutil.copy(FIXTURES / name, tmp_path), bb.bernoulli_model(["A", "B"])
    bandit = bb.Bandit(coins, journal=path) if name.endswith("db") else bb.Bandit.load(path, coins)
    statuses = ["expired", "expired", "observed", "expired", *["pending"] * 5]
    assert (bandit._loop.rules.expiry, bandit.history()["status"].tolist()) == (SHORT, statuses)
    assert bandit._loop.history.rows().follows.tolist() == [0, 1, 1, 1, 0, 1, 1, 1, 1]
    assert bandit.summary()["mean"].tolist() == pytest.approx([2 / 6, 1 / 2], abs=0.01)


BUILDERS = {
    "gaussian": lambda **given: bb.gaussian_model(["a", "b"], **given),
    "learned_noise": lambda: bb.gaussian_model(["a", "b"], noise_sd=None),
    "poisson": lambda: bb.poisson_model(["a", "b"], alpha=2),
    "linear": lambda: bb.linear_model(["a", "b"], 2),
    "logistic": lambda: bb.logistic_model(["a", "b"], 2),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_builder_from_before_it_learned_its_units(name, tmp_path):
    """Each file has 40 rows, an added arm and a pending decision."""
    journal = bb.Journal(shutil.copy(FIXTURES / "format2_defaults.db", tmp_path), name=name)
    model, context = BUILDERS[name](), {"x": [1.0, 0.0]} if name in ("linear", "logistic") else None
    loaded = bb.Bandit.load(FIXTURES / f"format2_defaults_{name}.bandit", model)
    for bandit in loaded, bb.Bandit(model, journal=journal):
        assert bandit.history()["status"].tolist() == ["past"] * 40 + ["pending"]
        means = bandit.summary(context)["mean"]
        assert means.index.tolist() == ["a", "b", "c"]
        wanted = (
            pytest.approx([0.5, 0.95], abs=0.05)
            if name == "logistic"
            else pytest.approx([50, 60], abs=0.4)
        )
        assert means[:2].tolist() == wanted
        bandit.update(bandit.history()["id"].iloc[-1], 1)


def test_the_old_priors_are_had_by_giving_them(tmp_path):
    model = BUILDERS["gaussian"](prior_mean=0, prior_sd=1, noise_sd=1)
    bandit = bb.Bandit.load(FIXTURES / "format2_defaults_gaussian.bandit", model)
    assert bandit.summary().loc["a", "mean"] == pytest.approx(50 * 20 / 21, abs=0.01)
    bandit.save(tmp_path / "given.bandit")
    with pytest.raises(bb.ModelError, match="prior_sd was given and is learned"):
        bb.Bandit.load(tmp_path / "given.bandit", BUILDERS["gaussian"](prior_mean=0, noise_sd=1))
