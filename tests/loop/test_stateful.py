"""Any sequence of calls agrees with a plain list of rows, wherever Ctrl-C lands in them."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import bayesbandits as bb
from bayesbandits.loop.view import Look
from bayesbandits.model.reward_model import as_reward_model
from tests.support import interrupted

MODEL = as_reward_model(bb.bernoulli_model(["A", "B"]))
WAIT = 4


class Experiment(RuleBasedStateMachine):
    @initialize(
        journal=st.booleans(),
        expires=st.booleans(),
        forgetting=st.sampled_from([None, None, bb.Discount(0.8), bb.Window(5)]),
        policy=st.sampled_from([bb.ThompsonSampling(), bb.UCB()]),
    )
    def start(self, journal, expires, forgetting, policy):
        self.folder = tempfile.TemporaryDirectory()
        self.path, self.expires, self.forgetting = Path(self.folder.name, "b"), expires, forgetting
        self.settings = {
            "expiry": bb.Expiry(outcome=0, rounds=WAIT) if expires else None,
            "forgetting": forgetting,
            "journal": bb.Journal(self.path, fsync=False) if journal else None,
            "policy": policy,
        }
        self.workers = [bb.Bandit(MODEL, seed=n, **self.settings) for n in range(1 + journal)]
        self.arms, self.retired, self.rows = ["A", "B"], set(), []

    def teardown(self):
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

    @rule(pick=st.integers(0, 99), value=st.integers(0, 1))
    def learn(self, pick, value):
        arm = self.arms[pick % len(self.arms)]
        self.bandit.learn({"arm": [arm], "reward": [value]})
        self.rows.append({"id": None, "arm": arm, "value": value})

    @precondition(lambda self: self.rows)
    @rule(pick=st.integers(0, 99), value=st.integers(0, 2))
    def update(self, pick, value):
        row = self.rows[pick % len(self.rows)]
        if row["id"] and value < 2 and row["value"] in (None, value):
            self.bandit.update(row["id"], value)
            row["value"] = value
        else:
            with pytest.raises(ValueError, match=r"not a decision|already|outside"):
                self.bandit.update(row["id"], value)

    @precondition(lambda self: self.rows)
    @rule(pick=st.integers(0, 99), value=st.integers(0, 1))
    def correct(self, pick, value):
        row = self.rows[position := pick % len(self.rows)]
        if row["id"] and self.value(position) is not None:
            self.bandit.correct(row["id"], value)
            row["value"] = value
        else:
            with pytest.raises(ValueError, match=r"not a decision|to correct"):
                self.bandit.correct(row["id"], value)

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
        line=st.integers(1, 60) | st.integers(1, 400),
    )
    def interrupt(self, call, pick, line):
        """The history then shows the call done or not done, and `agrees` holds it to that."""
        bandit, arm = self.bandit, self.arms[pick % len(self.arms)]
        known = [row for row in self.rows if row["id"] and row["value"] is not None]
        waiting = [row for row in self.rows if row["id"] and row["value"] is None]
        if call in ("update", "correct"):
            if rows := waiting if call == "update" else known:
                row = rows[pick % len(rows)]
                value = 1 - (row["value"] or 0)
                interrupted(lambda: getattr(bandit, call)(row["id"], value), line)
                if bandit.history().set_index("id")["reward"].fillna(-1)[row["id"]] == value:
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
            return float(age < 5)
        return 0.8**age if self.forgetting else 1.0

    @invariant()
    def agrees(self):
        totals = {(arm, value): 0.0 for arm in self.arms for value in (0, 1, None)}
        for position, row in enumerate(self.rows):
            totals[row["arm"], self.value(position)] += self.weight(position)
        ones, zeros, waiting = ([totals[arm, v] for arm in self.arms] for v in (1, 0, None))
        with Look(self.workers[0]._loop) as view:
            (cells,) = view.engine._cells
            assert (cells.a - 1, cells.b - 1) == (pytest.approx(ones), pytest.approx(zeros))
            assert set(view.arms.labels) == set(self.arms) - self.retired
            if (tally := view.agent.statistics) is not None:
                count = len(self.arms)
                assert tally.pulls[:count] == pytest.approx(cells.a + cells.b - 2)
                assert (tally.pulls * tally.means)[:count] == pytest.approx(ones, abs=1e-9)
                assert self.forgetting or tally.pending[:count].tolist() == waiting


TestExperiment = Experiment.TestCase
TestExperiment.settings = settings(max_examples=40, stateful_step_count=30)
