"""Recognises a latent Gaussian model: a GLM, once a few hyperparameters are given.

The hyperparameters are noise sds, group sds, correlations, length scales, and any other parameter
that is not a Gaussian weight. A *site* is the Gaussian factor that approximates the likelihood of a
row whose outcome is not Normal.

The weights are an affine function of standard *normals*, and each predictor is linear in some
*coefficients*, which are affine in the weights. A coefficient or normal is either one group's
*own*, where a group is a level of an index input, or is *shared*. Its *slot* is its position within
its group. The *trial* values are a few typical values of θ, at which the form is checked.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.model.closed_forms import coefficients as linear
from bayesbandits.model.closed_forms.coefficients import SHARED, Coefficients, Layout
from bayesbandits.model.closed_forms.exactness import require_plain_priors
from bayesbandits.model.closed_forms.gaussian import Whitener, is_gaussian
from bayesbandits.model.closed_forms.glm import find_predictor
from bayesbandits.model.closed_forms.links import NormalLink, link_of
from bayesbandits.model.expressions import depends_on, inline, lift_shapes, rebuild
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.kernels.forward import ForwardSampler
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify
from bayesbandits.model.kernels.space import ParameterSpace
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS

MOST_HYPERPARAMETERS = 32
# A round factors one matrix over the shared weights, and a small one for each group.
MOST_SHARED, _MOST_OWN = 300, 32
_GROUPS_PAY_FROM = 64
# With outcomes that are not Normal, it is always worth splitting off groups this small, as the MCMC
# steps that correct the approximation can then move each group separately.
_SMALL_GROUP = 2

type Maps = tuple[Array | None, Array | None]


class Prior(NamedTuple):
    """The affine map from standard normals to coefficients, at some values of the hyperparameters.

    The first axis of each array runs over those values, or has length 1 if the array does not
    depend on them. The shared normals and shared coefficients each end in a constant 1, which
    carries the offsets.
    """

    shared: Array | None  # (values, shared coefficients, shared normals); None for the identity
    own: Array | None  # (values, slots, own normals + shared normals, groups)
    sds: Array  # (values, noise classes)
    hyper: Theta

    def take(self, position: int) -> "Prior":
        one = slice(position, position + 1)
        shared, own = (m if m is None or len(m) == 1 else m[one] for m in (self.shared, self.own))
        return Prior(shared, own, self.sds[one], [values[one] for values in self.hyper])


class HyperModel(NamedTuple):
    """A model of the hyperparameters alone: their graph, transforms and prior sampler.

    A sampler can take it in place of a `Program`.
    """

    graph: ModelGraph
    space: ParameterSpace
    forward: ForwardSampler


class LatentForm(ABC):
    """A model as hyperparameters, Gaussian weights, and each row's slopes on some coefficients.

    Given the hyperparameters, the coefficients are an affine function of the weights.
    """

    _whitener_kind = Whitener
    noise_size: int  # the standard normals that one draw of the weights takes
    value_size: int  # roughly, the numbers in the Gaussian at one value of the hyperparameters

    @np.errstate(all="ignore")
    def __init__(self, program: Program) -> None:
        graph, predictors = _choose_weights(program.graph, self._whitener_kind)
        others = _others(program.graph, graph.parameters) or [self._stand_in()]
        graph = replace(graph, given=[parameter.value for parameter in others])
        hyper = replace(program.graph, parameters=others)
        self.space = ParameterSpace(hyper)
        self.hyper = HyperModel(hyper, self.space, ForwardSampler(hyper))
        self._whitener = whitener = self._whitener_kind(graph)
        self.size = whitener.size
        if self.space.size > MOST_HYPERPARAMETERS:
            raise Unsuitable(f"over {MOST_HYPERPARAMETERS} parameters are not Gaussian weights")
        rng = np.random.default_rng(0)
        # A vague prior's draws are too extreme to test with, so the trials stay near its median.
        self.ordinary = np.median(self._draw_prior(64, rng), 1, keepdims=True).clip(-3, 3)
        self._trials = self.space.theta(self.ordinary + rng.normal(0, 0.3, (self.space.size, 3)))
        self.links = {
            name: link_of(program, graph, outcome, predictors[name], self._trials)
            for name, outcome in graph.outcomes.items()
        }
        self.has_sites = not all(isinstance(link, NormalLink) for link in self.links.values())
        counts = [link.noises for link in self.links.values()]
        self.noises = sum(counts)
        self.first_noise = dict(zip(self.links, np.cumsum([0, *counts]).tolist(), strict=False))
        self._lay_out(program, graph, predictors)
        z, natural = self._flattened()
        theta = simplify([natural.get(value, value) for value in program.graph.theta])
        self._whole = Kernel(theta, [z, *graph.given])
        self._stated = {name: program.kernel([p]) for name, p in predictors.items()}
        self._trial_z = rng.standard_normal((3, self.size))
        self._trial_theta = self.theta(self._trial_z, self._trials)
        for name in self.links:
            self.confirm(name, program.probe, *self.design(name, program.probe, PROBE_ROWS))

    @abstractmethod
    def _lay_out(
        self, program: Program, graph: ModelGraph, predictors: dict[str, Variable]
    ) -> None: ...

    @abstractmethod
    def prior(self, hyper: Theta) -> Any:
        """Return the prior of the coefficients at some values of the hyperparameters."""

    @abstractmethod
    def design(self, outcome: str, columns: Columns, n: int) -> tuple[Array, Array]:
        """Return the rows' slopes, and indices that say which coefficients the slopes multiply.

        Both arrays have the data rows on their last axis. The first array ends with the offsets.
        """

    @abstractmethod
    def _terms(self, trial: int, slopes: Array, places: Array) -> Array:
        """Return the terms that sum to each row's predictor, with shape (terms, rows).

        They are evaluated at the trial value of θ whose position is `trial`.
        """

    def _stand_in(self) -> Parameter:
        """Return a hyperparameter that nothing reads, for a model that has none."""
        raise Unsuitable("the model has no hyperparameter")

    def _flattened(self) -> tuple[Variable, dict[Variable, Variable]]:
        return self._whitener.flattened()

    def _sds(self, hyper: Theta) -> Array:
        return np.hstack([link.sds(hyper) for link in self.links.values()])

    def _draw_prior(self, size: int, rng: np.random.Generator) -> Array:
        """Draw the hyperparameters' prior, rejecting the values that a transform rules out."""
        draws = self.hyper.forward.draw(8 * size, rng)
        points = self.space.pack(draws.theta, draws.unconstrained)
        points = points[:, np.isfinite(self.space.unpack(points)[1] + points.sum(0))]
        if not draws.genuine or points.shape[1] < size // 2:
            raise Unsuitable("the hyperparameters' prior is hard to draw from")
        return points[:, np.arange(size) % points.shape[1]]

    def theta(self, z: Array, hyper: Theta) -> Theta:
        """Return all the model's parameters, for one vector of normals or for a batch."""
        return (self._whole.one if z.ndim == 1 else self._whole.batch)([z, *hyper])

    @np.errstate(all="ignore")
    def confirm(self, outcome: str, columns: Columns, slopes: Array, places: Array) -> None:
        """Check on these rows that slopes × coefficients and the noise match the model's own."""
        n, link = slopes.shape[1], self.links[outcome]
        (stated,) = self._stated[outcome].batch(self._trial_theta, columns, n)
        agrees = not isinstance(link, NormalLink) or link.holds(self._trials, columns, n)
        for trial, own in enumerate(stated):
            terms = self._terms(trial, slopes, places)
            agrees &= bool((abs(terms.sum(0) - own) <= 1e-6 * abs(terms).sum(0) + 1e-12).all())
        if not agrees:
            raise Unsuitable(f"the hyperparameters do more than scale the weights of {outcome!r}")


class GroupedForm(LatentForm):
    """A latent Gaussian model whose normals each belong to one group or are shared by all."""

    @property
    def noise_size(self) -> int:  # type: ignore[override]
        return self.normals.padded

    @property
    def value_size(self) -> int:  # type: ignore[override]
        width = len(self.normals.own) + len(self.normals.shared) + 1
        return 4 * width * max(self.coefficients.padded, self.normals.padded)

    def _lay_out(
        self, program: Program, graph: ModelGraph, predictors: dict[str, Variable]
    ) -> None:
        whitener, given = self._whitener, [values[0] for values in self._trials]
        weights = [np.ones(parameter.shape) for parameter in graph.parameters]
        found = Coefficients(graph, list(predictors.values()), [*weights, *given], program.probe)
        (values,) = inline(lift_shapes(rebuild([found.values], whitener.natural)))
        self.column, self.coefficients, self.normals = _group(
            found, values, whitener, given, self.has_sites
        )
        if max(len(self.coefficients.shared), len(self.normals.shared)) > MOST_SHARED:
            raise Unsuitable(f"over {MOST_SHARED} weights do not belong to one group each")
        self._probes = linear.split(self.coefficients.probes(), found.leaves)
        self._predictors = {
            name: Kernel([predictor], found.leaves, graph.columns, graph.n_rows)
            for name, predictor in zip(predictors, found.predictors, strict=True)
        }
        steps = map(pt.constant, linear.split(self.normals.probes(), whitener.whitened))
        probed = vectorize_graph(values, dict(zip(whitener.whitened, steps, strict=True)))
        self._probed = Kernel([probed], graph.given)
        self._fixed: Maps | None = None
        if depends_on([probed], graph.given):
            return
        (at_probes,) = self._probed.one(given)
        if self.column:
            self._fixed = self._maps(at_probes[None])
        else:  # the normals themselves can be the coefficients, which saves two products a round
            self._probes = linear.split(at_probes, found.leaves)
            self._fixed, self.coefficients = (None, None), self.normals

    def prior(self, hyper: Theta) -> Prior:
        maps = self._fixed or self._maps(self._probed.batch(hyper)[0])
        return Prior(*maps, self._sds(hyper), hyper)

    def _maps(self, probed: Array) -> Maps:
        """Return the `shared` and `own` matrices of a `Prior`, by finite differences.

        `probed` holds the coefficients at each test vector from `Layout.probes`, with shape (values
        of the hyperparameters, test vectors, coefficients).
        """
        layout, slots = self.coefficients, len(self.normals.own)
        slopes = np.zeros((*probed.shape[:2], layout.size + 1))
        np.subtract(probed[:, :-1], probed[:, -1:], out=slopes[:, :-1, :-1])
        slopes *= 1 / linear.STEP
        slopes[:, -1, :-1] = probed[:, -1]
        own = slopes.take(layout.own, 2).swapaxes(1, 2) if self.column else None
        slopes[:, -1, -1] = 1
        shared = slopes[:, slots:].take(np.append(layout.shared, -1), 2) if self.column else slopes
        return shared.swapaxes(1, 2), own

    def design(self, outcome: str, columns: Columns, n: int) -> tuple[Array, Array]:
        """Return the rows' slopes, with shape (slopes, rows), and each row's group.

        The slopes on the group's own coefficients come first, then the slopes on the shared
        coefficients, and last the offset.
        """
        slopes = linear.probed_slopes(self._predictors[outcome], self._probes, columns, n)
        is_grouped = self.column and self.column in columns
        return slopes, columns[self.column] if is_grouped else np.zeros(n, int)  # type: ignore[index]

    def _terms(self, trial: int, slopes: Array, places: Array) -> Array:
        prior, z, layout = self.prior(self._trials).take(trial), self._trial_z[trial], self.normals
        normals = np.append(z[layout.shared], 1)
        shared = normals if prior.shared is None else prior.shared[0].dot(normals)
        terms = slopes[-len(shared) :] * shared[:, None]
        if prior.own is None:
            return terms
        maps, slots = prior.own[0], len(layout.own)
        grouped = (maps[:, :slots] * np.append(z, 0)[layout.own]).sum(1)
        grouped += normals @ maps[:, slots:]
        return np.vstack([terms, slopes[: len(grouped)] * grouped[:, places]])


def _others(graph: ModelGraph, weights: list[Parameter]) -> list[Parameter]:
    names = {parameter.name for parameter in weights}
    return [parameter for parameter in graph.parameters if parameter.name not in names]


def _choose_weights(
    graph: ModelGraph, whitener: type[Whitener]
) -> tuple[ModelGraph, dict[str, Variable]]:
    """Choose the Gaussian parameters to treat as weights, trying the largest first.

    The predictors must stay affine in all the weights together. Return the graph with the other
    parameters as `given`, and each outcome's predictor.
    """
    if graph.potentials:
        raise Unsuitable(f"the Potential {listing(graph.potentials)} changes the prior")
    discrete = [parameter.name for parameter in graph.parameters if parameter.discrete]
    if discrete:
        raise Unsuitable(f"{listing(discrete)} is discrete")
    # A parent can be a weight only once its children are.
    waiting = sorted(filter(is_gaussian, reversed(graph.parameters)), key=lambda p: -prod(p.shape))
    weights: list[Parameter] = []
    before = -1
    while len(weights) > before:
        before = len(weights)
        for parameter in _others(replace(graph, parameters=waiting), weights):
            if _stays_gaussian(graph, [*weights, parameter], whitener):
                weights.append(parameter)
    if not weights:
        raise Unsuitable("no Gaussian parameter enters each outcome through one affine predictor")
    given, predictors = _given_the_rest(graph, weights), {}
    for name, outcome in graph.outcomes.items():
        found = find_predictor([outcome.logp], outcome.params, given)
        if found is None:
            raise Unsuitable(f"{name!r} has no single affine predictor that could be found")
        predictors[name] = found
    return given, predictors


def _given_the_rest(graph: ModelGraph, weights: list[Parameter]) -> ModelGraph:
    others = _others(graph, weights)
    return replace(graph, parameters=_others(graph, others), given=[p.value for p in others])


def _stays_gaussian(graph: ModelGraph, weights: list[Parameter], whitener: type[Whitener]) -> bool:
    given = _given_the_rest(graph, weights)
    if depends_on(lift_shapes([p.logp for p in _others(graph, weights)]), given.theta):
        return False
    try:
        require_plain_priors(given)
        whitener(given)
    except Unsuitable:
        return False
    return all(
        not depends_on([outcome.logp], given.theta)
        or find_predictor([outcome.logp], outcome.params, given) is not None
        for outcome in graph.outcomes.values()
    )


def _group(
    found: Coefficients, values: Variable, whitener: Whitener, given: Theta, has_sites: bool
) -> tuple[str | None, Layout, Layout]:
    """Choose the index input to group by, so that the linear algebra is cheapest.

    Return its name, or None for no grouping, and the layouts of the coefficients and the normals.
    """
    graph = whitener.graph
    one, other = (Layout.of(np.full(n, SHARED), 1) for n in (found.size, whitener.size))
    options: list[tuple[str | None, Layout, Layout]] = [(None, one, other)]
    levels = linear.index_columns(graph)
    if levels and (has_sites or max(found.size, whitener.size) > _GROUPS_PAY_FROM):
        weights = pt.tensor(dtype="float64", shape=(found.size,))
        transposed = linear.slopes_at_zero((values * weights).sum(), whitener.whitened)
        pull_back = Kernel([transposed], [weights, *graph.given])
        for name, owners in found.owners(list(levels)).items():
            both = (owners, linear.find_owners(pull_back, owners, given))
            layouts = [Layout.of(part, levels[name]) for part in both]
            if all(0 < len(layout.own) <= _MOST_OWN for layout in layouts):
                options.append((name, layouts[0], layouts[1]))

    def work(layout: Layout) -> float:
        # A group's arithmetic is not done by BLAS, and each slot takes a few more calls.
        slots, width = len(layout.own), len(layout.own) + len(layout.shared)
        if has_sites and 0 < slots <= _SMALL_GROUP:
            return len(layout.shared) ** 3
        return len(layout.shared) ** 3 + (10 * layout.own.size * width + 150_000) * slots

    return min(options, key=lambda option: work(option[1]) + work(option[2]))
