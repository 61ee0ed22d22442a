"""Tells whether a row of a log is one outcome, a count of successes, or a frequency."""

import re
from collections.abc import Collection, Sequence
from math import nan

import pandas as pd

from bayesbandits.cli.logs.columns import LogColumns
from bayesbandits.cli.logs.file import SAMPLE, heading
from bayesbandits.data.cells import is_blank, readings
from bayesbandits.data.past import COUNT_NAMES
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
_MANY = 100  # rows


def names_successes(name: str) -> bool:
    """Return whether a heading suggests a count of successes, like "clicks" but not "converted"."""
    name = heading(name)
    return bool(_LIKE_SUCCESSES.search(name)) and not (_LIKE_RATE.search(name) or name[-2:] == "ed")


def settle_counts(log: LogColumns, found: dict[str, str], inputs: Collection[str] | None) -> None:
    """Work out which columns hold frequencies or trials, and update `found` to match.

    `found` maps roles, such as "count" and "trials", to headings. Raise a ValueError if the log is
    ambiguous. `inputs` are the columns that a model file reads, or None if there is no such file.
    """
    if log.file.no_counts or "trials" in log.file.named:
        return
    rows = log.cells.head(SAMPLE).loc[:, ~log.cells.columns.duplicated()]
    outcome = found["outcome"]
    codes, cells = distinct(rows[outcome])
    values = pd.Series([min(readings(cell), default=nan) for cell in cells], dtype=float)
    values = values[codes].set_axis(rows.index)
    binary, successes = values.dropna().isin((0, 1)).all(), names_successes(outcome)
    keys = [*(found[role] for role in ("arm", "by") if role in found), *(inputs or ())]
    others = [name for name in rows if name not in ("", *keys, outcome, found.get("count"))]
    wholes = [name for name in others if _may_count(rows[name])]
    counts = [name for name in wholes if _LIKE_COUNT.search(heading(name))]
    trials = [name for name in wholes if _LIKE_TRIALS.search(heading(name))]
    repeating = (name for name in others if 2 * rows[name].astype(str).nunique() <= len(rows))
    keys += [name for name in repeating if name not in counts + trials]
    tabulated = _is_tabulated(values, [rows[name].astype(str) for name in keys], successes)
    suspects = counts or trials or [name for name in wholes if name not in keys]

    if tabulated and suspects and "count" not in found:
        if len(suspects) > 1 or not (counts or (trials and not successes)):
            raise _doubt(suspects, "may say how many times each row occurred", inputs)
        found["count"] = suspects[0]
        if found.get("trials") == found["count"]:
            del found["trials"]
        warn(
            f"{suspects[0]!r} is read as how many times each row occurred. If it means something "
            "else, pass --no-counts.",
            UserWarning,
        )
    name = found.get("trials", "")
    if name in trials and binary and not successes and heading(name) != "trials":
        raise _doubt([name], f"may not be the trials, as {outcome!r} is 0 or 1", inputs)
    if name:
        return
    # An id shows that a row is one outcome. So do many 0s and 1s, unless they come in pairs.
    single = any(_LIKE_UNIT.search(heading(name)) for name in rows)
    single |= binary and len(rows) >= _MANY and abs(values.mean() - 0.5) > 0.05
    told = single or inputs is not None or log.file.family
    counts = [name for name in counts if heading(name) in COUNT_NAMES and "count" not in found]
    trials = [name for name in trials if name != found.get("count")]
    if (counts and not single) or (trials and not told):
        raise _doubt(counts + trials, "may be the trials, or frequencies", inputs)
    # Rows of single users would include some zeros. With no zeros, the rows are probably sums.
    summed = wholes or values.min() > 0 or ("count" in found and "count" not in log.file.named)
    unread = counts + trials
    if unread:
        warn(
            f"each row counts as one trial, but {listing(unread)} may be the trials. If so, name "
            "the column with --trials, or read it in your model. If not, pass --no-counts.",
            UserWarning,
        )
    elif successes and summed and not (told or binary or tabulated):
        raise _doubt([outcome], "may count successes", inputs)


def _is_tabulated(values: pd.Series, keys: list[pd.Series], successes: bool) -> bool:
    """Return whether the rows look like a frequency table, judging by their outcomes `values`.

    Such a table lists each outcome once for every combination of the `keys`, such as arm and day.
    """
    listed, least = values.groupby(keys or values.index * 0), values.min()
    if (listed.count() > listed.nunique()).any() or (listed.transform("count") > 1).mean() < 0.5:
        return False
    run = least in (0, 1) and values.max() <= values.nunique()
    shared = values.nunique() <= 0.7 * values.count() and (least == 0 or not successes)
    return run or shared or listed.apply(lambda own: {0, 1} <= set(own)).all()


def _may_count(column: pd.Series) -> bool:
    name = heading(column.name)
    cells = (readings(cell) for cell in column if not is_blank(cell))
    if _LIKE_RATE.search(name) or LIKE_KEY.search(name):
        return False
    whole = all(any(value >= 0 and value % 1 == 0 for value in cell) for cell in cells)
    return whole and any(max(readings(cell), default=0) > 1 for cell in column)


def _doubt(names: Sequence[str], doubt: str, inputs: Collection[str] | None) -> ValueError:
    trials = "Name a column of trials with --trials. " if inputs is None else ""
    return ValueError(
        f"{listing(names)} {doubt}. {trials}Name a column of frequencies with --count or, if each "
        "row is one outcome, pass --no-counts."
    )
