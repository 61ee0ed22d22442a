"""Conversions that come late, and outcomes that come in bulk.

Usage: python -m benchmarks.late [clicks models early waits delay silence bulk]
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from unittest.mock import patch

import numpy as np
import pymc as pm
from scipy.special import expit

import bayesbandits as bb

RATES, WAITS = np.array([0.10, 0.07, 0.05]), np.array([1500, 300, 100])
CLICKS = np.array([0.04, 0.06, 0.09])
MODEL = bb.bernoulli_model(3, alpha=1, beta=10)
ROUNDS, BATCH = 10_000, 50
HOUR = bb.Expiry(outcome=0, seconds=3600)


def exponential(rng, arms):
    return rng.exponential(300, len(arms))


def serve(model, rates, seed, wait: Callable = exponential, minutes=180, **settings):
    """Serve 60 visitors a minute, and report only their clicks.

    `rates` runs over arm, or over arm and a yes-or-no context. Return the regret, and the share of
    the 90% intervals that hold their rate after each of 15, 60 and 180 minutes.
    """
    rng, now, due, regret, held = np.random.default_rng(seed), [1e9], defaultdict(list), 0.0, []
    by_context = rates.reshape(len(rates), -1)
    contexts = [{"x": [1.0, kind]} for kind in (0.0, 1.0)] if rates.ndim > 1 else [{}]
    modules = "data.history", "loop.deciding", "loop.reporting", "choice.choosing"
    names = ["unix_time", "time", "time", "time"]
    bandit = bb.Bandit(model, expiry=HOUR, floor=0.02, seed=seed, **settings)
    clocks = [patch(f"bayesbandits.{m}.{n}", lambda: now[0]) for m, n in zip(modules, names)]  # noqa: B905
    with clocks[0], clocks[1], clocks[2], clocks[3]:
        positions = {label: at for at, label in enumerate(bandit.summary(contexts[0]).index)}
        for minute in range(1, minutes + 1):
            kinds = rng.integers(len(contexts), size=60)
            visits = bandit.select_many([contexts[kind] for kind in kinds])
            arms = np.array([positions[visit.arm] for visit in visits])
            regret += (by_context.max(0)[kinds] - by_context[arms, kinds]).sum()
            waits = wait(rng, arms)
            for i in np.flatnonzero(rng.random(60) < by_context[arms, kinds]):
                due[minute + int(waits[i] // 60)].append(visits[i])
            now[0] += 60
            clicks = due.pop(minute, [])
            bandit.update_many(clicks, [1] * len(clicks))
            if minute in (15, 60, 180):
                tables = zip(map(bandit.summary, contexts), by_context.T, strict=True)
                held.append(np.mean([(t["lower"] <= r) & (r <= t["upper"]) for t, r in tables]))
    return regret, *held


def _show(name: str, found: list) -> None:
    (lost, *held), error = np.mean(found, 0), np.std(found, 0, ddof=1)[0] / len(found) ** 0.5
    covered = ", ".join(f"{share:.0%}" for share in held)
    print(
        f"{name}, {len(found)} runs: regret {lost:.0f} ± {error:.0f}, cover {covered}", flush=True
    )


def coins():
    return bb.RewardModel(bb.bernoulli_model(3), {"arm_index": range(3)})


def clicks(runs: int = 40) -> None:
    model = coins()
    _show("An hour's expiry", [serve(model, CLICKS, seed) for seed in range(runs)])


def waits(runs: int = 10) -> None:
    """Laws of the wait that are not in the bandit's list, or that differ by arm."""
    laws = {
        "log-normal": lambda rng, arms: rng.lognormal(5.2, 1, len(arms)),
        "half at once, half after 20 minutes": lambda rng, arms: rng.choice([0, 1200], len(arms)),
        "the best arm 10 times slower": lambda rng, arms: rng.exponential(60 + 540 * (arms == 2)),
    }
    model = coins()
    for name, law in laws.items():
        _show(name, [serve(model, CLICKS, seed, law) for seed in range(runs)])


def logistic():
    with pm.Model() as model:
        weights = pm.Normal("w", [-2.5, 0], 0.5, shape=(3, 2))[pm.Data("arm", np.array([0]))]
        logit = (weights * pm.Data("x", np.ones((1, 2)))).sum(1)
        pm.Bernoulli("click", logit_p=logit, observed=[0])

    def truth(rng):
        return expit(rng.normal([-2.5, 0], 0.5, (3, 2)) @ [[1, 1], [0, 1]])

    return bb.RewardModel(model, {"arm": range(3)}), truth


def hierarchy():
    with pm.Model() as model:
        logits = pm.Normal("logit", pm.Normal("mu", -2.5, 0.5), pm.HalfNormal("tau", 0.5), shape=10)
        pm.Bernoulli("click", logit_p=logits[pm.Data("arm", np.array([0]))], observed=[0])

    def truth(rng):
        return expit(rng.normal(rng.normal(-2.5, 0.5), abs(rng.normal(0, 0.5)), 10))

    return bb.RewardModel(model, {"arm": range(10)}), truth


def curve():
    sizes = np.linspace(0, 2, 6)
    with pm.Model() as model:
        gap = pm.Data("size", [0.0]) - pm.Normal("peak", 1, 0.5)
        pm.Bernoulli("click", pm.Beta("top", 3, 27) * pm.math.exp(-(gap**2)), observed=[0])

    def truth(rng):
        return rng.beta(3, 27) * np.exp(-((sizes - rng.normal(1, 0.5)) ** 2))

    return bb.RewardModel(model, {"size": sizes}), truth


def models(runs: int = 10) -> None:
    """Each run's rates are drawn from the model's prior."""
    for build in logistic, hierarchy, curve:
        (model, truth), start = build(), process_time()
        found = [serve(model, truth(np.random.default_rng([s, 1])), s) for s in range(runs)]
        _show(f"{build.__name__} ({(process_time() - start) / runs:.1f} s a run)", found)


def early(runs: int = 170) -> None:
    """A hierarchy's arms miss together, so its coverage needs many runs. These last 15 minutes."""
    model, truth = hierarchy()
    worlds = [truth(np.random.default_rng([seed, 1])) for seed in range(runs)]
    _show("hierarchy", [serve(model, rates, s, minutes=15) for s, rates in enumerate(worlds)])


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
    table = bandit.summary()
    return regret, ((table["lower"] <= RATES) & (table["upper"] >= RATES)).mean()


def delay(runs: int = 20) -> None:
    model = bb.RewardModel(MODEL, {"arm_index": range(3)})
    guess, expiry = {"delay": bb.Delay(rounds=500)}, {"expiry": bb.Expiry(outcome=0, rounds=2000)}
    cases = {"Delay": (guess, False), "Delay, log-normal waits": (guess, True)}
    for name, (settings, log_normal) in (cases | {"Expiry of 2,000": (expiry, False)}).items():
        bandits = (bb.Bandit(model, seed=seed, **settings) for seed in range(runs))
        _show(name, [convert(bandit, log_normal, seed) for seed, bandit in enumerate(bandits)])


def silence() -> None:
    """Time 20,000 rounds that follow 100,000, of which 5% convert at once and the rest never."""
    rules = {
        "Delay": {"delay": bb.Delay(rounds=500)},
        "Expiry in rounds": {"expiry": bb.Expiry(outcome=0, rounds=100_000)},
        "Expiry in seconds": {"expiry": HOUR},
    }
    contexts = {
        "Bernoulli": (MODEL, lambda rng, n: [{}] * n),
        "logistic, two contexts": (
            bb.logistic_model(3, 2),
            lambda rng, n: [{"x": x} for x in np.column_stack([np.ones(n), rng.random(n) < 0.5])],
        ),
        "logistic, every context new": (
            bb.logistic_model(3, 2),
            lambda rng, n: [{"x": x} for x in np.column_stack([np.ones(n), rng.random(n)])],
        ),
    }
    for kind, (model, draw) in contexts.items():
        plain = _time_rounds(bb.Bandit(model, seed=0), draw, failures=True)
        for name, settings in rules.items() if kind == "Bernoulli" else list(rules.items())[1:2]:
            cost = _time_rounds(bb.Bandit(model, seed=0, **settings), draw, failures=False)
            print(f"{kind}, {name}: {cost:.0f} µs, {cost / plain:.1f}× a plain round", flush=True)


def _time_rounds(bandit: bb.Bandit, draw: Callable, failures: bool) -> float:
    rng = np.random.default_rng(0)
    for _ in range(5):
        visits, converts = bandit.select_many(draw(rng, 21_000)), rng.random(21_000) < 0.05
        told = np.flatnonzero(converts | failures)
        bandit.update_many([visits[i] for i in told], converts[told])
    rounds = list(zip(draw(rng, 20_000), (rng.random(20_000) < 0.05).tolist(), strict=True))
    bandit.select(rounds[0][0] or None)
    start = process_time()
    for context, converts in rounds:
        decision = bandit.select(context or None)
        if converts or failures:
            bandit.update(decision, converts)
    return (process_time() - start) / len(rounds) * 1e6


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
    for work in clicks, models, early, waits, delay, silence, bulk:
        if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
            work()
