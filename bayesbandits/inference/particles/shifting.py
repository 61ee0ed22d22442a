"""Shifts all the particles together, to follow a posterior that has moved.

New rows mostly move a posterior's mean, and change its shape far less. So an affine map can carry
the particles along, and exact importance weights make up for what it misses (Paananen et al.,
2021). That takes three passes over the rows, where MCMC takes dozens.

Weights cannot make up for a place where no particle lands, and the effective sample size does not
show such a gap. A map leaves one if it pulls the particles away from an edge of the posterior, or
if it follows a large mode and so drags a small mode's particles off their peak.
"""

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.particles.target import Cloud, Target
from bayesbandits.inference.weights import effective_size, relative, shares_of
from bayesbandits.model.kernels.likelihood import is_possible

type Moments = tuple[Array, Array]  # a mean, as a column, and a covariance

# The shifted points count as reaching all but their thinnest tail, which holds the first share of
# their weight. The second share is the most of the posterior that may lie beyond their reach.
_THINNEST, _MOST_MISSED = 0.001, 0.01


def moments(points: Array, log_weights: Array) -> Moments:
    shares = shares_of(relative(log_weights))
    mean = (points @ shares)[:, None]
    gaps = points - mean
    return mean, (gaps * shares) @ gaps.T


def placement(cloud: Cloud, target: Target) -> Moments | None:
    """Return the moments of equally weighted points, or None if one map cannot carry them all.

    It cannot if a valley of the target's density lies between some of the points and their mean.
    """
    mean, covariance = moments(cloud.points, np.zeros((1, len(cloud.base))))
    halfway = target.evaluate((cloud.points + mean) / 2)
    return (mean, covariance) if target.logp(halfway).min() >= target.logp(cloud).min() else None


def shift(
    points: Array, log_weights: Array, placed: Moments, target: Target, least: float
) -> tuple[Cloud, Array, Moments] | None:
    """Apply an affine map that moves points toward their weighted mean and covariance.

    `placed` is the mean and covariance that the points had when last moved, without their weights.
    Return the new points, their log weights, and the new value of `placed`. Return None if
    their effective sample size is below `least`, or if they miss a part of the posterior.
    """
    mean, covariance = moments(points, log_weights)
    root = np.linalg.cholesky(placed[1])
    whitener = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(whitener @ covariance @ whitener.T)
    # In many dimensions, most of the change in shape is Monte Carlo error, and is not followed.
    logs, followed = np.log(values) / 2, 1 / (1 + 2 * len(points) ** 2 / points.shape[1])
    stretches = np.exp(logs.mean() + followed * (logs - logs.mean()))
    slopes = root @ (vectors * stretches) @ vectors.T @ whitener
    before, after = target.evaluate(points), target.evaluate(mean + slopes @ (points - placed[0]))
    is_sound = is_possible(target.logp(before)) & is_possible(target.logp(after))
    gains = np.where(is_sound, target.gain(before, after), -np.inf)
    new = log_weights + gains.reshape(log_weights.shape)
    if not effective_size(relative(new)) >= least:
        return None
    # The old points are a sample of the target too. Each is within reach if the map's inverse takes
    # it to a density at which there were points to shift.
    origins = target.evaluate(placed[0] + np.linalg.solve(slopes, points - mean))
    shares = shares_of(relative(new))[is_sound]
    reached = target.logp(before)[is_sound]
    lowest = np.quantile(reached, _THINNEST, weights=shares, method="inverted_cdf")
    if shares_of(relative(log_weights)) @ (target.logp(origins) >= lowest) < 1 - _MOST_MISSED:
        return None
    return after, new, (mean, slopes @ placed[1] @ slopes.T)
