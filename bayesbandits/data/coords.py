"""Puts a labelled vector, such as a pandas Series, in the order of a model's coords."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.labels import Lookup, label_text
from bayesbandits.data.tables import as_pandas
from bayesbandits.data.types import Label
from bayesbandits.errors import listing

# The labels along each axis of an array. An axis with no coords has none.
type Coords = tuple[tuple[Label, ...], ...]


def coords_along(dims: Sequence[Any], coords: Mapping[Any, Any], shape: Sequence[int]) -> Coords:
    """Look up the coords of an array's dims, as plain Python values. With none, return ()."""
    if len(dims) != len(shape):
        return ()
    named = (pd.Index(list(coords.get(dim) or ()), tupleize_cols=False) for dim in dims)
    found = tuple(
        tuple(index.tolist()) if len(index) == n else ()
        for index, n in zip(named, shape, strict=True)
    )
    return found if any(found) else ()


def indexes_of(value: Any) -> list[pd.Index]:
    """Return the labels on each axis of a pandas or xarray object, and none for anything else."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.axes
    return list(map(value.get_index, value.dims)) if hasattr(value, "get_index") else []


def in_order(value: Any, coords: Coords, what: str = "") -> Any:
    """Sort each labelled axis of a value by its coords. A value with no labels is left as it is."""
    if isinstance(value, list | tuple):
        return [in_order(item, coords[1:], what) for item in value] if any(coords[1:]) else value
    value = as_pandas(value)
    # A value with the wrong number of axes is left for the caller to refuse.
    indexes = indexes_of(value)
    if len(indexes) != len(coords):
        return value
    for axis, (index, labels) in enumerate(zip(indexes, coords, strict=True)):
        order = order_of(index, labels, what)
        if order:
            value = np.asarray(value).take(order, axis)
    return value


def order_of(index: pd.Index, coords: Sequence[Label], what: str = "") -> list[int] | None:
    """Return where each coord is in an index, or None if the values are to be read by position."""
    if not coords or (isinstance(index, pd.RangeIndex) and _counts(index)):
        return None
    labels = Lookup(coords).own(index.tolist())
    if labels == list(coords):
        return None
    places = {label: place for place, label in enumerate(labels)}
    if len(places) == len(labels) == len(coords) and places.keys() == set(coords):
        return [places[label] for label in coords]
    if _counts(labels) or _counts(coords):
        return None
    raise ValueError(
        f"{what}{what and ' '}has the labels {listing(labels)}, but the model's coords are "
        f"{listing(coords)}. Give each coord once, or use .to_numpy() to match them by position."
    )


def _counts(labels: Any) -> bool:
    """Return whether the labels are just the positions 0, 1, 2, and so on."""
    return list(labels) == list(range(len(labels)))


def element_names(name: str, shape: Sequence[int], coords: Coords = ()) -> list[str]:
    """Name each element of an array, as in "spend[tv]". A single number keeps its name."""
    pairs = zip(shape, coords or [()] * len(shape), strict=True)
    axes = [list(map(label_text, c)) if len(set(c)) == n else range(n) for n, c in pairs]
    return [f"{name}[{', '.join(map(str, at))}]" if at else name for at in product(*axes)]
