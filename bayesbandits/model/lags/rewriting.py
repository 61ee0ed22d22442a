"""Gives each row of a model the earlier values that it reads, as inputs of its own."""

from collections.abc import Collection
from dataclasses import dataclass

import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.data.lags import windows
from bayesbandits.data.tables import free_name
from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import depends_on, rebuild
from bayesbandits.model.lags import reach
from bayesbandits.model.lags.series import MISFITS, Series, misfit
from bayesbandits.model.lags.window import Window


@dataclass(frozen=True)
class Rewriting:
    replacements: dict[Variable, Variable]  # for each expression that reads other rows
    earlier: dict[str, Variable]  # by input, a new pm.Data with the values before each row


def rewritten(
    series: Series, lags: int, theta: Collection[Variable], names: list[str]
) -> Rewriting:
    """Return replacements for the expressions that read earlier rows, and their new inputs.

    `theta` holds the model's own parameters, and `names` the names that the new inputs must avoid.
    """
    carried = series.carried()
    if not carried:
        return Rewriting({}, {})
    try:
        reach.refuse_other_rows(series, carried, lags)
        reach.refuse_long_memory(series, carried, lags)
        window = Window(series, carried, lags + 1)
        reach.refuse_uneven_rows(series, carried, window)
    except ModelError:
        raise
    except MISFITS as error:
        raise misfit(error) from error
    earlier, columns = {}, {}
    for name, periods in window.periods.items():
        data, (shape, dtype) = series.inputs[name], (periods[0].type.shape, periods[0].dtype)
        now = pt.specify_shape(data, (None, *shape)).astype(dtype)
        columns[name] = [now] * (lags + 1)
        if depends_on(window.last, periods[:-1]):
            own = free_name(f"earlier {name}", names)
            held = windows(data.get_value().astype(dtype), lags)
            earlier[name] = pytensor.shared(held, own, shape=(None, lags, *shape))
            # Joining them lets the reader find an input even if only later rows read it.
            whole = pt.concatenate([earlier[name], now[:, None]], 1)
            columns[name][:-1] = [whole[:, lag] for lag in range(lags)]
    pairs = zip(series.theta, theta, strict=True)
    back = {
        ours: pt.specify_shape(own, ours.type.shape) if own.ndim else own for ours, own in pairs
    }
    n_rows = next(iter(series.inputs.values())).shape[0]
    by_row = zip(carried, rebuild(window.by_row(columns, n_rows), back), strict=True)
    moved = {old: pt.moveaxis(new, 0, series.time_axes(old)[0]) for old, new in by_row}
    return Rewriting(moved, earlier)
