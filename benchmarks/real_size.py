"""A round of each model of real size under `auto`, with every refit, as a ratio to a peer's.

The unit is bayesianbandits' linear round, of 10 arms by 20 features. It is played in turns with
each model, so that both meet the same machine.

Usage: python -m benchmarks.real_size [--rounds N] [--background] [a model of real_models.py ...]
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import cycle, islice
from time import perf_counter, thread_time

import numpy as np

import bayesbandits as bb
from benchmarks import peers
from benchmarks.real_models import WORLDS
from benchmarks.rounds import world

TURNS, WARM_UP, PEER_ROUNDS = 20, 5, 40


def unit_rounds() -> Iterator[float]:
    x, outcomes, _ = world("linear", 0, 2000)
    choose, learn = peers.bayesian(0, family="linear")
    for context, seen in cycle(zip(x, outcomes, strict=True)):
        start = thread_time()
        learn(context, arm := choose(context), seen[arm])
        yield thread_time() - start


def time_rounds(name: str, rounds: int, background: bool) -> None:
    # A caller waits by the clock on the wall, whatever another thread is doing.
    clock = perf_counter if background else thread_time
    played = WORLDS[name](np.random.default_rng(0))
    bandit, peer = bb.Bandit(played.reward_model(), seed=0, background=background), unit_rounds()
    calls, units = np.empty((rounds, 2)), []
    for t in range(rounds):
        context, start = played.context(), clock()
        decision = bandit.select(context)
        calls[t, 0] = clock() - start
        outcome, start = played.outcome(decision.arm, context), clock()
        bandit.update(decision, outcome)
        calls[t, 1] = clock() - start
        if t % (rounds // TURNS) == 0:
            units += islice(peer, WARM_UP, WARM_UP + PEER_ROUNDS)
    times, unit = calls.sum(1) * 1e6, np.mean(units) * 1e6
    print(
        f"{name} ({bandit.engine.name}): {times.mean():,.0f} µs, {times.mean() / unit:.2f} units"
        f" of {unit:,.0f} µs; first tenth {times[: rounds // 10].mean():,.0f} µs,"
        f" p99 {np.quantile(times, 0.99):,.0f} µs, worst call {calls.max() * 1e3:,.0f} ms",
        flush=True,
    )


if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", default=list(WORLDS))
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--background", action="store_true")
    given = parser.parse_args()
    for model in given.models:
        time_rounds(model, given.rounds, given.background)
