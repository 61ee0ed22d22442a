"""The bound against its definition, and against sums whose means are known."""

import numpy as np
import pytest
from scipy import optimize, special

from bayesbandits.analysis import confidence_sequence
from bayesbandits.analysis.confidence_sequence import ever_rises, least_sums


def test_the_bound_is_where_the_mixture_reaches_its_level():
    steps = np.random.default_rng(0).exponential(3, 500) - 2
    bets, shares = confidence_sequence._BETS / 2, np.exp(confidence_sequence._LOG_SHARES)
    assert shares.sum() == pytest.approx(1)
    for end in (1, 20, 500):

        def excess(total, end=end):
            wealth = np.log1p(np.outer(bets, steps[:end])).sum(1) - bets * total
            return special.logsumexp(wealth, b=shares) - np.log(20)

        root = optimize.brentq(excess, -1e3, 1e4)
        assert root - 0.01 < least_sums(steps, 2, 0.05, np.array([end])).item() <= root + 1e-9


def test_it_holds_for_drifting_means_and_rare_falls_but_not_if_the_fall_is_understated():
    rng, ends = np.random.default_rng(1), np.arange(1, 601)
    chances = np.linspace(0.002, 0.02, 600)
    means, misses = (0.1 - 10.1 * chances).cumsum(), np.zeros(2)
    for _ in range(400):
        steps = np.where(rng.random(600) < chances, -10, 0.1)
        planted = least_sums(steps.clip(-0.1), 0.1, 0.2, ends)
        misses += (least_sums(steps, 10, 0.2, ends) > means).any(), (planted > means).any()
    assert misses[0] <= 0.2 * 400 < misses[1]


def test_a_short_rise_is_found_and_noise_is_not():
    rng = np.random.default_rng(2)
    runs = 1 - (rng.random((100, 3000)) < 0.2) / 0.2
    assert not any(ever_rises(steps, 5, 1e-3) for steps in runs)
    runs[:, 1500:1650] = 1
    assert all(ever_rises(steps, 5, 1e-3) for steps in runs)
