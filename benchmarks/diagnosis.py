"""How often `diagnose` warns, on data that Thompson sampling collected.

Run as: python -m benchmarks.diagnosis [RUNS [CASE ...]]. For a right model, each run draws its
truth from the prior. The wrong ones get a fifth of the runs.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import bayesbandits as bb

DOSES = [0, 5, 10, 20, 40, 80, 160]


@dataclass
class Case:
    model: object
    # From a generator to a function of the round, the arm and the context, which gives an outcome.
    truth: Callable
    rounds: int = 400
    features: int = 0
    floor: float = 0.0


def dose_model(curve: Callable) -> bb.RewardModel:
    with pm.Model() as model:
        dose = pm.Data("dose", [0.0])
        effect = pm.Normal("base", 0, 1) + curve(dose)
        pm.Normal("response", effect, 0.5, observed=[0.0])
        pm.Deterministic("utility", effect - 0.004 * dose)
    return bb.RewardModel(model, {"dose": DOSES}, "utility")


def coins(chances: Callable) -> Callable:
    def truth(rng):
        p = chances(rng)
        return lambda t, arm, x: rng.random() < p[arm]

    return truth


def counts(rng):
    rates = rng.exponential(size=10)
    return lambda t, arm, x: rng.poisson(rates[arm])


def normal_arms(arms: int, sd: float) -> Case:
    def truth(rng):
        means = rng.normal(0, sd, arms)
        return lambda t, arm, x: rng.normal(means[arm])

    return Case(bb.gaussian_model(arms, prior_mean=0, prior_sd=sd, noise_sd=1), truth)


def linear(rng):
    weights = rng.normal(size=(4, 3))
    return lambda t, arm, x: rng.normal(weights[arm] @ x)


def logistic(rng):
    weights = rng.normal(size=(4, 5))
    return lambda t, arm, x: rng.random() < expit(weights[arm] @ x)


def any_emax(rng):
    base, top, ed50 = rng.normal(), abs(rng.normal(0, 2)), rng.lognormal(3, 1)
    return lambda t, dose, x: rng.normal(base + top * dose / (ed50 + dose), 0.5)


def one_emax(rng):
    return lambda t, dose, x: rng.normal(1.5 * dose / (8 + dose), 0.5)


def fading(rng):
    return lambda t, arm, x: rng.random() < [0.2, 0.3, 0.6 if t < 200 else 0.35][arm]


def overdispersed(rng):
    return lambda t, arm, x: rng.poisson(rng.gamma(2, (1 + arm) / 2))


def curved(rng):
    straight = linear(rng)
    return lambda t, arm, x: straight(t, arm, x) + 0.5 * (x[0] ** 2 - 1)


def far_from_the_prior(rng):
    return lambda t, arm, x: rng.normal(5 + 0.2 * arm)


def cases() -> tuple[dict[str, Case], dict[str, Case]]:
    line = dose_model(lambda dose: pm.Normal("slope", 0, 0.02) * dose)
    emax = dose_model(lambda d: pm.HalfNormal("top", 2) * d / (pm.LogNormal("ed50", 3, 1) + d))
    right = {
        "bernoulli": Case(bb.bernoulli_model(5), coins(lambda rng: rng.random(5))),
        "rare_clicks": Case(
            bb.bernoulli_model(10, alpha=1, beta=30), coins(lambda rng: rng.beta(1, 30, 10)), 2000
        ),
        "200_bernoulli_arms": Case(
            bb.bernoulli_model(200), coins(lambda rng: rng.random(200)), 1000
        ),
        "poisson": Case(bb.poisson_model(10), counts),
        "normal": normal_arms(5, sd=1),
        "200_normal_arms": normal_arms(200, sd=3),
        "linear": Case(bb.linear_model(4, n_features=3), linear, features=3),
        "logistic": Case(bb.logistic_model(4, n_features=5), logistic, features=5),
        "emax": Case(emax, any_emax),
    }
    wrong = {
        "line_for_emax": Case(line, one_emax),
        "line_for_emax_floor_0.01": Case(line, one_emax, floor=0.01),
        "line_for_emax_floor_0.03": Case(line, one_emax, floor=0.03),
        "best_arm_fades": Case(bb.bernoulli_model(3), fading),
        "overdispersed": Case(bb.poisson_model(3), overdispersed),
        "curved_in_context": Case(bb.linear_model(4, n_features=3), curved, features=3),
        "prior_5_sd_off": Case(
            bb.gaussian_model(3, prior_mean=0, prior_sd=1, noise_sd=1), far_from_the_prior
        ),
    }
    return right, wrong


def play(case: Case, seed: int) -> bb.Bandit:
    rng = np.random.default_rng([seed, 1])
    bandit, outcome = bb.Bandit(case.model, floor=case.floor, seed=seed), case.truth(rng)
    for t in range(case.rounds):
        x = rng.normal(size=case.features)
        decision = bandit.select({"x": x} if case.features else None)
        bandit.update(decision, outcome(t, decision.arm, x))
    return bandit


def warning_rates(case: Case, runs: int) -> pd.Series:
    statuses = pd.DataFrame([play(case, seed).diagnose().checks["status"] for seed in range(runs)])
    warned = statuses == "warning"
    return warned.assign(any=warned.any(axis=1)).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", bb.InferenceWarning)  # the "engine" column counts them
    runs, chosen = int((sys.argv[1:] or [100])[0]), sys.argv[2:]
    for title, group, size in zip(["Right", "Wrong"], cases(), [runs, runs // 5], strict=True):
        print(f"{title} models, {size} runs each")
        for name, case in group.items():
            if name in chosen or not chosen:
                rates = warning_rates(case, size).map("{:.1%}".format)
                print(f"  {name:<26}", *(f"{c} {r:>6} " for c, r in rates.items()), flush=True)
