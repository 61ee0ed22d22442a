"""Inputs that may take any value in a region, and the points that stand for one."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import combinations, product
from math import comb

import numpy as np

from bayesbandits.data.fields import Field
from bayesbandits.data.types import Array
from bayesbandits.errors import is_number, require_positive, require_size


@dataclass(frozen=True)
class Interval:
    """An arm input that may be any number between two bounds, or a bound. Several make a box.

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
        """Map points of the unit cube, by point and coordinate, into the region."""
        return (1 - units[:, 0]) * self.lower + units[:, 0] * self.upper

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

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import bayesbandits as bb
    >>> with pm.Model() as media:
    ...     returns = pm.math.log1p(pm.Data("spend", np.zeros((1, 3))))
    ...     sales = pm.Normal("sales", returns @ pm.Normal("gain", 1, shape=3), observed=[0.0])
    >>> bandit = bb.Bandit(bb.RewardModel(media, {"spend": bb.Simplex(3, total=100)}))
    >>> round(bandit.select().arm.sum())
    100
    """

    n: int
    total: float = 1.0

    def __post_init__(self) -> None:
        require_size("a Simplex's n", self.n, least=2)
        require_positive("a Simplex's total", self.total)
        object.__setattr__(self, "total", float(self.total))
        object.__setattr__(self, "n", int(self.n))

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def _width(self) -> int:
        return self.n

    def _values(self, units: Array) -> Array:
        units = units + ~units.any(1, keepdims=True)
        return self.total * units / units.sum(1, keepdims=True)

    def _contains(self, values: Array) -> bool:
        fits = values.shape[1:] == self._shape and values.min() >= -1e-9 * self.total
        return bool(fits) and np.allclose(values.sum(1), self.total)

    def _lattice(self, most: int) -> Array:
        """List the splits into equal parts, of which there are as many as `most` allows."""
        parts = 1
        while comb(parts + self.n, self.n - 1) <= most:
            parts += 1
        bars = np.array(list(combinations(range(parts + self.n - 1), self.n - 1)))
        return (np.diff(bars, prepend=-1, append=parts + self.n - 1) - 1) / parts


class Region:
    """All the continuous inputs together, as the image of one unit cube."""

    def __init__(self, parts: Mapping[str, Interval | Simplex]) -> None:
        self.parts = dict(parts)
        ends = np.cumsum([part._width for part in parts.values()]).tolist()
        self._slices = list(map(slice, [0, *ends], ends))
        self.width: int = ends[-1]

    def check(self, name: str, declared: Field) -> None:
        part = self.parts[name]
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

    def columns(self, units: Array) -> dict[str, Array]:
        pairs = zip(self.parts.items(), self._slices, strict=True)
        return {name: part._values(units[:, own]) for (name, part), own in pairs}

    def contains(self, columns: Mapping[str, Array]) -> bool:
        return all(part._contains(columns[name]) for name, part in self.parts.items())

    def lattice(self, most: int) -> Array:
        """Return about `most` evenly spread points, corners included."""
        each = int(most ** (1 / len(self.parts)) + 1e-9)
        lattices = [part._lattice(each) for part in self.parts.values()]
        return np.array([np.concatenate(point) for point in product(*lattices)])

    @cached_property
    def grid(self) -> Array:
        """The points from which a search starts. Some of them lie on each face."""
        return np.linspace(0, 1, 256)[:, None] if self.width == 1 else self._spread(10, -0.1, 1.1)

    @cached_property
    def stencil(self) -> Array:
        """Steps to try around a point, the first of which stays there."""
        if self.width == 1:
            return np.roll(np.linspace(-1, 1, 65), 33)[:, None]
        axes = np.eye(self.width)
        return np.vstack([0 * axes[:1], axes, -axes, 2 * self._spread(5, 0, 1) - 1])

    def _spread(self, doublings: int, low: float, high: float) -> Array:
        from scipy.stats import qmc  # takes half a second to import

        points = qmc.Sobol(self.width, seed=0).random_base2(doublings)
        return (low + (high - low) * points).clip(0, 1)
