"""What the default builders and `TSUCB` earn and cost with nothing tuned.

Usage: python -m benchmarks.defaults [units] [cost] [ts_ucb]
"""

import sys
from collections.abc import Callable
from functools import partial
from time import thread_time
from typing import Any

import numpy as np
import pandas as pd

import bayesbandits as bb

# The priors that the builders had when they did not learn their units.
FIXED = {
    "gaussian": {"prior_mean": 0, "prior_sd": 1, "noise_sd": 1},
    "poisson": {"beta": 1},
    "linear": {"prior_sd": 1, "noise_sd": 1},
    "logistic": {"prior_sd": 1},
}


def with_error(values: Any) -> str:
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.1f}"


def regret(model: Any, as_context: Callable, factor: float, zero: float, seed: int) -> float:
    """Three arms earn 50, 55 and 60 with an sd of 20, and a feature matters if the model has it."""
    rng = np.random.default_rng(seed)
    bandit, lost = bb.Bandit(model, seed=seed), 0.0
    for x in rng.normal(size=400):
        context = as_context(x)
        means = np.array([50, 55, 60]) + (np.array([8, 0, -4]) * x if context else 0)
        decision = bandit.select(context)
        bandit.update(decision, zero + factor * rng.normal(means[decision.arm], 20))
        lost += means.max() - means[decision.arm]
    return lost


def units() -> None:
    arms = {"arm_index": range(3)}
    typical = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)})
    models = {
        "gaussian_model": (bb.RewardModel(bb.gaussian_model(3), arms), lambda x: None),
        "linear_model": (bb.RewardModel(bb.linear_model(3, 2), arms), lambda x: {"x": [1.0, x]}),
        "tabular_model": (bb.tabular_model(3, typical), lambda x: {"x": x}),
    }
    for name, model in models.items():
        for factor, zero in (1, 0), (1e-6, 0), (1e6, 0), (1, 1e6):
            regrets = [regret(*model, factor, zero, seed) for seed in range(12)]
            print(f"{name}, {factor:g} × reward + {zero:g}: {with_error(regrets)}", flush=True)


def seconds(model: Any, policy: Any, family: str, seed: int, rounds: int = 2000) -> float:
    rng = np.random.default_rng(seed)
    x, has_context = rng.normal(size=(rounds, 20)), family in ("linear", "logistic")
    means = (
        x @ rng.normal(0, 0.45, (20, 10)) if has_context else np.tile(rng.random(10), (rounds, 1))
    )
    if family in ("gaussian", "linear"):
        outcomes = rng.normal(means)
    elif family == "poisson":
        outcomes = rng.poisson(3 * means)
    else:
        outcomes = rng.random(means.shape) < (1 / (1 + np.exp(-means)) if has_context else means)
    bandit, start = bb.Bandit(model, policy, seed=seed), thread_time()
    for row, seen in zip(x, outcomes.tolist(), strict=True):
        decision = bandit.select({"x": row} if has_context else None)
        bandit.update(decision, seen[decision.arm])
    return (thread_time() - start) / rounds


def ratio(work: str, ours: Callable[[int], float], other: Callable[[int], float]) -> None:
    ours_, others = np.median([(ours(seed), other(seed)) for seed in range(3)], 0) * 1e6
    print(f"{work}: {ours_:.0f} µs against {others:.0f} µs, or {ours_ / others:.2f}×", flush=True)


def cost() -> None:
    for family, fixed in FIXED.items():
        shape = (10, 20) if family in ("linear", "logistic") else (10,)
        build = partial(getattr(bb, f"{family}_model"), *shape)
        models = (bb.RewardModel(m, {"arm_index": range(10)}) for m in (build(), build(**fixed)))
        rounds = (partial(seconds, model, bb.ThompsonSampling(), family) for model in models)
        ratio(f"{family}_model, learned against fixed", *rounds)
    model = bb.RewardModel(bb.bernoulli_model(10), {"arm_index": range(10)})
    rounds = (partial(seconds, model, p, "bernoulli") for p in (bb.TSUCB(), bb.ThompsonSampling()))
    ratio("TSUCB against Thompson sampling", *rounds)


def ts_ucb() -> None:
    """Ten Bernoulli arms whose rates are uniform, for 1,000 rounds."""
    model = bb.RewardModel(bb.bernoulli_model(10), {"arm_index": range(10)})
    for batch, runs in (50, 150), (1, 400):
        for policy in bb.TSUCB(), bb.ThompsonSampling():
            regrets = []
            for seed in range(runs):
                rng, bandit = np.random.default_rng(seed), bb.Bandit(model, policy, seed=seed)
                rates, played = rng.random(10), []
                for _ in range(1000 // batch):
                    for decision in bandit.select_many(batch) if batch > 1 else [bandit.select()]:
                        bandit.update(decision, rng.random() < rates[decision.arm])
                        played.append(decision.arm)
                regrets.append((rates.max() - rates[played]).sum())
            print(f"{policy} in batches of {batch}: {with_error(regrets)}", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["units", "cost", "ts_ucb"]:
        globals()[part]()
