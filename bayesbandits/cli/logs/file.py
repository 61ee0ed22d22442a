"""Finds the table in a CSV, TSV, xlsx or Parquet file."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bayesbandits.errors import listing

MOST_ROWS, MOST_BYTES = 1_000_000, 200_000_000
_HEADER_WITHIN, _SEPARATORS = 50, ",;\t|"


def heading(name: Any) -> str:
    """Reduce a column's name to what counts: "Side Effect " is "side_effect", "x[0]" is "x_0"."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"[\s_\[\]]+", "_", text).strip("_")


def check_size(path: Path) -> None:
    if path.is_dir():
        raise ValueError("it is a folder")
    if path.is_file() and not path.stat().st_size:
        raise ValueError("it is empty")
    _limit(path.stat().st_size, MOST_BYTES, "bytes")


def read_cells(
    path: Path, wanted: Callable[[str], bool], encoding: str = "utf-8", sheet: str | None = None
) -> pd.DataFrame:
    """Return the columns whose headings are wanted, with rows numbered as in a spreadsheet.

    Text is left as it is written. An empty cell is "" or null. The table's `attrs["header"]` names
    all the file's columns.
    """
    check_size(path)
    if (kind := path.suffix.lower()) in (".xls", ".ods", ".numbers", ".json", ".gz", ".zip"):
        raise ValueError(f"{kind} files are not read. Save it as CSV, xlsx or Parquet.")
    if sheet is not None and kind not in (".xlsx", ".xlsm"):
        raise ValueError("--sheet applies only to xlsx files")
    if kind in (".parquet", ".pq"):
        return _read_parquet(path, wanted)
    if kind in (".xlsx", ".xlsm"):
        return _read_workbook(path, wanted, sheet)
    return _read_text(path, wanted, encoding)


def _limit(size: int, most: int, unit: str) -> None:
    if size > most:
        raise ValueError(
            f"it has more than {most:,} {unit}, which is the limit. Total it by arm, or pass it "
            "to Bandit.learn from Python."
        )


def _find_header(rows: Iterable[tuple[Any, Sequence[Any]]], wanted: Callable[[str], bool]) -> Any:
    """Return the first row to name two wanted columns, or of the next best."""

    def merit(row: tuple[Any, Sequence[Any]]) -> tuple[int, int]:
        names = {heading(cell) for cell in row[1]} - {""}
        return (2, 0) if (found := sum(map(wanted, names))) > 1 else (found, len(names))

    best = max(rows, key=merit, default=(None, ()))
    if not any(merit(best)):
        raise ValueError("it is empty")
    return best


def _below_header(
    cells: pd.DataFrame, header: Sequence[Any], first: int, wanted: Callable[[str], bool]
) -> pd.DataFrame:
    _limit(len(cells), MOST_ROWS, "rows")
    names = [str(name).strip() for name in header]
    kept = [position for position, name in enumerate(names) if wanted(heading(name))]
    table = cells.iloc[:, kept].set_axis([names[position] for position in kept], axis=1)
    table.index = pd.RangeIndex(first, first + len(table))
    table.attrs["header"] = [name for name in names if name]
    return table


def _read_text(path: Path, wanted: Callable[[str], bool], encoding: str) -> pd.DataFrame:
    remedy = "Save it as CSV UTF-8, or name its encoding, as in --encoding cp1252 or utf-16."
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"it is not {encoding} text. {remedy}") from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding") from None
    if "\0" in text:  # pandas would silently cut the cell there
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} has a NUL character, so it is not {encoding} text. {remedy}")
    (separator, above), header = _find_header(_opening_rows(text), wanted)
    width = max(position for position, name in enumerate(header, 1) if name.strip())
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(len(header) + 1),  # a spare column, to catch rows that are too long
            skiprows=above,
            nrows=MOST_ROWS + 2,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        reason = str(error).strip().rpartition("C error: ")[2]
        if found := re.search(r"fields in line (\d+)", reason):
            raise _too_long(int(found[1]), separator) from None
        if found := re.search(r"inside string starting at row (\d+)", reason):
            reason = f"a quotation mark in row {int(found[1]) + 1} is never closed"
        raise ValueError(reason) from None
    for position in range(width, len(header) + 1):
        if stray := [cell for cell in cells[position].unique() if cell.strip()]:
            raise _too_long(cells[position].isin(stray).argmax() + above + 2, separator)
    if separator == "," and re.fullmatch("(note|comment|remark)s?", heading(header[width - 1])):
        _refuse_spill(cells.iloc[:, :width], above)
    return _below_header(cells, header, above + 2, wanted)


def _refuse_spill(cells: pd.DataFrame, above: int) -> None:
    """An unquoted 12,500 pushes the last number of its row into the empty column of notes."""
    for row, *texts in cells[cells.iloc[:, -1].str.fullmatch(r"[\d.]+")].itertuples():
        if re.search(r",[1-9]\d{0,2},\d{3}(\.\d+)?,", f",{','.join(texts)},"):
            raise ValueError(
                f"row {row + above + 1} has a number among the notes, so a comma may have split "
                "one of its cells. Remove the commas from numbers, or else the notes."
            )


def _opening_rows(text: str) -> Iterator[tuple[tuple[str, int], list[str]]]:
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(text[:131_000]), delimiter=separator, skipinitialspace=True)
        for above, row in enumerate(islice(rows, _HEADER_WITHIN)):
            yield (separator, above), row


def _too_long(row: int, separator: str) -> ValueError:
    return ValueError(
        f"row {row} has more cells than the header has names. Name every column, and put any "
        f"value that holds {separator!r} in quotation marks."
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


def _read_workbook(path: Path, wanted: Callable[[str], bool], sheet: str | None) -> pd.DataFrame:
    options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False}
    with _reading("xlsx", "openpyxl"), zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    _limit(size, MOST_BYTES, "bytes when unpacked")
    with _reading("xlsx", "openpyxl"):
        tops = pd.read_excel(path, None, nrows=_HEADER_WITHIN, engine="openpyxl", **options)
    if sheet is None:
        filled = [name for name, top in tops.items() if not top.empty]
        likely = [n for n in filled if any(map(wanted, map(heading, tops[n].to_numpy().flat)))]
        if len(choices := likely or filled or list(tops)[:1]) > 1:
            raise ValueError(f"the sheets {listing(choices)} could each be the log. Use --sheet.")
        (sheet,) = choices
    elif sheet not in tops:
        raise ValueError(f"it has no sheet {sheet!r}; its sheets are {listing(tops)}")
    above, header = _find_header(enumerate(tops[sheet].to_numpy().tolist()), wanted)
    with _reading("xlsx", "openpyxl"):
        cells = pd.read_excel(path, sheet, engine="openpyxl", **options)
    # With na_filter off, only an error such as #DIV/0! is null, and it must not pass for empty.
    cells = cells.iloc[above + 1 :].where(cells.notna(), "#ERROR")
    return _below_header(cells, header, above + 2, wanted)


def _read_parquet(path: Path, wanted: Callable[[str], bool]) -> pd.DataFrame:
    with _reading("Parquet", "pyarrow"):
        parquet = import_module("pyarrow.parquet")
        facts = parquet.read_metadata(path)
        header = facts.schema.to_arrow_schema().names
    _limit(facts.num_rows, MOST_ROWS, "rows")
    size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
    _limit(size, MOST_BYTES, "bytes when unpacked")
    with _reading("Parquet", "pyarrow"):
        columns = [name for name in header if wanted(heading(name))]
        cells = parquet.read_table(path, columns=columns).to_pandas(
            ignore_metadata=True, integer_object_nulls=True
        )
    table = _below_header(cells, columns, 1, wanted)
    table.attrs["header"] = header
    return table
