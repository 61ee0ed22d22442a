"""Finds the inputs that must stay whole numbers, and the ranges of those used as indices."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.extra_ops import SearchsortedOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sort import ArgSortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from bayesbandits.model.expressions import (
    RANDOM_OPS,
    apply,
    family_of,
    is_integer,
    op_of,
    params_of,
    scalar_op_of,
    value_ancestors,
)
from bayesbandits.model.reading.axes import indexed_axes

INDEXING_OPS = (Subtensor, AdvancedSubtensor, IncSubtensor, AdvancedIncSubtensor)
_TAKE_FRACTIONS = (Shape, Shape_i, SearchsortedOp, Argmax, ArgSortOp)
# How many of a family's leading parameters are counts.
_COUNT_PARAMS = {
    "Binomial": 1,
    "BetaBinomial": 1,
    "Multinomial": 1,
    "DirichletMultinomial": 1,
    "HyperGeometric": 3,
    "DiscreteUniform": 2,
}


@dataclass(frozen=True)
class IndexUse:
    index: Variable
    array: Variable
    axis: int


def index_uses(expressions: Sequence[Variable]) -> list[IndexUse]:
    return [
        IndexUse(index, variable.owner.inputs[0], axis)
        for variable in value_ancestors(expressions)
        if isinstance(op_of(variable), INDEXING_OPS)
        for axis, index in indexed_axes(variable.owner)
        if not isinstance(index, slice) and index.type.dtype != "bool"
    ]


def _integers_required(node: Apply) -> Iterator[Variable]:
    """Yield the integer inputs for which an op, such as a bitwise one, refuses a float."""
    for operand in node.inputs:
        is_tensor = isinstance(operand.type, pt.TensorType)
        if is_tensor and is_integer(operand) and not isinstance(operand, Constant):
            fraction = operand.type.clone(dtype="float64")()
            try:
                apply(node, [fraction if v is operand else v for v in node.inputs])
            except Exception:  # each op objects in its own way
                yield operand


def whole_numbers(expressions: Sequence[Variable]) -> set[Variable]:
    """Return the variables that must hold integers.

    They are used, without being rounded first, as an index, as a count, or in an op that takes only
    integers.
    """
    needs = [use.index for use in index_uses(expressions)]
    for variable in value_ancestors(expressions):
        if isinstance(op_of(variable), RANDOM_OPS):
            needs += params_of(variable)[: _COUNT_PARAMS.get(family_of(variable), 0)]
        if variable.owner and variable.index == 0:
            needs += _integers_required(variable.owner)

    def parents(variable: Variable) -> Iterable[Variable]:
        op = op_of(variable)
        if not is_integer(variable) or op is None or isinstance(op, _TAKE_FRACTIONS):
            return []
        if isinstance(scalar_op_of(variable), ps.Cast):
            return variable.owner.inputs
        return filter(is_integer, variable.owner.inputs)

    return set(walk(needs, lambda variable: list(parents(variable))))
