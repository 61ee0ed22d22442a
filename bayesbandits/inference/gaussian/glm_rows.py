"""A GLM's stored rows, and the view of its Gaussian that `checks.py` and `correction.py` use."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.gaussian.arms import design_at_arm
from bayesbandits.inference.gaussian.checks import Requests
from bayesbandits.inference.gaussian.core.base import Slopes
from bayesbandits.inference.gaussian.core.blocks import BlockGaussian
from bayesbandits.inference.gaussian.core.solver import BlockSolver
from bayesbandits.inference.gaussian.joint import UNREAD, Approximation, Joint, SitedRows
from bayesbandits.inference.gaussian.sites import Sites
from bayesbandits.model.closed_forms.glm import GLMForm
from bayesbandits.model.program import Program

_MOST_TO_FACTOR = 1000


class Entry(NamedTuple):
    """One weighted row."""

    outcome: str
    slopes: Slopes
    offset: float
    columns: Columns  # what the likelihood reads besides the predictor
    weight: float


def design_of(form: GLMForm, outcome: str, row: Row) -> tuple[Slopes, float]:
    """Return the slopes and the offset of a row's predictor."""
    at_arm = design_at_arm(form.table, row)
    if at_arm:
        return at_arm
    dense, offset = form.links[outcome].design.row((), as_columns(row))
    return Slopes.of(dense), offset.item()


def _stacked(rows: Iterable[Slopes], size: int) -> sparse.csr_array:
    linked, values, _ = zip(*rows, strict=True)
    arrays = np.concatenate(values), np.concatenate(linked), np.cumsum([0, *map(len, linked)])
    return sparse.csr_array(arrays, (len(linked), size))


class GLMApproximation(Approximation):
    """A GLM's Gaussian approximation, with its rows and their sites.

    With no hyperparameters there is one Gaussian, so this class also implements `Gaussians`.
    """

    hyper_size, value_size, log_density, log_determinant = 0, 1, 0.0, 0.0

    def __init__(
        self,
        form: GLMForm,
        z: BlockGaussian,
        entries: list[Entry],
        sites: list[tuple[float, float]],
    ) -> None:
        self._form, self._z, self._entries, self._sites = form, z, entries, sites
        self.size, self.hyper = len(z.mean), list[Array]()

    @cached_property
    def design(self) -> Any:
        return _stacked((entry.slopes for entry in self._entries), self.size)

    @cached_property
    def offsets(self) -> Array:
        return np.array([entry.offset for entry in self._entries])

    @cached_property
    def _by_outcome(self) -> list[tuple[Any, Array, Any, Array]]:
        found = []
        for name, link in self._form.links.items():
            rows = [row for row, entry in enumerate(self._entries) if entry.outcome == name]
            own = [self._entries[row] for row in rows]
            if own:
                columns = {n: np.concatenate([e.columns[n] for e in own]) for n in link.reads}
                found.append(
                    (link.logp, np.array(rows), columns, np.array([e.weight for e in own]))
                )
        return found

    def logp(self, predictors: Array) -> Array:
        """Return weighted log likelihoods of predictors (offsets included), both (points, rows)."""
        values = np.empty(predictors.shape)
        for kernel, rows, columns, weights in self._by_outcome:
            values[:, rows] = kernel.batch([predictors[:, rows]], columns, len(rows))[0] * weights
        return values

    @cached_property
    def groups(self) -> Array:
        labels = self._z.labels()
        return np.where(labels < 0, UNREAD, labels)

    @cached_property
    def rows(self) -> SitedRows | None:
        if not self._entries:
            return None
        # A row that reads no weight has a constant residual, and may count in any group.
        firsts = np.append(self.design.indices, 0)[self.design.indptr[:-1]]
        return SitedRows(
            lambda predictors, _: self.logp(self.offsets + predictors),
            Sites(*np.array(self._sites).T),
            self.groups[firsts].clip(0),
            max(self.groups.max() + 1, 1),
        )

    def given(self, values: Array, counts: Array) -> Self:
        return self

    def normals(self, noise: Array) -> Array:
        return self._z.normals(noise)

    def noise_for(self, normals: Array) -> Array:
        return self._z.noise_for(normals)

    def predictors(self, noise: Array) -> Array:
        return (self.design @ self.normals(noise).T).T

    def moments(self) -> tuple[Array, Array]:
        return self.design @ self._z.mean, BlockSolver(self.design, self._z).variances()

    def theta(self, noise: Array) -> Theta:
        return self._form.theta.batch([self.normals(noise), np.ones(len(noise))])

    def narrowed(self, read: Array) -> Self:
        """Return the approximation of only the weights in `read`. It cannot give `theta`."""
        new = type(self)(self._form, self._z.restricted(read), self._entries, self._sites)
        new.design = self.design[:, read]
        return new


class PredictorRequests(Requests):
    """The test cases of a check, for a reward that depends on one predictor.

    They take a `narrowed` approximation, and draw the predictors directly. That avoids θ, which in
    a wide model is mostly weights that no row has read.
    """

    def __init__(
        self,
        program: Program,
        batches: Sequence[Batch],
        rng: np.random.Generator,
        form: GLMForm,
        read: Array,
    ) -> None:
        super().__init__(program, batches, rng)
        (outcome,), columns = form.links, self._columns
        rows = ({n: c[row] for n, c in columns.items()} for row in range(prod(self._shape)))
        slopes, offsets = zip(*(design_of(form, outcome, row) for row in rows), strict=True)
        design = _stacked(slopes, form.size)
        self._form, self._offsets, self._design = form, np.array(offsets)[:, None], design[:, read]
        is_unread = np.bincount(design.indices, minlength=form.size) > 0
        is_unread[read] = False
        # This is a root of the covariance that the unread weights add to the predictors.
        self._unread = design[:, np.flatnonzero(is_unread)]
        if len(slopes) < min(self._unread.shape[1], _MOST_TO_FACTOR):
            variances, axes = np.linalg.eigh((self._unread @ self._unread.T).toarray())
            self._unread = axes * np.sqrt(variances.clip(0))

    def _rewards(self, joint: Joint, points: Array, rng: np.random.Generator) -> Array:
        assert isinstance(joint.approximation, GLMApproximation)
        assert self._form.reward
        predictors = self._offsets + self._design @ joint.approximation.normals(points.T).T
        predictors += self._unread @ rng.standard_normal((self._unread.shape[1], points.shape[1]))
        return self._form.reward.batch([predictors.T], self._columns, len(predictors))[0]
