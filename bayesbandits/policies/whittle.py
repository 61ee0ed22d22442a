"""Restless arms, whose states change whether or not they are played."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import Unsuitable, require_count, require_range
from bayesbandits.policies.base import Origin
from bayesbandits.policies.kinds import Sampled, Sequential, highest, require_maximising
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.whittle_index import drifted, settled, whittle_index

# Unknown transitions live on a grid that is finer toward 0 and 1, under a uniform prior.
_ANGLES = (np.arange(48) + 0.5) * np.pi / 48
_P01, _P11 = (axis.ravel() for axis in np.meshgrid(*2 * [(1 - np.cos(_ANGLES)) / 2]))
_PRIOR = np.outer(np.sin(_ANGLES), np.sin(_ANGLES)).ravel()
_PRIOR_CUMULATIVE = _PRIOR.cumsum() / _PRIOR.sum()


class Sightings:
    """One arm's states, in order of step, and what they say about its transitions."""

    def __init__(self, learns: bool) -> None:
        self.steps: list[int] = []
        self.states: list[int] = []
        self.log_weights = np.log(_PRIOR) if learns else None
        self.cumulative = _PRIOR_CUMULATIVE if learns else None

    def add(self, step: int, state: int) -> None:
        at = bisect_left(self.steps, step)
        if self.steps[at : at + 1] == [step]:
            return
        self.steps.insert(at, step)
        self.states.insert(at, state)
        if self.log_weights is None:
            del self.steps[:-1], self.states[:-1]
            return
        self.log_weights += self._link(at - 1, at)
        if at + 1 < len(self.steps):  # a late outcome splits the link that spanned it
            self.log_weights += self._link(at, at + 1) - self._link(at - 1, at + 1)
        cumulative = np.exp(self.log_weights - self.log_weights.max()).cumsum()
        self.cumulative = cumulative / cumulative[-1]

    def _link(self, before: int, after: int) -> Array:
        """Return the log chance of one sighting, given an earlier one if there is any."""
        if before < 0:
            chance = settled(_P01, _P11)
        else:
            gap = self.steps[after] - self.steps[before]
            chance = drifted(self.states[before], gap, _P01, _P11)
        return np.log(chance if self.states[after] else 1 - chance)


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
        self._sightings: dict[Label, Sightings] = {}
        self._heard = 0

    def _bind(self, model: Model, sign: int) -> None:
        require_maximising(sign)
        if np.ndim(self.p01) and len(self.p01) != len(model.arms):
            raise Unsuitable(f"it has transitions for {len(self.p01)} arms, not {len(model.arms)}")

    def _check(self, reward: float) -> None:
        if reward not in (0, 1):
            raise ValueError(f"the reward is {reward:g}, but Whittle needs a state: 0 or 1")

    def _update(self, arm: Label, score: float, row: Row, count: float, origin: Origin) -> None:
        if arm not in self._sightings:
            self._sightings[arm] = Sightings(learns=self.p01 is None)
        self._sightings[arm].add(origin.row // self.plays, int(score))
        self._heard += 1

    def _transitions(self, situation: Situation, rng: np.random.Generator, n: int) -> list[Array]:
        """Return p01 and p11, by draw and candidate."""
        if self.p01 is None:
            seen = map(self._sightings.get, situation.labels)
            laws: list[Any] = [arm.cumulative if arm else _PRIOR_CUMULATIVE for arm in seen]
            points = np.array([law.searchsorted(rng.random(n)) for law in laws]).T
            return [_P01[points], _P11[points]]
        arms = situation._agent.model.arms
        at = [arms.position(label, "available") for label in situation.labels]
        return [np.broadcast_to(p, (n, len(arms)))[:, at] for p in (self.p01, self.p11)]

    def _indices(self, situation: Situation, rng: np.random.Generator, n: int) -> Array:
        p01, p11 = self._transitions(situation, rng, n)
        now = (self._heard + round(situation._agent.tally.waiting)) // self.plays
        latest = [
            (1, arm.states[-1], now - arm.steps[-1]) if arm else (0, 0, 0)
            for arm in map(self._sightings.get, situation.labels)
        ]
        seen, states, ages = np.array(latest).T
        beliefs = np.where(seen, drifted(states, ages, p01, p11), settled(p01, p11))
        return whittle_index(beliefs, p01, p11, self.discount)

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
        raise ValueError("with p01 = 0 and p11 = 1, an arm would never change its state")
    return p01, p11
