"""Draws from a fitted proposal, to replace weighted particles or to fill in their tails."""

from math import ceil

import numpy as np
from scipy.special import expit

from bayesbandits.data.types import Array
from bayesbandits.inference.particles.proposal import Proposal
from bayesbandits.inference.particles.target import Cloud, Target
from bayesbandits.inference.weights import effective_size, largest_rise, relative
from bayesbandits.model.kernels.likelihood import is_possible

# Efficiency is the effective sample size over the number of draws. Below the first value, the draws
# are made again from a better proposal. The last try need reach only the second.
_GOOD_EFFICIENCY, _LEAST_EFFICIENCY = 0.25, 0.12
_TRIES = 4
_AS_GOOD = 0.9  # trying again is no use if the last call ended with about the same efficiency
# No weight counts for more than this many mean weights (Ionides, 2008). If that cuts off more than
# a small share of the total, the proposal has missed part of the posterior.
_HEAVIEST, _MOST_CUT = 50, 0.03
# The share of draws from far out. Many draws from a proposal that fits well need less.
_FAR, _LESS_FAR, _WELL_FITTED, _MANY = 0.2, 0.08, 0.55, 1000
_FAR_DRAWS = 0.25  # for each moved particle


class Unfit(Exception):
    """No proposal follows the posterior well enough."""


@np.errstate(all="ignore")
def redraw(
    points: Array,
    log_weights: Array,
    target: Target,
    size: int,
    efficiency: float,
    rng: np.random.Generator,
) -> tuple[Cloud, Array, float]:
    """Replace weighted points by fresh ones, with an effective sample size of about `size`.

    `efficiency` is the effective sample size per draw at the last call. Return the new points,
    their log weights as one population, and their own efficiency.
    """
    log_weights = log_weights.ravel()
    far = _LESS_FAR if efficiency > _WELL_FITTED and size > _MANY else _FAR
    good = np.clip(_AS_GOOD * efficiency, _LEAST_EFFICIENCY, _GOOD_EFFICIENCY)
    for attempt in range(_TRIES):
        try:
            proposal = _fitted(points, log_weights, far, rng)
        except np.linalg.LinAlgError:
            break
        count = 8 * ceil(size / np.clip(efficiency, 1.5 * _LEAST_EFFICIENCY, 0.9) / 8)
        cloud = target.evaluate(proposal.draw(count, rng))
        points, log_weights = cloud.points, target.logp(cloud) - proposal.logp(cloud.points)
        log_weights[~np.isfinite(log_weights)] = -np.inf
        if not is_possible(log_weights).any():
            break
        weights = relative(log_weights)
        capped = weights.clip(max=_HEAVIEST * weights.mean())
        effective, cut = effective_size(capped[None]), 1 - capped.sum() / weights.sum()
        efficiency = effective / count
        needed = good if attempt < _TRIES - 1 else _LEAST_EFFICIENCY
        if efficiency >= needed and effective >= 0.7 * size and cut <= _MOST_CUT:
            log_weights = np.minimum(log_weights - log_weights.max(), np.log(capped.max()))
            return cloud, log_weights[None], efficiency
        if effective_size(weights[None]) < 2 * len(points):
            break
    raise Unfit


def _fitted(points: Array, log_weights: Array, far: float, rng: np.random.Generator) -> Proposal:
    """Fit a proposal. Weights too uneven to show a shape are flattened first."""
    possible = is_possible(log_weights - log_weights.max())
    points, log_weights = points[:, possible], log_weights[possible]
    needed = min(10 + 8 * len(points), len(log_weights) / 2)
    weights = relative(log_weights * largest_rise(0 * log_weights, log_weights, 1.0, needed))
    kept = weights > 1e-4 * weights.mean()
    return Proposal.fit(points[:, kept], weights[kept], rng, far)


@np.errstate(all="ignore")
def with_far_draws(
    cloud: Cloud, target: Target, populations: int, rng: np.random.Generator
) -> tuple[Cloud, Array]:
    """Add lightly weighted points in the tails, where equally weighted particles have none.

    An arm that is best only in the tails then gets its chance of being chosen. The particles and
    the new draws are weighted as one sample from their mixture, with the posterior's unknown
    constant found by bridge sampling (Meng and Wong, 1996). Return the points, and log weights by
    population.
    """
    count = len(cloud.base)
    extra = populations * ceil(_FAR_DRAWS * count / populations)
    proposal = Proposal.fit(cloud.points, np.ones(count), rng, far=0.6)
    far = target.evaluate(proposal.draw(extra, rng))
    # Each is the log odds that a point here is one of the particles, up to a constant.
    own, others = (target.logp(each) - proposal.logp(each.points) for each in (cloud, far))
    others[~np.isfinite(others)] = -np.inf
    constant = np.median(own)
    for _ in range(12):
        claimed, given_up = expit(others - constant).sum(), expit(constant - own).sum()
        constant += np.log((claimed + 1e-9) / (given_up + 1e-9)).clip(-3, 3) / 2

    def joined(first: Array, second: Array) -> Array:
        parts = [part.reshape(*part.shape[:-1], populations, -1) for part in (first, second)]
        return np.concatenate(parts, -1)

    points = joined(cloud.points, far.points).reshape(len(cloud.points), -1)
    whole = Cloud(
        points, joined(cloud.base, far.base).ravel(), joined(cloud.extra, far.extra).ravel()
    )
    return whole, -np.logaddexp(0, constant - joined(own, others))
