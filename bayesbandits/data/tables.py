"""One view of the tables that users pass: pandas, polars, Arrow, or a dict of columns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Sized
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesbandits.data.types import Array
from bayesbandits.errors import MOST_AT_ONCE, listing, require_size


def _is_arrow(value: Any) -> bool:
    """Recognise a table or column of polars or pyarrow, without importing either."""
    return hasattr(value, "to_pandas") and type(value).__module__.startswith(("polars", "pyarrow"))


def as_pandas(value: Any) -> Any:
    """Convert a table or column of polars or pyarrow, and leave anything else as it is."""
    if not _is_arrow(value):
        return value
    # Whole numbers with missing values would become floats, which round long ids.
    return value.to_pandas(date_as_object=True, integer_object_nulls=True)


def is_frame(value: Any) -> bool:
    return isinstance(value, pd.DataFrame) or (_is_arrow(value) and hasattr(value, "columns"))


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or is_frame(value)


def read_table(table: Any, what: str) -> tuple[dict[Any, Any], Sequence[Any]]:
    """Return a table's columns by name, and the names of its rows. Columns pair by position."""
    if is_frame(table):
        table = as_pandas(table)
        repeated = table.columns[table.columns.duplicated()].tolist()
        if repeated:
            raise ValueError(f"{what} has more than one column named {listing(repeated)}")
        return dict(table.items()), table.index
    if not isinstance(table, Mapping):
        raise ValueError(
            f"{what} must be a DataFrame or a dict of columns, not {type(table).__name__}"
        )
    for name, column in table.items():
        unordered = isinstance(column, str | bytes | set | frozenset | Mapping)
        if unordered or not isinstance(column, Sized) or getattr(column, "ndim", 1) == 0:
            raise ValueError(f"{name!r} in {what} must be a column of values, not {column!r}")
    indexes = {n: c.index for n, c in table.items() if isinstance(c, pd.Series | pd.DataFrame)}
    first = next(iter(indexes.values()), None)
    if not all(index.equals(first) for index in indexes.values()):
        return _paired_by_index(table, indexes, what)
    lengths = {name: c.shape[0] if hasattr(c, "shape") else len(c) for name, c in table.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns of {what} differ in length: {lengths}")
    rows = range(max(lengths.values(), default=0)) if first is None else first
    return {name: as_pandas(column) for name, column in table.items()}, rows


def _paired_by_index(
    table: Mapping[Any, Any], indexes: dict[Any, pd.Index], what: str
) -> tuple[dict[Any, Any], Sequence[Any]]:
    """Line up Series whose indexes differ, as `pd.DataFrame(table)` does."""
    plain = [name for name in table if name not in indexes]
    repeating = [name for name, index in indexes.items() if index.has_duplicates]
    if plain:
        problem = f"there is no index on {listing(plain)}"
    elif repeating:
        problem = f"labels repeat in the index of {listing(repeating)}"
    elif len({index.nlevels for index in indexes.values()}) > 1:
        problem = "so do their numbers of levels"
    else:
        rows = pd.DataFrame({name: pd.Series(0, index) for name, index in indexes.items()}).index
        return {name: column.reindex(rows) for name, column in table.items()}, rows
    raise ValueError(
        f"the rows of {what} cannot be paired: the indexes of {listing(indexes)} differ, and "
        f"{problem}. Give all the columns one index, or use .to_numpy() to pair them by position."
    )


def take(column: Any, kept: Array) -> Any:
    """Pick a column's rows by position."""
    if isinstance(column, pd.Series | pd.DataFrame):
        return column.iloc[kept]
    if sparse.issparse(column):
        return column.tocsr()[kept]
    return column[kept] if hasattr(column, "shape") else [column[row] for row in kept]


def as_list(column: Any) -> list[Any]:
    """List a column's values as plain Python objects."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM" and column.ndim == 1:
        column = pd.Index(column)  # NumPy would list nanoseconds as integers
    column = as_pandas(column)
    return column.tolist() if hasattr(column, "tolist") else list(column)


def objects(values: Sequence[Any]) -> Array:
    """Make a 1-D array, even of tuples."""
    return np.fromiter(values, object, len(values))


def distinct(column: Any) -> tuple[Array, list[Any]]:
    """Return a code for each row, and the distinct cells, so that each is parsed only once."""
    column = as_pandas(column)
    if isinstance(column, pd.Series) and column.dtype != object:
        codes, found = pd.factorize(column, use_na_sentinel=False)
        return codes, found.tolist()
    cells = as_list(column)
    try:
        places = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:  # lists and arrays cannot be looked up
        return np.arange(len(cells)), cells
    return np.fromiter(map(places.get, cells), int, len(cells)), list(places)


def marked(column: Any, test: Callable[[Any], Any]) -> Array:
    """Return a boolean mask of the rows whose cell passes `test`, run once per distinct cell."""
    codes, cells = distinct(column)
    return np.array([bool(test(cell)) for cell in cells], bool)[codes]


def row_name(rows: Sequence[Any], position: Any) -> str:
    name = rows[position]
    parts = name if isinstance(name, tuple) else [name]
    plain = tuple(part.item() if isinstance(part, np.generic) else part for part in parts)
    return f"row {plain if isinstance(name, tuple) else plain[0]!r}"


def is_many(context: Any, inputs: Mapping[str, Any]) -> bool:
    """Return whether this is a table of contexts, and not a single context.

    A dict is a table if one of its values has more axes than one row of that input has.
    """
    if not isinstance(context, Mapping):
        return is_frame(context) or isinstance(context, list | tuple)
    axes = {name: np.array(values, object).ndim for name, values in context.items()}
    return any(name in inputs and axes[name] > len(inputs[name].shape) for name in axes)


def require_few_contexts(given: Any) -> None:
    """Refuse too many decisions at once. `read_contexts` counts an iterator as it goes."""
    if isinstance(given, Mapping):
        given = next(iter(given.values()), ())
    if isinstance(given, Integral):
        count = max(int(given), 0)
    else:
        count = (*getattr(given, "shape", ()), len(given) if isinstance(given, list) else 0)[0]
    require_size("the number of decisions in one call", count, least=0)


def read_contexts(contexts: Any) -> Iterator[tuple[str, Any]]:
    """Yield each context of a table or a list of dicts, as (text for error messages, values).

    The text is like "row 3". It has the row's index label in a table, or its position in a list.
    """
    if is_table(contexts):
        given, rows = read_table(contexts, "the contexts")
        columns = {name: _by_position(column) for name, column in given.items()}
        for position in range(len(rows)):
            yield row_name(rows, position), {n: c[position] for n, c in columns.items()}
    elif isinstance(contexts, str) or not np.iterable(contexts):
        raise ValueError(
            "select_many takes a number of decisions (0 or more), a list of contexts or a table "
            f"of them, not {contexts!r}"
        )
    else:
        for position, context in enumerate(contexts):
            if position == MOST_AT_ONCE:
                require_few_contexts(position + 1)
            yield f"row {position}", context


def _by_position(column: Any) -> Any:
    if isinstance(column, pd.Series):
        return column.tolist()
    # Each row of a vector input keeps the labels of its elements.
    if isinstance(column, pd.DataFrame):
        return [row for _, row in column.iterrows()]
    if hasattr(column, "get_index") and column.ndim > 1:
        return column
    return np.asarray(column) if hasattr(column, "to_numpy") else column


def free_name(name: str, taken: Collection[str]) -> str:
    """Add underscores to one of the library's names until it differs from the `taken` names."""
    while name in taken:
        name += "_"
    return name
