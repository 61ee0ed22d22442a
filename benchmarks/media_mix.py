"""Splitting a weekly budget among five channels whose effects saturate and carry over.

Each world has 104 weeks of history, and the bandit then plays 52. The world is written in NumPy,
apart from the library. `media_mix WORLDS` sets how many there are, and `media_mix shares` holds
the decisions against NUTS on the model as it is written.
"""

import sys
from dataclasses import dataclass
from time import perf_counter, process_time

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, stats

import bayesbandits as bb

CHANNELS, LAGS, BUDGET = 5, 7, 5.0
HISTORY, PLAY, LAST = 104, 52, 13
BASE, NOISE = 2.0, 0.2


def declared(spend: np.ndarray, sales: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        spent = pm.Data("spend", spend)
        decay = pm.Beta("decay", 2, 2, shape=CHANNELS)
        rate = pm.Gamma("rate", 3, 2, shape=CHANNELS)
        ceiling = pm.HalfNormal("ceiling", 2, shape=CHANNELS)
        weights = decay[:, None] ** np.arange(LAGS + 1)
        weights /= weights.sum(1, keepdims=True)
        stock = pt.signal.convolve1d(spent.T, weights)[:, : spent.shape[0]].T
        mean = pm.Normal("base", 2, 1) + (ceiling * pt.tanh(rate * stock / 2)).sum(1)
        pm.Normal("sales", mean, pm.HalfNormal("noise", 0.5), observed=sales)
    return model


@dataclass
class World:
    decay: np.ndarray
    rate: np.ndarray
    ceiling: np.ndarray

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "World":
        ranges = (0.1, 0.8), (0.5, 2.5), (0.5, 3.0)
        return cls(*(rng.uniform(*ends, CHANNELS) for ends in ranges))

    def lift(self, stock: np.ndarray) -> np.ndarray:
        """Return the sales that advertising adds. A split that is kept up is its own stock."""
        return (self.ceiling * np.tanh(self.rate * stock / 2)).sum(-1)

    def lifts(self, spend: np.ndarray) -> np.ndarray:
        weights = self.decay[:, None] ** np.arange(LAGS + 1)
        pairs = zip(spend.T, weights, strict=True)
        return self.lift(np.array([np.convolve(x, w / w.sum())[: len(x)] for x, w in pairs]).T)

    def best(self) -> np.ndarray:
        found = optimize.minimize(
            lambda split: -self.lift(split),
            np.full(CHANNELS, BUDGET / CHANNELS),
            bounds=[(0, BUDGET)] * CHANNELS,
            constraints=optimize.LinearConstraint(np.ones(CHANNELS), BUDGET, BUDGET),
        )
        return found.x

    def history(self, weeks: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each channel is off in three weeks out of ten, and on average gets an even share."""
        spend = rng.gamma(2, 1 / 1.4, (weeks, CHANNELS)) * (rng.random((weeks, CHANNELS)) < 0.7)
        return spend, BASE + self.lifts(spend) + rng.normal(0, NOISE, weeks)


def play(model: bb.RewardModel, seed: int) -> tuple[list[float], np.ndarray]:
    """Return shares of the best split's sales and lift, and each week's CPU and elapsed time."""
    rng = np.random.default_rng(seed)
    world, bandit, times = World.drawn(rng), bb.Bandit(model, seed=seed), []
    spend, sales = world.history(HISTORY, rng)
    start = process_time()
    bandit.learn({"spend": spend, "sales": sales})
    fitting, decision = process_time() - start, bandit.select()
    for _ in range(PLAY):
        spend = np.vstack([spend, decision.inputs["spend"]])
        sold = BASE + world.lifts(spend)[-1] + rng.normal(0, NOISE)
        cpu, elapsed = process_time(), perf_counter()
        bandit.update(decision, sold)
        decision = bandit.select()
        times.append([process_time() - cpu, perf_counter() - elapsed])
    earned, best = world.lifts(spend)[-LAST:].mean(), world.lift(world.best())
    shares = [(BASE + earned) / (BASE + best), earned / best]
    shares.append(world.lift(np.full(CHANNELS, BUDGET / CHANNELS)) / best)
    print(
        f"World {seed}: {bandit.engine.name} learns the history in {fitting:.1f} s. Shares "
        f"{np.round(shares, 4)}, longest week {np.max(times, 0)[0]:.2f} s",
        flush=True,
    )
    return shares, np.array(times)


def reward_model() -> bb.RewardModel:
    written = declared(np.zeros((2, CHANNELS)), np.zeros(2))
    return bb.RewardModel(written, {"spend": bb.Simplex(CHANNELS, total=BUDGET)}, lags=LAGS)


def share_gap(model: bb.RewardModel, seed: int, decisions: int = 4000) -> float:
    """Return the largest gap from NUTS in the shares of six splits, each best for some draw."""
    rng = np.random.default_rng(seed)
    spend, sales = World.drawn(rng).history(HISTORY, rng)
    with declared(spend, sales):
        trace = pm.sample(
            2000, chains=2, cores=1, target_accept=0.95, random_seed=seed, progressbar=False
        )
    names = "decay", "rate", "ceiling"
    draws = [trace.posterior[name].to_numpy().reshape(-1, CHANNELS) for name in names]
    picks = rng.choice(len(draws[0]), 6)
    splits = [World(*(own[pick] for own in draws)).best().clip(0) for pick in picks]
    best = np.argmax([World(*draws).lift(split) for split in splits], 0)
    expected = np.bincount(best, minlength=len(splits)) / len(best)

    # The last weeks come one at a time, as they would in play.
    bandit = bb.Bandit(model, seed=seed)
    bandit.learn({"spend": spend[:-LAST], "sales": sales[:-LAST]})
    for spent, sold in zip(spend[-LAST:], sales[-LAST:], strict=True):
        bandit.update(bandit.select(), sold, played=spent)
    offer = pd.DataFrame({"spend": splits}, list("ABCDEF"))
    made = np.array([d.inputs["spend"] for d in bandit.select_many(decisions, available=offer)])
    found = np.array([(made == split).all(1).mean() for split in splits])
    print(f"World {seed}: NUTS {expected.round(3)}, {bandit.engine.name} {found.round(3)}")
    return np.abs(found - expected).max()


def compare_shares(worlds: int = 3) -> None:
    model = reward_model()
    print(f"Largest gaps: {np.round([share_gap(model, seed) for seed in range(worlds)], 3)}")


def main(worlds: int = 10) -> None:
    model = reward_model()
    shares, times = zip(*(play(model, seed) for seed in range(worlds)), strict=True)
    names = "of the best sales", "of the best lift", "of the best lift, by an even split"
    for name, own in zip(names, np.transpose(shares), strict=True):
        print(f"{own.mean():.2%} ± {stats.sem(own):.2%} {name}; at worst {own.min():.2%}")
    for name, own in zip(["CPU", "elapsed"], np.vstack(times).T, strict=True):
        print(
            f"A week, {name}: median {np.median(own):.3f} s, mean {own.mean():.3f} s, longest "
            f"{own.max():.2f} s; {(own >= 2).sum()} of {len(own)} took 2 s or more"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["shares"]:
        compare_shares(*map(int, sys.argv[2:]))
    else:
        main(*map(int, sys.argv[1:]))
