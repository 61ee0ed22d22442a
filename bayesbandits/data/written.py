"""Parses the labels, numbers and arrays of a model's columns after a file made them text."""

import re
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.cells import cell_error, is_blank, read_numbers, readings
from bayesbandits.data.fields import Field
from bayesbandits.data.labels import Lookup, label_text
from bayesbandits.data.tables import distinct, objects, row_name
from bayesbandits.data.types import Array
from bayesbandits.errors import listing

_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")


def parse_labels(column: Any, lookup: Lookup, decimal: str | None = None) -> Array:
    codes, cells = distinct(column)
    return objects([lookup.parse(cell, decimal) for cell in cells])[codes]


def parse_field(column: pd.Series, field: Field, decimal: str | None = None) -> Any:
    """Return a column as a user would give it from Python."""
    if field.shape:
        return [
            _array(cell, field, row_name(column.index, row)) if isinstance(cell, str) else cell
            for row, cell in enumerate(column.tolist())
        ]
    if field.labelled:
        return parse_labels(column, field.lookup, decimal)
    if not field.codes or column.dtype.kind in "biuf":
        return read_numbers(column, decimal)
    # An index is given as its coords, or else as numbers, as `history` writes it.
    codes, cells = distinct(column)
    numbered = all(is_blank(cell) or label_text(cell).isdecimal() for cell in cells)
    if numbered and not any(code.isdecimal() for code in field.codes):
        return read_numbers(column, decimal)
    labels = [field.lookup.parse(cell) for cell in cells]
    for code, label in enumerate(labels):
        if label is not None and label not in field.codes:
            problem = f"is not among the model's {listing(field.codes)}"
            raise cell_error(column, (codes == code).argmax(), problem)
    return np.array([field.codes.get(label, np.nan) for label in labels], float)[codes]


def _array(text: str, field: Field, where: str) -> Any:
    items = [min(readings(bare, "."), default=a or b or bare) for a, b, bare in _ITEM.findall(text)]
    if "..." in items:
        raise ValueError(
            f"{field.name!r} in {where} was cut short when it was written as text. Keep a history "
            "with long arrays as Parquet."
        )
    fits = len(items) == prod(field.shape)
    return np.array(items, object).reshape(field.shape) if fits else items
