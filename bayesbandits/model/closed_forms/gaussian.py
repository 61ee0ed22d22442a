"""Recognises linear-Gaussian models, and writes them in standard normal coordinates."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from scipy import stats

from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.coefficients import STEP
from bayesbandits.model.closed_forms.exactness import (
    confirm,
    fixed_params,
    probe_draws,
    require_plain_priors,
)
from bayesbandits.model.closed_forms.linearity import degree, is_affine
from bayesbandits.model.closed_forms.states import continuous_part
from bayesbandits.model.closed_forms.tabulated import ArmTable, tabulate
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    Substitution,
    depends_on,
    family_of,
    inline,
    is_same,
    lift_shapes,
    op_of,
    rebuild,
    without_checks,
)
from bayesbandits.model.graph import ModelGraph, Outcome, Parameter
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify
from bayesbandits.model.program import Program

_NORMALS = ("Normal", "MvNormal", "ZeroSumNormal")
# These families are Gaussian if their initial and innovation distributions are.
_FIELDS = ("RandomWalk", "AutoRegressive", "CAR", "MatrixNormal", "KroneckerNormal")
_LARGEST_FIELD = 2000
_LEAST_PIVOT = 1e-14  # as a share of its diagonal entry, which leaves it two digits


@dataclass(frozen=True)
class GaussianForm:
    """A model as z ~ Normal(0, v I) and outcome ~ Normal(offset + slopes · z, v sd²).

    `theta` maps (z, v) to θ. Each of `designs` maps one row to its (slopes, offset, sd).
    `variance` is the inverse-gamma prior (shape, scale) of v, or None where v is 1.
    The kernels also take the values of any discrete parameters.
    """

    size: int
    variance: tuple[float, float] | None
    theta: Kernel
    designs: dict[str, Kernel]
    reward: Kernel | None  # a row's slopes and offset, if the reward is affine
    shared_covariance: bool  # whether the slopes and sds ignore the discrete parameters
    table: ArmTable | None = None  # tabulates the only outcome's mean, if that is the reward
    noises: tuple[float, ...] = ()  # with a table, each arm's noise variance


def gaussian_form(program: Program) -> GaussianForm:
    return _form(program, program.graph)


def gaussian_form_given_states(program: Program) -> GaussianForm:
    return _form(program, continuous_part(program.graph))


def _form(program: Program, graph: ModelGraph) -> GaussianForm:
    require_plain_priors(graph)
    for outcome in graph.outcomes.values():
        if outcome.family != "Normal":
            raise Unsuitable(f"{outcome.name!r} has a {outcome.family} likelihood")
    whitener = Whitener(graph)
    designs = {name: whitener.normal_design(outcome) for name, outcome in graph.outcomes.items()}
    spreads = [part for d in designs.values() for part in (d.outputs[0], d.outputs[2])]
    shared = not depends_on(spreads, graph.given)
    affine = not graph.given and not depends_on([graph.reward], whitener.unit)
    affine = affine and is_affine(graph.reward, graph.theta)
    reward = whitener.design(graph.reward) if affine else None
    form = GaussianForm(
        whitener.size, whitener.variance(), whitener.theta(), designs, reward, shared
    )
    _confirm(form, program, graph)
    return form if graph.given else _with_table(form, program)


def _with_table(form: GaussianForm, program: Program) -> GaussianForm:
    graph, arms = program.graph, program.arms
    outcome, *others = graph.outcomes.values()
    mean, sd = outcome.params
    design = form.designs[outcome.name]
    if others or not set(graph.reads(lift_shapes([sd]))) <= arms.columns.keys():
        return form
    if graph.reward_name is not None and not is_same(graph.reward, mean):
        return form
    table = tabulate(program, mean, design, form.size)
    if table is None:
        return form
    context = program.probe_rows()[0]
    rows = ({n: c[arm : arm + 1] for n, c in arms.columns.items()} for arm in range(len(arms)))
    sds = [design.row((), {**context, **row})[2].item() for row in rows]
    if not all(0 < sd < 1e100 and sd * sd > 0 for sd in sds):
        return form
    return replace(form, table=table, noises=tuple(sd * sd for sd in sds))


@np.errstate(all="ignore")
def _confirm(form: GaussianForm, program: Program, graph: ModelGraph) -> None:
    rng = np.random.default_rng(0)
    for name, design in form.designs.items():
        claims = []
        for _, given in probe_draws(program, graph):
            designs = [design.row(given, row) for row in program.probe_rows()]
            slopes, offsets, sds = (np.stack(part) for part in zip(*designs, strict=True))
            z = rng.standard_normal(form.size)
            v = np.float64(rng.uniform(0.3, 3) if form.variance else 1)
            means = offsets.ravel() + slopes @ z
            logp = stats.norm.logpdf(program.probe[name], means, sds.ravel() * np.sqrt(v))
            claims.append(([*form.theta.one([z, v, *given]), *given], logp))
        confirm(program, graph, name, claims)


def is_gaussian(parameter: Parameter) -> bool:
    if parameter.family not in _FIELDS:
        return parameter.family in _NORMALS
    parts = [v for v in ancestors(parameter.dist.owner.inputs) if isinstance(op_of(v), RANDOM_OPS)]
    return all(family_of(part) in ("Normal", "MvNormal") for part in parts)


def _dense_dot(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Replace a sparse matrix product by a dense one, or return None for any other node.

    PyTensor cannot batch a sparse product, as in a CAR prior with a sparse W.
    """
    kind = type(node.op)  # known by name, as pytensor.sparse is slow to import
    if kind.__name__ != "Dot" or not kind.__module__.startswith("pytensor.sparse"):
        return None
    return [pt.dot(*(v.toarray() if hasattr(v, "toarray") else v for v in inputs))]


class Whitener:
    """Writes the Gaussian parameters as an affine function of standard normal ones."""

    def __init__(self, graph: ModelGraph) -> None:
        self.graph = graph
        self.gaussians = [p for p in graph.parameters if is_gaussian(p)]
        self.weights = [parameter.value for parameter in self.gaussians]
        others = [p for p in graph.parameters if not is_gaussian(p)]
        for position, other in enumerate(others):
            if position or other.shape or other.family not in ("InvGamma", "Gamma"):
                raise Unsuitable(f"{other.name!r} has a {other.family} prior")
        if not self.gaussians:
            raise Unsuitable("no parameter has a Normal prior")
        self.noise = others[0] if others else None
        # A Gamma precision is the reciprocal of an inverse-gamma variance.
        self.noise_power = -1 if self.noise and self.noise.family == "Gamma" else 1
        self.unit = {self.noise.value: pt.constant(1.0, dtype="float64")} if self.noise else {}
        self.whitened = [pt.tensor(dtype="float64", shape=p.shape) for p in self.gaussians]
        self.size = sum(prod(parameter.shape) for parameter in self.gaussians)
        self.natural: dict[Variable, Variable] = {}
        for parameter, z in zip(self.gaussians, self.whitened, strict=True):
            self.natural[parameter.value] = Substitution(self.natural)(self._colour(parameter, z))

    def _mean(self, expression: Variable, name: str) -> Variable:
        if depends_on([expression], self.unit) or not is_affine(expression, self.weights):
            raise Unsuitable(f"the mean of {name!r} is not affine in the parameters")
        return expression

    def _spread(self, expression: Variable, name: str, power: float = 0.5) -> Variable:
        """Return a scale with the common variance v of the priors and the noise set to 1.

        Raise `Unsuitable` unless the scale reads no weight, and is proportional to v ** `power`.
        The power is 0.5 for an sd, and 1 for a covariance.
        """
        if depends_on([expression], self.weights):
            raise Unsuitable(f"the scale of {name!r} is learned")
        if self.noise and degree(expression, self.noise.value) != power * self.noise_power:
            raise Unsuitable(
                f"{self.noise.name!r} is not a variance whose root scales the sd of {name!r}"
            )
        return rebuild([expression], self.unit)[0]

    def _colour(self, parameter: Parameter, z: Variable) -> Variable:
        """Write a parameter as a function of standard normals `z`: the inverse of whitening."""
        if parameter.family in _FIELDS:
            return self._colour_field(parameter, z)
        name, params = parameter.name, without_checks(lift_shapes(parameter.params))
        if parameter.family == "ZeroSumNormal":
            for axis in range(-parameter.dist.owner.op.ndim_supp, 0):
                z = z - z.mean(axis, keepdims=True)
            return pt.shape_padright(self._spread(params[0], name), z.ndim - params[0].ndim) * z
        mean = self._mean(params[0], name)
        if parameter.family == "MvNormal":
            root = pt.linalg.cholesky(self._spread(params[1], name, power=1).astype("float64"))
            return mean + (root @ z[..., None])[..., 0]
        return mean + self._spread(params[1], name) * z

    def _colour_field(self, parameter: Parameter, z: Variable) -> Variable:
        """Write a Gaussian field, such as a random walk or CAR, as a function of standard normals.

        Its precision and mean are computed from the gradient of its prior's logp.
        """
        if prod(parameter.shape) > _LARGEST_FIELD:
            raise Unsuitable(f"{parameter.name!r} has over {_LARGEST_FIELD:,} elements")
        (logp,) = without_checks(lift_shapes(rebuild(inline([parameter.logp]), visit=_dense_dot)))
        others = [value for value in self.graph.theta if value is not parameter.value]
        if self.noise or depends_on([logp], others):
            raise Unsuitable(f"the prior of {parameter.name!r} depends on another parameter")
        size = prod(parameter.shape)
        steps = STEP * np.eye(size + 1, size).reshape(-1, *parameter.shape)
        (slope,) = simplify(lift_shapes([grad(logp.sum(), parameter.value)]))
        slopes = vectorize_graph(slope, {parameter.value: pt.constant(steps)}).reshape((-1, size))
        precision = (slopes[-1] - slopes[:-1]) / STEP
        lower = pt.linalg.cholesky(precision)
        if not depends_on([precision], self.graph.given):
            # With a very vague initial value and very small innovations, rounding in the precision
            # loses the initial value's prior.
            (kept,) = Kernel([pt.diag(lower) ** 2 / pt.diag(precision)], []).one(())
            if not (kept > _LEAST_PIVOT).all():
                raise Unsuitable(f"the scales in the prior of {parameter.name!r} are too far apart")
        inverse = pt.linalg.solve_triangular(lower, pt.eye(size), lower=True, b_ndim=2)
        return ((inverse @ slopes[-1] + z.ravel()) @ inverse).reshape(parameter.shape)

    def normal_design(self, outcome: Outcome) -> Kernel:
        graph, name = self.graph, outcome.name
        if graph.columns[name].ndim != 1:
            raise Unsuitable(f"{name!r} has several values in each row")
        if name in graph.reads(outcome.params):
            raise Unsuitable(f"the parameters of {name!r} read its own value")
        return self.design(
            self._mean(outcome.params[0], name), self._spread(outcome.params[1], name)
        )

    def design(self, affine: Variable, *others: Variable) -> Kernel:
        """Return a kernel that linearises `affine` in the standard normals z.

        Its outputs are the gradient in z summed over the rows, each row's value at z = 0, and then
        the `others`.
        """
        (affine,) = inline(rebuild([affine], self.natural))
        slopes = grad(affine.sum(), self.whitened, disconnected_inputs="ignore")
        outputs = [pt.concatenate([slope.ravel() for slope in slopes]), affine, *others]
        origin = {z: pt.constant(np.zeros(z.type.shape)) for z in self.whitened}
        outputs = simplify(rebuild(simplify(lift_shapes(outputs)), origin))
        return Kernel(outputs, self.graph.given, self.graph.columns, self.graph.n_rows)

    def variance(self) -> tuple[float, float] | None:
        if self.noise is None:
            return None
        shape, scale = map(float, fixed_params(self.noise, self.graph))
        return shape, scale**self.noise_power

    def flattened(self) -> tuple[Variable, dict[Variable, Variable]]:
        """Return one vector of all the standard normals, and each weight as a function of it."""
        flat, pieces, start = pt.tensor(dtype="float64", shape=(self.size,)), {}, 0
        for z in self.whitened:
            stop = start + prod(z.type.shape)
            piece = flat[start:stop].reshape(z.type.shape) if z.ndim else flat[start]
            pieces[z] = piece
            start = stop
        weights = rebuild(list(self.natural.values()), pieces)
        return flat, dict(zip(self.natural, weights, strict=True))

    def theta(self) -> Kernel:
        flat, natural = self.flattened()
        v = pt.dscalar()
        if self.noise:
            natural[self.noise.value] = v**self.noise_power
        theta = [natural[value] for value in self.graph.theta]
        return Kernel(simplify(theta), [flat, v, *self.graph.given])
