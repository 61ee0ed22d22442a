"""Posteriors and decisions against NUTS, on rows that Thompson sampling collected.

Usage: python -m benchmarks.agreement [a model of real_models.py ...]
"""

import sys
import warnings
from inspect import signature
from time import process_time

import numpy as np
import nutpie

import bayesbandits as bb
from bayesbandits.inference.rewards import sample
from benchmarks.real_models import WORLDS

STAGES, CONTEXTS, DECISIONS = (30, 300, 3000), 5, 20_000


def chances(rewards: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    best = np.bincount(rewards.argmax(1), weights, rewards.shape[1])
    return best / best.sum()


def compare(name: str) -> None:
    world = WORLDS[name](np.random.default_rng(0))
    bandit, rows = bb.Bandit(world.reward_model(), seed=0), []
    program, (arm_input,) = bandit._loop.problem.model, world.arms
    names = [variable.name for variable in world.model.free_RVs]
    # With few rows, NUTS itself is wrong about a centred hierarchy.
    options = {"centred": False} if "centred" in signature(WORLDS[name]).parameters else {}
    reference = WORLDS[name](np.random.default_rng(0), **options).model
    compiled = nutpie.compile_pymc_model(reference, var_names=names)
    for stage in STAGES:
        while len(rows) < stage:
            decision = bandit.select(context := world.context())
            bandit.update(decision, seen := world.outcome(decision.arm, context))
            rows.append({arm_input: decision.arm, "seen": seen, **(context or {})})
        data = {column: np.array([row[column] for row in rows]) for column in rows[0]}
        options = {"chains": 2, "cores": 1, "draws": 12_000, "tune": 600, "target_accept": 0.95}
        nuts = nutpie.sample(compiled.with_data(**data), seed=1, progress_bar=False, **options)
        with warnings.catch_warnings(record=True) as caught:
            start, ours = process_time(), bandit.posterior().posterior
            seconds = process_time() - start
        theirs = {n: np.concatenate(nuts.posterior[n].values) for n in names}
        own = {n: np.concatenate(ours[n].values) for n in names}
        means = {n: abs((own[n].mean(0) - v.mean(0)) / v.std(0)).max() for n, v in theirs.items()}
        sds = {n: abs(own[n].std(0) / v.std(0) - 1).max() for n, v in theirs.items()}
        theta, gap = [theirs[parameter.name] for parameter in program.graph.parameters], 0.0
        for _ in range(CONTEXTS):
            n, context = len(program.arms), world.context() or {}
            columns = program.arms.columns | {k: np.tile(v, (n, 1)) for k, v in context.items()}
            live = sample(bandit.engine, columns, n, np.random.default_rng(0), DECISIONS)
            gap = max(gap, abs(chances(*live) - chances(program.rewards(theta, columns, n))).max())
        print(
            f"{name} ({bandit.engine.name}), {stage} rows:"
            f" means {max(means.values()):.3f} sd ({max(means, key=means.get)}),"
            f" sds {max(sds.values()):.1%} ({max(sds, key=sds.get)}), chances {gap:.3f};"
            f" posterior() {seconds:.1f} s, {len(caught)} warnings;"
            f" NUTS diverged {int(nuts.sample_stats['diverging'].sum())} times",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or [
        name for name in WORLDS if name not in ("many_products", "wide_dose")
    ]:
        compare(name)
