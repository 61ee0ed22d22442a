"""Thompson sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import require_range
from bayesbandits.policies.base import PROPENSITY_DRAWS, Policy, chance_of_best, drawn_from
from bayesbandits.policies.situation import Agent, Situation


@dataclass(kw_only=True)
class ThompsonSampling(Policy):
    """Play the arm that is best under one draw from the posterior.

    All the arms are scored under the same draw, so correlations between arms are respected. Ties
    break at random.

    Parameters
    ----------
    scale : float, default 1
        Shrinks each draw toward the posterior mean, to explore less: 1 is plain Thompson sampling
        and 0 is greedy. With many parameters, about 0.5 often earns more over a short horizon.
        The posterior itself is unchanged.

    Notes
    -----
    With conjugate, Gaussian and GLM posteriors, `scale` shrinks θ. With other posteriors it shrinks
    the rewards. At a scale of 0, the best arm may never be played.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), bb.ThompsonSampling(), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0, 1], "n": [50, 50]}, count="n")
    >>> bandit.select().arm
    'B'
    """

    needs = ("posterior",)
    scale: float = 1.0

    def __post_init__(self) -> None:
        require_range("scale", self.scale, 0, 1)
        self._kept: dict[str, Any] = {}

    def _bind(self, model: Model, sign: int) -> None:
        self._kept = {}

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return situation.best(situation.draw_scores(self.scale), rng)

    def _choose_many(self, agent: Agent, contexts: Columns, n: int) -> Array | None:
        own = type(self).choose is ThompsonSampling.choose
        rewards = agent.posterior.draw_at_arms(contexts, n, self.scale) if own else None
        if rewards is None or np.isnan(rewards).any():
            return None
        scores = rewards if agent.sign > 0 else -rewards
        best = scores.argmax(1)
        tops = scores == scores[np.arange(n), best, None]
        if np.count_nonzero(tops) > n:  # some rows have ties
            best = (tops * (1 + agent.rng.random(tops.shape))).argmax(1)
        return best

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        return situation.draw_scores(self.scale)

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        return chance_of_best(*situation.sample_scores(rng, scale=self.scale))

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        sample = situation.sample_scores(rng, PROPENSITY_DRAWS, scale=self.scale, cache=self._kept)
        return drawn_from(chance_of_best(*sample), rng)
