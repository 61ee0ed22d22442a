"""How likely rows are to meet a `Constraint`, under the posterior."""

from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.choice.constraints import Constraint
from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.draws import Draws
from bayesbandits.inference.rewards import held_draws

_DRAWS = 4000


class Chance:
    """The posterior probability that rows meet one constraint.

    The seed is fixed, so that Monte Carlo noise does not move an arm back and forth across a limit.
    """

    def __init__(self, engine: Any, rule: Constraint, seed: Any) -> None:
        self._engine, self.rule, self._seed = engine, rule, seed

    @cached_property
    def _draws(self) -> Draws:
        return held_draws(self._engine, _DRAWS, np.random.default_rng(self._seed))

    def __call__(self, columns: Columns, n: int) -> Array:
        """Return each row's chance of meeting all the rule's limits."""
        exact = self._marginals(columns, n)
        if exact:
            lower, upper = self.rule._limits
            return exact.cdf(upper) - exact.cdf(lower)
        return self._draws.weights @ (self._slacks(columns, n) >= 0)

    def slack(self, needed: float, columns: Columns, n: int) -> Array:
        """Return a number for each row that is at least 0 if its chance is `needed` or more.

        A chance estimated from draws moves in steps, and is flat far from the limit. So the number
        is then a posterior quantile of the room left within the limit, which an optimiser can
        follow.
        """
        exact = self._marginals(columns, n)
        if exact and None not in (self.rule.at_most, self.rule.at_least):
            return self(columns, n) - needed
        if exact:
            level = needed if self.rule.at_least is None else 1 - needed
            return self.rule._slacks(exact.quantile(level))[:, 0]
        slacks, weights = self._slacks(columns, n), self._draws.weights
        order = (-slacks).argsort(0)
        place = (weights[order].cumsum(0)[:-1] < needed).sum(0)
        return slacks[order[place, np.arange(n)], np.arange(n)]

    def _marginals(self, columns: Columns, n: int) -> Any:
        is_scalar = self._engine._program.quantities((self.rule.name,)).outputs[0].ndim == 1
        return is_scalar and self._engine.marginals(columns, n, self.rule.name)

    def _slacks(self, columns: Columns, n: int) -> Array:
        """Return the room left within the tightest limit, with shape (draws, rows)."""
        values = self._draws.values(columns, n, self.rule.name)
        return self.rule._slacks(values, 2).min(2)
