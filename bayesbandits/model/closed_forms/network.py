"""Recognises a neural network: Gaussian weights, and one smooth predictor for each outcome.

A predictor's *tangent* is its linearisation in the weights, which the kalman engine uses.

The weights are written as an affine function of standard *normals*. Several draws of the normals
give several *networks*, over which a tangent's slopes are averaged.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import Dot

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.model.closed_forms.exactness import require_plain_priors
from bayesbandits.model.closed_forms.gaussian import Whitener, is_gaussian
from bayesbandits.model.closed_forms.glm import PredictorLogp, looks_concave
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import (
    depends_on,
    inline,
    is_same,
    lift_shapes,
    rebuild,
    scalar_op_of,
    value_ancestors,
    without_checks,
)
from bayesbandits.model.graph import ModelGraph, Outcome
from bayesbandits.model.kernels.gradient import guarded, slopes
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify, vectorize
from bayesbandits.model.kernels.space import ParameterSpace
from bayesbandits.model.program import Program

# The Kalman filter keeps a square matrix over the weights.
MOST_WEIGHTS = 8000
# A tangent is averaged over this many networks.
_MEMBERS = 32
# The grid of values for a learned noise, on PyMC's transformed scale: 1e-21 to 1e21.
_NOISE_GRID = np.linspace(-50, 50, 2501)

type Names = tuple[str | None, ...]  # as `Program.quantities` takes them
# The layer that a weight belongs to, if its prior is centred on zero. Hidden biases count as
# "first". An output's bias is "plain", as is any weight that is not centred on zero.
type Role = Literal["first", "middle", "last", "plain"]


@dataclass(frozen=True)
class Head:
    """One outcome's tangent and likelihood.

    A Normal outcome has `sd`, its noise sd. Any other has `logp`, a function of its predictor.
    """

    tangent: Kernel  # from several networks' normals to one row's predictors and mean slopes
    sd: Kernel | None = None
    logp: PredictorLogp | None = None

    def at(self, predictors: Array, columns: Columns) -> Array:
        """Return the log likelihood at `predictors`. Both have shape (draws, rows)."""
        assert self.logp
        return self.logp(predictors, (), columns)


@dataclass(frozen=True)
class Quantities:
    """Some per-row quantities, as plain functions of the few predictors that they read.

    Only the predictors are linearised, so that a chance stays between 0 and 1.
    """

    predictors: Kernel  # from several networks' normals to each predictor, by network and row
    tangents: list[Kernel]  # for each predictor, as in a `Head`
    outer: Kernel  # from the predictors, by row, and any learned noise to the quantities


class NetworkForm:
    """A network whose weights are written as a function of standard normals.

    The model may have one more scalar parameter, the *learned noise*, such as an outcome's sd. That
    parameter takes the grid of values in `noises`.
    """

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
        named = {p.name: p.value for p in whole.parameters} | dict(whole.deterministics)
        self._unweighted = {n: v for n, v in named.items() if not depends_on([v], graph.theta)}
        self._from_noise = Kernel(list(self._unweighted.values()), list(graph.given))
        predictors = {name: _predictor(outcome, graph) for name, outcome in graph.outcomes.items()}
        self._predictors = predictors
        self.is_affine = all(is_affine(p, graph.theta) for p in predictors.values())
        self.members = 1 if self.is_affine else _MEMBERS
        self.heads = {name: self._head(program, name, p) for name, p in predictors.items()}
        if depends_on(lift_shapes([graph.reward]), graph.given):
            raise Unsuitable("the reward reads the learned noise")
        self._program = program
        self._quantities: dict[Names, Quantities] = {(None,): self._split_named((None,))}
        self._parts: dict[tuple[str, str], Quantities] = {}
        self.layers = self._find_layers(list(predictors.values()))
        self.hidden_weights = self._count_hidden(program, predictors)

    def _kernel(self, outputs: list[Variable], leaves: list[Variable]) -> Kernel:
        return Kernel(outputs, leaves, self._graph.columns, self._graph.n_rows)

    def _tangent(self, predictor: Variable, what: str) -> Kernel:
        """Return a kernel from several networks' normals to their predictors and mean gradient."""
        (members,), layers = _stacked(list(self._natural.values()), [self._z], self.members)
        many, (values,) = _stacked([predictor], list(self._natural), self.members)
        try:
            by_member = slopes(guarded(values.sum(), many), many)
        except (NullTypeGradError, NotImplementedError):
            raise Unsuitable(f"{what} has no gradient") from None
        # The weights are affine in the normals, so the slopes are averaged first and carried once.
        means = [weight.type() for weight in self._natural]
        pairs = zip(means, self._natural.values(), strict=True)
        (found,) = slopes(pt.add(*[(mean * weight).sum() for mean, weight in pairs]), [self._z])
        swaps = dict(zip(means, [part.mean(0) for part in by_member], strict=True))
        (found,) = rebuild([found], swaps | {self._z: members[0]})
        outputs = rebuild([values, found], dict(zip(many, layers, strict=True)))
        return self._kernel(simplify(lift_shapes(outputs)), [members])

    def _head(self, program: Program, name: str, predictor: Variable) -> Head:
        graph, outcome = self._graph, self._graph.outcomes[name]
        tangent = self._tangent(predictor, f"the predictor of {name!r}")
        if outcome.family == "Normal":
            sd = without_checks(lift_shapes(outcome.params[1:]))
            if depends_on(sd, graph.theta) or name in graph.reads(outcome.params):
                raise Unsuitable(f"the noise of {name!r} depends on the weights or the outcome")
            return Head(tangent, sd=self._kernel(sd, list(graph.given)))
        logp = PredictorLogp.of(outcome.logp, predictor, graph)
        if logp.reads:
            raise Unsuitable(f"{name!r} is not Normal, and has a learned dispersion")
        head = Head(tangent, logp=logp)
        if not looks_concave(head.at, program, name):
            raise Unsuitable(f"the likelihood of {name!r} is not known to be log-concave")
        return head

    def quantities(self, names: Names) -> Quantities:
        """Return the named quantities as functions of their predictors. The result is cached."""
        if names not in self._quantities:
            try:
                self._quantities[names] = self._split_named(names)
            except Unsuitable as reason:
                raise ModelError(
                    f"the kalman engine cannot draw a quantity: {reason}. Name a pm.Deterministic "
                    'that is smooth and has one number for each row, or use inference="nuts".'
                ) from None
        return self._quantities[names]

    def without_weights(self, noises: Theta) -> dict[str, Array]:
        """Return, by name, the learned noise and the Deterministics that read no weight.

        They are evaluated at `noises`. The result is empty if the model learns no noise.
        """
        if not noises:
            return {}
        return dict(zip(self._unweighted, self._from_noise.batch(noises), strict=True))

    def part(self, name: str, part: Literal["dist", "logp", "params"]) -> Quantities:
        """Return an outcome's random draw, logp or parameters as functions of their predictors."""
        if (name, part) not in self._parts:
            found = getattr(self._graph.outcomes[name], part)
            outputs = found if part == "params" else [found]
            self._parts[name, part] = self._split_quantities((name,) * len(outputs), outputs)
        return self._parts[name, part]

    def _split_named(self, names: Names) -> Quantities:
        return self._split_quantities(names, self._program.quantities(names).outputs)

    def _split_quantities(self, names: Names, outputs: list[Variable]) -> Quantities:
        predictors: list[Variable] = []
        tangents, stand_ins, stacked = [], {}, pt.dmatrix()
        for name, output in zip(names, outputs, strict=True):
            what = "the reward" if name is None else repr(name)
            for value in self._predictors_in(output, what):
                if not any(is_same(value, known) for known in predictors):
                    predictors.append(value)
                    tangents.append(self._tangent_of(value, what))
                position = [is_same(value, known) for known in predictors].index(True)
                stand_ins[value] = stacked[position]
        outer = lift_shapes(rebuild(outputs, stand_ins))
        members, inner = _stacked(rebuild(predictors, self._natural), [self._z], self.members)
        return Quantities(
            self._kernel(simplify(lift_shapes(inner)), members),
            tangents,
            self._kernel(outer, [stacked, *self._graph.given]),
        )

    def _predictors_in(self, whole: Variable, what: str) -> list[Variable]:
        """Find the per-row values that carry all of a quantity's dependence on the weights."""
        graph, own = self._graph, self._predictors.values()
        # The outcomes' own predictors come first, as those are what the rows have fitted.
        found = [v for v in ancestors([whole]) if _is_by_row(v) and any(is_same(v, p) for p in own)]
        rest = rebuild([whole], {value: pt.dvector() for value in found})
        if not depends_on(lift_shapes(rest), graph.theta):
            return found
        value = _bottleneck(whole, graph)
        if value is None:
            value = whole
        if value.ndim != 1 or not value.dtype.startswith("float"):
            raise Unsuitable(f"{what} is not one real number for each row, nor a function of one")
        if depends_on(lift_shapes([value]), graph.given):
            raise Unsuitable(f"{what} mixes the weights with the learned noise")
        return [value]

    def _tangent_of(self, value: Variable, what: str) -> Kernel:
        for name, predictor in self._predictors.items():
            if is_same(value, predictor):
                return self.heads[name].tangent
        return self._tangent(value, what)

    def _find_layers(self, predictors: list[Variable]) -> list[tuple[tuple[int, ...], Role]]:
        """Return the shape of each weight variable, and which layer it belongs to."""
        later_layers, layers = _later_layer_weights(predictors, self._graph), []
        origin = {self._z: pt.constant(np.zeros(self.size))}
        means = Kernel(rebuild(list(self._natural.values()), origin), []).one(())
        for weight, mean in zip(self._natural, means, strict=True):
            role: Role
            is_last = all(is_affine(predictor, [weight]) for predictor in predictors)
            if np.any(mean):
                role = "plain"
            elif weight in later_layers:
                role = "last" if is_last else "middle"
            else:
                role = "plain" if is_last else "first"
            layers.append((weight.type.shape, role))
        return layers

    def _count_hidden(self, program: Program, predictors: dict[str, Variable]) -> int:
        """Count the hidden-layer weights that each test row depends on, and return the maximum.

        The hidden layers are all but the last, in which the predictor is affine.
        """
        parameters, most = self._graph.parameters, 0
        z = np.random.default_rng(0).standard_normal(self.size) / 4
        for name, predictor in predictors.items():
            last: list[Variable] = []
            for parameter in reversed(parameters):
                if is_affine(predictor, [*last, parameter.value]):
                    last.append(parameter.value)
            hidden = np.repeat([p.value not in last for p in parameters], _sizes(self._graph))
            for row in program.probe_rows():
                found = self.heads[name].tangent.row([np.tile(z, (self.members, 1))], row, 1)[1]
                most = max(most, int(np.count_nonzero(found[hidden])))
        return most


def _later_layer_weights(predictors: list[Variable], graph: ModelGraph) -> set[Variable]:
    """Return the weight variables after the first layer, which multiply other weights' results."""
    weights, found = set(graph.theta), set()
    for node in toposort(inline(predictors)):
        product = isinstance(getattr(node.op, "core_op", node.op), Dot)
        if product or isinstance(scalar_op_of(node.outputs[0]), ps.Mul):
            reads = [weights.intersection(value_ancestors([v])) for v in node.inputs]
            factors = [(v, own) for v, own in zip(node.inputs, reads, strict=True) if own]
            if len(factors) > 1:
                for factor, own in factors:
                    if is_affine(factor, own) and len(own) == 1:
                        found |= own
    return found


def _stacked(
    outputs: list[Variable], leaves: list[Variable], count: int
) -> tuple[list[Variable], list[Variable]]:
    """Vectorise a graph, and return its new leaves and outputs, with a first axis of `count`."""
    many, batched = vectorize(outputs, leaves)
    known = [pt.tensor(dtype=leaf.dtype, shape=(count, *leaf.type.shape)) for leaf in leaves]
    return known, rebuild(batched, dict(zip(many, known, strict=True)))


def _sizes(graph: ModelGraph) -> list[int]:
    return [prod(parameter.shape) for parameter in graph.parameters]


def _split(graph: ModelGraph) -> ModelGraph:
    """Return a graph whose parameters are the Gaussian weights alone.

    One other scalar parameter, such as a noise sd, is allowed, and moves to the graph's `given`.
    """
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
    """Return a grid of values of the one non-Gaussian parameter, if any, and their log prior."""
    others = [p for p in graph.parameters if not is_gaussian(p)]
    if not others:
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
    found = outcome.params[0] if outcome.family == "Normal" else _bottleneck(outcome.logp, graph)
    if found is None or outcome.name in graph.reads([found]):
        raise Unsuitable(f"{outcome.name!r} has no single predictor that could be found")
    if depends_on(lift_shapes([found]), graph.given):
        raise Unsuitable(f"the mean of {outcome.name!r} reads a parameter that is not Normal")
    return found


def _is_by_row(value: Variable) -> bool:
    return getattr(value.type, "shape", ()) == (None,) and value.dtype == "float64"


def _bottleneck(whole: Variable, graph: ModelGraph) -> Variable | None:
    """Find the earliest per-row value that lies on every path from the weights to `whole`."""
    weights = set(graph.theta)
    for node in toposort([whole]):
        for value in node.outputs:
            if not _is_by_row(value):
                continue
            behind = weights.intersection(ancestors([value]))
            around = weights.intersection(ancestors([whole], blockers=[value]))
            if behind and not around and graph.reads([value]):
                return value
    return None
