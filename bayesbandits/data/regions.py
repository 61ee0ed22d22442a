"""Continuous arm inputs, and the points at which a search or a summary evaluates them.

Searches work in `units`: coordinates in the unit cube, which `Region.columns` maps to inputs.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import KW_ONLY, astuple, dataclass, replace
from functools import cached_property
from itertools import combinations, product
from math import comb, prod
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.coords import Coords, indexes_of, order_of
from bayesbandits.data.fields import Field
from bayesbandits.data.types import Array
from bayesbandits.errors import is_number, require_positive, require_size

# As fractions of a region's width: the step of a finite difference, and the closest that the grid
# comes to 0.
_STEP, _SMALLEST = 1e-6, 1e-9


class _Labelled(tuple[float, ...]):
    """A tuple of limits that keeps its labels, to be sorted later by a model's coords."""

    labels: pd.Index


def _labelled(values: Any, labels: pd.Index) -> _Labelled:
    limits = _Labelled(values)
    limits.labels = labels
    return limits


def read_limits(name: str, given: Any) -> Any:
    """Check a limit. Return one number as it is, and several as a tuple that keeps any labels."""
    if is_number(given) or isinstance(given, _Labelled):
        return given
    indexes = indexes_of(given)
    is_list = np.iterable(given) and not isinstance(given, str | Mapping | Set)
    values = list(np.asarray(given) if indexes else given) if is_list else []
    if values and all(map(is_number, values)):
        numbers = tuple(map(float, values))
        return _labelled(numbers, *indexes) if indexes else numbers
    raise ValueError(f"{name} must be a finite number, or a list of them, not {given!r}")


def are_paired(*limits: Any) -> bool:
    """Return whether these limits are known to list their elements in the same order."""
    labels = {tuple(getattr(own, "labels", ())) for own in limits if isinstance(own, tuple)}
    return len(labels) < 2


def limits_in_order(owner: Any, names: Sequence[str], along: Coords, of: str) -> Any:
    """Return a `Simplex` or a `Constraint` with its labelled limits in the order of the coords."""
    coords = along[-1] if along else ()
    given = {name: getattr(owner, name) for name in names}
    if not any(isinstance(limits, _Labelled) for limits in given.values()):
        return owner
    for name, limits in given.items():
        if isinstance(limits, _Labelled):
            order = order_of(limits.labels, coords, f"{name}= for {of!r}") or range(len(limits))
            limits = tuple(limits[place] for place in order)
        if isinstance(limits, tuple):
            labels = pd.Index(list(coords), tupleize_cols=False)
            given[name] = _labelled(limits, labels) if coords else limits
    return replace(owner, **given)


@dataclass(frozen=True)
class Interval:
    """An arm input that may be any number from `lower` to `upper`. Several make a box.

    Parameters
    ----------
    lower, upper : float

    Examples
    --------
    >>> import pymc as pm
    >>> import bayesbandits as bb
    >>> with pm.Model() as demand:
    ...     price = pm.Data("price", [0.0])
    ...     chance = pm.math.sigmoid(pm.Normal("base", 2) - pm.HalfNormal("slope", 0.2) * price)
    ...     sold = pm.Bernoulli("sold", chance, observed=[0])
    ...     revenue = pm.Deterministic("revenue", price * chance)
    >>> bandit = bb.Bandit(bb.RewardModel(demand, {"price": bb.Interval(5, 50)}, "revenue"))
    >>> 5 <= bandit.select().arm <= 50
    True
    """

    lower: float
    upper: float

    def __post_init__(self) -> None:
        for name, bound in vars(self).items():
            if not is_number(bound):
                raise ValueError(f"an Interval's {name} must be a finite number, not {bound!r}")
            object.__setattr__(self, name, float(bound))
        if not self.lower < self.upper:
            raise ValueError(f"{self} is empty: lower must be less than upper")

    _shape, _width = (), 1

    def _values(self, units: Array) -> Array:
        """Map units, with a row for each point, to values of the input."""
        return (1 - units[:, 0]) * self.lower + units[:, 0] * self.upper

    @property
    def _zero(self) -> float:
        """The place in the unit interval that is nearest to a value of 0."""
        return min(max(-self.lower / (self.upper - self.lower), 0), 1)

    def _contains(self, values: Array) -> bool:
        slack = 1e-9 * (self.upper - self.lower)
        return values.ndim == 1 and np.allclose(values, values.clip(*astuple(self)), 0, slack)

    def _lattice(self, most: int) -> Array:
        return np.linspace(0, 1, max(most, 2))[:, None]


@dataclass(frozen=True)
class Simplex:
    """An arm input that is a vector of shares, none negative, with a fixed sum.

    Parameters
    ----------
    n : int
        The number of shares. One row of the input has shape ``(n,)``.
    total : float, default 1
    lower, upper : float or array, optional
        The least and the most of each share: one number, or one for each. A Series is matched by
        label, if the input has coords.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import bayesbandits as bb
    >>> with pm.Model() as media:
    ...     returns = pm.math.log1p(pm.Data("spend", np.zeros((1, 3))))
    ...     sales = pm.Normal("sales", returns @ pm.Normal("gain", 1, shape=3), observed=[0.0])
    >>> bandit = bb.Bandit(bb.RewardModel(media, {"spend": bb.Simplex(3, 100, upper=50)}))
    >>> split = bandit.select().arm
    >>> round(split.sum()), bool(split.max() <= 50)
    (100, True)
    """

    n: int
    total: float = 1.0
    _: KW_ONLY
    lower: Any = 0
    upper: Any = None

    def __post_init__(self) -> None:
        require_size("a Simplex's n", self.n, least=2)
        require_positive("a Simplex's total", self.total)
        object.__setattr__(self, "total", float(self.total))
        object.__setattr__(self, "n", int(self.n))
        for name in ["lower"] if self.upper is None else ["lower", "upper"]:
            limits = read_limits(f"a Simplex's {name}", getattr(self, name))
            if np.shape(limits) not in ((), (self.n,)):
                raise ValueError(f"{name} needs one number or {self.n}, and has {len(limits)}")
            object.__setattr__(self, name, limits if np.ndim(limits) else float(limits))
        lower, upper = self._limits
        if lower.min() < 0:
            raise ValueError(f"a share cannot be negative, but lower is {self.lower}")
        if lower.sum() > self.total * (1 + 1e-12):
            raise ValueError(
                f"the lower limits add up to {lower.sum():g}, over the total of {self.total:g}"
            )
        if are_paired(self.lower, self.upper) and (lower > upper).any():
            raise ValueError(f"lower={self.lower} is above upper={self.upper}")
        if upper.sum() < self.total * (1 - 1e-12):
            raise ValueError(
                f"the upper limits add up to {upper.sum():g}, under the total of {self.total:g}"
            )

    def __repr__(self) -> str:
        """Leave out the limits that are not set. Saved files hold this text, so keep it stable."""
        lower = f", lower={self.lower}" if self.lower else ""
        upper = "" if self.upper is None else f", upper={self.upper}"
        return f"Simplex(n={self.n}, total={self.total}{lower}{upper})"

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        upper = np.inf if self.upper is None else self.upper
        return np.zeros(self.n) + self.lower, np.zeros(self.n) + upper

    @cached_property
    def _free(self) -> float:
        """The total less the lower limits. A point's units are fractions of this amount."""
        return max(self.total - self._limits[0].sum(), 0.0)

    @cached_property
    def _caps(self) -> Array:
        room = np.minimum(self._limits[1] - self._limits[0], self._free)
        return room / self._free if self._free and room.sum() else np.ones(self.n)

    def _inside(self, units: Array) -> Array:
        """Scale units to sum to 1. Any excess over an upper limit goes to the shares with room."""
        units = units + ~units.any(-1, keepdims=True)
        units = np.minimum(units / units.sum(-1, keepdims=True), self._caps)
        if self.upper is None:
            return units
        room, lacking = self._caps - units, (1 - units.sum(-1, keepdims=True)).clip(0)
        return units + room * (lacking / room.sum(-1, keepdims=True).clip(1e-300)).clip(0, 1)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def _width(self) -> int:
        return self.n

    def _values(self, units: Array) -> Array:
        return np.minimum(self._limits[0] + self._free * self._inside(units), self._limits[1])

    def _contains(self, values: Array) -> bool:
        if values.shape[1:] != self._shape or not np.allclose(values.sum(1), self.total):
            return False
        return np.allclose(values, values.clip(*self._limits), 0, 1e-9 * self.total)

    def _lattice(self, most: int) -> Array:
        """List every split of the total into equal parts, with as many parts as `most` allows."""
        parts = 1
        while comb(parts + self.n, self.n - 1) <= most:
            parts += 1
        bars = np.array(list(combinations(range(parts + self.n - 1), self.n - 1)))
        return (np.diff(bars, prepend=-1, append=parts + self.n - 1) - 1) / parts


def part_for(part: Interval | Simplex, declared: Field) -> Interval | Simplex:
    """Check that `part` suits an input, and return it with its limits in the coords' order."""
    name = declared.name
    if declared.shape != part._shape:
        raise ValueError(
            f"{part} gives {name!r} the shape {part._shape}, but one row of it has shape "
            f"{declared.shape}"
        )
    if declared.whole:
        raise ValueError(
            f"{name!r} takes only whole numbers, so it cannot range over {part}. List its "
            f"values or, if it is no index, declare it as floats: pm.Data({name!r}, [0.0])."
        )
    return limits_in_order(part, ("lower", "upper"), declared.coords, name)


class Region:
    """All the continuous inputs together, as the image of one unit cube."""

    def __init__(self, parts: Mapping[str, Interval | Simplex]) -> None:
        self.parts = dict(parts)
        ends = np.cumsum([part._width for part in parts.values()]).tolist()
        self._slices = list(map(slice, [0, *ends], ends))
        self.width: int = ends[-1]

    def columns(self, units: Array) -> dict[str, Array]:
        pairs = zip(self.parts.items(), self._slices, strict=True)
        return {name: part._values(units[:, own]) for (name, part), own in pairs}

    def contains(self, columns: Mapping[str, Array]) -> bool:
        return all(part._contains(columns[name]) for name, part in self.parts.items())

    def lattice(self, most: int) -> Array:
        """Return about `most` evenly spread points, corners included."""
        each = int(most ** (1 / len(self.parts)) + 1e-9)
        lattices = [part._lattice(each) for part in self.parts.values()]
        if prod(map(len, lattices)) > max(4 * most, 1024):  # a large box has too many corners
            return self._spread[:most]
        return np.array([np.concatenate(point) for point in product(*lattices)])

    # The points from which a search starts.

    @cached_property
    def grid(self) -> Array:
        """Points that cover the region, denser near 0, where a wide interval may hide a peak."""
        if self.width > 1:
            points = self._zeros + self.grid_scales * (self._spread - self._zeros)
            corners = self.lattice(64)[:64]
            return np.vstack([corners, points[len(corners) :]])
        (zero,) = self._zeros
        sides = [side for side in (-zero, 1 - zero) if side]
        near = [zero + side * np.geomspace(_SMALLEST, 0.05, 48 // len(sides)) for side in sides]
        return np.sort(np.concatenate([np.linspace(0, 1, 240), *near]))[:, None]

    @cached_property
    def grid_scales(self) -> Array:
        """The factor by which each grid point was shrunk towards 0, with shape (points, width)."""
        powers = np.zeros(self._spread.shape)
        powers[-256:] = np.linspace(0, 1, 256)[:, None]
        powers[-256::2] *= np.random.default_rng(0).random((128, self.width)) < 0.5
        return np.where(self.sums.any(0), 1, _SMALLEST**powers)

    @cached_property
    def _spread(self) -> Array:
        """Sobol points, stretched and clipped so that some lie on each face of the cube."""
        from scipy.stats import qmc  # takes half a second to import

        return (1.2 * qmc.Sobol(self.width, seed=0).random_base2(10) - 0.1).clip(0, 1)

    @cached_property
    def _zeros(self) -> Array:
        parts = self.parts.values()
        return np.concatenate([[p._zero] if isinstance(p, Interval) else [0] * p.n for p in parts])

    @cached_property
    def brackets(self) -> Array:
        """For a region of one dimension, a finer grid around each point of `grid`."""
        return self.around(np.tile(self.grid.T, (len(self.grid), 1)), np.arange(len(self.grid)))

    @staticmethod
    def around(lines: Array, places: Array) -> Array:
        """For each sorted row of `lines`, return a finer grid around its entry at `places`.

        The grid runs from the entry before to the entry after.
        """
        near = (places[:, None] + [-1, 0, 1]).clip(0, lines.shape[1] - 1)
        low, middle, high = np.take_along_axis(lines, near, 1).T[..., None]
        steps = np.linspace(0, 1, 25)
        sides = [middle - (middle - low) * steps[::-1], middle + (high - middle) * steps[1:]]
        return np.hstack(sides).clip(0, 1)

    # The steps of a local search.

    @cached_property
    def _simplexes(self) -> list[tuple[Simplex, slice]]:
        pairs = zip(self.parts.values(), self._slices, strict=True)
        return [(part, own) for part, own in pairs if isinstance(part, Simplex)]

    @cached_property
    def sums(self) -> Array:
        """A 0/1 matrix with a row for each Simplex, whose 1s pick the coordinates that sum to 1."""
        sums = np.zeros((len(self._simplexes), self.width))
        for row, (_, own) in zip(sums, self._simplexes, strict=True):
            row[own] = 1
        return sums

    @cached_property
    def caps(self) -> Array:
        parts = self.parts.values()
        return np.concatenate([part._caps if isinstance(part, Simplex) else [1] for part in parts])

    def inside(self, units: Array) -> Array:
        """Move a point into the region, so that each Simplex sums to 1 and keeps its limits."""
        units = units.clip(0, 1)
        for part, own in self._simplexes:
            units[own] = part._inside(units[own])
        return units

    def scales_near(self, units: Array, scales: Array) -> Array:
        """Raise each step scale to at least the distance, in units, to where its input is 0.

        For an input that cannot be 0, the distance is to its value nearest 0.
        """
        return np.maximum(scales, abs(units - self._zeros))

    def neighbours(self, units: Array, scales: Array) -> tuple[Array, Array]:
        """Return the points for a finite-difference gradient, and the lengths of the steps.

        The points are the given one, a point just further inside, and one step from the inner point
        along each coordinate. All lie in the region, because a step in one share is taken out of
        the share with most room. The length is inf for a coordinate that cannot move.
        """
        centre, steps, lengths = self._steps
        units = self.inside(units)
        inner = units + _STEP * scales * np.where(
            self.sums.any(0), centre - units, np.sign(centre - units)
        )
        return np.vstack([units, inner, inner + steps * scales]), lengths * scales

    @cached_property
    def jumps(self) -> Array:
        """Fixed random moves for a local search, with shape (batches, moves, width).

        They have many lengths. Some change a few coordinates, and some change all.
        """
        rng, shape = np.random.default_rng(0), (16, 384, self.width)
        order, each = rng.random(shape).argsort(2), (*shape[:2], 1)
        moves = rng.normal(size=shape) * (order < self.width ** rng.uniform(-0.2, 1.5, each))
        return moves * 10 ** rng.uniform(-3.5, -0.3, each)

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array]:
        centre, directions = np.full(self.width, 0.5), np.eye(self.width)
        room = centre.copy()
        for part, own in self._simplexes:
            centre[own] = part._caps / part._caps.sum()
            room[own] = np.minimum(centre[own], part._caps - centre[own]).clip(0)
            directions[own, own.start + room[own].argmax()] -= 1
        lengths = _STEP * room
        return centre, lengths[:, None] * directions, np.where(lengths > 1e-15, lengths, np.inf)
