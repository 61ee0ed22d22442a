"""Shortcuts for models in which each arm has its own weights."""

from typing import Any

import numpy as np

from bayesbandits.data.types import Array, Row
from bayesbandits.inference.gaussian.core.base import Gaussian, Slopes
from bayesbandits.model.closed_forms.tabulated import ArmTable

_CACHE_SIZED = 2**16


def design_at_arm(table: ArmTable | None, row: Row) -> tuple[Slopes, float] | None:
    """Return a row's slopes and offset, or None if the row matches no arm in the table."""
    if table is None:
        return None
    try:
        arm = table.arms[table.key_of(row)]
    except KeyError:
        return None
    values, offset = table.design(arm, row)
    return Slopes(table.members[arm], values, arm), offset


def draw_predictors(
    table: ArmTable,
    z: Gaussian,
    contexts: Any,
    n: int | None,
    spread: Any,
    rng: np.random.Generator,
) -> Array:
    """Draw each arm's predictor from its Normal marginal, where the arms are independent.

    `spread` multiplies the sds. With `n` contexts the result has shape (contexts, arms), and
    `spread` may have a value for each context. If `n` is None, it has shape (arms,).
    """
    if n is None:
        return _draw(table, z, table.vector(contexts)[None], spread, rng)[0]
    xs, spreads = table.matrix(contexts, n), np.broadcast_to(spread, n)[:, None]
    step = max(1, _CACHE_SIZED // table.members.size)
    parts = (slice(start, start + step) for start in range(0, n, step))
    return np.concatenate([_draw(table, z, xs[part], spreads[part], rng) for part in parts])


def _draw(table: ArmTable, z: Gaussian, xs: Array, spread: Any, rng: np.random.Generator) -> Array:
    means, variances = z.block_moments(xs @ table.slopes.mT)
    drawn = rng.normal(0, spread, means.shape[::-1])
    drawn *= np.sqrt(variances.T)
    drawn += means.T
    return drawn if table.offsets is None else drawn + xs @ table.offsets.T
