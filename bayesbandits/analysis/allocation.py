"""Each arm's chance of being chosen, in one context or in each of a table of them."""

from typing import Any

import pandas as pd

from bayesbandits.choice import choosing
from bayesbandits.choice.pending import awaiting, pending_rows
from bayesbandits.data.arms import arm_index
from bayesbandits.data.tables import is_many, is_table, read_contexts, read_table
from bayesbandits.loop.view import View


def allocation(view: View, context: Any, available: Any) -> pd.Series | pd.DataFrame:
    if not is_many(context, view.model.schema.inputs):
        return _shares(view, context, available)
    shares = []
    for row, values in read_contexts(context):
        try:
            shares.append(_shares(view, values, available))
        except ValueError as error:
            raise type(error)(f"in {row} of the contexts, {error}") from None
    if not shares:
        raise ValueError("the table of contexts has no rows")
    rows = read_table(context, "the contexts")[1] if is_table(context) else None
    return pd.DataFrame([own.to_numpy() for own in shares], rows, shares[0].index)


def _shares(view: View, context: Any, available: Any) -> pd.Series:
    situation, limits = view.request(context, available), view.loop.limits
    if view.agent.policy._reads_pending_rows:
        situation = awaiting(situation, pending_rows(view.history, view.agent.settled))
    if limits:
        chances = limits.probabilities(view.agent, situation, view.rng())
    else:
        chances = choosing.probabilities(view.agent, situation, view.rules, view.rng())
    return pd.Series(chances, arm_index(situation.labels), name="probability")
