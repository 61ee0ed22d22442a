"""The mean of an outcome, which is the default reward."""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean as closed_form_mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.subtensor import Subtensor

from bayesbandits.model.expressions import family_of, op_of, params_of, scalar_op_of, unwrap
from bayesbandits.model.kernels.numpy_backend import evaluate

_LONGEST_SUM = 1000
_COUNTS = ("Poisson", "NegBinomial", "Binomial", "BetaBinomial", "Geometric")


class NoMean(Exception):
    """An outcome's mean is undefined, meaningless or out of reach."""


def mean_of(rv: Variable) -> Variable:
    """Express the mean of a random variable by its distribution's parameters."""
    family, op = family_of(rv), rv.owner.op
    try:
        if family in ("Normal", "Bernoulli", "Poisson"):
            return _spread(params_of(rv)[0], rv)
        if family == "StudentT":
            # The centre of symmetry: a learned nu may stray below 1, where the mean is undefined.
            return _spread(params_of(rv)[1], rv)
        if family == "Categorical":
            return _spread(_ordinal_mean(params_of(rv)[0]), rv)
        if family == "Hurdle":
            _, weights, _, positive = rv.owner.inputs
            return weights[..., 1] * mean_of(positive)
        if family == "Censored":
            inner, lower, upper = rv.owner.inputs
            return _bounded_mean(inner, lower, upper, censored=True)
        if family == "TruncatedNormal":
            mu, sigma, lower, upper = params_of(rv)
            return _spread(_truncated_normal(mu, sigma, lower, upper)[1], rv)
        if family == "Truncated":
            *base, lower, upper = rv.owner.inputs
            inner = op.base_rv_op.make_node(*base).default_output()
            return _bounded_mean(inner, lower, upper, censored=False)
        if family == "Mixture" and rv.owner.op.ndim_supp == 0:
            _, weights, *parts = rv.owner.inputs
            means = [mean_of(part) for part in parts]
            stacked = pt.stack(means, axis=-1) if len(parts) > 1 else means[0]
            return (weights * stacked).sum(-1)
        return closed_form_mean(rv)
    except UndefinedMomentException:
        raise NoMean(f"a {family} variable has no mean") from None
    except NotImplementedError:
        raise NoMean(f"the mean of this {family} variable has no known form") from None


def _spread(value: Variable, rv: Variable) -> Variable:
    """Give a value the shape of the variable, as when its mean is the same in every row."""
    same = value.type.broadcastable == rv.type.broadcastable
    return value if same else pt.broadcast_to(value, rv.shape)


def _ordinal_mean(p: Variable) -> Variable:
    """Average the category number, where the chances are differences of a cumulative curve."""
    # PyMC's ordered distributions leave no mark on their Categorical except this shape of graph.
    built = unwrap(p)
    operands = built.owner.inputs if built.owner else []
    logistic = isinstance(scalar_op_of(built), ps.Sub) and all(
        isinstance(op_of(v), Subtensor) and isinstance(op_of(v.owner.inputs[0]), Join)
        for v in operands
    )
    probit = (
        isinstance(scalar_op_of(built), ps.Exp)
        and isinstance(op_of(operands[0]), Join)
        and any(isinstance(scalar_op_of(v), ps.Erfcx) for v in ancestors(operands))
    )
    if not (logistic or probit):
        raise NoMean("its categories have no order")
    return (p * pt.arange(p.shape[-1])).sum(-1)


def _truncated_normal(
    mu: Variable, sigma: Variable, lower: Variable, upper: Variable
) -> tuple[Variable, Variable]:
    """Return the mass of a normal between two bounds, and its mean there."""
    a, b = (lower - mu) / sigma, (upper - mu) / sigma
    # Mirror into the left tail, where the log-cdf keeps its precision.
    mirror = a > -b
    a, b = pt.switch(mirror, -b, a), pt.switch(mirror, -a, b)
    unit = pm.Normal.dist()
    log_mass = pm.logcdf(unit, b) + pt.log1mexp(pm.logcdf(unit, a) - pm.logcdf(unit, b))
    shift = pt.exp(pm.logp(unit, a) - log_mass) - pt.exp(pm.logp(unit, b) - log_mass)
    return pt.exp(log_mass), mu + sigma * pt.switch(mirror, -shift, shift)


def _bounded_mean(base: Variable, lower: Variable, upper: Variable, censored: bool) -> Variable:
    if not base.dtype.startswith("float"):
        return _bounded_count_mean(base, lower, upper, censored)
    below, not_above = pt.exp(pm.logcdf(base, lower)), pt.exp(pm.logcdf(base, upper))
    below = pt.switch(pt.isinf(lower), 0.0, below)
    not_above = pt.switch(pt.isinf(upper), 1.0, not_above)
    if family_of(base) == "Normal":
        mu, sigma = params_of(base)
        mass, inside = _truncated_normal(mu, sigma, lower, upper)
    else:
        mass, inside = not_above - below, _quantile_average(base, below, not_above)
        inside = pt.clip(inside, lower, upper)
    if not censored:
        return inside
    at_lower = pt.switch(below > 0, below * lower, 0.0)
    at_upper = pt.switch(not_above < 1, (1 - not_above) * upper, 0.0)
    return at_lower + pt.switch(mass > 0, mass * inside, 0.0) + at_upper


def _quantile_average(base: Variable, start: Variable, stop: Variable) -> Variable:
    """Integrate the quantile function by the tanh-sinh rule, which tolerates infinite ends."""
    steps = np.linspace(-2.8, 2.8, 41)
    angle = np.pi / 2 * np.sinh(steps)
    nodes, weights = (1 + np.tanh(angle)) / 2, np.cosh(steps) / np.cosh(angle) ** 2
    levels = start + (stop - start) * pt.shape_padright(nodes, base.ndim)
    quantiles = pm.icdf(base, pt.clip(levels, 1e-300, 1 - 2.0**-53))
    return (quantiles * pt.shape_padright(weights / weights.sum(), base.ndim)).sum(0)


def _bounded_count_mean(
    base: Variable, lower: Variable, upper: Variable, censored: bool
) -> Variable:
    """Sum over the counts up to the last finite bound."""
    bounds = []
    for bound in (lower, upper):
        fixed = all(v.owner or isinstance(v, Constant) for v in ancestors([bound]))
        if not fixed or evaluate(bound).size != 1:
            raise NoMean("its bounds are not fixed numbers")
        bounds.append(float(evaluate(bound).item()))
    low, high = max(bounds[0], 0.0), bounds[1]
    last = high if np.isfinite(high) else low
    if last > _LONGEST_SUM or family_of(base) not in _COUNTS:
        raise NoMean("its mean is a sum over too many values")
    counts = pt.shape_padright(np.arange(int(last) + 1), base.ndim)
    chances = pt.exp(pm.logp(base, counts))
    kept = pt.switch(counts >= low, chances, 0.0)
    mass, total = kept.sum(0), (kept * counts).sum(0)
    beyond = 1 - chances.sum(0)
    if np.isinf(high):
        mass, total = mass + beyond, total + mean_of(base) - (chances * counts).sum(0)
    if not censored:
        return pt.clip(total / pt.maximum(mass, 1e-300), low, high)
    return total + low * (chances - kept).sum(0) + (high * beyond if np.isfinite(high) else 0.0)
