"""Finds the decisions whose time is up, and what the expiry rule gives them."""

import warnings
from time import time
from typing import NamedTuple

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.reports import read_values, require_reads
from bayesbandits.data.silence import Expiry
from bayesbandits.data.types import Row


class Silence(NamedTuple):
    """An expiry, and the outcomes that it gives, by name."""

    expiry: Expiry
    outcomes: Row


class Expirer:
    def __init__(self, expiry: Expiry, model: Model, history: History) -> None:
        self.expiry, self.history, self._schema = expiry, history, model.schema
        try:
            self._stated = read_values(expiry.outcome, model.schema)
            example = model.arms.row(0) | self._stated
            for name in self._stated.keys() & model.schema.outcomes.keys():
                if example.keys() >= set(model.schema.outcome_reads[name]):
                    model.check_outcome(name, example)
        except ValueError as error:
            raise ValueError(f"in the expiry's outcome, {error}") from None
        outcomes = {n: value for n, value in self._stated.items() if n in model.schema.outcomes}
        self.silence = Silence(expiry, outcomes)
        rows = history.rows(names=history.outcomes)
        pending = rows.decided & ~rows.complete(model.schema)
        self.next = int(np.append(pending, 1).argmax())  # every earlier row has been dealt with

    def overdue(self, agent: Agent) -> tuple[int, list[tuple[int, Row]]]:
        """Return the value for `next` once these rows have been given these values."""
        history = self.history
        row, rounds, now, found = self.next, len(history), time(), []
        while row < rounds:
            if history.is_decision(row):
                if not self.expiry._has_passed(now - history.time[row], rounds - 1 - row):
                    break
                if values := self._missing(history.known(row), agent):
                    found.append((row, values))
            row += 1
        return row, found

    def _missing(self, known: Row, agent: Agent) -> Row:
        values = {name: value for name, value in self._stated.items() if name not in known}
        if not (outcomes := [name for name in values if name in self._schema.outcomes]):
            return {}
        try:
            require_reads(outcomes, known | values, self._schema)
            agent.verify(outcomes, known | values)
        except ValueError as error:
            # An error here would stop every later call.
            warnings.warn(f"a decision cannot expire, and stays pending: {error}", stacklevel=1)
            return {}
        return values
