"""The models that NUTS samples for the truth. Priors, rows and families are data.

They are written as log densities, in coordinates of their own, and share no graph with the models
that the bandits get. Each stores `weights`, from which NumPy computes the rewards.
"""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from benchmarks.shares.priors import LOG_LENGTH_MEAN, LOG_LENGTH_SD, SHAPE_ALPHA, SHAPE_BETA

# nutpie fixes the number of parameters when it compiles. Those left over are N(0, 1).
MOST_WEIGHTS = 32
GP_JITTER = 1e-6  # as `pm.gp.Latent` adds


def _data(name: str, ndim: int, dtype: type = float) -> TensorVariable:
    return pm.Data(name, np.ones((3,) * ndim, dtype))


def _add(name: str, logs: TensorVariable) -> None:
    pm.Potential(f"{name}_logp", logs.sum())


def _standard_logp(value: TensorVariable, prior: TensorVariable) -> TensorVariable:
    """Return the log density of a value over its scale, up to a constant. See `Prior.as_data`."""
    freedom, flat = prior[1], prior[2]
    student = -(freedom + 1) / 2 * pt.log1p(value**2 / freedom)
    return (1 - flat) * student + pt.switch(flat * abs(value) > 1, -np.inf, 0.0)


def _positive(name: str, prior: TensorVariable) -> TensorVariable:
    """Sample on the log scale or, under a Uniform prior, on the logit scale, which has no wall."""
    free, scale, flat = pm.Flat(name), prior[0], prior[2]
    squeeze = pt.log1p(flat * pt.exp(free) / scale)
    value = pt.exp(free - squeeze)
    _add(name, _standard_logp(value / scale, prior) + free - 2 * squeeze)
    return value


def _length() -> TensorVariable:
    return pt.exp(LOG_LENGTH_MEAN + LOG_LENGTH_SD * pm.Normal("length"))


def _outcomes(likelihood: str, predictor: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    y = _data(f"{likelihood}_y", 1)
    return y, predictor[: y.shape[0]]


def _observe(predictor: TensorVariable, noise: TensorVariable) -> None:
    """Add the log likelihood, less the terms that hold no parameter.

    Compiling costs as much as twenty truths, so one graph holds all four likelihoods. Three of them
    get no rows, and a noise or a shape with no rows keeps its prior.
    """
    y, mean = _outcomes("normal", predictor)
    _add("normal", -(((y - mean) / noise) ** 2) / 2 - pt.log(noise))

    y, logit = _outcomes("binomial", predictor)
    _add("binomial", y * logit - _data("trials", 0) * pt.softplus(logit))

    y, log_mean = _outcomes("poisson", predictor)
    _add("poisson", y * log_mean - pt.exp(log_mean))

    y, log_mean = _outcomes("negbin", predictor)
    log_shape = pm.Flat("shape")
    shape, odds = pt.exp(log_shape), log_mean - log_shape
    _add("shape", SHAPE_ALPHA * log_shape - SHAPE_BETA * shape)
    _add("negbin", y * odds - (y + shape) * pt.softplus(odds))
    # Gamma(y + shape) / Gamma(shape) is a product of y terms, which costs less than gammaln.
    rows_above = _data("rows_above", 1)
    _add("gammas", rows_above * pt.log(shape + pt.arange(rows_above.shape[0])))


def _diagonal_root(scales: TensorVariable, spread_prior: TensorVariable) -> TensorVariable:
    """Independent weights. Block 0 has fixed scales, and blocks 1 and 2 each have a spread."""
    spreads = pt.stack([1.0, _positive("first", spread_prior), _positive("second", spread_prior)])
    # Only an HSGP's weights have frequencies. They take the Matérn 5/2 spectral density.
    length, frequencies = _length(), _data("frequencies", 1)
    power = 16 / 3 * 5**2.5 * length / (5 + (length * frequencies) ** 2) ** 3
    decay = pt.switch(frequencies > 0, pt.sqrt(power), 1.0)
    return scales * spreads[_data("blocks", 1, int)] * decay


def _kernel_root(scales: TensorVariable, spread_prior: TensorVariable) -> TensorVariable:
    """An intercept, then a Matérn 5/2 process over the arms."""
    distances = np.sqrt(5) * _data("distances", 2) / _length()
    kernel = (1 + distances + distances**2 / 3) * pt.exp(-distances)
    kernel *= _positive("first", spread_prior) ** 2
    covariance = pt.eye(scales.shape[0]) * GP_JITTER
    covariance = covariance[1:, 1:].inc(kernel)[0, 0].set(scales[0] ** 2)
    return pt.linalg.cholesky(covariance)


def linear(dense: bool) -> None:
    """A predictor that is linear in weights, whose prior covariance is root @ root.T.

    NUTS moves in coordinates that would be standard normal, at every value of the spreads, if the
    likelihood were the Gaussian that `curvature` and `pull` describe. That removes the funnels of
    both centrings. The change of variables is exact however poor that Gaussian is.
    """
    weight_priors, spread_prior = _data("weight_priors", 2), _data("spread_prior", 1)
    noise = _positive("noise", spread_prior)
    precision = pt.switch(_data("is_normal", 0), noise**-2, 1.0)
    curvature, pull = precision * _data("curvature", 2), precision * _data("pull", 1)
    if dense:
        root = _kernel_root(weight_priors[0], spread_prior)
        curvature, pull = root.T @ curvature @ root, root.T @ pull
    else:
        root = _diagonal_root(weight_priors[0], spread_prior)
        curvature, pull = root[:, None] * curvature * root, root * pull

    size, free = weight_priors.shape[1], pm.Flat("free", shape=MOST_WEIGHTS)
    factor = pt.linalg.cholesky(pt.eye(size) + curvature)
    centre = pt.linalg.solve_triangular(factor, pull, lower=True)
    standard = pt.linalg.solve_triangular(factor.T, centre + free[:size], lower=False)
    _add("weights", _standard_logp(standard, weight_priors) - pt.log(pt.diagonal(factor)))
    _add("left_over", -(free[size:] ** 2) / 2)

    weights = root @ standard if dense else root * standard
    pm.Deterministic("weights", pt.zeros(MOST_WEIGHTS)[:size].set(weights))
    _observe(_data("design", 2) @ weights, noise)


def emax() -> None:
    """Sample the rise up to a dose of one, since the rows say more of it than of the plateau."""
    prior, half = _data("weight_prior", 1), _length()
    base, height = pm.Flat("base"), pm.Flat("rise") * (1 + half)
    _add("weights", _standard_logp(pt.stack([base, height]) / prior[0], prior))
    _add("jacobian", pt.log1p(half))
    pm.Deterministic("weights", pt.stack([base, height, half]))
    dose, noise = _data("dose", 1), _positive("noise", _data("spread_prior", 1))
    _observe(base + height * dose / (dose + half), noise)


def demand() -> None:
    """Sample the logit at a middling price, which is nearly independent of the slope."""
    prior, spread_prior = _data("weight_prior", 1), _data("spread_prior", 1)
    slope = _positive("slope", spread_prior)
    base = pm.Flat("middle") + 0.6 * slope
    _add("base", _standard_logp(base / prior[0], prior))
    pm.Deterministic("weights", pt.stack([base, slope]))
    logit = base - slope * _data("dose", 1)
    log_mean = pt.log(_data("market", 0)) - pt.softplus(-logit)
    _observe(pt.switch(_data("is_binomial", 0), logit, log_mean), _positive("noise", spread_prior))


def saturation() -> None:
    """Sample the log mean at a middling dose, which is nearly independent of the length."""
    prior, length = _data("spread_prior", 1), _length()
    top = pt.exp(pm.Flat("middle")) / -pt.expm1(-0.6 / length)
    _add("top", _standard_logp(top / prior[0], prior) + pt.log(top))
    pm.Deterministic("weights", pt.stack([top, length]))
    mean = top * -pt.expm1(-_data("dose", 1) / length)
    _observe(pt.switch(_data("is_normal", 0), mean, pt.log(mean)), _positive("noise", prior))


DENSITIES: dict[str, Callable[[], None]] = {
    "diagonal": lambda: linear(dense=False),
    "kernel": lambda: linear(dense=True),
    "emax": emax,
    "demand": demand,
    "saturation": saturation,
}
