"""Off-policy evaluation of a log in which the best arm was often not on offer."""

import numpy as np
import pytest

import bayesbandits as bb

PAY = {"A": 1.0, "B": 0.5, "C": 0.0}


def log(some=("B", "C"), every=None):
    arms, offers = list("BCBCBCABCABC"), [some] * 6 + [every] * 6
    return {
        "arm": arms * 50,
        "reward": [PAY[arm] for arm in arms] * 50,
        "propensity": ([1 / 2] * 6 + [1 / 3] * 6) * 50,
        "available": offers * 50,
    }


def greedy(**settings):
    bandit = bb.Bandit(list(PAY), bb.UCB(), seed=0, **settings)
    bandit.learn({"arm": list(PAY), "reward": list(PAY.values()), "n": [10**6] * 3}, count="n")
    return bandit


@pytest.mark.parametrize(
    "forms",
    [(), (["C", "B"], list(PAY)), ("('B', 'C')", np.nan), ('["B","C"]', ""), ("B; C", "{A,B,C}")],
)
def test_the_policy_chooses_among_the_available_arms(forms):
    table = bb.evaluate(greedy(), log(*forms))
    assert table.loc[["ips", "snips"], "estimate"].tolist() == pytest.approx([0.75] * 2)


def test_replay_and_floors_keep_to_them_too():
    replay = bb.evaluate(greedy(), log(), learning=True).loc["replay"]
    assert replay["estimate"] == pytest.approx(0.75, abs=0.06)
    floored = bb.evaluate(greedy(floor={"C": 0.2}), log())
    assert floored.loc["ips", "estimate"] == pytest.approx(0.8 * 0.75)


@pytest.mark.parametrize(("some", "words"), [("B|D", "has 'D'"), ("A|B", "'C' was played")])
def test_a_wrong_list_is_named(some, words):
    with pytest.raises(ValueError, match=words):
        bb.evaluate(greedy(), log(some))
