"""The Whittle index of a two-state Markov arm that is seen only when played (Liu and Zhao, 2010).

A belief is the chance that the arm is in state 1. All the arguments broadcast.
"""

from typing import Any

import numpy as np

from bayesbandits.data.types import Array


def settled(p01: Any, p11: Any) -> Array:
    """Return the belief that an unwatched arm tends to."""
    return p01 / (1 - p11 + p01)


def drifted(belief: Any, steps: Any, p01: Any, p11: Any) -> Array:
    limit = settled(p01, p11)
    return limit + (belief - limit) * (p11 - p01) ** steps


def whittle_index(belief: Any, p01: Any, p11: Any, discount: float) -> Array:
    """Return the pay for resting that makes playing no better and no worse.

    At that pay, the best rule plays just when the belief is above this one. Values under that rule
    are affine in the pay, and are held as complex numbers: reward + 1j × discounted rests.
    """
    belief, p01, p11 = np.broadcast_arrays(belief, p01, p11)
    starts = np.array([p01, p11, drifted(belief, 1, p01, p11)])
    rests, plays = _wait(starts, belief, p01, p11)
    later, then = plays * discount**rests, drifted(starts, rests, p01, p11)
    # A start's value is own + to_0 × the value after seeing 0 + to_1 × that after seeing 1.
    own = later * then + 1j * (1 - later) / (1 - discount)
    to_0, to_1 = discount * later * (1 - then), discount * later * then
    determinant = (1 - to_0[0]) * (1 - to_1[1]) - to_1[0] * to_0[1]
    after_0 = (own[0] * (1 - to_1[1]) + to_1[0] * own[1]) / determinant
    after_1 = (own[1] * (1 - to_0[0]) + to_0[1] * own[0]) / determinant
    playing = belief + discount * (belief * after_1 + (1 - belief) * after_0)
    resting = 1j + discount * (own[2] + to_0[2] * after_0 + to_1[2] * after_1)
    return (playing - resting).real / (resting - playing).imag


@np.errstate(divide="ignore", invalid="ignore")
def _wait(starts: Array, threshold: Array, p01: Array, p11: Array) -> tuple[Array, Array]:
    """Count the rests until each belief passes the threshold, and tell whether it ever does."""
    limit, memory = settled(p01, p11), p11 - p01
    now, next_step = starts > threshold, drifted(starts, 1, p01, p11) > threshold
    # Only a belief that creeps up toward its limit can pass later than the next step.
    creeps = (memory > 0) & (limit > threshold) & ~now & ~next_step
    steps = np.floor(np.log((limit - threshold) / (limit - starts)) / np.log(memory)) + 1
    return np.where(creeps, steps, 1.0 * ~now).astype(int), now | next_step | creeps
