"""Writes values as JSON, tagging each type that JSON lacks. docs/formats.md lists the tags."""

import json
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from math import isfinite, prod
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from bayesbandits.data.state import Unstorable
from bayesbandits.data.types import Array

_SAME = frozenset([str, int, bool, type(None)])
# By tag: a type, how to write it and how to read it.
_TAGGED: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$timestamp": (datetime, lambda value: value.isoformat(), pd.Timestamp),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$timedelta": (timedelta, lambda value: pd.Timedelta(value).value, pd.Timedelta),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], lambda v: pd.Interval(*v)),
    "$frozenset": (frozenset, lambda value: sorted(value, key=repr), frozenset),
    "$set": (set, lambda value: sorted(value, key=repr), set),
    "$deque": (deque, lambda value: [list(value), value.maxlen], lambda v: deque(*v)),
    "$rng": (np.random.Generator, lambda rng: rng.bit_generator.state, lambda v: _generator(v)),
    "$tuple": (tuple, list, tuple),
    "$dict": (dict, lambda value: list(map(list, value.items())), dict),
    "$float": (float, float.__repr__, float),
}
_SPARSE_FROM = 256


def _generator(state: dict[str, Any]) -> np.random.Generator:
    rng = np.random.default_rng()
    rng.bit_generator.state = state
    return rng


def inline(array: Array) -> dict[str, Any]:
    """Write an array as JSON values. A large array that is mostly zeros is written sparsely."""
    written: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size >= _SPARSE_FROM:
        where = np.flatnonzero(array)
        if 2 * len(where) < array.size:
            written["positions"] = where.tolist()
            array = array.take(where)
    return written | {"values": array.ravel().tolist()}


def from_inline(written: dict[str, Any]) -> Array:
    array = np.zeros(written["shape"], written["dtype"])
    array.reshape(-1)[written.get("positions", slice(None))] = written["values"]
    return array


def to_json(value: Any, keep: Callable[[Array], Any] = inline) -> str:
    """Encode a value. `keep` stores an array, and returns what to write in its place."""

    def pack(value: Any) -> Any:
        if type(value) in _SAME or (isinstance(value, float) and isfinite(value)):
            return value
        if isinstance(value, list):
            return [pack(item) for item in value]
        if isinstance(value, dict) and all(type(k) is str and k[:1] != "$" for k in value):
            return {key: pack(item) for key, item in value.items()}
        if isinstance(value, np.ndarray):
            return {"$array": keep(value)}
        if isinstance(value, np.number | np.bool_):
            return pack(value.item())
        if isinstance(value, str | int):  # json writes an enum of these as its value
            return value
        for tag, (kind, write, _) in _TAGGED.items():
            if isinstance(value, kind):
                return {tag: pack(write(value))}
        raise Unstorable(
            f"a {type(value).__name__} cannot be stored as data: {value!r}. Use text, numbers, "
            "dates or tuples of them as labels and coords."
        )

    return json.dumps(pack(value), allow_nan=False, separators=(",", ":"))


def json_reader(fetch: Callable[[Any], Array] = from_inline) -> Callable[[str], Any]:
    readers = {tag: read for tag, (_, _, read) in _TAGGED.items()} | {"$array": fetch}

    def unpack(found: dict[str, Any]) -> Any:
        if len(found) == 1:
            tag = next(iter(found))
            if tag in readers:
                return readers[tag](found[tag])
        return found

    return json.JSONDecoder(object_hook=unpack).decode


def write_state(state: Any) -> dict[str, Any]:
    """Store the state of engines and policies, as JSON and one array of bytes.

    All the arrays go into that one, as a file for each of thousands of them would be slow.
    """
    blob = bytearray()

    def keep(array: Array) -> list[Any]:
        if array.dtype.kind not in "biufc":
            raise Unstorable(f"it holds an array of {array.dtype}, which is not plain data")
        start, order = len(blob), "F" if array.flags.fnc else "C"
        blob.extend(array.tobytes(order))  # type: ignore[arg-type]
        return [array.dtype.str, list(array.shape), order, start]

    return {"json": to_json(state, keep), "bytes": np.frombuffer(blob, np.uint8)}


def read_state(written: dict[str, Any]) -> Any:
    def fetch(kept: list[Any]) -> Array:
        dtype, shape, order, start = kept
        flat = np.frombuffer(written["bytes"], dtype, prod(shape), start)
        return flat.reshape(shape, order=order).copy(order)

    return json_reader(fetch)(written["json"])
