"""A check on the truth itself: NUTS against quadrature, for a Binomial hierarchy.

Usage: python -m benchmarks.shares.quadrature
"""

import sys

import numpy as np
from scipy import special, stats

from benchmarks.shares.cases import Case
from benchmarks.shares.truth import truth_of

# Its wide spread and its groups with no successes make it one of the hardest for NUTS.
NAME = "noncentred10-binomial-vague-zeros"


def chances_by_quadrature(case: Case) -> np.ndarray:
    """Integrate over the mean and the spread. Given both, the groups are independent."""
    structure, rows = case.structure, case.table
    trials = structure.family.trials * np.bincount(rows.arms, minlength=structure.n_arms)
    successes = np.bincount(rows.arms, rows.outcomes, structure.n_arms)
    grid = np.r_[np.arange(-40, -4, 0.1), np.arange(-4, 2, 0.01)]
    edges = np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]
    likelihoods = special.softmax(
        np.outer(successes, grid) - np.outer(trials, np.logaddexp(0, grid)), axis=1
    )
    means, logs, chances = np.linspace(-20, 10, 121), [], []
    for spread in np.geomspace(0.3, 40, 40):
        cells = np.diff(special.ndtr((edges - means[:, None]) / spread))
        masses = cells[:, None] * likelihoods + 1e-300
        totals = masses.sum(-1, keepdims=True)
        masses /= totals
        prior = stats.norm.logpdf(means, 0, structure.priors.weight.scale)
        prior += stats.halfnorm.logpdf(spread, 0, structure.priors.spread.scale) + np.log(spread)
        logs.append(prior + np.log(totals).sum((1, 2)))
        below = np.log((masses.cumsum(-1) - masses / 2).clip(1e-300))
        chances.append((masses * np.exp(below.sum(1, keepdims=True) - below)).sum(-1))
    total = np.tensordot(special.softmax(logs), chances)
    return total / total.sum()


def main() -> int:
    case = Case(NAME)
    truth, exact = truth_of(case, case.table), chances_by_quadrature(case)
    gap = abs(exact - truth.chances).max()
    print(f"NUTS       {np.round(truth.chances, 3)}\nquadrature {exact.round(3)}")
    print(f"{NAME}: gap {gap:.4f}, {truth}")
    return int(gap > 3 * truth.error)


if __name__ == "__main__":
    sys.exit(main())
