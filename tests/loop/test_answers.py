"""Inspection keeps its answers until there is news, and slow calls show their progress."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from bayesbandits import progress
from bayesbandits.errors import warn
from bayesbandits.inference.conjugate.engine import ConjugateEngine
from bayesbandits.loop.answers import Answers

NEWS = {
    "update": lambda bandit, old, new: bandit.update(new, 1),
    "update_many": lambda bandit, old, new: bandit.update_many([new], [1]),
    "correct": lambda bandit, old, new: bandit.correct(old, 1),
    "learn": lambda bandit, old, new: bandit.learn({"arm": [0], "reward": [1]}),
    "select": lambda bandit, old, new: bandit.select_many(3),
    "retire": lambda bandit, old, new: bandit.retire(1),
    "set_model": lambda bandit, old, new: bandit.set_model(bb.bernoulli_model(3, alpha=5)),
}
RULES = [{}, {"forgetting": bb.Discount(0.5)}, {"expiry": bb.Expiry(outcome=0, rounds=3)}]


@pytest.mark.parametrize("rules", RULES, ids=["plain", "discount", "expiry"])
@pytest.mark.parametrize("news", NEWS)
def test_no_answer_outlives_its_posterior(news, rules):
    bandit = bb.Bandit(bb.bernoulli_model(3), seed=0, **rules)
    old, new = bandit.select_many(2)
    bandit.update(old, 0)
    unasked = copy.deepcopy(bandit)
    bandit.summary(), bandit.predict()
    for each in bandit, unasked:
        NEWS[news](each, old, new)
    pd.testing.assert_frame_equal(bandit.summary(), unasked.summary())
    np.testing.assert_array_equal(bandit.predict(), unasked.predict())


def test_asking_again_draws_nothing_and_gives_a_copy(monkeypatch):
    bandit = bb.Bandit(bb.bernoulli_model(3), seed=0)
    table, draws = bandit.summary(), bandit.predict()
    expected = table.copy(), draws.copy()
    table.iloc[:, 1:], draws[:] = 0.0, 0.0
    monkeypatch.setattr(ConjugateEngine, "draws", None)
    bandit.select()
    pd.testing.assert_frame_equal(bandit.summary(), expected[0])
    np.testing.assert_array_equal(bandit.predict(), expected[1])
    assert bandit.verdict().arm == expected[0]["expected_loss"].idxmin()


def test_the_statistics_of_the_chains_are_a_copy():
    bandit = bb.Bandit(bb.bernoulli_model(2), inference="nuts", seed=0)
    bandit.posterior(8, groups="sample_stats").sample_stats["diverging"].values[:] = True
    assert not bandit.posterior(8, groups="sample_stats").sample_stats["diverging"].any()


def test_a_kept_answer_warns_again_and_large_ones_make_way():
    answers, calls = Answers(), []

    def work():
        calls.append(warn("in doubt"))

    with warnings.catch_warnings(record=True, action="always") as told:
        for question in "aaba":
            answers.get(question, 2**21, work)
    assert (len(told), len(calls)) == (4, 3)


@pytest.mark.parametrize(("is_slow", "is_terminal"), [(True, True), (True, False), (False, True)])
def test_only_a_slow_call_on_a_terminal_shows_a_bar(is_slow, is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0 if is_slow else 1e9)
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    bandit = bb.Bandit(bb.bernoulli_model(2), inference="smc", seed=0)
    bandit.learn({"arm": [0, 1], "reward": [1, 0], "n": [40, 40]}, count="n")
    shown = capsys.readouterr()
    assert ("Learning the rows" in shown.err, shown.out) == (is_slow and is_terminal, "")
    assert progress._watch.get() is None
