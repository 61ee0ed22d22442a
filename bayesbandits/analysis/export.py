"""The posterior in ArviZ's format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesbandits.data.arms import arm_index
from bayesbandits.data.model import Model
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array, Label
from bayesbandits.inference.draws import CHAINS, Export


def to_dataset(export: Export, labels: Sequence[Label], engine: str) -> xr.Dataset:
    values = dict(export.variables)
    dims = {name: _dims(name, array, export.dims) for name, array in values.items()}
    for name, names in dims.items():  # drop an open dimension's unused, unlabelled entries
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
    return numbered(xr.Dataset(variables, coords, attrs | export.attrs))


def numbered[T: (xr.Dataset, xr.DataArray)](data: T) -> T:
    """Give 0, 1, 2, ... as coords to each dimension that has none."""
    sizes = data.sizes.items()
    return data.assign_coords({dim: np.arange(n) for dim, n in sizes if dim not in data.coords})


def row_axes(model: Model, name: str, shape: Sequence[int], start: int = 0) -> dict[str, Any]:
    """Return the coords, by dim name, of the axes that a quantity has within one row.

    An axis with no dim is called "<name>_dim_<i>", where i counts from `start`.
    """
    graph, axes = getattr(model, "graph", None), dict[str, Any]()
    dims, coords = (graph.row_dims(name), graph.row_coords(name, shape)) if graph else ((), ())
    for axis, n in enumerate(shape):
        dim = dims[axis] if len(dims) == len(shape) else None
        dim = free_name(dim or f"{name}_dim_{start + axis}", {"chain", "draw", "arm", name, *axes})
        axes[dim] = arm_index(coords[axis], dim) if coords and coords[axis] else np.arange(n)
    return axes


def _dims(name: str, draws: Array, declared: dict[str, tuple[str | None, ...]]) -> list[str]:
    names = declared.get(name) or [None] * (draws.ndim - 1)
    return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(names)]
