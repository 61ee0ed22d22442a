"""Upper confidence bounds from each arm's own rewards."""

from abc import abstractmethod
from dataclasses import dataclass
from math import log

import numpy as np

from bayesbandits.data.divergence import FAMILIES, kl_bound, require_family
from bayesbandits.data.model import Model
from bayesbandits.data.types import Array
from bayesbandits.errors import (
    require_count,
    require_positive_or_none,
    require_range,
)
from bayesbandits.policies.base import CountingPolicy
from bayesbandits.policies.situation import Situation


class _Optimistic(CountingPolicy):
    """The base class of the UCB policies that use only each arm's own rewards.

    A pending decision counts as a pull at the arm's current mean, which spreads a batch over arms.
    """

    @abstractmethod
    def _bound(self, means: Array, counts: Array, situation: Situation) -> Array: ...

    def _rule(self, situation: Situation) -> Array:
        return self._bound(situation.means, situation.pulls + situation.pending, situation)


@dataclass(kw_only=True)
class UCB(_Optimistic):
    """Play the highest mean + sqrt(2 alpha sigma² ln t / n).

    Parameters
    ----------
    alpha : float, default 4
    sigma : float, optional
        The noise's sub-Gaussian scale: its sd if Normal, or half its range. The default is 0.5
        while all rewards are from 0 to 1, which gives UCB1. For other rewards it is each arm's
        estimated sd. alpha=3, sigma=1 gives sqrt(2 ln t³ / n).

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.UCB(), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0.6, 0.5], "n": [100, 2]}, count="n")
    >>> bandit.select().arm
    'B'
    """

    alpha: float = 4.0
    sigma: float | None = None

    def __post_init__(self) -> None:
        require_range("alpha", self.alpha, 0)
        require_positive_or_none("sigma", self.sigma)

    def _bound(self, means: Array, counts: Array, situation: Situation) -> Array:
        sigma = self.sigma or situation.sub_gaussian_scales
        return means + np.sqrt(2 * self.alpha * sigma**2 * log(situation.round) / counts)


@dataclass(kw_only=True)
class KLUCB(_Optimistic):
    """Play the highest q with n kl(mean, q) <= ln t + c ln ln t.

    Parameters
    ----------
    family : {"bernoulli", "gaussian", "poisson"}, default "bernoulli"
        "bernoulli" suits any rewards in [0, 1]. A reward outside the family's range is an error.
    sigma : float, optional
        The Gaussian family's sd. By default it is estimated for each arm.
    c : float, default 0
        The theory uses 3.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.KLUCB(family="poisson"), seed=0)
    >>> bandit.update(bandit.select(), 3)
    """

    _from_model = ("_sign",)
    family: str = "bernoulli"
    sigma: float | None = None
    c: float = 0.0

    def __post_init__(self) -> None:
        require_family(self.family)
        require_positive_or_none("sigma", self.sigma)
        require_range("c", self.c, 0)

    def _bind(self, model: Model, sign: int) -> None:
        self._sign = sign

    def _check(self, reward: float) -> None:
        low, high = FAMILIES[self.family]
        if not low <= reward <= high:
            raise ValueError(
                f"the reward is {reward:g}, outside the {self.family} family's range. Give KLUCB "
                "the family= that fits the rewards."
            )

    def _bound(self, means: Array, counts: Array, situation: Situation) -> Array:
        log_t = log(situation.round)
        level = (log_t + self.c * log(max(log_t, 1))) / counts
        sigma = self.sigma or (situation.noise_sds if self.family == "gaussian" else 1.0)
        return self._sign * kl_bound(self._sign * means, level, self.family, sigma, self._sign)


@dataclass(kw_only=True)
class MOSS(_Optimistic):
    """Play the highest mean + sqrt(4 sigma² max(0, ln(T / (K n))) / n).

    Parameters
    ----------
    horizon : int
        The number of rounds, T.
    sigma : float, optional
        As in `UCB`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.MOSS(horizon=1000), seed=0)
    >>> bandit.update(bandit.select(), 1)
    """

    horizon: int
    sigma: float | None = None

    def __post_init__(self) -> None:
        require_count("horizon", self.horizon)
        require_positive_or_none("sigma", self.sigma)

    def _bound(self, means: Array, counts: Array, situation: Situation) -> Array:
        shortfall = np.log(np.maximum(self.horizon / len(situation.all_arms) / counts, 1))
        sigma = self.sigma or situation.sub_gaussian_scales
        return means + 2 * sigma * np.sqrt(shortfall / counts)
