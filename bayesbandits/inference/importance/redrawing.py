"""Replaces weighted particles by fresh draws from a proposal that is fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array
from bayesbandits.inference.evidence import merge
from bayesbandits.inference.particles.proposal import Proposal
from bayesbandits.inference.particles.target import Target
from bayesbandits.inference.weights import effective_share, largest_rise, relative
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program

# Draw again once the effective size falls to this share of what fresh draws had.
KEPT = 0.45
# Fresh draws must have this effective share. They are drawn again, a few times, until they do.
_LEAST_EFFICIENCY, _ENOUGH, _TRIES = 0.1, 0.2, 4
# No weight counts for more than this many mean weights (Ionides, 2008).
_HEAVIEST, _MOST_CUT = 50, 0.15
_MOST_STEPS = 300
# The effective size that fresh draws aim for, at least, and for each coordinate.
_WANTED, _FOR_EACH = 1400, 80
# With few rows, draws are cheap and the tails are long, so there are twice as many.
_FEW_ROWS = 100


class Unfit(Exception):
    """No proposal follows the posterior well enough."""


@dataclass
class Redrawing:
    """One update's work, on a pool of weighted points."""

    program: Program
    rng: np.random.Generator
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
            extra = np.asarray(target.likelihood(self.program.space.theta(self.points), target.new))
            share = min(KEPT * self.efficiency, 0.9 * _share(self.log_weights))
            rise = largest_rise(self.log_weights, extra - extra.max(), 1 - power, 0.8 * share)
            if not is_possible(extra).any() or not rise > 0:
                break
            self.log_weights = self.log_weights + rise * (extra - extra.max())
            power = 1.0 if rise == 1 - power else power + rise
            if power < 1 or _share(self.log_weights) < KEPT * self.efficiency:
                self.redraw(target.at(power))
            if power == 1:
                return
        raise Unfit

    @np.errstate(all="ignore")
    def redraw(self, target: Target) -> None:
        for _ in range(_TRIES):
            try:
                proposals = self._proposals()
            except np.linalg.LinAlgError:
                break
            size = pool_size(len(self.points), min(self.efficiency, 0.7))
            size *= 2 if sum(map(len, [*target.old, *target.new])) < _FEW_ROWS else 1
            points = np.hstack([each.draw(size // len(proposals), self.rng) for each in proposals])
            points = self.rng.permutation(points, axis=1)
            log_proposal = np.logaddexp.reduce([each.logp(points) for each in proposals])
            cloud = target.evaluate(points)
            logs = cloud.base + target.power * cloud.extra - log_proposal
            if not is_possible(logs).any():
                break
            weights = relative(logs)
            kept = weights.clip(max=_HEAVIEST * weights.mean())
            self.points, self.log_weights = points, np.log(kept / kept.max())
            self.efficiency, cut = effective_share(kept[None]), 1 - kept.sum() / weights.sum()
            if self.efficiency >= _ENOUGH and cut <= _MOST_CUT:
                return
            if self.efficiency * size < 4 * len(points):
                break
        else:
            if self.efficiency >= _LEAST_EFFICIENCY and cut <= _MOST_CUT:
                return
        raise Unfit

    def _proposals(self) -> list[Proposal]:
        """A funnel is followed only if its neck comes first, so both ways round are tried."""
        weights, order = relative(self.log_weights), self.rng.permutation(len(self.points))
        kept = weights > 1e-3 * weights.mean()
        return [
            Proposal.fit(self.points[:, kept], weights[kept], way) for way in (order, order[::-1])
        ]


def pool_size(coordinates: int, efficiency: float) -> int:
    """Return how many points to draw, if they are as efficient as the last were."""
    return 128 * ceil(max(_WANTED, _FOR_EACH * coordinates) / max(efficiency, 0.33) / 128)


def _share(log_weights: Array) -> float:
    return effective_share(relative(log_weights[None]))
