"""Brings what an earlier release stored up to today's format. Nothing else knows of those."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Row
from bayesbandits.loop.events import HasHistory
from bayesbandits.loop.updater import Updater
from bayesbandits.storage.archive import FORMAT, MARK

type Document = dict[str, Any]


def upgraded(document: Document, schema: Schema | None = None) -> Document:
    """`schema` is that of the model which a saved bandit is loaded with."""
    for upgrade in [_from_1, _from_2][document[MARK] - 1 :]:
        upgrade(document, schema)
    return document | {MARK: FORMAT}


def _from_1(document: Document, schema: Schema | None) -> None:
    """Format 1 had no scales, no ids of the caller's own, and no sets of candidates."""
    if "model" in document:
        document["model"].setdefault("scales", {})
    if "history" in document:
        document["history"].setdefault("offers", [])
        document["history"]["ids"].setdefault("given", [])


def _from_2(document: Document, schema: Schema | None) -> None:
    """An expiry's bare number was on the outcome's scale, after any transform in `observed=`."""
    expiry = document.get("rules", {}).get("expiry", {}).get("arguments")
    if expiry and schema and schema.conversions:
        outcome = expiry["outcome"]
        if not isinstance(outcome["value"], dict):
            outcome["value"] = {schema.conversions[0].outcome: outcome["value"]}


@dataclass
class Expired:
    """A journal's `expiry` event, up to format 2. Each worker now expires decisions itself."""

    row: int
    values: Row

    def update_agent(self, updater: Updater, history: History) -> None:
        if updater.silence is None:
            updater.queue_refit()

    def update_record(self, record: HasHistory) -> None:
        for name, value in self.values.items():
            record.history.assume(np.array([self.row]), name, value)
