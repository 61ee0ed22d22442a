"""Thompson sampling from point estimates of a PyMC model.

Each replicate maximises a randomly weighted likelihood, pulled toward its own draw from the prior.
That pull, and an imagined outcome for the rarest rows, keep an unlucky arm from being starved.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import ModelError
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.particles.mixing import is_differentiable
from bayesbandits.inference.particles.prior import is_vast
from bayesbandits.inference.particles.tempering import prior_points
from bayesbandits.inference.refit.base import RefitEngine
from bayesbandits.inference.refit.optimise import maximise
from bayesbandits.inference.settings import Bootstrap
from bayesbandits.model.for_policies import outcome_samplers
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE, finite, is_possible
from bayesbandits.model.program import Program
from bayesbandits.model.recentring import Recentring

_MOST_WEIGHTS = 2**23
_RARE_ROWS, _RARE_WEIGHT, _VERSIONS = 16, 10, 16


class BootstrapEngine(RefitEngine):
    name = "bootstrap"
    learned: ClassVar[tuple[str, ...]] = (*RefitEngine.learned, "_spread", "_points")

    def __init__(self, program: Program, rng: np.random.Generator, settings: Bootstrap) -> None:
        self._replicates = settings.count(default=256)
        self._program = program
        points = prior_points(program, 512, rng)
        if is_vast(points):
            name = str(program.space.names[np.ptp(points, axis=1).argmax()])
            raise ModelError(
                f"the prior of {name!r} is too vague to anchor a point estimate. Narrow the priors "
                'that set its scale, or use Thompson sampling with inference="smc".'
            )
        low, high = np.quantile(_free(program, points), [0.16, 0.84], 1)
        self._spread = np.where(high > low, (high - low) / 2, 0.5)[:, None]
        self._points = points
        super().__init__(program, rng, settings)

    def _fit_rows(self, batches: Sequence[Batch]) -> tuple[Theta, None]:
        self._points = self._replicate(batches, self._replicates, self._rng)
        return self._program.space.theta(self._points), None

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        batches, size = self.evidence.batches(), CHAINS * length
        step = max(16, _MOST_WEIGHTS // (1 + sum(map(len, batches))))
        counts = [min(step, size - start) for start in range(0, size, step)]
        points = np.hstack([self._replicate(batches, count, rng) for count in counts])
        return ThetaDraws(self._program, self._program.space.theta(points))

    def _replicate(self, batches: Sequence[Batch], size: int, rng: np.random.Generator) -> Array:
        anchors = prior_points(self._program, size, rng)
        if not batches:
            return anchors
        # A row that stands for w repeats takes the sum of w exponential weights.
        weights = [rng.standard_gamma(np.tile(batch.weights, (size, 1))) for batch in batches]
        replicates = Replicates(self._program, batches, weights, anchors, self._spread)
        points, values = replicates.fit(rng.choice(self._points, size, axis=1), rng)
        imagined = self._imagined(batches, points, rng)
        if imagined:
            rows, more = zip(*imagined, strict=True)
            replicates = Replicates(
                self._program, [*batches, *rows], [*weights, *more], anchors, self._spread
            )
            points, values = replicates.fit(points, rng)
        return points[:, np.resize(np.flatnonzero(is_possible(values)), size)]

    def _imagined(
        self, batches: Sequence[Batch], points: Array, rng: np.random.Generator
    ) -> list[tuple[Batch, Array]]:
        """Simulate one more outcome for the rarest rows, which reweighting alone cannot vary.

        Return pairs of a batch and its weights, which have shape (replicates, rows).
        """
        program, size, imagined = self._program, points.shape[1], []
        theta = [values[0] for values in program.space.theta(points[:, :1])]
        for batch in batches:
            rarest = np.lexsort([rng.random(len(batch)), batch.weights])[:_RARE_ROWS]
            rarest = rarest[batch.weights[rarest] < _RARE_WEIGHT]
            if not rarest.size:
                continue
            rows = batch.take(rarest.repeat(_VERSIONS))
            sampler = program.derive(outcome_samplers)[batch.outcome]
            try:
                (rows.columns[batch.outcome],) = sampler.one(theta, rows.columns, len(rows), rng)
            except (NotImplementedError, ValueError):
                continue  # the likelihood has only a logp
            # Each replicate takes one version of each row.
            taken = rng.integers(_VERSIONS, size=(size, len(rarest), 1)) == np.arange(_VERSIONS)
            weights = taken * rng.standard_exponential((size, len(rarest), 1))
            imagined.append((rows, weights.reshape(size, -1)))
        return imagined


def _free(program: Program, points: Array) -> Array:
    """Return the points in non-centred coordinates.

    Pulling each of those toward a prior draw, independently, keeps a hierarchy's partial pooling.
    """
    recentring = program.derive(Recentring)
    return recentring.forward(points, recentring.no_data) if recentring.moved else points


class Replicates:
    """The objective that each replicate maximises.

    A replicate's *anchor* is its own draw from the prior. The objective is a function of the
    *offsets* from that anchor, in prior sds.
    """

    def __init__(
        self,
        program: Program,
        batches: Sequence[Batch],
        weights: Sequence[Array],
        anchors: Array,
        spread: Array,
        pull: float = 1.0,
    ) -> None:
        self._program, self._spread = program, spread
        self._recentring = program.derive(Recentring)
        self._anchors = _free(program, anchors)
        self._rows, self._pull = list(zip(batches, weights, strict=True)), pull

    def _position(self, offsets: Array) -> Array:
        space, position = self._program.space, self._anchors + self._spread * offsets
        if space.discrete.any():
            lower, upper = (bound[space.discrete, None] for bound in space.bounds)
            position[space.discrete] = position[space.discrete].round().clip(lower, upper)
        return position

    def _points(self, offsets: Array) -> Array:
        chart, position = self._recentring, self._position(offsets)
        return chart.points(position, chart.no_data) if chart.moved else position

    def _value(self, offsets: Array) -> Array:
        theta, log_prior, potential = self._program.space.unpack(self._points(offsets))
        value = np.where(np.isfinite(log_prior + potential), 0.0, IMPOSSIBLE * 1e10)
        for batch, weights in self._rows:
            blocks = self._program.likelihoods[batch.outcome].blocks(theta, batch)
            value += np.vecdot(finite(np.hstack([logp for logp, _ in blocks])), weights)
        return value - self._pull * (offsets**2).sum(0) / 2

    def _gradient(self, offsets: Array) -> Array:
        space, points = self._program.space, self._points(offsets)
        theta = space.theta(points)
        slopes = [np.zeros(values.shape) for values in theta]
        for batch, weights in self._rows:
            self._program.likelihoods[batch.outcome].add_gradient(slopes, theta, batch, weights)
        gradient = space.gradient(points, slopes, prior=0, potential=0)
        chart = self._recentring
        if chart.moved:
            position = self._position(offsets)
            gradient = chart.gradient(position, gradient, chart.no_data, jacobian=0)
        gradient = np.nan_to_num(gradient * self._spread, posinf=0, neginf=0) - self._pull * offsets
        return gradient * ~space.discrete[:, None]

    @np.errstate(all="ignore")
    def fit(self, starts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        program = self._program
        offsets = (_free(program, starts) - self._anchors) / self._spread
        offsets = np.where(self._value(offsets) > self._value(0 * offsets), offsets, 0.0)
        smooth = program.derive(is_differentiable)
        for _ in range(3 if program.space.discrete.any() else 1):
            if smooth:
                offsets, values = maximise(self._value, self._gradient, offsets, 200, 1e-3)
            if not smooth or program.space.discrete.any() or not is_possible(values).all():
                offsets, values = self._search(offsets, rng)
        if not is_possible(values).any():
            raise ValueError(
                'bootstrap found no value of θ that can explain the data. Try inference="smc".'
            )
        return self._points(offsets), values

    def _search(self, offsets: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Improve the offsets by random search, with no gradient. Return them and their values."""
        values, (count, size) = self._value(offsets), offsets.shape
        for _ in range(40 + 20 * count):
            chosen = rng.integers(count, size=size) == np.arange(count)[:, None]
            trial = offsets + chosen * rng.standard_normal(size) * 10 ** rng.uniform(-2, 1, size)
            heights = self._value(trial)
            offsets, values = np.where(heights > values, trial, offsets), np.fmax(heights, values)
        return offsets, values
