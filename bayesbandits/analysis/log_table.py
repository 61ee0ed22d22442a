"""The history as a DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.fields import Field
from bayesbandits.data.rows import present
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array
from bayesbandits.errors import is_storable
from bayesbandits.loop.view import View


def log_table(view: View, labels: bool = False) -> pd.DataFrame:
    history, schema = view.history, view.model.schema
    rows = history.rows(0, view.rounds, [n for n in history.columns if n not in history.earlier])
    decided = np.isfinite(rows.time)
    expired = np.any([np.zeros(len(rows)), *rows.assumed.values()], 0)
    arms = pd.Index([*rows.labels, None], dtype=object, tupleize_cols=False)
    ids = [history.ids.of(row) if made else None for row, made in enumerate(decided)]
    index = pd.RangeIndex(1, len(rows) + 1, name="round")
    times = np.fmin(rows.time, history.past_time.values(0, view.rounds))
    ours = {
        "id": _ids(ids, index) if history.ids.given else ids,
        "time": pd.to_datetime(times, unit="s", utc=True),
        "arm": arms[rows.arm].infer_objects(),
        "status": np.select(
            [~decided, ~rows.decided, expired, rows.resolved(schema)],
            ["past", "cancelled", "expired", "observed"],
            "pending",
        ),
        "propensity": rows.propensity,
        "count": rows.count.astype(int),
        "weight": view.rules.weights(rows.rounds, view.rounds, history) * np.ones(len(rows)),
    }
    if view.loop.silence:
        ours["settled"] = ~rows.decided | (
            rows.rounds <= view.loop.silence.census(history, 0).settled
        )
    if rows.offer is not None:
        ours["available"] = [history.offers[code] if code >= 0 else None for code in rows.offer]
    if rows.happened is not None:
        ours["outcome_time"] = pd.to_datetime(rows.happened, unit="s", utc=True)
    lone = view.model.arms.lone_region
    if lone:
        ours["arm"] = _column(schema.inputs[lone], rows.columns[lone])
    table = {free_name(name, rows.columns): column for name, column in ours.items()}
    for name, values in rows.columns.items():
        field = schema.fields.get(name) or history.fields[name]
        as_coords = field.labelled or (labels and field.codes)
        table[name] = (_coords if as_coords else _column)(field, values)
    return pd.DataFrame(table, index)


def _ids(ids: list[Any], index: pd.Index) -> object:
    """Return the decision ids as a column of Python objects.

    Floats would round long ids, and pandas' string dtype cannot hold an unpaired surrogate.
    """
    return np.array(ids, object) if all(map(is_storable, ids)) else pd.Series(ids, index, object)


def _coords(field: Field, values: Array) -> object:
    """Return a column that shows an index input's coords in place of its positions.

    A numeric coord is shown only if it would not be mistaken for a position when it is read back.
    """
    known = present(values)
    cells = np.where(np.isnan(values), -1, values).astype(int)
    names = {code: label for label, code in reversed(list(field.codes.items()))}
    shown = np.array([names.get(i, i) for i in range(cells.max(initial=0) + 1)], object)[cells]
    column = [cell if kept else None for cell, kept in zip(shown.tolist(), known, strict=True)]
    whole = not field.shape and all(type(label) is int for label in field.codes)
    return pd.array(column) if whole and known.any() else column  # floats would round long ids


def _column(field: Field, values: Array) -> object:
    if field.shape:
        return [
            value if known else None for value, known in zip(values, present(values), strict=True)
        ]
    return pd.array(values, "Int64") if field.whole else field.as_given(values)
