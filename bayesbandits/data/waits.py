"""How long each decision has been open to reports, and how long each report took."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array

# A host's clock counts as wrong only if it is off by more than this many seconds.
SKEW = 60
# This many reports at once show that the decisions before them were made as one batch.
_BURST = 5
# A batch of reports has at least `_FEWEST_TOGETHER`, at most `_TOGETHER` seconds apart.
_TOGETHER, _FEWEST_TOGETHER = 1.0, 3


class Timing(NamedTuple):
    """For each row, the decision's age, and bounds on its wait: `after` < wait <= `by`."""

    ages: Array
    after: Array
    by: Array


def believable(times: Array, now: float) -> Array:
    """Replace each time that lies in the future by the time of the next decision that does not."""
    future = times > now + SKEW
    if not future.any():
        return times
    others = np.append(np.where(future, np.nan, times), now)
    return np.where(future, np.fmin.accumulate(others[::-1])[:0:-1], times)


def in_seconds(times: Array, happened: Array, now: float) -> Timing:
    """Measure ages and waits in seconds.

    A report with no believable time is known only to have come by now.

    If reports are delivered in batches, as from a nightly file, each event happened at some time
    since the batch before. Ages are then counted only up to the last batch.
    """
    ages = np.nan_to_num(now - times).clip(1e-12)
    waits = np.clip(happened - times, 1e-12, ages)
    is_known = happened <= now + SKEW
    after, by = np.where(is_known, waits, 0), np.where(is_known, waits, ages)
    edges = _deliveries(happened[is_known], np.fmin.reduce(times, initial=now))
    if edges is None:
        return Timing(ages, after, by)
    before = edges[(edges.searchsorted(happened[is_known]) - 1).clip(0)]
    after[is_known] = np.clip(before - times[is_known], 0, waits[is_known])
    heard = max(edges[-1], now - 2 * np.median(np.diff(edges)))
    ages = np.nan_to_num(min(heard, now) - times).clip(0)
    return Timing(np.where(is_known, np.maximum(ages, by), ages), after, by)


def _deliveries(stamps: Array, first: float) -> Array | None:
    """Return the first decision's time and the end time of each batch of reports.

    Return None unless most reports come in batches.
    """
    if len(stamps) < _FEWEST_TOGETHER:
        return None
    stamps = np.sort(stamps)
    lasts = np.flatnonzero(np.diff(stamps, append=np.inf) > _TOGETHER)
    sizes, edges = np.diff(lasts, prepend=-1), np.append(min(first, stamps[0]), stamps[lasts])
    lengths = stamps[lasts] - stamps[lasts - sizes + 1]
    is_batch = (sizes >= _FEWEST_TOGETHER) & (lengths < 0.1 * np.diff(edges))
    return edges if 2 * sizes[is_batch].sum() > len(stamps) else None


def last_rounds(rows: Rows) -> Array:
    """Return, for each row, the last round of the call, such as `select_many`, that made it.

    No report on the row can come before that round.
    """
    if rows.follows is None or not len(rows):
        return rows.rounds
    ends = rows.rounds[np.append(rows.follows[1:] == 0, True)]
    return np.repeat(ends, np.diff(ends, prepend=rows.start))


def arrivals(rows: Rows, names: Collection[str]) -> Array:
    """Return the round in which the last of these outcomes came."""
    return np.max([last_rounds(rows), *(rows.arrival[n] for n in names if n in rows.arrival)], 0)


def in_rounds(rows: Rows, names: Collection[str], reported: Array) -> Timing:
    """Measure ages and waits in decisions. Past rows do not count as time.

    Reports come only between batches of decisions. So every decision of a batch is dated at the
    batch's middle, and an event is known only to have happened during the batch before its report.
    """
    ticks = np.append(0, np.isfinite(rows.time).cumsum())
    own, now = ticks[1:], ticks.item(-1)
    came = ticks[arrivals(rows, names) - rows.start]
    is_end = np.zeros(now + 1, bool)
    is_end[0] = is_end[ticks[last_rounds(rows) - rows.start]] = True
    longest_quiet = _join_bursts(is_end, own[reported], came[reported])
    ends = np.flatnonzero(is_end)
    batch_of = np.append(0, is_end.cumsum()[:-1])  # by tick, the position of its batch's end
    # The newest batch's reports may still be on their way, until one of them has come.
    last_report = came[reported].max(initial=0)
    heard = last_report if now - last_report <= longest_quiet else ends[-2]
    batch, report_batch = batch_of[own], batch_of[came]
    starts = (ends[batch - 1] + ends[batch] - 1) / 2
    ages = np.where(ends[batch] <= heard, heard - starts, 0)
    by = ends[report_batch] - starts
    after = np.where(report_batch > batch, ends[report_batch - 1] - starts, 0)
    return Timing(np.where(reported, np.maximum(ages, by), ages), after, by)


def _join_bursts(is_end: Array, made: Array, came: Array) -> int:
    """Merge each long run of decisions that were reported together into one batch.

    `is_end` marks the rounds that end a batch, and is changed in place. `made` and `came` are the
    rounds of each reported decision and of its report. Return twice the length of the last run if
    it was merged, or else 0. A spell that long with no report may be just one more batch.
    """
    stops, run = np.unique(came, return_inverse=True)
    starts = np.append(0, stops[:-1])
    inside = made > starts[run]
    counts = np.bincount(run, inside)
    places = np.bincount(run, inside * (made - starts[run]))
    # Reports that come only from a run's start show a long wait instead.
    is_batch = (counts >= _BURST) & (places >= 0.3 * counts * (stops - starts))
    for start, stop in zip(starts[is_batch].tolist(), stops[is_batch].tolist(), strict=True):
        is_end[start + 1 : stop] = False
    return 2 * int(stops[-1] - starts[-1]) if is_batch[-1:].any() else 0
