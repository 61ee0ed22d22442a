"""Labelled settings of a model's inputs."""

from collections import Counter
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import as_list, read_table
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import listing


class Arms:
    """A table of arms, which never changes once it is built."""

    def __init__(self, labels: Sequence[Label], columns: dict[str, Array]) -> None:
        self.labels = labels
        self.columns = columns
        self._rows: dict[int, Row] = {}
        self.positions = {label: position for position, label in enumerate(labels)}
        if len(self.positions) < len(labels):
            repeated = [label for label, count in Counter(labels).items() if count > 1]
            raise ValueError(f"each arm needs its own label, but these repeat: {listing(repeated)}")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # engines know the usual arms by their identity

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def declared(cls, table: Any, schema: Schema) -> Self:
        """Read the `arms` of a reward model."""
        given, rows = read_table(table, "arms")
        if not given or not len(rows):
            raise ValueError("arms is empty: give at least one input and one arm")
        columns = {n: schema.input(n, "arms").many(values, rows) for n, values in given.items()}
        if has_labels(table):
            return cls(read_labels(table.index, "arms"), columns)
        if len(columns) == 1 and next(iter(columns.values())).ndim == 1:
            return cls(read_labels(next(iter(given.values())), "arms"), columns)
        return cls(list(range(len(rows))), columns)

    def row(self, position: int) -> Row:
        """Return an arm's inputs, in a dict that the caller must not change."""
        if (row := self._rows.get(position)) is not None:
            return row
        row = {
            name: column.item(position) if column.ndim == 1 else column[position].copy()
            for name, column in self.columns.items()
        }
        if all(column.ndim == 1 for column in self.columns.values()):
            self._rows[position] = row
        return row

    def take(self, positions: Array) -> "Arms":
        columns = {name: column[positions] for name, column in self.columns.items()}
        return Arms([self.labels[position] for position in positions.tolist()], columns)

    def position(self, label: Any, where: str) -> int:
        if isinstance(label, Hashable) and label in self.positions:
            return self.positions[label]
        raise ValueError(f"unknown arm {label!r} in {where}; the arms are {listing(self.labels)}")

    def available(self, available: Any, schema: Schema) -> "Arms":
        """Build the candidates for one request, from labels or from a table indexed by label."""
        if isinstance(available, pd.DataFrame):
            given, labels = read_table(available, "available")[0], available.index
        elif isinstance(available, str | bytes | dict) or not np.iterable(available):
            raise ValueError(
                "available must be a list of labels or a DataFrame indexed by label, "
                f"not {available!r}"
            )
        elif isinstance(available, set | frozenset):
            # A set's order changes from one process to the next, and choices must not.
            given, labels = {}, sorted(available, key=lambda a: self.position(a, "available"))
        else:
            given, labels = {}, available
        labels = read_labels(labels, "available")
        if any(type(a) is bool for a in labels) and bool not in map(type, self.labels):
            raise ValueError("available must list the arms' labels, and cannot be a boolean mask")
        if not labels:
            raise ValueError("available is empty: there is no arm to choose")
        columns = {n: schema.input(n, "available").many(v, labels) for n, v in given.items()}
        if inherited := [name for name in self.columns if name not in columns]:
            where = "available"
            if given:
                where += f" (a new arm must also give {listing(inherited)})"
            positions = [self.position(label, where) for label in labels]
            columns |= {name: self.columns[name][positions] for name in inherited}
        own = [self.labels[self.positions[a]] if a in self.positions else a for a in labels]
        return Arms(own, columns)


def arm_index(labels: Sequence[Label], name: str = "arm") -> pd.Index:
    return pd.Index(labels, name=name, tupleize_cols=False)


def has_labels(table: Any) -> bool:
    return isinstance(table, pd.DataFrame) and not _is_default(table.index)


def _is_default(index: pd.Index) -> bool:
    return (
        isinstance(index, pd.RangeIndex)
        and index.name is None
        and index.equals(pd.RangeIndex(len(index)))
    )


def read_labels(values: Any, where: str) -> list[Label]:
    labels = [as_list(v[None])[0] if isinstance(v, np.generic) else v for v in as_list(values)]
    for label in labels:
        if not is_label(label):
            raise ValueError(f"{label!r} in {where} cannot be an arm's label")
    return labels


def is_label(value: Any) -> bool:
    return isinstance(value, Hashable) and pd.isna(value) is not True


def read_arm_labels(arms: Any) -> Sequence[Label]:
    """Read arms that are only labels, or their number."""
    given = range(int(arms)) if isinstance(arms, Integral) else arms
    if (
        isinstance(given, str)
        or not np.iterable(given)
        or not (labels := read_labels(given, "arms"))
    ):
        raise ValueError(f"arms must be a positive number or a list of labels, not {arms!r}")
    return Arms(labels, {}).labels
