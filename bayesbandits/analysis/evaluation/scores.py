"""Estimates and intervals from importance weights and rewards.

Each end of an interval is a quantile of a Bayesian bootstrap over the rows and one more: the worst
that could have come, at the largest weight (Gaffke's bound). For 0/1 rewards at equal weights that
is Clopper and Pearson's interval, so a log with no clicks still has an upper end above 0.
"""

from dataclasses import dataclass
from math import inf, nan

import numpy as np
from scipy import optimize, special

from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing
from bayesbandits.inference.weights import effective_size

_FEW_ROWS, _NOTABLE_SHARE = 100, 0.01
_NEARLY_1 = 1 - 1e-9


class Overlap:
    """How well a log covers the choices of the evaluated policy.

    With full cover, the importance weights average 1. A shortfall is the share of the policy's
    choices that the log could not have made.
    """

    def __init__(self, weights: Array, never_played: dict[Label, float]) -> None:
        self._weights, self._never_played = weights, never_played
        self._error = np.sqrt(len(weights) * weights.var() + weights.max() ** 2) / len(weights)
        self._shortfall = 1 - weights.mean()
        self.missing = min(1.0, max(self._shortfall - 2 * self._error, sum(never_played.values())))

    def trouble(self) -> str | None:
        size, n = effective_size(self._weights[None]), len(self._weights)
        beyond_chance = abs(self._shortfall) > 3 * self._error + _NOTABLE_SHARE
        share = sum(self._never_played.values())
        if share > _NOTABLE_SHARE:
            return (
                f"the policy gives {share:.0%} of its rounds to {listing(self._never_played)}, "
                "which the log never played. The estimates cannot count those rounds, and the "
                "intervals are widened for them."
            )
        if beyond_chance and self._shortfall > 0:
            return (
                f"the log covers only about {1 - self._shortfall:.0%} of what the policy would do, "
                "or its propensities are too high. The estimates may be biased, and the intervals "
                "are widened. To prevent this, give the bandit that makes the log a floor=."
            )
        if beyond_chance:
            return (
                f"the importance weights average {1 - self._shortfall:.2f} instead of 1. The "
                "propensities are too low, or rows are missing from the log. Check both before you "
                "trust the estimates or the intervals."
            )
        if size < min(_FEW_ROWS, n / 2):
            return (
                f"the log's {n:,} rows are worth only {size:.0f} for this policy, which plays "
                "very differently. Trust the intervals, not the estimates."
            )
        return None


@dataclass(frozen=True)
class Scorer:
    bounds: tuple[float, float] | None  # without them there is no interval
    level: float
    missing: float  # the share of the policy's rounds that might have paid anything

    def normalised(self, weights: Array, rewards: Array) -> dict[str, float]:
        """Score a weighted mean: SNIPS, or replay."""
        if not weights.any():
            return self._result(nan, [-inf, inf], weights)
        ends = [
            (1 - self.missing) * self._end(rewards, weights, bound, weights.max(), side)
            + self.missing * bound
            for side, bound in self._sides()
        ]
        return self._result(np.average(rewards, weights=weights), ends, weights)

    def corrected(
        self, weights: Array, rewards: Array, at_arm: Array, under_policy: Array
    ) -> dict[str, float]:
        """Score a prediction plus its weighted error: doubly robust, or IPS if it is 0."""
        if not weights.any():
            return self._result(nan, [-inf, inf], weights)
        terms, ends = under_policy + weights * (rewards - at_arm), []
        for side, bound in self._sides():
            worst = side * np.max(side * (under_policy + weights * (bound - at_arm)))
            unseen = side * self.missing * max(0.0, np.max(side * (bound - under_policy)))
            ends.append(self._end(terms, np.ones(len(terms)), worst, 1.0, side) + unseen)
        return self._result(terms.mean(), ends, weights)

    def _sides(self) -> list[tuple[int, float]]:
        return [(-1, self.bounds[0]), (1, self.bounds[1])] if self.bounds else []

    def _end(self, values: Array, weights: Array, worst: float, weight: float, side: int) -> float:
        values, weights = side * np.append(values, worst), np.append(weights, weight)
        span = np.ptp(values)
        if span == 0:
            return worst
        low, needed = values.min(), special.ndtri((1 + self.level) / 2)
        # Equal rows are taken together, which makes a long log of clicks quick.
        pairs, counts = np.unique((values - low) / span + 1j * weights, return_counts=True)

        def excess(end: float) -> float:
            return _normal_score(pairs.imag * (pairs.real - end), counts) - needed

        end = optimize.brentq(excess, 0, _NEARLY_1) if excess(_NEARLY_1) > 0 else 1
        return side * (low + span * end)

    def _result(self, estimate: float, ends: list[float], weights: Array) -> dict[str, float]:
        lower, upper = np.clip(ends, *self.bounds) + 0.0 if self.bounds else (nan, nan)
        size = float(effective_size(weights[None]))
        return dict(estimate=estimate, lower=lower, upper=upper, ess=size, rows=len(weights))


def _normal_score(terms: Array, counts: Array) -> float:
    """Return the chance that terms times exponential draws sum to less than 0, as a z-score.

    This is Barndorff-Nielsen's saddlepoint formula. A chance near or below a half gives 0.
    """
    if counts @ terms >= -0.01 * np.sqrt(counts @ terms**2):
        return 0.0
    terms = terms / terms.max()
    tilt = optimize.brentq(
        lambda t: counts @ (terms / (1 - t * terms)), 0, 1 - 0.25 / counts.sum(), xtol=1e-30
    )
    root = np.sqrt(2 * counts @ np.log1p(-tilt * terms))
    wald = tilt * np.sqrt(counts @ (terms / (1 - tilt * terms)) ** 2)
    return root + np.log(wald / root) / root
