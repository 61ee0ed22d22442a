"""Reads which arms were available in each of a log's rows."""

import re
from ast import literal_eval
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms
from bayesbandits.data.tables import row_name
from bayesbandits.data.types import Array


def read_offers(
    cells: Sequence[Any], played: Array, names: Sequence[Any], arms: Arms
) -> tuple[Array, list[tuple[int, ...] | None]]:
    """Return each row's code, and by code the arms' positions, or None for all of them."""
    positions = {str(label): at for at, label in enumerate(arms.labels)} | dict(arms.positions)
    codes, offers, read = np.zeros(len(cells), int), dict[Any, int](), dict[Any, Any]()
    for row, cell in enumerate(cells):
        try:
            key = tuple(cell) if isinstance(cell, list | set | np.ndarray) else cell
            if key not in read:
                read[key] = _offer(key, positions)
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"'available' in {row_name(names, row)} must list arms of the bandit, or be empty "
                f"for all of them, but it has {error if isinstance(error, KeyError) else cell}"
            ) from None
        if (offer := read[key]) is not None and played[row] not in offer:
            label = arms.labels[played[row]]
            raise ValueError(f"{label!r} was played in {row_name(names, row)}, but not available")
        codes[row] = offers.setdefault(offer, len(offers))
    return codes, list(offers)


def _offer(cell: Any, positions: dict[Any, int]) -> tuple[int, ...] | None:
    if (not cell.strip()) if isinstance(cell, str) else pd.isna(cell) is True:
        return None
    if cell in positions:
        return (positions[cell],)
    labels = _split(cell.strip()) if isinstance(cell, str) else cell
    return tuple(sorted({positions[a if a in positions else str(a)] for a in labels}))


def _split(text: str) -> Sequence[Any]:
    """Take a list as Python or JSON writes it, or labels with separators between them."""
    with suppress(ValueError, SyntaxError):
        if text[0] in "([{" and isinstance(labels := literal_eval(text), list | tuple | set):
            return list(labels)
    separator = next((mark for mark in "|;" if mark in text), ",")
    bare = re.sub(r"^[\[{](.*)[\]}]$", r"\1", text)
    return [label.strip() for label in bare.split(separator) if label.strip()]
