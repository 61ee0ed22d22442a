"""OSSB of Combes, Magureanu and Proutiere (2017)."""

from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from scipy.optimize import linprog

from bayesbandits.data.divergence import FAMILIES, kl, require_family
from bayesbandits.data.model import Model
from bayesbandits.data.types import Array
from bayesbandits.errors import (
    Unsuitable,
    require_positive_or_none,
    require_range,
)
from bayesbandits.policies.base import IndexPolicy, untried_first
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.structured import Structured

_TINY, _HUGE = 1e-9, 1e6


@dataclass(kw_only=True)
class OSSB(Structured, IndexPolicy):
    """Explore each arm at the rate that the regret lower bound asks for at the estimated θ.

    θ is estimated by weighted least squares, after one try of each arm.

    Parameters
    ----------
    family, sigma : default "gaussian", with an estimated sd
        The rewards' distribution, as in `KLUCB`.
    epsilon, gamma : float, default 0
        `epsilon` is the share of exploring rounds that go to the least played arm. Each arm is
        explored at 1 + `gamma` times the lower bound's rate.

    Notes
    -----
    A continuous θ is put on a grid, and several arms may be best within the estimate's cell. Unlike
    the paper's algorithm, this one chooses among those arms by their upper bounds.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(pd.DataFrame({"A": [1, 1], "B": [0, 2]}), bb.OSSB(), seed=0)
    >>> bandit.update(bandit.select(), 0.9)
    """

    _from_model = ("_sign", "_solved", "_unit")
    family: str = "gaussian"
    sigma: float | None = None
    epsilon: float = 0.0
    gamma: float = 0.0

    def __post_init__(self) -> None:
        require_family(self.family)
        require_positive_or_none("sigma", self.sigma)
        require_range("epsilon", self.epsilon, 0, 1)
        require_range("gamma", self.gamma, 0)
        self._explorations = 0

    def _bind(self, model: Model, sign: int) -> None:
        super()._bind(model, sign)
        means = sign * self._structure.means
        if (means != means.clip(*FAMILIES[self.family])).any():
            raise Unsuitable(f"some means lie outside the {self.family} family's range")
        self._sign, self._solved = sign, dict[tuple[int, bytes], Array]()
        # The rates are solved once for this sd, and grow with the square of the real one.
        self._unit = float(np.ptp(means)) or 1.0

    def _rates(self, point: int, arms: Array) -> Array:
        """Return how often to pull each arm, per ln t, if the true θ is the grid point `point`.

        The rates solve a linear programme: rule out every confusable θ with the least regret. A θ
        is confusable if the best arm has the same mean there, but another arm is better.
        """
        key = (point, arms.tobytes())
        if key not in self._solved:
            structure, table = self._structure, self._structure.means[arms]
            means = table[:, point]
            best = int(means.argmax())
            level, gaps = means[best], means[best] - means
            low, high = structure.low[arms[best]], structure.high[arms[best]]
            alike = (low <= level + _TINY) & (high >= level - _TINY)
            # A neighbouring cell may already have another winner, by less than the grid can tell.
            rivals = alike & (structure.low[arms].max(0) > high + _TINY)
            rates, unit = np.zeros(len(arms)), self._unit
            worse = gaps > _TINY
            if rivals.any() and worse.any():
                laws = self._sign * means[worse, None], self._sign * table[worse][:, rivals]
                evidence = np.nan_to_num(kl(*laws, self.family, unit)).clip(1 / _HUGE, _HUGE)
                rates[worse] = linprog(gaps[worse] / unit, -evidence.T, -np.ones(rivals.sum())).x
            self._solved[key] = rates
        return self._solved[key]

    def _plan(self, situation: Situation, choosing: bool) -> Array:
        """Return a value for each arm on offer. The arm with the highest value is to be played.

        If `choosing` is true and this round explores, add 1 to the count of exploring rounds.
        """
        arms, structure = self._candidates(situation), self._structure

        def rule() -> Array:
            pulls, means = self._observed(situation)
            point = int((pulls @ (structure.means - means[:, None]) ** 2).argmin())
            rates, counts = self._rates(point, arms), situation.pulls + situation.pending
            sigma: Any = self.sigma or situation.noise_sds
            if self.family == "gaussian":
                rates = rates * (sigma / self._unit) ** 2
            level = log(situation.round)
            if (counts >= (1 + self.gamma) * rates * level).all():
                # Optimism settles which arm is best within a cell of the grid.
                hopes = situation.means + sigma * np.sqrt(2 * level / counts)
                return hopes.clip(structure.low[arms, point], structure.high[arms, point])
            behind = counts.min() <= self.epsilon * (self._explorations + 1)
            self._explorations += choosing
            return -counts if behind else rates / counts

        return untried_first(situation.pulls, situation.pending, rule)

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self._plan(situation, choosing=False)

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return situation.best(self._plan(situation, choosing=True), rng)
