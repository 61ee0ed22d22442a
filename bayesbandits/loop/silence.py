"""What it means that a decision has no report, under an `Expiry` or a `Delay`.

A decision is *silent* while it has no report. It has *settled* once it and every earlier decision
have been reported or have expired. The agent learns settled decisions as ordinary rows. Among the
later, *unsettled* decisions, only the successes may be known, so they would be a biased sample.
`unsettled.py` adds them as censored data.

The *awaited* outcomes are those that the `Expiry` or the `Delay` applies to.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from math import ceil, inf, log2
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data import waits
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.reports import read_values
from bayesbandits.data.rows import Rows
from bayesbandits.data.silence import Delay, Expiry
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Row
from bayesbandits.errors import ModelError, listing, warn

# An expiry is too short once this many outcomes, and this share of an arm's, have outlived it.
_FEWEST_LATE, _MOST_LATE = 5, 0.02
# If even the oldest decisions still get reports, the horizon is about this many times their age.
_BEYOND = 16
# A fit is out of date once one arm's decisions have grown by this share, and by this many.
_ARM_GROWTH, _FEWEST_FOR_AN_ARM = 0.25, 16


class Mark(NamedTuple):
    """A moment, given by the number of rounds, the number of reports and the time."""

    rounds: float
    reports: float
    time: float


class Census(NamedTuple):
    """The rows that are not forgotten, with only the awaited outcomes, and which have settled."""

    rows: Rows
    times: Array  # of the decisions and then of their outcomes, by this host's clock
    now: float
    settled: int
    horizon: float  # how long a decision stays unsettled, as a multiple of the expiry
    late: tuple[int, int]  # if many reports come after the horizon: how many, out of how many


class Silence(Stateful):
    """Tracks which of a history's decisions have settled, and when the rest need a new fit."""

    learned = ("settled", "reports", "due", "fitted_at")

    def __init__(self, rule: Expiry | Delay, model: Model) -> None:
        if model.schema.earlier:
            raise ValueError(
                f"{type(rule).__name__} does not go with lags=. Leave it out: a period with no "
                "outcome stays pending, and its inputs carry over all the same. If silence means "
                "0, report the 0."
            )
        self.rule = rule
        self.stated = _stated(rule, model) if isinstance(rule, Expiry) else {}
        # The awaited outcomes, each with the value that it takes if no report ever comes.
        self.awaited = {n: v for n, v in self.stated.items() if n in model.schema.outcomes}
        if isinstance(rule, Delay):
            self.awaited = {_delayed_outcome(model): 0}
        self.settled = 0  # the agent has been given the decisions before this row
        self.reports = 0  # a count of all that has been reported
        self.due = [0.0, 0.0, 0.0]  # the `Mark` at which the agent is next brought up to date
        self.fitted_at = 0  # the round at which it last was
        self._room, self._counted, self._safe_until = np.zeros(0), 0, 0
        self._unexpired = 0  # every decision before this row is past its expiry

    def restore(self, state: dict[str, Any]) -> None:
        super().restore({"fitted_at": 0} | state)  # with none, the next decision makes a new fit

    def mark(self, history: History) -> Mark:
        return Mark(len(history), self.reports, history.now())

    def is_due(self, history: History) -> bool:
        rounds, reports, time = self.due
        if len(history.arm) >= rounds or self.reports >= reports:
            return True
        if len(history.arm) >= self._safe_until and self._has_busy_arm(history):
            return True
        return time < inf and history.now() >= time

    def _has_busy_arm(self, history: History) -> bool:
        """Tell whether some arm has had enough new decisions since the last fit to need a refit.

        The total count is not enough to go by. Late in a long run, a new arm could get every
        decision for a long time while the total grew by only a small fraction.
        """
        if not self._counted:
            before = np.bincount(np.add(history.arm[: self.fitted_at], 1).astype(int))
            self._room = np.maximum(_ARM_GROWTH * before, _FEWEST_FOR_AN_ARM)
            self._counted = self.fitted_at
        size = len(history.labels) + 1
        room = np.append(self._room, [_FEWEST_FOR_AN_ARM] * (size - len(self._room)))
        room -= np.bincount(np.add(history.arm[self._counted :], 1).astype(int), minlength=size)
        self._room, self._counted = room, len(history)
        self._safe_until = len(history) + min(ceil(room.min()), _FEWEST_FOR_AN_ARM)
        return self._safe_until <= len(history)

    def note_fit(self, rounds: int, due: Mark) -> None:
        self.fitted_at, self.due = rounds, list(due)
        self._counted, self._safe_until = 0, rounds + _FEWEST_FOR_AN_ARM

    def fall_due(self) -> None:
        self.due = [0.0, 0.0, 0.0]

    def settles(self, history: History, row: int, values: Row) -> bool:
        """Tell whether a report of `values` settles the oldest unsettled decision.

        It must be that decision's first report, and have every awaited outcome.
        """
        if row != self.settled or not values.keys() >= self.awaited.keys() or self.rule._declares:
            return False
        firm = history.known(row).keys() - history.assumptions(row)
        return firm.isdisjoint(history.outcomes)

    # Expiring

    def expire_if_due(self, history: History, model: Model) -> None:
        row, rule = self._unexpired, self.rule
        if isinstance(rule, Expiry) and row < len(history):
            seconds = history.now() - history.time[row]
            if not seconds >= 0 or rule._share(seconds, len(history) - 1 - row) >= 1:
                self.expire(history, model)

    def expire(self, history: History, model: Model) -> None:
        """Give the overdue decisions the expiry's values.

        Each worker does this for itself, and none of it goes to a journal. So a worker whose clock
        is wrong cannot end the others' decisions.
        """
        if not isinstance(self.rule, Expiry):
            return
        rows, now = history.rows(self._unexpired, names=self.awaited), history.now()
        times = waits.believable(history.local_times(self._unexpired)[0], now)
        running = self.rule._share(now - times, len(history) - rows.rounds) < 1
        running &= rows.decided
        overdue = rows.decided & ~running & ~np.all([rows.has(n) for n in self.awaited], 0)
        for some in history.in_chunks(rows.start + np.flatnonzero(overdue)):
            for name, expiring in list(self._missing(history.take(some, {}), model)):
                history.assume(expiring, name, self.stated[name])
        self._unexpired = rows.start + int(np.append(running, True).argmax())

    def _missing(self, rows: Rows, model: Model) -> Iterator[tuple[str, Array]]:
        """Yield each name that the expiry gives a value, with the history's rows to fill in.

        A row that the model would then rule out is left pending, with a warning.
        """
        filled, refused = self.filled(rows), np.zeros(len(rows), bool)
        for name in self.awaited:
            lacks = ~rows.has(name) & ~refused
            for read in model.schema.outcome_reads[name]:
                gaps = lacks & ~filled.has(read)
                if gaps.any():
                    _warn_of_pending(f"the likelihood of {name!r} needs {read!r}, which it lacks")
                    refused, lacks = refused | gaps, lacks & ~gaps
            for batch in filled.batches(model.schema, 1.0 * lacks):
                if batch.outcome != name:
                    continue
                bad = model.impossible_rows(batch)
                if bad.size:
                    _warn_of_pending(model.impossible(name, batch.row(bad[0])))
                    refused[np.flatnonzero(lacks)[bad]] = True
        # The inputs go first, so that an interrupt leaves no outcome without them.
        for name in sorted(self.stated, key=self.awaited.__contains__):
            yield name, rows.rounds[~rows.has(name) & ~refused] - 1

    def filled(self, rows: Rows) -> Rows:
        """Return the rows as they would be if they all expired."""
        columns = dict(rows.columns)
        for name, value in self.stated.items():
            columns[name] = np.where(np.isnan(columns[name]), value, columns[name])
        return replace(rows, columns=columns)

    def reopen(self, history: History) -> None:
        """Undo expiries that came too soon, as when a worker with a wrong clock recorded them."""
        if isinstance(self.rule, Expiry) and history.has_expiries:
            rows = history.rows(names=())
            ages = self.rule._share(history.now() - rows.time, len(history) - rows.rounds)
            for name, flags in rows.assumed.items():
                history.retract(np.flatnonzero((flags > 0) & (ages < 1)), name)

    # Settling

    def reported(self, rows: Rows, names: Collection[str] = ()) -> Array:
        """Return a boolean mask of the decisions with these outcomes reported, not just assumed.

        With no `names`, all the awaited outcomes must have been reported.
        """
        firm = (rows.has(n) & (rows.assumed.get(n, 0) == 0) for n in names or self.awaited)
        return rows.decided & np.all(list(firm), 0)

    def census(self, history: History, oldest: int) -> Census:
        """Work out which decisions have settled, from `oldest`, the first row not forgotten."""
        rows, now, rule = history.rows(oldest, names=self.awaited), history.now(), self.rule
        times = history.local_times(oldest)
        times[0] = waits.believable(times[0], now)
        reported, horizon, late = self.reported(rows), 1.0, (0, 0)
        unsettled = rows.decided & (~reported | rule._declares)
        if isinstance(rule, Expiry):
            # A decision's place in its batch is no part of its age.
            starts = waits.last_rounds(rows)
            ages = rule._share(now - times[0], len(history) - starts)
            news = np.flatnonzero(reported & self.differs(rows))
            rounds = waits.arrivals(rows, self.awaited) - starts
            lengths = rule._share(times[1, news] - times[0, news], rounds[news])
            reports = rows.arm[news] + 1, ages[news], lengths
            horizon = _horizon(reports, ages[rows.decided].max(initial=1))
            late = _outlived(*reports, horizon, 1)
            unsettled &= ages < horizon
        settled = oldest + int(np.append(unsettled, True).argmax())
        return Census(rows, times, now, settled, horizon, late)

    def differs(self, rows: Rows, names: Collection[str] = ()) -> Array:
        """Return a boolean mask of the rows with an awaited outcome other than its silent value.

        The silent value is the expiry's, or 0 under a `Delay`. A missing outcome differs too.
        """
        gaps = (rows.columns[name] != self.awaited[name] for name in names or self.awaited)
        return np.any([gap.any(tuple(range(1, gap.ndim))) for gap in gaps], 0)


def _horizon(reports: tuple[Array, Array, Array], oldest: float) -> float:
    """Return how long a decision stays unsettled, as a multiple of the expiry's length.

    The multiple is 1, unless many outcomes arrive after the expiry. If their decisions settled at
    the expiry, arms with slow outcomes would seem worse than they are.
    """
    if not _outlived(*reports, 1, _FEWEST_LATE)[0]:
        return 1.0
    horizon = 4.0
    while _outlived(*reports, horizon / 2, _FEWEST_LATE)[0]:
        horizon *= 2
    return horizon if oldest >= horizon else _BEYOND * 2.0 ** ceil(log2(oldest))


def _outlived(arms: Array, ages: Array, lengths: Array, limit: float, few: int) -> tuple[int, int]:
    """Count the reports that took `limit` or longer, and all reports on decisions that old.

    Return (0, 0) unless, for some arm or overall, at least `few` reports are late and they make up
    more than the share `_MOST_LATE`.
    """
    old = ages >= limit
    late, chances = np.bincount(arms, old & (lengths >= limit)), np.bincount(arms, old)
    late, chances = np.append(late, late.sum()), np.append(chances, chances.sum())
    too_many = (late >= few) & (late > _MOST_LATE * chances)
    return (int(late[-1]), int(chances[-1])) if too_many.any() else (0, 0)


def _stated(expiry: Expiry, model: Model) -> Row:
    try:
        stated = read_values(expiry.outcome, model.schema)
        example = model.arms.row(0) | stated
        for name in stated.keys() & model.schema.outcomes.keys():
            if example.keys() >= set(model.schema.outcome_reads[name]):
                model.check_outcome(name, example)
    except ValueError as error:
        raise ValueError(f"in the expiry's outcome, {error}") from None
    return stated


def _delayed_outcome(model: Model) -> str:
    if len(model.binary_outcomes) != 1:
        raise ModelError(
            "a Delay needs exactly one pm.Bernoulli outcome, and the model has "
            f"{listing(model.binary_outcomes)}"
        )
    (name,) = model.binary_outcomes
    known_at_once = {*model.schema.reward_reads, *model.arms.columns}
    late = [read for read in model.schema.outcome_reads[name] if read not in known_at_once]
    if late:
        raise ModelError(
            f"the chance of {name!r} reads {listing(late)}, which the reward does not, so a "
            "silent decision might lack it. Let the reward read it too."
        )
    return name


def _warn_of_pending(reason: object) -> None:
    """Warn that a decision cannot expire. An error here would stop every later call."""
    warn(f"a decision cannot expire, and stays pending: {reason}", UserWarning)
