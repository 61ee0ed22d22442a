"""Metropolis proposals that need no gradient, tuned from the particles themselves.

Each population is cut into two halves, and a half's proposals are shaped by other halves alone.
A particle that helped to shape its own proposal would bias the sample, badly in many dimensions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.draws import CHAINS
from bayesbandits.inference.particles.proposal import Proposal
from bayesbandits.inference.particles.target import Cloud, Target

_FAR = 0.12  # the share of proposals from far out


class Move(ABC):
    """A Markov step in some coordinates, for every particle at once.

    `tuning` holds the few numbers that it learns, and outlives it.
    """

    evenly = True  # whether it may spread its proposals over the particles quasi-randomly

    def __init__(self, coordinates: Array, tuning: dict[str, Any]) -> None:
        self.coordinates, self.tuning = coordinates, tuning

    @property
    def cost(self) -> float:
        """The work of one step, in evaluations of the density."""
        return 1.0

    def fit(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> None:
        """Fit the proposal to the current particles. By default there is nothing to fit."""
        return

    @abstractmethod
    def step(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> Cloud: ...


class Metropolis(Move):
    """A move that proposes a new point for each particle, and accepts or rejects it whole."""

    halves = 2 * CHAINS
    _known: tuple[Array | None, Array | None] = (None, None)

    @abstractmethod
    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, Array | float]:
        """Return new points, and the log Hastings correction."""

    @abstractmethod
    def settle(self, accepted: Array) -> Array | None:
        """Tune the move to its acceptance rate, and return any values that `recall` may reuse."""

    def recall(self, cloud: Cloud, compute: Callable[[], Array]) -> Array:
        """Return the values that the last `settle` gave if they are still valid, or `compute()`."""
        points, known = self._known
        return known if points is cloud.points and known is not None else compute()

    def step(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> Cloud:
        points, correction = self.propose(cloud, target, rng)
        proposed = target.evaluate(points)
        log_ratio = target.gain(cloud, proposed) + correction
        accepted = log_ratio > np.log(rng.random(len(log_ratio)))
        accepted &= np.isfinite(points.sum(0))  # an impossible particle would accept anything
        cloud = cloud.where(accepted, proposed)
        self._known = (cloud.points, self.settle(accepted))
        return cloud

    def by_half(self, points: Array) -> Array:
        """Return the move's coordinates, with shape (halves, coordinates, particles in a half)."""
        own = points if len(self.coordinates) == len(points) else points[self.coordinates]
        return own.reshape(len(own), self.halves, -1).swapaxes(0, 1)

    def placed(self, values: Array, points: Array) -> Array:
        """Return the points with the move's coordinates set to `values`, shaped as by `by_half`."""
        own = values.swapaxes(0, 1).reshape(len(self.coordinates), -1)
        if len(own) == len(points):
            return own
        points = points.copy()
        points[self.coordinates] = own
        return points


def opposite(by_half: Array) -> Array:
    """Swap the two halves of every population."""
    return by_half[np.arange(len(by_half)) ^ 1]


class IndependenceMove(Metropolis):
    """Independence Metropolis-Hastings. If the proposal fits well, one step is enough."""

    def __init__(
        self,
        coordinates: Array,
        tuning: dict[str, Any],
        clusters: int = 1,
        distinct: int = 0,
        rows: float = inf,
    ) -> None:
        """Set up a move whose proposal is a mixture of up to `clusters` components.

        If `distinct` is not 0, the particles share that many proposed values, which helps when each
        is costly to evaluate. `rows` is the number of rows in the density, and only sets `cost`.
        """
        super().__init__(coordinates, tuning)
        self._clusters, self._distinct = clusters, distinct
        # Past a dozen coordinates, most of the work is to fit and evaluate their products.
        width = len(coordinates)
        for_a_map = 5 * width * max(1, width / 12) ** 4
        self._cost = 1 + for_a_map * max(clusters, 2) / (rows + 30 + 5 * width)

    @property
    def cost(self) -> float:
        return max(self._cost, min(self._clusters, 2))

    def fit(self, cloud: Cloud, target: Target, rng: np.random.Generator) -> None:
        count = cloud.points.shape[1]
        odd = np.arange(count) // (count // self.halves) % 2 == 1
        self._sides = np.flatnonzero(odd), np.flatnonzero(~odd)
        own, weights = cloud.points[self.coordinates], np.ones(count // 2)
        self._proposals = [
            Proposal.fit(own[:, others], weights, rng, _FAR, self._clusters)
            for others in reversed(self._sides)
        ]
        self._known = (None, None)

    def _logp(self, own: Array) -> Array:
        logs = np.empty(own.shape[1])
        for side, proposal in zip(self._sides, self._proposals, strict=True):
            logs[side] = proposal.logp(own[:, side])
        return logs

    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        points = cloud.points.copy()
        for side, proposal in zip(self._sides, self._proposals, strict=True):
            drawn = proposal.draw(
                min(self._distinct // 2 or len(side), len(side)), rng, self.evenly
            )
            shared = rng.permutation(len(side)) % drawn.shape[1]
            points[np.ix_(self.coordinates, side)] = drawn[:, shared]
        self._before = self.recall(cloud, lambda: self._logp(cloud.points[self.coordinates]))
        self._after = self._logp(points[self.coordinates])
        return points, self._before - self._after

    def settle(self, accepted: Array) -> Array:
        return np.where(accepted, self._after, self._before)


class DifferenceMove(Metropolis):
    """Differential evolution: each step follows the difference between two other particles.

    Steps come in many sizes, and a full difference can carry a particle from one mode to another.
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
    """Changes one integer coordinate, or two in opposite directions, or all by a difference."""

    def __init__(
        self, coordinates: Array, tuning: dict[str, Any], bounds: tuple[Array, Array]
    ) -> None:
        super().__init__(coordinates, tuning)
        self._bounds = bounds

    def propose(
        self, cloud: Cloud, target: Target, rng: np.random.Generator
    ) -> tuple[Array, float]:
        current = cloud.points[self.coordinates]
        lower, upper = (bound[self.coordinates, None] for bound in self._bounds)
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
