"""Workers that share a journal, on SQLite and, where `.ci/postgresql` provides one, PostgreSQL."""

import copy
import json
import multiprocessing
import os
import resource
import secrets
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import sqlalchemy as sql

import bayesbandits as bb
from bayesbandits.choice.agent import Agent
from bayesbandits.loop.view import Inspection
from bayesbandits.storage import journal as journal_log
from bayesbandits.storage.address import read_address
from bayesbandits.storage.database import EVENTS, Database
from bayesbandits.storage.events import entry, unpacked
from tests.setups import pooled_ads
from tests.support import index

COINS = bb.RewardModel(bb.bernoulli_model(3), {"arm_index": [0, 1, 2]})


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/journal.db"
    if not (server := os.environ.get("BAYESBANDITS_TEST_POSTGRESQL")):
        pytest.skip("needs PostgreSQL: run .ci/postgresql make test")
    execute(server, f"CREATE DATABASE {(name := 'test_' + secrets.token_hex(6))}")
    return f"{server.rpartition('/')[0]}/{name}"


def engine(url, **options):
    return sql.create_engine(read_address(url), poolclass=sql.NullPool, **options)


def execute(url, statement):
    with engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
        result = connection.execute(sql.text(statement))
        return result.all() if result.returns_rows else None


def posterior_of(bandit):
    """The counts of the settled rows."""
    with Inspection(bandit._loop) as view:
        (cells,) = view.agent.engines["posterior"]._cells
    return cells.a.tolist(), cells.b.tolist()


def assert_agree(*bandits):
    for other in bandits[1:]:
        pd.testing.assert_frame_equal(other.history(), bandits[0].history())
        assert posterior_of(other) == posterior_of(bandits[0])
        assert list(other.probabilities().index) == list(bandits[0].probabilities().index)


@pytest.mark.sweep("*-3")
@pytest.mark.parametrize("checkpoint_every", [3, 1000])
def test_workers_share_everything(url, checkpoint_every, monkeypatch):
    monkeypatch.setattr(journal_log, "_CHECKPOINT_EVENTS", checkpoint_every)
    labels = ["007", "'); DROP TABLE bayesbandits_events; --"]
    model, expiry = bb.bernoulli_model(labels), bb.Expiry(outcome=0, rounds=6)
    one, two = (bb.Bandit(model, journal=url, expiry=expiry, seed=seed) for seed in (1, 2))
    first, second, third = (worker.select(available=["007"]) for worker in (one, two, one))
    two.update(first.id, 1)
    one.update(first.id, 1)
    with pytest.raises(ValueError, match="already 1"):
        one.update(first.id, 0)
    one.update(second.id, 1)
    two.correct(second.id, 0)
    one.add_arms(["$new"])
    two.learn({"arm": ["$new"] * 6, "reward": [1] * 6})
    one.retire("007")
    assert two.history()["status"][3] == "expired"
    one.update(third, 1)
    assert two.select().propensity > 0
    assert posterior_of(one) == ([3, 1, 7], [2, 1, 1])
    assert_agree(one, two, bb.Bandit(model, journal=url))
    saved = execute(url, "SELECT position FROM bayesbandits_checkpoints")
    assert bool(saved) == (checkpoint_every == 3)


def test_one_database_holds_separate_experiments(url):
    ads, prices = (bb.Bandit(COINS, journal=bb.Journal(url, name=n)) for n in ("ads", "it's"))
    ads.update(decision := ads.select(), 1)
    assert prices.history().empty
    with pytest.raises(ValueError, match="not a decision"):
        prices.update(decision, 1)


def test_a_new_model_reaches_every_worker(url):
    old, new = bb.bernoulli_model(["A", "B"]), bb.bernoulli_model(["B", "A"], alpha=3)
    one, two = (bb.Bandit(old, journal=url) for _ in range(2))
    pending = one.select(available=["A"])
    with pytest.raises(bb.ModelError, match=r"another order.*refit=True"):
        bb.Bandit(new, journal=url)
    three = bb.Bandit(new, journal=bb.Journal(url, refit=True))
    with pytest.raises(bb.StaleModelError, match="another worker has changed the model"):
        two.update(pending, 1)
    two.set_model(new)
    two.update(pending, 1)
    assert posterior_of(three) == ([3, 4], [1, 1])
    assert_agree(two, three, bb.Bandit(new, journal=url))
    assert len(execute(url, "SELECT position FROM bayesbandits_events WHERE kind = 'model'")) == 2


def test_a_grown_hierarchy_opens_with_the_model_as_declared(url):
    bb.Bandit(pooled_ads(2), journal=url).add_arms(["new"])
    assert list(bb.Bandit(pooled_ads(2), journal=url).probabilities().index) == [
        "ad0",
        "ad1",
        "new",
    ]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_slow_commit_is_not_overtaken(url, ending):
    """A reader that went past an uncommitted row would never learn it."""
    writer, reader = (bb.Bandit(COINS, journal=url) for _ in range(2))
    slow, fast = writer.select_many(2, available=[0])
    body = json.dumps({"id": slow.id, "values": {"reward": 1}})
    row = {"experiment": "default", "position": 4, "kind": "outcome", "time": 0, "body": body}
    with engine(url).connect() as connection, ThreadPoolExecutor(1) as pool:
        connection.execute(EVENTS.insert(), row)
        later = pool.submit(writer.update, fast, 0)
        wait([later], timeout=0.3)
        reader.history()
        getattr(connection, ending)()
        later.result()
    assert posterior_of(reader) == ([1 + (ending == "commit"), 1, 1], [2, 1, 1])
    assert_agree(reader, writer)


@pytest.mark.slow
def test_killed_workers_lose_nothing_and_count_nothing_twice(url, tmp_path):
    command = [sys.executable, "-m", "tests.journal_worker", url, tmp_path, "100"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    acknowledged = set((tmp_path / "acknowledged").read_text().split())
    reopened = bb.Bandit(COINS, journal=url)
    history = reopened.history()
    numbers = history["id"].str.partition("-")[2].astype(int)
    observed, cancelled = (history[history["status"] == s] for s in ("observed", "cancelled"))
    written, events = Counter(), execute(url, "SELECT kind, body, data FROM bayesbandits_events")
    for kind, body, data in events:
        if kind == "outcomes":
            written.update(history["id"].iloc[unpacked(data, url)["rows"]])
        elif kind in ("outcome", "cancelled"):
            written[json.loads(body)["id"]] += 1
    print(f"{len(acknowledged)} acknowledged reports, {len(written)} written")
    assert len({decision_id.partition("-")[0] for decision_id in acknowledged}) > 30
    assert {"outcome", "outcomes", "cancelled", "played"} <= {kind for kind, *_ in events}
    assert history["id"].is_unique
    assert acknowledged <= {*observed["id"], *cancelled["id"]} == set(written)
    assert set(written.values()) == {1}
    assert (observed["reward"] == (numbers[observed.index] % 3 == 0)).all()
    assert (numbers[cancelled.index] % 7 == 0).all()
    assert (observed["arm"][numbers % 7 == 1] == 2).all()
    assert set(history["status"][history["propensity"].isna()]) == {"observed"}
    alone = bb.Bandit(COINS)
    alone.learn(observed[["arm", "reward"]])
    for pending in history["id"][history["status"] == "pending"]:  # so that the rest settle
        reopened.cancel(pending)
    assert posterior_of(bb.Bandit(COINS, journal=url)) == posterior_of(alone)


def _play(bandit):
    for _ in range(20):
        bandit.update(bandit.select(), 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forks_and_copies_are_workers_too(url):
    bandit = bb.Bandit(COINS, journal=url, seed=0)
    _play(bandit)
    child = multiprocessing.get_context("fork").Process(target=_play, args=[bandit])
    child.start()
    _play(bandit)
    _play(copy.deepcopy(bandit))
    child.join()
    assert bandit.history()["id"].nunique() == bandit.summary()["pulls"].sum() == 80


def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path):
    bandit, limits = (
        bb.Bandit(COINS, journal=tmp_path / "j.db"),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    # So many that the file outgrows the limit even after SQLite has reclaimed its log.
    decisions, done = bandit.select_many(3000), 0
    size = max(file.stat().st_size for file in tmp_path.iterdir())
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 50_000, limits[1]))
    try:
        with pytest.raises(bb.JournalError, match="disk"):  # noqa: PT012
            for done, decision in enumerate(decisions):  # noqa: B007
                bandit.update(decision, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert bandit.summary()["pulls"].sum() == done > 0
    assert_agree(bandit, bb.Bandit(COINS, journal=tmp_path / "j.db"))
    bandit.update(decisions[done], 1)
    assert bandit.summary()["pulls"].sum() == done + 1


def test_a_refused_write_changes_nothing(url):
    bandit = bb.Bandit(COINS, journal=url)
    decision, before = bandit.select(), bandit.history()
    if url.startswith("sqlite"):
        refuse = "BEGIN SELECT RAISE(FAIL, 'no room'); END"
    else:
        body = "BEGIN RAISE 'no room' USING ERRCODE = 'disk_full'; END"
        execute(url, f"CREATE FUNCTION refuse() RETURNS trigger AS $${body}$$ LANGUAGE plpgsql")
        refuse = "EXECUTE FUNCTION refuse()"
    execute(url, f"CREATE TRIGGER no_room BEFORE INSERT ON bayesbandits_events {refuse}")
    calls = [bandit.select, lambda: bandit.select_many(3), lambda: bandit.update(decision, 1)]
    for call in *calls, lambda: bandit.add_arms([3]), lambda: bandit.retire(0):
        with pytest.raises(bb.JournalError, match="no room"):
            call()
    pd.testing.assert_frame_equal(bandit.history(), before)
    assert list(bandit.summary().index) == [0, 1, 2]


def test_a_dropped_connection_is_opened_again(url):
    if url.startswith("sqlite"):
        pytest.skip("only a server drops connections")
    bandit = bb.Bandit(COINS, journal=url)
    decision = bandit.select()
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    assert execute(url, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    bandit.update(decision, 1)
    assert bandit.summary()["pulls"].sum() == 1


def test_a_deleted_event_is_noticed(url):
    bb.Bandit(COINS, journal=url).select_many(3)
    execute(url, "DELETE FROM bayesbandits_events WHERE position = 3")
    with pytest.raises(ValueError, match="event 3 has been deleted"):
        bb.Bandit(COINS, journal=url)


def test_rows_that_contradict_each_other_can_be_mended(url):
    with pm.Model() as sides:
        pm.Bernoulli("y", 1.0 * pm.math.eq(pm.Bernoulli("side", 0.5), index()), observed=[0])
    model = bb.RewardModel(sides, {"arm": [0, 1]})
    bandit = bb.Bandit(model, journal=url)
    first, second = bandit.select_many(2, available=[0])
    bandit.update(first, 1)
    with pytest.raises(ValueError, match="along with the other data"):
        bandit.update(second, 0)
    bandit.update(second, 1)
    with pytest.raises(ValueError, match="along with the other data"):
        bandit.correct(second, 0)
    # Only a race between workers, or an earlier release, gets such a row into a journal.
    Database(bb.Journal(url)).append([entry("correction", id=second.id, values={"y": 0})], 5)
    with pytest.warns(UserWarning, match="until correct"):
        reopened = bb.Bandit(model, journal=url)
    reopened.correct(second, 1)
    assert bandit.probabilities().tolist() == reopened.probabilities().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("journal", "error", "message"),
    [
        ("sqlite://", ValueError, "would keep nothing"),
        ("mysql://me:secret@localhost/db", ValueError, "SQLite or PostgreSQL, not 'mysql'"),
        ("://secret", ValueError, "not of the form"),
        (7, ValueError, "a URL, a path or a Journal"),
    ],
)
def test_bad_addresses(journal, error, message):
    with pytest.raises(error, match=message) as raised:
        bb.Bandit(COINS, journal=journal)
    assert "secret" not in str(raised.value)


def test_another_kind_of_file_is_left_alone(tmp_path):
    (path := tmp_path / "log.csv").write_text(text := "arm,reward\n" * 50)
    with pytest.raises(bb.JournalError, match="not a database"):
        bb.Bandit(COINS, journal=path)
    assert path.read_text() == text


def test_contexts_and_several_outcomes_come_back_exactly(url):
    with pm.Model() as model:
        x, arm = pm.Data("x", np.zeros((1, 300))), index()
        mean = x @ pm.Normal("w", shape=300) + pm.Normal("a", shape=2)[arm]
        for name in "early", "late":
            pm.Normal(name, pm.Deterministic(f"{name} mean", mean), 1, observed=[0.0])
    model = bb.RewardModel(model, {"arm": [0, 1]}, "late mean")
    bandit = bb.Bandit(model, journal=url, propensities=False)
    for x in np.eye(300)[5] / 3, np.random.default_rng(0).normal(size=300):
        bandit.update(decision := bandit.select({"x": x}), {"early": 0.1})
    bandit.update(decision, {"late": 1e-300})
    reopened = bb.Bandit(model, journal=url)
    pd.testing.assert_frame_equal(reopened.history(), bandit.history(), check_exact=True)


def test_decisions_at_another_workers_new_arm_expire_and_can_be_corrected(url):
    model, expiry = bb.bernoulli_model(["A", "B"]), bb.Expiry(outcome=0, rounds=1)
    sweeper = bb.Bandit(model, journal=url, expiry=expiry)
    one, mender = bb.Bandit(model, journal=url), bb.Bandit(model, journal=url)
    one.add_arms(["C"])
    _, clicked = (one.select(available=["C"]) for _ in range(2))
    one.update(clicked, 1)
    mender.correct(clicked, 0)
    assert posterior_of(sweeper) == ([1, 1, 1], [1, 1, 3])


def test_following_a_new_model_keeps_the_arms_added_since(url):
    old, new = bb.bernoulli_model(["A", "B"]), bb.bernoulli_model(["A", "B"], alpha=3)
    one, two = (bb.Bandit(old, journal=url) for _ in range(2))
    one.set_model(new)
    one.add_arms(["C"])
    two.set_model(new)
    assert posterior_of(two) == ([3, 3, 3], [1, 1, 1])
    assert_agree(one, two)


def test_a_file_saved_while_news_comes_in_has_the_new_arms(url, tmp_path, monkeypatch):
    model, learn = bb.bernoulli_model(["A", "B"]), Agent.learn
    one, two = (bb.Bandit(model, journal=url) for _ in range(2))

    def interrupted(*arguments):
        monkeypatch.undo()
        two.add_arms(["D"])
        with ThreadPoolExecutor(1) as pool:
            pool.submit(one.select).result()
        learn(*arguments)

    two.update(two.select(), 1)
    two.add_arms(["C"])
    monkeypatch.setattr(Agent, "learn", interrupted)
    one.save(tmp_path / "ads")
    loaded = bb.Bandit.load(tmp_path / "ads", model, seed=0)
    assert "D" in {loaded.select().arm for _ in range(99)}
