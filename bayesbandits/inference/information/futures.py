"""Simulates the posteriors that may follow once the pending decisions have their outcomes."""

from functools import partial
from typing import Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import collect_doubts
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.information.outcomes import log_likelihood, simulated, where_valid
from bayesbandits.inference.rewards import held_draws
from bayesbandits.inference.weights import effective_size, relative, resample

# How many sets of outcomes are simulated: the first number if importance weights can give each
# posterior, and the second if each needs a refit.
_WEIGHED, _FITTED = 8, 2
_FEWEST_DRAWS = 32


def even_draws(engine: Any, size: int, rng: np.random.Generator) -> ThetaDraws:
    """Return up to `size` draws of equal weight, in a random order."""
    draws = held_draws(engine, size, rng)
    if np.ptp(draws.weights) == 0 and not draws.is_whole:
        return draws
    return _resampled(draws, np.log(draws.weights + 1e-300), size, rng)


def futures(
    engine: Any, pending: Columns, n: int, size: int, rng: np.random.Generator
) -> list[ThetaDraws]:
    """Simulate outcomes for `n` pending rows several times, and return posterior draws for each.

    A row's information gain, averaged over these posteriors, estimates what that row would add to
    the pending ones.
    """
    draws, each = held_draws(engine, 4 * size, rng), size // 2
    # A network's draws are made lazily, so they must be evaluated at these rows before `take`.
    draws.values(pending, n)
    truths = rng.choice(len(draws.weights), (_WEIGHED, 1), p=draws.weights)
    parts = where_valid(
        lambda kept: [simulated(draws.take(one), pending, n, rng) for one in truths[kept]], _WEIGHED
    )
    tables = [table for part in parts for table in part]
    priors = np.log(draws.weights + 1e-300)
    log_weights = [priors + log_likelihood(draws, table, n).sum(1) for table in tables]
    sizes = [effective_size(relative(own[None])) for own in log_weights]
    if np.median(sizes) >= min(each, effective_size(draws.weights[None]) / 4):
        return [_resampled(draws, own, each, rng) for own in log_weights]
    reads = draws.program.schema.outcome_reads

    def refitted(batches: list[Batch]) -> ThetaDraws:
        return even_draws(engine.fit(batches), 2 * size, rng)

    found = []
    for table in tables[:_FITTED]:
        batches = [Batch(y, {x: table[x] for x in (*reads[y], y)}, np.ones(n)) for y in reads]
        # Any warnings would be about outcomes that never happened.
        found.append(collect_doubts(partial(refitted, batches))[0])
    return found


def _resampled(
    draws: ThetaDraws, log_weights: Array, size: int, rng: np.random.Generator
) -> ThetaDraws:
    """Resample the draws, to no more than about their effective sample size.

    Copies of a continuous draw would make the posterior look narrower than it is.
    """
    if not draws.program.space.discrete.all():
        size = min(size, max(round(effective_size(relative(log_weights[None]))), _FEWEST_DRAWS))
    return draws.take(rng.permutation(resample(log_weights[None], size, rng)))
