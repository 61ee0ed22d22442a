"""Metropolis proposals that need no gradient, tuned from the particles themselves.

Each population is cut into two halves, and a half's proposals are shaped by the other half alone.
A particle that helped to shape its own proposal would bias the sample, badly in many dimensions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.particles.curved import Curved
from bayesbandits.inference.particles.mixture import Mixture
from bayesbandits.inference.particles.target import Cloud, Target


class Move(ABC):
    """A Markov step in some coordinates, for every particle at once.

    `tuning` holds the few numbers that it learns, and outlives it.
    """

    def __init__(self, coordinates: Array, populations: int, tuning: dict[str, float]) -> None:
        self.coordinates, self.halves, self.tuning = coordinates, 2 * populations, tuning
        self._known: tuple[Array | None, Array | None] = (None, None)

    @property
    def cost(self) -> float:
        """The work of one step, in evaluations of the density."""
        return 1.0

    @abstractmethod
    def fit(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> None:
        """Shape the proposal."""

    @abstractmethod
    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, Array | float]:
        """Return new points, and the log Hastings correction."""

    @abstractmethod
    def settle(self, accepted: Array) -> Array | None:
        """Tune to the accepted proposals, and return what is worth keeping of the new points."""

    def recall(self, cloud: Cloud, compute: Callable[[], Array]) -> Array:
        """Reuse what `settle` returned, unless another move or a new fit came between."""
        points, known = self._known
        return known if points is cloud.points and known is not None else compute()

    def step(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> Cloud:
        points, correction = self.propose(cloud, target, rng)
        proposed = target.evaluate(points)
        log_ratio = target.gain(cloud, proposed) + correction
        accepted = log_ratio > np.log(rng.random(len(log_ratio)))
        cloud = cloud.where(accepted, proposed)
        self._known = (cloud.points, self.settle(accepted))
        return cloud

    def by_half(self, points: Array) -> Array:
        """View the move's coordinates by half, coordinate and particle."""
        own = points if len(self.coordinates) == len(points) else points[self.coordinates]
        return own.reshape(len(own), self.halves, -1).swapaxes(0, 1)

    def placed(self, values: Array, points: Array) -> Array:
        """Return the points with the move's coordinates replaced."""
        own = values.swapaxes(0, 1).reshape(len(self.coordinates), -1)
        if len(own) == len(points):
            return own
        points = points.copy()
        points[self.coordinates] = own
        return points


def opposite(by_half: Array) -> Array:
    """Swap the two halves of every population."""
    return by_half[np.arange(len(by_half)) ^ 1]


class IndependenceMove(Move):
    """Fresh draws from a fitted density: one step forgets the past where the fit is good."""

    def __init__(
        self, coordinates: Array, populations: int, tuning: dict[str, float], components: int
    ) -> None:
        super().__init__(coordinates, populations, tuning)
        self._components = components

    @property
    def cost(self) -> float:
        return 1.0 if self._components == 1 else 2.0

    def fit(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> None:
        self._density = self._fitted(opposite(self.by_half(cloud.points)), rng)
        self._known = (None, None)

    def _fitted(self, points: Array, rng: np.random.Generator) -> Mixture | Curved:
        return Mixture.fit(points, self._components, rng)

    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        current = self.by_half(cloud.points)
        drawn = self._density.draw(current.shape[2], rng)
        self._before = self.recall(cloud, lambda: self._density.logp(current).ravel())
        self._after = self._density.logp(drawn).ravel()
        return self.placed(drawn, cloud.points), self._before - self._after

    def settle(self, accepted: Array) -> Array:
        return np.where(accepted, self._after, self._before)


class CurvedMove(IndependenceMove):
    """For the bent ridges that a nonlinear mean leaves when few arms have much data."""

    def _fitted(self, points: Array, rng: np.random.Generator) -> Curved:
        return Curved.fit(points, rng)


class DifferenceMove(Move):
    """Differential evolution: steps along the gap between two other particles.

    Steps come in many sizes, and a whole gap carries a particle from one mode to another.
    """

    def fit(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> None:
        self._donors = cloud.points[self.coordinates]
        size = cloud.points.shape[1] // self.halves
        self._size, self._starts = size, (np.arange(self.halves) ^ 1).repeat(size) * size

    def gaps(self, rng: np.random.Generator) -> Array:
        first, second = self._starts + rng.integers(self._size, size=(2, len(self._starts)))
        return self._donors.take(first, axis=1) - self._donors.take(second, axis=1)

    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, float]:
        typical = self.tuning.setdefault("scale", 1.68 / len(self.coordinates) ** 0.5)
        level = rng.random(len(self._starts))
        points = cloud.points.copy()
        scale = np.where(level < 0.1, 1.0, typical * np.exp(2 * level - 1.25))
        points[self.coordinates] += scale * self.gaps(rng)
        return points, 0.0

    def settle(self, accepted: Array) -> None:
        share = np.count_nonzero(accepted) / len(accepted)
        self.tuning["scale"] = min(1.5, self.tuning.get("scale", 1) * np.exp(2 * (share - 0.25)))


class DiscreteMove(DifferenceMove):
    """Changes one whole-number coordinate, or two in opposite ways, or all along a gap."""

    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, float]:
        current = cloud.points[self.coordinates]
        lower, upper = (bound[self.coordinates, None] for bound in target.program.space.bounds)
        count, size = current.shape
        first, second = rng.integers(count, size=(2, 1, size)) == np.arange(count)[:, None]
        sign, gaps, kind = rng.choice([-1.0, 1.0], size), self.gaps(rng), rng.random(size)
        anywhere = lower + np.floor(rng.random(size) * (upper - lower + 1))
        leap = np.where(np.isfinite(anywhere), anywhere - current, sign)
        proposed = current + np.select(
            [kind < 0.25, kind < 0.55, kind < 0.7, kind < 0.85],
            [first * sign, first * leap, first * gaps, (1.0 * first - second) * sign],
            gaps,
        )
        points = cloud.points.copy()
        inside = ((proposed >= lower) & (proposed <= upper)).all(0)
        points[self.coordinates] = np.where(inside, proposed, current)
        return points, 0.0
