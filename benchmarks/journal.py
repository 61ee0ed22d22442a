"""Durable rounds a second, beside the bare commits that they need, and the time to reopen."""

import os
import sqlite3
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import bayesbandits as bb
from benchmarks.timing import Run, compare, play

MODEL = bb.RewardModel(bb.bernoulli_model(10), {"arm_index": range(10)})
RATES = np.linspace(0.1, 0.5, 10)


def rounds(seed: int, url: str | None = None, fsync: bool = True) -> Run:
    luck = np.random.default_rng(seed).random(5000)
    with TemporaryDirectory() as folder:
        journal = bb.Journal(url or Path(folder, "j.db"), name=folder, fsync=fsync)
        bandit = bb.Bandit(MODEL, journal=journal, seed=seed)

        def step(t: int) -> float:
            decision = bandit.select()
            bandit.update(decision, luck[t] < RATES[decision.arm])
            return np.nan

        return play(step, len(luck))


def bare_commits(seed: int, fsync: bool = True) -> Run:
    with TemporaryDirectory() as folder:
        database = sqlite3.connect(Path(folder, "j.db"), isolation_level=None)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        database.execute("CREATE TABLE events (body TEXT)")

        def step(t: int) -> float:
            for _ in range(2):
                database.execute("INSERT INTO events VALUES (?)", ["x" * 100])
            return np.nan

        return play(step, 5000)


def reopening(folder: Path) -> None:
    """Stop just before a checkpoint is due, which is the slowest moment to open."""
    journal, rng = bb.Journal(folder / "j.db", fsync=False), np.random.default_rng(0)
    bandit = bb.Bandit(MODEL, journal=journal, propensities=False, seed=0)
    loop = bandit._loop

    def unsaved() -> int:
        return loop.log.position - loop.log._checkpointed

    while (made := len(loop.history)) < 10**6 or unsaved() < made / 16 - 2000:
        for decision in bandit.select_many(500):
            bandit.update(decision, rng.random() < RATES[decision.arm])
    bandit.save(folder / "b")
    print(f"Reopening {made:,} rounds, {unsaved():,} events after the checkpoint")
    for name, reopen in {
        "journal": lambda: bb.Bandit(MODEL, journal=journal),
        "saved file": lambda: bb.Bandit.load(folder / "b", MODEL),
    }.items():
        start = perf_counter()
        reopen().select()
        print(f"  {name}: {perf_counter() - start:.2f} s")


if __name__ == "__main__":
    for fsync in True, False:
        ours, bare = partial(rounds, fsync=fsync), partial(bare_commits, fsync=fsync)
        compare(
            f"A round on SQLite, fsync={fsync}",
            {"bayesbandits": ours, "two bare commits": bare},
            range(5),
        )
    if server := os.environ.get("BAYESBANDITS_TEST_POSTGRESQL"):
        compare("A round on PostgreSQL", {"bayesbandits": partial(rounds, url=server)}, range(5))
    with TemporaryDirectory() as scratch:
        reopening(Path(scratch))
