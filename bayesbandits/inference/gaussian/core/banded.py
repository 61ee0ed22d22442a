"""The Gaussian posterior of weights that form a chain with a border, as `ChainForm` lays out.

The *front* is the border and, if the chain runs in time, a window of the latest days. The rest of
the chain is eliminated by a banded Cholesky factor, which leaves a small dense precision for the
front. That is kept while rows stay within the window, so a round's cost does not grow with the days.

Every vector ends in a constant 1, which carries the offsets.
"""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpbtrf, dpotrf, dtbtrs, dtrtrs

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.precision import ROUNDING, Design, log_marginal
from bayesbandits.model.closed_forms.chain import BORDER, ChainForm, ChainPrior, Value

# A window holds about this many weights of days to come, and at most this many of past days.
_WEIGHTS_AHEAD, _MOST_WEIGHTS_BEHIND = 72, 300
_SMALL_FRONT = 200
_BLOCK = 24


class _Front:
    """The weights and coefficients of the border and of the days from `start` to before `stop`."""

    def __init__(self, form: ChainForm, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        inside = np.append(
            (form.days == BORDER) | ((form.days >= start) & (form.days < stop)), True
        )
        self.inside, self.weights, self.chain = (
            inside,
            np.flatnonzero(inside),
            np.flatnonzero(~inside),
        )
        self.places = np.where(inside, inside.cumsum(), (~inside).cumsum()) - 1
        is_read = (form.first_days >= start) & (form.last_days < stop)
        self.coefficients = np.flatnonzero(is_read)
        self._slots = np.where(is_read, is_read.cumsum() - 1, -1)

    def rows(self, slopes: Array, places: Array) -> Array | None:
        """Write rows densely on the front's coefficients, or return None if they read others."""
        slots = self._slots[places]
        if slots.min() < 0:
            return None
        rows = np.zeros((slopes.shape[1], len(self.coefficients)))
        rows[np.arange(len(rows)), slots] = slopes[:-1]
        rows[:, -1] = slopes[-1]
        return rows


def _sparse_rows(slopes: Array, places: Array, size: int) -> sparse.csr_array:
    indices = np.vstack([places % size, np.full(places.shape[1], size - 1)]).T.ravel()
    starts = np.arange(0, indices.size + 1, len(slopes))
    return sparse.csr_array((slopes.T.ravel(), indices, starts), (slopes.shape[1], size))


class ChainSums(Stateful):
    """`Sums` as sparse matrices, with a dense one for the recent rows, which lie in the front."""

    learned = ("_recent", "counts", "_diagonal", "_newest", "_behind")

    def __init__(self, form: ChainForm) -> None:
        self._form, size = form, len(form.last_days)
        self.counts, self._diagonal = np.zeros(form.noises), np.zeros((form.noises, size))
        self._newest, self._behind = 0, 2  # the latest day read, and how late rows have come
        self._settle([sparse.csr_array((size, size))] * form.noises, _Front(form, 0, 0))

    def _settle(self, settled: list[Any], front: _Front) -> None:
        """A new list tells each value of the hyperparameters that what it has kept is outdated."""
        self.settled, self.front, self.version = settled, front, object()
        self._recent = np.zeros((len(settled), len(front.coefficients), len(front.coefficients)))

    def state(self) -> dict[str, Any]:
        settled = [[own.data, own.indices, own.indptr] for own in self.settled]
        return super().state() | {"settled": settled, "window": [self.front.start, self.front.stop]}

    def restore(self, state: dict[str, Any]) -> None:
        settled = [sparse.csr_array(tuple(own), self.settled[0].shape) for own in state["settled"]]
        self._settle(settled, _Front(self._form, *state["window"]))
        super().restore(state)

    def copy(self) -> Self:
        new = copy(self)
        new._recent, new.counts, new._diagonal = map(
            np.copy, (self._recent, self.counts, self._diagonal)
        )
        return new

    def _with_recent(self) -> list[Any]:
        totals, places = [], self.front.coefficients
        for settled, recent in zip(self.settled, self._recent, strict=True):
            rows, columns = recent.nonzero()
            entries = recent[rows, columns], (places[rows], places[columns])
            totals.append(
                settled + sparse.csr_array(entries, settled.shape) if len(rows) else settled
            )
        return totals

    def focus(self) -> None:
        """Move the window to the latest days, if the chain runs in time."""
        if self._form.is_ordered and self._newest + 2 >= self.front.stop:
            self._move_window()

    def _move_window(self) -> None:
        each = np.count_nonzero(self._form.days == 0)
        behind = min(self._behind, max(_MOST_WEIGHTS_BEHIND // each, 2))
        stop = self._newest + 3 + max(_WEIGHTS_AHEAD // each, 1)
        self._settle(self._with_recent(), _Front(self._form, max(self._newest - behind, 0), stop))

    def add_row(
        self,
        slopes: Array,
        places: Array,
        noise: int,
        precision: float,
        shift: float,
        weight: float,
    ) -> None:
        first, last = self._form.first_days[places].min(), self._form.last_days[places].max()
        self._newest = max(self._newest, int(last))
        rows = self.front.rows(slopes[:, None], places[:, None])
        if rows is None:
            self._behind = max(self._behind, 2 * (self._newest - int(first)))
            design = Design(slopes[:, None], places[:, None], np.array([noise]))
            self.add_rows(design, *np.array([[precision], [shift], [weight]]))
        else:
            read = np.append(rows[0, :-1].nonzero()[0], -1)
            row = rows[0, read]
            terms = np.outer(row, row * precision)
            terms[-1] -= shift * row
            terms[:, -1] -= shift * row
            self._recent[noise, read[:, None], read] += terms
            self._diagonal[noise, places] += precision * slopes[:-1] ** 2
            self.counts[noise] += weight
            self.version = object()
        if self.front.stop:
            self._move_window() if rows is None else self.focus()

    def add_rows(self, design: Design, precisions: Array, shifts: Array, weights: Array) -> Self:
        totals, size = self._with_recent(), self._diagonal.shape[1]
        for noise in np.unique(design.noises):
            own = design.noises == noise
            slopes, places = design.slopes[:, own], design.groups[:, own]
            # Each row's term is x (p x - s e)' - s e x', where e picks the constant.
            pulls = slopes * precisions[own]
            pulls[-1] -= shifts[own]
            rows = _sparse_rows(slopes, places, size)
            pulled = shifts[own] @ rows
            read = pulled.nonzero()[0]
            last = sparse.csr_array(
                (pulled[read], (np.full(len(read), size - 1), read)), (size, size)
            )
            totals[noise] = (
                totals[noise] + (rows.T @ _sparse_rows(pulls, places, size) - last)
            ).tocsr()
            np.add.at(self._diagonal[noise], places, precisions[own] * slopes[:-1] ** 2)
        self.counts += np.bincount(design.noises, weights, len(totals))
        self._newest = max(self._newest, int(self._form.last_days[design.groups].max()))
        self._settle(totals, self.front)
        return self

    def informed(self) -> int:
        return int(np.count_nonzero(self._diagonal))

    def novelty(self, slopes: Array, places: Array, noise: int, precision: float) -> float:
        added = precision * slopes[:-1] ** 2
        return added.dot(1 / (self._diagonal[noise, places] + added + 1e-300))

    def given(self, prior: ChainPrior, counts: Array | None = None) -> "ChainConditional":
        return ChainConditional(prior, self, counts)


class _Head(NamedTuple):
    """What the settled rows and the prior say about the front, with the chain integrated out."""

    precision: Array
    coefficients: Any  # the transpose of the map from the front's weights to its coefficients
    log_determinant: float
    diagonal: Array  # before the elimination, to judge the rounding by


class _Chain:
    """The chain given the front. Its precision is L L', and `pulls` is L⁻¹ times its links."""

    def __init__(self, value: Value, precisions: Array, settled: list[Any], front: _Front) -> None:
        self.coefficients = coefficients = value.coefficients()
        rows = settled[0] * precisions[0]
        for own, precision in zip(settled[1:], precisions[1:], strict=True):
            rows = rows + own * precision
        whole = (value.precision() + coefficients.T.tocsr() @ (rows @ coefficients)).tocoo()
        i, j, entries = front.places[whole.row], front.places[whole.col], whole.data
        in_row, in_column = front.inside[whole.row], front.inside[whole.col]
        band, links, dense = (
            ~in_row & ~in_column & (i >= j),
            ~in_row & in_column,
            in_row & in_column,
        )
        lower = np.zeros((int((i - j)[band].max(initial=0)) + 1, len(front.chain)), order="F")
        lower[(i - j)[band], j[band]] = entries[band]
        is_linked = np.zeros(len(front.weights), bool)
        is_linked[j[links]] = is_linked[-1] = True
        self.linked = np.flatnonzero(is_linked)
        pulls = np.zeros((len(front.chain), len(self.linked)), order="F")
        pulls[i[links], (is_linked.cumsum() - 1)[j[links]]] = entries[links]
        self.lower, failed = dpbtrf(lower, lower=1, overwrite_ab=1) if lower.size else (lower, 0)
        self.pulls = self.solve(pulls)
        precision = np.zeros((len(front.weights),) * 2)
        precision[i[dense], j[dense]] = entries[dense]
        diagonal = precision.diagonal().copy()
        precision[np.ix_(self.linked, self.linked)] -= self.pulls.T @ self.pulls
        own = coefficients[front.coefficients][:, front.weights].T.tocsr() if front.stop else None
        self.head = _Head(
            precision, own, np.nan if failed else np.log(self.lower[0]).sum(), diagonal
        )

    def solve(self, vectors: Array, transposed: bool = False) -> Array:
        if len(self.lower) == 1:
            return vectors / self.lower[0][:, None]
        return dtbtrs(self.lower, vectors, "L", "T" if transposed else "N")[0]

    def times_transpose(self, vectors: Array) -> Array:
        product = self.lower[0][:, None] * vectors
        for offset in range(1, len(self.lower)):
            product[:-offset] += self.lower[offset, :-offset, None] * vectors[offset:]
        return product

    def variances(self, rows: sparse.csr_array) -> Array:
        """Return each row's variance, from only the blocks of the covariance beside its diagonal."""
        lengths, size = np.diff(rows.indptr), self.lower.shape[1]
        if len(self.lower) == 1 or not rows.nnz:
            return rows.power(2) @ self.lower[0] ** -2
        owners = np.repeat(np.arange(len(lengths)), lengths)
        left = np.repeat(np.arange(rows.nnz), lengths[owners])
        right = rows.indptr[owners[left]] + np.arange(len(left)) - left.searchsorted(left)
        i, j = (
            np.maximum(rows.indices[left], rows.indices[right]),
            np.minimum(rows.indices[left], rows.indices[right]),
        )
        width = max(len(self.lower) - 1, int((i - j).max()), min(_BLOCK, size))
        blocks = self._covariance_blocks(width)
        terms = (
            blocks[j // width, i - j // width * width, j % width]
            * rows.data[left]
            * rows.data[right]
        )
        return np.bincount(owners[left], terms, len(lengths))

    def _covariance_blocks(self, width: int) -> Array:
        """Return each diagonal block on top of the block below it (Takahashi's recursion)."""
        size = self.lower.shape[1]
        count, columns = -(-size // width), np.arange(size)
        roots = np.zeros((count, 2 * width, width))
        roots[-1, :width] = np.eye(width)
        for offset, own in enumerate(self.lower):
            kept = columns[: size - offset]
            roots[kept // width, kept % width + offset, kept % width] = own[: size - offset]
        inverses = np.linalg.inv(roots[:, :width])
        gains, blocks = roots[:, width:] @ inverses, np.zeros_like(roots)
        blocks[:, :width] = inverses.mT @ inverses
        for block in reversed(range(count - 1)):
            below = -blocks[block + 1, :width].dot(gains[block])
            blocks[block, width:] = below
            blocks[block, :width] -= gains[block].T.dot(below)
        return blocks


class _Factor:
    """The posterior at one value of the hyperparameters."""

    def __init__(self, value: Value, precisions: Array, sums: ChainSums) -> None:
        self._given, self.front = (value, precisions, sums.settled, sums.front), sums.front
        kept = value.cache.get("front")
        if kept is None or kept[0] is not sums.settled:
            kept = sums.settled, self.chain.head, None, None
        self.head: _Head = kept[1]
        self.root = kept[3] if kept[2] is sums.version else self._factor(precisions, sums)
        if self.front.stop or len(self.front.weights) <= _SMALL_FRONT:
            value.cache["front"] = sums.settled, self.head, sums.version, self.root
        self.upper, self.left, self.diagonal = self.root

    def _factor(self, precisions: Array, sums: ChainSums) -> tuple[Array, float, Array]:
        matrix, diagonal = self.head.precision.copy(), self.head.diagonal
        if sums._recent.any():
            transposed = self._front_coefficients
            recent = np.tensordot(precisions, sums._recent, 1)
            added = transposed @ np.ascontiguousarray((transposed @ recent).T)
            matrix += added
            diagonal = diagonal + added.diagonal()
        left, matrix[-1, -1] = matrix.item(-1, -1), 1e300  # so that the last pivot cannot fail
        upper, failed = dpotrf(matrix.T, overwrite_a=True)
        upper[-1, -1] = np.nan if failed else 1
        return upper, left, diagonal

    @property
    def _front_coefficients(self) -> Any:
        if self.head.coefficients is not None:
            return self.head.coefficients
        return self.chain.coefficients[self.front.coefficients][:, self.front.weights].T.tocsr()

    @cached_property
    def chain(self) -> _Chain:
        return _Chain(*self._given)

    def front_weights(self, noise: Array) -> Array:
        """Return the front's weights and a 1, by weight and draw, for noise by draw and weight."""
        return dtrtrs(self.upper, np.vstack([noise.T, np.ones(len(noise))]))[0]

    def weights(self, noise: Array) -> Array:
        front, chain, whole = self.front, self.chain, np.empty((noise.shape[1] + 1, len(noise)))
        whole[front.weights] = inside = self.front_weights(noise[:, front.weights[:-1]])
        left = noise.T[front.chain] - chain.pulls @ inside[chain.linked]
        whole[front.chain] = chain.solve(left, transposed=True)
        return whole

    def noise_for(self, weights: Array) -> Array:
        front, chain, whole = self.front, self.chain, np.vstack([weights.T, np.ones(len(weights))])
        noise, inside = np.empty_like(whole), whole[front.weights]
        noise[front.weights] = self.upper @ inside
        noise[front.chain] = (
            chain.times_transpose(whole[front.chain]) + chain.pulls @ inside[chain.linked]
        )
        return noise[:-1].T

    def moments(self, slopes: Array, places: Array) -> tuple[Array, Array]:
        dense, variances = self.front.rows(slopes, places), 0.0
        if dense is not None:
            pulled = self._front_coefficients @ dense.T
        else:
            chain = self.chain
            rows = _sparse_rows(slopes, places, chain.coefficients.shape[0]) @ chain.coefficients
            outside, pulled = rows[:, self.front.chain], rows[:, self.front.weights].toarray().T
            pulled[chain.linked] -= (outside @ chain.solve(chain.pulls, transposed=True)).T
            variances = chain.variances(outside)
        solved = dtrtrs(self.upper, pulled, trans=1)[0]
        return solved[-1], variances + np.vecdot(solved[:-1].T, solved[:-1].T)


class ChainConditional:
    """The calls of `Conditional`. Its normals are the weights themselves."""

    def __init__(self, prior: ChainPrior, sums: ChainSums, counts: Array | None = None) -> None:
        self.prior, self._rows_by_noise, self._counts = prior, sums.counts, counts
        self._front, self._size = sums.front, len(sums._form.last_days)
        pairs = zip(prior.values, prior.sds**-2, strict=True)
        self._factors = [_Factor(value, precisions, sums) for value, precisions in pairs]
        self.log_determinant = np.array(
            [f.head.log_determinant + np.log(f.upper.diagonal()).sum() for f in self._factors]
        )
        self.is_factored = np.isfinite(self.log_determinant)

    @property
    def rounding(self) -> Array:
        return ROUNDING * abs(np.array([factor.diagonal[-1] for factor in self._factors]))

    @property
    def log_marginal(self) -> Array:
        uppers = [factor.upper for factor in self._factors]
        misfits = np.array([f.left - f.upper[:-1, -1] @ f.upper[:-1, -1] for f in self._factors])
        pivots = np.array([upper.diagonal() for upper in uppers])
        diagonals = np.array([factor.diagonal for factor in self._factors])
        return log_marginal(self, misfits, pivots, diagonals, self._rows_by_noise)

    def by_vector(self, by_value: Array) -> Array:
        return by_value if self._counts is None else by_value.repeat(self._counts, 0)

    def _pieces(self, vectors: Array) -> Any:
        """Pair each value's factor with its vectors."""
        if self._counts is None:
            return zip(self._factors, np.split(vectors, len(self._factors)), strict=True)
        return zip(self._factors, np.split(vectors, self._counts.cumsum()[:-1]), strict=True)

    def normals(self, noise: Array) -> Array:
        return np.hstack([factor.weights(own)[:-1] for factor, own in self._pieces(noise)]).T

    weights = normals

    def noise_for(self, normals: Array) -> Array:
        return np.vstack([factor.noise_for(own) for factor, own in self._pieces(normals)])

    def predictors(self, noise: Array, design: Design) -> Array:
        rows = _sparse_rows(design.slopes, design.groups, self._size)
        parts = [f.chain.coefficients @ f.weights(own) for f, own in self._pieces(noise)]
        return (rows @ np.hstack(parts)).T

    def draw_in_front(self, rows: Array, size: int, rng: np.random.Generator) -> Array:
        """Draw the predictors of rows that `front.rows` has written, at the first value."""
        factor = self._factors[0]
        weights = factor.front_weights(rng.standard_normal((size, len(factor.upper) - 1)))
        return weights.T @ (factor._front_coefficients @ rows.T)

    def moments(self, slopes: Array, groups: Array) -> tuple[Array, Array]:
        means, variances = zip(*(f.moments(slopes, groups) for f in self._factors), strict=True)
        return np.array(means), np.array(variances)
