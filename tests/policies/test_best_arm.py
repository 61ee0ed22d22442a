"""Best-arm policies, stopping rules and simple regret."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesbandits as bb
from benchmarks.problems import run, samples_and_errors
from tests.support import play


def counted(model, policy, successes, trials, **settings):
    bandit, arms = bb.Bandit(model, policy, seed=0, **settings), range(len(trials))
    counts = [*successes, *np.subtract(trials, successes)]
    rewards = np.repeat([1, 0], len(arms))
    bandit.learn({"arm": [*arms, *arms], "reward": rewards, "n": counts}, count="n")
    return bandit


def test_a_probability_rule_goes_on_where_a_loss_rule_stops():
    a, b = stats.beta(121, 881), stats.beta(101, 901)
    p_best = integrate.quad(lambda x: a.pdf(x) * b.cdf(x), 0, 0.3)[0]
    loss = integrate.quad(lambda x: a.cdf(x) * b.sf(x), 0, 0.3)[0]
    assert (round(p_best, 3), round(loss, 5)) == (0.923, 0.00048)
    bandit = counted(bb.bernoulli_model(2), None, [120, 100], [1000, 1000])
    by_chance = bandit.verdict(bb.Stop(p_best=0.95))
    by_loss = bandit.verdict(bb.Stop(expected_loss=0.001))
    assert (by_chance.arm, bool(by_chance), by_loss.arm, bool(by_loss)) == (0, False, 0, True)
    assert by_chance.value == pytest.approx(p_best, abs=0.003)
    assert by_loss.value == pytest.approx(loss, abs=3e-5)
    assert by_chance.value == bandit.summary()["p_best"][0]


def test_the_chernoff_statistic_is_half_the_g_statistic_of_the_closest_pair():
    bandit = counted(bb.bernoulli_model(3), None, [120, 300, 20], [1000, 3000, 500])
    g = stats.chi2_contingency([[120, 880], [300, 2700]], False, "log-likelihood").statistic
    verdict = bandit.verdict(bb.Stop(delta=0.1))
    assert (verdict.arm, verdict.stop) == (0, False)
    assert verdict.value == pytest.approx(g / 2)
    assert verdict.threshold == pytest.approx(np.log(2 * 4500 * 2 / 0.1))
    assert bandit.verdict(bb.Stop(delta=0.1), available=[2, 0]).stop
    z = 0.02 / (0.5 * np.sqrt(1 / 1000 + 1 / 3000))
    assert bandit.verdict(bb.Stop(delta=0.1, sigma=0.5)).value == pytest.approx(z**2 / 2)


RULES = [None, bb.Stop(p_best=0.9), bb.Stop(expected_loss=0.01), bb.Stop(delta=0.1)]


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_rules_follow_minimize_and_only_look(rule):
    model = bb.RewardModel(bb.bernoulli_model(2), {"arm_index": [0, 1]}, minimize=True)
    runs = []
    for look in (False, True):
        bandit = counted(model, bb.TopTwoThompson(), [80, 20], [100, 100])
        if look:
            assert (bandit.verdict(rule).arm, bandit.verdict(rule).stop) == (1, rule is not None)
        runs.append(play(bandit, 30, lambda _: 1))
    assert runs[0] == runs[1]
    assert not bb.Bandit(model).verdict(rule).stop


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "stop", "law"),
    [
        (bb.LUCB(delta=0.2), None, stats.bernoulli),
        (bb.UCB(), bb.Stop(delta=0.2), stats.bernoulli),
        (bb.UCB(sigma=1), bb.Stop(delta=0.2, sigma=1), stats.norm),
    ],
)
def test_rules_that_promise_delta_seldom_stop_on_arms_that_all_but_tie(policy, stop, law):
    """Here half of all stops are wrong, so a rule that ignored the repeated looks would fail."""
    world = bb.problems.best_arm(bb.Environment.from_distributions([law(0.5), law(0.501)]), stop)
    result = run(world, {"rule": policy}, horizon=200, runs=30, checkpoints=40)
    assert (result.pulls.sum("arm") < 200).mean() <= 0.2


@pytest.mark.slow
def test_lucb_stops_on_the_best_arm_and_structure_saves_samples():
    types = pd.DataFrame([[1, 0.7, 0.6, 0], [0, 1, 0.2, 0.5], [0.2, 0.1, 1, 0.9]])
    world = bb.Environment.from_distributions([stats.norm(mean, 0.5) for mean in types.loc[0]])
    policies = {"plain": bb.LUCB(sigma=0.5), "structured": bb.Competitive(bb.LUCB(sigma=0.5))}
    result = run(bb.problems.best_arm(world), policies, types, horizon=5000, runs=8, delay=3)
    table = samples_and_errors(result)
    assert table["wrong"].sum() == table["unfinished"].sum() == 0
    assert table["samples"]["structured"] < table["samples"]["plain"] / 4


def test_lucb_accepts_a_near_tie_with_epsilon():
    stops = [
        counted([0, 1], bb.LUCB(epsilon=e), [5000, 4990], [10**4] * 2).verdict() for e in (0, 0.1)
    ]
    assert [verdict.stop for verdict in stops] == [False, True]
    radius = np.sqrt(np.log(4 * 10**4 * (10**4 + 1) / 0.05) / (2 * 10**4))
    assert stops[0].value == pytest.approx(2 * radius - 0.001)


def test_lucb_goes_on_when_an_arm_loses_its_outcomes():
    bandit, arms = bb.Bandit(list("ABC"), bb.LUCB(), seed=0), Counter()
    for _ in range(300):
        arms[(decision := bandit.select()).arm] += 1
        if decision.arm != "A":
            bandit.update(decision, decision.arm == "B")
    assert arms["A"] < 150
    assert (bandit.verdict().arm, bandit.verdict().stop) == ("B", False)


def test_top_two_has_the_chances_of_redrawing_until_the_winner_differs():
    bandit = counted(bb.bernoulli_model(3), bb.TopTwoThompson(beta=0.3), [6, 4, 2], [10] * 3)
    rng = np.random.default_rng(0)
    first, second = rng.beta([7, 5, 3], [5, 7, 9], (2, 100_000, 3)).argmax(-1)
    while (same := first == second).any():
        second[same] = rng.beta([7, 5, 3], [5, 7, 9], (same.sum(), 3)).argmax(-1)
    expected = (0.3 * np.bincount(first) + 0.7 * np.bincount(second)) / len(first)
    assert bandit.probabilities().to_numpy() == pytest.approx(expected, abs=0.015)


@pytest.mark.slow
def test_top_two_gives_the_best_arm_half_and_the_rest_equal_evidence():
    """With Normal arms, the optimal shares make gap² / (1/w + 1/w_best) equal (Russo, 2016)."""
    model, gaps = bb.gaussian_model(3), np.array([0.5, 1.0])
    world = bb.Environment.from_model(model, {"mu": [0, *-gaps]})
    shares = run(world, {"": bb.TopTwoThompson()}, model, horizon=3000, runs=2).pulls[0] / 3000
    best, *rest = shares.mean("run").to_numpy()
    assert best == pytest.approx(0.5, abs=0.03)
    evidence = gaps**2 / (1 / np.array(rest) + 1 / best)
    assert evidence[0] == pytest.approx(evidence[1], rel=0.35)


def test_halving_follows_the_papers_schedule_and_judges_each_stage_afresh():
    bandit, seen = bb.Bandit(range(5), bb.SuccessiveHalving(budget=60), seed=0), Counter()
    while not bandit.verdict():
        seen[(decision := bandit.select()).arm] += 1
        bandit.update(decision, 99 if decision.arm == 0 and seen[0] <= 4 else decision.arm)
    assert [seen[arm] for arm in range(5)] == [10, 4, 4, 20, 20]
    assert bandit.verdict().arm == bandit.select().arm == 4
    assert bandit.as_of(58).verdict().stop
    assert not bandit.as_of(57).verdict().stop


@pytest.mark.slow
def test_halving_errs_as_often_as_its_closed_form_says():
    world = bb.Environment.from_distributions([stats.norm(0.3), stats.norm(0)])
    policies = {"": bb.SuccessiveHalving(budget=16)}
    result = run(bb.problems.best_arm(world), policies, horizon=16, runs=400, checkpoints=1)
    assert set(np.unique(result.regret)) == {0, 0.3}
    assert (result.regret > 0).mean() == pytest.approx(stats.norm.sf(0.3 * 2), abs=0.07)


def test_halving_waits_for_late_outcomes():
    bandit = bb.Bandit(range(4), bb.SuccessiveHalving(budget=16), seed=0)
    batch = bandit.select_many(40)
    assert set(Counter(decision.arm for decision in batch).values()) == {10}
    for decision in reversed(batch):
        bandit.update(decision, -decision.arm)
    assert (bandit.verdict().arm, bandit.verdict().stop) == (0, True)


def learned(reward, policy=None, **settings):
    bandit = bb.Bandit([0, 1], policy or bb.UCB(), **settings)
    bandit.learn({"arm": [0, 1], "reward": [0, reward]})
    return bandit


def test_lucb_takes_large_rewards_once_it_has_their_scale():
    assert [learned(50, bb.LUCB(sigma=s)).verdict().stop for s in (0.5, 25)] == [True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (bb.Stop, "exactly one"),
        (lambda: bb.Stop(p_best=0.9, delta=0.1), "exactly one"),
        (lambda: bb.Stop(p_best=95), "p_best"),
        (lambda: bb.Stop(p_best=0.9, sigma=1), "only with delta"),
        (lambda: learned(1).verdict(0.95), "must be a Stop"),
        (lambda: learned(1).verdict(bb.Stop(p_best=0.9)), "no posterior"),
        (lambda: learned(0.5).verdict(bb.Stop(delta=0.1)), "needs sigma"),
        (lambda: learned(1, forgetting=bb.Window(9)).verdict(bb.Stop(delta=0.1)), "fixed means"),
        (lambda: learned(50, bb.LUCB()).verdict(), "span 50, so LUCB needs sigma"),
        (lambda: learned(1, bb.LUCB(), forgetting=bb.Window(9)), "no forgetting"),
        (lambda: bb.Bandit(bb.linear_model(2, 1), bb.LUCB()).verdict(None, {"x": [1]}), "pools"),
        (lambda: bb.Bandit(range(8), bb.SuccessiveHalving(budget=23)), "at least 24"),
        (lambda: counted([0, 1], bb.SuccessiveHalving(budget=9), [1, 2], [3, 3]), "count 2"),
        (
            lambda: bb.Bandit([0, 1], bb.SuccessiveHalving(budget=9)).select(available=[0]),
            "all its",
        ),
        (
            lambda: run(
                bb.problems.best_arm(bb.problems.restless([0.2] * 2, 0.8)),
                {"": bb.LUCB()},
                horizon=9,
                runs=1,
            ),
            "never change",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
