"""Tells whether two models put the same raw outcome on different scales, as y and log(y) do.

A history holds each outcome after the transform in its model's `observed=`. A model with another
transform would misread those values.
"""

from typing import Any

import numpy as np

from bayesbandits.data.conversion import Conversion
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, listing

# For each outcome, the raw columns that it is computed from, and its transform of `_PROBE`.
type Scales = dict[str, dict[str, Any]]

_PROBE = np.array([1.0, 2, 3, 5, 8])  # never change these: users' files hold their transforms


@np.errstate(all="ignore")
def scales_of(schema: Schema) -> Scales:
    found = {name: {"raw": [name], "values": _PROBE.tolist()} for name in schema.outcomes}
    for alias, name in schema.aliases.items():
        found[name]["raw"].append(alias)
    for conversion in schema.conversions:
        values = converted(conversion, _PROBE)[:, 0].tolist() if conversion.function else []
        found[conversion.outcome] = {"raw": list(conversion.own), "values": values}
    return found


def converted(conversion: Conversion, values: Array) -> Array:
    """Apply an outcome's `observed=` transform to raw columns that are made up from `values`.

    The result has shape (len(values), elements in one row of the outcome).
    """
    columns = {}
    for shift, (name, field) in enumerate(sorted(conversion.fields.items())):
        column = np.resize(np.roll(values, shift), (len(values), *field.shape))
        columns[name] = (column % field.length if field.length else column).astype(field.dtype)
    found = conversion.function(columns, len(values)) if conversion.function else values * 0
    return found.reshape(len(values), -1)


def refuse_other_scale(
    given: Scales,
    model: Schema,
    source: str = "the history",
    remedy: str = "Teach the raw rows to a new bandit with learn().",
) -> None:
    """Raise `ModelError` if the model transforms an outcome differently from the `given` scales.

    `source` names where the given scales come from, for the message.
    """
    wanted = scales_of(model)
    pairs = [(name, name) for name in given if name in wanted]
    if len(given) == len(wanted) == 1:
        pairs = list(zip(given, wanted, strict=True))
    for old, new in ((given[one], wanted[other]) for one, other in pairs):
        raw = [name for name in old["raw"] if name in new["raw"]]
        known = old["values"] and new["values"]  # empty if a transform mixes the rows
        if raw and known and not np.allclose(old["values"], new["values"], equal_nan=True):
            raise ModelError(
                f"the model takes {listing(raw)} on another scale than {source} has it. {remedy}"
            )
