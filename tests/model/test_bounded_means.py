"""The default reward of a truncated or censored outcome is SciPy's mean, or is refused."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb


def bounded(wrap, law, lower, upper):
    with pm.Model() as model:
        scale = pm.LogNormal("scale") * pm.Data("x", [1.0])
        wrap("y", law(scale), lower=lower, upper=upper, observed=[3.0])
    return bb.RewardModel(model, {"x": [1.0]})


def pareto(power):
    return lambda scale: pm.Pareto.dist(power, scale)


def between(law, lower, upper):
    return law.expect(lb=lower, ub=upper, conditional=True)


WIDE = stats.lognorm(5)
CASES = {
    "Pareto": (pm.Truncated, pareto(1.1), 2, None, stats.pareto.mean(1.1, scale=2)),
    "Pareto, capped": (pm.Truncated, pareto(1), 0, 50, between(stats.pareto(1), 1, 50)),
    "Pareto, censored": (
        pm.Censored,
        pareto(1.1),
        2,
        None,
        2 * stats.pareto.cdf(2, 1.1) + 22 * stats.pareto.sf(2, 1.1),
    ),
    "LogNormal": (
        pm.Truncated,
        lambda scale: pm.LogNormal.dist(np.log(scale), 5),
        2,
        None,
        (WIDE.mean() - WIDE.expect(lb=0, ub=2)) / WIDE.sf(2),
    ),
    "StudentT": (
        pm.Truncated,
        lambda scale: pm.StudentT.dist(2, sigma=scale),
        0,
        None,
        np.sqrt(2),
    ),
    "Cauchy, both sides": (
        pm.Truncated,
        lambda scale: pm.Cauchy.dist(0, scale),
        0,
        1000,
        between(stats.cauchy(), 0, 1000),
    ),
}


@pytest.mark.sweep("Pareto", "Pareto, capped")
@pytest.mark.parametrize("name", CASES)
def test_the_mean_of_a_heavy_tail(name):
    *settings, expected = CASES[name]
    found = bounded(*settings)._model.rewards([np.ones(1)], {"x": np.ones(1)}, 1)
    assert found.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "law",
    [pareto(1), lambda s: pm.Cauchy.dist(0, s), lambda s: pm.StudentT.dist(1.1, sigma=s)],
    ids=["Pareto", "Cauchy", "StudentT"],
)
def test_a_tail_too_heavy_for_a_mean_asks_for_a_reward(law):
    with pytest.raises(bb.ModelError, match=r"(?s)mean.*reward="):
        bounded(pm.Truncated, law, 2, None)


def test_draws_respect_a_lone_lower_bound():
    with pm.Model() as model:
        demand = pm.Normal.dist(pm.Normal("slope") * pm.Data("x", [1.0]))
        pm.Censored("sold", demand, lower=0, upper=None, observed=[0.0])
    world = bb.Environment.from_model(bb.RewardModel(model, {"x": [1.0]}), {"slope": 0.0})
    sold = world._start(np.random.default_rng(0))(2000).outcomes["sold"][:, 0]
    assert sold.min() == 0
    assert stats.binomtest(int((sold == 0).sum()), 2000).pvalue > 0.001
    assert stats.kstest(sold[sold > 0], "halfnorm").pvalue > 0.001
