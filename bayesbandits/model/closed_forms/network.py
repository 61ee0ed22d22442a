"""Recognises a network: Gaussian weights, which reach each outcome through one smooth predictor."""

from dataclasses import dataclass, replace
from math import prod, sqrt

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import Dot
from scipy.linalg import polar

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.model.closed_forms.exactness import require_plain_priors
from bayesbandits.model.closed_forms.gaussian import Whitener, is_gaussian
from bayesbandits.model.closed_forms.glm import looks_concave
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import (
    depends_on,
    inline,
    lift_shapes,
    rebuild,
    scalar_op_of,
    value_ancestors,
    without_checks,
)
from bayesbandits.model.graph import ModelGraph, Outcome
from bayesbandits.model.kernels.gradient import guarded, slopes
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify, stabilize
from bayesbandits.model.kernels.space import ParameterSpace
from bayesbandits.model.program import Program

# The filter keeps a square matrix over the weights.
MOST_WEIGHTS = 8000
# The values of a learned noise that are weighed, on PyMC's transformed scale.
_NOISE_GRID = np.linspace(-15, 15, 1201)
_NUDGE, _SMALL_START = 1e-5, 0.1


@dataclass(frozen=True)
class Head:
    """One outcome. A Normal one has an `sd`, and any other a `logp` of its predictor."""

    tangent: Kernel  # from the normals to one row's predictor and its slopes
    sd: Kernel | None = None
    logp: Kernel | None = None

    def at(self, predictors: Array, columns: Columns) -> Array:
        """Return the logp, by trial and row."""
        assert self.logp
        return self.logp.batch([predictors], columns, predictors.shape[1])[0]


class NetworkForm:
    """A model as standard normals, and perhaps one learned noise on a grid."""

    @np.errstate(all="ignore")
    def __init__(self, program: Program) -> None:
        whole = program.graph
        self._graph = graph = _split(whole)
        whitener = Whitener(graph)
        self.size = whitener.size
        if self.size > MOST_WEIGHTS:
            raise Unsuitable(f"the model has over {MOST_WEIGHTS:,} weights")
        self._z, self._natural = whitener.flattened()
        if depends_on(self._natural.values(), graph.given):
            raise Unsuitable("the weights' prior is learned")
        theta = simplify([self._natural.get(value, value) for value in whole.theta])
        self.theta = Kernel(theta, [self._z, *graph.given])
        self.noises, self.log_prior = _noise_grid(whole)
        predictors = {name: _predictor(outcome, graph) for name, outcome in graph.outcomes.items()}
        self.heads = {name: self._head(program, name, p) for name, p in predictors.items()}
        self.is_affine = all(is_affine(p, graph.theta) for p in predictors.values())
        self._inner, self._inner_tangent, self.outer = self._split_reward()
        self._carriers = self._find_carriers(list(predictors.values()))
        self.hidden_weights = self._count_hidden(program, predictors)

    def _kernel(self, outputs: list[Variable], leaves: list[Variable]) -> Kernel:
        return Kernel(outputs, leaves, self._graph.columns, self._graph.n_rows)

    def _tangent(self, predictor: Variable, what: str) -> Kernel:
        (whitened,) = rebuild([predictor], self._natural)
        try:
            found = slopes(guarded(whitened.sum(), [self._z]), [self._z])
        except (NullTypeGradError, NotImplementedError):
            raise Unsuitable(f"{what} has no gradient") from None
        return self._kernel(simplify(lift_shapes([whitened, *found])), [self._z])

    def _head(self, program: Program, name: str, predictor: Variable) -> Head:
        graph, outcome = self._graph, self._graph.outcomes[name]
        tangent = self._tangent(predictor, f"the predictor of {name!r}")
        if outcome.family == "Normal":
            sd = without_checks(lift_shapes(outcome.params[1:]))
            if depends_on(sd, graph.theta) or name in graph.reads(outcome.params):
                raise Unsuitable(f"the noise of {name!r} depends on the weights or the outcome")
            return Head(tangent, sd=self._kernel(sd, list(graph.given)))
        logp = stabilize(rebuild([outcome.logp], {predictor: (stand_in := pt.dvector())}))
        if depends_on(logp, graph.given):
            raise Unsuitable(f"{name!r} is not Normal, and has a learned dispersion")
        head = Head(tangent, logp=self._kernel(logp, [stand_in]))
        if not looks_concave(head.at, program, name):
            raise Unsuitable(f"the likelihood of {name!r} is not known to be log-concave")
        return head

    def _split_reward(self) -> tuple[Kernel, Kernel, Kernel]:
        """Only the inner part is linearised, so that a chance stays between 0 and 1."""
        graph, stand_in = self._graph, pt.dvector()
        (reward,) = lift_shapes([graph.reward])
        if depends_on([reward], graph.given):
            raise Unsuitable("the reward reads the learned noise")
        if (inner := _neck(reward, graph)) is None:
            inner = reward
        return (
            self._kernel(simplify(rebuild([inner], self._natural)), [self._z]),
            self._tangent(inner, "the reward"),
            self._kernel(rebuild([reward], {inner: stand_in}), [stand_in]),
        )

    def _find_carriers(self, predictors: list[Variable]) -> set[Variable]:
        """Find the weights that are centred on zero, and multiply what other weights compute."""
        weights, found = set(self._graph.theta), set()
        for node in toposort(inline(predictors)):
            product = isinstance(getattr(node.op, "core_op", node.op), Dot)
            if product or isinstance(scalar_op_of(node.outputs[0]), ps.Mul):
                reads = [weights.intersection(value_ancestors([v])) for v in node.inputs]
                factors = [(v, own) for v, own in zip(node.inputs, reads, strict=True) if own]
                for factor, own in factors if len(factors) > 1 else ():
                    found |= own if is_affine(factor, own) and len(own) == 1 else set()
        origin = {self._z: pt.constant(np.zeros(self.size))}
        means = Kernel(rebuild(list(self._natural.values()), origin), []).one(())
        return found - {w for w, mean in zip(self._natural, means, strict=True) if np.any(mean)}

    def _count_hidden(self, program: Program, predictors: dict[str, Variable]) -> int:
        """Count the most weights that one row reads before the last, affine layer."""
        parameters, most = self._graph.parameters, 0
        z = np.random.default_rng(0).standard_normal(self.size) / 4
        for name, predictor in predictors.items():
            last: list[Variable] = []
            for parameter in reversed(parameters):
                last += [parameter.value] * is_affine(predictor, [*last, parameter.value])
            hidden = np.repeat([p.value not in last for p in parameters], _sizes(self._graph))
            for row in program.probe_rows():
                found = self.heads[name].tangent.row([z], row, 1)[1]
                most = max(most, int(np.count_nonzero(found[hidden])))
        return most

    def start(self) -> Array:
        """Choose the normals at which to linearise first.

        At the prior's mean the hidden units are all alike, and no slope reaches them. So later
        layers start at the prior's size, with orthogonal rows that keep the arms apart. The rest
        start small, so that the first predictions are near the prior's.
        """
        if self.is_affine:
            return np.zeros(self.size)
        # Every refit and every worker starts alike, so the same rows give the same network.
        pieces, rng = [], np.random.default_rng(0)
        for parameter in self._graph.parameters:
            z = rng.standard_normal(parameter.shape)
            if parameter.value not in self._carriers:
                z = z * _SMALL_START
            elif z.ndim > 1:
                z = z.reshape(-1, z.shape[-1])
                z = polar(z)[0] * sqrt(max(z.shape))
            pieces.append(z.ravel())
        return np.concatenate(pieces)

    def rewards(self, mean: Array, step: Array, columns: Columns, n: int) -> Array:
        """Return the rewards after one step along the tangent. A difference spares the slopes."""
        here, near = (self._inner.one([z], columns, n)[0] for z in (mean, mean + _NUDGE * step))
        return self.outer.one([here + (near - here) / _NUDGE], columns, n)[0]

    def linearise(self, mean: Array, columns: Columns, n: int) -> tuple[Array, Array]:
        """Return what `outer` makes the rewards from, and its slopes by row and normal."""
        kernel = self._inner_tangent
        rows = ({name: columns[name][i : i + 1] for name in kernel.reads} for i in range(n))
        values, found = zip(*(kernel.row([mean], row, 1) for row in rows), strict=True)
        return np.concatenate(values), np.stack(found)


def _sizes(graph: ModelGraph) -> list[int]:
    return [prod(parameter.shape) for parameter in graph.parameters]


def _split(graph: ModelGraph) -> ModelGraph:
    """Keep the Gaussian weights as parameters, and treat a learned noise as given."""
    weights = [p for p in graph.parameters if is_gaussian(p)]
    others = [p for p in graph.parameters if not is_gaussian(p)]
    if any(p.discrete or prod(p.shape) > 1 for p in others) or len(others) > 1:
        raise Unsuitable(f"the prior of {listing(p.name for p in others)} is not Normal")
    given = replace(graph, parameters=weights, given=[p.value for p in others])
    require_plain_priors(given)
    if depends_on(lift_shapes([p.logp for p in others]), given.theta):
        raise Unsuitable(f"the prior of {others[0].name!r} depends on the weights")
    return given


def _noise_grid(graph: ModelGraph) -> tuple[Theta, Array]:
    """Return the values of the learned noise, if there is one, and their log prior."""
    if not (others := [p for p in graph.parameters if not is_gaussian(p)]):
        return [], np.zeros(1)
    if others[0].transform is None:
        raise Unsuitable(f"{others[0].name!r} has a {others[0].family} prior")
    values, log_prior, _ = ParameterSpace(replace(graph, parameters=others)).unpack(
        _NOISE_GRID[None]
    )
    return values, np.where(np.isfinite(log_prior), log_prior, -np.inf)


def _predictor(outcome: Outcome, graph: ModelGraph) -> Variable:
    if graph.columns[outcome.name].ndim != 1:
        raise Unsuitable(f"{outcome.name!r} has several values in each row")
    found = outcome.params[0] if outcome.family == "Normal" else _neck(outcome.logp, graph)
    if found is None or outcome.name in graph.reads([found]):
        raise Unsuitable(f"{outcome.name!r} has no single predictor that could be found")
    if depends_on(lift_shapes([found]), graph.given):
        raise Unsuitable(f"the mean of {outcome.name!r} reads a parameter that is not Normal")
    return found


def _neck(whole: Variable, graph: ModelGraph) -> Variable | None:
    """Find the earliest value for each row through which alone `whole` reads the weights."""
    weights = set(graph.theta)
    for node in toposort([whole]):
        for value in node.outputs:
            if getattr(value.type, "shape", ()) != (None,) or value.dtype != "float64":
                continue
            behind = weights.intersection(ancestors([value]))
            around = weights.intersection(ancestors([whole], blockers=[value]))
            if behind and not around and graph.reads([value]):
                return value
    return None
