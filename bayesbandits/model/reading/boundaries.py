"""Finds each HSGP's boundary, or *box*. Outside it, the curve only mirrors the inside."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.shape import Reshape

from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.expressions import (
    is_constant,
    op_of,
    rebuild,
    scalar_op_of,
    unwrap,
    value_ancestors,
)
from bayesbandits.model.graph import Boundary, ModelGraph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.oracle import evaluate

_SET_MODEL = ", and give the wider model to set_model()."


class Boxes:
    """Refuses arms and new rows that lie outside a model's HSGPs.

    Rows that are already in a file are only listed, by `rows_beyond`, so that the file still opens.
    """

    def __init__(self, graph: ModelGraph) -> None:
        self._fields = graph.fields
        self._boxes = [
            (Kernel([box.value], [], graph.columns, graph.n_rows), box) for box in graph.boundaries
        ]

    def check_arms(self, columns: Columns) -> None:
        """Raise `ModelError` if an HSGP's input is outside its box whatever the context is.

        That covers the inputs that the arms set, and an HSGP on a fixed array.
        """
        n = len(next(iter(columns.values())))
        for kernel, box in self._boxes:
            unknown = [self._fields[name] for name in kernel.reads if name not in columns]
            if any(field.whole for field in unknown):
                continue
            # NaN reaches just the coordinates that depend on the context, and is never outside.
            blanks = {field.name: np.full((n, *field.shape), np.nan) for field in unknown}
            problem = _outside(kernel, box, {**columns, **blanks}, n, None)
            if problem:
                raise ModelError(f"{problem}.")

    def check_rows(self, columns: Columns, n: int, name_row: Callable[[int], str] | None) -> None:
        for kernel, box in self._boxes:
            if kernel.reads and all(name in columns for name in kernel.reads):
                problem = _outside(kernel, box, columns, n, name_row)
                if problem:
                    raise ValueError(problem + _SET_MODEL)

    def rows_beyond(self, rows: Rows, counted: Array) -> dict[int, str]:
        """Return an error message for each row outside a box, keyed by its index in the history.

        Only the rows in the boolean mask `counted` are checked.
        """
        found: dict[int, str] = {}
        for kernel, box in self._boxes:
            kept = np.logical_and.reduce([counted, *map(rows.has, kernel.reads)])
            if not (kernel.reads and kept.any()):
                continue
            columns = {n: rows.columns[n][kept].astype(self._fields[n].dtype) for n in kernel.reads}
            places = rows.rounds[kept] - 1
            problem = _outside(kernel, box, columns, len(places), None)
            if problem:
                outside = _positions(kernel, box, columns, len(places))[1]
                beyond = places[outside.reshape(len(places), -1).any(1)]
                found = dict.fromkeys(beyond.tolist(), problem + _SET_MODEL) | found
        return found


def _positions(kernel: Kernel, box: Boundary, columns: Columns, n: int) -> tuple[Array, Array]:
    """Return the values of the HSGP's input, and a boolean mask of those outside its box."""
    (values,) = kernel.one((), columns, n)
    slack = 1e-6 * (box.upper - box.lower)
    return values, (values < box.lower - slack) | (values > box.upper + slack)


def _outside(
    kernel: Kernel, box: Boundary, columns: Columns, n: int, name_row: Callable[[int], str] | None
) -> str | None:
    values, outside = _positions(kernel, box, columns, n)
    if not outside.any():
        return None
    source = f"computed from {listing(kernel.reads)}" if kernel.reads else "in a fixed array"
    where = ""
    if name_row and values.shape[:1] == (n,):
        where = f" in {name_row(np.argwhere(outside)[0, 0])}"
    return (
        f"an HSGP's input, {source}, is {values[outside][0]:.6g}{where}, which is outside its "
        f"boundary, {box.lower:.6g} to {box.upper:.6g}. There its curve is only a mirror image of "
        "the inside. Build the HSGP on values that span all the rows, or raise its c or L"
    )


def find_boundaries(expressions: Sequence[Variable]) -> Iterator[Boundary]:
    """Yield the box of each HSGP in the expressions.

    PyMC does not label an HSGP in the graph, so this matches its basis functions,
    sin(omega * (x - centre + L)).
    """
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
    """Tell whether constant frequencies fit whole numbers of quarter waves into the box.

    The frequencies of an HSGP's basis do.
    """
    if not is_constant([omega, radius]) or evaluate(radius).size != 1:
        return False
    quarters = evaluate(omega * radius) * 4 / np.pi
    return np.allclose(quarters, quarters.round(), atol=1e-3)


def _untiled(variable: Variable) -> Variable:
    variable = unwrap(variable)
    while isinstance(op_of(variable), Reshape | Alloc):
        variable = unwrap(variable.owner.inputs[0])
    return variable


def _box(centred: Variable, radius: float) -> Boundary:
    """Return the box around a centred input, in the units that the input had before centring."""
    step = centred
    while step.owner and not _operands(step, ps.Sub):
        step = step.owner.inputs[0]
    match _operands(step, ps.Sub):
        case [raw, centre] if isinstance(unwrap(centre), Constant):
            (value,) = rebuild([centred], {step: raw})
            middle = evaluate(rebuild([centred], {step: pt.as_tensor(centre)})[0]).flat[0]
            return Boundary(value, middle - radius, middle + radius)
    return Boundary(centred, -radius, radius)
