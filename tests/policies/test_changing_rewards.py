"""Adversaries, arms that rot and items that fire."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesbandits as bb
from bayesbandits.policies.rotting import add_score, tightest_bound
from bayesbandits.problems import firing_worths
from benchmarks.problems import against_ucb, fading, run
from tests.policies.support import inside
from tests.support import play


@pytest.mark.slow
def test_exp3_keeps_its_bound_on_a_sequence_that_ruins_ucb():
    policies = {
        "UCB": bb.UCB(),
        "plain": bb.EXP3(horizon=2000),
        "implicit": bb.EXP3(horizon=2000, implicit=True),
    }
    result = run(bb.problems.adversarial(against_ucb(2000)), policies, horizon=2000, runs=4)
    assert result.summary(1000)["regret"]["UCB"] > 490
    regret = result.summary()["regret"]
    assert regret["UCB"] > 990
    assert regret[["plain", "implicit"]].max() < np.sqrt(2 * 2000 * 2 * np.log(2))


@pytest.mark.sweep("None")
@pytest.mark.parametrize("horizon", [None, 3000])
def test_exp3_learns_within_its_bound(horizon):
    world = bb.Environment.from_distributions([stats.bernoulli(p) for p in (0.2, 0.3, 0.8)])
    result = run(world, {"": bb.EXP3(horizon=horizon)}, horizon=3000, runs=2, delay=10)
    assert result.regret[..., -1].mean() < np.sqrt((2 if horizon else 4) * 3000 * 3 * np.log(3))


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, {"floor": 0.2}, {"expiry": bb.Expiry(outcome=0, rounds=6)}]
)
def test_exp3_weighs_a_late_loss_by_the_chance_that_its_decision_had(implicit, settings):
    bandit = bb.Bandit(range(3), bb.EXP3(horizon=50, implicit=implicit), seed=0, **settings)
    bandit.learn({"arm": [0], "reward": [0]})
    rng, waiting = np.random.default_rng(0), []
    for _ in range(20):
        waiting += bandit.select_many(3)
        while len(waiting) > 4:
            decision = waiting.pop(rng.integers(len(waiting)))
            bandit.update(decision, rng.random() * decision.arm / 2)
    bandit.correct(decision, 1)
    rows, eta = bandit.history()[1:].dropna(subset="reward"), np.sqrt(2 * np.log(3) / 150)
    rows = rows[rows["settled"]] if "expiry" in settings else rows
    losses = (1 - rows["reward"]) / (rows["propensity"] + implicit * eta / 2)
    floor, weights = (
        settings.get("floor", 0),
        special.softmax(-eta * losses.groupby(rows["arm"]).sum()),
    )
    assert bandit.probabilities().to_numpy() == pytest.approx(floor + (1 - 3 * floor) * weights)


def test_exp3_is_the_same_after_a_rebuild_and_lets_a_new_arm_start_level():
    bandit = bb.Bandit(["A", "B"], bb.EXP3(horizon=10), seed=0)
    with np.errstate(over="raise", invalid="raise"):
        play(bandit, 4000, lambda decision: 0.1 * (decision.arm == "A"))  # exp(-eta L) is 0
        assert bandit.probabilities().sum() == pytest.approx(1)
    assert bandit.probabilities().equals(bandit.as_of(4000).probabilities())
    bandit.add_arms(["C"])
    assert bandit.probabilities()["C"] == pytest.approx(bandit.probabilities().max())
    assert bandit.probabilities()["C"] <= 0.5


@pytest.mark.parametrize("reverse", [False, True])
def test_exp3_takes_a_batch_of_outcomes_arm_by_arm(reverse):
    bandit = bb.Bandit([0.4, 0.6], bb.EXP3(horizon=4000), seed=0)
    batch = sorted(bandit.select_many(600), key=lambda decision: decision.arm)
    for decision in batch[::-1] if reverse else batch:
        bandit.update(decision, decision.arm)
    losses = np.array([2 * (1 - arm) * sum(d.arm == arm for d in batch) for arm in (0.4, 0.6)])
    expected = special.softmax(-np.sqrt(np.log(2) / 4000) * losses)
    assert bandit.probabilities().to_numpy() == pytest.approx(expected)


def test_regret_in_hindsight_can_be_negative():
    world = bb.problems.adversarial({"A": [1] * 700 + [0] * 700, "B": [0] * 700 + [1] * 700})
    result = run(world, {"": bb.RAWUCB(sigma=0.01)}, horizon=1400, runs=1, checkpoints=[700])
    assert result.regret[0, 0].to_numpy() == pytest.approx([1, -698], abs=3)
    assert result.plot().get_ylim()[0] < -690


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=200), st.integers(2, 5))
def test_windows_end_at_the_latest_reward_and_are_spaced_geometrically(rewards, per_size):
    blocks = [], []
    for reward in rewards:
        add_score(blocks, reward, per_size)
    lengths = np.cumsum(blocks[0])
    assert (lengths[0], lengths[-1]) == (1, len(rewards))
    assert len(lengths) <= per_size * (np.log2(len(rewards)) + 1)
    assert (np.diff(lengths) <= lengths[:-1] / (per_size - 1) + 1).all()
    bounds = [np.mean(rewards[-h:]) + 2 / np.sqrt(h) for h in lengths]
    assert tightest_bound(blocks, 2, 0) == pytest.approx(min(bounds), abs=1e-9)


def test_raw_ucb_is_the_papers_index_with_every_window():
    rewards = np.random.default_rng(0).normal(-np.arange(40) / 9)
    bandit, offered = bb.Bandit([0], bb.RAWUCB(alpha=4, sigma=1, windows=50)), []
    bandit.learn({"arm": [0] * 40, "reward": rewards})
    bandit.select_set(lambda scores: offered.append(scores[0]) or [])
    bounds = [rewards[-h:].mean() + np.sqrt(8 * np.log(40) / h) for h in range(1, 41)]
    assert offered[0] == pytest.approx(min(bounds))


def test_without_noise_raw_ucb_loses_at_most_one_pull_an_arm():
    world = bb.problems.rotting({"fad": [1] * 5 + [0], "staple": [0.4] * 6}, noise_sd=0)
    result = run(world, {"": bb.RAWUCB(alpha=0)}, horizon=1100, runs=1)
    assert result.pulls[0, 0].to_numpy().tolist() == [6, 1094]
    assert result.regret[0, 0, -1] == pytest.approx(0.4)


def test_raw_ucb_has_less_regret_than_ucb_on_arms_that_rot():
    policies = {"RAW": bb.RAWUCB(sigma=0.2), "UCB": bb.UCB(alpha=1, sigma=0.2)}
    result = run(bb.problems.rotting(fading(2000), 0.2), policies, horizon=2000, runs=3)
    assert result.summary()["regret"]["RAW"] < result.summary()["regret"]["UCB"] / 2
    assert result.regret.min() > -1e-9


def test_firing_worths_match_the_beta_binomial():
    fires, trials = firing_worths(stats.beta(0.2, 2), 3, np.array([2, 3, 10, 50]))
    alive = stats.betabinom(np.arange(51), 0.2, 2).cdf(2)
    assert fires == pytest.approx(1 - alive[[2, 3, 10, 50]], abs=1e-5)
    assert trials == pytest.approx(alive.cumsum()[[1, 2, 9, 49]], rel=1e-4)
    world = bb.problems.firing(stats.beta(0.2, 2), 3, [2, 3, 10, 50])
    outcomes = world._start(np.random.default_rng(0))(40_000).outcomes["reward"]
    assert (outcomes > 0).mean(0) == pytest.approx(fires, abs=0.008)
    assert np.where(outcomes, outcomes, [2, 3, 10, 50]).mean(0) == pytest.approx(trials, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("threshold", "share"), [(1, 0.9), (3, 0.8)])
def test_firing_ucb_approaches_the_best_budgets_rate(threshold, share):
    law, budgets = stats.beta(0.2, 2), np.arange(threshold, 130)[::-1]
    alive = stats.betabinom(np.arange(130), 0.2, 2).cdf(threshold - 1)
    fires, trials = 1 - alive[budgets], alive.cumsum()[budgets - 1]
    best = (fires / trials).max()
    assert (budgets[(fires / trials).argmax()] == 1) == (threshold == 1)
    assert fires[0] / trials[0] < 0.4 * best
    world = bb.problems.firing(law, threshold, budgets)
    start, result = (
        run(world, {"": bb.FiringUCB()}, horizon=n, runs=1, delay=5) for n in (1000, 4000)
    )
    pulls, later = result.pulls[0, 0].to_numpy(), (result.pulls - start.pulls)[0, 0].to_numpy()
    assert later.min() >= 0
    assert later @ fires > share * best * later @ trials
    assert result.regret[0, 0, -1] == pytest.approx(pulls @ (best * trials - fires), rel=0.01)


def test_an_item_informs_only_the_budgets_that_it_was_given():
    bandit = bb.Bandit([2, 4, 8], bb.FiringUCB())
    bandit.learn({"arm": [4, 4, 8, 2], "reward": [3, 0, 6, 1]})
    items, fires, trials = inside(bandit, bb.FiringUCB)[0]._totals.tolist()
    assert (items, fires, trials) == ([4, 3, 1], [1, 1, 1], [7, 11, 6])


@pytest.mark.parametrize("outcome", [5, 1.5, -1])
def test_an_impossible_firing_trial_changes_nothing(outcome):
    bandit = bb.Bandit([4], bb.FiringUCB())
    decision = bandit.select()
    with pytest.raises(ValueError, match="budget of 4"):
        bandit.update(decision, outcome)
    with pytest.raises(ValueError, match="budget of 4"):
        bandit.learn({"arm": [4, 4], "reward": [2, outcome]})
    assert bandit.history()["status"].tolist() == ["pending"]
    assert not inside(bandit, bb.FiringUCB)[0]._totals.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: play(bb.Bandit([0], bb.EXP3()), 1, lambda _: 2), "from 0 to 1"),
        (lambda: bb.Bandit([0, 1], bb.EXP3()).select(available=[0]), "all its arms"),
        (lambda: bb.Bandit([0], bb.RAWUCB(), forgetting=bb.Window(5)), "no forgetting"),
        (lambda: bb.Bandit(range(5), bb.FiringUCB()), "whole number from 1"),
        (lambda: bb.problems.rotting({"A": [1, 0, 1]}), "'A' rises at pull 3"),
        (lambda: bb.problems.adversarial([1, 0]), "column for each arm"),
        (lambda: bb.problems.adversarial({"A": [1, None]}), "'A' in row 1"),
        (lambda: bb.problems.firing(stats.norm(), 2, [3]), r"on \[0, 1\]"),
        (lambda: bb.problems.discounted(bb.problems.adversarial([[1]]), 0.9), "of its own"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_whittle_keeps_time_after_a_cancelled_decision():
    bandit = bb.Bandit(["A", "B"], bb.Whittle(p01=0.9, p11=0.1), seed=0)
    bandit.cancel(bandit.select())
    bandit.learn({"arm": ["B", "A"], "reward": [1, 1]})
    assert bandit.select().arm == "B"  # A is about to flip, and B to flip back
