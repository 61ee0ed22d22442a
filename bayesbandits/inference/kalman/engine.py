"""The `kalman` engine: an extended Kalman filter on all the weights of a network.

A Normal outcome has a known noise or one learned scale, and any other is log-concave in one
predictor. Rewards are drawn along the tangent. No row moves the weights by more than three sds. The
result is the posterior only for an affine mean with known Normal noise.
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
from bayesbandits.inference.base import Install, ModelEngine
from bayesbandits.inference.gaussian.sites import match_site
from bayesbandits.inference.kalman.root import RootGaussian
from bayesbandits.model.closed_forms.network import NetworkForm
from bayesbandits.model.program import Program

# A network has far more directions than rows to pin them, and full-width draws explore too much.
_NETWORK_WIDTH = 0.5
# The tangent holds only near the mean, so no row may move a network by more sds than this.
_LONGEST_STEP = 3
_DRAWS = 2000


class _Belief(NamedTuple):
    z: RootGaussian
    log_noise: Array  # the weight of each value of a learned noise


class KalmanEngine(ModelEngine):
    """Each row is learned once, by the model's tangent at the mean of the time."""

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
        self._width = 1.0 if form.is_affine else _NETWORK_WIDTH
        # Single precision halves the time, and its rounding is nothing beside a tangent's error.
        z = RootGaussian.standard(form.start(), np.float64 if form.is_affine else np.float32)
        self._belief = _Belief(z, form.log_prior)

    def state(self) -> dict[str, Any]:
        return super().state() | {"z": list(self._belief.z), "noise": self._belief.log_noise}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._belief = _Belief(RootGaussian(*state["z"]), state["noise"])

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
        (z, log_noise), head = belief, self._form.heads[outcome]
        predictor, slopes = head.tangent.row([z.mean], columns, 1)
        projected = z.project(slopes)
        mean, variance = predictor.item(), projected.dot(projected)
        if head.sd:
            error = columns[outcome][0] - mean
            noises = self._form.noises
            (sds,) = head.sd.batch(noises, columns, 1) if noises else head.sd.one((), columns, 1)
            precision, log_noise = _weigh_noise(log_noise, sds.ravel(), error, variance, weight)
            pull = precision * error
        elif np.isfinite(head.at(mean + np.array([[0], [-mean]]), columns)).any():
            precision, shift, *_ = match_site(
                lambda values: weight * head.at(values[:, None], columns)[:, 0], mean, variance
            )
            pull = shift - precision * mean
        else:
            precision = pull = np.nan
        length = abs(pull) * sqrt(variance) / (1 + precision * variance)
        if length > _LONGEST_STEP and not self._form.is_affine:
            # Treat the row as noisier, by just enough.
            share = _LONGEST_STEP / (
                abs(pull) * sqrt(variance) - _LONGEST_STEP * precision * variance
            )
            precision, pull = share * precision, share * pull
        if (
            not isfinite(length)
            or not np.isfinite((z := z.updated(projected, precision, pull)).mean).all()
        ):
            raise self._program.impossible(outcome, {n: c[0] for n, c in columns.items()})
        return _Belief(z, log_noise)

    # Drawing

    def _steps(self, size: int, rng: np.random.Generator) -> Array:
        z = self._belief.z
        return z.spread(rng.standard_normal((size, len(z.mean)), z.matrix.dtype))

    def _theta(self, steps: Array, rng: np.random.Generator) -> Theta:
        z, log_noise = self._belief
        picks = rng.choice(len(log_noise), len(steps), p=softmax(log_noise))
        noises = [values[picks] for values in self._form.noises]
        return self._form.theta.batch([z.mean + steps, *noises])

    def draws(self, size, rng): ...
    def chains(self, size, rng): ...
    def draw(self) -> Theta:
        return [
            values[0] for values in self._theta(self._width * self._steps(1, self._rng), self._rng)
        ]

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        for count in self._chunks(size):
            yield self._theta(self._width * self._steps(count, rng), rng), np.ones(count)

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        return self._theta(self._steps(chains * draws, rng), rng)

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        step = scale * self._width * self._steps(1, self._rng)[0]
        return self._form.rewards(self._belief.z.mean, step, columns, n)

    def reward_ensemble(
        self,
        columns: Columns,
        n: int,
        rng: np.random.Generator,
        scale: float = 1.0,
        size: int | None = None,
    ) -> tuple[Array, Array]:
        z, size = self._belief.z, size or _DRAWS
        values, slopes = self._form.linearise(z.mean, columns, n)
        # A root of the rows' own covariance needs far fewer normals than there are weights.
        root = scale * self._width * np.linalg.qr(z.project(slopes).T, "r")
        drawn = values + rng.standard_normal((size, len(root))) @ root
        return self._form.outer.batch([drawn], columns, n)[0], np.ones(size)

    def reward_sample(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator, kept: dict[str, Any]
    ) -> tuple[Array, Array]:
        return self.reward_ensemble(columns, n, rng, size=size)


def _weigh_noise(
    log_weights: Array, sds: Array, error: float, variance: float, weight: float
) -> tuple[float, Array]:
    """Return a Normal row's precision, and the noises' weights after its forecast's error."""
    noises = np.where(sds > 0, sds * sds, np.nan)
    if len(log_weights) == 1:
        return weight / noises[0], log_weights
    totals = noises + weight * variance
    logs = (1 - weight) * np.log(noises) - np.log(totals) - weight * error * error / totals
    log_weights = log_weights + np.where(np.isfinite(logs), logs / 2, -np.inf)
    log_weights -= log_weights.max()
    # Each noise would move the weights in proportion to 1 / total. This one moves them by the mean.
    shares = np.nan_to_num(np.exp(log_weights) / totals)
    return weight * shares.sum() / shares.dot(np.nan_to_num(noises)), log_weights
