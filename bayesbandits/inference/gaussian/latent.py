"""The approximation of a model that is a GLM once its hyperparameters are given."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.inference.gaussian import sites as expectation_propagation
from bayesbandits.inference.gaussian.core.chain_sums import ChainSums
from bayesbandits.inference.gaussian.core.precision import Conditional, Design, Sums
from bayesbandits.inference.gaussian.joint import (
    SHARED,
    UNREAD,
    Approximation,
    SitedRows,
)
from bayesbandits.inference.gaussian.sites import WIDE_NODES, Sites, misfits
from bayesbandits.model.closed_forms.chain import ChainForm
from bayesbandits.model.closed_forms.latent import GroupedForm, LatentForm
from bayesbandits.model.closed_forms.links import ConcaveLink, NormalLink

# A batch of rows that are not Normal holds their sites in two more columns.
PRECISION, SHIFT = "::precision", "::shift"
# A row is influential if its site gives more than this share of its predictor's precision.
_INFLUENTIAL, _MOST_INFLUENTIAL = 0.06, 256


def _design(form: LatentForm, outcome: str, columns: Columns, n: int) -> Design:
    link = form.links[outcome]
    classes = columns[link.column] if link.column else np.zeros(n, int)
    return Design(*form.design(outcome, columns, n), form.first_noise[outcome] + classes)


def no_sums(form: LatentForm) -> Sums:
    """Return the sums of no rows: a `ChainSums` for a chain of weights, and otherwise a `Sums`."""
    return (
        cast("Sums", ChainSums(form))
        if isinstance(form, ChainForm)
        else Sums(cast("GroupedForm", form))
    )


class ConcaveRows:
    """The rows of all the outcomes that are not Normal, joined into one design."""

    def __init__(
        self, form: LatentForm, batches: Sequence[Batch], design: Design | None = None
    ) -> None:
        self._form, self.batches = form, batches
        self._links = [form.links[batch.outcome] for batch in batches]
        if design is None:
            designs = [_design(form, batch.outcome, batch.columns, len(batch)) for batch in batches]
            design = Design.join(designs)
        self.design, self.weights = design, np.concatenate([batch.weights for batch in batches])
        ends = np.cumsum([len(batch) for batch in batches]).tolist()
        self.places = list(map(slice, [0, *ends], ends))

    def take(self, marked: Array) -> "ConcaveRows":
        pairs = zip(self.batches, self.places, strict=True)
        batches = [batch.take(marked[rows]) for batch, rows in pairs if marked[rows].any()]
        design = Design(*(part[..., marked] for part in vars(self.design).values()))
        return ConcaveRows(self._form, batches, design)

    @cached_property
    def sites(self) -> Sites:
        columns = [batch.columns for batch in self.batches]
        return Sites(*(np.concatenate([own[n] for own in columns]) for n in (PRECISION, SHIFT)))

    @cached_property
    def sited(self) -> SitedRows:
        if not isinstance(self._form, GroupedForm):
            return SitedRows(self.logp, self.sites, np.zeros(len(self.weights), int), 1)
        count = self._form.coefficients.own.shape[1]
        return SitedRows(self.logp, self.sites, self.design.groups, count)

    def logp(self, values: Array, hyper: Theta) -> Array:
        """Return the weighted log likelihoods of predictors, both with shape (points, rows)."""
        parts = [
            cast("ConcaveLink", link).logp(values[:, rows], hyper, batch.columns) * batch.weights
            for link, batch, rows in zip(self._links, self.batches, self.places, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def with_sites(self, sites: Sites) -> "ConcaveRows":
        added = ({PRECISION: sites.precision[own], SHIFT: sites.shift[own]} for own in self.places)
        pairs = zip(self.batches, added, strict=True)
        batches = [replace(batch, columns=batch.columns | more) for batch, more in pairs]
        return ConcaveRows(self._form, batches, self.design)


class SiteCorrection:
    """Corrects the marginal log likelihood at hyperparameters other than those of the sites' fit.

    A site is a Gaussian factor that stands in for a row's likelihood. It falls to zero on both
    sides, where the likelihood of a binary outcome levels off on one, so it penalises a wide prior
    too much. The true likelihood of each influential row is therefore integrated over the row's
    linear predictor, at each value of the hyperparameters. The other rows count only if a
    likelihood has a hyperparameter of its own, such as a dispersion. They are evaluated with each
    predictor one sd to either side of its mean.

    A row is *influential* if its own site supplies over 6% of the precision of its predictor.
    """

    def __init__(self, form: LatentForm, rows: ConcaveRows, fitted: Conditional) -> None:
        """`fitted` is the Gaussian at which the sites were fitted."""
        (means,), (variances,) = fitted.moments(rows.design.slopes, rows.design.groups)
        influence = rows.sites.precision * variances
        is_chosen = influence > _INFLUENTIAL
        is_chosen[influence.argsort()[:-_MOST_INFLUENTIAL]] = False
        reads = any(cast("ConcaveLink", form.links[b.outcome]).reads for b in rows.batches)
        self._chosen = rows.take(is_chosen) if is_chosen.any() else None
        self._others = rows.take(~is_chosen) if reads and not is_chosen.all() else None
        self._sides = (means + np.array([[-1], [1]]) * variances**0.5)[:, ~is_chosen]
        # Far from the fit, rows that share a predictor would each claim the same large gain.
        self._most = self._integrated(fitted)[0] + 4 + is_chosen.sum() / 4

    def _integrated(self, gaussian: Conditional) -> Array:
        if self._chosen is None:
            return np.zeros(len(gaussian.prior.sds))
        design = self._chosen.design
        means, variances = gaussian.moments(design.slopes, design.groups)
        nodes = means + np.sqrt(variances) * WIDE_NODES[:, None, None]
        hyper = [np.concatenate([values] * len(nodes)) for values in gaussian.prior.hyper]
        missed = self._chosen.sited.residuals(nodes.reshape(-1, nodes.shape[2]), hyper)
        return misfits(missed.reshape(nodes.shape))[0].sum(1)

    def __call__(self, gaussian: Conditional) -> Array:
        total = np.minimum(self._integrated(gaussian), self._most)
        if self._others is not None:
            for value in range(len(total)):
                hyper = [values[value : value + 1] for values in gaussian.prior.hyper]
                total[value] += self._others.logp(self._sides, hyper).sum() / 2
        return total


def fit_rows(
    form: LatentForm, batches: Sequence[Batch], point: Array
) -> tuple[Sums, list[Batch], SiteCorrection | None]:
    """Sum the rows, with sites fitted at one value of the hyperparameters.

    Also return the rows that have sites, and their correction.
    """
    sums, others = no_sums(form), []
    for batch in batches:
        link, columns, n = form.links[batch.outcome], batch.columns, len(batch)
        if not isinstance(link, NormalLink):
            others.append(batch)
            continue
        design = _design(form, batch.outcome, columns, n)
        form.confirm(batch.outcome, columns, design.slopes, design.groups)
        design.slopes[-1] -= link.values(columns)
        precisions = batch.weights / link.multiples(columns, n) ** 2
        sums.add_rows(design, precisions, np.zeros(n), batch.weights)
    if not others:
        return sums, [], None
    rows = ConcaveRows(form, others)
    for batch, own in zip(others, rows.places, strict=True):
        form.confirm(
            batch.outcome, batch.columns, rows.design.slopes[:, own], rows.design.groups[..., own]
        )
    field = _Field(form, sums, rows, form.space.theta(point[:, None]))
    offsets = field.centre()
    fitted = expectation_propagation.fit(field, offsets, field.logp, None)
    field.solve(*fitted)
    rows = rows.with_sites(field.shifted(fitted))
    return field.sums, list(rows.batches), SiteCorrection(form, rows, field.gaussian)


class _Field:
    """The Gaussian of the non-Normal rows' predictors, in the form that `sites.fit` needs.

    Its prior is the posterior given the Normal rows, at one value of the hyperparameters.
    """

    def __init__(self, form: LatentForm, normal: Sums, rows: ConcaveRows, hyper: Theta) -> None:
        self._form, self._normal, self._concave, self._hyper = form, normal, rows, hyper
        self._prior = form.prior(hyper)

    def logp(self, values: Array) -> Array:
        return self._concave.logp(values, self._hyper)

    def centre(self) -> Array:
        """Return the predictors' means with no sites, and make `solve` measure from them."""
        self._offsets = np.zeros(len(self._concave.weights))
        self._offsets = self.solve(self._offsets, self._offsets)
        return self._offsets

    def shifted(self, sites: Sites) -> Sites:
        """Convert sites on the centred predictors into sites on the uncentred ones."""
        return Sites(sites.precision, sites.shift + sites.precision * self._offsets)

    def solve(self, precisions: Array, shifts: Array) -> Array:
        rows, whole = self._concave, self.shifted(Sites(precisions, shifts))
        self.sums = self._normal.copy().add_rows(rows.design, *whole, rows.weights)
        self.gaussian = self.sums.given(self._prior)
        (means,) = self.gaussian.predictors(np.zeros((1, self._form.noise_size)), rows.design)
        failed = self.gaussian.log_marginal[0] == -np.inf
        return means - (np.nan if failed else self._offsets)

    def variances(self) -> Array:
        design = self._concave.design
        return self.gaussian.moments(design.slopes, design.groups)[1][0]


class LatentApproximation(Approximation):
    def __init__(self, form: LatentForm, sums: Sums, sited: Sequence[Batch]) -> None:
        self.form, self.sums, self._sited = form, sums, sited
        self.hyper_size, self.size = form.space.size, form.noise_size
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
        return self.concave.sited if self._sited else None

    @cached_property
    def groups(self) -> Array:
        if not isinstance(self.form, GroupedForm):
            return np.full(self.size, SHARED)
        slots, count = self.form.normals.own.shape
        # A Normal outcome's rows count too, as they also shape their group's noise.
        is_read = self.sums.own.any((0, 1, 2)) if slots else np.ones(count, bool)
        own = np.tile(np.where(is_read, np.arange(count), UNREAD), slots)
        return np.concatenate([own, np.full(len(self.form.normals.shared), SHARED)])


class LatentGaussians:
    def __init__(self, approximation: LatentApproximation, values: Array, counts: Array) -> None:
        self._approximation, form = approximation, approximation.form
        hyper, self._log_prior, _ = form.space.unpack(values)
        self._gaussian = approximation.sums.given(form.prior(hyper), counts)
        self.hyper = [own.repeat(counts, 0) for own in hyper]

    @property
    def log_density(self) -> Array:
        return self._gaussian.by_vector(self._log_prior + self._gaussian.log_marginal)

    @property
    def log_determinant(self) -> Array:
        return self._gaussian.by_vector(self._gaussian.log_determinant)

    def normals(self, noise: Array) -> Array:
        return self._gaussian.normals(noise)

    def noise_for(self, normals: Array) -> Array:
        return self._gaussian.noise_for(normals)

    def predictors(self, noise: Array) -> Array:
        return self._gaussian.predictors(noise, self._approximation.concave.design)

    def moments(self) -> tuple[Array, Array]:
        design = self._approximation.concave.design
        means, variances = self._gaussian.moments(design.slopes, design.groups)
        return means[0], variances[0]

    def theta(self, noise: Array) -> Theta:
        return self._approximation.form.theta(self._gaussian.weights(noise), self.hyper)
