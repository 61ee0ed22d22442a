"""Replaces weighted particles by fresh draws from a proposal that is fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.evidence import merge
from bayesbandits.inference.importance.proposal import Proposal
from bayesbandits.inference.particles.target import Target
from bayesbandits.inference.weights import effective_share, largest_rise, relative
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program

# Draw again once the effective size falls to this share of what fresh draws had.
KEPT = 0.45
# Fresh draws must have this effective share. They are drawn again, a few times, until they do.
_LEAST_EFFICIENCY, _ENOUGH, _TRIES = 0.1, 0.2, 4
# No weight counts for more than this many mean weights (Ionides, 2008).
_HEAVIEST, _MOST_CUT = 20, 0.15
_MOST_STEPS = 300
# The heaviest draws' likelihoods are always worked out in full, and must be foreseen this well.
_CHECKED, _TOLERANCE = 128, 0.08


class Unfit(Exception):
    """No proposal follows the posterior well enough."""


@dataclass
class Redrawing:
    """One update's work, on a pool of weighted points."""

    program: Program
    rng: np.random.Generator
    size: int
    points: Array
    log_weights: Array
    efficiency: float  # the pool's effective share when it was drawn

    @np.errstate(all="ignore")
    def learn(self, old: Sequence[Batch], new: Sequence[Batch]) -> None:
        """Take in new rows in doubling parts, so that most steps read few of them."""
        for batch in new:
            order, start = self.rng.permutation(len(batch)), 0
            while start < len(batch):
                stop = start + max(4, sum(map(len, old)))
                part = batch.take(order[start:stop])
                self._temper(Target(self.program, old, [part]))
                old, start = merge(self.program, [*old, part]), stop

    def _temper(self, target: Target) -> None:
        power = 0.0
        for _ in range(_MOST_STEPS):
            theta = self.program.space.theta(self.points)
            extra = self._likelihood(theta, target.new, self.log_weights)
            share = min(KEPT * self.efficiency, 0.9 * _share(self.log_weights))
            rise = largest_rise(self.log_weights, extra - extra.max(), 1 - power, 0.8 * share)
            if not is_possible(extra).any() or not rise > 0:
                break
            self.log_weights = self.log_weights + rise * (extra - extra.max())
            power = 1.0 if rise == 1 - power else power + rise
            if power < 1 or _share(self.log_weights) < KEPT * self.efficiency:
                self.redraw(target.at(power).weighted)
            if power == 1:
                return
        raise Unfit

    @np.errstate(all="ignore")
    def redraw(self, batches: Sequence[Batch]) -> None:
        for _ in range(_TRIES):
            try:
                proposal = Proposal.fit(self.points, relative(self.log_weights), self.rng)
            except np.linalg.LinAlgError:
                break
            points, log_proposal = proposal.draw(self.size, self.rng)
            theta, log_prior, potential = self.program.space.unpack(points)
            if not (allowed := np.isfinite(log_prior + potential)).any():
                break
            logs = np.where(allowed, log_prior + potential - log_proposal, -np.inf)
            logs += self._likelihood(theta, batches, logs, are_old=True)
            if not is_possible(logs.max()):
                break
            weights = relative(logs)
            kept = weights.clip(max=_HEAVIEST * weights.mean())
            self.points, self.log_weights = points, np.log(kept / kept.max())
            self.efficiency, cut = effective_share(kept[None]), 1 - kept.sum() / weights.sum()
            if self.efficiency >= _ENOUGH and cut <= _MOST_CUT:
                return
            if self.efficiency * self.size < 4 * len(points):
                break
        else:
            if self.efficiency >= _LEAST_EFFICIENCY and cut <= _MOST_CUT:
                return
        raise Unfit

    def _likelihood(
        self, theta: Theta, batches: Sequence[Batch], logs: Array, are_old: bool = False
    ) -> Array:
        """Return the rows' log likelihood. `logs` is the rest of each draw's log weight.

        A smooth model's rows are so alike that the total is nearly a linear function of a few of
        them. That function is fitted at some draws, and checked at those that matter most.
        """
        target, size = Target(self.program), len(logs)
        few = (len(self.points) + 1) * (len(self.points) + 2) + 16

        def exactly(draws: Array | slice) -> Array:
            return np.asarray(target.likelihood([values[draws] for values in theta], batches))

        if sum(map(len, batches)) > 2 * few and size > 6 * few:
            basis, known = self._some_rows(theta, batches, few), exactly(slice(3 * few))
            foreseen = _regressed(basis, known, len(self.points))
            heavy = np.nan_to_num(-logs - foreseen * are_old, nan=np.inf).argsort()[:_CHECKED]
            errors = (right := exactly(heavy)) - foreseen[heavy]
            if np.isfinite(foreseen).all() and np.quantile(abs(errors), 0.9) < _TOLERANCE:
                foreseen[heavy] = right
                return foreseen
        return exactly(slice(None)) + np.zeros(size)

    def _some_rows(self, theta: Theta, batches: Sequence[Batch], few: int) -> Array:
        """Return some rows' log likelihoods, by draw and row."""
        parts = []
        for batch in batches:
            rows = batch.take(self.rng.permutation(len(batch))[: few // len(batches)])
            likelihood = self.program.likelihoods[batch.outcome]
            parts += [logp for logp, _ in likelihood.blocks(theta, rows)]
        return np.hstack(parts)


def _share(log_weights: Array) -> float:
    return effective_share(relative(log_weights[None]))


def _regressed(basis: Array, known: Array, coordinates: int) -> Array:
    """Fit `known` to the first draws of `basis`, and return the fit at all of them."""
    # Draws far out in the tails must not decide the fit.
    weights = 1 / (1 + (known.max() - known) / coordinates) ** 4
    middle, level = np.average(basis[: len(known)], 0, weights), np.average(known, 0, weights)
    gram = (weighted := (first := basis[: len(known)] - middle).T * weights) @ first
    gram.flat[:: len(gram) + 1] *= 1 + 1e-11
    slopes = dposv(gram + 1e-30 * np.eye(len(gram)), weighted @ (known - level))[1]
    return basis @ slopes + (level - middle @ slopes)
