"""The log of events that several workers share through a database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from time import time
from typing import Any

import numpy as np

from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.silence import Delay, Expiry
from bayesbandits.data.waits import SKEW
from bayesbandits.errors import JournalError, ModelError, StaleModelError
from bayesbandits.loop.loop import (
    Checked,
    Decided,
    Event,
    Learned,
    Log,
    Record,
    Replaced,
    Reported,
    ReportedInBulk,
)
from bayesbandits.loop.silence import Silence
from bayesbandits.storage.archive import refusing_damage
from bayesbandits.storage.arguments import read_arguments
from bayesbandits.storage.database import Database, Taken
from bayesbandits.storage.description import differences
from bayesbandits.storage.events import (
    Entry,
    decode,
    encode,
    model_entry,
    packed,
    replay,
    unpacked,
)
from bayesbandits.storage.settings import Journal
from bayesbandits.storage.stored import Stored, document_of
from bayesbandits.storage.upgrade import skips_days
from bayesbandits.storage.values import json_reader

_TRIES_WITHOUT_A_LOCK = 3
# A checkpoint is due after this many events, or this share of the rounds if that is more.
_CHECKPOINT_EVENTS, _CHECKPOINT_SHARE = 10_000, 1 / 16


class JournalLog(Log):
    is_shared = True

    def __init__(self, journal: Any) -> None:
        super().__init__()
        settings = journal if isinstance(journal, Journal) else Journal(journal)
        self._database, self._refit = Database(settings), settings.refit
        self._checkpointed = 0
        self._model_changed_at = 0  # the last change of model that this worker has met
        # A commit of past rows can seem to fail when only the database's reply was lost. So keep
        # the last entry sent and, if it later turns up in the journal, its rows. A retry with the
        # same rows then writes nothing.
        self._unconfirmed_entry: Entry | None = None
        self._rows_already_written: Rows | None = None
        self._read_at = time()  # when this worker last read to the end
        # The position and the body of the last "model" event that this worker has fetched.
        self._model: tuple[int, dict[str, Any]] = 0, {}

    def completed(self, rules: Rules) -> Rules:
        """Return the rules, with the journal's `Expiry` or `Delay` added if they have neither."""
        rule = None if rules.silence else self._recorded_silence()
        if rule is None:
            return rules
        return (
            replace(rules, expiry=rule) if isinstance(rule, Expiry) else replace(rules, delay=rule)
        )

    def _recorded_silence(self) -> Expiry | Delay | None:
        found = self._database.latest_model(self._model[0])
        with refusing_damage(self._database.what):
            if found is not None:
                self._model = found[0], json_reader()(found[1])
            return read_arguments(self._model[1].get("silence", {"value": None}))

    def _changes_silence(self, record: Record, problem: Problem, history: History) -> bool:
        """Tell whether this worker's `Expiry` or `Delay` is to replace the journal's.

        All workers must treat unreported outcomes alike. So if the two rules differ, and this
        worker may not replace the journal's, raise an error.
        """
        ours, theirs, what = record.rules.silence, self._recorded_silence(), self._database.what
        if _meaning(ours, problem) == _meaning(theirs, problem):
            return False
        clash = (
            f"{what} has {theirs or 'no Expiry or Delay'}, but this bandit has {ours or 'neither'}"
        )
        if self.position:
            raise StaleModelError(f"{clash}. Open the journal again.")
        is_free = theirs is None and not ("silence" in self._model[1] and history.ids.tokens)
        if ours and (is_free or self._refit):
            return True
        raise ValueError(
            f"{clash}. Leave out expiry= and delay= to go by the journal. To change the rule for "
            f"every worker, {_REFIT}."
        )

    def commit(
        self,
        record: Record,
        events: Sequence[Event],
        position: int,
        recheck: Callable[[Sequence[Event]], Checked],
    ) -> None:
        """Write the events after `position`. If another worker wrote first, `recheck` and retry.

        A single entry is tried a few times with no lock. Otherwise the table is locked.
        """
        if isinstance(events[-1], Reported | ReportedInBulk):
            self._checkpoint_if_due(record)
        database = self._database
        events, entries, position = self._encoded(record, events, position)
        for _ in range(_TRIES_WITHOUT_A_LOCK):
            if len(entries) > 1:
                break
            try:
                if entries or position >= self.position:
                    database.append(entries, position)
                    return self._committed(record, events, position + len(entries))
            except Taken:
                pass
            events, entries, position = self._encoded(record, *recheck(events))
        with database.exclusive():
            if position != self.position or any(database.events_after(position)):
                events, entries, position = self._encoded(record, *recheck(events))
            database.append(entries, position)
        self._committed(record, events, position + len(entries))

    def _encoded(
        self, record: Record, events: Sequence[Event], position: int
    ) -> tuple[Sequence[Event], list[Entry], int]:
        last = events[-1] if events else None
        entries = list(encode(events, record))
        if isinstance(last, Replaced) and last.position is not None:
            position = last.position
        # Unlike an outcome, past rows have no id to show that a call is a repeat.
        if isinstance(last, Learned):
            landed, self._rows_already_written = self._rows_already_written, None
            if landed is not None and _are_the_same(landed, last.rows):
                return [], [], position
            self._unconfirmed_entry = entries[-1]
        return events, entries, position

    def _committed(self, record: Record, events: Sequence[Event], position: int) -> None:
        self.position, self.tail = position, (len(record.history), events)
        self._database.position = position

    def news(self, record: Record) -> Iterator[tuple[int, Event]]:
        """Yield the events that this worker has not applied yet, with their positions."""
        database, began = self._database, time()
        for position, found in database.events_after(self.position) if self.position else ():
            if found.kind == "model":
                self._model_changed_at = position
            event = decode(found, record, database.what)
            if isinstance(event, Learned) and found == self._unconfirmed_entry:
                self._rows_already_written = event.rows
            self._note_clock(found.time, event, record.history)
            yield position, event
            database.position = position
        self._read_at = began

    def _note_clock(self, stamp: float, event: Event, history: History) -> None:
        """Record how far the clock of the worker that wrote an event is off from ours.

        The event was written between our last read and now. A timestamp well outside that interval
        shows that the clocks disagree.
        """
        error = stamp - min(max(stamp, self._read_at), time())
        if abs(error) > 2 * SKEW:
            if isinstance(event, Decided):
                history.clock_errors[0].set(len(history), error)
            elif isinstance(event, Reported):
                history.clock_errors[1].set(event.row, error)
            elif isinstance(event, ReportedInBulk):
                history.clock_errors[1].set_many(event.rows, error)

    def read_with(self, record: Record, problem: Problem) -> Replaced:
        """Read the whole journal, and return the event that puts its history under this model."""
        began = time()
        position, stored = self._read_experiment(record)
        self._read_at = began
        event = self._matched(stored, problem)
        event.is_new |= self._changes_silence(record, event.problem, event.history)
        event.position = position
        return event

    def _matched(self, stored: Stored, problem: Problem) -> Replaced:
        opening = not self.position
        if opening or self._model_changed_at > self.position:
            try:
                problem = stored.matched(problem, self._database.what, _REFIT)
                return Replaced(problem, stored.history, is_new=False)
            except ModelError:
                if opening and not (self._refit or skips_days(stored.model, problem.model)):
                    raise
                problem = stored.with_added_arms(problem) if opening else problem
        problem, history = stored.translated(problem)
        # Workers that are deployed together all come here. Only the first finds that the stored
        # model differs, so only the first writes a change of model.
        return Replaced(problem, history, bool(differences(stored.model, problem)))

    def disconnect(self) -> None:
        self._database.disconnect()

    def _read_experiment(self, record: Record) -> tuple[int, Stored]:
        database = self._database
        found = database.latest_full_copy()
        if found is None:
            record.require_suitable(record.problem)
            with suppress(Taken):
                database.append([model_entry(_full_copy(record), record)], 0)
            found = database.latest_full_copy() or (1, b"")
        position, document = found[0], unpacked(found[1], database.what)
        with refusing_damage(database.what):
            stored, self._checkpointed = Stored.read(document), position
        for position, later in database.events_after(found[0]):  # noqa: B007
            if later.kind == "model":  # written just now
                return self._read_experiment(record)
            replay(later, stored, database.what)
        return position, stored

    def _checkpoint_if_due(self, record: Record) -> None:
        gap = max(_CHECKPOINT_EVENTS, _CHECKPOINT_SHARE * len(record.history))
        if self.position - self._checkpointed < gap or self.tail:
            return
        self._checkpointed = self.position
        with suppress(JournalError):  # a checkpoint only makes opening faster
            latest = self._database.checkpointed()
            if self.position - latest < gap:
                self._checkpointed = latest
            else:
                self._database.checkpoint(self.position, _full_copy(record))


_REFIT = "pass Journal(url, refit=True)"


def _meaning(rule: Expiry | Delay | None, problem: Problem) -> object:
    """Return a value that is equal for two rules that have the same effect.

    For example, one `Expiry` may give its outcome as a number, and another as a dict.
    """
    if isinstance(rule, Expiry):
        with suppress(ValueError):  # the expiry was written for another model
            stated = Silence(rule, problem.model).stated
            return rule.seconds, rule.rounds, {n: np.asarray(v).tolist() for n, v in stated.items()}
        return object()
    return rule


def _full_copy(record: Record) -> bytes:
    return packed(document_of(record.problem, record.history))


def _are_the_same(one: Rows, other: Rows) -> bool:
    if list(one.labels) != list(other.labels) or one.columns.keys() != other.columns.keys():
        return False
    pairs = [(one.arm, other.arm), (one.count, other.count)]
    pairs += [(column, other.columns[name]) for name, column in one.columns.items()]
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
