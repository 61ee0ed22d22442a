"""Whether the stopping rules keep their promises in live use. Name the studies to run."""

import sys
from collections import Counter
from time import process_time

import numpy as np
from scipy import stats

import bayesbandits as bb

CHERNOFF = bb.Stop(delta=0.05)


def read_once(**prior):
    return bb.RewardModel(bb.bernoulli_model(2, **prior), {"arm_index": [0, 1]})


def experiment(bandit, rates, rule, seed, visitors=10_000, batch=100, waits=(0, 0)):
    """Report only the conversions, and look after each batch. Return the winner, and when."""
    rng, due = np.random.default_rng(seed), {}
    for made in range(batch, visitors + 1, batch):
        for decision, luck in zip(bandit.select_many(batch), rng.random(batch), strict=True):
            if luck < rates[decision.arm]:
                wait = rng.exponential(waits[decision.arm]) // batch * batch
                due.setdefault(made + wait, []).append(decision)
        for decision in due.pop(made, ()):
            bandit.update(decision, 1)
        try:
            if verdict := bandit.verdict(rule):
                return verdict.arm, made
        except ValueError as error:
            if "came after their Expiry" not in str(error):
                raise
            return "refused", made
    return None, visitors


def report(name, runs, rates, policy=None, rule=CHERNOFF, expiry=2000, floor=0.0, **settings):
    model, expiry, results = read_once(), bb.Expiry(outcome=0, rounds=expiry), []
    for seed in range(runs):
        bandit = bb.Bandit(model, policy, expiry=expiry, floor=floor, seed=seed)
        results.append(experiment(bandit, rates, rule, [seed, 1], **settings))
    stops = [made for winner, made in results if winner in (0, 1)]
    when = f"; median stop at {np.median(stops):,.0f}" if stops else ""
    print(f"{name}: {dict(Counter(winner for winner, _ in results))}{when}", flush=True)


def equal():
    report("5% and 5%", 1000, [0.05, 0.05])


def unequal():
    report("5% and 8%, Thompson", 40, [0.05, 0.08], visitors=30_000)
    report("5% and 8%, a floor of 0.25", 40, [0.05, 0.08], floor=0.25, visitors=30_000)


def pairings():
    small = {"expiry": 400, "visitors": 2000}
    report("equal, a floor", 100, [0.3, 0.3], floor=0.25, **small)
    report("equal, batches of 500", 100, [0.3, 0.3], batch=500, **small)
    report("equal, LUCB", 100, [0.3, 0.3], bb.LUCB(), None, **small)
    report("30% and 50%, halving", 100, [0.3, 0.5], bb.SuccessiveHalving(budget=200), None, **small)
    for wait in 100, 1000:
        name = f"equal, one arm waits {wait}"
        report(name, 100, [0.3, 0.3], floor=0.25, waits=(0, wait), **small)


def forgetting():
    """Why the posterior rules refuse it. The gap is N(0, 1), and each batch adds N(0, 1) noise."""
    rng = np.random.default_rng(0)
    gaps = rng.normal(size=(20_000, 1))
    batches, looks = gaps + rng.normal(size=(len(gaps), 200)), np.arange(1, 201)
    for name, sums, n in ("every batch", batches.cumsum(1), looks), ("the last batch", batches, 1):
        met = np.abs(sums) / np.sqrt(n + 1) >= stats.norm.ppf(0.95)
        wrong = (sums * gaps < 0)[np.arange(len(gaps)), met.argmax(1)][met.any(1)]
        print(f"p_best = 0.95 on {name}: {wrong.mean():.1%} of {len(wrong):,} stops are wrong")


if __name__ == "__main__":
    for study in equal, unequal, pairings, forgetting:
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            start = process_time()
            study()
            print(f"({study.__name__}: {process_time() - start:.0f} s)", flush=True)
