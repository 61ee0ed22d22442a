"""Recognises a latent Gaussian model whose weights are mostly linked only to their neighbours.

Those weights form a *chain* along one dimension, such as the days of a random walk or the levels of
a long index. A position along the chain is called a *day* in either case. The other weights are the
*border*. The posterior precision is banded, except for the border's rows and columns.

A cumulative sum is parameterised by its path and not by its steps, so that a row reads only the
weights of its own day.

A predictor is linear in some *coefficients*, which are affine in the weights. A *probe* is a test
vector at which an affine function is evaluated, to find its slopes by finite differences.
"""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms import coefficients as linear
from bayesbandits.model.closed_forms.coefficients import STEP, Coefficients
from bayesbandits.model.closed_forms.gaussian import Whitener
from bayesbandits.model.closed_forms.glm import find_predictor
from bayesbandits.model.closed_forms.latent import LatentForm
from bayesbandits.model.closed_forms.sparsity import Pattern
from bayesbandits.model.expressions import (
    depends_on,
    inline,
    is_same,
    lift_shapes,
    rebuild,
    without_checks,
)
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify
from bayesbandits.model.program import Program
from bayesbandits.model.time_dims import PROCESSES, has_time, time_axis

BORDER = -1
_MOST_IN_THE_BORDER, _MOST_IN_A_DAY = 1000, 400
_MOST_DIFFERENCES = 2  # a cumulative sum of a cumulative sum is a smooth trend
_DAYS_IN_A_ROW = 3  # a row may read the coefficients of this many consecutive days


class _ProcessWhitener(Whitener):
    """Leaves a random walk or an AR process unwhitened, as its precision is already sparse."""

    def _colour_field(self, parameter: Parameter, z: Variable) -> Variable:
        others = [weight for weight in self.weights if weight is not parameter.value]
        if parameter.family not in PROCESSES or depends_on(lift_shapes([parameter.logp]), others):
            raise Unsuitable(f"the prior of {parameter.name!r} has no sparse precision")
        return z


def _at(kernel: Kernel, weights: Array, hyper: Theta) -> list[Array]:
    return kernel.batch(
        [weights, *(np.broadcast_to(v, (len(weights), *np.shape(v))) for v in hyper)]
    )


class ChainPrior(NamedTuple):
    caches: list[dict[str, Any]]  # by value of the hyperparameters, for the engine's use
    sds: Array  # with shape (values of the hyperparameters, noise classes)
    hyper: Theta

    def take(self, position: int) -> "ChainPrior":
        one = slice(position, position + 1)
        return ChainPrior(self.caches[one], self.sds[one], [own[one] for own in self.hyper])


@dataclass(frozen=True)
class Reward:
    """A reward that depends on the weights only through one outcome's linear predictor."""

    outcome: str
    kernel: Kernel  # maps that predictor and the hyperparameters to the reward


class ChainForm(LatentForm):
    """A latent Gaussian model whose weights are sorted by day, with the border last."""

    _whitener_kind = _ProcessWhitener

    def _stand_in(self) -> Parameter:
        value, dist = pt.dscalar(), pm.Normal.dist()
        return Parameter("nothing", value, dist, -(value**2) / 2, None, ())

    def _lay_out(
        self, program: Program, graph: ModelGraph, predictors: dict[str, Variable]
    ) -> None:
        trial = [values[0] for values in self._trials]
        is_fixed = len(graph.parameters) == len(program.graph.parameters)
        if is_fixed and not has_time(program.graph):  # the gaussian and laplace engines are quicker
            raise Unsuitable("the model has no hyperparameter")
        self._axes = _chain_axes(program.graph, graph.parameters)
        self._sort_weights(graph.parameters)
        ones = [np.ones(parameter.shape) for parameter in graph.parameters]
        found = Coefficients(graph, list(predictors.values()), [*ones, *trial], program.probe)
        self._find_differences(graph, pt.concatenate([found.values, np.ones(1)]), trial)
        self._read_prior(graph, trial)
        self._probe_rows(graph, found, predictors)
        self.reward = _reward(graph, predictors)
        self.noise_size = self.size
        border = int((self.days == BORDER).sum())
        self.value_size = 2 * self.size * (border + 16)
        self.is_fixed = is_fixed
        matrices = map(self.values_pattern.matrix, self.values(self._trials))
        self._trial_matrices = list(matrices)

    def _sort_weights(self, weights: list[Parameter]) -> None:
        days = [
            np.full(p.shape, BORDER) if axis is None else np.indices(p.shape)[axis]
            for p, axis in zip(weights, self._axes, strict=True)
        ]
        flat = np.concatenate(days, axis=None)
        order = np.where(flat == BORDER, len(flat), flat).argsort(kind="stable")
        self.days = flat[order]
        ends = np.cumsum([own.size for own in days])[:-1]
        places = np.split(order.argsort(), ends)
        self._places = [own.reshape(p.shape) for own, p in zip(places, weights, strict=True)]
        _require_few(self.days)

    def _flattened(self) -> tuple[Variable, dict[Variable, Variable]]:
        flat, pieces = self._pieces()
        natural = self._whitener.natural
        return flat, dict(zip(natural, rebuild(list(natural.values()), pieces), strict=True))

    def _pieces(self) -> tuple[Variable, dict[Variable, Variable]]:
        """Return a symbolic vector of the weights, and the whitener's variables in terms of it.

        A variable that the model sums cumulatively is recovered by differencing its path.
        """
        flat, pieces = pt.tensor(dtype="float64", shape=(self.size,)), {}
        parts = zip(self._whitener.whitened, self._places, self._axes, self._orders, strict=True)
        for z, places, axis, order in parts:
            piece = flat[places] if places.ndim else flat[int(places)]
            for _ in range(order):
                first, later, earlier = (
                    piece[(slice(None),) * (axis or 0) + (own,)]
                    for own in (slice(1), slice(1, None), slice(-1))
                )
                piece = pt.concatenate([first, later - earlier], axis)
            pieces[z] = pt.specify_shape(piece, places.shape) if places.ndim else piece
        return flat, pieces

    def _find_differences(self, graph: ModelGraph, values: Variable, trial: Theta) -> None:
        """Choose how often to difference each variable, so that a weight affects only nearby days.

        This undoes cumulative sums. It also stores the sparse map from weights to coefficients.
        """
        choices = [[0] if axis is None else range(_MOST_DIFFERENCES + 1) for axis in self._axes]
        for self._orders in sorted(product(*choices), key=sum)[:40]:
            flat, natural = self._flattened()
            outputs = inline(lift_shapes(rebuild([values], natural)))
            kernel = Kernel(outputs, [flat, *graph.given])
            classes = _classes(self.days, 2 * _DAYS_IN_A_ROW - 1)
            pattern = Pattern.find(lambda probes: _at(kernel, probes, trial)[0], classes)  # noqa: B023
            if pattern:
                self.values_pattern = pattern
                self._values = _probed(outputs[0], flat, pattern, graph)
                return
        raise Unsuitable("a weight of the longest dimension reaches far along it")

    def _read_prior(self, graph: ModelGraph, trial: Theta) -> None:
        flat, pieces = self._pieces()
        terms, reach = [], 1
        for parameter, z, order in zip(
            graph.parameters, pieces.values(), self._orders, strict=True
        ):
            memory = 0
            if parameter.family in PROCESSES:
                (logp,) = without_checks(lift_shapes(inline([parameter.logp])))
                terms.append(rebuild([logp], {parameter.value: z})[0].sum())
                memory = getattr(parameter.dist.owner.op, "ar_order", 1)
            else:
                terms.append(-(z * z).sum() / 2)
            reach = max(reach, memory + order)
        (total,) = lift_shapes([pt.add(np.float64(0), *terms)])
        slopes, total = simplify(lift_shapes([grad(total, flat), total]))
        log_prior = Kernel([slopes, total], [flat, *graph.given])
        classes = _classes(self.days, 2 * reach + 1)
        pattern = Pattern.find(lambda probes: _at(log_prior, probes, trial)[0], classes)
        if pattern is None:
            raise Unsuitable("the prior has no banded precision")
        self.prior_pattern, self._slopes = pattern, _probed(slopes, flat, pattern, graph)
        self._at_zero = Kernel(rebuild([total], {flat: pt.zeros(self.size)}), graph.given)
        linked = pattern.inputs < self.size
        # Whether the prior links neighbouring days. If so, the days come in order, and new rows
        # read only the latest few.
        self.is_ordered = bool(
            (self.days[pattern.inputs[linked]] != self.days[pattern.outputs[linked]]).any()
        )
        z = np.random.default_rng(0).standard_normal(self.size)
        other = [v[1] for v in self._trials]
        entries, constant = (part[1] for part in self.precisions(self._trials))
        claimed = -(z @ (pattern.matrix(entries) @ np.append(z, 2)) + constant) / 2
        if not np.isclose(claimed, _at(log_prior, z[None], other)[1].item(), 1e-8):
            raise Unsuitable("the prior of the weights is not Gaussian")

    def _probe_rows(
        self, graph: ModelGraph, found: Coefficients, predictors: dict[str, Variable]
    ) -> None:
        """Prepare the probes from which `design` reads a row's slopes.

        The coefficients are put in classes, such that a row reads at most one of each class. One
        probe gives the row's slope on a class, and a second tells which coefficient that slope
        belongs to.
        """
        pattern, beyond = self.values_pattern, len(self.days)
        days = np.append(self.days, BORDER)[pattern.inputs]
        # The first and last days whose weights each coefficient reads.
        self.last_days = np.maximum.reduceat(days, pattern.starts[:-1])
        self.first_days = np.minimum.reduceat(
            np.where(days == BORDER, beyond, days), pattern.starts[:-1]
        )
        _require_few(self.last_days[:-1])
        classes = _classes(self.last_days[:-1], _DAYS_IN_A_ROW if self.is_ordered else 1)
        members = classes == np.arange(classes.max() + 1)[:, None]
        self._only_members = members.argmax(1)
        self._shared_classes = np.flatnonzero(members.sum(1) > 1)
        placed = members[self._shared_classes] * (np.arange(found.size) + 1)
        steps = STEP * np.vstack([members, placed, np.zeros(found.size)])
        self._probes = linear.split(steps, found.leaves)
        self._predictors = {
            name: Kernel([predictor], found.leaves, graph.columns, graph.n_rows)
            for name, predictor in zip(predictors, found.predictors, strict=True)
        }

    def prior(self, hyper: Theta) -> ChainPrior:
        """Return a `ChainPrior` for each value in `hyper`, with empty caches for its matrices.

        The matrices are large, so they are computed only when needed.
        """
        count = len(hyper[0])
        caches: list[Any] = [{}] * count if self.is_fixed else [{} for _ in range(count)]
        return ChainPrior(caches, self._sds(hyper), hyper)

    def values(self, hyper: Theta) -> Array:
        """Return the nonzero entries of the matrix that maps [weights, 1] to [coefficients, 1].

        The result has one row for each value of the hyperparameters.
        """
        return self.values_pattern.entries(self._values.batch(hyper)[0])

    def precisions(self, hyper: Theta) -> tuple[Array, Array]:
        """Return the matrix Q in log prior = -[weights, 1]' Q [weights, 1] / 2, for each `hyper`.

        Q comes in two parts: the entries in its rows for the weights, and its last diagonal entry.
        """
        slopes = self.prior_pattern.entries(self._slopes.batch(hyper)[0])
        return -slopes, -2 * self._at_zero.batch(hyper)[0]

    def design(self, outcome: str, columns: Columns, n: int) -> tuple[Array, Array]:
        """Return the rows' nonzero slopes, and the index of the coefficient that each multiplies.

        Both arrays have the data rows on their last axis, and rows with fewer slopes are padded
        with zeros. The first array ends with the offsets.
        """
        probed = linear.probed_slopes(self._predictors[outcome], self._probes, columns, n)
        count, shared = len(self._only_members), self._shared_classes
        rows, classes = probed[:count].T.nonzero()
        values, places = probed[classes, rows], self._only_members[classes]
        is_shared = np.isin(classes, shared, kind="table")
        placed = probed[count + shared.searchsorted(classes[is_shared]), rows[is_shared]]
        found = np.nan_to_num(placed / values[is_shared]).round()
        places[is_shared] = found.clip(1, len(self.last_days) - 1) - 1
        slots = np.arange(len(rows)) - rows.searchsorted(rows)
        slopes = np.zeros((slots.max(initial=0) + 2, n))
        indices = np.full((len(slopes) - 1, n), BORDER)
        slopes[slots, rows], indices[slots, rows], slopes[-1] = values, places, probed[-1]
        return slopes, indices

    def _terms(self, trial: int, slopes: Array, places: Array) -> Array:
        coefficients = self._trial_matrices[trial] @ np.append(self._trial_z[trial], 1)
        return np.vstack([slopes[:-1] * coefficients[places], slopes[-1]])


def _probed(output: Variable, flat: Variable, pattern: Pattern, graph: ModelGraph) -> Kernel:
    """Return a kernel that maps the hyperparameters to `output` at each of `pattern.probes`."""
    probed = vectorize_graph(output, {flat: pt.constant(pattern.probes)})
    return Kernel(lift_shapes([probed]), graph.given)


def _chain_axes(graph: ModelGraph, weights: list[Parameter]) -> list[int | None]:
    """Return the axis along which each weight variable follows the chain, or None if it does not.

    The chain is the dimension of time if there is one, and otherwise the longest axis of the
    largest variable.
    """
    processes = [p for p in weights if p.family in PROCESSES]
    lead = max(processes or weights, key=lambda p: prod(p.shape))
    if not lead.shape:
        raise Unsuitable("no weights form a chain")
    axis = time_axis(lead) if processes else int(np.argmax(lead.shape))
    dims = [field.open_dim for field in graph.fields.values() if field.step]
    dim = (dims or (graph.dims.get(lead.name) or [None] * len(lead.shape))[axis:])[0]
    axes = []
    for parameter in weights:
        own = graph.dims.get(parameter.name) or ()
        found = own.index(dim) if dim and dim in own else axis if parameter is lead else None
        axes.append(time_axis(parameter) if parameter.family in PROCESSES else found)
    return axes


def _require_few(days: Array) -> None:
    counts = np.bincount(days - BORDER)
    if counts[0] > _MOST_IN_THE_BORDER:
        raise Unsuitable(f"over {_MOST_IN_THE_BORDER:,} weights lie outside the longest dimension")
    if counts[1:].max(initial=0) > _MOST_IN_A_DAY:
        raise Unsuitable(f"over {_MOST_IN_A_DAY} weights belong to one day or level")


def _classes(days: Array, period: int) -> Array:
    """Return a class number for each element, so that a class can be stepped in one probe.

    Elements share a class if they have the same position within their days, and those days are a
    multiple of `period` apart. Each element of the border has a class of its own.
    """
    order = days.argsort(kind="stable")
    places = np.empty(len(days), int)
    places[order] = np.arange(len(days)) - days[order].searchsorted(days[order])
    keys = np.where(days == BORDER, -1 - places, places * period + days % period)
    return np.unique(keys, return_inverse=True)[1]


def _reward(graph: ModelGraph, predictors: dict[str, Variable]) -> Reward | None:
    found, stand_in = find_predictor([graph.reward], [graph.reward], graph), pt.dvector()
    for name, predictor in predictors.items():
        if found is not None and is_same(found, predictor):
            outputs = rebuild([graph.reward], {found: stand_in})
            return Reward(
                name, Kernel(outputs, [stand_in, *graph.given], graph.columns, graph.n_rows)
            )
    return None
