"""Lays out inputs as the columns that a model takes."""

from collections.abc import Iterable

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Columns


def crossed(arms: Arms, contexts: Columns, n: int) -> dict[str, Array]:
    """Return input columns with a row for each pair of one of the n contexts and an arm.

    The rows run through every arm in the first context, then in the second, and so on.
    """
    every = np.tile(np.arange(len(arms)), n)
    repeated = {name: column.repeat(len(arms), 0) for name, column in contexts.items()}
    return repeated | {name: column[every] for name, column in arms.columns.items()}


def typed(rows: Rows, kept: Array, names: Iterable[str], schema: Schema) -> dict[str, Array]:
    """Return the named columns at the `kept` rows, cast from floats to the model's dtypes."""
    return {name: rows.columns[name][kept].astype(schema.fields[name].dtype) for name in names}
