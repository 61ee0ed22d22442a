"""The two experiments of `bayesbandits demo`, written as a user would write them."""

from time import perf_counter

import arviz as az
import numpy as np
import pymc as pm
from rich.progress import track
from sklearn.datasets import load_digits

import bayesbandits as bb

DOSES = [0, 2.5, 5, 10, 20, 40, 80, 160]
PATIENTS = 2000
TRUTH = {"base": 0.2, "top": 1.2, "ed50": 12.0, "noise": 0.5}
COST_PER_MG = 0.004


def run(seed: int) -> None:
    find_a_dose(seed)
    print()
    read_digits(seed)


def _true_effect(dose: float) -> float:
    return TRUTH["base"] + TRUTH["top"] * dose / (TRUTH["ed50"] + dose)


def find_a_dose(seed: int) -> None:
    print("1. Dose finding on a simulated trial: an Emax curve, less a cost for each mg.\n")
    with pm.Model() as emax:
        dose = pm.Data("dose", [0.0])
        base = pm.Normal("base", 0, 1)
        top = pm.HalfNormal("top", 2)
        ed50 = pm.LogNormal("ed50", 3, 1)
        effect = base + top * dose / (ed50 + dose)
        pm.Normal("response", effect, pm.HalfNormal("noise", 1), observed=[0.0])
        pm.Deterministic("utility", effect - COST_PER_MG * dose)
    model = bb.RewardModel(emax, arms={"dose": DOSES}, reward="utility")
    bandit, rng = bb.Bandit(model, seed=seed), np.random.default_rng(seed)
    print(model)
    start = perf_counter()
    for _ in track(range(PATIENTS), "Treating patients"):
        decision = bandit.select()
        bandit.update(decision, rng.normal(_true_effect(decision.inputs["dose"]), TRUTH["noise"]))
    _report_speed(bandit, PATIENTS, start)

    summary = az.summary(bandit.posterior(), var_names=list(TRUTH), round_to=3)
    summary.insert(0, "truth", list(TRUTH.values()))
    print(f"\n{summary.drop(columns=['ess_tail', 'mcse_sd']).to_string()}\n")
    table = bandit.summary()
    table.insert(1, "truth", [_true_effect(dose) - COST_PER_MG * dose for dose in DOSES])
    print(table.round(3).to_string())


def read_digits(seed: int) -> None:
    print("2. scikit-learn's handwritten digits: 10 arms, and reward 1 for the right label.\n")
    pixels, labels = load_digits(return_X_y=True)
    contexts = np.column_stack([pixels / 16, np.ones(len(labels))])
    model = bb.linear_model(10, contexts.shape[1], prior_sd=0.1, noise_sd=0.1)
    bandit, rng = bb.Bandit(model, seed=seed), np.random.default_rng(seed)
    order, missed = rng.permutation(len(labels)), []
    start = perf_counter()
    for image in track(order, "Labelling images"):
        decision = bandit.select({"x": contexts[image]})
        missed.append(decision.arm != labels[image])
        bandit.update(decision, not missed[-1])
    _report_speed(bandit, len(order), start)

    uniform = rng.integers(10, size=len(order)) != labels[order]
    print(f"\n{'Regret (mistakes)':<20}{'all rounds':>12}{'last 500':>10}")
    for name, mistakes in {"Thompson sampling": missed, "Uniform play": uniform}.items():
        print(f"{name:<20}{sum(mistakes):>12}{sum(mistakes[-500:]):>10}")


def _report_speed(bandit: "bb.Bandit", rounds: int, start: float) -> None:
    each = (perf_counter() - start) / rounds * 1e6
    print(
        f"{rounds:,} rounds on the {getattr(bandit.engine, 'name', '')} engine, {each:.0f} µs each"
    )
