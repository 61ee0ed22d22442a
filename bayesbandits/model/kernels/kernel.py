"""Expressions as functions of θ and of columns, for one θ or for a batch of them."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.expressions import lift_shapes, rebuild, without_checks
from bayesbandits.model.kernels.checked import Checked, Function, Truth
from bayesbandits.model.kernels.numpy_backend import to_numpy
from bayesbandits.model.kernels.oracle import Leaves, generators
from bayesbandits.model.kernels.rewrites import simplify, vectorize
from bayesbandits.model.kernels.row_dots import with_row_dots
from bayesbandits.threads import globals_lock

_FORMS = ("one", "batch", "row", "compiled", "_truth", "_looped")


def attach_probes(columns: Mapping[str, Variable], rows: Columns) -> None:
    """Store valid test rows on the column variables, for checking every kernel that reads them."""
    for name, column in columns.items():
        column.tag.probe = rows[name]


class Kernel:
    """Some PyTensor expressions, as a function of θ and of columns with n rows.

    `kernel.one(theta, columns, n)` lists the outputs for one θ. `kernel.batch(theta, columns, n)`
    takes and returns arrays with a leading axis of draws. Random outputs need `one`, and `rng=`.

    The NumPy code for each method is generated on first use, and checked against PyTensor's
    evaluation of the outputs. If the outputs were rewritten, pass the original graph as `written`,
    and the check is made against that. Code that fails the check is replaced by a plainer version,
    and in the end by PyTensor's own function.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        theta: Sequence[Variable],
        columns: Mapping[str, Variable] | None = None,
        n_rows: Variable | None = None,
        *,
        written: Sequence[Variable] | None = None,
    ) -> None:
        self.outputs = list(outputs)
        self._graphs = [self.outputs] if written is None else [self.outputs, list(written)]
        self._theta = list(theta)
        used = set(ancestors([*self.outputs, *self._graphs[-1]]))
        self._columns = {name: v for name, v in (columns or {}).items() if v in used}
        self.reads = tuple(self._columns)
        self._n_rows = pt.lscalar() if n_rows is None else n_rows
        self._leaves = Leaves(self._theta, self._columns, self._n_rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _FORMS}

    @cached_property
    def _truth(self) -> Truth:
        return Truth(self._graphs[-1], self.outputs, self._leaves)

    @cached_property
    def one(self) -> Function:
        if generators(self.outputs):
            return self._truth.function  # draws are made in bulk, so PyTensor is quick enough
        ways = [partial(to_numpy, self._leaves, outputs) for outputs in self._graphs]
        install = partial(setattr, self, "one")
        return Checked(ways, lambda: self._truth.function, self._truth, self._probes, install)

    @cached_property
    def batch(self) -> Function:
        def write(outputs: list[Variable]) -> Function:
            theta, batched = vectorize(outputs, self._theta)
            leaves = Leaves(theta, self._columns, self._n_rows)
            batched = with_row_dots(batched)
            return to_numpy(leaves, batched, if_singular=lambda *given: self._looped(*given))

        ways = [partial(write, outputs) for outputs in self._graphs]
        install = partial(setattr, self, "batch")
        return Checked(ways, lambda: self._looped, self._truth, self._probes, install, True)

    @cached_property
    def row(self) -> Function:
        """A faster version of `one` for exactly one row, simplified for that fixed length."""
        single = {v: v.type.clone(shape=(1, *v.type.shape[1:]))() for v in self._columns.values()}
        swaps = single | {self._n_rows: pt.constant(1, dtype="int64")}
        leaves = Leaves(self._theta, {name: single[v] for name, v in self._columns.items()})
        outputs = simplify(rebuild(self.outputs, swaps))

        def probes(columns: Columns | None) -> list[tuple[Columns, int]]:
            return [
                ({name: column[row : row + 1] for name, column in rows.items()}, 1)
                for rows, n in self._probes(columns)
                for row in range(n)
            ]

        def plainly() -> Function:
            return lambda theta, columns=None, n=1, rng=None: self.one(theta, columns, 1)

        truth = Truth(rebuild(self._graphs[-1], swaps), outputs, leaves)
        install = partial(setattr, self, "row")
        return Checked([partial(to_numpy, leaves, outputs)], plainly, truth, probes, install)

    @cached_property
    def compiled(self) -> Function:
        """`batch`, compiled with Numba at its first call."""

        def write() -> Function:
            theta, outputs = vectorize(self.outputs, self._theta)
            inputs = [*theta, *self._columns.values(), self._n_rows]
            with globals_lock:
                compiled = pm.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore")
            # The bare jitted function skips PyTensor's wrapper, with its shared storage.
            function = compiled.vm.jit_fn

            def run(theta: Theta, columns: Columns, n: int) -> list[Array]:
                # Numba would compile again for each new memory layout, read-only ones included.
                arrays = [*theta, *[columns[name] for name in self.reads]]
                arrays = [array if array.flags.carray else array.copy() for array in arrays]
                try:
                    with nullcontext() if function.overloads else globals_lock:
                        return function(*arrays, np.array(n))
                except np.linalg.LinAlgError:
                    return self.batch(theta, columns, n)

            return run

        install = partial(setattr, self, "compiled")
        return Checked([write], lambda: self.batch, self._truth, self._probes, install, True)

    def _probes(self, columns: Columns | None) -> list[tuple[Columns, int]]:
        rows = {name: getattr(v.tag, "probe", None) for name, v in self._columns.items()}
        by_row = any(None in variable.type.shape for variable in self._theta)
        if by_row or not rows or any(values is None for values in rows.values()):
            return []
        return [(rows, len(rows[self.reads[0]]))]  # type: ignore[list-item, arg-type]

    @cached_property
    def _looped(self) -> Function:
        """A fallback for `batch` that loops over θ. A θ with a singular matrix gives NaN."""
        outputs, *written = (without_checks(lift_shapes(graph)) for graph in self._graphs)
        leaves = self._theta, self._columns, self._n_rows
        one = Kernel(outputs, *leaves, written=next(iter(written), None)).one

        def run(theta: Theta, columns: Columns | None = None, n: int = 0) -> list[Array]:
            found: dict[int, list[Array]] = {}
            for i, values in enumerate(zip(*theta, strict=True)):
                try:
                    found[i] = one(values, columns, n)
                except np.linalg.LinAlgError:
                    continue
            if found:
                shapes = [np.shape(value) for value in next(iter(found.values()))]
            else:
                shapes = [tuple(n if k is None else k for k in v.type.shape) for v in outputs]
            lost = [np.full(shape, np.nan) for shape in shapes]
            results = [found.get(i, lost) for i in range(len(theta[0]))]
            return [np.stack(parts) for parts in zip(*results, strict=True)]

        return run
