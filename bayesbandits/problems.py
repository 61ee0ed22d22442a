"""Environments for problems such as best-arm identification, duels and restless arms.

`simulate` measures each problem by its own definition of regret.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesbandits.analysis.stopping import Stop, require_rule
from bayesbandits.choice.choosing import require_oracle
from bayesbandits.data.arms import read_arm_labels, read_labels
from bayesbandits.data.fields import Field
from bayesbandits.data.model import OUTCOME
from bayesbandits.data.tables import read_table
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing, require_count, require_range, require_size
from bayesbandits.policies.duels import copeland
from bayesbandits.policies.whittle import read_transitions, settled
from bayesbandits.simulation import games
from bayesbandits.simulation.environment import (
    Environment,
    Rounds,
    Start,
    World,
    is_law,
    require_environment,
    steady,
)
from bayesbandits.simulation.episode import Game

__all__ = [
    "adversarial",
    "best_arm",
    "discounted",
    "duelling",
    "firing",
    "restless",
    "rotting",
    "sets",
]
_QUADRATURE_POINTS = 20_000


def best_arm(environment: Environment, stop: Stop | None = None) -> Environment:
    """Measure simple regret: how far the arm that `Bandit.verdict` names falls short of the best.

    The verdict is taken at each of `simulate`'s checkpoints, and a run ends when it says to stop.
    So the result's `pulls` add up to the samples used, and a regret above 0 is a wrong answer.

    Parameters
    ----------
    environment : Environment
        With fixed means.
    stop : Stop, optional
        The default is each policy's own rule, if it has one.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> sure = bb.problems.best_arm(bb.Environment.from_ratings({"arm": [0, 1], "reward": [0, 1]}))
    >>> bandits = {"LUCB": bb.Bandit([0, 1], bb.LUCB())}
    >>> result = bb.simulate(sure, bandits, horizon=99, runs=1, progress=False)
    >>> int(result.pulls.sum())
    43
    """
    require_rule(stop)
    return _playing(
        environment, Game(partial(games.Identification, stop=stop), "Simple regret", True)
    )


def sets(
    environment: Environment,
    oracle: Callable[[Any], Any],
    value: Callable[[Any], Any] | None = None,
) -> Environment:
    """Play a set of arms in each round. Regret is against the oracle's set for the true means.

    Parameters
    ----------
    environment : Environment
    oracle : function
        As in `Bandit.select_set`.
    value : function, optional
        A set's expected reward, from a dict of its arms' true means. The default is their sum.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> clicks = bb.Environment.from_model(bb.bernoulli_model(5), None)
    >>> slates = bb.problems.sets(clicks, bb.oracles.top_k(2))
    """
    require_oracle(oracle)
    if value is not None and not callable(value):
        raise ValueError(f"value must be a function of a dict of means, not {value!r}")
    return _playing(environment, Game(partial(games.Sets, oracle=oracle, value=value), live=True))


def discounted(environment: Environment, discount: float) -> Environment:
    """Weigh round t's regret by discount^(t - 1), as a player who discounts rewards would.

    Parameters
    ----------
    environment : Environment
    discount : float

    Examples
    --------
    >>> import bayesbandits as bb
    >>> coins = bb.Environment.from_model(bb.bernoulli_model(5), None)
    >>> impatient = bb.problems.discounted(coins, 0.9)
    """
    require_range("discount", discount, 0, 1)
    game = Game(partial(games.Discounted, discount=discount), "Discounted regret")
    return _playing(environment, game)


def adversarial(rewards: Any) -> Environment:
    """Make an environment that pays a fixed sequence of rewards.

    Regret is measured against the best single arm in hindsight, and may be negative.

    Parameters
    ----------
    rewards : DataFrame, dict of columns or 2-D array
        A row for each round, and a column for each arm. After the last row, it starts again.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.problems.adversarial({"A": [1, 0, 0], "B": [0, 1, 1]})
    Environment with arms 'A', 'B'
    """
    arms, table = _read_by_arm(rewards, "rewards")
    game = Game(games.Hindsight, "Regret in hindsight")
    return _playing(Environment(arms, _scripted(table)), game)


def duelling(preferences: Any) -> Environment:
    """Make an environment of duels, with an arm for each ordered pair of items.

    An item may be paired with itself.

    An item's Copeland score is the share of the other items that it beats. A duel's regret is the
    highest score minus the mean score of the duel's two items.

    Parameters
    ----------
    preferences : square DataFrame or array
        The chance that the row's item beats the column's.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.problems.duelling([[0.5, 0.7], [0.3, 0.5]])
    Environment with arms (0, 0), (0, 1), (1, 0), (1, 1)
    """
    items, table = _read_by_arm(preferences, "preferences")
    rows = preferences.index if isinstance(preferences, pd.DataFrame) else None
    if rows is not None and not isinstance(rows, pd.RangeIndex):
        if len(rows) != len(items) or set(rows) != set(items):
            raise ValueError(f"preferences has the rows {listing(rows)}, not {listing(items)}")
        table = table[rows.get_indexer(items)]
    if len(table) != len(items) or table.min() < 0 or not np.allclose(table + table.T, 1):
        raise ValueError("preferences must be a square of chances, with P[a, b] + P[b, a] = 1")
    scores = copeland(0.5 + table - table.T) / max(len(items) - 1, 1)
    start = steady(
        np.add.outer(scores, scores).ravel() / 2,
        lambda rng, n: 1.0 * (rng.random((n, 1)) < table.ravel()),
    )
    game = Game(measure="Copeland regret")
    return _playing(Environment(list(product(items, repeat=2)), start), game)


def restless(p01: Any, p11: Any, arms: Any = None) -> Environment:
    """Let each arm flip between the rewards 0 and 1, whether or not it is played.

    Regret is against a player who sees every arm's last state, so it grows steadily for any policy.

    Parameters
    ----------
    p01, p11 : float or list
        As in `Whittle`.
    arms : int or list of labels, optional
        The default is 0, 1, 2, ... along the lists.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.problems.restless([0.1, 0.5], [0.9, 0.5])
    Environment with arms 0, 1
    """
    p01, p11 = read_transitions(p01, p11)
    labels = read_arm_labels(p01.size if arms is None else arms)
    if p01.ndim and len(p01) != len(labels):
        raise ValueError(f"the transitions are for {len(p01)} arms, not {len(labels)}")
    return Environment(labels, _markov(*np.broadcast_arrays(p01, p11, range(len(labels)))[:2]))


def rotting(means: Any, noise_sd: float = 1.0) -> Environment:
    """Make an environment in which each arm's mean falls as the arm is played.

    Regret is measured against the most that the same number of pulls could have earned.

    Parameters
    ----------
    means : DataFrame, dict of columns or 2-D array
        A row for each successive pull, and a column for each arm. No column may rise. The last row
        holds for ever.
    noise_sd : float, default 1
        The sd of the Normal noise.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.problems.rotting({"fad": [1, 0.5, 0], "staple": [0.4, 0.4, 0.4]}, noise_sd=0.1)
    Environment with arms 'fad', 'staple'
    """
    arms, table = _read_by_arm(means, "means")
    require_range("noise_sd", noise_sd, 0)
    rises = np.argwhere(np.diff(table, axis=0) > 0)
    if rises.size:
        raise ValueError(
            f"the mean of arm {arms[rises[0, 1]]!r} rises at pull {rises[0, 0] + 2}; a rotting "
            "arm's mean must never rise"
        )
    start = steady(table[0], lambda rng, n: rng.normal(0, noise_sd, (n, len(arms))))
    return _playing(Environment(arms, start), Game(partial(games.Rotting, means=table)))


def firing(chances: Any, threshold: int, budgets: Any) -> Environment:
    """Offer a fresh item in each round, as `FiringUCB` describes. The arms are the budgets.

    Regret is the expected number of items that the best fixed budget would have fired with the same
    number of trials, minus the expected number for the budgets played.

    Parameters
    ----------
    chances : frozen SciPy distribution
        The distribution of an item's chance of success in one trial.
    threshold : int
        The successes at which an item fires.
    budgets : list of int

    Examples
    --------
    >>> from scipy import stats
    >>> import bayesbandits as bb
    >>> bb.problems.firing(stats.beta(0.2, 2), threshold=3, budgets=[5, 10, 20])
    Environment with arms 5, 10, 20
    """
    if not is_law(chances) or not 0 <= chances.support()[0] <= chances.support()[1] <= 1:
        raise ValueError("chances must be a frozen SciPy distribution on [0, 1], such as a beta")
    require_count("threshold", threshold)
    labels = read_arm_labels(budgets)
    for budget in labels:
        require_size("a budget", budget)
    start = _firing_items(chances, threshold, np.array(labels))
    return _playing(Environment(labels, start), Game(measure="Fires lost"))


def _playing(environment: Any, game: Game) -> Environment:
    require_environment(environment)
    if environment._game is not None:
        raise ValueError(
            "this environment already has a regret of its own. Pass one that does not come from "
            "bb.problems."
        )
    if environment._has_lags:
        raise ValueError(
            "an environment with lags= plays one arm a period, with the usual regret. Pass it to "
            "simulate() as it is."
        )
    environment = copy(environment)
    environment._game = game
    return environment


def _read_by_arm(table: Any, name: str) -> tuple[list[Label], Array]:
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


def _scripted(rewards: Array) -> Start:
    """Return a function that starts a run. The run pays the rows of `rewards` in a cycle."""

    def start(rng: np.random.Generator) -> World:
        played = 0

        def rounds(n: int) -> Rounds:
            nonlocal played
            rows = rewards.take(played + np.arange(n), 0, mode="wrap")
            played += n
            return Rounds(rows, {OUTCOME: rows})

        return rounds

    return start


def _markov(p01: Array, p11: Array) -> Start:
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


def _firing_items(law: Any, threshold: int, budgets: Array) -> Start:
    def draw(rng: np.random.Generator, n: int) -> Array:
        chances = law.rvs(size=n, random_state=rng).clip(1e-12)
        trial = threshold + rng.negative_binomial(threshold, chances)[:, None]
        return 1.0 * trial * (trial <= budgets)

    fires, trials = firing_worths(law, threshold, budgets)
    return steady(fires - (fires / trials).max() * trials, draw)
