"""The Gaussian posterior of the weights at each of some values of the hyperparameters.

The rows are kept as sums, from which a precision matrix is built and factored for each value.
Groups are independent given the shared weights, so each is eliminated alone, and the cost is linear
in their number. `banded.py` has the same two classes for weights that form a chain.

Arrays hold the values on their first axis, and the groups on their last for NumPy to run along.

Every group has the same number of weights of its own, and a *slot* is one position among them, such
as the group's intercept. A *vector* is one draw of all the normals, or of the standard normal noise
behind that draw. The *normals* are the weights in coordinates where their prior is standard normal.

The *coefficients* are the terms that a row's inputs multiply, such as `tau * z[g]`. They are linear
in the weights (here `z`), by a map that may depend on the hyperparameters. A *class of noise* is a
set of rows that share a noise sd.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger, dtrsm
from scipy.linalg.lapack import dpotrf

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.model.closed_forms.latent import GroupedForm, Prior

# A pivot this small beside its diagonal is mostly rounding error.
_SMALLEST_PIVOT = 1e-13
ROUNDING, _HOPELESS_ROUNDING = 4e-16, 1.0


@dataclass(frozen=True)
class Design:
    """Slopes with shape (coefficients, rows), and each row's group and class of noise."""

    slopes: Array
    groups: Array
    noises: Array

    @classmethod
    def join(cls, designs: Sequence[Self]) -> Self:
        """Concatenate the rows of some designs, padding with zeros any that list fewer slopes."""
        height = max(len(design.slopes) for design in designs)
        parts = []
        for own in designs:
            lacking = [len(own.slopes) - 1] * (height - len(own.slopes))
            groups = np.insert(own.groups, lacking, -1, 0) if lacking else own.groups
            parts.append((np.insert(own.slopes, lacking, 0, 0), groups, own.noises))
        return cls(*map(np.hstack, zip(*parts, strict=True)))


class Sums(Stateful):
    """The rows' log likelihood as a quadratic form in the coefficients, by class of noise.

    A row with predictor η adds (shift·η − precision·η²/2) / v, where v is the variance of the row's
    class of noise.
    """

    learned = ("shared", "own", "counts")

    def __init__(self, form: GroupedForm) -> None:
        slots, groups = form.coefficients.own.shape
        width, self.layout = len(form.coefficients.shared) + 1, form.normals
        self.shared = np.zeros((form.noises, width, width))
        self.own = np.zeros((form.noises, slots, slots + width, groups))
        self.counts = np.zeros(form.noises)

    def copy(self) -> Self:
        new = copy(self)
        new.shared, new.own, new.counts = self.shared.copy(), self.own.copy(), self.counts.copy()
        return new

    def add_row(
        self, slopes: Array, group: int, noise: int, precision: float, shift: float, weight: float
    ) -> None:
        slots, pull = self.own.shape[1], slopes * precision
        pull[-1] -= shift
        shared = self.shared[noise]
        dger(1.0, pull[slots:], slopes[slots:], a=shared.T, overwrite_a=True)
        if shift:
            shared[-1] -= shift * slopes[slots:]
        if slots:
            self.own[noise, :, :, group] += slopes[:slots, None] * pull
        self.counts[noise] += weight

    def add_rows(self, design: Design, precisions: Array, shifts: Array, weights: Array) -> Self:
        classes, slots, _, groups = self.own.shape
        slopes, pulls = design.slopes, design.slopes * precisions
        pulls[-1] -= shifts
        for noise in np.unique(design.noises):
            rows = slice(None) if classes == 1 else design.noises == noise
            self.shared[noise] += slopes[slots:, rows] @ pulls[slots:, rows].T
            self.shared[noise, -1] -= slopes[slots:, rows] @ shifts[rows]
        places = (design.noises * groups + design.groups, np.arange(len(weights)))
        for slot in range(slots):
            members = sparse.coo_array((slopes[slot], places), (classes * groups, len(weights)))
            self.own[:, slot] += (members @ pulls.T).reshape(classes, groups, -1).swapaxes(1, 2)
        self.counts += np.bincount(design.noises, weights, classes)
        return self

    def focus(self) -> None:
        """Do nothing. Only `ChainSums` has a window to move."""

    def given(self, prior: Prior, counts: Array | None = None) -> "Conditional":
        return Conditional(prior, self, counts)

    def informed(self) -> int:
        """Count the coefficients that some row has read, once for each class of noise."""
        shared, own = self.shared.diagonal(0, 1, 2)[:, :-1], self.own.diagonal(0, 1, 2)
        return int(np.count_nonzero(shared) + np.count_nonzero(own))

    def novelty(self, slopes: Array, group: int, noise: int, precision: float) -> float:
        """Return how many coefficients' worth of new information a row brings.

        That is the sum, over its coefficients, of the row's share of the precision that all rows
        give to each.
        """
        added, known = precision * slopes[:-1] ** 2, self.shared[noise].diagonal()[:-1]
        if self.own.shape[1]:
            known = np.concatenate([self.own[noise, :, :, group].diagonal(), known])
        return added.dot(1 / (known + added + 1e-300))


class Conditional:
    """Maps standard normal noise to the posterior of the prior's standard normals.

    A flat vector holds the groups' normals, slot by slot, and then the shared ones. Methods take
    a matrix of such vectors, and `counts` says how many of them in turn belong to each value.
    """

    def __init__(self, prior: Prior, sums: Sums, counts: Array | None = None) -> None:
        self.prior, self._rows_by_noise, self._own = prior, sums.counts, None
        self._layout = sums.layout
        # With no counts, one value serves all the vectors, or each vector has its own value.
        self._counts = None if counts is None or len(counts) in (1, counts.sum()) else counts
        precisions = prior.sds**-2
        matrix = _combine(precisions, sums.shared)
        if prior.shared is not None:
            matrix = np.ascontiguousarray(prior.shared.mT @ (matrix @ prior.shared))
        diagonal = matrix.reshape(len(matrix), -1)[:, :: matrix.shape[1] + 1]
        if prior.own is None:
            self._diagonal = diagonal.copy()
        else:
            explained = self._eliminate_groups(prior.own, _combine(precisions, sums.own), matrix)
            self._diagonal = diagonal.copy()
            matrix -= explained
        self._left = diagonal[:, -1].copy()
        diagonal += 1
        diagonal[:, -1] = 1e300  # so that the last pivot cannot fail
        # LAPACK works in place on the transposes, and leaves lower triangular roots here.
        for value in range(len(matrix)):
            if dpotrf(matrix[value].T, overwrite_a=True)[1]:
                matrix[value, -1, -1] = np.nan
        self.is_factored = np.isfinite(diagonal[:, -1])
        diagonal[:, -1] = 1
        self._roots, self._pivots = matrix, diagonal

    def _eliminate_groups(self, own: Array, sums: Array, matrix: Array) -> Array:
        """Integrate out each group's own normals, and store their Cholesky factors.

        It adds the groups' terms to `matrix`, the shared normals' precision, in place. It returns
        the matrix to subtract from that to get the Schur complement.
        """
        slots, normals = own.shape[1], own.shape[2] - matrix.shape[1]
        crossed = sums[:, :, slots:]
        if self.prior.shared is not None:
            crossed = self.prior.shared.mT[:, None] @ crossed
        pulls = np.einsum("vijg,vjkg->vikg", sums[:, :, :slots], own)
        pulls[:, :, normals:] += crossed
        on_shared = own[:, :, normals:]
        matrix += _gram(on_shared, pulls[:, :, normals:]) + _gram(crossed, on_shared)
        self._own = rows = np.einsum("vijg,vikg->vjkg", own[:, :, :normals], pulls)
        for j in range(normals):
            rows[:, j, j] += 1
            rows[:, j, j:] /= np.sqrt(rows[:, j, j, None])
            if j + 1 < normals:
                below = rows[:, j, j + 1 : normals, None] * rows[:, j, None, j + 1 :]
                rows[:, j + 1 :, j + 1 :] -= below
        return _gram(rows[:, :, normals:], rows[:, :, normals:])

    @property
    def rounding(self) -> Array:
        """An estimate of the rounding error in the residual sum of squares, for each value."""
        return ROUNDING * abs(self._diagonal[:, -1])

    @property
    def log_determinant(self) -> Array:
        """The log determinant of the precision's Cholesky factor."""
        own = 0.0 if self._own is None else np.log(self._own.diagonal(0, 1, 2)).sum((1, 2))
        return np.log(self._pivots).sum(1) + own

    @property
    def log_marginal(self) -> Array:
        """The log likelihood with the weights integrated out, or -inf if rounding has ruined it."""
        pulled = self._roots[:, -1, :-1]
        misfits = self._left - np.vecdot(pulled, pulled)
        return log_marginal(self, misfits, self._pivots, self._diagonal, self._rows_by_noise)

    def by_vector(self, by_value: Array) -> Array:
        """Expand an array with a row for each value, so that it broadcasts against the vectors."""
        if self._counts is None or len(by_value) == 1:
            return by_value
        return by_value.repeat(self._counts, 0)

    def _runs(self, total: int) -> Iterator[slice]:
        """Yield, for each value, the slice of the `total` vectors that belong to it."""
        if self._counts is None:
            step = total // len(self._roots)
            return map(slice, range(0, total, step), range(step, total + 1, step))
        ends = self._counts.cumsum().tolist()
        return map(slice, [0, *ends], ends)

    def _times(self, vectors: Array, matrices: Array) -> Array:
        """Multiply each vector by its value's matrix."""
        if len(matrices) == 1:
            return vectors @ matrices[0]
        if self._counts is None:
            return (vectors[:, None] @ matrices)[:, 0]
        runs = zip(self._runs(len(vectors)), matrices, strict=True)
        return np.concatenate([vectors[run] @ matrix for run, matrix in runs])

    def split_normals(self, noise: Array) -> tuple[Array | None, Array]:
        """Turn noise into posterior draws of the groups' normals and of the shared normals.

        The first result has shape (vectors, slots, groups), or is None if there are no groups. The
        second has shape (vectors, shared normals + 1), and its last column is the constant 1.
        """
        shared = np.ones((len(noise), self._roots.shape[1]))
        start = noise.shape[1] - shared.shape[1] + 1
        shared[:, :-1] = noise[:, start:]
        for value, run in enumerate(self._runs(len(noise))):
            dtrsm(1.0, self._roots[value].T, shared[run].T, overwrite_b=True)
        if self._own is None:
            return None, shared
        rows, slots = self.by_vector(self._own), self._own.shape[1]
        own = noise[:, :start].reshape(len(noise), slots, -1) - _across(shared, rows[:, :, slots:])
        for j in reversed(range(slots)):
            own[:, j] /= rows[:, j, j]
            if j:
                own[:, :j] -= rows[:, :j, j] * own[:, j, None]
        return own, shared

    def normals(self, noise: Array) -> Array:
        own, shared = self.split_normals(noise)
        if own is None:
            return shared[:, :-1]
        return np.hstack([own.reshape(len(own), -1), shared[:, :-1]])

    def weights(self, noise: Array) -> Array:
        """Turn noise into posterior draws of the normals, in the order of the model's weights."""
        own, shared = self.split_normals(noise)
        if own is None:
            return shared[:, :-1]
        z = np.empty((len(shared), self._layout.size + 1))
        z[:, self._layout.own], z[:, self._layout.shared] = own, shared[:, :-1]
        return z[:, :-1]

    def noise_for(self, normals: Array) -> Array:
        """Return the noise that the method `normals` would turn into these normals."""
        start = normals.shape[1] - self._roots.shape[1] + 1
        shared = np.hstack([normals[:, start:], np.ones((len(normals), 1))])
        noise = self._times(shared, self._roots)[:, :-1]
        if self._own is None:
            return noise
        rows, slots = self.by_vector(self._own), self._own.shape[1]
        own = normals[:, :start].reshape(len(normals), slots, -1)
        each = _across(shared, rows[:, :, slots:])
        for j in range(slots):
            each[:, j] += (rows[:, j, j:slots] * own[:, j:]).sum(1)
        return np.hstack([each.reshape(len(own), -1), noise])

    def predictors(self, noise: Array, design: Design) -> Array:
        """Turn noise into draws of the rows' predictors, with shape (vectors, rows)."""
        own, shared = self.split_normals(noise)
        if own is not None and self.prior.own is not None:
            maps, slots = self.by_vector(self.prior.own), own.shape[1]
            own = (maps[:, :, :slots] * own[:, None]).sum(2) + _across(shared, maps[:, :, slots:])
        if self.prior.shared is not None:
            shared = self._times(shared, self.prior.shared.mT)
        values = shared @ design.slopes[-shared.shape[1] :]
        for slot in range(0 if own is None else own.shape[1]):
            values += own[:, slot, design.groups] * design.slopes[slot]  # type: ignore[index]
        return values

    def moments(self, slopes: Array, groups: Array) -> tuple[Array, Array]:
        """Return the means and variances of rows' predictors, each with shape (values, rows)."""
        maps, own_slots = self.prior.own, 0 if self.prior.own is None else self.prior.own.shape[1]
        shared, variances = slopes[own_slots:], 0.0
        if self.prior.shared is not None:
            shared = self.prior.shared.mT @ shared
        if maps is not None and self._own is not None:
            slots, rows = self._own.shape[1], self._own[..., groups]
            both = np.einsum("vikn,in->vkn", maps[..., groups], slopes[:own_slots])
            both = both if len(both) == len(rows) else both.repeat(len(rows), 0)
            both[:, slots:] += shared
            for j in range(slots):
                both[:, j] /= rows[:, j, j]
                both[:, j + 1 :] -= rows[:, j, j + 1 :] * both[:, j, None]
            shared, variances = both[:, slots:], (both[:, :slots] ** 2).sum(1)
        solved = np.empty((*self._roots.shape[:2], len(groups)))
        solved[:] = shared
        for value in range(len(solved)):
            dtrsm(1.0, self._roots[value].T, solved[value].T, side=1, overwrite_b=True)
        spread = solved.mT[..., :-1]
        return solved[:, -1], variances + np.vecdot(spread, spread)


def log_marginal(
    gaussian: Any, misfits: Array, pivots: Array, diagonals: Array, rows: Array
) -> Array:
    """Return the marginal log likelihood at each value, or -inf where rounding has ruined it.

    `misfits` are the residual sums of squares, and `rows` counts the rows in each class of noise.
    """
    # The possible rounding error is added to the misfit, so that it never favours a value.
    total = -(misfits + gaussian.rounding) / 2
    total -= gaussian.log_determinant + np.log(gaussian.prior.sds) @ rows
    lost = (pivots**2 < _SMALLEST_PIVOT * diagonals)[:, :-1].any(1)
    lost |= np.maximum(gaussian.rounding, ROUNDING * total) > _HOPELESS_ROUNDING
    return np.where(gaussian.is_factored & ~lost & np.isfinite(total), total, -np.inf)


def _combine(precisions: Array, by_class: Array) -> Array:
    flat = precisions.dot(by_class.reshape(len(by_class), -1))
    return flat.reshape(len(flat), *by_class.shape[1:])


def _gram(left: Array, right: Array) -> Array:
    return (left @ right.mT).sum(1)


def _across(shared: Array, by_slot: Array) -> Array:
    """Return Σ shared normal × slope for each group, with shape (vectors, slots, groups)."""
    return (shared[:, None, None] @ by_slot)[:, :, 0]
