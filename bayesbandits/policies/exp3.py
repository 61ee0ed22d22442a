"""Exponential weights, for adversarial rewards (Auer et al., 2002; Neu, 2015)."""

from dataclasses import dataclass
from math import inf, log, sqrt

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import require_count, require_flag
from bayesbandits.policies.base import Mixing, Origin, require_every_arm
from bayesbandits.policies.situation import Situation

# Of K arms, the leader is played with probability at least 1 / K. So if an arm that should lead has
# no outcome in this many times K decisions, it was not on offer or its outcomes are being lost.
_ABSENCE = 40


@dataclass(kw_only=True)
class EXP3(Mixing):
    """Play each arm with a chance proportional to exp(-eta × its estimated total loss).

    Rewards must be from 0 to 1, and a loss is 1 - reward. Each loss is divided by its decision's
    propensity, so the bandit logs propensities. Rows with no propensity, such as those given to
    `learn`, do not affect the policy. An arm that is added later starts with the lowest total loss
    of any arm with a recent outcome. If an arm returns from a long retirement, its total is raised
    to at least that value at its next outcome.

    Parameters
    ----------
    horizon : int, optional
        The number of rounds, T. Then eta is sqrt(2 ln K / (T K)), and plain EXP3's expected regret
        is at most sqrt(2 T K ln K). Without it, eta is sqrt(ln K / (t K)) after t outcomes, and the
        bound is sqrt(2) times as high.
    implicit : bool, default False
        EXP3-IX: add eta / 2 to each chance that a loss is divided by. Its regret varies far less.

    Notes
    -----
    Unlike the first paper's algorithm, this one estimates losses and not rewards, and mixes in no
    uniform play. It raises an error if `available=` changes the arms on offer.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.EXP3(horizon=500), seed=0)
    >>> for _ in range(500):
    ...     bandit.update(decision := bandit.select(), decision.arm == "B")
    >>> bandit.probabilities().round(2).to_dict()
    {'A': 0.0, 'B': 1.0}
    """

    _from_model = ("_sign", "_arms")
    horizon: int | None = None
    implicit: bool = False

    def __post_init__(self) -> None:
        if self.horizon is not None:
            require_count("horizon", self.horizon)
        require_flag("implicit", self.implicit)
        self._losses: dict[Label, float] = {}
        self._starts: dict[Label, float] = {}
        # By arm, the row of its latest outcome, and the number of all outcomes by then.
        self._last_outcome: dict[Label, tuple[int, float]] = {}
        self._outcomes, self._first_row = 0.0, inf

    @property
    def _needs_propensities(self) -> bool:
        return True

    def _bind(self, model: Model, sign: int) -> None:
        self._sign, self._arms = sign, len(model.arms)

    def _check(self, reward: float) -> None:
        if not 0 <= reward <= 1:
            raise ValueError(f"the reward is {reward:g}, but EXP3 needs one from 0 to 1")

    def _eta(self) -> float:
        rounds = self.horizon / 2 if self.horizon else self._outcomes + 1
        return sqrt(log(self._arms) / (rounds * self._arms))

    def _start(self) -> float:
        """Return a new arm's starting loss: the lowest total of any arm with a recent outcome.

        It is 0 in the early rounds.
        """
        since = self._outcomes - _ABSENCE * self._arms
        if since <= 0:
            return 0.0
        return min(
            loss for arm, loss in self._losses.items() if self._last_outcome[arm][1] >= since
        )

    def _was_away(self, arm: Label, origin: Origin) -> bool:
        """Return whether the arm's last outcome is so old that the arm seems to have been retired.

        At the propensity in `origin`, the arm would have been chosen over `_ABSENCE` times since
        that outcome. The other arms must also have had over `_ABSENCE` × K outcomes in that time,
        where K is the number of arms.
        """
        row, outcomes = self._last_outcome[arm]
        overdue = (origin.row - row) * origin.propensity > _ABSENCE
        return overdue and self._outcomes - outcomes > _ABSENCE * self._arms

    def _update(self, arm: Label, score: float, row: Row, count: float, origin: Origin) -> None:
        if origin.propensity > 0:
            loss = (self._sign > 0) - score
            estimate = count * loss / (origin.propensity + self.implicit * self._eta() / 2)
            if arm not in self._losses:
                self._losses[arm] = self._starts[arm] = self._start()
            elif self._was_away(arm, origin):  # it gathered no loss while the others did
                self._losses[arm] = max(self._losses[arm], self._start())
            self._first_row = min(self._first_row, origin.row)
            if origin.row - self._first_row <= _ABSENCE * self._arms:
                # The arm was there from the start, and its outcomes were only slow.
                estimate -= self._starts.pop(arm, 0.0)
            self._losses[arm] += estimate
            self._outcomes += count
            self._last_outcome[arm] = origin.row, self._outcomes

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        require_every_arm(self, situation)
        start = 0.0 if len(self._losses) == self._arms else self._start()
        losses = np.array([self._losses.get(arm, start) for arm in situation.labels])
        weights = np.exp(self._eta() * (losses.min() - losses))
        return weights / weights.sum()

    def _chances(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self.probabilities(situation, rng)
