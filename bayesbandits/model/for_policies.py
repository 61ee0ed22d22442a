"""What policies, budgets, checks and simulations read from a model, besides its posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.tensor.random.op import RandomVariable

from bayesbandits.data.coords import coords_along
from bayesbandits.data.fields import Field
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.model.closed_forms.glm import find_predictor
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import depends_on, inline, lift_shapes, rebuild, rewrite_graph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify
from bayesbandits.model.program import Program

# Where the mean is among a family's parameters.
_MEAN = {"Normal": 0, "Bernoulli": 0, "Poisson": 0, "Laplace": 0, "Exponential": 0, "StudentT": 1}


def observed_reward(program: Program, quantity: str | None = None) -> Kernel:
    """Return a kernel of a row's realised reward, with each outcome in the place of its mean.

    For example, price × chance becomes price × sold.
    """
    graph = program.graph
    means, seen = [], []
    if graph.earlier:
        raise Unsuitable(
            "with lags=, an outcome is the work of several choices, so only the posterior tells "
            "the reward of one"
        )
    for name, outcome in graph.outcomes.items():
        value = graph.columns[name].astype("float64")
        if outcome.family == "Binomial":
            means.append(outcome.params[1])
            seen.append(value / pt.maximum(outcome.params[0], 1))
        elif outcome.family in _MEAN:
            means.append(outcome.params[_MEAN[outcome.family]])
            seen.append(value)
    (wanted,) = program.quantities((quantity,)).outputs
    reward, *means = rewrite_graph([wanted, *means], include=("merge",))
    (observed,) = rebuild([reward], dict(zip(means, seen, strict=True)))
    if depends_on([observed], graph.theta) or not all(is_affine(reward, [mean]) for mean in means):
        raise Unsuitable(
            "a row's reward cannot be told from its outcome, as the reward is not a linear "
            "function of the outcome's mean"
        )
    return program.kernel([observed])


def reward_features(program: Program) -> Kernel:
    """Return a kernel that maps one row to the gradient in θ of the reward's affine predictor.

    Its second output is the reward at θ = 0 if the reward itself is affine, and is otherwise 0.
    """
    graph = program.graph
    predictor = find_predictor([graph.reward], [graph.reward], graph)
    if predictor is None or program.space.discrete.any():
        raise Unsuitable("the reward does not read the parameters through one affine predictor")
    offset = graph.reward if is_affine(graph.reward, graph.theta) else pt.zeros(1)
    slopes = grad(inline([predictor])[0].sum(), graph.theta, disconnected_inputs="ignore")
    outputs = simplify(lift_shapes([pt.concatenate([s.ravel() for s in slopes]), offset]))
    origin = {value: pt.constant(np.zeros(value.type.shape)) for value in graph.theta}
    return Kernel(rebuild(outputs, origin), [], graph.columns, graph.n_rows)


def reads_theta(program: Program, name: str) -> bool:
    return depends_on(lift_shapes(program.quantities((name,)).outputs), program.graph.theta)


def greatest_use(program: Program, name: str) -> Kernel | None:
    """Return a kernel of an upper bound on each row's cost `name`, or None if none is known.

    A cost that depends on no parameter is its own bound.
    """
    graph = program.graph
    outcome = graph.outcomes.get(name)
    if outcome is None:
        (most,) = program.quantities((name,)).outputs
    elif outcome.family in ("Bernoulli", "Beta"):
        most = pt.constant(1.0)
    elif outcome.family in ("Binomial", "BetaBinomial"):
        most = outcome.params[0]
    else:
        return None
    (most,) = lift_shapes([most])
    if depends_on([most], graph.theta):
        return None
    return Kernel([most + pt.zeros((graph.n_rows,))], [], graph.columns, graph.n_rows)


def read_theta(program: Program, values: Any) -> Theta:
    """Validate a dict with a true value for each free variable, and return it as θ."""
    names = [parameter.name for parameter in program.graph.parameters]
    if not isinstance(values, Mapping) or set(values) != set(names):
        given = listing(values) if isinstance(values, Mapping) else repr(values)
        raise ValueError(f"theta must be a dict with exactly {listing(names)}, not {given}")
    graph, theta = program.graph, [np.array(draws[0]) for draws in program.probe_theta]
    for p, value in zip(graph.parameters, theta, strict=True):
        # An open dimension is padded for future labels. No row reads the padding, so skip it.
        dims = zip(graph.dims.get(p.name) or [""] * len(p.shape), p.shape, strict=True)
        shape = tuple(len(graph.coords[dim]) if dim in graph.coords else n for dim, n in dims)
        coords = coords_along(graph.dims.get(p.name, ()), graph.coords, shape)
        field = Field(p.name, shape, p.value.dtype, p.discrete, coords=coords)
        corner: Any = (*map(slice, shape), ...)
        value[corner] = field.one(values[p.name])
    points = program.space.pack([value[None] for value in theta])
    lower, upper = program.space.bounds
    outside = np.isnan(points[:, 0]) | (points[:, 0] < lower) | (points[:, 0] > upper)
    if outside.any():
        name = str(program.space.names[outside][0])
        raise ValueError(f"{name!r} in theta is outside the support of its prior")
    return theta


def outcome_samplers(program: Program) -> dict[str, Kernel]:
    return {name: program.kernel([o.dist]) for name, o in program.graph.outcomes.items()}


def plain_laws(program: Program) -> dict[str, Any]:
    """Return each outcome's RandomVariable op by name, if NumPy can draw them all directly.

    Return an empty dict if any outcome cannot be drawn from its parameters alone, or reads an
    outcome.
    """
    graph = program.graph
    is_plain = all(
        isinstance(outcome.dist.owner.op, RandomVariable)
        and outcome.family != "CustomDist"
        and outcome.params
        and graph.outcomes.keys().isdisjoint(graph.reads(outcome.params))
        for outcome in graph.outcomes.values()
    )
    return {name: own.dist.owner.op for name, own in graph.outcomes.items()} if is_plain else {}


def draw_outcomes(
    program: Program, theta: Theta, columns: Columns, n: int, rng: np.random.Generator
) -> dict[str, Array]:
    drawn: dict[str, Array] = {}
    for name, sampler in program.derive(outcome_samplers).items():
        (drawn[name],) = sampler.one(theta, {**columns, **drawn}, n, rng)
    return drawn
