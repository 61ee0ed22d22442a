"""Models with time in them: regret on drifting rates, and what a day and a round cost.

Usage: python -m benchmarks.drift [regret [RUNS]] [days] [wide]
"""

import sys
from collections.abc import Callable
from itertools import islice
from time import thread_time

import numpy as np
import pymc as pm
from scipy.special import expit

import bayesbandits as bb
from benchmarks.real_size import unit_rounds

ARMS, VISITORS = 5, 200
# The sds of each arm's own daily step in log odds, and of the step that all arms share.
WORLDS = [(0, 0), (0, 0.08), (0.02, 0.08), (0.06, 0.03)]


def drifting_rates() -> bb.RewardModel:
    with pm.Model(coords={"day": range(2), "arm": range(ARMS)}) as model:
        arm, today, shown = pm.Data("arm_index", [0]), pm.Data("today", [0]), pm.Data("shown", [1])
        start = pm.Normal("start", -2.2, 0.25, dims="arm")
        own = pm.HalfNormal("own_step", 0.05) * pm.Normal("own", dims=("day", "arm"))
        shared = pm.HalfNormal("shared_step", 0.05) * pm.Normal("shared", dims="day")
        log_odds = start + (own + shared[:, None]).cumsum(0)
        rate = pm.Deterministic("rate", pm.math.sigmoid(log_odds[today, arm]))
        pm.Binomial("clicks", shown, rate, observed=[0])
    return bb.RewardModel(model, {"arm_index": range(ARMS)}, "rate", open_dims=["day"])


def true_rates(steps: tuple[float, float], days: int, rng: np.random.Generator) -> np.ndarray:
    walk = rng.normal(0, steps[0], (days, ARMS)) + rng.normal(0, steps[1], (days, 1))
    return expit(rng.normal(-2.2, 0.25, ARMS) + walk.cumsum(0))


def play_day(bandit: bb.Bandit, day: int, rates: np.ndarray, rng: np.random.Generator) -> float:
    """Share out the day's visitors by the policy's chances, and report each arm's total."""
    shown = rng.multinomial(VISITORS, bandit.probabilities({"today": day}))
    arms = np.flatnonzero(shown)
    clicks = rng.binomial(shown, rates)[arms]
    bandit.learn(
        {"arm_index": arms, "today": [day] * len(arms), "shown": shown[arms], "clicks": clicks}
    )
    return shown @ (rates.max() - rates)


def regret(runs: str = "4") -> None:
    model, totals = drifting_rates(), []
    for seed in range(int(runs)):
        totals.append([])
        for steps in WORLDS:
            rng, bandit = np.random.default_rng(seed), bb.Bandit(model, seed=seed)
            days = enumerate(true_rates(steps, 300, rng))
            totals[-1].append(sum(play_day(bandit, *day, rng) for day in days))
        print(np.round(totals[-1]), bandit.engine.name, flush=True)
    sums = np.sum(totals, 1)
    error = sums.std(ddof=1) / len(sums) ** 0.5
    print(f"{np.mean(totals, 0).round()}: {sums.mean():,.0f} ± {error:.0f}")


def days() -> None:
    """Learn the earlier days in bulk, and time the next 40."""
    for first in 100, 3000:
        rng, bandit = np.random.default_rng(0), bb.Bandit(drifting_rates(), seed=0)
        rates, times = true_rates((0.01, 0.01), first + 40, rng), []
        today, arms = np.indices((first, ARMS)).reshape(2, -1)
        clicks = rng.binomial(VISITORS // ARMS, rates[today, arms])
        shown = np.full(len(arms), VISITORS // ARMS)
        bandit.learn({"arm_index": arms, "today": today, "shown": shown, "clicks": clicks})
        for day in range(first, first + 40):
            start = thread_time()
            play_day(bandit, day, rates[day], rng)
            times.append(1e3 * (thread_time() - start))
        print(
            f"day {first}: mean {np.mean(times):.0f} ms, median {np.median(times):.0f} ms",
            flush=True,
        )


def products(rng: np.random.Generator) -> tuple[bb.RewardModel, Callable, Callable]:
    """300 products in 10 categories, with a walk for each category and 100 rounds a day."""
    category = np.arange(300) % 10
    with pm.Model(coords={"day": range(2), "category": range(10), "item": range(300)}) as model:
        item, today = pm.Data("product", [0]), pm.Data("today", [0])
        step, start = pm.HalfNormal("step", 0.2), pm.Normal.dist(0, 1)
        walk = pm.GaussianRandomWalk("walk", 0, step, init_dist=start, dims=("category", "day"))
        effect = pm.Normal("effect", 0, pm.HalfNormal("spread", 1), dims="item")
        mean = effect[item] + walk[pm.math.constant(category)[item], today]
        pm.Normal("reward", mean, pm.HalfNormal("noise", 2), observed=[0.0])
    means = rng.normal(0, 0.5, 300) + rng.normal(0, 0.1, (1000, 10)).cumsum(0)[:, category]
    return (
        bb.RewardModel(model, {"product": range(300)}, open_dims=["day"]),
        lambda t: {"today": t // 100},
        lambda arm, context: rng.normal(means[context["today"], arm]),
    )


def crossed(rng: np.random.Generator) -> tuple[bb.RewardModel, Callable, Callable]:
    """300 users crossed with 300 items."""
    with pm.Model() as model:
        user, item = pm.Data("user", [0]), pm.Data("item", [0])
        users = pm.Normal("users", 0, pm.HalfNormal("user_sd", 1), shape=300)
        items = pm.Normal("items", 0, pm.HalfNormal("item_sd", 1), shape=300)
        mean = pm.Normal("level", 0, 2) + users[user] + items[item]
        pm.Normal("reward", mean, pm.HalfNormal("noise", 2), observed=[0.0])
    by_user, by_item = rng.normal(0, 0.5, (2, 300))
    return (
        bb.RewardModel(model, {"item": range(300)}),
        lambda t: {"user": int(rng.integers(300))},
        lambda arm, context: rng.normal(by_user[context["user"]] + by_item[arm]),
    )


def wide(rounds: int = 2000) -> None:
    """Time each half of a run, with every refit, in turns with bayesianbandits' linear round."""
    for world in products, crossed:
        model, context_of, outcome = world(np.random.default_rng(0))
        bandit, peer, times, units = bb.Bandit(model, seed=0), unit_rounds(), [], []
        for t in range(rounds):
            context, start = context_of(t), thread_time()
            decision = bandit.select(context)
            bandit.update(decision, outcome(decision.arm, context))
            times.append(thread_time() - start)
            units += islice(peer, 5, 45) if t % 200 == 0 else []
        first, second = np.reshape(times, (2, -1)).mean(1) / np.mean(units)
        median = np.median(times) / np.mean(units)
        print(
            f"{world.__name__}: {first:.1f} units, then {second:.1f}; median {median:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        regret(), days(), wide()
