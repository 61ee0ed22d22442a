"""Structural tests of how an expression depends on some variables. When in doubt, they say no."""

from collections.abc import Collection

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, ExtractDiag, Join, MakeVector, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.linalg import Cholesky, MatrixInverse
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from bayesbandits.model.expressions import inline, unwrap

# Linear in their first input, and in no other.
_LINEAR_IN_FIRST = (
    Subtensor,
    AdvancedSubtensor,
    DimShuffle,
    Reshape,
    SpecifyShape,
    Alloc,
    Sum,
    Repeat,
    Split,
    ExtractDiag,
)


def _core(node: Apply) -> object:
    if isinstance(op := node.op, Elemwise):
        return op.scalar_op
    return op.core_op if isinstance(op, Blockwise) else op


def _summed_inputs(node: Apply) -> range:
    """The inputs in which a node is jointly linear."""
    op = _core(node)
    if isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Identity | Join | MakeVector):
        return range(len(node.inputs))
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
        return range(2)
    if isinstance(op, ps.Switch):
        return range(1, 3)
    if isinstance(op, ps.Second):
        return range(1, 2)
    widens = isinstance(op, ps.Cast) and node.outputs[0].dtype == "float64"
    if widens or isinstance(op, _LINEAR_IN_FIRST) or (isinstance(op, CumOp) and op.mode == "add"):
        return range(1)
    return range(0)


def is_affine(expression: Variable, variables: Collection[Variable]) -> bool:
    """Tell whether an expression is a constant plus a linear function of the variables."""
    varying = set(variables)
    for node in toposort(inline([expression]), blockers=variables):
        op = _core(node)
        moving = [i for i, operand in enumerate(node.inputs) if operand in varying]
        if isinstance(op, ps.Second):
            moving = [i for i in moving if i]
        if not moving:
            continue
        product = isinstance(op, ps.Mul | Dot) and len(moving) == 1
        quotient = isinstance(op, ps.TrueDiv) and moving == [0]
        if not (product or quotient or set(moving) <= set(_summed_inputs(node))):
            return False
        varying.update(node.outputs)
    return True


def degree(expression: Variable, scalar: Variable) -> float | None:
    """Return k if the expression is a constant times scalar ** k for all positive scalars."""
    (expression,) = inline([expression])
    degrees: dict[Variable, float] = {scalar: 1.0}
    for node in toposort([expression], blockers=[scalar]):
        operands = [degrees.get(operand, 0.0) for operand in node.inputs]
        if any(operands):
            result = _degree_of(node, operands)
            if result is None:
                return None
            degrees.update(dict.fromkeys(node.outputs, result))
    return degrees.get(expression, 0.0)


def _degree_of(node: Apply, operands: list[float]) -> float | None:
    op = _core(node)
    powers = {
        ps.Sqrt: 0.5,
        Cholesky: 0.5,
        ps.Sqr: 2.0,
        ps.Reciprocal: -1.0,
        MatrixInverse: -1.0,
        ps.Abs: 1.0,
        ps.Sign: 0.0,
    }
    if type(op) in powers:
        return powers[type(op)] * operands[0]
    if isinstance(op, ps.Mul | Dot):
        return sum(operands)
    if isinstance(op, ps.TrueDiv):
        return operands[0] - operands[1]
    if isinstance(op, ps.Second):
        return operands[1]
    if isinstance(op, ps.Pow):
        exponent = unwrap(node.inputs[1])
        fixed = isinstance(exponent, Constant) and exponent.data.size == 1
        return operands[0] * float(exponent.data.item()) if fixed else None
    summed = _summed_inputs(node)
    shared = {operands[i] for i in summed}
    others = any(value for i, value in enumerate(operands) if i not in summed)
    return shared.pop() if len(shared) == 1 and not others else None
