"""One outcome's log likelihood, for a batch of θ."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.gradient import Gradient
from bayesbandits.model.kernels.kernel import Kernel, attach_probes
from bayesbandits.model.kernels.rewrites import stabilize

# Stands for -inf. Being finite, it ranks θ by how many rows it makes impossible.
IMPOSSIBLE = -1e100
# Particles × rows in one call: enough to hide Python's overhead, and small enough for the cache.
_BLOCK, _FEWEST_ROWS = 24_000, 16
_NUMBA_WINS_UP_TO = 2**15
_CALLS_THAT_PAY_FOR_NUMBA = 200_000
_WEIGHTS = "::weights"  # not a name that PyMC allows


def finite(logp: Array) -> Array:
    return np.where(np.isfinite(logp), logp, IMPOSSIBLE)


def is_possible(logp: Array) -> Array:
    return logp > IMPOSSIBLE * 1e-20


class Likelihood:
    def __init__(self, graph: ModelGraph, name: str) -> None:
        outcome = graph.outcomes[name]
        self._graph = graph
        self.name, self.family = name, outcome.family
        self.dtypes = {n: graph.columns[n].dtype for n in [*graph.reads([outcome.logp]), name]}
        self.quadratic = (
            outcome.family in ("Normal", "LogNormal")
            and graph.columns[name].ndim == 1
            and name not in graph.reads(outcome.params)
        )
        self._compiled = False
        self._calls = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": False, "_calls": 0}

    @cached_property
    def logp(self) -> Variable:
        return stabilize([self._graph.outcomes[self.name].logp])[0]

    @cached_property
    def _kernel(self) -> Kernel:
        graph, written = self._graph, [self._graph.outcomes[self.name].logp]
        return Kernel([self.logp], graph.theta, graph.columns, graph.n_rows, written=written)

    @cached_property
    def params(self) -> Kernel:
        """The parameters of the outcome's distribution."""
        graph, params = self._graph, self._graph.outcomes[self.name].params
        return Kernel(stabilize(params), graph.theta, graph.columns, graph.n_rows, written=params)

    @cached_property
    def _gradients(self) -> tuple[Gradient, Gradient]:
        """Two gradients of the weighted logp: with row weights shared by all θ, and per θ."""
        graph, weights = self._graph, pt.dvector()
        rows = getattr(graph.columns[self.name].tag, "probe", None)
        if rows is not None:
            attach_probes({_WEIGHTS: weights}, {_WEIGHTS: np.linspace(1, 2, len(rows))})
        total, theta = (graph.outcomes[self.name].logp * weights).sum(), graph.theta
        return (
            Gradient(total, theta, theta, graph.columns | {_WEIGHTS: weights}, graph.n_rows),
            Gradient(total, theta, [*theta, weights], graph.columns, graph.n_rows),
        )

    def compile(self, theta: Theta, columns: Columns) -> None:
        """Switch the logp to Numba, and compile it now by calling it on these arguments.

        Gradients stay in NumPy, as Numba rounds differently. A gradient's rounding would change
        where the particles move, and so which arms are chosen. A logp only decides discrete steps,
        such as whether to accept a move, which rounding almost never changes.
        """
        self._kernel.compiled(theta, columns, len(columns[self.name]))
        self._compiled = True

    def compress(self, batch: Batch) -> Batch:
        """Return fewer weighted rows that have the same log likelihood, up to a constant."""
        return batch.two_point(self.family == "LogNormal") if self.quadratic else batch.grouped()

    def by_row(self, theta: Theta, columns: Columns, n: int) -> Array:
        """Return each row's log likelihood under each θ, with shape (draws, rows)."""
        if n * len(theta[0]) <= _NUMBA_WINS_UP_TO:
            self._calls += 1
            if self._compiled:
                return self._kernel.compiled(theta, columns, n)[0]
        return self._kernel.batch(theta, columns, n)[0]

    def _split(self, theta: Theta, batch: Batch) -> Iterator[tuple[slice, Batch]]:
        step = max(_FEWEST_ROWS, _BLOCK // len(theta[0]))
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            yield rows, batch if step >= len(batch) else batch.take(rows)

    def blocks(self, theta: Theta, batch: Batch) -> Iterator[tuple[Array, Batch]]:
        for _, block in self._split(theta, batch):
            yield self.by_row(theta, block.columns, len(block)), block

    def add_gradient(self, slopes: list[Array], theta: Theta, batch: Batch, weights: Array) -> None:
        """Add the gradient of the weighted log likelihood to `slopes`, in place.

        `weights` has shape (rows,) or (draws, rows).
        """
        for rows, block in self._split(theta, batch):
            own = weights[..., rows]
            kernel = self._gradients[weights.ndim - 1]
            leaves = [*theta, own] if weights.ndim > 1 else theta
            parts = kernel.batch(leaves, block.columns | {_WEIGHTS: own}, len(block))
            for slope, part in zip(slopes, parts, strict=True):
                slope += part

    def loses_gradient(self, theta: Theta, batch: Batch) -> bool:
        """Tell whether some θ has a finite log likelihood but a NaN or infinite gradient."""
        columns = batch.columns | {_WEIGHTS: batch.weights}
        return bool(self._gradients[0].lost(theta, columns, len(batch))[1].any())

    @np.errstate(all="ignore")
    def total(self, theta: Theta, batch: Batch) -> Array:
        """Return the weighted sum of the rows' log likelihoods for each θ.

        The sum is always finite, as a row whose logp is not finite counts as `IMPOSSIBLE`.
        """
        if self._calls >= _CALLS_THAT_PAY_FOR_NUMBA:  # here, as only a fit may be slow
            self.compile(theta, batch.take(slice(1)).columns)
        total = np.zeros(len(theta[0]))
        step = _BLOCK // min(max(len(batch), 1), _FEWEST_ROWS)
        for start in range(0, len(total), step):
            some = slice(start, start + step)
            for logp, block in self.blocks([values[some] for values in theta], batch):
                part = logp @ block.weights
                if not part.min() > IMPOSSIBLE or part.max() == np.inf:
                    part = np.maximum(finite(logp), IMPOSSIBLE) @ block.weights
                total[some] += part
        return total
