"""Coverage of `evaluate` on simulated logs, and its verdict on the Open Bandit Dataset.

python -m benchmarks.off_policy [--runs 400] [--data ../shared/data/obd]

The Open Bandit Dataset is ZOZO's (Saito et al. 2020).
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbandits as bb

COMMON, RARE = np.array([0.2, 0.3, 0.5]), np.array([0.002, 0.004, 0.008])
EVEN, WORST, BEST = [1 / 3] * 3, [1, 0, 0], [0, 0, 1]


class Fixed(bb.Policy):
    def __init__(self, chances):
        self.chances = np.array(chances, float)

    def choose(self, situation, rng):
        return int(rng.choice(len(self.chances), p=self.chances))

    def probabilities(self, situation, rng):
        return self.chances


def uniform_log(rates, n, rng):
    arm = rng.integers(len(rates), size=n)
    reward = rng.random(n) < rates[arm]
    return pd.DataFrame({"arm": arm, "reward": reward * 1.0, "propensity": 1 / len(rates)})


def thompson_log(rates, n, rng, floor=0.0, batch=10):
    """Beta-Bernoulli Thompson sampling, with propensities from 1,000 draws as in the library."""
    wins, losses, parts = np.ones(len(rates)), np.ones(len(rates)), []
    for _ in range(n // batch):
        best = rng.beta(wins, losses, (1000, len(rates))).argmax(1)
        chances = floor + (1 - floor * len(rates)) * np.bincount(best, minlength=len(rates)) / 1000
        arm = rng.choice(len(rates), batch, p=chances)
        reward = rng.random(batch) < rates[arm]
        np.add.at(wins, arm, reward)
        np.add.at(losses, arm, ~reward)
        parts.append(np.column_stack([arm, reward, chances[arm]]))
    return pd.DataFrame(np.vstack(parts), columns=["arm", "reward", "propensity"])


def normal_log(means, n, rng):
    log = uniform_log(means, n, rng)
    return log.assign(reward=rng.normal(means[log["arm"]], 1))


def coverage(logs, means, chances):
    """Return each estimator's coverage and median width, and the share of logs that warned."""
    bandit, truth = bb.Bandit(range(len(means)), Fixed(chances)), means @ chances
    tables, warned = [], 0
    bounds = (0, 1) if means.max() <= 1 else (means.min() - 6, means.max() + 6)
    for seed, log in enumerate(logs):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tables.append(bb.evaluate(bandit, log, bounds=bounds, seed=seed))
        warned += any(w.category is bb.OverlapWarning for w in caught)
    table = pd.concat(tables)
    covered = ((table["lower"] <= truth) & (truth <= table["upper"])).groupby("estimator").mean()
    return (
        covered,
        (table["upper"] - table["lower"]).groupby("estimator").median(),
        warned / len(logs),
    )


def simulated(runs):
    rng, rows = np.random.default_rng(0), {}
    for name, means, make in [
        ("uniform", COMMON, uniform_log),
        ("uniform, 5 clicks", RARE, uniform_log),
        ("uniform, Normal", 100 + COMMON, normal_log),
        ("Thompson, floor 5%", COMMON, lambda *a: thompson_log(*a, floor=0.05)),
        ("Thompson", COMMON, thompson_log),
        ("Thompson, equal arms", np.full(3, 0.5), thompson_log),
        ("Thompson, far arms", np.array([0.05, 0.5, 0.95]), thompson_log),
        ("Thompson, 5 clicks", RARE, thompson_log),
    ]:
        logs = [make(means, 1000, rng) for _ in range(runs)]
        for policy, chances in {"even": EVEN, "worst": WORST, "best": BEST}.items():
            covered, width, warned = coverage(logs, means, chances)
            rows[name, policy] = {n: f"{covered[n]:.2f} ({width[n]:.3f})" for n in covered.index}
            rows[name, policy]["warned"] = f"{warned:.2f}"
    print(f"Coverage (median width) of 90% intervals, on {runs} logs of 1,000 rounds")
    print(pd.DataFrame(rows).T.to_string(), flush=True)


def contextual(runs):
    """Log with the library's own Thompson sampling, where each arm is best on one side of 0."""
    rng, model, tables = np.random.default_rng(0), bb.linear_model(2, n_features=2), []
    for seed in range(runs):
        logger = bb.Bandit(model, floor=0.05, propensities=True, seed=seed)
        for x in (xs := rng.choice([-2, -1, 1, 2], 500)):
            decision = logger.select({"x": [1.0, x]})
            logger.update(decision, rng.normal(x * decision.arm, 0.5))
        target = bb.Bandit(model, Fixed([0.2, 0.8]))
        with warnings.catch_warnings(action="ignore", category=bb.OverlapWarning):
            table = bb.evaluate(target, logger.history(), bounds=(-5, 5), seed=seed)
        tables.append(table[["estimate", "lower", "upper"]] - 0.8 * xs.mean())
    errors = pd.concat(tables).eval("covered = lower <= 0 <= upper").eval("width = upper - lower")
    print(f"\nContextual Thompson sampling, floor 5%, on {runs} logs of 500 rounds")
    means = errors.rename(columns={"estimate": "bias"}).groupby("estimator").mean()
    print(means[["covered", "width", "bias"]].round(3), flush=True)


def open_bandit(folder):
    names = {"item_id": "arm", "click": "reward", "propensity_score": "propensity"}
    logs = {
        name: pd.read_csv(folder / name / "men.csv", usecols=list(names)).rename(columns=names)
        for name in ("random", "bts")
    }
    model = bb.bernoulli_model(34, alpha=1, beta=200)
    trained = bb.Bandit(model, seed=0)
    trained.learn(logs["bts"])
    mix = np.bincount(logs["bts"]["arm"], minlength=34) / len(logs["bts"])
    for name, log in logs.items():
        print(f"\nThe {name} log earned {100 * log['reward'].mean():.2f} clicks in 100")
    for title, bandit, log, learning in [
        ("Uniform play", bb.Bandit(model, Fixed([1 / 34] * 34)), "random", False),
        ("Uniform play", bb.Bandit(model, Fixed([1 / 34] * 34)), "bts", False),
        ("The bts log's mix of items", bb.Bandit(model, Fixed(mix)), "random", False),
        ("Thompson sampling, trained on the bts log", trained, "random", False),
        ("Thompson sampling, learning", bb.Bandit(model, seed=0), "random", True),
    ]:
        table = bb.evaluate(bandit, logs[log], learning=learning)
        table[["estimate", "lower", "upper"]] *= 100
        print(f"\n{title}, on the {log} log (clicks in 100)\n{table.round(2)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/obd"))
    arguments = parser.parse_args()
    if arguments.runs:
        simulated(arguments.runs)
        contextual(max(1, arguments.runs // 4))
    if arguments.data.exists():
        open_bandit(arguments.data)
    else:
        print(f"Skipped the Open Bandit Dataset: there is no {arguments.data}")
