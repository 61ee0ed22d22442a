"""A policy's attributes, less those from the model, are plain data that is enough to resume it."""

from collections import deque
from copy import deepcopy

import numpy as np
import pytest

import bayesbandits as bb
from tests.policies.support import inside
from tests.policies.test_changing_arms import CASES, played
from tests.support import play


def is_plain(value):
    if type(value) is dict:
        return is_plain(list(value.items()))
    if type(value) in (list, tuple, set, deque):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return type(value) in (int, float, bool, str, type(None))


def carry_over(policy, fresh):
    derived = {name for kind in type(policy).__mro__ for name in vars(kind).get("_from_model", ())}
    for name, value in vars(policy).items():
        if isinstance(value, bb.Policy):
            carry_over(value, getattr(fresh, name))
        elif name not in derived and not callable(value):
            assert is_plain(value), name
            setattr(fresh, name, deepcopy(value))


def assert_resumes(bandit, blank, kind, context=None):
    (policy, situation), (fresh, _) = inside(bandit, kind, context), inside(blank, kind, context)
    carry_over(policy, fresh)
    own, resumed = (p.probabilities(situation, np.random.default_rng(0)) for p in (policy, fresh))
    assert own.tolist() == resumed.tolist()
    return policy, fresh, situation


@pytest.mark.parametrize("name", CASES)
def test_a_new_policy_resumes_from_the_plain_attributes(name):
    model, policy = CASES[name]
    played(bandit := bb.Bandit(model(), policy, seed=0), 35)
    assert_resumes(bandit, bb.Bandit(model(), policy), type(policy))


def test_every_built_in_policy_is_among_the_cases():
    kinds = [getattr(bb, name) for name in bb.__all__]
    built_in = {k for k in kinds if isinstance(k, type) and issubclass(k, bb.Policy)} - {bb.Policy}
    assert built_in <= {type(policy) for _, policy in CASES.values()}


def test_linucb_resumes_with_weights_that_were_linked_bit_by_bit():
    xs = [[1, 0, 0], [0, 0, 2], [0, 0, 0], [0, 1, 1], [3, 0, 0], [1, 0, 1]]
    bandit, blank = (bb.Bandit(bb.linear_model(2, 3), bb.LinUCB(), seed=0) for _ in range(2))
    play(bandit, 10, lambda decision: decision.arm - 0.5, lambda t: {"x": xs[t // 2 % 6]})
    *policies, situation = assert_resumes(bandit, blank, bb.LinUCB, {"x": [1, -2, 3]})
    own, resumed = (policy._indices(situation, None) for policy in policies)
    assert own == pytest.approx(resumed, rel=1e-14)
