"""A copy of a bandit shares nothing with it."""

import copy

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from tests.support import emax_model

CASES = {
    "conjugate": (lambda: bb.bernoulli_model(4), lambda rng: None),
    "linear": (lambda: bb.linear_model(4, 3), lambda rng: {"x": rng.normal(size=3)}),
    "logistic": (lambda: bb.logistic_model(4, 3), lambda rng: {"x": rng.normal(size=3)}),
    "smc": (emax_model, lambda rng: None),
}


def eventful_run(bandit, context_of):
    """Mix plain rounds with late, bad and repeated outcomes, and other changes."""
    rng, late, done = np.random.default_rng(0), [], []
    for t in range(120):
        decision, outcome = bandit.select(context_of(rng)), int(rng.integers(2))
        if t % 7 == 1:
            late.append(decision)
            continue
        if t % 7 == 2:
            bandit.update(late.pop(), 1)
        if t % 7 == 3:
            with pytest.raises(ValueError, match=r"(?i)nan"):
                bandit.update(decision, float("nan"))
        if t == 60:
            bandit.retire(retired := decision.arm)
        if t == 40:
            bandit.correct(done[-1][0], 1 - done[-1][1])
        for value in decision.inputs.values():
            if isinstance(value, np.ndarray):
                value[:] = 99
        bandit.update(decision, outcome)
        if t % 7 == 4:
            bandit.update(decision, outcome)
            with pytest.raises(ValueError, match="already"):
                bandit.update(decision, 1 - outcome)
        assert t <= 60 or decision.arm != retired
        done.append((decision, outcome))
    return bandit.history().drop(columns=["id", "time"])


@pytest.mark.sweep("conjugate", "linear")
@pytest.mark.parametrize("case", CASES)
def test_a_deep_copy_goes_on_as_the_original_does(case):
    build, context_of = CASES[case]
    bandit, rng = bb.Bandit(build(), seed=0), np.random.default_rng(0)
    bandit.update(bandit.select(context_of(rng)), 1)
    awaited = bandit.select(context_of(rng))
    histories = []
    for each in copy.deepcopy(bandit), bandit:
        each.update(awaited, 0)
        histories.append(eventful_run(each, context_of))
    pd.testing.assert_frame_equal(*histories)
