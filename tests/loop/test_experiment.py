"""The life of an experiment: expiry, corrections, changing arms and models, forgetting, threads."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import Ridge

import bayesbandits as bb
from bayesbandits.choice.agent import Agent
from bayesbandits.inference.particles.tempering import Sampler
from tests.policies.test_policies import POLICIES, shared_slope
from tests.setups import pooled_ads
from tests.support import assert_moments, draws_of, emax_model, index, live_moments


@pytest.fixture(params=["memory", "journal"])
def new(request, tmp_path):
    """Build bandits. A journal must change none of this."""

    def build(model, policy=None, **settings):
        journal = bb.Journal(tmp_path / "j.db", fsync=False) if request.param == "journal" else None
        return bb.Bandit(model, policy, **{"seed": 0, "journal": journal} | settings)

    return build


def beta_of(bandit, arm=0):
    bandit.history()
    (cells,) = bandit.engine._cells
    return cells.a[arm], cells.b[arm]


def test_outcomes_in_any_order_twice_and_after_an_expiry(new):
    bandit = new(bb.bernoulli_model(1), expiry=bb.Expiry(outcome=0, rounds=4))
    one, two, three = bandit.select_many(3)
    for decision in three, one, one, two:
        bandit.update(decision, 1)
    assert bandit.summary()["pulls"].tolist() == [3]
    late, *others = (bandit.select() for _ in range(5))
    for decision in others:
        bandit.cancel(decision)
    assert bandit.summary()["pulls"].tolist() == [4]
    assert bandit.summary()["mean"].item() == pytest.approx(4 / 6, abs=0.01)
    bandit.update(late, 1)
    bandit.update(late, 1)
    assert bandit.summary()["pulls"].tolist() == [4]
    assert bandit.summary()["mean"].item() == pytest.approx(5 / 6, abs=0.01)
    with pytest.raises(ValueError, match=r"already 1.*correct"):
        bandit.update(late, 0)


def test_expiry_by_the_clock(new, clock):
    bandit = new(bb.bernoulli_model(1), expiry=bb.Expiry(outcome=0, seconds=3600))
    made = bandit.select()
    clock[0] += 3500
    assert bandit.history()["status"].tolist() == ["pending"]
    clock[0] += 200
    assert bandit.history()["status"].tolist() == ["expired"]
    bandit.update(made, 0)
    assert bandit.history()["status"].tolist() == ["observed"]
    assert beta_of(bandit) == (1, 2)


def normal_arms(labels="AB"):
    with pm.Model(coords={"arm": list(labels)}) as model:
        pm.Normal(
            "reward", pm.Normal("mu", 0, 1, dims="arm")[index("arm_index")], 1, observed=[0.0]
        )
    return model


def normal_truth(weights, values):
    precision = 1 + np.sum(weights)
    return np.dot(weights, values) / precision, precision**-0.5


ENGINES = ["conjugate", "gaussian", "smc", "laplace", bb.NUTS(refit_every=50), "advi"]


def assert_posterior(bandit, arm, truth):
    assert_moments(draws_of(bandit, "mu")[:, arm], *truth, ess=1000)


@pytest.mark.sweep("conjugate")
@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_every_engine_follows_late_outcomes_corrections_and_new_arms(engine):
    bandit = bb.Bandit(
        normal_arms(), inference=engine, expiry=bb.Expiry(outcome=-5, rounds=1), seed=0
    )
    first, second = (bandit.select(available=["A"]) for _ in range(2))
    bandit.update(second, 1e12 if engine == "conjugate" else 3)
    bandit.add_arms(["C"])
    bandit.retire("A")
    bandit.update(first, 2)
    bandit.correct(second, 1)
    bandit.update(bandit.select(available=["C"]), -1)
    assert_posterior(bandit, 0, normal_truth([1, 1], [2, 1]))
    assert_posterior(bandit, 2, normal_truth([1], [-1]))
    assert {decision.arm for decision in bandit.select_many(100)} == {"B", "C"}


@pytest.mark.sweep("conjugate-*", "gaussian-*", "smc-*", "laplace-*")
@pytest.mark.parametrize("rule", [bb.Discount(0.9), bb.Window(8)], ids=str)
@pytest.mark.parametrize("engine", ENGINES, ids=str)
def test_every_engine_ages_rows_from_their_decision(engine, rule):
    bandit = bb.Bandit(normal_arms(), inference=engine, forgetting=rule, seed=0)
    early = bandit.select_many(6, available=["A"])
    bandit.learn({"arm": ["B"] * 5, "reward": [0] * 5})
    for value, decision in enumerate(early):
        bandit.update(decision, value)
    ages = 10 - np.arange(6)
    weights = 0.9**ages if isinstance(rule, bb.Discount) else 1.0 * (ages < 8)
    assert_posterior(bandit, 0, normal_truth(weights, np.arange(6)))


@pytest.mark.parametrize("rule", [bb.Discount(0.5), bb.Window(2)], ids=str)
def test_the_bootstrap_forgets_and_grows(rule):
    bandit = bb.Bandit(normal_arms(), inference="bootstrap", forgetting=rule, seed=0)
    values = np.array([9, 11, 0, 2])
    bandit.learn({"arm": ["A"] * 4, "reward": values, "n": [4000] * 4}, count="n")
    bandit.add_arms(["C"])
    weights = [1, 2, 4, 8] if isinstance(rule, bb.Discount) else [0, 0, 1, 1]
    means = bandit.summary()["mean"]
    assert means["A"] == pytest.approx(np.average(values, weights=weights), abs=0.02)
    assert means["C"] == pytest.approx(0, abs=0.3)


def test_enumeration_and_estimators_forget_and_grow():
    with pm.Model() as sides:
        sign = 2 * pm.Bernoulli("up", 0.5) - 1
        pm.Normal("reward", sign * pm.Data("dose", [0.0]), 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(sides, {"dose": [0, 1]}), forgetting=bb.Discount(0.5), seed=0)
    bandit.learn({"dose": [1, 0], "reward": [1, 0]})
    bandit.add_arms([-1])
    assert bandit.engine.name == "enumeration"
    assert bandit.probabilities()[1] == pytest.approx(expit(0.5 * 2))

    model = bb.EstimatorModel(Ridge(), ["A", "B"], {"x": 0.0}, warmup=2)
    bandit = bb.Bandit(model, forgetting=bb.Window(40), seed=0)
    for best in "AB":
        bandit.learn(
            {"arm": ["A", "B"] * 20, "x": [0] * 40, "reward": [best == "A", best == "B"] * 20}
        )
        assert bandit.probabilities({"x": 0})[best] > 0.95
    bandit.add_arms(["C"])
    assert bandit.probabilities({"x": 0})["C"] > 0.1


@pytest.mark.sweep("memory")
def test_forgetting_returns_to_the_prior(new):
    bandit = new(bb.bernoulli_model(2, alpha=2, beta=8), forgetting=bb.Discount(0.9))
    bandit.learn({"arm": [0], "reward": [1]})
    for _ in range(10):
        bandit.update(bandit.select(available=[1]), 0)
    assert beta_of(bandit) == pytest.approx((2.349, 8), abs=5e-4)
    bandit.select_many(10_000)
    assert [beta_of(bandit, arm) for arm in (0, 1)] == [pytest.approx((2, 8))] * 2


@pytest.mark.slow
def test_decisions_on_particles_age_too():
    bandit = bb.Bandit(normal_arms(), inference="smc", forgetting=bb.Discount(0.9), seed=0)
    bandit.learn({"arm": ["A"], "reward": [3], "n": [100]}, count="n")
    for _ in range(60):
        bandit.select()
    mean, sd = live_moments(bandit, "mu")
    assert (mean[0], sd[0]) == pytest.approx(normal_truth([100 * 0.9**60], [3]), abs=0.2)


@pytest.mark.sweep("Discount(factor=0.98)")
@pytest.mark.parametrize("rule", [bb.Discount(0.98), bb.Window(100)], ids=str)
def test_ucb_that_forgets_follows_a_switch(rule):
    shares = []
    for forgetting in rule, None:
        bandit, arms = bb.Bandit([0, 1], bb.UCB(sigma=0.2), forgetting=forgetting, seed=0), []
        for t in range(2200):
            arms.append((decision := bandit.select()).arm)
            bandit.update(
                decision, [1.0, 0.0][decision.arm] if t < 2000 else [0.6, 1][decision.arm]
            )
        shares.append(np.mean(arms[-100:]))
    assert shares[0] > 0.8 > 0.2 > shares[1]


@pytest.mark.sweep("journal")
def test_a_new_ad_borrows_from_the_others(new):
    bandit, ads = new(pooled_ads()), [f"ad{n}" for n in range(10)]
    bandit.learn(
        {"arm": ads * 2, "click": [1] * 10 + [0] * 10, "n": [60] * 10 + [1940] * 10}, count="n"
    )
    before, other = bandit.summary(), bb.Bandit(pooled_ads())
    bandit.add_arms(["new"])
    after, rates = bandit.summary(), expit(draws_of(bandit, "logit")[:, -1])
    assert 0.025 < np.median(rates) < 0.035
    assert np.quantile(rates, 0.95) < 0.06
    assert Counter(decision.arm for decision in bandit.select_many(300))["new"] > 10
    assert ((after["mean"] - before["mean"]) / before["sd"]).abs().max() < 4.5 * np.sqrt(2 / 1000)
    assert len(other.probabilities()) == 10


def test_ucb_plays_a_new_arm_next(new):
    bandit = new(["A", "B"], bb.UCB())
    bandit.learn({"arm": ["A", "B"] * 50, "reward": [1, 0] * 50})
    bandit.add_arms(["C"])
    assert bandit.select().arm == "C"


@pytest.mark.sweep("ucb", "linucb", "ts-c", "raw")
@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_takes_new_arms_and_drops_retired_ones(name):
    bandit, rng = bb.Bandit(shared_slope(), POLICIES[name], seed=0), np.random.default_rng(0)
    late, arms = bandit.select(available=[1]), []
    bandit.learn({"dose": [-1, 0.5, 1], "y": [-4.5, -2.2, -1.5]})
    bandit.add_arms([2])
    bandit.retire(1)
    bandit.update(late, -1.5)
    for _ in range(200):
        arms.append((decision := bandit.select()).arm)
        bandit.update(decision, rng.normal(1.5 * decision.arm - 3, 0.5))
    assert 1 not in arms
    assert arms[-50:].count(2) > 40
    bandit.add_arms([1])
    assert bandit.summary()["pulls"][1] == 2


def test_a_constant_grows_with_its_dimension(new):
    with pm.Model(coords={"shop": ["a", "b"]}) as model:
        noise, shop = pm.Data("noise", [1.0, 2.0], dims="shop"), index("shop_index")
        pm.Normal("y", pm.Normal("mu", dims="shop")[shop], noise[shop], observed=[0.0])
    bandit = new(bb.RewardModel(model, {"shop_index": ["a", "b"]}))
    with pytest.raises(ValueError, match="'noise' must grow too"):
        bandit.add_arms(["c"])
    bandit.add_arms({"shop_index": ["c"]}, coords={"shop": ["c"]}, data={"noise": [0.5]})
    bandit.learn({"arm": ["c"], "y": [1.0]})
    assert_posterior(bandit, 2, normal_truth([4], [1]))
    assert model.coords["shop"] == ("a", "b")


def test_the_model_can_be_swapped_under_pending_decisions(new):
    bandit = new(bb.bernoulli_model(["A", "B"]))
    bandit.learn({"arm": ["B"] * 4, "reward": [1, 1, 1, 0]})
    pending = bandit.select(available=["B"])
    with pytest.raises(ValueError, match="the model needs 'dose'"):
        bandit.set_model(emax_model())
    bandit.set_model(bb.bernoulli_model(["B", "C", "A"], alpha=5))
    bandit.update(pending, 1)
    assert [beta_of(bandit, arm) for arm in range(3)] == [(9, 2), (5, 1), (5, 1)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, d: b.update(d[1], 20), "outside the support"),
        (lambda b, d: b.correct(d[0], 20), "outside the support"),
        (lambda b, d: b.correct(d[1], 1), "no 'reward' to correct"),
        (lambda b, d: b.update("7-0", 1), "not a decision"),
        (lambda b, d: b.add_arms(["A"]), "already an arm 'A'"),
        (lambda b, d: b.add_arms("CD"), "list of labels"),
        (lambda b, d: b.retire("Z"), "unknown arm 'Z'"),
        (lambda b, d: b.retire("A"), "the last one"),
        (lambda b, d: b.select(available=["B"]), "retired"),
        (lambda b, d: b.learn({"arm": ["A", "A"], "reward": [1, 2]}), "row 1"),
    ],
)
def test_bad_input_changes_nothing(new, call, message):
    bandit = new(bb.bernoulli_model(["A", "B"]))
    decisions = bandit.select_many(2, available=["A"])
    bandit.update(decisions[0], 1)
    bandit.retire("B")
    before = bandit.history()
    with pytest.raises(ValueError, match=message):
        call(bandit, decisions)
    pd.testing.assert_frame_equal(bandit.history(), before)
    assert beta_of(bandit) == (2, 1)


@pytest.mark.parametrize("floor", [0, 0.1])
def test_propensities_are_the_chances_that_choices_had(floor):
    bandit = bb.Bandit(bb.bernoulli_model(3), propensities=True, floor=floor, seed=0)
    table = {"arm": [0, 1, 2], "reward": [1, 0, 0], "n": [1, 1, 1000]}
    bandit.learn(table, count="n")
    decisions = bandit.select_many(4000)
    arms, logged = np.array([(d.arm, d.propensity) for d in decisions]).T
    truth = floor + (1 - 3 * floor) * np.array([5 / 6, 1 / 6, 0])
    assert logged.min() > 0
    assert bandit.probabilities().tolist() == pytest.approx(truth, abs=0.01)
    for arm in (0, 1, 2) if floor else (0, 1):
        assert stats.binomtest(int((arms == arm).sum()), 4000, truth[arm]).pvalue > 1e-4
        assert logged[arms == arm].mean() == pytest.approx(truth[arm], abs=0.01)
    assert bb.Bandit(bb.bernoulli_model(2)).select().propensity is None


@pytest.mark.sweep("memory")
def test_threads_lose_nothing(new):
    bandit, done = new(bb.bernoulli_model(1), propensities=False), threading.Event()

    def record(_):
        for _ in range(1000):
            bandit.update(bandit.select(), 1)

    def look():
        while not done.wait(0.002):
            bandit.select()

    with ThreadPoolExecutor(10) as pool:
        others = [pool.submit(look) for _ in range(2)]
        try:
            list(pool.map(record, range(8)))
        finally:
            done.set()
    assert [other.result() for other in others] == [None, None]
    assert beta_of(bandit) == (8001, 1)
    assert bandit.history()["id"].is_unique


@pytest.mark.sweep("memory-None-*", "journal-Window*-correct")
@pytest.mark.parametrize("work", ["learn", "add_arms", "correct"])
@pytest.mark.parametrize("forgetting", [None, bb.Window(1000)], ids=repr)
def test_select_answers_during_a_refit(new, work, forgetting, monkeypatch):
    bandit = new(normal_arms(), inference="smc", forgetting=forgetting)
    bandit.update(first := bandit.select(available=["A"]), 1)
    started, answered, run = threading.Event(), threading.Event(), Sampler.temper

    def slow(*arguments):
        started.set()
        assert answered.wait(30)
        return run(*arguments)

    monkeypatch.setattr(Sampler, "temper", slow)
    calls = {
        "learn": lambda: bandit.learn({"arm": ["A"] * 3, "reward": [1, 1, 1]}),
        "add_arms": lambda: bandit.add_arms(["C"]),
        "correct": lambda: bandit.correct(first, 2),
    }
    with ThreadPoolExecutor(1) as pool:
        refit = pool.submit(calls[work])
        assert started.wait(30)
        meanwhile = bandit.select(available=["B"])
        answered.set()
        refit.result()
    bandit.update(meanwhile, -2)
    values = {"learn": [1] * 4, "add_arms": [1], "correct": [2]}[work]
    assert_posterior(bandit, 0, normal_truth(np.ones(len(values)), values))
    assert_posterior(bandit, 1, normal_truth([1], [-2]))


@pytest.mark.parametrize("rule", [bb.Window(64), bb.Discount(0.95)], ids=repr)
def test_rounds_made_during_a_rebuild_age_an_outcome_once(rule, monkeypatch):
    bandit, learn = bb.Bandit(bb.bernoulli_model(1), forgetting=rule), Agent.learn

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(bandit.select_many, 10).result()
        learn(*arguments, **options)

    first, *_, recent = bandit.select_many(63)
    bandit.update(recent, 1)
    bandit.select()
    monkeypatch.setattr(Agent, "learn", interrupted)
    bandit.update(first, 1)
    weights = bandit.history()["weight"]
    assert len(weights) == 74
    assert beta_of(bandit) == pytest.approx((1 + weights[1] + weights[63], 1))
