"""A copy of some rows of the history, as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import distinct
from bayesbandits.data.types import Array, Label, Row

NO_ARM = -1


@dataclass(frozen=True)
class Rows:
    """Each row is one round: a decision, or a past row from `learn`, whose time is NaN."""

    labels: Sequence[Label]
    arm: Array  # positions in `labels`, or NO_ARM
    columns: dict[str, Array]  # floats, with NaN where a value is not known
    count: Array
    time: Array
    propensity: Array
    # For each outcome, the number of rounds that had been made when it was reported. A missing
    # entry, or a 0, means that the outcome came before the next round.
    arrival: dict[str, Array] = field(default_factory=dict)
    assumed: dict[str, Array] = field(default_factory=dict)  # marks values from an `Expiry`
    start: int = 0
    happened: Array | None = None  # as in `History`
    offer: Array | None = None
    follows: Array | None = None
    past_time: Array | None = None
    places: Array | None = None  # positions in the history, if not consecutive from `start`

    @classmethod
    def past(cls, labels: Any, columns: dict[str, Array], count: Array) -> Self:
        """Build past rows. `labels` has None for a row that belongs to no arm."""
        codes, cells = distinct(labels)
        named = np.array([label is not None for label in cells], bool)
        arm, unknown = np.where(named, named.cumsum() - 1, NO_ARM), np.full(len(count), nan)
        labels = [label for label in cells if label is not None]
        return cls(labels, arm[codes], columns, count.astype(float), unknown, unknown)

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def rounds(self) -> Array:
        if self.places is not None:
            return self.places + 1
        return np.arange(self.start, self.start + len(self)) + 1

    @property
    def decided(self) -> Array:
        """A boolean mask of the rows that are decisions and were not cancelled."""
        return np.isfinite(self.time) & (self.count > 0)

    def label(self, row: int) -> Label | None:
        return None if self.arm[row] == NO_ARM else self.labels[self.arm[row]]

    def known(self, row: int, schema: Schema) -> Row:
        values = {name: self.columns[name][row] for name in schema.fields if name in self.columns}
        fields = schema.fields
        return {n: v.astype(fields[n].dtype) for n, v in values.items() if not np.isnan(v).any()}

    def has(self, name: str) -> Array:
        return present(self.columns[name]) if name in self.columns else np.zeros(len(self), bool)

    def resolved(self, schema: Schema) -> Array:
        return np.any([self.has(name) for name in schema.outcomes], 0)

    def complete(self, schema: Schema) -> Array:
        return np.all([self.has(name) for name in schema.outcomes], 0)

    def settled(self, stop: int | None, outcomes: Iterable[str]) -> Self:
        """Return the rows with these outcomes set to NaN for the decisions after round `stop`.

        Only the successes among those decisions may have been reported, so they would bias a fit.
        """
        if stop is None:
            return self
        unsettled = np.isfinite(self.time) & (self.rounds > stop)
        if not unsettled.any():
            return self
        columns = dict(self.columns)
        for name in outcomes:
            columns[name] = columns[name].copy()
            columns[name][unsettled] = nan
        return replace(self, columns=columns)

    def positions(self, among: Mapping[Label, int]) -> Array:
        """Return each row's arm as a position among other labels, or NO_ARM."""
        return np.array([*(among.get(label, NO_ARM) for label in self.labels), NO_ARM])[self.arm]

    def batches(self, schema: Schema, weights: Array | float = 1.0) -> list[Batch]:
        """Split the rows by outcome, leaving out those where it is missing."""
        weights, batches = self.count * weights, []
        for outcome in schema.outcomes:
            rows = self.has(outcome) & (weights != 0)
            if rows.any():
                names = (*schema.outcome_reads[outcome], outcome)
                kept = {n: self.columns[n][rows].astype(schema.fields[n].dtype) for n in names}
                batches.append(Batch(outcome, kept, weights[rows]))
        return batches


def present(column: Array) -> Array:
    return ~np.isnan(column).any(tuple(range(1, column.ndim)))
