"""Checks and commits the rows given to `learn`, changes to the arms, and a change of model.

A `Loop` holds a bandit's state. An *agent* is a policy with the inference engines and arm
statistics that it needs.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from bayesbandits.choice.offer import Offer
from bayesbandits.choice.problem import Problem
from bayesbandits.data.history import History
from bayesbandits.data.lags import continued
from bayesbandits.data.members import find_newcomers, slots_for
from bayesbandits.data.past import read_past
from bayesbandits.data.translation import translate
from bayesbandits.errors import StaleModelError
from bayesbandits.loop.loop import Event, Learned, Loop, Reads, Replaced, with_both_locks
from bayesbandits.loop.silence import Silence
from bayesbandits.loop.view import Inspection


@with_both_locks
def learn(loop: Loop, table: Any, count: Any) -> None:
    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        model, latest = offer.problem.model, loop.history.latest()
        censored, timed = bool(loop.rules.silence), loop.rules.ages_by_clock
        read = partial(read_past, table, count, model, censored, latest, timed)
        rows = loop.locks.run_unlocked(read) if fits else read()
        event = Learned(rows)
        if fits:
            whole = continued(rows, latest)
            event.steps = loop.updater.prepare_past(
                loop.history, whole, offer, loop.locks.run_unlocked
            )
        return [event] if len(rows) else []

    loop.catch_up()
    # With lags, the rows read whichever came just before them.
    loop.transact(check, Reads.EVERYTHING if loop.history.earlier else Reads.ARMS, True, [table])


@with_both_locks
def change_arms(loop: Loop, change: Callable[[Problem], Problem]) -> None:
    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        changed = partial(change, offer.problem)
        after = loop.locks.run_unlocked(changed) if fits else changed()
        return [] if after is offer.problem else [loop.arms_changed(after, fits)]

    loop.catch_up()
    loop.transact(check, Reads.ARMS, True)
    if loop.updater.agent.model is not loop.problem.model:  # another worker grew it first
        loop.catch_up()


@with_both_locks
def set_model(loop: Loop, problem: Problem) -> None:
    """Replace the model and refit. Opening a journal also goes through here."""
    with suppress(StaleModelError):  # this call is how a worker follows that change
        loop.follow()
    _replace(loop, lambda: loop.log.read_with(loop, problem))


@with_both_locks
def restore(loop: Loop, history: History, strict: bool = False) -> None:
    """Replace the loop's history by one from a file or another bandit, and refit to it."""
    _replace(loop, lambda: Replaced(loop.problem, history, strict))


@with_both_locks
def resume(loop: Loop, history: History) -> None:
    """Replace the loop's history with no refit, as the restored agent is already fitted to it."""
    event = Replaced(loop.problem, history, is_new=False, silence=loop.silence)
    loop.transact(lambda offer, fits: [event], Reads.ARMS)


def with_room_for(loop: Loop, *given: Any) -> Loop:
    """Return a loop whose model has room for the new labels in some rows, as a forecast needs.

    An open dimension has spare slots for labels that it has not seen. If those are enough, the
    result is `loop` itself. Otherwise it is a larger copy, because an inspection must not change
    the bandit.
    """
    if not loop.problem.model.open_inputs:
        return loop
    newcomers = find_newcomers(loop.problem.model.open_inputs, given)
    known = {field.open_dim: len(field.codes) for field in loop.problem.model.open_inputs}
    if all(known[dim] + len(new) <= slots_for(known[dim]) for dim, new in newcomers.items()):
        return loop
    with Inspection(loop, posterior=False) as view:
        problem, history, agent = loop.problem, view.history.as_of(view.rounds), view.agent
    larger = problem.admitting(find_newcomers(problem.model.open_inputs, given))
    other = Loop(
        larger, loop.updater.given_policy, agent.inference, agent.inspection_seed, loop.rules
    )
    restore(other, translate(history, problem.model.arms, larger.model))
    return other


def _replace(loop: Loop, read: Callable[[], Replaced]) -> None:
    rebuilt = None

    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        nonlocal rebuilt
        event, rule = read(), loop.rules.silence
        loop.require_suitable(event.problem)
        event.silence = Silence(rule, event.problem.model) if rule else None
        if event.silence and loop.log.is_shared:
            event.silence.reopen(event.history)
        if fits:
            rebuilt = loop.updater.rebuild(
                event.history,
                event.problem,
                loop.locks.run_unlocked,
                not event.is_new,
                event.silence,
            )
        else:  # the history was read again, and may have more than the fit does
            event.outdated = bool(loop.log.is_shared or loop.background.always or rule)
        event.rebuilt = rebuilt
        return [event]

    loop.transact(check, Reads.THE_LOG, True)
    loop.updater.warn_of_rows_set_aside(loop.history)
