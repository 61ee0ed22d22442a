"""Tells whether a row of a log is one outcome, a count of successes, or a frequency."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from bayesbandits.cli.logs.columns import LogColumns
from bayesbandits.cli.logs.file import heading
from bayesbandits.data.cells import is_blank, readings
from bayesbandits.data.tables import distinct
from bayesbandits.errors import listing, warn


def _words(pattern: str, alone: str = "(?!)") -> re.Pattern[str]:
    return re.compile(rf"(^|[\W_])({pattern})($|[\W_])|^({alone})$")


_LIKE_COUNT = _words("counts?|freq|frequency|occurrences|tally", r"count\(.*\)")
_LIKE_TRIALS = _words(
    "impr|imps|impressions|trials|visitors|visits|sessions|users|(page)?views|sends|sent|delivered"
    "|recipients|exposures|exposed|samples|sample_size|participants|attempts|reach|people|players",
    "n|total|traffic|shown",
)
_LIKE_UNIT = _words("(user|visitor|customer|player|session|client|order)_?id")
_LIKE_RATE = _words("rate|ratio|share|per|value|cost|.*[%/].*")
_LIKE_SUCCESSES = re.compile(r"(conv|click|success|purchases|orders|sign.?ups|leads|installs)")
LIKE_KEY = _words("(user)?id|at|date|time|timestamp|unnamed", "day|week|month|round|row|index")
_SAMPLE = 1000  # rows


def names_successes(name: str) -> bool:
    """A heading such as "converted" says whether, and not how many."""
    name = heading(name)
    return bool(_LIKE_SUCCESSES.search(name)) and not (_LIKE_RATE.search(name) or name[-2:] == "ed")


def settle_counts(log: LogColumns, found: dict[str, str], inputs: Collection[str] | None) -> None:
    """Put the right "count" and "trials" among the columns `found`, or stop if they are in doubt.

    `inputs` are the columns that a model file reads. It is None if there is no such file.
    """
    named, outcome = log.file.named, found["outcome"]
    if log.file.no_counts or "trials" in named:
        return
    rows = log.cells.head(_SAMPLE).loc[:, lambda rows: ~rows.columns.duplicated()]
    keys = [*(found[role] for role in ("arm", "by") if role in found), *(inputs or ())]
    others = [n for n in rows if n and n not in (*keys, outcome, found.get("count"))]
    wholes = [name for name in others if _may_count(rows[name])]
    counts = [name for name in wholes if _LIKE_COUNT.search(heading(name))]
    trials = [name for name in wholes if _LIKE_TRIALS.search(heading(name))]
    repeating = (n for n in others if 2 * rows[n].astype(str).nunique() <= len(rows))
    keys += [name for name in repeating if name not in counts + trials]
    codes, cells = distinct(rows[outcome])
    values = pd.Series(
        np.array([min(readings(c), default=np.nan) for c in cells], float)[codes], rows.index
    )
    groups = [rows[name].astype(str) for name in keys if name != outcome] or [rows.index * 0]
    listed = values.groupby(groups, dropna=False)
    repeats = (listed.count() > listed.nunique()).any()
    binary, successes = values.dropna().isin((0, 1)).all(), names_successes(outcome)
    few = 0 <= values.min() <= 1 and values.max() <= values.nunique()
    few |= values.nunique() <= 0.7 * values.count() and (values.min() == 0 or not successes)
    # A table of frequencies lists a few outcomes, once each, for every arm, day and so on.
    tabulated = few and not repeats and (listed.transform("count") > 1).mean() >= 0.5
    suspects = counts or trials or [name for name in wholes if name not in keys]

    if tabulated and suspects and "count" not in found:
        if len(suspects) > 1 or not (counts or (trials and not successes)):
            raise _doubt(suspects, "may say how many times each row occurred", inputs)
        found["count"] = suspects[0]
        if found.get("trials") == found["count"]:
            del found["trials"]
        warn(f"{suspects[0]!r} is read as how many times each row occurred", UserWarning)
    if "trials" in found:
        if (
            binary
            and not successes
            and found["trials"] in trials
            and heading(found["trials"]) != "trials"
        ):
            raise _doubt(
                [found["trials"]], f"may not be the trials, as {outcome!r} is 0 or 1", inputs
            )
        return
    unread = [name for name in counts + trials if name != found.get("count")]
    # A row may be known to be one outcome, by an id, or by the word of a model or of the user.
    single = (
        inputs is not None or log.file.family or any(map(_LIKE_UNIT.search, map(heading, rows)))
    )
    if unread and (single or (binary and repeats)):
        warn(f"each row counts as one trial, but {listing(unread)} may be the trials", UserWarning)
    elif unread:
        raise _doubt(unread, "may be the trials", inputs)
    elif successes and not (single or binary or tabulated):
        wholes += [found["count"]] if "count" in found and "count" not in named else []
        if wholes or values.min() > 0:  # some users always have none, but few days do
            raise _doubt([outcome], "may count successes", inputs)


def _may_count(column: pd.Series) -> bool:
    name = heading(column.name)
    cells = (readings(cell) for cell in column if not is_blank(cell))
    if _LIKE_RATE.search(name) or LIKE_KEY.search(name):
        return False
    whole = all(any(value >= 0 and value % 1 == 0 for value in cell) for cell in cells)
    return whole and any(max(readings(cell), default=0) > 1 for cell in column)


def _doubt(names: Sequence[str], doubt: str, inputs: Collection[str] | None) -> ValueError:
    trials = "Name a column of trials with --trials. " * (inputs is None)
    return ValueError(
        f"{listing(names)} {doubt}. {trials}Name a column of frequencies with --count or, if each "
        "row is one outcome, pass --no-counts."
    )
