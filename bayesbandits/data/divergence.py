"""Kullback-Leibler divergences between reward distributions, as functions of their means."""

from typing import Any

import numpy as np
from scipy.special import kl_div, rel_entr

from bayesbandits.data.types import Array
from bayesbandits.errors import listing

FAMILIES = {"bernoulli": (0, 1), "gaussian": (-np.inf, np.inf), "poisson": (0, np.inf)}


def require_family(family: Any) -> None:
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(f"family must be one of {listing(FAMILIES)}, not {family!r}")


def kl(p: Any, q: Any, family: str, sigma: float) -> Array:
    if family == "gaussian":
        return np.square(p - q) / (2 * sigma**2)
    return kl_div(p, q) if family == "poisson" else rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def kl_bound(means: Array, level: Array, family: str, sigma: Any, direction: int) -> Array:
    """Return the farthest q, above or below each mean, with kl(mean, q) <= level."""
    if family == "gaussian":
        return means + direction * sigma * np.sqrt(2 * level)
    reach = np.sqrt(level / 2) if family == "bernoulli" else 2 * level + np.sqrt(2 * level * means)
    inside = means = means.clip(*FAMILIES[family])
    step = (means + direction * reach).clip(*FAMILIES[family]) - means
    for _ in range(24):
        step = step / 2
        inside = inside + step * (kl(means, inside + step, family, sigma) <= level)
    return inside
