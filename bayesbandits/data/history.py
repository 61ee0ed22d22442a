"""Every decision and outcome, in columns that grow. The posterior is derived from these rows."""

from array import array
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from math import isnan, nan, prod
from time import time as unix_time
from typing import Any

import numpy as np

from bayesbandits.data.fields import Field
from bayesbandits.data.ids import Ids
from bayesbandits.data.lags import earlier_values
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.types import Array, Columns, Label, Row

# Wide inputs are kept sparse, and are made dense only this many numbers at a time.
_CHUNK = 2**24

# When an outcome happened: ("seconds", a Unix time) or ("round", the number of rounds made by
# then). The second item may be an array, with a value for each row.
type Moment = tuple[str, Any]


# A column with at least this many numbers in a row stores only its nonzero entries.
_WIDE = 256


class ScalarColumn:
    """One number for each row, stored as a float. NaN marks an unknown value."""

    def __init__(self, field: Field) -> None:
        self._field, self._values = field, array("d")
        self._scalar = field.scalar

    def append(self, value: Any) -> None:
        self._values.append(nan if value is None else value)

    def extend(self, values: Array | None, n: int) -> None:
        size = n * prod(self._field.shape)
        self._values.frombytes(
            (np.full(size, nan) if values is None else values.astype(float)).tobytes()
        )

    def get(self, row: int) -> Any:
        value = self._values[row]
        return None if isnan(value) else self._scalar(value)

    def set(self, row: int, value: Any) -> None:
        self._values[row] = value

    def take(self, rows: Array) -> Array:
        return np.asarray(self._values).reshape(-1, *self._field.shape)[rows]

    def set_many(self, rows: Array, values: Array) -> None:
        np.asarray(self._values).reshape(-1, *self._field.shape)[rows] = values

    def values(self, start: int, stop: int) -> Array:
        """Return floats, with NaN where a value is unknown."""
        width = prod(self._field.shape)
        return np.array(self._values[start * width : stop * width]).reshape(-1, *self._field.shape)

    def truncate(self, rows: int) -> None:
        del self._values[rows * prod(self._field.shape) :]

    def buffers(self) -> dict[str, array[Any]]:
        """Return the arrays that store the column, by name."""
        return {"values": self._values}


class ArrayColumn(ScalarColumn):
    """An array for each row, stored flat."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self._width = prod(field.shape)

    def append(self, value: Any) -> None:
        if value is None:
            self.extend(None, 1)
        else:
            self._values.frombytes(value.astype(float, copy=False).tobytes())

    def get(self, row: int) -> Any:
        flat = self._values[row * self._width : (row + 1) * self._width]
        if isnan(flat[0]):
            return None
        return np.frombuffer(flat).reshape(self._field.shape).astype(self._field.dtype, copy=False)

    def set(self, row: int, value: Any) -> None:
        self._values[row * self._width : (row + 1) * self._width] = array("d", value.flat)


class SparseColumn(ScalarColumn):
    """A wide array for each row, of which only the nonzero entries are stored."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self._positions = array("i")
        self._starts, self._stops = array("q"), array("q")  # a start of -1 is an unknown value

    def append(self, value: Any) -> None:
        self._starts.append(-1)
        self._stops.append(-1)
        if value is not None:
            self.set(-1, value)

    def extend(self, values: Array | None, n: int) -> None:
        for value in [None] * n if values is None else values:
            self.append(value)

    def get(self, row: int) -> Any:
        if self._starts[row] < 0:
            return None
        entries = slice(self._starts[row], self._stops[row])
        value = np.zeros(self._field.shape, self._field.dtype)
        value.put(np.array(self._positions[entries]), np.array(self._values[entries]))
        return value

    def set(self, row: int, value: Any) -> None:
        if isnan(value.flat[0]):
            self._starts[row] = -1
            return
        positions = np.flatnonzero(value != 0)
        self._starts[row] = len(self._values)
        self._positions.extend(positions.tolist())
        self._values.extend(value.take(positions).tolist())
        self._stops[row] = len(self._values)

    def take(self, rows: Array) -> Array:
        values = np.full((len(rows), *self._field.shape), nan)
        for position, row in enumerate(rows.tolist()):
            if self._starts[row] >= 0:
                values[position] = self.get(row)
        return values

    def set_many(self, rows: Array, values: Array) -> None:
        for row, value in zip(rows.tolist(), values, strict=True):
            self.set(row, value)

    def values(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def truncate(self, rows: int) -> None:
        del self._starts[rows:], self._stops[rows:], self._positions[len(self._values) :]

    def buffers(self) -> dict[str, array[Any]]:
        where = {"positions": self._positions, "starts": self._starts, "stops": self._stops}
        return super().buffers() | where


class Padded:
    """A column with a default value. It stores nothing past the last row that has another value."""

    def __init__(self, typecode: str, default: float) -> None:
        self.buffer: array[Any] = array(typecode)
        self._default = default

    @property
    def used(self) -> bool:
        return bool(self.buffer)

    def _pad(self, length: int) -> None:
        self.buffer.extend(
            array(self.buffer.typecode, [self._default]) * (length - len(self.buffer))
        )

    def get(self, row: int) -> Any:
        return self.buffer[row] if row < len(self.buffer) else self._default

    def set(self, row: int, value: Any) -> None:
        if row < len(self.buffer):
            self.buffer[row] = value
        elif value != self._default:
            if row > len(self.buffer):
                self._pad(row)
            self.buffer.append(value)

    def take(self, rows: Array) -> Array:
        values = np.full(len(rows), self._default, self.buffer.typecode)
        kept = rows < len(self.buffer)
        values[kept] = np.asarray(self.buffer)[rows[kept]]
        return values

    def set_many(self, rows: Array, values: Any) -> None:
        self._pad(rows.max(initial=-1) + 1)
        np.asarray(self.buffer)[rows] = values

    def put(self, start: int, values: Array) -> None:
        """Append rows from `start`, which is at or past the end."""
        if not np.array_equal(values, np.full(len(values), self._default), equal_nan=True):
            self._pad(start)
            self.buffer.frombytes(values.astype(self.buffer.typecode).tobytes())

    def values(self, start: int, stop: int) -> Array:
        values = np.full(stop - start, self._default, self.buffer.typecode)
        kept = self.buffer[start:stop]
        values[: len(kept)] = kept
        return values


class EarlierColumn(ScalarColumn):
    """For each row, another column's values in the periods before. Writing to it does nothing."""

    def __init__(self, field: Field, source: ScalarColumn, counts: Padded) -> None:
        super().__init__(field)
        self._source, self._counts = source, counts

    def take(self, rows: Array) -> Array:
        counts = np.array(self._counts.buffer)
        return earlier_values(self._source.take, counts, rows, self._field.shape)

    def values(self, start: int, stop: int) -> Array:
        return self.take(np.arange(start, stop))

    def get(self, row: int) -> Any:
        (values,) = self.take(np.array([row]))
        return None if np.isnan(values).any() else values.astype(self._field.dtype)

    def append(self, value: Any) -> None:
        pass

    def extend(self, values: Array | None, n: int) -> None:
        pass

    def buffers(self) -> dict[str, array[Any]]:
        return {}


def column_for(field: Field) -> ScalarColumn:
    if not field.shape:
        return ScalarColumn(field)
    return SparseColumn(field) if prod(field.shape) >= _WIDE else ArrayColumn(field)


class History:
    """One row for each decision, and for each past row given to `learn`.

    NaN marks a value that is not known. A past row has no `time`, and a cancelled decision has a
    count of 0. `arrival` and `assumed` are described in `Rows`.
    """

    def __init__(self, fields: Mapping[str, Field], outcomes: Collection[str]) -> None:
        self.fields, self.outcomes = dict(fields), list(outcomes)
        self.columns = {name: column_for(field) for name, field in fields.items()}
        self.arm, self.time = array("i"), array("d")
        self.count, self.propensity = Padded("d", 1.0), Padded("d", nan)
        self.earlier = {name: own.earlier_of for name, own in fields.items() if own.earlier_of}
        for name, source in self.earlier.items():
            self.columns[name] = EarlierColumn(fields[name], self.columns[source], self.count)
        self.arrival = {name: Padded("i", 0) for name in outcomes}
        self.assumed = {name: Padded("b", 0) for name in fields}
        self.happened = Padded("d", nan)  # the outcome's time, if that was given or is needed
        self.past_time = Padded("d", nan)  # a past row's time in the history that it came from
        # The sets of candidates that were logged, and each row's position among them.
        self.offers: list[tuple[Label, ...]] = []
        self.offer = Padded("i", -1)
        self.follows = Padded("b", 0)  # 1 if the same call made this decision and the one before
        # How far the clocks that stamped the decision, and its report, were ahead of this host's
        # clock. These are not saved.
        self.clock_errors = Padded("d", 0.0), Padded("d", 0.0)
        self._offer_codes: dict[tuple[Label, ...], int] = {}
        self.has_expiries = False
        # In a copy made by `as_of`: the number of rounds kept, and the time at which they ended.
        self.stopped: tuple[int, float] | None = None
        self.labels: list[Label] = []
        self.ids = Ids()
        self._codes: dict[Label, int] = {}
        self._changed: array[int] | None = None

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def _optional(self) -> dict[str, Padded]:
        names = ("count", "propensity", "happened", "offer", "follows", "past_time")
        return {name: getattr(self, name) for name in names}

    def watch(self) -> "array[int]":
        """Return an array to which the position of each row that changes is appended from now on.

        Every call returns the same array.
        """
        if self._changed is None:
            self._changed = array("i")
        return self._changed

    def is_decision(self, row: int) -> bool:
        """Return whether a row is a decision, and neither a past row nor a cancelled decision."""
        return self.time[row] >= 0 and self.count.get(row) > 0

    def now(self) -> float:
        """Return the current time. In a copy made by `as_of`, it is frozen until a row is added."""
        return self.stopped[1] if self.stopped and self.stopped[0] == len(self) else unix_time()

    def stamps(self, rounds: Array, now: float) -> Array:
        """Return the rounds' times. A past row takes that of the next decision, or else `now`."""
        if not len(rounds):
            return np.empty(0)
        start, stop = rounds.min() - 1, rounds.max()
        times = np.array(self.time[start:stop])
        if len(times) < stop - start or np.isnan(times[-1]):
            later = np.array(self.time[stop:])
            times = np.append(times, np.full(stop - start - len(times), nan))
            now = np.append(later[np.isfinite(later)], now)[0]
        following = np.fmin.accumulate(np.append(times, now)[::-1])[:0:-1]
        return np.where(np.isnan(times), following, times)[rounds - 1 - start]

    def local_times(self, start: int) -> Array:
        """Return the times of decisions and outcomes from row `start` on, with shape (2, rows).

        The times are corrected to this host's clock.
        """
        stamps = np.array([self.time[start:], self.happened.values(start, len(self))])
        for row, errors in zip(stamps, self.clock_errors, strict=True):
            if errors.used:
                row -= errors.values(start, len(self))
        return stamps

    def code(self, label: Label) -> int:
        code = self._codes.get(label)
        if code is None:
            code = self._codes[label] = len(self.labels)
            self.labels.append(label)
        return code

    def label(self, row: int) -> Label:
        return self.labels[self.arm[row]]

    def open(self, token: str, label: Label, inputs: Row, time: float, propensity: float) -> None:
        """Record a decision."""
        tokens = self.ids.tokens
        if not tokens or tokens[-1] != token:
            self.ids.credit(token, len(self.arm))
        if propensity >= 0:
            self.propensity.set(len(self.arm), propensity)
        for name, column in self.columns.items():
            column.append(inputs.get(name))
        self.time.append(time)
        self.arm.append(self._codes[label] if label in self._codes else self.code(label))

    def log_offer(self, labels: tuple[Label, ...]) -> None:
        """Record the candidates of the newest decision."""
        codes = self._offer_codes
        if len(codes) < len(self.offers):
            codes |= {offer: code for code, offer in enumerate(self.offers)}
        if labels not in codes:
            self.offers.append(labels)
            codes[labels] = len(self.offers) - 1
        self.offer.set(len(self.arm) - 1, codes[labels])

    def amend(self, row: int, label: Label, inputs: Row) -> None:
        """Record that another arm was played, and drop the propensity of the arm first chosen."""
        self.fill(row, inputs)
        self.arm[row] = self.code(label)
        if self.propensity.get(row) >= 0:
            self.propensity.set(row, nan)

    def cancel(self, row: int) -> None:
        self.fill(row, {})
        self.count.set(row, 0.0)

    def truncate(self, rows: int) -> None:
        """Keep the first `rows` rows, and drop anything that an interrupt left half written."""
        del self.arm[rows:], self.time[rows:]
        for column in self.columns.values():
            column.truncate(rows)
        for padded in *self._optional.values(), *self.arrival.values(), *self.assumed.values():
            del padded.buffer[rows:]
        token, self.ids = self.ids.token, self.ids.before(rows)
        self.ids.token = token
        self._codes = {label: code for code, label in enumerate(self.labels)}

    def find(self, decision_id: Any) -> int:
        newest = self.ids.newest
        if decision_id is newest[0] and decision_id:
            return newest[1]
        row = self.ids.row_of(decision_id)
        if row is not None and row < len(self.arm) and self.time[row] >= 0:
            return row
        raise ValueError(
            f"{decision_id!r} is not a decision of this bandit, or the id of one. "
            "Use learn() for rows that select() did not choose."
        )

    def find_many(self, ids: list[Any]) -> Array:
        rows = self.ids.rows_of(ids)
        if rows is None or rows.max() >= len(self) or np.isnan(np.asarray(self.time)[rows]).any():
            return np.array(list(map(self.find, ids)))
        return rows

    def known(self, row: int) -> Row:
        """Return the inputs and outcomes recorded for a row."""
        known = {}
        for name, column in self.columns.items():
            value = column.get(row)
            if value is not None:
                known[name] = value
        return known

    def latest(self) -> dict[str, tuple[str, Array]]:
        """Map each lag column to the name of the input that it lags, and its next row's value."""
        end = np.array([len(self)])
        return {n: (source, self.columns[n].take(end)[0]) for n, source in self.earlier.items()}

    def assumptions(self, row: int) -> list[str]:
        """Return the names of the values in a row that an `Expiry` filled in."""
        return [name for name, flags in self.assumed.items() if flags.get(row)]

    def has_expired(self, rows: Array) -> Array:
        """Return a boolean mask of the rows in which an `Expiry` filled in any value."""
        flags = [own.take(rows) for own in self.assumed.values() if own.used]
        return np.any([np.zeros(len(rows)), *flags], 0)

    def fill(self, row: int, values: Row) -> None:
        """Set some of a row's values, in place of any that an expiry gave."""
        late = row + 1 < len(self.arm)
        if self._changed is not None:
            self._changed.append(row)
        for name, value in values.items():
            column = self.columns[name]
            assumed = self.has_expiries and self.assumed[name].get(row)
            if late and name in self.arrival and (assumed or column.get(row) is None):
                self.arrival[name].set(row, len(self.arm))
            column.set(row, value)
            if assumed:
                self.assumed[name].set(row, 0)

    def assume(self, rows: Array, name: str, value: Any) -> None:
        """Fill in the value that an `Expiry` assumes for rows that got no report."""
        self.has_expiries = True
        self.assumed[name].set_many(rows, 1)
        self.fill_many(rows, {name: np.broadcast_to(value, (len(rows), *np.shape(value)))})

    def retract(self, rows: Array, name: str) -> None:
        """Undo `assume`."""
        self.columns[name].set_many(rows, np.full((len(rows), *self.fields[name].shape), nan))
        self.assumed[name].set_many(rows, 0)
        if name in self.arrival:
            self.arrival[name].set_many(rows, 0)

    def buffers(self) -> dict[tuple[str, ...], array[Any]]:
        """Return the arrays that store the history, by name."""
        found: dict[tuple[str, ...], array[Any]] = {("arm",): self.arm, ("time",): self.time}
        found |= {(part,): padded.buffer for part, padded in self._optional.items()}
        for name, column in self.columns.items():
            found |= {(part, name): buffer for part, buffer in column.buffers().items()}
        for part, flags in {"arrival": self.arrival, "assumed": self.assumed}.items():
            found |= {(part, name): padded.buffer for name, padded in flags.items()}
        return found

    def extend(self, rows: Rows) -> None:
        start = len(self)
        for name, column in self.columns.items():
            column.extend(rows.columns.get(name), len(rows))
        self.count.put(start, rows.count)
        self.propensity.put(start, rows.propensity)
        for name in "happened", "offer", "follows", "past_time":
            values = getattr(rows, name)
            if values is not None:
                self._optional[name].put(start, values)
        for name, values in rows.arrival.items():
            self.arrival[name].put(start, values)
        for name, values in rows.assumed.items():
            self.assumed[name].put(start, values)
            self.has_expiries = True
        self.time.frombytes(rows.time.tobytes())
        codes = np.array([*map(self.code, rows.labels), NO_ARM], np.intc)
        self.arm.frombytes(codes[rows.arm].tobytes())

    def rows(self, start: int = 0, stop: int | None = None, names: Any = None) -> Rows:
        """Copy some rows, with the columns in `names` or with all of them."""
        stop = len(self) if stop is None else stop
        names = self.columns if names is None else names
        return Rows(
            list(self.labels),
            np.array(self.arm[start:stop], int),
            {name: self.columns[name].values(start, stop) for name in names},
            self.count.values(start, stop),
            np.array(self.time[start:stop]),
            self.propensity.values(start, stop),
            {name: a.values(start, stop) for name, a in self.arrival.items() if a.used},
            {name: a.values(start, stop) for name, a in self.assumed.items() if a.used},
            start,
            self.happened.values(start, stop) if self.happened.used else None,
            self.offer.values(start, stop) if self.offer.used else None,
            self.follows.values(start, stop) if self.follows.used else None,
            self.past_time.values(start, stop) if self.past_time.used else None,
        )

    def take(self, rows: Array, values: Columns) -> Rows:
        """Copy the rows at these positions, with `values` in place of the columns that it names."""
        return Rows(
            list(self.labels),
            np.asarray(self.arm)[rows].astype(int),
            {n: 1.0 * values[n] if n in values else c.take(rows) for n, c in self.columns.items()},
            self.count.take(rows),
            np.asarray(self.time)[rows],
            self.propensity.take(rows),
            places=rows,
        )

    def fill_many(self, rows: Array, values: Columns) -> None:
        """Write the values of some columns into existing rows that have no outcome yet."""
        if self._changed is not None:
            self._changed.frombytes(rows.astype(np.intc).tobytes())
        for name, column in values.items():
            if name in self.arrival:
                self.arrival[name].set_many(rows[rows + 1 < len(self)], len(self))
            self.columns[name].set_many(rows, column)

    def date(self, rows: Array, names: Collection[str], at: Moment) -> None:
        """Record the time or the round at which the outcomes `names` happened in some rows.

        A row stores one time in seconds for all its outcomes, and keeps the earliest given.
        """
        unit, when = at
        if unit == "seconds":
            self.happened.set_many(rows, np.fmin(self.happened.take(rows), when))
        if unit == "round":
            for name in self.arrival.keys() & names:
                self.arrival[name].set_many(rows, when)

    @property
    def width(self) -> int:
        """How many numbers one row holds."""
        return sum(prod(field.shape) for field in self.fields.values())

    def in_chunks(self, rows: Array) -> Iterator[Array]:
        """Split some rows into parts that are small enough to `take`."""
        step = max(1, _CHUNK // self.width)
        return (rows[first : first + step] for first in range(0, len(rows), step))

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[Rows]:
        stop = len(self) if stop is None else stop
        step = max(1, _CHUNK // self.width)
        return (self.rows(first, min(first + step, stop)) for first in range(start, stop, step))

    def frozen(self, start: int) -> Iterator[Rows]:
        """Return copies of the rows from `start` on, in chunks. Later changes do not show."""
        if (len(self) - start) * self.width <= _CHUNK:
            return iter(list(self.chunks(start)))
        return deepcopy(self).chunks(start)

    def as_of(self, rounds: int) -> "History":
        """Return the history as it stood just before round `rounds` + 1 began."""
        earlier = History(self.fields, self.outcomes)
        earlier.ids, earlier.offers = self.ids.before(rounds), list(self.offers)
        earlier.stopped = self.stopped
        if rounds < len(self):
            earlier.stopped = rounds, self.stamps(np.array([rounds + 1]), self.now()).item()
        for rows in self.chunks(0, rounds):
            for name, arrival in rows.arrival.items():
                rows.columns[name][arrival > rounds] = nan
            if rows.happened is not None:
                rows.happened[~np.any([rows.has(name) for name in self.outcomes], 0)] = nan
            assumed = {name: flags * rows.has(name) for name, flags in rows.assumed.items()}
            arrivals = {name: when * (when <= rounds) for name, when in rows.arrival.items()}
            earlier.extend(replace(rows, assumed=assumed, arrival=arrivals))
        return earlier

    def _resolved(self) -> tuple[Rows, Array]:
        rows = self.rows(names=self.outcomes)
        return rows, np.any([rows.has(name) for name in self.outcomes], 0)

    def pulls(self, labels: Collection[Label]) -> Array:
        """Count each arm's rows that have an outcome."""
        rows, resolved = self._resolved()
        positions = rows.positions({label: position for position, label in enumerate(labels)})
        totals = np.bincount(positions - NO_ARM, rows.count * resolved, len(labels) + 1)
        return totals[1:].astype(int)

    def tally(self) -> tuple[int, int]:
        """Count the rows that have an outcome, and the decisions that wait for one."""
        rows, resolved = self._resolved()
        return int(rows.count @ resolved), int((rows.decided & ~resolved).sum())
