"""Restless arms with two states, which are seen only when played (Liu and Zhao, 2010)."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import Unsuitable, require_count, require_range
from bayesbandits.policies.base import Origin, Sampled, Sequential, highest, require_maximising
from bayesbandits.policies.situation import Situation

# Unknown transitions live on a grid that is finer toward 0 and 1, under a uniform prior.
_ANGLES = (np.arange(48) + 0.5) * np.pi / 48
_P01, _P11 = (axis.ravel() for axis in np.meshgrid(*2 * [(1 - np.cos(_ANGLES)) / 2]))
_PRIOR = np.outer(np.sin(_ANGLES), np.sin(_ANGLES)).ravel()
_LOG_PRIOR, _PRIOR_CUMULATIVE = np.log(_PRIOR), _PRIOR.cumsum() / _PRIOR.sum()


@dataclass(kw_only=True)
class Whittle(Sequential, Sampled):
    """Play the highest Whittle index, among arms that each flip between the states 0 and 1.

    Every arm moves at every step, played or not. Playing one shows its state, which is the reward.

    Parameters
    ----------
    p01, p11 : float or list, optional
        The chance of state 1 after a 0, and after a 1: for all the arms, or for each in order.
        Without them, each arm's are learned from a uniform prior, and drawn anew for each step.
    discount : float, default 0.9
        Below 1. With 0, the policy is myopic: it plays the arm that is likeliest to be in state 1.
    plays : int, default 1
        The decisions in one step. For more than 1, use `Bandit.select_set`.

    Notes
    -----
    The index is a heuristic, and is not optimal in general. Time is counted in rounds of the
    history, learned rows included, and every `plays` rounds make one step. Steps pass while
    outcomes are pending, and a late outcome is assigned to the step of its decision. Learned
    transition probabilities lie on a grid of 48 × 48. The policy refuses forgetting, and rows with
    a count.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.Whittle(p01=0.1, p11=0.9), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [1, 0]})
    >>> bandit.select().arm
    'A'
    """

    p01: Any = None
    p11: Any = None
    discount: float = 0.9
    plays: int = 1

    def __post_init__(self) -> None:
        if self.p01 is not None or self.p11 is not None:
            self.p01, self.p11 = (p.tolist() for p in read_transitions(self.p01, self.p11))
        require_range("discount", self.discount, 0, 0.9999)
        require_count("plays", self.plays)
        # By arm, the (step, state) of its outcomes in order; only the last if p01 is known.
        self._seen: dict[Label, list[tuple[int, int]]] = {}
        # By arm, the posterior over the grid: its log weights, and their cumulative sum up to 1.
        self._log_weights: dict[Label, Array] = {}
        self._cumulative: dict[Label, Array] = {}
        self._outcomes = 0

    def _bind(self, model: Model, sign: int) -> None:
        require_maximising(sign)
        if np.ndim(self.p01) and len(self.p01) != len(model.arms):
            raise Unsuitable(f"it has transitions for {len(self.p01)} arms, not {len(model.arms)}")

    def _check(self, reward: float) -> None:
        if reward not in (0, 1):
            raise ValueError(f"the reward is {reward:g}, but Whittle needs a state: 0 or 1")

    def _update(self, arm: Label, score: float, row: Row, count: float, origin: Origin) -> None:
        self._outcomes += 1
        seen, step = self._seen.setdefault(arm, []), origin.row // self.plays
        at = bisect_left(seen, (step,))
        if at < len(seen) and seen[at][0] == step:
            return
        seen.insert(at, (step, int(score)))
        if self.p01 is not None:
            del seen[:-1]
            return
        log_weights = self._log_weights.get(arm, _LOG_PRIOR) + _log_chance(seen, at - 1, at)
        if at + 1 < len(seen):  # a late outcome splits the transition that spanned it
            log_weights += _log_chance(seen, at, at + 1) - _log_chance(seen, at - 1, at + 1)
        cumulative = np.exp(log_weights - log_weights.max()).cumsum()
        self._log_weights[arm], self._cumulative[arm] = log_weights, cumulative / cumulative[-1]

    def _transitions(self, situation: Situation, rng: np.random.Generator, n: int) -> list[Array]:
        """Return draws of the transition probabilities p01 and p11, with shape (n, candidates)."""
        if self.p01 is None:
            laws = [self._cumulative.get(arm, _PRIOR_CUMULATIVE) for arm in situation.labels]
            points = np.array([law.searchsorted(rng.random(n)) for law in laws]).T
            return [_P01[points], _P11[points]]
        shape, at = (n, len(situation.all_arms)), situation.positions
        return [np.broadcast_to(p, shape)[:, at] for p in (self.p01, self.p11)]

    def _indices(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        p01, p11 = self._transitions(situation, rng, n)
        now = (self._outcomes + round(situation.total_pending)) // self.plays
        # That count lacks the cancelled decisions, so the last outcome's step may be later.
        now = max([now, *(seen[-1][0] + 1 for seen in self._seen.values())])
        latest = [
            (1, seen[-1][1], now - seen[-1][0]) if seen else (0, 0, 0)
            for seen in map(self._seen.get, situation.labels)
        ]
        played, states, ages = np.array(latest).T
        chances = np.where(played, drifted(states, ages, p01, p11), settled(p01, p11))
        return whittle_index(chances, p01, p11, self.discount)

    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        self._check_set(1)
        return highest(self._indices(situation, rng, n), rng)

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        return self._indices(situation, rng, 1)[0]

    def _check_set(self, size: int) -> None:
        if size != self.plays:
            raise ValueError(
                f"Whittle has plays={self.plays}, but this step would have {size}. Set plays=k, "
                "and choose with select_set(bb.oracles.top_k(k))."
            )


def read_transitions(p01: Any, p11: Any) -> tuple[Array, Array]:
    for name, given in {"p01": p01, "p11": p11}.items():
        # A Series would be read by position, whatever its labels say.
        if isinstance(given, Mapping | pd.Series):
            raise ValueError(f"{name} must be a list in the order of the arms, not by label")
        for chance in given if np.iterable(given) else [given]:
            require_range(name, chance, 0, 1)
    if np.ndim(p01) and np.ndim(p11) and len(p01) != len(p11):
        raise ValueError(f"p01 is for {len(p01)} arms, but p11 is for {len(p11)}")
    p01, p11 = np.broadcast_arrays(np.asarray(p01, float), np.asarray(p11, float))
    if (p11 - p01 == 1).any():
        raise ValueError(
            "with p01 = 0 and p11 = 1, an arm would never change its state. Raise p01, or lower "
            "p11."
        )
    return p01, p11


def _log_chance(seen: list[tuple[int, int]], before: int, after: int) -> Array:
    """Return the log probability of `seen[after]` given `seen[before]`, for each grid point.

    `seen` lists (step, state) pairs, and a grid point is a value of (p01, p11). If `before` is
    negative, the stationary distribution is used.
    """
    step, state = seen[after]
    if before < 0:
        chance = settled(_P01, _P11)
    else:
        chance = drifted(seen[before][1], step - seen[before][0], _P01, _P11)
    return np.log(chance if state else 1 - chance)


def settled(p01: Any, p11: Any) -> Array:
    """Return the stationary probability of state 1."""
    return p01 / (1 - p11 + p01)


def drifted(chance: Any, steps: Any, p01: Any, p11: Any) -> Array:
    """Return the chance of state 1 after some steps with no play."""
    limit = settled(p01, p11)
    return limit + (chance - limit) * (p11 - p01) ** steps


def whittle_index(chance: Any, p01: Any, p11: Any, discount: float) -> Array:
    """Return the subsidy for resting at which playing and resting are equally good.

    `chance` is the probability of state 1, and the arguments broadcast. At that subsidy, the best
    rule plays exactly when the probability is above `chance`. Values under that rule are affine in
    the subsidy, so they are held as complex numbers: reward + 1j × discounted rests.
    """
    chance, p01, p11 = np.broadcast_arrays(chance, p01, p11)
    starts = np.array([p01, p11, drifted(chance, 1, p01, p11)])
    rests, plays = _wait(starts, chance, p01, p11)
    later, then = plays * discount**rests, drifted(starts, rests, p01, p11)
    # A start's value is own + to_0 × the value after seeing 0 + to_1 × that after seeing 1.
    own = later * then + 1j * (1 - later) / (1 - discount)
    to_0, to_1 = discount * later * (1 - then), discount * later * then
    determinant = (1 - to_0[0]) * (1 - to_1[1]) - to_1[0] * to_0[1]
    after_0 = (own[0] * (1 - to_1[1]) + to_1[0] * own[1]) / determinant
    after_1 = (own[1] * (1 - to_0[0]) + to_0[1] * own[0]) / determinant
    playing = chance + discount * (chance * after_1 + (1 - chance) * after_0)
    resting = 1j + discount * (own[2] + to_0[2] * after_0 + to_1[2] * after_1)
    return (playing - resting).real / (resting - playing).imag


@np.errstate(divide="ignore", invalid="ignore")
def _wait(starts: Array, threshold: Array, p01: Array, p11: Array) -> tuple[Array, Array]:
    """Return the steps until an unplayed arm's probability of state 1 exceeds `threshold`.

    That probability begins at `starts`. Also return a boolean mask of where it ever does so.
    """
    limit, memory = settled(p01, p11), p11 - p01
    now, next_step = starts > threshold, drifted(starts, 1, p01, p11) > threshold
    # Only a chance that creeps up toward its limit can pass later than the next step.
    creeps = (memory > 0) & (limit > threshold) & ~now & ~next_step
    steps = np.floor(np.log((limit - threshold) / (limit - starts)) / np.log(memory)) + 1
    return np.where(creeps, steps, 1.0 * ~now).astype(int), now | next_step | creeps
