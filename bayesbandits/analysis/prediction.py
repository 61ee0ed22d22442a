"""Posterior draws of a model's per-row quantities, at the arms or anywhere."""

from math import ceil
from typing import Any

import numpy as np
import xarray as xr

from bayesbandits.data.arms import Arms, arm_index
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import free_name, read_table
from bayesbandits.errors import listing
from bayesbandits.inference.draws import CHAINS
from bayesbandits.loop.view import View
from bayesbandits.policies.situation import Situation, check_context


def predict(view: View, name: Any, context: Any, at: Any, draws: int) -> xr.DataArray:
    agent, size = view.agent.previewing(context, at), CHAINS * ceil(draws / CHAINS)
    arms = view.arms if at is None else _rows(at, agent.model.schema)
    if name is None:
        reads = view.model.schema.reward_reads
    else:
        reads = view.program("a prediction by name").quantities((name,)).reads
    # Unlike a request, it may lack inputs of the reward, which another quantity need not read.
    given = {} if context is None else check_context(agent, arms, context)
    columns = Situation(agent, arms, given, slice(0)).inputs
    missing = [read for read in reads if read not in columns]
    if missing:
        raise ValueError(
            f"{'the reward' if name is None else repr(name)} depends on {listing(missing)}. Pass "
            f"context={{{missing[0]!r}: ...}}" + (", or a column of at." if at is not None else ".")
        )
    view.model.check_indices(columns, len(arms))
    values = view.draws(size).values(columns, len(arms), name)
    name = name or free_name("expected_reward", view.model.schema.fields)
    dims = ["chain", "draw", "arm", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))]
    values = values.reshape(CHAINS, -1, *values.shape[1:])
    coords = {dim: np.arange(size) for dim, size in zip(dims, values.shape, strict=True)}
    return xr.DataArray(values, coords | {"arm": arm_index(arms.labels)}, dims, name)


def _rows(table: Any, schema: Schema) -> Arms:
    """Label the rows as arms are labelled or, if those labels would repeat, by number."""
    given, rows = read_table(table, "at")
    if not given or not len(rows):
        raise ValueError("at is empty: give at least one input and one row")
    columns = {name: schema.input(name, "at").many(column, rows) for name, column in given.items()}
    try:
        return Arms.declared(table, schema)
    except ValueError:
        return Arms(range(len(rows)), columns)
