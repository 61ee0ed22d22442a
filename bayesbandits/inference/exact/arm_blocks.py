"""Draws and finds the predictors of arms that each have a block of their own."""

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.exact.blocks import BlockGaussian
from bayesbandits.model.closed_forms.tabulated import ArmTable

_CACHE_SIZED = 2**16


def draw_predictors(
    table: ArmTable, z: BlockGaussian, x: Array, spread: float, rng: np.random.Generator
) -> Array:
    """The blocks are independent, so each arm's predictor needs only one random number."""
    count, width = table.members.shape
    local = table.slopes.reshape(-1, len(x)).dot(x).reshape(-1, width)
    projected = np.matmul(local[:, None], z.roots(width))[:, 0]
    drawn = np.sqrt(np.vecdot(projected, projected))
    drawn *= rng.standard_normal(count) if spread == 1 else rng.normal(0, spread, count)
    drawn += np.vecdot(local, z.mean[table.members])
    return drawn if table.offsets is None else drawn + table.offsets.dot(x)


def draw_many_predictors(
    table: ArmTable, z: BlockGaussian, xs: Array, spreads: Array, rng: np.random.Generator
) -> Array:
    """Return an array of context by arm."""
    count, width = table.members.shape
    means = np.einsum("kwx,kw->kx", table.slopes, z.mean[table.members])
    means = means if table.offsets is None else means + table.offsets
    factors = (z.roots(width).swapaxes(1, 2) @ table.slopes).reshape(count * width, -1).T
    drawn, step = rng.standard_normal((len(xs), count)), max(1, _CACHE_SIZED // (count * width))
    for start in range(0, len(xs), step):
        part = slice(start, start + step)
        projected = (xs[part] @ factors).reshape(-1, count, width)
        sds = np.sqrt(np.einsum("nkw,nkw->nk", projected, projected))
        drawn[part] = drawn[part] * sds * spreads[part, None] + xs[part] @ means.T
    return drawn
