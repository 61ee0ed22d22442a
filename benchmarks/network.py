"""Networks under `auto`: mistakes on digits, regret on a quadratic, and intervals' coverage."""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit
from sklearn.datasets import load_digits

import bayesbandits as bb
from benchmarks import peers, rounds
from benchmarks.timing import Run, compare, play

SEEDS = range(10)

# For coverage. The engine's constants were chosen on other seeds.
ARMS = 4
SHAPES = {
    "tanh 6-24": ("tanh", (6, 24)),
    "relu 8-20": ("relu", (8, 20)),
    "tanh 3-14-10": ("tanh", (3, 14, 10)),
    "relu 5-12-12": ("relu", (5, 12, 12)),
}
OUTCOMES = {
    "fixed 0.1": ("fixed", 0.1),
    "fixed 1": ("fixed", 1.0),
    "learned 0.1": ("learned", 0.1),
    "learned 1": ("learned", 1.0),
    "bernoulli": ("bernoulli", 0.0),
    "poisson": ("poisson", 0.0),
}
# How many networks reach each number of rows, for each shape and outcome.
NETWORKS = {30: 14, 300: 4, 3000: 1}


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
        "network, at half width": partial(run, digits, model, scale=0.5),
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


def priors(shape: str) -> dict[str, tuple[float, tuple[int, ...]]]:
    """Return the prior sd and the shape of each weight."""
    widths = SHAPES[shape][1]
    found: dict[str, tuple[float, tuple[int, ...]]] = {}
    for layer, (before, after) in enumerate(pairwise(widths)):
        found[f"w{layer}"] = (1.3 * before**-0.5, (before, after))
        found[f"b{layer}"] = (0.5, (after,))
    return found | {"last": (1.2 * widths[-1] ** -0.5, (ARMS, widths[-1])), "level": (0.5, (ARMS,))}


def forward(shape: str, weights: dict[str, Any], x: Any, arm: Any, math: Any) -> Any:
    """Compute a network's output, with NumPy or PyMC as `math`."""
    activation, widths = SHAPES[shape]
    for layer in range(len(widths) - 1):
        x = x @ weights[f"w{layer}"] + weights[f"b{layer}"]
        x = math.tanh(x) if activation == "tanh" else math.maximum(x, 0)
    return (weights["last"][arm] * x).sum(-1) + weights["level"][arm]


@cache
def layered(shape: str, outcome: str) -> bb.RewardModel:
    kind, noise = OUTCOMES[outcome]
    with pm.Model() as model:
        arm, x = pm.Data("arm", np.array([0])), pm.Data("x", np.zeros((1, SHAPES[shape][1][0])))
        weights = {n: pm.Normal(n, 0, sd, shape=size) for n, (sd, size) in priors(shape).items()}
        f = forward(shape, weights, x, arm, pm.math)
        if kind == "bernoulli":
            pm.Bernoulli("y", logit_p=f, observed=[0])
        elif kind == "poisson":
            pm.Poisson("y", pm.math.exp(f), observed=[0])
        else:
            pm.Normal("y", f, noise if kind == "fixed" else pm.HalfNormal("sd"), observed=[0.0])
    return bb.RewardModel(model, {"arm": range(ARMS)})


def coverages(
    shape: str, outcome: str, plays: bool, lengths: list[int], rng: np.random.Generator
) -> Iterator[float]:
    """Draw a network from the prior. Yield how often 90% intervals hold it, after each length."""
    (kind, noise), features = OUTCOMES[outcome], SHAPES[shape][1][0]
    weights = {name: rng.normal(0, sd, size) for name, (sd, size) in priors(shape).items()}

    def means(x: np.ndarray, arm: Any) -> np.ndarray:
        f = forward(shape, weights, x, arm, np)
        return {"bernoulli": expit, "poisson": np.exp}.get(kind, np.asarray)(f)

    def outcomes(x: np.ndarray, arm: Any) -> Any:
        if kind == "bernoulli":
            return rng.binomial(1, means(x, arm))
        return rng.poisson(means(x, arm)) if kind == "poisson" else rng.normal(means(x, arm), noise)

    bandit = bb.Bandit(layered(shape, outcome), inference="kalman", seed=int(rng.integers(2**31)))
    for done, length in pairwise([0, *lengths]):
        x = rng.normal(size=(length - done, features))
        if plays:
            for context in x:
                decision = bandit.select({"x": context})
                bandit.update(decision, outcomes(context, decision.arm))
        else:
            arm = rng.integers(ARMS, size=len(x))
            bandit.learn({"arm": arm, "x": x, "y": outcomes(x, arm)})
        # These are the draws that `summary` reads, for many contexts at once.
        x, arm = rng.normal(size=(60, features)), np.arange(60) % ARMS
        draws = bandit.predict(at={"arm": arm, "x": x}, draws=600)
        lower, upper = np.quantile(draws, [0.05, 0.95], (0, 1))
        yield np.mean((lower < means(x, arm)) & (means(x, arm) < upper))


def on_coverage() -> pd.DataFrame:
    rng, found = np.random.default_rng(1), []
    for (i, shape), (j, outcome) in product(enumerate(SHAPES), enumerate(OUTCOMES)):
        for number in range(max(NETWORKS.values())):
            rows = ["random", "played"][(i + j + number) % 2]
            lengths = [length for length, count in NETWORKS.items() if number < count]
            shares = coverages(shape, outcome, rows == "played", lengths, rng)
            found += [(shape, outcome, rows, *pair) for pair in zip(lengths, shares, strict=True)]
    table = pd.DataFrame(found, columns=["shape", "outcome", "rows", "length", "covered"])
    print("Percent of true rewards within their 90% intervals, with the standard error")
    for factor in "shape", "outcome", "rows":
        groups = table.groupby([factor, "length"]).covered
        cells = groups.agg(lambda shares: f"{100 * shares.mean():.1f} ± {100 * shares.sem():.1f}")
        print(cells.unstack().to_string(), flush=True)
    return table


if __name__ == "__main__":
    studies: dict[str, Callable[[], Any]] = {
        "digits": on_digits,
        "quadratic": on_quadratic,
        "coverage": on_coverage,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=studies)
    chosen = parser.parse_args().study
    for name in [chosen] if chosen else studies:
        studies[name]()
