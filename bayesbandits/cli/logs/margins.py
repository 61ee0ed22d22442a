"""Finds the rows of a log that hold no data: notes, totals and repeats of the header."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from bayesbandits.cli.logs.columns import LogColumns
from bayesbandits.cli.logs.file import too_long
from bayesbandits.data.cells import cell_error, is_blank, read_numbers, readings
from bayesbandits.data.labels import label_text
from bayesbandits.data.tables import distinct, marked
from bayesbandits.data.types import Array
from bayesbandits.errors import warn

_REMEDY = "Delete every row of totals or, if there is none, pass --no-totals."
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|overall)(\W*| ?[:(].*| - .*)", re.I
)
_MAYBE_TOTAL = re.compile(r".* (sub)?totals?|(sub)?totals? .*", re.I)  # or "Colgate Total"
_MOST_NOTES, _NEAR_AN_END = 50, 200
# In a longer table some rows are sums by chance, so the sums must account for most of it.
_SHORT, _MOST = 12, 0.75
_ENOUGH = 10_000  # only this many rows are searched for subtotals


def keep_data(
    log: LogColumns,
    used: Sequence[str],
    arm: str | None,
    sums: Sequence[str],
    known: Collection[str] = (),
) -> None:
    """Drop the blank rows, repeated headers, notes and totals from `log.cells`.

    `used` names the columns that are read, and `sums` the columns that a row of totals would add
    up. A label in `known` is a real arm, even if it looks like a note or a total.
    """
    empty = np.ones(len(log.cells), bool)
    for name in used:
        column = log.cells[name]
        if column.dtype == float:
            empty &= column.isna().to_numpy()
        elif empty.any():
            codes, cells = distinct(column)
            empty &= np.array([label_text(cell) in ("", name) for cell in cells], bool)[codes]
    if empty.any():
        log.cells = log.cells[~empty]
    _skip(log, _notes(log.cells[list(used)], arm, known), "a note")
    for position in range(log.cells.attrs["width"], log.cells.shape[1]):
        unnamed = log.cells.iloc[:, position].dropna()
        stray = ~marked(unnamed, is_blank)
        if stray.any():
            raise too_long(unnamed.index[stray.argmax()])
    if not log.file.no_totals:
        _skip(log, _totals(log, arm, sums, known), "a total")
    if log.cells.empty:
        raise ValueError("it has no rows below its header")


def _skip(log: LogColumns, marks: Array, kind: str) -> None:
    if marks.any():
        rows = log.cells[marks].head(13).iterrows()
        texts = {at: next(str(c) for c in row if not is_blank(c))[:40] for at, row in rows}
        shown = ", ".join(f"row {at} ({text!r})" for at, text in list(texts.items())[:12])
        more = f" and {marks.sum() - 12:,} more" if len(texts) > 12 else ""
        warn(f"{log.file.path.name}: skipped as {kind}: {shown}{more}", UserWarning)
        log.cells = log.cells[~marks]


def _notes(cells: pd.DataFrame, arm: str | None, known: Collection[str]) -> Array:
    """Return a boolean mask of the rows that are notes and not data.

    These are a first row of units, and any last rows that have no number and no known label.
    """
    notes, end = np.zeros(len(cells), bool), len(cells)

    def is_data(row: pd.Series) -> bool:
        captioned = arm is not None and label_text(row[arm]).endswith(":")  # as in "Rows:, 4"
        return not captioned and any(readings(row[name]) for name in cells if name != arm)

    while end > max(len(cells) - _MOST_NOTES, 0) and not is_data(cells.iloc[end - 1]):
        end -= 1
    if end > 1 and arm and re.fullmatch(r"\W*|[(\[].*", label_text(cells[arm].iloc[0])):
        notes[0] = not is_data(cells.iloc[0])
    if end in (0, len(cells)):
        return notes
    above = {name: set(map(label_text, distinct(cells[name][:end])[1])) for name in cells}
    longest = max((len(text.split()) for text in above.get(arm, ())), default=0)
    for at in range(end, len(cells)):
        texts = cells.iloc[at].map(label_text)
        text = texts.get(arm, "")
        if text in known or any(texts[name] in above[name] - {""} for name in cells):
            continue  # its outcome is pending
        detached = notes[at - 1] or cells.index[at] > cells.index[at - 1] + 1
        unlike = ":" in text or len(text.split()) > longest or _TOTAL.fullmatch(text)
        notes[at] = bool(detached or unlike or not re.search(r"\w", text))
        alone = (texts != "").sum() == 1 and (cells[arm] == text).sum() == 1 if arm else False
        if alone and not notes[at] and at == len(cells) - 1:
            problem = "looks like a note. Delete the row or, if it is a new arm, move it up."
            raise cell_error(cells[arm], at, problem)
    return notes


def _totals(log: LogColumns, arm: str | None, sums: Sequence[str], known: Collection[str]) -> Array:
    """Return a boolean mask of the rows labelled as totals, if their position or sums confirm it.

    Raise an error for a row that is labelled as a total but cannot be confirmed.
    """
    cells, found = log.cells, np.zeros(len(log.cells), bool)
    ends = pd.concat([cells.head(_NEAR_AN_END), cells.tail(_NEAR_AN_END)])

    def is_sure(cell: object) -> bool:
        return label_text(cell) not in known and bool(_TOTAL.fullmatch(label_text(cell)))

    def is_likely(cell: object) -> bool:
        text = label_text(cell)
        return text not in known and bool(_TOTAL.fullmatch(text) or _MAYBE_TOTAL.fullmatch(text))

    called = []
    for (name, column), (_, end) in zip(cells.items(), ends.items(), strict=True):
        if name == arm:  # a total may have no label at all
            likely = marked(column, lambda cell: is_blank(cell) or is_likely(cell))
        elif any(is_likely(cell) for cell in distinct(end)[1] if isinstance(cell, str)):
            likely = marked(column, is_likely)
        else:
            continue
        if likely.any() and not likely.all():
            called.append((column, marked(column, is_sure), likely))
    if not called:
        return found
    numeric = (cells[name].where(marked(cells[name], readings)) for name in sums)
    values = np.column_stack([read_numbers(column, log.decimal) for column in numeric])
    sure = np.any([marks for _, marks, _ in called], 0)
    for _, _, likely in called:
        adds_up = _adds_up(values, likely | sure)
        found |= likely & adds_up & (sure | adds_up[likely & ~sure].all())
    at_an_end = np.logical_and.accumulate(sure | found)
    at_an_end |= np.logical_and.accumulate((sure | found)[::-1])[::-1]
    # An arm called "Total" may also come last, but it has many rows, or fewer trials than the rest.
    sizes, others = np.nan_to_num(values[:, 0]), ~at_an_end & ~sure
    large = sizes[at_an_end].sum() >= 0.99 * sizes[others].sum()
    unsized = len(sums) == 1 or not sizes[at_an_end].any()  # it may hold a mean, or nothing
    if at_an_end.sum() <= (max(5, others.sum() / 2) if large else 2 * unsized):
        found |= at_an_end
    for column, own, likely in called:
        suffixed = column.name == arm and marked(column, lambda c: str(c).lower().endswith("total"))
        doubtful = (own | likely & suffixed) & ~found
        if doubtful.any():
            raise cell_error(column, doubtful.argmax(), f"looks like a total. {_REMEDY}")
    return found


def _adds_up(values: Array, totals: Array) -> Array:
    """Return a boolean mask of the rows in the mask `totals` that really are sums.

    Such a row equals the sum of all the ordinary rows, or of the block of them just above or below.
    """
    parts = np.where(totals[:, None], 0, np.nan_to_num(values))
    running, at = np.vstack([0 * parts[:1], parts.cumsum(0)]), np.flatnonzero(totals)
    between = np.diff(running[[0, *at, -1]], axis=0)
    found = np.zeros(len(values), bool)
    for sums in between[:-1], between[1:], running[-1]:
        close = np.isclose(values[at], sums, rtol=1e-4, atol=0.05).all(1)
        found[at] |= close & (values[at, 0] > 1)
    return found


def refuse_totals(table: pd.DataFrame, written: pd.Series) -> None:
    """Raise a ValueError if a row seems to be an unlabelled total of other rows.

    Such a row would otherwise be read as an arm with a great deal of data.
    """
    outcomes = table["outcome"]
    if len(table.columns) == 2 and outcomes.max() <= 1 and outcomes.min() >= 0:
        return
    found, problem = _sums(table)
    if found.any():
        raise cell_error(written, found.argmax(), f"{problem}. {_REMEDY}")


def _sums(table: pd.DataFrame) -> tuple[Array, str]:
    """Return a boolean mask of the rows that are sums of others, and words for an error message."""
    counted, arms = "trials" in table or "count" in table, pd.factorize(table["arm"])[0]
    outcomes, repeats = table["outcome"], table.get("count", 1)
    sizes = table.get("trials", 1) * repeats if counted else outcomes
    values = np.nan_to_num(np.column_stack([sizes, outcomes * repeats]))
    # Fractions were rounded before they were written, so their sums are a little off.
    slack, rows = 0.005 * (values[:_ENOUGH] % 1 != 0).any(0) + 1e-9, np.bincount(arms)
    by_arm = np.column_stack([np.bincount(arms, column) for column in values.T])
    whole = (np.abs(2 * by_arm - by_arm.sum(0)) <= slack * min(len(table), 10)).all(1)
    whole &= (by_arm[:, 0] > 1) & (len(rows) > 2)
    whole &= rows <= (np.sort(rows)[-2:][0] if counted else 1)
    if whole[arms[-1]] or (whole.any() and (by_arm[:, 1] != 0).any()):
        where = "rows above" if whole[arms[-1]] else "other rows"
        return whole[arms], f"has the sums of the {where}"
    head = arms[:_ENOUGH]
    for step, where in (1, "above"), (-1, "below"):
        found, covered = (marks[::step] for marks in _runs(values[:_ENOUGH][::step], slack))
        if not counted:  # one number is often a sum by chance, but not in each row of a label
            found &= (np.bincount(head, ~found) == 0)[head] & (2 * found.sum() < len(head))
        if found.any() and (covered.mean() >= _MOST or (counted and len(table) <= _SHORT)):
            return found, f"has the sums of the rows just {where}"
    # Subtotals may also stand apart from their rows, under labels of their own.
    alone, long = np.flatnonzero(rows == 1), (rows > 1) & (by_arm[:, 1] > 1)
    same = (np.abs(by_arm[alone, None] - by_arm[long]) <= slack * rows[long, None]).all(2)
    enough = long.any() and same.any(0).mean() >= (0.5 if counted else 1)
    return np.isin(arms, alone[same.any(1)]) & enough, "has the sums of another arm's rows"


def _runs(values: Array, slack: Array) -> tuple[Array, Array]:
    """Find subtotals, which are rows that equal the sum of two or more rows just before them.

    Return a boolean mask of the subtotals, and another of the subtotals and the rows that they sum.
    `slack` is the rounding error allowed for each row, by column.
    """
    n, sums = len(values), np.vstack([[0, 0], values.cumsum(0)])
    ends, wanted = np.arange(n), sums[:-1] - values
    starts = np.searchsorted(sums[:, 0], wanted[:, 0] + 10 * slack[0], "right").clip(1, n) - 1
    found = (np.abs(sums[starts] - wanted) <= slack * (ends - starts + 1)[:, None]).all(1)
    filled = np.append(0, (values[:, 0] > 0).cumsum())
    found &= (filled[ends] - filled[starts] > 1) & (values[:, 1] > 1)
    edges = np.bincount(starts[found], minlength=n + 1)
    edges -= np.bincount(ends[found] + 1, minlength=n + 1)
    return found, edges.cumsum()[:-1] > 0
