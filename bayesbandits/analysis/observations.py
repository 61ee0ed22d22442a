"""The outcomes seen, one to a row, and their likelihood."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.draws import ThetaDraws

if TYPE_CHECKING:
    from bayesbandits.model.program import Program

_NUMBERS_AT_ONCE, _FEWEST_ROWS = 2**21, 16


@dataclass(frozen=True)
class Observations:
    batch: Batch  # its weights are those of forgetting
    rows: Array  # each observation's position in the `Rows` that it came from

    @property
    def values(self) -> Array:
        return self.batch.columns[self.batch.outcome]

    def take(self, kept: Array | slice) -> "Observations":
        return Observations(self.batch.take(kept), self.rows[kept])

    def replicates(self, draws: ThetaDraws, rng: np.random.Generator, copies: int = 1) -> Array:
        """Return simulated outcomes, with shape (draws, copies, rows, ...)."""
        from bayesbandits.model.for_policies import plain_laws  # imports PyMC

        batch, n, count = self.batch, len(self.batch), len(draws.weights)
        law, shape = draws.program.derive(plain_laws).get(batch.outcome), self.values.shape[1:]
        if law is None:  # only PyTensor can simulate it, and that repeats the work for each copy
            drawn = draws.replicate(batch.take(np.tile(np.arange(n), copies)), rng)
            return drawn.reshape(count, copies, n, *shape)
        drawn = np.empty((copies, count, n, *shape), law.dtype)
        width = sum(column[0].size for column in batch.columns.values())
        step = max(_FEWEST_ROWS, _NUMBERS_AT_ONCE // (count * max(width, copies)))
        for start in range(0, n, step):
            some = batch.take(slice(start, start + step))
            size = copies, count, len(some), *shape[: len(shape) - law.ndim_supp]
            parameters = draws.parameters(batch.outcome, some.columns, len(some))
            drawn[:, :, start : start + step] = law.rng_fn(rng, *parameters, size)
        return drawn.swapaxes(0, 1)

    def log_likelihood(self, program: "Program", theta: Theta) -> Array:
        """Return the weighted pointwise log likelihood, with shape (draws, rows)."""
        blocks = program.likelihoods[self.batch.outcome].blocks(theta, self.batch)
        return np.hstack([logp for logp, _ in blocks]) * self.batch.weights


def observations(
    rows: Rows, weights: Array, schema: Schema, most: int | None = None
) -> dict[str, Observations]:
    """Return each outcome's observations by name, with every row repeated by its count.

    If an outcome has more than `most` observations, keep an evenly spread sample of that size.
    """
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
