"""Reads a table for a model. `learn`, `update_many`, `evaluate` and the commands all use it."""

import re
from collections.abc import Iterable
from copy import copy
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbandits.data.arms import is_label
from bayesbandits.data.cells import cell_error, is_blank, read_numbers, readings
from bayesbandits.data.fields import Field
from bayesbandits.data.labels import Lookup, label_text
from bayesbandits.data.model import Model
from bayesbandits.data.rows import NO_ARM, present
from bayesbandits.data.tables import as_list, distinct, marked, objects, read_table, row_name, take
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import listing, require_storable, warn

STATUSES = frozenset(["pending", "observed", "expired", "past", "cancelled"])
# The columns that `Bandit.history` adds to the model's inputs and outcomes.
_HISTORY_COLUMNS = "id time arm status propensity count weight available outcome_time round settled"
_FEWEST_SILENT, _FEWEST_SEEN = 10, 4
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")


class Table:
    """A table whose columns have the model's names and scale. `what` names it in messages.

    `is_history` says that `Bandit.history` wrote the table. Such a table is recognised even after a
    round trip through a CSV file.
    """

    def __init__(self, table: Any, model: Model, what: str) -> None:
        self.model, self._what = model, what
        self.columns, self.rows = read_table(table, what)
        self.is_history = self._is_history()
        own = list(map(self.own, _HISTORY_COLUMNS.split())) if self.is_history else []
        self.columns = model.schema.read_columns(self.columns, self.rows, own)
        if self.is_history:
            self._restore()

    def __len__(self) -> int:
        return len(self.rows)

    def own(self, name: str) -> str | None:
        """Return the table's name for one of the library's columns, such as "arm", or None.

        The column's name ends in underscores if the model has a variable of the same name.
        """
        names = (n for n in self.columns if isinstance(n, str) and n.rstrip("_") == name)
        return next((n for n in names if n not in self.model.schema.fields), None)

    def where(self, marks: Array) -> str:
        return row_name(self.rows, int(marks.argmax()))

    def take(self, rows: Array) -> Self:
        new, kept = copy(self), np.arange(len(self))[rows]
        new.columns = {name: take(column, kept) for name, column in self.columns.items()}
        new.rows = pd.Index(self.rows)[kept]
        return new

    def require(self, name: str, instead: str = "") -> None:
        if name not in self.columns:
            field = self.model.schema.fields.get(name)
            if field and field.shape:
                labels = field.coords[0] if field.coords else ()
                columns = f"columns named {listing(labels)}" if labels else "columns in order"
                instead = (
                    f" with an array of shape {field.shape} in each row (pass a dict such as "
                    f"{{{name!r}: table[columns], ...}}, with the {columns}){instead}"
                )
            raise ValueError(
                f"{self._what} needs a column {name!r}{instead}; its columns are "
                f"{listing(self.columns)}"
            )

    def values(self, name: str, gaps: bool = True) -> Array:
        """Return a checked column. With `gaps`, a missing value is allowed, and becomes NaN."""
        self.require(name)
        field = self.model.schema.fields.get(name) or Field(name)
        return (field.many_with_gaps if gaps else field.many)(self.columns[name], self.rows)

    def played(self, inputs: Columns, known: bool) -> tuple[Array, Array]:
        """Return each row's label, and its position among the arms.

        A row with no label takes the label of the arm that has its `inputs`, if exactly one does.
        With `known`, a row that matches no arm is an error. Otherwise its position is NO_ARM.
        """
        arms, name = self.model.arms, self.own("arm")
        codes, cells = distinct(self.columns[name]) if name else (np.zeros(len(self), int), [None])
        cells = [cell if is_label(cell) else None for cell in arms.lookup.own(cells)]
        for label in cells:
            require_storable(f"a label in {self._what}", label)
        labels = objects(cells)[codes]
        positions = np.array([arms.positions.get(label, NO_ARM) for label in cells], int)[codes]
        blank = np.array([label is None for label in cells], bool)[codes]
        if blank.any():
            found = arms.matching({n: c[blank] for n, c in inputs.items()}, int(blank.sum()))
            labels[blank] = objects(found)
            positions[blank] = [arms.positions.get(label, NO_ARM) for label in found]
        if known and (positions == NO_ARM).any():
            row, where = (positions == NO_ARM).argmax(), self.where(positions == NO_ARM)
            if name:
                arms.position(as_list(self.columns[name])[row], where)
            raise ValueError(
                f"{listing(inputs)} in {where} does not tell which arm was played. Add a column "
                "'arm' of labels."
            )
        return labels, positions

    def has_status(self, *statuses: str) -> Array:
        name = self.own("status")
        if name:
            return marked(self.columns[name], lambda cell: str(cell) in statuses)
        return np.zeros(len(self), bool)

    @property
    def decided(self) -> Array:
        return ~self.has_status("past", "cancelled")

    def seen(self, every: bool = False) -> Array:
        """Return a boolean mask of the rows that have a value in any of the outcome columns.

        With `every`, a row must have a value in all of the table's outcome columns.
        """
        found = [present(self.values(n)) for n in self.model.schema.outcomes if n in self.columns]
        return np.all(found, 0) if every else np.any(found, 0)

    def unsettled(self, seen: Array, expires: bool) -> Array:
        """Return a boolean mask of the decisions from the first pending one on.

        The mask is all False unless a missing report means failure.

        Among those decisions only the successes have been reported, so they are a biased sample. A
        history marks them in its column "settled". In any other table, no report is taken to mean
        failure if some decision has expired, or if the caller passes `expires`.
        """
        written, settled = self.has_status("pending"), self.own("settled")
        pending = ~seen & (written if self.own("status") else True)
        if settled and self.is_history:
            # A user who has filled in all the pending decisions has settled them.
            waits = pending.any() or not written.any()
            return marked(self.columns[settled], lambda cell: readings(cell) == {0}) & waits
        expired = np.flatnonzero(self.has_status("expired"))
        pending[: expired.max(initial=-1) + 1] = False
        waits = expires or bool(expired.size)
        return np.logical_or.accumulate(pending) & ~self.has_status("past") & waits

    def refuse_successes_alone(self, waiting: Array) -> None:
        """Raise an error if many decisions are `waiting` and every reported outcome is 1.

        The waiting decisions may then be the failures, so leaving them out would bias the fit.
        """
        outcomes = (self.values(n) for n in self.model.schema.outcomes if n in self.columns)
        count = self.own("count")
        counts = np.nan_to_num(self.values(count), nan=1) if count else np.ones(len(self))
        for values in (values for values in outcomes if values.ndim == 1):
            silent = int(counts @ (waiting & np.isnan(values)))
            seen = ~self.has_status("past") & ~np.isnan(values)
            enough = silent >= _FEWEST_SILENT and counts @ seen >= _FEWEST_SEEN
            if enough and (values[seen] == 1).all():
                raise ValueError(
                    f"{silent:,} decisions are pending, and the rest are only successes, so every "
                    "arm would look perfect. If no report means failure, give them an outcome of "
                    "0. If not, leave their rows out."
                )

    def _is_history(self) -> bool:
        """Tell whether `Bandit.history` wrote this table.

        The values are checked as well as the names, as any table may have a "status" or a "count".
        """
        if not self.own("status") or not (self.own("propensity") or self.own("weight")):
            return False
        count = self.own("count")
        if count:
            once = marked(self.columns[count], lambda cell: readings(cell) == {1})
            if not once[self.decided].all():
                return False
        return bool(self.has_status(*STATUSES).all())

    def _restore(self) -> None:
        """Parse the labels, numbers and arrays of a history that may have been written as text."""
        arms, columns = self.model.arms, self.columns
        arm = self.own("arm")
        if arm and not arms.lone_region:
            columns[arm] = parse_labels(columns[arm], arms.lookup, ".")
        for name, field in self.model.schema.fields.items():
            if name in columns and np.ndim(columns[name][:0]) == 1:
                column = pd.Series(as_list(columns[name]), self.rows, object, name)
                if field.codes and not field.labelled and not field.shape:
                    column = column.infer_objects()
                    if name not in arms.columns and column.dtype in (int, float):
                        _warn_of_digits(column.dropna(), field)
                columns[name] = parse_field(column, field, ".")


def _warn_of_digits(values: Iterable[Any], field: Field) -> None:
    """Warn if a column that is read as indices could also be coords such as "1" and "2".

    A file turns such coords into numbers.
    """
    digits = {number: code for text, code in field.codes.items() for number in readings(text, ".")}
    moved = any(number != code for number, code in digits.items())
    if moved and set() < set(values) <= digits.keys():
        warn(
            f"{field.name!r} is read as indices, but its numbers also spell its coords. If they "
            f"are coords, read the file with dtype={{{field.name!r}: str}}.",
            UserWarning,
        )


# Parsing the labels, numbers and arrays of a model's columns after a file made them text.


def parse_labels(column: Any, lookup: Lookup, decimal: str | None = None) -> Array:
    codes, cells = distinct(column)
    return objects([lookup.parse(cell, decimal) for cell in cells])[codes]


def parse_field(column: pd.Series, field: Field, decimal: str | None = None) -> Any:
    """Parse a column from a file into the numbers, labels or arrays that the field accepts."""
    if field.shape:
        return [
            _array(cell, field, row_name(column.index, row)) if isinstance(cell, str) else cell
            for row, cell in enumerate(column.tolist())
        ]
    if field.labelled:
        return parse_labels(column, field.lookup, decimal)
    if not field.codes or column.dtype.kind in "biuf":
        return read_numbers(column, decimal)
    # An index is given as its coords, or else as numbers, as `history` writes it.
    codes, cells = distinct(column)
    numbered = all(is_blank(cell) or label_text(cell).isdecimal() for cell in cells)
    if numbered and not any(code.isdecimal() for code in field.codes):
        return read_numbers(column, decimal)
    labels = [field.lookup.parse(cell) for cell in cells]
    for code, label in enumerate(labels):
        if label is not None and label not in field.codes:
            problem = f"is not among the model's {listing(field.codes)}"
            raise cell_error(column, (codes == code).argmax(), problem)
    return np.array([field.codes.get(label, np.nan) for label in labels], float)[codes]


def _array(text: str, field: Field, where: str) -> Any:
    items = [min(readings(bare, "."), default=a or b or bare) for a, b, bare in _ITEM.findall(text)]
    if "..." in items:
        raise ValueError(
            f"{field.name!r} in {where} was cut short when it was written as text. Keep a history "
            "with long arrays as Parquet."
        )
    fits = len(items) == prod(field.shape)
    return np.array(items, object).reshape(field.shape) if fits else items
