"""Duels. An arm is a pair of items, and its outcome is 1 if the first one wins."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import Unsuitable, require_positive
from bayesbandits.policies.base import Sampled, highest, require_maximising
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


class Pairs:
    """The items that a list of duels compares, and the arm for each pair of items."""

    def __init__(self, labels: Sequence[Any]) -> None:
        codes: dict[Label, int] = {}
        for label in labels:
            if not (isinstance(label, tuple) and len(label) == 2):
                raise ValueError(f"a duel's label must be a pair of items, not {label!r}")
            for item in label:
                codes.setdefault(item, len(codes))
        self.labels, self.items = labels, list(codes)
        self.first, self.second = np.array([[codes[a], codes[b]] for a, b in labels]).T
        self.arm = np.full((len(codes), len(codes)), -1)
        self.arm[self.second, self.first] = np.arange(len(labels))
        self.arm[self.first, self.second] = np.arange(len(labels))
        self.lacking = np.argwhere(np.triu(self.arm < 0, 1))

    def require_all(self) -> None:
        if self.lacking.size:
            pair = tuple(self.items[code] for code in self.lacking[0])
            raise ValueError(
                f"every two items need a duel among the arms, but {pair!r} is not one. Include "
                "that pair, in either order"
            )

    def preferences(self, chances: Array) -> Array:
        """Return the matrix of the probabilities that item i beats item j.

        `chances` holds each arm's probability that its first item wins. If both orders of a pair
        are arms, the two are averaged.
        """
        leads = np.zeros((*chances.shape[:-1], *self.arm.shape))
        leads[..., self.first, self.second] = chances - 0.5
        orders = np.where(self.arm == self.arm.T, 1, 2)
        return 0.5 + (leads - leads.swapaxes(-1, -2)) / orders

    def duel(self, first: Array, merits: Array, rng: np.random.Generator) -> Array:
        """Return the arm that pairs each item in `first` with its opponent of highest merit."""
        arms = self.arm[first]
        return arms[np.arange(len(first)), highest(np.where(arms < 0, -np.inf, merits), rng)]


def copeland(preferences: Array) -> Array:
    """Return each item's Copeland score: how many items it beats with probability over 0.5."""
    return (preferences > 0.5).sum(-1)


def _merits(preferences: Array) -> Array:
    """Return each item's Copeland score, plus a fraction that breaks ties by mean chance to win."""
    return copeland(preferences) + preferences.mean(-1) / 2


class _Duelling(Sampled):
    """A policy whose arms are pairs. Outcomes of retired pairs still help to rank the items."""

    _from_model = ("_latest",)
    # A cache of the last `Pairs` built: one for a subset of the arms, and one for all of them.
    _latest: tuple[Pairs | None, Pairs | None] = None, None
    _seeks_highest_mean = False

    def _bind(self, model: Model, sign: int) -> None:
        require_maximising(sign)
        try:
            Pairs(model.arms.labels).require_all()
        except ValueError as error:
            raise Unsuitable(str(error)) from None

    def _pairs(self, situation: Situation) -> Pairs:
        whole = situation.all_arms is situation
        pairs = self._latest[whole]
        if pairs is None or pairs.labels is not situation.labels:
            pairs = Pairs(situation.labels)
            self._latest = (self._latest[0], pairs) if whole else (pairs, self._latest[1])
        if situation.restricted:
            pairs.require_all()
        return pairs

    def _among_offered(self, situation: Situation, matrices: Array) -> Array:
        """Return item-by-item matrices with only the rows and columns of the items on offer."""
        offered, known = self._pairs(situation), self._pairs(situation.all_arms)
        if offered is known:
            return matrices
        at, codes = situation.positions, np.empty(len(offered.items), int)
        codes[offered.first], codes[offered.second] = known.first[at], known.second[at]
        return matrices[..., codes[:, None], codes]


@dataclass(kw_only=True)
class DoubleThompson(_Duelling):
    """Choose a duel by double Thompson sampling (Wu and Liu, 2016), assuming no ranking.

    The first item is the Copeland winner (the item that beats the most others) of one draw. The
    second is the item most likely to beat it in another draw. Confidence bounds rule out hopeless
    choices of each. An outcome is 1 if the first item of the arm's label wins, 0 if it loses, or
    0.5 for a tie.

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
        """Count the wins of each item over each other item, including duels not on offer."""
        every = situation.all_arms
        known = self._pairs(every)
        pulls, means = every.pulls, every.means.clip(0, 1)
        wins = np.zeros(known.arm.shape)
        wins[known.first, known.second] = pulls * means
        wins[known.second, known.first] += pulls * (1 - means)
        return self._among_offered(situation, wins)

    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        pairs, wins = self._pairs(situation), self._wins(situation)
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
        return Verdict(self._pairs(situation).items[winner])


@dataclass(kw_only=True)
class ThompsonDuels(_Duelling):
    """Choose a duel between the winners of two posterior draws of a preference model.

    The model's arms are labelled by pairs of items, and its reward is the chance that the first
    wins, as in `preference_model`. A draw's winner is the item that beats the most others, and ties
    go to the higher mean chance. If both draws have the same winner, and no arm pairs that item
    with itself, it meets the second draw's runner-up.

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

    def _scored(self, situation: Situation) -> Situation:
        """Return `situation`, or `situation.all_arms` if some pair of its items is not on offer."""
        return situation.all_arms if self._pairs(situation).lacking.size else situation

    def _matrices(self, situation: Situation, chances: Array) -> Array:
        """Turn draws for the arms of `_scored` into matrices of the chance that item i beats j."""
        valid = (chances >= 0) & (chances <= 1)
        if not valid.all():
            raise ValueError(
                "ThompsonDuels needs the reward to be the chance that the first item wins, but "
                f"the model gives {chances[~valid][0]:g}"
            )
        pairs = self._pairs(situation)
        if pairs.lacking.size:
            known = self._pairs(situation.all_arms)
            return self._among_offered(situation, known.preferences(chances))
        return pairs.preferences(chances)

    def _duels(self, situation: Situation, chances: Array, rng: np.random.Generator) -> Array:
        first, second = np.split(_merits(self._matrices(situation, chances)), 2)
        return self._pairs(situation).duel(highest(first, rng), second, rng)

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        scored = self._scored(situation)
        chances = np.array([scored.draw_scores(), scored.draw_scores()])
        return self._duels(situation, chances, rng).item()

    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        chances, weights = self._scored(situation).sample_scores(rng, 2 * n)
        return self._duels(situation, chances[rng.choice(len(weights), 2 * n, p=weights)], rng)

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        chances, weights = self._scored(situation).sample_scores(rng, 2000)
        winner = (weights @ _merits(self._matrices(situation, chances))).argmax()
        return Verdict(self._pairs(situation).items[winner])
