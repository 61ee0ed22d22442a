"""Stores all the rows that an engine has learned, merged into as few as their likelihood allows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Row
from bayesbandits.model.program import Program

# Grouping this many rows takes a few milliseconds.
_LONGEST_BACKLOG = 1024
# The discount is applied to the stored weights once it falls below this. Rows whose weights are
# then below this are dropped.
_NEGLIGIBLE = 1e-12


class Evidence(Stateful):
    def __init__(self, program: Program, batches: Sequence[Batch] = ()) -> None:
        self._program = program
        self._grouped = list(batches)
        self._backlog: dict[str, list[tuple[Row, float]]] = {n: [] for n in program.likelihoods}
        self._owed = 1.0  # a discount not yet applied to the stored weights

    def append(self, outcome: str, row: Row, weight: float = 1.0) -> None:
        """Store one row. It is merged with the others later."""
        backlog = self._backlog[outcome]
        backlog.append((row, weight / self._owed))
        if len(backlog) >= _LONGEST_BACKLOG:
            self._grouped = [*self._grouped, *merge(self._program, [self._as_batch(outcome)])]
            self._backlog = self._backlog | {outcome: []}

    def _as_batch(self, outcome: str) -> Batch:
        rows, weights = zip(*self._backlog[outcome], strict=True)
        return replace(
            self._program.as_batch(outcome, list(rows)), weights=np.array(weights, float)
        )

    def discount(self, factor: float) -> None:
        self._owed *= factor
        if self._owed < _NEGLIGIBLE:
            kept = [batch.take(batch.weights > _NEGLIGIBLE) for batch in self.batches()]
            self._grouped, self._owed = [batch for batch in kept if len(batch)], 1.0
            self._backlog = {name: [] for name in self._backlog}

    def extended(self, batches: Sequence[Batch]) -> "Evidence":
        return Evidence(self._program, merge(self._program, [*self.batches(), *batches]))

    def plus(self, batches: Sequence[Batch]) -> "Evidence":
        """Return a copy that also holds these batches. Unlike `extended`, it does not merge."""
        new = Evidence(self._program, [*self._grouped, *_scaled(batches, 1 / self._owed)])
        new._owed = self._owed
        new._backlog = {name: list(rows) for name, rows in self._backlog.items()}
        return new

    def state(self) -> dict[str, Any]:
        grouped = [vars(batch) for batch in self._grouped]
        return {"grouped": grouped, "backlog": self._backlog, "owed": self._owed}

    def restore(self, state: dict[str, Any]) -> None:
        self._grouped, self._backlog = [Batch(**b) for b in state["grouped"]], state["backlog"]
        self._owed = state["owed"]

    def batches(self) -> list[Batch]:
        """Return one batch for each outcome that has been seen."""
        recent = [self._as_batch(name) for name, rows in self._backlog.items() if rows]
        repeats = len({batch.outcome for batch in self._grouped}) < len(self._grouped)
        if recent or repeats:
            return _scaled(merge(self._program, [*self._grouped, *recent]), self._owed)
        return _scaled(self._grouped, self._owed)


def _scaled(batches: Sequence[Batch], factor: float) -> list[Batch]:
    return [b if factor == 1 else replace(b, weights=b.weights * factor) for b in batches]


def merge(program: Program, batches: Sequence[Batch]) -> list[Batch]:
    names = dict.fromkeys(batch.outcome for batch in batches)
    joined = (Batch.join(*(batch for batch in batches if batch.outcome == name)) for name in names)
    return [program.likelihoods[batch.outcome].compress(batch) for batch in joined]


def has_few_distinct_rows(program: Program) -> bool:
    """Tell whether every context is made of whole numbers, so that rows repeat and merge."""
    inputs = program.schema.inputs
    context = [field for name, field in inputs.items() if name not in program.arms.columns]
    if program.arms.region or program.schema.earlier:
        return False
    return all(field.whole and not field.shape for field in context)
