"""Finds the best point of a continuous region of arms, subject to limits.

The search scores a grid, and then *climbs*: it runs a local optimiser from the best grid points. A
*slack* is the room left within an inequality limit, and must be at least 0. A *gap* is the error
from an equality limit, in units of its tolerance. A point's *rank* is its score if it meets every
limit, and is otherwise below `BROKEN`. *Units* are coordinates in the region's unit cube.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.regions import Region
from bayesbandits.data.types import Array, Columns, Row

# The grid is cut into blocks, and the best few blocks' best points are the starts.
_BLOCKS, _STARTS = 16, 4
# A point that breaks a limit ranks below this, and lower the further out it is.
BROKEN = -1e200
# How often a bracket on a line is narrowed: with no limit, with one, and with an equality.
_PASSES, _PASSES_TO_A_LIMIT, _PASSES_TO_AN_EQUALITY = 1, 3, 7
_MOST_STEPS, _MOST_RESTARTS, _TOLERANCE = 200, 3, 1e-7
_MOST_ROUGH_STEPS = 10
_WIDER_SCALES = 1e-6, 1e-4, 1e-2, 1
_MOST_IDLE = 30  # points in a row that come no closer to the limits
# The most batches of random moves. Once a batch has improved the best point, `_PATIENCE` batches in
# a row must fail before the moves stop.
_MOST_JUMPS, _PATIENCE = 100, 8
# A climb aims this far inside each limit, in the region's units, so that rounding stays within it.
_MARGIN = 1e-8
# SLSQP has one tolerance. Limits are scaled up by this, so that it meets them more closely.
_STRICTNESS = 1e3


class Values(NamedTuple):
    """The scores, slacks and gaps of some points. Each listed array has shape (points, limits)."""

    scores: Array
    slacks: Sequence[Array] = ()  # each must be at least 0
    gaps: Sequence[Array] = ()  # from equalities. Each must be between -1 and 1.

    def excess(self) -> Array:
        """Return how far each point is outside the limits. NaN counts as outside."""
        over = [*(-slack for slack in self.slacks), *(abs(gap) - 1 for gap in self.gaps)]
        return sum((part.clip(0).sum(1) for part in over), np.zeros(len(self.scores)))

    def ranks(self) -> Array:
        return penalised(self.scores, self.excess()) if self.slacks or self.gaps else self.scores


@dataclass
class Objective:
    values: Callable[[Columns, int], Values]
    # Functions that give one more slack for each point. They use thousands of posterior draws, so
    # they are called on few points.
    costly: Sequence[Callable[[Columns, int], Array]] = ()
    # Whether the scores are estimates. Once within the limits, a search then climbs only once.
    is_rough: bool = False

    def whole(self, columns: Columns, n: int) -> Values:
        scores, slacks, gaps = self.values(columns, n)
        return Values(scores, [*slacks, *(f(columns, n)[:, None] for f in self.costly)], gaps)

    def ranks(self, columns: Columns, values: Values) -> Array:
        """Return each point's rank.

        The limits in `costly` are slow to compute. So they are checked from the best point down,
        and only until some point meets every limit.
        """
        if not self.costly:
            return values.ranks()
        excess = values.excess()
        order, size = (-values.ranks()).argsort(kind="stable"), 4
        while len(order):
            some, order, size = order[:size], order[size:], 2 * size
            own = {name: column[some] for name, column in columns.items()}
            for slack in self.costly:
                excess[some] -= slack(own, len(some)).clip(max=0)
            if (excess[some] == 0).any():
                break
        return penalised(values.scores, excess)


class Point(NamedTuple):
    rank: float  # its score, unless it breaks a limit
    row: int  # of the arms
    units: Array

    @property
    def is_allowed(self) -> bool:
        return self.rank > BROKEN


def penalised(scores: Array, excess: Array) -> Array:
    """Return ranks: the score where `excess` is 0, and elsewhere a value below `BROKEN`.

    That value falls as the excess grows, so that a search moves towards the allowed points.
    """
    return np.where(excess == 0, scores, BROKEN * (1 + np.fmin(excess, 1e100)))


class Search:
    """Searches every arm's region in one context."""

    def __init__(self, arms: Arms, context: Row) -> None:
        assert arms.region is not None
        self.arms, self.region, self._context = arms, arms.region, context
        grid = self.region.grid
        self.rows = np.arange(len(arms)).repeat(len(grid))
        self.units = np.tile(grid, (len(arms), 1))
        self.columns = self.at(self.rows, self.units)
        self._blocks = np.arange(0, len(self.rows), len(grid) // _BLOCKS)

    def at(self, rows: Array, units: Array) -> dict[str, Array]:
        """Return the inputs of some arms, each at its own point of the region's unit cube."""
        columns = self.region.columns(units)
        for name, column in self.arms.columns.items():
            if name not in columns:
                columns[name] = column[rows]
        for name, value in self._context.items():
            columns[name] = np.asarray(value)[None].repeat(len(rows), 0)
        return columns

    def inputs(self, point: Point) -> Row:
        """Return all the arm inputs of a point."""
        columns = self.region.columns(point.units[None])
        return self.arms.row(point.row) | {name: column[0] for name, column in columns.items()}

    def best(self, objective: Objective) -> Point:
        values = objective.values(self.columns, len(self.rows))
        ranks = objective.ranks(self.columns, values)
        tops = ranks.reshape(len(self._blocks), -1).argmax(1) + self._blocks
        starts = tops[(-ranks[tops]).argsort(kind="stable")[:_STARTS]]
        if self.region.width == 1:
            return self._narrow(objective, values, starts)
        peaks: list[Point] = []
        for start in starts.tolist():
            if not any(self._leads_to(peak, start, objective, values) for peak in peaks):
                peaks.append(_Climb(self, objective, values, start).run())
        return max(peaks, key=lambda peak: peak.rank)

    def comes_closer(self, objective: Objective, point: Point) -> bool:
        """Tell whether `point` or any grid point ranks above `point.rank` under a new objective."""
        own = objective.whole(self.at(np.array([point.row]), point.units[None]), 1).ranks()
        grid = objective.ranks(self.columns, objective.values(self.columns, len(self.rows)))
        return bool(max(own.item(), grid.max()) > point.rank)

    def _narrow(self, objective: Objective, values: Values, starts: Array) -> Point:
        """Return the best point of a one-dimensional region, by finer grids around each start."""
        passes = _PASSES_TO_A_LIMIT if values.slacks or objective.costly else _PASSES
        tried = self.region.brackets[starts % len(self.region.grid)]
        rows = self.rows[starts].repeat(tried.shape[1])
        for left in reversed(range(_PASSES_TO_AN_EQUALITY if values.gaps else passes)):
            columns = self.at(rows, tried.reshape(-1, 1))
            ranks = objective.ranks(columns, objective.values(columns, len(rows)))
            if left:
                tried = Region.around(tried, ranks.reshape(tried.shape).argmax(1))
        best = int(ranks.argmax())
        return Point(ranks.item(best), rows.item(best), tried.reshape(-1, 1)[best])

    def _leads_to(self, peak: Point, start: int, objective: Objective, grid: Values) -> bool:
        """Tell whether the score has no dip on the line from grid point `start` to a known peak.

        Such a start needs no climb of its own.
        """
        if not peak.is_allowed or peak.row != self.rows[start]:
            return False
        first = self.region.inside(self.units[start])
        line = first + np.linspace(0, 1, 9)[:, None] * (peak.units - first)
        scores = objective.values(self.at(np.full(9, peak.row), line), 9).scores
        # A point is in a valley if there is higher ground on both sides of it.
        left, right = np.maximum.accumulate(scores), np.maximum.accumulate(scores[::-1])[::-1]
        return bool((np.minimum(left, right) - scores).max() <= 1e-4 * _spread(grid.scores))


def _spread(scores: Array) -> float:
    """Return a scale for differences in score: the range of the best 32 finite scores.

    The worst scores are left out because they may be huge. The scale is never 0.
    """
    finite = np.sort(scores[np.isfinite(scores)])
    if not finite.size:
        return 1.0
    return float(np.ptp(finite[-32:]) or np.ptp(finite) or abs(finite[0]) or 1)


class _StuckError(Exception):
    """Raised to stop SLSQP when it gets no closer to meeting the limits."""


class _Climb:
    """A local search from one grid point, by SLSQP and random moves. It keeps its best point."""

    def __init__(self, search: Search, objective: Objective, grid: Values, start: int) -> None:
        self._search, self._objective, self._region = search, objective, search.region
        self._best = Point(
            -np.inf, search.rows.item(start), self._region.inside(search.units[start])
        )
        self._rows = np.full(self._region.width + 2, self._best.row)
        self._scales = self._region.grid_scales[start % len(self._region.grid)]
        self._spread = _spread(grid.scores)
        # A limit that is the same everywhere, such as one on a Simplex's sum, gives no direction.
        slacks = [~(np.ptp(part, axis=0) < 1e-12) for part in grid.slacks]
        slacks.append(np.ones(len(objective.costly), bool))
        gaps = [~(np.ptp(part, axis=0) < 1) for part in grid.gaps]
        self._varies = np.concatenate([[True], *slacks, *gaps])
        self._first_gap = 1 + sum(int(part.sum()) for part in slacks)
        self._at, self._found, self._idle = b"", (np.empty(0), np.empty(0)), 0

    def run(self) -> Point:
        self._settle()
        # A start near 0 takes small steps, which may be too small for some coordinates to move.
        for least in _WIDER_SCALES:
            scales, before = self._scales, self._best.rank
            if scales.min() < least:
                self._scales = np.maximum(scales, least)
                with suppress(_StuckError):
                    self._climb(_MARGIN)
                if self._has_risen_from(before):
                    self._settle()
                else:
                    self._scales = scales
        return self._best

    def _settle(self) -> None:
        for restart in range(_MOST_RESTARTS):
            before = self._best.rank
            # Limits that only just meet leave no room for a margin.
            with suppress(_StuckError):
                self._climb(0 if restart and not self._best.is_allowed else _MARGIN)
            if self._is_near_enough or (restart and not self._has_risen_from(before)):
                break
            self._jump()

    @property
    def _is_near_enough(self) -> bool:
        return self._objective.is_rough and self._best.is_allowed

    def _has_risen_from(self, rank: float) -> bool:
        if not self._best.is_allowed:  # it must have come a hundredth of the way to the limits
            return self._best.rank - BROKEN > 0.99 * (rank - BROKEN)
        return self._best.rank - rank > 100 * _TOLERANCE * self._spread

    def _jump(self) -> None:
        """Try batches of random moves of many lengths from the best point, and keep any gain.

        This gets past kinks and steps in the score, where gradients are no guide.
        """
        region, objective, tries = self._region, self._objective, 1
        rows = np.full(region.jumps.shape[1], self._best.row)
        for moves in islice(cycle(region.jumps), _MOST_JUMPS):
            before, points = self._best.rank, (self._best.units + moves * self._scales).clip(0, 1)
            columns = self._search.at(rows, points)
            ranks = objective.ranks(columns, objective.values(columns, len(rows)))
            best = int(ranks.argmax())
            if ranks[best] > before:
                self._best = Point(ranks.item(best), self._best.row, region.inside(points[best]))
            tries = _PATIENCE if self._has_risen_from(before) else tries - 1
            if not tries:
                return

    def _climb(self, margin: float) -> None:
        from scipy.optimize import minimize  # slow to import

        region, split = self._region, self._first_gap
        self._scales = scales = region.scales_near(self._best.units, self._scales)
        self._at, self._idle, start = b"", 0, self._best.units / scales
        slopes = abs(self._evaluate(start)[1]).max(1)
        weights = _STRICTNESS / np.where(slopes > 0, slopes, 1)
        weights[0] = -1 / self._spread

        def part(rows: slice, offset: float = 0) -> dict[str, Callable[[Array], Array]]:
            return {
                "fun": lambda z: weights[rows] * self._evaluate(z)[0][rows] - offset,
                "jac": lambda z: weights[rows, None] * self._evaluate(z)[1][rows],
            }

        limits: list[dict[str, object]] = []
        if split > 1:
            limits.append({"type": "ineq", **part(slice(1, split), _STRICTNESS * margin)})
        if split < len(weights):
            limits.append({"type": "eq", **part(slice(split, None))})
        if len(region.sums):  # a Simplex's coordinates are never scaled
            sums = region.sums
            limits.append({"type": "eq", "fun": lambda z: sums @ z - 1, "jac": lambda z: sums})
        steps = _MOST_ROUGH_STEPS if self._is_near_enough else _MOST_STEPS
        minimize(
            lambda z: weights[0] * self._evaluate(z)[0][0],
            start,
            method="SLSQP",
            jac=lambda z: weights[0] * self._evaluate(z)[1][0],
            bounds=np.column_stack([np.zeros(region.width), region.caps / scales]),
            constraints=limits,
            options={"maxiter": steps, "ftol": _TOLERANCE},
        )

    def _evaluate(self, z: Array) -> tuple[Array, Array]:
        """Return the score, slacks and gaps at SLSQP's point `z` as one vector, and its Jacobian.

        The Jacobian is by finite differences, from one batched call of the objective. Limits that
        are constant over the grid are left out. This also updates the best point found so far.
        """
        if z.tobytes() != self._at:
            units = np.nan_to_num(z) * self._scales
            points, lengths = self._region.neighbours(units, self._scales)
            values = self._objective.whole(self._search.at(self._rows, points), len(points))
            ranks = values.ranks()
            # Prefer the point itself. Take its best neighbour only if the point breaks a limit.
            best = 0 if ranks[0] > BROKEN else int(ranks.argmax())
            before = self._best.rank
            if ranks[best] > before:
                self._best = Point(ranks.item(best), self._best.row, points[best])
            is_idle = not (self._best.is_allowed or self._has_risen_from(before))
            self._idle = self._idle + 1 if is_idle else 0
            if self._idle > _MOST_IDLE:
                raise _StuckError
            table = np.column_stack([values.scores, *values.slacks, *values.gaps])[:, self._varies]
            # A logarithm is infinite on the region's edge, and its neighbours are inside.
            table = np.nan_to_num(np.where(np.isfinite(table), table, table[1]), False, 0, 0, 0)
            slopes = (table[2:] - table[1]).T * (self._scales / lengths)
            self._at, self._found = z.tobytes(), (table[0], slopes)
        return self._found
