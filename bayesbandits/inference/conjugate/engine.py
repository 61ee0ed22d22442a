"""Exact posteriors from sufficient statistics.

A *cell* is one independent element of a parameter, such as one arm's rate. Its posterior is given
by two sufficient statistics, `a` and `b`, to which each row adds.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import betainc, betaincinv, betaln, gammainc, gammaincinv, gammaln, ndtr, ndtri

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import EXACT, Install, ModelEngine, Reversible
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.model.closed_forms.conjugacy import conjugate_form, quantity_cells
from bayesbandits.model.kernels.forward import log_gamma
from bayesbandits.model.program import Program

_REMEMBERED_SETTINGS = 4096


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
        """Return `size` draws of every cell, reusing those in `cache` for unchanged cells."""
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
        """Return a copy, without the buffer of samples that `draw` makes in advance for speed."""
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
    """Gamma posteriors, in which `a` is the shape and `b` is the rate."""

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
        """Return the posterior of `factor` × rate. `offsets` is ignored, as a rate has none."""
        new = copy(self)
        new.b = self.b / factor
        return new

    def mean(self) -> Array:
        return self.a / self.b

    def log_normaliser(self, cells: Array) -> Array:
        return gammaln(self.a[cells]) - self.a[cells] * np.log(self.b[cells])


class NormalCells(Cells):
    """Normal posteriors, in which `a` is the precision times the mean and `b` is the precision."""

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
    """Dirichlet posteriors, in which `a` holds the concentrations and `b` is their sum."""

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


def _priors(program: Program) -> list[Cells]:
    return [CELLS[family](*params) for family, params in program.derive(conjugate_form).priors]


class ConjugateEngine(ModelEngine, Reversible):
    name = "conjugate"
    assurance = EXACT
    learned = ("_rng", "_cells")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        form = program.derive(conjugate_form)
        self._links = form.links
        self._cells = _priors(program)
        self._shapes = form.shapes
        self._located: dict[tuple[str, Any], tuple[int, float]] = {}
        # If each arm's reward is one cell, this holds the parameter's index and the arms' cells.
        # The cells are None if the arms read all of them in order.
        self._at_arms: tuple[int, Array | None] | None = None
        arms, found = program.arms, program.derive(quantity_cells, None)
        if found and arms.columns.keys() >= set(program.schema.reward_reads):
            where = found[1].one((), arms.columns, len(arms))[0]
            in_order = np.array_equal(where, np.arange(self._cells[found[0]].a.size))
            self._at_arms = found[0], None if in_order else np.array(where)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        if len(outcomes) > 1:
            return None
        outcome = outcomes[0]
        link = self._links[outcome]
        cells, key = self._cells[link.parameter], (outcome, link.key_of(row))
        cell, known = self._located.get(key) or self._locate(key, row)
        possible, a, b = increments(link.family, row[outcome], known, cells)
        if not possible:
            raise self._program.impossible(outcome, row)
        return partial(cells.add, cell, a, b)

    def _locate(self, key: tuple[str, Any], row: Row) -> tuple[int, float]:
        if len(self._located) >= _REMEMBERED_SETTINGS:
            self._located.clear()
        columns = self._program.as_batch(key[0], [row]).columns
        cell, known = self._links[key[0]].locate.one((), columns, 1)
        self._located[key] = cell.item(), known.item()
        return self._located[key]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if self._at_arms is None or columns is not self._program.arms.columns or scale != 1:
            return super().draw_rewards(columns, n, scale)
        parameter, where = self._at_arms
        values = self._cells[parameter].draw(self._rng)
        return values if where is None else values[where]

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._cells = [cells.copy() for cells in self._cells]
        for batch in batches:
            link = self._links[batch.outcome]
            cells = new._cells[link.parameter]
            where, known = link.locate.one((), batch.columns, len(batch))
            possible, a, b = increments(link.family, batch.columns[batch.outcome], known, cells)
            if not possible.all():
                raise self._program.impossible(batch.outcome, batch.row(possible.argmin()))
            cells.add_many(where, (a.T * batch.weights).T, b * batch.weights)
        if any(batch.weights.min() < 0 for batch in batches):
            for cells, prior in zip(new._cells, self._program.derive(_priors), strict=True):
                cells.keep_above(prior)
        return new

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng, self._cells = rng, [cells.copy() for cells in self._cells]

    def discount(self, factor: float) -> None:
        for cells, prior in zip(self._cells, self._program.derive(_priors), strict=True):
            cells.discount(factor, prior)

    def draw(self) -> Theta:
        rng = self._rng
        return [c.draw(rng).reshape(shape) for c, shape in zip(self._cells, self._shapes)]  # noqa: B905

    def marginals(self, columns: Columns, n: int, name: str | None = None) -> Cells | None:
        found = self._program.derive(quantity_cells, name)
        if found is None:
            return None
        parameter, locate = found
        return self._cells[parameter].take(locate.one((), columns, n)[0])

    def _centre(self) -> Theta:
        return [c.mean().reshape(shape) for c, shape in zip(self._cells, self._shapes, strict=True)]

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        parts = zip(self._cells, self._shapes, strict=True)
        return self._as_draws([cells.sample(size, rng).reshape(-1, *own) for cells, own in parts])

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self.draws(CHAINS * length, rng)
