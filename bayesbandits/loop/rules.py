"""Settings for outcomes that never come, and for a world that changes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from math import ceil, inf, log
from typing import Any

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import require_count, require_positive, require_range
from bayesbandits.inference.settings import Delay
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

    def _has_passed(self, seconds: Any, rounds: Any) -> Any:
        """Take ages as numbers or as arrays."""
        return (seconds >= (self.seconds or inf)) | (rounds >= (self.rounds or inf))


class _Forgetting(ABC):
    """Ages are in rounds, or in seconds if it goes by the clock."""

    @abstractmethod
    def _weights(self, ages: Any) -> Array: ...

    @abstractmethod
    def _age_at(self, weight: float) -> float:
        """Return the age at which a row's weight, or a window's share, has fallen this far."""

    @property
    @abstractmethod
    def _by_clock(self) -> bool: ...

    @property
    def _span(self) -> Any:
        return self._rounded(self._age_at(_NEGLIGIBLE))

    @property
    def _memory(self) -> Any:
        return self._rounded(self._age_at(0.05))

    @property
    def _lag(self) -> Any:
        return self._rounded(self._age_at(1 - _LAG))

    def _rounded(self, age: float) -> float:
        return age if self._by_clock else ceil(age - 1e-9)

    def _require_one(self) -> None:
        if sum(value is not None for value in vars(self).values()) != 1:
            raise ValueError(f"{type(self).__name__} needs one of {' and '.join(vars(self))}")

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"


@dataclass(frozen=True, repr=False)
class Discount(_Forgetting):
    """Forget gradually: the weight of all earlier rows falls with each round, or with time.

    Parameters
    ----------
    factor : float, optional
        For each round: above 0, and at most 1. The bandit remembers about 1 / (1 - factor) rounds.
    half_life : float, optional
        Instead, the seconds in which a row's weight halves.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), forgetting=bb.Discount(0.9), seed=0)
    >>> bandit.learn({"arm": ["A"] + ["B"] * 10, "reward": [1] * 11})
    >>> bandit.history()["weight"].round(3).tolist()[0]
    0.349
    """

    factor: Any = None
    _: KW_ONLY
    half_life: float | None = None

    def __post_init__(self) -> None:
        self._require_one()
        if self._by_clock:
            require_positive("half_life", self.half_life)
        else:
            require_positive("factor", self.factor)
            require_range("factor", self.factor, 0, 1)

    @property
    def _by_clock(self) -> bool:
        return self.factor is None

    def _age_at(self, weight: float) -> float:
        if self.half_life:
            return self.half_life * log(weight, 0.5)
        return log(weight, self.factor) if self.factor < 1 else 2**62

    def _weights(self, ages: Any) -> Array:
        weights = 0.5 ** (ages / self.half_life) if self.half_life else float(self.factor) ** ages
        return weights * (ages < self._span)


@dataclass(frozen=True, repr=False)
class Window(_Forgetting):
    """Forget all but the latest rounds, or seconds.

    Parameters
    ----------
    rounds : int, optional
    seconds : float, optional

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.UCB(), forgetting=bb.Window(2), seed=0)
    >>> bandit.learn({"arm": ["A", "B", "B"], "reward": [0, 1, 1]})
    >>> bandit.select().arm
    'A'
    """

    rounds: Any = None
    _: KW_ONLY
    seconds: float | None = None

    def __post_init__(self) -> None:
        self._require_one()
        if self._by_clock:
            require_positive("seconds", self.seconds)
        else:
            require_count("rounds", self.rounds)

    @property
    def _by_clock(self) -> bool:
        return self.rounds is None

    def _age_at(self, weight: float) -> float:
        return (self.seconds or self.rounds) * (1 - weight if weight > 0.5 else 1)

    def _weights(self, ages: Any) -> Array:
        return np.asarray(ages < self._span, float)


@dataclass(frozen=True)
class Rules:
    expiry: Expiry | None = None
    forgetting: Discount | Window | None = None
    propensities: bool = False
    floor: Any = 0.0  # for every arm, or a dict by label
    constraints: Any = ()
    delay: Delay | None = None
    ignore_extra: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.expiry, Expiry | None):
            raise ValueError(f"expiry must be an Expiry, not {self.expiry!r}")
        if not isinstance(self.forgetting, Discount | Window | None):
            raise ValueError(f"forgetting must be a Discount or a Window, not {self.forgetting!r}")
        if not isinstance(self.delay, Delay | None):
            raise ValueError(f"delay must be a Delay, not {self.delay!r}")
        if self.delay and self.expiry:
            raise ValueError("an Expiry makes silence a failure, and a Delay does not. Give one.")
        for name in "propensities", "ignore_extra":
            if (value := getattr(self, name)) not in (True, False):
                raise ValueError(f"{name} must be True or False, not {value!r}")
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
        if self.delay and set(policy.needs) - {"posterior", "counts"}:
            raise ValueError(
                f"{type(policy).__name__} goes by the outcomes seen, which under a Delay are all "
                "successes. Use a policy that reads the posterior, such as ThompsonSampling()."
            )
        if self.forgetting:
            policy._check_forgetting()
        return replace(self, propensities=True) if policy._needs_propensities else self

    def weights(
        self, rounds: Array, now: int, history: History, clock: float | None = None
    ) -> Array | float:
        """Return the weight of the rows of these rounds, once `now` rounds have been made."""
        if not self.forgetting:
            return 1.0
        if not self.forgetting._by_clock:
            return self.forgetting._weights(now - rounds)
        clock = history.now() if clock is None else clock
        return self.forgetting._weights((clock - history.stamps(rounds, clock)).clip(0))

    def oldest(self, now: int, history: History) -> int:
        """Return the first row that still has any weight."""
        if self.forgetting and self.forgetting._by_clock:
            weights = self.weights(np.arange(now) + 1, now, history)
            return int(np.flatnonzero(np.append(weights, 1))[0])
        return max(0, now - self.forgetting._span) if self.forgetting else 0

    @property
    def reads_clock(self) -> bool:
        """Whether the posterior changes with time alone."""
        by_clock = self.forgetting and self.forgetting._by_clock
        return bool(by_clock or (self.delay and self.delay.seconds))

    @property
    def ages_by_round(self) -> bool:
        return bool(self.forgetting and not self.forgetting._by_clock)

    def floors(self, labels: Sequence[Label]) -> Array:
        """Return each candidate's least chance."""
        if not isinstance(self.floor, dict):
            floors, given = np.full(len(labels), self.floor), f" for each of {len(labels)} arms"
        else:
            floors, given = np.array([self.floor.get(label, 0.0) for label in labels]), ""
        if floors.sum() > 1 + 1e-9:
            raise ValueError(f"floor={self.floor}{given} adds up to more than 1")
        return floors
