"""The linear programme of a budget, for many posterior draws at once.

SciPy's `linprog` takes over a millisecond, and a logged propensity needs a thousand programmes.
"""

import numpy as np

from bayesbandits.data.types import Array

# Overspending by the whole rate costs this many times the range of the scores.
_PENALTY = 1e6
_ZERO = 1e-9


def best_mixes(scores: Array, uses: Array, rates: Array) -> Array:
    """Return each draw's best chances of the arms whose mean uses keep within the rates.

    `scores` runs over draw and arm, and is -inf for an arm that may not be played. `uses` runs over
    draw, budget and arm. Where no mix keeps within the rates, the one that comes closest is taken.
    """
    (draws, arms), budgets, each = scores.shape, len(rates), np.arange(len(scores))
    top, allowed = scores.argmax(1), np.isfinite(scores)
    losses = np.where(allowed, scores[each, top, None] - scores, 0)
    uses = np.where(allowed[:, None], uses, 0)
    scales = np.maximum(abs(uses).max(2), 1e-300)
    uses, rates = uses / scales[..., None], rates / scales
    excess = uses[each, :, top] - rates
    worst = excess.max(1, keepdims=True).clip(0)
    # The variables are the shares taken from the best arm, then the fall in its overspending, then
    # the slacks. So playing the best arm alone is a corner to start the simplex method from.
    table = np.zeros((draws, budgets + 3, arms + budgets + 4))
    table[:, :budgets, :arms] = (uses - uses[each, :, top, None]) * allowed[:, None]
    table[:, budgets + 1, :arms], table[:, : budgets + 1, arms] = 1, 1
    table[:, :-1, arms + 1 : -1] = np.eye(budgets + 2)
    table[:, :-1, -1] = np.hstack([worst - excess, worst, np.ones((draws, 1))])
    table[:, -1, :arms] = losses / np.maximum(losses.max(1, keepdims=True), 1e-300)
    table[:, -1, arms] = -_PENALTY
    values = np.zeros((draws, table.shape[2]))
    values[each[:, None], _pivot(table)] = table[:, :-1, -1]
    mixes = values[:, :arms].clip(0) * allowed
    mixes[each, top] += (1 - mixes.sum(1)).clip(0)
    return mixes


def _pivot(table: Array) -> Array:
    """Run the simplex method in place, and return each constraint's basic variable."""
    draws, rows, columns = table.shape
    basis = np.tile(np.arange(columns - rows, columns - 1), (draws, 1))
    for _ in range(20 * rows):  # ties could make it cycle, among corners that are all feasible
        entering = table[:, -1, :-1].argmin(1)
        if not (going := np.flatnonzero(table[np.arange(draws), -1, entering] < -_ZERO)).size:
            break
        own, entering, each = table[going], entering[going], np.arange(len(going))
        column = own[each, :, entering]
        room = own[:, :-1, -1] / column[:, :-1].clip(_ZERO)
        leaving = np.where(column[:, :-1] > _ZERO, room, np.inf).argmin(1)
        row = own[each, leaving] / column[each, leaving, None]
        own -= column[:, :, None] * row[:, None]
        own[each, leaving] = row
        table[going], basis[going, leaving] = own, entering
    return basis
