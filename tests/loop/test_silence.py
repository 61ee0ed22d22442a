"""Decisions that may yet be reported are censored data, whatever the engine."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import bayesbandits as bb
from bayesbandits.inference.laws import EDGES, expiry_laws
from bayesbandits.model.reward_model import as_reward_model
from tests.support import documented, index

COINS = as_reward_model(bb.bernoulli_model(2))
HOUR = bb.Expiry(outcome=0, seconds=3600)


def visit(bandit, clock, rates, waits, minutes, size=100, failures=None, seed=0):
    """Offer each arm to `size` visitors a minute. `waits` and `failures` draw waits in seconds."""
    rng, due = np.random.default_rng(seed), {}
    for minute in range(minutes):
        for arm, rate in enumerate(rates):
            for decision in bandit.select_many(size, available=[arm]):
                success = rng.random() < rate
                wait = waits(rng, arm) if success else failures(rng) if failures else np.inf
                due.setdefault(minute + wait // 60, []).append((decision, success))
        clock[0] += 60
        came = due.pop(minute, [])
        bandit.update_many([decision for decision, _ in came], [success for _, success in came])
    return bandit


def assert_holds(table, rates, widest):
    """The truth is within 3.3 sds, and the posterior is no wider than it need be."""
    np.testing.assert_array_less(abs(table["mean"] - rates), 3.3 * table["sd"])
    np.testing.assert_array_less(table["sd"], widest)


def five_minutes(rng, arm):
    return rng.exponential(300)


ENGINES = {
    "conjugate": "conjugate",
    "smc": bb.SMC(particles=500),
    "laplace": "laplace",
    "bootstrap": bb.Bootstrap(replicates=64),
    "own": documented("engines.md", "Metropolis")(500, 150),
}


@pytest.mark.sweep("conjugate-*", "smc-rule0")
@pytest.mark.parametrize("rule", [{"expiry": HOUR}, {"delay": bb.Delay(seconds=200)}], ids=list)
@pytest.mark.parametrize("engine", ENGINES)
def test_the_first_hour_is_unbiased(engine, rule, clock, tmp_path):
    """The successes alone would show rates of 1, and counting all silence 0.08 and 0.3."""
    writer = bb.Bandit(COINS, seed=0, **rule)
    visit(writer, clock, [0.1, 0.4], five_minutes, 20).save(tmp_path / "saved")
    bandit = bb.Bandit.load(tmp_path / "saved", COINS, inference=ENGINES[engine])
    assert_holds(bandit.summary(), [0.1, 0.4], [0.025, 0.06])


def posterior_of_one_rate(waits, ages):
    """Return a grid and its weights, by summing over the candidate laws of the wait.

    `waits` runs over minute, arm and visitor, and `ages` over minute. The prior is Beta(1, 4).
    """
    laws, rates = expiry_laws(), np.linspace(0.04, 0.99, 191)
    prior, came = np.exp(laws.log_prior), waits < ages[:, None, None]

    def cdf(seconds):
        return laws.cdf[EDGES.searchsorted(seconds / HOUR.seconds)]

    silent = np.log1p(-rates[:, None, None] * cdf(ages))
    likelihood = 1.0  # by rate and shared law
    for arm in range(waits.shape[1]):
        seen = waits[:, arm][came[:, arm]]
        logp = np.log(abs(cdf(1.05 * seen) - cdf(seen / 1.05)) + 1e-12).sum(0)
        logp = logp + len(seen) * np.log(rates)[:, None] + (~came[:, arm]).sum(1) @ silent
        own = np.exp(logp - logp.max())
        likelihood *= 0.9 * own + 0.1 * (own @ prior)[:, None]
    joint = likelihood * prior * ((1 - rates) ** 3)[:, None]
    # The laws are weighed under a prior that is flat on the log of the rate.
    joint *= (joint / rates[:, None]).sum(0) / (joint.sum(0) + 1e-300)
    return rates, joint.sum(1) / joint.sum()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_pooled_arms_keep_their_doubt_about_the_wait(seed, clock):
    """Eight arms have one rate. Arm 0 is worth a known `bar`, so `select` shows the rate's CDF."""
    with pm.Model() as one_rate:
        arm = pm.Data("arm", np.array([0]))
        rate = pm.Beta("rate", 1, 4, shape=1)[0 * arm]
        pm.Bernoulli("bought", rate, observed=[0])
        pm.Deterministic("worth", pm.math.switch(pm.math.eq(arm, 0), pm.Data("bar", [0.0]), rate))
    model = bb.RewardModel(one_rate, {"arm": range(8)}, "worth")
    bandit, rng = bb.Bandit(model, expiry=HOUR, seed=0), np.random.default_rng(seed)
    waits = np.where(rng.random((10, 8, 50)) < 0.2, rng.exponential(600, (10, 8, 50)), np.inf)
    made, starts = [], clock[0] + 60 * np.arange(10)
    for _ in starts:
        made.append([bandit.select_many({"bar": np.zeros(50)}, available=[a]) for a in range(8)])
        clock[0] += 60
    times = starts[:, None, None] + waits
    came = times < clock[0]
    bandit.update_many(np.array(made)[came], [1] * came.sum(), at=times[came])

    rates, weights = posterior_of_one_rate(waits, clock[0] - starts)
    mean = weights @ rates
    sd = (weights @ (rates - mean) ** 2) ** 0.5
    shown = bandit.summary({"bar": 0.0}).loc[1]
    assert shown["sd"] == pytest.approx(sd, rel=0.3)
    assert shown["mean"] == pytest.approx(mean, abs=0.5 * sd)
    played = bandit.select_many({"bar": np.full(2000, shown["lower"])})
    # The share's standard error is 0.005, and the quantile's own error is as large.
    assert np.mean([decision.arm == 0 for decision in played]) == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize("sd", [0.7, 1.1])
def test_waits_that_are_log_normal_do_not_bias_the_early_rates(sd, clock):
    """Ten minutes in, under half of the successes have come, so the shape of the waits matters."""
    bandit = bb.Bandit(COINS, expiry=HOUR, seed=0)
    visit(bandit, clock, [0.1, 0.12], lambda rng, arm: rng.lognormal(6, sd), 10, size=600)
    shown = bandit.summary()
    assert_holds(shown, [0.1, 0.12], 0.06)
    played = np.mean([decision.arm for decision in bandit.select_many(2000)])
    assert played == pytest.approx(shown.loc[1, "p_best"], abs=0.04)  # its standard error is 0.011


def test_select_plays_what_summary_shows(clock):
    bandit = visit(bb.Bandit(COINS, expiry=HOUR, seed=0), clock, [0.1, 0.11], five_minutes, 20)
    best, chances = bandit.summary()["p_best"], bandit.probabilities()
    share = np.mean([decision.arm for decision in bandit.select_many(4000)])
    assert 0.1 < best[1] < 0.95
    assert (share, chances[1]) == pytest.approx((best[1], best[1]), abs=0.03)


@pytest.mark.sweep("half of them, late")
@pytest.mark.parametrize(
    "failures",
    [
        lambda rng: rng.exponential(300) if rng.random() < 0.98 else np.inf,
        lambda rng: 0 if rng.random() < 0.98 else np.inf,
        lambda rng: 900 if rng.random() < 0.5 else np.inf,
    ],
    ids=["as successes are", "at once", "half of them, late"],
)
def test_failures_may_be_reported_too(failures, clock):
    bandit = bb.Bandit(COINS, expiry=HOUR, seed=0)
    visit(bandit, clock, [0.1, 0.4], five_minutes, 20, failures=failures)
    assert_holds(bandit.summary(), [0.1, 0.4], [0.025, 0.06])


@pytest.mark.sweep("two humps")
@pytest.mark.parametrize(
    "waits",
    [
        lambda rng, arm: 400,
        lambda rng, arm: rng.choice([0, 0, 0, 250]),
        lambda rng, arm: rng.choice([0, 900]),
        lambda rng, arm: rng.lognormal(5, 1),
        lambda rng, arm: rng.exponential([400, 30][arm]),
    ],
    ids=["fixed", "two humps", "a late hump", "log-normal", "by arm"],
)
def test_an_expiry_learns_the_shape_of_the_wait(waits, clock):
    bandit = visit(bb.Bandit(COINS, expiry=HOUR, seed=0), clock, [0.1, 0.4], waits, 30)
    assert_holds(bandit.summary(), [0.1, 0.4], [0.025, 0.06])


def test_one_lost_report_leaves_the_posterior_all_but_exact(clock):
    bandit = bb.Bandit(COINS, expiry=HOUR, seed=0)
    bandit.update_many(bandit.select_many(201, available=[0])[1:], [1, 0, 0, 0] * 50)
    row, truth = bandit.summary().loc[0], stats.beta(51, 151)
    assert (row["mean"], row["sd"]) == pytest.approx((truth.mean(), truth.std()), rel=0.03)


def test_silence_may_mean_success(clock):
    """A customer has stayed, unless a cancellation comes."""
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=1, rounds=5000), floor=0.5, seed=0)
    for _ in range(10):
        bandit.update_many(bandit.select_many(200)[::5], [0] * 40)
    assert_holds(bandit.summary(), [0.8, 0.8], 0.025)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["logistic", "estimator"])
def test_each_context_keeps_its_own_rate(model, clock, tmp_path):
    """At these rates, weights that ignored each row's own chance would be off by over 0.05."""
    rng, due, rates = np.random.default_rng(0), {}, expit([-2.0, 2.0])
    writer = bb.Bandit(bb.logistic_model(1, 2), inference="laplace", delay=bb.Delay(seconds=600))
    for minute, kinds in enumerate(rng.integers(2, size=(30, 1000))):
        visits = writer.select_many({"x": np.column_stack([np.ones(1000), kinds])})
        for i in np.flatnonzero(rng.random(1000) < rates[kinds]):
            wait = rng.exponential(600)
            due.setdefault(minute + wait // 60, []).append((visits[i], clock[0] + wait))
        clock[0] += 60
        came, times = map(list, zip(*due.pop(minute), strict=True))
        writer.update_many(came, [1] * len(came), at=times)
    if model == "estimator":
        writer.save(tmp_path / "saved")
        model = bb.EstimatorModel(LogisticRegression(), 1, {"x": [0.0, 0.0]})
        writer = bb.Bandit.load(tmp_path / "saved", model, refit=True, inference="auto")
    means = [writer.summary({"x": [1, kind]})["mean"].item() for kind in (0, 1)]
    np.testing.assert_allclose(means, rates, atol=0.03)


def test_amounts_wait_until_the_decisions_beside_them_have_expired(clock):
    bandit = bb.Bandit(
        bb.gaussian_model(1, prior_mean=0, prior_sd=1, noise_sd=1), expiry=HOUR, seed=0
    )
    for amount in 5.0, 50.0:
        clock[0] += 3000
        bandit.update_many(bandit.select_many(99)[1::3], [amount] * 33)
    clock[0] += 1000
    assert bandit.summary()["mean"].item() == pytest.approx(33 * 5 / 100, abs=0.01)


def test_a_policy_that_counts_sees_only_settled_decisions():
    bandit = bb.Bandit(["A", "B"], bb.UCB(), expiry=bb.Expiry(outcome=0, rounds=100), seed=0)
    for arm, buyers in ("A", 10), ("B", 20), ("A", 100):
        visits = bandit.select_many(100, available=[arm])
        bandit.update_many(visits[1 : buyers + 1], [1] * min(buyers, 99))
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.1, 0.2])


@pytest.mark.sweep("rule1-True")
@pytest.mark.parametrize("one_call", [True, False])
@pytest.mark.parametrize(
    "rule",
    [{"delay": bb.Delay(rounds=500)}, {"expiry": bb.Expiry(outcome=0, rounds=5000)}],
    ids=list,
)
def test_a_place_in_a_batch_is_not_a_wait(rule, one_call):
    bandit, rng = bb.Bandit(COINS, floor=0.5, seed=0, **rule), np.random.default_rng(0)
    for _ in range(3):
        visits = bandit.select_many(600) if one_call else [bandit.select() for _ in range(600)]
        buyers = [each for each in visits if rng.random() < 0.3]
        bandit.update_many(buyers, [1] * len(buyers))
    assert_holds(bandit.summary(), [0.3, 0.3], 0.03)


def test_a_batch_longer_than_the_expiry_is_no_failure_before_it_can_be_reported():
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, rounds=10), seed=0)
    bandit.select_many(1000)
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.5, 0.5], abs=0.01)


def test_outcomes_that_outlive_the_expiry_make_no_winner(clock):
    """By its expiry the slower arm has had under half of its successes."""
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, seconds=300), seed=0)
    visit(bandit, clock, [0.3, 0.3], lambda rng, arm: rng.exponential([20, 600][arm]), 25, 40)
    assert_holds(bandit.summary(), [0.3, 0.3], 0.08)
    assert not bandit.verdict(bb.Stop(delta=0.05)).stop


def test_a_constraint_goes_by_the_censored_rate_and_every_report(clock):
    limit = bb.Constraint("reward", at_most=0.3, chance=0.9)
    bandit = bb.Bandit(COINS, expiry=HOUR, constraints=[limit], seed=0)
    bandit.learn({"arm": [0, 1], "reward": [0, 0], "n": [10, 10]}, count="n")
    visit(bandit, clock, [0.1], lambda rng, arm: 0, 10)
    assert bandit.summary()["meets_reward"][0] > 0.99
    bandit.update_many(bandit.select_many(8, available=[1]), [1] * 8)
    assert {decision.arm for decision in bandit.select_many(50)} == {0}


def test_other_outcomes_need_not_wait(clock):
    with pm.Model() as shop:
        spent = pm.Normal("spent", pm.Normal("basket", shape=2)[arm := index()], observed=[0.0])
        pm.Normal("dwell", pm.Normal("mu", shape=2)[arm], observed=[0.0])
        pm.Deterministic("value", spent.owner.inputs[-2])
    model = bb.RewardModel(shop, {"arm": [0, 1]}, "value")
    bandit = bb.Bandit(model, expiry=bb.Expiry(outcome={"spent": 0}, seconds=60), seed=0)
    bandit.update(bandit.select_many(2, available=[0])[1], {"spent": 9.0, "dwell": 4.0})
    means = bandit.posterior().posterior.mean(["chain", "draw"])
    assert (means["basket"][0], means["mu"][0]) == pytest.approx((0, 2), abs=0.07)


def test_a_history_is_learned_only_as_far_as_it_has_settled():
    first = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, rounds=200), seed=0)
    for _ in range(6):
        first.update_many(first.select_many(100, available=[0])[9::10], [1] * 10)
    second = bb.Bandit(COINS)
    with pytest.warns(UserWarning, match="20 outcomes are left out"):
        second.learn(first.history())
    assert second.history()["reward"].mean() == 0.1


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.integers(0, 3), min_size=5, max_size=40), st.booleans())
def test_inspecting_changes_no_choice(moves, delays):
    rule = {"delay": bb.Delay(rounds=4)} if delays else {"expiry": bb.Expiry(outcome=0, rounds=4)}

    def play(inspects):
        bandit, made = bb.Bandit(COINS, seed=0, **rule), []
        for move in moves:
            made += bandit.select_many(move * 9 + 1)
            bandit.update(made[-1 - move], 1)
            if inspects:
                bandit.probabilities()
        return [decision.arm for decision in made]

    assert play(True) == play(False)


# A shared journal


def test_a_journal_keeps_its_meaning_of_silence(tmp_path):
    path, short = tmp_path / "ads.db", bb.Expiry(outcome=0, rounds=2)
    first = bb.Bandit(COINS, journal=path, expiry=short)
    first.select_many(3)
    for rule in {}, {"expiry": bb.Expiry(outcome={"reward": 0.0}, rounds=2)}:
        assert bb.Bandit(COINS, journal=path, **rule).history()["status"][1] == "expired"
    for rule in {"expiry": bb.Expiry(outcome=1, rounds=2)}, {"delay": bb.Delay(rounds=2)}:
        with pytest.raises(
            ValueError,
            match=r"journal .* has Expiry\(outcome=0.*, but this bandit has .*refit=True",
        ):
            bb.Bandit(COINS, journal=path, **rule)
    bb.Bandit(COINS, journal=bb.Journal(path, refit=True), expiry=HOUR)
    assert bb.Bandit(COINS, journal=path).history()["status"][1] == "pending"
    for call in first.select, lambda: first.set_model(COINS):
        with pytest.raises(bb.StaleModelError):
            call()


def test_a_journal_with_decisions_and_no_expiry_does_not_gain_one_unasked(tmp_path):
    bb.Bandit(COINS, journal=tmp_path / "ads.db").select()
    with pytest.raises(ValueError, match="has no Expiry or Delay, but"):
        bb.Bandit(COINS, journal=tmp_path / "ads.db", expiry=HOUR)


@pytest.mark.parametrize("error", [86_400, -86_400])
def test_a_wrong_clock_neither_hastens_nor_holds_up_the_others(error, clock, tmp_path):
    wrong, right = (bb.Bandit(COINS, journal=tmp_path / "ads.db", expiry=HOUR) for _ in range(2))
    right.select_many(5)
    clock[0] += error
    wrong.update(wrong.select_many(10)[-1], 1)
    clock[0] -= error
    right.select_many(5)
    assert (right.history()["status"] == "pending").sum() == 19
    clock[0] += 3700
    assert (right.history()["status"] == "expired").sum() == 19
    assert right.summary()["pulls"].sum() == 20
    assert right.verdict(bb.Stop(delta=0.05)).value is not None


def test_an_expiry_that_a_fast_clock_wrote_down_is_taken_back(clock, tmp_path):
    fast = bb.Bandit(COINS, journal=tmp_path / "ads.db", expiry=HOUR)
    fast.select_many(3)
    clock[0] += 86_400
    assert set(fast.history()["status"]) == {"expired"}
    fast._loop.log._checkpointed = -(10**6)
    fast._loop.log._database.checkpointed = lambda: -(10**6)
    fast.update(fast.select(), 1)
    clock[0] -= 86_400
    statuses = bb.Bandit(COINS, journal=tmp_path / "ads.db").history()["status"]
    assert statuses.tolist() == ["pending"] * 3 + ["observed"]


@pytest.mark.sweep("rule1")
@pytest.mark.parametrize("rule", [{"expiry": HOUR}, {"delay": bb.Delay(seconds=60)}], ids=list)
def test_reports_that_come_in_batches(rule, clock):
    """Each batch brings all the successes so far, so the posterior is nearly the full one."""
    bandit, rng = bb.Bandit(COINS, floor=0.5, seed=0, **rule), np.random.default_rng(0)
    for _ in range(3):
        buyers = []
        for _ in range(10):
            buyers += [visit for visit in bandit.select_many(200) if rng.random() < 0.2]
            clock[0] += 60
        for buyer in buyers:
            clock[0] += 0.002
            bandit.update(buyer, 1)
        assert_holds(bandit.summary(), 0.2, 0.03)
    clock[0] += 300
    bandit.select_many(2000)
    clock[0] += 200
    assert_holds(bandit.summary(), 0.2, 0.01)


def test_a_fixed_wait(clock):
    bandit = bb.Bandit(COINS, expiry=HOUR, seed=0)
    visit(bandit, clock, [0.2, 0.2], lambda rng, arm: 600, 12)
    assert_holds(bandit.summary(), 0.2, 0.1)


@pytest.mark.slow
def test_a_new_arm_is_judged_soon_in_a_long_run():
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, rounds=50), seed=0)
    bandit.select_many(60_000, available=[0])
    bandit.learn({"arm": [0], "reward": [1], "n": [6000]}, count="n")
    bandit.select()
    assert sum(bandit.select().arm for _ in range(1000)) < 150


def test_a_bulk_report_replaces_what_another_worker_expired(tmp_path):
    expiry = bb.Expiry(outcome=0, rounds=5)
    web, feed = (bb.Bandit(COINS, journal=tmp_path / "db", expiry=expiry) for _ in range(2))
    early = web.select_many(10, available=[0])
    for _ in range(10):
        web.select(available=[1])
    feed.update_many(early[:3], [1] * 3)
    assert web.history()["status"].tolist()[:4] == ["observed"] * 3 + ["expired"]
    assert web.summary()["mean"][0] == pytest.approx(4 / 12, abs=0.01)


def test_a_quiet_spell_longer_than_the_memory(clock):
    bandit = bb.Bandit(COINS, expiry=HOUR, forgetting=bb.Window(seconds=600), seed=0)
    bandit.select_many(5)
    clock[0] += 7200
    bandit.select()
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.5, 0.5], abs=0.02)


@pytest.mark.parametrize("family", [pm.Bernoulli, pm.Poisson])
def test_a_safety_rule_heeds_reports_while_an_earlier_decision_is_silent(family, clock):
    with pm.Model() as model:
        harm = pm.Deterministic("harm", pm.Beta("h", 1, 9, shape=2)[index()])
        family("events", harm, observed=[0])
        pm.Bernoulli("cured", pm.Beta("c", 1, 1, shape=2)[model["arm"]], observed=[0])
    bandit = bb.Bandit(
        bb.RewardModel(model, {"arm": [0, 1]}, "harm"),
        expiry=bb.Expiry(outcome={"events": 0, "cured": 0}, seconds=1e6),
        constraints=[bb.Constraint("harm", at_most=0.3, chance=0.5)],
        seed=0,
    )
    bandit.select(available=[0])
    for patient in bandit.select_many(8, available=[0]):
        clock[0] += 1000
        bandit.update(patient, {"events": 1, "cured": 0})
    with pytest.raises(bb.NoArmError):
        bandit.select(available=[0])


def test_counts_are_learned_though_the_memory_is_shorter_than_the_expiry(clock):
    bandit = bb.Bandit(bb.poisson_model(2), expiry=HOUR, forgetting=bb.Window(seconds=900), seed=0)
    visit(bandit, clock, [0.1, 0.6], lambda rng, arm: rng.exponential(60), 20)
    assert_holds(bandit.summary(), [0.1, 0.6], 0.05)
    counting = bb.Bandit(["A"], bb.UCB(), expiry=HOUR, forgetting=bb.Window(5))
    counting.select_many(10)
    with pytest.warns(bb.InferenceWarning, match="forgets decisions before they expire"):
        counting.select()


def test_a_history_says_what_has_settled_whatever_its_statuses(tmp_path):
    """The second batch has outlasted the expiry, but nothing could be reported of it yet."""
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, rounds=20), seed=0)
    bandit.update_many(bandit.select_many(100, available=[0])[:30], [1] * 30)
    bandit.select_many(100, available=[0])
    bandit.history().to_csv(tmp_path / "log.csv")
    with pytest.warns(UserWarning, match="left out"):
        (other := bb.Bandit(COINS)).learn(pd.read_csv(tmp_path / "log.csv"))
    assert other.history()["reward"].agg(["sum", "count"]).tolist() == [30, 100]


@pytest.mark.slow
def test_diagnosis_compares_with_nuts_on_the_settled_decisions(clock):
    bandit = bb.Bandit(COINS, expiry=bb.Expiry(outcome=0, seconds=600), seed=0)
    visit(bandit, clock, [0.1, 0.4], lambda rng, arm: rng.exponential(30), 12)
    assert bandit.diagnose(nuts=True).checks.loc["nuts", "status"] == "ok"


@pytest.mark.parametrize("day", [timedelta(days=1), pd.Timedelta("24h"), np.timedelta64(1, "D")])
def test_a_length_of_time_may_be_a_timedelta(day):
    assert bb.Expiry(outcome=0, seconds=day) == bb.Expiry(outcome=0, seconds=86400)
    assert bb.Delay(seconds=day) == bb.Delay(seconds=86400)
    assert bb.Window(seconds=day) == bb.Window(seconds=86400)
    assert bb.Discount(half_life=day) == bb.Discount(half_life=86400)
    with pytest.raises(ValueError, match="seconds must be a positive"):
        bb.Delay(seconds=-day)
