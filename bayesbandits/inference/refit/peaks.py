"""Looks for a posterior's modes, which engines that explore only one must know about."""

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.particles.target import Cloud, Posterior, Target
from bayesbandits.inference.refit.optimise import maximise
from bayesbandits.model.kernels.likelihood import finite
from bayesbandits.model.recentring import Recentring

_CLIMBS = 16
# A mode this much lower, in log density, holds about 2% of the mass.
_RIVAL_GAP = 4


class Peaks(Stateful):
    """Searches for the posterior's modes by optimising from several starts.

    Every search chooses its starts among the same prior draws, so the rows' order cannot matter.
    """

    learned = ("starts", "centre", "spread")

    def __init__(self, prior_points: Array) -> None:
        self.starts = prior_points
        low, self.centre, high = np.quantile(prior_points, [0.16, 0.5, 0.84], axis=1)
        self.spread = (high - low) / 2

    def find(self, target: "Posterior | Recentred") -> tuple[Array, Array]:
        """Return the local maximum reached from each start and its log density, highest first."""
        best = np.argsort(-target.evaluate(self.starts).base)[: _CLIMBS - 1]
        unit = self.spread[:, None]
        peaks, heights = maximise(
            lambda z: target.evaluate(unit * z).base,
            lambda z: unit * target.gradient(unit * z),
            np.column_stack([self.centre, self.starts[:, best]]) / unit,
            steps=200,
        )
        order = np.argsort(-heights)
        return unit * peaks[:, order], heights[order]

    def doubt(
        self, engine: str, target: "Posterior | Recentred", sds: Array, mean: Array | None = None
    ) -> str:
        """Return a warning if a high mode lies many `sds` from `mean`, or else an empty string.

        With no `mean`, distances are measured from the highest mode.
        """
        peaks, heights = self.find(target)
        distances = np.abs(peaks.T - (peaks[:, 0] if mean is None else mean)) / sds
        if ((distances.max(1) > 6) & (heights > heights[0] - _RIVAL_GAP)).any():
            return (
                f'{engine} explores one mode, but the posterior has another. Try inference="smc".'
            )
        return ""


class Recentred(Target):
    """A posterior in recentred coordinates, which are fitted to some draws from it.

    A centred hierarchy's density has a spike where the spread is 0. An optimiser would take that
    spike for a mode, though it holds no mass. These coordinates have no such spike.
    """

    def __init__(self, posterior: Posterior, recentring: Recentring, points: Array) -> None:
        self._posterior, self._recentring = posterior, recentring
        self._fit = recentring.fit(points, posterior.gradient(points))

    def forward(self, points: Array) -> Array:
        return self._recentring.forward(points, self._fit)

    @np.errstate(all="ignore")
    def evaluate(self, points: Array) -> Cloud:
        original, log_jacobian = self._recentring.backward(points, self._fit)
        cloud = self._posterior.evaluate(original)
        return Cloud(points, finite(cloud.base + log_jacobian), cloud.extra)

    def gradient(self, points: Array) -> Array:
        slopes = self._posterior.gradient(self._recentring.points(points, self._fit))
        return np.nan_to_num(
            self._recentring.gradient(points, slopes, self._fit), posinf=0, neginf=0
        )
