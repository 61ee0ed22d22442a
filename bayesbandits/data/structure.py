"""The arms' mean rewards at many values of a hidden θ."""

from dataclasses import dataclass
from math import ceil, floor
from typing import Self

import numpy as np
import pandas as pd

from bayesbandits.data.types import Array


@dataclass(frozen=True)
class Structure:
    """A table of mean rewards. The arrays have a row for each arm, and a column for each θ.

    A continuous θ is put on a grid. Each grid point stands for its cell, over which the means run
    from `low` to `high`. So a confidence set that falls between two points still touches a cell.
    """

    theta: pd.DataFrame
    means: Array
    low: Array
    high: Array
    is_finite: bool = False

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    @classmethod
    def finite(cls, theta: pd.DataFrame, means: Array) -> Self:
        means = np.ascontiguousarray(means.T)
        return cls(theta, means, means, means, is_finite=True)

    @classmethod
    def continuous(cls, theta: pd.DataFrame, means: Array, neighbours: Array) -> Self:
        """Build the table for a grid of θ. Each cell reaches 60% of the way to its neighbours."""
        edges = means[:, None] + 0.6 * (means[neighbours] - means[:, None])
        low, high = np.minimum(edges.min(1), means), np.maximum(edges.max(1), means)
        return cls(theta, means.T.copy(), low.T.copy(), high.T.copy())

    def signed(self, sign: int) -> "Structure":
        if sign > 0:
            return self
        return Structure(self.theta, -self.means, -self.high, -self.low, self.is_finite)

    def locate(self, arms: Array, means: Array) -> Array:
        """For a scalar θ, find the grid position at which each arm's mean is nearest `means`.

        The position is fractional if θ is continuous.
        """
        misses = self.means[arms] - means[:, None]
        if self.is_finite:
            return np.abs(misses).argmin(1)
        before, steps = misses[:, :-1], np.diff(misses)
        shares = (-before / np.where(steps == 0, np.inf, steps)).clip(0, 1)
        nearest = np.abs(before + shares * steps).argmin(1)
        return nearest + shares[np.arange(len(arms)), nearest]

    def between(self, position: float) -> Array:
        """Interpolate every arm's mean at a position from `locate`."""
        before, after = self.means[:, floor(position)], self.means[:, ceil(position)]
        return before + (position % 1) * (after - before)

    def consistent(self, means: Array, widths: Array) -> Array:
        """Return a boolean mask of the θ whose means are all within `widths` of `means`."""
        inside = (self.low <= (means + widths)[:, None]) & (self.high >= (means - widths)[:, None])
        return np.logical_and.reduce(inside)

    def may_be_best(self, arms: Array) -> Array:
        """Return a boolean mask, with shape (arms, θ), of where each arm may be best or tied.

        Each arm is compared only with the other `arms`.
        """
        return self.high[arms] >= self.low[arms].max(0) - 1e-12

    def margins(self, true_means: Array) -> Array:
        """For each arm, return how far the best arm's mean must be from its true value for a tie.

        That is the least such distance over the θ at which the arm is at least as good as the best
        arm. It is inf if there is no such θ.
        """
        best = int(true_means.argmax())
        gaps = np.maximum(self.low[best] - true_means[best], true_means[best] - self.high[best])
        rivals = self.means >= self.means[best] - 1e-12
        margins = np.where(rivals, np.where(gaps > 1e-12, gaps, 0), np.inf).min(1)
        return np.where(true_means >= true_means[best] - 1e-12, 0, margins)
