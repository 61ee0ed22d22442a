"""Duels: double Thompson sampling, and Thompson duels from a preference model."""

from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import bayesbandits as bb
from benchmarks.problems import CYCLE, by_stretch, run
from tests.support import play

RANKED = special.expit(np.subtract.outer(*2 * [np.linspace(1.5, -1.5, 4)]))


@pytest.mark.sweep("Copeland")
@pytest.mark.parametrize(
    ("table", "policy", "model"),
    [
        (RANKED, bb.DoubleThompson(), lambda: None),
        (CYCLE, bb.DoubleThompson(), lambda: None),
        (RANKED, bb.ThompsonDuels(), lambda: bb.preference_model(4)),
    ],
    ids=["Condorcet", "Copeland", "Bradley-Terry"],
)
def test_ends_by_playing_the_winner_against_itself(table, policy, model):
    wins = (table > 0.5).sum(1)
    assert wins[0] > wins[1:].max()
    assert (wins[0] == len(table) - 1) == (table is RANKED)
    world = bb.problems.duelling(table)
    result = run(
        world, {"": policy}, model(), horizon=2000, runs=2, delay=4, checkpoints=[50, 1500]
    )
    assert (result.pulls.argmax("arm") == 0).all()
    early, _, late = by_stretch(result).iloc[0]
    assert late < early / 5


def test_regret_is_by_copeland_scores_and_rows_are_matched_by_name():
    names = list("abcde")
    table = pd.DataFrame(CYCLE, names, names).iloc[::-1]
    result = run(
        bb.problems.duelling(table), {"": bb.ExploreThenCommit(pulls=1)}, horizon=25, runs=1
    )
    assert result.regret[0, 0, -1] == pytest.approx(25 * (3 - np.mean([3, 2, 2, 2, 1])) / 4)


def test_double_thompson_has_its_closed_form_chances_with_two_items():
    bandit = bb.Bandit(list(product("ab", repeat=2)), bb.DoubleThompson(), seed=0)
    bandit.learn({"arm": [("a", "b"), ("a", "b"), ("b", "a")], "reward": [1, 0, 0]})
    p = stats.beta(3, 2).sf(0.5)
    expected = np.outer([p, 1 - p], [p, 1 - p]).ravel()
    assert bandit.probabilities().to_numpy() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("propensities", [False, True])
def test_thompson_duels_draws_each_side_from_the_posterior(propensities):
    bandit = bb.Bandit(
        bb.preference_model(["a", "b"]), bb.ThompsonDuels(), seed=0, propensities=propensities
    )
    bandit.learn({"arm": [("a", "b"), ("a", "b"), ("b", "a")], "reward": [1, 0, 0]})

    def density(lead):
        return stats.norm.pdf(lead, 0, 2**0.5) * special.expit(lead) ** 2 * special.expit(-lead)

    p = integrate.quad(density, 0, 20)[0] / integrate.quad(density, -20, 20)[0]
    expected, counts = (
        np.outer([p, 1 - p], [p, 1 - p]).ravel(),
        Counter(d.arm for d in bandit.select_many(600)),
    )
    assert bandit.probabilities().to_numpy() == pytest.approx(expected, abs=0.05)
    assert [counts[pair] / 600 for pair in product("ab", repeat=2)] == pytest.approx(
        expected, abs=0.08
    )


def test_without_self_duels_the_winner_meets_the_others():
    bandit = bb.Bandit(list(combinations("cabd", 2)), bb.DoubleThompson(), seed=0)
    duels = play(bandit, 300, lambda decision: decision.arm[0] < decision.arm[1])
    assert bandit.verdict().arm == "a"
    assert sum("a" in pair for pair in duels[-50:]) > 45
    rest = [("c", "b"), ("c", "d"), ("b", "d")]
    bandit.learn({"arm": rest, "reward": [0, 1, 1]})
    assert bandit.verdict(available=rest).arm == "b"
    assert {decision.arm for decision in bandit.select_many(9, available=rest)} <= set(rest)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bb.Bandit(["ab", "cd"], bb.DoubleThompson()), "pair of items, not 'ab'"),
        (lambda: bb.Bandit([(0, 1), (1, 2)], bb.DoubleThompson()), r"\(0, 2\) is not one"),
        (lambda: play(bb.Bandit([(0, 1)], bb.DoubleThompson()), 1, lambda _: 2), "from 0 to 1"),
        (
            lambda: bb.Bandit([(0, 1)], bb.DoubleThompson()).verdict(bb.Stop(delta=0.1)),
            "highest mean",
        ),
        (
            lambda: bb.Bandit(
                bb.gaussian_model([(0, 1)], prior_mean=9), bb.ThompsonDuels()
            ).select(),
            "chance that the first",
        ),
        (lambda: bb.problems.duelling([[0.5, 0.7], [0.7, 0.5]]), "= 1"),
        (lambda: bb.problems.duelling([[0.5, 0.5]]), "square"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
