"""θ as one flat, unconstrained vector, with its prior density."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.data.types import Array, Theta
from bayesbandits.model.expressions import (
    Substitution,
    lift_shapes,
    without_checks,
)
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.kernels.gradient import Gradient
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.kernels.rewrites import stabilize


class ParameterSpace:
    """Maps between θ and *points*, which are flat vectors on PyMC's transformed scale.

    An array of points has a column for each particle. A *piece* is one parameter's part of a point.
    """

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        sizes = [prod(parameter.unconstrained_shape) for parameter in graph.parameters]
        ends = np.cumsum(sizes).tolist()
        self.slices = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.size: int = ends[-1]
        self.discrete = np.repeat([parameter.discrete for parameter in graph.parameters], sizes)
        self.names = np.repeat([parameter.name for parameter in graph.parameters], sizes)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The least and greatest value of each coordinate; finite only for discrete ones."""
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        for parameter, where in zip(self._graph.parameters, self.slices, strict=True):
            if parameter.discrete:
                for limits, bound in zip((lower, upper), _range(parameter), strict=True):
                    limits[where] = np.broadcast_to(bound, parameter.shape).ravel()
        return lower, upper

    def split(self, points: Array) -> list[Array]:
        """Cut points into one array for each parameter, with the particles first."""
        pieces = []
        for parameter, where in zip(self._graph.parameters, self.slices, strict=True):
            piece = points[where].reshape(*parameter.unconstrained_shape, -1)
            piece = piece.transpose(-1, *range(piece.ndim - 1))
            pieces.append(piece.astype(parameter.value.dtype, copy=False))
        return pieces

    def join(self, pieces: Sequence[Array]) -> Array:
        points = np.empty((self.size, len(pieces[0])))
        for piece, where in zip(pieces, self.slices, strict=True):
            points[where] = piece.reshape(len(piece), -1).T
        return points

    def unpack(self, points: Array) -> tuple[Theta, Array, Array]:
        """Return θ, the log prior with its Jacobian, and the sum of the Potentials."""
        log_prior, potential, *theta = self._unpack.batch(self.split(points))
        return theta, log_prior, potential

    def theta(self, points: Array) -> Theta:
        return self._theta.batch(self.split(points))

    def pack(self, theta: Theta, exact: Mapping[int, Array] | None = None) -> Array:
        """Transform a batch of θ to points, with NaN for a value outside its transform's domain.

        `exact` holds pieces that are already transformed, by their parameter's position.
        """
        pieces = dict(enumerate(self._pack.batch(theta))) | dict(exact or {})
        return self.join(list(pieces.values()))

    def log_priors(self, theta: Theta) -> dict[str, Array]:
        """Return each variable's log density on its natural scale, and each Potential's sum."""
        terms = {parameter.name: parameter.logp for parameter in self._graph.parameters}
        terms |= {name: potential.sum() for name, potential in self._graph.potentials.items()}
        kernel = Kernel(without_checks(lift_shapes(list(terms.values()))), self._graph.theta)
        return dict(zip(terms, kernel.batch(theta), strict=True))

    def gradient(
        self, points: Array, theta_gradient: Theta, prior: float = 1.0, potential: float = 1.0
    ) -> Array:
        """Convert a gradient with respect to θ into one with respect to the points.

        The gradients of the log prior and of the Potentials are added, times `prior` and
        `potential`.
        """
        powers = {"prior": np.array(prior, float), "potential": np.array(potential, float)}
        return self.join(self._gradient.batch([*self.split(points), *theta_gradient], powers))

    @cached_property
    def pieces(self) -> list[Variable]:
        return [
            pt.tensor(dtype=parameter.value.dtype, shape=parameter.unconstrained_shape)
            for parameter in self._graph.parameters
        ]

    @cached_property
    def natural(self) -> dict[Variable, Variable]:
        """Each parameter's value as an expression of the pieces."""
        natural: dict[Variable, Variable] = {}
        for parameter, value in zip(self._graph.parameters, self.pieces, strict=True):
            if parameter.transform:
                value = parameter.transform.backward(value, *parameter.dist.owner.inputs)
                value = pt.specify_shape(value, parameter.shape) if parameter.shape else value
            natural[parameter.value] = Substitution(natural)(value)
        return natural

    @cached_property
    def expressions(self) -> list[Variable]:
        """The log prior, the sum of the Potentials and θ, as expressions of the pieces."""
        return stabilize(self._written)

    @cached_property
    def _written(self) -> list[Variable]:
        terms = []
        for parameter, piece in zip(self._graph.parameters, self.pieces, strict=True):
            terms.append(parameter.logp.sum())
            if parameter.transform:
                jacobian = parameter.transform.log_jac_det(piece, *parameter.dist.owner.inputs)
                terms.append(jacobian.sum())
        potentials = [potential.sum() for potential in self._graph.potentials.values()]
        totals = [pt.add(np.float64(0), *summands) for summands in (terms, potentials)]
        outputs = [*map(Substitution(self.natural), without_checks(totals)), *self.natural.values()]
        return without_checks(lift_shapes(outputs))

    @cached_property
    def _unpack(self) -> Kernel:
        return Kernel(self.expressions, self.pieces, written=self._written)

    @cached_property
    def _theta(self) -> Kernel:
        return Kernel(self.expressions[2:], self.pieces, written=self._written[2:])

    @cached_property
    def _pack(self) -> Kernel:
        parts = [
            p.transform.forward(p.value, *p.dist.owner.inputs) if p.transform else p.value
            for p in self._graph.parameters
        ]
        return Kernel(parts, self._graph.theta)

    @cached_property
    def _gradient(self) -> Gradient:
        log_prior, potential, *theta = self._written
        incoming = [pt.tensor(dtype="float64", shape=p.shape) for p in self._graph.parameters]
        powers = {"prior": pt.dscalar(), "potential": pt.dscalar()}
        total = powers["prior"] * log_prior + powers["potential"] * potential
        total += pt.add(*[(g * value).sum() for g, value in zip(incoming, theta, strict=True)])
        return Gradient(total, self.pieces, [*self.pieces, *incoming], powers)


def _range(parameter: Parameter) -> tuple[Array | float, Array | float]:
    def fixed(bound: Variable, otherwise: float) -> Array | float:
        (bound,) = lift_shapes([bound])
        known = all(v.owner or isinstance(v, Constant) for v in ancestors([bound]))
        return evaluate(bound) if known else otherwise

    match parameter.family, parameter.params:
        case "Bernoulli", _:
            return 0, 1
        case "Categorical", [p]:
            return 0, fixed(p.shape[-1] - 1, np.inf)
        case "DiscreteUniform", [lower, upper]:
            return fixed(lower, -np.inf), fixed(upper, np.inf)
        case "Binomial" | "BetaBinomial" | "HyperGeometric", [n, *_]:
            return 0, fixed(n, np.inf)
        case "Multinomial" | "DirichletMultinomial", [n, *_]:
            return 0, fixed(n[..., None], np.inf)
        case "Poisson" | "NegBinomial" | "Geometric" | "DiscreteWeibull", _:
            return 0, np.inf
    return -np.inf, np.inf
