"""A pool of posterior draws for computing propensities, which is reused for many rounds.

Fresh draws need a matrix factorisation for each value of the hyperparameters. So a new row only
reweights the pooled draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesbandits.data.batch import as_columns
from bayesbandits.data.types import Array, Row, Theta
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.weights import effective_size, relative
from bayesbandits.model.kernels.likelihood import finite, is_possible
from bayesbandits.model.program import Program

# A pool starts with this many times the draws that are asked for. Its effective sample size may
# then fall by the same factor.
SPARE = 2
# An arm that is best at none of the draws is never played, so a pool serves only this many
# decisions. It is also dropped once this many rows are waiting to reweight it.
_LIFE = 256


@dataclass(frozen=True)
class Pool:
    theta: Theta
    log_weights: Array
    size: int  # the number of draws that was asked for
    least: float  # the effective sample size that it must keep
    rows: tuple[tuple[str, Row, float], ...] = ()  # new rows, not yet in the weights
    uses: int = 0

    @classmethod
    def of(cls, draw: Callable[[int], ThetaDraws], size: int) -> Self:
        draws = draw(SPARE * size)
        return cls(
            draws.theta, np.log(draws.weights), size, effective_size(draws.weights[None]) / SPARE
        )

    def plus(self, outcome: str, row: Row, weight: float) -> Self | None:
        rows = (*self.rows, (outcome, row, weight))
        return replace(self, rows=rows) if len(rows) < _LIFE else None

    @np.errstate(all="ignore")
    def used(self, program: Program, size: int) -> Self | None:
        """Return the pool reweighted by new rows, for one more decision.

        Return None if it was made for another `size`, has been used too often, or would have too
        low an effective sample size.
        """
        if size != self.size or self.uses >= _LIFE:
            return None
        log_weights = self.log_weights
        for outcome, row, weight in self.rows:
            logp = program.likelihoods[outcome].by_row(self.theta, as_columns(row), 1)
            log_weights = log_weights + weight * finite(logp.ravel())
        is_sound = is_possible(log_weights.max())
        if not (is_sound and effective_size(relative(log_weights)[None]) >= self.least):
            return None
        return replace(self, log_weights=log_weights, rows=(), uses=self.uses + 1)

    def draws(self, program: Program) -> ThetaDraws:
        return ThetaDraws(program, self.theta, relative(self.log_weights))
