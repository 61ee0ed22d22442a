"""Reads numbers that were written as text. Errors name a row by the column's index."""

import re
from decimal import Decimal
from math import isinf, nan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.tables import distinct, row_name
from bayesbandits.data.types import Array

_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_BLANKS = frozenset(["", "na", "n/a", "#n/a", "nan", "<na>", "null"])
_NUMBER = (
    r"[+-]?(?=MARK?\d)(?:\d*|[1-9]\d{0,2}([GROUP '’])\d{3}(?:\1\d{3})*)(?:MARK\d*)?(?:e[+-]?\d+)?"
)
_BY_MARK = {
    mark: re.compile(_NUMBER.replace("MARK", f"[{mark}]").replace("GROUP", group), re.ASCII)
    for mark, group in (".,", ",.")
}
# Translates the Unicode minus, and the full-width characters of East Asian keyboards, to ASCII.
_PLAIN = {0x2212: "-"} | {0xFEE0 + code: chr(code) for code in range(33, 127)}
_CURRENCY = re.compile(r" ?([$€£¥₹]) ?")


def cell_error(column: pd.Series, position: Any, problem: str) -> ValueError:
    cell = column.iloc[int(position)]
    cell = cell.item() if isinstance(cell, np.generic) else cell
    shown = "the cell" if is_blank(cell) else repr(cell[:60] if isinstance(cell, str) else cell)
    where = row_name(column.index, int(position))
    return ValueError(f"{where}, column {column.name!r}: {shown} {problem}")


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def readings(cell: Any, decimal: str | None = None) -> set[Any]:
    """Return each number that a cell could mean: "1,234" may be 1234 or 1.234.

    `decimal` is the decimal mark, if that is known. A whole number keeps all its digits.
    """
    values = (_number(cell, mark) for mark in decimal or _BY_MARK)
    return {value for value in values if value is not None and value == value}


def _number(cell: Any, mark: str) -> Any:
    """Parse a cell with this decimal mark. Return NaN if it is empty, and None if not a number."""
    if not isinstance(cell, str):
        if is_blank(cell):
            return nan
        return cell if isinstance(cell, Real | Decimal) and not isinf(cell) else None
    text = cell.translate(_PLAIN).strip().lower()
    text = _CURRENCY.sub("", re.sub(r"\s", " ", text), 1)
    found = _BY_MARK[mark].fullmatch(text)
    if not found:
        return nan if text in _BLANKS else _WORDS.get(text)
    text = text.replace(found[1] or " ", "").replace(mark, ".")
    if isinf(float(text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def read_numbers(column: pd.Series, decimal: str | None = None) -> Array:
    """Return floats, with NaN for empty cells. A column has one decimal mark and one currency."""
    if column.dtype.kind in "biuf" and not np.isinf(column).any():
        return column.to_numpy(float, na_value=nan)
    codes, cells = distinct(column)
    by_mark = [[_number(cell, mark) for cell in cells] for mark in decimal or _BY_MARK]

    def refuse(code: Any, problem: str) -> ValueError:
        return cell_error(column, (codes == code).argmax(), problem)

    possible = [np.array(values, float) for values in by_mark if None not in values]
    if not possible:
        for code, options in enumerate(zip(*by_mark, strict=True)):
            if set(options) == {None}:
                option = f" with --decimal {decimal}" if decimal else ""
                raise refuse(code, f"is not a number{option}")
        earlier, later = sorted(values.index(None) for values in by_mark)
        raise refuse(later, f"has another decimal mark than {cells[earlier]!r} above. Use one.")
    signs = {sign: code for code, cell in enumerate(cells) for sign in _CURRENCY.findall(str(cell))}
    if len(signs) > 1:
        raise refuse(list(signs.values())[1], f"is not in {next(iter(signs))}. Use one currency.")
    differ = np.nan_to_num(possible[0]) != np.nan_to_num(possible[-1])
    if differ.any():
        point, comma = (values[differ.argmax()] for values in possible)
        raise refuse(
            differ.argmax(),
            f"is ambiguous. Pass --decimal point for {point:g}, or --decimal comma for {comma:g}.",
        )
    return possible[0][codes]
