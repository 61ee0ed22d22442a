"""Limited-memory BFGS for many problems at once, one in each column.

SciPy would take them one at a time, and a model's kernels cost the same for 1 point as for 100.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.progress import report

_MEMORY = 12


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->j", a, b)


@np.errstate(all="ignore")
def maximise(
    value: Callable[[Array], Array],
    gradient: Callable[[Array], Array],
    points: Array,
    steps: int,
    tolerance: float = 1e-6,
) -> tuple[Array, Array]:
    """Return the best points found and their values. Stop once no value gains `tolerance`."""
    height, slope = value(points), gradient(points)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
    scale = 1 / np.sqrt(_dot(slope, slope)).clip(1)
    active = np.ones(len(height), bool)
    idle = np.zeros(len(height), int)
    for _ in range(steps):
        report("Finding the posterior's peaks")
        direction = _direction(slope, history, scale)
        promise, length = _dot(direction, slope), 1.0 * active
        pending, gain = active & (promise > 0), np.zeros(len(height))
        for _ in range(30):
            rise = value(points + length * direction) - height
            taken = pending & (rise >= 1e-4 * length * promise)
            gain[taken], pending = rise[taken], pending & ~taken
            length[pending] *= 0.3
            pending = pending & (length * promise > tolerance / 10)
            if not pending.any():
                break
        step = np.where(gain > 0, length * direction, 0.0)
        points, height = points + step, height + gain
        new_slope = gradient(points)
        change = slope - new_slope
        slope = new_slope
        curvature = _dot(step, change)
        convex = curvature > 1e-12 * np.sqrt(_dot(step, step) * _dot(change, change))
        history.append((step, change, np.where(convex, 1 / curvature, 0.0)))
        scale = np.where(convex, curvature / _dot(change, change), scale * np.where(gain, 2, 0.1))
        idle = np.where(gain > tolerance, 0, idle + 1)
        active = idle < 3
        if not active.any():
            break
    return points, height


def _direction(slope: Array, history: deque[tuple[Array, Array, Array]], scale: Array) -> Array:
    direction, shares = slope.copy(), []
    for step, change, inverse in reversed(history):
        shares.append(inverse * _dot(step, direction))
        direction -= shares[-1] * change
    direction *= scale
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        direction += step * (share - inverse * _dot(change, direction))
    return np.nan_to_num(direction, posinf=0, neginf=0)
