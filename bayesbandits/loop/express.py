"""The commonest round, with all that it needs looked up beforehand.

It makes the same choices and the same history as the general way, with fewer calls. Whatever is out
of the ordinary, it leaves untouched for the general way.
"""

from time import time
from typing import Any, Self

import numpy as np

from bayesbandits.data.fields import PLAIN_NUMBERS
from bayesbandits.data.types import Row
from bayesbandits.loop.decision import Decision
from bayesbandits.loop.record import Record
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.thompson import ThompsonSampling

_NOTHING: tuple[object, int, Row] = object(), 0, {}


class Express:
    """Thompson sampling over all the arms, where a number reports the latest decision's outcome."""

    def __init__(self, record: Record, policy: ThompsonSampling) -> None:
        agent = record.beliefs.agent
        schema, arms = agent.model.schema, agent.model.arms
        self._history, self._beliefs, self._engine = (
            record.history,
            record.beliefs,
            agent.posterior,
        )
        self._arms, self._rng, self._sign, self._scale = arms, agent.rng, agent.sign, policy.scale
        self._plain = Situation(agent, arms, {})
        self._context = {n: schema.inputs[n] for n in schema.reward_reads if n not in arms.columns}
        self._arrays = [n for n in (*arms.columns, *self._context) if schema.inputs[n].shape]
        self._outcomes = list(schema.outcomes)
        self._outcome = schema.outcomes[self._outcomes[0]]
        self._awaited = _NOTHING

    @classmethod
    def of(cls, record: Record) -> Self | None:
        agent = record.beliefs.agent
        model, policy = agent.model, agent.policy
        if type(policy) is not ThompsonSampling or record.lags or record.rules.needs_chances:
            return None
        if record.arms is not model.arms or model.computes_indices or not model.schema.lone_outcome:
            return None
        known = {*model.arms.columns, *model.schema.reward_reads}
        return cls(record, policy) if model.schema.lone_outcome[1] <= known else None

    def select(self, context: Any) -> Decision | None:
        arms, fields, plain = self._arms, self._context, self._plain
        if context is None and not fields:
            rewards = self._engine.draw_rewards(arms.columns, plain._size, self._scale)
            position = plain.best(rewards if self._sign > 0 else -1.0 * rewards, self._rng)
            inputs = arms.row(position).copy()
        elif type(context) is dict and context.keys() == fields.keys():
            context = {name: fields[name].one(value) for name, value in context.items()}
            scores = Situation(plain._agent, arms, context).draw_scores(self._scale)
            position = plain.best(scores, self._rng)
            inputs = arms.row(position) | context
        else:
            return None
        label, history = arms.labels[position], self._history
        row = history.open(label, inputs, time())
        decision_id = history.ids.issue(row)
        self._awaited, shown = (decision_id, row, inputs), inputs.copy()
        for name in self._arrays:  # which the user could change
            shown[name] = np.array(shown[name])
        return Decision(label, decision_id, shown)

    def update(self, decision_id: Any, outcome: Any) -> bool:
        """Return whether it took the outcome."""
        (awaited, row, known), self._awaited = self._awaited, _NOTHING
        if decision_id is not awaited or type(outcome) not in PLAIN_NUMBERS:
            return False
        value = known[self._outcome.name] = self._outcome.one(outcome)
        self._engine.observe(self._outcomes, known)
        self._beliefs.derived = None
        self._history.fill(row, {self._outcome.name: value})
        return True
