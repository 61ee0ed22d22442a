"""The `kalman` engine: a Kalman filter on all the weights of a network.

A Normal outcome has a known noise or one learned scale, and any other is log-concave in one
predictor. A predictor is drawn as its tangent plus a remainder, and each row is learned with that
remainder as extra noise. The result is the posterior only for an affine mean with a known
Normal noise.

The *tangent* is the network linearised in its weights, and the *remainder* is what that misses. The
remainder is measured on *members*, which are networks drawn from the filter's Gaussian.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from math import isfinite, sqrt
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError
from bayesbandits.inference.base import Drawn, Install, ModelEngine
from bayesbandits.inference.draws import CHAINS, Draw, ThetaDraws
from bayesbandits.inference.gaussian.core.root import RootGaussian
from bayesbandits.inference.gaussian.kalman.variances import Variances
from bayesbandits.inference.gaussian.kalman.weights import Weights
from bayesbandits.inference.gaussian.sites import match_site
from bayesbandits.model.closed_forms.network import Head, Names, NetworkForm, Quantities
from bayesbandits.model.program import Program

# The tangent holds only near the mean, so no row may move a network by more sds than this.
_LONGEST_STEP = 3
_NUDGE = 1e-5
_NO_WEIGHTS = (
    "the kalman engine draws a network's rewards and outcomes, and its weights are not the "
    'posterior. For the weights, use inference="nuts"'
)
_ROWS_AT_ONCE = 512


class _Belief(NamedTuple):
    weights: Weights
    variances: Variances


class KalmanEngine(ModelEngine):
    """A Kalman filter that learns each row once, through the model's tangent at that time.

    Rewards, outcomes and named quantities are drawn along the tangent, with a remainder. The
    weights are never shown: put through the network itself, they would be too wide.
    """

    name = "kalman"
    learned = ("_rng",)

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        self._form = form = program.derive(NetworkForm)
        variances = Variances.at_start(form.log_prior, form.is_affine)
        self._belief = _Belief(Weights.at_start(form), variances)

    def state(self) -> dict[str, Any]:
        (gaussian, *drawn), variances = self._belief
        return super().state() | {"z": list(gaussian), "drawn": drawn, "variances": list(variances)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        weights = Weights(RootGaussian(*state["z"]), *state["drawn"])
        self._belief = _Belief(weights, Variances(*state["variances"]))

    # Learning

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install:
        belief, columns = self._belief, as_columns(row)
        for outcome in outcomes:
            belief = self._step(belief, outcome, columns, 1.0)
        return partial(setattr, self, "_belief", belief)

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        for batch in batches:
            for row, weight in enumerate(batch.weights.tolist()):
                columns = batch.take(slice(row, row + 1)).columns
                new._belief = self._step(new._belief, batch.outcome, columns, weight)
        return new

    @np.errstate(all="ignore")
    def _step(self, belief: _Belief, outcome: str, columns: Columns, weight: float) -> _Belief:
        (weights, variances), head = belief, self._form.heads[outcome]
        tangent = weights.tangent(head.tangent, columns)
        projected = weights.gaussian.project(tangent.slopes)
        variance, remainder = projected.dot(projected), np.mean(tangent.remainders**2)
        if head.sd:
            grid = self._form.noises
            (sds,) = head.sd.batch(grid, columns, 1) if grid else head.sd.one((), columns, 1)
            error = columns[outcome][0] - tangent.value
            noises = np.where(sds > 0, sds * sds, np.nan).ravel()
        else:
            total = variances.on_tangent * variance
            total += variances.on_remainder * remainder / min(weight, 1)
            error, noises = _as_normal(head, columns, tangent.value, total, weight)
        variances, precision = variances.updated(error, noises, variance, remainder, weight)
        length = abs(precision * error) * sqrt(variance) / (1 + precision * variance)
        if length > _LONGEST_STEP and not self._form.is_affine:
            # Treat the row as noisier, by just enough.
            precision = _LONGEST_STEP / (abs(error) * sqrt(variance) - _LONGEST_STEP * variance)
        if isfinite(length):
            weights = weights.updated(tangent, projected, precision, precision * error)
        if not isfinite(length) or not np.isfinite(weights.gaussian.mean).all():
            raise self._program.impossible(outcome, {n: c[0] for n, c in columns.items()})
        return _Belief(weights, variances)

    # Drawing

    def draw(self) -> Theta:
        return [values[0] for values in self.draws(1, self._rng).theta]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        return self.draw_quantities((None,), scale)(columns, n)[0]

    def draw_quantities(self, names: Names, scale: float = 1.0) -> Drawn:
        normals, noises = scale * self._rng.standard_normal(self._width), self._noises(1, self._rng)
        if self._form.is_affine:
            theta = [values[0] for values in self._theta(normals[None], noises)]
            return partial(self._program.quantities(names).one, theta)
        return self._drawn(normals, [values[0] for values in noises], names)

    @property
    def _width(self) -> int:
        """The number of standard normals in a draw: one for each weight and each member."""
        return self._form.size + (0 if self._form.is_affine else self._form.members)

    def _drawn(self, normals: Array, noises: Theta, names: Names) -> Drawn:
        (weights, variances), parts = self._belief, self._form.quantities(names)
        normals, mix = normals[: self._form.size], normals[self._form.size :]
        mix = sqrt(variances.on_remainder / len(mix)) * mix
        step = sqrt(variances.on_tangent) * weights.gaussian.spread(normals) - mix @ weights.fits
        nudged = weights.members + _NUDGE * step

        def at(columns: Columns, n: int) -> list[Array]:
            # A finite difference avoids computing the slopes.
            here = parts.predictors.one([weights.members], columns, n)
            near = parts.predictors.one([nudged], columns, n)
            drawn = np.empty((len(here), n))
            for i, values in enumerate(here):
                mean = values.mean(0)
                drawn[i] = mean + (near[i] - values).mean(0) / _NUDGE + mix @ (values - mean)
            return parts.outer.one([drawn, *noises], columns, n)

        return at

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        if not self._form.is_affine:
            return _TangentDraws(self, size, rng)
        normals = rng.standard_normal((size, self._form.size))
        return ThetaDraws(self._program, self._theta(normals, self._noises(size, rng)))

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self.draws(CHAINS * length, rng)

    def _theta(self, normals: Array, noises: Theta) -> Theta:
        gaussian = self._belief.weights.gaussian
        return self._form.theta.batch([gaussian.mean + gaussian.spread(normals), *noises])

    def _noises(self, size: int, rng: np.random.Generator) -> Theta:
        if not self._form.noises:
            return []
        chances = softmax(self._belief.variances.log_noise)
        picks = rng.choice(len(chances), size, p=chances)
        return [values[picks] for values in self._form.noises]


class _TangentDraws(ThetaDraws):
    """Posterior draws of a network's predictions, generated lazily.

    Each draw is a long vector of standard normals, but a few rows depend on only a few directions
    of it. So the normals are drawn only along the directions that have been needed so far.
    """

    lacks_theta = _NO_WEIGHTS

    def __init__(self, engine: KalmanEngine, size: int, rng: np.random.Generator) -> None:
        self.program, self.weights = engine._program, np.full(size, 1 / size)
        self.attrs, self.stats = {"caveat": f"The weights are left out, as {_NO_WEIGHTS}."}, {}
        self._engine, self._rng, self._noises = copy(engine), rng, engine._noises(size, rng)
        # Orthonormal directions by column, and the draws along them. None stands for all of them.
        self._basis: Array | None = np.empty((engine._width, 0))
        self._normals = np.empty((size, 0))

    @property
    def theta(self) -> Theta:  # type: ignore[override]
        raise ModelError(f"{_NO_WEIGHTS}.")

    def _variables(self) -> dict[str, Array]:
        return self._engine._form.without_weights(self._noises)

    def _whole(self) -> Array:
        """Draw the normals along all remaining directions, and return the complete vectors."""
        if self._basis is not None:
            normals = self._rng.standard_normal((len(self.weights), len(self._basis)))
            normals += (self._normals - normals @ self._basis) @ self._basis.T
            self._basis, self._normals = None, normals
        return self._normals

    def _along(self, directions: Array) -> Array:
        if self._basis is None or self._basis.shape[1] + directions.shape[1] >= len(directions):
            return self._whole() @ directions
        unseen = directions - self._basis @ (self._basis.T @ directions)
        axes, lengths, _ = np.linalg.svd(unseen, full_matrices=False)
        new = axes[:, lengths > 1e-7 * abs(directions).max(initial=0)]
        more = self._rng.standard_normal((len(self.weights), new.shape[1]))
        self._basis, self._normals = np.hstack([self._basis, new]), np.hstack([self._normals, more])
        return self._normals @ (self._basis.T @ directions)

    def _predictors(self, parts: Quantities, columns: Columns, n: int, scale: float = 1.0) -> Array:
        """Return draws of the predictors, with shape (draws, predictors, rows)."""
        (weights, variances), size = self._engine._belief, len(self.weights)
        drawn = np.empty((size, len(parts.tangents), n))
        for start in range(0, n, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            some, count = {name: c[rows] for name, c in columns.items()}, len(range(n)[rows])
            means, slopes, remainders = weights.tangents(parts.tangents, some, count)
            slopes *= sqrt(variances.on_tangent)
            remainders *= sqrt(variances.on_remainder / len(weights.members))
            offsets = self._along(np.hstack([weights.gaussian.project(slopes), remainders]).T)
            drawn[..., rows] = (means + scale * offsets).reshape(size, -1, count)
        return drawn

    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        return self._evaluate(self._engine._form.quantities((name,)), columns, n, scale)[0]

    def log_likelihood(self, outcome: str, columns: Columns, n: int) -> Array:
        return self._evaluate(self._engine._form.part(outcome, "logp"), columns, n)[0]

    def parameters(self, outcome: str, columns: Columns, n: int) -> list[Array]:
        return self._evaluate(self._engine._form.part(outcome, "params"), columns, n)

    def _evaluate(
        self, parts: Quantities, columns: Columns, n: int, scale: float = 1.0
    ) -> list[Array]:
        drawn = self._predictors(parts, columns, n, scale)
        return parts.outer.batch([drawn, *self._noises], columns, n)

    def take(self, picks: Array) -> ThetaDraws:
        """Return some draws. They match the originals only along the directions already drawn."""
        new = copy(self)
        new.weights, new._normals = np.full(len(picks), 1 / len(picks)), self._normals[picks]
        new._noises = [values[picks] for values in self._noises]
        return new

    def __iter__(self) -> Iterator[Draw]:
        for normals, *noises in zip(self._whole(), *self._noises, strict=True):
            yield partial(self._engine._drawn, normals, noises)

    def replicate(self, batch: Batch, rng: np.random.Generator) -> Array:
        parts, n = self._engine._form.part(batch.outcome, "dist"), len(batch)
        draws = zip(self._predictors(parts, batch.columns, n), *self._noises, strict=True)
        return np.array([parts.outer.one(one, batch.columns, n, rng)[0] for one in draws])


def _as_normal(
    head: Head, columns: Columns, mean: float, variance: float, weight: float
) -> tuple[float, Array]:
    """Approximate a row that is not Normal by a Normal one, by moment matching.

    `mean` and `variance` are those of the row's predictor. Return the Normal row's forecast error
    and its noise variance.
    """
    if not np.isfinite(head.at(mean + np.array([[0], [-mean]]), columns)).any():
        return np.nan, np.full(1, np.nan)
    precision, shift, *_ = match_site(
        lambda values: weight * head.at(values[:, None], columns)[:, 0], mean, variance
    )
    pull = shift - precision * mean
    # A likelihood may have a slope and no curvature.
    precision = max(precision, 1e-6 / (variance or 1))
    return pull / precision, np.full(1, weight / precision)
