"""The A/B test."""

from dataclasses import dataclass
from math import ceil, log
from typing import Any, Self

import numpy as np

from bayesbandits.data.types import Array, Label
from bayesbandits.errors import require_count, require_positive
from bayesbandits.policies.base import IndexPolicy
from bayesbandits.policies.situation import Situation


@dataclass(kw_only=True)
class ExploreThenCommit(IndexPolicy):
    """Play each arm a fixed number of times, then always play the arm that did best.

    While those outcomes are pending, the arms go on taking turns.

    Parameters
    ----------
    pulls : int
        The plays for each arm.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.ExploreThenCommit(pulls=5), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0, 1], "n": [5, 5]}, count="n")
    >>> bandit.select().arm
    'B'
    """

    pulls: int

    def __post_init__(self) -> None:
        require_count("pulls", self.pulls)
        self._explored: dict[Label, tuple[float, float]] = {}
        self._committed = False

    @classmethod
    def tuned(cls, *, gap: float, horizon: int, sigma: float = 1.0) -> Self:
        """Choose the plays that minimise the regret bound for two arms.

        Parameters
        ----------
        gap : float
            The difference between the two arms' mean rewards.
        horizon : int
        sigma : float, default 1
            The noise's sub-Gaussian scale.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bb.ExploreThenCommit.tuned(gap=0.5, horizon=1000)
        ExploreThenCommit(pulls=67)
        """
        require_positive("gap", gap)
        require_positive("sigma", sigma)
        require_count("horizon", horizon)
        signal = (gap / sigma) ** 2 / 4
        return cls(pulls=max(1, ceil(log(horizon * signal) / signal)))

    def observe(self, arm: Label, score: float, row: dict[str, Any], count: float) -> None:
        seen, total = self._explored.get(arm, (0, 0.0))
        if seen < self.pulls or not self._committed:
            self._explored[arm] = (seen + count, total + count * score)

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        if (situation.pulls < self.pulls).any():
            return -(situation.pulls + situation.pending)
        return np.array(
            [total / seen for seen, total in map(self._explored.__getitem__, situation.labels)]
        )

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        self._committed |= bool((situation.pulls >= self.pulls).all())
        return super().choose(situation, rng)
