"""Checks what callers report about their decisions, and commits it."""

# Without this, each round would work out the annotations of its nested functions again.
from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from numbers import Integral
from time import time
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.choice.offer import Offer
from bayesbandits.data.arms import is_label
from bayesbandits.data.fields import PLAIN_NUMBERS, as_given
from bayesbandits.data.history import History, Moment
from bayesbandits.data.model import Model
from bayesbandits.data.past import refuse_impossible
from bayesbandits.data.reports import read_many, read_values
from bayesbandits.data.rows import present
from bayesbandits.data.schema import Schema
from bayesbandits.data.silence import Delay
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.data.waits import SKEW
from bayesbandits.errors import is_number, listing, warn
from bayesbandits.loop.loop import (
    Amended,
    Check,
    Event,
    Loop,
    Reads,
    Reported,
    ReportedInBulk,
    with_both_locks,
    with_selection_lock,
)

_ONLY_SUCCESSES_MOVE = (
    "played= came with an outcome, but silent decisions stay with the arm that was chosen, which "
    "favours the arm played. Call update(decision, None, played=...) as soon as each is played."
)


def update(loop: Loop, decision_id: Any, outcome: Any, played: Any = None, at: Any = None) -> None:
    def check(offer: Offer, fits: bool) -> Sequence[Event]:
        row = loop.history.find(decision_id)
        amended = None if played is None else _check_played(loop, offer, row, played, outcome)
        if outcome is None and played is not None:
            return [amended] if amended else []
        if amended and loop.rules.silence:
            warn(_ONLY_SUCCESSES_MOVE, UserWarning)
        when = _moment(loop, row, at) if at is not None or loop.updater.silence else None
        reports = _check_outcome(loop, offer, row, outcome, when, fits, amended)
        return [amended, *reports] if amended else reports

    _report(loop, check, (outcome,))


def _report(loop: Loop, check: Check, given: Sequence[Any] = ()) -> None:
    if loop.background.always:
        _report_and_go_on(loop, check, given)
        loop.background.slow_down_if_stale(loop.updater.queued, len(loop.history))
    else:
        _report_and_wait(loop, check, given)


@with_both_locks
def _report_and_wait(loop: Loop, check: Check, given: Sequence[Any]) -> None:
    loop.catch_up()
    loop.transact(check, Reads.REPORTS, True, given)
    if loop.updater.is_behind:
        loop.catch_up()


@with_selection_lock
def _report_and_go_on(loop: Loop, check: Check, given: Sequence[Any]) -> None:
    loop.background.raise_failure()
    loop.follow()
    loop.transact(check, Reads.REPORTS, False, given)
    loop.catch_up_to_select(selecting=False)


def _check_outcome(
    loop: Loop,
    offer: Offer,
    row: int,
    outcome: Any,
    at: Moment | None,
    fits: bool = False,
    amended: Amended | None = None,
) -> Sequence[Reported]:
    """Check one report, and return its event, or no event if it has nothing new.

    If `fits` is true, the event may carry the fit. The report replaces any values from an `Expiry`.
    """
    history, updater, problem = loop.history, loop.updater, offer.problem
    if history.count.buffer:
        _refuse_cancelled(history, row)
    known = firm = history.known(row)
    if amended:
        known.update(amended.inputs)
    if history.has_expiries:
        assumed = history.assumptions(row)
        firm = {name: value for name, value in known.items() if name not in assumed}
    news, outcomes = _read_report(outcome, firm, problem.model.schema)
    if not news:
        return ()
    known.update(news)
    event = Reported("outcome", row, news, None, None, at and _part(_dating(loop, news, at), 0))
    if fits and problem is loop.problem and updater.learns_at_once(history, row, news):
        label = amended.label if amended else None
        event.steps = updater.prepare(history, row, outcomes, known, loop.locks.run_unlocked, label)
    else:
        _verify(loop, offer, known)
    return (event,)


def _read_report(report: Any, known: Row, schema: Schema) -> tuple[Row, list[str]]:
    """Return the values that are new, and which of them are outcomes."""
    lone = schema.lone_outcome if type(report) in PLAIN_NUMBERS else None
    if lone:
        field, reads = lone
        if field.name not in known and known.keys() >= reads:
            return {field.name: field.one(report)}, [field.name]
    values = read_values(report, schema, known)
    _refuse_changes(values, known)
    news = {name: value for name, value in values.items() if name not in known}
    outcomes = [name for name in news if name in schema.outcomes]
    _require_reads(outcomes, known.keys() | news.keys(), schema)
    return news, outcomes


def _refuse_changes(values: Row, known: Row) -> None:
    for name, value in values.items():
        if name in known and not np.array_equal(value, known[name]):
            raise ValueError(
                f"{name!r} is already {known[name]} for this decision, and cannot become {value}. "
                "If the first was a mistake, use correct()."
            )


def _read_correction(report: Any, known: Row, schema: Schema, set_by_arms: Collection[str]) -> Row:
    values = read_values(report, schema, known)
    for name, value in values.items():
        if name not in known:
            raise ValueError(f"this decision has no {name!r} to correct. Use update().")
        if name in set_by_arms and not np.array_equal(value, known[name]):
            raise ValueError(f"{name!r} was set by the arm, and cannot be corrected")
    return values


def _require_reads(outcomes: Iterable[str], given: Collection[str], schema: Schema) -> None:
    for outcome in outcomes:
        for name in schema.outcome_reads[outcome]:
            if name not in given and name in schema.earlier:
                raise ValueError(
                    f"{outcome!r} depends on {schema.earlier[name].earlier_of!r} in the periods "
                    "before, which one of them lacks. Give it with that decision's outcome first."
                )
            if name not in given:
                raise ValueError(
                    f"the likelihood of {outcome!r} needs {name!r}, which this decision lacks. "
                    f"Give both: update(decision, {{{outcome!r}: ..., {name!r}: ...}})."
                )


def _refuse_cancelled(history: History, row: int) -> None:
    if not history.is_decision(row):
        raise ValueError(f"the decision {history.ids.of(row)!r} was cancelled")


def _verify(loop: Loop, offer: Offer, row: Row) -> None:
    outcomes = [name for name in loop.history.outcomes if name in row]
    agent = offer.agent
    if not agent.model.has_same_slots(offer.problem.model):
        agent = loop.updater.checker(offer.problem)
    agent.verify(outcomes, row)


def _moment(loop: Loop, rows: Any, at: Any) -> Moment | None:
    """Check `at`, and return when the outcomes of one row or of an array of rows happened.

    The result is ("seconds", times) or ("round", rounds), or None if no time needs recording.
    """
    rule, history = loop.rules.silence, loop.history
    if at is None:
        return ("seconds", time()) if rule and rule.seconds else None
    if np.ndim(at) and np.shape(at) != np.shape(rows):
        raise ValueError(f"at has {len(at)} values for {np.size(rows)} decisions")
    given = list(at) if np.ndim(at) else [at]
    by_round = isinstance(rule, Delay) and not rule.seconds
    if by_round and all(isinstance(v, Integral) and not isinstance(v, bool) for v in given):
        when = np.array(given)
        if not (when > rows).all() or when.max() > len(history):
            raise ValueError(f"at must be a round from the decision's to the last, {len(history)}")
        return "round", when
    when = np.array(list(map(_seconds, given)))
    if (
        when
        < np.asarray(history.time)[rows] - history.clock_errors[0].take(np.atleast_1d(rows)) - SKEW
    ).any():
        raise ValueError("at is before the decision. A time with no zone is read as local time.")
    if (when > time() + SKEW).any():
        raise ValueError("at is in the future. A time with no zone is read as local time.")
    if by_round:
        times = history.stamps(np.arange(len(history)) + 1, time())
        return "round", np.maximum(times.searchsorted(when, "right"), np.add(rows, 1))
    return "seconds", when


def _dating(loop: Loop, values: Mapping[str, Any], at: Moment | None) -> Moment | None:
    """Return `at`, or None if it should not be recorded for a report of these values.

    A row has only one outcome time in seconds, which ends its wait. So under an `Expiry` or a
    `Delay`, only an outcome that the rule waits for may set that time.
    """
    silence = loop.silence
    is_other = silence and silence.awaited.keys().isdisjoint(values)
    return None if at and at[0] == "seconds" and is_other else at


def _seconds(value: Any) -> float:
    if isinstance(value, datetime | np.datetime64) and not pd.isna(value):
        return pd.Timestamp(value).to_pydatetime(warn=False).timestamp()
    if is_number(value) and not isinstance(value, bool) and 0 <= value < 1e11:
        return float(value)
    raise ValueError(f"at must be a datetime, or seconds since 1970, not {value!r}")


def _check_played(loop: Loop, offer: Offer, row: int, played: Any, outcome: Any) -> Amended | None:
    history, model = loop.history, offer.problem.model
    arms, label, known = model.arms, history.label(row), history.known(row)
    if arms.region and (arms.lone_region or isinstance(played, dict)):
        given: dict[Any, Any] = played if isinstance(played, dict) else {arms.lone_region: played}
        if not given.keys() <= arms.region.parts.keys():
            raise ValueError(f"played may set {listing(arms.region.parts)}, not {listing(given)}")
        inputs = {name: model.schema.inputs[name].one(value) for name, value in given.items()}
        if all(np.array_equal(known[name], value) for name, value in inputs.items()):
            return None
        _require_no_outcome(loop, row, "its inputs cannot change")
    elif is_label(played) and played == label:  # `available=` may have given it other inputs
        return None
    else:
        position = arms.position(arms.lookup.own([played])[0], "played")
        _require_no_outcome(loop, row, "its arm cannot change")
        label = arms.labels[position]
        inputs = _inputs_played(history, model, row, position, outcome)
    model.check_row_indices(known | inputs)
    return Amended(row, label, inputs)


def _inputs_played(history: History, model: Model, row: int, position: int, outcome: Any) -> Row:
    """Return the inputs of the arm that was really played.

    If `available=` overrode an input of the chosen arm, the report must give that input.
    """
    arms, schema, known = model.arms, model.schema, history.known(row)
    stated = read_values(outcome, schema, known) if isinstance(outcome, Mapping | pd.Series) else {}
    numbers = {name for name, field in schema.inputs.items() if field.length is None}
    label = history.label(row)
    chosen = arms.positions.get(label)
    for name in numbers.intersection(arms.fixed) - stated.keys() if chosen is not None else ():
        if not np.array_equal(known.get(name, np.nan), arms.columns[name][chosen]):
            raise ValueError(
                f"available= set {name!r} for {label!r}, so give its value for the arm played "
                "too, in a dict with the outcome"
            )
    own = {name: arms.row(position)[name] for name in arms.fixed}
    return own | {
        n: v for n, v in stated.items() if n in numbers or n in schema.inputs.keys() - own
    }


def _require_no_outcome(loop: Loop, row: int, so: str) -> None:
    history = loop.history
    if set(history.outcomes).intersection(history.known(row)) - set(history.assumptions(row)):
        raise ValueError(f"the decision {history.ids.of(row)!r} has an outcome, so {so}")


def cancel(loop: Loop, decision_id: Any) -> None:
    def check(offer: Offer, fits: bool) -> list[Event]:
        row = loop.history.find(decision_id)
        _require_no_outcome(loop, row, "it cannot be cancelled")
        return [Amended(row, None, {})] if loop.history.is_decision(row) else []

    _report(loop, check)


def update_many(loop: Loop, ids: list[Any], outcomes: Any, at: Any) -> None:
    def check(offer: Offer, fits: bool) -> list[Event]:
        history, model = loop.history, offer.problem.model
        values = read_many(outcomes, len(ids), model)
        if not ids:
            return []
        rows = history.find_many(ids)
        when = _moment(loop, rows, at)
        plain = _first_reports(loop, rows, values)
        events = _check_singly(loop, offer, rows, values, when, ~plain)
        if not plain.any():
            return list(events)
        bulk = ReportedInBulk(rows[plain], {name: own[plain] for name, own in values.items()})
        bulk.at = _dating(loop, values, _part(when, plain))
        filled = history.take(bulk.rows, bulk.values)
        refuse_impossible(filled, model, pd.Index(np.flatnonzero(plain)))
        loop.updater.agent.scores(filled, np.flatnonzero(filled.complete(model.schema)))
        if fits and offer.problem is loop.problem and not loop.silence:
            bulk.steps = loop.updater.prepare_rows(filled, history, loop.locks.run_unlocked)
        return [bulk, *events]

    _report(loop, check, outcomes if isinstance(outcomes, list | tuple) else [outcomes])


def _first_reports(loop: Loop, rows: Array, values: Columns) -> Array:
    """Return a boolean mask of the reports that can be learned in bulk.

    Such a report has no missing value, and is the first and only report about its decision.
    """
    history, schema = loop.history, loop.problem.model.schema
    plain = history.count.take(rows) > 0
    if not (np.diff(rows) > 0).all():
        plain &= ~pd.Index(rows).duplicated(keep=False)
    for name in {*values, *schema.outcomes}:
        plain &= ~present(history.columns[name].take(rows))
    for name, column in values.items():
        plain &= present(column)
        for read in set(schema.outcome_reads.get(name, ())) - values.keys():
            plain &= present(history.columns[read].take(rows))
    return plain


def _check_singly(
    loop: Loop, offer: Offer, rows: Array, values: Columns, when: Moment | None, marked: Array
) -> list[Reported]:
    """Check each report in the mask `marked` as `update` would, and return the events."""
    reports: dict[int, tuple[int, Row]] = {}
    for i in np.flatnonzero(marked).tolist():
        report = reports.setdefault(rows.item(i), (i, {}))[1]
        for name, value in ((n, own[i]) for n, own in values.items() if not np.isnan(own[i]).any()):
            report.setdefault(name, value)
            if not np.array_equal(report[name], value):
                raise ValueError(f"row {i} gives its decision a second, different {name!r}")
    events: list[Reported] = []
    for row, (i, report) in reports.items():
        try:
            given = as_given(report, offer.problem.model.schema.fields)
            events += _check_outcome(loop, offer, row, given, _part(when, i))
        except ValueError as error:
            raise ValueError(f"in row {i} of the outcomes, {error}") from None
    return events


def _part(when: Moment | None, kept: Any) -> Moment | None:
    """Pick some rows' times. If all the rows share one time, return it as a plain number."""
    return when and (when[0], when[1][kept] if np.size(when[1]) > 1 else np.asarray(when[1]).item())


@with_both_locks
def correct(loop: Loop, decision_id: Any, outcome: Any) -> None:
    def check(offer: Offer, fits: bool) -> list[Event]:
        history, problem = loop.history, offer.problem
        row = history.find(decision_id)
        _refuse_cancelled(history, row)
        known = history.known(row)
        values = _read_correction(outcome, known, problem.model.schema, problem.model.arms.columns)
        _verify(loop, offer, known | values)
        event = Reported("correction", row, values)
        # Later rows read a lagged input, so the refit waits until the history has the new value.
        if fits and problem is loop.problem and values.keys().isdisjoint(history.earlier.values()):
            corrected = row, values
            event.rebuilt = loop.updater.rebuild(
                history, problem, loop.locks.run_unlocked, corrected=corrected
            )
        return [event]

    loop.follow()
    loop.expire()
    loop.transact(check, Reads.ARMS, True, (outcome,))
