"""Draws each free variable from its own distribution, parents first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions.distribution import support_point
from pytensor.tensor.random.op import RandomVariable
from scipy.special import expit

from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import depends_on, lift_shapes, without_checks
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.kernels.kernel import Kernel


@dataclass
class ForwardDraws:
    theta: list[Array]
    # By position, the transformed values of parameters whose natural ones can round to 0 or 1.
    unconstrained: dict[int, Array]
    genuine: bool  # False if some values are substitutes, and not true draws from the prior


def log_gamma(rng: np.random.Generator, shape: Array, size: Any = None) -> Array:
    """Draw the log of a Gamma, which for a tiny shape would itself underflow."""
    logs = np.log(rng.standard_gamma(shape + 1.0, size))
    return logs - rng.standard_exponential(logs.shape) / shape


def _is_vague_scale(parameter: Parameter, draws: Array) -> bool:
    positive = getattr(parameter.transform, "name", None) == "log"
    return positive and bool((draws.min(0) <= 1e-20 * draws.max(0)).any())


class ForwardSampler:
    """Draws from the prior. Like `pm.draw`, it ignores Potentials and transforms.

    The caller must correct for a Potential, and for a transform that rules out some values.
    """

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self._kernels: dict[str, Kernel] = {}

    def draw(self, size: int, rng: np.random.Generator, tame: bool = False) -> ForwardDraws:
        """Draw `size` values of θ.

        With `tame`, a scale parameter with a very vague prior, such as Gamma(0.001, 0.001), is
        drawn from LogNormal(0, 2) instead.
        """
        draws = ForwardDraws([], {}, True)
        for position, parameter in enumerate(self._graph.parameters):
            try:
                values, unconstrained = self._draw(parameter, draws.theta, size, rng)
            except (NotImplementedError, ValueError):
                # It has only a logp, or its parents' draws give it invalid parameters.
                values, unconstrained = self._stand_in(parameter, draws.theta, size), None
                draws.genuine = False
            if tame and _is_vague_scale(parameter, values):
                unconstrained = rng.normal(0, 2, values.shape)
                values, draws.genuine = np.exp(unconstrained), False
            # PyMC 6.5 draws a CAR with the square of its covariance.
            draws.genuine &= parameter.family != "CAR"
            draws.theta.append(np.asarray(values, parameter.value.dtype))
            if unconstrained is not None:
                draws.unconstrained[position] = unconstrained
        return draws

    @np.errstate(all="ignore")
    def _draw(
        self, parameter: Parameter, parents: Theta, size: int, rng: np.random.Generator
    ) -> tuple[Array, Array | None]:
        op, earlier = parameter.dist.owner.op, self._graph.theta[: len(parents)]
        at_once = isinstance(op, RandomVariable) and parameter.family != "CustomDist"
        if parameter.name not in self._kernels:
            outputs = parameter.params if at_once else [parameter.dist]
            outputs = without_checks(lift_shapes(outputs))
            self._kernels[parameter.name] = Kernel(outputs, earlier)
        kernel = self._kernels[parameter.name]
        if not at_once:
            draws = [kernel.one([p[i] for p in parents], rng=rng)[0] for i in range(size)]
            return np.stack(draws), None
        shape = (size, *parameter.shape[: len(parameter.shape) - op.ndim_supp])
        if depends_on(kernel.outputs, earlier):
            params = kernel.batch(parents)
        else:
            params = [np.asarray(param)[None] for param in kernel.one(parents, rng=rng)]
        match parameter.family, getattr(parameter.transform, "name", None):
            case "Beta", "logodds":
                logit = log_gamma(rng, params[0], shape) - log_gamma(rng, params[1], shape)
                return expit(logit), logit
            case "Gamma", "log":
                log = log_gamma(rng, params[0], shape) + np.log(params[1].astype(float))
                return np.exp(log), log
        return op.rng_fn(rng, *params, shape), None

    def _stand_in(self, parameter: Parameter, parents: Theta, size: int) -> Array:
        point = without_checks(lift_shapes([support_point(parameter.dist)]))
        kernel = Kernel(point, self._graph.theta[: len(parents)])
        try:
            value = kernel.batch(parents)[0] if parents else kernel.one(parents)[0]
            return np.broadcast_to(value, (size, *parameter.shape))
        except ValueError as error:
            raise ModelError(f"the prior of {parameter.name!r} is invalid: {error}") from error
