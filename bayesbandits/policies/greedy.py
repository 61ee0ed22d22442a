"""Greedy play, with or without random exploration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array
from bayesbandits.errors import require_range
from bayesbandits.policies.base import Policy, chance_of_best, untried_first
from bayesbandits.policies.situation import Situation


@dataclass(kw_only=True)
class EpsilonGreedy(Policy):
    """Play a random arm with chance epsilon, and otherwise the one that looks best.

    With a model, arms are judged by its maximum-likelihood fit, refitted whenever the rows have
    grown by 5%. If the bandit has only arm labels and no model, arms are judged by their mean
    rewards, after one try each.

    Parameters
    ----------
    epsilon : float or function, default 0.1
        0 is greedy. A function of the round, counted from 1, makes it decay; values above 1 count
        as 1.

    Notes
    -----
    A very weak pull toward the prior keeps the fit finite, here and in `GLMUCB`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.EpsilonGreedy(epsilon=lambda t: 10 / t), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0, 1], "n": [50, 49]}, count="n")
    >>> bandit.probabilities().round(2).tolist()
    [0.05, 0.95]
    """

    _from_model = ("needs",)
    epsilon: float | Callable[[int], float] = 0.1

    def __post_init__(self) -> None:
        if not callable(self.epsilon):
            require_range("epsilon", self.epsilon, 0, 1)

    def _bind(self, model: Model, sign: int) -> None:
        self.needs = ("fit", "counts") if model.has_posterior else ("statistics",)

    def _epsilon(self, situation: Situation) -> float:
        if not callable(self.epsilon):
            return self.epsilon
        epsilon = self.epsilon(situation.round + 1)
        require_range("epsilon(t)", epsilon, 0)
        return min(1.0, epsilon)

    def _scores(self, situation: Situation) -> Array:
        if "fit" in self.needs:
            return situation.fitted_scores()
        return untried_first(situation.pulls, situation.pending, lambda: situation.means)

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        if self._epsilon(situation) > rng.random():
            return int(rng.integers(len(situation)))
        return situation.best(self._scores(situation), rng)

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        epsilon, greedy = self._epsilon(situation), self._scores(situation)
        return epsilon / len(situation) + (1 - epsilon) * chance_of_best(greedy[None], np.ones(1))
