"""How far a Gaussian approximation is from the posterior, judged by importance weights."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import warn
from bayesbandits.inference.weights import effective_share, relative

CHECK_DRAWS = 2000
# Past this, the weights' tail is too heavy to trust (Vehtari et al., 2024).
_HIGHEST_K = 0.7
# But k is only the tail's shape. Weights this even leave nothing to correct, whatever it is.
_EVEN = 0.8
_LARGEST_SHIFT = 0.15


@dataclass(frozen=True)
class Quality:
    pareto_k: float = 0.0
    efficiency: float = 1.0  # the weights' effective size, as a share of the draws
    trouble: str = ""

    @classmethod
    def of(cls, log_ratios: Array, draws: Array) -> Self:
        """Judge draws, by coordinate and draw, from log(posterior / approximation) at each."""
        log_ratios = (log_ratios - log_ratios.max()).clip(-700)
        if log_ratios.min() > -1e-3:
            return cls()  # exact, and the tail would be rounding noise
        from arviz_stats.base import array_stats  # takes a second to import

        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            # psislw negates its argument, as it expects log likelihoods.
            k = float(np.nan_to_num(array_stats.psislw(-log_ratios)[1], nan=np.inf))
        weights = relative(log_ratios)
        share = effective_share(weights[None])
        if k > _HIGHEST_K and share < _EVEN:
            return cls(k, share, f"Pareto k is above {_HIGHEST_K}")
        scaled = (draws - draws.mean(1, keepdims=True)) / draws.std(1, keepdims=True)
        means, squares = np.average([scaled, scaled**2], 2, weights)
        shifts = np.maximum(np.abs(means), np.abs(np.sqrt((squares - means**2).clip(0)) - 1))
        noise = 3.5 * np.sqrt((1 / share - 1) / len(weights))
        return cls(
            k, share, "reweighting changes it" if shifts.max() > _LARGEST_SHIFT + noise else ""
        )

    def attrs(self) -> dict[str, float]:
        return {"pareto_k": self.pareto_k, "importance_efficiency": self.efficiency}

    def warn_if_poor(self, engine: str, instead: str, note: str = "") -> None:
        if self.trouble:
            warn(
                f"the posterior is too far from Gaussian for {engine} to vouch for it: "
                f'{self.trouble}.{note} Try inference="{instead}".'
            )
