"""Samples which of many independent arms is best, and draws only the values that could win."""

from typing import Any

import numpy as np

from bayesbandits.data.types import Array

_DRAWS = 8000
# Limits on m, the mean number of values in a draw that exceed the threshold `bar`. The probability
# that no value exceeds it is exp(-m).
_FEWEST, _MOST = 11, 14
_MOST_HALVINGS = 60


def sample_winners(
    marginals: Any, sign: int, leader: int, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Return each posterior draw's best arm, and how far the arm `leader` falls short of it.

    `marginals` is a frozen SciPy distribution with an element for each arm. A score is a reward
    times `sign`, so that higher is better. A score with cdf F is distributed as the highest point
    of a Poisson process that has -log F(x) points above x on average. So only the points above a
    threshold are drawn. Return None if rounding leaves no suitable threshold.
    """
    family, parameters = marginals.dist, np.array(np.broadcast_arrays(*marginals.args))
    # Arms with the same record, such as all the untried ones, need only one evaluation.
    distinct, kind = np.unique(parameters, axis=1, return_inverse=True)
    beyond, inverse = (family.sf, family.isf) if sign > 0 else (family.cdf, family.ppf)

    def scores(rates: Any, parameters: Array) -> Array:
        """Return the score above which each arm's Poisson process has `rates` points on average."""
        return sign * inverse(-np.expm1(-rates), *parameters)

    low = scores(_MOST, parameters[:, leader])
    high = scores(_FEWEST / len(kind), distinct).max()
    for _ in range(_MOST_HALVINGS):
        bar = (low + high) / 2
        with np.errstate(divide="ignore"):
            rates = -np.log1p(-beyond(sign * bar, *distinct))[kind]
        if _FEWEST <= rates.sum() <= _MOST:
            break
        low, high = (bar, high) if rates.sum() > _MOST else (low, bar)
    else:
        return None

    rates[leader] = 0  # it has a value in every draw instead
    points = np.repeat(np.arange(len(rates)), rng.poisson(_DRAWS * rates))
    pairs = points * _DRAWS + rng.integers(_DRAWS, size=len(points))
    pairs, counts = np.unique(pairs, return_counts=True)
    arms, draws = np.divmod(pairs, _DRAWS)
    others = scores(rates[arms] * rng.beta(1, counts), parameters[:, arms])  # each pair's highest
    own = scores(rng.standard_exponential(_DRAWS), parameters[:, leader])
    arms, draws = np.r_[np.full(_DRAWS, leader), arms], np.r_[np.arange(_DRAWS), draws]
    values = np.r_[own, others]
    order = np.lexsort((rng.random(len(arms)), values, draws))  # ties fall at random
    best = order[np.bincount(draws).cumsum() - 1]
    return arms[best], values[best] - own
