"""Finds the box of each HSGP, outside which its basis is a mirror image and no Gaussian process."""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.shape import Reshape

from bayesbandits.model.expressions import op_of, rebuild, scalar_op_of, unwrap, value_ancestors
from bayesbandits.model.graph import Boundary
from bayesbandits.model.kernels.numpy_backend import evaluate


def find_boundaries(expressions: Sequence[Variable]) -> Iterator[Boundary]:
    """Match PyMC's basis, sin(omega * (x - centre + L)), which has no other mark in the graph."""
    for wave in value_ancestors(expressions):
        if not isinstance(scalar_op_of(wave), ps.Sin | ps.Cos):
            continue
        match _operands(wave.owner.inputs[0], ps.Mul):
            case [omega, shifted] if isinstance(scalar_op_of(unwrap(omega)), ps.Sqrt):
                match _operands(shifted, ps.Add):
                    case [tiled, radius] if _is_basis(omega, radius):
                        yield _box(_untiled(tiled), evaluate(radius).item())


def _operands(variable: Variable, kind: type) -> list[Variable]:
    return variable.owner.inputs if isinstance(scalar_op_of(variable), kind) else []


def _is_basis(omega: Variable, radius: Variable) -> bool:
    """Each frequency fits a whole number of quarter waves into the box."""
    fixed = all(v.owner or isinstance(v, Constant) for v in ancestors([omega, radius]))
    if not fixed or evaluate(radius).size != 1:
        return False
    quarters = evaluate(omega * radius) * 4 / np.pi
    return np.allclose(quarters, quarters.round(), atol=1e-3)


def _untiled(variable: Variable) -> Variable:
    while isinstance(op_of(variable := unwrap(variable)), Reshape | Alloc):
        variable = variable.owner.inputs[0]
    return variable


def _box(centred: Variable, radius: float) -> Boundary:
    """Undo the centring, so that the box is in the units that the author gave to the HSGP."""
    step = centred
    while step.owner and not _operands(step, ps.Sub):
        step = step.owner.inputs[0]
    match _operands(step, ps.Sub):
        case [raw, centre] if isinstance(unwrap(centre), Constant):
            (value,) = rebuild([centred], {step: raw})
            middle = evaluate(rebuild([centred], {step: pt.as_tensor(centre)})[0]).flat[0]
            return Boundary(value, middle - radius, middle + radius)
    return Boundary(centred, -radius, radius)
