"""A Gaussian over the weights of exchangeable arms, which all read the same basis.

Each arm's weights start as standard normals, but their mean over the arms gets a prior variance of
its own: more if the arms are alike, and less if one's gain is another's loss. The posterior is that
of independent arms plus one correction for the mean (the Woodbury identity), so a row costs the
number of arms times the square of the basis.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger
from scipy.linalg.lapack import dpotrf, dpotri

from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.base import CachesRoots


class Projection(NamedTuple):
    """The joint Gaussian of all the arms' predictors, at one vector of basis values."""

    basis: Array
    gains: Array  # by arm, its own covariance times the basis
    corrections: Array  # the gains times the Woodbury correction
    means: Array
    covariance: Array


class ExchangeableGaussian(CachesRoots):
    """The weights' posterior when the noise has variance 1. Arrays have arms on the first axis."""

    learned = ("_covariances", "_means", "_correction", "excess", "misfit")

    def __init__(self, grams: Array, sums: Array, squares: float, excess: Array) -> None:
        """Compute the posterior from each arm's X'X (`grams`) and X'y (`sums`), and the total y'y.

        `grams` is overwritten.

        `excess` has an element for each basis function. It is 1 / v - 1, where v is the prior
        variance of √arms × that function's mean weight over the arms. It is 0 for independent arms.
        """
        identity = np.eye(grams.shape[1])
        for gram in grams:
            gram += identity
            upper = dpotri(dpotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
            gram[:] = upper + np.triu(upper, 1).T
        # These two are as if the arms were independent.
        self._covariances, self._means = grams, np.vecdot(grams, sums[:, None])
        correction = np.linalg.solve(identity + excess[:, None] * grams.mean(0), np.diag(excess))
        self._correction, self.excess = np.ascontiguousarray(correction), excess
        self.misfit = max(squares - float(np.vdot(self.mean, sums)), 0.0)

    @property
    def mean(self) -> Array:
        return self._means - self._covariances @ (self._correction @ self._means.mean(0))

    def project(self, basis: Array) -> Projection:
        arms, size = self._means.shape
        gains = self._covariances.reshape(-1, size).dot(basis).reshape(arms, size)
        corrections = gains.dot(self._correction)
        covariance = corrections.dot(gains.T) / -arms
        covariance.flat[:: arms + 1] += gains.dot(basis)
        means = self._means.dot(basis) - corrections.dot(self._means.sum(0)) / arms
        return Projection(basis, gains, corrections, means, covariance)

    def add_row(self, at: Projection, arm: int, y: float, weight: float) -> None:
        gain, correction = at.gains[arm], at.corrections[arm]
        total = 1 / weight + gain.dot(at.basis)
        self.misfit += (y - at.means.item(arm)) ** 2 / (1 / weight + at.covariance.item(arm, arm))
        self._means[arm] += gain * ((y - self._means[arm].dot(at.basis)) / total)
        dger(-1 / total, gain, gain, a=self._covariances[arm].T, overwrite_a=True)
        step = 1 / (len(self._means) * total - correction.dot(gain))
        dger(step, correction, correction, a=self._correction.T, overwrite_a=True)
        vars(self).pop("_roots", None)

    def moments(self, basis: Array, arms: Array) -> tuple[Array, Array]:
        """Return the mean and variance of some rows' predictors, each at its own arm."""
        variances = np.empty(len(arms))
        for arm in np.unique(arms):
            own = basis[arms == arm]
            gains = own @ self._covariances[arm]
            variances[arms == arm] = np.vecdot(
                gains, own - gains @ self._correction / len(self._means)
            )
        return np.vecdot(basis, self.mean[arms]), variances

    def variances(self) -> tuple[Array, Array]:
        """Return two posterior variances for each basis function's weight.

        The first is the sum of its variances over the arms. The second is the variance of √arms ×
        its mean over the arms.
        """
        own, average = self._covariances, self._covariances.mean(0)
        lost = np.vecdot((own.reshape(-1, len(average)) @ self._correction).reshape(own.shape), own)
        common = average.diagonal() - np.vecdot(average @ self._correction, average)
        return own.diagonal(0, 1, 2).sum(0) - lost.mean(0), common

    @cached_property
    def _roots(self) -> tuple[Array, Array, Array]:
        precision = np.linalg.inv(self._covariances.mean(0))
        common = np.linalg.inv(np.linalg.cholesky(precision + np.diag(self.excess))).T
        return np.linalg.cholesky(self._covariances), precision, common

    def deviations(self, size: int, rng: np.random.Generator) -> Array:
        """Draw the weights less their means, with shape (size, arms, basis functions).

        It draws the arms as if independent, and their mean from its true posterior. It then moves
        the arms to that mean as conditioning would.
        """
        roots, precision, common = self._roots
        by_arm = roots @ rng.standard_normal((*self._means.shape, size))
        mean = common @ rng.standard_normal((len(common), size)) / np.sqrt(len(roots))
        by_arm += self._covariances @ (precision @ (mean - by_arm.mean(0)))
        return by_arm.transpose(2, 0, 1)
