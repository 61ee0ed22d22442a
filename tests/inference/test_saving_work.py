"""Work that an engine saves must leave its answers as they were."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.inference import choice
from bayesbandits.inference.particles import engine as particles
from bayesbandits.inference.refit.laplace import LaplaceEngine
from tests.support import assert_moments, draws_of, held, index, quadrature


@cache
def unknown_noise():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2)[index()], pm.HalfNormal("sd"), observed=[0.0])
    return bb.RewardModel(model, {"arm": range(2)})


def chance_of_the_first(y):
    """Given the noise, the arms' means are independent and Normal."""
    sd = np.linspace(0.3, 3, 400)[:, None]
    n, sums, squares = np.array([[len(own), sum(own), np.dot(own, own)] for own in y]).T
    variances = 1 / (1 + n / sd**2)
    means = variances * sums / sd**2
    fit = np.log(variances) + means**2 / variances - squares / sd**2 - 2 * n * np.log(sd)
    logs = (fit.sum(1) - sd[:, 0] ** 2) / 2
    chances = stats.norm.cdf((means[:, 0] - means[:, 1]) / np.sqrt(variances.sum(1)))
    return np.average(chances, weights=np.exp(logs - logs.max()))


def test_reused_draws_give_each_propensity_after_every_row(tmp_path):
    rng = np.random.default_rng(0)
    y = [list(stats.zscore(rng.normal(size=60))) for _ in range(2)]
    bandit = bb.Bandit(unknown_noise(), inference="collapsed", propensities=True, seed=0)
    bandit.learn({"arm": np.repeat([0, 1], 60), "y": y[0] + y[1]})
    uses, truths = [], []
    for _ in range(30):
        decision = bandit.select()
        truths.append(chance_of_the_first(y))
        logged = 1 - decision.propensity if decision.arm else decision.propensity
        assert logged == pytest.approx(truths[-1], abs=4 * np.sqrt(0.25 / 1000))
        uses.append(held(bandit)._pool.uses)
        y[decision.arm].append(0.5 - decision.arm)
        bandit.update(decision, y[decision.arm][-1])
    assert np.ptp(truths) > 0.3
    assert max(uses) > 5
    assert uses.count(0) > 1
    bandit.save(tmp_path / "saved")
    loaded = bb.Bandit.load(tmp_path / "saved", unknown_noise())
    bandit.summary(), bandit.probabilities()
    ours, theirs = ([d.propensity for d in each.select_many(300)] for each in (bandit, loaded))
    assert ours == theirs
    assert len(set(ours)) > 2  # even with no news, the draws are renewed


@cache
def many_means():
    with pm.Model() as model:
        pm.Normal("y", pm.StudentT("mu", 30, shape=41)[index()], 0.5, observed=[0.0])
    return bb.RewardModel(model, {"arm": range(41)})


@pytest.mark.parametrize("in_doubt", [False, True])
def test_smc_hands_a_long_way_over_unless_the_next_engine_fails(in_doubt, monkeypatch):
    class StandIn(LaplaceEngine):
        """It takes the place of NUTS, which takes long to compile."""

        def _refit(self):
            super()._refit()
            self.doubt = "in doubt" * in_doubt

    monkeypatch.setitem(choice._MORE_CAREFUL, "smc", [lambda *given: StandIn(*given, bb.Laplace())])
    monkeypatch.setattr(particles, "_WORK_TO_COMPILE", 1e5)
    bandit = bb.Bandit(many_means(), seed=0)
    bandit.learn({"arm": [0, 0], "y": [1.0, 1.0]})
    assert bandit.engine.name == "smc"
    bandit.learn({"arm": np.arange(1, 41).repeat(2), "y": np.ones(80)})
    assert bandit.engine.name == ("smc" if in_doubt else "laplace")
    assert ("slow" in bandit.engine.why) != in_doubt
    truth = quadrature(lambda x: stats.t.logpdf(x, 30) - 4 * (x - 1) ** 2, (-3, 5, 800))
    assert_moments(draws_of(bandit, "mu", 1000), *truth)
