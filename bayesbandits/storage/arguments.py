"""Policies, engines' settings and rules, by their public names and arguments."""

from dataclasses import fields, is_dataclass
from typing import Any

import bayesbandits
from bayesbandits.policies.base import Policy

_HOMES = tuple(f"bayesbandits.{m}" for m in ("policies.", "inference.settings", "loop.rules"))


def _is_ours(kind: Any) -> bool:
    return is_dataclass(kind) and kind.__module__.startswith(_HOMES)


def write_recipe(value: Any) -> dict[str, Any]:
    """A policy that is the user's code, or that holds some, leaves only its name."""
    if _is_ours(kind := type(value)):
        arguments = {f.name: write_recipe(getattr(value, f.name)) for f in fields(value) if f.init}
        return {"class": kind.__name__, "arguments": arguments}
    if isinstance(value, Policy) or callable(value):
        return {"code": getattr(value, "__name__", kind.__name__)}
    return {"value": value}


def read_recipe(written: dict[str, Any]) -> Any:
    if "code" in written:
        raise ValueError(
            f"the bandit's policy uses {written['code']}, which is your own code and is not in "
            "the file. Pass the policy: Bandit.load(path, model, policy=...)."
        )
    if "value" in written:
        return written["value"]
    if not _is_ours(kind := getattr(bayesbandits, written["class"], None)):
        raise ValueError(f"the file needs {written['class']!r}. Upgrade bayesbandits.")
    return kind(**{name: read_recipe(part) for name, part in written["arguments"].items()})  # type: ignore[misc]
