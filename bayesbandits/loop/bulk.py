"""Many decisions at once, with no Python work for each but building its `Decision`."""

import gc
from collections.abc import Mapping
from itertools import repeat
from math import nan
from time import time
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms
from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import read_table
from bayesbandits.data.types import Columns
from bayesbandits.loop.agent import Agent
from bayesbandits.loop.decision import Decision

_WORTH_TRYING_FROM = 16


def select_in_bulk(agent: Agent, history: History, contexts: Any) -> list[Decision] | None:
    """Return None, having changed nothing, for any request that must go row by row."""
    arms = agent.model.arms
    if not (columns := _checked(agent, contexts)):
        return None
    n = len(next(iter(columns.values())))
    if (chosen := agent.policy._choose_many(agent, columns, n)) is None:
        return None
    start, inputs = len(history), {**{n: c[chosen] for n, c in arms.columns.items()}, **columns}
    prefix = history.ids.prefix or history.ids.begin(start)
    history.extend(
        Rows(arms.labels, chosen, inputs, np.ones(n), np.full(n, time()), np.full(n, nan))
    )
    # The collector would walk all of PyMC's objects again and again, which doubles the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _decisions(arms, chosen.tolist(), columns, prefix, start)
    finally:
        if collecting:
            gc.enable()


def _decisions(
    arms: Arms, positions: list[int], columns: Columns, prefix: str, start: int
) -> list[Decision]:
    at_arms = [arms.row(position) for position in range(len(arms))]
    rows = [at_arms[position].copy() for position in positions]
    for name, column in columns.items():
        for row, value in zip(rows, column if column.ndim > 1 else column.tolist(), strict=True):
            row[name] = value
    ids = [f"{prefix}{row}" for row in range(start, start + len(rows))]
    return list(map(Decision, map(arms.labels.__getitem__, positions), ids, rows, repeat(None)))


def _checked(agent: Agent, contexts: Any) -> Columns | None:
    """Bad input is left for the usual way to describe."""
    model = agent.model
    if not isinstance(contexts, pd.DataFrame | Mapping) or model.computes_indices:
        return None
    given, rows = read_table(contexts, "the contexts")
    free = model.schema.inputs.keys() - model.arms.columns.keys()
    needed = free.intersection(model.schema.reward_reads)
    if len(rows) < _WORTH_TRYING_FROM or not needed <= given.keys() <= free:
        return None
    try:
        return {name: model.schema.inputs[name].many(c, rows) for name, c in given.items()}
    except ValueError:
        return None
