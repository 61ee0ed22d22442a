"""Student-t densities that bend along a ridge, fitted to several sets of points at once."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.particles.mixture import student

_ORDERS_TRIED = 16


@dataclass(frozen=True)
class Curved:
    """Each coordinate, in some order, scatters about a quadratic in those before it.

    Taking the quadratics away is a shear, so it leaves the density's constant alone.
    Points run over set, coordinate and particle.
    """

    order: Array
    centres: Array
    spreads: Array
    whiteners: Array  # from the terms of a point to its standardised residuals
    degrees: float

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> Self:
        _, count, size = points.shape
        centres = points.mean(2, keepdims=True)
        gaps = points - centres
        spreads = np.sqrt(np.vecdot(gaps, gaps)[..., None] / size) + 1e-14 * abs(centres) + 1e-100
        left, right, own = _layout(count)
        terms = _products(gaps / spreads, left, right)
        gram = terms @ terms.swapaxes(1, 2) / size + 1e-9 * np.eye(len(left))
        # The best order leaves the least volume unexplained.
        orders = rng.random((_ORDERS_TRIED, count)).argsort(1)
        places = _places(orders)
        roots = np.linalg.cholesky(gram.mean(0)[places[:, :, None], places[:, None]])
        best = roots[:, own, own].prod(1).argmin()
        order, kept = orders[best], places[best]
        whiteners = np.linalg.inv(np.linalg.cholesky(gram[:, kept[:, None], kept]))[:, own]
        # Residuals are wider away from the points that were fitted.
        whiteners /= 1 + own[:, None] / size
        return cls(order, centres[:, order], spreads[:, order], whiteners, 2.0 + count)

    def logp(self, points: Array) -> Array:
        left, right, own = _layout(len(self.order))
        standard = (points[:, self.order] - self.centres) / self.spreads
        residuals = self.whiteners @ _products(standard, left[: own[-1] + 1], right[: own[-1] + 1])
        squares = np.einsum("sdn,sdn->sn", residuals, residuals)
        return -(self.degrees + len(own)) / 2 * np.log(self.degrees + squares)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        sets, count, width = self.whiteners.shape
        values, terms = student(self.degrees, sets, count, size, rng), np.ones((sets, width, size))
        for axis, place in enumerate(_layout(count)[2].tolist()):
            row, value = self.whiteners[:, axis, None], values[:, axis, None]
            value -= row[..., :place] @ terms[:, :place]
            value /= row[..., place, None]
            if axis + 1 < count:
                terms[:, place, None] = value
                terms[:, place + 1 : place + axis + 2] = value * values[:, : axis + 1]
        return (self.centres + self.spreads * values)[:, self.order.argsort()]


@cache
def _layout(count: int) -> tuple[Array, Array, Array]:
    """List the terms 1, a, aa, b, ba, bb, c, ... by their two factors, with 0 standing for 1.

    Also return where each coordinate comes alone, which is after all that it may depend on.
    """
    left, right = np.tril_indices(count + 1)
    return left, right, np.flatnonzero(right == 0)[1:]


def _places(orders: Array) -> Array:
    """Find each order's terms, up to its last coordinate, among those of the usual order."""
    left, right, own = _layout(orders.shape[1])
    factors = np.hstack([np.zeros((len(orders), 1), int), orders + 1])
    a, b = factors[:, left[: own[-1] + 1]], factors[:, right[: own[-1] + 1]]
    larger = np.maximum(a, b)
    return larger * (larger + 1) // 2 + np.minimum(a, b)


def _products(values: Array, left: Array, right: Array) -> Array:
    factors = np.concatenate([np.ones_like(values[:, :1]), values], axis=1)
    return factors.take(left, axis=1) * factors.take(right, axis=1)
