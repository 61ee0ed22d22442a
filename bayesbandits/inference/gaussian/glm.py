"""The `laplace` engine for GLMs, which keeps only each row's sparse design."""

from collections.abc import Sequence
from math import isfinite, log1p, sqrt
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError, Unsuitable
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.gaussian import sites as expectation_propagation
from bayesbandits.inference.gaussian.arms import draw_predictors
from bayesbandits.inference.gaussian.checked import CheckedGaussian, Step
from bayesbandits.inference.gaussian.checks import Requests
from bayesbandits.inference.gaussian.core.base import Slopes
from bayesbandits.inference.gaussian.core.blocks import LARGE_BLOCK, BlockGaussian
from bayesbandits.inference.gaussian.core.solver import BlockSolver
from bayesbandits.inference.gaussian.glm_rows import (
    Entry,
    GLMApproximation,
    PredictorRequests,
    design_of,
)
from bayesbandits.inference.gaussian.joint import Joint
from bayesbandits.inference.gaussian.sites import Sites, match_site
from bayesbandits.inference.refit.quality import quality
from bayesbandits.inference.settings import Laplace
from bayesbandits.model.closed_forms.glm import glm_form
from bayesbandits.model.program import Program

# The rows of a wider model are too large to keep whole, for another engine to take over.
_MOST_WEIGHTS_TO_KEEP_ROWS = 2000
# Sites go stale as later rows move the weights, and most while each weight has few rows.
_REFIT_GROWTH = 0.12
_DRAWS_FOR_QUALITY = 1000
_ANY_PREDICTOR = np.sinh(np.linspace(-8, 8, 33))[:, None]
_UNIT = np.float64(1)


class GLMEngine(CheckedGaussian):
    name = "laplace"
    learned = (*CheckedGaussian.learned, "_z", "_sites", "_fitted_mean")

    def __init__(self, program: Program, rng: np.random.Generator, settings: Laplace) -> None:
        self._form = form = program.derive(glm_form)
        self._schedule = settings
        super().__init__(program, rng, np.empty(0), form.size <= _MOST_WEIGHTS_TO_KEEP_ROWS)
        self._noise_size, self._members = form.size, form.table.members if form.table else None
        self._z = BlockGaussian(form.size, self._members)
        self._fitted_mean = self._z.mean.copy()
        self._entries: list[Entry] = []
        self._sites: list[tuple[float, float]] = []  # as in `Sites`, for each entry that has one
        self._possible: set[tuple[object, ...]] = set()

    def state(self) -> dict[str, Any]:
        return super().state() | {"entries": self._entries}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._entries = [Entry(name, Slopes(*s), *rest) for name, s, *rest in state["entries"]]

    def _copy(self) -> Self:
        new = super()._copy()
        new._z, new._entries, new._sites = self._z.copy(), list(self._entries), list(self._sites)
        return new

    def _approximation(self) -> GLMApproximation:
        return GLMApproximation(self._form, self._z, self._entries, self._sites)

    def _to_check(self) -> tuple[Joint, Requests]:
        read = np.flatnonzero(self._z.labels() >= 0)
        if not (self._form.reward and self._entries and read.size):
            return super()._to_check()
        requests = PredictorRequests(self._program, self._rows(), self._rng, self._form, read)
        return Joint.covering(self._approximation().narrowed(read)), requests

    # Learning

    def _step(self, outcome: str, row: Row, weight: float) -> Step | None:
        """Return a step that learns one row by moment matching, or None if the matching fails."""
        entry = self._entry(outcome, row, weight)
        self._z.require_room([entry.slopes])
        link = self._form.links[outcome].logp

        def logp(values: Array) -> Array:
            return (
                weight * link.batch([(entry.offset + values)[:, None]], entry.columns, 1)[0][:, 0]
            )

        precision, shift, surprise, skew = match_site(logp, *self._z.moments(entry.slopes))
        if not isfinite(precision):
            return None

        def install() -> None:
            self._z.add_rows([(entry.slopes, precision, shift)])
            self._entries.append(entry)
            self._sites.append((precision, shift))

        return Step(install, surprise, skew)

    def _keep_for_refit(self, batches: Sequence[Batch]) -> None:
        for batch in map(Batch.grouped, batches):
            for position, weight in enumerate(batch.weights.tolist()):
                entry = self._entry(batch.outcome, batch.row(position), weight)
                linked, values, _ = entry.slopes
                if not values.all():  # an arm's slopes may be mostly zeros
                    entry = entry._replace(slopes=Slopes(linked[values != 0], values[values != 0]))
                self._entries.append(entry)

    def _entry(self, outcome: str, row: Row, weight: float) -> Entry:
        kept = {name: np.array([row[name]]) for name in self._form.links[outcome].reads}
        entry = Entry(outcome, *design_of(self._form, outcome, row), kept, weight)
        is_finite = isfinite(entry.offset + entry.slopes.squared_length())
        if not (is_finite and self._is_possible(entry)):
            raise self._program.impossible(outcome, row)
        return entry

    def _is_possible(self, entry: Entry) -> bool:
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

    def _shift(self) -> float:
        return (abs(self._z.mean - self._fitted_mean) / self._z.sds()).max()

    def _fit_sites(self, hyper: Array) -> None:
        rows, unfitted = self._approximation(), len(self._entries) - len(self._sites)
        solver, start = BlockSolver(rows.design), None
        if unfitted < len(self._sites):
            start = Sites(*np.array([*self._sites, *[(0.0, 0.0)] * unfitted]).T)
        try:
            sites = expectation_propagation.fit(solver, rows.offsets, rows.logp, start)
        except ModelError:
            raise Unsuitable("the likelihood has no smooth peak in the weights") from None
        self._z = solver.gaussian()
        if self._members is not None:
            self._z.align(self._members)
        self._fitted_mean = self._z.mean.copy()
        self._sites = list(zip(sites.precision.tolist(), sites.shift.tolist(), strict=True))

    # Drawing

    def draw(self) -> Theta:
        if self._particles:
            noise = self._particles.pick(self._noise_size, self._rng)[1]
        else:
            noise = self._rng.standard_normal(self._noise_size)
        return self._form.theta.one([self._z.normals(noise[None])[0], _UNIT])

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
        """Return the Pareto k and efficiency of importance weights, for the worst-fitting block."""
        joint = Joint.covering(self._approximation())
        points = joint.completed(np.empty((0, _DRAWS_FOR_QUALITY)), np.random.default_rng(0))
        residuals = np.vstack(
            [joint.residuals(own, noise) for _, own, noise in joint.pieces(points)]
        )
        weights = np.exp(residuals - residuals.max(0))
        return quality(residuals[:, (weights.sum(0) ** 2 / (weights**2).sum(0)).argmin()])
