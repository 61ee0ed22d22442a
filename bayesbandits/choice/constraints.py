"""Limits on what a bandit may choose."""

from dataclasses import KW_ONLY, dataclass
from math import inf
from typing import Any

from bayesbandits.data.types import Array
from bayesbandits.errors import is_number, require_chance, require_count, require_positive


@dataclass(frozen=True)
class Constraint:
    """Choose only arms at which a quantity of the model keeps within a limit.

    Parameters
    ----------
    name : str
        A `pm.Deterministic` with a value for each row, an input, or an outcome, for its mean.
    at_most, at_least : float, optional
        One or both.
    chance : float, optional
        The posterior probability with which an arm must meet the limit. Without it, an arm must
        do so under the draw that scores its reward, which explores more, and needs Thompson
        sampling.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> limit = bb.Constraint("reward", at_most=0.5, chance=0.9)
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), constraints=[limit], seed=0)
    >>> bandit.learn({"arm": ["A"] * 5 + ["B"] * 5, "reward": [0] * 5 + [1] * 5})
    >>> bandit.select().arm, bandit.summary()["meets_reward"].round(2).tolist()
    ('A', [0.98, 0.02])
    """

    name: str
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None
    chance: float | None = None

    def __post_init__(self) -> None:
        _require_name(self)
        if self.at_most is None and self.at_least is None:
            raise ValueError("a Constraint needs at_most= or at_least=")
        for name, limit in {"at_most": self.at_most, "at_least": self.at_least}.items():
            if limit is not None and not is_number(limit):
                raise ValueError(f"{name} must be a finite number, not {limit!r}")
        if self._limits[0] > self._limits[1]:
            raise ValueError(f"at_least={self.at_least} is above at_most={self.at_most}")
        if self.chance is not None:
            require_chance("chance", self.chance)

    @property
    def _limits(self) -> tuple[float, float]:
        lower, upper = self.at_least, self.at_most
        return -inf if lower is None else lower, inf if upper is None else upper

    @property
    def _needed(self) -> float:
        """The chance that an arm needs to be named. A limit with no chance must be likely."""
        return self.chance or 0.5

    def _excess(self, values: Array) -> Array:
        """Return how far each value lies outside the limits."""
        return abs(values - values.clip(*self._limits))


@dataclass(frozen=True)
class Budget:
    """Make a stock or a sum of money last: each round plays the best mix of arms that it allows.

    The mix is best under one posterior draw, and on average uses what is left divided by the rounds
    that are left (Ferreira, Simchi-Levi and Wang, 2018). Only decisions count, and not past rows.

    Parameters
    ----------
    name : str
        An outcome, or a known cost: an input, or a `pm.Deterministic` that reads no parameter.
    total : float
        The most that it may sum to. No choice takes a cost, or an outcome with a bound, past it, as
        each pending decision reserves its most. One with no bound may pass it, and so may a
        correction, or an outcome that replaces an expiry's.
    horizon : int
        The number of decisions that it must last for.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> stock = bb.Budget("reward", 20, horizon=100)
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), constraints=[stock], seed=0)
    >>> for _ in range(60):
    ...     bandit.update(decision := bandit.select(), decision.arm == "B")
    >>> bool(bandit.history()["reward"].sum() <= 20)
    True
    """

    name: str
    total: float
    _: KW_ONLY
    horizon: int

    def __post_init__(self) -> None:
        _require_name(self)
        require_positive("a Budget's total", self.total)
        require_count("horizon", self.horizon)


@dataclass(frozen=True)
class Escalation:
    """Start at an arm input's lowest value, and never skip an untried one on the way up.

    A value has been tried once it has an outcome. Silence is none, so under a `Delay`, report a 0
    when a subject's follow-up ends.

    Parameters
    ----------
    name : str

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(3), constraints=[bb.Escalation("arm_index")])
    >>> [decision.arm for decision in bandit.select_many(3)]
    [0, 0, 0]
    """

    name: str

    def __post_init__(self) -> None:
        _require_name(self)


def _require_name(rule: Any) -> None:
    if not isinstance(rule.name, str):
        raise ValueError(f"the name in a {type(rule).__name__} must be text, not {rule.name!r}")
