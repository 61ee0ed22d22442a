"""A budget's mix of arms, against SciPy's linear programmes."""

import numpy as np
import pytest
from scipy.optimize import linprog

from bayesbandits.choice.mixing import best_mixes


def solve(scores, uses, shares, rates, first=None):
    """Return the best score of one draw, or None. `first` fixes the mix in the first context."""
    (contexts, arms), allowed = scores.shape, np.isfinite(scores)
    lower, upper = np.zeros(scores.shape), allowed * 1.0
    if first is not None:
        lower[0], upper[0] = first, first
    found = linprog(
        -(shares[:, None] * np.where(allowed, scores, 0)).ravel(),
        (shares[:, None, None] * uses).reshape(contexts * arms, -1).T,
        rates,
        np.kron(np.eye(contexts), np.ones(arms)),
        np.ones(contexts),
        np.column_stack([lower.ravel(), upper.ravel()]),
    )
    return -found.fun if found.success else None


def least_overspending(scores, uses, shares, rates):
    """The largest excess over a rate, as a share of that rate, that no mix can avoid."""
    contexts, arms = scores.shape
    spent = (shares[:, None, None] * uses).reshape(contexts * arms, -1).T
    return linprog(
        np.append(np.zeros(scores.size), 1),
        np.column_stack([spent, -np.where(rates > 0, rates, 1)]),
        rates,
        np.column_stack([np.kron(np.eye(contexts), np.ones(arms)), np.zeros(contexts)]),
        np.ones(contexts),
        [*((0, allowed) for allowed in np.isfinite(scores).ravel() * 1.0), (0, None)],
    ).fun


def programmes(contexts, budgets):
    """The uses are rounded, so that there are ties, and arms that use nothing."""
    rng = np.random.default_rng([contexts, budgets])
    scores = rng.normal(size=(20, contexts, 7)) * 50
    scores[..., 1:][rng.random((20, contexts, 6)) < 0.1] = -np.inf
    return scores, rng.random((*scores.shape, budgets)).round(1), rng.dirichlet([2] * contexts)


@pytest.mark.sweep("1-1-0", "1-3-0.1", "6-1-0.3", "6-3-2")
@pytest.mark.parametrize("rate", [0, 0.1, 0.3, 2])
@pytest.mark.parametrize(("contexts", "budgets"), [(1, 1), (1, 3), (6, 1), (6, 3)])
def test_the_first_mix_is_part_of_a_best_solution(contexts, budgets, rate):
    scores, uses, shares = programmes(contexts, budgets)
    rates = np.linspace(rate, rate + 0.2, budgets)
    mixes, spares = best_mixes(scores, uses, shares, rates)
    assert (mixes >= 0).all()
    for mix, spare, own, use in zip(mixes, spares, scores, uses, strict=True):
        assert (mix.sum(), mix[np.isinf(own[0])].sum()) == pytest.approx((1, 0))
        # Where no mix keeps within the rates, they are all raised by the least that will do.
        over = least_overspending(own, use, shares, rates)
        raised = rates + over * np.where(rates > 0, rates, 1) + 1e-9
        best = solve(own, use, shares, raised)
        assert solve(own, use, shares, raised, mix) == pytest.approx(best, abs=1e-5)
        assert solve(own, use, shares, raised - spare) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(("score", "use"), [(-1e13, 0.5), (1.0, 1e13), (-1e13, 1e13)])
@pytest.mark.parametrize(("contexts", "budgets"), [(1, 1), (4, 2)])
def test_an_extreme_arm_changes_nothing(contexts, budgets, score, use):
    scores, uses, shares = programmes(contexts, budgets)
    uses[:, :, 0], rates = 0, np.full(budgets, 0.3)
    more = np.insert(scores, 7, score, 2), np.insert(uses, 7, use, 2)
    for mix, own, used in zip(best_mixes(*more, shares, rates)[0], scores, uses, strict=True):
        assert mix[7] < 1e-12
        found = solve(own, used, shares, rates + 1e-9, mix[:7])
        assert found == pytest.approx(solve(own, used, shares, rates), abs=1e-5)
