"""LUCB (Kalyanakrishnan, Tewari, Auer and Stone, 2012)."""

from dataclasses import dataclass

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array
from bayesbandits.errors import (
    require_chance,
    require_positive_or_none,
    require_range,
)
from bayesbandits.policies.base import IndexPolicy, untried_first
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


@dataclass(kw_only=True)
class LUCB(IndexPolicy):
    """Seek the best arm: play the leader and its closest rival until their intervals separate.

    `Bandit.verdict` then says to stop, and is wrong with chance at most `delta`.

    The paper plays both arms in each round, but this policy plays the one with fewer pulls. An
    interval's radius is sigma sqrt(2 ln(2 K n (n + 1) / delta) / n), whose union bound is over the
    arm's own count n and not over t⁴. So the interval is narrower than the paper's, and holds
    however the arms were sampled.

    Parameters
    ----------
    delta : float, default 0.05
    epsilon : float, default 0
        Accept an arm that is within this much of the best.
    sigma : float, optional
        As in `UCB`. The guarantee cannot rest on an estimate, so rewards that span more than 1
        need `sigma` for a verdict.

    Notes
    -----
    A pending decision counts as a pull when choosing, but not when deciding to stop. The policy
    refuses forgetting. It gives no verdict if the reward depends on a context.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.LUCB(delta=0.05), seed=0)
    >>> while not (verdict := bandit.verdict()).stop:
    ...     bandit.update(decision := bandit.select(), decision.arm == "B")
    >>> verdict.arm
    'B'
    """

    _from_model = ("_contextual",)
    delta: float = 0.05
    epsilon: float = 0.0
    sigma: float | None = None

    def __post_init__(self) -> None:
        require_chance("delta", self.delta)
        require_range("epsilon", self.epsilon, 0)
        require_positive_or_none("sigma", self.sigma)
        # If there is no sigma, `Competitive` reads `family` to choose one, as it does for `KLUCB`.
        self.family = "bernoulli" if self.sigma is None else "gaussian"

    def _bind(self, model: Model, sign: int) -> None:
        self._contextual = not model.arms.columns.keys() >= set(model.schema.reward_reads)

    def _check_forgetting(self) -> None:
        raise ValueError(
            "LUCB's intervals need fixed means, so it takes no forgetting. Leave out forgetting=."
        )

    def _radii(self, situation: Situation, counts: Array) -> Array:
        arms, n = len(situation.all_arms), np.maximum(counts, 1)
        level = np.log(2 * arms * n * (n + 1) / self.delta)
        sigma = self.sigma or (situation.noise_sds if situation.observed_span > 1 else 0.5)
        return sigma * np.sqrt(2 * level / (counts + 1e-100))

    def _contest(self, situation: Situation, counts: Array) -> tuple[int, int, float]:
        """Return the leader, its rival, and the rival's upper bound minus the leader's lower bound.

        The leader has the highest mean, and the rival has the highest upper bound of the other
        arms.
        """
        means, radii = situation.means, self._radii(situation, counts)
        leader = int(np.where(situation.pulls > 0, means, -np.inf).argmax())
        upper = means + radii
        upper[leader] = -np.inf
        rival = int(upper.argmax())
        return leader, rival, float(upper[rival] - means[leader] + radii[leader])

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        def due() -> Array:
            counts = situation.pulls + situation.pending
            indices = np.full(len(situation), -np.inf)
            pair = list(self._contest(situation, counts)[:2])
            indices[pair] = -counts[pair]
            return indices

        pulls = situation.pulls
        indices = untried_first(pulls, situation.pending, due)
        # If the rival's outcomes were lost, every index may be -inf. Some arm must still be played.
        return indices if indices.max() > -np.inf else np.where(pulls > 0, -pulls, -np.inf)

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        if self._contextual:
            raise ValueError(
                "LUCB pools all contexts, so it has no verdict for one of them. Use a policy that "
                "reads the posterior, such as TopTwoThompson()."
            )
        if self.sigma is None and situation.observed_span > 1:
            raise ValueError(
                f"the rewards span {situation.observed_span:g}, so LUCB needs sigma=: the "
                "noise's sd if it is Normal, or half the rewards' range"
            )
        leader, _, overlap = self._contest(situation, situation.pulls)
        if len(situation) > 1 and not situation.pulls.all():
            overlap = np.inf
        return Verdict(situation.labels[leader], overlap < self.epsilon, overlap, self.epsilon)
