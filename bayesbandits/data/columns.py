"""The history's columns, which grow by appending. Any value may be unknown at first."""

from array import array
from math import isnan, nan, prod
from typing import Any

import numpy as np

from bayesbandits.data.fields import Field
from bayesbandits.data.types import Array

# A column with at least this many numbers in a row stores only its nonzero entries.
_WIDE = 256


class ScalarColumn:
    """One number for each row, stored as a float. NaN marks an unknown value."""

    def __init__(self, field: Field) -> None:
        self._field, self._values = field, array("d")
        self._scalar = field.scalar

    def append(self, value: Any) -> None:
        self._values.append(nan if value is None else value)

    def extend(self, values: Array | None, n: int) -> None:
        size = n * prod(self._field.shape)
        self._values.frombytes(
            (np.full(size, nan) if values is None else values.astype(float)).tobytes()
        )

    def get(self, row: int) -> Any:
        value = self._values[row]
        return None if isnan(value) else self._scalar(value)

    def set(self, row: int, value: Any) -> None:
        self._values[row] = value

    def take(self, rows: Array) -> Array:
        return np.asarray(self._values).reshape(-1, *self._field.shape)[rows]

    def set_many(self, rows: Array, values: Array) -> None:
        np.asarray(self._values).reshape(-1, *self._field.shape)[rows] = values

    def values(self, start: int, stop: int) -> Array:
        """Return floats, with NaN where a value is unknown."""
        width = prod(self._field.shape)
        return np.array(self._values[start * width : stop * width]).reshape(-1, *self._field.shape)

    def truncate(self, rows: int) -> None:
        del self._values[rows * prod(self._field.shape) :]

    def buffers(self) -> dict[str, array[Any]]:
        """Return the arrays that store the column, by name."""
        return {"values": self._values}


class ArrayColumn(ScalarColumn):
    """An array for each row, stored flat."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self._width = prod(field.shape)

    def append(self, value: Any) -> None:
        if value is None:
            self.extend(None, 1)
        else:
            self._values.frombytes(value.astype(float, copy=False).tobytes())

    def get(self, row: int) -> Any:
        flat = self._values[row * self._width : (row + 1) * self._width]
        if isnan(flat[0]):
            return None
        return np.frombuffer(flat).reshape(self._field.shape).astype(self._field.dtype, copy=False)

    def set(self, row: int, value: Any) -> None:
        self._values[row * self._width : (row + 1) * self._width] = array("d", value.flat)


class SparseColumn(ScalarColumn):
    """A wide array for each row, of which only the nonzero entries are stored."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self._positions = array("i")
        self._starts, self._stops = array("q"), array("q")  # a start of -1 is an unknown value

    def append(self, value: Any) -> None:
        self._starts.append(-1)
        self._stops.append(-1)
        if value is not None:
            self.set(-1, value)

    def extend(self, values: Array | None, n: int) -> None:
        for value in [None] * n if values is None else values:
            self.append(value)

    def get(self, row: int) -> Any:
        if self._starts[row] < 0:
            return None
        entries = slice(self._starts[row], self._stops[row])
        value = np.zeros(self._field.shape, self._field.dtype)
        value.put(np.array(self._positions[entries]), np.array(self._values[entries]))
        return value

    def set(self, row: int, value: Any) -> None:
        if isnan(value.flat[0]):
            self._starts[row] = -1
            return
        positions = np.flatnonzero(value != 0)
        self._starts[row] = len(self._values)
        self._positions.extend(positions.tolist())
        self._values.extend(value.take(positions).tolist())
        self._stops[row] = len(self._values)

    def take(self, rows: Array) -> Array:
        values = np.full((len(rows), *self._field.shape), nan)
        for position, row in enumerate(rows.tolist()):
            if self._starts[row] >= 0:
                values[position] = self.get(row)
        return values

    def set_many(self, rows: Array, values: Array) -> None:
        for row, value in zip(rows.tolist(), values, strict=True):
            self.set(row, value)

    def values(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def truncate(self, rows: int) -> None:
        del self._starts[rows:], self._stops[rows:], self._positions[len(self._values) :]

    def buffers(self) -> dict[str, array[Any]]:
        where = {"positions": self._positions, "starts": self._starts, "stops": self._stops}
        return super().buffers() | where


class Padded:
    """A column with a default value. It stores nothing past the last row that has another value."""

    def __init__(self, typecode: str, default: float) -> None:
        self.buffer: array[Any] = array(typecode)
        self._default = default

    @property
    def used(self) -> bool:
        return bool(self.buffer)

    def _pad(self, length: int) -> None:
        self.buffer.extend(
            array(self.buffer.typecode, [self._default]) * (length - len(self.buffer))
        )

    def get(self, row: int) -> Any:
        return self.buffer[row] if row < len(self.buffer) else self._default

    def set(self, row: int, value: Any) -> None:
        if row < len(self.buffer):
            self.buffer[row] = value
        elif value != self._default:
            if row > len(self.buffer):
                self._pad(row)
            self.buffer.append(value)

    def take(self, rows: Array) -> Array:
        values = np.full(len(rows), self._default, self.buffer.typecode)
        kept = rows < len(self.buffer)
        values[kept] = np.asarray(self.buffer)[rows[kept]]
        return values

    def set_many(self, rows: Array, values: Any) -> None:
        self._pad(rows.max(initial=-1) + 1)
        np.asarray(self.buffer)[rows] = values

    def put(self, start: int, values: Array) -> None:
        """Append rows from `start`, which is at or past the end."""
        if not np.array_equal(values, np.full(len(values), self._default), equal_nan=True):
            self._pad(start)
            self.buffer.frombytes(values.astype(self.buffer.typecode).tobytes())

    def values(self, start: int, stop: int) -> Array:
        values = np.full(stop - start, self._default, self.buffer.typecode)
        kept = self.buffer[start:stop]
        values[: len(kept)] = kept
        return values


def column_for(field: Field) -> ScalarColumn:
    if not field.shape:
        return ScalarColumn(field)
    return SparseColumn(field) if prod(field.shape) >= _WIDE else ArrayColumn(field)
