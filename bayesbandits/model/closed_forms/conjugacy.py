"""Recognises conjugate models, in which each row updates one element, or *cell*, of a prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy import stats
from scipy.special import gammaln, xlogy

from bayesbandits.data.types import Array, Row, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.exactness import (
    confirm,
    fixed_params,
    probe_draws,
    require_plain_priors,
)
from bayesbandits.model.closed_forms.linearity import SELECTING_OPS, degree
from bayesbandits.model.closed_forms.states import continuous_part, list_states
from bayesbandits.model.expressions import (
    apply,
    depends_on,
    lift_shapes,
    op_of,
    rebuild,
    scalar_op_of,
    without_checks,
)
from bayesbandits.model.graph import ModelGraph, Outcome, Parameter
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS

# Each likelihood's conjugate prior, and which of its parameters that prior is on.
_PAIRS = {
    "Bernoulli": ("Beta", 0),
    "Binomial": ("Beta", 1),
    "Poisson": ("Gamma", 0),
    "Exponential": ("Gamma", 0),
    "Normal": ("Normal", 0),
    "Categorical": ("Dirichlet", 0),
    "Multinomial": ("Dirichlet", 1),
}


@dataclass(frozen=True)
class ConjugateLink:
    """How an outcome's likelihood depends on the parameter that has its conjugate prior.

    `locate` computes each row's cell, and also its number of trials, exposure or noise sd.
    """

    family: str
    parameter: int
    locate: Kernel
    key_of: Callable[[Row], Any]  # a hashable key of the values in a row that `locate` reads


@dataclass(frozen=True)
class ConjugateForm:
    priors: list[tuple[str, list[Array]]]  # each parameter's family and its parameters, by cell
    shapes: list[tuple[int, ...]]
    links: dict[str, ConjugateLink]


def conjugate_form(program: Program) -> ConjugateForm:
    return _form(program, program.graph, ())


def conjugate_form_given_states(program: Program) -> ConjugateForm:
    return _form(program, continuous_part(program.graph), program.derive(list_states)[0])


def quantity_cells(program: Program, name: str | None) -> tuple[int, Kernel] | None:
    """For a quantity like p[arm], return p's position in θ and a kernel of each row's cell.

    Return None if the quantity is not simply one element of a parameter in each row. Also return
    None if the parameter is a Dirichlet. A `name` of None means the reward.
    """
    try:
        picked = _Selection(program.quantities((name,)).outputs[0], program.graph, "the reward")
    except Unsuitable:
        return None
    simplex = program.graph.parameters[picked.parameter].family == "Dirichlet"
    cells = without_checks(lift_shapes([picked.cells]))
    return None if picked.scaled or simplex else (picked.parameter, program.kernel(cells))


def _form(program: Program, graph: ModelGraph, states: Theta) -> ConjugateForm:
    require_plain_priors(graph)
    priors = [_prior(parameter, graph, states) for parameter in graph.parameters]
    links = {
        name: _link(outcome, program, graph, priors) for name, outcome in graph.outcomes.items()
    }
    for name, link in links.items():
        draws = probe_draws(program, graph)
        claims = [([*theta, *given], _logp(link, theta, program, name)) for theta, given in draws]
        confirm(program, graph, name, claims)
    return ConjugateForm(priors, [parameter.shape for parameter in graph.parameters], links)


@np.errstate(all="ignore")
def _logp(link: ConjugateLink, theta: Theta, program: Program, outcome: str) -> Array:
    """Return the test rows' log likelihood under the conjugate form, to compare with PyMC's."""
    cell, known = link.locate.one((), program.probe, PROBE_ROWS)
    y, values = program.probe[outcome], theta[link.parameter]
    if _PAIRS[link.family][0] == "Dirichlet":
        p = values.reshape(-1, values.shape[-1])[cell]
        counts = y if y.ndim == 2 else y[:, None] == np.arange(p.shape[-1])
        return gammaln(known + 1) + (xlogy(counts, p) - gammaln(counts + 1)).sum(-1)
    value = values.ravel()[cell]
    match link.family:
        case "Poisson":
            return stats.poisson.logpmf(y, value * known)
        case "Exponential":
            return stats.expon.logpdf(y, scale=1 / (value * known))
        case "Normal":
            return stats.norm.logpdf(y, value, known)
    return stats.binom.logpmf(y, known, value)


def _prior(parameter: Parameter, graph: ModelGraph, states: Theta) -> tuple[str, list[Array]]:
    family = parameter.family
    if family not in ("Beta", "Gamma", "Normal", "Dirichlet", "Uniform", "Exponential"):
        raise Unsuitable(f"{parameter.name!r} has a {family} prior")
    params = [values.ravel() for values in fixed_params(parameter, graph, states)]
    ones = np.ones_like(params[0])
    if family == "Uniform":
        if (params[0] != 0).any() or (params[1] != 1).any():
            raise Unsuitable(f"{parameter.name!r} is uniform, but not on (0, 1)")
        return "Beta", [ones, ones]
    if family == "Exponential":
        return "Gamma", [ones, params[0]]
    if family == "Dirichlet":
        return family, [params[0].reshape(-1, parameter.shape[-1])]
    return family, params


def _link(
    outcome: Outcome, program: Program, graph: ModelGraph, priors: list[tuple[str, list[Array]]]
) -> ConjugateLink:
    name = outcome.name
    if outcome.family not in _PAIRS:
        raise Unsuitable(f"{name!r} has a {outcome.family} likelihood")
    prior_family, position = _PAIRS[outcome.family]
    learned = outcome.params[position]
    known = outcome.params[:position] + outcome.params[position + 1 :]
    if depends_on(outcome.params, graph.given):
        raise Unsuitable(f"{name!r} reads a discrete parameter directly")
    if depends_on(known, graph.theta):
        raise Unsuitable(f"{name!r} has more than one unknown parameter")
    if name in graph.reads(outcome.params):
        raise Unsuitable(f"the parameters of {name!r} read its own value")
    if graph.columns[name].ndim != 1 + (outcome.family == "Multinomial"):
        raise Unsuitable(f"{name!r} has several values in each row")
    picked = _Selection(learned, graph, name)
    parameter = graph.parameters[picked.parameter]
    if priors[picked.parameter][0] != prior_family:
        raise Unsuitable(f"{parameter.family} is not conjugate to {outcome.family}")
    power = -1 if outcome.family == "Exponential" else 1  # PyMC holds its scale, not its rate
    if degree(learned, parameter.value) != power or (picked.scaled and prior_family != "Gamma"):
        raise Unsuitable(f"{name!r} rescales {parameter.name!r}")
    cells = picked.cells
    if prior_family == "Dirichlet":
        cells = _whole_simplex(cells, program, parameter)
    if prior_family == "Gamma":
        ones = pt.constant(np.ones(parameter.shape))
        known = [rebuild([learned], {parameter.value: ones})[0] ** power]
    known = known or [pt.constant(1.0)]
    outputs = [pt.broadcast_to(v, (graph.n_rows,)) for v in (cells, known[0].astype("float64"))]
    outputs = without_checks(lift_shapes(outputs))
    reads = graph.reads(outputs)
    scalars = reads and not any(graph.fields[read].shape for read in reads)
    key_of = itemgetter(*reads) if scalars else partial(_bytes_of, reads)
    return ConjugateLink(outcome.family, picked.parameter, program.kernel(outputs), key_of)


def _bytes_of(names: list[str], row: Row) -> tuple[bytes, ...]:
    return tuple(np.asarray(row[name]).tobytes() for name in names)


def _whole_simplex(cells: Variable, program: Program, parameter: Parameter) -> Variable:
    """Return the index of the Dirichlet vector that each row reads.

    Raise `Unsuitable` unless each row reads all of that vector's categories, in order.
    """
    width = parameter.shape[-1]
    (found,) = program.kernel([cells]).one((), program.probe, PROBE_ROWS)
    expected = found[..., :1] // width * width + np.arange(width)
    if found.shape != expected.shape or (found != expected).any() or _indexes_last_axis(cells):
        raise Unsuitable(f"the categories of {parameter.name!r} are picked or reordered")
    return cells[..., 0] // width


def _indexes_last_axis(cells: Variable) -> bool:
    while isinstance(op_of(cells), SELECTING_OPS):
        op = op_of(cells)
        cells = cells.owner.inputs[0]
        if isinstance(op, AdvancedSubtensor) and op.idx_list[cells.ndim - 1 :] not in (
            (),
            (slice(None),),
        ):
            return True
    return False


class _Selection:
    """Finds the one element of one parameter that each row reads, perhaps with a known factor."""

    def __init__(self, expression: Variable, graph: ModelGraph, outcome: str) -> None:
        self.scaled = False
        self._graph, self._outcome = graph, outcome
        self.cells = self._follow(expression)

    def _follow(self, variable: Variable) -> Variable:
        theta = self._graph.theta
        if variable in theta:
            self.parameter = theta.index(variable)
            shape = variable.type.shape
            return pt.constant(np.arange(prod(shape)).reshape(shape))
        inputs = variable.owner.inputs if variable.owner else []
        unknown = [i for i, operand in enumerate(inputs) if depends_on([operand], theta)]
        scalar_op = scalar_op_of(variable)
        if unknown == [0] and isinstance(op_of(variable), SELECTING_OPS):
            return apply(variable.owner, [self._follow(inputs[0]), *inputs[1:]])[0]
        if len(unknown) == 1 and isinstance(scalar_op, ps.Mul | ps.TrueDiv | ps.Reciprocal):
            self.scaled = True
            return pt.broadcast_to(self._follow(inputs[unknown[0]]), variable.shape)
        raise Unsuitable(f"{self._outcome!r} does not read one element of one parameter per row")
