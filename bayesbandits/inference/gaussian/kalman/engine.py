"""The `kalman` engine: a Kalman filter on all the weights of a network.

A Normal outcome has a known noise or one learned scale, and any other is log-concave in one
predictor. A predictor is drawn as its tangent plus a remainder, and each row is learned with that
remainder as extra noise. The result is the posterior only for an affine mean with a known
Normal noise.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial
from math import isfinite, sqrt
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import Drawn, Install, ModelEngine
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.gaussian.core.root import RootGaussian
from bayesbandits.inference.gaussian.kalman.variances import Variances
from bayesbandits.inference.gaussian.kalman.weights import Weights
from bayesbandits.inference.gaussian.sites import match_site
from bayesbandits.model.closed_forms.network import Head, Names, NetworkForm
from bayesbandits.model.program import Program

# The tangent holds only near the mean, so no row may move a network by more sds than this.
_LONGEST_STEP = 3
_NUDGE = 1e-5
_CAVEAT = (
    "The kalman engine filters a linearised network. Its rewards are calibrated, but its weights "
    "are not the posterior: put through the network, they vary more than the rewards do."
)


class _Belief(NamedTuple):
    weights: Weights
    variances: Variances


class KalmanEngine(ModelEngine):
    """Each row is learned once, by the model's tangent at the time.

    Rewards and named quantities are drawn along the tangent, with a remainder. Drawn weights, put
    through the network itself, have the same mean but are too wide, as no row narrowed theirs.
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
        (weights, variances), rng = self._belief, self._rng
        normals = scale * rng.standard_normal(self._form.size)
        if self._form.is_affine:
            theta = [values[0] for values in self._theta(normals[None], self._noises(1, rng))]
            return partial(self._program.quantities(names).one, theta)
        parts, count = self._form.quantities(names), len(weights.members)
        mix = scale * sqrt(variances.on_remainder / count) * rng.standard_normal(count)
        step = sqrt(variances.on_tangent) * weights.gaussian.spread(normals) - mix @ weights.fits
        nudged = weights.members + _NUDGE * step
        noises = [values[0] for values in self._noises(1, rng)]

        def at(columns: Columns, n: int) -> list[Array]:
            # A difference spares the slopes.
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
    """Each draw is a long vector of standard normals, of which a few rows read few directions.

    So normals are drawn only along the directions that have been asked about.
    """

    def __init__(self, engine: KalmanEngine, size: int, rng: np.random.Generator) -> None:
        self.program, self.weights = engine._program, np.full(size, 1 / size)
        self.attrs, self.stats = {"caveat": _CAVEAT}, {}
        self._engine, self._rng, self._noises = copy(engine), rng, engine._noises(size, rng)
        width = engine._form.size + len(engine._belief.weights.members)
        # Orthonormal directions by column, and the draws along them. None stands for all of them.
        self._basis: Array | None = np.empty((width, 0))
        self._normals = np.empty((size, 0))

    def _along(self, directions: Array) -> Array:
        if self._basis is None:
            return self._normals @ directions
        unseen = directions - self._basis @ (self._basis.T @ directions)
        axes, lengths, _ = np.linalg.svd(unseen, full_matrices=False)
        new = axes[:, lengths > 1e-7 * abs(directions).max(initial=0)]
        more = self._rng.standard_normal((len(self.weights), new.shape[1]))
        self._basis, self._normals = np.hstack([self._basis, new]), np.hstack([self._normals, more])
        return self._normals @ (self._basis.T @ directions)

    @cached_property
    def theta(self) -> Theta:  # type: ignore[override]
        assert self._basis is not None
        normals = self._rng.standard_normal((len(self.weights), len(self._basis)))
        normals += (self._normals - normals @ self._basis) @ self._basis.T
        self._basis, self._normals = None, normals
        return self._engine._theta(normals[:, : self._engine._form.size], self._noises)

    def values(
        self, columns: Columns, n: int, name: str | None = None, scale: float = 1.0
    ) -> Array:
        weights, variances = self._engine._belief
        parts = self._engine._form.quantities((name,))
        means, slopes, remainders = weights.tangents(parts.tangents, columns, n)
        slopes *= sqrt(variances.on_tangent)
        remainders *= sqrt(variances.on_remainder / len(weights.members))
        drawn = means + scale * self._along(
            np.hstack([weights.gaussian.project(slopes), remainders]).T
        )
        drawn = drawn.reshape(len(drawn), len(parts.tangents), n)
        return parts.outer.batch([drawn, *self._noises], columns, n)[0]


def _as_normal(
    head: Head, columns: Columns, mean: float, variance: float, weight: float
) -> tuple[float, Array]:
    """Return the error and noise variance of a Normal row that would teach what this row does."""
    if not np.isfinite(head.at(mean + np.array([[0], [-mean]]), columns)).any():
        return np.nan, np.full(1, np.nan)
    precision, shift, *_ = match_site(
        lambda values: weight * head.at(values[:, None], columns)[:, 0], mean, variance
    )
    pull = shift - precision * mean
    # A likelihood may have a slope and no curvature.
    precision = max(precision, 1e-6 / (variance or 1))
    return pull / precision, np.full(1, weight / precision)
