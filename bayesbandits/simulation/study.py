"""The runs of one call of `simulate`, and how a later call knows that it is the same study."""

import json
import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from bayesbandits.data.arms import arm_index
from bayesbandits.data.types import Array
from bayesbandits.simulation.agents import SimulatedBandit
from bayesbandits.simulation.environment import Environment, is_law
from bayesbandits.simulation.episode import Plan, game_of, play
from bayesbandits.simulation.result import SimulationResult

# By bandit, the regret at the checkpoints and the pulls.
type Run = list[tuple[Array, Array]]
_PILOT_ROUNDS = 32


@dataclass(frozen=True)
class Study:
    environment: Environment
    agents: dict[str, SimulatedBandit]
    plan: Plan
    seed: Any

    def run(self, number: int) -> Run:
        live, world, own = (
            game_of(self.environment).live,
            [self.seed, number, 0],
            [self.seed, number, 1],
        )
        runs = (agent.start(own, live) for agent in self.agents.values())
        return [play(run, self.environment, self.plan, world) for run in runs]

    def result(self, runs: list[Run], signature: str | None = None) -> SimulationResult:
        regret, pulls = (np.array([[pair[i] for pair in run] for run in runs]) for i in (0, 1))
        about = {"long_name": game_of(self.environment).measure}
        variables = {
            "regret": (("policy", "run", "round"), regret.swapaxes(0, 1), about),
            "pulls": (
                ("policy", "run", "arm"),
                pulls.swapaxes(0, 1),
                {"study": signature} if signature else {},
            ),
        }
        coords = {
            "policy": list(self.agents),
            "run": range(len(runs)),
            "round": self.plan.checkpoints,
        }
        return SimulationResult(
            xr.Dataset(variables, coords | {"arm": arm_index(self.environment.arms)})
        )

    def signature(self) -> str:
        """An environment is code, so a few rounds of play stand for it."""
        plan, delay = self.plan, self.plan.delay
        rounds = min(plan.horizon, _PILOT_ROUNDS)
        pilot = replace(self, plan=replace(plan, horizon=rounds, checkpoints=np.array([rounds])))
        waits = delay.rvs(size=8, random_state=np.random.default_rng(0)) if is_law(delay) else delay
        parts = {
            "seed": str(self.seed),
            "horizon or checkpoints": plan.checkpoints.tolist(),
            "delay or batch": [np.asarray(waits).tolist(), int(plan.batch)],
            "set of bandits": [[name, agent.signature()] for name, agent in self.agents.items()],
            "environment": [f"{regret.item():.6g}" for regret, _ in play_runs(pilot, [0])[0]],
        }
        return json.dumps(parts)


def finished_runs(path: str | os.PathLike[str], signature: str) -> list[Run]:
    if not Path(path).exists():
        return []
    result = SimulationResult.load(path)
    old = json.loads(result.pulls.attrs.get("study", "{}"))
    for part, value in json.loads(signature).items():
        if old.get(part) != value:
            cause = f"a study with another {part}" if old else "a result that cannot be resumed"
            raise ValueError(f"{os.fspath(path)!r} holds {cause}. Give resume= a new path.")
    by_run = (
        values.to_numpy().swapaxes(0, 1) for values in (result.regret, result.pulls.astype(int))
    )
    return [list(zip(regret, pulls, strict=True)) for regret, pulls in zip(*by_run, strict=True)]


_load = lru_cache(maxsize=1)(cloudpickle.loads)


def play_runs(study: Study | bytes, numbers: list[int]) -> list[Run]:
    """Bytes let a worker recognise a study, and read its models only once."""
    # The number of BLAS threads changes rounding, and so could change choices.
    with threadpool_limits(1):
        return list(map((_load(study) if isinstance(study, bytes) else study).run, numbers))
