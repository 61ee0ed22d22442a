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

from bayesbandits.analysis.stopping import Stop, require_rule
from bayesbandits.choice.choosing import require_oracle
from bayesbandits.data.arms import read_arm_labels
from bayesbandits.errors import listing, require_count, require_range, require_size
from bayesbandits.policies.duels import copeland
from bayesbandits.policies.whittle import read_transitions
from bayesbandits.simulation import games, worlds
from bayesbandits.simulation.environment import Environment, is_law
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


def best_arm(environment: Environment, stop: Stop | None = None) -> Environment:
    """Judge by simple regret: the gap of the arm that `Bandit.verdict` names.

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
    """Pay a fixed sequence. Regret is against the best arm in hindsight, and may be negative.

    Parameters
    ----------
    rewards : DataFrame, dict of columns or 2-D array
        By round and arm. After the last row, it starts again.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.problems.adversarial({"A": [1, 0, 0], "B": [0, 1, 1]})
    Environment with arms 'A', 'B'
    """
    arms, table = worlds.read_by_arm(rewards, "rewards")
    game = Game(games.Hindsight, "Regret in hindsight")
    return _playing(Environment(arms, worlds.scripted(table)), game)


def duelling(preferences: Any) -> Environment:
    """Stage duels. The arms are all the ordered pairs, an item with itself included.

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
    items, table = worlds.read_by_arm(preferences, "preferences")
    rows = preferences.index if isinstance(preferences, pd.DataFrame) else None
    if rows is not None and not isinstance(rows, pd.RangeIndex):
        if len(rows) != len(items) or set(rows) != set(items):
            raise ValueError(f"preferences has the rows {listing(rows)}, not {listing(items)}")
        table = table[rows.get_indexer(items)]
    if len(table) != len(items) or table.min() < 0 or not np.allclose(table + table.T, 1):
        raise ValueError("preferences must be a square of chances, with P[a, b] + P[b, a] = 1")
    scores = copeland(0.5 + table - table.T) / max(len(items) - 1, 1)
    start = worlds.steady(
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
    return Environment(
        labels, worlds.markov(*np.broadcast_arrays(p01, p11, range(len(labels)))[:2])
    )


def rotting(means: Any, noise_sd: float = 1.0) -> Environment:
    """Let each arm's mean fall as it is played. Regret is against the best use of as many pulls.

    Parameters
    ----------
    means : DataFrame, dict of columns or 2-D array
        By pull and arm, never rising. The last row holds for ever.
    noise_sd : float, default 1
        The sd of the Normal noise.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.problems.rotting({"fad": [1, 0.5, 0], "staple": [0.4, 0.4, 0.4]}, noise_sd=0.1)
    Environment with arms 'fad', 'staple'
    """
    arms, table = worlds.read_by_arm(means, "means")
    require_range("noise_sd", noise_sd, 0)
    rises = np.argwhere(np.diff(table, axis=0) > 0)
    if rises.size:
        raise ValueError(
            f"the mean of arm {arms[rises[0, 1]]!r} rises at pull {rises[0, 0] + 2}; a rotting "
            "arm's mean must never rise"
        )
    start = worlds.steady(table[0], lambda rng, n: rng.normal(0, noise_sd, (n, len(arms))))
    return _playing(Environment(arms, start), Game(partial(games.Rotting, means=table)))


def firing(chances: Any, threshold: int, budgets: Any) -> Environment:
    """Offer a fresh item in each round, as `FiringUCB` describes. The arms are the budgets.

    Regret is the fires that the best fixed budget would have got from as many trials, less those
    of the budgets played.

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
    start = worlds.firing_items(chances, threshold, np.array(labels))
    return _playing(Environment(labels, start), Game(measure="Fires lost"))


def _playing(environment: Any, game: Game) -> Environment:
    if not isinstance(environment, Environment):
        raise ValueError(f"environment must be an Environment, not {type(environment).__name__}")
    if environment._game is not None:
        raise ValueError(
            "this environment already has a regret of its own. Pass one that does not come from "
            "bb.problems."
        )
    if environment._has_lags:
        raise ValueError("an environment with lags= plays one arm a period, with the usual regret")
    environment = copy(environment)
    environment._game = game
    return environment
