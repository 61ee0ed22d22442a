"""Works out an outcome from the values that the model transforms in `observed=`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from bayesbandits.data.fields import Field
from bayesbandits.data.tables import row_name
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import listing, warn


@dataclass(frozen=True)
class Conversion:
    """From "sales" to "y", in a model with `pm.Normal("y", observed=(sales - 100) / 10)`."""

    outcome: str
    fields: Mapping[str, Field]  # all that it reads, which may include inputs
    own: tuple[str, ...]  # those that, when they are given, stand for the outcome
    function: Callable[[Columns, int], Array] | None  # None if it cannot take a row alone

    def apply(self, given: Mapping[Any, Any], rows: Sequence[Any] | None) -> Array:
        """Convert columns, leaving NaN where one has a gap. `rows` is None for a lone row."""
        if self.function is None:
            raise ValueError(
                f"the model computes {self.outcome!r} from all the rows of {listing(self.own)} "
                f"together, so it cannot do so for new ones. Give {self.outcome!r} itself, or "
                "write observed= with fixed numbers in place of statistics such as the mean."
            )
        if lacking := [name for name in self.fields if name not in given]:
            raise ValueError(
                f"the model computes {self.outcome!r} from {listing(self.fields)}, so give "
                f"{listing(lacking)} too"
            )
        columns = {
            name: np.array([field.one(given[name])], float)
            if rows is None
            else field.many_with_gaps(given[name], rows)
            for name, field in self.fields.items()
        }
        whole = np.all([_finite_rows(column) for column in columns.values()], 0)
        kept = {name: columns[name][whole].astype(f.dtype) for name, f in self.fields.items()}
        values = self.function(kept, int(whole.sum()))
        if not (finite := _finite_rows(values)).all():
            row = np.flatnonzero(whole)[finite.argmin()]
            where = "" if rows is None else f" in {row_name(rows, row)}"
            raise ValueError(
                f"{listing(self.own)}{where} makes {self.outcome!r} {values[finite.argmin()]}; "
                "it must be a finite number"
            )
        result = np.full((len(whole), *values.shape[1:]), np.nan)
        result[whole] = values
        return result

    def compare(self, stated: Array, converted: Array) -> None:
        """Warn if an outcome that was given on both scales has two values."""
        if (np.abs(stated - converted) > 1e-6 * (1 + np.abs(stated))).any():
            warn(
                f"{self.outcome!r} is not what the model computes from {listing(self.own)}. "
                f"{self.outcome!r} is used; leave it out to use {listing(self.own)}.",
                UserWarning,
            )

    def refuse_bare_number(self) -> NoReturn:
        """A number with no name could be on either scale, and a wrong guess would not show."""
        raw = ", ".join(f"{name!r}: ..." for name in self.own)
        before = f"{{{raw}}} before the transform, or " if self.function else ""
        raise ValueError(
            f"the model transforms {listing(self.own)} into {self.outcome!r}, so a bare number "
            f"could be either. Name it: {before}{{{self.outcome!r}: ...}} after the transform."
        )


def _finite_rows(column: Array) -> Array:
    return np.isfinite(column).all(tuple(range(1, column.ndim)))
