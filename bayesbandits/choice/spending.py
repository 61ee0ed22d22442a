"""What one call may spend of the budgets, and at what pace."""

from typing import TYPE_CHECKING

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.data.batch import as_columns
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.errors import NoArmError

if TYPE_CHECKING:
    from bayesbandits.choice.limits import Limits

_ROUNDING = 1e-9  # as a share of a budget's total


class Spending:
    """The ledger's totals, plus the choices that this call has made but not yet recorded."""

    def __init__(self, limits: "Limits", agent: Agent, copies: int, plays: bool) -> None:
        self._limits, self._ledger, self._agent = limits, limits.ledger, agent
        self._copies, self._plays = copies, plays
        self.contexts, self.even_rates = self._ledger.contexts.copy(), self._ledger.even_rates
        self._planned, self._reserved = 0, np.zeros(len(limits.budgets))
        self._outlook, self._is_fresh = self._ledger.outlook, limits.late_use is None
        if not self._is_fresh and self._ledger.needs_outlook:
            self._refresh_outlook()

    def _refresh_outlook(self) -> None:
        """Estimate again what unreported decisions may still use. This reads the whole history."""
        (held, refusals), late_use = self._ledger.silent(), self._limits.late_use
        assert late_use is not None
        pairs = zip(self._limits.budgets, held.T, strict=True)
        found = [late_use(self._agent, budget.name, own, refusals) for budget, own in pairs]
        self._outlook, self._is_fresh = self._ledger.outlook_of(*np.transpose(found)), True
        if self._plays:
            self._ledger.outlook = self._outlook

    @property
    def rates(self) -> Array:
        return self._ledger.rates(self._outlook, self._planned)

    def plan(self, inputs: Row) -> None:
        self._reserved += self._copies * np.nan_to_num(
            self._ledger.most(as_columns(inputs), 1)[:, 0]
        )
        self._planned += self._copies
        self.contexts.add(inputs)

    def slacks(self, columns: Columns, n: int) -> Array:
        """Return the fraction of each budget that would be left if a row used the most it can.

        The shape is (rows, budgets). With no known bound on a row's use, the result is 1 if any of
        the budget is left, and otherwise -1.
        """
        return self._slacks(self._ledger.most(columns, n).T, self._ledger.left(self._outlook))

    def _slacks(self, most: Array, left: Array) -> Array:
        left, totals = left - self._reserved, self._ledger.totals
        bounded = (left - self._copies * most) / totals + _ROUNDING
        return np.where(np.isnan(most), np.where(left > 0, 1, -1), bounded)

    def affordable(self, columns: Columns, allowed: Array) -> Array:
        """Narrow a mask of rows to those that no budget rules out, or refuse if none is left."""
        most = self._ledger.most(columns, len(allowed)).T
        fits = self._slacks(most, self._ledger.left(self._outlook)) >= 0
        # Recompute the reserves for unreported decisions before they rule out any row.
        if not self._is_fresh and (fits != (self._slacks(most, self._ledger.unspent) >= 0)).any():
            self._refresh_outlook()
            return self.affordable(columns, allowed)
        for budget, own in zip(self._limits.budgets, fits.T, strict=True):
            allowed = allowed & own
            if not allowed.any():
                if self._plays:
                    self._ledger.note_refusal()
                raise NoArmError(f"no arm is left by {budget!r}")
        return allowed
