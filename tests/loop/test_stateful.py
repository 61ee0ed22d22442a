"""Any sequence of calls agrees with a plain list of rows, wherever Ctrl-C lands in them."""

import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import bayesbandits as bb
from bayesbandits.choice.ledger import _RESERVED
from bayesbandits.loop.view import Inspection
from bayesbandits.model.reward_model import as_reward_model
from tests.support import DATABASES, interrupted, new_journal

# Some pairings have a memory barely longer than the expiry, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*forgets decisions before they expire")

MODEL = as_reward_model(bb.bernoulli_model(["A", "B"]))
WAIT = 4
STOCK = bb.Budget("reward", 500, horizon=1000)
LINES = st.integers(1, 60) | st.integers(1, 400)


CLOCKS = "data.history.unix_time", "loop.deciding.time", "loop.reporting.time"
CLOCKS += "storage.events.now", "storage.journal.time"


@contextmanager
def skewed(seconds):
    with ExitStack() as stack:
        for name in CLOCKS:
            stack.enter_context(patch(f"bayesbandits.{name}", lambda: time.time() + seconds))
        yield


def stands(row):
    return row["id"] is not None and "cancelled" not in row


class Experiment(RuleBasedStateMachine):
    @initialize(
        journal=st.sampled_from([None, *DATABASES]),
        background=st.booleans(),
        expires=st.booleans(),
        forgetting=st.sampled_from(
            [None, None, bb.Discount(0.8), bb.Window(5), bb.Window(seconds=1e6)]
        ),
        policy=st.sampled_from([bb.ThompsonSampling(), bb.UCB()]),
        limited=st.booleans(),
    )
    def start(self, journal, background, expires, forgetting, policy, limited):
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.expires, self.forgetting = Path(self.folder.name, "b"), expires, forgetting
        self.settings = {
            "expiry": bb.Expiry(outcome=0, rounds=WAIT, seconds=3600) if expires else None,
            "constraints": [STOCK] if limited and policy == bb.ThompsonSampling() else [],
            "forgetting": forgetting,
            "journal": new_journal(journal, self.folder.name),
            "background": background,
            "policy": policy,
        }
        self.workers = [
            bb.Bandit(MODEL, seed=n, **self.settings) for n in range(2 if journal else 1)
        ]
        self.arms, self.retired, self.rows = ["A", "B"], set(), []
        self.has_slow_clock = False

    def teardown(self):
        for thread in threading.enumerate():
            if thread.name == "bayesbandits":
                thread.join()
        if hasattr(self, "folder"):
            self.folder.cleanup()

    @property
    def bandit(self):
        self.workers.reverse()
        return self.workers[0]

    def value(self, position):
        row, age = self.rows[position], len(self.rows) - 1 - position
        return 0 if row["value"] is None and self.expires and age >= WAIT else row["value"]

    @rule(count=st.integers(1, 3))
    def select(self, count):
        for decision in self.bandit.select_many(count) if count > 1 else [self.bandit.select()]:
            assert decision.arm in set(self.arms) - self.retired
            self.rows.append({"id": decision.id, "arm": decision.arm, "value": None})

    @precondition(lambda self: self.settings["journal"] and not self.forgetting)
    @rule(error=st.sampled_from([-86_400, 86_400]))
    def select_with_a_wrong_clock(self, error):
        with skewed(error):
            settings = self.settings | {"background": False}
            decision = bb.Bandit(MODEL, seed=7, **settings).select()
        self.rows.append({"id": decision.id, "arm": decision.arm, "value": None})
        # A worker that opens the journal later cannot tell a slow clock from an old decision.
        self.has_slow_clock |= error < 0

    @rule(own=st.sampled_from([0, 1, "order-2"]))
    def select_with_an_id(self, own):
        decision = self.bandit.select(id=own)
        if not any(row["id"] == own for row in self.rows):
            self.rows.append({"id": own, "arm": decision.arm, "value": None})
        assert [row["arm"] for row in self.rows if row["id"] == own] == [decision.arm]

    @rule(pick=st.integers(0, 99), value=st.integers(0, 1))
    def learn(self, pick, value):
        arm = self.arms[pick % len(self.arms)]
        self.bandit.learn({"arm": [arm], "reward": [value]})
        self.rows.append({"id": None, "arm": arm, "value": value})

    @precondition(lambda self: self.rows)
    @rule(pick=st.integers(0, 99), value=st.integers(0, 2))
    def update(self, pick, value):
        row = self.rows[pick % len(self.rows)]
        if stands(row) and value < 2 and row["value"] in (None, value):
            self.bandit.update(row["id"], value)
            row["value"] = value
        else:
            with pytest.raises(ValueError, match=r"not a decision|already|outside|cancelled"):
                self.bandit.update(row["id"], value)

    @precondition(lambda self: self.rows)
    @rule(pick=st.integers(0, 99), value=st.integers(0, 1))
    def correct(self, pick, value):
        row = self.rows[position := pick % len(self.rows)]
        if stands(row) and self.value(position) is not None:
            self.bandit.correct(row["id"], value)
            row["value"] = value
        else:
            with pytest.raises(ValueError, match=r"not a decision|to correct|cancelled"):
                self.bandit.correct(row["id"], value)

    @precondition(lambda self: self.rows)
    @rule(picks=st.lists(st.integers(0, 99), max_size=4), line=st.none() | LINES)
    def update_many(self, picks, line):
        rows = [self.rows[pick % len(self.rows)] for pick in picks]
        ids, values = [row["id"] for row in rows], [row["value"] != 0 for row in rows]
        bandit = self.bandit
        if not all(map(stands, rows)):
            with pytest.raises(ValueError, match=r"not a decision|cancelled"):
                bandit.update_many(ids, values)
            return
        interrupted(lambda: bandit.update_many(ids, values), line)
        fresh = [row for row in rows if row["value"] is None]
        if not line or any(self.shown(bandit, row)["status"] == "observed" for row in fresh):
            for row in fresh:
                row["value"] = 1

    @precondition(lambda self: self.rows)
    @rule(pick=st.integers(0, 99), cancels=st.booleans(), line=st.none() | LINES)
    def amend(self, pick, cancels, line):
        row, bandit = self.rows[pick % len(self.rows)], self.bandit
        other = "B" if row["arm"] == "A" else "A"

        def call():
            bandit.cancel(row["id"]) if cancels else bandit.update(row["id"], 1, played=other)

        if row["value"] is not None or not (stands(row) or cancels):
            with pytest.raises(ValueError, match=r"not a decision|has an outcome|cancelled"):
                call()
            return
        interrupted(call, line)
        if not line or self.shown(bandit, row)["status"] in ("cancelled", "observed"):
            row |= {"cancelled": True} if cancels else {"arm": other, "value": 1}

    def shown(self, bandit, row):
        return bandit.history().iloc[self.rows.index(row)]

    @precondition(lambda self: len(self.arms) < 3 or self.retired)
    @rule()
    def add(self):
        label = min(self.retired, default="C")
        self.bandit.add_arms([label])
        self.retired.discard(label)
        self.arms += [label] * (label not in self.arms)

    @precondition(lambda self: len(self.arms) - len(self.retired) > 1)
    @rule(pick=st.integers(0, 2))
    def retire(self, pick):
        self.bandit.retire(label := self.arms[pick % len(self.arms)])
        self.retired.add(label)

    @rule(
        call=st.sampled_from(["select", "batch", "learn", "update", "correct", "retire", "look"]),
        pick=st.integers(0, 99),
        line=LINES,
    )
    def interrupt(self, call, pick, line):
        """The history then shows the call done or not done, and `agrees` holds it to that."""
        bandit, arm = self.bandit, self.arms[pick % len(self.arms)]
        known = [row for row in self.rows if stands(row) and row["value"] is not None]
        waiting = [row for row in self.rows if stands(row) and row["value"] is None]
        if call in ("update", "correct"):
            if rows := waiting if call == "update" else known:
                row = rows[pick % len(rows)]
                value = 1 - (row["value"] or 0)
                interrupted(lambda: getattr(bandit, call)(row["id"], value), line)
                if (shown := self.shown(bandit, row))["status"] == "observed" and shown[
                    "reward"
                ] == value:
                    row["value"] = value
        elif call == "retire":
            if len(self.arms) - len(self.retired) > 1:
                interrupted(lambda: bandit.retire(arm), line)
                self.retired |= {arm} - set(bandit.probabilities().index)
        else:
            run, size = {
                "select": (bandit.select, 1),
                "batch": (lambda: bandit.select_many(3), 3),
                "learn": (lambda: bandit.learn({"arm": [arm] * 2, "reward": [1, 1]}), 2),
                "look": (bandit.summary, 0),
            }[call]
            interrupted(run, line)
            new = bandit.history().iloc[len(self.rows) :]
            assert len(new) in (0, size)
            for made, label in zip(new["id"], new["arm"], strict=True):
                made, value = (None, 1) if call == "learn" else (made, None)
                self.rows.append({"id": made, "arm": label, "value": value})

    @precondition(lambda self: not self.has_slow_clock)
    @rule(seed=st.sampled_from([None, 5]))
    def restart(self, seed):
        if self.settings["journal"]:
            self.workers[0] = bb.Bandit(MODEL, seed=seed or 6, **self.settings)
        else:
            self.bandit.save(self.path)
            self.workers = [bb.Bandit.load(self.path, MODEL, seed=seed)]

    def weight(self, position):
        age = len(self.rows) - 1 - position
        if isinstance(self.forgetting, bb.Window):
            return float(age < 5 or bool(self.forgetting.seconds))
        return 0.8**age if self.forgetting else 1.0

    @invariant()
    def agrees(self):
        loop = self.workers[0]._loop
        with Inspection(loop) as view:
            settled = view.unsettled.settled if self.expires else len(self.rows)
            self.check_settled(settled, view.unsettled)
            totals = {(arm, value): 0.0 for arm in self.arms for value in (0, 1, None)}
            for position, row in enumerate(self.rows):
                value = self.value(position) if position < settled or row["id"] is None else None
                totals[row["arm"], value] += self.weight(position) * ("cancelled" not in row)
            ones, zeros, waiting = ([totals[arm, v] for arm in self.arms] for v in (1, 0, None))
            (cells,) = view.engine._cells
            # The young decisions add no more than their number.
            unsettled = np.array(waiting) * self.expires + 1e-6
            assert (cells.a - 1 - ones >= -1e-6).all()
            assert (cells.b - 1 - zeros >= -1e-6).all()
            assert (cells.a + cells.b - 2 - ones - zeros <= unsettled).all()
            assert set(view.arms.labels) == set(self.arms) - self.retired
            if (tally := view.agent.statistics) is not None:
                count = len(self.arms)
                assert tally.pulls[:count] == pytest.approx(np.add(ones, zeros), abs=1e-9)
                assert (tally.pulls * tally.means)[:count] == pytest.approx(ones, abs=1e-9)
                forgets = self.forgetting and self.forgetting != bb.Window(seconds=1e6)
                assert forgets or tally.pending[:count].tolist() == waiting
            elif not self.forgetting:
                (base,) = view.agent.engines["posterior"]._cells
                assert (base.a - 1, base.b - 1) == (pytest.approx(ones), pytest.approx(zeros))
            if loop.limits:
                held = [self.value(at) != 0 for at, row in enumerate(self.rows) if stands(row)]
                loop.limits.ledger.update()
                ledger = loop.limits.ledger
                left = ledger.unspent - ledger._by_kind(_RESERVED)
                assert left.tolist() == [STOCK.total - sum(held)]

    def check_settled(self, settled, unsettled):
        """Decisions settle in order, and in time unless outcomes have come late."""
        if self.expires:
            silent = [
                at for at, row in enumerate(self.rows) if stands(row) and row["value"] is None
            ]
            remembered = [at for at in silent if self.weight(at)]
            assert all(self.value(at) == 0 for at in remembered if at < settled)
            assert settled in (*silent, len(self.rows))
            assert unsettled.census.horizon > 1 or settled >= len(self.rows) - WAIT - 2


@pytest.mark.sweep("4")
@pytest.mark.parametrize("examples", [4, 40])
def test_experiment(examples):
    limits = settings(max_examples=examples, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(Experiment, settings=limits)
