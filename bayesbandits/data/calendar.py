"""Labels along an open dimension of time, which are evenly spaced whole numbers or dates."""

from collections.abc import Sequence
from datetime import date, datetime
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from bayesbandits.data.types import Label

# A step is a whole number or, for dates, a pandas frequency such as "7D" or "1MS".
type Step = int | str

# A label may lie at most this many steps past the newest. A later label is probably a mistake.
LONGEST_GAP = 5000
_MONTHS = " months"  # pandas has no frequency for the same day of each month


def step_of(labels: Sequence[Any]) -> Step | None:
    """Return the step between consecutive labels, or None if they do not rise evenly."""
    if any(as_time(label, labels[0]) != label for label in labels):
        return None
    first, rest = labels[0], list(labels[1:])
    if not rest:
        return 1 if isinstance(first, Real) else "1D"
    if not rest[0] > first:
        return None
    if isinstance(first, date) and [label.weekday() for label in labels] == [0, 1, 2, 3, 4]:
        return None  # these could be days or business days
    steps = [int(rest[0] - first)] if isinstance(first, Real) else _frequencies(first, rest[0])
    pairs = list(pairwise(labels))
    return next((s for s in steps if all(labels_after(a, b, s) == [b] for a, b in pairs)), None)


def _frequencies(first: date, second: date) -> list[Any]:
    """List the steps that could lead from one date to the next, the likeliest first."""
    start, end = (pd.Timestamp(own).tz_localize(None) for own in (first, second))
    months, gap = 12 * (end.year - start.year) + end.month - start.month, end - start
    found = []
    if gap.days >= 28 and start.is_month_start:
        found.append(f"{months}MS")
    if gap.days >= 28 and start.is_month_end:
        found.append(f"{months}ME")
    if gap.days >= 28 and start.day == end.day <= 28:
        found.append(f"{months}{_MONTHS}")
    fixed = f"{gap.total_seconds():.0f}s" if gap.seconds else f"{gap.days}D"
    return [*found, fixed, "B"]  # "B" is for business days


def as_time(value: Any, like: Label) -> Label | None:
    """Convert a whole number, a date or ISO text to the type of `like`, or else return None."""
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
    """List the labels after `newest`, up to `last`. Return [] if the steps do not hit `last`."""
    if isinstance(step, int):
        is_reached = (last - newest) % step == 0 and last - newest <= LONGEST_GAP * step
        return list(range(newest + step, last + step, step)) if is_reached else []
    labels: list[Any] = []
    moment, offset = pd.Timestamp(newest), _offset(step)
    while (labels[-1] if labels else newest) < last and len(labels) < LONGEST_GAP:
        moment += offset
        labels.append(as_time(moment, newest))
    return labels if labels and labels[-1] == last else []


def _offset(step: str) -> Any:
    if step.endswith(_MONTHS):
        return pd.DateOffset(months=int(step.removesuffix(_MONTHS)))
    offset = to_offset(step)
    # A day is a day on the wall clock, even when the clocks change.
    return pd.DateOffset(days=offset.n) if offset.rule_code == "D" else offset
