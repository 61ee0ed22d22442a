"""Events as a journal keeps them. docs/formats.md describes each kind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO
from math import nan
from time import time as now
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.errors import StaleModelError
from bayesbandits.loop.decision import decisions_in_bulk
from bayesbandits.loop.loop import (
    Amended,
    ArmsChanged,
    Decided,
    DecidedInBulk,
    Event,
    Learned,
    Record,
    Reported,
    ReportedInBulk,
)
from bayesbandits.storage.archive import read_archive, refusing_damage, write_archive
from bayesbandits.storage.arguments import write_arguments
from bayesbandits.storage.description import describe
from bayesbandits.storage.stored import Stored, document_of, grown
from bayesbandits.storage.upgrade import Expired, upgraded
from bayesbandits.storage.values import json_reader, to_json

_from_json = json_reader()


class Entry(NamedTuple):
    """One row of the journal's table of events."""

    kind: str
    time: float
    body: str  # JSON
    data: bytes | None  # an archive


def entry(kind: str, data: bytes | None = None, **body: Any) -> Entry:
    return Entry(kind, now(), to_json(body), data)


def packed(document: dict[str, Any]) -> bytes:
    file = BytesIO()
    write_archive(file, document)
    return file.getvalue()


def unpacked(data: bytes | None, what: str) -> dict[str, Any]:
    document = read_archive(BytesIO(data or b""), what)
    with refusing_damage(what):
        return upgraded(document)


def encode(changes: Sequence[Event], record: Record) -> Iterator[Entry]:
    """Turn events into journal entries. `record` is the bandit's state before the events."""
    history, row = record.history, len(record.history)
    for event in changes:
        if isinstance(event, Decided):
            chance = event.propensity if event.propensity >= 0 else None
            body = {"arm": event.label, "inputs": event.inputs, "propensity": chance}
            body |= _given(
                own_id=event.own_id, available=event.offer, follows=event.follows or None
            )
            yield Entry(
                "decision", event.time, to_json({"id": f"{event.token}-{row}"} | body), None
            )
            row += 1
        elif isinstance(event, Reported):
            body = {"id": history.ids.of(event.row), "values": event.values}
            yield entry(event.kind, None, **body, **_given(at=event.at))
        elif isinstance(event, ReportedInBulk):
            data = {"rows": event.rows, "values": event.values, "at": event.at}
            yield entry("outcomes", packed(data))
        elif isinstance(event, Amended) and event.label is None:
            yield entry("cancelled", id=history.ids.of(event.row))
        elif isinstance(event, Amended):
            yield entry(
                "played", id=history.ids.of(event.row), arm=event.label, inputs=event.inputs
            )
        elif isinstance(event, DecidedInBulk):
            made = decisions_in_bulk(event.token, replace(event.rows, start=row))
            for d in made:
                body = {"id": d.id, "arm": d.arm, "inputs": d.inputs, "propensity": None}
                if event.rows.follows is not None and d is not made[0]:
                    body["follows"] = True
                yield Entry("decision", event.rows.time.item(0), to_json(body), None)
        elif isinstance(event, Learned):
            rows = event.rows
            table = {"arm": rows.arm, "columns": rows.columns, "count": rows.count}
            table |= _given(past_time=rows.past_time)
            yield entry("past", packed({"labels": list(rows.labels)} | table), after=row)
        elif isinstance(event, ArmsChanged) and event.grows:
            added = list(event.problem.model.arms.labels[len(record.problem.model.arms) :])
            yield entry("arms", packed({"model": describe(event.problem)}), arms=added)
        elif isinstance(event, ArmsChanged) and event.problem.model is not record.problem.model:
            known = {field.open_dim: len(field.codes) for field in record.problem.model.open_inputs}
            coords = event.problem.coords
            new = {d: coords[d][n:] for d, n in known.items() if len(coords.get(d, ())) > n}  # type: ignore[index, arg-type]
            yield entry("members", labels=new)
        elif isinstance(event, ArmsChanged):
            yield entry("retired", arms=list(event.problem.retired))
        elif event.is_new:
            yield model_entry(packed(document_of(event.problem, event.history)), record)


def model_entry(whole: bytes, record: Record) -> Entry:
    return entry("model", whole, silence=write_arguments(record.rules.silence))


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def decode(found: Entry, record: Record, what: str) -> Any:
    """Turn a journal entry into the event that a running bandit applies."""
    if found.kind == "arms":
        problem = grown(record.problem, unpacked(found.data, what)["model"])
        return ArmsChanged(problem, grows=not problem.model.has_same_slots(record.problem.model))
    if found.kind == "members":
        return ArmsChanged(record.problem.admitting(_from_json(found.body)["labels"]), grows=False)
    if found.kind == "retired":
        retired = tuple(_from_json(found.body)["arms"])
        return ArmsChanged(replace(record.problem, retired=retired), grows=False)
    return _decode_rows(found, record.history, what)


def replay(found: Entry, stored: Stored, what: str) -> None:
    """Apply a journal entry to stored data, which has a description of the model but no model."""
    if found.kind == "arms":
        stored.grow(unpacked(found.data, what)["model"])
    elif found.kind == "members":
        stored.admit(_from_json(found.body)["labels"])
    elif found.kind == "retired":
        stored.retired = _from_json(found.body)["arms"]
    else:
        _decode_rows(found, stored.history, what).update_record(stored)


def _decode_rows(found: Entry, history: History, what: str) -> Any:
    kind, body = found.kind, _from_json(found.body)
    if kind == "decision":
        chance = nan if body["propensity"] is None else body["propensity"]
        token = body["id"].partition("-")[0]
        optional = map(body.get, ("own_id", "available", "follows"))
        return Decided(token, body["arm"], body["inputs"], found.time, chance, *optional)
    if kind == "expiry":
        return Expired(history.find(body["id"]), body["values"])
    if kind in ("outcome", "correction"):
        return Reported(kind, history.find(body["id"]), body["values"], at=body.get("at"))  # type: ignore[arg-type]
    if kind == "outcomes":
        data = unpacked(found.data, what)
        return ReportedInBulk(data["rows"], data["values"], at=data["at"])
    if kind in ("cancelled", "played"):
        return Amended(history.find(body["id"]), body.get("arm"), body.get("inputs", {}))
    if kind == "past":
        data = unpacked(found.data, what)
        never = np.full(len(data["arm"]), nan)
        rows = Rows(data["labels"], data["arm"], data["columns"], data["count"], never, never)
        return Learned(replace(rows, past_time=data.get("past_time")))
    if kind == "model":
        raise StaleModelError(
            f"another worker has changed the model in {what}, or its Expiry or Delay. Pass the new "
            "model to set_model(), or open the journal again with it."
        )
    raise ValueError(f"{what} has an event of the unknown kind {kind!r}. Upgrade bayesbandits.")
