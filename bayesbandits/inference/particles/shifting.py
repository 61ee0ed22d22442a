"""Shifts all the particles together, to follow a posterior that has moved.

New rows mostly move a posterior's mean, and change its shape far less. So an affine map can carry
the particles along, and exact importance weights make up for what it misses (Paananen et al.,
2021). That takes two passes over the rows, where MCMC takes dozens.
"""

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.particles.target import Cloud, Target
from bayesbandits.inference.weights import relative, shares_of
from bayesbandits.model.kernels.likelihood import is_possible

type Moments = tuple[Array, Array]  # a mean, as a column, and a covariance


def moments(points: Array, log_weights: Array) -> Moments:
    shares = shares_of(relative(log_weights))
    mean = (points @ shares)[:, None]
    gaps = points - mean
    return mean, (gaps * shares) @ gaps.T


def shift(
    points: Array, log_weights: Array, placed: Moments, target: Target
) -> tuple[Cloud, Array, Moments]:
    """Apply an affine map that moves points toward their weighted mean and covariance.

    `placed` is the mean and covariance that the points had when last moved, without their weights.
    Return the new points, their log weights, and the new value of `placed`.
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
    log_weights = log_weights + gains.reshape(log_weights.shape)
    return after, log_weights, (mean, slopes @ placed[1] @ slopes.T)
