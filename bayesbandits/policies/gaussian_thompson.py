"""Thompson sampling with no model."""

from dataclasses import dataclass

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import require_positive_or_none
from bayesbandits.policies.base import (
    PROPENSITY_DRAWS,
    Mixing,
    chance_of_best,
    untried_first,
    untried_in_sets,
)
from bayesbandits.policies.situation import Situation


@dataclass(kw_only=True)
class GaussianThompson(Mixing):
    """Play the highest draw from Normal(mean, sigma² / n), after trying each arm once.

    Parameters
    ----------
    sigma : float, optional
        The noise sd. By default it is estimated for each arm.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.GaussianThompson(sigma=2), seed=0)
    >>> bandit.update(bandit.select(), -0.7)
    """

    sigma: float | None = None

    def __post_init__(self) -> None:
        require_positive_or_none("sigma", self.sigma)

    def _drawn(self, situation: Situation, rng: np.random.Generator, *draws: int) -> Array:
        noise = rng.standard_normal((*draws, len(situation)))
        sigma = self.sigma or situation.noise_sds
        return situation.means + noise * sigma / np.sqrt(situation.pulls)

    def _scores(self, situation: Situation, rng: np.random.Generator, *draws: int) -> Array:
        pulls, pending = situation.pulls, situation.pending
        return untried_first(pulls, pending, lambda: self._drawn(situation, rng, *draws))

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        pulls, pending = situation.pulls, situation.pending
        return untried_in_sets(pulls, pending, lambda: self._drawn(situation, rng))

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return situation.best(self._scores(situation, rng), rng)

    def _chances(
        self, situation: Situation, rng: np.random.Generator, draws: int = PROPENSITY_DRAWS
    ) -> Array:
        scores = np.atleast_2d(self._scores(situation, rng, draws))
        return chance_of_best(scores, np.ones(len(scores)) / len(scores))

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self._chances(situation, rng, max(1000, 10**6 // len(situation)))
