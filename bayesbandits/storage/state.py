"""The working state of engines and policies as data, so that a bandit resumes exactly.

It mirrors private attributes, so only the release that wrote it reads it. Whatever comes from the
model or is code stays out, and is taken from the same place in a newly built twin.
"""

from collections import deque
from copy import copy
from dataclasses import fields
from importlib import import_module
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.policies.base import Policy
from bayesbandits.storage.values import Unstorable, to_json

# The only classes that reading builds. None of them can run a file's contents as code.
_BUILT = ("inference.", "policies.", "agent", "experiment.beliefs", "data.")
_SHARED = ("model.", "inference.settings", "data.structure", "data.arms")
_CACHES = ("_fits", "_latest", "_scorer", "_subsets", "_verified")
_DRAWN_AHEAD = ("_ahead", "_kept")
_PLAIN = frozenset([str, int, float, bool, type(None)])
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def _is_in(module: str, homes: tuple[str, ...]) -> bool:
    return module.startswith(tuple(f"bayesbandits.{home}" for home in homes))


def _attributes(value: Any) -> dict[str, Any]:
    if hasattr(value, "_asdict"):
        return value._asdict()
    if not hasattr(value, "__dict__"):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    ours = type(value).__module__.startswith("bayesbandits.")
    return {name: part for name, part in vars(value).items() if not (ours and name in _CACHES)}


def write_state(root: Any) -> dict[str, Any]:
    """Return a tree of lists, each led by its kind, and the bytes of all the arrays."""
    blob, seen = bytearray(), dict[int, tuple[int, Any]]()

    def write(value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) in seen:
            return ["again", seen[id(value)][0]]
        if isinstance(value, Model):
            return ["model"]
        if callable(value) or _is_in(type(value).__module__, _SHARED):
            return ["twin", type(value).__name__]
        seen[id(value)] = len(seen), value
        return contents(value, type(value))

    def contents(value: Any, kind: type) -> list[Any]:
        if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind in "biufc":
            start, order = len(blob), "F" if value.flags.fnc else "C"
            blob.extend(value.tobytes(order))  # type: ignore[arg-type]
            return ["array", value.dtype.str, list(value.shape), order, start, kind is np.ndarray]
        if kind is np.random.Generator:
            return ["rng", value.bit_generator.state]
        if kind in _CONTAINERS.values():
            return [kind.__name__, *map(write, value)]
        if kind is deque:
            return ["deque", value.maxlen, *map(write, value)]
        if isinstance(value, dict):
            return ["dict", kind is dict, *([write(k), write(v)] for k, v in value.items())]
        if _is_in(kind.__module__, _BUILT) or isinstance(value, Policy):
            parts = [[name, write(part)] for name, part in _attributes(value).items()]
            return ["object", kind.__module__, kind.__name__, *parts]
        try:
            to_json(value)
        except Unstorable:
            raise Unstorable(f"it holds a {kind.__name__}, which is not plain data") from None
        return ["plain", value]

    return {"tree": write(root), "bytes": np.frombuffer(blob, np.uint8)}


class StateReader:
    """With `streams`, every generator is a new one from there, and draws made ahead are dropped."""

    def __init__(self, state: dict[str, Any], model: Model, streams: np.random.Generator | None):
        self._bytes, self._model, self._streams = state["bytes"], model, streams
        self._seen: list[Any] = []

    def read(self, node: Any, twin: Any) -> Any:
        match node:
            case ["again", number]:
                return self._seen[number]
            case ["model"]:
                return self._model
            case ["twin", name]:
                return _same_kind(twin, name)
            case list():
                self._seen.append(None)
                number = len(self._seen) - 1
                self._seen[number] = self._contents(node, twin)
                return self._seen[number]
        return node

    def _contents(self, node: list[Any], twin: Any) -> Any:
        match node:
            case ["array", dtype, shape, order, start, is_array]:
                flat = np.frombuffer(self._bytes, dtype, int(np.prod(shape)), start)
                return flat.reshape(shape, order=order).copy(order) if is_array else flat[0]
            case ["rng", _] if self._streams is not None:
                return np.random.default_rng(self._streams.integers(2**63, size=2))
            case ["rng", state]:
                rng = np.random.default_rng()
                rng.bit_generator.state = state
                return rng
            case ["deque", most, *items]:
                return deque((self.read(item, None) for item in items), most)
            case ["dict", is_plain, *pairs]:
                return self._dict(is_plain, pairs, twin)
            case ["object", module, name, *parts]:
                return self._object(module, name, parts, twin)
            case ["plain", value]:
                return value
        kind, *items = node
        twins = twin if isinstance(twin, list | tuple) and len(twin) == len(items) else None
        return _CONTAINERS[kind](map(self.read, items, twins or [None] * len(items)))

    def _dict(self, is_plain: bool, pairs: list[Any], twin: Any) -> dict[Any, Any]:
        if not is_plain and not isinstance(twin, dict):
            raise Unstorable("it holds a special kind of dict that a new policy lacks")
        twins, found = twin if isinstance(twin, dict) else {}, {} if is_plain else copy(twin)
        found.clear()
        for key, value in pairs:
            key = self.read(key, None)
            found[key] = self.read(value, twins.get(key))
        return found

    def _object(self, module: str, name: str, parts: list[Any], twin: Any) -> Any:
        ours = _is_in(module, _BUILT)
        kind = getattr(import_module(module), name) if ours else type(_same_kind(twin, name))
        if not isinstance(kind, type) or (ours and kind.__module__ != module):
            raise Unstorable(f"{name} is not a class of the library")
        values = {part: self.read(node, getattr(twin, part, None)) for part, node in parts}
        if issubclass(kind, tuple):
            return kind(**values)
        for part in _DRAWN_AHEAD if ours and self._streams is not None else ():
            if part in values:
                values[part].clear()
        found = copy(twin) if type(twin) is kind else object.__new__(kind)
        for part, value in values.items():
            object.__setattr__(found, part, value)
        return found


def _same_kind(twin: Any, name: str) -> Any:
    if type(twin).__name__ != name:
        raise Unstorable(f"it holds a {name} that a new bandit lacks")
    return twin
