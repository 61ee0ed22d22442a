"""Matches the cells of a table with the labels of a model."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from functools import cached_property
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from bayesbandits.data.cells import is_blank, readings
from bayesbandits.data.rounding import find_rows, is_single
from bayesbandits.data.types import Label

_EXACT_BELOW = 2**53  # from here on, a float cannot hold every whole number
_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def label_text(cell: Any) -> str:
    """Return a label as the text that a reader would see, with Unicode and spaces normalised.

    Text is never parsed, so "007" and "NA" stay as they are.
    """
    if isinstance(cell, str):
        if not cell.isascii():
            cell = unicodedata.normalize("NFC", _INVISIBLE.sub("", _SPACES.sub(" ", cell)))
        return cell.strip().replace("\t", " ")
    if is_blank(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _EXACT_BELOW:
        return str(int(cell))
    if isinstance(cell, float) and is_single(np.array(cell)):
        return str(np.float32(cell))
    return label_text(str(cell).removesuffix(" 00:00:00"))


class Lookup:
    """Finds the known label that a cell stands for. With no match, or two, the cell is kept."""

    def __init__(self, known: Collection[Label]) -> None:
        self._known = known

    @cached_property
    def _numbers(self) -> list[Label]:
        return list(filter(_fits_float, self._known))

    @cached_property
    def _has_only_ids(self) -> bool:
        return {type(label) for label in self._known} - {str} == {int}

    @cached_property
    def _by_text(self) -> dict[str, Label]:
        return _unique((label_text(label), label) for label in self._known)

    @cached_property
    def _by_number(self) -> dict[Any, Label]:
        texts = (label for label in self._known if isinstance(label, str))
        return _unique((number, text) for text in texts for number in readings(text, "."))

    def own(self, cells: Iterable[Any]) -> list[Any]:
        """Replace each cell by its known label, allowing for rounding and for unusual spaces."""
        found, loose = list(cells), []
        for at, cell in enumerate(found):
            if isinstance(cell, str):
                if cell not in self._known:
                    label = self._by_text.get(label_text(cell))
                    found[at] = label if isinstance(label, str) else cell
            elif isinstance(cell, float) and _EXACT_BELOW <= abs(cell) < inf and self._has_only_ids:
                raise ValueError(
                    f"the label {cell!r} is a float, which has lost its last digits. Keep long "
                    "ids as integers, as with dtype='Int64'."
                )
            elif _fits_float(cell) and cell not in self._known:
                is_exact_id = type(cell) is int and self._has_only_ids
                if not is_exact_id:
                    loose.append(at)
        if loose and self._numbers:
            values = np.array([found[at] for at in loose], float)
            matches = find_rows([values], [np.array(self._numbers, float)])
            for at, match in zip(loose, matches.tolist(), strict=True):
                found[at] = self._numbers[match] if match >= 0 else found[at]
        return found

    def parse(self, cell: Any, decimal: str | None = None) -> Any:
        """Return the label for a cell of a file, which may hold a number as text or the reverse."""
        if is_blank(cell):
            return None
        text = label_text(cell)
        if isinstance(cell, str) and cell in self._known:
            return cell
        if text in self._by_text:
            return self._by_text[text]
        numbers = self.own(readings(cell, decimal))
        known = [number for number in numbers if number in self._known]
        if len(known) == 1:
            return known[0]
        first = next(iter(self._known))
        if isinstance(first, Real):  # a new label is of the same kind as the others
            return numbers[0] if len(numbers) == 1 else cell
        if isinstance(cell, Real):
            return self._by_number.get(cell, text)
        return text if isinstance(first, str) else cell


def _fits_float(label: Any) -> bool:
    number = isinstance(label, Real | Decimal) and not isinstance(label, bool | np.timedelta64)
    return number and label == label and abs(label) < _EXACT_BELOW


def _unique(pairs: Iterable[tuple[Any, Label]]) -> dict[Any, Label]:
    found: dict[Any, Label] = {}
    for key, label in pairs:
        found[key] = None if key in found else label
    return {key: label for key, label in found.items() if label is not None}
