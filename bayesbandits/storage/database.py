"""A journal's tables. There is one connection, so only one thread may call at a time.

A writer numbers each event as one more than the last event that it has read, and the primary key
refuses a number that is taken. So no event can commit before an earlier one, and a reader that asks
for all the events after its last one misses none.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any
from weakref import finalize, proxy

import sqlalchemy as sql
from sqlalchemy.schema import CreateTable

from bayesbandits.errors import JournalError
from bayesbandits.storage.address import read_address
from bayesbandits.storage.connection import Connection, PostgreSQL, SQLite, Values
from bayesbandits.storage.events import Entry
from bayesbandits.storage.settings import Journal

_PAGE, _BATCH = 20_000, 50  # events in one read, and in one write

_TABLES = sql.MetaData()
EVENTS = sql.Table(
    "bayesbandits_events",
    _TABLES,
    sql.Column("experiment", sql.Text, primary_key=True),
    sql.Column("position", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("kind", sql.Text, nullable=False),
    sql.Column("time", sql.Double, nullable=False),
    sql.Column("body", sql.Text, nullable=False),
    sql.Column("data", sql.LargeBinary),
)
CHECKPOINTS = sql.Table(
    "bayesbandits_checkpoints",
    _TABLES,
    sql.Column("experiment", sql.Text, primary_key=True),
    sql.Column("position", sql.BigInteger, nullable=False),
    sql.Column("data", sql.LargeBinary, nullable=False),
)
_LATER = f"FROM {EVENTS} WHERE experiment = ? AND position > ?"
_READ = f"SELECT position, kind, time, body, data {_LATER} ORDER BY position LIMIT {_PAGE}"
_LAST_MODEL = f"{_LATER} AND kind = 'model' ORDER BY position DESC LIMIT 1"
_INSERT = f"INSERT INTO {EVENTS} ({', '.join(EVENTS.c.keys())}) VALUES "
_CHECKPOINT = f"FROM {CHECKPOINTS} WHERE experiment = ?"


class Taken(Exception):
    """Another worker has already written an event at this position."""


class _Block:
    """Runs a generator around a `with` block, and closes the generator however the block ends.

    `contextlib.contextmanager` is not enough. An interrupt can land in its `__enter__` or
    `__exit__`, and the traceback then keeps the generator suspended. Here only the `with` statement
    refers to the generator, and no frame does.
    """

    __slots__ = "__enter__", "__exit__"

    def __init__(self, steps: Generator[None]) -> None:
        self.__enter__: Callable[[], None] = steps.__next__
        self.__exit__: Callable[..., None] = partial(self._leave, proxy(steps))
        vars(self.__exit__)["keeps"] = steps

    @staticmethod
    def _leave(steps: Generator[None], raised: type[BaseException] | None, *_: Any) -> None:
        if raised:
            steps.close()
        else:
            next(steps, None)


class Database:
    """Reads and writes one experiment's events and checkpoints.

    Call `disconnect` before a fork, as two processes must never share a connection.
    """

    def __init__(self, journal: Journal) -> None:
        self._url = read_address(journal.url)
        self._name, self._fsync = journal.name, journal.fsync
        self._is_sqlite = self._url.get_backend_name() == "sqlite"
        shown = self._url.database if self._is_sqlite else self._url.set(query={})  # no password
        self.what = f"the journal {str(shown)!r}"
        self.position = 0  # the last event that the owner has applied
        self._start()

    def _start(self) -> None:
        kind = SQLite if self._is_sqlite else PostgreSQL
        self._connection: Connection = kind(self._url, self._fsync)
        self._transaction: object | None = None  # stands for the `exclusive` block that is open
        finalize(self, self._connection.close_unless_busy)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    @property
    def _in_transaction(self) -> bool:
        return self._transaction is not None

    def disconnect(self) -> None:
        """Roll back any transaction and close the connection. The next call connects again."""
        self._connection.close()
        self._transaction = None

    def _connect(self) -> None:
        connection = self._connection
        connection.open()
        if not connection.has_table(EVENTS.name):
            connection.begin(None)  # workers that start together would all create the tables
            dialect = self._url.get_dialect()()
            for table in EVENTS, CHECKPOINTS:
                connection.run(str(CreateTable(table, if_not_exists=True).compile(dialect=dialect)))
            connection.run("COMMIT")
        known = self._name, self.position - 1
        if self.position and not connection.run(f"SELECT 1 {_LATER} LIMIT 1", known):
            raise JournalError(f"{self.what} has lost events that it once had. Open it again.")
        connection.is_ready = True

    def _call[T](self, method: Callable[..., T], *arguments: Any) -> T:
        """Call a method that uses the connection.

        After a failure or an interrupt the connection's state is unknown, so it is closed.
        """
        connection = self._connection
        try:
            if not connection.is_ready:
                if self._in_transaction:
                    raise JournalError(f"{self.what} failed: its transaction was rolled back")
                self._connect()
            return method(*arguments)
        except connection.driver.Error as error:
            if isinstance(error, connection.driver.IntegrityError) and not self._in_transaction:
                raise Taken from None
            connection.close()
            raise JournalError(f"{self.what} failed: {error}") from error
        except BaseException:
            connection.close()
            raise

    def _run(self, statement: str, values: Values = ()) -> Sequence[Any]:
        return self._call(self._connection.run, statement, values)

    def exclusive(self) -> _Block:
        """Return a context manager for a transaction during which no other worker can write."""
        return _Block(self._transact())

    def _transact(self) -> Generator[None]:
        if self._in_transaction:
            yield
            return
        own = object()
        try:
            try:
                self._call(self._begin, own)
                yield
                if self._transaction is not own:
                    raise JournalError(f"{self.what} failed: its transaction was rolled back")
                self._run("COMMIT")
                self._transaction = None
            finally:
                self._roll_back(own)
        finally:
            self._roll_back(own)  # in case an interrupt cut the first rollback short

    def _begin(self, transaction: object) -> None:
        self._transaction = transaction
        self._connection.begin(EVENTS.name)

    def _roll_back(self, transaction: object) -> None:
        if self._transaction is transaction:
            self.disconnect()

    def _page(self, last: int) -> Sequence[Any]:
        connected = self._connection.is_ready and not self._in_transaction
        try:
            return self._run(_READ, (self._name, last))
        except JournalError:
            if not connected:
                raise
        return self._page(last)  # a server drops connections that sit idle

    def events_after(self, last: int) -> Iterator[tuple[int, Entry]]:
        while True:
            page = self._page(last)
            for position, *parts in page:
                last += 1
                if position != last:
                    raise ValueError(
                        f"{self.what} is damaged: event {last} has been deleted. Restore the "
                        "database from a backup."
                    )
                yield position, Entry(*parts)
            if len(page) < _PAGE:
                break

    def append(self, events: Sequence[Entry], last: int) -> None:
        """Write the events after position `last`, or raise `Taken` if another worker has.

        To write several events atomically, call this inside `exclusive`.
        """
        # psycopg's executemany would turn an interrupt into an error of its own.
        for batch in batched(enumerate(events, last + 1), _BATCH):
            values = [value for at, event in batch for value in (self._name, at, *event)]
            self._run(_INSERT + ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(batch)), tuple(values))

    def latest_full_copy(self) -> tuple[int, bytes] | None:
        """Return the position and data of the last checkpoint or change of model, or None.

        Both hold a copy of the whole experiment.
        """
        found = self._run(f"SELECT position, data {_CHECKPOINT}", (self._name,))
        after = found[0][0] if found else 0
        found = self._run(f"SELECT position, data {_LAST_MODEL}", (self._name, after)) or found
        return found[0] if found else None

    def latest_model(self, after: int) -> tuple[int, str] | None:
        """Return the position and body of the last change of model after position `after`."""
        found = self._run(f"SELECT position, body {_LAST_MODEL}", (self._name, after))
        return found[0] if found else None

    def checkpointed(self) -> int:
        found = self._run(f"SELECT position {_CHECKPOINT}", (self._name,))
        return found[0][0] if found else 0

    def checkpoint(self, position: int, data: bytes) -> None:
        with self.exclusive():
            self._run(f"DELETE {_CHECKPOINT}", (self._name,))
            insert = f"INSERT INTO {CHECKPOINTS} (experiment, position, data) VALUES (?, ?, ?)"
            self._run(insert, (self._name, position, data))
