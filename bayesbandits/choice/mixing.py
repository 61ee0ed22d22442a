"""The linear programme of a budget, for many posterior draws at once.

It chooses a mix of arms for each context. A *plan* gives each context one arm, and the best mixes
blend at most one more plan than there are budgets. So the simplex method works on plans, and finds
the next by the budgets' shadow prices. SciPy's `linprog` takes over a millisecond, and a logged
propensity needs a thousand programmes.
"""

import numpy as np

from bayesbandits.data.types import Array

_ROUNDING, _MOST_PIVOTS = 1e-12, 100
# Codes in `_Basis.arms` for a basic variable that is not a plan.
_SLACK, _OVERSPENDING = -1, -2


def best_mixes(scores: Array, uses: Array, shares: Array, rates: Array) -> tuple[Array, Array]:
    """Solve each draw's linear programme for the mix of arms with the best expected score.

    `scores` has shape (draws, contexts, arms), and is -inf for an arm that may not be played.
    `uses` has shape (draws, contexts, arms, budgets). `shares` has each context's frequency, and
    `rates` has the most that a round may use of each budget on average. If no mix keeps within the
    rates, the best of the mixes that come closest is taken.

    Return the arms' probabilities in the first context, with shape (draws, arms), and the unused
    part of the rates, with shape (draws, budgets).
    """
    units = np.where(rates > 0, rates, 1)
    basis = _Basis(scores, uses / units, shares, rates / units)
    basis.improve(feasible=False)
    basis.accept_overspending()
    basis.improve(feasible=True)
    levels, mixes = basis.levels().clip(0), np.zeros((len(scores), scores.shape[2]))
    draws, places = np.nonzero(basis.arms >= 0)
    np.add.at(mixes, (draws, basis.arms[draws, places]), levels[draws, places])
    spare = np.matmul(basis.columns[:, :-1], (levels * (basis.arms == _SLACK))[..., None])[..., 0]
    return mixes / mixes.sum(1, keepdims=True), spare * units


class _Basis:
    """The simplex method's basis for each draw, with one more variable than there are budgets.

    A basic variable is a plan, a budget's slack or the overspending. A plan's column in `columns`
    is its use of each budget, followed by 1. `_worth` has its score, and `arms` has its arm in the
    first context.
    """

    def __init__(self, scores: Array, uses: Array, shares: Array, rates: Array) -> None:
        self._allowed, self._shares = np.isfinite(scores), shares
        self._scores = np.where(self._allowed, scores, 0)
        self._uses = np.where(self._allowed[..., None], uses, 0)
        draws, size = len(scores), len(rates) + 1
        self._targets = np.tile(np.append(rates, 1), (draws, 1))
        # Start from the best plan of all, with as much overspending as it needs.
        self.columns = np.tile(np.eye(size), (draws, 1, 1))
        self._worth, self.arms = np.zeros((draws, size)), np.full((draws, size), _SLACK)
        plan = self._plan(np.arange(draws), self._scores)
        self.columns[..., -1], self._worth[:, -1], self.arms[:, -1] = plan
        excess = self.columns[:, :-1, -1] - rates
        self._going = over = np.flatnonzero(excess.max(1) > 0)
        worst = excess[over].argmax(1)
        self.columns[over, :-1, worst], self.arms[over, worst] = -1, _OVERSPENDING

    def levels(self) -> Array:
        return np.linalg.solve(self.columns, self._targets[..., None])[..., 0]

    def _plan(self, draws: Array, gains: Array) -> tuple[Array, Array, Array]:
        arms = np.where(self._allowed[draws], gains, -np.inf).argmax(2)
        cells = draws[:, None], np.arange(len(self._shares)), arms
        column = np.column_stack([self._shares @ self._uses[cells], np.ones(len(draws))])
        return column, self._scores[cells] @ self._shares, arms[:, 0]

    def improve(self, feasible: bool) -> None:
        """Pivot to maximise the score if `feasible`, or else to minimise the overspending."""
        going = self._going
        for _ in range(_MOST_PIVOTS * self.arms.shape[1]):  # ties could make it cycle
            if not feasible:
                going = going[(self.arms[going] == _OVERSPENDING).any(1)]
            if not going.size:
                return
            inverse = np.linalg.inv(self.columns[going])
            worth = self._worth[going] if feasible else -1.0 * (self.arms[going] == _OVERSPENDING)
            prices = (worth[:, None] @ inverse)[:, 0]
            costs = (self._uses[going] @ prices[:, None, :-1, None])[..., 0]
            column, score, arm = self._plan(going, feasible * self._scores[going] - costs)
            gain, cost = feasible * score, prices * column
            gains = gain - cost.sum(1) > _ROUNDING * (abs(gain) + abs(cost).sum(1))
            # A negative shadow price means that the budget's slack should enter the basis.
            loose = prices[:, :-1].min(1) < -_ROUNDING * abs(prices).max(1)
            column[loose] = np.eye(column.shape[1])[prices[loose, :-1].argmin(1)]
            score[loose], arm[loose] = 0, _SLACK
            steps = (inverse @ column[..., None])[..., 0]
            levels = (inverse @ self._targets[going, :, None])[..., 0].clip(0)
            falls = steps > _ROUNDING * (abs(inverse) @ abs(column)[..., None])[..., 0]
            places = np.where(falls, levels / np.where(falls, steps, 1), np.inf).argmin(1)
            moves = (gains | loose) & falls.any(1)
            going, places = going[moves], places[moves]
            self.columns[going, :, places] = column[moves]
            self._worth[going, places], self.arms[going, places] = score[moves], arm[moves]

    def accept_overspending(self) -> None:
        """Raise each budget's allowance per round by any overspending that cannot be avoided.

        A slack variable then replaces the overspending variable in the basis.
        """
        draws, places = np.nonzero(self.arms == _OVERSPENDING)
        if draws.size:
            rows = np.linalg.inv(self.columns[draws])[np.arange(len(draws)), places]
            self._targets[draws, :-1] += np.vecdot(rows, self._targets[draws])[:, None]
            slacks = np.eye(rows.shape[1])[abs(rows[:, :-1]).argmax(1)]
            self.columns[draws, :, places], self.arms[draws, places] = slacks, _SLACK
