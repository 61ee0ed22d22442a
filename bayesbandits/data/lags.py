"""The inputs of the periods before each row, for a model with `lags=`.

These values are never stored. They are read from the history, so they reflect every change to it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import row_name
from bayesbandits.data.types import Array


def _places(rows: Array, counts: Array, lags: int) -> Array:
    """Return the positions of the `lags` periods before each row, oldest first.

    A row with a count of 0 is not a period. Periods before the first row have negative positions,
    with -1 for the latest.
    """
    skipped = np.flatnonzero(counts == 0)
    periods = (rows - skipped.searchsorted(rows))[:, None] + np.arange(-lags, 0)
    return periods + (skipped - np.arange(len(skipped))).searchsorted(periods, "right")


def windows(column: Array, lags: int) -> Array:
    """Return the `lags` values before each row of a series, with shape (rows, lags, ...).

    They are oldest first, with zeros before the start of the series.
    """
    padded = np.concatenate([np.zeros((lags, *column.shape[1:]), column.dtype), column])
    return padded[np.arange(len(column))[:, None] + np.arange(lags)]


def earlier_values(
    take: Callable[[Array], Array], counts: Array, rows: Array, shape: tuple[int, ...]
) -> Array:
    """Return a column's values in the periods before some rows, with shape (rows, *shape).

    `take` reads the column at given positions. Periods before the first row give zeros.
    """
    places = _places(rows, counts, shape[0])
    found = np.zeros((len(rows), *shape))
    found[places >= 0] = take(places[places >= 0])
    return found


def continued(rows: Rows, latest: Mapping[str, tuple[str, Array]]) -> Rows:
    """Add the lagged columns to new rows. `latest` is `History.latest` of the rows before."""
    if not latest:
        return rows
    columns = dict(rows.columns)
    for name, (source, before) in latest.items():
        places = _places(np.arange(len(rows)), rows.count, len(before))
        given = columns.get(source, np.zeros((len(rows), *before.shape[1:])))
        columns[name] = np.concatenate([before, given])[places + len(before)]
    return replace(rows, columns=columns)


def require_periods(rows: Rows, lagged: Sequence[str], names: Sequence[Any]) -> None:
    """Refuse rows that lack a lagged input, or that have a count above 1 in a model with lags."""
    if lagged and (rows.count > 1).any():
        repeated = rows.count > 1
        raise ValueError(
            f"{row_name(names, int(repeated.argmax()))} has a count above 1, but with lags= each "
            "row is one period. Give every period a row of its own, in order."
        )
    for name in lagged:
        known = rows.has(name)
        gaps = ~known & (rows.count > 0)
        if gaps.any():
            raise ValueError(
                f"{name!r} is missing for {row_name(names, int(gaps.argmax()))}, and later rows "
                "read it. With lags=, give it for every period, with 0 where there was none."
            )
