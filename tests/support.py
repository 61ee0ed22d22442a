"""Outside truths, and comparisons whose tolerances come from Monte Carlo error."""

import ast
import os
import re
import secrets
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb

SHARED = Path(__file__).parents[2] / "shared" / "data"
POSTGRESQL = os.environ.get("BAYESBANDITS_TEST_POSTGRESQL")
DATABASES = ["sqlite", "postgresql"] if POSTGRESQL else ["sqlite"]
DOSES = [0, 2.5, 5, 10, 20, 40, 80, 160]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the public data set {name} in ../shared/data")
    return SHARED / name


def documented(page, name):
    """Return a class as a page of the manual writes it."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
    code = ast.parse("".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    (node,) = [n for n in code.body if getattr(n, "name", None) == name]
    exec(ast.unparse(node), scope := {"bb": bb, "np": np, "__name__": __name__})
    return scope[name]


def new_journal(database, folder):
    """Return an empty journal, or None for no database. PostgreSQL needs `.ci/postgresql`."""
    if not database:
        return None
    if database not in DATABASES:
        pytest.skip("needs PostgreSQL: run .ci/postgresql make test")
    url = Path(folder, "journal.db") if database == "sqlite" else POSTGRESQL
    return bb.Journal(url, name=secrets.token_hex(6), fsync=False)


def interrupted(call, line):
    """Press Ctrl-C at the n-th line that a call runs in the package. Return the lines run."""
    folder, before, lines = str(Path(bb.__file__).parent), sys.gettrace(), 0

    def trace(frame, event, argument):
        nonlocal lines
        if not frame.f_code.co_filename.startswith(folder):
            return None
        if event == "line" and (lines := lines + 1) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    return lines


def draws_of(bandit, name, draws=4000):
    values = bandit.posterior(draws).posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def held(bandit):
    """The engine that holds the posterior now, on whichever rung of its ladder."""
    return getattr(bandit.engine, "current", bandit.engine)


def live_moments(bandit, name):
    """The mean and sd of the draws that decisions use, which `posterior` would first move."""
    position = [p.name for p in bandit._loop.problem.model.graph.parameters].index(name)
    draws = bandit.engine.draws(4000, np.random.default_rng(0))
    values, weights = draws.theta[position], draws.weights
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def assert_moments(draws, mean, sd, ess=None):
    """Allow 4.5 standard errors of `ess` independent draws; by default, half the draws."""
    ess = ess or len(draws) / 2
    mean, sd = np.broadcast_arrays(mean, sd, draws[0])[:2]
    np.testing.assert_array_less(np.abs(draws.mean(0) - mean), 4.5 * sd / np.sqrt(ess) + 1e-9)
    squares = (draws - mean) ** 2
    error = 4.5 * np.maximum(squares.std(0), sd**2) / np.sqrt(ess) + 1e-9
    np.testing.assert_array_less(np.abs(squares.mean(0) - sd**2), error)


def quadrature(logp, *axes):
    """Return each coordinate's mean and sd under exp(logp), from a grid of midpoints."""
    grids = [low + (np.arange(n) + 0.5) * (high - low) / n for low, high, n in axes]
    points = np.meshgrid(*grids, indexing="ij")
    with np.errstate(all="ignore"):
        density = logp(*points)
    weights = np.exp(density - density.max())
    means = np.array([np.average(p, weights=weights) for p in points])
    spreads = [
        np.average((p - m) ** 2, weights=weights) for p, m in zip(points, means, strict=True)
    ]
    return means, np.sqrt(spreads)


def feed(bandit, table, how):
    """Teach a table at once, row by row, or row by row in order of its last column."""
    table = pd.DataFrame({name: list(column) for name, column in table.items()})
    if how == "batch":
        bandit.learn(table)
        return bandit
    if how == "sorted":
        table = table.sort_values(list(table.columns[::-1][:1]), kind="stable")
    outcomes = bandit._loop.problem.model.schema.outcomes
    inputs = table.drop(columns=list(outcomes))
    for label, row in zip(table.index, table[list(outcomes)].to_dict("records"), strict=True):
        bandit.update(bandit.select(available=inputs.loc[[label]]), row)
    return bandit


def emax_model(noise=0.5):
    with pm.Model() as emax:
        dose = pm.Data("dose", [0.0])
        base = pm.Normal("base", 0, 1)
        top = pm.HalfNormal("top", 2)
        ed50 = pm.LogNormal("ed50", 3, 1)
        effect = base + top * dose / (ed50 + dose)
        pm.Normal("response", effect, noise or pm.HalfNormal("sigma", 1), observed=[0.0])
        pm.Deterministic("utility", effect - 0.004 * dose)
    return bb.RewardModel(emax, arms={"dose": DOSES}, reward="utility")


def play(bandit, rounds, outcome, context=lambda _: None):
    arms = []
    for t in range(rounds):
        decision = bandit.select(context(t))
        bandit.update(decision, outcome(decision))
        arms.append(decision.arm)
    return arms


def index(name="arm"):
    return pm.Data(name, np.array([0]))


def nuts(model, seed=0, draws=5000):
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    settings = {"chains": 2, "cores": 1, "target_accept": 0.95, "progress_bar": False}
    return nutpie.sample(compiled, draws=draws, tune=1000, seed=seed + 1, **settings).posterior


def assert_near(draws, mean, sd):
    """The standard for a reference posterior: means within 0.15 sd, and sds within 15%."""
    shift, stretch = np.abs(draws.mean(0) - mean) / sd, np.abs(draws.std(0) / sd - 1)
    print(f"means within {shift.max():.3f} sd, sds within {stretch.max():.1%}")
    assert shift.max() < 0.15
    assert stretch.max() < 0.15
