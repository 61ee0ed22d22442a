"""Computes an outcome from raw values, for a model whose `observed=` transforms its data."""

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
    """Maps "sales" to "y", in a model with `pm.Normal("y", observed=(sales - 100) / 10)`."""

    outcome: str
    fields: Mapping[str, Field]  # everything that the transform reads, which may include inputs
    own: tuple[str, ...]  # the raw values that a user may give in place of the outcome
    function: Callable[[Columns, int], Array] | None  # None if the transform mixes the rows

    def apply(self, given: Mapping[Any, Any], rows: Sequence[Any] | None) -> Array:
        """Return the outcome, or NaN where a raw value is missing. For one row, `rows` is None."""
        if self.function is None:
            raise ValueError(
                f"the model computes {self.outcome!r} from all the rows of {listing(self.own)} "
                f"together, so it cannot do so for new ones. Give {self.outcome!r} itself, or "
                "write observed= with fixed numbers in place of statistics such as the mean."
            )
        lacking = [name for name in self.fields if name not in given]
        if lacking:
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
        finite = _finite_rows(values)
        if not finite.all():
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
        """Warn if the user gave both the outcome and its raw values, and the two disagree."""
        if (np.abs(stated - converted) > 1e-6 * (1 + np.abs(stated))).any():
            warn(
                f"{self.outcome!r} is not what the model computes from {listing(self.own)}. "
                f"{self.outcome!r} is used; leave it out to use {listing(self.own)}.",
                UserWarning,
            )

    def refuse_bare_number(self) -> NoReturn:
        """Refuse a number with no name. It could be raw or transformed, so we must not guess."""
        raw = ", ".join(f"{name!r}: ..." for name in self.own)
        before = f"{{{raw}}} before the transform, or " if self.function else ""
        raise ValueError(
            f"the model transforms {listing(self.own)} into {self.outcome!r}, so a bare number "
            f"could be either. Name it: {before}{{{self.outcome!r}: ...}} after the transform."
        )


def _finite_rows(column: Array) -> Array:
    return np.isfinite(column).all(tuple(range(1, column.ndim)))
