"""Fits sites: a Gaussian factor that approximates the likelihood of each row of a GLM.

Newton's method finds the mode and its curvature. Expectation propagation (Minka, 2001) then matches
each predictor's mean and variance. With many rows that changes nothing. With few, it matters: the
mode and mean of logistic weights can lie a whole sd apart.

A *tilt* is a function that multiplies a standard normal density. It is evaluated on a grid, whose
points are called *nodes*.
"""

from collections.abc import Callable
from math import isfinite, nan, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError

# In sds. An even grid copes with a logistic step better than Gauss-Hermite nodes do.
NODES = np.linspace(-6, 6, 49)
_MOMENTS = np.stack([np.ones_like(NODES), NODES, NODES**2, NODES**3])
_HALF_SQUARES = NODES**2 / 2
# These nodes are fewer and reach further, for a site that may be much narrower than it should be.
_ANGLES = np.linspace(-2.4, 2.4, 21)
WIDE_NODES = 2 * np.sinh(_ANGLES)
_WIDE_LOG_WEIGHTS = np.log(np.cosh(_ANGLES)) - WIDE_NODES**2 / 2
_WIDE_LOG_WEIGHTS -= np.logaddexp.reduce(_WIDE_LOG_WEIGHTS)
_WIDE_POWERS = WIDE_NODES[:, None] ** np.arange(5)
# A floor on the variance, as a likelihood narrower than the grid's spacing looks like a spike.
_LEAST_VARIANCE = 0.03
_NUDGE = 1e-3
_MOST_STEPS, _MOST_ZOOMS = 100, 16
# Sites have converged once no predictor moves by this many sds.
_TOLERANCE = 0.1

# Maps predictors, by node and row, to weighted log likelihoods.
type LogLikelihood = Callable[[Array], Array]


class Sites(NamedTuple):
    """Each row's Gaussian approximation to its likelihood: exp(shift·η − precision·η²/2)."""

    precision: Array
    shift: Array


class Field(Protocol):
    """A Gaussian prior on the rows' predictors, with mean 0."""

    def solve(self, precisions: Array, shifts: Array) -> Array:
        """Condition on the sites, and return the predictors' means."""

    def variances(self) -> Array:
        """Return the predictors' variances under the last sites."""


def _tilted_moments_of_one(log_tilt: Array) -> tuple[float, float, float] | None:
    """Return the mean, variance and skewness of a unit normal times exp(log_tilt), on `NODES`.

    Return None if the largest log density is not finite.
    """
    logs = log_tilt - _HALF_SQUARES
    top = logs.item(logs.argmax())
    if not isfinite(top):
        return None
    total, *sums = _MOMENTS.dot(np.exp(logs - top)).tolist()
    mean, second, third = sums[0] / total, sums[1] / total, sums[2] / total
    variance = max(second - mean * mean, _LEAST_VARIANCE)
    return mean, variance, (third - 3 * mean * second + 2 * mean**3) / variance**1.5


def match_site(
    logp: Callable[[Array], Array], mean: float, variance: float
) -> tuple[float, float, float, float]:
    """Return one new row's site, as a precision and a shift, then its surprise and its skew.

    The surprise is the row's squared distance from its forecast, in sds. The skew is that of the
    predictor after the row, which the site leaves out.

    The grid closes in on a likelihood that is sharp or far away. If that fails, all are NaN.
    """
    if not variance:
        return 0.0, 0.0, 0.0, 0.0
    sd, middle, width = sqrt(variance), 0.0, 1.0
    for _ in range(_MOST_ZOOMS):
        nodes = middle + width * NODES
        tilt = logp(mean + sd * nodes)
        if width != 1 or middle:
            tilt += _HALF_SQUARES - nodes * nodes / 2
        moments = _tilted_moments_of_one(tilt)
        if not moments:
            break
        shift, factor = middle + width * moments[0], min(width * width * moments[1], 1.0)
        if abs(moments[0]) > 3:
            middle = shift
        elif moments[1] < 0.05:
            middle, width = shift, sqrt(factor)
        else:
            precision = (1 / factor - 1) / variance
            surprise = shift * shift / max(1 - factor, 1e-3)
            return precision, precision * mean + shift / (factor * sd), surprise, moments[2]
    return nan, nan, nan, nan


def tilted_moments(log_tilt: Array) -> tuple[Array, Array]:
    """Return the mean and variance of a unit normal times exp(log_tilt), for each row.

    `log_tilt` has shape (nodes, rows), and is evaluated at `NODES`.
    """
    logs = log_tilt - _HALF_SQUARES[:, None]
    total, first, second = _MOMENTS[:3] @ np.exp(logs - logs.max(0))
    mean = first / total
    return mean, np.maximum(second / total - mean * mean, _LEAST_VARIANCE)


def misfits(log_tilt: Array) -> tuple[Array, Array]:
    """Integrate exp(log_tilt) under a unit normal. The first axis runs over `WIDE_NODES`.

    Return the log of the integral, and what the tilt adds to the first four cumulants.
    """
    logs = np.where(np.isnan(log_tilt), -np.inf, log_tilt).T + _WIDE_LOG_WEIGHTS
    top = logs.max(-1)
    total, *sums = (np.exp(logs - top[..., None]) @ _WIDE_POWERS).T
    mean, second, third, fourth = np.array(sums) / total
    variance = second - mean * mean
    skew = third - mean * (3 * second - 2 * mean * mean)
    kurtosis = fourth - mean * (4 * skew + mean * (6 * variance + mean * mean)) - 3 * variance**2
    return np.log(total) + top.T, np.array([mean, variance - 1, skew, kurtosis])


@np.errstate(all="ignore")
def find_mode(field: Field, offsets: Array, logp: LogLikelihood) -> Sites:
    """Return the sites of the Laplace approximation."""
    # The prior's force on the predictors is -pulls, so its energy is pulls · predictors / 2.
    pulls, predictors = np.zeros((2, len(offsets)))
    for _ in range(_MOST_STEPS):
        below, here, above = logp(offsets + predictors + _NUDGE * np.array([[-1], [0], [1]]))
        precision = ((2 * here - below - above) / _NUDGE**2).clip(0)
        sites = Sites(precision, (above - below) / (2 * _NUDGE) + precision * predictors)
        change = field.solve(*sites) - predictors
        steps = sites.shift - precision * (predictors + change) - pulls
        along, length = pulls @ change, steps @ change
        if length + precision @ change**2 < 1e-4:
            return sites
        for rate in 0.5 ** np.arange(50):
            gain = (logp((offsets + predictors + rate * change)[None]) - here).sum()
            if gain > rate * along + rate**2 * length / 2:
                break
        else:
            break
        pulls, predictors = pulls + rate * steps, predictors + rate * change
    raise ModelError(
        "laplace found no smooth peak: the likelihood is zero, or has a kink, at the best "
        'weights. Use inference="smc".'
    )


@np.errstate(all="ignore")
def refine(field: Field, offsets: Array, logp: LogLikelihood, sites: Sites) -> Sites | None:
    """Run expectation propagation from `sites`, and return the converged sites or None.

    On success, `field` is left conditioned on the result.
    """
    means, sds = np.zeros((2, len(offsets)))
    rate, last = 0.8, np.inf
    for step in range(_MOST_STEPS):
        before = means, sds
        means = field.solve(*sites)
        sds = field.variances() ** 0.5
        informed = sds != 0
        sds = np.where(sds == 0, 1, sds)
        moved = (
            ((np.abs(means - before[0]) + np.abs(sds - before[1])) / sds).max() if step else np.inf
        )
        if moved < _TOLERANCE * rate:
            return sites
        if np.isnan(moved) or rate < 0.02:
            break
        rate, last = rate * (0.7 if moved > last else 1), moved
        gaps = sds * NODES[:, None]
        slope = sites.shift - sites.precision * means
        own = gaps * (slope - sites.precision * gaps / 2)
        shift, factor = tilted_moments(np.where(informed, logp(offsets + means + gaps) - own, 0))
        precision = (sites.precision + (1 / factor - 1) / sds**2).clip(0)
        slope = slope + shift * (1 / sds + (precision - sites.precision) * sds)
        sites = Sites(
            sites.precision + rate * (precision - sites.precision),
            sites.shift + rate * (slope + precision * means - sites.shift),
        )
    return None


def fit(field: Field, offsets: Array, logp: LogLikelihood, start: Sites | None) -> Sites:
    """Return sites fitted by expectation propagation, and leave `field` conditioned on them.

    It starts from `start` if that works, and otherwise from the Laplace approximation. If neither
    converges, it returns the Laplace approximation's sites.
    """
    sites = None if start is None else refine(field, offsets, logp, start)
    if sites:
        return sites
    mode = find_mode(field, offsets, logp)
    sites = refine(field, offsets, logp, mode)
    if sites:
        return sites
    field.solve(*mode)
    return mode
