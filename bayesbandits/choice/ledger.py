"""What the history has spent of each budget, and which arms it has tried, kept current cheaply."""

from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bayesbandits.choice.constraints import Budget
from bayesbandits.data.batch import as_columns
from bayesbandits.data.history import History
from bayesbandits.data.rows import NO_ARM
from bayesbandits.data.types import Array, Columns, Label


class Ledger:
    """For each budget, a decision counts with its use if that is known, and else with its most."""

    def __init__(self, budgets: Sequence[Budget], bounds: Sequence[Any], history: History) -> None:
        """`bounds` holds each budget's kernel of the most that a row can use, or None."""
        self._budgets, self._bounds, self._history = budgets, bounds, history
        self._totals = np.array([budget.total for budget in budgets], float)
        self._horizons = np.array([budget.horizon for budget in budgets])
        self._is_sound = False

    def most(self, columns: Columns, n: int) -> Array:
        """Return the most that each row can use, by budget and row. NaN means no known bound."""
        found = np.full((len(self._bounds), n), np.nan)
        for own, bound in zip(found, self._bounds, strict=True):
            with suppress(KeyError):  # an input that is known only afterwards
                own[:] = bound.one((), columns, n)[0] if bound else np.nan
        return found

    def update(self) -> None:
        history, width = self._history, 1 + 3 * len(self._budgets)
        if not self._is_sound:  # at first, and after an interrupt
            self._tried, self._tried_in = Counter[int](), array("i")
            self._entries, self._sums = array("d"), np.zeros(width)
            self._read = len(history.watch())
        self._is_sound, known = False, len(self._entries) // width
        changes = history.watch()[self._read :]
        self._entries.extend(array("d", [0]) * (width * (len(history) - known)))
        self._tried_in.extend([NO_ARM] * (len(history) - known))
        for row in {*changes, *range(known, len(history))}:
            self._count_trial(row)
            own, entry = slice(row * width, (row + 1) * width), self._entry(row)
            self._sums += entry - self._entries[own]
            self._entries[own] = array("d", entry)
        self._read, self._is_sound = self._read + len(changes), True

    def _count_trial(self, row: int) -> None:
        """Count the rows with an outcome by arm. A cancellation can take one back."""
        history = self._history
        counts = history.count.get(row) and history.known(row).keys() & history.outcomes
        self._tried[self._tried_in[row]] -= 1
        self._tried_in[row] = history.arm[row] if counts else NO_ARM
        self._tried[self._tried_in[row]] += 1

    def has_tried(self, labels: set[Label]) -> bool:
        names = self._history.labels
        return any(n > 0 and arm >= 0 and names[arm] in labels for arm, n in self._tried.items())

    def _entry(self, row: int) -> Array:
        """Return 1 for a decision, then by budget its use, its reserve, and 1 if it is pending."""
        history, entry = self._history, np.zeros((len(self._budgets), 3))
        known = history.known(row)
        if not history.is_decision(row):
            return np.append(0, entry)
        for i, budget in enumerate(self._budgets):
            if budget.name in known:
                entry[i, 0] = known[budget.name]
            else:
                most = self.most(as_columns(known), 1)[i, 0]
                is_cost = budget.name not in history.outcomes
                entry[i] = (most, 0, 0) if is_cost else (0, np.nan_to_num(most), 1)
        return np.append(1, entry)

    def balance(self, planned: Sequence[Array] = ()) -> tuple[Array, Array]:
        """Return what is certainly left of each budget, and the rate at which it may be used.

        `planned` holds the `most` of each choice that is about to be recorded.
        """
        used, reserved, pending = self._sums[1:].reshape(-1, 3).T
        rounds, pending = self._sums[0] + len(planned), pending + len(planned)
        left = self._totals - used - reserved - np.nansum(np.array(planned), 0)
        # A pending decision will seldom use its most, so the pace expects an even share of it.
        expected = self._totals - used - pending * self._totals / self._horizons
        return left, expected.clip(0) / np.maximum(self._horizons - rounds, 1)

    def describe(self) -> str:
        left = self.balance()[0]
        return ", ".join(f"{n:g} of {b.name}" for n, b in zip(left, self._budgets, strict=True))
