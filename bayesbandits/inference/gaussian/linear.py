"""Exact posteriors for linear-Gaussian models, with known or inverse-gamma noise."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from math import isfinite, sqrt
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot
from scipy.special import ndtr, ndtri

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import EXACT, Install, ModelEngine
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.gaussian.blocks import (
    LARGE_BLOCK,
    LARGEST_BLOCK,
    BlockGaussian,
    Located,
    draw_predictors,
    require_room,
)
from bayesbandits.model.closed_forms.gaussian import gaussian_form
from bayesbandits.model.closed_forms.glm import reward_slopes
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program


class GaussianEngine(ModelEngine):
    name = "gaussian"
    assurance = EXACT
    learned = ("_rng", "_z", "_shape", "_scale")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._form = program.derive(gaussian_form)
        self._z = BlockGaussian(self._form.size)
        # The variance's inverse-gamma posterior. It is carried along, unused, if noise is known.
        self._shape, self._scale = self._form.variance or (0.0, 0.0)
        if self._form.table:
            self._z.align(self._form.table.members)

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
        z, variance = self._z.deviations(1, self._rng)[:, 0], 1.0
        if self._form.variance:
            variance = self._variances(None, self._rng)
            z *= sqrt(variance)
        return self._form.theta.one([z + self._z.mean, np.float64(variance)])

    def _weights_read(self, columns: Columns, n: int) -> Array | None:
        """Find the weights that some rows' rewards read, if drawing only those saves much."""
        slopes = self._program.derive(reward_slopes) if self._z.largest > LARGE_BLOCK else None
        return None if slopes is None else (slopes.one((), columns, n)[0] != 0).nonzero()[0]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        read = self._weights_read(columns, n)
        if read is None:
            return super().draw_rewards(columns, n, scale)
        variance = self._variances(None, self._rng) if self._form.variance else 1.0
        z = self._z.mean.copy()
        z[read] += scale * sqrt(variance) * self._z.some_deviations(read, self._rng)
        theta = self._form.theta.one([z, np.float64(variance)])
        return self._program.reward.one(theta, columns, n)[0]

    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> ThetaDraws:
        read = self._weights_read(columns, n)
        if read is None:
            return self.draws(size, rng)
        variance = self._variances(size, rng) if self._form.variance else np.ones(size)
        z = np.tile(self._z.mean, (size, 1))
        z[:, read] += (self._z.some_deviations(read, rng, size) * np.sqrt(variance)).T
        return self._as_draws(self._form.theta.batch([z, variance]))

    def _variances(self, size: int | None, rng: np.random.Generator) -> Any:
        return self._scale / np.maximum(rng.standard_gamma(self._shape, size), SMALLEST_GAMMA)

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        table = self._form.table
        if not table or not self._z.aligned:
            return None
        spread = scale * np.sqrt(self._variances(n, self._rng)) if self._form.variance else scale
        return draw_predictors(table, self._z, contexts, n, spread, self._rng)

    def marginals(self, columns: Columns, n: int, name: str | None = None) -> "_Normals | None":
        if name is not None or self._form.reward is None:
            return None
        return _Normals(self._form.reward, self._z, columns, n)

    def _centre(self) -> Theta:
        variance = self._scale / self._shape if self._form.variance else 1.0
        return self._form.theta.one([self._z.mean, np.float64(variance)])

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        variance = self._variances(size, rng) if self._form.variance else np.ones(size)
        z = (self._z.deviations(size, rng) * np.sqrt(variance)).T + self._z.mean
        return self._as_draws(self._form.theta.batch([z, variance]))

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self.draws(CHAINS * length, rng)


@dataclass
class _Normals:
    """The `Marginals` of rewards that are affine in the weights."""

    design: Kernel
    z: BlockGaussian
    columns: Columns
    n: int

    def moments(self) -> tuple[Array, Array]:
        means, sds = np.empty((2, self.n))
        for row in range(self.n):
            own = {name: column[row : row + 1] for name, column in self.columns.items()}
            slopes, offset = self.design.row((), own)
            means[row], sds[row] = offset.item() + slopes @ self.z.mean, self.z.sd(slopes)
        return means, sds

    def quantile(self, level: float) -> Array:
        means, sds = self.moments()
        return means + ndtri(level) * sds

    def cdf(self, value: float) -> Array:
        means, sds = self.moments()
        return ndtr((value - means) / sds)

    def independent(self) -> None:
        return None


# A vague InverseGamma(0.001, 0.001) prior would otherwise draw an infinite variance.
SMALLEST_GAMMA = 1e-200
