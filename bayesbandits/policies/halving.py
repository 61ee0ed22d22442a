"""Successive halving (Karnin, Koren and Somekh, 2013)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import Unsuitable, require_count
from bayesbandits.policies.base import IndexPolicy, Sequential, require_every_arm
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


@dataclass(kw_only=True)
class SuccessiveHalving(Sequential, IndexPolicy):
    """Seek the best arm on a budget: play the arms equally, drop the worse half, and repeat.

    Each of the ceil(log2 K) stages judges by its own outcomes, and ties favour the earlier arm.
    While outcomes are pending, the survivors go on taking turns. Once one arm is left,
    `Bandit.verdict` says to stop, and that arm is played for ever. After `Bandit.retire` or
    `Bandit.add_arms`, the stages start again among the arms on offer, and reuse their outcomes.

    A stage uses the first outcomes to arrive. Under an `Expiry` the first to arrive would be the
    successes, so the policy is then given the outcomes in the order of their decisions.

    Parameters
    ----------
    budget : int
        The most outcomes that the policy may use, over all arms and stages.

    Notes
    -----
    The policy refuses `available=`, forgetting, and rows that stand for several outcomes. When it
    is rebuilt from the history, as by `Bandit.correct`, it takes the outcomes in the order of their
    decisions, so different arms may survive. A retired arm's outcomes do not count toward the
    budget.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit([1, 2, 3, 4], bb.SuccessiveHalving(budget=40), seed=0)
    >>> while not (verdict := bandit.verdict()).stop:
    ...     bandit.update(decision := bandit.select(), decision.arm)
    >>> verdict.arm, bandit.summary()["pulls"].tolist()
    (4, [5, 5, 15, 15])
    """

    _from_model = ("_stage",)
    budget: int

    def __post_init__(self) -> None:
        require_count("budget", self.budget)
        self._scores: dict[Label, list[float]] = {}

    def _bind(self, model: Model, sign: int) -> None:
        least = ceil(log2(len(model.arms))) * len(model.arms)
        if self.budget < least:
            raise Unsuitable(f"{len(model.arms)} arms need a budget of at least {least}")
        # The arms last on offer, the survivors' positions, and how many outcomes each has used.
        self._stage: tuple[Sequence[Label], list[int], int] = (), [], 0

    def observe(self, arm: Label, score: float, row: Row, count: float) -> None:
        scores = self._scores.setdefault(arm, [])
        if len(scores) < self.budget:
            scores.append(score)

    def _total(self, situation: Situation, arm: int, start: int, end: int) -> float | None:
        """Return the sum of an arm's scores from `start` to `end`, or None if any is missing."""
        scores = self._scores.get(situation.labels[arm], [])
        return sum(scores[start:end]) if len(scores) >= end else None

    def _survivors(self, situation: Situation) -> list[int]:
        """Finish each stage that has all its outcomes, and return the surviving arms' positions."""
        require_every_arm(self, situation)
        labels = situation.labels
        offered, alive, done = self._stage
        if labels is not offered and labels != offered:
            alive, done = situation.positions.argsort().tolist(), 0
        while len(alive) > 1:
            size = len(alive)
            end = done + self.budget // (size * ceil(log2(len(labels))))
            totals = [self._total(situation, arm, done, end) for arm in alive]
            if None in totals:
                break
            kept = np.sort(np.argsort(-np.array(totals), kind="stable")[: ceil(size / 2)])
            alive, done = [alive[position] for position in kept], end
        self._stage = labels, alive, done
        return alive

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        return _only(self._survivors(situation), -(situation.pulls + situation.pending))

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        alive = self._survivors(situation)
        means = np.where(situation.pulls > 0, situation.means, np.finfo(float).min)
        leader = situation.labels[int(_only(alive, means).argmax())]
        return Verdict(leader, len(alive) == 1, len(alive), 1)


def _only(positions: list[int], values: Array) -> Array:
    """Keep the values at `positions`, and set the rest to -inf."""
    kept = np.full(len(values), -np.inf)
    kept[positions] = values[positions]
    return kept
