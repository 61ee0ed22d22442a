"""Keeps four workers on one journal, and kills one at random, again and again."""

import itertools
import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import sqlalchemy

import bayesbandits as bb
from bayesbandits.storage.address import read_address

url, folder, kills = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
model = bb.RewardModel(bb.bernoulli_model(3), {"arm_index": [0, 1, 2]})


def outcome_of(decision_id):
    return int(decision_id.partition("-")[2]) % 3 == 0


def work(seed):
    bandit, rng = bb.Bandit(model, journal=url, seed=seed), random.Random(seed)
    log = os.open(folder / "acknowledged", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    (folder / f"ready-{os.getpid()}").touch()
    while True:
        ids = [decision.id for decision in bandit.select_many(rng.choice([1, 1, 1, 3]))]
        # Another worker's decision too, which that one may be reporting at this very moment.
        history = bandit._loop.history
        for decision_id in *ids, history.ids.of(max(0, len(history) - rng.randint(1, 6))):
            bandit.update(decision_id, outcome_of(decision_id))
            os.write(log, f"{decision_id}\n".encode())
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
warm = bb.Bandit(model, journal=folder / "warm.db")
warm.update(warm.select(), 1)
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
