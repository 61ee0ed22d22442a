"""An experiment that several workers share through a journal."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bayesbandits.data.history import History
from bayesbandits.data.past import read_past
from bayesbandits.data.types import Label, Row
from bayesbandits.errors import JournalError, ModelError
from bayesbandits.loop.choosing import Choice
from bayesbandits.loop.decision import Decision
from bayesbandits.loop.expiry import Expirer
from bayesbandits.loop.live import Experiment
from bayesbandits.loop.problem import Problem
from bayesbandits.loop.rules import Rules
from bayesbandits.policies.base import Policy
from bayesbandits.storage.archive import refusing_damage
from bayesbandits.storage.database import Database, Taken
from bayesbandits.storage.description import Description, describe, differences
from bayesbandits.storage.events import (
    Event,
    ModelChanged,
    apply,
    event,
    packed,
    packed_rows,
    unpacked,
)
from bayesbandits.storage.settings import Journal
from bayesbandits.storage.stored import Stored, grown

_TRIES_WITHOUT_A_LOCK = 3
# A checkpoint is due after this many events, or this share of the rounds if that is more.
_CHECKPOINT_EVENTS, _CHECKPOINT_SHARE = 10_000, 1 / 16


class Journaled(Experiment):
    """Every change is checked, written, and only then applied, just as other workers apply it."""

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        inference: Any,
        seed: Any,
        rules: Rules,
        journal: Any,
    ) -> None:
        settings = journal if isinstance(journal, Journal) else Journal(journal)
        super().__init__(problem, policy, inference, seed, rules)
        self.lags, self._database, self._checkpointed = True, Database(settings), 0
        with self.turns.long, self.turns.brief:
            self._open(problem, settings.refit)

    def _read_whole(self) -> tuple[int, Stored]:
        database = self._database
        if (found := database.latest_whole()) is None:
            first = Stored(describe(self.problem), [], self.history)
            with suppress(Taken):
                database.append([event("model", packed(first.document()))], 0)
            found = database.latest_whole() or (1, b"")
        position, document = found[0], unpacked(found[1], database.what)
        with refusing_damage(database.what):
            stored, self._checkpointed = Stored.read(document), position
        for position, later in database.events_after(found[0]):  # noqa: B007
            apply(later, stored, database.what)
        return position, stored

    def _open(self, problem: Problem, refit: bool) -> None:
        position, stored = self._read_whole()
        try:
            problem = stored.matched(problem, self._database.what, "pass Journal(url, refit=True)")
        except ModelError:
            if not refit:
                raise
            return self._replace_model(stored.with_added_arms(problem), position, stored)
        self.admit(problem)
        try:
            built = self.beliefs.build(stored.history, problem)
        except ValueError as error:
            if isinstance(error, ModelError):
                raise
            # Refusing to open would leave no way to mend it.
            warnings.warn(
                f"the journal cannot be fitted until correct() mends it: {error}", stacklevel=4
            )
            schema = problem.model.schema
            built = self.beliefs.build(History(schema.fields, schema.outcomes), problem)
            self._take(position, problem, stored.history, built, outdated=True)
        else:
            self._take(position, problem, stored.history, built, outdated=False)

    def _replace_model(self, problem: Problem, position: int, stored: Stored) -> None:
        """Fit first, so that a model that fails changes nothing, and others need not wait."""
        database, (kept, history) = self._database, stored.translated(problem)
        self.admit(kept)
        built = self.beliefs.build(history, kept)
        with database.exclusive():
            if moved := any(database.events_after(position)):
                position, stored = self._read_whole()
                kept, history = stored.translated(problem)
            # Workers that are deployed together all come here, and the first has done the work.
            if differences(stored.model, kept):
                whole = Stored(describe(kept), list(kept.retired), history)
                database.append([event("model", packed(whole.document()))], position)
                position += 1
        self._take(position, kept, history, built, outdated=moved)

    def _take(
        self, position: int, problem: Problem, history: History, built: Any, outdated: bool
    ) -> None:
        self.beliefs.install(built, history)
        # Other threads may have caught up meanwhile, on a history that is now dropped.
        self.beliefs.start_over(outdated)
        self.problem, self._database.position = problem, position
        self.adopt(history)

    def set_model(self, problem: Problem) -> None:
        with self.turns.long, self.turns.brief:
            try:
                self._catch_up()
            except ModelChanged:
                with suppress(ModelError):  # following must not undo the arms added since
                    return self._open(problem, refit=False)
            self._replace_model(problem, *self._read_whole())

    def enter_arms(self, model: Description) -> None:
        self.enter_roster(grown(self.problem, model))

    def enter_retired(self, retired: list[Label]) -> None:
        self.enter_roster(replace(self.problem, retired=tuple(retired)))

    def _catch_up(self) -> None:
        database = self._database
        for position, later in database.events_after(database.position):
            apply(later, self, database.what)
            database.position = position

    def _write(self, make: Callable[[], Sequence[Event]]) -> None:
        """`make` checks a change against all that has been read, and runs again after any news."""
        database, events = self._database, make()
        for _ in range(_TRIES_WITHOUT_A_LOCK):
            if len(events) > 1:
                break
            try:
                database.append(events, database.position)
                return self._apply_own(events)
            except Taken:
                self._catch_up()
                events = make()
        with database.exclusive():
            last = database.position
            self._catch_up()
            database.append(
                events := events if database.position == last else make(), database.position
            )
        self._apply_own(events)

    def _write_unread(self, make: Callable[[], Sequence[Event]]) -> bool:
        """Save the read where no other worker has written. Only a write can prove that."""
        with suppress(ValueError, Taken, JournalError):
            if self._database.is_fresh and not self.beliefs.backlog and (events := make()):
                self._database.append(events, self._database.position)
                self._apply_own(events)
                return True
        return False

    def _apply_own(self, events: Sequence[Event]) -> None:
        for own in events:
            apply(own, self, self._database.what)
            self._database.position += 1

    def settle(self) -> None:
        self._catch_up()
        super().settle()

    def settle_unless_busy(self) -> None:
        self._catch_up()  # a retired arm must go even while a refit runs
        if self.turns.long.acquire(blocking=False):
            try:
                super().settle()
            finally:
                self.turns.long.release()

    def decide(self, choices: Sequence[Choice]) -> list[Decision]:
        decisions: list[Decision] = []

        def make() -> list[Event]:
            prefix = self.history.ids.prefix or self.history.ids.new_prefix()
            decisions[:] = (
                Decision(s.labels[at], f"{prefix}{row}", s._inputs(at), p if p >= 0 else None)
                for row, (s, at, p) in enumerate(choices, len(self.history))
            )
            return [
                event("decision", id=d.id, arm=d.arm, inputs=d.inputs, propensity=d.propensity)
                for d in decisions
            ]

        self._write(make)
        return decisions

    def _expire(self, expirer: Expirer) -> None:
        done = expirer.next

        def make() -> list[Event]:
            nonlocal done
            done, overdue = expirer.overdue(self.history, self.checker())
            return [event("expiry", id=self.history.ids.of(row), values=v) for row, v in overdue]

        self._write(make)
        expirer.next = done

    def _report(self, kind: str, decision_id: Any, read: Callable[[int], Row]) -> None:
        def make() -> list[Event]:
            values = read(self.history.find(decision_id))
            return [event(kind, id=decision_id, values=values)] if values else []

        with self.turns.long, self.turns.brief:
            if kind == "correction":  # which may be what lets the beliefs settle again
                self._catch_up()
                self._write(make)
            elif not self._write_unread(make):
                self._catch_up()
                self.beliefs.settle(self.history, self.problem)
                self._write(make)
            self.beliefs.settle(self.history, self.problem)
            self._checkpoint_if_due()

    def update(self, decision_id: Any, outcome: Any) -> None:
        def read(row: int) -> Row:
            news, history = self._read_outcome(row, outcome), self.history
            if news and not history.assumptions(row):
                outcomes = [name for name in history.outcomes if name in news]
                for engine in self.beliefs.agent.engines.values() if outcomes else ():
                    engine.verify(outcomes, history.known(row) | news)
            return news

        self._report("outcome", decision_id, read)

    def correct(self, decision_id: Any, outcome: Any) -> None:
        self._report("correction", decision_id, lambda row: self._read_correction(row, outcome))

    def learn(self, table: Any, count: Any) -> None:
        with self.writing():
            trial = self.beliefs.fresh(self.problem)
            with self.turns.meanwhile():
                rows = read_past(table, count, trial.model)
                trial.learn(rows)  # what is written must be learnable
                data = packed_rows(rows)
            self._write(lambda: [event("past", data, after=len(self.history))] * bool(len(rows)))
            self.beliefs.settle(self.history, self.problem)

    def change_arms(self, change: Callable[[Problem], Problem]) -> None:
        known: Problem | None = None
        events: list[Event] = []

        def make() -> list[Event]:
            nonlocal known, events
            if known is not self.problem:
                self.admit(problem := change(self.problem))
                if problem.model is self.problem.model:
                    events = [event("retired", arms=list(problem.retired))]
                else:
                    self.beliefs.fresh(problem)  # the policy and the engine may refuse the new size
                    added = list(problem.model.arms.labels[len(self.problem.model.arms) :])
                    events = [event("arms", packed({"model": describe(problem)}), arms=added)]
                known = self.problem
            return events

        with self.writing():
            self._write(make)
            self.beliefs.settle(self.history, self.problem)

    def _checkpoint_if_due(self) -> None:
        database, gap = (
            self._database,
            max(_CHECKPOINT_EVENTS, _CHECKPOINT_SHARE * len(self.history)),
        )
        if database.position - self._checkpointed < gap:
            return
        self._checkpointed = database.position
        # The outcome is safe already, and a checkpoint only makes opening faster.
        with suppress(JournalError):
            if database.position - (latest := database.checkpointed()) < gap:
                self._checkpointed = latest
            else:
                whole = Stored(describe(self.problem), list(self.problem.retired), self.history)
                database.checkpoint(database.position, packed(whole.document()))
