"""Expressions as functions of θ and of columns, for one θ or for a batch of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import out2in
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.subtensor import (
    local_blockwise_inc_subtensor,
    local_blockwise_of_subtensor,
)

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.expressions import inline, lift_shapes, rebuild, without_checks
from bayesbandits.model.kernels.numpy_backend import to_numpy
from bayesbandits.model.kernels.rewrites import simplify


class Kernel:
    """`kernel.one(theta, columns, n)` and `kernel.batch(theta, columns, n)` list the outputs.

    Each form is written on first use. `batch` takes and returns arrays with a leading axis.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        theta: Sequence[Variable],
        columns: Mapping[str, Variable] | None = None,
        n_rows: Variable | None = None,
    ) -> None:
        self.outputs = list(outputs)
        self._theta = list(theta)
        used = set(ancestors(outputs))
        self._columns = {name: v for name, v in (columns or {}).items() if v in used}
        self.reads = tuple(self._columns)
        self._n_rows = pt.lscalar() if n_rows is None else n_rows

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("one", "batch", "row")
        }

    @cached_property
    def one(self) -> Callable[..., list[Array]]:
        return self._write(self._theta, self.outputs)

    @cached_property
    def batch(self) -> Callable[..., list[Array]]:
        return self._write(*self._vectorized())

    @cached_property
    def row(self) -> Callable[..., list[Array]]:
        """`one` for a single row, with all that depends on the length worked out in advance."""
        single = {v: v.type.clone(shape=(1, *v.type.shape[1:]))() for v in self._columns.values()}
        length = {self._n_rows: pt.constant(1, dtype="int64")}
        outputs = simplify(rebuild(self.outputs, single | length))
        columns = {name: single[column] for name, column in self._columns.items()}
        return Kernel(outputs, self._theta, columns).one

    def _vectorized(self) -> tuple[list[Variable], list[Variable]]:
        theta = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in self._theta]
        outputs = without_checks(lift_shapes(inline(self.outputs)))
        batched = vectorize_graph(outputs, dict(zip(self._theta, theta, strict=True)))
        size = theta[0].shape[0]
        batched = [
            new if new.ndim > old.ndim else pt.broadcast_to(new, (size, *new.shape))
            for old, new in zip(outputs, batched, strict=True)
        ]
        # Slices and assignments have no batched form of their own until these rewrites run.
        lower = out2in(local_blockwise_of_subtensor, local_blockwise_inc_subtensor)
        return theta, rewrite_graph(batched, include=("merge",), custom_rewrite=lower, clone=True)

    def _write(
        self, theta: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Callable[..., list[Array]]:
        leaves = {variable: f"theta[{position}]" for position, variable in enumerate(theta)}
        leaves |= {variable: f"columns[{name!r}]" for name, variable in self._columns.items()}
        leaves |= {v: "rng" for v in ancestors(outputs) if _is_generator(v)}
        leaves[self._n_rows] = "np.int64(n)"
        return to_numpy("theta, columns=None, n=0, rng=None", leaves, outputs)

    def compiled(self) -> Callable[[Theta, Columns, int], list[Array]]:
        """Compile `batch` with Numba."""
        theta, outputs = self._vectorized()
        inputs = [*theta, *self._columns.values(), self._n_rows]
        # The bare jitted function skips PyTensor's wrapper, with its overhead and shared storage.
        function = pm.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn

        names = list(self._columns)

        def run(theta: Theta, columns: Columns, n: int) -> list[Array]:
            # Numba would compile again for each new memory layout, read-only ones included.
            arrays = [*theta, *[columns[name] for name in names]]
            return function(*[a if a.flags.carray else a.copy() for a in arrays], np.array(n))

        return run


def _is_generator(variable: Variable) -> bool:
    return variable.owner is None and isinstance(variable.type, RandomType)
