"""Duels. An arm is a pair of items, and its outcome is 1 if the first one wins."""

from dataclasses import dataclass
from functools import lru_cache
from math import log
from typing import Any

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import Unsuitable, require_positive
from bayesbandits.policies.kinds import Sampled, highest, require_maximising
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


class Pairs:
    """The items of some arms. `arm[i, j]` is the position of their duel, either way round."""

    def __init__(self, arms: Arms) -> None:
        codes: dict[Label, int] = {}
        labels: Any = arms.labels
        for label in labels:
            if not (isinstance(label, tuple) and len(label) == 2):
                raise ValueError(f"a duel's label must be a pair of items, not {label!r}")
            for item in label:
                codes.setdefault(item, len(codes))
        self.items = list(codes)
        self.first, self.second = np.array([[codes[a], codes[b]] for a, b in labels]).T
        self.arm = np.full((len(codes), len(codes)), -1)
        self.arm[self.second, self.first] = np.arange(len(arms))
        self.arm[self.first, self.second] = np.arange(len(arms))
        if (lacking := np.argwhere(np.triu(self.arm < 0, 1))).size:
            pair = tuple(self.items[code] for code in lacking[0])
            raise ValueError(f"every two items need a duel among the arms, but {pair!r} is not one")

    def preferences(self, chances: Array) -> Array:
        """Turn each arm's chance that its first item wins into a matrix, averaging both orders."""
        leads = np.zeros((*chances.shape[:-1], *self.arm.shape))
        leads[..., self.first, self.second] = chances - 0.5
        orders = np.where(self.arm == self.arm.T, 1, 2)
        return 0.5 + (leads - leads.swapaxes(-1, -2)) / orders

    def duel(self, first: Array, merits: Array, rng: np.random.Generator) -> Array:
        """Pair each first item with the one of highest merit among those that it can meet."""
        arms = self.arm[first]
        return arms[np.arange(len(first)), highest(np.where(arms < 0, -np.inf, merits), rng)]


pairs_of = lru_cache(maxsize=16)(Pairs)


def copeland(preferences: Array) -> Array:
    """Count the items that each one beats."""
    return (preferences > 0.5).sum(-1)


def _merits(preferences: Array) -> Array:
    """Rank by the items beaten, and then by the mean chance of winning."""
    return copeland(preferences) + preferences.mean(-1) / 2


class _Duelling(Sampled):
    _seeks_highest_mean = False

    def _bind(self, model: Model, sign: int) -> None:
        require_maximising(sign)
        try:
            pairs_of(model.arms)
        except ValueError as error:
            raise Unsuitable(str(error)) from None


@dataclass(kw_only=True)
class DoubleThompson(_Duelling):
    """Choose a duel by double Thompson sampling (Wu and Liu, 2016), assuming no ranking.

    The first item is the Copeland winner of one draw, and the second is the likeliest to beat it
    in another. Confidence bounds rule out hopeless choices of each. An outcome is 1 if the first
    item of the arm's label wins, 0 if it loses, or 0.5 for a tie.

    Parameters
    ----------
    alpha : float, default 0.51
        The bounds are the share of wins ± sqrt(alpha ln t / n).

    Examples
    --------
    >>> from itertools import product
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(list(product([1, 2, 3], repeat=2)), bb.DoubleThompson(), seed=0)
    >>> for _ in range(100):
    ...     first, second = (decision := bandit.select()).arm
    ...     bandit.update(decision, first > second)
    >>> bandit.verdict().arm
    3
    """

    alpha: float = 0.51

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)

    def _check(self, reward: float) -> None:
        if not 0 <= reward <= 1:
            raise ValueError(f"a duel's outcome must be from 0 to 1, not {reward:g}")

    def _wins(self, situation: Situation) -> Array:
        """Count each item's wins over each other, from the duels not on offer too."""
        arms, tally = situation._agent.model.arms, situation._agent.tally
        known, offered = pairs_of(arms), pairs_of(situation._arms)
        pulls, means = tally.pulls[: len(arms)], tally.means[: len(arms)].clip(0, 1)
        wins = np.zeros(known.arm.shape)
        wins[known.first, known.second] = pulls * means
        wins[known.second, known.first] += pulls * (1 - means)
        if offered is known:
            return wins
        for label in situation.labels:
            arms.position(label, "available")
        kept = [known.items.index(item) for item in offered.items]
        return wins[np.ix_(kept, kept)]

    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        pairs, wins = pairs_of(situation._arms), self._wins(situation)
        duels, itself = wins + wins.T + 1e-100, np.eye(len(wins), dtype=bool)
        upper = wins / duels + np.sqrt(self.alpha * log(situation.round + 2) / duels)
        upper[itself] = 0.5
        hopes = copeland(upper)
        leads = np.triu(rng.beta(wins + 1, wins.T + 1, (n, *wins.shape)) - 0.5, 1)
        beaten = copeland(0.5 + leads - leads.swapaxes(1, 2))
        first = highest(np.where(hopes == hopes.max(), beaten, -1), rng)
        threats = np.where(itself[first], 0.5, rng.beta(wins.T[first] + 1, wins[first] + 1))
        # An item that surely beats the first teaches nothing, and is only a last resort.
        return pairs.duel(first, threats - (upper[first] < 0.5), rng)

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        wins = self._wins(situation) + 1
        winner = _merits(wins / (wins + wins.T)).argmax()
        return Verdict(pairs_of(situation._arms).items[winner])


@dataclass(kw_only=True)
class ThompsonDuels(_Duelling):
    """Choose a duel between the winners of two posterior draws of a preference model.

    The model's arms are labelled by pairs of items, and its reward is the chance that the first
    wins, as in `preference_model`. A draw's winner beats the most items, and ties go to the higher
    mean chance. If an item has no duel with itself, it meets the second draw's next best.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.preference_model([1, 2, 3]), bb.ThompsonDuels(), seed=0)
    >>> for _ in range(50):
    ...     first, second = (decision := bandit.select()).arm
    ...     bandit.update(decision, first > second)
    >>> bandit.verdict().arm
    3
    """

    needs = ("posterior",)

    def _matrices(self, situation: Situation, chances: Array) -> Array:
        if not (valid := (chances >= 0) & (chances <= 1)).all():
            raise ValueError(
                "ThompsonDuels needs the reward to be the chance that the first item wins, but "
                f"the model gives {chances[~valid][0]:g}"
            )
        return pairs_of(situation._arms).preferences(chances)

    def _duels(self, situation: Situation, chances: Array, rng: np.random.Generator) -> Array:
        first, second = np.split(_merits(self._matrices(situation, chances)), 2)
        return pairs_of(situation._arms).duel(highest(first, rng), second, rng)

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        chances = np.array([situation.draw_scores(), situation.draw_scores()])
        return self._duels(situation, chances, rng).item()

    def _draws(self, situation: Situation, rng: np.random.Generator, n: int) -> tuple[Array, Array]:
        engine = situation._agent.posterior
        sample = engine.reward_sample(situation._columns, situation._size, n, rng, {})
        return situation._scores(*sample)

    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        chances, weights = self._draws(situation, rng, 2 * n)
        return self._duels(situation, chances[rng.choice(len(weights), 2 * n, p=weights)], rng)

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        chances, weights = self._draws(situation, rng, 2000)
        winner = (weights @ _merits(self._matrices(situation, chances))).argmax()
        return Verdict(pairs_of(situation._arms).items[winner])
