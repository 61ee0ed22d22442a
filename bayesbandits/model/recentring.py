"""Coordinates in which a hierarchical prior has no funnel.

An element with prior location m and scale s, whose likelihood is roughly exp(shift·x − h·x²/2), is
measured in sds of its conditional posterior, which has precision 1/s² + h. With h = 0 this is the
non-centred form, and for large h the centred one. Any h gives a valid change of variables.

A *point* is a flat vector of the parameters on PyMC's transformed scale, and a *piece* is one
parameter's part of it. A *fit* holds each element's h and shift.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.data.types import Array, Columns
from bayesbandits.model.expressions import (
    Substitution,
    depends_on,
    lift_shapes,
    rebuild,
    without_checks,
)
from bayesbandits.model.graph import Parameter
from bayesbandits.model.kernels.gradient import Gradient
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import stabilize
from bayesbandits.model.program import Program


def _location_and_precision(parameter: Parameter) -> tuple[Variable, Variable] | None:
    """Approximate a prior by a Normal on PyMC's transformed scale, if its family is known."""
    transform = getattr(parameter.transform, "name", None)
    match parameter.family, transform, parameter.params:
        case ("Normal" | "Laplace" | "Cauchy" | "Logistic", None, [m, s]) | (
            "LogNormal",
            "log",
            [m, s],
        ):
            return m, 1 / pt.sqr(s)
        case "StudentT", None, [_, m, s]:
            return m, 1 / pt.sqr(s)
        case "ZeroSumNormal", "zerosum", [s, _] if all(s.type.broadcastable):
            return pt.constant(0.0), 1 / pt.sqr(s.squeeze())
        case "Beta", "logodds", [a, b]:
            return pt.log(a) - pt.log(b), a * b / (a + b)
        case "Gamma", "log", [shape, scale]:
            return pt.log(shape * scale), shape
    return None


class Recentring:
    """Maps points to recentred points and back, given a `fit` of the likelihood.

    A multivariate Normal has no partial form. It is wholly non-centred if `multivariate` is true,
    and is otherwise left as it was written.
    """

    def __init__(self, program: Program, multivariate: bool = True) -> None:
        self._space = space = program.space
        self._fit: dict[str, Variable] = {}
        old, new = space.pieces, [piece.type() for piece in space.pieces]
        natural = Substitution(space.natural)
        forward, locations, precisions = list(old), list(old), list(old)
        backward, log_jacobian = dict(zip(old, new, strict=True)), pt.constant(0.0, dtype="float64")
        self.moved: list[int] = []
        for i, parameter in enumerate(program.graph.parameters):
            params = without_checks(lift_shapes(parameter.params))
            if not depends_on(params, program.graph.theta):
                continue
            if multivariate and parameter.family == "MvNormal" and parameter.transform is None:
                m, root = natural(params[0]), pt.linalg.cholesky(natural(params[1]))
                forward[i] = pt.linalg.solve_triangular(root, old[i] - m, lower=True, b_ndim=1)
                value = m + (root @ new[i][..., None])[..., 0]
                stretch = pt.log(pt.diagonal(root, axis1=-2, axis2=-1))
            else:
                prior = _location_and_precision(parameter)
                if prior is None:
                    continue
                m, precision = (natural(part).astype("float64") for part in prior)
                h, shift = self._fit[f"h{i}"], self._fit[f"shift{i}"] = old[i].type(), old[i].type()
                locations[i], precisions[i] = (pt.broadcast_to(v, h.shape) for v in (m, precision))
                variance = 1 / (precision + h)
                centre, sd = m + (shift - h * m) * variance, pt.sqrt(variance)
                forward[i] = (old[i] - centre) / sd
                value = centre + sd * new[i]
                stretch = pt.log(sd)
            parents = Substitution(backward)
            log_jacobian += parents(pt.broadcast_to(stretch, new[i].shape).sum())
            backward[old[i]] = pt.specify_shape(parents(value), old[i].type.shape)
            self.moved.append(i)
        self.no_data = {name: np.zeros(v.type.shape) for name, v in self._fit.items()}
        outputs = without_checks(lift_shapes([log_jacobian, *backward.values()]))
        self._recentred, self._outputs = new, outputs
        if not self.moved:
            return
        self._backward = _kernel(outputs, new, self._fit)
        self._points = _kernel(outputs[1:], new, self._fit)
        self._forward = _kernel(forward, old, self._fit)
        self._priors = _kernel([*locations, *precisions], old, {})
        incoming = [pt.tensor(dtype="float64", shape=piece.type.shape) for piece in old]
        share = pt.dscalar()
        total = pt.add(
            share * outputs[0], *[(g * x).sum() for g, x in zip(incoming, outputs[1:], strict=True)]
        )
        self._gradient = Gradient(total, new, [*new, *incoming], self._fit | {"share": share})

    def expressions(self, pieces: list[Variable], fit: dict[str, Variable]) -> list[Variable]:
        """Return the log Jacobian and the original pieces, as expressions of recentred `pieces`."""
        swaps = dict(zip(self._recentred, pieces, strict=True))
        return rebuild(self._outputs, swaps | {self._fit[name]: fit[name] for name in fit})

    def fit(self, points: Array, gradient: Array) -> Columns:
        """Estimate each element's h and shift, by regressing the likelihood's gradient on it.

        `gradient` is the gradient of the log posterior at `points`.
        """
        space, fit = self._space, dict[str, Array]()
        pieces = space.split(points)
        priors = self._priors.batch(pieces)
        for i, slope in enumerate(space.split(gradient)):
            if f"h{i}" in self._fit:
                x, m, precision = pieces[i], priors[i], priors[len(pieces) + i]
                slope = slope + (x - m) * precision
                # Deep in a funnel the prior's slope is huge, and its misfit would swamp the rest.
                weights = 1 / (1 + precision / np.median(precision, axis=0)) ** 2
                weights = weights / weights.sum(0)
                mean = (weights * x).sum(0)
                h = -(weights * slope * (x - mean)).sum(0) / (weights * (x - mean) ** 2).sum(0)
                h = np.where(np.isfinite(h) & (h > 0), h, 0.0)
                shift = np.where(h > 0, (weights * slope).sum(0) + h * mean, 0.0)
                fit |= {f"h{i}": h, f"shift{i}": shift}
        return fit

    def forward(self, points: Array, fit: Columns) -> Array:
        return self._space.join(self._forward.batch(self._space.split(points), fit))

    def backward(self, recentred: Array, fit: Columns) -> tuple[Array, Array]:
        """Map recentred points back to the original ones, and also return the log Jacobian."""
        log_jacobian, *pieces = self._backward.batch(self._space.split(recentred), fit)
        return self._space.join(pieces), log_jacobian

    def points(self, recentred: Array, fit: Columns) -> Array:
        return self._space.join(self._points.batch(self._space.split(recentred), fit))

    def gradient(
        self, recentred: Array, gradient: Array, fit: Columns, jacobian: float = 1.0
    ) -> Array:
        """Convert a gradient to recentred coordinates.

        The gradient of the log Jacobian is added, times `jacobian`.
        """
        incoming = [piece.astype(float, copy=False) for piece in self._space.split(gradient)]
        pieces = [*self._space.split(recentred), *incoming]
        return self._space.join(
            self._gradient.batch(pieces, {**fit, "share": np.array(jacobian, float)})
        )


def _kernel(outputs: list[Variable], pieces: list[Variable], fit: dict[str, Variable]) -> Kernel:
    written = without_checks(lift_shapes(outputs))
    return Kernel(stabilize(written), pieces, fit, written=written)
