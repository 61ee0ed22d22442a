"""Looks for a posterior's modes, which engines that explore only one must know about."""

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.refit.optimise import maximise

_CLIMBS = 16
# A mode this much lower, in log density, holds about 2% of the mass.
_RIVAL_GAP = 4


class Peaks(Stateful):
    """Searches for the posterior's modes by optimising from several starts.

    Every search chooses its starts among the same prior draws, so the rows' order cannot matter.
    """

    learned = ("_starts", "centre", "spread")

    def __init__(self, prior_points: Array) -> None:
        self._starts = prior_points
        low, self.centre, high = np.quantile(prior_points, [0.16, 0.5, 0.84], axis=1)
        self.spread = (high - low) / 2

    def find(self, target: Posterior) -> tuple[Array, Array]:
        """Return the local maximum reached from each start and its log density, highest first."""
        best = np.argsort(-target.evaluate(self._starts).base)[: _CLIMBS - 1]
        unit = self.spread[:, None]
        peaks, heights = maximise(
            lambda z: target.evaluate(unit * z).base,
            lambda z: unit * target.gradient(unit * z),
            np.column_stack([self.centre, self._starts[:, best]]) / unit,
            steps=200,
        )
        order = np.argsort(-heights)
        return unit * peaks[:, order], heights[order]

    def doubt(self, engine: str, target: Posterior, sds: Array, mean: Array | None = None) -> str:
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
