"""Proposes values of the hyperparameters, from a law that is fitted to the particles."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import stdtrit

from bayesbandits.data.types import Array

_DEGREES = 6
_LEAPING = 0.2  # the share of the particles


@dataclass(frozen=True)
class Warp:
    """Shortens each coordinate's longer tail, as a log would.

    The log of a spread that may be zero has a tail that even a Student-t seldom reaches.
    """

    centre: Array
    rate: Array  # positive where the left tail is the longer

    @classmethod
    def around(cls, points: Array) -> "Warp":
        sds = points.std(0) + 1e-12 * (1 + abs(points[0]))
        skews = (((points - points.mean(0)) / sds) ** 3).mean(0)
        return cls(np.median(points, 0), np.copysign((abs(skews) / 3).clip(1e-3, 1), -skews) / sds)

    def forward(self, points: Array) -> Array:
        bent = self.rate * (points - self.centre)
        return (bent.clip(0) - np.log1p(-bent.clip(max=0))) / self.rate

    def back(self, warped: Array) -> Array:
        bent = self.rate * warped
        return self.centre + (bent.clip(0) - np.expm1(-bent.clip(max=0))) / self.rate

    def log_slope(self, warped: Array) -> Array:
        """That of `forward`, summed over the coordinates."""
        return (self.rate * warped).clip(max=0).sum(1)


@dataclass(frozen=True)
class StudentT:
    """A law for the warped points."""

    warp: Warp
    mean: Array
    root: Array
    points: Array  # that it was fitted to, warped

    @classmethod
    def around(cls, points: Array) -> "StudentT":
        warped = (warp := Warp.around(points)).forward(points)
        covariance = np.atleast_2d(np.cov(warped.T))
        # Copies of a few particles must still be able to move apart.
        floor = 1e-4 * covariance.diagonal() + 1e-20 * (1 + points[0] ** 2)
        root = np.linalg.cholesky(0.85 * covariance + np.diag(floor))
        return cls(warp, warped.mean(0), root, warped)

    def spread(self, count: int) -> tuple[Array, Array]:
        """Return evenly spread points, with their log density up to a constant."""
        standard, logs = _even_points(len(self.mean), count)
        warped = self.mean + standard @ self.root.T
        return self.warp.back(warped), logs + self.warp.log_slope(warped)

    def propose(self, points: Array, steps: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return new points, with the log of the proposal's ratio for Metropolis and Hastings."""
        new, fall = self._step(old := self.warp.forward(points), steps, rng)
        return self.warp.back(new), fall + self.warp.log_slope(old) - self.warp.log_slope(new)

    def _step(self, points: Array, steps: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Step reversibly for this law, and return the points with their log density's fall.

        A step of 1 all but forgets the point, and a small one is a random walk (Grumitt et al.,
        2024).
        """
        old = solve_triangular(self.root, (points - self.mean).T, lower=True, check_finite=False)
        shape, before = (_DEGREES + len(old)) / 2, _DEGREES + (old * old).sum(0)
        scales = np.sqrt(before / 2 / rng.standard_gamma(shape, len(points)))
        new = np.sqrt(1 - steps**2) * old + steps * scales * rng.standard_normal(old.shape)
        fall = shape * np.log((_DEGREES + (new * new).sum(0)) / before)
        # A leap by the gap between two particles reaches another mode, or a posterior far away.
        first, second = self.points[rng.integers(len(self.points), size=(2, len(points)))]
        level = rng.random((len(points), 1)) / _LEAPING
        leaps = points + np.exp((4 * level - 2).clip(0, 2)) * (first - second)
        moved = np.where(level < 1, leaps, self.mean + (self.root @ new).T)
        return moved, fall * (level[:, 0] >= 1)


@cache
def _even_points(width: int, count: int) -> tuple[Array, Array]:
    from scipy.stats import qmc  # takes half a second to import

    cube = qmc.Halton(width, seed=0).random(count)
    levels = (cube.argsort(0).argsort(0) + 0.5) / count
    standard = 1.1 * stdtrit(_DEGREES, levels)
    return standard, -(_DEGREES + 1) / 2 * np.log(_DEGREES + (standard / 1.1) ** 2).sum(1)
