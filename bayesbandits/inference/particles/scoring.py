"""Computes one row's log likelihood at every particle.

The work is cached, because particles seldom move and rows often repeat.
"""

from math import log, pi
from typing import Any

import numpy as np

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Row, Theta
from bayesbandits.model.program import Program

_MOST_KEPT = 2**20  # numbers
_FEW_ARMS = 64
_HUGE = 1e30
_LOG_ROOT_TWO_PI = log(2 * pi) / 2


class RowScorer:
    """Returns a row's log likelihood at every particle, with a cache for rows that repeat.

    It caches the whole logp of a discrete row, and a Normal's parameters for each value of its
    inputs.
    """

    def __init__(self, program: Program, theta: Theta) -> None:
        self.theta, self._program = theta, program
        self._keys = program.derive(_keys)
        self._kept: dict[tuple[Any, ...], tuple[Array, ...]] = {}
        self._room = _MOST_KEPT // (3 * len(theta[0]))

    def __call__(self, outcome: str, row: Row) -> Array:
        """Return the row's log likelihood at each particle. The caller must not change it."""
        names = self._keys[outcome]
        if names is None:
            return self._uncached(outcome, row)
        key = (outcome, *[row[name] for name in names])
        parts = self._kept.get(key)
        if parts is None:
            parts = (
                (self._uncached(outcome, row),) if outcome in names else self._normal(outcome, row)
            )
            if len(self._kept) < self._room:
                self._kept[key] = parts
        if len(parts) == 1:
            return parts[0]
        if not parts or not abs(row[outcome]) < _HUGE:
            return self._uncached(outcome, row)
        mean, steepness, peak = parts
        logp = mean - row[outcome]
        logp *= logp
        logp *= steepness
        logp += peak
        return logp

    def _uncached(self, outcome: str, row: Row) -> Array:
        return self._program.likelihoods[outcome].by_row(self.theta, as_columns(row), 1).ravel()

    def _normal(self, outcome: str, row: Row) -> tuple[Array, ...]:
        """Return `_normal_terms`, or () if some particle's parameters are invalid or too large."""
        params = self._program.likelihoods[outcome].params.batch(self.theta, as_columns(row), 1)
        mean, sd = (param.ravel() for param in params)
        sound = abs(mean).max() < _HUGE and sd.min() > 1 / _HUGE and sd.max() < _HUGE
        return _normal_terms(mean, sd) if sound else ()


def _keys(program: Program) -> dict[str, list[str] | None]:
    """List the columns that key each outcome's cache, or give None if rows will seldom repeat."""
    fields, arms = program.schema.fields, program.arms
    keys: dict[str, list[str] | None] = {}
    for batch in program.probe_batches():
        outcome = batch.outcome
        names = list(program.likelihoods[outcome].dtypes)
        inputs = [name for name in names if name != outcome]
        if any(fields[name].shape for name in names):
            keys[outcome] = None
        elif all(fields[name].whole or name in arms.fixed for name in names):
            keys[outcome] = names
        else:
            few = len(arms) <= _FEW_ARMS and arms.fixed.keys() >= set(inputs)
            keys[outcome] = inputs if few and _is_plain_normal(program, batch) else None
    return keys


@np.errstate(all="ignore")
def _is_plain_normal(program: Program, batch: Batch) -> bool:
    likelihood = program.likelihoods[batch.outcome]
    if likelihood.family != "Normal" or not likelihood.quadratic:
        return False
    probe = program.probe_theta, batch.columns, len(batch)
    mean, steepness, peak = _normal_terms(*likelihood.params.batch(*probe))
    ours = peak + steepness * (mean - batch.columns[batch.outcome]) ** 2
    return np.allclose(ours, likelihood.by_row(*probe), 1e-7, 1e-7)


def _normal_terms(mean: Array, sd: Array) -> tuple[Array, Array, Array]:
    """Return the terms of logp = peak + steepness × (y - mean)², as mean, steepness and peak."""
    mean, sd = mean.astype(float), sd.astype(float)
    return mean, -0.5 / sd**2, -np.log(sd) - _LOG_ROOT_TWO_PI
