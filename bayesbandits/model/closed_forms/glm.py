"""Recognises a GLM: Gaussian priors, and one affine predictor in a log-concave likelihood.

The weights are written as an affine function of standard normals, z.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.transforms import LogTransform
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import applys_between, walk

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.exactness import confirm, require_plain_priors
from bayesbandits.model.closed_forms.gaussian import Whitener
from bayesbandits.model.closed_forms.linearity import Kind, is_affine, kind_of
from bayesbandits.model.closed_forms.tabulated import ArmTable, tabulate
from bayesbandits.model.expressions import apply, depends_on, is_same, rebuild, scalar_op_of
from bayesbandits.model.graph import ModelGraph, Outcome
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import stabilize
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS

_LOG_CONCAVE = (
    "Bernoulli",
    "Binomial",
    "Exponential",
    "Gamma",
    "Geometric",
    "Logistic",
    "LogNormal",
    "NegBinomial",
    "Normal",
    "Poisson",
)
# In these families, a location that is not affine in the predictor breaks log-concavity for some
# outcomes.
_LOCATION_FAMILIES = ("Logistic", "LogNormal", "Normal")


@dataclass(frozen=True)
class GLMLink:
    """One outcome of a GLM, as its linear predictor and its likelihood.

    `design` maps one row to the predictor's slopes in z and its offset. `logp` maps predictors, and
    the columns named in `reads`, to each row's log likelihood.
    """

    design: Kernel
    logp: Kernel
    reads: list[str]


@dataclass(frozen=True)
class PredictorLogp:
    """An outcome's logp, as a function of its predictor and of some hyperparameters."""

    kernel: Kernel
    reads: list[int]  # the positions of those hyperparameters

    @classmethod
    def of(cls, logp: Variable, predictor: Variable, graph: ModelGraph) -> "PredictorLogp":
        stand_in = pt.dvector()
        outputs = stabilize(rebuild([logp], {predictor: stand_in}))
        reads = [i for i, value in enumerate(graph.given) if depends_on(outputs, [value])]
        leaves = [stand_in, *(graph.given[i] for i in reads)]
        return cls(Kernel(outputs, leaves, graph.columns, graph.n_rows), reads)

    def __call__(self, predictors: Array, hyper: Theta, columns: Columns) -> Array:
        """Return the log likelihood at `predictors`. Both have shape (draws, rows).

        `hyper` holds one value of the hyperparameters for each draw, or one for all the draws.
        """
        trials, n = predictors.shape
        read = [np.broadcast_to(hyper[i], (trials, *hyper[i].shape[1:])) for i in self.reads]
        return self.kernel.batch([predictors, *read], columns, n)[0]


@dataclass(frozen=True)
class GLMForm:
    """A model as z ~ Normal(0, I), with predictors offset + slopes · z.

    `reward_slopes` is the kernel from the function of that name, which tells which elements of z
    the rewards depend on.
    """

    size: int
    theta: Kernel
    links: dict[str, GLMLink]
    reward_slopes: Kernel | None
    table: ArmTable | None = None  # tabulates the only outcome's predictor, if the reward uses it
    reward: Kernel | None = None  # with a table, maps the predictor and arm inputs to the reward


def glm_form(program: Program) -> GLMForm:
    graph = program.graph
    require_plain_priors(graph)
    whitener = Whitener(graph)
    if whitener.noise:
        raise Unsuitable(f"{whitener.noise.name!r} has a {whitener.noise.family} prior")
    links, observed = {}, {}
    for name, outcome in graph.outcomes.items():
        predictor = find_predictor([outcome.logp], outcome.params, graph)
        if predictor is None:
            raise Unsuitable(f"{name!r} has no single affine predictor that could be found")
        logp = concave_logp(program, graph, outcome, predictor, ()).kernel
        links[name] = GLMLink(whitener.design(predictor), logp, list(logp.reads))
        observed[name] = predictor
    predictor = find_predictor([graph.reward], [graph.reward], graph)
    theta = whitener.theta()
    z = np.random.default_rng(0).standard_normal(whitener.size) / 4
    for name, link in links.items():
        designs = [link.design.row((), row) for row in program.probe_rows()]
        # Far in a link's tail, the model's own logp is rounding noise.
        z = z / np.max([abs(slopes @ z) / 3 for slopes, _ in designs], initial=1)
        predictors = np.array([offset.item() + slopes @ z for slopes, offset in designs])
        (claimed,) = link.logp.one([predictors], program.probe, PROBE_ROWS)
        confirm(program, graph, name, [(theta.one([z, np.float64(1)]), claimed)])
    form = GLMForm(whitener.size, theta, links, program.derive(reward_slopes))
    outcome, *others = graph.outcomes.values()
    stand_in = pt.dvector()
    if others or predictor is None or not is_same(predictor, observed[outcome.name]):
        return form
    reward = rebuild([graph.reward], {predictor: stand_in})
    if not set(graph.reads(reward)) <= program.arms.columns.keys():
        return form
    table = tabulate(program, predictor, links[outcome.name].design, form.size)
    return replace(
        form, table=table, reward=Kernel(reward, [stand_in], graph.columns, graph.n_rows)
    )


def reward_slopes(program: Program) -> Kernel | None:
    """Return a kernel that tells which elements of z the rewards of some rows depend on.

    Its first output is a vector that is nonzero at those elements. Return None if the reward has no
    single affine predictor, or if that predictor reads the noise variance.
    """
    graph = program.graph
    whitener, predictor = Whitener(graph), find_predictor([graph.reward], [graph.reward], graph)
    if predictor is None or depends_on([predictor], whitener.unit):
        return None
    # Irrational weights keep the slopes of different rows from cancelling.
    return whitener.design(predictor * pt.sqrt(pt.arange(graph.n_rows) + np.pi))


def find_predictor(
    whole: list[Variable], roots: list[Variable], graph: ModelGraph
) -> Variable | None:
    """Return the one affine subexpression of `roots` through which `whole` depends on θ.

    It must have one value for each row. Return None if there is no such expression.
    """
    found = []

    def parents(variable: Variable) -> list[Variable]:
        if not depends_on([variable], graph.theta):
            return []
        if is_affine(variable, graph.theta):
            found.append(variable)
            return []
        return variable.owner.inputs

    list(walk(roots, parents))
    if len(found) != 1 or found[0].type.broadcastable != (False,) or not graph.reads(found):
        return None
    hidden = rebuild(whole, {found[0]: found[0].type()})
    return None if depends_on(hidden, graph.theta) else found[0]


def concave_logp(
    program: Program, graph: ModelGraph, outcome: Outcome, predictor: Variable, trial: Theta
) -> PredictorLogp:
    """Return an outcome's logp as a function of its predictor, if it is smooth and concave.

    Otherwise raise `Unsuitable`. Concavity is tested numerically, with the hyperparameters at the
    values in `trial`.
    """
    unknowns = [predictor, *graph.given]
    positive = [p.value for p in program.graph.parameters if isinstance(p.transform, LogTransform)]
    if any(kind_of(param, unknowns, positive) > Kind.SMOOTH for param in outcome.params):
        raise Unsuitable(f"the likelihood of {outcome.name!r} is not known to be smooth")

    def is_concave(logp: PredictorLogp) -> bool:
        return looks_concave(lambda grid, rows: logp(grid, trial, rows), program, outcome.name)

    curved = outcome.family in _LOCATION_FAMILIES and not is_affine(outcome.params[0], [predictor])
    logp = PredictorLogp.of(outcome.logp, predictor, graph)
    tested, generic = [logp], _with_generic_link(outcome, predictor, graph)
    if generic is not outcome.logp:
        tested.append(PredictorLogp.of(generic, predictor, graph))
    if curved or not all(map(is_concave, tested)):
        raise Unsuitable(f"the likelihood of {outcome.name!r} is not known to be log-concave")
    return logp


def _with_generic_link(outcome: Outcome, predictor: Variable, graph: ModelGraph) -> Variable:
    """Return the logp, with random constants for the inputs and hyperparameters in its link.

    The link is the function from the predictor to the distribution's parameters. Without the
    constants, a floor on a probability would go unnoticed if it happened to be zero in the test
    rows or at the test values of the hyperparameters.
    """
    link = set(applys_between([predictor], outcome.params))
    varying, rng = [*graph.columns.values(), *graph.given], np.random.default_rng(0)
    numbers: dict[Variable, float] = {}

    def generic(operand: Variable, copy: Variable) -> Variable:
        if depends_on([operand], [predictor]) or not depends_on([operand], varying):
            return copy
        first = next((other for other in numbers if is_same(other, operand)), operand)
        number = numbers.setdefault(first, rng.uniform(0.2, 0.4))
        return pt.constant(np.full((1,) * operand.ndim, number))

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        output = node.outputs[0]
        op = scalar_op_of(output)
        is_arithmetic = op is not None and not isinstance(op, ps.Switch | ps.Second)
        in_link = node in link and depends_on([output], [predictor])
        if not (is_arithmetic and in_link and output.dtype == "float64"):
            return None
        return apply(node, list(map(generic, node.inputs, inputs)))

    return rebuild([outcome.logp], {predictor: predictor}, visit)[0]


@np.errstate(all="ignore")
def looks_concave(link: Callable[[Array, Columns], Array], program: Program, outcome: str) -> bool:
    """Tell whether a log likelihood is concave in its predictor, on grids of several scales.

    `link` maps predictors and columns to the log likelihood. The answer is False for a family that
    is not listed as log-concave.
    """
    family, held = program.likelihoods[outcome].family, program.probe[outcome]
    if family not in _LOG_CONCAVE:
        return False
    grid = np.linspace(-5, 5, 41)[:, None].repeat(PROBE_ROWS, 1)
    for scale, values in product((1, 30, 1000), (held, 0 * held, 0 * held + 1)):
        logp = link(scale * grid, {**program.probe, outcome: values})
        if scale == 1 and not np.isfinite(logp[:, np.isfinite(logp).any(0)]).all():
            return False
        if family in ("Bernoulli", "Binomial"):
            logp = np.where(logp > -15, logp, np.nan)  # a probit's far tail is rounding noise
        if (np.diff(logp, 2, 0) > 1e-7 * (1 + np.abs(logp[1:-1]))).any():
            return False
    return True
