"""A journal's database: pools, addresses, interrupts and forks. `.ci/postgresql` has servers."""

import contextlib
import gc
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psycopg
import pytest
import sqlalchemy

import bayesbandits as bb
from bayesbandits.storage import connection
from bayesbandits.storage.database import Database, Taken
from bayesbandits.storage.events import Entry

COINS = bb.RewardModel(bb.bernoulli_model(3), {"arm_index": [0, 1, 2]})
EVENT = Entry("outcome", 0.1 + 0.2, "it's 100% ? \\ é", b"\0'\\\xff")

everywhere = pytest.mark.parametrize("url", ["sqlite", "postgresql", "pgbouncer"], indirect=True)
on_servers = pytest.mark.parametrize("url", ["postgresql", "pgbouncer"], indirect=True)
pooled = pytest.mark.parametrize("url", ["pgbouncer"], indirect=True)


@pytest.fixture
def url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "journal.db")
    if not (server := os.environ.get(f"BAYESBANDITS_TEST_{request.param.upper()}")):
        pytest.skip(f"needs {request.param}: run .ci/postgresql make test")
    with client(server) as other:
        other.execute(f"CREATE DATABASE {(name := 'test_' + secrets.token_hex(6))}")
    return f"{server.rpartition('/')[0]}/{name}"


def client(url):
    """Another program's connection."""
    if "://" in url:
        return contextlib.closing(psycopg.connect(url, autocommit=True, prepare_threshold=None))
    return contextlib.closing(sqlite3.connect(url, timeout=0, isolation_level=None))


def committed(url, name="default"):
    """Count an experiment's events under the write lock, which fails if someone has kept it."""
    with client(url) as other:
        lock = "BEGIN; SET LOCAL lock_timeout = '5s'; LOCK bayesbandits_events IN EXCLUSIVE MODE"
        other.execute(lock if "://" in url else "BEGIN IMMEDIATE")
        query = f"SELECT count(*) FROM bayesbandits_events WHERE experiment = '{name}'"
        ((found,),) = other.execute(query).fetchall()
        other.execute("COMMIT")
    return found


def run_script(source, *arguments):
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, capture_output=True, text=True, cwd=root, timeout=120)
    assert result.returncode == 0, result.stderr


@everywhere
def test_events_come_back_exactly(url):
    database = Database(bb.Journal(url, name="it's 100%?"))
    database.append([EVENT], 0)
    with database.exclusive():
        database.append([EVENT] * 120, 1)
    with pytest.raises(Taken):
        database.append([EVENT], 2)
    database.checkpoint(2, EVENT.data)
    assert list(database.events_after(0)) == list(enumerate([EVENT] * 121, 1))
    assert (database.checkpointed(), database.latest_full_copy()) == (2, (2, EVENT.data))


# Pools


@pooled
def test_six_workers_share_a_pool_of_two_and_leave_it_as_it_was(url):
    def work(seed):
        bandit = bb.Bandit(COINS, journal=bb.Journal(url, fsync=False), seed=seed)
        for _ in range(10):
            for decision in bandit.select(), *bandit.select_many(2):
                bandit.update(decision, 1)
        return bandit

    with ThreadPoolExecutor(6) as pool:
        workers = list(pool.map(work, range(6)))
    for worker in workers:
        assert worker.history()["id"].nunique() == worker.summary()["pulls"].sum() == 180
    left_behind = """
        SELECT current_setting('lock_timeout'), current_setting('synchronous_commit'),
            (SELECT count(*) FROM pg_settings WHERE source = 'session'
                AND name NOT IN ('application_name', 'client_encoding')),
            (SELECT count(*) FROM pg_prepared_statements),
            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
    """
    # Two open transactions hold the whole pool.
    with client(url) as one, client(url) as two, one.transaction(), two.transaction():
        for other in one, two:
            assert other.execute(left_behind).fetchone() == ("0", "on", 0, 0, 0)


@on_servers
@pytest.mark.parametrize(("fsync", "setting"), [(True, "on"), (False, "off")])
def test_fsync_holds_at_each_commit(url, fsync, setting):
    bandit = bb.Bandit(COINS, journal=bb.Journal(url, fsync=fsync))
    with client(url) as other:
        other.execute("""
            CREATE TABLE seen (setting text);
            CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON bayesbandits_events
                INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION look()
        """)
        bandit.update(bandit.select(), 1)
        bandit.select_many(2)
        assert other.execute("SELECT setting FROM seen").fetchall() == [(setting,)] * 4


@on_servers
@pytest.mark.parametrize(("mode", "size"), [("EXCLUSIVE", 1), ("EXCLUSIVE", 2), ("ACCESS", 1)])
def test_a_worker_gives_up_on_a_lock(url, mode, size, monkeypatch):
    monkeypatch.setattr(connection, "_PATIENCE", 0.05)
    bandit = bb.Bandit(COINS, journal=url)
    with client(url) as other, other.transaction():
        other.execute("SET LOCAL idle_in_transaction_session_timeout = '20s'")  # never hang
        mode = "ACCESS EXCLUSIVE" if mode == "ACCESS" else mode  # which blocks reads too
        other.execute(f"LOCK bayesbandits_events IN {mode} MODE")
        with pytest.raises(bb.JournalError, match="lock timeout"):
            bandit.select_many(size)
    bandit.select()
    assert len(bandit.history()) == 1


# Addresses


@pytest.fixture
def attempts(monkeypatch, tmp_path):
    """Refuse each connection before the network, quoting what a driver might, and list them."""
    made = []

    def connect(**options):
        psycopg.conninfo.make_conninfo(**options)
        made.append(options)
        quoted = {key: value for key, value in options.items() if "password" not in key}
        raise psycopg.OperationalError(f"cannot reach {quoted}")

    monkeypatch.setattr(psycopg, "connect", connect)
    monkeypatch.chdir(tmp_path)
    return made


def shown(error):
    """All that a log could print of an error, even of causes that a traceback would hide."""
    return f"{error} {error!r} {shown(error.__cause__)} {shown(error.__context__)}" if error else ""


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:{}@localhost/ads",
        "postgresql://me:{}@localhost:5432/ads?sslmode=require",
        "postgresql://me@corp:{}@localhost/ads",
        "postgresql:///me:{}@localhost/ads",
        "postgresql://localhost/ads?password={}",
        "postgresql://localhost?password={}",
        "postgresql://me@localhost:5432/ads?password={}&sslmode=require",
        "postgresql://localhost:5432/ads?user=me@corp&sslpassword={}",
        "postgresql://localhost/ads password={}",
        "postgresql://localhost/ads?user=me;password={}",
        "postgresql:/me:{}@localhost/ads",
        "postgresql//me:{}@localhost/ads",
        " postgresql://me:{}@localhost/ads",
        "me:{}@localhost/ads",
        "mysql://me:{}@localhost/ads",
        "sqlite://me:{}@localhost/ads",
        "sqlite:///postgresql://me:{}@localhost/ads",
        "jdbc:postgresql://localhost/ads?user=me&password={}",
        "host=localhost password='{}'",
        "Server=localhost;Pwd={}",
    ],
)
def test_no_part_of_a_password_is_shown(address, attempts, tmp_path):
    marks = ["", *"@/:%?#&= '\udcff", "%40", "://", "@xyzzy/", "@xyzzy:", "@xyzzy?", "&xyzzy="]
    for mark in marks:
        text = address.format(f"xyzzy{mark}plugh")
        for journal in text, Path(text), Path(text).absolute(), os.fsencode(text):
            if isinstance(journal, Path) and journal.is_absolute() and "postgresql:" not in text:
                continue
            with pytest.raises((ValueError, bb.JournalError)) as caught:
                Database(bb.Journal(journal)).checkpointed()
            assert "xyzzy" not in shown(caught.value), journal
            assert "plugh" not in shown(caught.value), journal
        assert "xyzzy" not in repr(bb.Journal(text))
    assert list(tmp_path.iterdir()) == []


def test_the_real_driver_shows_no_password():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"postgresql://me:xyzzy%40@127.0.0.1:{deaf.getsockname()[1]}/ads?password=xyzzy"
        with pytest.raises(bb.JournalError, match="refused") as caught:
            bb.Bandit(COINS, journal=address)
    assert "xyzzy" not in shown(caught.value)


@pytest.mark.parametrize(
    ("address", "user", "password"),
    [
        ("postgres://me:a%40b%25@localhost/ads", "me", "a@b%"),
        ("postgres+psycopg://me:a/b:c?d@localhost/ads", "me", "a/b:c?d"),
        ("postgresql+psycopg://me@corp:a@localhost/ads", "me@corp", "a"),
        ("postgresql://localhost/ads?user=me&password=a@b", "me", "a@b"),
    ],
)
def test_addresses_that_reach_the_driver(address, user, password, attempts):
    with pytest.raises(bb.JournalError, match="cannot reach"):
        bb.Bandit(COINS, journal=address)
    assert attempts == [{"host": "localhost", "dbname": "ads", "user": user, "password": password}]


@pytest.mark.parametrize(
    "address",
    [
        "dbname=ads",
        "host = localhost dbname = ads",
        "application_name=ads connect_timeout=3",
        "Data Source=ads.db",
        "postgresql:ads",
        "postgresql:/ads",
        "jdbc:sqlite:ads.db",
        "sqlite:ads.db",
        "sqlite://ads.db",
        "file:ads.db?mode=rwc",
        "localhost:5432/ads",
        "DATABASE_URL=postgresql://localhost/ads",
        "postgresql+asyncpg://localhost/ads",
    ],
)
def test_a_connection_string_is_no_file_name(address, attempts, tmp_path):
    with pytest.raises(ValueError, match="postgresql://"):
        bb.Bandit(COINS, journal=address)
    assert attempts == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "name", ["alpha=0.1.db", "2025-01-01T12:30:00.db", "me@corp.db", "postgresql.db", "./user=5.db"]
)
def test_odd_file_names_are_still_files(name, attempts, tmp_path):
    bb.Bandit(COINS, journal=name).select()
    assert committed(str(tmp_path / name)) == 2


def test_a_url_object_is_refused_unseen():
    with pytest.raises(ValueError, match="not URL") as caught:
        bb.Journal(sqlalchemy.make_url("postgresql://localhost/ads?password=xyzzy"))
    assert "xyzzy" not in shown(caught.value)


# Interrupts


def interrupt(call, line, packages):
    """Raise KeyboardInterrupt at the n-th line of some packages. Return it, to keep it alive."""
    folders, lines = tuple(p.__file__.removesuffix("__init__.py") for p in packages), count(1)

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(folders) or frame.f_code.co_name == "__del__":
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    gc.disable()  # or lines of unrelated finalizers would be counted
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(before)
        gc.enable()
    assert next(lines) <= line, "the interrupt was swallowed"
    return None


def write_one(database, last):
    list(database.events_after(last))
    database.append([EVENT], last)


def write_two(database, last):
    with database.exclusive(), database.exclusive():
        list(database.events_after(last))
        database.append([EVENT] * 2, last)


def change_mind(database, last):
    with contextlib.suppress(LookupError), database.exclusive():
        database.append([EVENT] * 2, last)
        raise LookupError


def collide(database, last):
    with contextlib.suppress(Taken):
        database.append([EVENT], 0)
    with contextlib.suppress(bb.JournalError), database.exclusive():
        database.append([EVENT], 0)


def reconnect(database, last):
    database.disconnect()
    database.append([EVENT], last)


def assert_usable(database, url, last, sizes):
    """The call was done or not done, nothing is held, and the very next write commits."""
    assert not database._in_transaction
    found = committed(url)
    assert found - last in sizes
    database.append([EVENT], found)
    assert committed(url) == found + 1
    return found + 1


@pytest.mark.parametrize(
    "url",
    ["sqlite", *(pytest.param(s, marks=pytest.mark.slow) for s in ("postgresql", "pgbouncer"))],
    indirect=True,
)
@pytest.mark.parametrize(
    ("call", "size"),
    [(write_one, 1), (write_two, 2), (change_mind, 0), (collide, 0), (reconnect, 1)],
)
def test_an_interrupt_at_any_line_leaves_the_database_usable(url, call, size):
    database, last = Database(bb.Journal(url, fsync=False)), 1
    database.append([EVENT], 0)
    for line in count(1):
        kept = interrupt(lambda last=last: call(database, last), line, [bb, sqlalchemy, contextlib])
        last = assert_usable(database, url, last, {0, size} if kept else {size})
        if not kept:
            break
    assert line > 20


@pytest.mark.sweep("sqlite")
@everywhere
def test_an_interrupt_while_creating_the_tables(url):
    database = Database(bb.Journal(url, fsync=False))
    database.checkpointed()
    for packages, step in ([bb], 1), ([sqlalchemy], 53):
        for line in count(1, step):
            with client(url) as other:
                for table in "events", "checkpoints":
                    other.execute(f"DROP TABLE bayesbandits_{table}")
            database.disconnect()
            kept = interrupt(database.checkpointed, line, packages)
            with client(url) as other:
                advisory = "SET LOCAL lock_timeout = '5s'; SELECT pg_advisory_xact_lock(%d)"
                other.execute(advisory % 0x6261796573 if "://" in url else "BEGIN IMMEDIATE")
            assert database.checkpointed() == 0
            assert_usable(database, url, 0, {0})
            if not kept:
                break
        assert line > 20


@everywhere
def test_disconnecting_ends_a_block_that_was_never_left(url):
    database = Database(bb.Journal(url))
    (abandoned := database.exclusive()).__enter__()
    database.append([EVENT], 0)
    database.disconnect()
    last = assert_usable(database, url, 0, {0})
    with database.exclusive():
        del abandoned
        database.append([EVENT], last)
    assert committed(url) == 2


@everywhere
def test_nothing_is_written_after_a_failure_inside_a_transaction(url):
    database = Database(bb.Journal(url))
    with pytest.raises(bb.JournalError, match="rolled back"), database.exclusive():  # noqa: PT012
        database.append([EVENT], 0)
        with contextlib.suppress(bb.JournalError):
            database.append([EVENT], 0)
        database.append([EVENT], 1)
    assert_usable(database, url, 0, {0})


# Forks and threads

PREAMBLE = """
    import gc, os, sys, threading, time
    from bayesbandits import Journal
    from bayesbandits.storage.database import Database
    from bayesbandits.storage.events import Entry

    database, event = Database(Journal(sys.argv[1], fsync=False)), Entry("x", 0, "", bytes(10**5))
"""


@everywhere
@pytest.mark.slow
def test_a_fork_inside_a_transaction_rolls_it_back_and_the_child_harms_no_later_one(url):
    script = """
    from bayesbandits import JournalError

    for collect in True, False:
        (block := database.exclusive()).__enter__()
        database.append([event] * 3, database.position)
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reader, 1)
            if collect:
                database.cycle = database
                del database, block
                gc.collect()
            sys.exit()
        try:
            block.__exit__(None, None, None)
        except JournalError:
            pass
        with database.exclusive():
            database.append([event] * 50, database.position)  # more than SQLite keeps in memory
            os.write(writer, b"!")
            assert os.waitpid(child, 0)[1] == 0
            database.append([event], database.position + 50)
        database.position += 51
    """
    run_script(PREAMBLE + script, url)
    assert [len(e.data) for _, e in Database(bb.Journal(url)).events_after(0)] == [10**5] * 102


@pytest.mark.slow
def test_exiting_while_a_daemon_thread_is_in_a_statement(tmp_path):
    script = """
    sys.modules["bayesbandits.storage.connection"]._PATIENCE = 1000
    database.checkpointed()
    threading.Thread(target=database.append, args=([event], 1), daemon=True).start()
    time.sleep(0.2)
    """
    Database(bb.Journal(url := str(tmp_path / "journal.db"))).append([EVENT], 0)
    with client(url) as other:
        other.execute("BEGIN IMMEDIATE")  # which the thread waits for
        run_script(PREAMBLE + script, url)
    assert committed(url) == 1


def test_another_thread_may_collect_a_database(tmp_path):
    held = [Database(bb.Journal(tmp_path / "journal.db"))]
    held[0].append([EVENT], 0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(held.clear).result()
    # SQLite removes its log when the last connection closes.
    assert [file.name for file in tmp_path.iterdir()] == ["journal.db"]
    assert committed(str(tmp_path / "journal.db")) == 1
