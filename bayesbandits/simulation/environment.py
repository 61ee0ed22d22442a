"""Environments to simulate bandits in.

A `Start` is a function that begins a run. It takes the run's random generator, and returns a
function that gives the next n rounds at each call. A region is the continuous set of inputs that an
`Interval` or a `Simplex` lets an arm take. An open dimension is one that accepts new coords while
the bandit runs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms, read_labels
from bayesbandits.data.fields import Field
from bayesbandits.data.model_free import OUTCOME
from bayesbandits.data.regions import Region
from bayesbandits.data.tables import as_list, read_table
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing


@dataclass
class Rounds:
    """Every arm's mean and outcomes in a block of rounds, with shape (rounds, arms, ...)."""

    means: Array
    outcomes: dict[str, Array]
    contexts: dict[str, Array] = field(default_factory=dict)  # by round only
    rewards: Callable[[], Array] | None = None  # if they are not simply the one outcome
    truth: Any = None  # a model's `Truth`, which can also evaluate points in a region
    rows: Any = None  # with `truth`, the inputs of every round and arm, and the number of rows


# A world is an environment during one run. Each call returns its next n rounds.
type World = Callable[[int], Rounds]
# Starts a world, with the generator of its run.
type Start = Callable[[np.random.Generator], World]


def steady(means: Array, draw: Callable[[np.random.Generator, int], Array]) -> Start:
    """Return a `Start` for arms with fixed means, where `draw(rng, n)` gives n rounds' outcomes."""
    return lambda rng: (
        lambda n: Rounds(np.broadcast_to(means, (n, len(means))), {OUTCOME: draw(rng, n)})
    )


def is_law(law: Any) -> bool:
    """Tell whether this is a SciPy distribution with all its parameters set."""
    return hasattr(law, "rvs") and not getattr(law, "numargs", 0)


class Environment:
    """A source of contexts and outcomes for `simulate`. Build one with a ``from_`` method.

    The module `problems` has environments for sets, duels, adversaries and changing arms.

    Attributes
    ----------
    arms : list
        The labels.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.Environment.from_model(bb.bernoulli_model(["A", "B"]), {"p": [0.3, 0.5]}).arms
    ['A', 'B']
    """

    def __init__(self, arms: Sequence[Label], start: Start, sign: int = 1) -> None:
        self.arms, self._start, self._sign = list(Arms(arms, {}).labels), start, sign
        self._game: Any = None  # for problems that have their own turns or regret
        self._program: Any = None  # if it simulates a model
        self._length: int | None = None  # the most rounds that it can play

    def __repr__(self) -> str:
        return f"Environment with arms {listing(self.arms)}"

    @property
    def _region(self) -> Region | None:
        return self._program.arms.region if self._program else None

    @property
    def _has_lags(self) -> bool:
        return bool(self._program and self._program.schema.earlier)

    @property
    def _labels(self) -> dict[str, list[Label]]:
        """The coords of the dimension that each index input refers to, by the input's name."""
        inputs = self._program.schema.inputs if self._program else {}
        return {name: list(field.codes) for name, field in inputs.items() if field.codes}

    def _positions(self, arms: Arms) -> Array:
        """Return the position of each of a bandit's arms among the environment's arms.

        Raise a ValueError if they do not match. The caller puts the bandit's name before its
        message.
        """
        labels: Sequence[Label] = arms.labels
        region = self._region
        if region:
            own, points = self._program.arms, arms.covering()
            if set(arms.columns) != set(own.columns):
                raise ValueError(f"must set the environment's arm inputs, {listing(own.columns)}")
            labels = own.matching(arms.columns, len(arms))
            if None in labels or not region.contains(points.columns):
                raise ValueError(f"has arms outside the environment's {listing(region.parts)}")
        elif arms.region:
            raise ValueError("has a region, so the environment's model needs one too")
        elif set(labels) != set(self.arms):
            raise ValueError(
                f"has the arms {listing(labels)}, but the environment has {listing(self.arms)}"
            )
        positions = {label: position for position, label in enumerate(self.arms)}
        return np.array([positions[label] for label in labels])

    @classmethod
    def from_model(cls, model: Any, theta: Any, contexts: Any = None) -> Self:
        """Simulate a reward model.

        Parameters
        ----------
        model : RewardModel
            Or a builder's PyMC model. If its arms have a region, a bandit may have any arms in it.
        theta : dict, xarray.DataTree or None
            The true value of each free variable. Given a posterior, as from `Bandit.posterior` or
            `pm.sample`, each run takes one of its draws. None draws from the prior for each run.
            A builder's `variance` may be left out, and is then 1.
        contexts : DataFrame, dict of columns or function, optional
            The inputs that the arms do not set: a table, whose rows are drawn with replacement, or
            a function of a generator and n that returns a table of n rows. Include any input that
            only a `Constraint` reads. If the model has an open dimension of time, a table has a
            row for each round, and is played in order.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> def contexts(rng, n):
        ...     return {"x": rng.normal(size=(n, 2))}
        >>> bb.Environment.from_model(bb.linear_model(3, n_features=2), None, contexts)
        Environment with arms 0, 1, 2
        """
        from bayesbandits.simulation.model_world import ModelWorlds  # imports PyMC

        worlds = ModelWorlds(model, theta, contexts)
        environment = cls(worlds.program.arms.labels, worlds.start, worlds.sign)
        environment._program, environment._length = worlds.program, worlds.length
        return environment

    @classmethod
    def from_distributions(cls, distributions: Any) -> Self:
        """Give each arm a fixed distribution of rewards.

        Parameters
        ----------
        distributions : dict or list of frozen SciPy distributions
            By label. A list's labels are 0, 1, 2, ...

        Examples
        --------
        >>> from scipy import stats
        >>> import bayesbandits as bb
        >>> bb.Environment.from_distributions({"A": stats.norm(0, 1), "B": stats.poisson(2)})
        Environment with arms 'A', 'B'
        """
        if isinstance(distributions, list | tuple | np.ndarray):
            distributions = dict(enumerate(distributions))
        if not isinstance(distributions, Mapping | pd.Series) or not len(distributions):
            raise ValueError(f"distributions must be a dict or a list, not {distributions!r}")
        laws = dict(distributions)
        for arm, law in laws.items():
            if not is_law(law) or np.ndim(law.mean()) or not np.isfinite(law.mean()):
                raise ValueError(
                    f"arm {arm!r} needs a frozen SciPy distribution with a finite mean, such as "
                    "stats.bernoulli(0.3)"
                )
        means = np.array([law.mean() for law in laws.values()])

        def draw(rng: np.random.Generator, n: int) -> Array:
            return np.column_stack([law.rvs(size=n, random_state=rng) for law in laws.values()])

        return cls(list(laws), steady(means, draw))

    @classmethod
    def from_labelled(cls, features: Any, labels: Any) -> Self:
        """Turn a classification data set into a bandit, with reward 1 for the right label.

        Each run goes through the rows in a new random order, again and again if it must.

        Parameters
        ----------
        features : 2-D array or DataFrame
            A row becomes the context "x".
        labels : array
            The arms are its distinct values, sorted.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bb.Environment.from_labelled([[0.1, 2.0], [0.7, 1.0]], ["cat", "dog"])
        Environment with arms 'cat', 'dog'
        """
        given, rows = read_table({"features": features, "labels": labels}, "the data set")
        features, labels = given.values()
        if np.ndim(features) != 2 or not len(rows):
            raise ValueError("features must have one row for each example, and at least one row")
        x = Field("features", np.shape(features)[1:]).many(features, rows)
        answers, arms = pd.factorize(pd.Series(read_labels(labels, "labels")), sort=True)

        def start(rng: np.random.Generator) -> World:
            order = np.empty(0, int)

            def rounds(n: int) -> Rounds:
                nonlocal order
                passes = [rng.permutation(len(x)) for _ in range(len(order), n, len(x))]
                shown, order = np.split(np.concatenate([order, *passes]), [n])
                right = 1.0 * (answers[shown, None] == np.arange(len(arms)))
                return Rounds(right, {OUTCOME: right}, {"x": x[shown]})

            return rounds

        return cls(as_list(arms), start)

    @classmethod
    def from_ratings(cls, table: Any, *, arm: str = "arm", reward: str = "reward") -> Self:
        """Draw each arm's rewards, with replacement, from its rows in a table.

        Parameters
        ----------
        table : DataFrame or dict of columns
        arm, reward : str
            The names of the two columns to use.

        Examples
        --------
        >>> import bayesbandits as bb
        >>> bb.Environment.from_ratings({"arm": ["A", "B", "A"], "reward": [4, 5, 2]})
        Environment with arms 'A', 'B'
        """
        given, rows = read_table(table, "the table")
        if arm not in given or reward not in given or not len(rows):
            raise ValueError(
                f"the table needs rows, and the columns {arm!r} and {reward!r}; "
                f"it has {listing(given)}"
            )
        codes, arms = pd.factorize(pd.Series(read_labels(given[arm], repr(arm))), sort=True)
        ratings = Field(reward).many(given[reward], rows)
        counts = np.bincount(codes)
        ordered = ratings[np.argsort(codes, kind="stable")]
        means = np.bincount(codes, ratings) / counts
        firsts = counts.cumsum() - counts

        def draw(rng: np.random.Generator, n: int) -> Array:
            return ordered[firsts + (rng.random((n, len(counts))) * counts).astype(int)]

        return cls(as_list(arms), steady(means, draw))


def require_environment(environment: Any) -> None:
    if not isinstance(environment, Environment):
        raise ValueError(f"environment must be an Environment, not {type(environment).__name__}")
