"""The exact posterior, in coordinates where a Gaussian approximation is standard normal.

A row that is not Normal is replaced by a Gaussian *site*. What the sites miss of the rows' log
likelihood is the *residual*. A point holds the hyperparameters, if there are any, and then the
*noise* that their Gaussian turns into weights. The exact density is the approximation's times
exp(residual), so weights and Markov moves on the residual correct the approximation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.gaussian.sites import Sites
from bayesbandits.inference.particles.target import Cloud, Target
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE, finite

# The group of a coordinate of the noise that many groups' rows read, and of one that no row reads.
SHARED, UNREAD = -1, -2
ELEMENTS_AT_ONCE = 2**20
# Far out, the approximation's log density and the residual cancel with no digits left. Points are
# therefore ruled out past this squared length of the noise, or this size of either term.
WILD, _HUGE = 1e12, 1e15


class Gaussians(Protocol):
    """The weights' Gaussian at each point's hyperparameters. Noise is (points, coordinates)."""

    @property
    def hyper(self) -> Theta: ...

    @property
    def log_density(self) -> Any:
        """The approximate log posterior of the hyperparameters."""

    @property
    def log_determinant(self) -> Any: ...

    def normals(self, noise: Array) -> Array:
        """Return the weights as the prior's standard normals, laid out as the noise is."""

    def noise_for(self, normals: Array) -> Array: ...

    def predictors(self, noise: Array) -> Array: ...

    def moments(self) -> tuple[Array, Array]:
        """Return each row's predictor's mean and variance, at the first point's hyperparameters."""

    def theta(self, noise: Array) -> Theta: ...


@dataclass(frozen=True)
class SitedRows:
    """The rows that have sites. Each belongs to a group, and reads no other group's noise."""

    logp: Callable[[Array, Theta], Array]  # from predictors by point and row, and hyperparameters
    sites: Sites
    groups: Array
    group_count: int

    def residuals(self, predictors: Array, hyper: Theta) -> Array:
        """Return the log likelihood less that of the sites, with shape (points, rows)."""
        missed = predictors * (self.sites.precision / 2)
        missed -= self.sites.shift
        missed *= predictors
        missed += self.logp(predictors, hyper)
        return missed

    def by_group(self, predictors: Array, hyper: Theta) -> Array:
        missed = self.residuals(predictors, hyper)
        totals = missed.sum(1, keepdims=True) if self.group_count == 1 else missed @ self._members
        return finite(totals)

    @cached_property
    def _members(self) -> Any:
        n = len(self.groups)
        return sparse.csc_array((np.ones(n), (np.arange(n), self.groups)), (n, self.group_count))


class Approximation(ABC):
    """A Gaussian engine's current posterior. The costly parts are computed only when needed."""

    hyper_size: int
    size: int  # of the noise
    value_size: int  # the array elements needed for each value of the hyperparameters

    @abstractmethod
    def given(self, values: Array, counts: Array) -> Gaussians:
        """Return the weights' Gaussian at each of some values of the hyperparameters.

        `values` has shape (hyperparameters, values), and `counts` says how many consecutive points
        have each value.
        """

    @property
    @abstractmethod
    def rows(self) -> SitedRows | None: ...

    @property
    @abstractmethod
    def groups(self) -> Array:
        """The group of each coordinate of the noise."""


class Joint(Target):
    """The exact posterior of the hyperparameters and the noise, as a target for MCMC.

    Points hold only the `active` coordinates of the noise. The rest are standard normal.
    """

    def __init__(self, approximation: Approximation, active: Array | None = None) -> None:
        self.approximation, self.hyper_size = approximation, approximation.hyper_size
        self.active = np.empty(0, int) if active is None else active

    @classmethod
    def covering(cls, approximation: Approximation, active: Array | None = None) -> Self:
        """Return a `Joint` in which every coordinate that the residual depends on is active.

        Any coordinates in `active` are kept, and come first.
        """
        before = np.empty(0, int) if active is None else active
        if approximation.rows is None:
            return cls(approximation, before)
        read = np.flatnonzero(approximation.groups != UNREAD)
        return cls(approximation, np.concatenate([before, np.setdiff1d(read, before)]))

    def completed(self, points: Array, rng: np.random.Generator) -> Array:
        """Return the points, with standard normal draws for any active coordinates they lack."""
        lacking = self.hyper_size + len(self.active) - len(points)
        return np.vstack([points, rng.standard_normal((lacking, points.shape[1]))])

    def _sorted(self, points: Array, width: int = 0) -> Iterator[tuple[Array, Gaussians]]:
        """Yield the indices and Gaussians of the points, in chunks that fit in the CPU's cache.

        Points with the same hyperparameters come together, so that they share one factorisation.
        """
        count, approximation, hyper = points.shape[1], self.approximation, points[: self.hyper_size]
        order = np.lexsort(hyper) if self.hyper_size else np.arange(count)
        hyper = hyper[:, order]
        is_first = np.append(True, (hyper[:, 1:] != hyper[:, :-1]).any(0))
        most_points = max(8, ELEMENTS_AT_ONCE // max(approximation.size, width))
        most_values = max(1, ELEMENTS_AT_ONCE // approximation.value_size)
        cuts = {*range(0, count, most_points), *np.flatnonzero(is_first)[::most_values], count}
        for start, stop in pairwise(sorted(cuts)):
            is_first[start] = True
            firsts = start + np.flatnonzero(is_first[start:stop])
            counts = np.diff(firsts, append=stop)
            yield order[start:stop], approximation.given(hyper[:, firsts], counts)

    def _noise(self, points: Array, rng: np.random.Generator | None = None) -> Array:
        shape = points.shape[1], self.approximation.size
        is_full = len(self.active) == shape[1]
        noise = np.zeros(shape) if rng is None or is_full else rng.standard_normal(shape)
        noise[:, self.active] = points[self.hyper_size :].T
        return noise

    def pieces(self, points: Array) -> Iterator[tuple[Array, Gaussians, Array]]:
        """Yield the points in chunks, each as its indices, its Gaussians and its full noise."""
        rows = self.approximation.rows
        for some, gaussians in self._sorted(points, len(rows.groups) if rows else 0):
            yield some, gaussians, self._noise(points[:, some])

    def residuals(self, gaussians: Gaussians, noise: Array) -> Array:
        """Return the residual summed within each group, with shape (points, groups)."""
        rows = self.approximation.rows
        if rows is None:
            return np.zeros((len(noise), 1))
        return rows.by_group(gaussians.predictors(noise), gaussians.hyper)

    @np.errstate(all="ignore")
    def evaluate(self, points: Array) -> Cloud:
        base, extra = np.empty((2, points.shape[1]))
        for some, gaussians, noise in self.pieces(points):
            squares = np.vecdot(noise, noise)
            base[some] = gaussians.log_density - np.where(squares < WILD, squares / 2, np.inf)
            extra[some] = self.residuals(gaussians, noise).sum(1)
        is_sound = (abs(base) < _HUGE) & (extra < _HUGE)
        return Cloud(points, np.where(is_sound, base, IMPOSSIBLE), np.where(is_sound, extra, 0.0))

    @np.errstate(all="ignore")
    def theta(self, points: Array, rng: np.random.Generator) -> Theta:
        places, parts = [], []
        for some, gaussians in self._sorted(points):
            places.append(some)
            parts.append(gaussians.theta(self._noise(points[:, some], rng)))
        back = np.concatenate(places).argsort()
        return [np.concatenate(values)[back] for values in zip(*parts, strict=True)]

    @np.errstate(all="ignore")
    def carried(self, points: Array, target: "Joint", moved: Array) -> tuple[Array, Array]:
        """Rewrite points for another Gaussian, keeping their normals (the standardised weights).

        The new points have the hyperparameters of `moved`, and the noise that `target` turns into
        the normals of `points`. Return them, and the log Jacobian of that change.
        """
        moved, log_jacobian = moved.copy(), np.empty(points.shape[1])
        for some, old in self._sorted(points):
            normals = old.normals(self._noise(points[:, some]))
            moved[self.hyper_size :, some] = normals[:, self.active].T
            log_jacobian[some] = -old.log_determinant
        for some, new in target._sorted(moved):
            noise = new.noise_for(self._noise(moved[:, some]))
            moved[self.hyper_size :, some] = noise[:, self.active].T
            log_jacobian[some] += new.log_determinant
        return moved, log_jacobian
