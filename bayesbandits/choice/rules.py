"""All the settings that a bandit plays under, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbandits.choice.constraints import Budget, Constraint, Escalation
from bayesbandits.data.forgetting import Discount, Window
from bayesbandits.data.history import History
from bayesbandits.data.silence import Delay, Expiry
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import require_flag, require_range
from bayesbandits.policies.base import Policy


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
            raise ValueError("an Expiry ends every wait, and a Delay does not. Give one.")
        for name in "propensities", "ignore_extra":
            value = getattr(self, name)
            require_flag(name, value)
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
        """Return the rules with propensities on if the policy needs them.

        Raise an error if the policy cannot work under these rules.
        """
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
        times = np.fmin(history.stamps(rounds, clock), history.past_time.take(rounds - 1))
        return self.forgetting._weights((clock - times).clip(0))

    def oldest(self, now: int, history: History) -> int:
        """Return the first row that still has any weight."""
        if self.ages_by_clock:
            weights = self.weights(np.arange(now) + 1, now, history)
            return int(np.flatnonzero(np.append(weights, 1))[0])
        return max(0, now - self.forgetting._span) if self.forgetting else 0

    @property
    def silence(self) -> Expiry | Delay | None:
        return self.expiry or self.delay

    @property
    def limited(self) -> list[str]:
        """The names of the quantities that have limits."""
        return [rule.name for rule in self.constraints]

    @property
    def has_constraint(self) -> bool:
        return any(isinstance(rule, Constraint) for rule in self.constraints)

    @property
    def has_safety_rule(self) -> bool:
        """Whether there is a `Constraint` or an `Escalation`.

        Decisions must then take account of every outcome that has been reported.
        """
        return any(isinstance(rule, Constraint | Escalation) for rule in self.constraints)

    @property
    def reads_clock(self) -> bool:
        """Whether the posterior changes with time alone."""
        return self.ages_by_clock or bool(self.silence and self.silence.seconds)

    @property
    def ages_by_clock(self) -> bool:
        return bool(self.forgetting and self.forgetting._by_clock)

    @property
    def ages_by_round(self) -> bool:
        return bool(self.forgetting and not self.forgetting._by_clock)

    def floors(self, labels: Sequence[Label]) -> Array:
        """Return each candidate's minimum probability of being chosen."""
        if not isinstance(self.floor, dict):
            floors, given = np.full(len(labels), self.floor), f" for each of {len(labels)} arms"
        else:
            floors, given = np.array([self.floor.get(label, 0.0) for label in labels]), ""
        if floors.sum() > 1 + 1e-9:
            raise ValueError(f"floor={self.floor}{given} adds up to more than 1")
        return floors
