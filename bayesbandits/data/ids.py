"""The ids of decisions."""

import secrets
import sys
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import require_storable

type Id = str | int


class Ids:
    """Maps rows to ids and back. An id is "<token>-<row>", unless the caller gave one.

    The token is random. A copy of a bandit, in this process or another, keeps the ids made so far
    and takes a new token, so that no two decisions ever share an id.
    """

    def __init__(
        self,
        tokens: Collection[str] = (),
        starts: Collection[int] = (),
        given: Iterable[tuple[int, Id]] = (),
    ) -> None:
        self.tokens, self.starts = list(tokens), array("q", starts)
        self.token = ""  # for the decisions made here
        self.newest: tuple[str, int] = ("", -1)  # most outcomes are of the last decision
        self.given = dict(given)  # the ids that the caller chose, by row
        self._rows = {own: row for row, own in self.given.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Ids, (self.tokens, self.starts, list(self.given.items()))

    def before(self, rows: int) -> "Ids":
        kept = bisect_right(self.starts, rows - 1)
        given = (pair for pair in self.given.items() if pair[0] < rows)
        return Ids(self.tokens[:kept], self.starts[:kept], given)

    def own_token(self) -> str:
        if not self.token:
            self.token = sys.intern(secrets.token_hex(8))
        return self.token

    def credit(self, token: str, row: int) -> None:
        """Record that the rows from `row` on were made under this token."""
        if not self.tokens or self.tokens[-1] != token:
            self.tokens.append(sys.intern(token))
            self.starts.append(row)

    def name(self, row: int, own: Id) -> None:
        self.given[row], self._rows[own] = own, row

    def of(self, row: int) -> Id | None:
        if row in self.given:
            return self.given[row]
        segment = bisect_right(self.starts, row) - 1
        return f"{self.tokens[segment]}-{row}" if segment >= 0 else None

    def row_of(self, decision_id: Any) -> int | None:
        """Return the row that an id would have, which may not exist."""
        if self._rows and is_id(decision_id) and decision_id in self._rows:
            return self._rows[decision_id]
        if isinstance(decision_id, str):
            number = decision_id.partition("-")[2]
            if number.isdecimal() and self.of(int(number)) == decision_id:
                return int(number)
        return None

    def rows_of(self, ids: list[Any]) -> Array | None:
        """Find the rows of many ids at once. Return None if `row_of` must check them one by one."""
        try:
            if self._rows:
                return np.array(list(map(self._rows.__getitem__, ids)))
            parts = "-".join(ids).split("-")
            rows = np.fromiter(map(int, parts[1::2]), int, len(ids))
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        segments = np.searchsorted(self.starts, rows, "right") - 1
        tokens = np.array([*self.tokens, None], object)[segments]
        return rows if tokens.tolist() == parts[::2] else None


def require_new_id(value: Any) -> None:
    if not is_id(value) or value == "":
        raise ValueError(f"id must be text or a whole number, not {value!r}")
    require_storable("id", value)


def is_id(value: Any) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)
