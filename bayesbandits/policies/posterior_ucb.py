"""Upper bounds from the posterior."""

from dataclasses import dataclass
from math import log, pi, sqrt

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import require_count, require_positive, require_range
from bayesbandits.policies.base import ValuingPolicy
from bayesbandits.policies.situation import Situation


@dataclass(kw_only=True)
class BayesUCB(ValuingPolicy):
    """Play the highest posterior quantile, at level 1 - 1 / (t (ln horizon)^c).

    Quantiles are exact for conjugate and linear-Gaussian rewards. Otherwise they come from the
    engine's particles, or from 2,000 draws, and so cannot exceed the largest draw.

    Parameters
    ----------
    c : float, default 0
        The theory uses 5.
    horizon : int, optional
        Needed unless `c` is 0.

    Notes
    -----
    The policy is that of Kaufmann et al. (2012), except that round 1 uses the level of round 2.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(3), bb.BayesUCB(), seed=0)
    >>> bandit.update(bandit.select(), 1)
    """

    needs = ("posterior", "counts")
    c: float = 0.0
    horizon: int | None = None

    def __post_init__(self) -> None:
        require_range("c", self.c, 0)
        if self.c or self.horizon is not None:
            require_count("horizon", self.horizon, least=3)

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        # The level of round 1 would be 0, so it uses the level of round 2.
        tail = 1 / (max(2, situation.round + 1) * log(self.horizon or 3) ** self.c)
        return situation.upper_bounds(tail, rng)


@dataclass(kw_only=True)
class GPUCB(ValuingPolicy):
    """Play the highest posterior mean + sqrt(2 scale ln(K t² π² / (6 delta))) sd.

    Parameters
    ----------
    delta : float, default 0.1
    scale : float, default 1
        Below 1, it explores less than the theory asks.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.gaussian_model(3), bb.GPUCB(), seed=0)
    >>> bandit.update(bandit.select(), 0.4)
    """

    needs = ("posterior", "counts")
    delta: float = 0.1
    scale: float = 1.0

    def __post_init__(self) -> None:
        require_positive("delta", self.delta)
        require_range("delta", self.delta, 0, 1)
        require_range("scale", self.scale, 0)

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        means, sds = situation.score_moments(rng)
        t = situation.round + 1
        beta = 2 * self.scale * log(len(situation) * (t * pi) ** 2 / (6 * self.delta))
        return means + sqrt(beta) * sds
