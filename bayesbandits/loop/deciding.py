"""Checks a request, has the policy choose, and commits the decisions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from time import time
from typing import Any

from bayesbandits.choice import choosing
from bayesbandits.choice.choosing import Choice
from bayesbandits.choice.rules import Rules
from bayesbandits.data.types import Label, Row
from bayesbandits.loop.decision import Decision, decisions_in_bulk
from bayesbandits.loop.events import Decided, DecidedInBulk, Event
from bayesbandits.loop.locks import with_selection_lock
from bayesbandits.loop.log import Checked
from bayesbandits.loop.loop import Loop
from bayesbandits.policies.situation import Situation


@with_selection_lock
def select(loop: Loop, context: Any, available: Any, own_id: Any = None) -> Decision:
    loop.catch_up_to_select(available)
    if own_id is not None and (earlier := _earlier(loop, own_id)):
        return earlier[0]
    situation, rules = loop.offer.situation(context, available), loop.rules
    agent = loop.updater.agent
    has_limits = rules.constraints or agent.model.arms.region
    if own_id is not None or has_limits or rules.propensities or rules.delay:
        return _choose(loop, [situation], own_id=own_id)[0]
    position, chance = choosing.choose(agent, situation, rules)
    history, label = loop.history, situation._arms.labels[position]
    token, inputs = history.ids.token or history.ids.new_token(), situation._inputs(position)
    loop.commit((Decided(token, label, inputs, time(), chance),), loop.log.position)
    decision_id = f"{token}-{(row := len(history.arm) - 1)}"
    history.ids.newest = decision_id, row
    return Decision(label, decision_id, inputs)


@with_selection_lock
def select_many(
    loop: Loop, n_or_contexts: Any, available: Any, together: bool = False
) -> list[Decision]:
    loop.catch_up_to_select(available)
    offer, history = loop.offer, loop.history
    agent, arms = offer.agent, offer.candidates(available)
    if isinstance(n_or_contexts, Integral) and int(n_or_contexts) >= 0:
        situations = [offer.situation(None, available)] * int(n_or_contexts)
    elif together:
        situations = offer.situations(n_or_contexts, arms, together)
    elif (rows := choosing.choose_in_bulk(agent, arms, n_or_contexts, loop.rules)) is not None:
        token = history.ids.token or history.ids.new_token()
        loop.commit([DecidedInBulk(token, rows)], loop.log.position)
        return decisions_in_bulk(token, replace(rows, start=len(history) - len(rows)))
    else:
        situations = offer.situations(n_or_contexts, arms)
    if not (together and situations):
        return _choose(loop, situations)
    return _choose(loop, situations[:1], len(situations))


@with_selection_lock
def select_set(loop: Loop, oracle: Any, context: Any, available: Any) -> list[Decision]:
    loop.catch_up_to_select(available)
    situation = loop.offer.situation(context, available)
    if limits := loop.limits:
        limits.refuse_drawn("select_set")
        situation = situation.take(limits.candidates(loop.updater.agent, situation))
    return _decide(loop, choosing.choose_set(loop.updater.agent, situation, oracle, loop.rules))


@with_selection_lock
def propose(loop: Loop, context: Any, available: Any = None) -> Choice:
    """Choose without recording, for a replay that keeps only some choices."""
    loop.catch_up_to_select(available)
    situation, rules = loop.offer.situation(context, available), loop.rules
    if not loop.updater.agent.policy._needs_propensities:
        rules = replace(rules, propensities=False)
    return _chooser(loop, rules)(situation)


def _chooser(loop: Loop, rules: Rules, copies: int = 1) -> Callable[[Situation], Choice]:
    agent, limits = loop.updater.agent, loop.limits
    return limits.chooser(agent, rules, copies) if limits else choosing.chooser(agent, rules)


def _choose(
    loop: Loop, situations: Sequence[Situation], copies: int = 1, own_id: Any = None
) -> list[Decision]:
    def choose() -> list[Choice]:
        chooser = _chooser(loop, loop.rules, copies)
        return choosing.choose_all(loop.updater.agent, situations, chooser) * copies

    # Another worker may spend from a budget between this choice and its commit.
    again = choose if loop.limits and loop.limits.has_budget else None
    return _decide(loop, choose(), again, own_id)


def _decide(
    loop: Loop,
    choices: Sequence[Choice],
    again: Callable[[], list[Choice]] | None = None,
    own_id: Any = None,
) -> list[Decision]:
    token, now = loop.history.ids.token or loop.history.ids.new_token(), time()
    events: list[Decided] = []

    def check(choices: Sequence[Choice]) -> Checked:
        events[:] = [
            Decided(token, s.labels[at], s._inputs(at), now, p, own_id, _offer_of(loop, s, p))
            for s, at, p in choices
        ]
        for event in events if loop.rules.delay else ():
            loop.updater.agent.verify_silence(event.inputs)
        return list(events), loop.log.position

    def recheck(_: Sequence[Event]) -> Checked:
        loop.follow()
        if own_id is not None and _earlier(loop, own_id):  # from another worker
            return check([])
        return check(again() if again else choices)

    loop.commit(*check(choices), recheck)
    if own_id is not None:
        return _earlier(loop, own_id)
    rows = enumerate(events, len(loop.history) - len(events))
    return [_shown(loop, f"{token}-{row}", e.label, e.inputs, e.propensity) for row, e in rows]


def _offer_of(loop: Loop, situation: Situation, chance: float) -> tuple[Label, ...] | None:
    """A logged chance means little without the candidates that it was among."""
    usual = situation._arms is loop.updater.agent.model.arms
    return tuple(situation.labels) if chance >= 0 and not usual else None


def _shown(loop: Loop, decision_id: Any, label: Label, inputs: Row, chance: float) -> Decision:
    lone = loop.problem.model.arms.lone_region
    arm = inputs[lone] if lone else label
    return Decision(arm, decision_id, inputs, chance if chance >= 0 else None)


def _earlier(loop: Loop, own_id: Any) -> list[Decision]:
    """Return the decision that has the caller's id, if there is one."""
    history, schema = loop.history, loop.problem.model.schema
    if history.ids.row_of(own_id) is None:
        return []
    known = history.known(row := history.find(own_id))
    inputs = {name: value for name, value in known.items() if name in schema.inputs}
    return [_shown(loop, own_id, history.label(row), inputs, history.propensity.get(row))]


decide = with_selection_lock(_decide)
