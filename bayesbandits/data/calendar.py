"""The labels of an open dimension of time: whole numbers or dates, at even steps."""

from collections.abc import Sequence
from datetime import date, datetime
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from bayesbandits.data.types import Label

# A number or, for dates, a frequency of pandas such as "7D" or "1MS".
type Step = int | str

# One label may lie at most this many steps past the newest, as a later one is likely a mistake.
LONGEST_GAP = 5000


def step_of(labels: Sequence[Any]) -> Step | None:
    """Return the step between some labels, or None if they do not rise evenly."""
    if any(as_time(label, labels[0]) != label for label in labels):
        return None
    first, rest = labels[0], list(labels[1:])
    if not rest:
        return 1 if isinstance(first, Real) else "1D"
    if not rest[0] > first:
        return None
    steps = [int(rest[0] - first)] if isinstance(first, Real) else _frequencies(first, rest[0])
    pairs = list(pairwise(labels))
    return next((s for s in steps if all(labels_after(a, b, s) == [b] for a, b in pairs)), None)


def _frequencies(first: date, second: date) -> list[Any]:
    """List the steps that could lead from one date to the next, the likeliest first."""
    start, end = (pd.Timestamp(own).tz_localize(None) for own in (first, second))
    months, gap = 12 * (end.year - start.year) + end.month - start.month, end - start
    found = [f"{months}MS"] * start.is_month_start + [f"{months}ME"] * start.is_month_end
    # "B" is for business days.
    return [
        *found * (gap.days >= 28),
        f"{gap.total_seconds():.0f}s" if gap.seconds else f"{gap.days}D",
        "B",
    ]


def as_time(value: Any, like: Label) -> Label | None:
    """Write a whole number, a date or ISO text in the type of another label, if it can be."""
    if isinstance(like, Real):
        is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
        return int(value) if is_whole else None
    if not isinstance(like, date) or not isinstance(value, date | np.datetime64 | str):
        return None
    try:
        moment = pd.Timestamp(datetime.fromisoformat(value) if isinstance(value, str) else value)
    except ValueError:
        return None
    if pd.isna(moment) or (moment.tz is None) != (getattr(like, "tzinfo", None) is None):
        return None
    if isinstance(like, datetime):
        return moment.tz_convert(like.tzinfo) if moment.tz else moment
    return moment.date() if moment == moment.normalize() else None


def labels_after(newest: Any, last: Any, step: Step) -> list[Label]:
    """List the labels that follow `newest`, as far as `last`. It is empty if they miss `last`."""
    if isinstance(step, int):
        is_reached = (last - newest) % step == 0 and last - newest <= LONGEST_GAP * step
        return list(range(newest + step, last + step, step)) if is_reached else []
    labels, moment, offset = list[Any](), pd.Timestamp(newest), to_offset(step)
    # A day is a day on the wall clock, even when the clocks change.
    offset = pd.DateOffset(days=offset.n) if offset.rule_code == "D" else offset
    while (labels[-1] if labels else newest) < last and len(labels) < LONGEST_GAP:
        moment += offset
        labels.append(as_time(moment, newest))
    return labels if labels and labels[-1] == last else []
