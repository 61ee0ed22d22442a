"""The Gaussian posterior of the weights at one value of the hyperparameters.

Groups are independent given the shared weights, so each is eliminated alone, and the cost is linear
in their number. Arrays hold the groups on their last axis, for NumPy to run along.
"""

from dataclasses import dataclass
from math import isfinite
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dger, dtrsm
from scipy.linalg.lapack import dpotrf

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.model.closed_forms.latent import LatentForm, Prior

# A pivot this small beside its diagonal is mostly rounding error.
_SMALLEST_PIVOT = 1e-13
_ROUNDING = 4e-16


@dataclass(frozen=True)
class Design:
    """Rows' slopes, by coefficient and row, with each row's group and class of noise."""

    slopes: Array
    groups: Array
    noises: Array


class Sums(Stateful):
    """The rows' log likelihood as a quadratic form in the coefficients, by class of noise.

    A row with predictor η adds shift·η − precision·η²/2, which its class's variance divides.
    """

    learned = ("shared", "own", "counts")

    def __init__(self, form: LatentForm) -> None:
        slots, groups = form.coefficients.own.shape
        width = len(form.coefficients.shared) + 1
        self.shared = np.zeros((form.noises, width, width))
        self.own = np.zeros((form.noises, slots, slots + width, groups))
        self.counts = np.zeros(form.noises)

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

    def add(self, design: Design, precisions: Array, shifts: Array, weights: Array) -> Self:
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


class Conditional:
    """Maps standard normal noise to the posterior of the prior's standard normals.

    A flat vector holds the groups' normals, slot by slot, and then the shared ones.
    """

    def __init__(self, prior: Prior, sums: Sums) -> None:
        self.prior, self._counts, self._own = prior, sums.counts, None
        if len(prior.sds) == 1:
            scale, matrix, own = prior.sds[0] ** -2, sums.shared[0], sums.own[0]
        else:
            scale, precisions = 1.0, prior.sds**-2
            matrix, own = (_combine(precisions, part) for part in (sums.shared, sums.own))
        if prior.shared is not None:
            matrix = prior.shared.T.dot(matrix.dot(prior.shared))
        matrix = matrix * scale
        if prior.own is not None:
            removed = self._eliminate_groups(prior.own, own * scale, matrix)
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        self._diagonal = diagonal.copy()
        if prior.own is not None:
            matrix -= removed
        self._left = diagonal.item(-1)
        diagonal += 1
        diagonal[-1] = 1e300  # so that the last pivot cannot fail
        self._root, failed = dpotrf(matrix.T, overwrite_a=True)
        self.is_factored = not failed and isfinite(self._root.item(-1, -1))
        self._root[-1, -1] = 1

    @property
    def rounding(self) -> float:
        """How much rounding may have taken off the sum of squares."""
        return _ROUNDING * abs(self._diagonal.item(-1))

    @property
    def log_determinant(self) -> float:
        """That of the root of the precision."""
        own = 0.0 if self._own is None else np.log(self._own.diagonal()).sum()
        return np.log(self._root.diagonal()).sum() + own

    @property
    def log_marginal(self) -> float:
        """The sums' log likelihood with the weights integrated out, or -inf if that is lost."""
        pulled, roots = self._root[:-1, -1], self._root.diagonal()
        # The rounding is put back, so that noise never wins.
        total = (pulled.dot(pulled) - self._left - self.rounding) / 2
        total -= self.log_determinant + self._counts.dot(np.log(self.prior.sds))
        lost = (roots * roots < _SMALLEST_PIVOT * self._diagonal)[:-1].any()
        return total if self.is_factored and not lost and isfinite(total) else -np.inf

    def _eliminate_groups(self, own: Array, sums: Array, matrix: Array) -> Array:
        """Add the groups' rows to `matrix`, and return what their own normals explain of it."""
        slots, normals = len(own), own.shape[1] - len(matrix)
        crossed = self.prior.on_normals(sums[:, slots:])
        pulls = np.einsum("ijg,jkg->ikg", sums[:, :slots], own)
        pulls[:, normals:] += crossed
        matrix += _gram(own[:, normals:], pulls[:, normals:]) + _gram(crossed, own[:, normals:])
        self._own = rows = np.einsum("ijg,ikg->jkg", own[:, :normals], pulls)
        for j in range(normals):
            rows[j, j] += 1
            rows[j, j:] /= np.sqrt(rows[j, j])
            if j + 1 < normals:
                rows[j + 1 :, j + 1 :] -= rows[j, j + 1 : normals, None] * rows[j, j + 1 :]
        return _gram(rows[:, normals:], rows[:, normals:])

    def normals(self, noise: Array) -> tuple[Array | None, Array]:
        """Return the groups' normals and the shared ones. `noise` runs over draw and normal."""
        shared = np.ones((len(noise), len(self._root)))
        start = noise.shape[1] - len(self._root) + 1
        shared[:, :-1] = noise[:, start:]
        shared = dtrsm(1.0, self._root, shared.T, overwrite_b=True).T
        if (rows := self._own) is None:
            return None, shared
        slots = len(rows)
        own = (
            noise[:, :start].reshape(len(noise), slots, -1).swapaxes(0, 1)
            - shared @ rows[:, slots:]
        )
        for j in reversed(range(slots)):
            own[j] /= rows[j, j]
            if j:
                own[:j] -= rows[:j, j, None] * own[j]
        return own, shared

    def noise_for(self, own: Array | None, shared: Array) -> Array:
        """Invert `normals`, for one draw."""
        noise = self._root.dot(shared[0])[:-1]
        if own is None or (rows := self._own) is None:
            return noise
        slots = len(rows)
        each = [(rows[j, j:slots] * own[j:, 0]).sum(0) for j in range(slots)]
        return np.append(each + shared[0] @ rows[:, slots:], noise)

    def coefficients(self, noise: Array) -> tuple[Array | None, Array]:
        """Return the groups' coefficients and the shared ones, for one vector of noise."""
        own, shared = self.normals(noise[None])
        if own is not None and (maps := self.prior.own) is not None:
            own = (maps[:, : len(own)] * own[:, 0]).sum(1) + shared[0] @ maps[:, len(own) :]
        return own, self.prior.coefficients(shared[0])

    def moments(self, slopes: Array, groups: Array) -> tuple[Array, Array]:
        """Return the mean and variance of each row's predictor."""
        maps, rows = self.prior.own, self._own
        if maps is None or rows is None:
            shared, variances = self.prior.on_normals(slopes), 0.0
        else:
            slots, rows = len(rows), rows[..., groups]
            both = np.einsum("ikn,in->kn", maps[..., groups], slopes[: len(maps)])
            both[slots:] += self.prior.on_normals(slopes[len(maps) :])
            for j in range(slots):
                both[j] /= rows[j, j]
                both[j + 1 :] -= rows[j, j + 1 :] * both[j]
            shared, variances = both[slots:], (both[:slots] ** 2).sum(0)
        solved = dtrsm(1.0, self._root, shared.T, side=1).T
        return solved[-1], variances + np.vecdot(solved[:-1].T, solved[:-1].T)


def predictors(coefficients: list[tuple[Array | None, Array]], design: Design) -> Array:
    """Return the predictors by set of coefficients and row."""
    own, shared = zip(*coefficients, strict=True)
    values = np.array(shared) @ design.slopes[-len(shared[0]) :]
    if own[0] is not None:
        for slot, slopes in zip(np.array(own).swapaxes(0, 1), design.slopes, strict=False):
            values += slot[:, design.groups] * slopes
    return values


def _combine(precisions: Array, by_class: Array) -> Array:
    return precisions.dot(by_class.reshape(len(by_class), -1)).reshape(by_class.shape[1:])


def _gram(left: Array, right: Array) -> Array:
    return (left @ right.swapaxes(1, 2)).sum(0)
