"""A wide density to draw from, in place of a prior that is hard to draw from."""

import numpy as np
from scipy import special

from bayesbandits.data.types import Array
from bayesbandits.model.kernels.space import ParameterSpace

# How much wider than the prior to search for θ that can explain a row.
WIDER = 4.0


class Reference:
    """An independent Student-t for each coordinate, fitted to the quantiles of some points."""

    _DEGREES = 3

    def __init__(self, space: ParameterSpace, pilot: Array, widen: float = 1.0) -> None:
        self._discrete = space.discrete
        self._lower, self._upper = space.bounds
        self._centre, self._scale = np.zeros(space.size), np.ones(space.size)
        for coordinate, column in enumerate(pilot):
            values = column[np.isfinite(column)]
            if values.size:
                low, self._centre[coordinate], high = np.quantile(values, [0.16, 0.5, 0.84])
                self._scale[coordinate] = widen * ((high - low) / 2 or 1.0)

    def _cdf(self, points: Array) -> Array:
        return special.stdtr(self._DEGREES, (points - self._centre) / self._scale)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        levels = rng.uniform(
            self._cdf(self._lower - 0.5), self._cdf(self._upper + 0.5), (size, len(self._centre))
        )
        points = self._centre + self._scale * special.stdtrit(self._DEGREES, levels)
        return np.where(self._discrete, np.round(points), points).clip(self._lower, self._upper).T

    def gradient(self, points: Array) -> Array:
        scaled = (points.T - self._centre) / self._scale
        return (-(self._DEGREES + 1) * scaled / (self._DEGREES + scaled**2) / self._scale).T

    def logp(self, points: Array) -> Array:
        points = points.T
        squares = ((points - self._centre) / self._scale) ** 2
        logp = -(self._DEGREES + 1) / 2 * np.log1p(squares / self._DEGREES)
        if self._discrete.any():
            mass = self._cdf(points + 0.5) - self._cdf(points - 0.5)
            logp = np.where(self._discrete, np.log(np.maximum(mass, 1e-300)), logp)
        return logp.sum(1)
