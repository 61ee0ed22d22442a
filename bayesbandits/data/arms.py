"""The arms. An arm is a label, and a value for some of the model's inputs."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbandits.data.fields import as_given
from bayesbandits.data.labels import Lookup
from bayesbandits.data.regions import Interval, Region, Simplex, part_for
from bayesbandits.data.rounding import find_rows, same_rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import as_list, as_pandas, is_frame, read_table
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import MOST_AT_ONCE, listing, require_storable

# Summaries and plots show a continuous region at about this many points.
_SUMMARY_POINTS = 46


class Arms:
    """A table of arms, which never changes once it is built.

    A `region` holds the continuous inputs. Every arm may then take any point of the region, and the
    columns of those inputs hold only a placeholder point inside it.
    """

    restricted = False  # True if these arms were picked for one request, as by `available=`

    def __init__(
        self, labels: Sequence[Label], columns: dict[str, Array], region: Region | None = None
    ) -> None:
        self.labels, self.columns, self.region = labels, columns, region
        self._rows: dict[int, Row] = {}
        self.positions = {label: position for position, label in enumerate(labels)}
        if len(self.positions) < len(labels):
            repeated = [label for label, times in Counter(labels).items() if times > 1]
            raise ValueError(f"each arm needs its own label, but these repeat: {listing(repeated)}")

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # engines recognise the model's own arms by object identity

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def declared(cls, table: Any, schema: Schema) -> Self:
        """Read the `arms` of a reward model."""
        if isinstance(table, Mapping) and any(map(_is_region, table.values())):
            return cls._with_region(table, schema)
        given, rows = read_table(table, "arms")
        if not given or not len(rows):
            raise ValueError("arms is empty: give at least one input and one arm")
        columns = {n: schema.input(n, "arms").many(values, rows) for n, values in given.items()}
        if has_labels(table):
            return cls(read_labels(rows, "arms"), columns)
        if len(columns) == 1 and next(iter(columns.values())).ndim == 1:
            return cls(read_labels(next(iter(given.values())), "arms"), columns)
        return cls(list(range(len(rows))), columns)

    @classmethod
    def _with_region(cls, table: Mapping[Any, Any], schema: Schema) -> Self:
        parts = {name: part for name, part in table.items() if _is_region(part)}
        region = Region({n: part_for(part, schema.input(n, "arms")) for n, part in parts.items()})
        listed = {name: column for name, column in table.items() if name not in region.parts}
        rows = cls.declared(listed, schema) if listed else cls(["region"], {})
        middle = region.columns(np.full((len(rows), region.width), 0.5))
        return cls(rows.labels, rows.columns | middle, region)

    @property
    def fixed(self) -> dict[str, Array]:
        """The columns that hold one value for each arm."""
        free = self.region.parts if self.region else ()
        return {name: column for name, column in self.columns.items() if name not in free}

    @property
    def lone_region(self) -> str | None:
        """The name of the only arm input, if it is continuous. Its value then serves as the arm."""
        return next(iter(self.columns)) if self.region and len(self.columns) == 1 else None

    def covering(self, most: int = _SUMMARY_POINTS) -> "Arms":
        """Return arms at evenly spread points of the region, labelled by their values."""
        if self.region is None:
            return self
        units = self.region.lattice(most)
        parts = [np.reshape(own, (len(units), -1)) for own in self.region.columns(units).values()]
        rounded = (tuple(float(f"{x:.12g}") for x in point) for point in np.hstack(parts).tolist())
        # The limits of a Simplex may move several points to the same place.
        values = dict(zip(rounded, units, strict=True))
        units = np.array(list(values.values()))
        points = self.region.columns(units)
        rows = [(label,) for label in self.labels] if self.fixed else [()]
        labels = [(*row, *point) for row in rows for point in values]
        columns = {name: column.repeat(len(units), 0) for name, column in self.fixed.items()}
        columns |= {name: np.concatenate([own] * len(rows)) for name, own in points.items()}
        return Arms([label if label[1:] else label[0] for label in labels], columns)

    def point_label(self, position: int, inputs: Row) -> Label:
        """Label one arm at one point of the region, as `covering` does."""
        assert self.region is not None
        values = np.hstack([inputs[name] for name in self.region.parts]).tolist()
        label = (self.labels[position], *values) if self.fixed else tuple(values)
        return label if label[1:] else label[0]

    def as_table(self, schema: Schema) -> pd.DataFrame:
        """Return the arms as a table that `select(available=...)` accepts."""
        columns = as_given(self.columns, schema.inputs)
        return pd.DataFrame({n: list(c) for n, c in columns.items()}, arm_index(self.labels))

    def row(self, position: int) -> Row:
        """Return an arm's inputs, in a dict that the caller must not change."""
        row = self._rows.get(position)
        if row is not None:
            return row
        row = {
            name: column.item(position) if column.ndim == 1 else column[position].copy()
            for name, column in self.columns.items()
        }
        if all(column.ndim == 1 for column in self.columns.values()):
            self._rows[position] = row
        return row

    def take(self, positions: Array) -> "Arms":
        columns = {name: column[positions] for name, column in self.columns.items()}
        return Arms(
            [self.labels[position] for position in positions.tolist()], columns, self.region
        )

    def position(self, label: Any, where: str) -> int:
        with suppress(KeyError, TypeError):  # a list cannot even be looked up
            return self.positions[label]
        raise ValueError(f"unknown arm {label!r} in {where}; the arms are {listing(self.labels)}")

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.positions)

    def matching(self, columns: Columns, n: int) -> list[Label | None]:
        """Return the label of the arm that has each row's inputs, or None if no single arm does."""
        if self.region and not self.fixed:
            return list(self.labels) * n
        shared = [name for name in self.fixed if name in columns]
        if not n or not shared:
            return [None] * n
        found = find_rows(*([table[name] for name in shared] for table in (columns, self.columns)))
        return [None if position < 0 else self.labels[position] for position in found.tolist()]

    def available(self, available: Any, schema: Schema) -> "Arms":
        """Return the candidates for one request, from labels or from a table indexed by label."""
        numbered, labels = False, available
        if is_frame(available):
            given, labels = read_table(available, "available")
            if _is_default(labels) and "arm" in given and "arm" not in schema.inputs:
                labels = given.pop("arm")
            else:
                numbered = _is_default(labels)
        elif isinstance(available, str | bytes | dict) or not np.iterable(available):
            raise ValueError(
                "available must be a list of labels or a DataFrame indexed by label, "
                f"not {available!r}"
            )
        elif isinstance(available, set | frozenset):
            # A set's order changes from one process to the next, and choices must not.
            labels = self.lookup.own(list(available))
            given, labels = {}, sorted(labels, key=lambda a: self.position(a, "available"))
        else:
            given = {}
        labels = read_labels(labels, "available")
        if not all(map(self.positions.__contains__, labels)):
            labels = self.lookup.own(labels)
        if any(type(a) is bool for a in labels) and bool not in map(type, self.labels):
            raise ValueError("available must list the arms' labels, and cannot be a boolean mask")
        if not labels:
            raise ValueError("available is empty: there is no arm to choose")
        columns = {n: schema.input(n, "available").many(v, labels) for n, v in given.items()}
        inherited = [name for name in self.columns if name not in columns]
        if inherited:
            where = "available"
            if given:
                where += f" (a new arm must also give {listing(inherited)})"
            positions = [self.position(label, where) for label in labels]
            columns |= {name: self.columns[name][positions] for name in inherited}
        own = [self.labels[self.positions[a]] if a in self.positions else a for a in labels]
        region = self.region
        if region and not given.keys().isdisjoint(region.parts):
            if not given.keys() >= region.parts.keys():
                raise ValueError(f"available must set all of {listing(region.parts)}, or none")
            region = None
        arms = Arms(self._row_numbers(own, columns) if numbered else own, columns, region)
        arms.restricted = True
        return arms

    def _row_numbers(self, numbers: list[Label], columns: Columns) -> list[Label]:
        """Return the labels for a table of candidates that has only a default index.

        The labels are the row numbers, unless a row's number is the label of an arm whose inputs
        differ from the row's. A table of several rows then raises an error. A single row instead
        takes the label of the arm that has its inputs, or else an unused negative number.
        """
        rows = [row for row, number in enumerate(numbers) if number in self.positions]
        if not rows:
            return numbers
        positions = np.array([self.positions[row] for row in rows])
        for name, own in self.columns.items():
            same = same_rows(columns[name][rows], own, positions)
            if same.all():
                continue
            if len(numbers) == 1:  # pandas gives frame.loc[[0]] a default index too
                (match,) = self.matching(columns, 1)
                unused = (label for label in count(-1, -1) if label not in self.positions)
                return [next(unused) if match is None else match]
            row = rows[same.argmin()]
            raise ValueError(
                f"available has a default index, which holds no labels, and {name!r} in row {row} "
                f"is not that of arm {row}. Label the rows, by the index or by a column 'arm'. If "
                'the row numbers are the labels, name the index: .rename_axis("arm").'
            )
        return numbers


def _is_region(value: Any) -> bool:
    return isinstance(value, Interval | Simplex)


def arm_index(labels: Sequence[Label], name: str = "arm") -> pd.Index:
    return pd.Index(labels, name=name, tupleize_cols=False)


def has_labels(table: Any) -> bool:
    return is_frame(table) and not _is_default(as_pandas(table).index)


def _is_default(index: pd.Index) -> bool:
    return (
        isinstance(index, pd.RangeIndex)
        and index.name is None
        and index.equals(pd.RangeIndex(len(index)))
    )


def read_labels(values: Any, where: str) -> list[Label]:
    labels = [
        as_list(np.array([v]))[0] if isinstance(v, np.generic) else v for v in as_list(values)
    ]
    for label in labels:
        if not is_label(label):
            raise ValueError(
                f"{label!r} in {where} cannot be an arm's label. Use text, a number or a tuple."
            )
        require_storable(f"a label in {where}" if where else "a label", label)
    return labels


def is_label(value: Any) -> bool:
    return isinstance(value, Hashable) and pd.isna(value) is not True


def read_arm_labels(arms: Any) -> Sequence[Label]:
    """Read arms that are given as a list of labels, or as a number of arms."""
    given = range(int(arms)) if isinstance(arms, Integral) else arms
    if isinstance(given, range) and given[MOST_AT_ONCE:]:
        raise ValueError(f"there may be at most {MOST_AT_ONCE:,} arms, not {arms!r}")
    is_list = not isinstance(given, str) and np.iterable(given)
    labels = read_labels(given, "arms") if is_list else []
    if not labels:
        raise ValueError(f"arms must be a positive number or a list of labels, not {arms!r}")
    return Arms(labels, {}).labels
