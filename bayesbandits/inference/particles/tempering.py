"""Carries particles to a new posterior in steps small enough to keep them diverse."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, listing
from bayesbandits.inference.particles.mixing import Mixer
from bayesbandits.inference.particles.target import Cloud, Target
from bayesbandits.inference.weights import effective_share, largest_rise, relative, systematic
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.kernels.reference import WIDER, Reference
from bayesbandits.model.program import Program

# Resample once the thinnest population's effective size falls to this share of its particles.
THIN = 0.5
# A single step may thin it this far; a larger one is split.
THINNEST = 0.3
_FEW_STEPS, _MOST_STEPS = 6, 2000
_REJECTION_ROUNDS = 25


class Stranded(Exception):
    """A population found no θ that makes all the data possible."""


@dataclass
class Tempering:
    """One update's work. `memory` is the worst that a move left, for each coordinate."""

    mixer: Mixer
    rng: np.random.Generator
    memory: Array | float = 0.0

    def run(
        self, points: Array, extra: Array, log_weights: Array, target: Target
    ) -> tuple[Array, Array]:
        """Raise the target's power from 0 to 1. Return points, and weights that may be thin."""
        power = 0.0
        for stage in range(_MOST_STEPS):
            if stage == _FEW_STEPS:
                self.mixer.escalate()  # a long way, on which moves without a gradient fall behind
            extra = extra.reshape(log_weights.shape)
            rise = extra - extra.max(1, keepdims=True)
            final = log_weights + (1 - power) * rise
            if effective_share(weights := relative(final)) >= THINNEST:
                if not (is_possible(extra) & (weights > 0)).any(1).all():
                    raise Stranded
                return points, final
            share = min(THIN, 0.9 * effective_share(relative(log_weights)))
            step = largest_rise(log_weights, rise, 1 - power, share)
            power += step
            cloud = self.renew(points, log_weights + step * rise, target.at(power))
            points, extra, log_weights = cloud.points, cloud.extra, np.zeros_like(log_weights)
        raise Stranded

    def renew(self, points: Array, log_weights: Array, target: Target) -> Cloud:
        """Resample, then move."""
        survivors = systematic(relative(log_weights), log_weights.shape[1], self.rng)
        cloud = target.evaluate(points.take(survivors, axis=1))
        cloud, memory = self.mixer.mix(cloud, target, self.rng)
        self.memory = np.maximum(self.memory, memory)
        return cloud

    def prior(self, program: Program, size: int) -> Array:
        """Return equally weighted points from the prior that the model's logp defines."""
        points, pilot = _forward_points(program, size, self.rng)
        target = Target(program, opening=True)
        if points is None:
            _refuse_improper(program, pilot)
            target = Target(program, reference=(reference := Reference(program.space, pilot)))
            points = reference.draw(size, self.rng)
        elif not program.graph.potentials:
            return points
        try:
            return self.renew(*self._from(points, target), target).points
        except Stranded:
            raise ModelError(
                "no value of θ with a positive prior density was found. Check the priors' "
                "parameters, and any Potential or transform that restricts them."
            ) from None

    def afresh(self, program: Program, size: int, batches: Sequence[Batch]) -> tuple[Array, Array]:
        """Temper all the rows in from the prior or, if that cannot serve, from a stand-in."""
        if is_vast(points := self.prior(program, size)):
            # The way from arbitrary points is long and rough. It only shows where to start again.
            scout = Tempering(self.mixer, self.rng)
            found = scout._around(program, tame_points(program, size, self.rng), 1.0, batches)
            pilot = scout.renew(*found, Target(program, batches)).points
            return self._around(program, pilot, 1.0, batches)
        with suppress(Stranded):
            return self._from(points, Target(program, new=batches))
        return self._around(program, points, WIDER, batches)

    def _around(
        self, program: Program, pilot: Array, widen: float, batches: Sequence[Batch]
    ) -> tuple[Array, Array]:
        reference = Reference(program.space, pilot, widen)
        try:
            wide = reference.draw(pilot.shape[1], self.rng)
            return self._from(wide, Target(program, new=batches, reference=reference))
        except Stranded:
            names = listing(batch.outcome for batch in batches)
            raise ValueError(
                f"no value of θ was found that can explain this {names} along with the other "
                "data. Check the values, or use a likelihood with wider support."
            ) from None

    def _from(self, points: Array, target: Target) -> tuple[Array, Array]:
        level = np.zeros(points.shape[1]).reshape(self.mixer.populations, -1)
        return self.run(points, target.evaluate(points).extra, level, target)


def is_vast(points: Array) -> bool:
    """Tell whether points lie so far apart that rounding hides any posterior among them.

    A Normal whose precision has a Gamma(0.001, 0.001) prior reaches 1e150.
    """
    return not np.ptp(points, axis=1).max() < 1e15


def tame_points(program: Program, size: int, rng: np.random.Generator) -> Array:
    """Draw places to start from, for a prior that is too vast to give them."""
    draws = program.forward.draw(size, rng, tame=True)
    return program.space.pack(draws.theta, draws.unconstrained)


def _refuse_improper(program: Program, pilot: Array) -> None:
    """Refuse a user's logp that does not fall away in some direction."""
    space, middle = program.space, np.nan_to_num(pilot[:, :1], posinf=0, neginf=0)
    far = 1e15 * np.diag(~space.discrete)
    points = np.hstack([middle, middle + far, middle - far])
    _, log_prior, potential = space.unpack(points)
    here, there = np.split(log_prior + potential, [1])
    flat = (there > here - 10).reshape(2, -1).any(0) & ~space.discrete
    if np.isfinite(here) and flat.any():
        raise ModelError(
            f"{str(space.names[flat][0])!r} has an improper prior, and the first decisions are "
            "drawn from the prior. Give it a proper one."
        )


def _forward_points(
    program: Program, size: int, rng: np.random.Generator
) -> tuple[Array | None, Array]:
    """Draw from the prior, rejecting what a transform rules out. Also return the raw draws."""
    kept = []
    for _ in range(_REJECTION_ROUNDS):
        draws = program.forward.draw(size, rng)
        points = program.space.pack(draws.theta, draws.unconstrained)
        again, log_prior, _ = program.space.unpack(points)
        good = ~np.isnan(points).any(0)
        for drawn, recovered in zip(draws.theta, again, strict=True):
            good &= np.isclose(drawn, recovered, 1e-6, 1e-9).reshape(size, -1).all(1)
        # Dropping draws that merely rounded to an edge would bias the rest.
        rounded = np.isinf(points).any(0) | (good & ~np.isfinite(log_prior))
        good &= ~rounded
        if draws.genuine and good.any() and is_vast(points[:, good]):
            # The rest overflowed, so no sampler could reach them. The first rows start afresh.
            return points[:, np.resize(np.flatnonzero(good), size)], points
        if not draws.genuine or good.mean() < 2 / _REJECTION_ROUNDS or rounded.mean() > 0.005:
            break
        kept.append(points[:, good])
        if sum(part.shape[1] for part in kept) >= size:
            return np.hstack(kept)[:, :size], points
    return None, points
