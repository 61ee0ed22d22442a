"""Short ways through the table of arms that each have their own weights."""

from typing import Any

import numpy as np

from bayesbandits.data.types import Array, Row
from bayesbandits.inference.gaussian.core.base import Gaussian, Slopes
from bayesbandits.inference.gaussian.core.root import RootGaussian
from bayesbandits.model.closed_forms.tabulated import ArmTable

_CACHE_SIZED = 2**16


def design_at_arm(table: ArmTable | None, row: Row) -> tuple[Slopes, float] | None:
    """Return a row's slopes, whose block is its arm, and its offset. None if it is at no arm."""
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
    """Draw the predictors of arms that each have a block, with one random number for each.

    With `n`, the result runs over context and arm, and `spread` may have a value for each context.
    """
    if n is not None:
        xs, spreads = table.matrix(contexts, n), np.broadcast_to(spread, n)
        return _draw_many(table, z.stacked(), xs, spreads, rng)
    x = table.vector(contexts)
    count, width = table.members.shape
    means, variances = z.block_moments(table.slopes.reshape(-1, len(x)).dot(x).reshape(-1, width))
    drawn = np.sqrt(variances)
    drawn *= rng.standard_normal(count) if spread == 1 else rng.normal(0, spread, count)
    drawn += means
    return drawn if table.offsets is None else drawn + table.offsets.dot(x)


def _draw_many(
    table: ArmTable, blocks: RootGaussian, xs: Array, spreads: Array, rng: np.random.Generator
) -> Array:
    count, width = table.members.shape
    means = (blocks.mean @ table.slopes)[:, 0]
    means = means if table.offsets is None else means + table.offsets
    factors = blocks.project(table.slopes.mT).swapaxes(0, 1).reshape(-1, count * width)
    drawn, step = rng.standard_normal((len(xs), count)), max(1, _CACHE_SIZED // (count * width))
    for start in range(0, len(xs), step):
        part = slice(start, start + step)
        projected = (xs[part] @ factors).reshape(-1, count, width)
        sds = np.sqrt(np.einsum("nkw,nkw->nk", projected, projected))
        drawn[part] = drawn[part] * sds * spreads[part, None] + xs[part] @ means.T
    return drawn
