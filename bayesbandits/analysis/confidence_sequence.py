"""Bounds on a sum of conditional means that hold at all times at once.

If a step x is at least -c and has the mean m given the past, then (1 + λx) exp(-λm) has a mean of
at most 1 for any λ below 1/c. The product over the steps is a supermartingale, and so is a mixture
of such products over λ. By Ville's inequality, the mixture ever reaches 1/α with chance at most α.

This is the empirical Bernstein sequence of Howard et al. (2021, Theorem 4), with log(1 + λx) in
the place of its quadratic lower bound. The means may change from step to step.
"""

from math import log

import numpy as np

from bayesbandits.data.types import Array

# The value of λc in each component of the mixture. The values span a wide range, because the best
# one shrinks with the square root of the steps' total variance.
_BETS = 0.9 / 1.5 ** np.arange(24)
_SHARES = (np.arange(len(_BETS)) + 4.0) ** -2
_LOG_SHARES = np.log(_SHARES / _SHARES.sum())
_NEWTON_STEPS = 2


def least_sums(steps: Array, largest_fall: float, alpha: float, ends: Array) -> Array:
    """Return a lower bound on the sum of the conditional means of `steps[:end]`, for each end.

    With probability 1 - `alpha`, all the bounds hold together. It must be impossible for a step to
    be below `-largest_fall`.
    """
    moved = np.flatnonzero(steps)
    scaled, counts = np.append(0, steps[moved] / largest_fall), moved.searchsorted(ends)
    excess = np.array([np.log1p(bet * scaled).cumsum()[counts] for bet in _BETS])
    excess += (_LOG_SHARES + log(alpha))[:, None]
    # Start where one part alone reaches 1/α. The mixture's log is convex, so no step overshoots.
    bound = (excess / _BETS[:, None]).max(0)
    for _ in range(_NEWTON_STEPS):
        parts = np.exp(excess - _BETS[:, None] * bound)
        total = parts.sum(0)
        bound += np.log(total) * total / (_BETS @ parts)
    return largest_fall * bound


def ever_rises(steps: Array, largest_fall: float, alpha: float) -> bool:
    """Test whether some run of consecutive steps has a positive mean.

    The probability of a false positive is at most `alpha`, over all the runs together. It must be
    impossible for a step to be below `-largest_fall`.
    """
    scaled = np.append(0, steps / largest_fall)
    bets = _BETS[:12:2]
    for bet in bets:
        wealth = np.log1p(bet * scaled).cumsum()
        if (wealth - np.minimum.accumulate(wealth)).max() > log(len(bets) * len(scaled) / alpha):
            return True
    return False
