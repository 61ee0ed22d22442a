"""The best that a bandit could earn in a round, if it knew the truth and kept its constraints.

A score is a reward, negated if the goal is to minimise. A region is the continuous set of inputs
that an `Interval` or a `Simplex` lets an arm take.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from bayesbandits.choice.constraints import Budget, Constraint, Escalation
from bayesbandits.choice.objectives import searched_names, values_of, within_rates
from bayesbandits.choice.search import BROKEN, Objective, Point, Search, Values
from bayesbandits.data.arms import Arms
from bayesbandits.data.types import Array, Columns
from bayesbandits.simulation.environment import Environment, Rounds

_CONTEXTS_TO_CLIMB = 8


def require_known(constraints: Sequence[Any], environment: Environment) -> None:
    """Raise a ValueError unless the environment can compute each constraint's true value."""
    for rule in constraints:
        if environment._game:
            raise ValueError("has constraints, which no environment from bb.problems takes")
        if isinstance(rule, Escalation):
            continue
        if environment._program is None:
            raise ValueError(f"has {rule}, which needs Environment.from_model")
        try:
            environment._program.quantities((rule.name,))
        except ValueError as error:
            raise ValueError(f"has {rule}, but in the environment's model {error}") from None


class Optimum:
    """Computes the best score that each round allows, against which regret is measured."""

    def __init__(self, rules: Sequence[Any], environment: Environment, rates: Array) -> None:
        """Set up for a bandit's constraints. `rates` is each budget's allowance per round."""
        self._constraints = [rule for rule in rules if isinstance(rule, Constraint)]
        self._budgets = tuple(rule.name for rule in rules if isinstance(rule, Budget))
        self._program, self._sign, self._rates = environment._program, environment._sign, rates

    def _values(self, truth: Any, columns: Columns, n: int) -> Values:
        names = (None, *searched_names(self._program, self._constraints))
        return values_of(self._constraints, self._sign, truth.values(names, columns, n))

    def _scores(self, truth: Any, columns: Columns, n: int) -> Array:
        return self._values(truth, columns, n).ranks()

    def breaks(self, rounds: Rounds, n: int) -> Array:
        """Return a boolean mask, with shape (n, arms), of where a constraint is truly broken."""
        if not self._constraints:
            return np.zeros(rounds.means[:n].shape, bool)
        return self._scores(rounds.truth, *rounds.rows).reshape(rounds.means.shape)[:n] <= BROKEN

    def best(self, rounds: Rounds, n: int) -> Array:
        """Return each round's best score, or NaN if every arm breaks a constraint."""
        truth, arms = rounds.truth, self._program and self._program.arms
        if not (self._constraints or self._budgets or (arms and arms.region)):
            return (self._sign * rounds.means[:n]).max(1)
        distinct = np.arange(n if truth.contexts else 1)
        if arms.region and not self._budgets:
            found = np.array([self._search(truth, arms, t)[1].rank for t in distinct.tolist()])
        else:
            if arms.region:
                arms = self._points(truth, arms, distinct[:_CONTEXTS_TO_CLIMB].tolist())
            rows = truth.columns(arms, distinct)
            scores = self._scores(truth, *rows).reshape(len(distinct), -1)
            found = scores.max(1)
            if self._budgets:
                found = self._mixed(scores, np.array(truth.values(self._budgets, *rows)))
        return np.broadcast_to(np.where(found > BROKEN, found, np.nan), n)

    def _search(self, truth: Any, arms: Arms, t: int, pace: float = 0) -> tuple[Search, Point]:
        """Return a `Search` of the region in round t, and the best point that it finds.

        If `pace` is not 0, the point may spend at most `pace` times each budget's allowance per
        round.
        """

        def values(columns: Columns, n: int) -> Values:
            found = self._values(truth, columns, n)
            if not pace:
                return found
            uses = np.column_stack(truth.values(self._budgets, columns, n))
            return within_rates(found, uses, pace * self._rates)

        search = Search(arms, {name: c[t] for name, c in truth.contexts.items()})
        return search, search.best(Objective(values))

    def _points(self, truth: Any, arms: Arms, rounds: list[int]) -> Arms:
        """Return the points of a region among which to divide the rounds under a budget.

        They are a grid, and each round's best points at several rates of spending.
        """
        grid = Search(arms, {})
        paces = (1, 0, 0.5, 2) if truth.contexts else (1, 0)
        found = [self._search(truth, arms, t, pace)[1] for t in rounds for pace in paces]
        rows = np.append(grid.rows, [point.row for point in found])
        units = np.vstack([grid.units, *(point.units for point in found)])
        return Arms(range(len(rows)), grid.at(rows, units))

    def _mixed(self, scores: Array, uses: Array) -> Array:
        """Return each round's expected score under the best random mix of arms within the budgets.

        The mix solves a linear programme, whose value bounds what any policy earns on average.
        """
        n, arms = scores.shape
        allowed = scores > BROKEN
        worth = np.where(allowed, scores, 0)
        rounds = sparse.kron(sparse.eye(n), np.ones((1, arms)))
        # A skipped round scores 0. Where rewards are costs that would beat every arm, so there each
        # round must be played.
        least = allowed.any(1) * (worth.max() <= 0) * 1.0
        found = linprog(
            -worth.ravel(),
            sparse.vstack([sparse.csr_array(uses), rounds, -rounds]),
            np.concatenate([n * self._rates, np.ones(n), -least]),
            bounds=np.column_stack([np.zeros(allowed.size), allowed.ravel()]),
        )
        return (found.x.reshape(n, arms) * worth).sum(1) if found.success else np.full(n, BROKEN)
