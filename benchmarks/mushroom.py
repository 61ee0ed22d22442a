"""The mushroom bandit of Riquelme, Tucker and Snoek (2018), with several kinds of reward model.

Eating gives +5 if the mushroom is edible, and otherwise +5 or -35 by a fair coin. Passing gives 0.
Run as: python -m benchmarks.mushroom PATH/agaricus-lepiota.data
"""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.ensemble import ExtraTreesRegressor

import bayesbandits as bb

ROUNDS = 2000
# The settings below were chosen on the first seeds. The figures come from the second.
TUNING_SEEDS, REPORTED_SEEDS = range(1000, 1040), range(20)
ARMS = {"eat": [0.0, 1.0]}


def linear(features: int, prior_sd: float, noise_sd: float, hope: float = 0) -> bb.RewardModel:
    """Each weight's prior mean is `hope`. Above 0, an unfamiliar feature looks worth a try."""
    with pm.Model() as model:
        x = pm.Data("x", np.zeros((1, features)))
        weights = pm.Normal("w", hope, prior_sd, shape=features)
        pm.Normal("reward", pm.Data("eat", [0.0]) * (x @ weights), noise_sd, observed=[0.0])
    return bb.RewardModel(model, ARMS)


def learned(features: int, prior_sd: float | None, noise_sd: float | None) -> bb.RewardModel:
    """Like `linear`, but a scale that is None is learned."""
    with pm.Model() as model:
        x, eat = pm.Data("x", np.zeros((1, features))), pm.Data("eat", np.array([0]))
        weights = pm.Normal("w", 0, prior_sd or pm.HalfNormal("spread", 3), shape=features)
        # A pass always gives 0, which must not count as a sign of little noise.
        noise = noise_sd or pm.math.switch(eat, pm.HalfNormal("noise", 10), 1)
        pm.Normal("reward", eat * (x @ weights), noise, observed=[0.0])
    return bb.RewardModel(model, {"eat": [0, 1]})


def network(
    features: int, hidden: int, first_sd: float, last_sd: float, noise_sd: float, hope: float
) -> bb.RewardModel:
    with pm.Model() as model:
        x, eat = pm.Data("x", np.zeros((1, features))), pm.Data("eat", [0.0])
        units = pm.math.tanh(x @ pm.Normal("first", 0, first_sd, shape=(features, hidden)))
        gain = units @ pm.Normal("last", 0, last_sd, shape=hidden) + pm.Normal("level", hope, 5)
        pm.Normal("reward", eat * gain, noise_sd, observed=[0.0])
    return bb.RewardModel(model, ARMS)


def logistic(features: int, prior_sd: float, base: float) -> bb.RewardModel:
    with pm.Model() as model:
        x, eat = pm.Data("x", np.zeros((1, features))), pm.Data("eat", [0.0])
        risk = pm.math.sigmoid(base + x @ pm.Normal("w", 0, prior_sd, shape=features))
        pm.Bernoulli("sick", eat * risk, observed=[0])
        pm.Deterministic("gain", eat * (5 - 40 * risk))
    return bb.RewardModel(model, ARMS, "gain")


def forest(features: int, leaf: int, share: float) -> bb.EstimatorModel:
    trees = ExtraTreesRegressor(5, min_samples_leaf=leaf, max_features=share)
    return bb.EstimatorModel(
        trees, [0.0, 1.0], {"x": np.zeros(features)}, outcomes=(-35, 5), warmup=3
    )


def regret_share(
    model: object, scale: float, x: np.ndarray, edible: np.ndarray, seed: int
) -> float:
    """Return the expected regret as a share of uniform play's, on the same mushrooms."""
    rng = np.random.default_rng(seed)
    is_forest = isinstance(model, bb.EstimatorModel)
    inference = bb.Bootstrap(replicates=4, refit_growth=0.02) if is_forest else "auto"
    bandit = bb.Bandit(model, bb.ThompsonSampling(scale=scale), inference=inference, seed=seed)
    shown, regret = rng.integers(len(x), size=ROUNDS), 0.0
    for mushroom, unlucky in zip(shown, rng.random(ROUNDS) < 0.5, strict=True):
        decision = bandit.select({"x": x[mushroom]})
        sick = bool(decision.arm and unlucky and not edible[mushroom])
        reward = -35.0 if sick else 5.0 * decision.arm
        bandit.update(decision, sick if bandit.engine.name == "laplace" else reward)
        regret += 5 * (1 - decision.arm) if edible[mushroom] else 15 * decision.arm
    return regret / np.where(edible[shown], 2.5, 7.5).sum()


def load(path: str) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(path, header=None)
    return pd.get_dummies(table.iloc[:, 1:]).to_numpy(float), (table[0] == "e").to_numpy()


CONTENDERS: dict[str, tuple[Callable[[int], object], float]] = {
    "linear": (partial(linear, prior_sd=2, noise_sd=5), 1.0),
    "linear, hopeful": (partial(linear, prior_sd=0.5, noise_sd=2.5, hope=1), 1.0),
    "linear, learned prior sd": (partial(learned, prior_sd=None, noise_sd=5), 1.0),
    "linear, learned noise": (partial(learned, prior_sd=2, noise_sd=None), 1.0),
    "network": (partial(network, hidden=8, first_sd=0.3, last_sd=4, noise_sd=10, hope=20), 1.0),
    "logistic": (partial(logistic, prior_sd=0.5, base=-2), 1.0),
    "logistic, scale 0.1": (partial(logistic, prior_sd=0.5, base=-2), 0.1),
    "bootstrapped forest": (partial(forest, leaf=1, share=0.3), 1.0),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tuning", action="store_true", help="use the seeds for choosing settings")
    arguments = parser.parse_args()
    x, edible = load(arguments.data)
    for name, (build, scale) in CONTENDERS.items():
        model, start = build(x.shape[1]), perf_counter()
        seeds = TUNING_SEEDS if arguments.tuning else REPORTED_SEEDS
        shares = np.array([regret_share(model, scale, x, edible, seed) for seed in seeds])
        error, each = (
            shares.std(ddof=1) / len(shares) ** 0.5,
            (perf_counter() - start) / len(shares),
        )
        print(
            f"{name}: {shares.mean():.1%} ± {error:.1%} of uniform play's regret, "
            f"best run {shares.min():.1%}; {each / ROUNDS * 1e6:,.0f} µs a round",
            flush=True,
        )
