"""Constraints against Beta tails, and budgets and escalation on listed arms."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from tests.support import index, play

CURED, TOXIC = np.array([3, 6, 9]), np.array([0, 2, 7])
TAILS = stats.beta(1 + TOXIC, 11 - TOXIC).cdf(0.35)


@cache
def trial():
    with pm.Model() as model:
        dose = index("dose")
        efficacy = pm.Deterministic("efficacy", pm.Beta("e", 1, 1, shape=3)[dose])
        toxicity = pm.Deterministic("toxicity", pm.Beta("t", 1, 1, shape=3)[dose])
        pm.Bernoulli("cured", efficacy, observed=[0])
        pm.Bernoulli("toxic", toxicity, observed=[0])
        pm.Deterministic("odds", toxicity / (1 - toxicity))
        pm.Deterministic("cost", 1.0 + 2 * dose)
    return bb.RewardModel(model, {"dose": range(3)}, "efficacy")


def taught(*constraints, **settings):
    bandit = bb.Bandit(trial(), constraints=constraints, seed=0, **settings)
    dose, rank = np.divmod(np.arange(30), 10)
    bandit.learn({"dose": dose, "cured": rank < CURED[dose], "toxic": rank < TOXIC[dose]})
    return bandit


def shares(bandit, n=1500):
    return np.bincount([decision.arm for decision in bandit.select_many(n)], minlength=3) / n


@pytest.mark.parametrize(
    ("name", "limit", "error"),
    [("toxicity", 0.35, 1e-12), ("toxic", 0.35, 1e-12), ("odds", 35 / 65, 0.03)],
)
def test_chances_are_beta_tails(name, limit, error):
    bandit = taught(bb.Constraint(name, at_most=limit, chance=0.5))
    np.testing.assert_allclose(bandit.summary()[f"meets_{name}"], TAILS, atol=error)


@pytest.mark.parametrize("policy", [None, bb.UCB()])
def test_no_floor_or_policy_reaches_an_unsafe_arm(policy):
    limit = bb.Constraint("toxicity", at_most=0.35, chance=0.5)
    bandit = taught(limit, policy=policy, floor=0.1, propensities=True)
    chances = bandit.probabilities()
    assert (chances[2], chances.sum()) == (0, pytest.approx(1))
    assert chances[0] >= 0.1
    assert shares(bandit, 200)[2] == 0


@pytest.mark.parametrize("propensities", [False, True])
def test_a_limit_under_the_same_draw(propensities):
    rng, bandit = (
        np.random.default_rng(1),
        taught(bb.Constraint("toxicity", at_most=0.35), floor=0.1, propensities=propensities),
    )
    efficacy, toxicity = (rng.beta(1 + k, 11 - k, (200_000, 3)) for k in (CURED, TOXIC))
    safe = toxicity <= 0.35
    best = np.eye(3)[np.where(safe, efficacy, -1).argmax(1)]
    exact = (0.1 * safe + (1 - 0.1 * safe.sum(1, keepdims=True)) * best)[safe.any(1)].mean(0)
    np.testing.assert_allclose(bandit.probabilities(), exact, atol=0.015)
    np.testing.assert_allclose(shares(bandit, 1000), exact, atol=4 * 0.5 / 1000**0.5)
    if propensities:
        logged = bandit.history().dropna(subset="propensity").groupby("arm")["propensity"].mean()
        np.testing.assert_allclose(logged, exact[logged.index], atol=0.01)


@pytest.mark.parametrize("chance", [None, 0.5])
def test_with_nothing_left_nothing_is_recorded(chance):
    bandit = taught(bb.Constraint("toxicity", at_least=1.5, chance=chance))
    for call in bandit.select, lambda: bandit.select_many(3), bandit.probabilities:
        with pytest.raises(bb.NoArmError, match="toxicity"):
            call()
    assert len(bandit.history()) == 30
    assert bandit.verdict() == bb.Verdict(None, stop=True)


@pytest.mark.parametrize("chance", [None, 0.5, 0.9])
def test_a_verdict_names_the_best_arm_that_is_allowed(chance):
    bandit = taught(bb.Constraint("toxicity", at_most=0.35, chance=chance))
    assert bandit.verdict().arm == np.flatnonzero((chance or 0.5) <= TAILS).max()


def test_a_known_cost_is_paced_and_never_passed():
    bandit = taught(bb.Budget("cost", 200, horizon=100))
    doses = np.array(play(bandit, 98, lambda d: {"cured": int(d.arm > 0)}))
    spent = (1 + 2 * doses).cumsum()
    assert abs(spent[49] - 100) < 20
    assert 190 <= spent[-1] <= 200


def test_pending_decisions_reserve_their_most(tmp_path):
    stock = bb.Budget("reward", 5, horizon=10)
    one, other = (
        bb.Bandit(bb.bernoulli_model(2), constraints=[stock], journal=tmp_path / "stock.db")
        for _ in range(2)
    )
    first = one.select_many(3)
    with pytest.raises(bb.NoArmError, match="Budget"):
        other.select_many(3)
    with pytest.raises(bb.NoArmError, match="Budget"):
        other.select_many(3, together=True)
    other.select_many(2)
    one.update(first[0], 1)
    one.update(first[1], 0)
    assert "left to spend: 1 of reward" in repr(one)
    other.select()
    with pytest.raises(bb.NoArmError):
        one.select()
    other.correct(first[0], 0)
    assert one.select().propensity > 0


def test_a_choice_is_made_again_if_another_worker_spends_first(tmp_path, monkeypatch):
    stock = bb.Budget("reward", 1, horizon=10)
    one, other = (
        bb.Bandit(bb.bernoulli_model(2), constraints=[stock], journal=tmp_path / "stock.db")
        for _ in range(2)
    )
    commit = one._loop.log.commit
    monkeypatch.setattr(one._loop.log, "commit", lambda *given: (other.select(), commit(*given)))
    with pytest.raises(bb.NoArmError):
        one.select()
    assert len(one.history()) == 1


def test_escalation_cohorts_and_saving(tmp_path):
    bandit = bb.Bandit(trial(), constraints=[bb.Escalation("dose")], seed=0)
    highest = -1
    for _ in range(25):
        cohort = bandit.select_many(3, together=True)
        (dose,) = {decision.arm for decision in cohort}
        assert dose <= highest + 1
        highest = max(highest, dose)
        for decision in cohort:
            bandit.update(decision, {"cured": dose == 2, "toxic": 0})
        bandit.save(tmp_path / "trial")
        bandit = bb.Bandit.load(tmp_path / "trial", trial())
    assert highest == 2


def test_a_control_keeps_its_share():
    bandit = taught(floor={0: 0.25}, propensities=True)
    plain = taught().probabilities()
    np.testing.assert_allclose(bandit.probabilities(), 0.75 * plain + [0.25, 0, 0], atol=0.01)
    assert shares(bandit)[0] == pytest.approx(0.25, abs=0.045)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.Constraint("toxicity"), "at_most= or at_least="),
        (lambda: bb.Constraint("toxicity", at_most=0.3, chance=1.5), "between 0 and 1"),
        (lambda: bb.Constraint("toxicity", at_most=0.3, at_least=0.4), "is above"),
        (lambda: bb.Constraint("toxicity", at_most=np.nan), "finite"),
        (lambda: bb.Budget("toxic", -1, horizon=5), "positive"),
        (lambda: bb.Budget("toxic", 1, horizon=0), "horizon"),
        (lambda: taught(bb.Constraint("toxicty", at_most=1)), "'toxicty' is not"),
        (lambda: taught(bb.Budget("odds", 1, horizon=5)), "never known"),
        (lambda: taught(bb.Escalation("level")), "'dose'"),
        (lambda: taught(bb.Constraint("odds", at_most=1), policy=bb.UCB()), "ThompsonSampling"),
        (lambda: taught("toxicity < 0.3"), "list of Constraint"),
        (lambda: taught(floor={"placebo": 0.2}), "unknown arm 'placebo'"),
        (lambda: taught(floor={0: 0.6, 1: 0.6}), "more than 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "rule", [bb.Stop(delta=0.05), bb.Stop(p_best=0.95), bb.Stop(expected_loss=0.001)]
)
@pytest.mark.parametrize(
    "limit", [bb.Escalation("arm_index"), bb.Constraint("reward", at_most=0.4)]
)
def test_a_rule_does_not_stop_against_arms_that_are_untried_or_undecided(rule, limit):
    bandit = bb.Bandit(bb.bernoulli_model(2), constraints=[limit], seed=0)
    assert not bandit.verdict(rule).stop
    bandit.learn({"arm": [0] * 3, "reward": [0] * 3})
    assert (bandit.verdict(rule).arm, bandit.verdict(rule).stop) == (0, False)
    bandit.learn({"arm": [0, 0, 1], "reward": [1, 0, 0], "n": [200, 800, 1000]}, count="n")
    assert (bandit.verdict(rule).arm, bandit.verdict(rule).stop) == (0, True)


def test_a_look_at_a_constraint_does_not_wait_for_the_next_refit():
    limit = bb.Constraint("reward", at_most=0.5, chance=0.4)
    inference = bb.Bootstrap(refit_every=50)
    bandit = bb.Bandit(bb.bernoulli_model(1), inference=inference, constraints=[limit], seed=0)
    bandit.learn({"arm": [0] * 30, "reward": [1] * 27 + [0] * 3})
    assert bandit.summary()["meets_reward"].item() < 0.01  # the Beta tail is 2e-6
    assert bandit.verdict() == bb.Verdict(None, stop=True)


def test_a_constrained_verdict_leaves_out_successes_whose_silences_are_still_waiting():
    limit, expiry = (
        bb.Constraint("reward", at_most=0.2, chance=0.5),
        bb.Expiry(outcome=0, rounds=999),
    )
    bandit = bb.Bandit(bb.bernoulli_model(1, alpha=1, beta=9), expiry=expiry, constraints=[limit])
    bandit.update_many(bandit.select_many(200)[::10], [1] * 20)
    assert bandit.verdict() == bb.Verdict(0)


def test_a_trial_in_the_background_does_not_climb_before_it_has_learned_why_not_to():
    rules = [bb.Escalation("dose"), bb.Constraint("toxicity", at_most=0.35, chance=0.25)]
    with pm.Model() as curve:
        log_odds = pm.Normal("base", -2, 1.5) + pm.HalfNormal("slope") * pm.Data("dose", [0.0])
        pm.Bernoulli("toxic", pm.Deterministic("toxicity", pm.math.sigmoid(log_odds)), observed=[0])
    model = bb.RewardModel(curve, {"dose": range(3)})
    bandit = bb.Bandit(model, constraints=rules, seed=1, background=True)
    bandit.update_many(bandit.select_many(6, together=True), [1] * 6)
    with pytest.raises(bb.NoArmError):
        bandit.select()


def test_a_cancelled_expiry_no_longer_counts_as_a_trial():
    rules, expiry = [bb.Escalation("arm_index")], bb.Expiry(outcome=0, rounds=1)
    bandit = bb.Bandit(bb.bernoulli_model(2), constraints=rules, expiry=expiry, seed=0)
    first, second = bandit.select_many(2)
    assert bandit.probabilities()[1] > 0
    bandit.cancel(second)
    bandit.cancel(first)
    assert bandit.probabilities()[1] == 0


def test_a_cohort_must_share_even_a_long_context():
    bandit, contexts = bb.Bandit(bb.linear_model(2, n_features=1100)), np.eye(1100)[500:502]
    with pytest.raises(ValueError, match="must be the same"):
        bandit.select_many({"x": contexts}, together=True)
