"""Compound counts keep their true likelihood where PyMC's is lost in rounding."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbandits as bb
from tests.support import assert_moments, draws_of, index, quadrature

HITS = np.array([3, 9, 6, 7, 4, 6, 8, 5])
COUNTS = {
    "BetaBinomial": (lambda a, b: pm.BetaBinomial("y", a, b, 20, observed=[0]), HITS),
    "DirichletMultinomial": (
        lambda a, b: pm.DirichletMultinomial("y", 20, pt.stack([a, b], -1), observed=[[0, 20]]),
        np.column_stack([HITS, 20 - HITS]),
    ),
}


@pytest.mark.parametrize("family", COUNTS)
def test_a_huge_concentration_gives_the_binomial(family):
    observe, y = COUNTS[family]
    with pm.Model() as model:
        p = pm.Deterministic("p", pm.Beta("share", 1, 1, shape=1)[index()])
        concentration = pt.exp(pm.Normal("log_concentration", 45, 5))
        observe(p * concentration, (1 - p) * concentration)
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0]}, "p"), seed=0)
    bandit.learn({"arm": np.zeros(8, int), "y": y})

    def logp(share, log_concentration):
        fit = stats.binom.logpmf(HITS, 20, share[..., None]).sum(-1)
        return fit + stats.norm.logpdf(log_concentration, 45, 5)

    draws = np.column_stack([draws_of(bandit, "share"), draws_of(bandit, "log_concentration")])
    assert_moments(draws, *quadrature(logp, (0, 1, 300), (20, 70, 100)))
