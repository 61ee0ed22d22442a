"""The `laplace` engine for GLMs, which keeps only each row's sparse design."""

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from functools import partial
from math import isfinite, sqrt
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import Export, Install, ModelEngine
from bayesbandits.inference.gaussian import sites as glm_fit
from bayesbandits.inference.gaussian.blocks import (
    BlockGaussian,
    draw_many_predictors,
    draw_predictors,
)
from bayesbandits.inference.gaussian.sites import NODES, Sites, tilted_moments_of_one
from bayesbandits.inference.refit.quality import Quality
from bayesbandits.inference.settings import Laplace
from bayesbandits.model.closed_forms.glm import glm_form
from bayesbandits.model.program import Program

# In a larger block a step costs more than it is worth, and rows wait for the next refit.
_LARGEST_STEP = 400
_LIVE_TOLERANCE, _LOOK_TOLERANCE = 0.25, 0.005
_NODE_COLUMN, _ANY_PREDICTOR = NODES[:, None], np.sinh(np.linspace(-8, 8, 33))[:, None]
_UNIT = np.float64(1)


class _Entry(NamedTuple):
    """One weighted row."""

    outcome: str
    linked: Array
    slopes: Array
    offset: float
    columns: Columns  # what the likelihood reads besides the predictor
    weight: float
    arm: int | None = None  # in the table, if `linked` is that arm's whole block

    def is_finite(self) -> bool:
        return isfinite(self.offset + float(self.slopes.dot(self.slopes)))


class GLMEngine(ModelEngine):
    name = "laplace"
    exact = False
    learned = ("_rng", "_z", "_sites", "_seen", "_fitted")

    def __init__(self, program: Program, rng: np.random.Generator, settings: Laplace) -> None:
        super().__init__(program, rng)
        self._form, self._schedule = program.derive(glm_form), settings
        self._z = BlockGaussian(self._form.size)
        self._entries: list[_Entry] = []
        self._sites: list[tuple[float, float]] = []  # as in `Sites`, for each entry
        self._possible: set[tuple[object, ...]] = set()
        self._seen = self._fitted = 0.0
        self._latest: tuple[float, BlockGaussian, Quality] | None = None
        if self._form.table:
            self._z.align(self._form.table.members)

    def state(self) -> dict[str, Any]:
        return super().state() | {"entries": self._entries}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._entries = [_Entry(*entry) for entry in state["entries"]]

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        table = self._form.table
        if table and (arm := table.arms.get(table.key_of(row))) is not None:
            kept = {name: np.array([row[name]]) for name in self._form.links[outcomes[0]].reads}
            local, offset = table.design(arm, row)
            entries = [_Entry(outcomes[0], table.members[arm], local, offset, kept, 1.0, arm)]
        else:
            columns = as_columns(row)
            entries = [self._entry(outcome, columns, 1.0) for outcome in outcomes]
        for entry in entries:
            if not entry.is_finite() or not self._is_possible(entry):
                raise self._program.impossible(entry.outcome, row)
        if len(entries) > 1 or self._schedule.due(self._seen + 1, self._fitted):
            return None
        return self._step(entries[0])

    def fit(self, batches: Sequence[Batch]) -> Self:
        entries = []
        for batch in map(Batch.grouped, batches):
            for row, weight in enumerate(batch.weights.tolist()):
                columns = {name: column[row : row + 1] for name, column in batch.columns.items()}
                entries.append(entry := self._entry(batch.outcome, columns, weight))
                if not entry.is_finite():
                    raise self._program.impossible(batch.outcome, batch.row(row))
        new, seen = copy(self), self._seen + sum([entry.weight for entry in entries])
        new._entries, new._sites = list(self._entries), list(self._sites)
        if not self._schedule.due(seen, self._fitted):
            new._z = deepcopy(self._z)
            while entries and (step := new._step(entries[-1])):
                step()
                entries.pop()
        if entries:
            new._entries += entries
            new._sites += [(0.0, 0.0)] * len(entries)
            new._z, sites, _ = new._refit(warm=len(entries) < len(self._entries))
            if self._form.table:
                new._z.align(self._form.table.members)
            new._sites = list(zip(sites.precision.tolist(), sites.shift.tolist(), strict=True))
            new._seen = new._fitted = seen
        return new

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

    def _step(self, entry: _Entry) -> Install | None:
        """Match the predictor's mean and variance after a row. None if the grid cannot."""
        z, size = self._z, self._form.size
        if entry.arm is not None and z.aligned:
            members, root = z.block(len(entry.linked), entry.arm)
            projected, slopes = entry.slopes.dot(root), entry.slopes
            mean, sd = float(slopes.dot(z.mean[members])), sqrt(projected.dot(projected))
        elif size <= _LARGEST_STEP or z.joint_size(entry.linked) <= _LARGEST_STEP:
            slopes = np.zeros(size)
            slopes[entry.linked] = entry.slopes
            mean, sd = float(slopes.dot(z.mean)), z.sd(slopes)
        else:
            sd = 0.0
        if not sd:
            return partial(self._keep, entry, (0.0, 0.0))
        predictors = _NODE_COLUMN * sd + (entry.offset + mean)
        logp = self._form.links[entry.outcome].logp.batch([predictors], entry.columns, 1)[0][:, 0]
        moments = tilted_moments_of_one(logp if entry.weight == 1 else entry.weight * logp)
        if not moments or abs(moments[0]) > 4 or moments[1] < 0.05:
            return None
        shift, factor = moments[0], min(moments[1], 1.0)
        precision = (1 / factor - 1) / (sd * sd)

        def install() -> None:
            if entry.arm is not None and z.aligned:
                z.reshape((members, root, slopes), shift, factor)
            else:
                z.reshape(z.locate(slopes.nonzero()[0], slopes), shift, factor)
            self._keep(entry, (precision, precision * mean + shift / (factor * sd)))

        return install

    def _keep(self, entry: _Entry, site: tuple[float, float]) -> None:
        self._entries.append(entry)
        self._sites.append(site)
        self._seen += entry.weight

    def _refit(self, warm: bool, look: bool = False) -> tuple[BlockGaussian, Sites, Quality]:
        if not (entries := self._entries):
            return self._z, Sites(np.empty(0), np.empty(0)), Quality()
        pointers = np.cumsum([0, *(len(entry.linked) for entry in entries)])
        slopes = np.concatenate([entry.slopes for entry in entries])
        linked = np.concatenate([entry.linked for entry in entries])
        design = sparse.csr_array((slopes, linked, pointers), (len(entries), self._form.size))
        blocks, offsets = glm_fit.find_blocks(design), np.array([e.offset for e in entries])
        logp = self._log_likelihood(entries)
        start = Sites(*np.array(self._sites).T) if warm else None
        sites = glm_fit.fit(
            blocks, offsets, logp, start, _LOOK_TOLERANCE if look else _LIVE_TOLERANCE
        )
        z = BlockGaussian(self._form.size)
        for block in blocks:
            z.insert(block.members, block.mean, block.root)
        return z, sites, glm_fit.judge(blocks, offsets, logp) if look else Quality()

    def _log_likelihood(self, entries: list[_Entry]) -> glm_fit.LogLikelihood:
        groups = []
        for name, link in self._form.links.items():
            if rows := [i for i, entry in enumerate(entries) if entry.outcome == name]:
                columns = {
                    n: np.concatenate([entries[i].columns[n] for i in rows]) for n in link.reads
                }
                groups.append((link.logp, np.array(rows), columns))
        weights = np.array([entry.weight for entry in entries])

        def logp(predictors: Array) -> Array:
            values = np.empty(predictors.shape)
            for kernel, rows, columns in groups:
                values[:, rows] = kernel.batch([predictors[:, rows]], columns, len(rows))[0]
            return values * weights

        return logp

    def draw(self) -> Theta:
        return self._form.theta.one(
            [self._z.mean + self._z.deviations((1,), self._rng)[:, 0], _UNIT]
        )

    def centre(self) -> Theta:
        return self._form.theta.one([self._z.mean, _UNIT])

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if self._form.reward_slopes is None or self._z.largest <= _LARGEST_STEP:
            return super().draw_rewards(columns, n, scale)
        # A sparse context reads few weights, and the rest need not be drawn.
        needed = (self._form.reward_slopes.one((), columns, n)[0] != 0).nonzero()[0]
        z = self._z.mean.copy()
        z[needed] += scale * self._z.some_deviations(needed, self._rng)
        return self._program.reward.one(self._form.theta.one([z, _UNIT]), columns, n)[0]

    def draw_in_context(self, context: Row, scale: float) -> Array | None:
        table, reward, arms = self._form.table, self._form.reward, self._program.arms
        if not (table and reward and self._z.aligned):
            return None
        predictors = draw_predictors(table, self._z, table.vector(context), scale, self._rng)
        return reward.one([predictors], arms.columns, len(predictors))[0]

    def draw_in_contexts(self, contexts: Columns, n: int, scale: float) -> Array | None:
        table, reward, arms = self._form.table, self._form.reward, self._program.arms
        if not (table and reward and self._z.aligned):
            return None
        xs, scales = table.matrix(contexts, n), np.full(n, scale)
        predictors = draw_many_predictors(table, self._z, xs, scales, self._rng)
        return reward.batch([predictors], arms.columns, len(arms))[0]

    def _draws(self, z: BlockGaussian, size: int, rng: np.random.Generator) -> Theta:
        return self._form.theta.batch([z.deviations((size,), rng).T + z.mean, np.ones(size)])

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        return ((self._draws(self._z, count, rng), np.ones(count)) for count in self._chunks(size))

    def _current(self) -> tuple[BlockGaussian, Quality]:
        if self._latest is None or self._latest[0] != self._seen:
            z, _, quality = self._refit(warm=True, look=True)
            self._latest = (self._seen, z, quality)
        return self._latest[1:]

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        z, quality = self._current()
        note = " With many linked weights that is usual, and means and sds are often still close."
        quality.warn_if_poor(self.name, *(("nuts", note) if z.largest > 30 else ("smc", "")))
        return self._draws(z, chains * draws, rng)

    def export(
        self, draws: int, columns: Columns | None, n: int, rng: np.random.Generator
    ) -> Export:
        export = super().export(draws, columns, n, rng)
        export.attrs |= self._current()[1].attrs()
        return export
