"""Off-policy estimates and their intervals, from importance weights and rewards.

Each end of an interval is a quantile of a Bayesian bootstrap over the rows and one imaginary row
(Gaffke's bound). That row has the largest weight, and the lowest possible reward for the lower end
or the highest for the upper end. For 0/1 rewards with equal weights this is the Clopper–Pearson
interval, so a log with no clicks still has an upper end above 0.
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

    If the logging policy could make every such choice, the importance weights average 1. The amount
    by which they fall short of 1 estimates the share of choices that it could not make.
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
        """Return the weighted mean reward and its interval, for the SNIPS and replay estimators."""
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
        """Return the doubly robust estimate and its interval. With predictions of 0, it is IPS.

        `at_arm` is each row's predicted reward for the logged arm, and `under_policy` is the
        prediction averaged over the evaluated policy's choices.
        """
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
    """Return the normal quantile of P(Σ term × E < 0), for independent Exponential(1) draws E.

    Each term occurs `counts` times. This is Barndorff-Nielsen's saddlepoint approximation. It
    returns 0 if the probability is near or below a half.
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
