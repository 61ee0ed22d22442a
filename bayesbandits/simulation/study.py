"""Plays the runs of one call of `simulate`, and lets a later call resume them from a file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from bayesbandits.data.arms import arm_index
from bayesbandits.data.types import Array
from bayesbandits.policies.rotting import RAWUCB
from bayesbandits.policies.ucb import MOSS, UCB
from bayesbandits.simulation.agents import SimulatedBandit
from bayesbandits.simulation.environment import Environment
from bayesbandits.simulation.episode import Plan, draw_delays, game_of, play
from bayesbandits.simulation.result import DIMS, SimulationResult
from bayesbandits.simulation.trial import Trial, outcome_names

# The results of one run: for each bandit, a dict of arrays such as "regret" and "pulls".
type RunValues = list[dict[str, Array]]
_PILOT_ROUNDS = 32


@dataclass(frozen=True)
class Study:
    environment: Environment
    agents: dict[str, SimulatedBandit]
    plan: Plan
    seed: Any

    def run(self, number: int) -> RunValues:
        return [self._play(agent, number) for agent in self.agents.values()]

    def _play(self, agent: SimulatedBandit, number: int) -> dict[str, Array]:
        environment, plan, game = self.environment, self.plan, game_of(self.environment)
        is_trial = plan.characteristics or plan.together or plan.stop
        if is_trial or agent.constraints or environment._region or environment._has_lags:
            game = replace(game, episode=Trial, live=True)
        episode = game.episode(agent.start([self.seed, number, 1], game.live), environment, plan)
        return play(episode, environment, plan, [self.seed, number, 0])

    def result(self, runs: list[RunValues], signature: str | None = None) -> SimulationResult:
        by_policy = list(zip(*runs, strict=True))
        variables = {
            name: (DIMS[name], np.array([[run[name] for run in own] for own in by_policy]))
            for name in runs[0][0]
        }
        coords = {
            "policy": list(self.agents),
            "run": range(len(runs)),
            "round": self.plan.checkpoints,
        }
        data = xr.Dataset(variables, coords | {"arm": arm_index(self.environment.arms)})
        if "outcomes" in data:
            data = data.assign_coords(outcome=outcome_names(self.environment))
        data["regret"].attrs["long_name"] = game_of(self.environment).measure
        data["pulls"].attrs |= {"study": signature} if signature else {}
        return SimulationResult(data)

    def signature(self) -> str:
        """Describe the study, so that `resume=` can tell whether a file holds the same one.

        An environment is code and cannot be compared, so the description holds the regret of a
        short run in that environment instead.
        """
        plan, delay = self.plan, self.plan.delay
        rounds = min(plan.horizon, _PILOT_ROUNDS)
        pilot = replace(self, plan=replace(plan, horizon=rounds, checkpoints=np.array([rounds])))
        waits = delay
        if not isinstance(delay, Integral):
            waits = draw_delays(delay, self.environment.arms, 8, np.random.default_rng(0)).squeeze()
        switches = ["together", "successes_only", "characteristics"]
        parts = {
            "seed": str(self.seed),
            "horizon or checkpoints": plan.checkpoints.tolist(),
            "delay or batch": [np.asarray(waits).tolist(), int(plan.batch)],
            "set of bandits": [[name, agent.signature()] for name, agent in self.agents.items()],
            "environment": [f"{run['regret'].item():.6g}" for run in play_runs(pilot, [0])[0]],
            "kind of run": [name for name in switches if getattr(plan, name)] or None,
            "stopping rule": plan.stop and repr(plan.stop),
        }
        return json.dumps(parts)


def finished_runs(path: str | os.PathLike[str], study: Study, signature: str) -> list[RunValues]:
    file = Path(path).expanduser()
    if not file.exists():
        return []
    result = SimulationResult.load(file)
    old = _upgrade_signature(json.loads(result.pulls.attrs.get("study", "{}")), study.agents)
    for part, value in json.loads(signature).items():
        if old.get(part) != value:
            cause = f"a study with another {part}" if old else "a result that cannot be resumed"
            raise ValueError(f"{os.fspath(path)!r} holds {cause}. Give resume= a new path.")
    data = result._data.assign(pulls=result.pulls.astype(int))
    found = {str(name): values.to_numpy() for name, values in data.items()}
    return [
        [{name: v[policy, run] for name, v in found.items()} for policy in range(len(data.policy))]
        for run in range(len(data.run))
    ]


def _upgrade_signature(
    parts: dict[str, Any], agents: Mapping[str, SimulatedBandit]
) -> dict[str, Any]:
    """Replace each bandit's digest from an earlier release by its current digest.

    Earlier releases hashed the rules as the text of a call, `Rules(...)`. That text always had the
    four rules in `always`, and had the other rules only where they were set.
    """
    always = "expiry", "forgetting", "propensities", "floor"
    renewed = {}
    for agent in agents.values():
        given = {name: getattr(agent.rules, name) for name in always} | agent.given_rules()
        call = ", ".join(f"{name}={value!r}" for name, value in given.items())
        # The default sigma of UCB and its relatives was 0.5. They still use that for rewards from 0
        # to 1, so such a study can be resumed.
        policy = agent._given_policy
        if isinstance(policy, UCB | MOSS | RAWUCB) and policy.sigma is None:
            policy = replace(policy, sigma=0.5)
        for rules in f"Rules({call})", repr(agent.given_rules()):
            renewed[agent.digest(rules, policy)] = renewed[agent.digest(rules)] = agent.signature()
    bandits = [[name, renewed.get(old, old)] for name, old in parts.get("set of bandits", ())]
    return parts | {"set of bandits": bandits} if bandits else parts


_load = lru_cache(maxsize=1)(cloudpickle.loads)


def play_runs(study: Study | bytes, numbers: list[int]) -> list[RunValues]:
    """Play some runs. A study that comes as bytes is cached, so a worker unpickles it only once."""
    # The number of BLAS threads changes rounding, and so could change choices.
    with threadpool_limits(1):
        loaded = _load(study) if isinstance(study, bytes) else study
        return [loaded.run(number) for number in numbers]
