"""A proposal that follows a curved posterior: a triangular map of Student-t noise."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import ndtri

from bayesbandits.data.types import Array

_DEGREES = 15
_BITS = 30
# A term is kept if it is this many standard errors from zero.
_CLEAR = 2.0
_MOST_PRODUCTS = 24
# Beyond this many sds the map stops bending, as no point was there to say how.
_REACH = 3.5


@dataclass(frozen=True)
class Step:
    """One coordinate's mean and scale, given the coordinates before it."""

    slopes: Array  # on 1, those coordinates, and the products of `pairs` of them
    pairs: tuple[Array, Array]
    widening: Array  # the slopes of the log scale
    scale: float

    @classmethod
    def fit(cls, values: Array, before: Array, near: Array, weights: Array) -> Self:
        """The coordinates are whitened, so each term can be judged alone."""
        size = 1 / weights.dot(weights)
        clear = _CLEAR / size**0.5
        scores = np.triu(abs((near * (values * weights)) @ near.T)).ravel()
        best = scores.argsort()[-_MOST_PRODUCTS:]
        pairs = np.divmod(best[scores[best] > clear], max(len(before), 1))
        terms = _terms(before, near, pairs)
        weighted, ridge = terms * weights, np.eye(len(terms)) / size
        slopes = np.linalg.solve(weighted @ terms.T + ridge, weighted @ values)
        errors = abs(values - slopes @ terms)
        widening = near @ ((errors / errors.dot(weights) - 1) * weights)
        widening *= abs(widening) > clear
        errors *= np.exp(-widening @ near)
        # Errors are larger away from the points that were fitted.
        scale = (errors * errors).dot(weights) ** 0.5 * (1.02 + len(terms) / size)
        return cls(slopes, pairs, widening, scale)


@dataclass(frozen=True)
class Proposal:
    """Points run over coordinate and draw."""

    order: Array
    centre: Array
    root: Array
    steps: list[Step]

    @classmethod
    def fit(cls, points: Array, weights: Array, order: Array) -> Self:
        weights = weights / weights.sum()
        centre = points[order].dot(weights)[:, None]
        covariance = ((gaps := points[order] - centre) * weights) @ gaps.T
        root = np.linalg.cholesky(covariance + np.diag(1e-10 * covariance.diagonal() + 1e-200))
        white = np.linalg.inv(root) @ gaps
        near = white.clip(-_REACH, _REACH)
        steps = [Step.fit(values, white[:k], near[:k], weights) for k, values in enumerate(white)]
        return cls(order, centre, root, steps)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """The draws are quasi-random, so that fewer of them give each arm's chance as well."""
        net = _sobol(len(self.steps), (size - 1).bit_length())[:, :size]
        levels = net ^ rng.integers(2**_BITS, size=(len(net), 1))  # a random digital shift
        white = ndtri((levels + 0.5) / 2**_BITS) * np.sqrt(_DEGREES / rng.chisquare(_DEGREES, size))
        near = np.empty_like(white)
        for k, step in enumerate(self.steps):
            white[k] *= step.scale * np.exp(step.widening @ near[:k])
            white[k] += step.slopes @ _terms(white[:k], near[:k], step.pairs)
            near[k] = white[k].clip(-_REACH, _REACH)
        return (self.centre + self.root @ white)[self.order.argsort()]

    def logp(self, points: Array) -> Array:
        """Return the log density, up to a constant that all proposals share."""
        white = np.linalg.inv(self.root) @ (points[self.order] - self.centre)
        near, (squares, log_scales) = white.clip(-_REACH, _REACH), np.zeros((2, points.shape[1]))
        for k, step in enumerate(self.steps):
            log_scale = step.widening @ near[:k] + np.log(step.scale)
            errors = white[k] - step.slopes @ _terms(white[:k], near[:k], step.pairs)
            squares += (errors * np.exp(-log_scale)) ** 2
            log_scales += log_scale
        log_scales += np.log(self.root.diagonal()).sum()
        return -(_DEGREES + len(white)) / 2 * np.log(_DEGREES + squares) - log_scales


@lru_cache(8)
def _sobol(width: int, doublings: int) -> Array:
    """Return whole numbers, by coordinate and point."""
    from scipy.stats import qmc  # takes half a second to import

    points = qmc.Sobol(width, bits=_BITS, seed=0).random_base2(doublings)
    return (points.T * 2**_BITS).astype(int, "C")


def _terms(before: Array, near: Array, pairs: tuple[Array, Array]) -> Array:
    return np.vstack([np.ones(before.shape[1]), before, near[pairs[0]] * near[pairs[1]]])
