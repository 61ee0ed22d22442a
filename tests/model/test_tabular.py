"""The model for a table of contexts, and its engine against a dense Gaussian."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.inference.gaussian.core.exchangeable import ExchangeableGaussian


def visitors(n, seed=0):
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(n) < 0.1, np.nan, rng.uniform(18, 80, n))
    town = [f"town {code}" for code in rng.zipf(1.3, n) % 5000]
    table = {"age": age, "income": rng.lognormal(10, 1.5, n), "town": town, "version": 3}
    return pd.DataFrame(table | {"member": rng.random(n) < 0.5})


def means(table):
    """The arms share a large effect of income. Age, a gap in it and one town tell them apart."""
    shared = 3 * np.log(table["income"])
    young = np.where(table["age"].isna(), -2, 2 * np.cos(table["age"] / 12))
    return np.c_[shared, shared + young, shared + 4 * (table["town"] == "town 1") - 1]


@cache
def model():
    return bb.tabular_model(["none", "coupon", "gift"], visitors(400))


def trained(n=1500, factor=1.0, zero=0.0, **settings):
    table, arms = visitors(n, 1), np.arange(n) % 3
    y = np.random.default_rng(2).normal(means(table)[np.arange(n), arms])
    bandit = bb.Bandit(model(), seed=0, **settings)
    bandit.learn(table.assign(arm_index=arms, reward=zero + factor * y))
    return bandit


@pytest.mark.parametrize("excess", [-0.9, 0.0, 30.0])
def test_the_storage_is_the_dense_posterior(excess):
    rng, arms, size = np.random.default_rng(0), np.arange(30) % 3, 4
    x, y, weights = rng.normal(size=(30, size)), rng.normal(size=30), rng.uniform(0.2, 2, 30)
    design = (np.eye(3)[arms][:, :, None] * x[:, None]).reshape(30, -1)
    prior = np.eye(12) + np.kron(np.full((3, 3), 1 / 3), excess * np.eye(size))
    covariance = np.linalg.inv(prior + design.T * weights @ design)
    mean = covariance @ (design.T @ (weights * y))
    z = ExchangeableGaussian(
        np.zeros((3, size, size)), np.zeros((3, size)), 0, np.full(size, excess)
    )
    for row in range(30):
        z.add_row(z.project(x[row]), arms[row], y[row], weights[row])
    at = np.kron(np.eye(3), x[0])
    assert z.mean.ravel() == pytest.approx(mean)
    assert z.misfit == pytest.approx(weights @ (y * (y - design @ mean)))
    assert z.project(x[0]).covariance == pytest.approx(at @ covariance @ at.T)
    assert z.moments(x, arms)[1] == pytest.approx(np.diag(design @ covariance @ design.T))
    assert z.variances()[0] == pytest.approx(covariance.diagonal().reshape(3, -1).sum(0))
    drawn = np.cov(z.deviations(20_000, rng).reshape(-1, 12).T)
    assert drawn == pytest.approx(covariance, abs=0.05 * covariance.max())


def test_it_learns_a_messy_table_and_its_intervals_cover():
    bandit, new = trained(), visitors(60, 3)
    assert bandit.engine.name == "gaussian"
    tables = [bandit.summary(context) for context in new.to_dict("records")]
    found, truth = (np.array([t[name] for t in tables]) for name in ("mean", "sd")), means(new)
    centres, sds = found
    assert np.mean(truth.max(1) - truth[np.arange(60), centres.argmax(1)]) < 0.05
    assert np.mean(abs(centres - truth) < stats.norm.ppf(0.95) * sds) > 0.8


def test_it_plays_the_posterior_that_it_shows():
    bandit, context = trained(60), visitors(1, 4).iloc[0].to_dict()
    for _ in range(5):
        bandit.update(bandit.select(context), 30.0)
    rewards = (
        bandit.posterior(context=context).posterior["expected_reward"].to_numpy().reshape(-1, 3)
    )
    played = pd.Series([bandit.select(context).arm for _ in range(600)]).value_counts() / 600
    wanted = np.bincount(rewards.argmax(1), minlength=3) / len(rewards)
    assert played.reindex(["none", "coupon", "gift"], fill_value=0).tolist() == pytest.approx(
        wanted, abs=0.07
    )
    assert bandit.summary(context)["sd"].to_numpy() == pytest.approx(rewards.std(0), rel=0.06)


@pytest.mark.sweep("1-1000000.0")
@pytest.mark.parametrize(("factor", "zero"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_the_rewards_unit_changes_no_choice(factor, zero):
    def arms(factor, zero):
        bandit, table, played = bb.Bandit(model(), bb.TSUCB(), seed=0), visitors(40, 5), []
        for context, own in zip(table.to_dict("records"), means(table), strict=True):
            decision = bandit.select(context)
            bandit.update(decision, zero + factor * own[decision.inputs["arm_index"]])
            played.append(decision.arm)
        return played

    assert arms(factor, zero) == arms(1, 0)


@pytest.mark.slow
def test_gaps_and_new_labels_through_a_file_and_a_journal(tmp_path):
    odd = {"age": None, "income": pd.NA, "town": "Atlantis", "version": 4, "member": True}
    bandit = bb.Bandit(model(), journal=tmp_path / "journal.db", seed=0)
    for reward, context in enumerate([odd, odd | {"town": np.nan, "income": 1e300}]):
        bandit.update(bandit.select(context), reward)
    bandit.add_arms(["voucher"])
    bandit.save(tmp_path / "bandit")
    rebuilt = model.__wrapped__()
    relearned = bb.Bandit(model())
    relearned.add_arms(["voucher"])
    relearned.learn(bandit.history())
    for other in (
        bb.Bandit.load(tmp_path / "bandit", rebuilt),
        bb.Bandit(model(), journal=tmp_path / "journal.db"),
        relearned,
    ):
        assert other.history()["town"].tolist() == ["(other)", "(missing)"]
        assert other.history()["age"].isna().all()
        assert other.summary(odd)["mean"].tolist() == pytest.approx(
            bandit.summary(odd)["mean"].tolist(), abs=0.1
        )
    bandit.set_model(bb.tabular_model(["none", "coupon", "gift", "voucher"], visitors(50, 9)))
    assert len(bandit.history()) == 2


@pytest.mark.slow
def test_it_can_be_inspected_and_copied():
    table = visitors(30)[["age", "member"]]
    copied = bb.tabular_model(2, table).pymc_model
    assert "ZeroSumNormal" in copied.str_repr()
    bandit = bb.Bandit(copied, seed=0)
    rewards = np.random.default_rng(0).normal(5e6, 1e4, 30)
    bandit.learn(table.fillna(40).assign(arm_index=[0, 1] * 15, reward=rewards))
    assert set(bandit.diagnose().checks.loc[["engine", "fit", "prior"], "status"]) == {"ok"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": [1, 2], "reward": [0, 1]}, "Leave out the arms and the outcomes"),
        ({"x": [1, 1]}, "no column of the contexts varies"),
        ({"x": [1, np.inf]}, "finite"),
        ({"x": [[1], [2]]}, "one number or label"),
        ({0: [1, 2]}, "rename"),
        ({"x": pd.to_datetime(["2020-01-01", "2021-01-01"])}, "weekday"),
        ({"x": []}, "some rows"),
    ],
)
def test_a_table_that_cannot_serve(table, message):
    with pytest.raises(ValueError, match=message):
        bb.tabular_model(2, pd.DataFrame(table))


def test_a_cost_and_a_later_model_that_allows_no_gap():
    table = pd.DataFrame({"age": [20, 40, None, 60] * 5})
    bandit = bb.Bandit(bb.tabular_model(2, table, minimize=True), seed=0)
    bandit.learn(table.assign(arm=[0] * 10 + [1] * 10, reward=[9.0] * 10 + [1.0] * 10))
    assert bandit.select({"age": 30}).arm == 1
    with pm.Model() as line:
        slope = pm.Normal("slope", shape=2)[pm.Data("arm_index", [0])]
        pm.Normal("reward", slope * pm.Data("age", [0.0]), observed=[0.0])
    with pytest.raises(ValueError, match="'age', which the history lacks for round 3"):
        bandit.set_model(bb.RewardModel(line, {"arm_index": [0, 1]}))


def _clicks(reward):
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"age": rng.uniform(16, 75, 400), "device": ["phone", "laptop"] * 200})
    users.loc[::3, "age"] = np.nan
    log = users.assign(arm=rng.choice(["A", "B"], 400))
    bandit = bb.Bandit(bb.tabular_model(["A", "B"], users), seed=0)
    bandit.learn(log.assign(reward=reward(log, rng)))
    return bandit, users


@pytest.mark.slow
def test_the_spread_of_clicks_raises_no_alarm():
    def clicked(log, rng):
        return rng.random(400) < np.where((log.arm == "A") & (log.device == "phone"), 0.5, 0.02)

    assert _clicks(clicked)[0].diagnose().ok


@pytest.mark.sweep("device == 'phone'-device = 'phone'")
@pytest.mark.parametrize(
    ("quiet", "words"), [("age != age", "age missing"), ("device == 'phone'", "device = 'phone'")]
)
def test_a_diagnosis_names_gaps_and_categories(quiet, words):
    bandit, _ = _clicks(lambda log, rng: rng.normal(0, 6 - 5 * log.eval(quiet)))
    assert words in bandit.diagnose().checks.loc["fit", "finding"]


def test_predict_takes_arms_by_label_and_messages_give_the_remedy():
    bandit, users = _clicks(lambda log, rng: rng.normal(log.arm == "A"))
    rows = users.iloc[[7, 3]]
    by_label = bandit.predict(at=rows.assign(arm=["B", "A"]))
    assert by_label.identical(bandit.predict(at=rows.assign(arm_index=[1, 0])))
    assert bandit.predict(at={"arm": ["B"]}, context=rows.iloc[0]).arm.values.tolist() == ["B"]
    with pytest.raises(ValueError, match="unknown arm 'C' in row 7"):
        bandit.predict(at=rows.assign(arm="C"))
    with pytest.raises(ValueError, match="but arm 'A' has 0"):
        bandit.predict(at=rows.assign(arm="A", arm_index=1))
    with pytest.raises(ValueError, match="None for a missing value"):
        bandit.select({"age": 30})
    with pytest.raises(ValueError, match="ignore_extra=True"):
        bandit.select({"age": 30, "device": None, "user": 7})
