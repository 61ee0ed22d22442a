"""The `kalman` engine: a Kalman filter on all the weights of a network.

A Normal outcome has a known noise or one learned scale, and any other is log-concave in one
predictor. A predictor is drawn as its tangent plus a remainder, and each row is learned with that
remainder as extra noise. The result is the posterior only for an affine mean with a known
Normal noise.
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import isfinite, sqrt
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import (
    CHAINS,
    SUMMARY_DRAWS,
    Export,
    Install,
    ModelEngine,
    export_of,
)
from bayesbandits.inference.kalman.root import RootGaussian
from bayesbandits.inference.kalman.variances import Variances
from bayesbandits.inference.kalman.weights import Weights
from bayesbandits.inference.refit.glm_fit import match_site
from bayesbandits.model.closed_forms.network import Head, Names, NetworkForm
from bayesbandits.model.program import Program

# The tangent holds only near the mean, so no row may move a network by more sds than this.
_LONGEST_STEP = 3
_NUDGE = 1e-5
_DRAWS = 2000


class _Belief(NamedTuple):
    weights: Weights
    variances: Variances


class KalmanEngine(ModelEngine):
    """Each row is learned once, by the model's tangent at the time.

    `draw_function` and `draw_quantities` give one law. Weights from `draw_theta`, put through the
    network itself, have that law's mean but are too wide: no row has narrowed their remainder.
    """

    name = "kalman"
    exact = False
    caveat = (
        "The kalman engine filters a linearised model, so what it holds is not the posterior. "
        "Its intervals and chances are rough guides."
    )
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

    def draw_theta(self, normals: Array, rng: np.random.Generator) -> Theta:
        """Return a value of θ for each row of standard normals."""
        gaussian = self._belief.weights.gaussian
        points = gaussian.mean + gaussian.spread(normals)
        return self._form.theta.batch([points, *self._noises(len(normals), rng)])

    def draw_function(
        self, names: Names, scale: float = 1.0
    ) -> Callable[[Columns, int], list[Array]]:
        """Draw once, for a decision. Return the named quantities as a function of any rows."""
        (weights, variances), rng = self._belief, self._rng
        normals = scale * rng.standard_normal(self._form.size)
        if self._form.is_affine:
            theta = [values[0] for values in self.draw_theta(normals[None], rng)]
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

    def draw_quantities(
        self,
        names: Names,
        columns: Columns,
        n: int,
        size: int,
        rng: np.random.Generator,
        scale: float = 1.0,
        normals: Array | None = None,
    ) -> list[Array]:
        """Return joint draws of the named quantities, each by draw and row.

        Given the `normals` of some draws of θ, these draws are paired with those.
        """
        weights, variances = self._belief
        if self._form.is_affine:
            if normals is None:
                normals = rng.standard_normal((size, self._form.size))
            theta = self.draw_theta(scale * normals, rng)
            return [self._program.rewards(theta, columns, n, name) for name in names]
        parts, count = self._form.quantities(names), len(weights.members)
        values, slopes, remainders = weights.tangents(parts.tangents, columns, n)
        slopes *= sqrt(variances.on_tangent)
        remainders *= sqrt(variances.on_remainder / count)
        root = np.hstack([weights.gaussian.project(slopes), remainders]).T
        if normals is None:
            # A root of the rows' own covariance needs far fewer normals than there are weights.
            root = np.linalg.qr(root, "r")
            normals = rng.standard_normal((size, len(root)))
        else:
            normals = np.hstack([normals, rng.standard_normal((size, count))])
        drawn = (values + scale * normals @ root).reshape(size, len(parts.tangents), n)
        return parts.outer.batch([drawn, *self._noises(size, rng)], columns, n)

    def _noises(self, size: int, rng: np.random.Generator) -> Theta:
        if not self._form.noises:
            return []
        chances = softmax(self._belief.variances.log_noise)
        picks = rng.choice(len(chances), size, p=chances)
        return [values[picks] for values in self._form.noises]

    # The base class's names for those three

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        return self.draw_theta(rng.standard_normal((chains * draws, self._form.size)), rng)

    def draw(self) -> Theta:
        return [values[0] for values in self.sample(1, 1, self._rng)]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        return self.draw_function((None,), scale)(columns, n)[0]

    def reward_ensemble(
        self,
        columns: Columns,
        n: int,
        rng: np.random.Generator,
        scale: float = 1.0,
        size: int | None = None,
    ) -> tuple[Array, Array]:
        (rewards,) = self.draw_quantities((None,), columns, n, size or _DRAWS, rng, scale)
        return rewards, np.ones(len(rewards))

    def reward_sample(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator, kept: dict[str, Any]
    ) -> tuple[Array, Array]:
        return self.reward_ensemble(columns, n, rng, size=size)

    def reward_posterior(
        self, columns: Columns, n: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return self.reward_ensemble(columns, n, rng, size=SUMMARY_DRAWS)

    def chances_within(
        self, name: str, lower: float, upper: float, seed: Any, looking: bool = False
    ) -> Callable[[Columns, int], Array]:
        def chances(columns: Columns, n: int) -> Array:
            rng = np.random.default_rng(seed)
            (values,) = self.draw_quantities((name,), columns, n, SUMMARY_DRAWS, rng)
            return np.mean((values >= lower) & (values <= upper), 0)

        return chances

    def export(
        self, draws: int, columns: Columns | None, n: int, rng: np.random.Generator
    ) -> Export:
        size = CHAINS * draws
        normals = rng.standard_normal((size, self._form.size))
        export = export_of(self._program, self.draw_theta(normals, rng), None, n, {})
        if columns is not None:
            (export.rewards,) = self.draw_quantities((None,), columns, n, size, rng, 1.0, normals)
        export.attrs["caveat"] = self.caveat
        return export


def _as_normal(
    head: Head, columns: Columns, mean: float, variance: float, weight: float
) -> tuple[float, Array]:
    """Return the error and noise variance of a Normal row that would teach what this row does."""
    if not np.isfinite(head.at(mean + np.array([[0], [-mean]]), columns)).any():
        return np.nan, np.full(1, np.nan)
    precision, shift, _ = match_site(
        lambda values: weight * head.at(values[:, None], columns)[:, 0], mean, variance
    )
    pull = shift - precision * mean
    # A likelihood may have a slope and no curvature.
    precision = max(precision, 1e-6 / (variance or 1))
    return pull / precision, np.full(1, weight / precision)
