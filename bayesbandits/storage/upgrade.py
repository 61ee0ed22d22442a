"""Converts what earlier releases stored to the current format. No other module knows of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Row
from bayesbandits.loop.loop import HasHistory
from bayesbandits.loop.updater import Updater
from bayesbandits.storage.archive import FORMAT, MARK

type Document = dict[str, Any]


def upgraded(document: Document, schema: Schema | None = None) -> Document:
    """Convert a document. `schema` belongs to the model that a saved bandit is loaded with."""
    if document[MARK] <= 2:  # format 1 is format 2 with none of its optional keys
        _from_2(document, schema)
    return document | {MARK: FORMAT}


def _from_2(document: Document, schema: Schema | None) -> None:
    if "model" in document:
        model = document["model"]
        model.setdefault("scales", {})
        if model["probes"] and "raw outcomes" not in model["probes"]:
            model["probes"]["raw outcomes"] = np.ones(1)
            model["readings"] |= {f"the transform of {f['name']!r}": None for f in model["fields"]}
    if "history" in document:
        document["history"].setdefault("offers", [])
        document["history"]["ids"].setdefault("given", [])
    # An expiry's bare number was on the outcome's scale, after any transform in `observed=`.
    expiry = document.get("rules", {}).get("expiry", {}).get("arguments")
    if expiry and schema and schema.conversions:
        outcome = expiry["outcome"]
        if not isinstance(outcome["value"], dict):
            outcome["value"] = {schema.conversions[0].outcome: outcome["value"]}


def with_learned_settings(description: Document, model: Model) -> Document:
    """Update a description saved before the library's model builders estimated any settings.

    Builders now estimate some arguments from the rows, such as `noise_sd`. Those arguments used to
    default to 0 or 1, and the model's graph still holds these values. Only an estimated `noise_sd`
    adds a parameter, "variance". So the old model is described as the current one at a variance of
    1.
    """
    if "learned" in description:
        return description
    new: Document = description | {"learned": list(model.learned_settings)}
    if "noise_sd" in model.learned_settings and "variance" not in new["probes"].get(
        "theta", ["variance"]
    ):
        theta = new["probes"]["theta"]
        ones = np.ones(len(next(iter(theta.values()))))
        new["probes"] = new["probes"] | {"theta": theta | {"variance": ones}}
        new["outline"] = new["outline"] | {"the parameter 'variance'": "of shape ()"}
        new["readings"] = new["readings"] | {"the prior of 'variance'": None}
    return new


def skips_days(description: Document, model: Model) -> bool:
    """Tell whether an older file numbered a time dimension's labels in order of arrival.

    The model now numbers them by the calendar, which also counts the days that had no rows.
    """
    steps = {
        field["name"]: field.get("step") for field in description["fields"] if field.get("open_dim")
    }
    return any(field.step and steps.get(field.name, 1) is None for field in model.open_inputs)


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
