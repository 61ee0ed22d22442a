"""Continuous actions and budgets. Run one study by name, such as interval or stock."""

import sys
from collections import defaultdict
from contextlib import suppress
from itertools import islice, product
from time import process_time

import numpy as np
import pymc as pm
from scipy import optimize, stats
from scipy.special import expit

import bayesbandits as bb
from benchmarks.concave import Concave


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


def concave(seeds: int = 3) -> None:
    """Compare `select` and `verdict` with SciPy, in boxes and on simplexes of 1 to 20 inputs."""
    gaps, broken = [], 0
    for n, seed, simplex in product(range(1, 21), range(1, seeds + 1), (False, True)):
        if n > 1 or not simplex:
            problem = Concave(n, seed, simplex)
            points, best = problem.points(), problem.best()
            gaps += [(best - problem.reward(point)) / abs(best) for point in points]
            broken += not all(map(problem.allows, points))
    print(f"{len(gaps) // 2} problems: at worst {max(gaps):.1e} short, and {broken} broke a limit")


def visitors(horizon: int = 1500, runs: int = 8) -> None:
    """Half the visitors are worth three times the others, and a third of all can be served."""
    with pm.Model() as offers:
        served, kind = pm.Data("served", [0.0]), pm.Data("kind", np.array([0]))
        pm.Normal("y", served * pm.Normal("worth", 0, 5, shape=2)[kind], 1, observed=[0.0])
    model, worths = bb.RewardModel(offers, {"served": [0.0, 1.0]}), np.array([1.0, 3.0])
    budget, shares = bb.Budget("served", horizon // 3, horizon=horizon), []
    for seed in range(runs):
        rng, earned = np.random.default_rng(seed), 0
        bandit = bb.Bandit(model, constraints=[budget], seed=seed)
        for kind in rng.integers(2, size=horizon):
            decision = bandit.select({"kind": kind})
            mean = decision.arm * worths[kind]
            bandit.update(decision, rng.normal(mean))
            earned += mean
        shares.append(100 * earned / (budget.total * worths.max()))
    print(f"Two kinds of visitor: {estimate(shares)}% of the bound")


def cost(rounds: int = 200) -> None:
    """A round on ten capped channels, in units of bayesianbandits' linear round."""
    from benchmarks.real_size import unit_rounds

    with pm.Model() as media:
        returns = pm.math.log1p(pm.Data("spend", np.ones((1, 10))))
        pm.Normal("sales", returns @ pm.Normal("gain", 2, 1, shape=10), 1, observed=[0.0])
    model = bb.RewardModel(media, {"spend": bb.Simplex(10, 100, upper=14)})
    bandit, peer, rng = bb.Bandit(model, seed=0), unit_rounds(), np.random.default_rng(0)
    gains, times, units = np.linspace(0.5, 4, 10), [], []
    for t in range(rounds + 1):
        start = process_time()
        decision = bandit.select()
        bandit.update(decision, rng.normal(np.log1p(decision.arm) @ gains))
        times.append(process_time() - start)
        if t % 20 == 0:
            units += islice(peer, 5, 45)
    own, unit = np.mean(times[1:]) * 1e6, np.mean(units) * 1e6
    print(f"Ten capped channels: {own:,.0f} µs a round, or {own / unit:.1f} units of {unit:.0f} µs")


def batches() -> None:
    """The time of one `select_many` under a budget."""
    for n in 1000, 4000, 8000:
        budget = bb.Budget("reward", 2 * n, horizon=8 * n)
        bandit = bb.Bandit(bb.bernoulli_model(4), constraints=[budget], seed=0)
        start = process_time()
        bandit.select_many(n)
        print(f"{n} decisions: {process_time() - start:.2f} s")


def late(runs: int = 30, total: int = 30, horizon: int = 200, wait: int = 10) -> None:
    """Sales come after exponential waits, counted in visitors, and no failure is reported."""
    model, stock = bb.bernoulli_model(2), bb.Budget("reward", total, horizon=horizon)
    rules = {"expiry": bb.Expiry(outcome=0, rounds=6 * wait), "delay": bb.Delay(rounds=wait)}
    for name, rule in rules.items():
        sold = np.zeros((runs, 2 * horizon))
        for seed, own in enumerate(sold):
            rng, due = np.random.default_rng(seed), defaultdict(list)
            bandit = bb.Bandit(model, constraints=[stock], seed=seed, **{name: rule})
            for visitor in range(len(own)):
                with suppress(bb.NoArmError):
                    decision = bandit.select()
                    own[visitor] = rng.random() < (0.1, 0.3)[decision.arm]
                    if own[visitor]:
                        due[visitor + int(rng.exponential(wait))].append(decision)
                for decision in due.pop(visitor, ()):
                    bandit.update(decision, 1)
        shares = [sold[:, : k * horizon // 2].sum(1).mean() / total for k in (1, 2, 4)]
        print(
            f"{name}: oversold in {(sold.sum(1) > total).sum()} of {runs} runs. Sold by half, once "
            f"and twice the horizon: {', '.join(f'{share:.0%}' for share in shares)}",
            flush=True,
        )


if __name__ == "__main__":
    studies = [interval, split, stock, concave, visitors, cost, batches, late]
    for name in sys.argv[1:] or [study.__name__ for study in studies]:
        {study.__name__: study for study in studies}[name]()
