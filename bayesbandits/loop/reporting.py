"""Checks what callers report about their decisions, and commits it."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from numbers import Integral
from time import time
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import is_label
from bayesbandits.data.fields import as_given
from bayesbandits.data.history import History, Moment
from bayesbandits.data.past import refuse_impossible
from bayesbandits.data.reports import read_correction, read_many, read_report, read_values
from bayesbandits.data.rows import present
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.errors import is_number, listing, warn
from bayesbandits.loop.events import Amended, Event, Reported, ReportedInBulk
from bayesbandits.loop.locks import with_both_locks, with_selection_lock
from bayesbandits.loop.log import Checked
from bayesbandits.loop.loop import Loop

# Hosts' clocks differ, so an outcome may seem to come this many seconds before its decision.
_SKEW = 60
_ONLY_SUCCESSES_MOVE = (
    "played= came with an outcome, but silent decisions stay with the arm that was chosen, which "
    "favours the arm played. Call update(decision, None, played=...) as soon as each is played."
)

# Returns the events to commit. It is told whether it may make their fits.
type Check = Callable[[bool], Sequence[Event]]


def update(loop: Loop, decision_id: Any, outcome: Any, played: Any = None, at: Any = None) -> None:
    if played is None and not loop.background.always:
        return _update_now(loop, decision_id, outcome, at)

    def check(fits: bool) -> list[Event]:
        row = (history := loop.history).find(decision_id)
        amended = [] if played is None else _check_played(loop, row, played, outcome)
        if outcome is None and played is not None:
            for event in amended:
                loop.problem.model.check_row_indices(history.known(row) | event.inputs)
            return list(amended)
        if amended and (loop.rules.delay or loop.rules.expiry):
            warn(_ONLY_SUCCESSES_MOVE, UserWarning)
        inputs = amended[0].inputs if amended else {}
        reports = _check_later(loop, row, outcome, _moment(loop, row, at), inputs)
        for report in reports if fits and not history.assumptions(row) else ():
            outcomes = [name for name in report.values if name in history.outcomes]
            known = history.known(row) | inputs | report.values
            label = amended[0].label if amended else None
            report.steps = loop.updater.prepare(
                history, row, outcomes, known, loop.locks.apart, label
            )
        return [*amended, *reports]

    _report(loop, check)


@with_both_locks
def _update_now(loop: Loop, decision_id: Any, outcome: Any, at: Any) -> None:
    """The usual way, on which the check makes the fit."""
    loop.catch_up()
    history, position = loop.history, loop.log.position
    known = history.known(row := history.find(decision_id))
    when = _moment(loop, row, at) if at is not None or loop.rules.delay else None
    events: Sequence[Event]
    if (history.has_expiries and history.assumptions(row)) or (
        history.count.buffer and not history.count.get(row)
    ):
        events = _check_later(loop, row, outcome, when)
    else:
        news, outcomes = read_report(outcome, known, loop.problem.model.schema)
        known.update(news)
        steps = loop.updater.prepare(history, row, outcomes, known, loop.locks.apart)
        when = when and _part(_dating(loop, news, when), 0)
        events = (Reported("outcome", row, news, steps, None, when),) if news else ()

    if events:
        loop.commit(events, position, partial(_recheck, loop))


def _recheck(loop: Loop, events: Sequence[Any]) -> Checked:
    """Another worker may have reported on the same decision meanwhile."""
    loop.follow()
    for event in events:
        values = as_given(event.values, loop.history.fields)
        found = _check_later(loop, event.row, values, event.at)
        same = found and found[0].values.keys() == event.values.keys()
        events = events if same and not loop.updater.has_queued(event.row) else found
    return events, loop.log.position


def _report(loop: Loop, check: Check) -> None:
    if loop.background.always:
        _report_and_go_on(loop, check)
        loop.background.slow_down_if_stale(loop.updater.queued, len(loop.history))
    else:
        _report_and_wait(loop, check)


@with_both_locks
def _report_and_wait(loop: Loop, check: Check) -> None:
    loop.catch_up()
    _commit(loop, check, fits=True)
    loop.catch_up()


@with_selection_lock
def _report_and_go_on(loop: Loop, check: Check) -> None:
    loop.background.raise_failure()
    loop.follow()
    _commit(loop, check, fits=False)
    loop.catch_up_to_select(selecting=False)


def _commit(loop: Loop, check: Check, fits: bool) -> None:
    def recheck(events: Sequence[Event]) -> Checked:
        loop.follow()
        # Without a journal, only decisions can have come during the fit.
        return check(False) if loop.log.is_shared else events, loop.log.position

    position = loop.log.position
    if events := check(fits):
        loop.commit(events, position, recheck)


def _check_later(
    loop: Loop, row: int, outcome: Any, at: Moment | None, inputs: Row | None = None
) -> list[Reported]:
    """Check a report that is to be fitted after its commit. An expiry's values give way to it."""
    history = loop.history
    _refuse_cancelled(history, row)
    known, assumed = history.known(row) | (inputs or {}), history.assumptions(row)
    firm = {name: value for name, value in known.items() if name not in assumed}
    news, _ = read_report(outcome, firm, loop.problem.model.schema)
    _verify(loop, known | news)
    if assumed and at is None and (expiry := loop.rules.expiry) and expiry.seconds:
        at = "seconds", time()  # so that the history shows how late it was
    return [Reported("outcome", row, news, at=_part(_dating(loop, news, at), 0))] if news else []


def _refuse_cancelled(history: History, row: int) -> None:
    if not history.is_decision(row):
        raise ValueError(f"the decision {history.ids.of(row)!r} was cancelled")


def _verify(loop: Loop, row: Row) -> None:
    outcomes = [name for name in loop.history.outcomes if name in row]
    loop.updater.checker(loop.problem).verify(outcomes, row)


def _moment(loop: Loop, rows: Any, at: Any) -> Moment | None:
    """Check when the outcomes of one row, or of an array of rows, happened."""
    delay, history = loop.rules.delay, loop.history
    if at is None:
        return ("seconds", time()) if delay and delay.seconds else None
    if np.ndim(at) and np.shape(at) != np.shape(rows):
        raise ValueError(f"at has {len(at)} values for {np.size(rows)} decisions")
    given, by_round = list(at) if np.ndim(at) else [at], delay and not delay.seconds
    if by_round and all(isinstance(v, Integral) and not isinstance(v, bool) for v in given):
        if not ((when := np.array(given)) > rows).all() or when.max() > len(history):
            raise ValueError(f"at must be a round from the decision's to the last, {len(history)}")
        return "round", when
    when = np.array(list(map(_seconds, given)))
    if (when < np.asarray(history.time)[rows] - _SKEW).any():
        raise ValueError("at is before the decision. A time with no zone is read as local time.")
    if (when > time() + _SKEW).any():
        raise ValueError("at is in the future. A time with no zone is read as local time.")
    if by_round:
        times = history.stamps(np.arange(len(history)) + 1, time())
        return "round", np.maximum(times.searchsorted(when, "right"), np.add(rows, 1))
    return "seconds", when


def _dating(loop: Loop, values: Mapping[str, Any], at: Moment | None) -> Moment | None:
    """A row has one time. Under a `Delay` it ends the wait, so no other outcome may set it."""
    delayed = loop.updater.agent.delayed
    return None if at and at[0] == "seconds" and delayed and delayed.outcome not in values else at


def _seconds(value: Any) -> float:
    if isinstance(value, datetime | np.datetime64) and not pd.isna(value):
        return pd.Timestamp(value).to_pydatetime(warn=False).timestamp()
    if is_number(value) and not isinstance(value, bool) and 0 <= value < 1e11:
        return float(value)
    raise ValueError(f"at must be a datetime, or seconds since 1970, not {value!r}")


def _check_played(loop: Loop, row: int, played: Any, outcome: Any) -> list[Amended]:
    history, model = loop.history, loop.problem.model
    arms, label, known = model.arms, history.label(row), history.known(row)
    if arms.region and (arms.lone_region or isinstance(played, dict)):
        given: dict[Any, Any] = played if isinstance(played, dict) else {arms.lone_region: played}
        if not given.keys() <= arms.region.parts.keys():
            raise ValueError(f"played may set {listing(arms.region.parts)}, not {listing(given)}")
        inputs = {name: model.schema.inputs[name].one(value) for name, value in given.items()}
        if all(np.array_equal(known[name], value) for name, value in inputs.items()):
            return []
    elif is_label(played) and played == label:  # `available=` may have given it other inputs
        return []
    else:
        position = arms.position(arms.own_labels([played])[0], "played")
        _require_no_outcome(loop, row, "its arm cannot change")
        return [Amended(row, arms.labels[position], _inputs_played(loop, row, position, outcome))]
    _require_no_outcome(loop, row, "its inputs cannot change")
    return [Amended(row, label, inputs)]


def _inputs_played(loop: Loop, row: int, position: int, outcome: Any) -> Row:
    """What `available=` set for the chosen arm says nothing of the other, so the report must."""
    arms, schema, known = (
        loop.problem.model.arms,
        loop.problem.model.schema,
        loop.history.known(row),
    )
    stated = read_values(outcome, schema, known) if isinstance(outcome, Mapping | pd.Series) else {}
    numbers = {name for name, field in schema.inputs.items() if field.length is None}
    chosen = arms.positions.get(label := loop.history.label(row))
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
    def check(fits: bool) -> list[Event]:
        _require_no_outcome(loop, row := loop.history.find(decision_id), "it cannot be cancelled")
        return [Amended(row, None, {})] if loop.history.is_decision(row) else []

    _report(loop, check)


def update_many(loop: Loop, ids: list[Any], outcomes: Any, at: Any) -> None:
    def check(fits: bool) -> list[Event]:
        history, model = loop.history, loop.problem.model
        values = read_many(outcomes, len(ids), model.schema)
        if not ids:
            return []
        when = _moment(loop, rows := history.find_many(ids), at)
        plain = _first_reports(loop, rows, values)
        events = _check_singly(loop, rows, values, when, ~plain)
        if not plain.any():
            return list(events)
        bulk = ReportedInBulk(rows[plain], {name: own[plain] for name, own in values.items()})
        bulk.at = _dating(loop, values, _part(when, plain))
        filled = history.take(bulk.rows, bulk.values)
        refuse_impossible(filled, model, pd.Index(np.flatnonzero(plain)))
        loop.updater.agent.scores(filled, np.flatnonzero(filled.complete(model.schema)))
        if fits:
            bulk.steps = loop.updater.prepare_rows(filled, history, loop.locks.apart)
        return [bulk, *events]

    _report(loop, check)


def _first_reports(loop: Loop, rows: Array, values: Columns) -> Array:
    """Mark the reports that are whole, and alone, and about a decision that knows none of it."""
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
    loop: Loop, rows: Array, values: Columns, when: Moment | None, marked: Array
) -> list[Reported]:
    """Check repeats, late outcomes and partial ones as `update` would."""
    reports: dict[int, tuple[int, Row]] = {}
    for i in np.flatnonzero(marked).tolist():
        report = reports.setdefault(rows.item(i), (i, {}))[1]
        for name, value in ((n, own[i]) for n, own in values.items() if not np.isnan(own[i]).any()):
            report.setdefault(name, value)
            if not np.array_equal(report[name], value):
                raise ValueError(f"row {i} gives its decision a second, different {name!r}")
    events = []
    for row, (i, report) in reports.items():
        try:
            given = as_given(report, loop.history.fields)
            events += _check_later(loop, row, given, _part(when, i))
        except ValueError as error:
            raise ValueError(f"in row {i} of the outcomes, {error}") from None
    return events


def _part(when: Moment | None, kept: Any) -> Moment | None:
    """Pick some rows' times. One time serves them all, as a plain number."""
    return when and (when[0], when[1][kept] if np.size(when[1]) > 1 else np.asarray(when[1]).item())


@with_both_locks
def correct(loop: Loop, decision_id: Any, outcome: Any) -> None:
    loop.follow()
    loop.expire()
    history, model, position = loop.history, loop.problem.model, loop.log.position
    known = history.known(row := history.find(decision_id))
    _refuse_cancelled(history, row)
    values = read_correction(outcome, known, model.schema, model.arms.columns)
    _verify(loop, known | values)
    rebuilt = loop.updater.rebuild(history, loop.problem, loop.locks.apart, corrected=(row, values))
    loop.commit([Reported("correction", row, values, rebuilt=rebuilt)], position)
