"""A bandit for each engine and policy, with a world to play in. Other processes import these."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.linear_model import SGDRegressor
from sklearn.tree import DecisionTreeRegressor

import bayesbandits as bb
from tests import problems
from tests.policies.test_policies import POLICIES, shared_slope
from tests.support import emax_model


class Sticky(bb.Policy):
    """A user's own policy, with state."""

    def __init__(self, patience=3):
        self.patience, self.recent = patience, {}

    def choose(self, situation, rng):
        scores = [np.mean(self.recent.get(arm, [9])) for arm in situation.labels]
        return situation.best(np.array(scores) + rng.random(len(scores)), rng)

    def observe(self, arm, score, row, count):
        self.recent[arm] = [*self.recent.get(arm, []), score][-self.patience :]


@cache
def pooled_ads(count=10):
    with pm.Model(coords={"ad": [f"ad{n}" for n in range(count)]}) as model:
        mu, tau = pm.Normal("mu", -3, 2), pm.HalfNormal("tau", 1)
        logit = pm.Normal("logit", mu, tau, dims="ad")
        pm.Bernoulli("click", logit_p=logit[pm.Data("ad_index", np.array([0]))], observed=[0])
    return bb.RewardModel(model, {"ad_index": model.coords["ad"]})


@cache
def small_network():
    with pm.Model() as model:
        units = pm.math.tanh(pm.Data("x", np.zeros((1, 2))) @ pm.Normal("first", shape=(2, 4)))
        last = pm.Normal("last", shape=(3, 4))[pm.Data("arm", np.array([0]))]
        pm.Normal("y", (last * units).sum(1), pm.HalfNormal("sd"), observed=[0.0])
    return bb.RewardModel(model, {"arm": range(3)})


def _x(t):
    return {"x": [1.0, np.sin(t)]}


def _real(t):
    return np.sin(7.0 * t)


def _binary(t):
    return int(_real(t) > 0.2)


def _estimator(estimator):
    return bb.EstimatorModel(estimator, 3, {"x": [0.0, 0.0]}, warmup=2)


_emax, _coins = cache(emax_model), cache(lambda: bb.bernoulli_model(3))
_SELDOM = {"refit_every": 45}

# By name: a function that gives the model, the bandit's settings, the outcome and the context.
SETUPS = {
    "conjugate": (_coins, {}, _binary, None),
    "gaussian": (lambda: bb.linear_model(3, n_features=2), {}, _real, _x),
    "inverse-gamma": (lambda: problems.normal_inverse_gamma().model, {}, _real, None),
    "enumeration": (lambda: problems.type_with_normal_deviations().model, {}, _real, None),
    "enumeration-beta": (lambda: problems.type_with_beta_deviations().model, {}, _binary, None),
    "smc": (_emax, {}, _real, None),
    "smc-gradients": (pooled_ads, {"inference": "smc"}, _binary, None),
    "collapsed": (pooled_ads, {}, _binary, None),
    "importance": (lambda: bb.logistic_model(3, n_features=2), {}, _binary, _x),
    "glm": (lambda: bb.logistic_model(3, n_features=2), {"inference": "laplace"}, _binary, _x),
    "laplace": (_coins, {"inference": bb.Laplace(**_SELDOM)}, _binary, None),
    "kalman": (small_network, {"inference": "kalman"}, _real, _x),
    "nuts": (_coins, {"inference": bb.NUTS(draws=100, **_SELDOM)}, _binary, None),
    "advi": (_coins, {"inference": bb.ADVI(**_SELDOM)}, _binary, None),
    "bootstrap": (_coins, {"inference": bb.Bootstrap(replicates=8, **_SELDOM)}, _binary, None),
    "tree": (lambda: _estimator(DecisionTreeRegressor(max_depth=2)), {}, _real, _x),
    "partial-fit": (lambda: _estimator(SGDRegressor()), {}, _real, _x),
    "own-policy": (lambda: list("ABC"), {"policy": Sticky()}, _real, None),
    "own-inside-ours": (shared_slope, {"policy": bb.Competitive(Sticky())}, _real, None),
    "table": (
        lambda: pd.DataFrame({"A": [0.3, 0], "B": [0, 0.2]}),
        {"policy": bb.Competitive(bb.GaussianThompson())},
        _real,
        None,
    ),
    "propensities": (_coins, {"propensities": True, "floor": 0.05}, _binary, None),
    "expiry": (_coins, {"expiry": bb.Expiry(outcome=0, rounds=2)}, _binary, None),
    "discount": (_coins, {"forgetting": bb.Discount(0.95)}, _binary, None),
    "window": (lambda: bb.linear_model(3, 2), {"forgetting": bb.Window(30)}, _real, _x),
    **{
        name: (shared_slope, {"policy": policy}, _real, None)
        for name, policy in POLICIES.items()
        if name != "gaussian"
    },
    "gaussian-thompson": (shared_slope, {"policy": POLICIES["gaussian"]}, _real, None),
}
HOLDS_CODE = ("own-policy", "own-inside-ours", "epsilon")


def run(bandit, name, start, stop):
    """Play some rounds, in which each outcome comes three rounds late, and return the choices."""
    _, _, outcome, context = SETUPS[name]
    waiting = bandit.history()["id"].tolist()[-3:]
    choices = []
    for t in range(start, stop):
        decision = bandit.select(context and context(t))
        choices.append([str(decision.arm), decision.propensity])
        waiting.append(decision.id)
        if len(waiting) > 3:
            bandit.update(waiting.pop(0), outcome(t))
    return choices
