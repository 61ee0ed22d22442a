"""Finding a psychometric threshold in 100 trials, beside a hand-written grid and even play.

Every design meets the same observers, who are drawn from the prior. `threshold RUNS` sets how many.
"""

import sys
from time import process_time

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import entr, expit

import bayesbandits as bb

XS, TRIALS = np.linspace(-3, 3, 31), 100
THRESHOLDS = np.linspace(-4.5, 4.5, 121)
SLOPES = np.exp(0.7 + 0.6 * stats.norm.ppf((np.arange(21) + 0.5) / 21))


def chance(x: np.ndarray, threshold: np.ndarray, slope: np.ndarray) -> np.ndarray:
    return 0.5 + 0.48 * expit(slope * (x - threshold))


def model() -> bb.RewardModel:
    with pm.Model() as curve:
        slope, threshold = pm.LogNormal("slope", 0.7, 0.6), pm.Normal("threshold", 0, 1)
        detected = pm.math.sigmoid(slope * (pm.Data("x", [0.0]) - threshold))
        pm.Bernoulli("correct", 0.5 + 0.48 * detected, observed=[0])
    return bb.RewardModel(curve, {"x": XS})


def observer(seed: int) -> tuple[float, np.ndarray]:
    """Return a true threshold, and the answer that each x would get in each trial."""
    rng = np.random.default_rng(seed)
    threshold, slope = rng.normal(), rng.lognormal(0.7, 0.6)
    return threshold, 1 * (rng.random((TRIALS, 1)) < chance(XS, threshold, slope))


def library(curve: bb.RewardModel, answers: np.ndarray, seed: int) -> tuple[float, float]:
    """Return the threshold's posterior mean, and the mean CPU time of a choice in ms."""
    bandit, spent = bb.Bandit(curve, bb.InformationGain("threshold"), seed=seed), 0.0
    for row in answers:
        start = process_time()
        decision = bandit.select()
        spent += process_time() - start
        bandit.update(decision, row[XS.searchsorted(decision.arm)])
    return bandit.posterior(250).posterior["threshold"].mean().item(), 1e3 * spent / TRIALS


def grid(answers: np.ndarray, is_even: bool) -> float:
    """Play the exact information about the threshold, or each x in turn."""
    table = chance(XS, THRESHOLDS[:, None, None], SLOPES[:, None])
    weights = np.outer(stats.norm.pdf(THRESHOLDS), np.ones(len(SLOPES)))
    for trial, row in enumerate(answers):
        weights /= weights.sum()
        arm = trial * 12 % len(XS)
        if not is_even:
            given = (weights[:, None] @ table)[:, 0] / weights.sum(1, keepdims=True)
            shares = weights.sum(1)
            arm = (entropy(shares @ given) - shares @ entropy(given)).argmax()
        weights *= table[..., arm] if row[arm] else 1 - table[..., arm]
    return weights.sum(1) @ THRESHOLDS / weights.sum()


def entropy(chances: np.ndarray) -> np.ndarray:
    return entr(chances) + entr(1 - chances)


def main(runs: int = 400) -> None:
    curve, errors, times = model(), [], []
    for run in range(runs):
        threshold, answers = observer(run)
        found, time = library(curve, answers, run)
        errors.append(np.array([found, grid(answers, False), grid(answers, True)]) - threshold)
        times.append(time)
    squares = np.square(errors).T
    rmses = np.sqrt(squares.mean(1))
    # By the delta method, these have the standard error of each RMSE.
    parts = squares / (2 * rmses[:, None])
    for name, rmse, own in zip(["InformationGain", "grid", "even"], rmses, parts, strict=True):
        print(f"{name}: RMSE {rmse:.3f} ± {stats.sem(own):.3f}")
    print(f"Less the grid's: {rmses[0] - rmses[1]:.3f} ± {stats.sem(parts[0] - parts[1]):.3f}")
    print(f"A choice: {np.mean(times):.2f} ± {stats.sem(times):.2f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
