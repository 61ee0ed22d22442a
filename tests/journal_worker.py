"""Keeps four workers on one journal, and kills one at random, again and again."""

import itertools
import os
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from unittest.mock import patch

import sqlalchemy

import bayesbandits as bb
from bayesbandits.storage.address import read_address

url, folder, kills = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
model = bb.RewardModel(bb.bernoulli_model(3), {"arm_index": [0, 1, 2]})
RULES = {
    "expiry": bb.Expiry(outcome=0, seconds=3600),
    "constraints": [bb.Budget("reward", 10**6, horizon=10**6)],
}
CLOCKS = "data.history.unix_time", "loop.deciding.time", "loop.reporting.time"
CLOCKS += "storage.events.now", "storage.journal.time"


def number_of(decision_id):
    """Every worker tells from this what becomes of a decision, so their reports never differ."""
    return int(decision_id.partition("-")[2])


def report(bandit, ids, in_bulk):
    plain = [each for each in ids if number_of(each) % 7 > 1]
    if in_bulk:
        bandit.update_many(plain, [number_of(each) % 3 == 0 for each in plain])
    for each in ids:
        if (number := number_of(each)) % 7 == 0:
            bandit.cancel(each)
        elif number % 7 == 1 or not in_bulk:
            bandit.update(each, number % 3 == 0, played=2 if number % 7 == 1 else None)


def work(seed):
    if seed % 5 == 4:  # its clock is a day ahead
        for name in CLOCKS:
            patch(f"bayesbandits.{name}", lambda: time.time() + 86_400).start()
    bandit = bb.Bandit(model, journal=url, seed=seed, background=seed % 3 == 0, **RULES)
    log = os.open(folder / "acknowledged", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    rng, history = random.Random(seed), bandit._loop.history
    while True:
        if rng.random() < 0.3:  # an id that other workers may be asking for too
            ids = [bandit.select(id=f"order-{len(history) // 4}").id]
        else:
            ids = [decision.id for decision in bandit.select_many(rng.choice([1, 1, 3]))]
        # Another worker's decision too, which that one may be reporting at this very moment.
        ids.append(history.ids.of(max(0, len(history) - rng.randint(1, 6))))
        report(bandit, ids, rng.random() < 0.5)
        os.write(log, "".join(f"{each}\n" for each in ids).encode())
        (folder / f"ready-{os.getpid()}").touch()
        time.sleep(rng.choice([0, 0, 0, 0.04]))  # keeps the journal short, and reopening quick


def start(seed):
    if pid := os.fork():
        return pid
    try:
        work(seed)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(pid, 0)[1]), "a worker failed by itself"


# The workers inherit what this prepares, and so start at once.
sqlalchemy.create_engine(read_address(url))
warm = bb.Bandit(model, journal=folder / "warm.db", background=True, **RULES)
warm.update(warm.select(), 1)
warm.select()
warm.update_many([warm.select()], [1])
warm.probabilities()
warnings.simplefilter("ignore", UserWarning)  # of played= beside an expiry
seeds, rng = itertools.count(), random.Random(0)
workers = [start(next(seeds)) for _ in range(4)]
try:
    for _ in range(kills):
        slot, deadline = rng.randrange(4), time.monotonic() + 30
        # Most die at work, and some while they open the journal.
        waits = rng.random() < 0.8
        while waits and not (folder / f"ready-{workers[slot]}").exists():
            assert time.monotonic() < deadline
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.02))
        kill(workers.pop(slot))
        workers.append(start(next(seeds)))
finally:
    for worker in workers:
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
