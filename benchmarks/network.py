"""Networks under `auto`: the cost and mistakes on digits, and regret on a quadratic reward."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from sklearn.datasets import load_digits

import bayesbandits as bb
from benchmarks import peers, rounds
from benchmarks.timing import Run, compare, play

# The engine's constants were chosen on seeds from 1,000.
SEEDS = range(10)


def network(
    features: int, hidden: int, arms: int, sds: tuple[float, ...], noise: float
) -> bb.RewardModel:
    """`sds` holds the prior sd of each layer's weights and biases."""
    with pm.Model() as model:
        arm, x = pm.Data("arm", np.array([0])), pm.Data("x", np.zeros((1, features)))
        w1 = pm.Normal("w1", 0, sds[0], shape=(features, hidden))
        units = pm.math.tanh(x @ w1 + pm.Normal("b1", 0, sds[1], shape=hidden))
        w2 = pm.Normal("w2", 0, sds[2], shape=(arms, hidden))
        mean = (w2[arm] * units).sum(-1) + pm.Normal("b2", 0, sds[3], shape=arms)[arm]
        pm.Normal("y", mean, noise, observed=[0.0])
    return bb.RewardModel(model, {"arm": range(arms)})


def linear(features: int, arms: int, prior_sd: float, noise: float | None) -> bb.RewardModel:
    """A line for each arm. With no `noise`, that is learned, and can absorb the misfit."""
    with pm.Model() as model:
        arm, x = pm.Data("arm", np.array([0])), pm.Data("x", np.zeros((1, features)))
        mean = (pm.Normal("w", 0, prior_sd, shape=(arms, features))[arm] * x).sum(-1)
        mean += pm.Normal("b", 0, prior_sd, shape=arms)[arm]
        pm.Normal("y", mean, noise or pm.HalfNormal("sd", 2), observed=[0.0])
    return bb.RewardModel(model, {"arm": range(arms)})


def digits(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the contexts, and by round and arm the means and outcomes."""
    images, labels = load_digits(return_X_y=True)
    order = rng.permutation(len(labels))
    right = np.eye(10)[labels[order]]
    return ((images - images.mean(0)) / 16)[order], right, right


def quadratic(rng: np.random.Generator, length: int, tilt: float) -> tuple[np.ndarray, ...]:
    """Five arms on 5 features. With a `tilt` of 1, the linear terms are as large as the rest."""
    x = rng.normal(size=(length, 5))
    means = np.einsum("ni,kij,nj->nk", x, rng.normal(0, 0.2, (5, 5, 5)), x)
    means += tilt * x @ rng.normal(0, 5**-0.5, (5, 5))
    return x, means, rng.normal(means, 0.5)


def run(world: Any, model: bb.RewardModel, seed: int, scale: float = 1.0) -> Run:
    x, means, outcomes = world(np.random.default_rng(seed))
    bandit = bb.Bandit(model, bb.ThompsonSampling(scale=scale), seed=seed)

    def step(t: int) -> float:
        decision = bandit.select({"x": x[t]})
        bandit.update(decision, outcomes[t, decision.arm])
        return means[t].max() - means[t, decision.arm]

    return play(step, len(x))


def on_digits() -> None:
    model = network(64, 16, 10, (0.25, 0.5, 0.25, 0.3), 0.3)
    unit = partial(rounds.peer, "linear", 1797, partial(peers.bayesian, family="linear"))
    contenders = {
        "bayesianbandits, on its linear problem": unit,
        "network": partial(run, digits, model),
        "linear": partial(run, digits, linear(64, 10, 0.25, 0.3)),
        "linear, at half width": partial(run, digits, linear(64, 10, 0.25, 0.3), scale=0.5),
    }
    compare("Digits, 1,797 rounds; regret counts the mistakes", contenders, SEEDS)


def on_quadratic() -> None:
    models = {
        "network": network(5, 32, 5, (0.5, 1, 0.5, 1), 0.5),
        "linear": linear(5, 5, 1, 0.5),
        "linear, with a learned noise": linear(5, 5, 1, None),
    }
    for length, tilt in (2000, 0), (2000, 1), (5000, 1):
        world = partial(quadratic, length=length, tilt=tilt)
        contenders = {name: partial(run, world, model) for name, model in models.items()}
        compare(f"A quadratic reward with tilt {tilt}, {length:,} rounds", contenders, SEEDS)


if __name__ == "__main__":
    studies = {"digits": on_digits, "quadratic": on_quadratic}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=studies)
    chosen = parser.parse_args().study
    for name in [chosen] if chosen else studies:
        studies[name]()
