"""Walking and rebuilding PyTensor expressions."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.compile.mode import optdb
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import GE, LE, Cast, Identity, Second, Sigmoid
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Prod, Sum
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor

from bayesbandits.threads import globals_lock

# Returns a node's new outputs, given its new inputs, or None to keep its op.
type Visitor = Callable[[Apply, list[Variable]], Sequence[Variable] | None]

RANDOM_OPS = (RandomVariable, SymbolicRandomVariable)


def op_of(variable: Variable) -> Any:
    return variable.owner.op if variable.owner else None


def is_integer(variable: Variable) -> bool:
    dtype = getattr(variable.type, "dtype", None)  # a list's is the type of its items
    return isinstance(dtype, str) and "int" in dtype


def scalar_op_of(variable: Variable) -> Any:
    op = op_of(variable)
    return op.scalar_op if isinstance(op, Elemwise) else None


class Substitution:
    """Replaces variables in a graph, and copies what depends on them with new dtypes and shapes.

    Expressions that share a node before the substitution share its copy afterwards.
    """

    def __init__(
        self, replacements: Mapping[Variable, Variable], visit: Visitor | None = None
    ) -> None:
        self._new = dict(replacements)
        self._visit = visit

    def __call__(self, output: Variable) -> Variable:
        new = self._new
        for node in toposort([output], blockers=list(new)):
            inputs = [new.get(variable, variable) for variable in node.inputs]
            results = self._visit(node, inputs) if self._visit else None
            for old, result in zip(node.outputs, results or apply(node, inputs), strict=True):
                new.setdefault(old, result)
        return new.get(output, output)


def apply(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Apply a node's op to other inputs."""
    if all(now is before for now, before in zip(inputs, node.inputs, strict=True)):
        return node.outputs
    pairs = zip(inputs, node.inputs, strict=True)
    widened = (is_integer(old) and new.type.dtype == "float64" for new, old in pairs)
    if any(widened):
        outputs = _keep_fractions(node, inputs)
        if outputs:
            return outputs
    if isinstance(node.op, SymbolicRandomVariable):  # its inner graph has fixed each integer's size
        inputs = [
            new.astype(old.dtype) if is_integer(new) and is_integer(old) else new
            for new, old in zip(inputs, node.inputs, strict=True)
        ]
    if isinstance(node.op, SymbolicOp):
        return node.op(*inputs, return_list=True)
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def _keep_fractions(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Rebuild an op with an integer output, so that it does not truncate a new float input."""
    op = node.op
    if not is_integer(node.outputs[0]):
        return None
    if isinstance(op, Sum | Prod):
        return [type(op)(axis=op.axis)(*inputs)]
    if isinstance(getattr(op, "core_op", op), IncSubtensor | AdvancedIncSubtensor):
        return [op(inputs[0].astype("float64"), *inputs[1:])]
    if isinstance(op, MakeVector):
        return [pt.stack(inputs)]
    return inputs if isinstance(scalar_op_of(node.outputs[0]), Cast) else None


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable] | None = None,
    visit: Visitor | None = None,
) -> list[Variable]:
    return list(map(Substitution(replacements or {}, visit), outputs))


def expand(node: Apply, inputs: list[Variable], visit: Visitor) -> list[Variable]:
    """Return the outputs of an op's inner graph, applied to `inputs`, whose dtypes may be new."""
    dummies = [variable.type() for variable in node.inputs]
    inner = node.op.fgraph.bind(dict(zip(node.op.fgraph.inputs, dummies, strict=True)))
    return rebuild(inner, dict(zip(dummies, inputs, strict=True)), visit)


def expand_blockwise(node: Apply, inputs: list[Variable], visit: Visitor) -> list[Variable]:
    """Return the outputs of a Blockwise op's inner graph, vectorised over `inputs`."""
    skip = node.op.batch_ndim(node)
    cores = [pt.tensor(dtype=v.dtype, shape=v.type.shape[skip:]) for v in inputs]
    inner = rebuild(inline(node.op.core_op(*cores, return_list=True)), visit=visit)
    return vectorize_graph(inner, dict(zip(cores, inputs, strict=True)))


def inline(outputs: Sequence[Variable]) -> list[Variable]:
    """Replace each op that wraps a graph by that graph."""

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        return expand(node, inputs, visit) if isinstance(node.op, OpFromGraph) else None

    return rebuild(outputs, visit=visit)


def without_checks(outputs: Sequence[Variable]) -> list[Variable]:
    """Make invalid parameters give -inf and not raise, so that one bad θ cannot stop a batch."""

    def soften(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf:
            parts = [part for check in inputs[1:] for part in _conditions(check, inputs[0])]
            return [pt.switch(reduce(pt.and_, parts), inputs[0], -np.inf) if parts else inputs[0]]
        return inputs[:1] if isinstance(node.op, CheckAndRaise | ViewOp) else None

    return rebuild(outputs, visit=soften)


def _conditions(condition: Variable, checked: Variable) -> Iterator[Variable]:
    """Yield the separate conditions in a parameter check.

    A condition stays elementwise if its shape matches `checked`, and otherwise becomes a scalar.
    """
    if isinstance(op_of(condition), ScalarFromTensor | All | MakeVector):
        for operand in condition.owner.inputs:
            yield from _conditions(operand, checked)
        return
    if _bounds_a_sigmoid(condition):
        return
    condition = pt.as_tensor(condition).astype("bool")
    lengths = zip(condition.type.shape, checked.type.shape, strict=False)
    aligned = condition.ndim == checked.ndim and all(
        ours in (1, theirs) for ours, theirs in lengths
    )
    yield condition if aligned else condition.all()


def _bounds_a_sigmoid(condition: Variable) -> bool:
    """Tell whether a condition is sigmoid(x) >= 0 or sigmoid(x) <= 1.

    Such a check always holds, and costs as much as the logp itself.
    """
    comparison = scalar_op_of(condition)
    if not isinstance(comparison, GE | LE):
        return False
    value, bound = map(unwrap, condition.owner.inputs)
    limit = 0 if isinstance(comparison, GE) else 1
    fixed = isinstance(bound, Constant) and bool(np.all(bound.data == limit))
    return fixed and isinstance(scalar_op_of(value), Sigmoid)


def lift_shapes(outputs: Sequence[Variable]) -> list[Variable]:
    """Rewrite each shape in terms of the graph inputs' shapes, so that it depends on no value."""

    def fill(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, Sum) and inputs[0].ndim == 0:  # CAR's logp names an axis even so
            return [inputs[0].astype(node.outputs[0].dtype)]
        if not isinstance(scalar_op_of(node.outputs[0]), Second):
            return None
        (filled,), value = apply(node, inputs), inputs[1]
        same = value.type.broadcastable == filled.type.broadcastable
        return [value if same else pt.broadcast_to(value, filled.shape)]

    outputs = rebuild(outputs, visit=fill)
    shapes = [v for v in ancestors(outputs) if isinstance(op_of(v), Shape | Shape_i)]
    if not shapes:
        return list(outputs)
    lifted = rewrite_graph(shapes, include=("ShapeOpt", "canonicalize"))
    return rebuild(outputs, dict(zip(shapes, lifted, strict=True)))


def rewrite_graph(
    outputs: Sequence[Variable], include: tuple[str, ...], custom_rewrite: Any = None
) -> list[Variable]:
    """Apply some stages of PyTensor's rewrites, and then one of ours, to a copy of a graph."""
    # PyTensor swaps the warning filters whenever it compares two constants.
    with globals_lock:
        graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
        _rewriter(include, len(sys.modules)).rewrite(graph)
        if custom_rewrite is not None:
            custom_rewrite.rewrite(graph)
        return graph.outputs


@lru_cache(8)
def _rewriter(include: tuple[str, ...], modules: int) -> Any:
    """Cache a query of PyTensor's rewrites, which can take longer than applying them.

    Only an import can register more rewrites, so the number of `modules` is part of the key.
    """
    return optdb.query(RewriteDatabaseQuery(include=include))


def value_ancestors(outputs: Iterable[Variable]) -> list[Variable]:
    """List the variables whose values, rather than only their shapes, reach the outputs."""

    def parents(variable: Variable) -> Sequence[Variable]:
        op = op_of(variable)
        if op is None or isinstance(op, Shape | Shape_i):
            return []
        return variable.owner.inputs[: 1 if isinstance(op, CheckAndRaise) else None]

    return list(walk(list(outputs), parents))


def depends_on(outputs: Iterable[Variable], variables: Iterable[Variable]) -> bool:
    return not set(variables).isdisjoint(ancestors(list(outputs)))


def reads_values(outputs: Iterable[Variable], variables: Iterable[Variable]) -> bool:
    """Like `depends_on`, but reading only a variable's shape does not count."""
    return not set(variables).isdisjoint(value_ancestors(outputs))


def is_constant(outputs: Iterable[Variable]) -> bool:
    """Tell whether some expressions are computed from constants alone."""
    return all(v.owner or isinstance(v, Constant) for v in ancestors(list(outputs)))


def unwrap(variable: Variable) -> Variable:
    """Return the variable beneath any casts, views, transposes and new axes."""
    while isinstance(op_of(variable), DimShuffle | ViewOp | SpecifyShape) or isinstance(
        scalar_op_of(variable), Cast | Identity
    ):
        variable = variable.owner.inputs[0]
    return variable


def family_of(rv: Variable) -> str:
    """Name a random variable's distribution as PyMC does, such as "Normal"."""
    kind = type(rv.owner.op)
    # A user's distribution can take any name, and must not pass for the family of that name.
    custom = any(base.__name__.startswith("Custom") for base in kind.__mro__)
    if custom or not kind.__module__.startswith(("pymc.", "pytensor.")):
        return "CustomDist"
    return kind.__name__.strip("_").removesuffix("RV").removesuffix("Clipped")


def params_of(rv: Variable) -> list[Variable]:
    node = rv.owner
    if isinstance(node.op, SymbolicRandomVariable) and node.op.extended_signature is None:
        return [v for v in node.inputs if isinstance(v.type, pt.TensorType)]
    return list(node.op.dist_params(node))


def untruncated(rv: Variable) -> Variable:
    """Return the variable that a Truncated one is made from, and any other as it is."""
    if family_of(rv) != "Truncated":
        return rv
    return rv.owner.op.base_rv_op.make_node(*rv.owner.inputs[:-2]).default_output()


def with_size(rv: Variable, size: Sequence[Any]) -> Variable:
    """Resize a random variable."""
    new = change_dist_size(rv, size)
    if isinstance(rv.owner.op, CustomSymbolicDistRV):
        # PyMC gives it the parameters that it was first built with, which may have been replaced.
        pairs = zip(new.owner.inputs[1:], rv.owner.inputs[1:], strict=True)
        params = [own if isinstance(own.type, pt.TensorType) else rng for rng, own in pairs]
        return new.owner.op(new.owner.inputs[0], *params)
    return new


def is_same(one: Variable, other: Variable) -> bool:
    return equal_computations([unwrap(one)], [unwrap(other)])
