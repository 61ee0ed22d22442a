"""Weighted rows of one outcome: the form in which every engine learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesbandits.data.types import Array, Columns, Row


def as_columns(row: Row) -> Columns:
    """View one row as columns of length 1."""
    return {name: np.asarray(value)[None] for name, value in row.items()}


@dataclass(frozen=True)
class Batch:
    """Rows of one outcome, each with a weight that counts how many times it occurred.

    `columns` holds the outcome, and every input that the outcome's likelihood reads.
    """

    outcome: str
    columns: dict[str, Array]
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Array | slice) -> "Batch":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Batch(self.outcome, columns, self.weights[rows])

    def row(self, position: int) -> Row:
        return {name: column[position] for name, column in self.columns.items()}

    def join(self, *others: "Batch") -> "Batch":
        parts = (self, *others)
        columns = {n: np.concatenate([part.columns[n] for part in parts]) for n in self.columns}
        return Batch(self.outcome, columns, np.concatenate([part.weights for part in parts]))

    def grouped(self) -> "Batch":
        """Merge identical rows."""
        first, group = self.groups(list(self.columns))
        return Batch(self.outcome, self.take(first).columns, np.bincount(group, self.weights))

    def two_point(self, logarithmic: bool = False) -> "Batch":
        """Replace the rows that share their inputs by two rows with the same mean and variance.

        This is exact for a log likelihood that is quadratic in the outcome (or, up to a constant,
        in its logarithm). Thousands of rows of a Normal outcome then cost only two rows an arm.
        """
        first, group = self.groups([name for name in self.columns if name != self.outcome])
        values = np.log(self.columns[self.outcome]) if logarithmic else self.columns[self.outcome]
        weights = np.bincount(group, self.weights)
        mean = np.bincount(group, self.weights * values) / weights
        sd = np.sqrt(np.bincount(group, self.weights * (values - mean[group]) ** 2) / weights)
        pairs = np.bincount(group) > 1
        points = np.concatenate([mean + sd, (mean - sd)[pairs]])
        columns = self.take(np.concatenate([first, first[pairs]])).columns
        columns[self.outcome] = np.exp(points) if logarithmic else points
        weights[pairs] /= 2
        return Batch(self.outcome, columns, np.concatenate([weights, weights[pairs]]))

    def groups(self, names: Sequence[str]) -> tuple[Array, Array]:
        """Group the rows by these columns. Return each group's first row, and each row's group."""
        flat = [self.columns[name].reshape(len(self), -1) for name in names]
        keys = np.ascontiguousarray(np.hstack([np.zeros((len(self), 1)), *flat]))
        # Comparing rows as bytes is several times faster than np.unique(axis=0).
        rows = keys.view(np.dtype((np.void, keys.strides[0]))).ravel()
        _, first, group = np.unique(rows, return_index=True, return_inverse=True)
        return first, group
