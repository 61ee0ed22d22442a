"""Traces where each axis of an expression comes from, using the graph and no lengths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ARange, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError, ShapeError
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from scipy.sparse import issparse

from bayesbandits.model.expressions import RANDOM_OPS, lift_shapes, op_of, unwrap
from bayesbandits.model.kernels.oracle import evaluate

_MOST_AXES = 64  # NumPy's limit, so a longer vector is no shape


@dataclass(frozen=True)
class Source:
    """An origin of an axis.

    It is the first axis of a `pm.Data` ("data"), one of its other axes or an axis of a plain
    array ("array"), an axis of a free variable or an outcome, a named dimension that labels the
    axis ("dim"), or the length of such a dimension ("length").
    """

    kind: Literal["data", "array", "parameter", "outcome", "dim", "length"]
    name: str


type Sources = frozenset[Source]
type Axes = tuple[Sources, ...]

NOWHERE: Sources = frozenset()


def indexed_axes(node: Apply) -> list[tuple[int, Variable | slice]]:
    """Pair each entry of an indexing op with the axis that it applies to."""
    first_index = 2 if isinstance(node.op, IncSubtensor | AdvancedIncSubtensor) else 1
    return list(enumerate(unflatten_index_variables(node.inputs[first_index:], node.op.idx_list)))


def describe(array: Constant) -> str:
    """Describe a constant array by its name, shape and first values, for an error message."""
    if issparse(array.data):
        return f"a sparse array of shape {array.data.shape} (build the model on a dense one)"
    first = [f"{value:.4g}" for value in array.data.flat[:4]] + ["..."] * (array.data.size > 4)
    called = f" called {array.name!r}" if array.name else ""
    return f"an array{called} of shape {array.data.shape} ({', '.join(first)})"


class AxisFlow:
    """Finds the sources of every axis in a graph, from the `seeds` given for named variables."""

    def __init__(self, seeds: Mapping[Variable, Axes], lengths: Mapping[Variable, Sources]):
        self._seeds = seeds
        self._axes: dict[Variable, Axes] = {}
        self._lengths = dict(lengths)
        # The outputs of ops that do not say where their axes come from.
        self.guessed: set[Variable] = set()

    def axes(self, variable: Variable) -> Axes:
        if variable not in self._axes:
            if variable.owner is None:
                self._record(variable, self._leaf(variable))
            for node in toposort([variable], blockers=self._axes):
                for output, axes in zip(node.outputs, self._through(node), strict=True):
                    self._record(output, axes)
        return self._axes[variable]

    def _record(self, variable: Variable, axes: Axes) -> None:
        seeds = self._seeds.get(variable, [NOWHERE] * len(axes))
        self._axes[variable] = tuple(a | b for a, b in zip(axes, seeds, strict=True))

    def _leaf(self, variable: Variable) -> Axes:
        if not isinstance(variable, Constant) or not isinstance(variable.type, pt.TensorType):
            return (NOWHERE,) * getattr(variable.type, "ndim", 0)
        array = frozenset([Source("array", describe(variable))])
        return tuple(NOWHERE if length == 1 else array for length in variable.type.shape)

    def length(self, length: Variable | int) -> Sources:
        """Return the sources of the axes from whose lengths an integer is computed."""
        if not isinstance(length, Variable):
            return NOWHERE
        if length not in self._lengths:
            self._lengths[length] = self._trace_length(length)
        return self._lengths[length]

    def _trace_length(self, length: Variable) -> Sources:
        entry = _picked(length)
        if entry is not length:
            return self.length(entry)
        op = op_of(length)
        if op is None:
            return NOWHERE
        inputs = length.owner.inputs
        if isinstance(op, Shape_i):
            return self.axes(inputs[0])[op.i]
        if isinstance(op, Shape):
            return NOWHERE.union(*self.axes(inputs[0]))
        return NOWHERE.union(*map(self.length, inputs))

    def _through(self, node: Apply) -> list[Axes]:
        op, inputs = node.op, [self.axes(variable) for variable in node.inputs]
        if isinstance(op, Elemwise):
            return [_broadcast(inputs)] * len(node.outputs)
        if isinstance(op, IfElse):  # the condition is one number, and lends no axis
            count = len(node.outputs)
            return [_broadcast(inputs[1 + i :: count]) for i in range(count)]
        if isinstance(op, Join):
            return [_broadcast([axes for axes in inputs if len(axes) == node.outputs[0].ndim])]
        if isinstance(op, SpecifyShape):
            return [inputs[0]]
        if isinstance(op, Alloc):
            return [_broadcast([inputs[0], tuple(map(self.length, node.inputs[1:]))])]
        if isinstance(op, Reshape):
            return [self._reshape(node, inputs[0])]
        if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
            return [self._assign(node, inputs[0], inputs[1])]
        if isinstance(op, OpFromGraph) and not isinstance(op, RANDOM_OPS):
            return [self.axes(output) for output in inline_ofg_node(node)]
        outputs = self._infer(node, inputs)
        if isinstance(op, AdvancedSubtensor):
            return [self._keep_enumerated(node, inputs[0], outputs[0])]
        return outputs

    def _infer(self, node: Apply, inputs: Sequence[Axes]) -> list[Axes]:
        """Return the sources of each output's axes from the op's `infer_shape`, or else a guess."""
        shapes = [tuple(pt.lscalar() for _ in axes) for axes in inputs]
        for shape, axes in zip(shapes, inputs, strict=True):
            self._lengths.update(zip(shape, axes, strict=True))
        guesses = _guess(node, inputs)
        # An op that cannot tell a length gives the shape of its own output, which finds these.
        self._axes.update(zip(node.outputs, guesses, strict=True))
        try:
            return [tuple(map(self.length, s or ())) for s in node.op.infer_shape(node, shapes)]
        except (AttributeError, NotImplementedError, ShapeError):
            self.guessed.update(node.outputs)
            return guesses

    def _reshape(self, node: Apply, before: Axes) -> Axes:
        lengths = [node.inputs[1][axis] for axis in range(node.op.ndim)]
        named = [None if constant_of(n) == -1 else self.length(n) for n in lengths]
        # A length of -1 stands for the axes that the other lengths leave over.
        taken = NOWHERE.union(*filter(None, named))
        left = [sources for sources in before if not sources <= taken]
        rows = [axis for axis in left if any(s.kind in ("data", "outcome") for s in axis)]
        rest = next(iter(rows or left), NOWHERE)
        return tuple(rest if sources is None else sources for sources in named)

    def _assign(self, node: Apply, target: Axes, value: Axes) -> Axes:
        entries = dict(indexed_axes(node))
        kept = []
        for axis in range(len(target)):
            entry = entries.get(axis, slice(None))
            if isinstance(entry, slice) or entry.type.ndim:
                kept.append(axis)
        result = list(target)
        for axis, sources in zip(reversed(kept), reversed(value), strict=False):
            result[axis] |= sources
        return tuple(result)

    def _keep_enumerated(self, node: Apply, before: Axes, after: Axes) -> Axes:
        """Give the output of `x[arange(n), ...]` the sources of the axis that it indexes."""
        for axis, index in indexed_axes(node):
            if not isinstance(index, slice) and is_enumeration(index):
                rows = NOWHERE.union(*self.axes(index))
                after = tuple(s | before[axis] if s & rows else s for s in after)
        return after


def _guess(node: Apply, inputs: Sequence[Axes]) -> list[Axes]:
    """Guess the sources of the outputs' axes, for an op that cannot infer its shape.

    Apart from batch axes, any axis of an input may be the source of any axis of an output.
    """
    skip = node.op.batch_ndim(node) if isinstance(node.op, Blockwise) else 0
    batch = _broadcast([(), *(axes[:skip] for axes in inputs)])
    core = NOWHERE.union(*(sources for axes in inputs for sources in axes[skip:]))
    # Keep every pm.Data, as one that is missed would be taken for a constant. Fixed lengths can be
    # dropped, as the check on the probe rows catches those.
    core = frozenset(source for source in core if source.kind not in ("parameter", "array"))
    return [batch + (core,) * (getattr(out.type, "ndim", 0) - skip) for out in node.outputs]


def is_enumeration(index: Variable) -> bool:
    """Tell whether an index is `arange(n)`, on whichever axis."""
    index = unwrap(index)
    while isinstance(op_of(index), Reshape):
        index = unwrap(index.owner.inputs[0])
    if not isinstance(op_of(index), ARange):
        return False
    start, _, step = index.owner.inputs
    return (constant_of(start), constant_of(step)) == (0, 1)


def _broadcast(operands: Sequence[Axes]) -> Axes:
    ndim = max(map(len, operands))
    padded = [(NOWHERE,) * (ndim - len(axes)) + axes for axes in operands]
    return tuple(NOWHERE.union(*sources) for sources in zip(*padded, strict=True))


# Taking a shape apart, so that one length is not confused with the others in its vector.


class _Unknown(Exception):
    """Raised when a shape vector cannot be taken apart into single lengths."""


def shape_of(variable: Variable) -> tuple[int, ...]:
    if None not in variable.type.shape:
        return tuple(map(int, variable.type.shape))
    # Model.eval_rv_shapes would build a C extension, which takes a second when its cache is cold.
    return tuple(evaluate(*lift_shapes([variable.shape])).tolist())


def constant_of(scalar: Variable) -> int | None:
    try:
        return int(pt.get_underlying_scalar_constant_value(_picked(scalar)))
    except NotScalarConstantError:
        return None


def _picked(scalar: Variable) -> Variable:
    """Turn an entry of a shape, such as `x.shape[-2:][0]`, into the length that it stands for."""
    if not isinstance(op_of(scalar), Subtensor) or scalar.ndim:
        return scalar
    vector, *indices = scalar.owner.inputs
    try:
        return _picked(_entries(vector)[_position(scalar.owner.op, indices)].item())
    except (_Unknown, IndexError):
        return scalar


def _entries(vector: Variable) -> np.ndarray:
    """Split a symbolic vector into its scalars, and return them as an array of shape (n, 1)."""
    op, inputs = op_of(vector), vector.owner.inputs if vector.owner else []
    if vector.ndim != 1:
        raise _Unknown
    if isinstance(vector, Constant) and len(vector.data) <= _MOST_AXES:
        return _column([pt.constant(value) for value in vector.data])
    match op:
        case Shape():
            return _column([Shape_i(axis)(inputs[0]) for axis in range(inputs[0].ndim)])
        case MakeVector():
            return _column(inputs)
        case DimShuffle() if inputs[0].ndim == 0:
            return _column(inputs)
        case SpecifyShape() | CheckAndRaise():
            return _entries(inputs[0])
        case Join():
            return np.concatenate([_entries(part) for part in inputs if part.ndim])
        case Elemwise() if len(vector.owner.outputs) == 1:
            operands = np.hstack(np.broadcast_arrays(*map(_entries, inputs)))
            return _column([op(*scalars) for scalars in operands])
        case Subtensor() | AdvancedSubtensor():
            return _entries(inputs[0])[_position(op, inputs[1:])]
        case IncSubtensor() if op.set_instead_of_inc:
            entries = _entries(inputs[0])
            new = _entries(inputs[1]) if inputs[1].ndim else _column([inputs[1]])
            entries[_position(op, inputs[2:])] = new
            return entries
    raise _Unknown


def _column(scalars: list[Variable]) -> np.ndarray:
    # Filled one at a time, as NumPy would try to iterate over each variable.
    return np.fromiter(scalars, object, len(scalars))[:, None]


def _position(op: Subtensor, indices: list[Variable]) -> tuple:
    values = [index.data if isinstance(index, Constant) else _fixed(index) for index in indices]
    return unflatten_index_variables(values, op.idx_list)


def _fixed(index: Variable) -> int:
    value = None if index.type.ndim else constant_of(index)
    if value is None:
        raise _Unknown
    return value
