"""The proposal distribution: triangular maps of heavy-tailed noise, fitted to weighted points.

A map can follow a posterior that curves or changes its width. A share of the noise is drawn from
far out, so that a light tail or a distant region always holds a few points. Those points can regain
weight if later rows favour them.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import lgamma, log, pi
from typing import Self

import numpy as np
from scipy.special import ndtri

from bayesbandits.data.types import Array
from bayesbandits.inference.weights import systematic
from bayesbandits.threads import globals_lock

MOST_COORDINATES = 40
_FEWEST_DEGREES = 15
# Far noise is wide in all coordinates at once, or very wide in a single one.
_WIDE_DEGREES, _WIDE_SCALE, _SINGLE_SCALE = 4, 1.5, 3.0
_BITS = 30
# A term is kept if it is this many standard errors from zero.
_CLEAR = 2.0
_MOST_PRODUCTS = 24
# The map's nonlinear terms are clipped at this many sds, as no fitted point lay beyond.
_REACH = 3.5
_CLUSTERING_STEPS = 6
_HEAVY_KURTOSIS = 9
_FURTHEST = 30  # of a warped coordinate, which is then 1e13 scales out and has no weight


@dataclass(frozen=True)
class Proposal:
    """A mixture of triangular maps. Points have shape (coordinates, draws)."""

    warp: "_Warp | None"
    maps: list["_Map"]
    shares: Array
    far: float  # the share of the noise that is drawn from far out

    @classmethod
    def fit(
        cls,
        points: Array,
        weights: Array,
        rng: np.random.Generator,
        far: float = 0.2,
        clusters: int = 1,
    ) -> Self:
        """Fit a proposal to weighted points. More `clusters` suit a posterior with many modes."""
        order, warp = rng.permutation(len(points)), _Warp.fit(points, weights)
        points = warp.forward(points)[0] if warp else points
        if clusters == 1:
            # A funnel is followed only if its neck comes first, so both ways round are tried.
            orders = [order, order[::-1]] if len(order) > 1 else [order]
            parts = [(np.ones(len(weights), bool), way) for way in orders]
        else:
            nearest = _clusters(points, clusters, rng)
            large = np.flatnonzero(np.bincount(nearest) > 4 * len(points) + 4)
            parts = [(nearest == cluster, order) for cluster in large]
            parts = parts or [(np.ones(len(weights), bool), order)]
        shares = np.array([weights[members].sum() for members, _ in parts])
        maps = [_Map.fit(points[:, members], weights[members], way) for members, way in parts]
        return cls(warp, maps, shares / shares.sum(), far)

    @classmethod
    def around(cls, mean: Array, root: Array) -> Self:
        """Return a heavy-tailed proposal around the Gaussian with this mean and covariance root."""
        straight = _Map(np.arange(len(mean)), mean[:, None], root, np.linalg.inv(root), [])
        return cls(None, [straight], np.ones(1), 0.12)

    @property
    def _kinds(self) -> Array:
        """The shares of ordinary noise, wide noise, and noise that is wide in one coordinate."""
        return np.array([1 - self.far, 0.4 * self.far, 0.6 * self.far])

    def draw(self, size: int, rng: np.random.Generator, evenly: bool = True) -> Array:
        """Draw points. With `evenly` they are quasi-random, which lowers the Monte Carlo error."""
        cells = np.outer(self.shares, self._kinds)
        counts = np.bincount(systematic(cells.reshape(1, -1), size, rng), minlength=cells.size)
        parts = [
            each.push(_noise(len(each.order), own, rng, evenly))
            for each, own in zip(self.maps, counts.reshape(cells.shape), strict=True)
        ]
        points = np.hstack(parts)[:, rng.permutation(size)]
        return self.warp.back(points) if self.warp else points

    def logp(self, points: Array) -> Array:
        logs = []
        points, log_slopes = self.warp.forward(points) if self.warp else (points, 0.0)
        for each, share in zip(self.maps, self.shares, strict=True):
            noise, log_scales = each.pull(points)
            logs.append(_noise_logp(noise, self._kinds) - log_scales + log(share))
        return _log_sum(np.array(logs)) + log_slopes


@dataclass(frozen=True)
class _Warp:
    """Shortens heavy tails, such as a Cauchy prior's, which no mean and sd could describe."""

    coordinates: Array
    centres: Array
    scales: Array

    @classmethod
    def fit(cls, points: Array, weights: Array) -> Self | None:
        weights = weights / weights.sum()
        squares = (points - (points @ weights)[:, None]) ** 2
        is_heavy = (squares * squares) @ weights > _HEAVY_KURTOSIS * (squares @ weights) ** 2
        if not is_heavy.any():
            return None
        low, middle, high = np.quantile(
            points[is_heavy], [0.16, 0.5, 0.84], 1, weights=weights, method="inverted_cdf"
        )[..., None]
        varies = (high > low)[:, 0]
        return cls(np.flatnonzero(is_heavy)[varies], middle[varies], (high - low)[varies] / 2)

    def forward(self, points: Array) -> tuple[Array, Array]:
        """Return the warped points, and the log Jacobian of the warp."""
        scaled, warped = (points[self.coordinates] - self.centres) / self.scales, points.copy()
        warped[self.coordinates] = np.arcsinh(scaled)
        return warped, -np.log(self.scales * np.hypot(1, scaled)).sum(0)

    def back(self, points: Array) -> Array:
        """Invert `forward`, in place."""
        points[self.coordinates] = self.centres + self.scales * np.sinh(
            points[self.coordinates].clip(-_FURTHEST, _FURTHEST)
        )
        return points


def _noise(width: int, counts: Array, rng: np.random.Generator, evenly: bool) -> Array:
    """Draw a given number of each kind of noise, as `Proposal._kinds` lists them."""
    ordinary, wide, single = (_levels(width, count, rng, evenly) for count in counts.tolist())
    degrees = _degrees(width)
    ordinary = ndtri(ordinary) * np.sqrt(degrees / rng.chisquare(degrees, counts[0]))
    wide = ndtri(wide) * np.sqrt(_WIDE_DEGREES / rng.chisquare(_WIDE_DEGREES, counts[1]))
    chosen = rng.integers(width, size=counts[2]), np.arange(counts[2])
    levels, single = single[chosen], ndtri(single)
    # This is the quantile function of a Student-t with two degrees of freedom.
    single[chosen] = _SINGLE_SCALE * (2 * levels - 1) / np.sqrt(2 * levels * (1 - levels))
    return np.hstack([ordinary, _WIDE_SCALE * wide, single])


def _noise_logp(noise: Array, kinds: Array) -> Array:
    width, squares = len(noise), noise * noise
    total = squares.sum(0)
    ordinary = _student_logp(total, _degrees(width), width)
    wide = _student_logp(total / _WIDE_SCALE**2, _WIDE_DEGREES, width) - width * log(_WIDE_SCALE)
    each = _student_logp(squares / _SINGLE_SCALE**2, 2, 1) - (total - squares) / 2
    single = _log_sum(each) - log(width * _SINGLE_SCALE) - (width - 1) * log(2 * pi) / 2
    return _log_sum(np.array([ordinary, wide, single]) + np.log(kinds)[:, None])


def _degrees(width: int) -> int:
    """In many dimensions, a Student-t needs more degrees of freedom to overlap a Gaussian."""
    return max(_FEWEST_DEGREES, 2 * width // 3)


def _student_logp(squares: Array, degrees: int, width: int) -> Array:
    power = (degrees + width) / 2
    constant = lgamma(power) - lgamma(degrees / 2) - width * log(degrees * pi) / 2
    return constant - power * np.log1p(squares / degrees)


def _log_sum(logs: Array) -> Array:
    """`logsumexp` over the first axis, with a tenth of SciPy's overhead."""
    top = logs.max(0)
    return top + np.log(np.exp(logs - top).sum(0))


def _levels(width: int, count: int, rng: np.random.Generator, evenly: bool) -> Array:
    """Return points that are each uniform on the unit cube."""
    net = _sobol(width, max(count - 1, 0).bit_length())[:, :count]
    shifted = net ^ rng.integers(2**_BITS, size=(width, 1 if evenly else count))
    return (shifted + 0.5) / 2**_BITS


@lru_cache(32)
def _sobol(width: int, doublings: int) -> Array:
    """Return 2 ** `doublings` Sobol points as integers, with shape (width, points)."""
    with globals_lock:
        from scipy.stats import qmc  # takes half a second to import

    points = qmc.Sobol(width, bits=_BITS, seed=0).random_base2(doublings)
    return (points.T * 2**_BITS).astype(int, "C")


def _clusters(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Assign each point to a cluster by k-means, with centres that start far apart."""
    scaled = (
        (points - points.mean(1, keepdims=True)) / points.std(1, keepdims=True).clip(1e-100)
    ).T
    centres, gaps = [], np.full(len(scaled), 1e100)
    for _ in range(count):
        centres.append(scaled[(gaps / rng.standard_exponential(len(gaps))).argmax()])
        gaps = np.minimum(gaps, ((scaled - centres[-1]) ** 2).sum(1))
    means = np.array(centres)
    for _ in range(_CLUSTERING_STEPS):
        nearest = ((means * means).sum(1) - 2 * scaled @ means.T).argmin(1)
        members = nearest == np.unique(nearest)[:, None]
        means = members @ scaled / members.sum(1, keepdims=True)
    return nearest


@dataclass(frozen=True)
class _Step:
    """One coordinate's mean and scale, given the coordinates before it."""

    slopes: Array  # on 1, those coordinates, and the products of `pairs` of them
    pairs: tuple[Array, Array]
    widening: Array  # the slopes of the log scale
    scale: float

    @classmethod
    def fit(cls, values: Array, before: Array, near: Array, weights: Array) -> Self:
        """Regress one whitened coordinate's mean and log scale on the coordinates `before` it.

        `near` is `before`, clipped. The candidate terms are products of two earlier coordinates,
        for the mean, and single ones, for the log scale. Whitening lets each term be tested alone,
        and only the significant ones are kept.
        """
        size = 1 / weights.dot(weights)
        clear = _CLEAR / size**0.5
        scores = np.triu(abs((near * (values * weights)) @ near.T)).ravel()
        best = scores.argsort()[-min(_MOST_PRODUCTS, 1 + int(size / 16)) :]
        pairs = np.divmod(best[scores[best] > clear], max(len(before), 1))
        terms = _terms(before, near, pairs)
        weighted, ridge = terms * weights, np.eye(len(terms)) / size
        slopes = np.linalg.solve(weighted @ terms.T + ridge, weighted @ values)
        errors = abs(values - slopes @ terms) + 1e-9
        widening = near @ ((errors / errors.dot(weights) - 1) * weights)
        widening *= abs(widening) > clear
        errors *= np.exp(-widening @ near)
        # Errors are larger away from the points that were fitted.
        scale = (errors * errors).dot(weights) ** 0.5 * (1.02 + len(terms) / size)
        return cls(slopes, pairs, widening, scale)


def _terms(before: Array, near: Array, pairs: tuple[Array, Array]) -> Array:
    return np.concatenate([np.ones((1, before.shape[1])), before, near[pairs[0]] * near[pairs[1]]])


@dataclass(frozen=True)
class _Map:
    """A triangular map, in which each coordinate's mean is quadratic in those before it."""

    order: Array
    centre: Array
    root: Array
    whitener: Array  # the inverse of the root
    steps: list[_Step]

    @classmethod
    def fit(cls, points: Array, weights: Array, order: Array) -> Self:
        weights = weights / weights.sum()
        centre = points[order].dot(weights)[:, None]
        gaps = points[order] - centre
        covariance = (gaps * weights) @ gaps.T
        floor = 1e-10 * covariance.diagonal() + 1e-28 * centre[:, 0] ** 2 + 1e-200
        root = np.linalg.cholesky(covariance + np.diag(floor))
        whitener = np.linalg.inv(root)
        white = whitener @ gaps
        near = white.clip(-_REACH, _REACH)
        steps = [_Step.fit(values, white[:k], near[:k], weights) for k, values in enumerate(white)]
        return cls(order, centre, root, whitener, steps)

    def push(self, noise: Array) -> Array:
        """Turn noise, which is overwritten, into points."""
        white, near = noise, np.empty_like(noise)
        for k, step in enumerate(self.steps):
            white[k] *= step.scale * np.exp(step.widening @ near[:k])
            white[k] += step.slopes @ _terms(white[:k], near[:k], step.pairs)
            white[k].clip(-_REACH, _REACH, out=near[k])
        return (self.centre + self.root @ white)[self.order.argsort()]

    @cached_property
    def _all_steps(self) -> tuple[Array, tuple[Array, Array], Array, Array]:
        """Each field of `_Step` (with `scale` as its log), stacked over all the coordinates."""
        width = len(self.order)
        slopes, widening = np.zeros((width, 1 + width + width**2)), np.zeros((width, width))
        log_scales = np.zeros((width, 1))
        for k, step in enumerate(self.steps):
            places = np.append(np.arange(k + 1), 1 + width + step.pairs[0] * width + step.pairs[1])
            slopes[k, places], widening[k, :k] = step.slopes, step.widening
            log_scales[k] = log(step.scale)
        used = np.flatnonzero(slopes[:, 1 + width :].any(0))
        kept = np.append(np.arange(1 + width), 1 + width + used)
        return slopes[:, kept], np.divmod(used, width), widening, log_scales

    def pull(self, points: Array) -> tuple[Array, Array | float]:
        """Return the noise that gives some points, and the log of the map's Jacobian there."""
        white = self.whitener @ (points[self.order] - self.centre)
        log_determinant = np.linalg.slogdet(self.root)[1]
        if not self.steps:
            return white, log_determinant
        slopes, pairs, widening, log_scales = self._all_steps
        near = white.clip(-_REACH, _REACH)
        log_scales = log_scales + widening @ near
        noise = (white - slopes @ _terms(white, near, pairs)) * np.exp(-log_scales)
        return noise, log_determinant + log_scales.sum(0)
