"""The changes that a bandit can undergo. Each has been checked, so applying it cannot fail.

Applying an event takes two steps. `update_agent` comes first, while the history still shows what
the event replaces. After an interrupt, `update_record` alone runs again and the agent is refitted.

An event may carry the fit that its check made. One from another worker carries none.
"""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.history import History, Moment
from bayesbandits.data.ids import Id
from bayesbandits.data.lags import continued
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.inference.base import Install
from bayesbandits.loop.refitting import Rebuilt
from bayesbandits.loop.silence import Silence
from bayesbandits.loop.updater import Updater


class HasHistory(Protocol):
    history: History


class Record(HasHistory, Protocol):
    """The state that events change: the history, the problem and the handling of silence."""

    problem: Problem
    rules: Rules

    def require_suitable(self, problem: Problem) -> None: ...

    @property
    def silence(self) -> Silence | None: ...

    @silence.setter
    def silence(self, silence: Silence | None) -> None: ...


@dataclass(slots=True)
class Decided:
    token: str  # the part of the id that names the worker
    label: Label
    inputs: Row
    time: float
    propensity: float
    own_id: Id | None = None
    offer: tuple[Label, ...] | None = None  # the candidates, if they were not all the arms
    follows: bool = False  # it came from the same call as the one before

    def update_agent(self, updater: Updater, history: History) -> None:
        if updater.agent.statistics is not None:
            updater.agent.wait(self.label, 1)

    def update_record(self, record: HasHistory) -> None:
        record.history.open(self.token, self.label, self.inputs, self.time, self.propensity)
        if self.own_id is not None:
            record.history.ids.name(len(record.history) - 1, self.own_id)
        if self.offer is not None:
            record.history.log_offer(self.offer)
        if self.follows:
            record.history.follows.set(len(record.history) - 1, 1)


@dataclass(slots=True)
class DecidedInBulk:
    token: str
    rows: Rows

    def update_agent(self, updater: Updater, history: History) -> None:
        updater.agent.wait_for(self.rows, True)

    def update_record(self, record: HasHistory) -> None:
        record.history.ids.credit(self.token, len(record.history))
        record.history.extend(self.rows)


@dataclass(slots=True)
class Reported:
    """Values for a decision's row: its outcome, or a correction."""

    kind: Literal["outcome", "correction"]
    row: int
    values: Row
    steps: list[Install] | None = None
    rebuilt: Rebuilt | None = None
    at: Moment | None = None

    def update_agent(self, updater: Updater, history: History) -> None:
        if self.rebuilt is not None:
            updater.replace_agent(self.rebuilt, history)
            if updater.has_queued(self.row):  # it came during the refit, with the old values
                updater.queue_refit()
            updater.queue_unsettled()
        else:
            updater.take_report(
                history, self.row, self.values, self.steps, self.kind == "correction"
            )

    def update_record(self, record: HasHistory) -> None:
        record.history.fill(self.row, self.values)
        if self.at is not None:
            record.history.date(np.array([self.row]), self.values, self.at)


@dataclass(slots=True)
class ReportedInBulk:
    """The first outcomes of several decisions, and any inputs that come with them."""

    rows: Array
    values: Columns
    steps: list[Install] | None = None
    at: Moment | None = None

    def update_agent(self, updater: Updater, history: History) -> None:
        if self.steps is not None:
            updater.install(self.steps)
        else:
            updater.take_reports(history, self.rows, self.values)

    def update_record(self, record: HasHistory) -> None:
        for name in self.values if record.history.has_expiries else ():
            record.history.retract(
                self.rows[record.history.assumed[name].take(self.rows) > 0], name
            )
        record.history.fill_many(self.rows, self.values)
        if self.at is not None:
            record.history.date(self.rows, self.values, self.at)


@dataclass(slots=True)
class Amended:
    """A different arm was played than was chosen. A label of None cancels the decision."""

    row: int
    label: Label | None
    inputs: Row

    def update_agent(self, updater: Updater, history: History) -> None:
        updater.queue_amendment(history, self.row, self.label)

    def update_record(self, record: HasHistory) -> None:
        if self.label is None:
            record.history.cancel(self.row)
        else:
            record.history.amend(self.row, self.label, self.inputs)


@dataclass(slots=True)
class Learned:
    """Past rows that were given to `learn`."""

    rows: Rows
    steps: list[Install] | None = None

    def update_agent(self, updater: Updater, history: History) -> None:
        if self.steps is not None:
            updater.install(self.steps)
        else:
            rows = continued(self.rows, history.latest())
            updater.queue(replace(rows, start=len(history)), len(history))
        updater.queue_unsettled()

    def update_record(self, record: HasHistory) -> None:
        record.history.extend(self.rows)


@dataclass(slots=True)
class ArmsChanged:
    """Arms were added, retired or brought back, or labels joined an open dimension."""

    problem: Problem
    grows: bool
    rebuilt: Rebuilt | None = None

    def update_agent(self, updater: Updater, history: History) -> None:
        if self.rebuilt is not None:
            updater.replace_agent(self.rebuilt, history)
        elif self.grows:
            updater.queue_refit()
        else:
            updater.relabel(self.problem)

    def update_record(self, record: Record) -> None:
        record.history.fields |= self.problem.model.schema.fields
        record.problem = self.problem


@dataclass(slots=True)
class Replaced:
    """A new model, with the whole history translated for it.

    Opening a file or a journal is also this event.
    """

    problem: Problem
    history: History
    is_new: bool  # or else the log has it already
    rebuilt: Rebuilt | None = None
    outdated: bool = False  # the history has outcomes that came after `rebuilt` was fitted
    silence: Silence | None = None
    position: int | None = None  # of the last event that it holds, in a shared log

    def update_agent(self, updater: Updater, history: History) -> None:
        updater.silence = self.silence
        if self.rebuilt is not None:
            updater.replace_agent(self.rebuilt, self.history)
        updater.forget_queue(self.outdated)

    def update_record(self, record: Record) -> None:
        self.history.fields |= self.problem.model.schema.fields
        record.problem, record.history, record.silence = self.problem, self.history, self.silence


type RowEvent = Decided | Reported | ReportedInBulk | Amended | Learned
type Event = RowEvent | DecidedInBulk | ArmsChanged | Replaced
