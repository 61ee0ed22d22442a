"""Settings that reduce the weight of old rows, for rewards that change over time."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from math import ceil, log
from typing import Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import as_seconds, require_count, require_positive, require_range

# A row of less weight than this is forgotten.
_NEGLIGIBLE = 1e-12
# Where an engine must refit to apply new weights, decisions may use weights that are out of date by
# this fraction.
_LAG = 0.1


class _Forgetting(ABC):
    """The base of `Discount` and `Window`. Ages are in seconds if `_by_clock`, or else rounds."""

    @abstractmethod
    def _weights(self, ages: Any) -> Array: ...

    @abstractmethod
    def _age_at(self, weight: float) -> float:
        """Return the age at which a row's weight has fallen to `weight`.

        For a window, return the age at which that share of the window remains, or the window's
        whole length if `weight` is 0.5 or less.
        """

    @property
    @abstractmethod
    def _by_clock(self) -> bool: ...

    @property
    def _span(self) -> Any:
        """The age at which a row is forgotten altogether."""
        return self._rounded(self._age_at(_NEGLIGIBLE))

    @property
    def _memory(self) -> Any:
        """The age at which a row's weight has fallen to 5%, or the length of a window."""
        return self._rounded(self._age_at(0.05))

    @property
    def _lag(self) -> Any:
        """How long an engine may go without a refit to the current weights."""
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
        Each round multiplies the weights by this, which is above 0 and at most 1. The bandit
        remembers about 1 / (1 - factor) rounds.
    half_life : float or timedelta, optional
        The seconds in which a row's weight halves. Give this or `factor`.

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
    half_life: Any = None

    def __post_init__(self) -> None:
        self._require_one()
        if self._by_clock:
            object.__setattr__(self, "half_life", as_seconds("half_life", self.half_life))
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
        The number of rounds to remember.
    seconds : float or timedelta, optional
        How long to remember a row. Give this or `rounds`.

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
    seconds: Any = None

    def __post_init__(self) -> None:
        self._require_one()
        if self._by_clock:
            object.__setattr__(self, "seconds", as_seconds("seconds", self.seconds))
        else:
            require_count("rounds", self.rounds)

    @property
    def _by_clock(self) -> bool:
        return self.rounds is None

    def _age_at(self, weight: float) -> float:
        return (self.seconds or self.rounds) * (1 - weight if weight > 0.5 else 1)

    def _weights(self, ages: Any) -> Array:
        return np.asarray(ages < self._span, float)
