"""The outcomes seen, one to a row, and their likelihood."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Theta

if TYPE_CHECKING:
    from bayesbandits.model.program import Program


@dataclass(frozen=True)
class Observations:
    batch: Batch  # its weights are those of forgetting
    rows: Array  # where each is among the `Rows`

    @property
    def values(self) -> Array:
        return self.batch.columns[self.batch.outcome]

    def take(self, kept: Array | slice) -> "Observations":
        return Observations(self.batch.take(kept), self.rows[kept])

    def log_likelihood(self, program: "Program", theta: Theta) -> Array:
        """Return an array of draw by row."""
        blocks = program.likelihoods[self.batch.outcome].blocks(theta, self.batch)
        return np.hstack([logp for logp, _ in blocks]) * self.batch.weights


def observations(
    rows: Rows, weights: Array, schema: Schema, most: int | None = None
) -> dict[str, Observations]:
    """Repeat each row by its count. Past `most` of an outcome, keep an even spread of them."""
    found = {}
    for batch in rows.batches(schema):
        source = np.flatnonzero(rows.has(batch.outcome) & (rows.count > 0))
        ends = batch.weights.cumsum()
        size = int(min(ends[-1], most or np.inf))
        # The golden ratio keeps the spread from falling in step with a cycle of arms.
        offsets = (np.arange(size) * 0.6180339887) % 1
        picks = ends.searchsorted((np.arange(size) + 0.01 + 0.98 * offsets) * (ends[-1] / size))
        columns = batch.take(picks).columns
        found[batch.outcome] = Observations(
            Batch(batch.outcome, columns, weights[source[picks]]), source[picks]
        )
    return found
