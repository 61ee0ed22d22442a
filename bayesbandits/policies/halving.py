"""Successive halving (Karnin, Koren and Somekh, 2013)."""

from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import Unsuitable, require_count
from bayesbandits.policies.base import IndexPolicy
from bayesbandits.policies.kinds import Sequential, require_every_arm
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


@dataclass(kw_only=True)
class SuccessiveHalving(Sequential, IndexPolicy):
    """Seek the best arm on a budget: play the arms equally, drop the worse half, and repeat.

    Each of the ceil(log2 K) stages judges by its own outcomes, and ties favour the earlier arm.
    While outcomes are pending, the survivors go on taking turns. Once one arm is left,
    `Bandit.verdict` says to stop, and that arm is played for ever.

    Parameters
    ----------
    budget : int
        The most outcomes that it may use.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit([1, 2, 3, 4], bb.SuccessiveHalving(budget=40), seed=0)
    >>> while not (verdict := bandit.verdict()).stop:
    ...     bandit.update(decision := bandit.select(), decision.arm)
    >>> verdict.arm, bandit.summary()["pulls"].tolist()
    (4, [5, 5, 15, 15])
    """

    budget: int

    def __post_init__(self) -> None:
        require_count("budget", self.budget)
        self._scores: dict[Label, list[float]] = {}

    def _bind(self, model: Model, sign: int) -> None:
        self._survivors, self._done = list(model.arms.labels), 0
        self._stages = ceil(log2(len(model.arms)))
        if self.budget < (least := self._stages * len(model.arms)):
            raise Unsuitable(f"{len(model.arms)} arms need a budget of at least {least}")
        self._halve()

    def observe(self, arm: Label, score: float, row: Row, count: float) -> None:
        if len(self._survivors) > 1:
            self._scores.setdefault(arm, []).append(score)
            self._halve()

    def _halve(self) -> None:
        """End each stage for which every survivor has its outcomes."""
        while (size := len(survivors := self._survivors)) > 1:
            end = self._done + self.budget // (size * self._stages)
            if any(len(self._scores.get(arm, ())) < end for arm in survivors):
                return
            totals = np.array([sum(self._scores[arm][self._done : end]) for arm in survivors])
            kept = np.sort(np.argsort(-totals, kind="stable")[: ceil(size / 2)])
            self._survivors, self._done = [survivors[position] for position in kept], end

    def _among_survivors(self, situation: Situation, values: Array) -> Array:
        require_every_arm(self, situation)
        alive = [situation._arms.positions[arm] for arm in self._survivors]
        indices = np.full(situation._size, -np.inf)
        indices[alive] = values[alive]
        return indices

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self._among_survivors(situation, -(situation.pulls + situation.pending))

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        means = np.where(situation.pulls > 0, situation.means, np.finfo(float).min)
        leader, left = self._among_survivors(situation, means).argmax(), len(self._survivors)
        return Verdict(situation.labels[int(leader)], left == 1, left, 1)
