"""A Gaussian as a mean and a covariance root, which takes in a row by Potter's update."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg.blas import daxpy, dger

from bayesbandits.data.types import Array

# Rewriting a large matrix costs as much as several products with it, so updates are deferred. One
# update may wait for every few weights, up to a limit.
_WEIGHTS_FOR_EACH_WAITING, _MOST_WAITING = 8, 32


class Update(NamedTuple):
    """The change that one row makes to a `RootGaussian`.

    The mean gains `step` × `gain`. The root loses `shrinkage` × `gain` × `projected`'.
    """

    projected: Array
    gain: Array
    growth: Any  # the factor by which the predictor's precision rises
    step: Any
    shrinkage: Any


class RootGaussian(NamedTuple):
    """A Gaussian with covariance R R', which rounding cannot make indefinite.

    R = matrix - left' right, where `left` and `right` hold updates not yet applied to `matrix`.
    Vectors lie along the last axis. In a stack of Gaussians, every array has three axes, of which
    the first runs over the Gaussians. A stack of one root broadcasts against any number of means.
    """

    mean: Array
    matrix: Array
    left: Any = None
    right: Any = None

    def take(self, position: int) -> Self:
        """Return one Gaussian from a stack."""
        waiting = () if self.left is None else (self.left[position], self.right[position])
        return type(self)(self.mean[position], self.matrix[position], *waiting)

    def spread(self, noise: Array) -> Array:
        """Multiply vectors by R."""
        noise = noise.astype(self.matrix.dtype, copy=False)
        product = noise @ self.matrix.mT
        if self.left is not None:
            product -= noise @ self.right.mT @ self.left
        return product.astype(float, copy=False)

    def project(self, slopes: Array) -> Array:
        """Multiply vectors by R'. A result's length is the sd of the predictor with its slopes."""
        slopes = slopes.astype(self.matrix.dtype, copy=False)
        product = slopes @ self.matrix
        if self.left is not None:
            product -= slopes @ self.left.mT @ self.right
        return product.astype(float, copy=False)

    def potter(self, projected: Array, variance: Any, precision: Any, pull: Any) -> Update:
        """Return the `Update` that conditions the Gaussian on one row, without applying it.

        `projected` is R' times the row's slopes, and `variance` is that of its predictor. The row's
        log likelihood has curvature `precision` and slope `pull` at the predictor's mean.
        """
        growth = 1 + precision * variance
        shrinkage = precision / (growth + growth**0.5)
        return Update(projected, self.spread(projected), growth, pull / growth, shrinkage)

    def after(self, update: Update) -> Self:
        """Return the updated Gaussian, and write to no array."""
        mean, matrix = self.mean + update.gain * update.step, self.matrix
        left, right = np.atleast_2d(update.gain * update.shrinkage, update.projected)
        left, right = left.astype(matrix.dtype), right.astype(matrix.dtype)
        if self.left is not None:
            left = np.concatenate([self.left, left], -2)
            right = np.concatenate([self.right, right], -2)
        if left.shape[-2] < min(left.shape[-1] // _WEIGHTS_FOR_EACH_WAITING, _MOST_WAITING):
            return type(self)(mean, matrix, left, right)
        rewritten = -left.mT @ right
        rewritten += matrix
        return type(self)(mean, rewritten)

    def apply(self, update: Update) -> None:
        """Update one Gaussian in place. Its arrays must be C-ordered and in double precision."""
        daxpy(update.gain, self.mean, len(self.mean), update.step)
        dger(-update.shrinkage, update.projected, update.gain, 1, 1, self.matrix.T, 1, 1, 1)
