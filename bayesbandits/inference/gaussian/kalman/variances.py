"""Learns a noise, and how wide a forecast should be, from the errors of one-step-ahead forecasts.

The two are weighed jointly on a grid. They can be told apart because a forecast's own variance
differs from row to row and shrinks with time, while the noise does neither.

A forecast's variance has one part from the *tangent*, which is the linearised network, and one from
the *remainder* that the tangent misses. A *rung* is a pair of factors on those two parts.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesbandits.data.types import Array

# A grid of forecast widths, each called a rung. A rung has one factor on the variance of the
# remainder, and one on the variance of the tangent. The tangent narrows only on the lowest rungs,
# where little remainder is left to cut.
_ON_REMAINDER = 2.0 ** np.array([-4, -4, -4, -3, -2, -1, 0, 1, 2, 3, 4])[:, None]
_ON_TANGENT = np.array([0.4, 0.65, 1, 1, 1, 1, 1, 1, 1, 1, 1])[:, None]
# Both factors are 1 at first. Later the tangent's own variance holds much of the remainder, and in
# simulations about a half is left. This is the chance of each rung before any errors are seen.
_LATER = softmax(-(np.log(2 * _ON_REMAINDER) ** 2) / 2)
# At row n the rung is drawn afresh with chance 1 / (n + this).
_FIRST_ROWS = 50
_RULED_OUT = 20  # in log weight below the best noise


class Variances(NamedTuple):
    log_noise: Array  # the weight of each value of a learned noise
    chances: Array  # of each rung, given each noise
    is_exact: bool  # whether the tangent's variance is known to be right
    on_tangent: float = 1.0  # the posterior means of the two factors
    on_remainder: float = 1.0
    rows: float = 0.0

    @classmethod
    def at_start(cls, log_prior: Array, is_exact: bool) -> Self:
        chances = np.tile(_ON_REMAINDER == 1, len(log_prior)).astype(float)
        return cls(log_prior, chances, is_exact)

    def updated(
        self, error: float, noises: Array, variance: float, remainder: float, weight: float
    ) -> tuple[Self, float]:
        """Learn from a forecast's error. Also return the precision with which to learn its row.

        `noises` has the noise variance at each point of the grid, or NaN where that is not valid.
        `variance` and `remainder` are the variances of the tangent and of the remainder. The
        returned precision is NaN if the row is impossible.
        """
        noises = np.broadcast_to(noises, self.log_noise.shape)
        # Repeats of a row share one remainder, so they do not average it away.
        remainder *= max(weight, 1)

        def weigh(
            noises: Array, on_tangent: Array | float, on_remainder: Array | float
        ) -> tuple[Array, Array, Array]:
            unexplained = noises + on_remainder * remainder
            totals = unexplained + on_tangent * weight * variance
            logs = np.log(totals) + weight * error * error / totals
            if weight != 1:
                logs += (weight - 1) * np.log(noises if weight > 1 else unexplained)
            return np.fmax(-logs / 2, -np.inf), unexplained, totals

        # Weighing every rung is too slow at the many noises that are all but ruled out.
        log_noise = self.log_noise + weigh(noises, self.on_tangent, self.on_remainder)[0]
        if not np.isfinite(log_noise.max()):
            return self, np.nan
        (likely,) = np.nonzero(log_noise >= log_noise.max() - _RULED_OUT)
        on_tangent = 1.0 if self.is_exact else _ON_TANGENT
        logs, unexplained, totals = weigh(noises[likely], on_tangent, _ON_REMAINDER)

        change, best = min(weight, 1) / (self.rows + _FIRST_ROWS), logs.max(0)
        joint = ((1 - change) * self.chances[:, likely] + change * _LATER) * np.exp(logs - best)
        sums, chances = joint.sum(0), self.chances.copy()
        chances[:, likely] = joint / sums
        log_noise[likely] = self.log_noise[likely] + best + np.log(sums)
        log_noise -= log_noise.max()

        joint = chances[:, likely] * np.exp(log_noise[likely])
        joint /= joint.sum()
        new = self._replace(
            log_noise=log_noise,
            chances=chances,
            on_tangent=float((joint * on_tangent).sum()),
            on_remainder=float((joint * _ON_REMAINDER).sum()),
            rows=self.rows + min(weight, 1),
        )
        # Each cell would move the weights in proportion to 1 / total. They move by the mean.
        shares = joint / totals
        return new, weight * shares.sum() / (shares * unexplained).sum()
