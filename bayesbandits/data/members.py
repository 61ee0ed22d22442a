"""The members of open dimensions: stores, users or products that join when first seen.

In a dimension of time the members are days, and a new day also adds the days before it.

A *slot* is a position along an open dimension, which has more slots than members. No row has used a
spare slot, so its posterior is that of a new member of the population, and a newcomer can take it
with no refit.
"""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import is_label, read_labels
from bayesbandits.data.calendar import as_time, labels_after
from bayesbandits.data.fields import Field
from bayesbandits.data.labels import label_text
from bayesbandits.data.tables import as_list, as_pandas, is_frame
from bayesbandits.data.types import Label
from bayesbandits.errors import is_storable

# By dimension, labels in the order of their slots.
type Members = Mapping[str, list[Label]]


def slots_for(members: int) -> int:
    """Return the number of slots for this many members. Saved files rely on this rule.

    At least one slot is spare, and the number grows by up to a quarter at a time.
    """
    step = max(4, 2 ** (members.bit_length() - 3))
    return (members // step + 1) * step


def find_newcomers(fields: Iterable[Field], given: Iterable[Any]) -> Members:
    """Find the new labels in users' rows and tables. Later checks report any invalid values."""
    found: dict[Any, dict[Label, Label]] = {}
    for table in given:
        if type(table) is not dict:
            table = as_pandas(table) if is_frame(table) else table
            if not isinstance(table, Mapping | pd.Series | pd.DataFrame):
                continue
        for field in fields:
            cells = _cells(table[field.name]) if field.name in table else ()
            unknown = [c for c in field.lookup.own(dict.fromkeys(cells)) if c not in field.codes]
            labels = _days(unknown, field) if field.step else [as_member(c, field) for c in unknown]
            for label in labels:
                if label is not None:
                    found.setdefault(field.open_dim, {}).setdefault(label_text(label), label)
    return {dim: list(labels.values()) for dim, labels in found.items()}


def _days(cells: Iterable[Label], field: Field) -> list[Any]:
    """List the time labels after the newest known one, up to the latest of the cells."""
    days: list[Any] = [next(reversed(field.codes))]
    labels: set[Any] = {as_time(cell, days[0]) for cell in cells} - {None}
    for label in sorted(labels):
        days += labels_after(days[-1], label, field.step or 1)
    return days[1:]


def _cells(values: Any) -> Iterator[Label]:
    if type(values) in (str, int):
        yield values
    elif isinstance(values, str | bytes) or not np.iterable(values):
        if is_label(values):
            yield from read_labels([values], "")
    else:
        for value in as_list(values.to_numpy() if isinstance(values, pd.DataFrame) else values):
            yield from _cells(value)


def as_member(label: Label, field: Field) -> Label | None:
    """Return the label if it is of the same kind as the known labels, or else None.

    For example, if the known labels are strings, a number gives None. The user more likely meant it
    as a position than as a new member.
    """
    first = next(iter(field.codes))
    if not is_storable(label):
        return None
    if isinstance(first, str):
        return label if isinstance(label, str) and label.strip() else None
    if isinstance(first, Real):
        if not isinstance(label, Real) or isinstance(label, bool) or abs(label) == np.inf:
            return None
        # pandas turns whole numbers to floats in a column that has gaps.
        if label % 1 == 0:
            return int(label)
        return label if isinstance(first, float) else None
    return label if type(label) is type(first) else None
