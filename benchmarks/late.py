"""Conversions that come late, and outcomes that come in bulk.

Usage: python -m benchmarks.late [regret silence bulk]
"""

import sys
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import bayesbandits as bb

RATES, WAITS = np.array([0.10, 0.07, 0.05]), np.array([1500, 300, 100])
MODEL = bb.bernoulli_model(3, alpha=1, beta=10)
ROUNDS, BATCH = 10_000, 50


def convert(bandit: bb.Bandit, log_normal: bool, seed: int) -> tuple[float, float]:
    """Return the regret, and the share of the arms whose last 90% interval holds its rate."""
    rng, due, regret = np.random.default_rng(seed), defaultdict(list), 0.0
    for batch in range(ROUNDS // BATCH):
        decisions = bandit.select_many(BATCH)
        arms = np.array([decision.arm for decision in decisions])
        regret += (RATES.max() - RATES[arms]).sum()
        lengths = rng.lognormal(-0.5, 1, BATCH) if log_normal else rng.exponential(1, BATCH)
        rounds = batch * BATCH + np.arange(BATCH) + 1 + (WAITS[arms] * lengths).astype(int)
        for i in np.flatnonzero(rng.random(BATCH) < RATES[arms]):
            due[(rounds[i] - 1) // BATCH].append(decisions[i])
        bandit.update_many(came := due.pop(batch, []), [1] * len(came))
    with warnings.catch_warnings(action="ignore"):  # of the expiry's bias, which is the point
        table = bandit.summary()
    return regret, ((table["lower"] <= RATES) & (table["upper"] >= RATES)).mean()


def regret(runs: int = 60) -> None:
    model = bb.RewardModel(MODEL, {"arm_index": range(3)})
    delay, expiry = {"delay": bb.Delay(rounds=500)}, {"expiry": bb.Expiry(outcome=0, rounds=2000)}
    cases = {"Delay": (delay, False), "Delay, log-normal waits": (delay, True)}
    for name, (settings, log_normal) in (cases | {"Expiry of 2,000": (expiry, False)}).items():
        found = [convert(bb.Bandit(model, seed=s, **settings), log_normal, s) for s in range(runs)]
        (lost, held), (error, _) = np.mean(found, 0), np.std(found, 0, ddof=1) / runs**0.5
        print(f"{name}: regret {lost:.0f} ± {error:.0f}, coverage {held:.0%}", flush=True)


def silence() -> None:
    """Time 20,000 rounds that follow 100,000, of which 5% convert at once and the rest never."""
    rng, times = np.random.default_rng(0), []
    for delay in bb.Delay(rounds=500), None:
        bandit = bb.Bandit(MODEL, delay=delay, seed=0)
        for _ in range(105):
            bandit.update_many(bandit.select_many(1000)[::20], [1] * 50)
        start = perf_counter()
        for converts in (rng.random(20_000) < 0.05).tolist():
            decision = bandit.select()
            if converts or not delay:
                bandit.update(decision, converts)
        times.append((perf_counter() - start) / 20_000 * 1e6)
    print(f"100,000 silent: {times[0]:.0f} µs a round, {times[0] / times[1]:.1f}× a plain one")


def bulk(n: int = 100_000) -> None:
    outcomes, ratios = (np.random.default_rng(0).random(n) < 0.1).astype(int).tolist(), []
    for _ in range(5):
        one, many = (bb.Bandit(MODEL, seed=0) for _ in range(2))
        first, second, start = one.select_many(n), many.select_many(n), perf_counter()
        for decision, outcome in zip(first, outcomes, strict=True):
            one.update(decision, outcome)
        middle = perf_counter()
        many.update_many(second, outcomes)
        ratios.append((middle - start) / (perf_counter() - middle))
    print(f"update_many of {n:,}: {np.median(ratios):.1f}× faster than a loop")
    with TemporaryDirectory() as folder:
        bandit = bb.Bandit(MODEL, journal=Path(folder, "ads.db"), propensities=False)
        decisions, start = bandit.select_many(n), perf_counter()
        bandit.update_many(decisions, outcomes)
        print(f"On SQLite: {n / (perf_counter() - start):,.0f} outcomes a second")


if __name__ == "__main__":
    for work in regret, silence, bulk:
        if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
            work()
