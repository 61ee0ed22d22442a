"""Saves a bandit to one file, and loads it again."""

import os
from copy import deepcopy
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.state import Unstorable
from bayesbandits.errors import ModelError, require_flag, warn
from bayesbandits.inference.engine import Engine
from bayesbandits.loop import changing
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection
from bayesbandits.policies.base import Policy
from bayesbandits.storage.archive import read_archive, refusing_damage, write_archive
from bayesbandits.storage.arguments import read_arguments, write_arguments
from bayesbandits.storage.atomic import replacing
from bayesbandits.storage.stored import Stored, document_of
from bayesbandits.storage.upgrade import skips_days, upgraded
from bayesbandits.storage.values import read_state, write_state

_INEXACT = "the saved bandit will relearn from its history when loaded, and not resume exactly"
_SQLITE = b"SQLite format 3\0"


def _file(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must name a file, not {path!r}")
    file = Path(path).expanduser()
    if file.is_dir():
        raise ValueError(f"{os.fspath(path)!r} is a folder. Name a file.")
    if file.is_file():
        with file.open("rb") as opened:
            if opened.read(len(_SQLITE)) == _SQLITE:
                raise ValueError(
                    f"{os.fspath(path)!r} is a database, not a saved bandit. A journal needs no "
                    "saving, and opens with Bandit(model, journal=path)."
                )
    return file


def save(loop: Loop, path: str | os.PathLike[str]) -> None:
    _file(path)
    with Inspection(loop, posterior=False) as view:
        problem, updater = loop.problem, loop.updater
        document = document_of(problem, view.history)
        document |= {
            "policy": write_arguments(updater.given_policy),
            "inference": write_arguments(view.agent.inference),
            "rules": {name: write_arguments(rule) for name, rule in vars(loop.rules).items()},
            "seed": int(deepcopy(view.agent.rng).integers(2**63)),
        }
        if loop.background.always:
            document["background"] = True
        try:
            state = updater.state()
            if state is not None:
                document["state"] = write_state(state) | {"for": _state_signature(loop)}
        except Unstorable as reason:
            warn(f"{_INEXACT}, because {reason}", UserWarning)
    with replacing(path) as new, new.open("wb") as file:
        write_archive(file, document)


def load(
    path: str | os.PathLike[str],
    problem: Problem,
    policy: Policy | None,
    inference: Any,
    seed: Any,
    refit: bool,
) -> Loop:
    require_flag("refit", refit)
    with _file(path).open("rb") as file:
        what = repr(os.fspath(path))
        document = read_archive(file, what)
    with refusing_damage(what):
        document = upgraded(document, problem.model.schema)
        stored, state = Stored.read(document), document.get("state")
    rules = Rules(**{name: read_arguments(rule) for name, rule in document["rules"].items()})
    problem = problem.reading(rules.limited)
    try:
        problem, history = stored.matched(problem, what, "pass refit=True"), stored.history
    except ModelError:
        if not (refit or skips_days(stored.model, problem.model)):
            raise
        (problem, history), state = stored.translated(stored.with_added_arms(problem)), None
    loop = Loop(
        problem,
        policy or read_arguments(document["policy"]),
        inference or read_arguments(document["inference"], "inference"),
        document["seed"] if seed is None else seed,
        rules,
        background=document.get("background", False),
    )
    loop.is_seeded = seed is not None
    if state and _can_resume(state, loop):
        loop.updater.restore(read_state(state))
        if seed is not None:
            loop.updater.agent.reseed(seed)
        changing.resume(loop, history)
    else:
        changing.restore(loop, history, history is not stored.history)
    return loop


def _can_resume(state: dict[str, Any], loop: Loop) -> bool:
    try:
        return state["for"] == _state_signature(loop)
    except Unstorable:
        return False


def _state_signature(loop: Loop) -> str:
    """Hash the library's source, the model, the policy and the engine.

    A saved engine state is valid only if all four are unchanged. Otherwise the bandit relearns from
    its history.
    """
    policy, inference = loop.updater.given_policy, loop.updater.agent.inference
    given = [*map(write_arguments, (policy, inference)), policy._state()]
    settings = write_state([*given, vars(inference) if isinstance(inference, Engine) else None])
    text = _source() + loop.problem.model.digest() + settings["json"]
    return sha256(text.encode() + settings["bytes"].tobytes()).hexdigest()


@cache
def _source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
