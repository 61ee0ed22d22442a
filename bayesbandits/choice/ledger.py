"""Running totals of what the history has spent of each budget, and of the values it has tried.

A *reserve* is the part of a budget that is held back for a decision whose outcome is not yet known.
"""

from array import array
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.choice.constraints import Budget
from bayesbandits.data.batch import as_columns
from bayesbandits.data.history import History
from bayesbandits.data.types import Array, Columns, Row

_RECENT = 512  # decisions, over whose contexts a budget is paced
# The `Outlook` is recomputed after this share of the rounds so far, or of the rounds that are left
# if those are fewer.
_GROWTH, _FEWEST_ROUNDS = 0.05, 5
# A decision's entry has four numbers for each budget: its known use, its reserve, 1 if it is
# pending, and the reserve that its expiry freed.
_KINDS = 4
_USED, _RESERVED, _PENDING, _FREED = range(_KINDS)


class Contexts:
    """The contexts of the latest decisions, as tuples of numbers."""

    def __init__(self, history: History, names: Sequence[str]) -> None:
        self._fields = [history.fields[name] for name in names]
        self._recent = deque[Any]([], _RECENT)

    def __len__(self) -> int:
        return len(self._recent)

    def copy(self) -> "Contexts":
        new = Contexts.__new__(Contexts)
        new._fields, new._recent = self._fields, self._recent.copy()
        return new

    def add(self, row: Row) -> None:
        if self._fields and all(field.name in row for field in self._fields):
            self._recent.append(self._key(row))

    def _key(self, row: Row) -> tuple[float, ...]:
        return tuple(x for field in self._fields for x in np.ravel(row[field.name]).tolist())

    def counts(self, context: Row, most: int) -> Counter[Any]:
        """Count how often each recent context occurred, with `context` as the first key.

        If more than `most` are distinct, count only `context` and the latest `most - 1` decisions.
        """
        if not (self._recent and all(field.name in context for field in self._fields)):
            return Counter([()])
        own = self._key(context)
        counts = Counter([own, *self._recent])
        if len(counts) > most:
            counts = Counter([own, *islice(reversed(self._recent), most - 1)])
        return counts

    def beside(self, context: Row, columns: Columns, n: int, most: int) -> tuple[Columns, Array]:
        """Repeat `n` rows once for each distinct recent context, starting with `context`.

        Return the repeated columns, and each context's relative frequency.
        """
        counts = self.counts(context, most)
        if len(counts) == 1:
            return columns, np.ones(1)
        table, at = np.array(list(counts)).repeat(n, 0), 0
        every = {name: np.concatenate([column] * len(counts)) for name, column in columns.items()}
        for field in self._fields:
            width = int(np.prod(field.shape))
            values = table[:, at : at + width].reshape(-1, *field.shape)
            every[field.name], at = values.astype(field.dtype), at + width
        return every, np.array(list(counts.values())) / counts.total()


class Outlook(NamedTuple):
    """An estimate of how much of each budget the unreported decisions will still use."""

    reserve: Array
    expected: Array
    entered: Array  # the sum of the decisions' initial entries, when the estimate was made


class Ledger:
    """Sums each budget's use. A decision whose use is unknown counts as the most it could use."""

    def __init__(
        self,
        budgets: Sequence[Budget],
        bounds: Sequence[Any],
        history: History,
        escalating: Sequence[str],
        paced_by: Sequence[str],
    ) -> None:
        """Start an empty ledger, which `update` fills from the history.

        For each budget, `bounds` has a compiled function for the most that a row can use, or None.
        """
        self._budgets, self._bounds, self._history = budgets, bounds, history
        self._escalating, self._paced_by = escalating, paced_by
        self.totals = np.array([budget.total for budget in budgets], float)
        self._horizons = np.array([budget.horizon for budget in budgets])
        self.even_rates = self.totals / self._horizons
        self._is_sound = False

    def most(self, columns: Columns, n: int) -> Array:
        """Return the most that each row can use, with shape (budgets, rows), or NaN if unknown."""
        found = np.full((len(self._bounds), n), np.nan)
        for own, bound in zip(found, self._bounds, strict=True):
            with suppress(KeyError):  # an input that is known only afterwards
                own[:] = bound.one((), columns, n)[0] if bound else np.nan
        return found

    def update(self) -> None:
        history, width = self._history, 1 + _KINDS * len(self._budgets)
        if not self._is_sound:  # at first, and after an interrupt
            self._tried, self._tried_in = Counter[Any](), dict[int, list[Any]]()
            self._entries, self._sums = array("d"), np.zeros(width)
            self._read, self.contexts = len(history.watch()), Contexts(history, self._paced_by)
            self._entered = np.zeros(width)
            self.outlook: Outlook | None = None
            self._refusals, self._refusals_before = 0, array("q")
        self._is_sound, known = False, len(self._entries) // width
        changes, new = history.watch()[self._read :], range(known, len(history))
        self._entries.extend(array("d", [0]) * (width * len(new)))
        self._refusals_before.extend([self._refusals] * len(new))
        for row in [*{row for row in changes if row < known}, *new]:
            values = history.known(row)
            self._count_trial(row, values)
            own, entry = slice(row * width, (row + 1) * width), self._entry(row, values)
            self._sums += entry - self._entries[own]
            self._entries[own] = array("d", entry)
            if row >= known and entry[0]:
                self.contexts.add(values)
                self._entered = self._entered + entry
        self._read, self._is_sound = self._read + len(changes), True

    def _count_trial(self, row: int, known: Row) -> None:
        """Update the counts of tried values for one row that is new or has changed.

        A row counts if it has an outcome and was not cancelled.
        """
        history = self._history
        self._tried.subtract(self._tried_in.pop(row, ()))
        if self._escalating and history.count.get(row) and known.keys() & history.outcomes:
            names = known.keys() & self._escalating
            self._tried_in[row] = [(name, np.float32(known[name])) for name in names]
            self._tried.update(self._tried_in[row])

    def has_tried(self, name: str, value: float) -> bool:
        """Tell whether any row with an outcome has this value of the input `name`.

        Values are compared as float32, because a user's table may have rounded them to that.
        """
        return self._tried[name, np.float32(value)] > 0

    def _entry(self, row: int, known: Row) -> Array:
        """Return a row's contribution to the running totals, as a flat array.

        For a decision it is 1, followed by `_KINDS` numbers for each budget. Other rows give zeros.
        """
        history, entry = self._history, np.zeros((len(self._budgets), _KINDS))
        if not history.is_decision(row):
            return np.append(0, entry)
        expired = history.assumptions(row) if history.has_expiries else ()
        for own, (i, budget) in zip(entry, enumerate(self._budgets), strict=True):
            if budget.name in known:
                own[_USED] = known[budget.name]
                if budget.name not in expired:
                    continue
            most = self.most(as_columns(known), 1)[i, 0]
            if budget.name in known:
                own[_FREED] = np.fmax(most - own[_USED], 0)
            elif budget.name in history.outcomes:
                own[_RESERVED], own[_PENDING] = np.nan_to_num(most), 1
            else:
                own[_USED] = most
        return np.append(1, entry)

    def _by_kind(self, kind: int) -> Array:
        return self._sums[1 + kind :: _KINDS]

    @property
    def unspent(self) -> Array:
        return self.totals - self._by_kind(_USED)

    def left(self, outlook: Outlook | None) -> Array:
        """Return what is neither spent nor reserved."""
        held = _held(self._sums)
        if outlook:
            held = np.minimum(held, outlook.reserve + _held(self._entered - outlook.entered))
        return self.unspent - held

    def rates(self, outlook: Outlook | None = None, planned: int = 0) -> Array:
        """Return how much of each budget a round may use, after `planned` more decisions."""
        # A pending decision seldom uses its whole reserve, so expect it to use total / horizon.
        awaited = self._by_kind(_PENDING) * self.even_rates
        if outlook:
            since = (self._entered - outlook.entered)[1 + _PENDING :: _KINDS]
            awaited = np.minimum(awaited, outlook.expected + since * self.even_rates)
        expected = self.unspent - awaited - planned * self.even_rates
        return expected.clip(0) / np.maximum(self._horizons - self._sums[0] - planned, 1)

    # Releasing the reserves of unreported decisions as they age

    def note_refusal(self) -> None:
        """Count a request that a budget refused.

        A refusal adds no round to the history, but it adds to the age of the pending decisions.
        """
        self._refusals += 1

    def silent(self) -> tuple[Array, Array]:
        """Return each row's reserves, and the number of requests refused since each row.

        The reserves have shape (rows, budgets), and include any that an expiry freed.
        """
        entries = np.array(self._entries).reshape(len(self._refusals_before), len(self._sums))
        return _held(entries), self._refusals - np.array(self._refusals_before)

    def outlook_of(self, reserve: Array, expected: Array) -> Outlook:
        return Outlook(reserve, expected, self._entered)

    @property
    def needs_outlook(self) -> bool:
        rounds = self._entered[0]
        since = rounds - (self.outlook.entered[0] if self.outlook else 0)
        to_go = self._horizons[self._horizons > rounds] - rounds
        return bool(to_go.size) and since >= max(_GROWTH * min(rounds, *to_go), _FEWEST_ROUNDS)

    def describe(self) -> str:
        left = np.maximum(self.unspent - self._by_kind(_RESERVED), self.left(self.outlook)).clip(0)
        return ", ".join(f"{n:g} of {b.name}" for n, b in zip(left, self._budgets, strict=True))


def _held(entries: Array) -> Array:
    return entries[..., 1 + _RESERVED :: _KINDS] + entries[..., 1 + _FREED :: _KINDS]
