"""`simulate`, which checks its arguments and spreads the runs over processes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from numbers import Integral
from typing import Any

import cloudpickle
import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from bayesbandits.analysis.stopping import Stop, require_sound_rule
from bayesbandits.bandit import Bandit
from bayesbandits.data.types import Array
from bayesbandits.errors import listing, require_count, require_flag, require_size
from bayesbandits.model.scales import refuse_other_scale, scales_of
from bayesbandits.simulation.agents import SimulatedBandit
from bayesbandits.simulation.environment import Environment, is_law, require_environment
from bayesbandits.simulation.episode import Plan
from bayesbandits.simulation.optimum import require_known
from bayesbandits.simulation.result import SimulationResult
from bayesbandits.simulation.study import Study, finished_runs, play_runs


def simulate(
    environment: Environment,
    bandits: Mapping[str, Bandit],
    *,
    horizon: int,
    runs: int,
    seed: int | None = None,
    n_jobs: int | None = None,
    delay: Any = 0,
    batch: int = 1,
    checkpoints: Any = 1000,
    progress: bool = True,
    resume: str | os.PathLike[str] | None = None,
    together: bool = False,
    successes_only: bool = False,
    characteristics: bool | None = None,
    stop: Stop | None = None,
) -> SimulationResult:
    """Play bandits against an environment, many times.

    In each run, every bandit faces the same θ, contexts, outcomes and delays. Regret is measured
    in expected rewards. The results depend neither on `n_jobs` nor on the other bandits.

    A bandit with constraints is measured against the best arm that truly meets them, or the best
    mix that its budgets allow. Its run ends at `NoArmError`.

    Parameters
    ----------
    environment : Environment
    bandits : dict of Bandit
        By name. Each run starts from a copy, with what the bandit has learned and a new seed. A
        bandit must have the environment's arms, and ignores context that its model does not read.
    horizon, runs : int
    seed : int, optional
    n_jobs : int, optional
        The number of processes, as in joblib: -1 uses every core.
    delay : int, frozen SciPy distribution or dict, default 0
        How many further decisions are made before an outcome arrives. A dict gives each arm's
        delay, by label.
    batch : int, default 1
        The size of a batch, in rounds. Outcomes are reported only at the end of a batch.
    checkpoints : int or list of int, default 1000
        The rounds at which regret is recorded. An int asks for up to that many, evenly spaced.
    progress : bool, default True
        Show a progress bar.
    resume : str or path, optional
        A file that keeps the runs as they finish. The same call, or one with more runs, then plays
        only those that are missing. It needs a `seed`.
    together : bool, default False
        Give each batch one arm, as for a cohort.
    successes_only : bool, default False
        Never report a round whose first outcome is 0.
    characteristics : bool, optional
        Keep what `SimulationResult.characteristics` needs, which takes longer. The default is to do
        so with `together`, or if any bandit has constraints.
    stop : Stop, optional
        End a run once `Bandit.verdict` says to stop. That is checked at the start and at each
        checkpoint. The result's `pulls` then add up to the rounds that a run needed.

    Returns
    -------
    SimulationResult

    Examples
    --------
    >>> import bayesbandits as bb
    >>> model = bb.bernoulli_model(3)
    >>> environment = bb.Environment.from_model(model, {"p": [0.2, 0.4, 0.7]})
    >>> bandits = {"Thompson": bb.Bandit(model), "UCB1": bb.Bandit(range(3), bb.UCB())}
    >>> result = bb.simulate(environment, bandits, horizon=500, runs=10, seed=0, progress=False)
    >>> result.summary()["regret"].idxmin()
    'Thompson'
    """
    for name, value in {"horizon": horizon, "batch": batch}.items():
        require_count(name, value)
    require_size("runs", runs)
    agents = _simulated(environment, bandits)
    _check_delay(delay, environment)
    for bandit in bandits.values():
        require_sound_rule(bandit._loop, stop)
    if characteristics is None:
        characteristics = together or any(agent.constraints for agent in agents.values())
    switches = {
        "together": together,
        "successes_only": successes_only,
        "characteristics": characteristics,
    }
    for name, switch in switches.items():
        require_flag(name, switch)
    if environment._game and (characteristics or together or stop or environment._region):
        raise ValueError(
            "an environment from bb.problems has its own turns and regret, so it takes no "
            "constraints, region, together=, characteristics= or stop="
        )
    if n_jobs is not None and (
        not isinstance(n_jobs, Integral) or not 0 < abs(int(n_jobs)) < 10**4
    ):
        raise ValueError(f"n_jobs must be a number of processes, or -1 for all, not {n_jobs!r}")
    if horizon > (environment._length or horizon):
        raise ValueError(
            f"the horizon is {horizon:,}, but the contexts cover only {environment._length:,} "
            "rounds. Lower the horizon, or give more rows."
        )
    if not isinstance(resume, str | os.PathLike | None):
        raise ValueError(f"resume must be the path of a file, not {resume!r}")
    if seed is not None:
        require_count("seed", seed, least=0, most=np.inf)
    elif resume is not None:
        raise ValueError("resume= needs a seed, so that the later runs go on from the earlier ones")
    plan = Plan(horizon, _checkpoints(checkpoints, horizon), delay, batch, **switches, stop=stop)
    study = Study(environment, agents, plan, np.random.SeedSequence(seed).entropy)
    signature = study.signature() if resume is not None else None
    played = finished_runs(resume, study, signature) if resume is not None and signature else []
    jobs = effective_n_jobs(n_jobs)
    left = np.arange(len(played), runs)
    # Dask would scatter the study's arrays to workers, and lose them if a worker died. Pickled
    # bytes travel with each task instead.
    sent = cloudpickle.dumps(study) if jobs > 1 else study
    parts = np.array_split(left, min(len(left), 32 * jobs)) if len(left) else []
    tasks = (delayed(play_runs)(sent, part.tolist()) for part in parts)
    finished, console = _in_order(tasks, n_jobs), Console(stderr=True)
    # The limit on BLAS threads is global. Without this outer one, the first task to finish would
    # lift the limit for the tasks in other threads.
    with threadpool_limits(1):
        for part in track(
            finished, "Simulating", len(parts), console=console, disable=not progress
        ):
            played += part
            if resume is not None:
                study.result(played, signature).save(resume)
    return study.result(played[:runs])


def _in_order(tasks: Iterable[Any], n_jobs: int | None) -> Iterator[Any]:
    """Yield each task's result as soon as joblib's backend allows."""
    if get_active_backend()[0].supports_return_generator:
        yield from Parallel(n_jobs, return_as="generator", batch_size=1)(tasks)
        return
    with Parallel(n_jobs, batch_size=1) as parallel:
        for wave in batched(tasks, effective_n_jobs(n_jobs)):
            yield from parallel(wave)


def _simulated(environment: Any, bandits: Any) -> dict[str, SimulatedBandit]:
    require_environment(environment)
    if not isinstance(bandits, Mapping) or not bandits:
        raise ValueError('bandits must be a dict by name, such as {"UCB": Bandit(...)}')
    agents = {}
    for name, bandit in bandits.items():
        if not isinstance(name, str) or not isinstance(bandit, Bandit):
            raise ValueError(f"bandits must map text to a Bandit, but {name!r} is {bandit!r}")
        agent = agents[name] = SimulatedBandit(bandit._loop, environment._labels)
        try:
            environment._positions(agent.arms)
            require_known(agent.constraints, environment)
        except ValueError as error:
            raise ValueError(f"{name!r} {error}") from None
        program = environment._program
        if program:
            remedy = f"Give {name!r} and the environment the same transform of it."
            scales = scales_of(program.schema)
            refuse_other_scale(scales, agent.model.schema, "the environment", remedy)
        if agent.sign != environment._sign and agent.model.has_posterior:
            raise ValueError(
                f"one of {name!r} and the environment minimises, and the other does not. "
                "Give both models the same minimize=."
            )
    return agents


def _check_delay(delay: Any, environment: Environment) -> None:
    if isinstance(delay, Mapping) and set(delay) != set(environment.arms):
        raise ValueError(
            f"delay must name the arms {listing(environment.arms)}, not {listing(delay)}"
        )
    for wait in delay.values() if isinstance(delay, Mapping) else [delay]:
        if not is_law(wait) and not (isinstance(wait, Integral) and int(wait) >= 0):
            raise ValueError(
                "delay must be a whole number from 0, or a frozen SciPy distribution such as "
                f"stats.poisson(10), not {wait!r}"
            )


def _checkpoints(checkpoints: Any, horizon: int) -> Array:
    if isinstance(checkpoints, Integral) or not np.iterable(checkpoints):
        require_count("checkpoints", checkpoints)
        require_size("checkpoints", min(int(checkpoints), horizon))
        checkpoints = range(0, horizon, -(-horizon // int(checkpoints)))[1:]
    marks = [*checkpoints, horizon]
    for mark in marks:
        require_count("a checkpoint", mark)
        if mark > horizon:
            raise ValueError(f"the checkpoint {mark} is past the horizon")
    return np.unique(marks)
