"""Finds the highest point of a region."""

from collections.abc import Callable
from math import ceil, log

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.regions import Region
from bayesbandits.data.types import Array, Columns, Row

# The grid is cut into blocks, and the best few blocks' best points are each climbed from.
_BLOCKS, _STARTS = 16, 4
_PRECISION = 2e-4  # as a share of the region's width
# A point that breaks a constraint scores below this, and less the further out it is.
BROKEN = -1e200

type Score = Callable[[Columns, int], Array]


def penalised(scores: Array, excess: Array) -> Array:
    """Put the points that break a limit last, so that a search still climbs towards the others."""
    return np.where(excess == 0, scores, BROKEN * (1 + np.fmin(excess, 1e100)))


def at_points(arms: Arms, context: Row, rows: Array, units: Array) -> dict[str, Array]:
    """Return the inputs of some arms, each at its own point of the region's unit cube."""
    assert arms.region is not None
    columns = arms.region.columns(units)
    for name, column in arms.columns.items():
        if name not in columns:
            columns[name] = column[rows]
    for name, value in context.items():
        columns[name] = np.asarray(value)[None].repeat(len(rows), 0)
    return columns


class Search:
    """Scores a grid over every arm's region, then closes in on its best points, all in batches."""

    def __init__(self, arms: Arms, region: Region, context: Row) -> None:
        self._arms, self._region, self._context = arms, region, context
        self.rows = np.arange(len(arms)).repeat(len(region.grid))
        self._units = np.tile(region.grid, (len(arms), 1))
        self.columns = at_points(arms, context, self.rows, self._units)
        self._blocks = np.arange(0, len(self.rows), len(region.grid) // _BLOCKS)
        self._radii = [1 / (len(region.grid) - 1)]
        if region.width > 1:
            shrink = 1 - 0.8 / region.width
            self._radii = (0.3 * shrink ** np.arange(ceil(log(_PRECISION / 0.3, shrink)))).tolist()

    def best(self, score: Score) -> tuple[int, Row, float]:
        """Return the best arm's position, its inputs in the region, and its score."""
        scores = score(self.columns, len(self.rows))
        tops = scores.reshape(len(self._blocks), -1).argmax(1) + self._blocks
        starts = tops[(-scores[tops]).argsort(kind="stable")[:_STARTS]]
        stencil, units, each = self._region.stencil, self._units[starts], np.arange(_STARTS)
        rows = self.rows[starts].repeat(len(stencil))
        for radius in self._radii:
            tried = np.minimum(np.maximum(units[:, None] + radius * stencil, 0), 1)
            columns = at_points(self._arms, self._context, rows, tried.reshape(len(rows), -1))
            scores = score(columns, len(rows))
            units = tried[each, scores.reshape(_STARTS, -1).argmax(1)]
        best = int(scores.argmax())
        inputs = {name: columns[name][best] for name in self._region.parts}
        return rows.item(best), inputs, scores.item(best)
