"""The arms on offer, and the check of a request for one."""

from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.problem import Problem
from bayesbandits.data.arms import Arms
from bayesbandits.data.tables import read_contexts
from bayesbandits.data.types import Row
from bayesbandits.policies.situation import Situation


class Offer:
    """The arms that may be chosen: those of the agent's model, less the retired ones."""

    def __init__(self, agent: Agent, problem: Problem) -> None:
        self.agent, self.problem, self.arms = agent, problem, problem.active(agent.model.arms)
        self._plain: Situation | None = None

    @cached_property
    def shown(self) -> Arms:
        return self.arms.covering()

    def candidates(self, available: Any) -> Arms:
        if available is None:
            return self.arms
        model = self.agent.model
        arms = model.arms.available(available, model.schema)
        for label in self.problem.retired:
            if label in arms.positions:
                raise ValueError(f"arm {label!r} in available is retired")
        return arms

    def situation(self, context: Any, available: Any) -> Situation:
        if available is not None:
            return Situation._checked(self.agent, self.candidates(available), context)
        if context is not None:
            return Situation._checked(self.agent, self.arms, context)
        if self._plain is None:
            self._plain = Situation._checked(self.agent, self.arms, None)
        return self._plain

    def situations(self, contexts: Any, arms: Arms, together: bool = False) -> list[Situation]:
        situations = []
        for row, context in read_contexts(contexts):
            try:
                situations.append(Situation._checked(self.agent, arms, context))
            except ValueError as error:
                raise ValueError(f"in {row} of the contexts, {error}") from None
        if together and not all(_same(s.context, situations[0].context) for s in situations):
            raise ValueError("together=True chooses once for all, so the contexts must be the same")
        return situations


def _same(one: Row, other: Row) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[n], other[n]) for n in one)
