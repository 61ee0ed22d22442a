"""PyTensor's and PyMC's public tensor functions, each applied within a row and across rows.

Each takes `x`, which has a row of three numbers between 0 and 1 for each row of the model.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import linalg, signal, special

GRID = np.array([0.1, 0.35, 0.6, 0.95])
FIXED = np.array([[2.0, 0.3, 0.1], [0.3, 1.5, -0.2], [0.1, -0.2, 1.0]])


def square(x):
    """A matrix for each row, with no symmetry."""
    return FIXED + x[:, :, None] * x[:, None, ::-1] ** 2


def definite(x):
    return FIXED + x[:, :, None] * x[:, None, :]


def whole(x):
    return (3 * x).astype("int64")


def rowwise(function):
    """Apply a function that takes no axis to each row."""
    return lambda x: pt.vectorize(lambda row: pt.flatten(function(row)), "(a)->(b)")(x)


def outer(row):
    return FIXED + pt.outer(row, row[::-1] ** 2)


def running_total(x):
    return pytensor.scan(
        lambda new, old: new + old / 2, [x], [pt.zeros(x.shape[1])], return_updates=False
    )


def _each(module, names, use):
    return {name: partial(use, getattr(module, name)) for name in names.split()}


_UNARY = """abs angle arccos arcsin arcsinh arctan arctanh ceil conj cos cosh deg2rad digamma erf
erfc erfcinv erfcx erfinv exp exp2 expm1 floor gamma gammaln i0 i1 identity imag iround isfinite
isinf isnan isneginf isposinf j0 j1 log log10 log1p log2 nan_to_num neg rad2deg real
reciprocal round round_half_away_from_zero round_half_to_even sigmoid sign sin sinh softplus sqr
sqrt tan tanh tri_gamma trunc"""
_BINARY = """add arctan2 eq fill floor_div gammainc gammaincc gammainccinv gammaincinv gammal
gammau ge gt isclose iv ive jv kv kve largest le logaddexp lt maximum minimum mod mul neq owens_t
pow power smallest sub true_div"""
_WITH_AN_AXIS = """argmax argmin argsort cumprod cumsum diff flip logsumexp max max_and_argmax mean
median min prod ptp sort std sum var"""

ELEMENTWISE = {
    **_each(pt, _UNARY, lambda f, x: f(x)),
    **_each(pt, _BINARY, lambda f, x: f(x, x[:, ::-1] ** 2)),
    **_each(pt, "and_ or_ xor ceil_intdiv", lambda f, x: f(whole(x), whole(x[:, ::-1]) + 1)),
    **_each(pt, "log1mexp ndtri_exp", lambda f, x: f(-x)),
    **_each(pt, "betainc betaincinv", lambda f, x: f(1 + x, 2.0, x)),
    **_each(pt, "kn polygamma", lambda f, x: f(2, x)),
    **_each(pt, "switch where", lambda f, x: f(x > 0.5, x, -x)),
    **_each(special, "factorial logit", lambda f, x: f(x)),
    **_each(special, "beta betaln poch xlog1py xlogy", lambda f, x: f(x, x**2)),
    **_each(pm.math, "invprobit probit", lambda f, x: f(x)),
    "arccosh": lambda x: pt.arccosh(1 + x),
    "cast": lambda x: pt.cast(8 * x, "int32"),
    "clip": lambda x: pt.clip(x, 0.3, 0.6),
    "complex": lambda x: pt.abs(pt.complex(x, x**2)),
    "divmod": lambda x: pt.divmod(x, 0.3),
    "full_like": lambda x: x * pt.full_like(x, 2.0) + pt.ones_like(x) + pt.zeros_like(x),
    "hyp2f1": lambda x: pt.hyp2f1(0.5, 1.0, 2.0, x),
    "invert": lambda x: pt.invert(x > 0.5),
    "logdiffexp": lambda x: pm.math.logdiffexp(x, x**2),
}

WITHIN = {
    **_each(pt, _WITH_AN_AXIS, lambda f, x: f(x, axis=1)),
    **_each(pt, "all any", lambda f, x: f(x > 0.5, axis=-1)),
    **_each(special, "softmax log_softmax", lambda f, x: f(x, axis=1)),
    **_each(pt, "tril triu matrix_transpose", lambda f, x: f(square(x))),
    **_each(pt, "diagonal trace", lambda f, x: f(square(x), axis1=1, axis2=2)),
    **_each(pt, "concatenate stack", lambda f, x: f([x, x**2], axis=1)),
    **_each(pt, "atleast_1d atleast_2d shape_padright", lambda f, x: f(x)),
    **_each(pt, "expand_dims shape_padaxis", lambda f, x: f(x, 1)),
    **_each(pt, "swapaxes moveaxis", lambda f, x: f(square(x), 1, 2)),
    **_each(pt, "dot dense_dot matmul", lambda f, x: f(x, pt.constant(FIXED))),
    **_each(pt, "linspace logspace geomspace", lambda f, x: f(x[:, 0], x[:, 1], 4, axis=1)),
    **_each(pt, "set_subtensor inc_subtensor", lambda f, x: f(x[:, 1:], x[:, :2] ** 2)),
    "median of four": lambda x: pt.median(pt.join(1, x, x[:, :1] ** 2), axis=1),
    "median of a matrix": lambda x: pt.median(square(x), axis=(1, 2)),
    "median, transposed": lambda x: pt.median(x.T, axis=0),
    "sort, transposed": lambda x: pt.sort(x.T, axis=0).T,
    "argmax of a matrix": lambda x: pt.argmax(square(x), axis=(1, 2)),
    "alloc": lambda x: pt.alloc(x[:, None], x.shape[0], 2, 3),
    "arange": lambda x: x[pt.arange(x.shape[0]), x.argmin(1)] * x.shape[1],
    "arange of the width": lambda x: x * pt.arange(x.shape[1]),
    "atleast_3d": lambda x: pt.atleast_3d(x, left=False),
    "bartlett": lambda x: x * pt.bartlett(x.shape[1]),
    "broadcast_arrays": lambda x: pt.broadcast_arrays(x[:, :, None], x[:, None]),
    "broadcast_to": lambda x: pt.broadcast_to(x[:, :1], x.shape),
    "choose": lambda x: pt.choose(whole(x), [x, x**2, -x]),
    "choose among numbers": lambda x: pt.choose(whole(x), GRID),
    "compress": lambda x: pt.compress(np.array([True, False, True]), x, axis=1),
    "concat_with_broadcast": lambda x: pt.concat_with_broadcast(
        [x, pt.constant(GRID[None])], axis=1
    ),
    "einsum": lambda x: pt.einsum("ni,ni->n", x, x**2),
    "einsum, diagonal": lambda x: pt.einsum("nii->ni", square(x)),
    "empty": lambda x: pt.empty(x.shape)[:, :].set(x),
    "eye": lambda x: x @ pt.eye(x.shape[1], k=1),
    "flatten": lambda x: pt.flatten(square(x), 2),
    "flatten and back": lambda x: pt.exp(x.flatten()).reshape(x.shape),
    "flatten and back by -1": lambda x: GRID[0] * x.ravel().reshape((-1, 3)),
    "full": lambda x: x + pt.full(x.shape, 2.0) + pt.ones((x.shape[0], 1)) + pt.zeros(x.shape[1]),
    "horizontal_stack": lambda x: pt.horizontal_stack(x, x**2),
    "interp": lambda x: pt.interp(x, GRID, GRID**2),
    "interpolate1d": lambda x: pt.interpolate1d(GRID, GRID**2, method="nearest")(x[:, 0]),
    "inverse_permutation": lambda x: pt.inverse_permutation(pt.argsort(x, axis=1)),
    "join_dims": lambda x: pt.join_dims(square(x), 1, 2),
    "join_dims and back": lambda x: pt.split_dims(pt.join_dims(x, 0, 2), x.shape, 0),
    "mask": lambda x: x[:, np.array([True, False, True])],
    "masked assignment": lambda x: x[x > 0.5].set(0.5),
    "matvec": lambda x: pt.matvec(square(x), x),
    "outer": lambda x: pt.outer(x[:, 0], pt.constant(GRID)),
    "pack": lambda x: pt.pack(x, square(x), keep_axes=0)[0],
    "permute_row_elements": lambda x: pt.permute_row_elements(x, pt.argsort(-x, axis=1)),
    "ravel_multi_index": lambda x: pt.ravel_multi_index([whole(x), whole(x**2)], (3, 3)),
    "repeat": lambda x: pt.repeat(x, 2, axis=1),
    "repeat unevenly": lambda x: pt.repeat(x, np.array([1, 0, 2]), axis=1),
    "reshape": lambda x: square(x).reshape((x.shape[0], -1)),
    "reshape by -1": lambda x: square(x).reshape((-1, 9)),
    "roll": lambda x: pt.roll(x, 1, axis=1),
    "searchsorted": lambda x: pt.searchsorted(GRID, x),
    "specify_shape": lambda x: pt.specify_shape(x, (None, 3)),
    "specify_broadcastable": lambda x: x * pt.specify_broadcastable(x[:, :1], 1),
    "split": lambda x: pt.split(x, [1, 2], n_splits=2, axis=1),
    "split_dims": lambda x: pt.split_dims(pt.join(1, x, x**2), (2, 3), 1),
    "squeeze": lambda x: pt.squeeze(x[:, :1], 1),
    "stacklists": lambda x: pt.stacklists([x[:, 0], x[:, 1]]).T,
    "take": lambda x: pt.take(x, [2, 0], axis=1),
    "take from a table": lambda x: pt.take(GRID, whole(x) + 3, axis=0, mode="wrap"),
    "take_along_axis": lambda x: pt.take_along_axis(x, pt.argsort(x, axis=1), axis=1),
    "tensordot": lambda x: pt.tensordot(square(x), FIXED, 2),
    "tensordot, one axis": lambda x: pt.tensordot(square(x), FIXED, [[1], [0]]),
    "tile": lambda x: pt.tile(x, (1, 2)),
    "transpose": lambda x: (FIXED @ pt.transpose(x)).T,
    "tri": lambda x: x @ pt.tri(x.shape[1]),
    "tril_indices": lambda x: square(x)[:, *pt.tril_indices(3)],
    "triu_indices": lambda x: square(x)[:, *pt.triu_indices(x.shape[1], 1)],
    "unpack": lambda x: pt.unpack(x, [(1,), (2,)], keep_axes=0),
    "unravel_index": lambda x: pt.unravel_index(whole(x), (2, 2)),
    "vecdot": lambda x: pt.vecdot(x, x**2),
    "vecmat": lambda x: pt.vecmat(x, square(x)),
    "vertical_stack": lambda x: pt.vertical_stack(x.T, x.T**2).T,
    "map": lambda x: pytensor.map(pt.cumsum, [x], return_updates=False),
    "scan": lambda x: running_total(x.T).T,
    "empty_like": lambda x: pt.empty_like(x)[:].set(x),
    "shape_padleft": lambda x: pt.shape_padleft(pt.atleast_Nd(x, n=3))[0, 0],
    "tril_indices_from": lambda x: square(x)[:, *pt.tril_indices_from(pt.constant(FIXED))],
    "jacobian": rowwise(lambda row: pt.jacobian(row.cumprod(), row, vectorize=True)),
    "grad": lambda x: pt.grad(pt.sin(x).prod(1).sum(), x),
    **{
        f"pad, {mode}": lambda x, mode=mode: pt.pad(x, ((0, 0), (1, 2)), mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    # Linear algebra
    **_each(linalg, "det expm inv pinv slogdet lu", lambda f, x: f(square(x))),
    **_each(linalg, "cholesky eigvalsh", lambda f, x: f(definite(x))),
    **_each(linalg, "solve solve_triangular", lambda f, x: f(square(x), x, b_ndim=1)),
    **_each(linalg, "qr svd schur lu_factor", lambda f, x: f(square(x))[1]),
    **_each(
        linalg,
        "solve_continuous_lyapunov solve_discrete_lyapunov",
        lambda f, x: f(square(x) / 5, definite(x)),
    ),
    "sqrtm": lambda x: pt.abs(linalg.sqrtm(definite(x))),
    "ordqz": lambda x: pt.abs(linalg.ordqz(square(x), definite(x))[1]),
    "tridiagonal_lu_solve": lambda x: linalg.tridiagonal_lu_solve(
        linalg.tridiagonal_lu_factor(square(x)), x, b_ndim=1
    ),
    "block_diag": lambda x: linalg.block_diag(square(x), definite(x)),
    "cho_solve": lambda x: linalg.cho_solve((linalg.cholesky(definite(x)), True), x, b_ndim=1),
    "eig": lambda x: pt.abs(linalg.eig(definite(x))[0]).max(1),
    "eigh": lambda x: linalg.eigh(definite(x))[0],
    "kron": lambda x: linalg.kron(x, GRID[None]),
    "lstsq": lambda x: linalg.lstsq(FIXED, x.T, -1.0)[0].T,
    "lu_solve": lambda x: linalg.lu_solve(linalg.lu_factor(square(x)), x, b_ndim=1),
    "norm": lambda x: linalg.norm(x, axis=1),
    "qz": lambda x: pt.abs(linalg.qz(square(x), definite(x))[1]),
    "solve, a row to a column": lambda x: linalg.solve(FIXED, x.T).T,
    "solve_sylvester": lambda x: linalg.solve_sylvester(square(x), FIXED, definite(x)),
    "singular values": lambda x: linalg.svd(square(x), compute_uv=False),
    "convolve1d": lambda x: signal.convolve1d(x, GRID[:2]),
    "convolve1d, valid": lambda x: signal.convolve1d(x, x[:, :2], mode="valid"),
    "convolve1d, same": lambda x: signal.convolve1d(x, GRID[:2], mode="same"),
    "convolve2d": lambda x: signal.convolve2d(square(x), FIXED[:2, :2]),
    "batched_diag": lambda x: pm.math.batched_diag(x),
    "batched_diag of a matrix": lambda x: pm.math.batched_diag(square(x)),
    **_each(pm.math, "kron_dot kron_solve_lower kron_solve_upper", lambda f, x: f([FIXED], x.T).T),
    "logdet": lambda x: pm.math.logdet(definite(x)),
    # These take no axis
    "allclose": rowwise(lambda row: pt.allclose(row, 0.5, atol=0.3)),
    "bincount": rowwise(lambda row: pt.bincount(whole(row), minlength=3)),
    "cov": rowwise(lambda row: pt.cov(outer(row))),
    "diag": rowwise(lambda row: pt.diag(row) + pt.diag(outer(row))),
    "expand_packed_triangular": rowwise(lambda row: pm.math.expand_packed_triangular(2, row)),
    "fill_diagonal": rowwise(lambda row: pt.fill_diagonal(outer(row), row[0])),
    "fill_diagonal_offset": rowwise(lambda row: pt.fill_diagonal_offset(outer(row), row[0], 1)),
    "flatten_list": rowwise(lambda row: pm.math.flatten_list([row, outer(row)])),
    "flat_outer": rowwise(lambda row: pm.math.flat_outer(row, row)),
    "identity_like": rowwise(lambda row: pt.identity_like(outer(row)) * row),
    "interp between a row's values": rowwise(lambda row: pt.interp(0.5, GRID[:3], row)),
    "kron of a row": rowwise(lambda row: pm.math.kronecker(row[None], FIXED)),
    "kron_diag": rowwise(lambda row: pm.math.kron_diag(row, row)),
    "matrix_power": rowwise(lambda row: linalg.matrix_power(outer(row), 3)),
    "searchsorted in a row": rowwise(lambda row: pt.searchsorted(pt.sort(row), 0.5)),
    "tensorinv": rowwise(lambda row: linalg.tensorinv(outer(row), 1)),
    "tensorsolve": rowwise(
        lambda row: linalg.tensorsolve(np.eye(9).reshape(3, 3, 3, 3), outer(row))
    ),
}

ACROSS = {
    **_each(pt, "argmax logsumexp max mean median prod ptp std", lambda f, x: x - f(x, axis=0)),
    **_each(pt, "argsort cumprod cumsum flip sort", lambda f, x: f(x, axis=0)),
    **_each(pt, "tril triu", lambda f, x: f(x)),
    **_each(special, "softmax log_softmax", lambda f, x: f(x, axis=None)),
    "median of all": lambda x: x - pt.median(x),
    "any": lambda x: x * pt.any(x > 0.89),
    "a rare flag": lambda x: x * pt.any(x > 100),
    "a high cap": lambda x: x / pt.maximum(x.max(), 100),
    "a high cap, flattened": lambda x: x / pt.maximum(x.flatten().cumsum(), 1000).reshape(x.shape),
    "cov": lambda x: x @ pt.cov(x, rowvar=False),
    "convolve1d": lambda x: signal.convolve1d(x[:, 0], GRID[:3], mode="same"),
    "diff": lambda x: pt.diff(pt.join(0, x[:1], x), axis=0),
    "einsum": lambda x: pt.einsum("ni,mi->n", x, x),
    "fill_diagonal": lambda x: pt.fill_diagonal(x, 0.0),
    "flatnonzero": lambda x: x * pt.flatnonzero(x > 0.5).sum(),
    "scan": lambda x: running_total(x),
    "the first half": lambda x: x - x[: (x.shape[0] + 1) // 2].mean(0),
    "gram": lambda x: x @ (x.T @ x),
    "interp": lambda x: pt.interp(x[:, 0], pt.sort(x[:, 1]), x[:, 2]),
    "norm": lambda x: x / linalg.norm(x),
    "pad": lambda x: pt.pad(x, ((1, 0), (0, 0)))[:-1],
    "pinv": lambda x: linalg.pinv(x).T,
    "qr": lambda x: linalg.qr(x, mode="economic")[0],
    "reshape": lambda x: x.T.reshape(x.shape),
    "reshape the other way": lambda x: x.reshape((3, -1)).T,
    "roll": lambda x: pt.roll(x, 1, axis=0),
    "roll of all": lambda x: pt.roll(x, 1),
    "searchsorted": lambda x: pt.searchsorted(pt.sort(x[:, 0]), x[:, 1]),
    "lstsq": lambda x: x @ linalg.lstsq(x, x[:, :1] ** 2, -1.0)[0],
    "lstsq, then a total": lambda x: linalg.lstsq(FIXED, x.T, -1.0)[0].T.cumsum(0),
    "matrix_power": lambda x: linalg.matrix_power(square(x), 2),
    "solve": lambda x: linalg.solve(x @ x.T + pt.eye(x.shape[0]), x),
    "take": lambda x: pt.take(x, whole(x)),
    "take_along_axis": lambda x: pt.take_along_axis(x, pt.argsort(x, axis=0), axis=0),
    "tri": lambda x: pt.tri(x.shape[0]) @ x,
    "unique": lambda x: x * pt.unique(whole(x)).sum(),
    "nonzero": lambda x: x * pt.nonzero_values(x * (x > 0.5)).sum(),
    "bincount": lambda x: pt.bincount(whole(x[:, 0]), minlength=3)[whole(x[:, 0])],
}
