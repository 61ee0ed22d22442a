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

# Enough runs, and repeats of each outcome, for the planted error to show clearly.
RUNS = {"smc": 450, "laplace": 250, "collapsed": 120, "importance": 120}
REPEATS = {"smc": 2, "laplace": 2, "collapsed": 4, "importance": 4}


@cache
def logistic():
    return bb.RewardModel(bb.logistic_model(3, 3), {"arm_index": range(3)})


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


def uniformity(experiment, engine, repeats):
    """Return the least p-value over the parameters and their spread, corrected for their number."""
    ranks, model = [], None
    for run in range(RUNS[engine]):
        rng = np.random.default_rng([1, run])
        build, truth, contexts, outcome = experiment(rng)
        model = model or build()
        bandit = bb.Bandit(model, inference=engine, seed=run)
        for context in contexts:
            decision = bandit.select(context)
            bandit.update(decision, value := outcome(decision))
            for _ in range(repeats - 1):
                bandit.update(bandit.select(context, available=[decision.arm]), value)
        sample = bandit.engine.draws(1000, rng)
        theta, weights = sample.theta, sample.weights
        draws = np.column_stack([values.reshape(len(weights), -1) for values in theta])
        ranks.append(weights @ (draws < truth) / weights.sum())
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
def test_ranks_are_uniform(experiment, engine):
    assert uniformity(experiment, engine, repeats=1) > 0.01


@pytest.mark.filterwarnings("ignore::bayesbandits.errors.InferenceWarning")
@pytest.mark.parametrize(("experiment", "engine"), CASES)
@pytest.mark.slow
def test_counting_each_outcome_again_is_caught(experiment, engine):
    assert uniformity(experiment, engine, REPEATS[engine]) < 0.01
