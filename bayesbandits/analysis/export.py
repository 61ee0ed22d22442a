"""The posterior in ArviZ's format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesbandits.data.arms import arm_index
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array, Label
from bayesbandits.inference.draws import CHAINS, Export


def to_dataset(export: Export, labels: Sequence[Label], engine: str) -> xr.Dataset:
    values = dict(export.variables)
    dims = {name: _dims(name, array, export.dims) for name, array in values.items()}
    for name, names in dims.items():  # an open dimension's spare slots have no labels
        kept = [slice(len(export.coords[d]) if d in export.coords else None) for d in names]
        values[name] = values[name][(slice(None), *kept)]
    used = {dim for names in dims.values() for dim in names}
    coords: dict[str, Any] = {d: arm_index(c, d) for d, c in export.coords.items() if d in used}
    taken = {*values, *used}
    if export.rewards is not None:
        same_arms = "arm" in coords and list(coords["arm"]) == list(labels)
        arm = "arm" if same_arms else free_name("arm", taken)
        name = free_name("expected_reward", taken | export.reserved)
        values[name], dims[name], coords[arm] = export.rewards, [arm], arm_index(labels, arm)
    chain, draw = free_name("chain", taken), free_name("draw", taken)
    variables = {
        name: ([chain, draw, *dims[name]], np.array(array).reshape(CHAINS, -1, *array.shape[1:]))
        for name, array in values.items()
    }
    attrs = {"inference_library": "bayesbandits", "engine": engine, "sample_dims": [chain, draw]}
    dataset = xr.Dataset(variables, coords, attrs | export.attrs)
    numbered = {dim: np.arange(size) for dim, size in dataset.sizes.items() if dim not in coords}
    return dataset.assign_coords(numbered)


def _dims(name: str, draws: Array, declared: dict[str, tuple[str | None, ...]]) -> list[str]:
    names = declared.get(name) or [None] * (draws.ndim - 1)
    return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(names)]
