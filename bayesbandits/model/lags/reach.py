"""Refuses a model in which a row reads later rows, or more than `lags` earlier ones.

A bandit supplies only the last `lags` rows of inputs. `carried` holds the model's expressions that
read other rows. A *window* is those expressions on a series of fixed length, whose rows are called
*periods*.
"""

from collections.abc import Sequence
from math import ceil, log

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.data.lags import windows
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import ModelError
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.lags.series import Series
from bayesbandits.model.lags.window import Window

# Made-up inputs are tried at several scales, as a threshold or saturation can hide an input at some
# of them. None stands for the scale of the input's placeholder.
_SCALES = (None, 1.0, None, 1.0, 0.01, 100.0, 1e4, None)
_ROUNDING = 1e-10
_CHANGED_ROW = 16
# For the share `_COVERED` of prior draws, at most the share `_MOST_LOST` of a recursion's effect
# may come from beyond the lags.
_MOST_LOST, _COVERED, _DRAWS = 0.01, 0.99, 500


def _by_row(series: Series, carried: Sequence[Variable], values: Sequence[Array]) -> list[Array]:
    pairs = zip(carried, values, strict=True)
    return [np.moveaxis(np.array(own, float), series.time_axes(v)[0], 0) for v, own in pairs]


def _differing_rows(one: Array, other: Array) -> Array:
    size = np.abs(one).max(0, initial=0, where=np.isfinite(one))
    same = np.isclose(one, other, 0, _ROUNDING * size, equal_nan=True)
    return np.flatnonzero(~same.reshape(len(one), -1).all(1))


def refuse_other_rows(series: Series, carried: Sequence[Variable], lags: int) -> None:
    """Refuse a model that reads later rows, or more than `lags` earlier ones.

    The test changes one row of the inputs, and sees which rows of the model change with it.
    """
    function, n, reach = series.function(series.freed(carried)), series.length, 0
    is_bounded = [not series.is_recursion(variable) for variable in carried]
    for theta, scale in zip(series.draws(len(_SCALES)), _SCALES, strict=True):
        before, after = series.made_up(n, scale), series.made_up(n, scale)
        for name, column in after.items():
            kept = np.arange(n) != _CHANGED_ROW
            column[kept] = before[name][kept]
        both = [_by_row(series, carried, function(theta, rows, n)) for rows in (before, after)]
        for one, other, counts in zip(*both, is_bounded, strict=True):
            distances = _differing_rows(one, other) - _CHANGED_ROW
            if (distances < 0).any():
                raise ModelError(
                    "a row of the model reads the inputs of later rows, which are unknown when an "
                    "arm is chosen. Pad a shift or a convolution at the start only, and replace "
                    "statistics of an input, such as its maximum, by fixed numbers."
                )
            reach = max(reach, counts * distances.max(initial=0))
    if reach == n - _CHANGED_ROW - 1:
        raise ModelError(
            f"a row of the model reads at least {reach} rows back, but lags={lags}. Give the "
            "carry-over a last lag and pass that as lags=, or pass running totals in as inputs."
        )
    if reach > lags:
        raise ModelError(
            f"a row of the model reads {reach} rows back, but lags={lags}. Pass lags={reach}."
        )


def _last_rows(series: Series, window: Window) -> Kernel:
    """Return a kernel that evaluates the window's expressions in its last period.

    Each row of the kernel's input columns holds the values for all the periods of a window.
    """
    length = len(next(iter(window.periods.values())))
    columns = {
        name: pt.tensor(dtype=column.dtype, shape=(None, length, *column.type.shape[1:]))
        for name, column in series.columns.items()
    }
    periods = {name: [v[:, at] for at in range(length)] for name, v in columns.items()}
    return Kernel(window.by_row(periods, series.n_rows), series.theta, columns, series.n_rows)


@np.errstate(all="ignore")
def refuse_long_memory(series: Series, carried: Sequence[Variable], lags: int) -> None:
    """Refuse a recursion, such as a scan, whose effect from beyond the lags is not negligible."""
    recursions = list(filter(series.is_recursion, carried))
    if not recursions:
        return
    length = 2 * (lags + 1)
    # Three windows: one whole, one without the rows beyond the lags, and one with nothing.
    kept = np.arange(length) >= np.array([[0], [lags + 1], [length]])
    rows = {
        name: (kept.reshape(*kept.shape, *[1] * (first.ndim - 1)) * first).astype(first.dtype)
        for name, first in series.made_up(1).items()
    }
    theta = list(map(np.stack, zip(*series.draws(_DRAWS), strict=True)))
    lost = 0.0
    for values in _last_rows(series, Window(series, recursions, length)).batch(theta, rows, 3):
        whole, recent, nothing = np.moveaxis(values.astype(float), 1, 0)
        shares = np.nan_to_num(np.abs(whole - recent) / np.abs(recent - nothing), posinf=1.0)
        lost = max(lost, np.quantile(shares, _COVERED, 0, method="higher").max())
    if lost > _MOST_LOST:
        needed = ceil((lags + 1) * log(_MOST_LOST) / log(lost)) if lost < 0.999 else np.inf
        remedy = f"Pass lags={needed}, narrow the prior of its decay, or" if needed < 500 else "So"
        raise ModelError(
            f"a scan in the model carries every earlier row forward, and under the prior more than "
            f"{_MOST_LOST:.0%} of the effect may come from beyond lags={lags}. {remedy} write the "
            f"carry-over as a weighted sum of the last {lags + 1} rows."
        )


def refuse_uneven_rows(series: Series, carried: Sequence[Variable], window: Window) -> None:
    """Refuse a model whose values depend on a row's position in the series.

    The test compares the fixed-length `window` with the model as written, both at the start of a
    series and further on.
    """
    written, ours = series.function(series.freed(carried)), _last_rows(series, window).one
    length = len(next(iter(window.periods.values())))
    for theta, scale, blank in zip(series.draws(4), _SCALES, (0, 0, 5, 12), strict=False):
        rows: Columns = {
            name: np.concatenate([np.zeros((blank, *own.shape[1:]), own.dtype), own])
            for name, own in series.made_up(length, scale).items()
        }
        whole = {
            name: np.concatenate([windows(own, length - 1), own[:, None]], 1)
            for name, own in rows.items()
        }
        expected = _by_row(series, carried, written(theta, rows, blank + length))
        for one, other in zip(expected, ours(theta, whole, blank + length), strict=True):
            if one.shape != other.shape or _differing_rows(one, other).size:
                raise ModelError(
                    "the model treats its first rows differently from the others, or reads a "
                    "row's number. With lags=, each input counts as 0 before the first row. So pad "
                    "with zeros, and carry over only what is 0 when its input is: np.log1p(spend) "
                    "and not np.log(spend), or a column of 0 and 1 and not an index. Pass a trend "
                    "in as an input."
                )
