"""Writes an expression out as a straight run of NumPy calls.

PyTensor's Numba backend takes seconds to compile, and its Python backend spends several
microseconds on each op. This starts at once and costs little more than the arithmetic. An op with
no rule here runs PyTensor's own Python implementation.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, ARange, Join, ScalarFromTensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from pytensor.tensor.utils import import_func_from_string

from bayesbandits.data.types import Array
from bayesbandits.model.expressions import inline
from bayesbandits.model.kernels import numpy_ops
from bayesbandits.model.kernels.oracle import Leaves
from bayesbandits.threads import globals_lock, pytensor_lock

type Function = Callable[..., list[Array]]

_SHORT = 12  # NumPy's inner loop is slow over an axis no longer than this

_MOVES_VALUES = (Subtensor, AdvancedSubtensor, Reshape, DimShuffle, SpecifyShape)


def to_numpy(
    leaves: Leaves, outputs: Sequence[Variable], if_singular: Function | None = None
) -> Function:
    """Build a function of θ, the columns and their length. Only `Kernel` checks that it is right.

    Its results may be views of its arguments or of constants, and must not be written to.
    A function of a batch of θ comes with `if_singular`, which takes over a call in which one θ's
    matrix is singular.
    """
    writer = _Writer(leaves, batched=if_singular is not None)
    function = writer.write(inline(outputs))
    if if_singular is None or not writer.delegates:
        return function

    def guarded(theta: Any, columns: Any = None, n: int = 0) -> list[Array]:
        try:
            return function(theta, columns, n)
        except np.linalg.LinAlgError:
            return if_singular(theta, columns, n)

    return guarded


class _Writer:
    def __init__(self, leaves: Leaves, batched: bool) -> None:
        self.leaves, self.batched = leaves.sources(), batched
        self.names: dict[Variable, str] = {}
        self.scope: dict[str, Any] = {"np": np}
        self.lines: list[str] = []
        self.delegates = False  # whether some op runs PyTensor's implementation

    def write(self, outputs: Sequence[Variable]) -> Function:
        does_arithmetic, last_use = False, dict[str, int]()
        for node in toposort(outputs, blockers=list(self.leaves)):
            arguments = [self.name(variable) for variable in node.inputs]
            targets = [self.new_name(variable) for variable in node.outputs]
            line = f"{', '.join(targets)} = {self.call(node, arguments)}"
            if all(argument in self.scope for argument in arguments):
                with np.errstate(all="ignore"):
                    exec(line, self.scope)
            else:
                self.lines.append(line)
                does_arithmetic |= not isinstance(node.op, _MOVES_VALUES)
                last_use |= dict.fromkeys(set(arguments) - set(self.scope), len(self.lines) - 1)
        results = [self.name(output) for output in outputs]
        # Once an array is freed, the next one takes its memory, which is still in the cache.
        for name, position in last_use.items():
            if name not in results:
                self.lines[position] += f"; del {name}"
        body = "\n    ".join([*self.lines, f"return [{', '.join(results)}]"])
        # Only generated names reach this source: the user's text stays in `scope`.
        exec(f"def kernel(theta, columns=None, n=0, rng=None):\n    {body}", self.scope)
        kernel = self.scope["kernel"]
        return np.errstate(all="ignore")(kernel) if does_arithmetic else kernel

    def new_name(self, variable: Variable) -> str:
        self.names[variable] = f"v{len(self.names)}"
        return self.names[variable]

    def name(self, variable: Variable) -> str:
        if variable not in self.names:
            name = self.new_name(variable)
            if variable in self.leaves:
                self.lines.append(f"{name} = {self.leaves[variable]}")
            elif isinstance(variable, Constant):
                # PyTensor may later make its own array read-only, which breaks views of it.
                self.scope[name] = copy(variable.data)
            elif isinstance(variable, SharedVariable):
                self.scope[name] = variable.get_value()
            else:
                raise KeyError(f"no value for {variable}")
        return self.names[variable]

    def bind(self, value: object) -> str:
        name = f"f{len(self.scope)}"
        self.scope[name] = value
        return name

    def call(self, node: Apply, arguments: list[str]) -> str:
        op, first, every = node.op, "".join(arguments[:1]), ", ".join(arguments)
        if isinstance(op, ViewOp | SpecifyShape | ScalarFromTensor):
            return first
        if isinstance(op, Elemwise):
            source = self.elementwise(node, arguments)
            if source:
                return source
        if isinstance(op, DimShuffle):
            return _dimshuffle(op, first)
        if isinstance(op, CAReduce) and hasattr(op.scalar_op, "nfunc_spec"):
            dtype = self.bind(np.dtype(node.outputs[0].dtype))
            return f"{self.bind(op.ufunc.reduce)}({first}, {op.axis}, {dtype})"
        by_theta = self.by_theta(node.outputs[0])
        looks_up = isinstance(op, AdvancedSubtensor) and node.inputs[-1].dtype != "bool"
        if looks_up and by_theta and op.idx_list == (slice(None), 0):
            return f"{first}.T.take({arguments[1]}.T, -2).T"
        if isinstance(op, Subtensor | AdvancedSubtensor):
            entries = unflatten_index_variables(arguments[1:], op.idx_list)
            return f"{first}[{', '.join(map(_index_source, entries)) or '...'}]"
        adds = isinstance(op, AdvancedIncSubtensor) and not op.set_instead_of_inc
        if adds and not op.ignore_duplicates and op.idx_list == (0,):
            return f"{self.bind(numpy_ops.added_at)}({every})"
        if isinstance(op, Join):
            return f"np.concatenate([{every}], {op.axis}, dtype={node.outputs[0].dtype!r})"
        if isinstance(op, ARange) and op.dtype == "int64":
            return f"np.arange({every}, dtype=np.int64)"
        if isinstance(op, Shape):
            return f"np.array({first}.shape, np.int64)"
        if isinstance(op, Reshape):
            return f"{first}.reshape({arguments[1]})"
        if isinstance(op, Alloc):
            return f"np.full([{', '.join(arguments[1:])}], {first}, order='{'CF'[by_theta]}')"
        if isinstance(op, Dot):
            return f"np.dot({every})"
        if isinstance(op, Blockwise):
            function = _for_stacks(node)
            if function:
                return f"{self.bind(function)}({every})"
        self.delegates = True
        return f"{self.bind(_python_implementation(node))}({every})"

    def by_theta(self, output: Variable) -> bool:
        """Tell whether to store an array in Fortran order, so that NumPy's inner loop is over θ.

        That is quicker for a batch whose last axis is short.
        """
        shape: Sequence[int | None] = getattr(output.type, "shape", ())
        return self.batched and len(shape) > 2 and shape[0] != 1 and (shape[-1] or 1) <= _SHORT

    def elementwise(self, node: Apply, arguments: list[str]) -> str | None:
        scalar_op, output = node.op.scalar_op, node.outputs[0]
        dtype = self.bind(np.dtype(output.dtype))
        if isinstance(scalar_op, ps.Identity):
            return arguments[0]
        if isinstance(scalar_op, ps.Cast):
            return f"{arguments[0]}.astype({dtype})"
        if isinstance(scalar_op, ps.Pow) and np.array_equal(
            np.ravel(self.scope.get(arguments[1], [])), [2]
        ):
            scalar_op, arguments = ps.sqr, [f"{arguments[0]}.astype({dtype}, copy=False)"]
        function = numpy_ops.ELEMENTWISE.get(type(scalar_op))
        if function is None and getattr(scalar_op, "nfunc_spec", None):
            function = import_func_from_string(scalar_op.nfunc_spec[0])
        if function is None:
            return None
        widens = all(v.dtype != output.dtype and "complex" not in v.dtype for v in node.inputs)
        if output.dtype.startswith("float") and widens:
            # NumPy would take the log of an int8 in half precision.
            arguments = [f"{argument}.astype({dtype})" for argument in arguments]
        name, options = self.bind(function), ""
        outer = output.ndim == 2 and all(any(v.type.broadcastable) for v in node.inputs)
        if (outer or self.by_theta(output)) and isinstance(function, np.ufunc):
            # Particles by rows: make the long axis NumPy's inner loop.
            options = ", order='F'"
        if isinstance(scalar_op, ps.Add | ps.Mul):
            if any(v.dtype == "bool" for v in node.inputs):
                options += f", dtype={dtype}"
            source = arguments[0]
            for argument in arguments[1:]:
                source = f"{name}({source}, {argument}{options})"
            return source
        return f"{name}({', '.join(arguments)}{options})"


def _index_source(entry: str | slice) -> str:
    if isinstance(entry, slice):
        return ":".join(part or "" for part in (entry.start, entry.stop, entry.step))
    return entry


def _dimshuffle(op: DimShuffle, source: str) -> str:
    order = [*op.shuffle, *op.drop]
    if order != sorted(order):
        source = f"{source}.transpose({order})"
    entries = ["None" if axis in op.augment else ":" for axis in range(len(op.new_order))]
    return f"{source}[{', '.join(entries + ['0'] * len(op.drop)) or '...'}]"


def _for_stacks(node: Apply) -> Callable[..., Array] | None:
    """Return a vectorised NumPy function for a Blockwise node, or None if there is none."""
    core, skip = node.op.core_op, node.op.batch_ndim(node)
    match core:
        case Dot():
            return numpy_ops.matmul
        case Cholesky():
            return partial(numpy_ops.cholesky, core.lower)
        case SolveTriangular():
            return partial(numpy_ops.solve_triangular, core.lower, core.unit_diagonal, core.b_ndim)
        case Join():
            return partial(numpy_ops.join, skip, core.axis)
        case SortOp() | ArgSortOp():
            sort: Callable[..., Array] = np.sort if isinstance(core, SortOp) else np.argsort
            return partial(sort, axis=skip + core.axis, kind=core.kind)
        case Subtensor() | AdvancedSubtensor():
            return numpy_ops.stacked(partial(numpy_ops.gather, core.idx_list), skip)
        case IncSubtensor() | AdvancedIncSubtensor():
            mode = "once" if getattr(core, "ignore_duplicates", False) else "add"
            mode = "set" if core.set_instead_of_inc else mode
            return numpy_ops.stacked(partial(numpy_ops.scatter, core.idx_list, mode), skip)
    return None


def _python_implementation(node: Apply) -> Callable[..., Any]:
    storage: dict[Variable, list[Any]] = {v: [None] for v in (*node.inputs, *node.outputs)}
    computed = {variable: [True] for variable in storage}
    with globals_lock, pytensor_lock:
        thunk = node.op.make_thunk(node, storage, computed, [], impl="py")

    def run(*values: Any) -> Any:
        with pytensor_lock:
            for variable, value in zip(node.inputs, values, strict=True):
                storage[variable][0] = np.asarray(value) if isinstance(value, np.generic) else value
            for variable in node.outputs:
                storage[variable][0] = None
            thunk()
            results = [storage[variable][0] for variable in node.outputs]
        return results if len(results) > 1 else results[0]

    return run
