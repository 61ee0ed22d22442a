"""Engines that refit from all the rows, and reweight the last fit's draws in between."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Any, ClassVar, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.particles.mixing import is_differentiable
from bayesbandits.inference.particles.prior import is_vast, tame_points
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.particles.tempering import prior_points
from bayesbandits.inference.particles.weighted import WeightedEngine
from bayesbandits.inference.settings import Schedule
from bayesbandits.inference.weights import effective_size, relative
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program

DRAWS = 4000
# A refit is slow, so the effective sample size may fall to this share of its value at the last
# refit. A small sample must keep a larger share.
_LOW_ESS_SHARE, _SMALL_SAMPLE, _LOW_ESS_SHARE_IF_SMALL = 0.35, 1000, 0.6


def start_points(program: Program, size: int, rng: np.random.Generator) -> Array:
    """Draw starting points for an optimiser: from the prior, or narrower if it is very vague."""
    points = prior_points(program, size, rng)
    return tame_points(program, size, rng) if is_vast(points) else points


def require_smooth(program: Program) -> None:
    discrete = program.space.discrete
    if discrete.any():
        names = dict.fromkeys(program.space.names[discrete].tolist())
        raise Unsuitable(f"{listing(names)} is discrete")
    if not program.derive(is_differentiable):
        raise Unsuitable("the model's logp has no gradient")


class RefitEngine(WeightedEngine):
    """Refits on its schedule, or sooner if new rows make the effective sample size too low."""

    learned: ClassVar[tuple[str, ...]] = (*WeightedEngine.learned, "_theta", "_fitted", "_fresh")

    def __init__(self, program: Program, rng: np.random.Generator, schedule: Schedule) -> None:
        super().__init__(program, rng)
        self._schedule = schedule
        self._refit()

    @abstractmethod
    def _fit_rows(self, batches: Sequence[Batch]) -> tuple[Theta, Array | None]:
        """Fit the rows, and return draws with their log weights, if they have any.

        It runs on a new copy of the engine, so it may set attributes, `doubt` among them.
        """

    def _refit(self) -> None:
        theta, log_weights = self._fit_rows(self.evidence.batches())
        self._hold(theta, (np.zeros(len(theta[0])) if log_weights is None else log_weights)[None])
        self._fitted, self._due = self.seen, self._schedule._next_refit(self.seen)
        self._fresh = effective_size(self._weights)

    def restore(self, state: dict[str, Any]) -> None:
        self._hold(state["_theta"], state["_log_weights"])
        super().restore(state)

    def _has_low_ess(self, weights: Array) -> bool:
        needed = max(
            _LOW_ESS_SHARE * self._fresh, min(_SMALL_SAMPLE, _LOW_ESS_SHARE_IF_SMALL * self._fresh)
        )
        return not effective_size(weights) >= needed

    def fit(self, batches: Sequence[Batch]) -> Self:
        gains = np.asarray(Posterior(self._program).likelihood(self._theta, batches))
        if not is_possible(gains).any():
            self._refuse_impossible(batches)
        new, log_weights = copy(self), self._log_weights + gains
        new.evidence = self.evidence.extended(batches)
        new.seen += sum(batch.weights.sum() for batch in batches)
        is_lost = not is_possible(log_weights).any() or self._has_low_ess(relative(log_weights))
        if is_lost or new.seen >= self._due:
            new._rng = deepcopy(self._rng)
            new._refit()
        else:
            new._hold(self._theta, log_weights - log_weights.max())
        return new
