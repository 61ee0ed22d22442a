"""Verdicts and summaries while decisions wait to expire."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from benchmarks.stopping import CHERNOFF, experiment, read_once

MODEL = read_once()


def expiring(rounds, policy=None, seed=0, **settings):
    expiry = bb.Expiry(outcome=0, rounds=rounds)
    return bb.Bandit(MODEL, policy, expiry=expiry, seed=seed, **settings)


def play(bandit, visitors, rates=(0.2, 0.4), failures=False, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(visitors // 50):
        for decision in bandit.select_many(50):
            if (success := rng.random() < rates[decision.arm]) or failures:
                bandit.update(decision, success)
    return bandit


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (None, CHERNOFF),
        (None, bb.Stop(p_best=0.9)),
        (bb.UCB(), bb.Stop(expected_loss=0.001)),
        (bb.LUCB(), None),
    ],
    ids=repr,
)
def test_a_verdict_is_that_of_the_old_decisions_alone(policy, rule, tmp_path):
    live = play(expiring(300, policy, floor=0.3), 500)
    old = bb.Bandit(MODEL, policy, seed=0)
    old.learn(live.history().loc[:200, ["arm", "reward"]])
    live.save(tmp_path / "saved")
    expected = old.verdict(rule)
    for bandit in live, live.as_of(500), bb.Bandit.load(tmp_path / "saved", MODEL):
        verdict = bandit.verdict(rule)
        assert (verdict.arm, verdict.stop) == (expected.arm, expected.stop)
        assert verdict.value == pytest.approx(expected.value, rel=0.01, abs=1e-4)


def test_the_clock_tells_which_decisions_are_old(clock):
    bandit = bb.Bandit(MODEL, expiry=bb.Expiry(outcome=0, seconds=60), floor=0.5, seed=0)
    play(bandit, 200)
    clock[0] += 70
    bandit.select()
    old = play(bandit, 200, (0.9, 0)).history().loc[:200]
    counts = stats.contingency.crosstab(old["arm"], old["reward"]).count
    g = stats.chi2_contingency(counts, False, "log-likelihood").statistic
    assert bandit.verdict(CHERNOFF).value == pytest.approx(g / 2)


def test_with_nothing_pending_every_decision_counts():
    bandit = play(expiring(10_000, floor=0.5), 1000, failures=True)
    assert (bandit.verdict(CHERNOFF).arm, bandit.verdict(CHERNOFF).stop) == (1, True)


@pytest.mark.slow
def test_equal_arms_have_no_winner_and_unequal_ones_do():
    """Counting the successes early named a winner in most such runs."""
    equal = [experiment(expiring(1000, seed=s), [0.1] * 2, CHERNOFF, s, 2000) for s in range(20)]
    assert sum(winner is not None for winner, _ in equal) <= 4
    assert experiment(expiring(500, floor=0.25), [0.1, 0.3], CHERNOFF, 0)[0] == 1


def test_halving_judges_the_first_decisions_and_not_the_first_outcomes():
    """Each arm's first 20 outcomes to arrive are all successes, and a tie would favour arm 0."""
    bandit = play(expiring(400, bb.SuccessiveHalving(budget=40)), 400, (0.3, 0.9))
    assert not bandit.verdict().stop
    assert {decision.arm for decision in bandit.select_many(50)} == {0, 1}
    assert (bandit.verdict().arm, bandit.verdict().stop) == (1, True)
    assert {decision.arm for decision in bandit.select_many(10)} == {1}


@pytest.mark.parametrize("late", [3, 30])
def test_outcomes_after_their_expiry_stop_a_winner_being_named(late):
    bandit = play(expiring(100, floor=0.5), 1000, (0, 0.5))
    rows = bandit.history().query("arm == 0 and status == 'expired'")
    for decision_id in rows["id"][:late]:
        bandit.update(decision_id, 1)
    for asked in bandit, bandit.as_of(1000):
        if late == 30:
            assert not asked.verdict(CHERNOFF).stop
        else:
            with pytest.raises(ValueError, match=r"3 of the \d+ .* came after their Expiry"):
                asked.verdict(CHERNOFF)


def test_sample_means_refuse_an_expiry_that_leaves_an_outcome_out():
    with pm.Model() as shop:
        arm = pm.Data("arm_index", np.array([0]))
        chance = pm.Deterministic("chance", pm.Beta("p", 1, 1, shape=2)[arm])
        pm.Bernoulli("bought", chance, observed=[0])
        pm.Normal("stars", pm.Normal("mu", shape=2)[arm], observed=[0.0])
    model = bb.RewardModel(shop, {"arm_index": [0, 1]}, reward="chance")
    bandit = bb.Bandit(model, bb.LUCB(), expiry=bb.Expiry(outcome={"bought": 0}, rounds=2))
    bandit.select_many(5)
    for rule in None, CHERNOFF:
        with pytest.raises(ValueError, match="Expiry gives no 'stars'"):
            bandit.verdict(rule)


@pytest.mark.parametrize("setting", ["p_best", "expected_loss", "delta"])
def test_forgetting_is_refused_by_name(setting):
    bandit = play(expiring(50, forgetting=bb.Window(500), floor=0.3), 500)
    with pytest.raises(ValueError, match=rf"Stop\({setting}=\) does not hold under Window"):
        bandit.verdict(bb.Stop(**{setting: 0.5}))
    assert bandit.verdict().arm == 1


def test_summary_and_lift_allow_for_the_decisions_that_wait():
    """Counting the successes early gave means over 0.25 and 0.5."""
    bandit = play(expiring(500, floor=0.5, propensities=True), 1000)
    table, lift = bandit.summary(), bandit.lift(0).loc[1]
    np.testing.assert_array_less(abs(table["mean"] - [0.2, 0.4]), 0.06)
    assert lift["lower"] < 0.2 < lift["upper"]
    assert lift["valid_lower"] < 0.2 < lift["valid_upper"]


def test_a_delay_is_refused_by_the_rule_that_counts_outcomes():
    with pytest.raises(ValueError, match=r"Stop\(delta=\) does not hold under Delay"):
        bb.Bandit(MODEL, delay=bb.Delay(rounds=50)).verdict(CHERNOFF)


def test_a_cancelled_decision_holds_no_verdict_back():
    bandit = expiring(100, floor=0.5)
    bandit.cancel(bandit.select())
    assert play(bandit, 1000, (0.1, 0.5)).verdict(CHERNOFF).stop


def test_a_reopened_journal_knows_that_outcomes_outlived_an_expiry_in_seconds(tmp_path, clock):
    model, expiry = bb.bernoulli_model(2), bb.Expiry(outcome=0, seconds=60)
    bandit = bb.Bandit(model, expiry=expiry, journal=tmp_path / "shop.db", propensities=False)
    visits = [bandit.select_many(100, available=[arm]) for arm in range(2)]
    clock[0] += 100
    bandit.update_many(visits[0][:40], [1] * 40)
    assert not bb.Bandit(model, journal=tmp_path / "shop.db").verdict(CHERNOFF).stop
