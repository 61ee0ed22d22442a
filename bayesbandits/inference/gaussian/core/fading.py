"""A block-diagonal precision that supports a discount of its rows, while its prior stays."""

from collections.abc import Iterable
from functools import cached_property
from math import sqrt

import numpy as np
from scipy.linalg import block_diag
from scipy.linalg.blas import ddot
from scipy.linalg.lapack import dorghr, dptsv, dpttrf, dsytrd, dtbtrs, dtpqrt

from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.base import CachesRoots, Slopes, Term, require_room
from bayesbandits.inference.gaussian.core.blocks import BlockGaussian

# Past this much precision, the rounding error of X'X could rival the prior, which is 1.
_SAFE_TO_SQUARE = 1e9


class FadingGaussian(CachesRoots):
    """The posterior of z ~ Normal(0, I), given rows [x, y] with y ~ Normal(x · z, 1).

    A discount scales X'X and leaves the prior, so it changes every block's Cholesky factor. Each
    block therefore keeps X'X = Q T Q', with Q orthogonal and T tridiagonal. A discount only scales
    T, and the precision I + T of all the blocks is solved in one pass.
    """

    learned = ("aligned", "_members", "_factors", "_owed", "_bases", "_bands")

    def __init__(self, size: int, members: Array | None = None) -> None:
        """Each row of `members` lists one block's weights. With no `members` there is one block.

        All the blocks are joined into one if a data row reads more than one of them.
        """
        self._size, self.aligned = size, members is not None
        self._start(np.arange(size)[None] if members is None else members)

    def _start(self, members: Array) -> None:
        count, width = members.shape
        self._members = members
        # Each block's triangular factor of [X, y], transposed, and the discount that it has missed.
        self._factors, self._owed = np.zeros((count, width + 1, width + 1)), np.ones(count)
        self._bases = np.tile(np.eye(width), (count, 1, 1))  # Q'
        self._bands = np.zeros((3, count, width))  # T's diagonal, the one beside it, and Q'X'y

    # Learning

    def discount(self, factor: float) -> None:
        self._bands *= factor
        self._owed *= factor
        vars(self).pop("_roots", None)

    def require_room(self, rows: Iterable[Slopes]) -> None:
        if any(self._locate(slopes) is None for slopes in rows):
            require_room(self._size)

    def add_rows(self, terms: Iterable[Term]) -> None:
        """Learn some rows, and decompose each block that gains any of them only once."""
        terms = [term for term in terms if term[1]]
        by_block: dict[int, list[Array]] = {}
        for slopes, precision, shift in terms:
            located = self._locate(slopes)
            if located is None:
                self._join()
                return self.add_rows(terms)
            row, root = np.empty(len(located[1]) + 1), sqrt(precision)
            row[:-1], row[-1] = located[1] * root, shift / root
            by_block.setdefault(located[0], []).append(row)
        for block, rows in by_block.items():
            self._add(block, np.array(rows))
        return None

    def _locate(self, slopes: Slopes) -> tuple[int, Array] | None:
        """Return a row's block and its slopes there, or None if no one block holds them."""
        if slopes.block is not None and self.aligned:
            return slopes.block, slopes.values
        by_block = np.bincount(slopes.linked, slopes.values, self._size)[self._members]
        counts = np.count_nonzero(by_block, axis=1)
        if counts.max() < np.count_nonzero(slopes.values):
            return None
        return int(counts.argmax()), by_block[counts.argmax()]

    def _join(self) -> None:
        """Make one block of all the coordinates."""
        require_room(self._size)
        factors = self._factors.mT * np.sqrt(self._owed)[:, None, None]
        rows = np.zeros((factors[..., 0].size, self._size + 1))
        rows[:, self._members.ravel()] = block_diag(*factors[..., :-1])
        rows[:, -1] = factors[..., -1].ravel()
        self.aligned = False
        self._start(np.arange(self._size)[None])
        self._add(0, rows)

    def _add(self, block: int, rows: Array) -> None:
        """Learn a matrix of rows [x, y], which is overwritten."""
        vars(self).pop("_roots", None)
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

    # Reading

    def _precision(self) -> tuple[Array, Array]:
        """Return the diagonal and off-diagonal of I + T, with the blocks end to end.

        A 1 × 1 matrix gets an off-diagonal of length 1, as SciPy refuses an empty one.
        """
        beside = self._bands[1].ravel()
        return self._bands[0].ravel() + 1, beside[:-1] if len(beside) > 1 else beside

    def _solve(self, vectors: Array) -> Array:
        """Solve (I + T) x = `vectors`, whose first two axes are (blocks, weights in a block)."""
        flat = vectors.reshape(self._members.size, -1)
        return dptsv(*self._precision(), flat)[2].reshape(vectors.shape)

    def block_moments(self, slopes: Array) -> tuple[Array, Array]:
        turned = self._bases @ slopes.mT
        solved = self._solve(turned).mT
        return np.vecdot(solved, self._bands[2][:, None]), np.vecdot(solved, turned.mT)

    def _means(self) -> Array:
        return np.matmul(self._solve(self._bands[2])[:, None], self._bases)[:, 0]

    @property
    def misfit(self) -> float:
        means, factors = self._means(), self._factors
        errors = np.matmul(means[:, None], factors[:, :-1])[:, 0] - factors[:, -1]
        return float(np.vdot(means, means) + self._owed.dot(np.vecdot(errors, errors)))

    @cached_property
    def _roots(self) -> BlockGaussian:
        """The same Gaussian as a `BlockGaussian`, which gives means, moments and draws."""
        pivots, lower, _ = dpttrf(*self._precision())
        banded = np.stack([np.ones_like(pivots), np.resize(lower, len(pivots))])
        roots = dtbtrs(banded, self._bases.reshape(len(pivots), -1), "L")[0]
        roots = (roots / np.sqrt(pivots)[:, None]).reshape(self._bases.shape)
        blocks = BlockGaussian(self._size)
        for members, mean, root in zip(self._members, self._means(), roots, strict=True):
            blocks.insert(members, mean, root.T)
        return blocks

    @property
    def mean(self) -> Array:
        return self._roots.mean

    def moments(self, slopes: Slopes) -> tuple[float, float]:
        return self._roots.moments(slopes)

    def normals(self, noise: Array) -> Array:
        return self._roots.normals(noise)
