"""`summary` of 20,000 arms, beside NumPy's quantiles of 2,000 ready draws of each."""

from time import process_time

import numpy as np
import pandas as pd
import pymc as pm

import bayesbandits as bb

ARMS = 20_000


def clicks(rng: np.random.Generator) -> bb.Bandit:
    """Nearly every arm has a record of its own."""
    shown = rng.integers(2, 2000, ARMS)
    clicked = rng.binomial(shown, rng.beta(2, 30, ARMS))
    rows = {"arm": np.tile(range(ARMS), 2), "reward": np.repeat([1, 0], ARMS)}
    rows = pd.DataFrame(rows | {"n": np.r_[clicked, shown - clicked]})
    (bandit := bb.Bandit(bb.bernoulli_model(ARMS), seed=0)).learn(rows.query("n > 0"), count="n")
    return bandit


def untried(rng: np.random.Generator) -> bb.Bandit:
    return bb.Bandit(bb.bernoulli_model(ARMS), seed=0)


def normal(rng: np.random.Generator) -> bb.Bandit:
    rows = {"arm": rng.integers(ARMS, size=5 * ARMS), "reward": rng.normal(size=5 * ARMS)}
    (
        bandit := bb.Bandit(bb.gaussian_model(ARMS, prior_mean=0, prior_sd=1, noise_sd=1), seed=0)
    ).learn(rows)
    return bandit


def shared_features(rng: np.random.Generator) -> bb.Bandit:
    with pm.Model() as model:
        mean = pm.Data("x", np.zeros((1, 20))) @ pm.Normal("weights", shape=20)
        pm.Normal("y", mean, 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": rng.normal(size=(ARMS, 20))}), seed=0)
    bandit.learn({"x": rng.normal(size=(100, 20)), "y": rng.normal(size=100)})
    return bandit


def numpy_quantiles(rng: np.random.Generator) -> float:
    draws, start = rng.random((2000, ARMS)), process_time()
    np.quantile(draws, [0.05, 0.95], axis=0)
    return process_time() - start


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print(f"NumPy's quantiles: {(unit := numpy_quantiles(rng)):.2f} s")
    for build in untried, clicks, normal, shared_features:
        bandit, start = build(rng), process_time()
        bandit.summary()
        seconds = process_time() - start
        print(f"  {build.__name__}: {seconds:.2f} s ({seconds / unit:.2f}×)", flush=True)
