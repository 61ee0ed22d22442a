"""The calls that change an experiment. Each checks its input, and changes all or nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from time import time
from typing import Any

from bayesbandits.data.history import History
from bayesbandits.data.past import read_past
from bayesbandits.data.reports import read_correction, read_report
from bayesbandits.data.tables import read_contexts
from bayesbandits.data.translation import translate
from bayesbandits.data.types import Row
from bayesbandits.loop.agent import Agent
from bayesbandits.loop.bulk import select_in_bulk
from bayesbandits.loop.choosing import Choice, choose_all
from bayesbandits.loop.decision import Decision
from bayesbandits.loop.express import Express
from bayesbandits.loop.problem import Problem
from bayesbandits.loop.record import Record
from bayesbandits.policies.base import UNLOGGED
from bayesbandits.policies.situation import Situation


class Experiment(Record):
    """Lives in memory. The engines learn a row before it is recorded, as they may refuse it."""

    # The short way for a round, if there is one, and the agent and problem that it serves.
    _express: tuple[Agent | None, Problem | None, Express | None] = None, None, None

    def select(self, context: Any, available: Any) -> Decision:
        with self.turns.brief:
            if self.lags:
                self.settle_unless_busy()
            served, problem, express = self._express
            if served is not (agent := self.beliefs.agent) or problem is not self.problem:
                self._express = agent, self.problem, (express := Express.of(self))
            if express and available is None and (decision := express.select(context)):
                return decision
            situation = self.situation(context, available)
            if self.lags or self.rules.needs_chances:
                return self.decide(choose_all(agent, [situation], self.rules))[0]
            position, history = agent.choose(situation), self.history
            label, inputs = situation.labels[position], situation._inputs(position)
            row = history.open(label, inputs, time())
            return Decision(label, history.ids.issue(row), inputs)

    def select_many(self, n_or_contexts: Any, available: Any) -> list[Decision]:
        with self.turns.brief:
            self.settle_unless_busy()
            agent = self.beliefs.agent
            plain = available is None and not (self.lags or self.rules.needs_chances)
            whole = plain and self.arms is agent.model.arms
            if whole and (decisions := select_in_bulk(agent, self.history, n_or_contexts)):
                return decisions
            situations = self._situations(n_or_contexts, available)
            return self.decide(choose_all(agent, situations, self.rules))

    def _situations(self, n_or_contexts: Any, available: Any) -> list[Situation]:
        if isinstance(n_or_contexts, Integral) and int(n_or_contexts) >= 0:
            return [self.situation(None, available)] * int(n_or_contexts)
        arms, situations = self.candidates(available), []
        for row, context in read_contexts(n_or_contexts):
            try:
                situations.append(Situation._checked(self.beliefs.agent, arms, context))
            except ValueError as error:
                raise ValueError(f"in {row} of the contexts, {error}") from None
        return situations

    def decide(self, choices: Sequence[Choice]) -> list[Decision]:
        decisions, ids, now = [], self.history.ids, time()
        for situation, position, chance in choices:
            label, inputs = situation.labels[position], situation._inputs(position)
            row = self.enter_decision(label, inputs, now, chance)
            name = ids.issue(row)
            decisions.append(Decision(label, name, inputs, chance if chance >= 0 else None))
        return decisions

    def update(self, decision_id: Any, outcome: Any) -> None:
        turns = self.turns
        with turns.long, turns.brief:
            served, _, express = self._express
            if express and served is self.beliefs.agent and express.update(decision_id, outcome):
                return None
            if self.lags:
                self.settle()
            history, beliefs = self.history, self.beliefs
            row = history.find(decision_id)
            known = history.known(row)
            if self.lags and history.assumptions(row):
                return self.enter_values(row, self._read_outcome(row, outcome), "outcome")
            model = (agent := beliefs.agent).model
            news, outcomes = read_report(outcome, known, model.schema)
            if outcomes:
                known.update(news)
                if model.computes_indices:
                    model.check_row_indices(known)
                for name in () if agent.engines else outcomes:
                    model.check_outcome(name, known)
                if self.rules.forgetting:
                    agent.verify(outcomes, known)  # the engines may never see an old row
                    report = replace(self.report(row, known), outcomes=outcomes)
                    beliefs.hear([(row, report)], len(history))
                else:
                    complete = len(history.outcomes) == 1 or known.keys() >= set(history.outcomes)
                    origin = self.origin(row) if agent.listens else UNLOGGED
                    agent.observe(history.label(row), outcomes, known, complete, origin)
                    beliefs.derived = None
            history.fill(row, news)

    def _read_outcome(self, row: int, outcome: Any) -> Row:
        """Return what is new in a report, to which an expiry's values give way."""
        known, assumed = self.history.known(row), self.history.assumptions(row)
        firm = {name: value for name, value in known.items() if name not in assumed}
        news, _ = read_report(outcome, firm, self.problem.model.schema)
        return self._verified(known, news)

    def _read_correction(self, row: int, outcome: Any) -> Row:
        known, model = self.history.known(row), self.problem.model
        return self._verified(
            known, read_correction(outcome, known, model.schema, model.arms.columns)
        )

    def _verified(self, known: Row, news: Row) -> Row:
        if news:
            row = known | news
            self.checker().verify([name for name in self.history.outcomes if name in row], row)
        return news

    def correct(self, decision_id: Any, outcome: Any) -> None:
        with self.turns.long, self.turns.brief:
            history = self.history
            row = history.find(decision_id)
            values, before = self._read_correction(row, outcome), history.known(row)
            history.fill(row, values)
            try:
                self.beliefs.install(self.beliefs.build(history, self.problem), history)
            except BaseException:
                history.fill(row, before)
                raise
            history.overwrite(row, values)

    def learn(self, table: Any, count: Any) -> None:
        with self.writing():
            with self.turns.meanwhile():
                rows = read_past(table, count, self.problem.model)
            beliefs = self.beliefs
            if self.rules.forgetting:
                # The table ages the rows before it, which must wait until it has proved sound.
                trial = beliefs.fresh(self.problem)
                with self.turns.meanwhile():
                    trial.learn(rows, self.rules.weights(rows.rounds, len(rows)))
                return self.enter_past(rows)
            beliefs.learn(replace(rows, start=len(self.history)), len(self.history))
            self.history.extend(rows)

    def change_arms(self, change: Callable[[Problem], Problem]) -> None:
        with self.writing():
            with self.turns.meanwhile():
                problem = change(self.problem)
            self.admit(problem)
            if problem.model is not self.problem.model:
                self.beliefs.install(self.beliefs.build(self.history, problem), self.history)
                self.history.fields |= problem.model.schema.fields
            self.problem = problem

    def _translated(self, problem: Problem) -> History:
        return translate(self.history, self.problem.model.arms, problem.model)

    def set_model(self, problem: Problem) -> None:
        with self.turns.long, self.turns.brief:
            problem = problem.keeping_retired(self.problem.retired)
            self.admit(problem)
            built = self.beliefs.build(history := self._translated(problem), problem)
            if len(history) < len(self.history):  # other threads went on selecting
                history = self._translated(problem)
            self.beliefs.install(built, history)
            self.problem = problem
            self.adopt(history)
