"""Exact posteriors for linear-Gaussian models, with known or inverse-gamma noise."""

from collections.abc import Sequence
from copy import copy, deepcopy
from functools import partial
from math import isfinite, sqrt
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot
from scipy.special import ndtri

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import Install, ModelEngine
from bayesbandits.inference.gaussian.blocks import (
    LARGEST_BLOCK,
    BlockGaussian,
    Located,
    draw_many_predictors,
    draw_predictors,
    require_room,
)
from bayesbandits.model.closed_forms.gaussian import gaussian_form
from bayesbandits.model.program import Program


class GaussianEngine(ModelEngine):
    name = "gaussian"
    learned = ("_rng", "_z", "_shape", "_scale")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._form = program.derive(gaussian_form)
        self._z = BlockGaussian(self._form.size)
        # The variance's inverse-gamma posterior. It is carried along, unused, if noise is known.
        self._shape, self._scale = self._form.variance or (0.0, 0.0)
        if self._form.table:
            self._z.align(self._form.table.members)

    def for_discount(self) -> "GaussianEngine":
        from bayesbandits.inference.gaussian import discounted  # which imports this module

        if not discounted.can_fade(self._form):
            return self
        return discounted.DiscountedGaussianEngine(self._program, self._rng)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        z, table = self._z, self._form.table
        if table and z.aligned and (arm := table.arms.get(table.key_of(row))) is not None:
            local, offset = table.design(arm, row)
            value = row[outcomes[0]] - offset
            if isfinite(ddot(local, local) + value * value):
                located = *z.block(len(local), arm), local
                return partial(self._condition, located, value, self._form.noises[arm])
        columns = as_columns(row)
        designs = [self._design(outcome, columns) for outcome in outcomes]
        if self._form.size > LARGEST_BLOCK:
            require_room(z.joint_size(np.unique(np.concatenate([d[0] for d in designs]))))

        def install() -> None:
            for linked, slopes, value, noise in designs:
                self._condition(z.locate(linked, slopes), value, noise)

        return install

    def _condition(self, located: Located, value: float, noise: float, weight: float = 1.0) -> None:
        error, variance = self._z.condition(located, value, noise / weight)
        self._shape += 0.5 * weight
        self._scale += 0.5 * error * error / variance

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._z = deepcopy(self._z)
        for batch in batches:
            batch = self._program.likelihoods[batch.outcome].compress(batch)
            for row, weight in enumerate(batch.weights.tolist()):
                columns = {name: c[row : row + 1] for name, c in batch.columns.items()}
                linked, slopes, value, noise = self._design(batch.outcome, columns)
                new._condition(new._z.locate(linked, slopes), value, noise, weight)
        return new

    def _design(self, outcome: str, columns: Columns) -> tuple[Array, Array, float, float]:
        slopes, offset, sd = self._form.designs[outcome].row((), columns)
        value, sd = columns[outcome].item() - offset.item(), sd.item()
        linked = (slopes != 0).nonzero()[0]
        size = float(np.abs(slopes[linked]).sum()) + abs(value) + sd
        if not (sd > 0 and sd * sd > 0 and isfinite(size * size)):
            raise self._program.impossible(
                outcome, {name: column[0] for name, column in columns.items()}
            )
        return linked, slopes, value, sd * sd

    def draw(self) -> Theta:
        z, variance = self._z.deviations((1,), self._rng)[:, 0], 1.0
        if self._form.variance:
            variance = self._variances(None, self._rng)
            z *= sqrt(variance)
        return self._form.theta.one([z + self._z.mean, np.float64(variance)])

    def _variances(self, size: int | None, rng: np.random.Generator) -> Any:
        return self._scale / np.maximum(rng.standard_gamma(self._shape, size), SMALLEST_GAMMA)

    def draw_in_context(self, context: Row, scale: float) -> Array | None:
        if not (table := self._form.table) or not self._z.aligned:
            return None
        if self._form.variance:
            scale *= sqrt(self._variances(None, self._rng))
        return draw_predictors(table, self._z, table.vector(context), scale, self._rng)

    def draw_in_contexts(self, contexts: Columns, n: int, scale: float) -> Array | None:
        if not (table := self._form.table) or not self._z.aligned:
            return None
        sds = np.sqrt(self._variances(n, self._rng)) if self._form.variance else np.ones(n)
        return draw_many_predictors(
            table, self._z, table.matrix(contexts, n), scale * sds, self._rng
        )

    def reward_moments(
        self, columns: Columns, n: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if self._form.reward is None:
            return super().reward_moments(columns, n, rng)
        rows = ({name: c[row : row + 1] for name, c in columns.items()} for row in range(n))
        designs = [self._form.reward.row((), row) for row in rows]
        means = [offset.item() + slopes @ self._z.mean for slopes, offset in designs]
        return np.array(means), np.array([self._z.sd(slopes) for slopes, _ in designs])

    def reward_quantiles(
        self, columns: Columns, n: int, level: float, rng: np.random.Generator
    ) -> Array:
        if self._form.reward is None:
            return super().reward_quantiles(columns, n, level, rng)
        means, sds = self.reward_moments(columns, n, rng)
        return means + ndtri(level) * sds

    def centre(self) -> Theta:
        variance = self._scale / self._shape if self._form.variance else 1.0
        return self._form.theta.one([self._z.mean, np.float64(variance)])

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        size = chains * draws
        variance = self._variances(size, rng) if self._form.variance else np.ones(size)
        z = (self._z.deviations((size,), rng) * np.sqrt(variance)).T + self._z.mean
        return self._form.theta.batch([z, variance])


# A vague InverseGamma(0.001, 0.001) prior would otherwise draw an infinite variance.
SMALLEST_GAMMA = 1e-200
