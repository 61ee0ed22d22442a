"""Every change to a bandit takes one way: check, commit, apply.

A check turns the user's values into events, or raises, and changes nothing. Where it can, it makes
the fit that they need, and so refuses all that could not be learned. A commit appends the events to
the log in one step. Apply brings the agent and the history up to the log.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from bayesbandits.choice.agent import Apart
from bayesbandits.choice.constraints import Escalation
from bayesbandits.choice.limits import Limits
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.history import History
from bayesbandits.data.past import read_past
from bayesbandits.loop.background import Background, WouldWait, refuse_to_wait, rehearse
from bayesbandits.loop.events import (
    ArmsChanged,
    Event,
    Learned,
    Replaced,
    Reported,
)
from bayesbandits.loop.expiry import Expirer, Silence
from bayesbandits.loop.locks import Locks, guard_across_forks, with_both_locks, with_selection_lock
from bayesbandits.loop.log import Checked, Log, ModelChanged
from bayesbandits.loop.updater import Updater
from bayesbandits.policies.base import Policy


class Loop:
    """A bandit's state, and the calls that change it."""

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
        self._expirer = self._require_suitable(problem)
        # For a copy of an earlier round, in which nothing expires: what its decisions waited for.
        self.earlier_silence: Silence | None = None
        self._offer = Offer(self.updater.agent, problem)
        # Whether there can be work to catch up on without any call to this bandit.
        self._drifts = bool(rules.expiry or rules.forgetting or rules.delay or self.log.is_shared)
        guard_across_forks(self)
        if self.log.is_shared:
            self.set_model(problem)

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
    def limits(self) -> Limits | None:
        """None if there is no constraint and no region."""
        limits = self._limits
        if not (limits and limits.problem is self.problem and limits.history is self.history):
            old, limits = limits, self._limits_of(self.problem)
            same = old and old.history is self.history
            if old and limits and same and old.problem.model.has_same_slots(self.problem.model):
                limits.ledger = old.ledger  # a new one would read the whole history
            self._limits = limits
        return limits

    def _limits_of(self, problem: Problem) -> Limits | None:
        if not (self.rules.constraints or problem.model.arms.region):
            return None
        return Limits(self.rules, problem, self.updater.given_policy, self.history)

    @property
    def silence(self) -> Silence | None:
        return self._expirer.silence if self._expirer else self.earlier_silence

    # Commit and apply

    def commit(
        self,
        events: Sequence[Event],
        position: int,
        recheck: Callable[[Sequence[Event]], Checked] | None = None,
    ) -> None:
        """`position` is where the log stood when the check began."""
        self.log.commit(self, events, position, recheck or self._still_valid)
        self._apply()

    def _still_valid(self, events: Sequence[Event]) -> Checked:
        self.follow()
        return events, self.log.position

    def _apply(self) -> None:
        log = self.log
        for event in log.tail[1] if log.tail else ():
            event.update_agent(self.updater, self.history)
            event.update_record(self)
        log.tail = None

    def recover(self) -> None:
        """Finish an apply that was interrupted. Call with the selection lock held."""
        if (tail := self.log.tail) is not None:
            self.updater.agent.broken += 1
            self.updater.queue_refit()
            if not any(isinstance(event, Replaced) for event in tail[1]):
                self.history.truncate(tail[0])
            for event in tail[1]:
                event.update_record(self)
            self.log.tail = None

    # Catching up

    def follow(self) -> None:
        """Bring the history up to the log."""
        self.recover()
        log = self.log
        for position, event in log.news(self):
            log.position, log.tail = position, (len(self.history), [event])
            self._apply()

    def catch_up(self) -> None:
        """Bring the history and the agent up to date. Call with both locks held."""
        updater = self.updater
        if self._drifts or self.log.tail or updater.is_behind or updater.agent.broken:
            self.follow()
            self._update_agent(self.locks.apart)
            if updater.agent.model is not self.problem.model:  # arms were added during a refit
                self.catch_up()
        if self.background.failure:
            self.background.raise_failure()

    def catch_up_to_select(self, available: Any = None, selecting: bool = True) -> None:
        """Like `catch_up`, but the last posterior serves while another thread fits the next."""
        updater, locks, background = self.updater, self.locks, self.background
        if background.failure and selecting:
            background.raise_failure()
        if not (self._drifts or self.log.tail or updater.is_behind or updater.agent.broken):
            return
        self.follow()  # a retired arm must go even while a refit runs
        waits = selecting and self._needs_every_event(available)
        if waits or updater.agent.broken:
            locks.apart(locks.fit.acquire)
            self.recover()
        elif background.is_running:
            return
        elif not locks.fit.acquire(blocking=False):
            if background.always and updater.is_behind:  # it starts once the other thread is done
                background.start(self._update_agent_later)
            return
        later = not waits and (background.always or updater.can_refit_later(self.problem))
        try:
            self._update_agent(
                refuse_to_wait if later and not updater.agent.broken else locks.apart
            )
        except WouldWait:
            background.start(self._update_agent_later)
        locks.fit.release()

    def _needs_every_event(self, available: Any) -> bool:
        """An older agent may lack the arms asked for, or let a trial climb on outcomes it lacks."""
        lacks_arms = not self.updater.agent.model.has_same_slots(self.problem.model)
        if lacks_arms and (available is not None or not len(self.offer.arms)):
            return True
        return any(isinstance(rule, Escalation) for rule in self.rules.constraints)

    def _update_agent(self, apart: Apart) -> None:
        self.expire()
        settled = self._expirer.next if self._expirer else None
        failure = self.updater.update(self.history, self.problem, apart)
        self.updater.agent.settled = settled
        self.updater.relabel(self.problem)
        if failure and self.background.always:
            self.background.failure = failure

    @with_both_locks
    def _update_agent_later(self) -> bool:
        """Tell whether more has come meanwhile."""
        self.recover()
        self._update_agent(self.locks.apart)
        if not self.updater.is_behind:
            self.background.finish()
        return self.updater.is_behind

    def expire(self) -> None:
        if (expirer := self._expirer) is None:
            return
        if expirer.history is not self.history:
            self._expirer = expirer = Expirer(expirer.expiry, self.problem.model, self.history)
        done = expirer.next

        def check() -> Checked:
            nonlocal done
            done, overdue = expirer.overdue(self.updater.checker(self.problem))
            return [Reported("expiry", *found) for found in overdue], self.log.position

        def recheck(_: Sequence[Event]) -> Checked:
            self.follow()
            return check()

        if (checked := check())[0]:
            self.commit(*checked, recheck)
        expirer.next = done

    def _require_suitable(self, problem: Problem) -> Expirer | None:
        """Refuse a model that the rules do not suit, and make its expirer if they need one."""
        arms = problem.model.arms
        for label in self.rules.floor if isinstance(self.rules.floor, dict) else ():
            arms.position(label, "floor")
        self.rules.floors(problem.active(arms).labels)
        self._limits_of(problem)
        expiry = self.rules.expiry
        return Expirer(expiry, problem.model, self.history) if expiry else None

    # Past rows

    @with_both_locks
    def learn(self, table: Any, count: Any) -> None:
        self.catch_up()
        position = self.log.position
        model, censored = self.updater.agent.model, bool(self.rules.delay)
        rows = self.locks.apart(partial(read_past, table, count, model, censored))
        steps = self.updater.prepare_past(self.history, rows, self.problem, self.locks.apart)
        self.commit([Learned(rows, steps)] if len(rows) else [], position)

    # Arms and models

    @with_both_locks
    def change_arms(self, change: Callable[[Problem], Problem]) -> None:
        self.catch_up()
        before, position = self.problem, self.log.position
        events = self._check_arms(before, self.locks.apart(partial(change, before)))
        if events and events[0].grows:
            events[0].rebuilt = self.updater.rebuild(
                self.history, events[0].problem, self.locks.apart
            )

        def recheck(_: Sequence[Event]) -> Checked:
            self.follow()
            if self.problem is before:
                return events, self.log.position
            return self._check_arms(self.problem, change(self.problem)), self.log.position

        self.commit(events, position, recheck)
        if self.updater.agent.model is not self.problem.model:  # another worker grew it first
            self.catch_up()

    @with_selection_lock
    def fill_spare_slots(self, change: Callable[[Problem], Problem]) -> bool:
        """Admit members without waiting for any fit. Tell whether there were slots enough."""
        fits = True

        def check(_: Sequence[Event] = ()) -> Checked:
            nonlocal fits
            self.follow()
            after = change(self.problem)
            fits = after.model.has_same_slots(self.updater.agent.model)
            return self._check_arms(self.problem, after) if fits else [], self.log.position

        self.commit(*check(), check)
        return fits

    def _check_arms(self, before: Problem, after: Problem) -> list[ArmsChanged]:
        if after is before:
            return []
        self._require_suitable(after)
        self.updater.checker(after)  # the policy and the engine may refuse the new size
        return [ArmsChanged(after, grows=not after.model.has_same_slots(before.model))]

    @with_both_locks
    def set_model(self, problem: Problem) -> None:
        with suppress(ModelChanged):  # this call is how a worker follows that change
            self.follow()
        event, position = self.log.read_with(self, problem)

        def recheck(_: Sequence[Event]) -> Checked:
            self.recover()
            again, position = self.log.read_with(self, problem)
            outdated = self.log.is_shared or self.background.always
            return [replace(again, rebuilt=event.rebuilt, outdated=outdated)], position

        self.commit([self._fitted(event)], position, recheck)
        self.updater.warn_of_rows_set_aside(self.history)

    @with_both_locks
    def restore(self, history: History, strict: bool = False) -> None:
        """Take a history that a file or another bandit had, and fit it."""
        self.commit([self._fitted(Replaced(self.problem, history, strict))], self.log.position)
        self.updater.warn_of_rows_set_aside(self.history)

    @with_both_locks
    def resume(self, history: History) -> None:
        """Take the history that the agent's restored state was fitted to."""
        self.commit([Replaced(self.problem, history, is_new=False)], self.log.position)

    def _fitted(self, event: Replaced) -> Replaced:
        self._require_suitable(event.problem)
        event.rebuilt = self.updater.rebuild(
            event.history, event.problem, self.locks.apart, committed=not event.is_new
        )
        return event
