"""Keeps an agent in step with the history, as rows age, arrive late or are replaced."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array
from bayesbandits.inference.base import Engine
from bayesbandits.loop.agent import Agent, Report
from bayesbandits.loop.problem import Problem
from bayesbandits.loop.rules import Discount, Rules
from bayesbandits.loop.turns import Turns
from bayesbandits.policies.base import Policy

# An engine that cannot take a row back refits once it has missed this share of the late outcomes.
_UNHEARD = 0.05
_LEAST_BETWEEN_RECOUNTS = 64


@dataclass
class Progress:
    """How far the agent has followed the history."""

    clock: int = 0  # the round that its weights are aged to
    built: int = 0  # the round at which it last started afresh
    awaited_from: int = 0  # earlier decisions no longer count as pending
    replaced: int = 0  # late outcomes that took an expiry's place
    unheard: int = 0  # those of them that wait for a rebuild
    outdated: int = 0  # changes that need a rebuild at once
    empty: bool = False  # it was built from no outcome, and has heard none since


@dataclass
class Rebuilt:
    agent: Agent
    start: Progress
    backlog: int
    rounds: int
    awaited_from: int
    empty: bool


class Beliefs:
    """Its callers hold both of the turns, except for `note` and its kin."""

    def __init__(self, agent: Agent, recipe: Policy, rules: Rules, turns: Turns) -> None:
        self.agent, self.recipe, self._rules, self._turns = agent, recipe, rules, turns
        agent.share(turns.meanwhile)
        self.progress = Progress()
        # What the history has and the agent lacks: reports with their row, and past rows.
        self.backlog: list[tuple[int, Report | Rows]] = []
        self.derived: tuple[int, Engine] | None = None

    def note(self, row: int, news: Report | Rows) -> None:
        self.backlog.append((row, news))
        self.derived = None

    def note_replacement(self, row: int, old: Report, new: Report) -> None:
        self.progress.replaced += 1
        self.derived = None
        if self.agent.reversible:
            self.backlog += [(row, replace(old, weight=-1.0, awaited=0)), (row, new)]
        else:
            self.progress.unheard += 1

    def note_outdated(self) -> None:
        self.progress.outdated += 1
        self.derived = None

    def hear(self, reports: Iterable[tuple[int, Report]], now: int) -> None:
        """Pass reports on, at the weight that their rows have by now."""
        weighted = []
        for row, report in reports:
            if forgetting := self._rules.forgetting:
                weight = report.weight * float(forgetting._weights(now - 1 - row))
                awaited = report.awaited * (row >= self.progress.awaited_from)
                report = replace(report, weight=weight, awaited=awaited)
            weighted.append(report)
        self.agent.hear(weighted)
        self.progress.empty, self.derived = False, None

    def learn(self, rows: Rows, now: int) -> None:
        self.agent.learn(rows, self._rules.weights(rows.rounds, now))
        self.progress.empty, self.derived = False, None

    def settle(self, history: History, problem: Problem) -> None:
        if self._needs_rebuilding(len(history)):
            self.install(self.build(history, problem), history)
            if self.progress.outdated:  # other threads have brought news of arms, perhaps
                return
        # Other threads may have selected during a rebuild, and their rounds age the rows too.
        now, progress, forgetting = len(history), self.progress, self._rules.forgetting
        ages = forgetting is not None and self.agent.reversible and progress.clock < now
        if ages and isinstance(forgetting, Discount):
            self.agent.discount(forgetting.factor ** (now - progress.clock))
            progress.clock, ages = now, False
        # A window first hears of every row that it holds, so that it can take back whole rows.
        self._clear_backlog(progress.clock if ages else None, history)
        if ages:
            for rows in history.chunks(self._rules.oldest(progress.clock), self._rules.oldest(now)):
                self.agent.learn(rows, sign=-1)
            progress.clock = now

    def _clear_backlog(self, now: int | None, history: History) -> None:
        left = len(self.backlog)  # other threads may add to it faster than it empties
        while left > 0:
            at = len(history) if now is None else now
            if isinstance(first := self.backlog[0][1], Rows):
                self.learn(first, at)
                done = 1
            else:
                waiting = islice(self.backlog, left)
                reports = list(takewhile(lambda entry: isinstance(entry[1], Report), waiting))
                self.hear(reports, at)  # type: ignore[arg-type]
                done = len(reports)
            del self.backlog[:done]
            left -= done

    def _needs_rebuilding(self, now: int) -> bool:
        progress, forgetting = self.progress, self._rules.forgetting
        if progress.outdated or progress.unheard > _UNHEARD * progress.replaced:
            return True
        if forgetting is None:
            return False
        if self.agent.reversible or progress.empty:
            # Only to drop the pending decisions that are too old to matter.
            return now - progress.built >= max(forgetting._memory, _LEAST_BETWEEN_RECOUNTS)
        return now - progress.built >= forgetting._lag

    def fresh(self, problem: Problem) -> Agent:
        """Return an agent with no rows. A policy that listens to them starts again too."""
        old = self.agent
        policy = self.recipe if old.listens else old.policy
        return Agent(problem.model, problem.sign, policy, old.inference, deepcopy(old.rng))

    def build(self, history: History, problem: Problem) -> Rebuilt:
        """Fit a new agent to the history, and change nothing."""
        now, rules, schema = len(history), self._rules, problem.model.schema
        first = max(0, now - rules.forgetting._memory) if rules.forgetting else 0
        built = Rebuilt(
            self.fresh(problem), replace(self.progress), len(self.backlog), now, first, True
        )
        chunks = history.frozen(rules.oldest(now))
        with self._turns.meanwhile():
            for rows in chunks:
                built.agent.learn(rows, rules.weights(rows.rounds, now))
                built.empty &= not rows.resolved(schema).any()
                _await(built.agent, rows, ~rows.complete(schema) & (rows.rounds > first))
        return built

    def install(self, built: Rebuilt, history: History) -> None:
        _await(built.agent, history.rows(built.rounds, names=()), True)
        built.agent.share(self._turns.meanwhile)
        self.agent, self.derived, old = built.agent, None, self.progress
        del self.backlog[: built.backlog]
        self.progress = Progress(
            clock=built.rounds,
            built=built.rounds,
            awaited_from=built.awaited_from,
            replaced=old.replaced,
            unheard=old.unheard - built.start.unheard,
            outdated=old.outdated - built.start.outdated,
            empty=built.empty,
        )

    def start_over(self, outdated: bool) -> None:
        """Drop the news that was noted for another history."""
        self.backlog.clear()
        self.progress.unheard, self.progress.outdated = 0, int(outdated)

    def exact_engine(self, history: History) -> Engine | None:
        """Return an engine with every row at its present weight, for looking."""
        now, progress, agent = len(history), self.progress, self.agent
        if not agent.model.has_posterior:
            return None
        aged = self._rules.forgetting is None or progress.clock == now
        if aged and not progress.unheard and "posterior" in agent.engines:
            return agent.posterior
        key = now if self._rules.forgetting else 0
        if self.derived is None or self.derived[0] != key:
            engine, chunks = agent.new_engine(), history.frozen(self._rules.oldest(now))
            with self._turns.meanwhile():
                for rows in chunks:
                    weights = self._rules.weights(rows.rounds, now)
                    if batches := rows.batches(agent.model.schema, weights):
                        engine.absorb(batches)
            self.derived = key, engine
        return self.derived[1]


def _await(agent: Agent, rows: Rows, open_rows: Array | bool) -> None:
    if agent.statistics is not None:
        counts = np.bincount(rows.arm[np.isfinite(rows.time) & open_rows])
        for code in counts.nonzero()[0].tolist():
            agent.wait(rows.labels[code], counts.item(code))
