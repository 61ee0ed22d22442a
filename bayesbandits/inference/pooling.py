"""Corrects the weights of unsettled decisions, where the model pools the arms.

`censoring.py` weighs each arm's decisions alone. But a wrong guess at a shared law of the wait
moves every arm's rate the same way. A model whose arms share parameters would average that error
out as if it were noise, and become too sure.

A decision is *unsettled* while its success may yet come. An arm's *rate* is its chance of success,
and a *law* is a distribution of the wait.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import logit

from bayesbandits.data.types import Array
from bayesbandits.inference.waits import Rates

_MOST_ARMS = 200  # the work is cubic, so only the busiest arms are used
_CLEAR_CORRELATION = 0.25  # a smaller one may be Monte Carlo error
_LEAST_KEPT = 0.01


@dataclass(frozen=True)
class Pooling:
    """How the log odds of some arms' rates are correlated, before the unsettled decisions."""

    arms: Array
    correlations: Array
    repeats: Array  # for every arm, how many arms in effect have the same prior

    @classmethod
    def find(cls, rates: Array, weights: Array, sizes: Array) -> Self | None:
        """Estimate the correlations from weighted draws, or return None if none is clear.

        `rates` has shape (draws, arms), and `sizes` counts each arm's decisions that are unsettled
        and have no success so far.
        """
        arms = np.argsort(-sizes)[: min(_MOST_ARMS, np.count_nonzero(sizes))]
        gaps = logit(rates[:, arms])
        gaps -= weights @ gaps
        gaps *= np.sqrt(weights[:, None] / (weights @ gaps**2 + 1e-12))
        correlations = gaps.T @ gaps
        correlations *= abs(correlations) > _CLEAR_CORRELATION
        np.fill_diagonal(correlations, 1)
        if np.count_nonzero(correlations) == len(arms):
            return None
        repeats = np.ones(len(sizes))
        repeats[arms] = (correlations**2).sum(1)
        values, vectors = np.linalg.eigh(correlations)  # the zeros may have made it indefinite
        return cls(arms, (vectors * values.clip(0)) @ vectors.T, repeats)

    def share_to_keep(self, rates: Rates, prior: Array, weights: Array) -> float:
        """Return the factor on the arms' `weights` that gives their rates the right variance.

        `weights` is the total weight of each arm's unsettled decisions, and `prior` is a + b of its
        Beta prior, so both count trials. The log odds are treated as Gaussian, and each arm's
        precisions are measured as multiples of its prior precision.
        """
        mean, within, between, prior, weights = (
            part[self.arms] for part in (rates.mean, rates.within, rates.between, prior, weights)
        )
        of_a_trial = mean * (1 - mean)
        precisions = (of_a_trial / within.clip(1e-300) - 1 - prior).clip(weights, 1e12) / prior
        given_the_law = self._covariance(precisions)
        # An error of one sd in the law moves each arm alone this far, and pooling spreads that.
        shifts = np.sqrt(between * prior / of_a_trial)
        wanted = given_the_law.diagonal() + (given_the_law @ ((1 + precisions) * shifts)) ** 2

        def excess(kept: float) -> float:
            return float(np.mean(self._covariance(kept * weights / prior).diagonal() / wanted) - 1)

        if not excess(1.0) < 0:
            return 1.0
        return brentq(excess, _LEAST_KEPT, 1, rtol=0.01) if excess(_LEAST_KEPT) > 0 else _LEAST_KEPT

    def _covariance(self, precisions: Array) -> Array:
        """Return the log odds' covariance, after evidence of these precisions on each arm."""
        identity = np.eye(len(precisions))
        return np.linalg.solve(identity + self.correlations * precisions, self.correlations)
