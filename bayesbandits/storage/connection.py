"""A connection to SQLite or PostgreSQL. Each statement commits at once, except after a BEGIN.

It wraps the driver's own connection. SQLAlchemy's connections do not survive a KeyboardInterrupt,
and they talk to the server when a forked child garbage-collects them.
"""

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from threading import Lock
from time import monotonic, sleep
from typing import Any

from sqlalchemy import URL

from bayesbandits.threads import close_before_forks

_PATIENCE = 60  # seconds to wait for another writer

_LOCK_TO_CREATE = f"SELECT pg_advisory_xact_lock({0x6261796573})"

type Values = tuple[Any, ...]

# A fork made in C can skip Python's fork handlers, so a child may inherit an open connection.
# Closing that would disconnect the parent too, so the child keeps it alive in this list.
_inherited: list[Any] = []


class Connection(ABC):
    driver: Any  # the DB-API module

    def __init__(self, url: URL, fsync: bool) -> None:
        self._url, self._fsync = url, fsync
        self._raw: Any = None
        self._pid = os.getpid()
        self._busy = Lock()
        self.is_ready = False
        close_before_forks(self)

    def open(self) -> None:
        """Open a new connection. The caller sets `is_ready` once it has checked the tables."""
        self.close()
        self._pid, self._busy = os.getpid(), Lock()
        self._open()

    def run(self, statement: str, values: Values = ()) -> Sequence[Values]:
        """Run a statement with a `?` for each value, and return its rows."""
        with self._busy:
            return self._run(statement, values)

    def close(self) -> None:
        """Roll back and disconnect. If this is interrupted, it can be called again."""
        self.is_ready = False
        if self._raw is None:
            return
        if self._pid == os.getpid():
            self._raw.close()
        else:
            _inherited.append(self._raw)
        self._raw = None

    def close_unless_busy(self) -> None:
        """Close the connection, unless a statement is running.

        At exit a daemon thread may be in a statement, and SQLite crashes if it is closed then.
        """
        busy = self._busy
        if busy.acquire(blocking=False) or self._pid != os.getpid():
            self.close()
            busy.release()

    @abstractmethod
    def has_table(self, table: str) -> bool: ...

    @abstractmethod
    def begin(self, table: str | None) -> None:
        """Begin a transaction that locks `table` against other writers.

        With None, the transaction takes the lock under which the tables are created.
        """

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _run(self, statement: str, values: Values) -> Sequence[Values]: ...


class SQLite(Connection):
    driver = sqlite3

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)))

    def begin(self, table: str | None) -> None:
        self.run("BEGIN IMMEDIATE")

    def _open(self) -> None:
        self._raw = sqlite3.connect(
            self._url.database or "",
            timeout=_PATIENCE,
            isolation_level=None,
            check_same_thread=False,
        )
        deadline = monotonic() + _PATIENCE
        while True:  # SQLite ignores its timeout for this PRAGMA, so retry by hand
            try:
                self.run("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or monotonic() > deadline:
                    raise
                sleep(0.01)
        self.run(f"PRAGMA synchronous = {'FULL' if self._fsync else 'NORMAL'}")

    def _run(self, statement: str, values: Values) -> Sequence[Values]:
        # A cursor kept in a variable would live on in a traceback, and hold its locks after
        # `close`.
        return self._raw.execute(statement, values).fetchall()


class PostgreSQL(Connection):
    """A connection to PostgreSQL.

    It keeps no state in the session, as a pool such as PgBouncer lends that to other clients.
    """

    def __init__(self, url: URL, fsync: bool) -> None:
        super().__init__(url, fsync)
        name = url.get_driver_name()
        try:
            self.driver = import_module(name)
        except ImportError as error:
            package = '"bayesbandits[postgresql]"' if name == "psycopg" else name
            raise ImportError(f"a journal on PostgreSQL needs: pip install {package}") from error
        self._options = url.get_dialect()().create_connect_args(url)[1]
        self._is_psycopg3 = name == "psycopg"
        self._joins_statements = name != "pg8000"
        # Statements sent in one message form one transaction. So these settings can go in front of
        # each statement, and cost no extra round trip.
        self._settings = (
            f"SET LOCAL lock_timeout = '{_PATIENCE}s'; "
            f"SET LOCAL synchronous_commit = {'on' if fsync else 'off'}; "
        )

    def has_table(self, table: str) -> bool:
        return self.run("SELECT to_regclass(?) IS NOT NULL", (table,))[0][0]

    def begin(self, table: str | None) -> None:
        lock = f"LOCK TABLE {table} IN EXCLUSIVE MODE" if table else _LOCK_TO_CREATE
        self.run(f"BEGIN; {self._settings}{lock}")

    def _open(self) -> None:
        # These errors quote what could not be read, which may be the rest of a password.
        with suppress(self.driver.ProgrammingError, UnicodeError):
            self._raw = self.driver.connect(**self._options)
        if self._raw is None:
            raise self.driver.ProgrammingError(
                "the driver cannot read the URL. Check its options, and percent-encode a password."
            )
        self._raw.autocommit = True
        if self._is_psycopg3:
            # As in psycopg2, this prepares nothing and can send several statements with values.
            self._raw.cursor_factory = self.driver.ClientCursor
        self._cursor = self._raw.cursor()

    def _run(self, statement: str, values: Values) -> Sequence[Values]:
        cursor = self._cursor
        settings = self._settings if self._joins_statements else ""
        cursor.execute(settings + statement.replace("?", "%s"), values)
        while self._is_psycopg3 and cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else ()
