"""Firing bandits (Jain and Jamieson, 2018)."""

from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from bayesbandits.data.model import ARM, OUTCOME, Model
from bayesbandits.data.model_free import Labels
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import Unsuitable, require_positive
from bayesbandits.policies.base import IndexPolicy
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


@dataclass(kw_only=True)
class FiringUCB(IndexPolicy):
    """Learn how long to persist with each of an endless pool of items, for most fires per trial.

    An item fires, and pays once, when it has had enough successes. The arms are budgets. A decision
    says: take a fresh item, and give up after this many trials. Its outcome is the trial on which
    the item fired, or 0 if it did not. That also tells how each smaller budget would have done.

    Budgets are grouped in brackets that double. The policy takes the bracket with the highest upper
    bound on the firing rate, and plays the largest of its budgets that is not ruled out.

    Unlike in the paper, the budgets end at the largest arm, and the bounds are Wilson intervals
    with no formal guarantee. A budget is ruled out only while its upper bound is below the lower
    bound of another.

    Parameters
    ----------
    alpha : float, default 0.25
        The bounds reach sqrt(2 alpha ln t) standard errors, after t items.

    Notes
    -----
    The verdict names the budget with the highest lower bound on fires per trial. The `mean` in
    `Bandit.summary` averages the outcomes, and is not a firing rate. A whole batch may go to one
    arm.

    Examples
    --------
    Here every other item fires on its third trial, and the rest never do:

    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(range(1, 30), bb.FiringUCB(), seed=0)
    >>> for item in range(300):
    ...     decision = bandit.select()
    ...     bandit.update(decision, 3 if item % 2 and decision.arm >= 3 else 0)
    >>> bandit.verdict().arm
    3
    """

    _seeks_highest_mean = False
    _from_model = ("_by_position", "_budgets", "_brackets")
    alpha: float = 0.25

    def __post_init__(self) -> None:
        require_positive("alpha", self.alpha)

    def _bind(self, model: Model, sign: int) -> None:
        labels: Any = model.arms.labels
        if type(model) is not Labels or not all(type(b) is int and 0 < b < 2**63 for b in labels):
            raise Unsuitable("its arms must be a list of budgets, each a whole number from 1")
        self._by_position, self._budgets = np.array(labels), np.sort(labels)
        self._brackets = np.ceil(np.log2(self._budgets))
        if not hasattr(self, "_totals"):
            # For each budget, over the items that were given at least that budget: the number of
            # items, of fires and of trials.
            self._totals = np.zeros((3, len(labels)))

    def _check_row(self, row: Row, count: float) -> None:
        budget, trial = self._by_position[row[ARM]], row[OUTCOME]
        if trial % 1 or not 0 <= trial <= budget:
            raise ValueError(
                f"the outcome must be the trial on which the item fired, up to its budget of "
                f"{budget}, or 0 if it did not; it is {trial:g}"
            )

    def observe(self, arm: Label, score: float, row: Row, count: float) -> None:
        budgets = self._budgets[self._budgets <= self._by_position[row[ARM]]]
        trials = np.minimum(budgets, score or np.inf)
        seen = np.array([np.ones(len(budgets)), trials == score, trials])
        self._totals[:, : len(budgets)] += count * seen

    def _bounds(self, rounds: int) -> tuple[Array, Array]:
        """Return lower and upper confidence bounds on each budget's rate of fires per trial."""
        items, fires, trials = self._totals
        reach = 2 * self.alpha * log(rounds + 2)
        fewest, most = _wilson(fires, items, reach)
        short, long = self._budgets * _wilson(trials / self._budgets, items, reach)
        # A larger budget takes no fewer trials. Using that fact keeps large budgets from being
        # tried until they could be best.
        return fewest / long, most / np.maximum.accumulate(np.maximum(short, 1))

    def _offered(self, situation: Situation) -> Array:
        """Return each candidate's place among the sorted budgets."""
        return self._budgets.searchsorted(self._by_position[situation.positions])

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        at = self._offered(situation)
        lower, upper = (bound[at] for bound in self._bounds(situation.round))
        brackets = self._brackets[at]
        bracket = brackets[upper == upper.max()].min()
        return self._budgets[at] * ((brackets == bracket) & (upper >= lower.max()))

    def _verdict(self, situation: Situation, rng: np.random.Generator) -> Verdict:
        lower = self._bounds(situation.round)[0][self._offered(situation)]
        return Verdict(situation.labels[int(lower.argmax())])


def _wilson(total: Array, n: Array, reach: float) -> Array:
    """Return the Wilson interval for the mean of n values from 0 to 1. `reach` is z²."""
    spread = np.sqrt(reach * (total * (n - total).clip(0) / (n + 1e-100) + reach / 4))
    return (total + reach / 2 + np.array([-spread, spread])).clip(0) / (n + reach)
