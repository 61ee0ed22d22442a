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

# A number or, for dates, a frequency of pandas such as "D" or "W-MON".
type Step = int | str

# One label may lie at most this many steps past the newest, as a later one is likely a mistake.
LONGEST_GAP = 5000


def step_of(labels: Sequence[Any]) -> Step | None:
    """Return the step between some labels, or None if they do not rise evenly."""
    if any(as_time(label, labels[0]) != label for label in labels):
        return None
    gaps = {later - earlier for earlier, later in pairwise(labels)}
    if isinstance(labels[0], Real):
        return None if len(gaps) > 1 or min(gaps, default=1) <= 0 else int(min(gaps, default=1))
    if len(labels) == 1:
        return "D"
    if min(gaps).total_seconds() <= 0:
        return None
    dates = pd.DatetimeIndex(labels)
    found = dates.inferred_freq
    # Three weekdays in a row are days, and not business days.
    if len(gaps) == 1 and found in (None, "B"):
        gap = dates[1] - dates[0]
        return to_offset(gap).freqstr if gap.seconds else f"{gap.days}D"
    return found and to_offset(found).freqstr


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
