"""Finds the open dimensions that stand for time, and checks that their priors can be extended.

An *open dimension* accepts new labels, its *members*, while the bandit runs.
"""

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp

from bayesbandits.data.calendar import Step, step_of
from bayesbandits.data.members import Members
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.expressions import lift_shapes, op_of, without_checks
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS, each

PROCESSES = ("RandomWalk", "AutoRegressive")
TIME_REMEDY = (
    "Along a dimension of time, use GaussianRandomWalk, MvGaussianRandomWalk, AR or a cumulative "
    "sum, with dims= and no steps=. For any other process, declare all the days that it will run, "
    "and leave the dimension out of open_dims."
)


def has_time(graph: ModelGraph) -> bool:
    is_open = any(field.step for field in graph.fields.values())
    return is_open or any(parameter.family in PROCESSES for parameter in graph.parameters)


def axis_of(parameter: Parameter, dim: str, graph: ModelGraph) -> int | None:
    """Find the axis of a parameter that runs along an open dimension."""
    dims = graph.dims.get(parameter.name)
    if dims:
        return dims.index(dim) if dim in dims else None
    slots = next(field.length for field in graph.fields.values() if field.open_dim == dim)
    return parameter.shape.index(slots) if slots in parameter.shape else None


def time_axis(parameter: Parameter) -> int | None:
    """Return the axis along which a random walk or an AR process runs."""
    if parameter.family not in PROCESSES:
        return None
    return len(parameter.shape) - parameter.dist.owner.op.ndim_supp


def read_steps(declared: ModelGraph, padded: Program, members: Members) -> dict[str, Step]:
    """Return the spacing between labels, such as one day, for each open dimension of time.

    A dimension stands for time if the order of its members matters to the model.
    """
    steps, graph = {}, padded.graph
    for dim in [dim for dim in members if _is_ordered(dim, declared, padded)]:
        ops = map(op_of, ancestors([graph.reward, *(o.logp for o in graph.outcomes.values())]))
        if any(isinstance(op, Scan) or (isinstance(op, CumOp) and op.mode != "add") for op in ops):
            raise ModelError(
                f"{dim!r} cannot be open, as the model runs a scan or a product. {TIME_REMEDY}"
            )
        step = step_of(members[dim])
        if step is None:
            raise ModelError(
                f"the model takes {dim!r} in order, so it is a dimension of time, and its coords "
                f"must be whole numbers or dates that rise in even steps, not "
                f"{listing(members[dim])}. Use range() or pd.date_range(), which leave no gaps. "
                "Monday to Friday could be days or business days, so declare one more day."
            )
        steps[dim] = step
    return steps


@np.errstate(all="ignore")
def _is_ordered(dim: str, declared: ModelGraph, padded: Program) -> bool:
    """Tell whether the order of a dimension's members matters, by permuting them.

    The first member stays in place, as it may be a reference level for the others.
    """
    graph, theta = padded.graph, next(each(padded.probe_theta))
    indices = [field for field in graph.fields.values() if field.open_dim == dim]
    slots = indices[0].length or 0
    order = np.r_[0, np.roll(np.arange(1, slots), 1)]
    columns = padded.probe | {f.name: 1 + padded.probe[f.name] % (slots - 1) for f in indices}
    moved = columns | {field.name: order.argsort()[columns[field.name]] for field in indices}
    shuffled = []
    for values, parameter, own in zip(theta, graph.parameters, declared.parameters, strict=True):
        axis = axis_of(parameter, dim, graph) if own.shape != parameter.shape else None
        shuffled.append(values if axis is None else values.take(order, axis))
    priors = without_checks(lift_shapes([parameter.logp.sum() for parameter in graph.parameters]))
    kernel = padded.kernel([graph.reward, *(o.logp for o in graph.outcomes.values()), *priors])
    both = kernel.one(theta, columns, PROBE_ROWS), kernel.one(shuffled, moved, PROBE_ROWS)
    return not all(np.allclose(*pair, 1e-9, 1e-12, True) for pair in zip(*both, strict=True))
