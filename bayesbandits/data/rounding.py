"""Tells when two numbers differ only by the rounding of floats."""

import numpy as np

from bayesbandits.data.types import Array

# Relative errors: of some arithmetic in float64, of a few steps in float32, and of a grid's zero.
_DOUBLE, _SINGLE, _AT_ZERO = 1e-9, 4e-7, 1e-13


def same_rows(values: Array, own: Array, positions: Array) -> Array:
    """Mark the rows of `values` that are `own[positions]`, but for rounding."""
    values, own = values.astype(float), own.astype(float)
    wanted = own[positions]
    gap, size = np.abs(values - wanted), np.maximum(np.abs(values), np.abs(wanted))
    close = gap <= size * np.where(is_single(values) | is_single(wanted), _SINGLE, _DOUBLE)
    close &= (values != values.round()) | (wanted != wanted.round())  # ids and counts are exact
    close |= ((values == 0) | (wanted == 0)) & (gap <= _noise_at_zero(own))
    return (close | (gap == 0)).all(tuple(range(1, values.ndim)))


def is_single(values: Array) -> Array:
    """A float32 is known by its value, as it has long since been widened."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32) == values


def _noise_at_zero(own: Array) -> Array:
    """A grid's zero may be 5e-17. But several values as small as that are meant as they are."""
    sizes = np.abs(own)
    noise = _AT_ZERO * sizes.max(0)
    return noise * (np.where(sizes <= noise, sizes, 0).max(0) == sizes.min(0))


def find_rows(columns: list[Array], own: list[Array]) -> Array:
    """Find each row among the rows of `own`, or give -1 if none has its values or several do."""
    rows, known = (np.hstack([c.reshape(len(c), -1) for c in t]) + 0.0 for t in (columns, own))
    found = _look_up(rows, known)
    if (loose := np.flatnonzero(found < 0)).size:
        near = _look_up(*_nearest_values(rows[loose], known))
        found[loose] = np.where(same_rows(rows[loose], known, near), near, -1)
    return found


def _look_up(rows: Array, known: Array) -> Array:
    positions: dict[bytes, int] = {}
    for position, key in enumerate(row.tobytes() for row in known):
        positions[key] = -1 if key in positions else position
    return np.array([positions.get(row.tobytes(), -1) for row in rows])


def _nearest_values(rows: Array, known: Array) -> tuple[Array, Array]:
    """Number each column's known values, and give every cell the number of the nearest.

    Values that rounding could confuse share a number, so no row is ever a guess between them.
    """
    cells = np.vstack([rows, known])
    for column, values in zip(cells.T, np.sort(known, 0).T, strict=True):
        apart = np.diff(values) > 2 * _SINGLE * np.abs(values[1:])
        column[:] = (values[1:] / 2 + values[:-1] / 2)[apart].searchsorted(column)
    return cells[: len(rows)], cells[len(rows) :]
