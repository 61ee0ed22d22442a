"""Densities that particles are tempered along, and the particles themselves."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.evidence import merge
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE, finite
from bayesbandits.model.kernels.reference import Reference


@dataclass(frozen=True)
class Cloud:
    """Points with shape (coordinates, particles), and the two parts of their log density."""

    points: Array
    base: Array
    extra: Array

    def take(self, indices: Array) -> "Cloud":
        return Cloud(self.points.take(indices, axis=1), self.base[indices], self.extra[indices])

    def where(self, chosen: Array, other: "Cloud") -> "Cloud":
        """Take `other`'s particles where `chosen` holds."""
        return Cloud(
            np.where(chosen, other.points, self.points),
            np.where(chosen, other.base, self.base),
            np.where(chosen, other.extra, self.extra),
        )


class Target(ABC):
    """The density exp(base + power × extra)."""

    power = 1.0

    @abstractmethod
    def evaluate(self, points: Array) -> Cloud: ...

    def logp(self, cloud: Cloud) -> Array:
        return cloud.base + self.power * cloud.extra

    def gain(self, before: Cloud, after: Cloud) -> Array:
        """Return the change in log density from `before` to `after`.

        `base` and `extra` are differenced separately, so that a huge one cannot round the other
        away.
        """
        return (after.base - before.base) + self.power * (after.extra - before.extra)


@dataclass(frozen=True)
class Posterior(Target):
    """A tempering path from one posterior of a program's parameters to another.

    `base` is the log posterior given the rows in `old`, and `extra` is the log likelihood of those
    in `new`. If `opening` is true, `base` is the prior without its Potentials, and `extra` is the
    Potentials. With a `reference`, `base` is the reference's log density.
    """

    program: Any  # a `Program`, or a part of one that has its own `space`, `forward` and `graph`
    old: Sequence[Any] = ()
    new: Sequence[Any] = ()
    opening: bool = False
    reference: Reference | None = None
    power: float = 1.0

    def at(self, power: float) -> Self:
        return replace(self, power=power)

    def from_prior(self, reference: Reference | None = None) -> Self:
        """Return the tempering path to the posterior of `old`, from the prior or `reference`."""
        return replace(self, old=(), new=self.old, reference=reference)

    @np.errstate(all="ignore")
    def evaluate(self, points: Array) -> Cloud:
        if self.reference is not None:
            start, end = self.reference.logp(points), type(self)(self.program, self.new)
            return Cloud(points, start, end.evaluate(points).base - start)
        theta, log_prior, potential = self.program.space.unpack(points)
        if self.opening:
            return Cloud(points, finite(log_prior), finite(potential))
        base = log_prior + potential
        if np.isfinite(base.sum()):
            base += self.likelihood(theta, self.old)
            return Cloud(points, base, np.zeros(len(base)) + self.likelihood(theta, self.new))
        # Outside the prior's support, θ might not even be a valid index.
        allowed, extra = np.isfinite(base), np.zeros(len(base))
        theta = [values[allowed] for values in theta]
        base = np.where(allowed, base, IMPOSSIBLE * 1e15)
        if allowed.any():
            base[allowed] += self.likelihood(theta, self.old)
            extra[allowed] = self.likelihood(theta, self.new)
        return Cloud(points, base, extra)

    @np.errstate(all="ignore")
    def gradient(self, points: Array) -> Array:
        """Return the gradient of the log density, with zeros where there is none."""
        space, power = self.program.space, self.power
        theta = space.theta(points)
        slopes = [np.zeros_like(values, dtype=float) for values in theta]
        for batch in self._weighted:
            likelihood = self.program.likelihoods[batch.outcome]
            likelihood.add_gradient(slopes, theta, batch, batch.weights)
        if self.reference is not None:
            gradient = space.gradient(points, slopes, power, power)
            gradient += (1 - power) * self.reference.gradient(points)
        else:
            gradient = space.gradient(points, slopes, potential=power if self.opening else 1.0)
        return (
            gradient if np.isfinite(gradient.sum()) else np.nan_to_num(gradient, posinf=0, neginf=0)
        )

    @cached_property
    def _weighted(self) -> list[Batch]:
        tempered = [replace(batch, weights=batch.weights * self.power) for batch in self.new]
        return merge(self.program, [*self.old, *tempered]) if tempered else list(self.old)

    def likelihood(self, theta: Theta, batches: Sequence[Batch]) -> Array | float:
        # A part of a program has no likelihoods, and comes here only with no rows.
        return sum((self.program.likelihoods[b.outcome].total(theta, b) for b in batches), 0.0)
