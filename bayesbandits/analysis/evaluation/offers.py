"""Reads which arms were available in each of a log's rows."""

import re
from ast import literal_eval
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.cells import is_blank
from bayesbandits.data.reader import Table
from bayesbandits.data.tables import as_list, distinct, row_name
from bayesbandits.data.types import Array


def read_offers(table: Table, played: Array) -> tuple[Array, list[tuple[int, ...] | None]]:
    """Return each row's code, and by code the arms' positions, or None for all of them."""
    arms, name = table.model.arms, table.own("available")
    if name is None:
        return np.zeros(len(table), int), [None]
    cells = as_list(table.columns[name])
    codes, cells = distinct(
        tuple(c) if isinstance(c, list | set | np.ndarray) else c for c in cells
    )
    offers = []
    for code, cell in enumerate(cells):
        try:
            offers.append(_offer(cell, arms))
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"'available' in {table.where(codes == code)} must list arms of the bandit, or be "
                "empty for all of them, but it has "
                f"{error if isinstance(error, KeyError) else cell}"
            ) from None
    for row, (code, position) in enumerate(zip(codes.tolist(), played.tolist(), strict=True)):
        offer = offers[code]
        if offer is not None and position not in offer:
            where = row_name(table.rows, row)
            raise ValueError(f"{arms.labels[position]!r} was played in {where}, but not available")
    merged, offers = distinct(offers)
    return merged[codes], offers


def _offer(cell: Any, arms: Arms) -> tuple[int, ...] | None:
    if is_blank(cell):
        return None
    label = arms.lookup.parse(cell, ".")
    if label in arms.positions:
        return (arms.positions[label],)
    labels = _split(cell.strip()) if isinstance(cell, str) else cell
    return tuple(sorted({arms.positions[arms.lookup.parse(label, ".")] for label in labels}))


def _split(text: str) -> Sequence[Any]:
    """Take a list as Python or JSON writes it, or labels with separators between them."""
    with suppress(ValueError, SyntaxError):
        labels = literal_eval(text) if text[0] in "([{" else None
        if isinstance(labels, list | tuple | set):
            return list(labels)
    separator = next((mark for mark in "|;" if mark in text), ",")
    bare = re.sub(r"^[\[{](.*)[\]}]$", r"\1", text)
    return [label.strip() for label in bare.split(separator) if label.strip()]
