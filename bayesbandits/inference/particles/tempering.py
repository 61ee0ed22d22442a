"""Carries weighted points to a new posterior, in steps small enough to keep them diverse.

A *path* is a density exp(base + power × extra), which leads from one distribution to another as the
power rises. A *reference* is a Student-t fitted to some points, from which a path can
start in place of the prior.
"""

from contextlib import suppress
from copy import copy
from typing import Any, Self

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, listing
from bayesbandits.inference.draws import CHAINS
from bayesbandits.inference.particles.mixing import ThetaMixer, disagreement, mixing_doubt
from bayesbandits.inference.particles.prior import (
    forward_points,
    is_vast,
    refuse_improper,
    tame_points,
)
from bayesbandits.inference.particles.proposal import MOST_COORDINATES
from bayesbandits.inference.particles.redrawing import Unfit, redraw, with_far_draws
from bayesbandits.inference.particles.shifting import Moments, placement, shift
from bayesbandits.inference.particles.target import Cloud, Posterior
from bayesbandits.inference.weights import effective_size, largest_rise, relative, resample
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.kernels.reference import WIDER, Reference
from bayesbandits.progress import report

# Renew the points once their effective sample size falls to this share of that of fresh points.
LOW_ESS_SHARE = 0.5
_ESS_SHARE_AFTER_A_SHIFT = 0.56
# One tempering step may lower the effective sample size to this share. A larger step is split.
_LOWEST_ESS_SHARE = 0.3
_FEW_STEPS, _MOST_STEPS = 6, 2000
_MANY_MOVES = 3
# The correlation with their starts that particles may keep: first if the populations disagree, and
# second after many stages of moves.
_MEMORY_IF_DISAGREEING, _MEMORY_AFTER_MANY = 0.08, 0.25

type Weighted = tuple[Array, Array]  # points, and their log weights by population


class Stranded(Exception):
    """A population found no θ that makes all the data possible."""


class Sampler(Stateful):
    """Keeps a weighted sample with an effective sample size of about `size`.

    If `redraws` is true, it renews the points by drawing from a proposal, which takes one pass over
    the rows. When no proposal fits, it resamples the points and moves them by MCMC, until its owner
    sets `redraws` again. Moved points come in `CHAINS` populations, which never share a particle.
    """

    learned = ("size", "redraws", "efficiency", "mixer", "doubt", "_placed")

    def __init__(
        self, program: Any, size: int, redraws: bool = False, fewest_moved: int = 0
    ) -> None:
        self._program, self.size, self._fewest_moved = program, size, fewest_moved
        self.redraws, self.efficiency = redraws, 0.7
        self.mixer, self.doubt = ThetaMixer(program), ""
        self._has_renewed, self._moves_made = False, 0
        self._placed: Moments | None = None  # the points' moments after their last move
        self.rng: np.random.Generator

    def working_copy(self, rng: np.random.Generator) -> Self:
        """Return a sampler for one update's work, which leaves this one as it was."""
        new = copy(self)
        new.mixer, new.rng = self.mixer.copy(), rng
        new._has_renewed, new._moves_made = False, 0
        return new

    @property
    def n_moved(self) -> int:
        """The number of points under MCMC, rounded up so each population has two equal halves."""
        return -(-max(self.size, self._fewest_moved) // (2 * CHAINS)) * 2 * CHAINS

    @property
    def _fresh(self) -> int:
        return self.size if self.redraws else self.n_moved

    def has_low_ess(self, weights: Array) -> bool:
        return not effective_size(weights) >= LOW_ESS_SHARE * self._fresh

    @property
    def came_far(self) -> bool:
        """Whether this update has moved the points many times, so that they may lag the target."""
        return self._moves_made >= _MANY_MOVES

    def temper(self, points: Array, extra: Array, log_weights: Array, path: Posterior) -> Weighted:
        """Raise the path's power from 0 to 1, and return the points and their log weights.

        `extra` is the path's tempered term at `points`. The final effective sample size may be low.
        """
        power = 0.0
        for stage in range(_MOST_STEPS):
            if stage == _FEW_STEPS:
                self.mixer.escalate()  # a long way, on which moves without a gradient fall behind
            extra = extra.reshape(log_weights.shape)
            rise = extra - extra.max(1, keepdims=True)
            final = log_weights + (1 - power) * rise
            weights = relative(final)
            if effective_size(weights) >= _LOWEST_ESS_SHARE * self._fresh:
                if not (is_possible(extra) & (weights > 0)).any(1).all():
                    raise Stranded
                return points, final
            kept = min(LOW_ESS_SHARE * self._fresh, 0.9 * effective_size(relative(log_weights)))
            step = largest_rise(log_weights, rise, 1 - power, kept)
            power += step
            report("Learning the rows", power**0.25)  # early stages are the shortest
            reached = points, log_weights + step * rise, path.at(power)
            shifted = self.shifted(*reached)
            self._moves_made += bool(shifted)
            cloud, log_weights = shifted or self._renew(*reached)
            points, extra = cloud.points, cloud.extra
        raise Stranded

    @np.errstate(all="ignore")
    def shifted(
        self, points: Array, log_weights: Array, target: Posterior
    ) -> tuple[Cloud, Array] | None:
        """Move the points toward `target` by an affine map, and return them with new log weights.

        Return None if `shift` finds the result too poor, if a parameter is discrete, if the points
        lie in several modes, or if they were not last renewed by MCMC.
        """
        if self._placed is None:
            return None
        least = _ESS_SHARE_AFTER_A_SHIFT * self._fresh
        try:
            found = shift(points, log_weights, self._placed, target, least)
        except np.linalg.LinAlgError:
            return None
        if found is None:
            return None
        cloud, log_weights, self._placed = found
        return cloud, log_weights

    def renew(self, points: Array, log_weights: Array, target: Posterior) -> tuple[Cloud, Array]:
        """Replace the points by fresh ones, for decisions to use."""
        came_far = self.came_far
        cloud, log_weights = self._renew(points, log_weights, target)
        if self.redraws:
            return cloud, log_weights
        if came_far:
            # Moves lag where a funnel narrows. Weights from the model's own logp do not.
            self._moves_made = 0
            with suppress(Unfit):
                return self._redraw(cloud.points, log_weights, target)
            cloud, _ = self.mixer.refine(cloud, target, self.rng, _MEMORY_AFTER_MANY)
        if disagreement(cloud.points).any():
            cloud, _ = self.mixer.mix(cloud, target, self.rng, _MEMORY_IF_DISAGREEING)
            self.doubt = self.doubt or mixing_doubt(self.mixer.names, cloud.points)
        if can_propose(self._program):
            with suppress(np.linalg.LinAlgError):
                return with_far_draws(cloud, target, CHAINS, self.rng)
        return cloud, log_weights

    def _renew(self, points: Array, log_weights: Array, target: Posterior) -> tuple[Cloud, Array]:
        if not self._has_renewed:  # a doubt lasts as long as the points that raised it
            self._has_renewed, self.doubt = True, ""
        if self.redraws:
            with suppress(Unfit):
                return self._redraw(points, log_weights, target)
            self.redraws = False
        self._moves_made += 1
        return self._move(points, log_weights, target), np.zeros((CHAINS, self.n_moved // CHAINS))

    def _redraw(self, points: Array, log_weights: Array, target: Posterior) -> tuple[Cloud, Array]:
        if not can_propose(self._program):
            raise Unfit
        pooled = log_weights - np.logaddexp.reduce(log_weights, 1, keepdims=True)
        found = redraw(points, pooled, target, self.size, self.efficiency, self.rng)
        self.efficiency, self._placed = found[2], None
        return found[:2]

    def _move(self, points: Array, log_weights: Array, target: Posterior) -> Cloud:
        survivors = points.take(resample(log_weights, self.n_moved, self.rng), axis=1)
        cloud, memory = self.mixer.mix(target.evaluate(survivors), target, self.rng)
        # Copies of one point have no spread to measure a correlation by.
        is_frozen = np.ptp(cloud.points, 1) <= 1e-13 * abs(cloud.points[:, 0])
        memory = np.where(is_frozen & ~self._program.space.discrete, 1.0, memory)
        self.doubt = self.doubt or mixing_doubt(self.mixer.names, memory=memory)
        self._placed = None if self._program.space.discrete.any() else placement(cloud, target)
        return cloud

    def prior(self) -> Weighted:
        """Return equally weighted points from the prior that the model's logp defines."""
        program = self._program
        points, pilot = forward_points(program, self.n_moved, self.rng)
        path = Posterior(program, opening=True)
        if points is None:
            refuse_improper(program, pilot)
            reference = Reference(program.space, pilot)
            points, path = (
                reference.draw(self.n_moved, self.rng),
                Posterior(program).from_prior(reference),
            )
        elif not program.graph.potentials:
            return self._equally_weighted(points)
        try:
            return self._equally_weighted(self._move(*self._from(points, path), path).points)
        except Stranded:
            raise ModelError(
                "no value of θ with a positive prior density was found. Check the priors' "
                "parameters, and any Potential or transform that restricts them."
            ) from None

    def afresh(self, target: Posterior) -> Weighted:
        """Return new weighted points from `target`, by tempering in all its rows from the prior.

        It starts from a reference instead if the prior's draws are too far apart to compute with,
        or if tempering from them finds no θ that makes the rows possible.
        """
        points, _ = self.prior()
        if is_vast(points):
            # The way from arbitrary points is long and rough. It only shows where to start again.
            doubt, tame = self.doubt, tame_points(self._program, self.n_moved, self.rng)
            pilot = self._move(*self._around(tame, 1.0, target), target).points
            self.doubt = doubt
            return self._around(pilot, 1.0, target)
        with suppress(Stranded):
            return self._from(points, target.from_prior())
        return self._around(points, WIDER, target)

    def _around(self, pilot: Array, widen: float, target: Posterior) -> Weighted:
        reference = Reference(self._program.space, pilot, widen)
        try:
            return self._from(reference.draw(self.n_moved, self.rng), target.from_prior(reference))
        except Stranded:
            names = listing(term.outcome for term in target.old)
            raise ValueError(
                f"no value of θ was found that can explain this {names} along with the other "
                "data. Check the values, or use a likelihood with wider support."
            ) from None

    def _from(self, points: Array, path: Posterior) -> Weighted:
        return self.temper(
            points, path.evaluate(points).extra, self._equally_weighted(points)[1], path
        )

    def _equally_weighted(self, points: Array) -> Weighted:
        return points, np.zeros(points.shape[1]).reshape(1 if self.redraws else CHAINS, -1)


def can_propose(program: Any) -> bool:
    return program.space.size <= MOST_COORDINATES and not program.space.discrete.any()


def prior_points(program: Any, size: int, rng: np.random.Generator) -> Array:
    points, _ = Sampler(program, size, fewest_moved=256).working_copy(rng).prior()
    return points[:, np.linspace(0, points.shape[1], size, endpoint=False, dtype=int)]
