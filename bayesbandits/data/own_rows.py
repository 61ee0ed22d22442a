"""The rows that a model was built on, which a bandit learns only when it is told to."""

import numpy as np
import pandas as pd

from bayesbandits.data.batch import Batch
from bayesbandits.data.fields import as_given
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.types import Array


def _by_outcome(model: Model) -> dict[str, dict[str, Array]]:
    """Return, for each outcome, the values that it and its inputs had when the model was built."""
    held, found = model.built_on(), {}
    for outcome, reads in model.schema.outcome_reads.items():
        n = len(held[outcome])
        for name in reads:
            if len(held[name]) not in (1, n):
                raise ValueError(
                    f"the model was built on placeholders, not on rows: {outcome!r} has {n} "
                    f"values, and {name!r} has {len(held[name])}. Pass your data to learn() as a "
                    "table."
                )
        found[outcome] = {
            name: np.broadcast_to(held[name], (n, *held[name].shape[1:]))
            for name in (*reads, outcome)
        }
    return found


def own_table(model: Model) -> pd.DataFrame:
    """Return the rows that the model was built on, as a table for `learn`.

    Outcomes of unequal lengths are stacked, with NaN for the outcomes that a row lacks.
    """
    held, by_length = model.built_on(), dict[int, dict[str, Array]]()
    for outcome, columns in _by_outcome(model).items():
        by_length.setdefault(len(held[outcome]), {}).update(columns)
    parts = []
    for n, columns in by_length.items():
        if len(by_length) == 1:  # with the inputs that only the reward reads
            columns = {name: held[name] for name in held if len(held[name]) == n} | columns
        own = {name: c for name, c in columns.items() if name not in model.schema.earlier}
        columns = as_given(own, model.schema.fields)
        cells = {name: c.copy() if c.ndim == 1 else list(c.copy()) for name, c in columns.items()}
        parts.append(pd.DataFrame(cells).infer_objects())
    return pd.concat(parts, ignore_index=True)


def count_unlearned(model: Model, history: History) -> tuple[int, int]:
    """Count the observations that the model was built on: those not yet learned, and all."""
    try:
        by_outcome = _by_outcome(model) if model.built_on() else {}
    except ValueError:
        return 0, 0
    own = [
        Batch(name, c, np.ones(len(c[name]))) for name, c in by_outcome.items() if varies(c[name])
    ]
    left = {batch.outcome: _rounded(batch).grouped() for batch in own}
    for rows in history.chunks() if own else ():
        for past in rows.batches(model.schema, -1.0 * np.isnan(rows.time)):
            if past.outcome in left and len(left[past.outcome]):
                rest = left[past.outcome].join(_rounded(past)).grouped()
                left[past.outcome] = rest.take(rest.weights > 0)
    return int(sum(batch.weights.sum() for batch in left.values())), sum(map(len, own))


def varies(values: Array) -> bool:
    """Return whether the values differ. Values that are all alike are taken for placeholders."""
    return bool((values != values[:1]).any())


@np.errstate(over="ignore")
def _rounded(batch: Batch) -> Batch:
    """Round to float32, as rows that went through a text file may have lost their last digits."""
    columns = {name: column.astype(np.float32) + 0 for name, column in batch.columns.items()}
    return Batch(batch.outcome, columns, batch.weights)
