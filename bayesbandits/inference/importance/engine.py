"""The `importance` engine: smc that draws its particles afresh, while that works.

It draws a few thousand particles whenever the weights have thinned by half, from Student-t
densities that bend and widen along the posterior, and caps the largest weights. A proposal fails if
fewer than a tenth of its draws count.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy, deepcopy
from math import inf
from typing import ClassVar, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.evidence import Evidence, merge
from bayesbandits.inference.importance.redrawing import KEPT, Redrawing, Unfit, pool_size
from bayesbandits.inference.particles.engine import POPULATIONS, SMCEngine
from bayesbandits.inference.particles.target import Target
from bayesbandits.inference.settings import SMC
from bayesbandits.model.program import Program

_MOST_PARAMETERS = 40
# A proposal that only just serves soon fails, and smc must then start again from the prior.
_TO_TAKE_OVER = 0.15


class ImportanceEngine(SMCEngine):
    """Moving particles takes dozens of passes over the rows, and drawing new ones takes one.

    If no proposal fits, smc starts from the prior, and drawing is tried again at each doubling of
    the rows. Looks always move the particles on the exact posterior.
    """

    name = "importance"
    learned: ClassVar[tuple[str, ...]] = (*SMCEngine.learned, "_count", "_efficiency", "_next_try")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        space = program.space
        if space.discrete.any():
            raise Unsuitable(
                f"{listing(dict.fromkeys(space.names[space.discrete].tolist()))} is discrete"
            )
        if space.size > _MOST_PARAMETERS:
            raise Unsuitable(f"the model has over {_MOST_PARAMETERS} parameters")
        super().__init__(program, rng, SMC(particles=pool_size(space.size, 0)))
        # Of the pool when it was drawn. It is 0 while smc moves the particles.
        self._efficiency, self._next_try = 1.0, 0.0

    def _is_thin(self, weights: Array) -> bool:
        if not self._efficiency:
            return super()._is_thin(weights)
        # The populations come from one proposal, so they are judged together.
        sums, squares = np.add.reduce(weights, 1).tolist(), np.vecdot(weights, weights).tolist()
        spread = sum(q / (s * s) if s > 1e-100 else inf for s, q in zip(sums, squares, strict=True))
        return not POPULATIONS**2 / spread >= KEPT * self._efficiency * weights.size

    def fit(self, batches: Sequence[Batch]) -> Self:
        program, old = self._program, self._evidence.batches()
        whole = merge(program, [*old, *batches])
        rows = sum(batch.weights.sum() for batch in whole)
        if rows >= self._next_try:
            with suppress(Unfit):
                return self._redrawn(old, batches, whole, rows)
        if self._efficiency:
            self._refuse_impossible(batches)
            fitted = copy(self)
            SMCEngine.__init__(fitted, program, deepcopy(self._rng), SMC())
            fitted = SMCEngine.fit(fitted, whole)
        else:
            fitted = super().fit(batches)
        if rows >= self._next_try:
            fitted._efficiency, fitted._next_try = 0.0, 2 * rows
        return fitted

    def _redrawn(
        self, old: Sequence[Batch], new: Sequence[Batch], whole: Sequence[Batch], rows: float
    ) -> Self:
        weights = self._weights / self._weights.sum(1, keepdims=True)
        with np.errstate(divide="ignore"):
            pool = self._points, np.log(weights).ravel(), self._efficiency
        work = Redrawing(self._program, deepcopy(self._rng), *pool)
        if not self._efficiency:
            work.redraw(Target(self._program, old))
            if work.efficiency < _TO_TAKE_OVER:
                raise Unfit
        work.learn(old, new)
        if old and rows >= 1.25 * self._rows_at_start and self._drifted(work.points):
            raise Unfit
        fitted = copy(self)
        fitted._rng, fitted._efficiency = work.rng, work.efficiency
        fitted._count = len(work.log_weights)
        fitted._evidence = Evidence(self._program, whole)
        fitted._place(work.points, work.log_weights.reshape(POPULATIONS, -1))
        fitted._expect(rows, afresh=not old)
        return fitted
