"""A Gaussian over a network's weights, with some networks drawn from it that measure the curvature.

A predictor is a tangent plus a remainder. The tangent's value and slopes are averaged over the
drawn networks, which is statistical linearisation (Särkkä, Bayesian Filtering and Smoothing, 2013).
Each drawn network departs from that tangent. The filter fits those departures as it fits the
outcomes, and what it fails to fit is a draw of the remainder.
"""

from itertools import product
from math import prod, sqrt
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import polar

from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.gaussian.core.root import RootGaussian
from bayesbandits.model.closed_forms.network import NetworkForm
from bayesbandits.model.kernels.kernel import Kernel

# For each role of a weight: the size of its hint (see `_hinted_prior`) and the sd that it keeps, in
# prior sds. Their squares sum to 1, as in the prior. The last layer is wider, to cover the error
# that a made-up hint brings.
_STARTS = {"first": (0.6, 0.8), "middle": (0.8, 0.6), "last": (0.8, 0.78), "plain": (0.0, 1.0)}


class Tangent(NamedTuple):
    """One row's predictor, linearised in the weights.

    The mean square of the `remainders` is the variance that the linearisation omits.
    """

    value: float
    slopes: Array
    remainders: Array


class Weights(NamedTuple):
    """The filter's state, in the prior's standard normal coordinates. No array is ever changed."""

    gaussian: RootGaussian
    members: Array  # the drawn networks, whose mean is the Gaussian's
    fits: Array  # for each, the step along the tangent that best imitates it

    @classmethod
    def at_start(cls, form: NetworkForm) -> Self:
        if form.is_affine:
            origin = np.zeros((1, form.size))
            return cls(RootGaussian(origin[0], np.eye(form.size)), origin, origin)
        # Every refit and every worker starts alike, so the same rows give the same network.
        rng = np.random.default_rng(0)
        gaussian = _hinted_prior(form, rng)
        steps = gaussian.spread(rng.standard_normal((form.members, form.size)))
        steps -= steps.mean(0)
        return cls(gaussian, gaussian.mean + steps, steps)

    def tangent(self, kernel: Kernel, row: Columns) -> Tangent:
        values, slopes = kernel.row([self.members], row, 1)
        value = values.mean()
        return Tangent(value, slopes, values[:, 0] - value - self.fits @ slopes)

    def tangents(self, kernels: list[Kernel], columns: Columns, n: int) -> tuple[Array, ...]:
        """Return the tangents' values, slopes and remainders, for `n` rows of each kernel.

        The first axis has all the rows of the first kernel, then those of the second, and so on.
        """
        count, size = self.members.shape
        total = len(kernels) * n
        values, slopes, remainders = (
            np.empty(total),
            np.empty((total, size)),
            np.empty((total, count)),
        )
        for i, (kernel, row) in enumerate(product(kernels, range(n))):
            own = {name: columns[name][row : row + 1] for name in kernel.reads}
            values[i], slopes[i], remainders[i] = self.tangent(kernel, own)
        return values, slopes, remainders

    def updated(self, tangent: Tangent, projected: Array, precision: float, pull: float) -> Self:
        """Condition on a row whose log likelihood has curvature `precision` and slope `pull`.

        `projected` is R' times the tangent's slopes, where R R' is the weights' covariance.
        """
        update = self.gaussian.potter(projected, projected.dot(projected), precision, pull)
        # Each member keeps its own normals, so it moves with the mean and shrinks with the root.
        offsets = self.members @ tangent.slopes - self.gaussian.mean @ tangent.slopes
        members = np.outer(update.step - update.shrinkage * offsets, update.gain)
        members += self.members
        imitations = precision * tangent.remainders / update.growth
        fits = np.outer(imitations - update.shrinkage * offsets, update.gain)
        fits += self.fits
        return type(self)(self.gaussian.after(update), members, fits)


def _hinted_prior(form: NetworkForm, rng: np.random.Generator) -> RootGaussian:
    """Return the prior, moved part of the way to one made-up network, which is the *hint*.

    Under the prior itself the hidden units are all alike, and their gradients are zero. The hint
    breaks that symmetry. It costs little, as the units' signs and order are arbitrary anyway. The
    hint sums to zero over a layer's units, so that the first predictions are near the prior's.
    """
    # Single precision halves the time, and its rounding is nothing beside a tangent's error.
    mean, root = np.empty(form.size), np.zeros((form.size, form.size), np.float32)
    start = 0
    for shape, role in form.layers:
        places = start + np.arange(prod(shape))
        start += len(places)
        strength, sd = _STARTS[role]
        root[places, places] = sd
        hint = rng.standard_normal(shape)
        if role in ("middle", "last") and len(places) > 1:
            # Orthogonal rows keep the arms apart.
            hint = hint.reshape(-1, shape[-1])
            hint = polar(hint)[0].reshape(shape) * sqrt(max(hint.shape))
            axis = int(np.argmax(shape))
            hint -= hint.mean(axis, keepdims=True)
            for units in np.moveaxis(places.reshape(shape), axis, -1).reshape(-1, shape[axis]):
                root[np.ix_(units, units)] += (1 - sd) / len(units)
        mean[places] = strength * hint.ravel()
    return RootGaussian(mean, root)
