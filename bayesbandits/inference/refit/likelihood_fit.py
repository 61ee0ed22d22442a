"""The maximum-likelihood fit, for greedy policies."""

from collections.abc import Sequence

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.particles.tempering import prior_points
from bayesbandits.inference.refit.bootstrap import BootstrapEngine, Replicates
from bayesbandits.inference.settings import Bootstrap
from bayesbandits.model.program import Program

_STARTS = 8
# A penalty this many prior sds wide affects only the parameters that the rows leave undetermined,
# or would send to infinity.
_LOOSE = 30.0


class LikelihoodFit(BootstrapEngine):
    learned = (*BootstrapEngine.learned, "_starts")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        self._starts = prior_points(program, 256, rng)
        super().__init__(program, rng, Bootstrap(refit_growth=0.05))

    def _fit_rows(self, batches: Sequence[Batch]) -> tuple[Theta, None]:
        middle = np.quantile(self._starts, 0.5, axis=1, method="lower", keepdims=True)
        self._points = self._best(batches, middle) if batches else middle
        return self._program.space.theta(self._points), None

    def _best(self, batches: Sequence[Batch], middle: Array) -> Array:
        starts = np.hstack([self._points, self._rng.choice(self._starts, _STARTS - 1, axis=1)])
        weights = [np.tile(batch.weights, (_STARTS, 1)) for batch in batches]
        anchors = middle.repeat(_STARTS, 1)
        fits = Replicates(self._program, batches, weights, anchors, self._spread, _LOOSE**-2)
        points, values = fits.fit(starts, self._rng)
        return points[:, [values.argmax()]]
