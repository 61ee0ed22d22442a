"""Finds a log file's columns by name, however they are spelled."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.cli.logs.cells import (
    cell_error,
    is_blank,
    read_known,
    read_label,
    read_numbers,
    read_texts,
)
from bayesbandits.cli.logs.file import heading, read_cells
from bayesbandits.data.fields import Field
from bayesbandits.data.types import Array
from bayesbandits.errors import listing

USUAL_NAMES = {
    "arm": ("arm", "variant"),
    "outcome": ("outcome", "reward", "successes", "clicks", "conversions"),
    "trials": ("trials", "impressions", "impr.", "visitors"),
    "count": ("count",),
    "propensity": ("propensity",),
}

_LIKE_TRIALS = re.compile(
    r"(^|[\W_])(impr|imps|impressions|trials|visitors|visits|sessions|users|(page)?views|sends|sent"
    r"|delivered|recipients|exposures|exposed|samples|sample_size|participants|attempts|reach)"
    r"($|[\W_])|^(n|total|traffic|shown)$"
)
_LIKE_RATE = re.compile(r"%|/|(^|[\W_])(id|at|date|time|rate|ratio|share|per|value|cost)($|[\W_])")
_LIKE_SUCCESSES = re.compile(r"conv|click|success|purchases|orders|sign.?ups|leads|installs")


def names_successes(name: str) -> bool:
    return bool(_LIKE_SUCCESSES.search(heading(name))) and not _LIKE_RATE.search(heading(name))


@dataclass(frozen=True)
class LogFile:
    path: Path
    named: dict[str, str]  # the columns that the user named, by their key in USUAL_NAMES
    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    propensities: bool = False  # whether they are needed
    no_totals: bool = False  # the user's word that no row is a sum of others

    def candidates(self, role: str) -> Sequence[str]:
        return [self.named[role]] if role in self.named else USUAL_NAMES[role]


class LogColumns:
    def __init__(self, file: LogFile, names: Iterable[str], vectors: Iterable[str] = ()) -> None:
        plain, stems = set(map(heading, names)), set(map(heading, vectors))

        def wanted(name: str) -> bool:
            return name in plain or re.sub(r"_\d+$", "", name) in stems

        cells = read_cells(file.path, wanted, file.encoding, file.sheet)
        self._file, self._header = file, cells.attrs["header"]
        self._cells = cells[~cells.map(is_blank).all(axis=1).astype(bool)]
        self.rows = self._cells.index

    def find(self, names: Sequence[str], role: str | None = None) -> pd.Series | None:
        keys = set(map(heading, names))
        found = [name for name in self._cells.columns if heading(name) in keys]
        if len(names) == 1 and found.count(names[0]) == 1 < len(found):
            found = list(names)  # a model may have both n and N
        if len(found) > 1:
            remedy = f"Choose one with --{role}." if role and len(set(found)) > 1 else "Keep one."
            raise ValueError(
                f"the columns {listing(found)} could each be the {role or names[0]}. {remedy}"
            )
        if not found and role in self._file.named:
            raise self.lacks(names)
        return self._cells[found[0]] if found else None

    def role(self, role: str) -> pd.Series | None:
        return self.find(self._file.candidates(role), role)

    def lacks(self, names: Sequence[str], role: str | None = None) -> ValueError:
        remedy = f" Name the right one with --{role}." if role else ""
        return ValueError(
            f"it has no column {' or '.join(map(repr, names))}; its columns are "
            f"{listing(self._header)}.{remedy}"
        )

    def required(self, role: str) -> pd.Series:
        if (column := self.role(role)) is None:
            raise self.lacks(USUAL_NAMES[role], role)
        return column

    def like_trials(self, used: Iterable[str]) -> list[str]:
        """Name the other columns whose headings suggest a number of trials."""
        unread = {heading(name): name for name in self._header}
        for name in used:
            unread.pop(heading(name), None)
        return [n for h, n in unread.items() if _LIKE_TRIALS.search(h) and not _LIKE_RATE.search(h)]

    def refuse_split_thousands(self, column: pd.Series) -> None:
        if (split := column.astype(str).str.fullmatch(r"0\d\d").to_numpy(bool)).any():
            problem = "looks like the end of a number that a comma has split. Remove such commas."
            raise cell_error(column, split.argmax(), problem)

    def numbers(self, column: pd.Series) -> Array:
        return read_numbers(column, self._file.decimal)

    def counts(self, column: pd.Series, needed: Array) -> Array:
        values = self.numbers(column)
        whole = (values >= 0) & (values == values.round())
        if (bad := ~whole & (needed | ~np.isnan(values))).any():
            raise cell_error(column, bad.argmax(), "must be a whole number from 0")
        return values

    def field(self, field: Field, names: Sequence[str], role: str | None) -> Any:
        column = self.find(names, role)
        if field.shape:
            return self._vectors(field, column)
        if column is None:
            return None
        if field.labelled:
            return self._labels(field, column)
        if field.codes:
            return self._coded(field, column)
        return self.numbers(column)

    def _labels(self, field: Field, column: pd.Series) -> Array:
        given, labels = ~column.map(is_blank).to_numpy(bool), np.full(len(column), None)
        if not field.open_dim:
            labels[given] = read_known(column[given], field.codes, self._file.decimal)
            return labels
        texts = read_texts(column[given])
        by_text = {text: read_label(text, field.codes) for text in set(texts)}
        labels[given] = [by_text[text] for text in texts]
        return labels

    def _coded(self, field: Field, column: pd.Series) -> Array:
        """Read an index, given as its coords or else as numbers, as `history` writes it."""
        given, values = ~column.map(is_blank).to_numpy(bool), np.full(len(column), np.nan)
        numbered = all(text.isdecimal() for text in set(read_texts(column[given])))
        if numbered and not any(code.isdecimal() for code in field.codes):
            return self.numbers(column)
        values[given] = [field.codes[label] for label in read_known(column[given], field.codes)]
        return values

    def _vectors(self, field: Field, whole: pd.Series | None) -> list[Any] | None:
        names = [f"{field.name}[{i}]" for i in range(int(np.prod(field.shape)))]
        if whole is not None and not any(isinstance(cell, str) for cell in whole):
            return whole.tolist()  # Parquet has lists
        parts = [self.find([name]) for name in names]
        if whole is None and all(part is None for part in parts):
            return None
        if lacking := [name for name, part in zip(names, parts, strict=True) if part is None]:
            raise self.lacks(lacking[:1])
        return list(np.column_stack(list(map(self.numbers, parts))).reshape(-1, *field.shape))
