"""Posterior draws of a model's per-row quantities, at the arms or anywhere."""

from math import ceil
from typing import Any

import xarray as xr

from bayesbandits.analysis.export import numbered, row_axes
from bayesbandits.data.arms import Arms, arm_index, has_labels, read_labels
from bayesbandits.data.model import Model
from bayesbandits.data.past import refuse_other_index
from bayesbandits.data.reader import Table
from bayesbandits.data.tables import free_name, read_table
from bayesbandits.errors import listing
from bayesbandits.inference.draws import CHAINS
from bayesbandits.loop.view import View
from bayesbandits.policies.situation import Situation, check_context


def predict(view: View, name: Any, context: Any, at: Any, draws: int) -> xr.DataArray:
    agent, size = view.agent.previewing(context, at), CHAINS * ceil(draws / CHAINS)
    arms = view.arms if at is None else _rows(at, agent.model)
    if name is None:
        reads = view.model.schema.reward_reads
    else:
        reads = view.program("a prediction by name").quantities((name,)).reads
    # The context may lack inputs of the reward, since the named quantity may not read them.
    given = {} if context is None else check_context(agent, arms, context)
    columns = Situation(agent, arms, given, slice(0)).inputs
    missing = [read for read in reads if read not in columns]
    if missing:
        raise ValueError(
            f"{'the reward' if name is None else repr(name)} depends on {listing(missing)}. "
            + view.model.schema.how_to_give(missing[0])
            + (", or a column of at." if at is not None else ".")
        )
    view.model.check_indices(columns, len(arms))
    values = view.draws(size).values(columns, len(arms), name)
    name = name or free_name("expected_reward", view.model.schema.fields)
    axes = {"arm": arm_index(arms.labels)} | row_axes(view.model, name, values.shape[2:])
    values = values.reshape(CHAINS, -1, *values.shape[1:])
    return numbered(xr.DataArray(values, axes, ["chain", "draw", *axes], name))


def _rows(table: Any, model: Model) -> Arms:
    """Read the `at` argument of `Bandit.predict` as `Arms`, with one arm for each row.

    The labels come from the table. If they would repeat, the row numbers are used instead.
    """
    given, rows = read_table(table, "at")
    if not given or not len(rows):
        raise ValueError("at is empty: give at least one input and one row")
    schema, arms, arm = model.schema, model.arms, free_name("arm", model.schema.fields)
    labels = given.pop(arm, None)
    if labels is not None and arms.lone_region:
        given.setdefault(arms.lone_region, labels)
    columns = {name: schema.input(name, "at").many(column, rows) for name, column in given.items()}
    if labels is not None and not arms.lone_region:
        # As in `learn`, a label supplies the arm inputs that have no column.
        named = Table({arm: labels}, model, "at")
        named.rows = rows
        labels, positions = named.played(columns, known=True)
        refuse_other_index(named, labels, positions, columns)
        columns = {name: own[positions] for name, own in arms.fixed.items()} | columns
    try:
        if labels is None:
            return Arms.declared(table, schema)
        by_arm = not has_labels(table) and len(given) == bool(arms.lone_region)
        return Arms(read_labels(labels if by_arm else rows, "at"), columns)
    except ValueError:
        return Arms(range(len(rows)), columns)
