"""Refuses rows of totals that have no label to say so. Each would pass for a well-tested arm."""

import numpy as np
import pandas as pd

from bayesbandits.cli.logs.margins import REMEDY
from bayesbandits.data.cells import cell_error
from bayesbandits.data.types import Array

# In a longer table some rows are sums by chance, so the sums must account for most of it.
_SHORT, _MOST = 12, 0.75
_ENOUGH = 10_000  # only this many rows are searched for subtotals


def refuse_totals(table: pd.DataFrame, written: pd.Series) -> None:
    outcomes = table["outcome"]
    if len(table.columns) == 2 and outcomes.max() <= 1 and outcomes.min() >= 0:
        return
    found, problem = _sums(table)
    if found.any():
        raise cell_error(written, found.argmax(), f"{problem}. {REMEDY}")


def _sums(table: pd.DataFrame) -> tuple[Array, str]:
    """Mark the rows that are sums of other rows, and return a description for the error."""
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
    """Mark the rows that add up two or more rows just before them, and all the rows so used."""
    n, sums = len(values), np.vstack([[0, 0], values.cumsum(0)])
    ends, wanted = np.arange(n), sums[:-1] - values
    starts = np.searchsorted(sums[:, 0], wanted[:, 0] + 10 * slack[0], "right").clip(1, n) - 1
    found = (np.abs(sums[starts] - wanted) <= slack * (ends - starts + 1)[:, None]).all(1)
    filled = np.append(0, (values[:, 0] > 0).cumsum())
    found &= (filled[ends] - filled[starts] > 1) & (values[:, 1] > 1)
    edges = np.bincount(starts[found], minlength=n + 1)
    edges -= np.bincount(ends[found] + 1, minlength=n + 1)
    return found, edges.cumsum()[:-1] > 0
