"""What a file records about a model: enough to say how another model differs from it.

A *problem* is a model with the arms and coords added to it, and a list of its retired arms.
"""

from typing import Any

import numpy as np

from bayesbandits.choice.problem import Problem
from bayesbandits.data.arms import Arms
from bayesbandits.data.fields import Field
from bayesbandits.errors import listing
from bayesbandits.model.scales import scales_of
from bayesbandits.storage.upgrade import with_learned_settings

type Description = dict[str, Any]


def describe(problem: Problem) -> Description:
    model, probes = problem.model, problem.model.probes()
    return {
        "arms": {"labels": list(model.arms.labels), "columns": model.arms.columns},
        "fields": [field.stored() for field in model.schema.fields.values()],
        "outline": _outline(problem),
        "probes": probes,
        "readings": model.readings(probes),
        "scales": scales_of(model.schema),
        "learned": list(model.learned_settings),
        "declared": problem.declared,
        "coords": problem.coords,
        "data": problem.data,
    }


def _outline(problem: Problem) -> dict[str, Any]:
    """Describe the model's structure. The keys are stored in users' files, so never change them."""
    schema = problem.model.schema
    outline = {"the goal": "to maximise" if problem.sign > 0 else "to minimise"}
    for name, field in schema.fields.items():
        role = "context" if name not in problem.model.arms.columns else "arm input"
        role = "outcome" if name in schema.outcomes else role
        outline[f"the {role} {name!r}"] = f"{field.dtype} of shape {field.shape}"
    region = problem.model.arms.region
    if region:
        for name, part in region.parts.items():
            outline[f"the region of {name!r}"] = repr(part)
    return outline | problem.model.outline()


def differences(old: Description, problem: Problem) -> list[str]:
    """List in words how a problem's model differs from a stored one, the structure first."""
    old = with_learned_settings(old, problem.model)
    before, now = old["outline"], _outline(problem)
    found = []
    for name in sorted({*old["learned"]} ^ {*problem.model.learned_settings}):
        was, now_is = ("learned", "given") if name in old["learned"] else ("given", "learned")
        found.append(f"{name} was {was} and is {now_is}")
    for part in before | now:
        if part not in now:
            found.append(f"{part} is missing")
        elif part not in before:
            found.append(f"{part} is new")
        elif before[part] != now[part]:
            found.append(f"{part} was {before[part]} and is {now[part]}")
    found = arm_differences(Arms(**old["arms"]), problem.model.arms) + found
    if found:
        return found
    for field in read_fields(old):
        own = problem.model.schema.fields[field.name]
        if (own.length, own.codes) != (field.length, field.codes) or own.reorders(field):
            found.append(f"the coords of {field.name!r} differ")
    if found:
        return found
    readings = problem.model.readings(old["probes"])
    return [
        f"{part} differs"
        for part in old["readings"] | readings
        if old["readings"].get(part, ()) is not None  # None: an older file did not record it
        and not _close(old["readings"].get(part), readings.get(part))
    ]


def arm_differences(old: Arms, arms: Arms) -> list[str]:
    if list(old.labels) != list(arms.labels):
        lost = [label for label in old.labels if label not in arms.positions]
        new = [label for label in arms.labels if label not in old.positions]
        found = [f"the arms {listing(lost)} are missing"] if lost else []
        found += [f"the arms {listing(new)} are new"] if new else []
        return found or ["the arms are in another order"]
    return [
        f"the arms' values of {name!r} differ"
        for name, column in old.columns.items()
        if name in arms.columns and not _close(column, arms.columns[name])
    ]


def _close(old: Any, new: Any) -> bool:
    if old is None or new is None or old.shape != new.shape:
        return False
    return np.allclose(old, new, rtol=1e-9, atol=1e-10)


def read_fields(written: dict[str, Any]) -> list[Field]:
    return [Field(**field) for field in written["fields"]]
