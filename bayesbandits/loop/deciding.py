"""Checks a request, has the policy choose, and commits the decisions."""

# Without this, each round would work out the annotations of its nested functions again.
from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from time import time
from typing import Any

import numpy as np

from bayesbandits.choice import choosing
from bayesbandits.choice.choosing import Choice
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.pending import pending_rows, with_pending
from bayesbandits.choice.rules import Rules
from bayesbandits.data.tables import is_table, read_contexts
from bayesbandits.data.types import Label, Row
from bayesbandits.loop.decision import Decision, decisions_in_bulk, with_labels
from bayesbandits.loop.loop import (
    Check,
    Decided,
    DecidedInBulk,
    Event,
    Loop,
    Reads,
    with_selection_lock,
)
from bayesbandits.policies.situation import Situation


@with_selection_lock
def select(loop: Loop, context: Any, available: Any, own_id: Any = None) -> Decision:
    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        if own_id is not None and loop.history.ids.row_of(own_id) is not None:
            return ()
        choice = _chooser(loop, offer, loop.rules)(offer.situation(context, available))
        return _decided(loop, offer, (choice,), own_id)

    loop.catch_up_to_select(available)
    made = _commit(loop, check, (context, available), own_id is not None)
    return made[0] if own_id is None else _earlier(loop, own_id)


@with_selection_lock
def select_many(
    loop: Loop, n_or_contexts: Any, available: Any, together: bool = False
) -> list[Decision]:
    contexts = list(n_or_contexts) if isinstance(n_or_contexts, Iterator) else n_or_contexts

    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        agent, arms = offer.agent, offer.candidates(available)
        if isinstance(contexts, Integral) and int(contexts) >= 0:
            situations = [offer.situation(None, available)] * int(contexts)
        else:
            rows = None if together else choosing.choose_in_bulk(agent, arms, contexts, loop.rules)
            if rows is not None:
                follows = np.arange(len(rows)) > 0 if loop.rules.silence else None
                return [DecidedInBulk(loop.history.ids.own_token(), replace(rows, follows=follows))]
            situations = offer.situations(contexts, arms, together)
        copies = len(situations) if together and situations else 1
        chooser = _chooser(loop, offer, loop.rules, copies)
        choices = choosing.choose_all(agent, situations[:: copies or 1], chooser)
        return _decided(loop, offer, choices * copies)

    given = [contexts]
    if loop.problem.model.open_inputs and not is_table(contexts):
        with suppress(ValueError):  # a number of decisions, or what the check will refuse
            given = [context for _, context in read_contexts(contexts)]
    loop.catch_up_to_select(available)
    return _commit(loop, check, [*given, available])


@with_selection_lock
def select_set(loop: Loop, oracle: Any, context: Any, available: Any) -> list[Decision]:
    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        if loop.history.earlier:
            raise ValueError(
                "with lags=, each decision is a period of its own, so select_set cannot play "
                "several at once. Make each arm a whole set, as a vector of 0 and 1."
            )
        situation, limits = offer.situation(context, available), loop.limits_of(offer.problem)
        if limits:
            limits.refuse_drawn("select_set")
            situation = situation.take(limits.candidates(offer.agent, situation))
        choices = choosing.choose_set(offer.agent, situation, oracle, loop.rules)
        return _decided(loop, offer, choices)

    loop.catch_up_to_select(available)
    return _commit(loop, check, (context, available))


@with_selection_lock
def propose(loop: Loop, context: Any, available: Any = None) -> Choice:
    """Return a choice without recording it, for a replay that keeps only some choices."""
    loop.catch_up_to_select(available)
    situation, rules = loop.offer.situation(context, available), loop.rules
    if not loop.updater.agent.policy._needs_propensities:
        rules = replace(rules, propensities=False)
    return _chooser(loop, loop.offer, rules)(situation)


@with_selection_lock
def decide(loop: Loop, choices: Sequence[Choice]) -> list[Decision]:
    """Record choices that `propose` made."""
    return _commit(loop, lambda offer, fits: _decided(loop, offer, choices), ())


def _chooser(
    loop: Loop, offer: Offer, rules: Rules, copies: int = 1
) -> Callable[[Situation], Choice]:
    limits, agent = loop.limits_of(offer.problem), offer.agent
    if limits is None:
        choose = choosing.chooser(agent, rules)
    else:
        if loop.silence:  # expiring frees a decision's share of a budget, and makes its value tried
            loop.silence.expire_if_due(loop.history, loop.problem.model)
        choose = limits.chooser(agent, rules, copies)
    if agent.policy._reads_pending_rows:
        return with_pending(choose, pending_rows(loop.history, agent.settled))
    return choose


def _decided(
    loop: Loop, offer: Offer, choices: Sequence[Choice], own_id: Any = None
) -> list[Decided]:
    token, now, rules = loop.history.ids.own_token(), time(), loop.rules
    events: list[Decided] = []
    for situation, position, chance in choices:
        arms, inputs = situation._arms, situation._inputs(position)
        event = Decided(token, arms.labels[position], inputs, now, chance, own_id)
        # A logged chance means little without the candidates that it was among.
        if chance >= 0 and arms is not offer.agent.model.arms:
            event.offer = tuple(arms.labels)
        if events and rules.silence:
            event.follows = True
        if rules.delay:
            offer.agent.verify_silence(inputs)
        events.append(event)
    return events


def _commit(loop: Loop, check: Check, given: Sequence[Any], named: bool = False) -> list[Decision]:
    # Another worker may take the same id, or spend from a budget, before the commit.
    reads = Reads.EVERYTHING if named or loop.has_budget else Reads.ARMS
    events: Any = loop.transact(check, reads, False, given)
    history, model = loop.history, loop.problem.model
    if events and type(events[-1]) is DecidedInBulk:
        rows = replace(events[-1].rows, start=len(history) - len(events[-1].rows))
        return with_labels(decisions_in_bulk(events[-1].token, rows), model)
    made = []
    for row, event in enumerate(events, len(history.arm) - len(events)):
        if type(event) is Decided:
            decision_id = f"{event.token}-{row}"
            history.ids.newest = decision_id, row
            made.append(_shown(loop, decision_id, event.label, event.inputs, event.propensity))
    return made


def _shown(loop: Loop, decision_id: Any, label: Label, inputs: Row, chance: float) -> Decision:
    model = loop.problem.model
    arm = inputs[model.arms.lone_region] if model.arms.region and model.arms.lone_region else label
    decision = Decision(arm, decision_id, inputs, chance if chance >= 0 else None)
    return with_labels([decision], model)[0] if model.has_labelled_fields else decision


def _earlier(loop: Loop, own_id: Any) -> Decision:
    """Return the decision already recorded under `own_id`, an id that the user chose."""
    history, schema = loop.history, loop.problem.model.schema
    row = history.find(own_id)
    inputs = {name: value for name, value in history.known(row).items() if name in schema.inputs}
    return _shown(loop, own_id, history.label(row), inputs, history.propensity.get(row))
