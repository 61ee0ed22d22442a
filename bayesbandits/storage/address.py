"""Reads a journal's address. No message quotes the address, as it may hold a password."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from bayesbandits.errors import is_storable

_FORM = "the journal's URL is not of the form postgresql://user:password@host/db or sqlite:///file"
_ENCODE = "Percent-encode the password and any other @, as urllib.parse.quote(text, safe='') does."
# The drivers for each database, with the default first.
_DRIVERS = {"sqlite": ("pysqlite",), "postgresql": ("psycopg", "psycopg2", "pg8000")}

_CONNECTION_STRING = re.compile(
    r"""
    (^|/)[\s"']*(postgres(ql)?|pgsql|sqlite3?|jdbc|odbc|file)(\+\w+)?:  # a scheme, but no URL
    | ^[\s"']*postgres(ql)?(\+\w+)?/(/|.*:.*@)
    | ^[^/\\]{2,}:/
    | ^(//)?(?![a-z]:[/\\])[^/\\]*:.*@                                  # user:password@host
    | ^[\w.@-]+:\d{4,5}(/|$)                                            # host:port/db
    | ^[\s"']*(host(addr)?|port|dbname|user|service|server|database|data\ source|dsn)\s*=
    | ^\s*\w+\s*=[^/]*[\s;]\w+\s*=                                      # any two keywords
    | \b(password|pwd)\s*=
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PASSWORD_OPTION = re.compile(r"(password|pwd)\s*=", re.IGNORECASE)


def read_address(given: str | os.PathLike[str]) -> URL:
    """Return a URL that names its driver, and that has a password only where one belongs."""
    text = os.fsdecode(given)
    url = _parse(text) if "://" in text else URL.create("sqlite", database=text)
    backend, _, driver = url.drivername.lower().partition("+")
    backend = "postgresql" if backend == "postgres" else backend
    if backend not in _DRIVERS:
        raise ValueError(f"a journal needs SQLite or PostgreSQL, not {backend!r}")
    if driver and driver not in _DRIVERS[backend]:
        raise ValueError(f"a journal cannot use the driver {driver!r}. Write {backend}:// alone.")
    url = url.set(drivername=f"{backend}+{driver or _DRIVERS[backend][0]}")
    if backend == "sqlite":
        return url.set(database=_file_name(url))
    if _misplaces_a_password(url, text):
        raise ValueError(f"{_FORM}. {_ENCODE}")
    if not is_storable(unquote(text)):  # the driver would cut it short at a NUL
        raise ValueError("the journal's URL holds a NUL, or half of a character. Remove it.")
    return url


def _parse(text: str) -> URL:
    with suppress(ArgumentError, ValueError):  # these errors quote the URL, so never chain them
        return make_url(text)
    raise ValueError(f"{_FORM}. {_ENCODE}")


def _file_name(url: URL) -> str:
    name = url.database or ""
    if url.host or url.username or url.password or _CONNECTION_STRING.search(name):
        raise ValueError(
            f"{_FORM}. It looks like a mistyped URL, so it is not taken for a file's name. Correct "
            "the URL, or give the file another name."
        )
    if name in ("", ":memory:"):
        raise ValueError("a journal in memory would keep nothing. Give it a file.")
    # The process may change its folder before it connects again.
    return str(Path(name).expanduser().absolute())


def _misplaces_a_password(url: URL, text: str) -> bool:
    """Tell whether part of a password may have been parsed as the host, database or an option.

    The driver's errors quote those parts of a URL, and so would reveal the password.
    """
    rest = text.partition("://")[2]
    if url.password is not None and rest.partition(":")[2].count("@") > 1:
        return True  # the parser ends a password at its first @
    if url.password is None and re.match("[^?]*:.*@", rest):
        return True  # an earlier / kept the parser from finding the password
    options = [value for values in url.normalized_query.values() for value in values]
    parts = url.username, url.password, url.host, url.database, *options
    return any(_PASSWORD_OPTION.search(part or "") for part in parts)
