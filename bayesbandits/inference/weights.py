"""Arithmetic on log weights. Each row of an array is a separate population."""

import numpy as np

from bayesbandits.data.types import Array

_WEIGHTLESS = -300  # a log weight, beside the largest


def relative(log_weights: Array) -> Array:
    """Return weights whose largest in each row is 1."""
    return np.exp(log_weights - log_weights.max(-1, keepdims=True))


def shares_of(weights: Array) -> Array:
    """Return the weights as one flat array that sums to 1, with each population counted equally."""
    return (weights / weights.sum(1, keepdims=True)).ravel() / len(weights)


def effective_size(weights: Array) -> float:
    """Return the smallest effective sample size of any population, times their number."""
    sums, squares = np.add.reduce(weights, -1).tolist(), np.vecdot(weights, weights).tolist()
    # A population whose weights have all but underflowed counts as empty.
    sizes = [s * s / q if q > 1e-200 else 0 for s, q in zip(sums, squares, strict=True)]
    return min(sizes) * len(sizes)


def systematic(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Draw `size` indices from each population by systematic resampling, into the flat array."""
    picks = []
    for population, cumulative in enumerate(weights.cumsum(-1)):
        levels = (np.arange(size) + rng.random()) * (cumulative[-1] / size)
        last = cumulative.searchsorted(cumulative[-1])
        found = np.minimum(cumulative.searchsorted(levels, "right"), last)
        picks.append(population * len(cumulative) + found)
    return np.concatenate(picks)


def resample(log_weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Return `size` flat indices by systematic resampling, an equal number from each population.

    Copies of one point stay side by side.
    """
    return systematic(relative(log_weights), size // len(log_weights), rng)


def replace_weightless(points: Array, log_weights: Array) -> tuple[Array, Array]:
    """Replace each point that has no weight by the best point, so that it cannot overflow."""
    log_weights = log_weights - log_weights.max(1, keepdims=True)
    dead = ~(log_weights > _WEIGHTLESS)
    best = points[:, [log_weights.argmax()]]
    return np.where(dead.ravel(), best, points), np.where(dead, -np.inf, log_weights)


def pick(cumulative: Array, rng: np.random.Generator) -> int:
    """Draw one index, given cumulative weights."""
    return int(cumulative.searchsorted((1 - rng.random()) * cumulative.item(-1)))


def largest_rise(log_weights: Array, extra: Array, most: float, size: float) -> float:
    """Return the highest power of exp(`extra`), up to `most`, that keeps the ESS at least `size`.

    ESS is the effective sample size. The search bisects the log of the power, which may have to be
    tiny: `extra` is about -1e100 at a point where a row is impossible.
    """

    def keeps(power: float) -> bool:
        return effective_size(np.atleast_2d(relative(log_weights + power * extra))) >= size

    if keeps(most):
        return most
    low, high = np.log(most) - 600, np.log(most)
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps(np.exp(middle)) else (low, middle)
    return float(np.exp(low))
