"""The `laplace` engine for GLMs, which keeps only each row's sparse design."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from math import isfinite, log1p, sqrt
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError, Unsuitable
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.gaussian import sites as expectation_propagation
from bayesbandits.inference.gaussian.blocks import (
    LARGE_BLOCK,
    LARGEST_BLOCK,
    BlockGaussian,
    draw_predictors,
    require_room,
)
from bayesbandits.inference.gaussian.checked import LONGEST_WEIGHING, CheckedGaussian, Step
from bayesbandits.inference.gaussian.joint import UNREAD, Approximation, Joint, SitedRows
from bayesbandits.inference.gaussian.sites import Sites, match_site
from bayesbandits.inference.refit.quality import quality
from bayesbandits.inference.settings import Laplace
from bayesbandits.model.closed_forms.glm import GLMForm, glm_form
from bayesbandits.model.program import Program

# The rows of a wider model are too large to keep whole, for another engine to take over.
_MOST_WEIGHTS_TO_KEEP_ROWS = 2000
# Sites go stale as later rows move the weights, and most while each weight has few rows.
_REFIT_GROWTH = 0.12
_DRAWS_FOR_QUALITY = 1000
_ANY_PREDICTOR = np.sinh(np.linspace(-8, 8, 33))[:, None]
_UNIT = np.float64(1)


class _Entry(NamedTuple):
    """One weighted row."""

    outcome: str
    linked: Array
    slopes: Array
    offset: float
    columns: Columns  # what the likelihood reads besides the predictor
    weight: float

    def is_finite(self) -> bool:
        return isfinite(self.offset + float(self.slopes.dot(self.slopes)))


class GLMEngine(CheckedGaussian):
    name = "laplace"
    learned = (*CheckedGaussian.learned, "_z", "_sites", "_fitted_mean")

    def __init__(self, program: Program, rng: np.random.Generator, settings: Laplace) -> None:
        self._form, self._schedule = program.derive(glm_form), settings
        super().__init__(program, rng, np.empty(0), self._form.size <= _MOST_WEIGHTS_TO_KEEP_ROWS)
        self._z, self._noise_size = BlockGaussian(self._form.size), self._form.size
        self._fitted_mean = self._z.mean.copy()
        self._entries: list[_Entry] = []
        self._sites: list[tuple[float, float]] = []  # as in `Sites`, for each entry that has one
        self._possible: set[tuple[object, ...]] = set()
        if self._form.table:
            self._z.align(self._form.table.members)

    def state(self) -> dict[str, Any]:
        return super().state() | {"entries": self._entries}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._entries = [_Entry(*entry) for entry in state["entries"]]

    def _copy(self) -> Self:
        new = super()._copy()
        new._z, new._entries, new._sites = deepcopy(self._z), list(self._entries), list(self._sites)
        return new

    def _approximation(self) -> "_GLMApproximation":
        return _GLMApproximation(self._form, self._z, self._entries, self._sites)

    # Learning

    def _step(self, outcome: str, row: Row, weight: float) -> Step | None:
        """Match the predictor's mean and variance after a row."""
        z, table, arm = self._z, self._form.table, None
        if table and z.aligned and row.keys() >= self._program.arms.columns.keys():
            arm = table.arms.get(table.key_of(row))
        if table and arm is not None:
            kept = {name: np.array([row[name]]) for name in self._form.links[outcome].reads}
            entry = _Entry(outcome, table.members[arm], *table.design(arm, row), kept, weight)
        else:
            entry = self._entry(outcome, as_columns(row), weight)
        if not entry.is_finite() or not self._is_possible(entry):
            raise self._program.impossible(outcome, row)
        if arm is not None:
            members, root = z.block(len(entry.linked), arm)
            slopes, projected = entry.slopes, entry.slopes.dot(root)
            mean, sd = float(slopes.dot(z.mean[members])), sqrt(projected.dot(projected))
        else:
            if self._form.size > LARGEST_BLOCK:
                require_room(z.joint_size(entry.linked))
            slopes = np.zeros(self._form.size)
            slopes[entry.linked] = entry.slopes
            mean, sd = float(slopes.dot(z.mean)), z.sd(slopes)
        link = self._form.links[outcome].logp

        def logp(values: Array) -> Array:
            return (
                weight * link.batch([(entry.offset + values)[:, None]], entry.columns, 1)[0][:, 0]
            )

        precision, shift, surprise, skew = match_site(logp, mean, sd * sd)
        if not isfinite(precision):
            return None

        def install() -> None:
            located = z.locate(entry.linked, slopes) if arm is None else (members, root, slopes)
            z.multiply(located, precision, shift)
            self._entries.append(entry)
            self._sites.append((precision, shift))

        return Step(install, surprise, skew)

    def _keep_for_refit(self, batches: Sequence[Batch]) -> None:
        for batch in map(Batch.grouped, batches):
            for row, weight in enumerate(batch.weights.tolist()):
                columns = {name: column[row : row + 1] for name, column in batch.columns.items()}
                entry = self._entry(batch.outcome, columns, weight)
                if not entry.is_finite() or not self._is_possible(entry):
                    raise self._program.impossible(batch.outcome, batch.row(row))
                self._entries.append(entry)

    def _entry(self, outcome: str, columns: Columns, weight: float) -> _Entry:
        link = self._form.links[outcome]
        slopes, offset = link.design.row((), columns)
        linked = (slopes != 0).nonzero()[0]
        kept = {name: columns[name].copy() for name in link.reads}
        return _Entry(outcome, linked, slopes[linked], offset.item(), kept, weight)

    def _is_possible(self, entry: _Entry) -> bool:
        key = (entry.outcome, *[column.tobytes() for column in entry.columns.values()])
        if key not in self._possible:
            kernel = self._form.links[entry.outcome].logp
            if not np.isfinite(kernel.batch([_ANY_PREDICTOR], entry.columns, 1)[0]).any():
                return False
            if len(self._possible) < 1000:
                self._possible.add(key)
        return True

    def _refit_interval(self) -> float:
        asked = log1p((self._schedule._next_refit(self.seen) - self.seen) / max(self.seen, 1))
        return min(asked, _REFIT_GROWTH * max(1, sqrt(self.seen / self._form.size)))

    def _weighing_interval(self) -> float:
        """A small model may shift less, so look at it more often. That costs little."""
        return LONGEST_WEIGHING * min(sqrt(self._form.size / 12), 1)

    def _shift(self) -> float:
        return (abs(self._z.mean - self._fitted_mean) / self._z.sds()).max()

    def _fit_sites(self, hyper: Array) -> None:
        rows, unfitted = self._approximation(), len(self._entries) - len(self._sites)
        blocks, start = expectation_propagation.find_blocks(rows.design), None
        if unfitted < len(self._sites):
            start = Sites(*np.array([*self._sites, *[(0.0, 0.0)] * unfitted]).T)
        try:
            sites = expectation_propagation.fit(blocks, rows.offsets, rows.logp, start)
        except ModelError:
            raise Unsuitable("the likelihood has no smooth peak in the weights") from None
        self._z = BlockGaussian(self._form.size)
        for block in blocks:
            self._z.insert(block.members, block.mean, block.root)
        if self._form.table:
            self._z.align(self._form.table.members)
        self._fitted_mean = self._z.mean.copy()
        self._sites = list(zip(sites.precision.tolist(), sites.shift.tolist(), strict=True))

    # Drawing

    def draw(self) -> Theta:
        noise = (
            self._particle()[1] if self._particles else self._rng.standard_normal(self._noise_size)
        )
        return self._form.theta.one([self._z.mean + self._z.coloured(noise[:, None])[:, 0], _UNIT])

    def _centre(self) -> Theta:
        return self._form.theta.one([self._z.mean, _UNIT])

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if self._particles or not self._form.reward_slopes or self._z.largest <= LARGE_BLOCK:
            return super().draw_rewards(columns, n, scale)
        needed = (self._form.reward_slopes.one((), columns, n)[0] != 0).nonzero()[0]
        z = self._z.mean.copy()
        z[needed] += scale * self._z.some_deviations(needed, self._rng)
        return self._program.reward.one(self._form.theta.one([z, _UNIT]), columns, n)[0]

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        table, reward, arms = self._form.table, self._form.reward, self._program.arms
        if self._particles or not (table and reward and self._z.aligned):
            return None
        predictors = draw_predictors(table, self._z, contexts, n, scale, self._rng)
        return (reward.one if n is None else reward.batch)([predictors], arms.columns, len(arms))[0]

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        if self._particles:
            chains = ThetaDraws(self._program, self._chains(length, rng))
        else:
            chains = self.draws(CHAINS * length, rng)
        chains.attrs = self.quality()
        return chains

    @np.errstate(all="ignore")
    def quality(self) -> dict[str, float]:
        """Describe the Gaussian's importance weights in the block where they are least even."""
        joint = Joint.covering(self._approximation())
        points = joint.completed(np.empty((0, _DRAWS_FOR_QUALITY)), np.random.default_rng(0))
        residuals = np.vstack(
            [joint.residuals(own, noise) for _, own, noise in joint.pieces(points)]
        )
        weights = np.exp(residuals - residuals.max(0))
        return quality(residuals[:, (weights.sum(0) ** 2 / (weights**2).sum(0)).argmin()])


class _GLMApproximation(Approximation):
    """With no hyperparameters there is one Gaussian, so this serves as its own `Gaussians`."""

    hyper_size, value_size, log_density, log_determinant = 0, 1, 0.0, 0.0

    def __init__(
        self,
        form: GLMForm,
        z: BlockGaussian,
        entries: list[_Entry],
        sites: list[tuple[float, float]],
    ) -> None:
        self._form, self._z, self._entries, self._sites = form, z, entries, sites
        self.size, self.hyper = form.size, list[Array]()

    @cached_property
    def design(self) -> Any:
        entries = self._entries
        pointers = np.cumsum([0, *(len(entry.linked) for entry in entries)])
        slopes = np.concatenate([entry.slopes for entry in entries])
        linked = np.concatenate([entry.linked for entry in entries])
        return sparse.csr_array((slopes, linked, pointers), (len(entries), self.size))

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
        """Return weighted log likelihoods, for whole predictors by trial and row."""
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
        firsts = [entry.linked[0] if len(entry.linked) else 0 for entry in self._entries]
        return SitedRows(
            lambda predictors, _: self.logp(self.offsets + predictors),
            Sites(*np.array(self._sites).T),
            self.groups[firsts].clip(0),
            max(self.groups.max() + 1, 1),
        )

    def given(self, values: Array, counts: Array) -> Self:
        return self

    def normals(self, noise: Array) -> Array:
        return self._z.mean + self._z.coloured(noise.T.copy()).T

    def noise_for(self, normals: Array) -> Array:
        return self._z.whitened((normals - self._z.mean).T).T

    def predictors(self, noise: Array) -> Array:
        return (self.design @ self.normals(noise).T).T

    def moments(self) -> tuple[Array, Array]:
        sites, variances = Sites(*np.array(self._sites).T), np.zeros(len(self._entries))
        for block in expectation_propagation.find_blocks(self.design):
            block.solve(sites)
            variances[block.rows] = block.variances()
        return self.design @ self._z.mean, variances

    def theta(self, noise: Array) -> Theta:
        return self._form.theta.batch([self.normals(noise), np.ones(len(noise))])
