"""Student-t mixtures, fitted to several sets of points at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesbandits.data.types import Array

_EM_STEPS = 6


@dataclass(frozen=True)
class Mixture:
    """Arrays run over set, then component. Points run over set, coordinate and particle."""

    shares: Array
    centres: Array
    roots: Array
    whiteners: Array
    log_scales: Array
    degrees: float

    @classmethod
    def fit(cls, points: Array, components: int, rng: np.random.Generator) -> Self:
        sets, _, size = points.shape
        mixture = cls._weighted(points, np.ones((sets, 1, size)))
        if components == 1:
            return mixture
        membership = _spread_out(
            points / points.std(2, keepdims=True).clip(1e-100), components, rng
        )
        for _ in range(_EM_STEPS):
            logp = cls._weighted(points, membership)._by_component(points)
            membership = np.exp(logp - logp.max(1, keepdims=True))
            membership /= membership.sum(1, keepdims=True)
        return cls._weighted(points, membership)

    @classmethod
    def _weighted(cls, points: Array, membership: Array) -> Self:
        count = points.shape[1]
        totals = membership.sum(2)[..., None, None] + 1e-9
        centres = (points[:, None] @ membership[..., None]) / totals
        gaps = points[:, None] - centres
        scatter = (gaps * membership[:, :, None]) @ gaps.swapaxes(2, 3)
        # A small component borrows its shape from the others.
        pooled = scatter.sum(1, keepdims=True) / points.shape[2]
        covariance = (scatter + count * pooled) / (totals + count)
        floor = 1e-12 * covariance + 1e-28 * centres**2 + 1e-200
        roots = np.linalg.cholesky(covariance + floor * np.eye(count))
        shares = totals[..., 0] / totals[..., 0].sum(1, keepdims=True)
        log_scales = np.log(shares) - np.log(roots.diagonal(0, 2, 3)).sum(2, keepdims=True)
        return cls(shares, centres, roots, np.linalg.inv(roots), log_scales, 2.0 + count)

    def _by_component(self, points: Array) -> Array:
        whitened = self.whiteners @ (points[:, None] - self.centres)
        squares = np.einsum("scdn,scdn->scn", whitened, whitened)
        power = (self.degrees + points.shape[1]) / 2
        return self.log_scales - power * np.log(self.degrees + squares)

    def logp(self, points: Array) -> Array:
        logp = self._by_component(points)
        if logp.shape[1] == 1:
            return logp[:, 0]
        top = logp.max(1)
        return top + np.log(np.exp(logp - top[:, None]).sum(1))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        sets, components, count, _ = self.centres.shape
        standard = student(self.degrees, sets, count, size, rng)
        candidates = self.centres + self.roots @ standard[:, None]
        if components == 1:
            return candidates[:, 0]
        chosen = (rng.random((sets, 1, size)) > self.shares.cumsum(1)[:, :-1]).sum(1)
        return np.take_along_axis(candidates, chosen[:, None, None], axis=1)[:, 0]


def student(degrees: float, sets: int, count: int, size: int, rng: np.random.Generator) -> Array:
    """Draw standard multivariate Student-t points."""
    spread = np.sqrt(degrees / 2 / rng.standard_gamma(degrees / 2, (sets, 1, size)))
    return rng.standard_normal((sets, count, size)) * spread


def _spread_out(points: Array, components: int, rng: np.random.Generator) -> Array:
    """Assign each point to the nearest of some seeds, chosen far apart as in k-means++."""
    sets, _, size = points.shape
    distances = np.empty((sets, components, size))
    nearest = np.ones((sets, size))
    for component in range(components):
        seeds = (nearest / rng.standard_exponential((sets, size))).argmax(1)
        distances[:, component] = ((points - points[np.arange(sets), :, seeds, None]) ** 2).sum(1)
        nearest = distances[:, : component + 1].min(1)
    return 1.0 * (distances.argmin(1)[:, None] == np.arange(components)[:, None])
