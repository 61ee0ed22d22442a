"""The variance that scales both the weights' prior and the noise, in a conjugate linear model."""

from typing import Any, NamedTuple, Self

import numpy as np

# A vague InverseGamma(0.001, 0.001) prior would otherwise draw an infinite variance.
_SMALLEST_GAMMA = 1e-200


class Variance(NamedTuple):
    """The variance's inverse-gamma posterior. With no prior, the variance is known to be 1."""

    prior: tuple[float, float] | None  # the shape and the scale
    rows: float
    misfit: Any  # the sum of squares that the weights leave, or an array of such sums

    def _posterior(self) -> tuple[float, Any]:
        assert self.prior is not None
        return self.prior[0] + self.rows / 2, self.prior[1] + self.misfit / 2

    def draw(self, size: int | None, rng: np.random.Generator) -> Any:
        if self.prior is None:
            return np.ones(() if size is None else size)[()]
        shape, scale = self._posterior()
        return scale / (rng.standard_gamma(shape, size) + _SMALLEST_GAMMA)

    def centre(self) -> np.float64:
        shape, scale = self._posterior() if self.prior else (1, 1)
        return np.float64(scale / shape)

    @property
    def freedom(self) -> float:
        return 2 * self._posterior()[0] if self.prior else np.inf

    def after(self, rows: float, misfit: Any) -> tuple[Self, Any]:
        """Return the posterior after `rows` more rows, which add `misfit` to the sum of squares.

        Also return the terms of their log evidence that depend on the sum of squares.
        """
        new = type(self)(self.prior, self.rows + rows, self.misfit + misfit)
        if self.prior is None:
            return new, -misfit / 2
        (shape, scale), (new_shape, new_scale) = self._posterior(), new._posterior()
        return new, shape * np.log(scale) - new_shape * np.log(new_scale)
