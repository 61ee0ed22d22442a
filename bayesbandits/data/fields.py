"""Checks the values that users give for one input or outcome."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg.blas import dasum

from bayesbandits.data.calendar import LONGEST_GAP, Step, as_time
from bayesbandits.data.coords import Coords, element_names, in_order
from bayesbandits.data.labels import Lookup
from bayesbandits.data.tables import as_list, as_pandas, distinct, row_name
from bayesbandits.data.types import Array, Row
from bayesbandits.errors import listing

PLAIN_NUMBERS = frozenset([float, int, bool, np.float64, np.int64, np.int32, np.bool_])
_LARGEST, _LARGEST_WHOLE = 1e308, 2**53
# In a field that allows missing values, any label that the model does not know becomes this one.
OTHER = "(other)"


@dataclass(frozen=True)
class Field:
    """The shape, type and allowed values of one input or outcome, for a single row."""

    name: str
    shape: tuple[int, ...] = ()
    dtype: str = "float64"
    whole: bool = False
    length: int | None = None  # for an index, the length of the axis that it indexes
    codes: Mapping[Any, int] = field(default_factory=dict)  # the position of each string coord
    labelled: bool = False  # `codes` has labels of any kind, and users never give a position
    open_dim: str | None = None  # the dimension that it indexes, if new labels may join that
    step: Step | None = None  # the spacing of the labels, if that dimension is time
    gap: float | None = None  # the number that stands for a missing value, if one is allowed
    earlier_of: str = ""  # with lags, the input whose earlier values this holds, oldest first
    coords: Coords = ()  # the labels along each axis of `shape`, if the model has any

    def stored(self) -> dict[str, Any]:
        """Return the field as a dict for a saved file, with its coords converted to text."""
        return asdict(self) | {"coords": _as_text(self.coords)}

    def reorders(self, old: "Field") -> bool:
        """Tell whether some axis has the coords that it had before, but in another order."""
        pairs = zip(_as_text(old.coords), _as_text(self.coords), strict=False)
        return any(before != now and set(before) == set(now) for before, now in pairs)

    @cached_property
    def element_names(self) -> list[str]:
        return element_names(self.name, self.shape, self.coords)

    @cached_property
    def scalar(self) -> type:
        """The Python type of a single value."""
        return {"float64": float, "int64": int, "bool": bool}[self.dtype]

    @cached_property
    def by_position(self) -> "Field":
        """A copy of the field that accepts positions in place of labels, as checked values are."""
        return replace(self, labelled=False) if self.labelled else self

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.codes)

    @cached_property
    def _labels(self) -> Array:
        first = {code: label for label, code in reversed(list(self.codes.items()))}
        return np.fromiter((first[code] for code in range(len(first))), object)

    def as_given(self, values: Any) -> Any:
        """Turn a checked value, or a column of them, back into what a user would give."""
        if self.labelled:
            return self._labels[np.asarray(values, int)]
        return values if self.gap is None else np.where(values == self.gap, np.nan, values)[()]

    def one(self, value: Any) -> Any:
        """Check one row's value, and return it as a Python number or a new array."""
        if self.labelled:
            if type(value) in (str, int) and value in self.codes and not self.shape:
                return self.codes[value]
        elif type(value) in PLAIN_NUMBERS and not self.shape:
            if not self.whole:
                if -_LARGEST < value < _LARGEST:
                    return float(value)
            elif 0 <= value < (self.length or _LARGEST_WHOLE) and value == int(value):
                return self.scalar(value)
        elif type(value) is np.ndarray and self.shape and not self.whole:
            plain = value.shape == self.shape and value.dtype.kind == "f"
            if plain:
                own = value.astype(float, "C")
                # This is far quicker than isfinite().all(). If finite values overflow the sum, the
                # full check below accepts them.
                if dasum(own.ravel()) < inf:
                    return own
        (checked,) = self._check(self._numbers([value], None), None)
        return checked if self.shape else checked.item()

    def many(self, values: Any, rows: Sequence[Any]) -> Array:
        """Check a column. `rows` names its rows in messages."""
        return self._check(self._numbers(values, rows), rows)

    def many_with_gaps(self, values: Any, rows: Sequence[Any]) -> Array:
        """Check a column in which a row may be missing, and return floats with NaN there."""
        numbers = self._numbers(values, rows)
        present = np.flatnonzero(~np.isnan(numbers).all(tuple(range(1, numbers.ndim))))
        whole = len(present) == len(numbers)
        self._check(numbers[present], rows if whole else [rows[row] for row in present.tolist()])
        return numbers

    def _error(self, problem: str, rows: Sequence[Any] | None, position: int) -> ValueError:
        where = "" if rows is None else f" in {row_name(rows, position)}"
        return ValueError(f"{self.name!r}{where} {problem}")

    def _numbers(self, values: Any, rows: Sequence[Any] | None) -> Array:
        numbers = self._numbers_or_nan(values, rows)
        return numbers if self.gap is None else np.where(np.isnan(numbers), self.gap, numbers)

    def _numbers_or_nan(self, values: Any, rows: Sequence[Any] | None) -> Array:
        values = values.toarray() if sparse.issparse(values) else as_pandas(values)
        if self.coords and not isinstance(values, list | tuple):  # `_convert` sorts a list's rows
            values = in_order(values, ((), *self.coords), repr(self.name))
        if isinstance(values, pd.DataFrame) or (self.shape and hasattr(values, "get_index")):
            values = values.to_numpy()
        numeric = getattr(getattr(values, "dtype", None), "kind", "O") in "biuf"
        if numeric and not self.labelled and values.shape[1:] == self.shape:
            if isinstance(values, np.ndarray):
                return np.ma.filled(values.astype(float), np.nan)
            return pd.Series(values).to_numpy(float, True, np.nan)
        if rows is None or self.shape:
            codes, cells = np.arange(len(values)), as_list(values) if self.labelled else values
        else:
            codes, cells = distinct(values)
        numbers = np.empty((len(cells), *self.shape))
        for code, value in enumerate(cells):
            try:
                numbers[code] = self._convert(value)
            except (ValueError, OverflowError) as problem:
                reason = "is too large" if isinstance(problem, OverflowError) else str(problem)
                raise self._error(reason, rows, int((codes == code).argmax())) from None
        return numbers if self.shape else numbers[codes]

    def _convert(self, value: Any) -> Any:
        if value is None or value is pd.NA or np.ma.is_masked(value):
            return np.nan
        if self.coords:
            value = in_order(value, self.coords)
        if self.labelled:
            return self._positions(value, self.shape)
        if (
            isinstance(value, Real | np.bool_ | Decimal)
            and not self.shape
            and not isinstance(value, np.timedelta64)
        ):
            return value
        if isinstance(value, str):
            (label,) = self.lookup.own([value])
            if label in self.codes and not self.shape:
                return self.codes[label]
            expected = f"one of {listing(self.codes)}" if self.codes else "a number"
            raise ValueError(f"is the text {str(value)!r}; it must be {expected}")
        if sparse.issparse(value):
            # A row of a sparse matrix keeps both its axes.
            value = value.toarray()[0] if value.shape[:-1] == (1,) else value.toarray()
        array = np.asarray(value)
        if array.dtype.kind in "OU" and array.shape[:1] == self.shape[:1] != ():
            # Take one axis at a time, as Arrow holds a matrix as an array of arrays.
            part, items = Field(self.name, self.shape[1:], codes=self.codes), array
            array = np.empty(self.shape)
            for position, item in enumerate(items):
                array[position] = part._convert(item)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"must be numeric, not {value!r}")
        if array.shape != self.shape:
            expected = f"has shape {self.shape}" if self.shape else "is a single number"
            raise ValueError(f"has shape {array.shape}, but one row's value {expected}")
        return array

    def _positions(self, value: Any, shape: tuple[int, ...]) -> Any:
        if isinstance(value, np.generic):
            (value,) = as_list(np.array([value]))
        if shape:
            if isinstance(value, str) or not np.iterable(value) or len(value) != shape[0]:  # type: ignore[arg-type]
                raise ValueError(f"must be labels in an array of shape {self.shape}")
            return [self._positions(item, shape[1:]) for item in as_list(value)]
        (label,) = self.lookup.own([value])
        if isinstance(label, Hashable) and label in self.codes:
            return self.codes[label]
        if pd.isna(value) is True:
            return np.nan
        if self.step:
            return self._position_in_time(value)
        if self.gap is not None and isinstance(value, Hashable):
            return self.codes[OTHER]
        like = "a label like" if self.open_dim else "one of"
        raise ValueError(f"is {value!r}; it must be {like} {listing(self.codes)}")

    def _position_in_time(self, value: Any) -> int:
        first = next(iter(self.codes))
        label = as_time(value, first)
        if label not in self.codes:
            raise ValueError(
                f"is {value!r}; it must be {first} or a whole number of steps of {self.step} after "
                f"that, and at most {LONGEST_GAP:,} steps past the newest label"
            )
        return self.codes[label]

    def _check(self, numbers: Array, rows: Sequence[Any] | None) -> Array:
        rules = [(np.isfinite(numbers), "a finite number")]
        if self.whole:
            exact = (numbers == np.round(numbers)) & (np.abs(numbers) < _LARGEST_WHOLE)
            rules.append((exact, "a whole number"))
        if self.length is not None:
            inside = (numbers >= 0) & (numbers < self.length)
            rules.append((inside, f"from 0 to {self.length - 1}"))
        for kept, rule in rules:
            if not kept.all():
                where = tuple(np.argwhere(~kept)[0])
                raise self._error(f"is {numbers[where]:g}; it must be {rule}", rows, where[0])
        return numbers.astype(self.dtype, copy=False)


def as_given(row: Row, fields: Mapping[str, Field]) -> Row:
    """Turn a checked row back into what a user would give."""
    return {n: fields[n].as_given(value) if n in fields else value for n, value in row.items()}


def _as_text(coords: Coords) -> Coords:
    return tuple(tuple(map(str, labels)) for labels in coords)
