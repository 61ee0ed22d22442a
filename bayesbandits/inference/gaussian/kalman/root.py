"""A large Gaussian that takes one row at a time, in Potter's square-root form."""

from typing import NamedTuple, Self

import numpy as np

from bayesbandits.data.types import Array

# Rewriting the matrix costs as much as several products with it, so changes wait for this many.
_MOST_WAITING = 32


class RootGaussian(NamedTuple):
    """The covariance is R R', where R = matrix - left' right. No array is ever written to."""

    mean: Array
    matrix: Array
    left: Array
    right: Array

    @classmethod
    def of(cls, mean: Array, matrix: Array) -> Self:
        waiting = np.empty((0, len(mean)), matrix.dtype)
        return cls(mean, matrix, waiting, waiting)

    def spread(self, normals: Array) -> Array:
        """Multiply a vector, or each row of a matrix, by R."""
        normals = normals.astype(self.matrix.dtype, copy=False)
        return (normals @ self.matrix.T - normals @ self.right.T @ self.left).astype(float)

    def project(self, slopes: Array) -> Array:
        """Multiply likewise by R'. Its length is then the sd of a predictor with these slopes."""
        slopes = slopes.astype(self.matrix.dtype)
        return (slopes @ self.matrix - slopes @ self.left.T @ self.right).astype(float)

    def updated(self, projected: Array, gain: Array, step: float, shrinkage: float) -> Self:
        """Take in a row, given the factors from `potter`. `gain` is `spread(projected)`."""
        left = np.vstack([self.left, gain * shrinkage], dtype=self.matrix.dtype)
        right = np.vstack([self.right, projected], dtype=self.matrix.dtype)
        matrix = self.matrix
        if len(left) == _MOST_WAITING:
            matrix = -left.T @ right
            matrix += self.matrix
            left, right = left[:0], right[:0]
        return type(self)(self.mean + gain * step, matrix, left, right)
