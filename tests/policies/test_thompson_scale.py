"""Shrinking draws toward the posterior mean."""

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyRegressor

import bayesbandits as bb


@pytest.mark.sweep("0-conjugate", "0.5-*")
@pytest.mark.parametrize("engine", ["conjugate", "gaussian", "smc", "laplace", "advi", "nuts"])
@pytest.mark.parametrize("scale", [0, 0.5, 1])
def test_scale_shrinks_the_draws_and_not_the_posterior(engine, scale):
    model = bb.gaussian_model(2, prior_mean=[0, 0.7], prior_sd=1, noise_sd=1)
    bandit = bb.Bandit(model, bb.ThompsonSampling(scale=scale), inference=engine, seed=0)
    expected = stats.norm.cdf(0.7 / (scale * np.sqrt(2))) if scale else 1
    error = 4.5 * np.sqrt(expected * (1 - expected) / 500) + 1e-9
    assert bandit.probabilities()[1] == pytest.approx(expected, abs=error)
    assert np.mean([d.arm for d in bandit.select_many(1000)]) == pytest.approx(expected, abs=error)
    assert bandit.summary()["sd"].tolist() == pytest.approx([1, 1], abs=0.06)


def test_scale_applies_to_estimators():
    model = bb.EstimatorModel(DummyRegressor(), 2, warmup=1)
    bandit = bb.Bandit(model, bb.ThompsonSampling(scale=0), seed=0)
    bandit.learn({"arm": [0, 0, 0, 1, 1, 1], "reward": [1, 1, 0, 1, 0, 0]})
    assert len({decision.arm for decision in bandit.select_many(40)}) == 1


@pytest.mark.parametrize("scale", [-0.1, 1.5, np.nan, "1"])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match="scale must be"):
        bb.ThompsonSampling(scale=scale)
