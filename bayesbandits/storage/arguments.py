"""Stores policies, inference settings and rules as public class names and their arguments."""

from dataclasses import fields, is_dataclass
from typing import Any

import bayesbandits
from bayesbandits.inference.engine import Engine
from bayesbandits.policies.base import Policy


def _is_public_dataclass(kind: Any) -> bool:
    """Tell whether `kind` is a dataclass that `bayesbandits` exports.

    A file names only such classes of the library, because their names never change.
    """
    name = getattr(kind, "__name__", "")
    return (
        name in bayesbandits.__all__ and getattr(bayesbandits, name) is kind and is_dataclass(kind)
    )


def write_arguments(value: Any) -> dict[str, Any]:
    """Describe a value as data. The user's own policy, engine or function keeps only its name."""
    kind = type(value)
    if _is_public_dataclass(kind):
        arguments = {
            f.name: write_arguments(getattr(value, f.name)) for f in fields(value) if f.init
        }
        return {"class": kind.__name__, "arguments": arguments}
    if isinstance(value, tuple) and any(_is_public_dataclass(type(item)) for item in value):
        return {"items": list(map(write_arguments, value))}
    if isinstance(value, Policy | Engine) or callable(value):
        return {"code": getattr(value, "__name__", kind.__name__)}
    return {"value": value}


def read_arguments(written: dict[str, Any], setting: str = "policy") -> Any:
    if "code" in written:
        raise ValueError(
            f"the bandit's {setting} uses {written['code']}, which is your own code and is not in "
            f"the file. Pass it again: Bandit.load(path, model, {setting}=...)."
        )
    if "items" in written:
        return tuple(read_arguments(item, setting) for item in written["items"])
    if "value" in written:
        return written["value"]
    kind = getattr(bayesbandits, written["class"], None)
    if not _is_public_dataclass(kind):
        raise ValueError(f"the file needs {written['class']!r}. Upgrade bayesbandits.")
    return kind(
        **{name: read_arguments(part, setting) for name, part in written["arguments"].items()}
    )  # type: ignore[misc]
