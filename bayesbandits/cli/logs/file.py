"""Finds the table in a CSV, TSV, xlsx or Parquet file."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesbandits.data.cells import is_blank, readings
from bayesbandits.data.labels import label_text
from bayesbandits.data.tables import marked
from bayesbandits.errors import listing

MOST_ROWS, MOST_BYTES = 1_000_000, 200_000_000
_HEADER_WITHIN, _SEPARATORS = 50, ",;\t|"
SAMPLE = 1000  # the rows by which a column is judged
_DOUBTFUL = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_POINTED = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))")


@dataclass(frozen=True)
class Source:
    path: Path
    named: dict[str, str]  # the columns that the user named, by their role
    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None


def heading(name: Any) -> str:
    """Normalise a column's name: "Side Effect " becomes "side_effect", and "x[0]" "x_0"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\s_\[\]]+", "_", text).strip("_")


def check_size(path: Path) -> None:
    if path.is_dir():
        raise ValueError("it is a folder. Name the log files inside it.")
    if path.is_file() and not path.stat().st_size:
        raise ValueError("it is empty")
    _limit(path.stat().st_size, MOST_BYTES, "bytes")


def read_cells(source: Source, names: Iterable[str], measured: Collection[str]) -> pd.DataFrame:
    """Return the cells below the header, with rows numbered as in a spreadsheet.

    The header is found by looking for `names`. In a text file, those columns are kept as text,
    unless they are in `measured` and clearly hold numbers with a decimal point. `attrs["width"]` is
    the number of columns that the header spans, and any further columns hold stray cells.
    """
    check_size(source.path)
    wanted, kind = set(map(heading, names)), source.path.suffix.lower()
    if kind in (".xls", ".ods", ".numbers", ".json", ".gz", ".zip"):
        raise ValueError(f"{kind} files are not read. Save it as CSV, xlsx or Parquet.")
    if source.sheet is not None and kind not in (".xlsx", ".xlsm"):
        raise ValueError("--sheet applies only to xlsx files")
    if kind in (".parquet", ".pq"):
        return _read_parquet(source.path)
    if kind in (".xlsx", ".xlsm"):
        return _read_workbook(source.path, wanted, source.sheet)
    return _read_text(source, wanted, set(map(heading, measured)))


def _limit(size: int, most: int, unit: str) -> None:
    if size > most:
        raise ValueError(
            f"it has more than {most:,} {unit}, which is the limit. Total it by arm, or pass it "
            "to Bandit.learn from Python."
        )


def _find_header(rows: Sequence[Sequence[Any]], wanted: set[str]) -> tuple[Any, int]:
    """Find the row that is most like a header, and return its rating and its position.

    A row rates higher the more of the `wanted` column names it holds. A title may mention those
    names too, so a row with values right below it is preferred.
    """
    filled = [(at, row) for at, row in enumerate(rows) if not all(map(is_blank, row))]
    if not filled:
        raise ValueError("it is empty")
    ranks = []
    for (at, row), (_, below) in zip(filled, [*filled[1:], (0, [])], strict=True):
        names, lower = ({heading(cell) for cell in cells} - {""} for cells in (row, below))
        found = len(names & wanted)
        has_values = len(lower & wanted) < 2 and len(below) > 1
        words = sum(not is_blank(cell) and not readings(cell) for cell in row)
        merit = (2, has_values, found) if found > 1 else (found and len(names) > 1, words, 0)
        ranks.append((merit, -at))
    merit, at = max(ranks)
    return merit, -at


def _below_header(cells: pd.DataFrame, header: Sequence[Any], first: int) -> pd.DataFrame:
    _limit(len(cells), MOST_ROWS, "rows")
    names = [str(name).strip() for name in header] + [""] * (cells.shape[1] - len(header))
    table = cells.set_axis(names, axis=1).set_axis(pd.RangeIndex(first, first + len(cells)))
    table.attrs = {"width": len(names)}
    return table


def _open_text(path: Path, encoding: str) -> tuple[io.TextIOWrapper, str, str]:
    """Open a text file, and return the stream, its first characters and its last characters."""
    remedy = "Save it as CSV UTF-8, or name its encoding, as in --encoding cp1252 or utf-16."
    start = end = ""
    try:
        stream = io.TextIOWrapper(io.BytesIO(path.read_bytes()), encoding, newline="")
        for part in iter(lambda: stream.read(131_000), ""):
            start, end = start or part, (end + part)[-2000:]
            if "\0" in part:  # pandas would silently cut the cell there
                stream.seek(0)
                line = next(at for at, text in enumerate(stream, 1) if "\0" in text)
                problem = f"line {line} has a NUL character, so it is not {encoding} text"
                raise ValueError(f"{problem}. {remedy}")
    except UnicodeError:
        raise ValueError(f"it is not {encoding} text. {remedy}") from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding") from None
    stream.seek(0)
    stream.read(int(start.startswith("\ufeff")))
    return stream, start.removeprefix("\ufeff"), end


def _read_text(source: Source, wanted: set[str], measured: set[str]) -> pd.DataFrame:
    stream, start, end = _open_text(source.path, source.encoding)
    tops = {
        mark: _rows(io.StringIO(start, newline=""), mark, SAMPLE + _HEADER_WITHIN)
        for mark in _SEPARATORS
    }
    found = {mark: _find_header(rows[:_HEADER_WITHIN], wanted) for mark, rows in tops.items()}
    separator = max(found, key=lambda mark: found[mark][0])
    above = found[separator][1]
    header, *opening = tops[separator][above:]
    _rows(stream, separator, above)  # pandas miscounts rows to skip that hold line breaks
    closing = [line.split(separator) for line in end.splitlines()]
    # Spare columns hold the commas of a note, and catch the rows that are too long.
    columns = range(max(len(header) + 1, *map(len, opening + closing)))
    texts = {}  # the columns whose numbers pandas might misread
    for at, name in enumerate(header):
        sample = [row[at].strip() for row in opening if at < len(row)]
        needs_text = heading(name) in wanted or any(map(_DOUBTFUL.fullmatch, sample))
        is_label = heading(name) in wanted - measured or readings(name)
        has_point = source.decimal != "," and any(map(_POINTED.fullmatch, sample))
        if needs_text and (is_label or not has_point):
            texts[at] = name
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            cells = pd.read_csv(
                stream,
                sep=separator,
                names=columns,
                nrows=MOST_ROWS + 2,
                # The header is read too, as a word among the categories keeps them all as text.
                dtype={at: object if readings(name) else "category" for at, name in texts.items()},
                keep_default_na=False,
                na_values={at: ["", *header[at : at + 1]] for at in columns if at not in texts},
                skip_blank_lines=False,
                skipinitialspace=True,
            ).iloc[1:]
    except pd.errors.ParserError as error:
        reason = str(error).strip().rpartition("C error: ")[2]
        place = re.search(r"fields in line (\d+)", reason)
        if place:
            raise too_long(int(place[1]) + above) from None
        place = re.search(r"inside string starting at row (\d+)", reason)
        if place:
            reason = f"a quotation mark in row {int(place[1]) + above + 1} is never closed"
        raise ValueError(reason) from None
    table = _below_header(cells, header, above + 2)
    width = table.attrs["width"] = max(at for at, name in enumerate(header, 1) if name.strip())
    if separator == "," and re.fullmatch("(note|comment|remark)s?", heading(header[width - 1])):
        _refuse_spill(table.iloc[:, :width])
    return table


def _refuse_spill(cells: pd.DataFrame) -> None:
    """Raise a ValueError if a comma, as in 12,500, seems to have split a cell in two.

    The sign of this is a number in the last column, which should hold notes.
    """
    for row, *texts in cells[marked(cells.iloc[:, -1], readings)].itertuples():
        if re.search(r",[1-9]\d{0,2},\d{3}(\.\d+)?,", f",{','.join(map(label_text, texts))},"):
            raise ValueError(
                f"row {row} has a number among the notes, so a comma may have split one of its "
                "cells. Remove the commas from numbers, or else the notes."
            )


def _rows(lines: Iterable[str], separator: str, most: int) -> list[list[str]]:
    return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), most))


def too_long(row: int) -> ValueError:
    return ValueError(
        f"row {row} has more cells than the header has names. Name every column, and put any "
        "value that holds the separator in quotation marks."
    )


@contextmanager
def _reading(kind: str, package: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and the like
            yield
    except ImportError:
        raise ValueError(f"reading {kind} needs a package: pip install {package}") from None
    except PermissionError:
        raise
    except Exception as error:  # the engines raise many kinds for a damaged file
        raise ValueError(f"it is damaged, or is not {kind} ({error})") from None


def _read_workbook(path: Path, wanted: set[str], sheet: str | None) -> pd.DataFrame:
    options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
    with _reading("xlsx", "openpyxl"), zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    _limit(size, MOST_BYTES, "bytes when unpacked")
    with _reading("xlsx", "openpyxl"):
        tops = pd.read_excel(path, None, nrows=_HEADER_WITHIN, engine="openpyxl", **options)
    if sheet is None:
        filled = [name for name, top in tops.items() if not top.empty]
        likely = [n for n in filled if wanted & set(map(heading, tops[n].to_numpy().flat))]
        choices = likely or filled or list(tops)[:1]
        if len(choices) > 1:
            raise ValueError(f"the sheets {listing(choices)} could each be the log. Use --sheet.")
        (sheet,) = choices
    elif sheet not in tops:
        raise ValueError(f"it has no sheet {sheet!r}; its sheets are {listing(tops)}")
    above = _find_header(tops[sheet].to_numpy().tolist(), wanted)[1]
    with _reading("xlsx", "openpyxl"):
        cells = pd.read_excel(path, sheet, engine="openpyxl", **options)
    # With na_filter off, only an error such as #DIV/0! is null, and it must not pass for empty.
    cells = cells.iloc[above + 1 :].where(cells.notna(), "#ERROR")
    return _below_header(cells, tops[sheet].iloc[above].tolist(), above + 2)


def _read_parquet(path: Path) -> pd.DataFrame:
    with _reading("Parquet", "pyarrow"):
        parquet = import_module("pyarrow.parquet")
        facts = parquet.read_metadata(path)
    _limit(facts.num_rows, MOST_ROWS, "rows")
    size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
    _limit(size, MOST_BYTES, "bytes when unpacked")
    with _reading("Parquet", "pyarrow"):
        cells = parquet.read_table(path).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return _below_header(cells, cells.columns, 1)
