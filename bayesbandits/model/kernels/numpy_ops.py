"""Whole-array forms of the ops that PyTensor's Python backend runs an element at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.scalar.math import Log1mexp, Softplus, TriGamma
from scipy import sparse, special

from bayesbandits.data.types import Array


def softplus(x: Array) -> Array:
    # np.logaddexp has no SIMD loop, and takes five times as long.
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def sigmoid(x: Array) -> Array:
    return 1.0 / (1.0 + np.exp(-x))


def log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def trigamma(x: Array) -> Array:
    return special.polygamma(1, x)


def second(like: Array, value: Array) -> Array:
    return np.broadcast_arrays(like, value)[1]


def clip(x: Array, lower: Array, upper: Array) -> Array:
    return np.minimum(np.maximum(x, lower), upper)


def switch(condition: Array, if_true: Array, if_false: Array) -> Array:
    """Select like np.where, skipping the copy in a logp's guards, which seldom fire."""
    if if_true.size + if_false.size > 128:
        hits = np.count_nonzero(condition)
        if hits in (0, condition.size):
            chosen, other = (if_true, if_false) if hits else (if_false, if_true)
            if other.size == 1 and chosen.shape == np.broadcast(condition, chosen).shape:
                return chosen.astype(np.result_type(if_true, if_false), copy=False)
    return np.where(condition, if_true, if_false)


ELEMENTWISE: dict[type, Any] = {
    ps.Clip: clip,
    ps.Second: second,
    ps.Sigmoid: sigmoid,
    ps.Switch: switch,
    Log1mexp: log1mexp,
    Softplus: softplus,
    TriGamma: trigamma,
}


def matmul(a: Array, b: Array) -> Array:
    """Multiply stacks of matrices, as one large product where one side is shared."""
    if b.size == b.shape[-2] * b.shape[-1]:
        flat = a.reshape(-1, a.shape[-1]) @ b.reshape(b.shape[-2:])
        return flat.reshape(*a.shape[:-1], b.shape[-1])
    if a.size == a.shape[-2] * a.shape[-1]:
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    return a @ b


def gather(axes: Sequence[int], x: Array, *indices: Array) -> Array:
    """Index adjacent `axes` of x, where x and the indices each lead with a batch axis."""
    depth = max(index.ndim for index in indices) - 1
    aligned = [i.reshape(len(i), *[1] * (depth + 1 - i.ndim), *i.shape[1:]) for i in indices]
    batch = np.arange(len(x)).reshape(-1, *[1] * depth)
    x = np.moveaxis(x, [axis + 1 for axis in axes], range(1, len(axes) + 1))
    return np.moveaxis(
        x[batch, *aligned], range(1, depth + 1), range(axes[0] + 1, axes[0] + depth + 1)
    )


def scatter_add(axis: int, x: Array, y: Array, index: Array) -> Array:
    """Add y into x at an index along one axis."""
    if y.size < 4096 or y.shape[axis] != len(index):
        result = x.copy()
        np.add.at(result.swapaxes(0, axis), index, y.swapaxes(0, axis))
        return result
    # np.add.at takes 50 ns an element.
    n, length = len(index), x.shape[axis]
    adder = sparse.csc_array((np.ones(n), index % length, np.arange(n + 1)), shape=(length, n))
    rows = np.moveaxis(y, axis, 0)
    sums = (adder @ rows.reshape(n, -1)).reshape(length, *rows.shape[1:])
    return np.moveaxis(sums + np.moveaxis(x, axis, 0), 0, axis)


def cholesky(lower: bool, matrices: Array) -> Array:
    """Factor a stack of matrices, giving NaN for each that is not positive definite."""
    try:
        return np.linalg.cholesky(matrices, upper=not lower)
    except np.linalg.LinAlgError:
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        if len(stack) == 1:
            return np.full_like(matrices, np.nan)
        halves = [cholesky(lower, half) for half in np.array_split(stack, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def solve_triangular(lower: bool, unit_diagonal: bool, b_ndim: int, a: Array, b: Array) -> Array:
    """Substitute row by row, for the whole stack at once."""
    b = b[..., None] if b_ndim == 1 else b
    size = a.shape[-1]
    x = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))
    for row in range(size) if lower else reversed(range(size)):
        done = slice(0, row) if lower else slice(row + 1, size)
        rest = b[..., row, :] - (a[..., row, None, done] @ x[..., done, :])[..., 0, :]
        x[..., row, :] = rest if unit_diagonal else rest / a[..., row, row, None]
    return x[..., 0] if b_ndim == 1 else x
