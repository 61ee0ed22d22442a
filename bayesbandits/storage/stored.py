"""An experiment as data: the part of a snapshot or journal that every later release can read.

A *problem* is a model with the arms and coords added to it, and a list of its retired arms. An
*open dimension* is a dimension of the model, such as stores, that new labels may join.
"""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self

import numpy as np

from bayesbandits.choice.problem import Problem
from bayesbandits.data.arms import Arms
from bayesbandits.data.fields import Field
from bayesbandits.data.growth import Growth
from bayesbandits.data.history import History
from bayesbandits.data.ids import Ids
from bayesbandits.data.members import Members
from bayesbandits.data.model_free import MeansTable
from bayesbandits.data.translation import translate
from bayesbandits.data.types import Label
from bayesbandits.errors import ModelError
from bayesbandits.model.scales import refuse_other_scale
from bayesbandits.storage.description import (
    Description,
    arm_differences,
    describe,
    differences,
    read_fields,
)
from bayesbandits.storage.upgrade import skips_days

_MOST_DIFFERENCES = 6


@dataclass
class Stored:
    """An experiment's history and retired arms, with a description of its model.

    It needs no PyMC model, so a journal's events can be replayed on it before the user's model is
    compared with the stored one.
    """

    model: Description
    retired: list[Label]
    history: History

    @classmethod
    def read(cls, document: dict[str, Any]) -> Self:
        return cls(document["model"], document["retired"], read_history(document["history"]))

    def grow(self, model: Description) -> None:
        self.model = model
        self.history.fields |= {field.name: field for field in read_fields(model)}

    def admit(self, newcomers: Members) -> None:
        """Add new labels to the stored model's open dimensions.

        This works in place, because replaying a journal may call it thousands of times.
        """
        for field in self.model["fields"]:
            dim = field.get("open_dim")
            labels = newcomers.get(dim)
            if labels:
                codes = field["codes"]
                members = self.model["coords"].setdefault(dim, [*codes])
                codes.update(zip(labels, count(len(codes))))
                if len(members) < len(codes):  # another input may index the same dimension
                    members += labels
                self.history.fields[field["name"]] = Field(**field)

    def matched(self, problem: Problem, what: str, remedy: str) -> Problem:
        """Add the stored arms and coords to a problem, or raise an error if its model differs."""
        if skips_days(self.model, problem.model):
            raise ModelError(f"{what} numbers its days in an older way")
        problem = grown(problem.reading(self.history.fields), self.model)
        found = differences(self.model, problem)
        if not found:
            self.history.fields |= problem.model.schema.fields  # a file has their coords as text
            return replace(problem, retired=tuple(self.retired))
        shown = found[:_MOST_DIFFERENCES]
        if len(found) > _MOST_DIFFERENCES:
            shown.append("...")
        raise ModelError(
            f"the model is not the one in {what}: {'; '.join(shown)}. To refit this model to the "
            f"history, {remedy}."
        )

    def with_added_arms(self, problem: Problem) -> Problem:
        """Return the problem with the arms that were added to the stored model after it was built.

        They are added only if the two models were built with the same arms.
        """
        declared = Arms(**self.model["arms"]).take(np.arange(self.model["declared"]))
        arms = problem.model.arms
        same = declared.columns.keys() == arms.columns.keys()
        if same and not arm_differences(declared, arms):
            # Dimensions of time are left out. The labels in the history add those days again, in
            # their right places.
            days = [field.open_dim for field in problem.model.open_inputs if field.step]
            coords = {dim: own for dim, own in self.model["coords"].items() if dim not in days}
            return grown(problem, self.model | {"coords": coords})
        return problem

    def translated(self, problem: Problem) -> tuple[Problem, History]:
        """Rewrite the history in terms of a different model, so that the model can be refitted."""
        if self.history.tally()[0]:
            refuse_other_scale(self.model["scales"], problem.model.schema)
        problem = problem.with_members_of(self.history)
        history = translate(self.history, Arms(**self.model["arms"]), problem.model)
        return problem.keeping_retired(self.retired), history


def document_of(problem: Problem, history: History) -> dict[str, Any]:
    """Return an experiment as the data that `Stored.read` takes."""
    return {
        "model": describe(problem),
        "retired": list(problem.retired),
        "history": write_history(history),
    }


def grown(problem: Problem, model: Description) -> Problem:
    """Return `problem` with the arms and coords that were added to the stored model.

    `model` describes the stored model. If the user's model cannot take the additions, return
    `problem` unchanged.
    """
    arms, declared = Arms(**model["arms"]), model["declared"]
    added = arms.take(np.arange(declared, len(arms)))
    try:
        data = model["data"]
        if isinstance(problem.model, MeansTable) and data:
            # Keep the user's means for the old arms, so that an edit to them is detected.
            own = problem.model.structure.means
            data = {"means": np.vstack([own, data["means"][len(own) :]])}
        problem = problem.grown(Growth(list(added.labels), added.columns, model["coords"], data))
    except (ValueError, LookupError):
        return problem  # it is another model, as its differences will show
    return replace(problem, declared=declared, coords=model["coords"], data=model["data"])


def write_history(history: History) -> dict[str, Any]:
    tokens, owners = np.unique(np.array(history.ids.tokens, str), return_inverse=True)
    return {
        "fields": [field.stored() for field in history.fields.values()],
        "outcomes": list(history.outcomes),
        "labels": list(history.labels),
        "ids": {
            "tokens": tokens.tolist(),
            "owners": owners,
            "starts": np.array(history.ids.starts),
            "given": list(map(list, history.ids.given.items())),
        },
        "offers": history.offers,
        "arrays": [[*key, np.array(buffer)] for key, buffer in history.buffers().items() if buffer],
    }


def read_history(written: dict[str, Any]) -> History:
    fields, ids = read_fields(written), written["ids"]
    history = History({field.name: field for field in fields}, written["outcomes"])
    tokens = [ids["tokens"][i] for i in ids["owners"].tolist()]
    history.ids = Ids(tokens, ids["starts"].tolist(), ids["given"])
    history.offers = written["offers"]
    for label in written["labels"]:
        history.code(label)
    buffers = history.buffers()
    for *key, values in written["arrays"]:
        buffer = buffers[tuple(key)]
        buffer.frombytes(values.astype(buffer.typecode, copy=False).tobytes())
    history.has_expiries = any(flags.used for flags in history.assumed.values())
    return history
