"""Takes a shape apart, so that one length is not confused with the others in its vector."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from bayesbandits.model.expressions import op_of

_MOST_AXES = 64  # NumPy's limit, so a longer vector is no shape


class _Unknown(Exception):
    """The vector is not put together from single lengths."""


def constant_of(scalar: Variable) -> int | None:
    try:
        return int(pt.get_underlying_scalar_constant_value(picked(scalar)))
    except NotScalarConstantError:
        return None


def picked(scalar: Variable) -> Variable:
    """Turn an entry of a shape, such as `x.shape[-2:][0]`, into the length that it stands for."""
    if not isinstance(op_of(scalar), Subtensor) or scalar.ndim:
        return scalar
    vector, *indices = scalar.owner.inputs
    try:
        return picked(_entries(vector)[_position(scalar.owner.op, indices)].item())
    except (_Unknown, IndexError):
        return scalar


def _entries(vector: Variable) -> np.ndarray:
    """Return a column of the scalar variables that make up a vector."""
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
