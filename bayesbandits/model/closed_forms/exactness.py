"""Checks and helpers that are shared by the recognisers of closed forms.

The *probe* is a few made-up rows and prior draws, on which a closed form is tested.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import LogOddsTransform, LogTransform, SimplexTransform

from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.model.expressions import depends_on, lift_shapes, without_checks
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS, each

# The transforms that cover the whole support. Any other, such as an ordering, cuts the prior.
_WHOLE_SUPPORT = {
    "AutoRegressive": type(None),
    "Beta": LogOddsTransform,
    "CAR": type(None),
    "Dirichlet": SimplexTransform,
    "Exponential": LogTransform,
    "Gamma": LogTransform,
    "InvGamma": LogTransform,
    "KroneckerNormal": type(None),
    "MatrixNormal": type(None),
    "MvNormal": type(None),
    "Normal": type(None),
    "RandomWalk": type(None),
    "Uniform": transforms.Interval,
    "ZeroSumNormal": transforms.ZeroSumTransform,
}


def require_plain_priors(graph: ModelGraph) -> None:
    if graph.potentials:
        raise Unsuitable(f"the Potential {listing(graph.potentials)} changes the prior")
    for parameter in graph.parameters:
        if parameter.family not in _WHOLE_SUPPORT:
            raise Unsuitable(f"{parameter.name!r} has a {parameter.family} prior")
        if parameter.transform is not None and not _covers_support(parameter):
            raise Unsuitable(f"the transform on {parameter.name!r} restricts its prior")


def _covers_support(parameter: Parameter) -> bool:
    if type(parameter.transform) is not _WHOLE_SUPPORT[parameter.family]:
        return False
    if parameter.family != "Uniform":
        return True
    bounds = parameter.transform.args_fn(*parameter.dist.owner.inputs)
    return all(bound is param for bound, param in zip(bounds, parameter.params, strict=True))


def fixed_params(parameter: Parameter, graph: ModelGraph, states: Theta = ()) -> list[Array]:
    """Return the values of a prior's parameters, broadcast to the variable's shape.

    `states` is a batch of values of the discrete parameters, and adds a leading axis. Raise
    `Unsuitable` if the prior depends on any other parameter.
    """
    params = without_checks(lift_shapes(parameter.params))
    if depends_on(params, [*graph.theta, *(() if states else graph.given)]):
        raise Unsuitable(f"the prior of {parameter.name!r} depends on another parameter")
    kernel = Kernel([pt.broadcast_to(param, parameter.shape) for param in params], graph.given)
    return [np.array(v, float) for v in (kernel.batch(states) if states else kernel.one(()))]


def probe_draws(program: Program, graph: ModelGraph) -> Iterator[tuple[Theta, Theta]]:
    """Yield each prior draw of the probe, as values of `graph.theta` and of `graph.given`.

    `graph.given` holds the parameters that the closed form conditions on, such as hyperparameters,
    and `graph.theta` holds the rest.
    """
    for theta in each(program.probe_theta):
        values = dict(zip(program.graph.theta, theta, strict=True))
        yield [values[v] for v in graph.theta], [values[v] for v in graph.given]


def confirm(
    program: Program, graph: ModelGraph, outcome: str, claims: Sequence[tuple[Theta, Array]]
) -> None:
    """Raise `Unsuitable` unless a closed form's logp of the probe rows matches the model's own.

    Each of `claims` pairs some parameter values with the closed form's logp at those values.
    """
    leaves = [*graph.theta, *graph.given]
    own = Kernel([graph.outcomes[outcome].logp], leaves, graph.columns, graph.n_rows).one
    for theta, claimed in claims:
        (actual,) = own(theta, program.probe, PROBE_ROWS)
        compared = np.isfinite(actual)
        # PyTensor keeps some constants, and their logarithms, in single precision.
        if not np.allclose(claimed[compared], actual[compared], rtol=1e-5, atol=1e-5):
            raise Unsuitable(f"the closed form does not match the logp of {outcome!r}")
