"""Points from a model's prior, or places to start from when the prior cannot give them."""

from typing import Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError

_REJECTION_ROUNDS = 25


def is_vast(points: Array) -> bool:
    """Tell whether points lie so far apart that rounding error would hide any posterior.

    Such a prior is called *vast*. A Normal whose precision has a Gamma(0.001, 0.001) prior reaches
    1e150.
    """
    return not np.ptp(points, axis=1).max() < 1e15


def tame_points(program: Any, size: int, rng: np.random.Generator) -> Array:
    """Draw starting points of moderate size, for a prior whose own draws lie too far apart."""
    draws = program.forward.draw(size, rng, tame=True)
    return program.space.pack(draws.theta, draws.unconstrained)


def refuse_improper(program: Any, pilot: Array) -> None:
    """Refuse an improper prior: one whose logp stays flat far out along some coordinate."""
    space, middle = program.space, np.nan_to_num(pilot[:, :1], posinf=0, neginf=0)
    far = 1e15 * np.diag(~space.discrete)
    points = np.hstack([middle, middle + far, middle - far])
    _, log_prior, potential = space.unpack(points)
    here, there = np.split(log_prior + potential, [1])
    flat = (there > here - 10).reshape(2, -1).any(0) & ~space.discrete
    if np.isfinite(here) and flat.any():
        raise ModelError(
            f"{str(space.names[flat][0])!r} has an improper prior, and the first decisions are "
            "drawn from the prior. Give it a proper one."
        )


def forward_points(program: Any, size: int, rng: np.random.Generator) -> tuple[Array | None, Array]:
    """Draw `size` points from the prior by forward sampling, rejecting what a transform rules out.

    The first result is None if forward sampling cannot give the prior. The second is the last round
    of draws, before any were rejected.
    """
    kept = []
    for _ in range(_REJECTION_ROUNDS):
        draws = program.forward.draw(size, rng)
        points = program.space.pack(draws.theta, draws.unconstrained)
        again, log_prior, _ = program.space.unpack(points)
        good = ~np.isnan(points).any(0)
        for drawn, recovered in zip(draws.theta, again, strict=True):
            good &= np.isclose(drawn, recovered, 1e-6, 1e-9).reshape(size, -1).all(1)
        # Dropping draws that merely rounded to an edge would bias the rest.
        rounded = np.isinf(points).any(0) | (good & ~np.isfinite(log_prior))
        good &= ~rounded
        if draws.genuine and good.any() and is_vast(points[:, good]):
            # The rest overflowed, so no sampler could reach them. The first rows start afresh.
            return points[:, np.resize(np.flatnonzero(good), size)], points
        if not draws.genuine or good.mean() < 2 / _REJECTION_ROUNDS or rounded.mean() > 0.005:
            break
        kept.append(points[:, good])
        if sum(part.shape[1] for part in kept) >= size:
            return np.hstack(kept)[:, :size], points
    return None, points
