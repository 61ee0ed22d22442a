"""What a journal holds, and how each kind of event changes an experiment."""

from io import BytesIO
from math import nan
from time import time as now
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Label, Row
from bayesbandits.storage.archive import read_archive, write_archive
from bayesbandits.storage.description import Description
from bayesbandits.storage.values import json_reader, to_json

_from_json = json_reader()


class Event(NamedTuple):
    kind: str
    time: float
    body: str  # JSON
    data: bytes | None  # an archive


class ModelChanged(ValueError):
    """No later event can be applied without the new model."""


class Follower(Protocol):
    history: History

    def enter_decision(self, label: Label, inputs: Row, time: float, propensity: float) -> Any: ...
    def enter_values(self, row: int, values: Row, kind: str) -> None: ...
    def enter_past(self, rows: Rows) -> None: ...
    def enter_arms(self, model: Description) -> None: ...
    def enter_retired(self, retired: list[Label]) -> None: ...


def event(kind: str, data: bytes | None = None, **body: Any) -> Event:
    return Event(kind, now(), to_json(body), data)


def packed(document: dict[str, Any]) -> bytes:
    write_archive(file := BytesIO(), document)
    return file.getvalue()


def unpacked(data: bytes | None, what: str) -> dict[str, Any]:
    return read_archive(BytesIO(data or b""), what)


def packed_rows(rows: Rows) -> bytes:
    return packed(
        {"labels": list(rows.labels), "arm": rows.arm, "columns": rows.columns, "count": rows.count}
    )


def apply(event: Event, follower: Follower, what: str) -> None:
    """Applying the latest event again does nothing, in case an interrupt came just after it."""
    kind, body, history = event.kind, _from_json(event.body), follower.history
    if kind == "decision":
        token, _, row = body["id"].partition("-")
        if int(row) == len(history):
            history.ids.credit(token, len(history))
            chance = nan if body["propensity"] is None else body["propensity"]
            follower.enter_decision(body["arm"], body["inputs"], event.time, chance)
    elif kind in ("outcome", "expiry", "correction"):
        follower.enter_values(history.find(body["id"]), body["values"], kind)
    elif kind == "past":
        if body["after"] == len(history):
            data = unpacked(event.data, what)
            never = np.full(len(data["arm"]), nan)
            follower.enter_past(
                Rows(data["labels"], data["arm"], data["columns"], data["count"], never, never)
            )
    elif kind == "arms":
        follower.enter_arms(unpacked(event.data, what)["model"])
    elif kind == "retired":
        follower.enter_retired(body["arms"])
    elif kind == "model":
        raise ModelChanged(
            f"another worker has changed the model in {what}. Pass the new model to set_model(), "
            "or open the journal again with it."
        )
    else:
        raise ValueError(f"{what} has an event of the unknown kind {kind!r}. Upgrade bayesbandits.")
