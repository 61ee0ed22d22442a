"""The approximation of a model that is a GLM once its hyperparameters are given."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.inference.gaussian import sites as expectation_propagation
from bayesbandits.inference.gaussian.joint import (
    ELEMENTS_AT_ONCE,
    SHARED,
    UNREAD,
    Approximation,
    SitedRows,
)
from bayesbandits.inference.gaussian.precision import Conditional, Design, Sums, predictors
from bayesbandits.inference.gaussian.sites import Sites
from bayesbandits.model.closed_forms.latent import LatentForm
from bayesbandits.model.closed_forms.links import ConcaveLink, NormalLink

# A batch of rows that are not Normal holds their sites in two more columns.
PRECISION, SHIFT = "::precision", "::shift"


def _design(form: LatentForm, outcome: str, columns: Columns, n: int) -> Design:
    link = form.links[outcome]
    classes = columns[link.column] if link.column else np.zeros(n, int)
    slopes = form.slopes(outcome, columns, n)
    return Design(slopes, form.groups(columns, n), form.first_noise[outcome] + classes)


class ConcaveRows:
    """The rows that are not Normal, side by side."""

    def __init__(self, form: LatentForm, batches: Sequence[Batch]) -> None:
        self.batches, self._links = batches, [form.links[batch.outcome] for batch in batches]
        self.designs = [_design(form, b.outcome, b.columns, len(b)) for b in batches]
        parts = zip(*(vars(design).values() for design in self.designs), strict=True)
        self.design = Design(*map(np.hstack, parts))
        self.weights = np.concatenate([batch.weights for batch in batches])
        ends = np.cumsum([len(batch) for batch in batches]).tolist()
        self._places = list(map(slice, [0, *ends], ends))

    def logp(self, values: Array, hyper: Theta) -> Array:
        """Return weighted log likelihoods, for predictors by trial and row."""
        parts = [
            cast("ConcaveLink", link).logp(values[:, rows], hyper, batch.columns) * batch.weights
            for link, batch, rows in zip(self._links, self.batches, self._places, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def with_sites(self, sites: Sites) -> list[Batch]:
        added = ({PRECISION: sites.precision[own], SHIFT: sites.shift[own]} for own in self._places)
        pairs = zip(self.batches, added, strict=True)
        return [replace(batch, columns=batch.columns | more) for batch, more in pairs]


class Dispersion:
    """The log likelihood of hyperparameters that the rows read directly, which sites ignore.

    Each predictor is held one sd to either side of its mean.
    """

    def __init__(self, rows: ConcaveRows, means: Array, variances: Array) -> None:
        self._rows, self._sides = rows, (means - variances**0.5, means + variances**0.5)

    def __call__(self, hyper: Theta) -> Array:
        total, step = np.zeros(len(hyper[0])), max(1, ELEMENTS_AT_ONCE // len(self._sides[0]))
        for start in range(0, len(total), step):
            some = [values[start : start + step] for values in hyper]
            for side in self._sides:
                values = np.broadcast_to(side, (len(some[0]), len(side)))
                total[start : start + step] += self._rows.logp(values, some).sum(1) / 2
        return total


def fit_rows(
    form: LatentForm, batches: Sequence[Batch], point: Array
) -> tuple[Sums, list[Batch], Dispersion | None]:
    """Sum the rows, with sites fitted at one value of the hyperparameters.

    Also return the rows that have sites, and their `Dispersion` if they read a hyperparameter.
    """
    sums, others = Sums(form), []
    for batch in batches:
        link, columns, n = form.links[batch.outcome], batch.columns, len(batch)
        if not isinstance(link, NormalLink):
            others.append(batch)
            continue
        design = _design(form, batch.outcome, columns, n)
        form.confirm(batch.outcome, columns, design.slopes)
        design.slopes[-1] -= link.values(columns)
        precisions = batch.weights / link.multiples(columns, n) ** 2
        sums.add(design, precisions, np.zeros(n), batch.weights)
    if not others:
        return sums, [], None
    rows = ConcaveRows(form, others)
    for batch, design in zip(others, rows.designs, strict=True):
        form.confirm(batch.outcome, batch.columns, design.slopes)
    field = _Field(form, sums, rows, form.space.theta(point[:, None]))
    offsets = field.centre()
    fitted = expectation_propagation.fit([field], offsets, field.logp, None)
    means, dispersion = offsets + field.solve(fitted), None
    if any(cast("ConcaveLink", form.links[batch.outcome]).reads for batch in others):
        dispersion = Dispersion(rows, means, field.variances())
    return field.sums, rows.with_sites(field.shifted(fitted)), dispersion


class _Field:
    """All the rows that are not Normal, as one block for expectation propagation."""

    def __init__(self, form: LatentForm, normal: Sums, rows: ConcaveRows, hyper: Theta) -> None:
        self._form, self._normal, self._concave, self._hyper = form, normal, rows, hyper
        self._prior, self.rows = form.prior(hyper), np.arange(len(rows.weights))

    def logp(self, values: Array) -> Array:
        return self._concave.logp(values, self._hyper)

    def centre(self) -> Array:
        """Find the predictors that no site pulls on, which `solve` then measures from."""
        self._offsets = np.zeros(len(self.rows))
        self._offsets = self.solve(Sites(self._offsets, self._offsets))
        return self._offsets

    def shifted(self, sites: Sites) -> Sites:
        """Write sites on the whole predictors."""
        return Sites(sites.precision, sites.shift + sites.precision * self._offsets)

    def solve(self, sites: Sites) -> Array:
        rows, whole = self._concave, self.shifted(sites)
        self.sums = self._normal.copy().add(rows.design, whole.precision, whole.shift, rows.weights)
        self._gaussian = Conditional(self._prior, self.sums)
        mean = self._gaussian.coefficients(np.zeros((1, self._form.normals.padded)))
        failed = self._gaussian.log_marginal[0] == -np.inf
        return predictors(mean, rows.design)[0] - (np.nan if failed else self._offsets)

    def variances(self) -> Array:
        design = self._concave.design
        return self._gaussian.moments(design.slopes, design.groups)[1]


class LatentApproximation(Approximation):
    def __init__(self, form: LatentForm, sums: Sums, sited: Sequence[Batch]) -> None:
        self.form, self.sums, self._sited = form, sums, sited
        self.hyper_size, self.size = form.space.size, form.normals.padded
        self.value_size = form.value_size

    def given(self, values: Array, counts: Array) -> "LatentGaussians":
        return LatentGaussians(self, values, counts)

    @cached_property
    def concave(self) -> ConcaveRows:
        names = dict.fromkeys(batch.outcome for batch in self._sited)
        joined = [Batch.join(*(b for b in self._sited if b.outcome == name)) for name in names]
        return ConcaveRows(self.form, joined)

    @cached_property
    def rows(self) -> SitedRows | None:
        if not self._sited:
            return None
        rows = self.concave
        sites = (np.concatenate([b.columns[n] for b in rows.batches]) for n in (PRECISION, SHIFT))
        return SitedRows(rows.logp, Sites(*sites), rows.design.groups, self.sums.own.shape[-1])

    @cached_property
    def groups(self) -> Array:
        slots, count = self.form.normals.own.shape
        # A Normal outcome's rows count too, as they also shape their group's noise.
        is_read = self.sums.own.any((0, 1, 2)) if slots else np.ones(count, bool)
        own = np.tile(np.where(is_read, np.arange(count), UNREAD), slots)
        return np.concatenate([own, np.full(len(self.form.normals.shared), SHARED)])


class LatentGaussians:
    def __init__(self, approximation: LatentApproximation, values: Array, counts: Array) -> None:
        self._approximation, form = approximation, approximation.form
        hyper, self._log_prior, _ = form.space.unpack(values)
        self._gaussian = Conditional(form.prior(hyper), approximation.sums, counts)
        self.hyper = [own.repeat(counts, 0) for own in hyper]

    @property
    def log_density(self) -> Array:
        return self._gaussian.by_vector(self._log_prior + self._gaussian.log_marginal)

    @property
    def log_determinant(self) -> Array:
        return self._gaussian.by_vector(self._gaussian.log_determinant)

    def normals(self, noise: Array) -> Array:
        own, shared = self._gaussian.normals(noise)
        return (
            shared[:, :-1]
            if own is None
            else np.hstack([own.reshape(len(own), -1), shared[:, :-1]])
        )

    def noise_for(self, normals: Array) -> Array:
        return self._gaussian.noise_for(normals)

    def predictors(self, noise: Array) -> Array:
        return predictors(self._gaussian.coefficients(noise), self._approximation.concave.design)

    def theta(self, noise: Array) -> Theta:
        form = self._approximation.form
        return form.theta(flat_normals(form, self._gaussian.normals(noise)), self.hyper)


def flat_normals(form: LatentForm, normals: tuple[Any, Array]) -> Array:
    """Put normals in the order of the model's own weights."""
    own, shared = normals
    if own is None:
        return shared[:, :-1]
    z = np.empty((len(shared), form.normals.size + 1))
    z[:, form.normals.own], z[:, form.normals.shared] = own, shared[:, :-1]
    return z[:, :-1]
