"""A bandit in one file."""

import os
import warnings
from copy import deepcopy
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from bayesbandits.errors import ModelError
from bayesbandits.loop.live import Experiment
from bayesbandits.loop.problem import Problem
from bayesbandits.loop.rules import Rules
from bayesbandits.policies.base import Policy
from bayesbandits.storage.archive import read_archive, refusing_damage, write_archive
from bayesbandits.storage.arguments import read_recipe, write_recipe
from bayesbandits.storage.atomic import replacing
from bayesbandits.storage.description import describe
from bayesbandits.storage.state import StateReader, write_state
from bayesbandits.storage.stored import Stored
from bayesbandits.storage.values import Unstorable, to_json

_INEXACT = "so a loaded bandit relearns from its history, and does not resume exactly"
_SQLITE = b"SQLite format 3\0"


def _file(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must name a file, not {path!r}")
    if (file := Path(path).expanduser()).is_dir():
        raise ValueError(f"{os.fspath(path)!r} is a folder. Name a file.")
    if file.is_file():
        with file.open("rb") as opened:
            if opened.read(len(_SQLITE)) == _SQLITE:
                raise ValueError(
                    f"{os.fspath(path)!r} is a database, not a saved bandit. A journal needs no "
                    "saving, and opens with Bandit(model, journal=path)."
                )
    return file


def save(experiment: Experiment, path: str | os.PathLike[str]) -> None:
    _file(path)
    with experiment.writing():
        problem, beliefs = experiment.problem, experiment.beliefs
        document = Stored(describe(problem), list(problem.retired), experiment.history).document()
        document |= {
            "policy": write_recipe(beliefs.recipe),
            "inference": write_recipe(beliefs.agent.inference),
            "rules": {name: write_recipe(rule) for name, rule in vars(experiment.rules).items()},
            "seed": int(deepcopy(beliefs.agent.rng).integers(2**63)),
        }
        try:
            document["state"] = write_state(_working(experiment)) | {"for": _maker(experiment)}
        except Unstorable as reason:
            warnings.warn(f"the policy cannot be saved: {reason}, {_INEXACT}", stacklevel=3)
    with replacing(path) as new, new.open("wb") as file:
        write_archive(file, document)


def load(
    path: str | os.PathLike[str], problem: Problem, policy: Policy | None, seed: Any, refit: bool
) -> Experiment:
    if refit not in (True, False):
        raise ValueError(f"refit must be True or False, not {refit!r}")
    with _file(path).open("rb") as file:
        document = read_archive(file, what := repr(os.fspath(path)))
    with refusing_damage(what):
        stored, state = Stored.read(document), document.get("state")
    try:
        problem, history = stored.matched(problem, what, "pass refit=True"), stored.history
    except ModelError:
        if not refit:
            raise
        (problem, history), state = stored.translated(stored.with_added_arms(problem)), None
    experiment = Experiment(
        problem,
        policy or read_recipe(document["policy"]),
        read_recipe(document["inference"]),
        document["seed"] if seed is None else seed,
        Rules(**{name: read_recipe(rule) for name, rule in document["rules"].items()}),
    )
    if state and _resume(experiment, state, reseed=seed is not None):
        experiment.adopt(history)
        # A journal's news may have come in while the file was being saved.
        if (beliefs := experiment.beliefs).backlog or beliefs.progress.outdated:
            beliefs.settle(history, problem)
    else:
        experiment.restore(history)
    return experiment


def _working(experiment: Experiment) -> list[Any]:
    beliefs = experiment.beliefs
    return [beliefs.agent, beliefs.progress, beliefs.backlog]


def _resume(experiment: Experiment, state: dict[str, Any], reseed: bool) -> bool:
    beliefs = experiment.beliefs
    reader = StateReader(state, experiment.problem.model, beliefs.agent.rng if reseed else None)
    try:
        if state["for"] != _maker(experiment):
            return False
        beliefs.agent, beliefs.progress, beliefs.backlog = reader.read(
            state["tree"], _working(experiment)
        )
    except Unstorable as reason:
        warnings.warn(f"the policy cannot be restored: {reason}, {_INEXACT}", stacklevel=4)
        return False
    return True


def _maker(experiment: Experiment) -> str:
    """Identify the code, model and policy, which must all be the same for a state to fit."""
    recipe = write_state(experiment.beliefs.recipe)
    text = _source() + experiment.problem.model.digest() + to_json(recipe["tree"])
    return sha256(text.encode() + recipe["bytes"].tobytes()).hexdigest()


@cache
def _source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
