"""Information-directed sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array
from bayesbandits.errors import require_size
from bayesbandits.policies.base import Mixing, chance_of_best
from bayesbandits.policies.situation import Situation


@dataclass(kw_only=True)
class InformationDirected(Mixing):
    """Variance-based information-directed sampling (Russo and Van Roy, 2018).

    The policy chooses at random between at most two arms. Their probabilities minimise the squared
    expected regret divided by the information that the reward gives about which arm is best. The
    policy treats all arms as equally noisy.

    Parameters
    ----------
    draws : int, default 1000
        The number of posterior draws for each choice. An engine with particles uses those instead.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(3), bb.InformationDirected(), seed=0)
    >>> bandit.update(bandit.select(), 1)
    """

    needs = ("posterior",)
    draws: int = 1000

    def __post_init__(self) -> None:
        require_size("draws", self.draws, least=10)
        self._kept: dict[str, Any] = {}

    def _bind(self, model: Model, sign: int) -> None:
        self._kept = {}

    def _mix(self, situation: Situation, rng: np.random.Generator, kept: dict[str, Any]) -> Array:
        scores, weights = situation.sample_scores(rng, self.draws, cache=kept)
        return optimal_mix(np.ascontiguousarray(scores.T), weights)

    def _chances(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self._mix(situation, rng, self._kept)

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        return np.mean([self._mix(situation, rng, {}) for _ in range(200)], axis=0)


@np.errstate(all="ignore")
def optimal_mix(scores: Array, weights: Array) -> Array:
    """Return the probabilities of the arms that minimise squared expected regret over information.

    `scores` has shape (arms, draws), and `weights` has one for each draw.
    """
    top, means = scores.max(0), scores @ weights
    wins = scores == top
    wins = wins * (weights / np.add.reduce(wins, dtype=float))
    chances = wins.sum(1)
    shifts = wins @ scores.T - chances[:, None] * means
    information = (1 / np.maximum(chances, 1e-300)) @ shifts**2
    regret = np.maximum(top @ weights - means, 0)
    if np.count_nonzero(chances) == 1 or not information.max() > 1e-24 * (means**2).max():
        return chance_of_best(means[None], np.ones(1))
    # An arm can be in the best pair only if no other has both less regret and more information.
    order = regret.argsort()
    front = order[information[order] >= np.maximum.accumulate(information[order])]
    regret, information = regret[front], information[front]
    by_regret, by_information = regret[:, None] - regret, information[:, None] - information
    share = np.fmin(np.fmax(regret / by_regret - 2 * information / by_information, 0), 1)
    ratio = (regret + share * by_regret) ** 2 / (information + share * by_information)
    first, second = divmod(int(np.fmin(ratio, np.inf).argmin()), len(front))
    mix = np.zeros(len(means))
    mix[front[first]] += share[first, second]
    mix[front[second]] += 1 - share[first, second]
    return mix
