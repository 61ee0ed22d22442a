"""Policies that estimate a scalar θ by inverting an arm's mean."""

from dataclasses import dataclass
from math import log

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable, require_positive
from bayesbandits.policies.base import IndexPolicy, untried_first
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.structured import Structured, regions_of


@dataclass(kw_only=True)
class WAGP(Structured, IndexPolicy):
    """The weighted-arm greedy policy for global bandits (Atan, Tekin and van der Schaar, 2015).

    Each arm estimates a scalar θ by inverting its mean reward, so its mean should be monotone in θ.
    The policy is greedy at the average of those estimates, weighted by pulls.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> means = pd.DataFrame({"A": [0.9, 0.5, 0.1], "B": [0.2, 0.4, 0.6]}, index=[0.0, 0.5, 1.0])
    >>> bandit = bb.Bandit(means, bb.WAGP(), seed=0)
    >>> bandit.learn({"arm": ["A"], "reward": [0.1]})
    >>> bandit.select().arm
    'B'
    """

    _from_model = ("_theta",)

    def _bind(self, model: Model, sign: int) -> None:
        super()._bind(model, sign)
        theta = self._structure.theta
        values = theta.to_numpy() if theta.shape[1] else theta.index.to_numpy()[:, None]
        if values.shape[1] != 1 or values.dtype.kind not in "iuf":
            raise Unsuitable("θ is not one number")
        self._theta = values[:, 0]

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        arms = self._candidates(situation)
        pulls, means = self._observed(situation)
        if not pulls.any():
            return -situation.pending
        structure, points = self._structure, np.arange(len(self._theta))
        inverted = np.interp(structure.locate(self._every, means), points, self._theta)
        theta = pulls @ inverted / pulls.sum()
        if structure.is_finite:
            return structure.means[arms, np.abs(self._theta - theta).argmin()]
        return structure.between(float(np.interp(theta, self._theta, points)))[arms]


@dataclass(kw_only=True)
class UCBG(Structured, IndexPolicy):
    """UCB-g for regional bandits (Wang, Zhou and Shen, 2018).

    Arms whose means depend on the same coordinate of θ form a group; the groups are read from the
    model. Each group estimates its coordinate by inverting the mean of its most played arm. The
    policy plays the highest fitted mean + width (a ln t / N)^power, where N counts the group's
    pulls and a is one more than the group's size.

    Parameters
    ----------
    width, power : float, default 1 and 0.5
        Where D1 |Δθ|^g1 <= |Δmean| <= D2 |Δθ|^g2, the paper sets width = D2 D1^(-g2 / g1) and
        power = g2 / (2 g1). The defaults suit means of unit slope.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(3), bb.UCBG(), seed=0)
    >>> bandit.update(bandit.select(), 1)
    """

    _from_model = ("_groups",)
    _sweep = True
    width: float = 1.0
    power: float = 0.5

    def __post_init__(self) -> None:
        require_positive("width", self.width)
        require_positive("power", self.power)

    def _bind(self, model: Model, sign: int) -> None:
        super()._bind(model, sign)
        regions = regions_of(model)
        self._groups = [np.flatnonzero(regions == region) for region in np.unique(regions)]

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        arms = self._candidates(situation)
        pulls, means = self._observed(situation)
        pending, structure = situation.all_arms.pending, self._structure
        indices, seen, waiting = np.empty((3, len(pulls)))
        for group in self._groups:
            leader = group[[pulls[group].argmax()]]
            seen[group], waiting[group] = pulls[group].sum(), pending[group].sum()
            level = (len(group) + 1) * log(situation.round + 1) / max((seen + waiting)[group[0]], 1)
            fitted = structure.between(structure.locate(leader, means[leader]).item())[group]
            indices[group] = fitted + self.width * level**self.power
        return untried_first(seen[arms], waiting[arms], lambda: indices[arms])
