"""Stores the internal state of engines and policies, as JSON and one array of bytes."""

from math import prod
from typing import Any

import numpy as np

from bayesbandits.data.state import Unstorable
from bayesbandits.data.types import Array
from bayesbandits.storage.values import json_reader, to_json


def write_state(state: Any) -> dict[str, Any]:
    """Pack all the arrays into one, as a file for each of thousands of them would be slow."""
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
