"""The exact posterior of rewards that are affine in Gaussian weights."""

from dataclasses import dataclass, replace
from math import inf, sqrt
from typing import Any, Self

from scipy.special import stdtr, stdtrit

from bayesbandits.data.types import Array


@dataclass(frozen=True)
class StudentMarginals:
    """Student-t marginals. If the variance is known, `freedom` is infinite and they are Normal."""

    centres: Array
    scales: Array
    freedom: float

    def moments(self) -> tuple[Array, Array]:
        excess = 2 / (self.freedom - 2) if self.freedom > 2 else inf
        return self.centres, self.scales * sqrt(1 + excess)

    def quantile(self, level: float) -> Array:
        return self.centres + stdtrit(self.freedom, level) * self.scales

    def cdf(self, value: float) -> Array:
        return stdtr(self.freedom, (value - self.centres) / self.scales)

    def independent(self) -> None:
        return None

    def rescaled(self, factor: float, offsets: Any) -> Self:
        return replace(self, centres=self.centres * factor + offsets, scales=self.scales * factor)
