"""ALGORITHM-C of Gupta, Chaudhari, Mukherjee, Joshi and Yağan (arXiv 1810.08164).

An arm is competitive if it is the best arm at some θ that is still plausible.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.special import entr

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import require_positive, require_positive_or_none, require_range
from bayesbandits.policies.base import Origin, Policy, chance_of_best
from bayesbandits.policies.lucb import LUCB
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.structured import Confident
from bayesbandits.policies.verdict import Verdict

_BINS = 32


@dataclass
class Competitive(Confident):
    """Drop the arms that are best for no plausible θ, and let another policy choose from the rest.

    θ is plausible if every arm's mean at θ is within sqrt(2 alpha sigma² ln t / n) of the arm's
    observed mean. If no θ is plausible, all arms stay. UCB-C is ``Competitive(UCB(...))``, and TS-C
    is ``Competitive(GaussianThompson(...))``.

    ``Competitive(LUCB(...))`` seeks the best arm. LUCB's intervals then decide which θ are
    plausible, in place of `alpha` and `sigma`. It stops when LUCB would stop among the arms that
    are left.

    Parameters
    ----------
    policy : Policy
        Any policy, a user's own included.
    alpha : float, default 3
    sigma : float, optional
        The noise's sub-Gaussian scale. The default is the policy's own `sigma`, or else `UCB`'s.
    gamma, decay : float, default 0 and 1.1
        With chance gamma / t^decay, play the most informative arm instead. The paper uses 30.
    information : {"variance", "entropy"}, default "variance"
        How to rate an arm, by its means over the plausible θ.

    Notes
    -----
    Unlike the paper's algorithm, it does not start by trying every arm, so an arm that is best at
    no θ is never tried. The "entropy" rating uses 32 bins.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> means = pd.DataFrame({"A": [3, 0], "B": [2, 1], "C": [0, 2]}, index=["young", "old"])
    >>> bandit = bb.Bandit(means, bb.Competitive(bb.UCB(alpha=3, sigma=1)), seed=0)
    >>> bandit.competitive_arms()
    ['A', 'C']
    """

    _from_model = ("needs", "_best")
    policy: Policy
    _: KW_ONLY
    alpha: float = 3.0
    sigma: float | None = None
    gamma: float = 0.0
    decay: float = 1.1
    information: str = "variance"

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy):
            raise ValueError(f"Competitive wraps a policy, such as UCB(), not {self.policy!r}")
        if self.information not in ("variance", "entropy"):
            raise ValueError(f'information is "variance" or "entropy", not {self.information!r}')
        if self.sigma is None:
            bounded = getattr(self.policy, "family", None) == "bernoulli"
            self.sigma = 0.5 if bounded else getattr(self.policy, "sigma", None)
        require_positive("alpha", self.alpha)
        require_positive_or_none("sigma", self.sigma)
        require_range("gamma", self.gamma, 0)
        require_range("decay", self.decay, 0)
        self._level = 2 * self.alpha

    def _bind(self, model: Model, sign: int) -> None:
        super()._bind(model, sign)
        self.policy._bind(model, sign)
        self.needs = {"statistics", *self.policy.needs}
        self._best = self._structure.may_be_best(self._every).astype(np.float32)

    def _check(self, reward: float) -> None:
        self.policy._check(reward)

    @property
    def _observes(self) -> bool:
        return self.policy._observes

    @property
    def _reads_origins(self) -> bool:
        return self.policy._reads_origins

    def _check_row(self, row: Row, count: float) -> None:
        self.policy._check_row(row, count)

    @property
    def _needs_propensities(self) -> bool:
        return self.policy._needs_propensities

    def _check_forgetting(self) -> None:
        self.policy._check_forgetting()

    def _update(self, arm: Label, score: float, row: Row, count: float, origin: Origin) -> None:
        self.policy._update(arm, score, row, count, origin)

    def _widths(self, situation: Situation, pulls: Array) -> Array:
        if isinstance(self.policy, LUCB):
            return self.policy._radii(situation, pulls)
        return super()._widths(situation, pulls)

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict | None:
        return self.policy._verdict(self._narrowed(situation)[1], rng)

    def _narrowed(self, situation: Situation) -> tuple[Array, Situation]:
        """Return the competitive candidates' positions, and the situation that holds only them."""
        if situation.all_arms is situation:
            kept = self._best.dot(self._confidence_set(situation)).nonzero()[0]
        else:
            kept = self._competitive(situation).nonzero()[0]
        if 0 < len(kept) < len(situation):
            return kept, situation.take(kept)
        return self._every[: len(situation)], situation

    def _informative_chance(self, situation: Situation) -> float:
        return min(1.0, self.gamma * (situation.round + 1.0) ** -float(self.decay))

    def _informativeness(self, situation: Situation) -> Array | None:
        """Rate how much each candidate's mean varies over the plausible θ.

        Return None if no candidate's mean varies.
        """
        every = self._structure.means[self._candidates(situation)]
        means = every[:, self._confidence_set(situation)]
        if not means.size or not np.ptp(means, axis=1).any():
            return None
        if self.information == "variance":
            return means.var(1)
        counts = [np.histogram(row, _BINS, (every.min(), every.max()))[0] for row in means]
        return entr(np.array(counts) / means.shape[1]).sum(1)

    def _probe(self, situation: Situation, rng: np.random.Generator) -> int | None:
        """Return the most informative arm with probability `_informative_chance`, or else None."""
        probing = self.gamma and rng.random() < self._informative_chance(situation)
        ratings = self._informativeness(situation) if probing else None
        return None if ratings is None else situation.best(ratings, rng)

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        probed = self._probe(situation, rng)
        if probed is not None:
            return probed
        kept, narrowed = self._narrowed(situation)
        return kept.item(self.policy.choose(narrowed, rng) if len(kept) > 1 else 0)

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        kept, narrowed = self._narrowed(situation)
        return self._widened(situation, kept, self.policy.probabilities(narrowed, rng))

    def _widened(self, situation: Situation, kept: Array, inner: Array) -> Array:
        """Return every candidate's probability, given the `inner` policy's for the `kept` ones.

        The result includes the chance of playing the most informative arm.
        """
        chances = np.zeros(len(situation))
        chances[kept] = inner
        ratings = self._informativeness(situation) if self.gamma else None
        if ratings is not None:
            share = self._informative_chance(situation)
            chances += share * (chance_of_best(ratings[None], np.ones(1)) - chances)
        return chances

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        kept, narrowed = self._narrowed(situation)
        position, inner = self.policy._choose_with_chances(narrowed, rng)
        chances = self._widened(situation, kept, inner)
        probed = self._probe(situation, rng)
        return kept.item(position) if probed is None else probed, chances
