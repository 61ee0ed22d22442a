"""Dose finding beside BOIN (Liu and Yuan, 2015): ten cohorts of three, for a toxicity of 0.30.

With no argument it plays the library's design on six published scenarios. `tune` chooses that
design, in a NumPy twin of the bandit and on random scenarios.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.optimize import differential_evolution, isotonic_regression
from scipy.special import expit, logit, softmax

import bayesbandits as bb

TARGET, DOSES, COHORTS, SIZE, NONE = 0.3, 5, 10, 3, -1
SCENARIOS = [
    [0.30, 0.42, 0.50, 0.60, 0.65],
    [0.15, 0.27, 0.40, 0.50, 0.65],
    [0.08, 0.15, 0.31, 0.45, 0.55],
    [0.09, 0.12, 0.15, 0.30, 0.45],
    [0.05, 0.08, 0.10, 0.14, 0.30],
    [0.40, 0.55, 0.65, 0.75, 0.85],
]
# A logistic curve on a grid: the dose level at which it meets the target, and its slope there.
CROSSINGS, SLOPES = np.linspace(-3, 7, 41), np.geomspace(0.25, 2, 5)


class Design(NamedTuple):
    centre: float  # of the crossing's prior
    spread: float
    slope: float  # the prior's median
    slope_spread: float
    limit: float  # a dose must be within this toxicity,
    chance: float  # with this chance
    aim: float  # the reward is the closeness to this,
    width: float  # on this scale

    def priors(self) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.log(SLOPES / self.slope) / self.slope_spread
        crossings = (CROSSINGS - self.centre) / self.spread
        return softmax(-(crossings**2) / 2), softmax(-(slopes**2) / 2)


CHOSEN = Design(1.26, 3.77, 0.69, 0.75, 0.37, 0.28, 0.31, 0.16)  # by `tune`


def bandit(design: Design) -> bb.Bandit:
    crossings, slopes = design.priors()
    with pm.Model() as curve:
        crossing = pm.math.constant(CROSSINGS)[pm.Categorical("crossing", crossings)]
        slope = pm.math.constant(SLOPES)[pm.Categorical("slope", slopes)]
        log_odds = logit(TARGET) + slope * (pm.Data("dose", np.array([0])) - crossing)
        toxicity = pm.Deterministic("toxicity", pm.math.sigmoid(log_odds))
        pm.Bernoulli("toxic", toxicity, observed=[0])
        pm.Deterministic("closeness", pm.math.exp(-(((toxicity - design.aim) / design.width) ** 2)))
    safe = bb.Constraint("toxicity", at_most=design.limit, chance=design.chance)
    return bb.Bandit(
        bb.RewardModel(curve, {"dose": range(DOSES)}, "closeness"),
        bb.ThompsonSampling(scale=0),
        constraints=[safe, bb.Escalation("dose")],
    )


def library(toxicities: list[float], own: bb.Bandit, runs: int, seed: int) -> tuple:
    """Return each trial's named dose, and its number of toxicities."""
    with pm.Model() as free:
        rate = pm.Beta("rate", 1, 1, shape=DOSES)[pm.Data("dose", np.array([0]))]
        pm.Bernoulli("toxic", pm.Deterministic("toxicity", rate), observed=[0])
    truth = bb.Environment.from_model(
        bb.RewardModel(free, {"dose": range(DOSES)}), {"rate": toxicities}
    )
    size = {"horizon": COHORTS * SIZE, "batch": SIZE, "runs": runs}
    result = bb.simulate(truth, {"own": own}, **size, seed=seed, together=True, progress=False)
    named = result.named.to_numpy()[0]
    return np.where(named.any(1), named.argmax(1), NONE), result.outcomes.to_numpy()[0].sum((1, 2))


def boin(truths: np.ndarray, rng: np.random.Generator) -> tuple:
    """Play one trial for each row of true toxicities."""
    trials = np.arange(len(truths))
    treated, toxic = np.zeros((2, *truths.shape))
    dose, top = np.zeros(len(truths), int), np.full(len(truths), DOSES - 1)
    for _ in range(COHORTS):
        at = trials[top >= 0], dose[top >= 0]
        treated[at] += SIZE
        toxic[at] += rng.binomial(SIZE, truths[at])
        n, y = treated[at], toxic[at]
        top[at[0]] = np.where(stats.beta.sf(TARGET, 1 + y, 1 + n - y) > 0.95, at[1] - 1, top[at[0]])
        step = 1 * (y / n <= 0.236) - (y / n >= 0.359)
        dose[at[0]] = np.minimum(at[1] + step, top[at[0]]).clip(0)
    named = np.full(len(truths), NONE)
    for trial in trials[top >= 0]:
        kept = np.flatnonzero(treated[trial, : top[trial] + 1])
        n, y = treated[trial, kept] + 0.1, toxic[trial, kept] + 0.05
        rates = isotonic_regression(y / n, weights=n**2 * (n + 1) / (y * (n - y))).x
        # Of tied doses, the highest is taken below the target, and the lowest above it.
        named[trial] = kept[abs(rates + 1e-10 * kept - TARGET).argmin()]
    return named, toxic.sum(1)


def twin(truths: np.ndarray, design: Design, rng: np.random.Generator) -> tuple:
    offsets = np.arange(DOSES) - CROSSINGS[:, None, None]
    curves = expit(logit(TARGET) + SLOPES[:, None] * offsets).reshape(-1, DOSES)
    rewards = np.exp(-(((curves - design.aim) / design.width) ** 2))
    logs = np.log(np.hstack([curves, 1 - curves]))
    prior, trials = np.outer(*design.priors()).ravel(), np.arange(len(truths))
    counts, going = np.zeros((len(truths), 2, DOSES), int), np.ones(len(truths), bool)
    for cohort in range(COHORTS + 1):
        codes, seen = pd.factorize(counts.reshape(len(truths), -1) @ 31 ** np.arange(2 * DOSES))
        weights = prior * np.exp(seen[:, None] // 31 ** np.arange(2 * DOSES) % 31 @ logs.T)
        weights /= weights.sum(1, keepdims=True)  # by distinct history, of which there are few
        scores, tried = (weights @ rewards)[codes], counts.any(1).sum(1, keepdims=True)
        allowed = (weights @ (curves <= design.limit) >= design.chance)[codes]
        allowed &= np.arange(DOSES) < tried + (cohort < COHORTS)
        going &= allowed.any(1)
        if cohort == COHORTS:
            break
        dose = np.where(allowed, scores, -np.inf).argmax(1)
        toxic = (rng.random((SIZE, len(truths))) < truths[trials, dose]).sum(0)
        counts[trials, :, dose] += np.column_stack([toxic, SIZE - toxic]) * going[:, None]
    return np.where(going, np.where(allowed, scores, -np.inf).argmax(1), NONE), counts[:, 0].sum(1)


def random_scenarios(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return toxicities, and the right dose. In a sixth of them, even the lowest is too toxic."""
    right = rng.integers(NONE, DOSES, n)
    steps = rng.uniform(0.25, 1.0, (n, DOSES)).cumsum(1)
    near = np.where(right == NONE, rng.uniform(0.36, 0.48, n), rng.uniform(0.27, 0.33, n))
    return expit(steps + (logit(near) - steps[np.arange(n), right.clip(0)])[:, None]), right


def tune() -> None:
    """Seek the most correct selections, with a margin on BOIN's toxicities and on its stops."""
    rng = np.random.default_rng(0)

    def figures(trials: tuple, right: np.ndarray) -> np.ndarray:
        hits, some = trials[0] == right, right != NONE
        return np.array([hits[some].mean(), trials[1][some].mean(), hits[~some].mean()])

    def loss(point: np.ndarray) -> float:
        trials = twin(truths[:some], Design(*point.round(2)), np.random.default_rng(0))
        correct, toxicities, stops = figures(trials, right[:some]) - rival
        return 0.2 * max(toxicities + 0.05, 0) + max(0.02 - stops, 0) - correct

    (truths, right), some = random_scenarios(100_000, rng), 12_000
    rival = figures(boin(truths, rng), right)
    lower, upper = [0, 1.5, 0.4, 0.2, 0.25, 0.03, 0.26, 0.04], [4, 6, 1.2, 0.8, 0.4, 0.3, 0.34, 0.2]
    found = differential_evolution(
        loss, list(zip(lower, upper, strict=True)), popsize=5, maxiter=25, polish=False, rng=rng
    )
    design = Design(*found.x.round(2).tolist())
    print(design, "\nCorrect, toxicities, stops:", figures(twin(truths, design, rng), right))
    print("BOIN:", rival)


def compare(runs: int = 1000) -> None:
    own, rng, rows = bandit(CHOSEN), np.random.default_rng(1), {}
    for seed, toxicities in enumerate(SCENARIOS):
        truths = np.tile(toxicities, (10_000, 1))
        right = NONE if toxicities[0] > 0.35 else abs(truths[0] - TARGET).argmin()
        for name, (named, toxic) in {
            "library": library(toxicities, own, runs, seed),
            "twin": twin(truths, CHOSEN, rng),
            "BOIN": boin(truths, rng),
        }.items():
            hits = 100 * (named == right)
            rows[name, seed] = [hits.mean(), stats.sem(hits), toxic.mean(), stats.sem(toxic)]
    table = pd.DataFrame(rows, ["right", "se", "toxicities", "se_"]).T.sort_index()
    print(table.round(2))
    five = table.drop(index=len(SCENARIOS) - 1, level=1)
    errors = (five[["se", "se_"]] ** 2).groupby(level=0).sum() ** 0.5 / 5
    print("The first five:", five.groupby(level=0).mean().assign(**errors).round(2), sep="\n")


if __name__ == "__main__":
    tune() if sys.argv[1:] == ["tune"] else compare()
