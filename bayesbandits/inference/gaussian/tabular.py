"""The `gaussian` engine for `tabular_model`, which learns the prior's scales from the rows.

Each block of the basis has one prior sd for what the arms share, and one for how they differ. Those
are moved toward their posterior mode as the rows grow (empirical Bayes, by MacKay's updates). Given
them, the posterior of the weights and the noise is exact.
"""

from collections.abc import Sequence
from copy import copy
from math import log, sqrt
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.model import ARM, LARGEST_SQUARED, OUTCOME
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError
from bayesbandits.inference.base import EXACT, Install, ModelEngine
from bayesbandits.inference.draws import CHAINS, Draws, RewardDraws, ThetaDraws
from bayesbandits.inference.gaussian.core.exchangeable import ExchangeableGaussian, Projection
from bayesbandits.inference.gaussian.marginals import StudentMarginals
from bayesbandits.inference.gaussian.noise import Variance
from bayesbandits.model.closed_forms.tabular import tabular_form
from bayesbandits.model.program import Program

_FIRST_REFIT, _GROWTH, _MOST_STEPS = 12, 1.6, 6
# More rows than this are quicker to learn from their sums than one at a time.
_MOST_ONE_BY_ONE, _ROWS_AT_ONCE = 64, 1024
_MOST_NUMBERS = 10**8  # in the arms' covariances, which then take 800 MB
# The prior sds of a log variance: what all blocks share, what a kind does, and a block's own.
_LOG_SD_OF_ALL, _LOG_SD_OF_A_KIND, _LOG_SD_OF_A_BLOCK = 1.0, 1.0, 1.4
# A block's variance may reach 2 + rows / this, as a multiple of its start. If it could rise at
# once, a few early rewards that happen to fit closely would make every untried context look good.
_ROWS_FOR_A_RISE = 400
_LEVEL_VARIANCE = 1000.0  # as a multiple of its start, for the level that all arms share
_MOST_LOG_VARIANCE = 16.0
_PRIOR_ROWS = 4


class TabularEngine(ModelEngine):
    name = "gaussian"
    assurance = f"{EXACT}, given the prior scales that it has learned from the rows"
    learned = (
        "_rng",
        "_z",
        "_grams",
        "_sums",
        "_squares",
        "_backlog",
        "_rows",
        "_zero",
        "_due",
        "_logs",
    )

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._form = form = program.derive(tabular_form)
        size = len(form.block_of)
        if form.arms * size**2 > _MOST_NUMBERS:
            raise ModelError(
                f"{form.arms:,} arms with {size:,} basis functions each are too many for "
                "tabular_model(). Use fewer columns, or write a model in which arms share features."
            )
        # The sums are in the basis as written, with outcomes measured from the first one.
        self._grams, self._sums = np.zeros((form.arms, size, size)), np.zeros((form.arms, size))
        self._squares = self._rows = self._zero = self._due = 0.0
        self._backlog: list[tuple[Array, int, float, float]] = []  # rows not yet in the sums
        # The log of each block's prior variance over its starting value. The first row is for the
        # arms' own weights, and the second is for the weights that they share.
        self._logs = np.zeros((2, len(form.sds)))
        self._logs[1, 0] = log(_LEVEL_VARIANCE)
        self._solve()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._set_scales()

    # Learning

    def _set_scales(self) -> None:
        self._scales = (self._form.sds * np.exp(self._logs[0] / 2))[self._form.block_of]
        self._latest: tuple[Any, Projection | None] = None, None

    def _solve(self) -> None:
        self._set_scales()
        excess = np.expm1(self._logs[0] - self._logs[1] - log(self._form.arms))[self._form.block_of]
        grams = self._grams * np.outer(self._scales, self._scales)
        self._z = ExchangeableGaussian(grams, self._sums * self._scales, self._squares, excess)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        if self._rows + 1 >= self._due or not abs(row[OUTCOME]) < LARGEST_SQUARED:
            return None
        at = self._projection(row)
        return lambda: self._add(at, int(row[ARM]), float(row[OUTCOME]) - self._zero, 1.0)

    def _add(self, at: Projection, arm: int, y: float, weight: float) -> None:
        self._z.add_row(at, arm, y, weight)
        self._backlog.append((at.basis / self._scales, arm, y, weight))
        self._rows, self._latest = self._rows + weight, (None, None)
        if len(self._backlog) >= _ROWS_AT_ONCE:
            self._grams, self._sums = self._grams.copy(), self._sums.copy()
            self._sum_backlog()

    def _sum_backlog(self) -> None:
        if self._backlog:
            self._sum(*map(np.array, zip(*self._backlog, strict=True)))
        self._backlog = []

    def _sum(self, basis: Array, arms: Array, y: Array, weights: Array) -> None:
        for arm in np.unique(arms):
            own = arms == arm
            weighted = basis[own].T * weights[own]
            self._grams[arm] += weighted @ basis[own]
            self._sums[arm] += weighted @ y[own]
        self._squares += float(weights @ y**2)

    def fit(self, batches: Sequence[Batch]) -> Self:
        rows, new = Batch.join(*batches), copy(self)
        too_large = ~(abs(rows.columns[OUTCOME]) < LARGEST_SQUARED)
        if too_large.any():
            raise self._program.impossible(OUTCOME, rows.row(int(too_large.argmax())))
        new._zero = self._zero if self._rows else float(rows.columns[OUTCOME][0])
        new._backlog, total = list(self._backlog), self._rows + float(rows.weights.sum())
        if total < self._due and len(rows) <= _MOST_ONE_BY_ONE:
            new._z = self._z.copy()
            for basis, arm, y, weight in zip(*new._terms(rows), strict=True):
                new._add(new._z.project(basis * new._scales), int(arm), float(y), float(weight))
            return new
        new._grams, new._sums, new._rows = self._grams.copy(), self._sums.copy(), total
        new._sum_backlog()
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            new._sum(*new._terms(rows.take(slice(start, start + _ROWS_AT_ONCE))))
        if len(rows) > 1 or total < self._due or not self._rows:
            new._solve()
        if total >= self._due:
            new._learn_scales(log(total / max(self._due, _FIRST_REFIT), _GROWTH))
            new._due = max(total * _GROWTH, _FIRST_REFIT)
        return new

    def _terms(self, rows: Batch) -> tuple[Array, Array, Array, Array]:
        (basis,) = self._form.basis.one((), rows.columns, len(rows))
        return basis, rows.columns[ARM], rows.columns[OUTCOME] - self._zero, rows.weights

    def _learn_scales(self, refits: float) -> None:
        """Update the prior scales by MacKay's steps, and recompute the posterior.

        `refits` counts the scheduled updates that a large batch skipped. The method takes one step,
        and one more for each of those updates, up to a limit.
        """
        if self._rows < _FIRST_REFIT:
            return self._solve()
        for _ in range(min(1 + int(refits), _MOST_STEPS)):
            if self._z.misfit:
                self._logs = self._improved_logs()
            self._solve()
        return None

    def _improved_logs(self) -> Array:
        form, z = self._form, self._z
        mean, (total, common), precision = z.mean, z.variances(), z.excess + 1
        common_squares = form.arms * mean.mean(0) ** 2
        # For each weight: how far the rows, and not the prior, have decided it, and its square.
        decided = form.arms - 1 - (total - common), 1 - common * precision
        squares = (mean**2).sum(0) - common_squares, common_squares * precision
        prior = _LOG_SD_OF_ALL**2 + _LOG_SD_OF_A_KIND**2 * (form.kinds[:, None] == form.kinds)
        prior = np.linalg.inv(prior + _LOG_SD_OF_A_BLOCK**2 * np.eye(len(prior)))
        most = np.full(len(prior), min(log(2 + self._rows / _ROWS_FOR_A_RISE), _MOST_LOG_VARIANCE))
        most[0] = _MOST_LOG_VARIANCE
        logs = self._logs.copy()
        logs[1, 0] = 0
        for own, old, count, square in zip(logs, self._logs, decided, squares, strict=True):
            count = np.bincount(form.block_of, count).clip(0)
            square = np.bincount(form.block_of, square) / self._variance().centre()
            if own[0] != old[0]:  # the level that all arms share stays vague, and tells nothing
                count[0] = square[0] = 0
            for _ in range(8):  # Newton's method
                now = square * np.exp(old - own)
                slope = (now - count) / 2 - prior @ own
                own += np.linalg.solve(prior + np.diag(np.maximum(now, count) / 2), slope)
                np.minimum(own, most, out=own)
        logs[1, 0] = max(log(_LEVEL_VARIANCE), logs[0, 0])
        return logs

    # Drawing

    def _variance(self) -> Variance:
        """Return the inverse-gamma posterior of the noise variance.

        Its prior counts as a few rows with the variance seen so far, so the outcome's units do not
        matter.
        """
        seen = self._z.misfit / self._rows if self._z.misfit else 1.0
        return Variance((_PRIOR_ROWS / 2, _PRIOR_ROWS * seen / 2), self._rows, self._z.misfit)

    def _projection(self, context: Row) -> Projection:
        """Return the arms' predictors at a context. The last is cached, as a round repeats it."""
        basis, (latest, at) = self._form.basis, self._latest
        key = [context[name] for name in basis.reads]
        if at is None or key != latest:
            (values,) = basis.one((), as_columns({name: context[name] for name in basis.reads}), 1)
            at = self._z.project(values[0] * self._scales)
            self._latest = key, at
        return at

    def _at_one_context(self, columns: Columns, n: int) -> Projection | None:
        if not self._form.is_plain:
            return None
        context = {}
        for name in self._form.basis.reads:
            values = columns[name].tolist()
            if values.count(values[0]) < n:
                return None
            context[name] = values[0]
        return self._projection(context)

    def _draw_at(self, at: Projection, size: int, rng: np.random.Generator, scale: float) -> Array:
        noise = rng.standard_normal((size, self._form.arms)) @ np.linalg.cholesky(at.covariance).T
        sds = scale * np.sqrt(self._variance().draw(size, rng))
        return self._zero + at.means + noise * sds[:, None]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        at = self._at_one_context(columns, n)
        if at is None:
            return super().draw_rewards(columns, n, scale)
        return self._draw_at(at, 1, self._rng, scale)[0, columns[ARM]]

    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> Draws:
        at = self._at_one_context(columns, n)
        if at is None:
            return self.draws(size, rng)
        return RewardDraws(self._draw_at(at, size, rng, 1.0)[:, columns[ARM]])

    def marginals(
        self, columns: Columns, n: int, name: str | None = None
    ) -> StudentMarginals | None:
        if name is not None or not self._form.is_plain:
            return None
        at, arms, variance = self._at_one_context(columns, n), columns[ARM], self._variance()
        if at is None:
            (basis,) = self._form.basis.one((), columns, n)
            means, variances = self._z.moments(basis * self._scales, arms)
        else:
            means, variances = at.means[arms], at.covariance.diagonal()[arms]
        scales = np.sqrt(variances * variance.centre())
        return StudentMarginals(self._zero + means, scales, variance.freedom)

    def _theta(self, variances: Array, z: Array) -> Theta:
        """Return θ from noise variances and standardised weights (draws, arms, basis functions)."""
        weights = z * self._scales
        common = weights.mean(1)
        own = (weights - common[:, None]).mT
        common[:, 0] += self._zero
        return [variances, common, own]

    def _centre(self) -> Theta:
        centre = self._theta(np.array([self._variance().centre()]), self._z.mean[None])
        return [values[0] for values in centre]

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        variances = self._variance().draw(size, rng)
        z = self._z.mean + self._z.deviations(size, rng) * np.sqrt(variances)[:, None, None]
        draws = self._as_draws(self._theta(variances, z))
        own, common = np.exp(-self._logs / 2)[:, self._form.block_of]
        unit = sqrt(2 * self._variance().centre())
        centred = draws.theta[1] - self._zero * (np.arange(len(own)) == 0)
        draws.in_prior_units = [
            variances / unit**2,
            centred * common / unit,
            draws.theta[2] * own[:, None] / unit,
        ]
        return draws

    def prior_theta(self, size: int, rng: np.random.Generator) -> Theta:
        variances = Variance((2, 2 * self._variance().centre()), 0, 0).draw(size, rng)
        z = rng.standard_normal((size, self._form.arms, len(self._scales)))
        z += z.mean(1, keepdims=True) * ((self._z.excess + 1) ** -0.5 - 1)
        return self._theta(variances, z * np.sqrt(variances)[:, None, None])

    def draw(self) -> Theta:
        return [values[0] for values in self.draws(1, self._rng).theta]

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self.draws(CHAINS * length, rng)
