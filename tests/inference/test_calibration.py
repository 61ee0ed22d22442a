"""Simulation-based calibration, on data that Thompson sampling itself collects.

With θ drawn from the prior, the truth's rank among posterior draws is uniform, however the arms
were chosen. The ranks here are among the draws that decisions use.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import bayesbandits as bb
from tests.support import emax_model, index

# Enough runs to show draws that are too narrow, by as much as counting each outcome twice, or four
# times, would make them.
RUNS = {"smc": 450, "laplace": 250, "collapsed": 120, "importance": 120}
TOO_NARROW = {"smc": 2**-0.5, "laplace": 2**-0.5, "collapsed": 0.5, "importance": 0.5}


@cache
def logistic():
    return bb.RewardModel(bb.logistic_model(3, 3, prior_sd=1), {"arm_index": range(3)})


def dose_trial(rng):
    base, top, ed50 = rng.normal(), abs(rng.normal(0, 2)), rng.lognormal(3, 1)

    def outcome(decision):
        return rng.normal(base + top * decision.arm / (ed50 + decision.arm), 0.5)

    return emax_model, [base, top, ed50], [None] * 40, outcome


def recommender(rng):
    weights = rng.normal(size=(3, 3))

    def outcome(decision):
        return rng.random() < expit(weights[decision.arm] @ decision.inputs["x"])

    return logistic, weights.ravel(), [{"x": x} for x in rng.normal(size=(100, 3))], outcome


@cache
def pooled_counts():
    with pm.Model() as model:
        logs = pm.Normal("logs", pm.Normal("common"), pm.HalfNormal("spread"), shape=4)
        pm.Poisson("y", pm.math.exp(logs[index()]), observed=[0])
    return bb.RewardModel(model, {"arm": range(4)})


def hierarchy(rng):
    common, spread = rng.normal(), abs(rng.normal())
    logs = rng.normal(common, spread, 4)

    def outcome(decision):
        return rng.poisson(np.exp(logs[decision.arm]))

    return pooled_counts, [common, spread, *logs], [None] * 12, outcome


def short_recommender(rng):
    build, truth, contexts, outcome = recommender(rng)
    return build, truth, contexts[:25], outcome


def posteriors(experiment, engine):
    """Yield each run's true θ, and its weighted draws."""
    model = None
    for run in range(RUNS[engine]):
        rng = np.random.default_rng([1, run])
        build, truth, contexts, outcome = experiment(rng)
        model = model or build()
        bandit = bb.Bandit(model, inference=engine, seed=run)
        for context in contexts:
            decision = bandit.select(context)
            bandit.update(decision, outcome(decision))
        sample = bandit.engine.draws(1000, rng)
        theta, weights = sample.theta, sample.weights
        draws = np.column_stack([values.reshape(len(weights), -1) for values in theta])
        yield truth, draws, weights / weights.sum()


def uniformity(runs, width=1.0):
    """Return the least p-value over the parameters and their spread, corrected for their number."""
    ranks = []
    for truth, draws, weights in runs:
        mean = weights @ draws
        ranks.append(weights @ (mean + width * (draws - mean) < truth))
    ranks = np.array(ranks)
    both = np.hstack([ranks, np.abs(2 * ranks - 1)])
    p_value = min(1, stats.kstest(both, "uniform", axis=0).pvalue.min() * both.shape[1])
    print(f"p = {p_value:.2g}")
    return p_value


CASES = [(dose_trial, "smc"), (recommender, "laplace")]
CASES += [(hierarchy, "collapsed"), (short_recommender, "importance")]


@pytest.mark.filterwarnings("ignore::bayesbandits.errors.InferenceWarning")
@pytest.mark.parametrize(("experiment", "engine"), CASES)
@pytest.mark.slow
@pytest.mark.study
def test_ranks_are_uniform(experiment, engine):
    runs = list(posteriors(experiment, engine))
    assert uniformity(runs) > 0.01
    assert uniformity(runs, TOO_NARROW[engine]) < 0.01
