"""Matplotlib plots. Each takes `ax=`, and returns the axes.

The colours are Okabe and Ito's colour-blind palette, with dashes, markers or order as a second cue.
Long labels are cut to the part that tells them apart.
"""

from bayesbandits.plots.lift_path import lift
from bayesbandits.plots.over_time import allocation, posterior_over_time, regret, rewards_over_time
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
    "rewards_over_time",
    "structure",
]
