"""Reads a log file's cells as numbers or labels. A column's index holds its row numbers."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from math import isfinite, nan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing

_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_WORDS |= dict.fromkeys(["", "na", "n/a", "nan", "<na>", "null"], nan)
_NUMBER = (
    r"[+-]?(?=MARK?\d)(?:\d*|[1-9]\d{0,2}([GROUP '’])\d{3}(?:\1\d{3})*)(?:MARK\d*)?(?:e[+-]?\d+)?"
)
_BY_MARK = {
    mark: re.compile(_NUMBER.replace("MARK", f"[{mark}]").replace("GROUP", group), re.ASCII)
    for mark, group in (".,", ",.")
}


def cell_error(column: pd.Series, position: Any, problem: str) -> ValueError:
    cell = column.iloc[int(position)]
    cell = cell.item() if isinstance(cell, np.generic) else cell
    shown = "the cell" if is_blank(cell) else repr(cell[:60] if isinstance(cell, str) else cell)
    return ValueError(
        f"row {column.index[int(position)]}, column {column.name!r}: {shown} {problem}"
    )


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def _distinct(column: pd.Series) -> tuple[Array, list[Any]]:
    try:
        codes, cells = pd.factorize(column, use_na_sentinel=False)
    except TypeError:
        raise cell_error(column, 0, "must be a single value") from None
    return codes, cells.tolist()


def _number(cell: Any, mark: str) -> float | None:
    if not isinstance(cell, str):
        value = nan if is_blank(cell) else float(cell) if isinstance(cell, Real | Decimal) else None
    elif (text := _plain(cell)) in _WORDS:
        value = _WORDS[text]
    elif found := _BY_MARK[mark].fullmatch(text):
        value = float(text.replace(found[1] or " ", "").replace(mark, "."))
    else:
        value = None
    return value if value is None or value != value or isfinite(value) else None


def _plain(text: str) -> str:
    if text.isascii():
        return text.strip().lower()
    return re.sub(r"\s", " ", text).replace("−", "-").strip().lower()


def read_numbers(column: pd.Series, decimal: str | None = None) -> Array:
    """Return floats, with NaN for empty cells. A column has one decimal mark throughout."""
    if column.dtype.kind in "biuf" and not np.isinf(column).any():
        return column.to_numpy(float)
    codes, cells = _distinct(column)
    readings = {mark: [_number(cell, mark) for cell in cells] for mark in decimal or _BY_MARK}

    def refuse(code: Any, problem: str) -> ValueError:
        return cell_error(column, (codes == code).argmax(), problem)

    possible = [np.array(values, float) for values in readings.values() if None not in values]
    if not possible:
        for code, options in enumerate(zip(*readings.values(), strict=True)):
            if set(options) == {None}:
                raise refuse(code, "is not a number" + f" with --decimal {decimal}" * bool(decimal))
        earlier, later = sorted(values.index(None) for values in readings.values())
        raise refuse(later, f"has another decimal mark than {cells[earlier]!r} above. Use one.")
    if (differ := np.nan_to_num(possible[0]) != np.nan_to_num(possible[-1])).any():
        point, comma = (values[differ.argmax()] for values in possible)
        raise refuse(
            differ.argmax(),
            f"is ambiguous. Pass --decimal point for {point:g}, or --decimal comma for {comma:g}.",
        )
    return possible[0][codes]


def _text(cell: Any) -> str:
    if is_blank(cell):
        return ""
    whole = isinstance(cell, float) and cell.is_integer()
    return unicodedata.normalize("NFC", str(int(cell) if whole else cell).strip())


def read_texts(column: pd.Series) -> Array:
    """Return labels as they are written, so that 007 and NA stay themselves."""
    codes, cells = _distinct(column)
    texts = [_text(cell) for cell in cells]
    for code, text in enumerate(texts):
        if not text or re.search(r"[\x00-\x1f\x7f-\x9f]|^#ERROR$", text):
            problem = "is an error, or holds a line break or control code" if text else "is empty"
            raise cell_error(column, (codes == code).argmax(), problem)
    return np.array(texts, object)[codes]


def read_label(text: str, known: Collection[Label]) -> Label:
    """Read a label that may be new, as the kind of value that the known ones are."""
    if isinstance(first := next(iter(known)), str) and text in known:
        return text
    if isinstance(first, Real) and not isinstance(first, bool):
        if re.fullmatch(r"-?\d+", text):
            return int(text)  # a float would round a long id
        number = _number(text, ".")
        return number if number is not None and number == number else text
    return next((label for label in known if _text(label) == text), text)


def read_known(column: pd.Series, known: Iterable[Label], decimal: str | None = None) -> list[Any]:
    """Return each cell as one of a model's labels. Numeric labels match by value."""
    labels, read = list(known), read_texts(column)
    if all(isinstance(label, Real) for label in labels):
        by_cell: dict[Any, Label] = {float(label): label for label in labels}  # type: ignore[arg-type]
        read = read_numbers(column, decimal)
    else:
        by_cell = {_text(label): label for label in labels}
        if len(by_cell) < len(labels):
            raise ValueError(f"some of the model's labels look alike in a file: {listing(labels)}")
    found = [by_cell.get(cell) for cell in read.tolist()]
    if None in found:
        raise cell_error(column, found.index(None), f"is not among the model's {listing(labels)}")
    return found
