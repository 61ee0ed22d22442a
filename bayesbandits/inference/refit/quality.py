"""The figures that the `laplace` and `advi` engines report about their Gaussian."""

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.inference.weights import effective_size, relative
from bayesbandits.threads import globals_lock


def quality(log_ratios: Array) -> dict[str, float]:
    """Return the Pareto k and ESS per draw, given log(posterior / approximation) at each draw."""
    log_ratios = (log_ratios - log_ratios.max()).clip(-700)
    efficiency, k = effective_size(relative(log_ratios)[None]) / len(log_ratios), 0.0
    if log_ratios.min() < -1e-3:  # otherwise the tail would be rounding noise
        with globals_lock:
            from arviz_stats.base import array_stats  # takes a second to import

        with np.errstate(all="ignore"):
            # psislw negates its argument, as it expects log likelihoods.
            k = float(np.nan_to_num(array_stats.psislw(-log_ratios)[1], nan=np.inf))
    return {"pareto_k": k, "importance_efficiency": efficiency}
