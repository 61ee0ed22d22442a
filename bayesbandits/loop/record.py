"""The record of an experiment, and the beliefs that follow it. Nothing here checks its input."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Label, Row
from bayesbandits.loop.agent import Agent, Report
from bayesbandits.loop.beliefs import Beliefs
from bayesbandits.loop.expiry import Expirer
from bayesbandits.loop.problem import Problem
from bayesbandits.loop.rules import Rules
from bayesbandits.loop.turns import Turns
from bayesbandits.loop.view import View
from bayesbandits.policies.base import Origin, Policy
from bayesbandits.policies.situation import Situation


class Record:
    """Each `enter_` method changes the history at once, and leaves the learning to `settle`."""

    def __init__(
        self, problem: Problem, policy: Policy, inference: Any, seed: Any, rules: Rules
    ) -> None:
        if rules.forgetting:
            policy._check_forgetting()
        rules = replace(rules, propensities=rules.propensities or policy._needs_propensities)
        schema, self.problem, self.rules, self.turns = problem.model.schema, problem, rules, Turns()
        if inference != "auto" and not problem.model.has_posterior:
            raise ValueError(f"inference={inference!r} needs a reward model")
        agent = Agent(problem.model, problem.sign, policy, inference, seed)
        self.beliefs = Beliefs(agent, deepcopy(policy), rules, self.turns)
        self.history = History(schema.fields, schema.outcomes)
        self.expirer = self.admit(problem)
        # Whether the beliefs can fall behind the history between calls.
        self.lags = bool(rules.expiry or rules.forgetting)
        self._offered: tuple[Agent, Problem, Arms, Situation | None] | None = None

    def admit(self, problem: Problem) -> Expirer | None:
        """Refuse a model that the rules do not suit."""
        self.rules.check_floor(len(problem.model.arms) - len(problem.retired))
        return Expirer(self.rules.expiry, problem.model) if self.rules.expiry else None

    def adopt(self, history: History) -> None:
        """Take another history, for which the beliefs are already right, or are outdated."""
        self.history, self.expirer = history, self.admit(self.problem)
        history.fields |= self.problem.model.schema.fields
        if self.expirer:
            self.expirer.skip_settled(history)
        self.lags |= any(flags.used for flags in history.assumed.values())

    def restore(self, history: History) -> None:
        """Take another history, and fit it."""
        self.beliefs.install(self.beliefs.build(history, self.problem), history)
        self.adopt(history)

    @property
    def arms(self) -> Arms:
        """The arms on offer: those that the agent knows, less the retired."""
        agent, kept = self.beliefs.agent, self._offered
        if kept is None or kept[0] is not agent or kept[1] is not self.problem:
            kept = self._offered = agent, self.problem, self.problem.active(agent.model.arms), None
        return kept[2]

    def checker(self) -> Agent:
        """Return an agent to check rows with. The live one may lack another worker's new arms."""
        agent = self.beliefs.agent
        return agent if agent.model is self.problem.model else self.beliefs.fresh(self.problem)

    def candidates(self, available: Any) -> Arms:
        if available is None:
            return self.arms
        model = self.beliefs.agent.model
        arms = model.arms.available(available, model.schema)
        for label in self.problem.retired:
            if label in arms.positions:
                raise ValueError(f"arm {label!r} in available is retired")
        return arms

    def situation(self, context: Any, available: Any) -> Situation:
        agent = self.beliefs.agent
        if context is not None or available is not None:
            return Situation._checked(agent, self.candidates(available), context)
        kept = self._offered
        if kept is None or kept[0] is not agent or kept[1] is not self.problem or kept[3] is None:
            arms = self.arms
            situation = Situation._checked(agent, arms, None)
            self._offered = agent, self.problem, arms, situation
            return situation
        return kept[3]

    def enter_decision(self, label: Label, inputs: Row, time: float, propensity: float) -> int:
        row = self.history.open(label, inputs, time, propensity)
        self.beliefs.agent.wait(label, 1)
        return row

    def enter_values(self, row: int, values: Row, kind: str) -> None:
        """Enter an "outcome", an "expiry" or a "correction"."""
        history, beliefs = self.history, self.beliefs
        before = history.known(row)
        history.overwrite(row, values, assumed=kind == "expiry")
        old, new = self.report(row, before), self.report(row, before | values)
        if all(np.array_equal(values[name], before[name]) for name in values.keys() & before):
            if fresh := [name for name in new.outcomes if name not in before]:
                beliefs.note(row, replace(new, outcomes=fresh))
        elif kind == "correction":
            beliefs.note_outdated()  # taking back a huge typo would leave its rounding error
        else:
            beliefs.note_replacement(row, old, replace(new, awaited=int(not old.complete)))

    def report(self, row: int, known: Row) -> Report:
        outcomes = [name for name in self.history.outcomes if name in known]
        complete = len(outcomes) == len(self.history.outcomes)
        return Report(self.history.label(row), outcomes, known, complete, origin=self.origin(row))

    def origin(self, row: int) -> Origin:
        return Origin(row, self.history.propensity.get(row))

    def enter_past(self, rows: Rows) -> None:
        rows = replace(rows, start=len(self.history))
        self.history.extend(rows)
        self.beliefs.note(rows.start, rows)

    def enter_roster(self, problem: Problem) -> None:
        if problem.model is not self.problem.model:
            self.history.fields |= problem.model.schema.fields
            self.beliefs.note_outdated()
        self.problem = problem

    def settle(self) -> None:
        """Bring the beliefs up to date. Every call does so first, so a look changes nothing."""
        if self.expirer:
            self._expire(self.expirer)
        self.beliefs.settle(self.history, self.problem)

    def _expire(self, expirer: Expirer) -> None:
        expirer.next, overdue = expirer.overdue(self.history, self.beliefs.agent)
        for row, values in overdue:
            self.enter_values(row, values, "expiry")

    def settle_unless_busy(self) -> None:
        if self.turns.long.acquire(blocking=False):
            try:
                self.settle()
            finally:
                self.turns.long.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.turns.long, self.turns.brief:
            self.settle()
            yield

    @contextmanager
    def looking(self, posterior: bool = True) -> Iterator[View]:
        """Hold the outcomes still, while other threads go on selecting."""
        with self.writing():
            agent, history, rounds = self.beliefs.agent, self.history, len(self.history)
            engine = self.beliefs.exact_engine(history) if posterior else None
            view = View(agent, self.arms, history, rounds, self.rules, engine)
            with self.turns.meanwhile() if engine and engine.looks_apart else nullcontext():
                yield view
