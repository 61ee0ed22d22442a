"""The mean of an outcome, which is the default reward."""

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean as closed_form_mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.subtensor import Subtensor

from bayesbandits.data.types import Array
from bayesbandits.model.expressions import (
    family_of,
    is_constant,
    lift_shapes,
    op_of,
    params_of,
    scalar_op_of,
    untruncated,
    unwrap,
)
from bayesbandits.model.kernels.oracle import evaluate

_LONGEST_SUM = 1000
_COUNTS = ("Poisson", "NegBinomial", "Binomial", "BetaBinomial", "Geometric")
# Where a tail falls as a power of x, the position of that power among the parameters.
_TAIL_POWERS = {"StudentT": [0], "HalfStudentT": [0], "InvGamma": [0], "SkewStudentT": [0, 1]}
# The rule below leaves out the last 1e-11 of a tail, which at this power is 0.03% of the mean.
_HEAVIEST_TAIL = 1.5


class NoMean(Exception):
    """Raised when an outcome's mean does not exist, has no meaning, or cannot be computed."""


def mean_of(rv: Variable) -> Variable:
    """Express the mean of a random variable by its distribution's parameters."""
    family = family_of(rv)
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
            lower, upper = rv.owner.inputs[-2:]
            return _bounded_mean(untruncated(rv), lower, upper, censored=False)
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
    """Broadcast a value to the shape of `rv`, as when its mean is the same in every row."""
    same = value.type.broadcastable == rv.type.broadcastable
    return value if same else pt.broadcast_to(value, rv.shape)


def _ordinal_mean(p: Variable) -> Variable:
    """Return the mean category of an ordered logit or probit, whose probabilities are `p`.

    Raise `NoMean` for any other Categorical.
    """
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
    log_mass, unit = _log_normal_mass(mu, sigma, lower, upper), pm.Normal.dist()
    a, b = (pt.exp(pm.logp(unit, (end - mu) / sigma) - log_mass) for end in (lower, upper))
    return pt.exp(log_mass), mu + sigma * (a - b)


def _log_normal_mass(mu: Variable, sigma: Variable, lower: Variable, upper: Variable) -> Variable:
    a, b, unit = (lower - mu) / sigma, (upper - mu) / sigma, pm.Normal.dist()
    # Mirror into the left tail, where the log-cdf keeps its precision.
    a, b = pt.switch(a > -b, -b, a), pt.switch(a > -b, -a, b)
    return pm.logcdf(unit, b) + pt.log1mexp(pm.logcdf(unit, a) - pm.logcdf(unit, b))


def _truncated_pareto(
    power: Variable, least: Variable, lower: Variable, upper: Variable
) -> Variable:
    if _is_open(upper) and (_fixed(power) <= 1).any():
        raise NoMean("the mean of this Pareto variable is infinite")
    start = pt.maximum(least, lower).astype("float64")
    span, power = pt.log(upper / start), power.astype("float64")
    total = pt.switch(pt.eq(power, 1), span, pt.expm1((1 - power) * span) / (1 - power))
    return start * power * total / -pt.expm1(-power * span)


def _refuse_heavy_tail(base: Variable, lower: Variable, upper: Variable) -> None:
    family = family_of(base)
    one_sided = family.startswith(("Half", "Inv"))
    if _is_open(upper) or (_is_open(lower) and not one_sided):
        if family in ("Cauchy", "HalfCauchy"):
            raise NoMean(f"a {family} variable that is bounded on one side only has no mean")
        powers = [_fixed(params_of(base)[i]) for i in _TAIL_POWERS.get(family, [])]
        factor = 2 if family == "SkewStudentT" else 1
        if any((factor * power < _HEAVIEST_TAIL).any() for power in powers):
            raise NoMean(
                f"the tail of this {family} variable is too heavy for its mean to be found"
            )


def _fixed(value: Variable) -> Array:
    """Evaluate a constant. Give NaN for a value that is learned, or that is an input."""
    (value,) = lift_shapes([value])
    while isinstance(op_of(value), Alloc):  # the same in every row
        value = value.owner.inputs[0]
    return evaluate(value) if is_constant([value]) else np.array(np.nan)


def _is_open(bound: Variable) -> bool:
    return bool(np.isinf(_fixed(bound)).any())


def _bounded_mean(base: Variable, lower: Variable, upper: Variable, censored: bool) -> Variable:
    if not base.dtype.startswith("float"):
        return _bounded_count_mean(base, lower, upper, censored)
    below, not_above = pt.exp(pm.logcdf(base, lower)), pt.exp(pm.logcdf(base, upper))
    below = pt.switch(pt.isinf(lower), 0.0, below)
    not_above = pt.switch(pt.isinf(upper), 1.0, not_above)
    if family_of(base) == "Normal":
        mu, sigma = params_of(base)
        mass, inside = _truncated_normal(mu, sigma, lower, upper)
    elif family_of(base) == "LogNormal":
        (mu, sigma), ends = params_of(base), [pt.log(pt.maximum(v, 0.0)) for v in (lower, upper)]
        log_mass, tilted = (_log_normal_mass(m, sigma, *ends) for m in (mu, mu + sigma**2))
        mass, inside = pt.exp(log_mass), pt.exp(mu + sigma**2 / 2 + tilted - log_mass)
    elif family_of(base) == "Pareto":
        power, least = params_of(base)
        mass, inside = not_above - below, _truncated_pareto(power, least, lower, upper)
    else:
        _refuse_heavy_tail(base, lower, upper)
        mass, inside = not_above - below, _quantile_average(base, below, not_above)
        inside = pt.clip(inside, lower, upper)
    if not censored:
        return inside
    at_lower = pt.switch(below > 0, below * lower, 0.0)
    at_upper = pt.switch(not_above < 1, (1 - not_above) * upper, 0.0)
    return at_lower + pt.switch(mass > 0, mass * inside, 0.0) + at_upper


def _quantile_average(base: Variable, start: Variable, stop: Variable) -> Variable:
    """Return the mean of `base` between the quantile levels `start` and `stop`.

    The quantile function is integrated by the tanh-sinh rule, which tolerates infinite ends.
    """
    steps = np.linspace(-2.8, 2.8, 41)
    angle = np.pi / 2 * np.sinh(steps)
    nodes, weights = (1 + np.tanh(angle)) / 2, np.cosh(steps) / np.cosh(angle) ** 2
    levels = start + (stop - start) * pt.shape_padright(nodes, base.ndim)
    quantiles = pm.icdf(base, pt.clip(levels, 1e-300, 1 - 2.0**-53))
    return (quantiles * pt.shape_padright(weights / weights.sum(), base.ndim)).sum(0)


def _bounded_count_mean(
    base: Variable, lower: Variable, upper: Variable, censored: bool
) -> Variable:
    """Return the mean of a censored or truncated count, by summing up to its last finite bound."""
    bounds = []
    for bound in (lower, upper):
        value = _fixed(bound)
        if value.size != 1 or np.isnan(value).any():
            raise NoMean("its bounds are not fixed numbers")
        bounds.append(float(value.item()))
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
