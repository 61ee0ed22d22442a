"""Reads back a table that `Bandit.history` wrote, whether or not it has been a CSV file since."""

import re
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms, is_label
from bayesbandits.data.fields import Field
from bayesbandits.data.model import Model
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import as_list, row_name
from bayesbandits.data.types import Array
from bayesbandits.errors import warn

_STATUSES = frozenset(["pending", "observed", "expired", "past", "cancelled"])
_OWN = [
    "id",
    "time",
    "arm",
    "status",
    "propensity",
    "count",
    "weight",
    "available",
    "outcome_time",
    "round",
    "settled",
]
_FEWEST_SILENT, _FEWEST_SEEN = 10, 4
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")


def own_column(name: str, given: dict[Any, Any], schema: Schema) -> str | None:
    """Find a column of the history's own, which has underscores if its model used the name."""
    names = (n for n in given if isinstance(n, str) and n.rstrip("_") == name)
    return next((n for n in names if n not in schema.fields), None)


def own_columns(given: dict[Any, Any], schema: Schema) -> list[str | None]:
    """List the columns that a history adds to its model's. Any other table has none."""
    return [own_column(name, given, schema) for name in _OWN] if is_history(given, schema) else []


def is_history(given: dict[Any, Any], schema: Schema) -> bool:
    """Any table may have a "status" or a "count", so their values must be a history's too."""
    status, count, *others = (
        own_column(name, given, schema) for name in ("status", "count", "propensity", "weight")
    )
    if not status or not any(others):
        return False
    statuses = list(map(str, as_list(given[status])))
    counts = as_list(given[count]) if count else ()
    pairs = zip(statuses, counts, strict=False)
    return _STATUSES.issuperset(statuses) and all(
        s in ("past", "cancelled") or _read(n) == 1 for s, n in pairs
    )


def unsettled(statuses: Any, given: Any, schema: Schema, expires: bool = False) -> Array:
    """Mark the decisions from the first that may still be reported, if silence means failure.

    Of those, only the successes are in. A history says which they are. In a table that does not,
    silence means failure if a decision has expired, or if it `expires`.
    """
    statuses, column = np.asarray(statuses), own_column("settled", given, schema)
    if column and is_history(given, schema):
        written = np.array(as_list(given[own_column("status", given, schema)]), str)
        # A user who has filled in all the pending decisions has settled them.
        if "pending" in statuses or "pending" not in written:
            cells = np.char.lower(np.array(as_list(given[column]), str))
            return np.isin(cells, ["false", "0", "0.0"])
        return np.zeros(len(statuses), bool)
    expired = np.flatnonzero(statuses == "expired")
    pending = (statuses == "pending") & (np.arange(len(statuses)) > expired.max(initial=-1))
    expires |= bool(expired.size)
    return np.logical_or.accumulate(pending) & (statuses != "past") & expires


def refuse_successes_alone(statuses: Any, outcomes: Iterable[Array]) -> None:
    """Refuse to leave out a history's pending decisions, if they may be its failures."""
    statuses = np.asarray(statuses)
    for values in (values for values in outcomes if values.ndim == 1):
        silent = ((statuses == "pending") & np.isnan(values)).sum()
        seen = values[(statuses != "past") & ~np.isnan(values)]
        if silent >= _FEWEST_SILENT and len(seen) >= _FEWEST_SEEN and (seen == 1).all():
            raise ValueError(
                f"{silent:,} decisions are pending, and the rest are only successes, so every arm "
                "would look perfect. If silence means failure, give them an outcome of 0. If not, "
                "leave their rows out."
            )


def restored(given: dict[Any, Any], rows: Sequence[Any], model: Model) -> dict[Any, Any]:
    """Undo what a CSV file does to a history's labels and arrays."""
    given = dict(given)
    if arm := own_column("arm", given, model.schema):
        given[arm] = _labels(as_list(given[arm]), model.arms)
    for name, field in model.schema.fields.items():
        if name in given and field.shape and not isinstance(given[name], np.ndarray):
            given[name] = [
                _array(cell, field, row_name(rows, row)) if isinstance(cell, str) else cell
                for row, cell in enumerate(as_list(given[name]))
            ]
        elif name in given and field.labelled:
            given[name] = _labels(as_list(given[name]), Arms(list(field.codes), {}))
        elif name in given and name not in model.arms.columns:
            _warn_of_digits(given[name], field)
    return given


def _read(value: Any) -> float | str:
    """Return what a value and its cell in a file have in common: 7.0 for "07", 7 and 7.0."""
    try:
        return float(str(value))
    except ValueError:
        return str(value).removesuffix(" 00:00:00")


def _labels(cells: list[Any], arms: Arms) -> list[Any]:
    """Text may come back as a number, and any other label as text."""
    by_cell: dict[Any, list[Any]] = {}
    for label in arms.labels:
        by_cell.setdefault(_read(label), []).append(label)
    changed = {}
    for cell in set(filter(is_label, cells)) - arms.positions.keys():
        found = by_cell.get(_read(cell), [])
        if len(found) == 1 and isinstance(cell, str) != isinstance(found[0], str):
            changed[cell] = found[0]
    return [changed.get(c, c) if is_label(c) else c for c in cells] if changed else cells


def _array(text: str, field: Field, where: str) -> Any:
    items = [_read(bare) if bare else a or b for a, b, bare in _ITEM.findall(text)]
    if "..." in items:
        raise ValueError(
            f"{field.name!r} in {where} was cut short when it was written as text. Keep a history "
            "with long arrays as Parquet."
        )
    fits = len(items) == prod(field.shape)
    return np.array(items, object).reshape(field.shape) if fits else items


def _warn_of_digits(column: Any, field: Field) -> None:
    """Coords such as "1" come back from a file as numbers, which would pass for indices."""
    digits = {_read(text): code for text, code in field.codes.items()}
    if not any(isinstance(number, float) and number != code for number, code in digits.items()):
        return
    values = pd.Series(column).dropna()
    if values.dtype in (int, float) and len(values) and values.isin(list(digits)).all():
        warn(
            f"{field.name!r} is read as indices, but its numbers also spell its coords. If they "
            f"are coords, read the file with dtype={{{field.name!r}: str}}.",
            UserWarning,
        )
