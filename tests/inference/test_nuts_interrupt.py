"""Ctrl-C gets out of a refit by nutpie, which samples on threads of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import os, signal, threading, time
import nutpie
import bayesbandits as bb

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
sample, drawn = nutpie.sample, []

def progress(chains):
    if done := sum(chain.finished_draws for chain in chains):
        drawn.append(done)
        if len(drawn) == 3:
            os.kill(os.getpid(), signal.SIGINT)

def endless(model, **settings):
    return sample(model, **settings | {"tune": 10**7}, progress_callback=progress)

bandit = bb.Bandit(bb.bernoulli_model(2), inference="nuts", seed=0)
rows = {"arm": [0] * 8, "reward": [1] * 8}
nutpie.sample = endless
try:
    bandit.learn(rows)
    bandit.select()
except KeyboardInterrupt:
    # The traceback is still held, as it is in a notebook, so no destructor has helped.
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.5)
    print("interrupted", "idle" if time.process_time() - before < 0.05 else "busy")
nutpie.sample = sample
if bandit.history().empty:
    bandit.learn(rows)
print(bandit.summary().loc[0, "mean"])
"""


@pytest.mark.slow
def test_ctrl_c_reaches_the_caller_and_stops_the_sampler():
    command, root = [sys.executable, "-c", SCRIPT], Path(__file__).parents[2]
    result = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=300)
    assert result.returncode == 0, result.stderr
    *state, mean = result.stdout.split()
    assert state == ["interrupted", "idle"]
    assert float(mean) == pytest.approx(9 / 10, abs=0.02)  # Beta(9, 1), whose sd is 0.09
