"""Gradient moves that tune their own metric and step size."""

from functools import partial
from math import ceil
from typing import Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.particles.moves import Metropolis, opposite
from bayesbandits.inference.particles.target import Cloud
from bayesbandits.model.recentring import Recentring

# In a unit Gaussian, a path of this length ends independent of where it began.
_QUARTER_TURN = np.pi / 2
_MOST_LEAPS = 24
_GRADIENT_COST = 2.5


class HamiltonianMove(Metropolis):
    """Hamiltonian Monte Carlo, in recentred coordinates if it is given a `recentring`."""

    def __init__(
        self,
        coordinates: Array,
        tuning: dict[str, float],
        recentring: Recentring | None = None,
    ) -> None:
        super().__init__(coordinates, tuning)
        self._recentring = recentring
        tuning.setdefault("step", 1.2 * len(coordinates) ** -0.25)

    @property
    def _leaps(self) -> int:
        return min(_MOST_LEAPS, ceil(_QUARTER_TURN / self.tuning["step"] - 0.2))

    @property
    def cost(self) -> float:
        return 1 + _GRADIENT_COST * (self._leaps + 0.5)

    def fit(self, cloud: Cloud, target: Any, rng: np.random.Generator) -> None:
        gradient = target.gradient(cloud.points)
        if self._recentring:
            self._fit = self._recentring.fit(cloud.points, gradient)
        position = self._position(cloud.points)
        if self._recentring:
            gradient = self._recentring.gradient(position, gradient, self._fit)
        self._root = opposite(metric_root(self.by_half(position), self.by_half(gradient)))
        self._known = (cloud.points, gradient)

    def _position(self, points: Array) -> Array:
        return self._recentring.forward(points, self._fit) if self._recentring else points

    def _points(self, position: Array) -> tuple[Array, Array | float]:
        return self._recentring.backward(position, self._fit) if self._recentring else (position, 0)

    def _gradient(self, position: Array, target: Any) -> Array:
        if not self._recentring:
            return target.gradient(position)
        gradient = target.gradient(self._recentring.points(position, self._fit))
        return self._recentring.gradient(position, gradient, self._fit)

    def propose(self, cloud: Cloud, target: Any, rng: np.random.Generator) -> tuple[Array, Array]:
        position = self._position(cloud.points)
        gradient = self.recall(cloud, partial(self._gradient, position, target))
        self._first_gradient, log_jacobian = gradient, self._points(position)[1]
        root, root_t = self._root, self._root.swapaxes(1, 2)
        momentum = rng.standard_normal(self.by_half(position).shape)
        energy = (momentum**2).sum(1) / 2
        # A few short steps let particles in tight corners move too.
        level = rng.random((self.halves, 1, momentum.shape[2]))
        typical = min(self.tuning["step"], _QUARTER_TURN / self._leaps)
        step = typical * np.where(level < 0.1, 0.01 + 5 * level, 0.7 + 0.6 * level)
        for leap in range(self._leaps):
            momentum += (step if leap else step / 2) * (root_t @ self.by_half(gradient))
            position = self.placed(self.by_half(position) + step * (root @ momentum), position)
            gradient = self._gradient(position, target)
        momentum += step / 2 * (root_t @ self.by_half(gradient))
        points, new_log_jacobian = self._points(position)
        self._last_gradient = gradient
        energy -= (momentum**2).sum(1) / 2
        return points, energy.ravel() + (new_log_jacobian - log_jacobian)

    def settle(self, accepted: Array) -> Array:
        step = self.tuning["step"] * np.exp(1.2 * (accepted.mean() - 0.72))
        self.tuning["step"] = float(np.clip(step, 1e-4, _QUARTER_TURN))
        return np.where(accepted, self._last_gradient, self._first_gradient)


def metric_root(points: Array, gradients: Array) -> Array:
    """Return a square root of the inverse mass matrix.

    That matrix is the geometric mean of the points' covariance and the inverse of the gradients'
    covariance. For a Gaussian target it is exactly the target's covariance, however the points are
    spread.
    """
    x = points - points.mean(2, keepdims=True)
    g = np.nan_to_num(gradients, posinf=0, neginf=0).clip(-1e100, 1e100)
    # A few particles on a cliff would otherwise set the scale for all.
    limit = 6 * np.quantile(np.abs(g), 0.9, axis=2, keepdims=True)
    g = g / np.maximum(1, (np.abs(g) / (limit + 1e-300)).max(1, keepdims=True) * (limit > 0))
    g = g - g.mean(2, keepdims=True)
    x_sd, g_sd = x.std(2, keepdims=True) + 1e-100, g.std(2, keepdims=True)
    scale = np.sqrt(x_sd / np.maximum(g_sd, 1 / x_sd))
    x, g, size = x / scale, g * scale, points.shape[2]
    ridge = np.eye(points.shape[1]) * (1e-6 if size > 4 * points.shape[1] else 1e-2)
    # The ridge must outlast rounding, even where steep gradients have made x huge.
    x_root = np.linalg.cholesky(x @ x.swapaxes(1, 2) / size * (1 + 1e-6 * ridge) + ridge)
    whitened = x_root.swapaxes(1, 2) @ (g @ g.swapaxes(1, 2) / size + ridge) @ x_root
    values, vectors = np.linalg.eigh(whitened)
    # Flat directions have no gradient to go by: keep them near the points' own spread.
    return scale * (x_root @ vectors) * values.clip(min=1e-4)[:, None] ** -0.25
