"""Limits on what a bandit may choose."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from bayesbandits.data.regions import are_paired, limits_in_order, read_limits
from bayesbandits.data.types import Array
from bayesbandits.errors import require_chance, require_count, require_positive

_ROUNDING, _EQUAL = 1e-14, 1e-7


@dataclass(frozen=True)
class Constraint:
    """Choose only arms at which a quantity of the model keeps within a limit.

    Parameters
    ----------
    name : str
        The quantity to limit: an input, an outcome (whose mean is limited), or a `pm.Deterministic`
        with a number or a vector for each row. The Deterministic may read a `pm.Data` that nothing
        else reads. The context must then give that input.
    at_most, at_least : float or array, optional
        Give one limit or both. Each is a number, or an array with a limit for each element of a
        vector. A Series is matched by label, if the quantity has coords. If the two limits are
        equal, the quantity must equal them, to a relative 1e-7.
    chance : float, optional
        The posterior probability with which an arm must meet the limit. Without `chance`, an arm
        must meet the limit under the same posterior draw that scores its reward. That explores
        more, and needs `ThompsonSampling`, `TSUCB` or `InformationGain`.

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
    at_most: Any = None
    at_least: Any = None
    chance: float | None = None

    def __post_init__(self) -> None:
        _require_name(self)
        if self.at_most is None and self.at_least is None:
            raise ValueError("a Constraint needs at_most= or at_least=")
        for name in "at_most", "at_least":
            limit = getattr(self, name)
            if limit is not None:
                object.__setattr__(self, name, read_limits(name, limit))
        if len({np.shape(limit) for limit in (self.at_most, self.at_least)} - {()}) > 1:
            raise ValueError("at_most and at_least have different lengths")
        if self.chance is not None:
            require_chance("chance", self.chance)
        if not are_paired(self.at_most, self.at_least):
            return  # `_for_model` makes a copy, which is checked in full
        if np.any(self._limits[0] > self._limits[1]):
            raise ValueError(f"at_least={self.at_least} is above at_most={self.at_most}")
        if not self._is_equality and np.any(np.equal(*self._given)):
            raise ValueError(
                "at_least equals at_most for only some elements. Give those a Constraint of "
                "their own."
            )

    def _for_model(self, model: Any) -> "Constraint":
        """Return the constraint with any labelled limits in the order of the model's coords."""
        if not self._shape or not model.is_pymc:
            return self
        shape = model.row_shape(self.name)
        if shape[-1:] != self._shape:
            raise ValueError(
                f"{self} has {self._shape[0]} limits, but a row of {self.name!r} has shape {shape}"
            )
        coords = model.graph.row_coords(self.name, shape)
        return limits_in_order(self, ("at_most", "at_least"), coords, self.name)

    @cached_property
    def _given(self) -> tuple[Array, Array]:
        lower, upper = self.at_least, self.at_most
        return np.array(-inf if lower is None else lower), np.array(inf if upper is None else upper)

    @cached_property
    def _is_equality(self) -> bool:
        return bool(np.equal(*self._given).all())

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        """The limits, widened to allow for rounding."""
        lower, upper = self._given
        if self._is_equality:
            return lower - self._tolerance, upper + self._tolerance
        return lower - _ROUNDING * abs(lower), upper + _ROUNDING * abs(upper)

    @cached_property
    def _tolerance(self) -> Array:
        return _EQUAL * np.where(self._given[0] == 0, 1, abs(self._given[0]))

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.broadcast(*self._given).shape

    @property
    def _side(self) -> int:
        """1 if the only limit is a scalar `at_most`, -1 if a scalar `at_least`, or else 0."""
        return 0 if self._shape else (self.at_least is None) - (self.at_most is None)

    @property
    def _needed(self) -> float:
        """The probability of meeting the limit that an arm needs to be recommended.

        It is `chance`, or 0.5 if that was not given.
        """
        return self.chance or 0.5

    def _slacks(self, values: Array, axes: int = 1) -> Array:
        """Return how far the values are inside each limit, relative to the size of the limit.

        The result is negative where a limit is broken. The first `axes` axes of `values` run over
        draws or rows, and are kept. One last axis runs over the limits of all the elements.
        """
        sides = zip((-1, 1), self._limits, (self.at_least, self.at_most), strict=True)
        parts = [
            side * (limit - values) / np.where(limit == 0, 1, abs(limit))
            for side, limit, given in sides
            if given is not None
        ]
        return np.concatenate([part.reshape(*values.shape[:axes], -1) for part in parts], -1)

    def _gaps(self, values: Array) -> Array:
        """Return the signed errors from an equality limit, with shape (rows, elements).

        They are in units of the tolerance, so the equality holds between -1 and 1.
        """
        return ((values - self._given[0]) / self._tolerance).reshape(len(values), -1)

    def _holds(self, values: Array, axes: int = 1) -> Array:
        within = (values >= self._limits[0]) & (values <= self._limits[1])
        return within.all(tuple(range(axes, values.ndim)))


@dataclass(frozen=True)
class Budget:
    """Make a stock or a sum of money last: each round plays the best mix of arms that it allows.

    The mix is the best under one posterior draw, among those whose expected use is at most the
    remaining budget divided by the remaining rounds (Ferreira, Simchi-Levi and Wang, 2018). The use
    is averaged over recent contexts, so more of the budget goes to the better contexts. Only
    decisions use the budget. Rows given to `learn` do not.

    Parameters
    ----------
    name : str
        An outcome, or a known cost: an input, or a `pm.Deterministic` that reads no parameter.
    total : float
        The most that the quantity may sum to. A known cost, or an outcome with an upper bound,
        never takes the sum past the total, because each pending decision reserves the most that it
        could use. An unbounded outcome or a correction can take the sum past it. Under an `Expiry`
        or a `Delay`, unreported decisions release their reserves as they age. Enough is held back
        that late outcomes should exceed the total in under 1% of runs.
    horizon : int
        The number of decisions that the budget must last for.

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

    A value counts as tried once any row with that value has an outcome, whatever the row's arm
    label. An unreported decision has no outcome. So under a `Delay`, report a 0 when a subject's
    follow-up ends.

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
