"""Classifies how an expression depends on some variables: constant, affine, smooth and so on.

The analysis reads the graph and evaluates nothing, since no set of trial values is sure to meet a
threshold or a cap. An op that is not listed here counts as `Kind.OTHER`.
"""

from collections.abc import Collection
from enum import IntEnum
from typing import NamedTuple

import numpy as np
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

from bayesbandits.model.expressions import inline, scalar_op_of, unwrap

# Each element of their output is one element of their first input.
SELECTING_OPS = (Subtensor, AdvancedSubtensor, DimShuffle, Reshape, SpecifyShape, Alloc)
_LINEAR_IN_FIRST = (*SELECTING_OPS, Sum, Repeat, Split, ExtractDiag)
_RATIONAL = (ps.Mul, Dot, ps.TrueDiv, ps.Reciprocal, ps.Sqr)
_SMOOTH = (
    *(ps.Exp, ps.Exp2, ps.Expm1, ps.Log, ps.Log2, ps.Log10, ps.Log1p, ps.Log1mexp, ps.Pow, ps.Sqrt),
    *(ps.Sigmoid, ps.Softplus, ps.Erf, ps.Erfc, ps.Erfcx, ps.Tanh, ps.ArcTan),
)
# For positive c, each of these turns c * x into c ** power times its value at x.
_POWERS = {
    ps.Sqrt: 0.5,
    Cholesky: 0.5,
    ps.Sqr: 2.0,
    ps.Reciprocal: -1.0,
    MatrixInverse: -1.0,
    ps.Abs: 1.0,
    ps.Sign: 0.0,
}


class Kind(IntEnum):
    """How an expression depends on some variables. Each kind includes the kinds before it."""

    CONSTANT = 0
    AFFINE = 1
    RATIONAL = 2  # sums, products and quotients
    SMOOTH = 3
    OTHER = 4


class _Dependence(NamedTuple):
    kind: Kind
    degree: float | None
    keeps_sign: bool


_CONSTANT = _Dependence(Kind.CONSTANT, 0.0, keeps_sign=True)


def kind_of(
    expression: Variable, variables: Collection[Variable], positive: Collection[Variable] = ()
) -> Kind:
    """Classify an expression as a function of all the variables, of which some are `positive`."""
    return _analyse(expression, variables, positive).kind


def is_affine(expression: Variable, variables: Collection[Variable]) -> bool:
    """Tell whether an expression is a constant plus a linear function of the variables."""
    return kind_of(expression, variables) <= Kind.AFFINE


def degree(expression: Variable, variable: Variable) -> float | None:
    """Return k if scaling the variable by any positive c scales the expression by c ** k."""
    return _analyse(expression, [variable]).degree


def factors(expression: Variable) -> list[Variable]:
    """Split an expression into factors. Element by element, it is a product of their powers."""
    operands = _multiplied_inputs(expression.owner) if expression.owner else []
    return [factor for operand in operands for factor in factors(operand)] or [expression]


def _analyse(
    expression: Variable, variables: Collection[Variable], positive: Collection[Variable] = ()
) -> _Dependence:
    # Inlining copies what lies downstream, which may include the variables.
    expression, *variables = inline([expression, *variables])
    found = {
        variable: _Dependence(Kind.AFFINE, 1.0, variable in positive) for variable in variables
    }
    for node in toposort([expression], blockers=variables):
        operands = [found.get(operand, _CONSTANT) for operand in node.inputs]
        if isinstance(_core(node), ps.Second):  # its first input gives only a shape
            operands[0] = _CONSTANT
        if any(operand.kind for operand in operands):
            result = _Dependence(
                _kind_after(node, operands),
                _degree_after(node, operands),
                _keeps_sign_after(node, operands),
            )
            found |= {output: result for output in node.outputs if output not in found}
    return found.get(expression, _CONSTANT)


def _kind_after(node: Apply, operands: list[_Dependence]) -> Kind:
    kinds = [operand.kind for operand in operands]
    op, worst = _core(node), max(kinds)
    moving = [i for i, kind in enumerate(kinds) if kind]
    if isinstance(op, ps.Switch) and (worst > Kind.RATIONAL or kinds[0]):
        guarded = _guarded_input(node)
        return Kind.OTHER if guarded is None else max(kinds[guarded], Kind.SMOOTH)
    product = isinstance(op, ps.Mul | Dot) and len(moving) == 1
    quotient = isinstance(op, ps.TrueDiv) and moving == [0]
    if product or quotient or set(moving) <= set(_summed_inputs(node)):
        return worst
    if isinstance(op, _RATIONAL):
        return max(worst, Kind.RATIONAL)
    # PyMC applies these to a Gamma's sd and to a precision, which never reach the kink.
    is_harmless = isinstance(op, ps.Abs | ps.Sign) and operands[0].keeps_sign
    return max(worst, Kind.SMOOTH) if is_harmless or isinstance(op, _SMOOTH) else Kind.OTHER


def _keeps_sign_after(node: Apply, operands: list[_Dependence]) -> bool:
    op = _core(node)
    if isinstance(op, ps.Exp | ps.Sigmoid | ps.Softplus):
        return True
    multiplies = bool(_multiplied_inputs(node)) or isinstance(op, SELECTING_OPS)
    return multiplies and all(operand.keeps_sign for operand in operands)


def _guarded_input(switch: Apply) -> int | None:
    """Return the position of the input that a switch normally passes on, if it is only a guard.

    A guard replaces an invalid or rounded-off value. Return None for any other switch.
    """
    condition, chosen, otherwise = switch.inputs
    if _number(otherwise) == -np.inf:  # what `without_checks` makes of PyMC's checks
        return 1
    if isinstance(scalar_op_of(condition), ps.EQ) and condition.owner.inputs[0] is otherwise:
        # Bambi's links nudge a chance that has rounded to 0 or 1.
        rounded, nudged = _number(condition.owner.inputs[1]), _number(chosen)
        if rounded is not None and nudged is not None and abs(rounded - nudged) < 1e-12:
            return 2
    return None


def _degree_after(node: Apply, operands: list[_Dependence]) -> float | None:
    degrees = [operand.degree for operand in operands if operand.degree is not None]
    if len(degrees) < len(operands):
        return None
    if not any(degrees):
        return 0.0
    op, power = _core(node), _power(node)
    if power is not None:
        return power * degrees[0]
    if isinstance(op, ps.Mul | Dot):
        return sum(degrees)
    if isinstance(op, ps.TrueDiv):
        return degrees[0] - degrees[1]
    summed = _summed_inputs(node)
    shared = {degrees[i] for i in summed}
    others = any(value for i, value in enumerate(degrees) if i not in summed)
    return shared.pop() if len(shared) == 1 and not others else None


def _core(node: Apply) -> object:
    if isinstance(node.op, Elemwise):
        return node.op.scalar_op
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def _summed_inputs(node: Apply) -> range:
    """Return the positions of the inputs in which a node is jointly linear."""
    op = _core(node)
    if isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Identity | Join | MakeVector):
        return range(len(node.inputs))
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
        return range(2)
    if isinstance(op, ps.Switch):
        return range(1, 3)
    if isinstance(op, ps.Second):
        return range(1, 2)
    accumulates = isinstance(op, CumOp) and op.mode == "add"
    if _widens(node) or accumulates or isinstance(op, _LINEAR_IN_FIRST):
        return range(1)
    return range(0)


def _multiplied_inputs(node: Apply) -> list[Variable]:
    """Return a node's factors, if it is an elementwise product of powers of some inputs."""
    op = _core(node)
    if isinstance(op, ps.Mul | ps.TrueDiv):
        return node.inputs
    is_power = isinstance(node.op, Elemwise) and _power(node) is not None
    relabels = _widens(node) or isinstance(op, DimShuffle | SpecifyShape | Alloc | ps.Identity)
    return node.inputs[:1] if is_power or relabels else []


def _widens(node: Apply) -> bool:
    return isinstance(_core(node), ps.Cast) and node.outputs[0].dtype == "float64"


def _power(node: Apply) -> float | None:
    op = _core(node)
    return _number(node.inputs[1]) if isinstance(op, ps.Pow) else _POWERS.get(type(op))


def _number(variable: Variable) -> float | None:
    variable = unwrap(variable)
    is_number = isinstance(variable, Constant) and variable.data.size == 1
    return float(variable.data.item()) if is_number else None
