"""Lays a grid over a model's θ, for the structured policies. The prior only places its points."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesbandits.data.structure import Structure
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.particles.tempering import prior_points
from bayesbandits.model.closed_forms.states import list_states
from bayesbandits.model.program import Program

_LINE, _CLOUD = 513, 4096


def _means(program: Program, theta: Theta) -> Array:
    arms = program.arms
    context = [name for name in program.schema.reward_reads if name not in arms.columns]
    if context:
        raise Unsuitable(f"the arms' means depend on the context {listing(context)}, not only on θ")
    return program.rewards(theta, arms.columns, len(arms))


def _frame(program: Program, theta: Theta) -> pd.DataFrame:
    columns = {}
    for parameter, values in zip(program.graph.parameters, theta, strict=True):
        for index in np.ndindex(parameter.shape):
            columns[parameter.name + (str(list(index)) if index else "")] = values[:, *index]
    return pd.DataFrame(columns)


def swept_structure(program: Program) -> Structure:
    """Return a one-dimensional grid of θ, whose points run from low prior quantiles to high.

    At each point, every coordinate of θ is at the same quantile of its own prior.
    """
    draws = np.sort(prior_points(program, 64 * (_LINE - 1) + 1, np.random.default_rng(0)))
    theta = program.space.theta(draws[:, ::64])
    neighbours = (np.arange(_LINE)[:, None] + [-1, 1]).clip(0, _LINE - 1)
    return Structure.continuous(_frame(program, theta), _means(program, theta), neighbours)


def structure(program: Program) -> Structure:
    if program.space.discrete.all():
        theta, _ = program.derive(list_states)
        return Structure.finite(_frame(program, theta), _means(program, theta))
    if program.space.size == 1:
        return program.derive(swept_structure)
    theta = program.space.theta(prior_points(program, _CLOUD, np.random.default_rng(0)))
    frame = _frame(program, theta)
    ranks = frame.rank().to_numpy()
    _, neighbours = KDTree(ranks).query(ranks, min(4 * ranks.shape[1], 32) + 1)
    return Structure.continuous(frame, _means(program, theta), neighbours)


def regions(program: Program) -> Array:
    """Return, for each arm, the one coordinate of θ that its mean depends on."""
    points = prior_points(program, 16, np.random.default_rng(0))
    before, moves = _means(program, program.space.theta(points)), []
    for coordinate in range(len(points)):
        changed = points.copy()
        changed[coordinate] = np.roll(points[coordinate], 1)
        moves.append((_means(program, program.space.theta(changed)) != before).any(0))
    if (np.sum(moves, 0) > 1).any():
        raise Unsuitable("some arm's mean depends on more than one coordinate of θ")
    return np.argmax(moves, 0)
