"""UCB-S of Lattimore and Munos (2014)."""

from dataclasses import dataclass

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import require_positive, require_positive_or_none
from bayesbandits.policies.base import IndexPolicy
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.structured import Confident


@dataclass(kw_only=True)
class UCBS(Confident, IndexPolicy):
    """Play the arm with the highest mean at any plausible θ.

    θ is plausible if every arm's mean at θ is within sqrt(alpha sigma² ln t / n) of the arm's
    observed mean. If no θ is plausible, the paper allows any arm. This policy then plays the
    highest observed mean plus that width.

    Parameters
    ----------
    alpha : float, default 4
        Unlike `UCB`'s width, this has no factor 2.
    sigma : float, optional
        As in `UCB`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> bb.Bandit(pd.DataFrame({"A": [3, 0], "B": [0, 2]}), bb.UCBS()).select().arm
    'A'
    """

    alpha: float = 4.0
    sigma: float | None = None

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)
        require_positive_or_none("sigma", self.sigma)
        self._level = self.alpha

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        candidates, plausible = self._candidates(situation), self._confidence_set(situation)
        if not np.count_nonzero(plausible):
            return situation.means + self._widths(situation, situation.pulls + situation.pending)
        # A cell of the grid may reach far past the confidence set, so cap each arm's mean.
        highest = self._structure.high.compress(plausible, 1).max(1)[candidates]
        return np.minimum(highest, situation.means + self._widths(situation, situation.pulls))
