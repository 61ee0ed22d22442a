"""The posterior of the hyperparameters and of the noise that their Gaussians turn into weights.

A row that is not Normal is stood in for by a Gaussian site. What the sites miss is kept as a
residual, so the density is still the exact one.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.inference.gaussian import sites as glm_fit
from bayesbandits.inference.gaussian.precision import Conditional, Design, Sums, predictors
from bayesbandits.inference.gaussian.sites import Sites
from bayesbandits.model.closed_forms.latent import LatentForm
from bayesbandits.model.closed_forms.links import ConcaveLink, NormalLink

_TOLERANCE = 0.25
# Particles × rows in one pass, which keeps it in the cache.
_BLOCK = 2**16


@dataclass(frozen=True)
class Cloud:
    """Particles. Each array has them on its first axis."""

    points: Array  # the hyperparameters, unconstrained
    gaussians: Array  # of `Conditional`
    log_prior: Array
    log_marginal: Array  # of the Normal rows and the sites, with the weights integrated out
    noise: Array
    residuals: Array  # by group

    @property
    def log_likelihood(self) -> Array:
        return self.log_marginal + self.residuals.sum(1)

    def take(self, indices: Array) -> "Cloud":
        return Cloud(*(getattr(self, part.name)[indices] for part in fields(self)))

    def where(self, chosen: Array, other: "Cloud") -> "Cloud":
        """Take `other`'s particles where `chosen` holds."""
        pairs = ((getattr(other, part.name), getattr(self, part.name)) for part in fields(self))
        return Cloud(*(np.where(chosen, new.T, old.T).T for new, old in pairs))


def design_of(form: LatentForm, outcome: str, columns: Columns, slopes: Array) -> Design:
    link, n = form.links[outcome], slopes.shape[1]
    classes = columns[link.column] if link.column else np.zeros(n, int)
    return Design(slopes, form.groups(columns, n), form.first_noise[outcome] + classes)


class Target:
    def __init__(self, form: LatentForm, batches: Sequence[Batch]) -> None:
        self.form, self.sums = form, Sums(form)
        self._concave: list[tuple[ConcaveLink, Batch, Design]] = []
        for batch in batches:
            link, columns, n = form.links[batch.outcome], batch.columns, len(batch)
            design = design_of(form, batch.outcome, columns, form.slopes(batch.outcome, columns, n))
            form.confirm(batch.outcome, columns, design.slopes)
            if isinstance(link, NormalLink):
                design.slopes[-1] -= link.values(columns)
                precisions = batch.weights / link.multiples(columns, n) ** 2
                self.sums.add(design, precisions, np.zeros(n), batch.weights)
            else:
                self._concave.append((cast("ConcaveLink", link), batch, design))
        self._normal_sums, self._sites = self.sums, list[Sites]()

    @property
    def has_residuals(self) -> bool:
        return bool(self._concave)

    def fit_sites(self, point: Array) -> Self:
        """Fit the sites by expectation propagation, at one value of the hyperparameters."""
        if self._concave:
            field = _Field(self, self.form.space.theta(point[:, None]))
            offsets = field.centre()
            sites = glm_fit.fit([field], offsets, field.logp, None, _TOLERANCE)
            self.place(Sites(sites.precision, sites.shift + sites.precision * offsets))
        return self

    def place(self, sites: Sites) -> None:
        self.sums, self._sites, start = deepcopy(self._normal_sums), [], 0
        for _, batch, design in self._concave:
            rows = slice(start, start := start + len(batch))
            self._sites.append(own := Sites(sites.precision[rows], sites.shift[rows]))
            self.sums.add(design, own.precision, own.shift, batch.weights)

    def evaluate(
        self, points: Array, noise: Array, keeping: Mapping[Any, Conditional] | None = None
    ) -> Cloud:
        """A particle that is `keeping` a Gaussian gets the noise that gives the same normals."""
        hyper, log_prior, _ = self.form.space.unpack(points.T)
        gaussians = np.empty(len(points), object)
        gaussians[:] = [Conditional(prior, self.sums) for prior in self.form.priors(hyper)]
        log_marginal = np.array([gaussian.log_marginal for gaussian in gaussians])
        noise = noise.copy()
        for i, old in (keeping or {}).items():
            noise[i] = gaussians[i].noise_for(*old.normals(noise[i, None]))
        residuals = self.residuals(hyper, gaussians, noise)
        return Cloud(points, gaussians, _or_impossible(log_prior), log_marginal, noise, residuals)

    def residuals(self, hyper: Theta, gaussians: Array, noise: Array) -> Array:
        """Return the log likelihood less that of the sites, by particle and group."""
        if not self._concave:
            return np.zeros((len(noise), 1))
        groups = self.form.coefficients.own.shape[1]
        totals, drawn = (
            np.zeros((len(noise), groups)),
            list(map(Conditional.coefficients, gaussians, noise)),
        )
        for (link, batch, design), sites in zip(self._concave, self._sites, strict=True):
            places = (np.arange(n := len(batch)), design.groups)
            members = sparse.csc_array((np.ones(n), places), (n, groups)) if groups > 1 else None
            step = max(1, _BLOCK // n)
            for start in range(0, len(noise), step):
                some = slice(start, start + step)
                values = predictors(drawn[some], design)
                missed = link.logp(values, [h[some] for h in hyper], batch.columns) * batch.weights
                missed += values * (values * (sites.precision / 2) - sites.shift)
                totals[some] += (
                    missed.sum(1, keepdims=True) if members is None else missed @ members
                )
        return _or_impossible(totals)


class _Field:
    """All the rows that are not Normal, as one block for `glm_fit`."""

    def __init__(self, target: Target, hyper: Theta) -> None:
        self._target, self._hyper, self._parts = target, hyper, target._concave
        (self._prior,) = target.form.priors(hyper)
        self._design = Design(
            *map(np.hstack, zip(*(vars(d).values() for *_, d in self._parts), strict=True))
        )
        self.rows = np.arange(len(self._design.groups))

    def logp(self, values: Array) -> Array:
        parts, start = [], 0
        for link, batch, _ in self._parts:
            rows = slice(start, start := start + len(batch))
            parts.append(link.logp(values[:, rows], self._hyper, batch.columns) * batch.weights)
        return np.hstack(parts)

    def centre(self) -> Array:
        """Find the predictors that no site pulls on, which `solve` then measures from."""
        self._offsets = np.zeros(len(self.rows))
        self._offsets = self.solve(Sites(self._offsets, self._offsets))
        return self._offsets

    def solve(self, sites: Sites) -> Array:
        self._target.place(Sites(sites.precision, sites.shift + sites.precision * self._offsets))
        self._gaussian = Conditional(self._prior, self._target.sums)
        mean = self._gaussian.coefficients(np.zeros(self._target.form.normals.padded))
        failed = self._gaussian.log_marginal == -np.inf
        return predictors([mean], self._design)[0] - (np.nan if failed else self._offsets)

    def variances(self) -> Array:
        return self._gaussian.moments(self._design.slopes, self._design.groups)[1]


def _or_impossible(logs: Array) -> Array:
    return np.where(np.isfinite(logs), logs, -np.inf)
