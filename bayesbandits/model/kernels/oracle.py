"""PyTensor's own evaluation of a graph. It is slow, and is the reference for our own functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.compile.mode import Mode
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.basic import PerformLinker
from pytensor.link.vm import VMLinker
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.expressions import apply, inline, op_of, rebuild, scalar_op_of
from bayesbandits.model.kernels.rewrites import trim_loops
from bayesbandits.threads import globals_lock, pytensor_lock

_MOST_OPERANDS = 30  # NumPy's limit, which PyTensor's Python backend does not work around
_EXACT = ps.Switch | ps.Cast | ps.Second | ps.Identity | ps.Clip | ps.Neg | ps.Floor | ps.Ceil


@dataclass(frozen=True)
class Leaves:
    """The variables that a function's arguments stand for."""

    theta: Sequence[Variable] = ()
    columns: Mapping[str, Variable] | None = None
    n_rows: Variable | None = None

    def sources(self) -> dict[Variable, str]:
        """Return, for each variable, the Python source that reads it from the arguments."""
        text = {variable: f"theta[{position}]" for position, variable in enumerate(self.theta)}
        text |= {variable: f"columns[{name!r}]" for name, variable in (self.columns or {}).items()}
        return text if self.n_rows is None else text | {self.n_rows: "np.int64(n)"}


def generators(outputs: Sequence[Variable]) -> list[Variable]:
    return [v for v in ancestors(outputs) if v.owner is None and isinstance(v.type, RandomType)]


class Oracle:
    """A function of one θ, run by PyTensor's Python backend on the graph as it was written.

    If `perturbed`, it adds a little noise to every rounded result. The spread of its outputs then
    shows how many of their digits can be trusted.
    """

    def __init__(
        self, outputs: Sequence[Variable], leaves: Leaves, perturbed: bool = False
    ) -> None:
        # Left in their wrappers, inner graphs would be compiled to C, which takes seconds.
        outputs = rebuild(trim_loops(inline(outputs)), visit=_in_pairs)
        if perturbed:
            outputs = rebuild(outputs, visit=_Perturb().after_rounding)
        used = set(ancestors(outputs, blockers=list(leaves.sources())))
        self._theta = {i: v for i, v in enumerate(leaves.theta) if v in used}
        self._columns = {name: v for name, v in (leaves.columns or {}).items() if v in used}
        self._counts = leaves.n_rows in used
        streams = {shared: shared.type() for shared in generators(outputs)}
        self._streams = len(streams)
        inputs = [*self._theta.values(), *self._columns.values(), *[leaves.n_rows] * self._counts]
        # Only a VM can skip a branch, but the first one compiles C code even if it uses none.
        branches = any(isinstance(op_of(variable), IfElse) for variable in used)
        linker = VMLinker(use_cloop=False, c_thunks=False) if branches else PerformLinker()
        with globals_lock, pytensor_lock:
            self._function = pytensor.function(
                [*inputs, *streams.values()],
                rebuild(outputs, streams) if streams else outputs,
                Mode(linker, SequentialGraphRewriter()),
                on_unused_input="ignore",
                accept_inplace=True,
                trust_input=True,
            )

    @np.errstate(all="ignore")
    def __call__(
        self, theta: Theta, columns: Columns | None = None, n: int = 0, rng: Any = None
    ) -> list[Array]:
        values: list[Any] = [np.asarray(theta[i], v.dtype) for i, v in self._theta.items()]
        values += [np.asarray((columns or {})[name], v.dtype) for name, v in self._columns.items()]
        values += [np.array(n, np.int64)] * self._counts
        # An op draws from a copy of its generator, so the caller's would repeat its numbers.
        values += [np.random.default_rng(rng.integers(2**63)) for _ in range(self._streams)]
        with pytensor_lock:
            return self._function(*values)


def evaluate(expression: Variable) -> Array:
    """Compute an expression of constants."""
    if isinstance(expression, Constant):
        return np.array(expression.data)
    return np.array(Oracle([expression], Leaves())((), rng=np.random.default_rng(0))[0])


def _in_pairs(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    long = isinstance(node.op, Elemwise) and len(inputs) > _MOST_OPERANDS
    return [reduce(node.op, inputs)] if long else None


class _Perturb(Op):
    """Disturbs the last few bits of its input, differently at each call."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def make_node(self, value: Variable) -> Apply:
        return Apply(self, [value], [value.type()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        dtype = node.outputs[0].dtype
        error = 32 * np.finfo(dtype).eps * self._rng.standard_normal(np.shape(inputs[0]))
        outputs[0][0] = np.asarray(inputs[0] * (1 + error), dtype)

    def after_rounding(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        output = node.outputs[0]
        scalar_op = scalar_op_of(output)
        if scalar_op and not isinstance(scalar_op, _EXACT) and output.dtype.startswith("float"):
            first, *others = apply(node, inputs)
            return [self(first), *others]
        return None
