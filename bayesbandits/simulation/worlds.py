"""Worlds of duels, adversaries, changing arms and items that fire."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesbandits.data.arms import read_labels
from bayesbandits.data.fields import Field
from bayesbandits.data.model import OUTCOME
from bayesbandits.data.tables import read_table
from bayesbandits.data.types import Array, Label
from bayesbandits.policies.whittle import settled
from bayesbandits.simulation.environment import Rounds, World

type Start = Callable[[np.random.Generator], World]

_QUADRATURE_POINTS = 20_000


def read_by_arm(table: Any, name: str) -> tuple[list[Label], Array]:
    """Read a table of numbers that has a column for each arm."""
    if isinstance(table, list | tuple | np.ndarray):
        if np.ndim(np.array(table, object)) != 2:
            raise ValueError(f"{name} must be a table, with a column for each arm")
        table = pd.DataFrame(table)
    given, rows = read_table(table, name)
    if not given or not len(rows):
        raise ValueError(f"{name} is empty")
    columns = [Field(str(arm)).many(values, rows) for arm, values in given.items()]
    return read_labels(list(given), name), np.column_stack(columns)


def steady(means: Array, draw: Callable[[np.random.Generator, int], Array]) -> Start:
    """Give the arms fixed means, and the outcomes that `draw` makes for n rounds."""
    return lambda rng: (
        lambda n: Rounds(np.broadcast_to(means, (n, len(means))), {OUTCOME: draw(rng, n)})
    )


def scripted(rewards: Array) -> Start:
    """Play a table of rewards in order, and start again at its end."""

    def start(rng: np.random.Generator) -> World:
        played = 0

        def rounds(n: int) -> Rounds:
            nonlocal played
            rows = rewards.take(played + np.arange(n), 0, mode="wrap")
            played += n
            return Rounds(rows, {OUTCOME: rows})

        return rounds

    return start


def markov(p01: Array, p11: Array) -> Start:
    """Make each arm a Markov chain, which moves to 1 with chance p01 from 0 and p11 from 1."""

    def start(rng: np.random.Generator) -> World:
        state = rng.random(len(p01)) < settled(p01, p11)

        def rounds(n: int) -> Rounds:
            nonlocal state
            chances, levels = np.empty((n, len(p01))), rng.random((n, len(p01)))
            for t in range(n):
                chances[t] = np.where(state, p11, p01)
                state = levels[t] < chances[t]
            return Rounds(chances, {OUTCOME: 1.0 * (levels < chances)})

        return rounds

    return start


def firing_worths(law: Any, threshold: int, budgets: Array) -> tuple[Array, Array]:
    """Return each budget's chance that an item fires, and the mean number of trials spent.

    An item has a success rate drawn from `law`. It fires if it reaches `threshold` successes within
    the budget of trials.
    """
    chances = law.ppf((np.arange(_QUADRATURE_POINTS) + 0.5) / _QUADRATURE_POINTS).clip(1e-100)
    fires, trials = np.empty((2, len(budgets)))
    for at, budget in enumerate(budgets):
        fired = stats.binom.sf(threshold - 1, budget, chances)
        # The mean of the firing trial, over the items that fire, is a tail of the next binomial.
        spent = threshold / chances * stats.binom.sf(threshold, budget + 1, chances)
        fires[at], trials[at] = fired.mean(), (spent + budget * (1 - fired)).mean()
    return fires, trials


def firing_items(law: Any, threshold: int, budgets: Array) -> Start:
    def draw(rng: np.random.Generator, n: int) -> Array:
        chances = law.rvs(size=n, random_state=rng).clip(1e-12)
        trial = threshold + rng.negative_binomial(threshold, chances)[:, None]
        return 1.0 * trial * (trial <= budgets)

    fires, trials = firing_worths(law, threshold, budgets)
    return steady(fires - (fires / trials).max() * trials, draw)
