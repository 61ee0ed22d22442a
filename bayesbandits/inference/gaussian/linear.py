"""Exact posteriors for linear-Gaussian models, with known or inverse-gamma noise."""

from collections.abc import Iterable, Sequence
from copy import copy
from functools import partial
from math import isfinite, nan
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import EXACT, Install, ModelEngine
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.gaussian.arms import design_at_arm, draw_predictors
from bayesbandits.inference.gaussian.core.base import Gaussian, Slopes, Term
from bayesbandits.inference.gaussian.core.blocks import LARGE_BLOCK, BlockGaussian
from bayesbandits.inference.gaussian.marginals import StudentMarginals
from bayesbandits.inference.gaussian.noise import Variance
from bayesbandits.model.closed_forms.gaussian import gaussian_form
from bayesbandits.model.closed_forms.glm import reward_slopes
from bayesbandits.model.program import Program


class GaussianEngine(ModelEngine):
    name = "gaussian"
    assurance = EXACT
    learned = ("_rng", "_z", "_rows")
    _storage: Any = BlockGaussian

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._form = form = program.derive(gaussian_form)
        self._z: Gaussian = self._storage(form.size, form.table and form.table.members)
        self._rows = 0.0

    # Learning

    def prepare(self, outcomes: Sequence[str], row: Row, weight: float = 1.0) -> Install:
        terms = [self._term(outcome, row, weight) for outcome in outcomes]
        self._z.require_room(term[0] for term in terms)
        return partial(self._add, terms, weight * len(terms))

    def _add(self, terms: Iterable[Term], rows: float) -> None:
        self._z.add_rows(terms)
        self._rows += rows

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._z = self._z.copy()
        for batch in batches:
            if len(batch) > 1:
                batch = self._program.likelihoods[batch.outcome].compress(batch)
            weights = batch.weights.tolist()
            terms = (self._term(batch.outcome, batch.row(i), w) for i, w in enumerate(weights))
            new._add(terms, sum(weights))
        return new

    def _term(self, outcome: str, row: Row, weight: float) -> Term:
        at_arm = design_at_arm(self._form.table, row)
        if at_arm:
            slopes, offset = at_arm
            noise = self._form.noises[slopes.block or 0]
        else:
            dense, offsets, sds = self._form.designs[outcome].row((), as_columns(row))
            slopes, offset, sd = Slopes.of(dense), offsets.item(), sds.item()
            noise = sd * sd if sd > 0 else nan
        value = float(row[outcome]) - offset
        squares = 1 + slopes.squared_length() + value * value
        if not (noise > 0 and isfinite(squares / noise + noise)):
            raise self._program.impossible(outcome, row)
        return slopes, weight / noise, value * weight / noise

    # Drawing

    def _variance(self) -> Variance:
        prior = self._form.variance
        return Variance(prior, self._rows, self._z.misfit if prior else 0.0)

    def _normals(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the standardised weights z and the noise variance, which also scales z's spread."""
        variances = self._variance().draw(size, rng)
        noise = rng.standard_normal((self._form.size, size)) * np.sqrt(variances)
        return self._z.normals(noise.T), variances

    def draw(self) -> Theta:
        z, variances = self._normals(1, self._rng)
        return self._form.theta.one([z[0], variances[0]])

    def _normals_for(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator, scale: float = 1.0
    ) -> list[Array] | None:
        """Like `_normals`, but draw only the weights that these rows' rewards depend on.

        The other weights stay at their means. Return None if the shortcut does not apply, or if the
        blocks are too small for it to save much.
        """
        z = self._z
        if not isinstance(z, BlockGaussian) or z.largest <= LARGE_BLOCK:
            return None
        slopes = self._program.derive(reward_slopes)
        if slopes is None:
            return None
        read = slopes.one((), columns, n)[0].nonzero()[0]
        variances = self._variance().draw(size, rng)
        normals = np.tile(z.mean, (size, 1))
        normals[:, read] += scale * np.sqrt(variances)[:, None] * z.some_deviations(read, rng, size)
        return [normals, variances]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        drawn = self._normals_for(columns, n, 1, self._rng, scale)
        if drawn is None:
            return super().draw_rewards(columns, n, scale)
        theta = self._form.theta.one([part[0] for part in drawn])
        return self._program.reward.one(theta, columns, n)[0]

    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> ThetaDraws:
        drawn = self._normals_for(columns, n, size, rng)
        if drawn is None:
            return self.draws(size, rng)
        return self._as_draws(self._form.theta.batch(drawn))

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        table = self._form.table
        if not table or not self._z.aligned:
            return None
        if self._form.variance:
            scale = scale * self._variance().draw(n, self._rng) ** 0.5
        return draw_predictors(table, self._z, contexts, n, scale, self._rng)

    def marginals(
        self, columns: Columns, n: int, name: str | None = None
    ) -> StudentMarginals | None:
        variance = self._variance()
        if name is not None or self._form.reward is None or variance.freedom <= 2:
            return None
        means, variances = np.empty((2, n))
        for position in range(n):
            row = {name: column[position] for name, column in columns.items()}
            at_arm = design_at_arm(self._form.table, row)
            if at_arm:
                slopes, offset = at_arm
            else:
                dense, offsets = self._form.reward.row((), as_columns(row))
                slopes, offset = Slopes.of(dense), offsets.item()
            means[position], variances[position] = self._z.moments(slopes)
            means[position] += offset
        return StudentMarginals(means, np.sqrt(variances * variance.centre()), variance.freedom)

    def _centre(self) -> Theta:
        return self._form.theta.one([self._z.mean, self._variance().centre()])

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        return self._as_draws(self._form.theta.batch(self._normals(size, rng)))

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self.draws(CHAINS * length, rng)
