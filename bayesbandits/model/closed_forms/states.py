"""Enumerates the *states* of a model: the joint values of its discrete parameters."""

from dataclasses import replace

import numpy as np

from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import ModelError, Unsuitable
from bayesbandits.model.expressions import depends_on, lift_shapes
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.space import ParameterSpace
from bayesbandits.model.program import Program

MOST_STATES = 2**17


def continuous_part(graph: ModelGraph) -> ModelGraph:
    """View the model as it is once its discrete parameters are given."""
    return replace(
        graph,
        parameters=[p for p in graph.parameters if not p.discrete],
        given=[p.value for p in graph.parameters if p.discrete],
        potentials={},
    )


def list_states(program: Program) -> tuple[Theta, Array]:
    """Return every setting of the discrete parameters that the prior allows, and its log prior."""
    graph = program.graph
    discrete = [parameter for parameter in graph.parameters if parameter.discrete]
    if not discrete:
        raise Unsuitable("no parameter is discrete")
    for name, parts in [
        *((p.name, p.params) for p in discrete),
        *((name, [potential]) for name, potential in graph.potentials.items()),
    ]:
        if depends_on(lift_shapes(parts), continuous_part(graph).theta):
            raise Unsuitable(f"{name!r} depends on a continuous parameter")
    space = ParameterSpace(replace(graph, parameters=discrete))
    lower, upper = space.bounds
    endless = ~np.isfinite(upper - lower)
    if endless.any():
        raise Unsuitable(f"{str(space.names[endless][0])!r} has no fixed, finite set of values")
    counts = (upper - lower + 1).astype(int)
    if np.log2(counts).sum() > np.log2(MOST_STATES):
        raise Unsuitable(f"θ has more than {MOST_STATES:,} values")
    strides = np.cumprod(counts) // counts
    points = (lower + np.arange(counts.prod())[:, None] // strides % counts).T
    theta, log_prior, potential = space.unpack(points)
    allowed = np.isfinite(log_prior + potential)
    if not allowed.any():
        raise ModelError(
            "the prior and the Potentials leave no possible value of the discrete variables. Check "
            "that the Potentials are not -inf everywhere."
        )
    return [values[allowed] for values in theta], (log_prior + potential)[allowed]
