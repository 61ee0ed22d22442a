"""Finds a log file's columns by name, however they are spelled.

A role is what a column is used for, and is a key of `USUAL_NAMES`.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from bayesbandits.cli.logs.file import Source, heading, read_cells
from bayesbandits.data.cells import cell_error, read_numbers
from bayesbandits.data.labels import label_text
from bayesbandits.data.tables import distinct
from bayesbandits.data.types import Array
from bayesbandits.errors import listing

USUAL_NAMES = {
    "arm": ("arm", "variant"),
    "outcome": ("outcome", "reward", "successes", "clicks", "conversions"),
    "trials": ("trials", "impressions", "impr.", "visitors"),
    "count": ("count",),
    "propensity": ("propensity",),
    "by": (),
}
MOST_LABELS = 1000  # of arms, or of segments
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])(?!000)\d{3}")
# A control code, a spreadsheet's error, or a long id that a spreadsheet has rounded.
_SPOILED = r"[\x00-\x1f\x7f-\x9f]|^#(?:ERROR|N/A|NAME\?|[A-Z/0]+!)$|^\d(?:[.,]\d+)?[Ee]\+[12]\d$"


@dataclass(frozen=True)
class LogFile(Source):
    """A file, and what the user has said of its columns and rows."""

    propensities: bool = False  # whether they are needed
    no_totals: bool = False  # no row is a sum of others
    no_counts: bool = False  # no row stands for several outcomes
    wide: bool = False  # each column is an arm
    family: str | None = None
    arm: str | None = None  # the arm of every row, if the file has no column of arms

    def candidates(self, role: str) -> Sequence[str]:
        if role in self.named:
            return [self.named[role]]
        return () if self.no_counts and role in ("trials", "count") else USUAL_NAMES[role]


class LogColumns:
    def __init__(self, file: LogFile, names: Iterable[str], measured: Collection[str]) -> None:
        """Read the file. `names` are the headings to look for, and `measured` ones hold numbers."""
        self.file, self.cells = file, read_cells(file, names, measured)
        self.decimal = file.decimal
        self.header = [name for name in self.cells.columns if name]

    def find(self, names: Sequence[str], role: str | None = None) -> str | None:
        keys = set(map(heading, names))
        found = [name for name in self.header if heading(name) in keys]
        if len(names) == 1 and found.count(names[0]) == 1 < len(found):
            found = list(names)  # a model may have both n and N
        if len(found) > 1:
            remedy = f"Choose one with --{role}." if role and len(set(found)) > 1 else "Keep one."
            raise ValueError(
                f"the columns {listing(found)} could each be the {role or names[0]}. {remedy}"
            )
        if not found and role in self.file.named:
            raise self.lacks(names)
        return found[0] if found else None

    def lacks(self, names: Sequence[str], role: str | None = None, more: str = "") -> ValueError:
        remedy = f" Name the right one with --{role}." if role else ""
        return ValueError(
            f"it has no column {' or '.join(map(repr, names))}; its columns are "
            f"{listing(self.header)}.{remedy}{more}"
        )

    def numbers(self, name: str) -> Array:
        return read_numbers(self.cells[name], self.decimal)

    def find_decimal(self, counts: str) -> None:
        """Infer the file's decimal mark from the column named `counts`.

        Counts are whole numbers. So the comma in 12,500 separates thousands, and the decimal mark
        must be a point.
        """
        for cell in distinct(self.cells[counts])[1] if self.decimal is None else ():
            grouped = _GROUPED.fullmatch(cell.strip()) if isinstance(cell, str) else None
            if grouped:
                self.decimal = "." if grouped[1] == "," else ","

    def counts(self, name: str) -> Array:
        self.find_decimal(name)
        values = self.numbers(name)
        bad = (values < 0) | (values % 1 > 0)
        if bad.any():
            raise cell_error(self.cells[name], bad.argmax(), "must be a whole number from 0")
        return values

    def labels(self, name: str, blank: str = "") -> pd.Categorical:
        """Read the column `name` as a Categorical, with categories in order of first appearance.

        An empty cell gets the label `blank`, or is an error if `blank` is empty too.
        """
        codes, cells = distinct(self.cells[name])
        if len(cells) > MOST_LABELS:
            raise ValueError(
                f"the column {name!r} has {len(cells):,} different labels, and the limit is "
                f"{MOST_LABELS:,}. Check that it is the right column, or group its labels."
            )
        texts = pd.Series([label_text(cell) or blank for cell in cells], dtype=object)
        for bad, problem in [
            (texts == "", "is empty"),
            (
                texts.str.contains(_SPOILED),
                "is an error or a rounded id, or holds a line break or control code. Correct the "
                "cell, or export the column as text.",
            ),
        ]:
            if bad.any():
                raise cell_error(self.cells[name], (codes == bad.argmax()).argmax(), problem)
        merged, labels = distinct(texts)
        return pd.Categorical.from_codes(merged[codes], labels)
