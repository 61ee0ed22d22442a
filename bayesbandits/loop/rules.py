"""Settings for outcomes that never come, and for a world that changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, inf, log
from typing import Any

import numpy as np

from bayesbandits.data.types import Array, Label
from bayesbandits.errors import require_count, require_positive, require_range
from bayesbandits.loop.constraints import Budget, Constraint, Escalation
from bayesbandits.policies.base import Policy

# A row of less weight than this is forgotten.
_NEGLIGIBLE = 1e-12
# Decisions may use weights that are this much out of date, where an engine must refit to age.
_LAG = 0.1


@dataclass(frozen=True, kw_only=True)
class Expiry:
    """Turn silence into a stated outcome. A real one that comes later replaces it.

    Parameters
    ----------
    outcome : number or dict
        As in `Bandit.update`. Values that a decision already has are left alone.
    seconds : float, optional
        How long a decision waits.
    rounds : int, optional
        How many later rounds it waits. With both, the first to pass counts.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(1), expiry=bb.Expiry(outcome=0, rounds=2))
    >>> first, *others = bandit.select_many(3)
    >>> bandit.history()["status"].tolist()
    ['expired', 'pending', 'pending']
    >>> bandit.update(first, 1)
    >>> bandit.history()["status"].tolist()
    ['observed', 'pending', 'pending']
    """

    outcome: Any
    seconds: float | None = None
    rounds: int | None = None

    def __post_init__(self) -> None:
        if self.seconds is None and self.rounds is None:
            raise ValueError("Expiry needs seconds= or rounds=")
        if self.seconds is not None:
            require_positive("seconds", self.seconds)
        if self.rounds is not None:
            require_count("rounds", self.rounds)

    def _has_passed(self, seconds: float, rounds: int) -> bool:
        return seconds >= (self.seconds or inf) or rounds >= (self.rounds or inf)


@dataclass(frozen=True)
class Discount:
    """Forget gradually: each round multiplies the weight of all earlier rows by a factor.

    Parameters
    ----------
    factor : float
        Above 0, and at most 1. The bandit remembers about 1 / (1 - factor) rounds.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), forgetting=bb.Discount(0.9), seed=0)
    >>> bandit.learn({"arm": ["A"] + ["B"] * 10, "reward": [1] * 11})
    >>> bandit.history()["weight"].round(3).tolist()[0]
    0.349
    """

    factor: float

    def __post_init__(self) -> None:
        require_positive("factor", self.factor)
        require_range("factor", self.factor, 0, 1)

    def _rounds_to(self, weight: float) -> int:
        return ceil(log(weight) / log(self.factor)) if self.factor < 1 else 2**62

    def _weights(self, ages: Any) -> Array:
        return float(self.factor) ** ages * (ages < self._span)

    @property
    def _span(self) -> int:
        return self._rounds_to(_NEGLIGIBLE)

    @property
    def _memory(self) -> int:
        return self._rounds_to(0.05)

    @property
    def _lag(self) -> int:
        return self._rounds_to(1 - _LAG)


@dataclass(frozen=True)
class Window:
    """Forget all but the latest rounds.

    Parameters
    ----------
    rounds : int

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.UCB(), forgetting=bb.Window(2), seed=0)
    >>> bandit.learn({"arm": ["A", "B", "B"], "reward": [0, 1, 1]})
    >>> bandit.select().arm
    'A'
    """

    rounds: int

    def __post_init__(self) -> None:
        require_count("rounds", self.rounds)

    def _weights(self, ages: Any) -> Array:
        return np.asarray(ages < self.rounds, float)

    @property
    def _span(self) -> int:
        return self.rounds

    _memory = _span

    @property
    def _lag(self) -> int:
        return ceil(_LAG * self.rounds)


@dataclass(frozen=True)
class Rules:
    expiry: Expiry | None = None
    forgetting: Discount | Window | None = None
    propensities: bool = False
    floor: Any = 0.0  # for every arm, or a dict by label
    constraints: Any = ()

    def __post_init__(self) -> None:
        if not isinstance(self.expiry, Expiry | None):
            raise ValueError(f"expiry must be an Expiry, not {self.expiry!r}")
        if not isinstance(self.forgetting, Discount | Window | None):
            raise ValueError(f"forgetting must be a Discount or a Window, not {self.forgetting!r}")
        if self.propensities not in (True, False):
            raise ValueError(f"propensities must be True or False, not {self.propensities!r}")
        if isinstance(self.floor, Mapping):
            object.__setattr__(self, "floor", dict(self.floor))
        for floor in self.floor.values() if isinstance(self.floor, dict) else [self.floor]:
            require_range("floor", floor, 0, 1)
        kinds = Constraint | Budget | Escalation
        given = (
            [self.constraints] if isinstance(self.constraints, kinds) else self.constraints or ()
        )
        if not isinstance(given, list | tuple) or not all(isinstance(c, kinds) for c in given):
            raise ValueError(
                f"constraints must be a list of Constraint, Budget and Escalation, not {given!r}"
            )
        object.__setattr__(self, "constraints", tuple(given))

    def suiting(self, policy: Policy) -> "Rules":
        """Return the rules that a policy plays under, or refuse them."""
        if self.forgetting:
            policy._check_forgetting()
        return replace(self, propensities=True) if policy._needs_propensities else self

    def weights(self, rounds: Array, now: int) -> Array | float:
        """Return the weight of the rows of these rounds, once `now` rounds have been made."""
        return self.forgetting._weights(now - rounds) if self.forgetting else 1.0

    def oldest(self, now: int) -> int:
        """Return the first row that still has any weight."""
        return max(0, now - self.forgetting._span) if self.forgetting else 0

    def floors(self, labels: Sequence[Label]) -> Array:
        """Return each candidate's least chance."""
        if not isinstance(self.floor, dict):
            floors, given = np.full(len(labels), self.floor), f" for each of {len(labels)} arms"
        else:
            floors, given = np.array([self.floor.get(label, 0.0) for label in labels]), ""
        if floors.sum() > 1 + 1e-9:
            raise ValueError(f"floor={self.floor}{given} adds up to more than 1")
        return floors
