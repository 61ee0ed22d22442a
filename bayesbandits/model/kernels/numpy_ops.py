"""Whole-array forms of the ops that PyTensor's Python backend runs an element at a time.

θ is the model's parameters. A batch of θ adds a leading axis of draws to each array.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.scalar.math import Log1mexp, Softplus, TriGamma
from pytensor.tensor.subtensor import unflatten_index_variables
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
    # Not np.clip: PyMC writes a lone lower bound as clip(x, lower, x).
    return np.where(x < lower, lower, np.where(x > upper, upper, x))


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
        left, right = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])
        # Other ops keep θ as the inner axis, and arithmetic on two layouts is ten times as slow.
        flat = (right.T @ left.T).T if a.shape[-2] == 1 else left @ right
        return flat.reshape(*a.shape[:-1], b.shape[-1])
    if a.size == a.shape[-2] * a.shape[-1]:
        return matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    return a @ b


def join(batch_ndim: int, axis: int, *parts: Array) -> Array:
    lead = np.broadcast_shapes(*[part.shape[:batch_ndim] for part in parts])
    wide = [np.broadcast_to(part, lead + part.shape[batch_ndim:]) for part in parts]
    shape = list(wide[0].shape)
    shape[batch_ndim + axis] = sum(part.shape[batch_ndim + axis] for part in parts)
    return np.concatenate(wide, batch_ndim + axis, np.empty(shape, np.result_type(*parts), "F"))


def added_at(x: Array, y: Array, index: Array) -> Array:
    """Return x with y added at an index that may repeat, as in the gradient of a look-up."""
    result = x.copy()
    np.add.at(result, index, y)
    return result


def stacked(function: Callable[..., Array], batch_ndim: int) -> Callable[..., Array]:
    """Wrap a function that takes one batch axis, so that it takes `batch_ndim` of them."""

    def run(*arrays: Array) -> Array:
        lead = np.broadcast_shapes(*[array.shape[:batch_ndim] for array in arrays])
        wide = [np.broadcast_to(array, lead + array.shape[batch_ndim:]) for array in arrays]
        result = function(*[array.reshape(prod(lead), *array.shape[batch_ndim:]) for array in wide])
        return result.reshape(*lead, *result.shape[1:])

    return function if batch_ndim == 1 else run


def gather(pattern: Sequence[Any], x: Array, *indices: Array) -> Array:
    """Return x[indices] for each draw, where `pattern` is the indexing op's `idx_list`.

    Here and in `scatter`, every array has a leading axis of draws, which may have length 1.
    """
    where, flat = _positions(pattern, x.shape[1:], indices), _by_element(x)
    if len(where) == 1:
        return flat.take(where[0].T, axis=0).T
    return flat[where.T, np.arange(len(x))].T


def scatter(pattern: Sequence[Any], mode: str, x: Array, y: Array, *indices: Array) -> Array:
    """Return a copy of x with y set or added at the indices, for each draw.

    The `mode` is "set", "add", or "once", which adds only once at an index that repeats.
    """
    count, shared = max(map(len, (x, y, *indices))), all(len(index) == 1 for index in indices)
    result = np.empty((count, *x.shape[1:]), x.dtype, "F")
    result[...] = x
    if shared and all(index.ndim == 1 for index in indices):  # slices, which repeat nothing
        entries = unflatten_index_variables([index.item() for index in indices], pattern)
        part = result[:, *entries]
        y = _aligned(y, part.ndim)
        part[...] = y if mode == "set" else part + y
        return result
    where, flat = _positions(pattern, x.shape[1:], indices), _by_element(result)
    y = np.broadcast_to(_aligned(y, where.ndim), (count, *where.shape[1:]))
    index: Any = np.s_[:, where[0]] if shared else (_aligned(np.arange(count), y.ndim), where)
    if mode != "add":
        flat.T[index] = y if mode == "set" else flat.T[index] + y
    elif shared and y.size >= 4096:  # np.add.at takes 50 ns an element
        n = where.size
        places = (np.ones(n, y.dtype), where.ravel("F"), np.arange(n + 1))
        flat += sparse.csc_array(places, (len(flat), n)) @ _by_element(y)
    else:
        np.add.at(flat.T, index, y)
    return result


def _aligned(x: Array, ndim: int) -> Array:
    """Pad x to `ndim` axes, by inserting axes of length 1 after its leading axis of draws."""
    return x[:, *[None] * (ndim - x.ndim)]


def _by_element(x: Array) -> Array:
    """Reshape x to (elements, draws). This copies nothing if x is in Fortran order."""
    return x.T.reshape(-1, len(x))


def _positions(pattern: Sequence[Any], shape: tuple[int, ...], indices: Sequence[Array]) -> Array:
    """Return the flat positions, in Fortran order, that each draw's indices select in `shape`."""
    numbers = np.arange(prod(shape)).reshape(shape, order="F")
    count = max(map(len, indices), default=1)
    axes = [axis for axis, entry in enumerate(pattern) if isinstance(entry, int)]
    masks = any(index.dtype == bool for index in indices)
    if count > 1 and axes and len(axes) == len(indices) == axes[-1] - axes[0] + 1 and not masks:
        # The indices of adjacent axes broadcast together, and so can their axis of θ.
        depth = max(index.ndim for index in indices)
        aligned = [_aligned(index, depth) for index in indices]
        return np.moveaxis(numbers[unflatten_index_variables(aligned, pattern)], axes[0], 0)
    each = ([index[i % len(index)] for index in indices] for i in range(count))
    return np.stack([numbers[unflatten_index_variables(own, pattern)] for own in each])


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
    """Solve a stack of triangular systems a x = b, by forward or back substitution."""
    b = b[..., None] if b_ndim == 1 else b
    size = a.shape[-1]
    x = np.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))
    for row in range(size) if lower else reversed(range(size)):
        done = slice(0, row) if lower else slice(row + 1, size)
        rest = b[..., row, :] - (a[..., row, None, done] @ x[..., done, :])[..., 0, :]
        x[..., row, :] = rest if unit_diagonal else rest / a[..., row, row, None]
    return x[..., 0] if b_ndim == 1 else x
