"""Tells when two numbers differ only by the rounding of floats."""

import numpy as np

from bayesbandits.data.types import Array

# The relative errors allowed: for float64 arithmetic, for a few steps in float32, and for a value
# that should be 0, as in a grid made by np.arange.
_DOUBLE, _SINGLE, _AT_ZERO = 1e-9, 4e-7, 1e-13


def same_rows(values: Array, own: Array, positions: Array) -> Array:
    """Return a boolean mask of the rows of `values` that equal `own[positions]` up to rounding."""
    values, own = values.astype(float), own.astype(float)
    wanted = own[positions]
    gap, size = np.abs(values - wanted), np.maximum(np.abs(values), np.abs(wanted))
    close = gap <= size * np.where(is_single(values) | is_single(wanted), _SINGLE, _DOUBLE)
    close &= (values != values.round()) | (wanted != wanted.round())  # ids and counts are exact
    close |= ((values == 0) | (wanted == 0)) & (gap <= _noise_at_zero(own))
    return (close | (gap == 0)).all(tuple(range(1, values.ndim)))


def is_single(values: Array) -> Array:
    """Return a boolean mask of the values that float32 holds exactly."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32) == values


def _noise_at_zero(own: Array) -> Array:
    """Return, for each column, the size below which a value counts as 0.

    A grid's zero may come out as 5e-17. But if a column has several different values that small,
    they are taken to be deliberate, and the size is 0.
    """
    sizes = np.abs(own)
    noise = _AT_ZERO * sizes.max(0)
    return noise * (np.where(sizes <= noise, sizes, 0).max(0) == sizes.min(0))


def find_rows(columns: list[Array], own: list[Array]) -> Array:
    """Return each row's position among the rows of `own`, allowing for rounding.

    Both arguments are lists of columns. The position is -1 if no row matches, or if several do.
    """
    rows, known = (np.hstack([c.reshape(len(c), -1) for c in t]) + 0.0 for t in (columns, own))
    found = _look_up(rows, known)
    loose = np.flatnonzero(found < 0)
    if loose.size:
        near = _look_up(*_nearest_values(rows[loose], known))
        found[loose] = np.where(same_rows(rows[loose], known, near), near, -1)
    return found


def _look_up(rows: Array, known: Array) -> Array:
    positions: dict[bytes, int] = {}
    for position, key in enumerate(row.tobytes() for row in known):
        positions[key] = -1 if key in positions else position
    return np.array([positions.get(row.tobytes(), -1) for row in rows])


def _nearest_values(rows: Array, known: Array) -> tuple[Array, Array]:
    """Return `rows` and `known`, with each cell replaced by the rank of the nearest known value.

    Each column is ranked separately. Known values that rounding could confuse share a rank, so no
    match is ever a guess between them.
    """
    cells = np.vstack([rows, known])
    for column, values in zip(cells.T, np.sort(known, 0).T, strict=True):
        separate = np.diff(values) > 2 * _SINGLE * np.abs(values[1:])
        column[:] = (values[1:] / 2 + values[:-1] / 2)[separate].searchsorted(column)
    return cells[: len(rows)], cells[len(rows) :]
