"""Tracks the earlier inputs of one run, for an environment whose model has `lags=`."""

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.lags import earlier_values
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Columns


class CarryOver:
    """The lagged inputs. They start from the bandit's history, as the bandit itself assumes."""

    def __init__(self, schema: Schema, history: History) -> None:
        self._fields, self._earlier = schema.earlier, dict[str, Array]()
        for name, field in schema.earlier.items():
            own = history.fields.get(field.earlier_of)
            values = np.zeros((1, *field.shape))
            if own is not None and own.shape == field.shape[1:]:
                column, after = history.columns[own.name], np.array([len(history)])
                values = np.nan_to_num(earlier_values(column, history.count, after, field.shape))
            self._earlier[name] = values.astype(field.dtype)

    def play(self, row: Columns) -> dict[str, Array]:
        """Return the earlier values that one row of inputs reads, and then add that row to them."""
        before = self._earlier
        self._earlier = {
            name: np.concatenate([before[name][:, 1:], row[field.earlier_of][:, None]], 1)
            for name, field in self._fields.items()
        }
        return before
