"""Conjugate families.

A *cell* is one independent element of a parameter, such as one arm's rate. Its posterior is given
by two sufficient statistics, `a` and `b`, to which each row adds.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import betainc, betaincinv, betaln, gammainc, gammaincinv, gammaln, ndtr, ndtri

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.model.kernels.forward import log_gamma

# Draws made ahead for each cell. NumPy spends 10 µs checking array arguments on every call.
_AHEAD = 32
# A sample that is reused from round to round is drawn afresh after this many uses.
_REUSES = 64


class Cells(Stateful, ABC):
    """The posterior of one parameter, whose elements are independent."""

    a: Array
    b: Array
    _taken: Array  # which cells of the whole parameter these are, after `take`
    learned = ("a", "b", "_ahead", "_changed")

    def __init__(self) -> None:
        self._ahead: list[Array] = []
        self._changed: dict[int, None] = {}  # a set that keeps its order

    @abstractmethod
    def _sample(self, rng: np.random.Generator, a: Any, b: Any, size: Any = None) -> Any: ...

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def log_normaliser(self, cells: Array) -> Array:
        """Return the log normalising constant of some cells.

        Its change after some rows is their log evidence, up to a term that depends only on the
        rows.
        """

    def sd(self) -> Array:
        raise NotImplementedError

    def quantile(self, level: float) -> Array:
        raise NotImplementedError

    def cdf(self, value: float) -> Array:
        raise NotImplementedError

    def frozen(self) -> Any:
        """Return a frozen SciPy distribution, with all its parameters given by position."""
        raise NotImplementedError

    def rescaled(self, factor: float, offsets: Any) -> Self:
        raise NotImplementedError

    def moments(self) -> tuple[Array, Array]:
        return self.mean(), self.sd()

    def independent(self) -> Self | None:
        return self if len(set(self._taken.tolist())) == len(self._taken) else None

    def take(self, cells: Array) -> Self:
        """Return the `Marginals` of some cells."""
        new = object.__new__(type(self))
        new.a, new.b, new._taken = self.a[cells], self.b[cells], cells
        return new

    def sample_again(self, size: int, rng: np.random.Generator, cache: dict[str, Any]) -> Array:
        """`sample`, but only the cells that have changed since the last call are drawn afresh."""
        state, uses = self.a + 1j * self.b, cache.get("uses", 0)
        if uses % _REUSES == 0 or cache["draws"].shape != (len(state), size):
            cache["draws"], cache["state"] = np.ascontiguousarray(self.sample(size, rng).T), state
        for cell in (state != cache["state"]).nonzero()[0]:
            cache["draws"][cell] = self._sample(rng, self.a[cell], self.b[cell], size)
        cache["state"], cache["uses"] = state, uses + 1
        return cache["draws"].copy().T

    def sample_cells(self, cells: Array, rng: np.random.Generator) -> Array:
        return self._sample(rng, self.a[cells], self.b[cells], self.a[cells].shape)

    def add(self, cell: int, a: Any, b: Any) -> None:
        self.a[cell] += a
        self.b[cell] += b
        self._changed[cell] = None

    def copy(self) -> Self:
        """Return a copy, without the draws that were made in advance."""
        new = copy(self)
        new.a, new.b, new._ahead, new._changed = self.a.copy(), self.b.copy(), [], {}
        return new

    def add_many(self, cells: Array, a: Array, b: Array) -> None:
        np.add.at(self.a, cells, a)
        np.add.at(self.b, cells, b)

    def discount(self, factor: float, prior: "Cells") -> None:
        self.a, self.b = (
            prior.a + factor * (self.a - prior.a),
            prior.b + factor * (self.b - prior.b),
        )
        self._ahead = []

    def keep_above(self, prior: "Cells") -> None:
        """Clip the statistics at the prior's values.

        Removing rows leaves rounding errors, which could outweigh a vague prior.
        """
        self.a, self.b = np.maximum(self.a, prior.a), np.maximum(self.b, prior.b)

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._sample(rng, self.a, self.b, (size, *self.a.shape))

    def draw(self, rng: np.random.Generator) -> Array:
        if not self._ahead or len(self._changed) > _AHEAD:
            self._ahead = list(self.sample(max(1, min(_AHEAD, 2048 // self.a.size)), rng))
            self._changed.clear()
        values = self._ahead.pop()
        a: Any
        b: Any
        if self.a.ndim == 1:
            a, b = self.a.item, self.b.item
        else:  # a Dirichlet's draw reads only `a`
            a = b = self.a.__getitem__
        for cell in self._changed:
            values[cell] = self._sample(rng, a(cell), b(cell))
        return values


class BetaCells(Cells):
    def __init__(self, alpha: Array, beta: Array) -> None:
        super().__init__()
        self.a, self.b = alpha.copy(), beta.copy()

    def _sample(self, rng: np.random.Generator, a: Any, b: Any, size: Any = None) -> Any:
        return rng.beta(a, b, size)

    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    def sd(self) -> Array:
        return np.sqrt(self.a * self.b / (self.a + self.b + 1)) / (self.a + self.b)

    def quantile(self, level: float) -> Array:
        return betaincinv(self.a, self.b, level)

    def cdf(self, value: float) -> Array:
        return betainc(self.a, self.b, min(max(value, 0), 1))

    def frozen(self) -> Any:
        return stats.beta(self.a, self.b)

    def log_normaliser(self, cells: Array) -> Array:
        return betaln(self.a[cells], self.b[cells])


class GammaCells(Cells):
    """`a` is the shape, and `b` is the rate."""

    def __init__(self, shape: Array, scale: Array) -> None:
        super().__init__()
        self.a, self.b = shape.copy(), 1 / scale

    def _sample(self, rng: np.random.Generator, a: Any, b: Any, size: Any = None) -> Any:
        return rng.standard_gamma(a, size) / b

    def sd(self) -> Array:
        return np.sqrt(self.a) / self.b

    def quantile(self, level: float) -> Array:
        return gammaincinv(self.a, level) / self.b

    def cdf(self, value: float) -> Array:
        return gammainc(self.a, max(value, 0) * self.b)

    def frozen(self) -> Any:
        return stats.gamma(self.a, 0, 1 / self.b)

    def rescaled(self, factor: float, offsets: Any) -> Self:
        """A rate has no offset."""
        new = copy(self)
        new.b = self.b / factor
        return new

    def mean(self) -> Array:
        return self.a / self.b

    def log_normaliser(self, cells: Array) -> Array:
        return gammaln(self.a[cells]) - self.a[cells] * np.log(self.b[cells])


class NormalCells(Cells):
    """`a` is the precision times the mean, and `b` is the precision."""

    def __init__(self, mean: Array, sd: Array) -> None:
        super().__init__()
        self.a, self.b = mean / sd**2, 1 / sd**2

    def keep_above(self, prior: Cells) -> None:
        empty = self.b <= prior.b * (1 + 1e-9)
        self.a, self.b = np.where(empty, prior.a, self.a), np.where(empty, prior.b, self.b)

    def _sample(self, rng: np.random.Generator, a: Any, b: Any, size: Any = None) -> Any:
        return a / b + rng.standard_normal(size) / b**0.5

    def sd(self) -> Array:
        return self.b**-0.5

    def quantile(self, level: float) -> Array:
        return self.mean() + ndtri(level) * self.sd()

    def cdf(self, value: float) -> Array:
        return ndtr((value - self.mean()) / self.sd())

    def frozen(self) -> Any:
        return stats.norm(*self.moments())

    def mean(self) -> Array:
        return self.a / self.b

    def log_normaliser(self, cells: Array) -> Array:
        return (self.a[cells] ** 2 / self.b[cells] - np.log(self.b[cells])) / 2


class DirichletCells(Cells):
    """`a` holds the concentrations, and `b` is their sum."""

    def __init__(self, concentration: Array) -> None:
        super().__init__()
        self.a, self.b = concentration.copy(), concentration.sum(-1)

    def _sample(self, rng: np.random.Generator, a: Any, b: Any, size: Any = None) -> Any:
        logs = log_gamma(rng, a, size)
        weights = np.exp(logs - logs.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def mean(self) -> Array:
        return self.a / self.b[:, None]

    def log_normaliser(self, cells: Array) -> Array:
        return gammaln(self.a[cells]).sum(-1) - gammaln(self.b[cells])


CELLS: dict[str, Any] = {
    "Beta": BetaCells,
    "Gamma": GammaCells,
    "Normal": NormalCells,
    "Dirichlet": DirichletCells,
}


def increments(family: str, y: Any, known: Any, cells: Cells) -> tuple[Any, Any, Any]:
    """Return whether outcomes are possible, and what they add to a cell's two statistics.

    `known` is the likelihood's known parameter, such as the trials, the exposure or the sd.
    `y` and `known` are both numbers or both columns.
    """
    match family:
        case "Bernoulli" | "Binomial":
            return (y >= 0) & (y <= known), y, known - y
        case "Poisson":
            return (y >= 0) & (known < np.inf) & ((known > 0) | (known == y) & (y == 0)), y, known
        case "Exponential":
            return (y >= 0) & (known > 0) & (known < np.inf), np.ones_like(y), y * known
        case "Normal":
            with np.errstate(all="ignore"):
                precision = np.float64(1) / np.square(known)
                return (known > 0) & np.isfinite(y * y * precision), y * precision, precision
        case "Categorical":
            y = np.expand_dims(y, -1) == np.arange(cells.a.shape[-1])
    return (y >= 0).all(-1) & (y.sum(-1) == known), y, known
