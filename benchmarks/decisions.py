"""Continuous actions and budgets. Run one study by name: interval, split or stock."""

import sys
from time import process_time

import numpy as np
import pymc as pm
from scipy import optimize, stats
from scipy.special import expit

import bayesbandits as bb


def estimate(values: np.ndarray, form: str = ".1f") -> str:
    return f"{np.mean(values):{form}} ± {stats.sem(values):{form}}"


def interval(horizon: int = 1000, runs: int = 40) -> None:
    """Price on an interval, on a grid of 200 and on 8 arms, all with one demand curve."""
    with pm.Model() as demand:
        price = pm.Data("price", [0.0])
        log_odds = pm.Normal("appeal", 0, 2) - pm.HalfNormal("sensitivity", 0.2) * price
        pm.Bernoulli("sold", chance := pm.math.sigmoid(log_odds), observed=[0])
        pm.Deterministic("revenue", price * chance)
    prices = {"interval": bb.Interval(5, 60)} | {f"{n}": np.linspace(5, 60, n) for n in (200, 8)}
    models = {name: bb.RewardModel(demand, {"price": p}, "revenue") for name, p in prices.items()}
    bandits = {name: bb.Bandit(model) for name, model in models.items()}
    truth = bb.Environment.from_model(models["interval"], {"appeal": 2.5, "sensitivity": 0.14})
    result = bb.simulate(truth, bandits, horizon=horizon, runs=runs, seed=0, progress=False)
    free, grid, _ = result.regret.sel(round=horizon).to_numpy()
    ratio = free.mean() / grid.mean()
    print(result, f"\nRatio: {ratio:.2f} ± {stats.sem(free - ratio * grid) / grid.mean():.2f}")

    def cost(model: bb.RewardModel, seed: int) -> float:
        bandit, start = bb.Bandit(model, seed=seed), process_time()
        for level in np.random.default_rng(seed).random(horizon):
            decision = bandit.select()
            bandit.update(decision, level < expit(2.5 - 0.14 * decision.arm))
        return (process_time() - start) / horizon * 1e6

    costs = np.array([[cost(model, seed) for model in models.values()] for seed in range(12)])
    for (name, bandit), own in zip(bandits.items(), costs.T, strict=True):
        times = estimate(own / costs[:, -1], ".2f")
        print(f"{name}, on {bandit.engine.name}: {estimate(own)} µs a round, {times} times 8 arms")


def split(horizon: int = 400, runs: int = 20) -> None:
    """Split 100 over three channels, learning each one's ceiling and how soon it saturates."""
    with pm.Model() as media:
        spend = pm.Data("spend", np.zeros((1, 3)))
        top, half = pm.HalfNormal("top", 10, shape=3), pm.LogNormal("half", 3.4, 0.8, shape=3)
        mean = (top * spend / (half + spend)).sum(1)
        pm.Normal("sales", mean, pm.HalfNormal("noise", 2), observed=[0.0])
    tops, halves = np.array([12.0, 6.0, 3.0]), np.array([60.0, 10.0, 40.0])
    best = -optimize.minimize(
        lambda x: -(tops * x / (halves + x)).sum(),
        [30, 30, 40],
        bounds=[(0, 100)] * 3,
        constraints=optimize.LinearConstraint(np.ones(3), 100, 100),
    ).fun
    model = bb.RewardModel(media, {"spend": bb.Simplex(3, total=100)})
    even = bb.RewardModel(media, {"spend": np.full((1, 3), 100 / 3)})
    truth = bb.Environment.from_model(model, {"top": tops, "half": halves, "noise": 1.0})
    result = bb.simulate(
        truth, {"own": bb.Bandit(model)}, horizon=horizon, runs=runs, seed=0, progress=False
    )
    regret = result.regret.to_numpy()[0]
    print(f"The best split earns {best:.3f}. As a share of that:")
    print("  all rounds", estimate(100 * (1 - regret[:, -1] / horizon / best), ".2f"))
    print(
        "  the last 50", estimate(100 * (1 - (regret[:, -1] - regret[:, -51]) / 50 / best), ".2f")
    )
    lost = bb.simulate(truth, {"even": bb.Bandit(even)}, horizon=1, runs=1, progress=False)
    print(f"  an even split {100 * (1 - lost.regret.item() / best):.1f}")


def stock(horizon: int = 2000, runs: int = 20) -> None:
    """The single product of Ferreira, Simchi-Levi and Wang (2018)."""
    prices, chances = np.array([29.9, 34.9, 39.9, 44.9]), np.array([0.8, 0.6, 0.3, 0.1])
    with pm.Model() as shop:
        chance = pm.Beta("chance", 1, 1, shape=4)[pm.Data("level", np.array([0]))]
        pm.Bernoulli("sold", chance, observed=[0])
        pm.Deterministic("revenue", pm.Data("price", [0.0]) * chance)
    model = bb.RewardModel(shop, {"level": range(4), "price": prices}, "revenue")
    truth = bb.Environment.from_model(model, {"chance": chances})
    for total in 500, 1000:
        mix = optimize.linprog(-prices * chances, [chances, np.ones(4)], [total / horizon, 1])
        # A budget that is due in one round sets no pace, and only stops when the stock is gone.
        bandits = {
            name: bb.Bandit(model, constraints=[bb.Budget("sold", total, horizon=rounds)])
            for name, rounds in {"paced": horizon, "plain": 1}.items()
        }
        result = bb.simulate(truth, bandits, horizon=horizon, runs=runs, seed=total, progress=False)
        print(f"A stock of {total}, with a bound of {-mix.fun:.2f} a round:")
        for name, sold in zip(bandits, result.outcomes.to_numpy()[..., 0], strict=True):
            share = estimate(100 * sold @ prices / (-mix.fun * horizon), ".2f")
            print(f"  {name}: {share}% of it, and at most {sold.sum(1).max():.0f} sold")


if __name__ == "__main__":
    for study in sys.argv[1:] or ["interval", "split", "stock"]:
        {"interval": interval, "split": split, "stock": stock}[study]()
