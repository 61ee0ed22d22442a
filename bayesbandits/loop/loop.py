"""The events that change a bandit, and the one transaction that takes each through.

An event is checked, committed to the log, and then applied, which cannot fail. Applying takes two
steps. `update_agent` comes first, while the history still shows what the event replaces. After an
interrupt, `update_record` alone runs again and the agent is refitted.

An event may carry the fit that its check made. One from another worker carries none.

A *problem* is a model with the arms and coords added to it, and a list of its retired arms. An
*agent* is a policy with the inference engines and arm statistics that it needs. An *open dimension*
is a dimension of the model, such as stores, that new labels may join.
"""

# Without this, each round would work out the annotations of its nested functions again.
from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial, wraps
from threading import RLock
from typing import Any, Literal, Protocol, cast

import numpy as np

from bayesbandits.choice.agent import RunUnlocked
from bayesbandits.choice.constraints import Budget
from bayesbandits.choice.limits import Limits
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.history import History, Moment
from bayesbandits.data.ids import Id
from bayesbandits.data.lags import continued
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.rows import Rows
from bayesbandits.data.translation import translate
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.inference.base import Install
from bayesbandits.loop.background import Background, WouldWait, refuse_to_wait, rehearse
from bayesbandits.loop.refitting import Rebuilt
from bayesbandits.loop.reserves import late_use
from bayesbandits.loop.silence import Silence
from bayesbandits.loop.updater import Updater
from bayesbandits.model.scales import refuse_other_scale, scales_of
from bayesbandits.policies.base import Policy
from bayesbandits.progress import watched
from bayesbandits.threads import Shared, guard_across_forks


class HasHistory(Protocol):
    history: History


class Record(HasHistory, Protocol):
    """The state that events change: the history, the problem, and which decisions have settled."""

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
    is_new: bool  # False if the log already records this model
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


# A check turns a user's values into events, or raises, and changes nothing. Its arguments are the
# arms on offer, and `fits`, which says whether it may make the fits that the events need.
type Check = Callable[[Offer, bool], Sequence[Event]]
# Events, and the position that the log had when their check began.
type Checked = tuple[Sequence[Event], int]


class Reads(Enum):
    """What a check depends on. The check runs again if another writer changes that state."""

    ARMS = 1
    REPORTS = 2  # and the arms
    EVERYTHING = 3
    THE_LOG = 4  # the check reads the whole log itself


class _Overtaken(Exception):
    """Another writer changed the model while this call added labels, so the call restarts."""


class Log:
    """The in-memory log that events are committed to. A journal is the shared kind of log.

    It keeps only the events that are still to be applied, because the history holds the rest.
    `position` and `tail` are always set in one statement, which Ctrl-C cannot split.
    """

    is_shared = False

    def __init__(self) -> None:
        self.position = 0
        # The history's length before the last commit, and that commit's events. It is None once
        # they have been applied.
        self.tail: tuple[int, Sequence[Event]] | None = None

    def commit(
        self,
        record: Record,
        events: Sequence[Event],
        position: int,
        recheck: Callable[[Sequence[Event]], Checked],
    ) -> None:
        """Append events in one step. If the log has moved since their check, recheck them first."""
        if position != self.position:
            events, position = recheck(events)
        self.position, self.tail = position + 1, (len(record.history.arm), events)

    def news(self, record: Record) -> Iterable[tuple[int, Event]]:
        """Yield other workers' events, each with its position."""
        return ()

    def read_with(self, record: Record, problem: Problem) -> Replaced:
        """Return the event that switches to another model, with the history translated for it."""
        if record.history.tally()[0]:
            refuse_other_scale(scales_of(record.problem.model.schema), problem.model.schema)
        problem = problem.keeping_retired(record.problem.retired).with_members_of(record.history)
        history = translate(record.history, record.problem.model.arms, problem.model)
        return Replaced(problem, history, is_new=True)

    def disconnect(self) -> None:
        """Close any database connection, which a forked process must not share."""


class Locks:
    """A bandit's two mutexes.

    Every call holds `selection`. A call that changes or inspects the posterior takes `fit` first.
    Slow work releases `selection`, which is the only lock that `select` waits for.

    Ctrl-C can arrive while `selection` is released, and a `with` block would then release it twice.
    So a failed call instead releases whichever locks it still holds.
    """

    def __init__(self) -> None:
        self.fit, self.selection = RLock(), RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()

    def run_unlocked[T](self, work: Callable[[], T]) -> T:
        """Run slow work with `selection` released, so that other threads can select meanwhile.

        The `fit` lock is not released. The work must change nothing that `select` uses.
        """
        self.selection.release()
        try:
            return watched(work)
        finally:
            self.selection.acquire()

    def release_all(self) -> None:
        for lock in self.selection, self.fit:
            with suppress(RuntimeError):  # raised once this thread no longer holds it
                while True:
                    lock.release()


def with_selection_lock[F: Callable[..., Any]](method: F) -> F:
    @wraps(method)
    def locked(self: Shared, *arguments: Any) -> Any:
        locks = self.locks
        try:
            locks.selection.acquire()
            result = method(self, *arguments)
            locks.selection.release()
            return result
        except BaseException:
            locks.release_all()
            raise

    return cast("F", locked)


def with_both_locks[F: Callable[..., Any]](method: F) -> F:
    @wraps(method)
    def locked(self: Shared, *arguments: Any) -> Any:
        locks = self.locks
        try:
            locks.fit.acquire()
            locks.selection.acquire()
            result = method(self, *arguments)
            locks.selection.release()
            locks.fit.release()
            return result
        except BaseException:
            locks.release_all()
            raise

    return cast("F", locked)


class Loop:
    """Everything that a `Bandit` holds. Every change to it goes through `transact`."""

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        inference: Any,
        seed: Any,
        rules: Rules,
        log: Log | None = None,
        background: bool = False,
    ) -> None:
        self.problem, self.rules, self.log = problem, rules.suiting(policy), log or Log()
        self.background = Background(background)
        self.updater = Updater(problem, policy, inference, seed, self.rules)
        if background:
            rehearse(self.updater.fresh(problem)())
        self.history = History(problem.model.schema.fields, problem.model.schema.outcomes)
        self.locks, self.is_seeded = Locks(), seed is not None
        self._limits: Limits | None = None
        self.has_budget = any(isinstance(rule, Budget) for rule in rules.constraints)
        if not self.log.is_shared:  # or else the log may have more arms, and opening it checks
            self.require_suitable(problem)
        self._offer = Offer(self.updater.agent, problem)
        self._reported_at = 0  # the log's position at the last event that was no decision
        # Whether there can be work to catch up on without any call to this bandit.
        self._changes_unprompted = bool(rules.forgetting or self.log.is_shared)
        guard_across_forks(self)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, as a deep copy if a background fit is running.

        Otherwise the fit could end midway, and leave outcomes in neither the queue nor the agent.
        """
        with self.locks.selection:
            return deepcopy(vars(self)) if self.background.is_running else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        guard_across_forks(self)

    def before_fork(self) -> None:
        self.log.disconnect()

    def after_fork(self) -> None:
        self.history.ids.token = ""
        if not self.is_seeded:
            self.updater.agent.reseed(None)

    @property
    def offer(self) -> Offer:
        offer = self._offer
        if offer.agent is not self.updater.agent or offer.problem is not self.problem:
            offer = self._offer = Offer(self.updater.agent, self.problem)
        return offer

    @property
    def silence(self) -> Silence | None:
        return self.updater.silence

    @silence.setter
    def silence(self, silence: Silence | None) -> None:
        self.updater.silence = silence

    @property
    def limits(self) -> Limits | None:
        return self.limits_of(self.problem)

    def limits_of(self, problem: Problem) -> Limits | None:
        """Return the cached `Limits` for a problem, or None if it has no constraint or region."""
        if not (self.rules.constraints or problem.model.arms.region):
            return None
        old = self._limits
        if old and old.problem is problem and old.history is self.history:
            return old
        late = partial(late_use, self.silence, self.rules, self.history) if self.silence else None
        limits = Limits(self.rules, problem, self.updater.given_policy, self.history, late)
        if old and old.history is self.history and old.problem.model.has_same_slots(problem.model):
            limits.ledger = old.ledger  # a new one would read the whole history
        self._limits = limits
        return limits

    def require_suitable(self, problem: Problem) -> None:
        """Refuse a problem whose model or arms do not fit the bandit's floor or constraints."""
        arms = problem.model.arms
        for label in self.rules.floor if isinstance(self.rules.floor, dict) else ():
            arms.position(label, "floor")
        self.rules.floors(problem.active(arms).labels)
        self.limits_of(problem)

    # The transaction

    def transact(
        self, check: Check, reads: Reads, fits: bool = False, given: Sequence[Any] = ()
    ) -> Sequence[Event]:
        """Check, commit and apply one call's events, and return them.

        The caller holds the selection lock. If `fits` is true, the check may fit the posterior, and
        the caller holds the fit lock too. `given` holds the call's rows and tables. Any new labels
        in them join their open dimensions in the same commit.
        """
        joining = self._admit(given) if self.problem.model.open_inputs else None
        problem, position = self.problem, self.log.position

        def recheck(events: Sequence[Event]) -> Checked:
            if reads is Reads.THE_LOG:
                self.recover()
            else:
                self.follow()
            if self.problem is not problem and joining:
                raise _Overtaken
            unreported = reads is Reads.REPORTS and self._reported_at <= position
            if self.problem is not problem or not (reads is Reads.ARMS or unreported):
                events = self._check(check, joining, False)
            return events, self.log.position

        try:
            events = self._check(check, joining, fits)
            if events:
                self.log.commit(self, events, position, recheck)
                events = self._apply()
        except _Overtaken:
            events = self.transact(check, reads, fits, given)
        if joining and joining.grows:
            self.locks.fit.release()
        return events

    def _check(self, check: Check, joining: ArmsChanged | None, fits: bool) -> Sequence[Event]:
        if joining is None:
            return check(self.offer, fits)
        agent = joining.rebuilt.agent if joining.rebuilt else self.updater.agent
        events = check(Offer(agent.relabelled(joining.problem.model), joining.problem), fits)
        return [joining, *events] if events else ()

    def _admit(self, given: Sequence[Any]) -> ArmsChanged | None:
        """Return the event that adds any new labels to their open dimensions.

        If the model must grow to hold them, this returns with the fit lock held, and `transact`
        releases it.
        """
        updater, locks = self.updater, self.locks
        while find_newcomers(updater.agent.model.open_inputs, given):
            before = self.problem
            after = before.admitting(find_newcomers(before.model.open_inputs, given))
            if after.model.has_same_slots(updater.agent.model):
                updater.relabel(before)
                return None if after is before else ArmsChanged(after, grows=False)
            locks.run_unlocked(locks.fit.acquire)
            self.catch_up()
            if self.problem is before and not after.model.has_same_slots(before.model):
                joining = self.arms_changed(after, fits=True)
                if self.problem is before:
                    return joining
            locks.fit.release()
        return None

    def arms_changed(self, after: Problem, fits: bool) -> ArmsChanged:
        """Check a problem with changed arms or labels, and return the event that switches to it.

        If the model has grown and `fits` is true, the event carries a refitted agent.
        """
        self.require_suitable(after)
        event = ArmsChanged(after, grows=not after.model.has_same_slots(self.problem.model))
        if event.grows and fits:
            event.rebuilt = self.updater.rebuild(self.history, after, self.locks.run_unlocked)
        else:
            self.updater.checker(after)  # the policy and the engine may refuse the new size
        return event

    def _apply(self) -> Sequence[Event]:
        log = self.log
        events = log.tail[1] if log.tail else ()
        for event in events:
            if type(event) is not Decided and type(event) is not DecidedInBulk:
                self._reported_at = log.position
            event.update_agent(self.updater, self.history)
            event.update_record(self)
        log.tail = None
        return events

    def recover(self) -> None:
        """Finish an apply that was interrupted. Call with the selection lock held."""
        tail = self.log.tail
        if tail is not None:
            self.updater.agent.broken += 1
            self.updater.queue_refit()
            self._reported_at = self.log.position
            if not any(isinstance(event, Replaced) for event in tail[1]):
                self.history.truncate(tail[0])
            for event in tail[1]:
                event.update_record(self)
            self.log.tail = None

    # Catching up

    def follow(self) -> None:
        """Apply the events that other workers have committed to the log."""
        self.recover()
        log = self.log
        for position, event in log.news(self):
            log.position, log.tail = position, (len(self.history), [event])
            self._apply()

    def catch_up(self) -> None:
        """Bring the history and the agent up to date. Call with both locks held."""
        updater = self.updater
        if self._changes_unprompted or self.log.tail or updater.is_behind or updater.agent.broken:
            self.follow()
            self._update_agent(self.locks.run_unlocked, False)
            if updater.agent.model is not self.problem.model:  # arms were added during a refit
                self.catch_up()
        if self.background.failure:
            self.background.raise_failure()

    def catch_up_to_select(self, available: Any = None, selecting: bool = True) -> None:
        """Like `catch_up`, but keep the old posterior if another thread is fitting the next."""
        updater, locks, background = self.updater, self.locks, self.background
        if background.failure and selecting:
            background.raise_failure()
        is_behind = self.log.tail or updater.is_behind or updater.agent.broken
        silence = updater.silence if selecting else None
        if not (
            self._changes_unprompted or is_behind or (silence and silence.is_due(self.history))
        ):
            return
        self.follow()  # a retired arm must go even while a refit runs
        waits = selecting and self._needs_every_event(available)
        if waits or updater.agent.broken:
            locks.run_unlocked(locks.fit.acquire)
            self.recover()
        elif background.is_running:
            return
        elif not locks.fit.acquire(blocking=False):
            if background.always and updater.is_behind:  # it starts once the other thread is done
                background.start(self._update_agent_later)
            return
        later = not waits and (background.always or updater.can_refit_later(self.problem))
        try:
            run_unlocked = (
                refuse_to_wait if later and not updater.agent.broken else locks.run_unlocked
            )
            self._update_agent(run_unlocked, selecting)
        except WouldWait:
            background.start(self._update_agent_later)
        locks.fit.release()

    def _needs_every_event(self, available: Any) -> bool:
        """Tell whether `select` must wait until the agent is fully up to date.

        It must if the old agent may lack the arms asked for, and under a `Constraint` or an
        `Escalation`.
        """
        lacks_arms = not self.updater.agent.model.has_same_slots(self.problem.model)
        if lacks_arms and (available is not None or not len(self.offer.arms)):
            return True
        return self.rules.has_safety_rule

    def _update_agent(self, run_unlocked: RunUnlocked, to_select: bool) -> None:
        failure = self.updater.update(self.history, self.problem, run_unlocked, to_select)
        self.updater.relabel(self.problem)
        if failure and self.background.always:
            self.background.failure = failure

    @with_both_locks
    def _update_agent_later(self) -> bool:
        """Update the agent in the background thread, and tell whether it is behind again."""
        self.recover()
        self._update_agent(self.locks.run_unlocked, True)
        if not self.updater.is_behind:
            self.background.finish()
        return self.updater.is_behind

    def expire(self) -> None:
        """Mark the overdue decisions as expired in the history. The agent is not changed."""
        if self.silence:
            self.silence.expire(self.history, self.problem.model)
