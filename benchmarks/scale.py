"""Time and memory at a size and at ten times it. Each case runs in a process of its own.

Run as: python -m benchmarks.scale [CASE ...]. Memory is the rise in the peak, after the imports.
"""

import resource
import subprocess
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import expit

import bayesbandits as bb
from benchmarks.timing import play
from benchmarks.workloads import emax_reward_model, true_effect

rng = np.random.default_rng(0)
# A model, the rounds to play, and functions that give a context and a decision's outcome.
type Case = tuple[Any, int, Callable[[], Any], Callable[[bb.Decision], float]]


def conjugate_rounds(size: int) -> Case:
    return bb.bernoulli_model(10), size, lambda: None, lambda d: rng.random() < d.arm / 20


def smc_rounds(size: int) -> Case:
    return emax_reward_model(), size, lambda: None, lambda d: rng.normal(true_effect(d.arm), 0.5)


def conjugate_arms(size: int) -> Case:
    return bb.bernoulli_model(size), 1000, lambda: None, lambda d: rng.random() < d.arm / size


def arms_on_shared_features(size: int) -> Case:
    with pm.Model() as model:
        mean = pm.Data("features", np.zeros((1, 20))) @ pm.Normal("w", shape=20)
        pm.Normal("y", mean, 1, observed=[0.0])
    model = bb.RewardModel(model, {"features": rng.normal(size=(size, 20))})
    return model, 2000, lambda: None, lambda d: rng.normal(d.inputs["features"].sum())


def dense_features(size: int) -> Case:
    def outcome(decision: bb.Decision) -> float:
        return rng.normal(decision.inputs["x"][decision.arm])

    return bb.linear_model(10, size), 1000, lambda: {"x": rng.normal(size=size)}, outcome


def sparse_features(size: int) -> Case:
    """Each context has a constant, and three of the other features."""

    def context() -> dict[str, np.ndarray]:
        x = np.zeros(size)
        x[[0, *rng.integers(size, size=3)]] = 1
        return {"x": x}

    def outcome(decision: bb.Decision) -> float:
        return rng.random() < expit(decision.arm - 1)

    return bb.logistic_model(2, size), 1000, context, outcome


CASES = {
    conjugate_rounds: 10**7,
    smc_rounds: 10**6,
    conjugate_arms: 10**5,
    arms_on_shared_features: 10**4,
    dense_features: 1000,
    sparse_features: 10**5,
}


def measure(case: Callable[[int], Case], size: int) -> None:
    bb.Bandit(bb.bernoulli_model(2)).select()
    memory, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, perf_counter()
    model, rounds, context, outcome = case(size)
    bandit, built = bb.Bandit(model, seed=0), perf_counter()

    def step(_: int) -> float:
        decision = bandit.select(context())
        bandit.update(decision, outcome(decision))
        return 0

    tenths = [play(step, min(rounds // 10, 10**4)) for _ in range(max(10, rounds // 10**4))]
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024
    kept = sum(len(b) * b.itemsize for b in bandit._loop.history.buffers().values())
    print(
        f"{case.__name__} {size:,} ({bandit.engine.name}): set-up {built - start:.1f} s, "
        f"{np.mean([t.mean for t in tenths]):,.0f} µs a round, worst "
        f"{max(t.worst for t in tenths) / 1000:,.0f} ms, {grown:,.0f} MB, "
        f"history {kept / rounds:,.0f} B a round",
        flush=True,
    )


if __name__ == "__main__":
    if sys.argv[-1].isdecimal():
        measure(globals()[sys.argv[1]], int(sys.argv[2]))
    else:
        for name, largest in ((case.__name__, size) for case, size in CASES.items()):
            for size in (largest // 10, largest) if name in sys.argv or not sys.argv[1:] else ():
                subprocess.run(
                    [sys.executable, "-m", "benchmarks.scale", name, str(size)], check=True
                )
