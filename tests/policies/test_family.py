"""What the policies for the other problems owe to the history, whatever their outcomes mean."""

import warnings
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest

import bayesbandits as bb
from tests.policies.support import SafeThompson, inside

PAIRS = list(product("abc", repeat=2))
coins = cache(lambda: bb.RewardModel(bb.bernoulli_model(3), {"arm_index": range(3)}))
tastes = cache(lambda: bb.preference_model(list("abc")))
FAMILY = {
    "top-two": (coins, bb.TopTwoThompson()),
    "lucb": (lambda: range(3), bb.LUCB()),
    "halving": (lambda: range(3), bb.SuccessiveHalving(budget=60)),
    "gittins": (coins, bb.Gittins(discount=0.7)),
    "exp3": (lambda: range(3), bb.EXP3(implicit=True)),
    "double": (lambda: PAIRS, bb.DoubleThompson()),
    "duels": (tastes, bb.ThompsonDuels()),
    "whittle": (lambda: range(3), bb.Whittle(p01=[0.1, 0.3, 0.6], p11=0.7)),
    "learning whittle": (lambda: range(3), bb.Whittle()),
    "raw": (lambda: range(3), bb.RAWUCB()),
    "firing": (lambda: range(1, 20), bb.FiringUCB()),
    "safe": (coins, SafeThompson("reward", limit=0.5)),
}
each = pytest.mark.parametrize("name", FAMILY)


def start(name, **settings):
    model, policy = FAMILY[name]
    return bb.Bandit(model(), policy, seed=0, **settings)


def played(bandit, batches, seed=0):
    rng, arms = np.random.default_rng(seed), []
    for _ in range(batches):
        for decision in bandit.select_many(3):
            bandit.update(decision, int(rng.random() < 0.4))
            arms.append(decision.arm)
    return arms


@each
def test_looking_changes_no_choice(name):
    quiet, watched = start(name), start(name)
    for seed in range(2):
        watched.probabilities(), watched.verdict(), watched.summary()
        assert played(quiet, 6, seed) == played(watched, 6, seed)


@each
def test_the_history_alone_gives_the_same_chances(name):
    played(bandit := start(name), 12)
    bandit.select()
    chances, rebuilt = bandit.probabilities(), bandit.as_of(37).probabilities()
    assert chances.sum() == pytest.approx(1)
    assert rebuilt.to_numpy() == pytest.approx(chances.to_numpy(), abs=0.06)


@pytest.mark.sweep("False-*", "True-top-two", "True-exp3", "True-double")
@each
@pytest.mark.parametrize("logs", [False, True])
def test_choices_have_the_chances_that_are_reported(name, logs):
    played(bandit := start(name), 5)
    policy, situation = inside(bandit, type(FAMILY[name][1]))
    rng, chances = np.random.default_rng(0), bandit.probabilities().to_numpy()
    choose = (lambda *a: policy._choose_with_chances(*a)[0]) if logs else policy.choose
    counts = Counter(choose(situation, rng) for _ in range(120))
    shares = [counts[position] / 120 for position in range(len(chances))]
    assert shares == pytest.approx(chances, abs=4 * np.sqrt(0.25 / 120))


@each
def test_resumes_exactly_from_a_file(name, tmp_path):
    played(bandit := start(name), 8)
    late = bandit.select()
    bandit.save(tmp_path / "saved")
    model, policy = FAMILY[name]
    own = {"policy": policy} if name == "safe" else {}
    with warnings.catch_warnings(action="error"):
        resumed = bb.Bandit.load(tmp_path / "saved", model(), **own)
    for twin in (bandit, resumed):
        twin.update(late.id, 1)
    assert played(resumed, 8) == played(bandit, 8)


@pytest.mark.sweep("exp3", "halving", "*whittle", "raw", "firing", "double")
@pytest.mark.parametrize(
    "name", ["exp3", "halving", "learning whittle", "raw", "firing", "double", "safe"]
)
def test_workers_on_one_journal_agree(name, tmp_path):
    first, second = (start(name, journal=tmp_path / "journal.db") for _ in range(2))
    for seed in range(3):
        played(first, 2, seed)
        second.update(first.select().id, 1)
    reopened = start(name, journal=tmp_path / "journal.db")
    for other in (second, reopened):
        assert other.probabilities().to_numpy() == pytest.approx(first.probabilities().to_numpy())


def test_a_set_goes_through_the_journal(tmp_path):
    first, second = (bb.Bandit(PAIRS, bb.UCB(), journal=tmp_path / "journal.db") for _ in range(2))
    assert first.select_set(lambda scores: []) == []
    for decision in first.select_set(bb.oracles.assignment()):
        second.update(decision.id, 1)
    assert first.history()["status"].tolist() == ["observed"] * 3
    assert first.history()["propensity"].isna().all()
