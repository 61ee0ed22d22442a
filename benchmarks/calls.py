"""The calls of a working day, in CPU time and in units of bayesianbandits' linear round.

Usage: python -m benchmarks.calls [--times N] [--no-nutpie] [PART ...]

A part is diagnose, peers, or a model of bulk_models.py or `ROUNDS`. `--times` multiplies the
rows or the rounds. Memory is the process's peak so far, so give one part to compare it.
"""

import resource
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from itertools import islice
from time import process_time
from typing import Any

import numpy as np
import nutpie

import bayesbandits as bb
from benchmarks import peers, rounds
from benchmarks.bulk_models import TABLES, Table
from benchmarks.real_size import time_rounds, unit_rounds
from benchmarks.timing import compare

ROUNDS = {"learned_noise": 10_000, "pooled_logistic": 10_000, "personal_dose": 10_000}
ROUNDS |= {"wide_dose": 3000}


def seconds(call: Callable[[], Any]) -> float:
    start = process_time()
    call()
    return process_time() - start


def show(what: str, costs: Any) -> None:
    unit, costs = np.mean(list(islice(unit_rounds(), 5, 105))), np.atleast_1d(costs)
    line = f"  {what}: {costs.mean() * 1e3:,.1f} ms, {costs.mean() / unit:,.1f} units"
    if len(costs) > 1:
        line += f"; p99 {np.quantile(costs, 0.99) * 1e3:,.1f}, worst {costs.max() * 1e3:,.1f} ms"
    print(line, flush=True)


def show_memory() -> None:
    print(f"  peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")


def from_a_table(table: Table, times: int, with_nutpie: bool) -> None:
    model, rows, context = table.reward_model(), table.rows(table.size * times), table.context
    bandit = bb.Bandit(model, seed=0, propensities=context is not None)
    looks = {
        "summary": partial(bandit.summary, context),
        "verdict": partial(bandit.verdict, None, context),
        "predict": partial(bandit.predict, None, context),
    }
    show("learn", seconds(partial(bandit.learn, rows)))
    print(f"  engine: {bandit.engine.name}")
    for name, look in looks.items():
        show(f"first {name}", seconds(look))
        show(f"{name} again", [seconds(look) for _ in range(100)])
    show("learn 1% more", seconds(partial(bandit.learn, table.rows(table.size * times // 100))))
    for name, look in looks.items():
        show(f"{name} after that", seconds(look))
    if bandit.engine.name == "collapsed":
        show(
            "select with a propensity",
            [seconds(partial(bandit.select, context)) for _ in range(512)],
        )
        show("the same, between updates", _between_updates(bandit, table))
    show_memory()
    if with_nutpie:
        start = process_time()
        compiled = nutpie.compile_pymc_model(table.build(**rows))
        show("nutpie compiles", process_time() - start)
        show(
            "nutpie samples",
            seconds(partial(nutpie.sample, compiled, chains=4, seed=1, progress_bar=False)),
        )


def _between_updates(bandit: bb.Bandit, table: Table) -> list[float]:
    costs = []
    for _ in range(300):
        row = table.rows(1)
        bandit.learn(row)
        costs.append(
            seconds(partial(bandit.select, {name: row[name][0] for name in table.context}))
        )
    return costs


def diagnose(times: int) -> None:
    rng, n = np.random.default_rng(0), 90_000 * times
    arms, x = rng.integers(5, size=n), rng.normal(size=(n, 4))
    cases = {
        "Bernoulli": (bb.bernoulli_model(5), {"reward": rng.random(n) < 0.1 + 0.02 * arms}),
        "linear": (bb.linear_model(5, 4), {"x": x, "reward": rng.normal(x.sum(1))}),
    }
    for name, (model, rows) in cases.items():
        bandit = bb.Bandit(model, seed=0)
        bandit.learn(rows | {"arm": arms})
        show(f"{name}, {n:,} rows", seconds(bandit.diagnose))
    show_memory()


if __name__ == "__main__":
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=[*TABLES, "diagnose", *ROUNDS, "peers"])
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--no-nutpie", action="store_true")
    given = parser.parse_args()
    for part in given.parts:
        print(part, flush=True)
        if part == "diagnose":
            diagnose(given.times)
        elif part in ROUNDS:
            time_rounds(part, ROUNDS[part] * given.times, background=False)
            show_memory()
        elif part == "peers":
            ours, river = (
                partial(rounds.ours, "Bernoulli", 3000),
                partial(rounds.peer, "Bernoulli", 3000, peers.river),
            )
            compare("Bernoulli, 3,000 rounds", {"bayesbandits": ours, "river": river}, range(9))
            rounds.doses(), rounds.batch()
        else:
            from_a_table(TABLES[part](np.random.default_rng(0)), given.times, not given.no_nutpie)
