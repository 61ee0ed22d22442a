"""Splits a constrained maximum or minimum into its terms.

max(a, b) <= c is the same as a <= c and b <= c. A gradient search can follow those two smooth
constraints, but gets stuck at the kink of the maximum.
"""

from typing import TYPE_CHECKING

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import CAReduce, DimShuffle

from bayesbandits.model.expressions import op_of, scalar_op_of, unwrap

if TYPE_CHECKING:
    from bayesbandits.model.program import Program

# Added to a quantity's name, these ask for the terms of its maximum, or of its minimum.
SUFFIXES = {1: "::below", -1: "::above"}


def smooth_name(program: "Program", name: str, side: int) -> str:
    """Return the name under which `Program.quantities` gives a quantity's separate terms.

    Return `name` itself if the quantity does not split. `side` is 1 for a quantity with only an
    upper limit, -1 with only a lower limit, and otherwise 0.
    """
    (quantity,) = program.quantities((name,)).outputs
    return name + SUFFIXES[side] if side and _terms(quantity, side) != [quantity] else name


def pieces(quantity: Variable, side: int) -> Variable:
    """Return the terms of a maximum (`side` 1) or minimum (-1), with shape (rows, terms).

    All of a row's terms are within a limit exactly when the quantity is.
    """
    terms = [
        term + pt.zeros_like(quantity) if term.ndim < 2 else term for term in _terms(quantity, side)
    ]
    return pt.concatenate(
        [term[:, None] if term.ndim == 1 else term.flatten(2) for term in terms], 1
    )


def _terms(quantity: Variable, side: int) -> list[Variable]:
    inner = quantity if isinstance(op_of(quantity), DimShuffle) else unwrap(quantity)
    op, extreme = op_of(inner), ps.Maximum if side > 0 else ps.Minimum
    if inner.ndim != quantity.ndim or inner.dtype != quantity.dtype:
        return [quantity]
    if isinstance(op, CAReduce):
        over_rows = op.axis is None or 0 in op.axis
        is_extreme = isinstance(op.scalar_op, extreme) and not over_rows
        return _terms(inner.owner.inputs[0], side) if is_extreme else [quantity]
    if isinstance(scalar_op_of(inner), extreme) and inner.ndim == 1:
        return [term for part in inner.owner.inputs for term in _terms(part, side)]
    if isinstance(scalar_op_of(inner), ps.Neg):
        negated = inner.owner.inputs[0]
        terms = _terms(negated, -side)
        return [quantity] if terms == [negated] else [-term for term in terms]
    return [quantity]
