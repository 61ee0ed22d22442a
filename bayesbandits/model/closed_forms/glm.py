"""Recognises a GLM: Gaussian priors, and one affine predictor in a log-concave likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.exactness import confirm, require_plain_priors
from bayesbandits.model.closed_forms.gaussian import Whitener
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.closed_forms.tabulated import ArmTable, tabulate
from bayesbandits.model.expressions import depends_on, is_same, rebuild
from bayesbandits.model.graph import ModelGraph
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


@dataclass(frozen=True)
class GLMLink:
    """`design` maps one row to (slopes, offset). `logp` maps predictors and `reads` to a logp."""

    design: Kernel
    logp: Kernel
    reads: list[str]

    def at(self, predictors: Array, columns: Columns) -> Array:
        return self.logp.batch([predictors], columns, predictors.shape[1])[0]


@dataclass(frozen=True)
class GLMForm:
    """A model as z ~ Normal(0, I), with predictors offset + slopes · z.

    `reward_slopes`, where the reward too has one predictor, is nonzero for the z that some rows'
    rewards read.
    """

    size: int
    theta: Kernel
    links: dict[str, GLMLink]
    reward_slopes: Kernel | None
    table: ArmTable | None = None  # of the lone outcome's predictor, if the reward reads only it
    reward: Kernel | None = None  # with a table, from the predictor and the arm inputs


def glm_form(program: Program) -> GLMForm:
    graph = program.graph
    require_plain_priors(graph)
    whitener = Whitener(graph)
    if whitener.noise:
        raise Unsuitable(f"{whitener.noise.name!r} has a {whitener.noise.family} prior")
    links = {}
    for name, outcome in graph.outcomes.items():
        predictor, stand_in = find_predictor([outcome.logp], outcome.params, graph), pt.dvector()
        if predictor is None:
            raise Unsuitable(f"{name!r} has no single affine predictor that could be found")
        logp = stabilize(rebuild([outcome.logp], {predictor: stand_in}))
        kernel = Kernel(logp, [stand_in], graph.columns, graph.n_rows)
        links[name] = GLMLink(whitener.design(predictor), kernel, graph.reads(logp))
    reward_slopes = None
    if (predictor := find_predictor([graph.reward], [graph.reward], graph)) is not None:
        # Unrelated weights for the rows keep their slopes from cancelling.
        reward_slopes = whitener.design(predictor * pt.sqrt(pt.arange(graph.n_rows) + np.pi))
    theta = whitener.theta()
    z = np.random.default_rng(0).standard_normal(whitener.size) / 4
    for name, link in links.items():
        designs = [link.design.row((), row) for row in program.probe_rows()]
        # Far in a link's tail, the model's own logp is rounding noise.
        z = z / np.max([abs(slopes @ z) / 3 for slopes, _ in designs], initial=1)
        predictors = np.array([offset.item() + slopes @ z for slopes, offset in designs])
        (claimed,) = link.logp.one([predictors], program.probe, PROBE_ROWS)
        confirm(program, graph, name, [(theta.one([z, np.float64(1)]), claimed)])
        if not looks_concave(link.at, program, name):
            raise Unsuitable(f"the likelihood of {name!r} is not known to be log-concave")
    form = GLMForm(whitener.size, theta, links, reward_slopes)
    (outcome, *others), stand_in = graph.outcomes.values(), pt.dvector()
    observed = find_predictor([outcome.logp], outcome.params, graph)
    if others or predictor is None or observed is None or not is_same(predictor, observed):
        return form
    reward = rebuild([graph.reward], {predictor: stand_in})
    if not set(graph.reads(reward)) <= program.arms.columns.keys():
        return form
    table = tabulate(program, predictor, links[outcome.name].design, form.size)
    return replace(
        form, table=table, reward=Kernel(reward, [stand_in], graph.columns, graph.n_rows)
    )


def find_predictor(
    whole: list[Variable], roots: list[Variable], graph: ModelGraph
) -> Variable | None:
    """Find the one affine expression under `roots` through which `whole` reads θ."""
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


@np.errstate(all="ignore")
def looks_concave(link: Callable[[Array, Columns], Array], program: Program, outcome: str) -> bool:
    """Test the link function, on several scales, for a family that is log-concave itself."""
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
