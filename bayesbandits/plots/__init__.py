"""Matplotlib plots. Each takes `ax=`, and returns the axes."""

from bayesbandits.plots.lift import lift
from bayesbandits.plots.over_time import allocation, posterior_over_time, regret
from bayesbandits.plots.posteriors import arms
from bayesbandits.plots.reward_curve import curve
from bayesbandits.plots.structured import competitive_count, structure

__all__ = [
    "allocation",
    "arms",
    "competitive_count",
    "curve",
    "lift",
    "posterior_over_time",
    "regret",
    "structure",
]
