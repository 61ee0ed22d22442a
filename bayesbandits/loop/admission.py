"""Lets the new labels in a call join their open dimensions, before the call itself is made.

They join only if the call would then pass its checks, so that bad input changes nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from numbers import Integral
from typing import Any

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.problem import Problem
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.past import read_past, refuse_impossible
from bayesbandits.data.reports import read_many, read_values, refuse_changes, require_reads
from bayesbandits.data.tables import is_table, read_contexts
from bayesbandits.loop.loop import Loop


def admit(loop: Loop, given: Sequence[Any], check: Callable[[Problem], object]) -> None:
    """`given` holds the call's rows and tables. Call with no lock held."""
    if not find_newcomers(loop.updater.agent.model.open_inputs, given):
        return

    def change(problem: Problem) -> Problem:
        problem = problem.admitting(find_newcomers(problem.model.open_inputs, given))
        check(problem)
        return problem

    if not (loop.background.always and loop.fill_spare_slots(change)):
        loop.change_arms(change)


def admit_request(loop: Loop, context: Any, available: Any) -> None:
    admit(loop, (context, available), lambda new: _offer(loop, new).situation(context, available))


def admit_requests(loop: Loop, contexts: Any, available: Any, together: bool) -> Any:
    """Return the contexts, as an iterator can be read only once."""
    contexts = list(contexts) if isinstance(contexts, Iterator) else contexts
    rows = [contexts]
    if not is_table(contexts):
        with suppress(ValueError):  # a number of decisions
            rows = [context for _, context in read_contexts(contexts)]

    def check(problem: Problem) -> None:
        offer = _offer(loop, problem)
        if isinstance(contexts, Integral):
            offer.situation(None, available)
        else:
            offer.situations(contexts, offer.candidates(available), together)

    admit(loop, [*rows, available], check)
    return contexts


def admit_report(loop: Loop, decision_id: Any, report: Any, corrects: bool = False) -> None:
    def check(problem: Problem) -> None:
        known = loop.history.known(loop.history.find(decision_id))
        row = known | (values := read_values(report, schema := problem.model.schema))
        if not corrects:
            refuse_changes(values, {name: known[name] for name in known.keys() & schema.inputs})
        complete = [n for n, reads in schema.outcome_reads.items() if row.keys() >= {n, *reads}]
        problem.model.check_row(complete, row)

    admit(loop, [report], check)


def admit_reports(loop: Loop, ids: list[Any], reports: Any) -> None:
    def check(problem: Problem) -> None:
        values = read_many(reports, len(ids), problem.model.schema)
        rows = loop.history.take(loop.history.find_many(ids), values)
        for outcome in problem.model.schema.outcomes:
            lacking = [n for n in rows.columns if (rows.has(outcome) & ~rows.has(n)).any()]
            require_reads([outcome], rows.columns.keys() - lacking, problem.model.schema)
        refuse_impossible(rows, problem.model, range(len(rows)))

    admit(loop, reports if isinstance(reports, list | tuple) else [reports], check)


def admit_past(loop: Loop, table: Any, count: Any) -> None:
    censored = bool(loop.rules.delay)
    admit(loop, [table], lambda problem: read_past(table, count, problem.model, censored))


def looking_at(agent: Agent, *given: Any) -> Agent:
    """Return a stand-in for the agent, to which new labels are spare slots. None of them joins."""
    if not (newcomers := find_newcomers(agent.model.open_inputs, given)):
        return agent
    stand_in = copy(agent)
    stand_in.model = agent.model.in_spare_slots(newcomers)
    return stand_in


def _offer(loop: Loop, problem: Problem) -> Offer:
    """Make an offer that is good only for checking requests."""
    agent = copy(loop.updater.agent)
    agent.model, agent.statistics = problem.model, None
    return Offer(agent, problem)
