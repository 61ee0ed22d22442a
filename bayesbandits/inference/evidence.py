"""All the rows that an engine has learned, kept as few as their likelihood allows."""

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


class Evidence(Stateful):
    def __init__(self, program: Program, batches: Sequence[Batch] = ()) -> None:
        self._program = program
        self._grouped = list(batches)
        self._backlog: dict[str, list[Row]] = {name: [] for name in program.likelihoods}

    def append(self, outcome: str, row: Row, weight: float = 1.0) -> None:
        """Keep a row now, and group it later."""
        if weight != 1:
            batch = self._program.as_batch(outcome, [row])
            self._grouped = [*self._grouped, replace(batch, weights=np.array([weight], float))]
            return
        backlog = self._backlog[outcome]
        backlog.append(row)
        if len(backlog) >= _LONGEST_BACKLOG:
            batch = self._program.as_batch(outcome, backlog)
            self._grouped = [*self._grouped, *merge(self._program, [batch])]
            self._backlog = self._backlog | {outcome: []}

    def extended(self, batches: Sequence[Batch]) -> "Evidence":
        return Evidence(self._program, merge(self._program, [*self.batches(), *batches]))

    def plus(self, batches: Sequence[Batch]) -> "Evidence":
        """Like `extended`, but it leaves the grouping for later."""
        new = Evidence(self._program, [*self._grouped, *batches])
        new._backlog = {name: list(rows) for name, rows in self._backlog.items()}
        return new

    def state(self) -> dict[str, Any]:
        return {"grouped": [vars(batch) for batch in self._grouped], "backlog": self._backlog}

    def restore(self, state: dict[str, Any]) -> None:
        self._grouped, self._backlog = [Batch(**b) for b in state["grouped"]], state["backlog"]

    def batches(self) -> list[Batch]:
        """Return one batch for each outcome that has been seen."""
        recent = [
            self._program.as_batch(name, rows) for name, rows in self._backlog.items() if rows
        ]
        repeats = len({batch.outcome for batch in self._grouped}) < len(self._grouped)
        if recent or repeats:
            return merge(self._program, [*self._grouped, *recent])
        return self._grouped


def merge(program: Program, batches: Sequence[Batch]) -> list[Batch]:
    names = dict.fromkeys(batch.outcome for batch in batches)
    joined = (Batch.join(*(batch for batch in batches if batch.outcome == name)) for name in names)
    return [program.likelihoods[batch.outcome].compress(batch) for batch in joined]


def has_few_distinct_rows(program: Program) -> bool:
    """Tell whether every context is made of whole numbers, so that rows repeat and merge."""
    inputs = program.schema.inputs
    context = [field for name, field in inputs.items() if name not in program.arms.columns]
    return not program.arms.region and all(field.whole and not field.shape for field in context)
