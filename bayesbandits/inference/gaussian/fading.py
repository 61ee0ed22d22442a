"""A Gaussian whose rows fade while its prior stays, in blocks of one size."""

from copy import copy
from math import sqrt
from typing import Self

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.blas import ddot
from scipy.linalg.lapack import dorghr, dptsv, dpttrf, dsytrd, dtbtrs, dtpqrt

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.blocks import BlockGaussian

# Past this much precision, the rounding error of X'X could rival the prior, which is 1.
_SAFE_TO_SQUARE = 1e9


class FadingGaussian(Stateful):
    """The posterior of z ~ Normal(0, I), given rows [x, y] with y ~ Normal(x · z, 1).

    A discount scales X'X and leaves the prior, so it changes every block's Cholesky factor. Each
    block therefore keeps X'X = Q T Q', with Q orthogonal and T tridiagonal. A discount only scales
    T, and the precision I + T of all the blocks is solved in one pass.
    """

    learned = ("members", "_factors", "_owed", "_bases", "_bands")

    def __init__(self, members: Array) -> None:
        count, width = members.shape
        self.members = members
        # Each block's triangular factor of [X, y], transposed, and the discount that it has missed.
        self._factors, self._owed = np.zeros((count, width + 1, width + 1)), np.ones(count)
        self._bases = np.tile(np.eye(width), (count, 1, 1))  # Q'
        self._bands = np.zeros((3, count, width))  # T's diagonal, the one beside it, and Q'X'y

    def copy(self) -> Self:
        new = copy(self)
        vars(new).update({name: array.copy() for name, array in vars(self).items()})
        return new

    def discount(self, factor: float) -> None:
        self._bands *= factor
        self._owed *= factor

    def add(self, block: int, rows: Array) -> None:
        """Learn a matrix of rows, which is overwritten."""
        factor, bands = self._factors[block].T, self._bands[:, block]
        factor *= sqrt(self._owed.item(block))
        self._owed[block], width = 1.0, len(factor) - 1
        dtpqrt(0, min(width + 1, 32), factor, rows, 1, 1)
        design = factor[:, :width]
        flat = design.ravel("F")
        if width > 1 and ddot(flat, flat) < _SAFE_TO_SQUARE:
            reflectors, bands[0], bands[1, :-1], sizes, _ = dsytrd(design.T.dot(design), 1)
            self._bases[block] = basis = dorghr(reflectors, sizes)[0].T
            bands[2] = basis.dot(factor[:, width].dot(design))
        else:
            left, values, self._bases[block] = np.linalg.svd(design, full_matrices=False)
            bands[0], bands[1], bands[2] = values**2, 0.0, values * factor[:, width].dot(left)

    def joined(self, size: int) -> "FadingGaussian":
        """Return the same posterior as one block of all the coordinates."""
        new, factors = FadingGaussian(np.arange(size)[None]), self._current_factors()
        rows = np.zeros((factors[..., 0].size, size + 1))
        rows[:, self.members.ravel()] = block_diag(*factors[..., :-1])
        rows[:, -1] = factors[..., -1].ravel()
        new.add(0, rows)
        return new

    def _current_factors(self) -> Array:
        return self._factors.swapaxes(1, 2) * np.sqrt(self._owed)[:, None, None]

    def _precision(self) -> tuple[Array, Array]:
        """Return the bands of I + T, block after block. SciPy takes no empty band."""
        beside = self._bands[1].ravel()
        return self._bands[0].ravel() + 1, beside[:-1] if len(beside) > 1 else beside

    def _solve(self, vectors: Array) -> Array:
        return dptsv(*self._precision(), vectors.ravel())[2].reshape(vectors.shape)

    def moments(self, slopes: Array) -> tuple[Array, Array]:
        """Return each block's mean and variance of slopes · z. One row of slopes serves all."""
        turned = np.matmul(self._bases, slopes[..., None])[..., 0]
        solved = self._solve(turned)
        return np.vecdot(solved, self._bands[2]), np.vecdot(solved, turned)

    def _means(self) -> Array:
        return np.matmul(self._solve(self._bands[2])[:, None], self._bases)[:, 0]

    def misfit(self) -> float:
        """Return the sum of squares, the prior's included, that is left at the mean."""
        means, factors = self._means(), self._factors
        errors = np.matmul(means[:, None], factors[:, :-1])[:, 0] - factors[:, -1]
        return float(np.vdot(means, means) + self._owed.dot(np.vecdot(errors, errors)))

    def as_blocks(self, size: int) -> BlockGaussian:
        pivots, lower, _ = dpttrf(*self._precision())
        banded = np.stack([np.ones_like(pivots), np.resize(lower, len(pivots))])
        roots = dtbtrs(banded, self._bases.reshape(len(pivots), -1), "L")[0]
        roots = (roots / np.sqrt(pivots)[:, None]).reshape(self._bases.shape)
        blocks = BlockGaussian(size)
        for members, mean, root in zip(self.members, self._means(), roots, strict=True):
            blocks.insert(members, mean, root.T)
        return blocks
