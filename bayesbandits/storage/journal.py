"""The log that several workers share, in a database."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bayesbandits.choice.problem import Problem
from bayesbandits.data.rows import Rows
from bayesbandits.errors import JournalError, ModelError
from bayesbandits.loop.events import Event, Learned, Record, Replaced, Reported, ReportedInBulk
from bayesbandits.loop.log import Checked, Log
from bayesbandits.storage.archive import refusing_damage
from bayesbandits.storage.database import Database, Taken
from bayesbandits.storage.description import describe, differences
from bayesbandits.storage.events import Entry, decode, encode, entry, packed, replay, unpacked
from bayesbandits.storage.settings import Journal
from bayesbandits.storage.stored import Stored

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
        # Past rows whose commit failed, in case only its reply was lost; and those that had landed.
        self._unsure: Entry | None = None
        self._landed: Rows | None = None

    def commit(
        self,
        record: Record,
        events: Sequence[Event],
        position: int,
        recheck: Callable[[Sequence[Event]], Checked],
    ) -> None:
        if events and isinstance(events[0], Reported | ReportedInBulk):
            self._checkpoint_if_due(record)
        database = self._database
        events, entries = self._encoded(events, record)
        for _ in range(_TRIES_WITHOUT_A_LOCK):
            if len(entries) > 1:
                break
            try:
                if entries or position >= self.position:
                    database.append(entries, position)
                    return self._committed(record, events, position + len(entries))
            except Taken:
                pass
            events, position = recheck(events)
            events, entries = self._encoded(events, record)
        with database.exclusive():
            if position != self.position or any(database.events_after(position)):
                events, position = recheck(events)
                events, entries = self._encoded(events, record)
            database.append(entries, position)
        self._committed(record, events, position + len(entries))

    def _encoded(
        self, events: Sequence[Event], record: Record
    ) -> tuple[Sequence[Event], list[Entry]]:
        """Unlike an outcome, past rows have no id to show that a call is a repeat."""
        if not (events and isinstance(events[0], Learned)):
            return events, list(encode(events, record))
        landed, self._landed = self._landed, None
        if landed is not None and _are_the_same(landed, events[0].rows):
            return [], []
        (self._unsure,) = encode(events, record)
        return events, [self._unsure]

    def _committed(self, record: Record, events: Sequence[Event], position: int) -> None:
        self.position, self.tail = position, (len(record.history), events)
        self._database.position = position

    def news(self, record: Record) -> Iterator[tuple[int, Event]]:
        database = self._database
        for position, found in database.events_after(self.position) if self.position else ():
            if found.kind == "model":
                self._model_changed_at = position
            event = decode(found, record, database.what)
            if isinstance(event, Learned) and found == self._unsure:
                self._landed = event.rows
            yield position, event
            database.position = position

    def read_with(self, record: Record, problem: Problem) -> tuple[Replaced, int]:
        position, stored = self._read_whole(record)
        opening = not self.position
        if opening or self._model_changed_at > self.position:
            try:
                problem = stored.matched(problem, self._database.what, _REFIT)
                return Replaced(problem, stored.history, is_new=False), position
            except ModelError:
                if opening and not self._refit:
                    raise
                problem = stored.with_added_arms(problem) if opening else problem
        problem, history = stored.translated(problem)
        # Workers that are deployed together all come here, and the first has done the work.
        return Replaced(problem, history, bool(differences(stored.model, problem))), position

    def disconnect(self) -> None:
        self._database.disconnect()

    def _read_whole(self, record: Record) -> tuple[int, Stored]:
        database = self._database
        if (found := database.latest_whole()) is None:
            with suppress(Taken):
                database.append([entry("model", _whole(record))], 0)
            found = database.latest_whole() or (1, b"")
        position, document = found[0], unpacked(found[1], database.what)
        with refusing_damage(database.what):
            stored, self._checkpointed = Stored.read(document), position
        for position, later in database.events_after(found[0]):  # noqa: B007
            if later.kind == "model":  # written just now
                return self._read_whole(record)
            replay(later, stored, database.what)
        return position, stored

    def _checkpoint_if_due(self, record: Record) -> None:
        gap = max(_CHECKPOINT_EVENTS, _CHECKPOINT_SHARE * len(record.history))
        if self.position - self._checkpointed < gap or self.tail:
            return
        self._checkpointed = self.position
        with suppress(JournalError):  # a checkpoint only makes opening faster
            if self.position - (latest := self._database.checkpointed()) < gap:
                self._checkpointed = latest
            else:
                self._database.checkpoint(self.position, _whole(record))


_REFIT = "pass Journal(url, refit=True)"


def _whole(record: Record) -> bytes:
    problem = record.problem
    return packed(Stored(describe(problem), list(problem.retired), record.history).document())


def _are_the_same(one: Rows, other: Rows) -> bool:
    if list(one.labels) != list(other.labels) or one.columns.keys() != other.columns.keys():
        return False
    pairs = [(one.arm, other.arm), (one.count, other.count)]
    pairs += [(column, other.columns[name]) for name, column in one.columns.items()]
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
