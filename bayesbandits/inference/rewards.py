"""Draws, moments and quantiles of the expected rewards, computed alike for every engine."""

from typing import Any

import numpy as np

from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.base import BaseEngine, ModelEngine
from bayesbandits.inference.draws import Draws, ThetaDraws

# A sample of no given size has as many draws as fit in this many numbers.
_SAMPLE_ELEMENTS = 4_000_000
_FEWEST_DRAWS, _MOST_DRAWS = 2000, 100_000
# With this many draws, a mean is off by a sixteenth of its sd.
DRAWS_FOR_MOMENTS = 256
# Limits on the elements of θ that are held at one time: while streaming, and in one piece.
_CHUNK_ELEMENTS, _MOST_ELEMENTS = 2**22, 2**24


def _theta_size(engine: BaseEngine) -> int:
    return engine._program.theta_size if isinstance(engine, ModelEngine) else 1


def held_draws(engine: Any, size: int, rng: np.random.Generator) -> Any:
    """Return `engine.draws(size)`, but ask for fewer if so many θ would take too much memory."""
    return engine.draws(min(size, max(100, _MOST_ELEMENTS // _theta_size(engine))), rng)


def sample(
    engine: BaseEngine,
    columns: Columns,
    n: int,
    rng: np.random.Generator,
    size: int | None = None,
    scale: float = 1.0,
) -> tuple[Array, Array]:
    """Return expected rewards with shape (draws, rows), and the draws' weights, which sum to 1."""
    width = _theta_size(engine)
    size = size or min(max(_SAMPLE_ELEMENTS // max(n, width), _FEWEST_DRAWS), _MOST_DRAWS)
    step, rewards, weights = max(1, _CHUNK_ELEMENTS // width), [], []
    for start in range(0, size, step):
        count = min(step, size - start)
        draws = engine.draws_for_rewards(columns, n, count, rng)
        values = draws.values(columns, n, scale=scale)
        if draws.is_whole or count == size:
            return values, draws.weights
        rewards.append(values)
        weights.append(draws.weights * (count / size))
    return np.concatenate(rewards), np.concatenate(weights)


def sample_again(
    engine: BaseEngine,
    columns: Columns,
    n: int,
    rng: np.random.Generator,
    size: int,
    cache: dict[str, Any],
) -> tuple[Array, Array]:
    """Like `sample`, for a caller that asks every round. Draws are reused while still valid."""
    exact = engine.marginals(columns, n)
    cells = exact.independent() if exact else None
    if cells is not None:
        return cells.sample_again(size, rng, cache), np.full(size, 1 / size)
    draws = engine.lasting_draws(size, rng)
    if draws is None:
        return sample(engine, columns, n, rng, size)
    return draws.values(columns, n), draws.weights


def moments(
    engine: BaseEngine, columns: Columns, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return each row's posterior mean and sd."""
    exact = engine.marginals(columns, n)
    if exact:
        return exact.moments()
    return _sample_moments(*sample(engine, columns, n, rng, _FEWEST_DRAWS))


def few_draws(engine: BaseEngine, size: int, rng: np.random.Generator) -> Draws:
    """Return no more than `size` draws, even from an engine that gives all its particles."""
    draws = held_draws(engine, size, rng)
    if isinstance(draws, ThetaDraws) and draws.is_whole:
        return draws.resampled(size, rng)
    return draws


def moments_and_draws(
    engine: BaseEngine, columns: Columns, n: int, rng: np.random.Generator, size: int
) -> tuple[Array, Array, Array]:
    """Return each row's mean and sd, and `size` equally weighted draws of all the rows."""
    exact = engine.marginals(columns, n)
    cells = exact.independent() if exact else None
    if cells is not None:
        return *cells.moments(), cells.sample(size, rng)
    wanted = size if exact else max(size, DRAWS_FOR_MOMENTS)
    rewards, weights = sample(engine, columns, n, rng, wanted)
    means, sds = exact.moments() if exact else _sample_moments(rewards, weights)
    if len(rewards) != size or np.ptp(weights):
        rewards = rewards[rng.choice(len(weights), size, p=weights / weights.sum())]
    return means, sds, rewards


def _sample_moments(rewards: Array, weights: Array) -> tuple[Array, Array]:
    means = weights @ rewards
    return means, np.sqrt(weights @ (rewards - means) ** 2)


def quantiles(
    engine: BaseEngine, columns: Columns, n: int, level: float, rng: np.random.Generator
) -> Array:
    exact = engine.marginals(columns, n)
    if exact:
        return exact.quantile(level)
    rewards, weights = sample(engine, columns, n, rng, _FEWEST_DRAWS)
    return np.quantile(rewards, level, 0, weights=weights, method="inverted_cdf")
