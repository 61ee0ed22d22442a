"""A bandit's state, its log of events, and the one transaction that changes them."""

# Without this, each round would work out the annotations of its nested functions again.
from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from enum import Enum
from functools import partial
from typing import Any

from bayesbandits.choice.agent import RunUnlocked
from bayesbandits.choice.constraints import Budget
from bayesbandits.choice.limits import Limits
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.history import History
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.translation import translate
from bayesbandits.loop.background import Background, WouldWait, refuse_to_wait, rehearse
from bayesbandits.loop.events import ArmsChanged, Decided, DecidedInBulk, Event, Record, Replaced
from bayesbandits.loop.locks import Locks, guard_across_forks, with_both_locks
from bayesbandits.loop.reserves import late_use
from bayesbandits.loop.silence import Silence
from bayesbandits.loop.updater import Updater
from bayesbandits.model.scales import refuse_other_scale, scales_of
from bayesbandits.policies.base import Policy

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
    """Another writer has taken the slots that some new labels were to have."""


class Log:
    """The in-memory log that events are committed to. A journal is the shared kind of log.

    It keeps only the events that are still to be applied, because the history holds the rest.
    `position` and `tail` are always set in one statement, which Ctrl-C cannot split.
    """

    is_shared = False

    def __init__(self) -> None:
        self.position = 0
        # The events that are not yet known to be applied, after the history's length before them.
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
        """Read the whole log with another model."""
        if record.history.tally()[0]:
            refuse_other_scale(scales_of(record.problem.model.schema), problem.model.schema)
        problem = problem.keeping_retired(record.problem.retired).with_members_of(record.history)
        history = translate(record.history, record.problem.model.arms, problem.model)
        return Replaced(problem, history, is_new=True)

    def disconnect(self) -> None:
        """Close what two processes could not share."""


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
        """A fit that ended halfway through a copy would leave its outcomes in neither half."""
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
        """Return None if there is no constraint and no region."""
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
        """Refuse a model, or arms, that the rules do not suit."""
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
        """Check other arms, or other members of an open dimension."""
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
        """Like `catch_up`, but the last posterior serves while another thread fits the next."""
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
        """An older agent may lack the arms asked for, and a safety rule needs every outcome."""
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
