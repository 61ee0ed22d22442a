"""Pads a model's open dimensions with spare slots, and checks that the padding changes nothing.

An *open dimension* accepts new labels, its *members*, while the bandit runs. A *slot* is a position
along it, and a *spare* slot is kept for a future member.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pytensor.gradient import grad
from pytensor.graph.basic import Variable

from bayesbandits.data.arms import read_labels
from bayesbandits.data.calendar import Step
from bayesbandits.data.fields import Field
from bayesbandits.data.members import Members, slots_for
from bayesbandits.data.types import Label
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.expressions import inline, lift_shapes, without_checks
from bayesbandits.model.graph import ModelGraph, Parameter
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS, each
from bayesbandits.model.time_dims import TIME_REMEDY, time_axis


@dataclass(frozen=True)
class Naming:
    """The labels, names and missing-value codes that users see but the PyMC model does not hold."""

    levels: Mapping[str, Mapping[Label, int]] = field(default_factory=dict)  # by input or outcome
    declared: Members = field(default_factory=dict)  # the open dimensions' first members
    exported: Mapping[str, str] = field(default_factory=dict)  # variables' names in `posterior`
    gaps: Mapping[str, float] = field(default_factory=dict)  # by input, the code for "missing"
    steps: Mapping[str, Step] = field(default_factory=dict)  # of the open dimensions of time


def read_open_dims(given: Any, graph: ModelGraph) -> Members:
    """Validate the names in `open_dims`, and return the labels in each one's coords."""
    members = {}
    for dim in given:
        if not isinstance(dim, str) or not graph.coords.get(dim):
            raise ValueError(
                f"{dim!r} in open_dims is not one of the model's coords: {listing(graph.coords)}"
            )
        members[dim] = read_labels(graph.coords[dim], f"the coords of {dim!r}")
        if len(set(members[dim])) < len(members[dim]):
            raise ValueError(f"the coords of the open dimension {dim!r} must not repeat")
        if any(isinstance(label, tuple) for label in members[dim]):
            raise ValueError(f"the coords of the open dimension {dim!r} must not be tuples")
        held = [name for name in graph.constants if dim in graph.dims.get(name, ())]
        if held:
            raise ModelError(
                f"{dim!r} cannot be open, as a new label would have no entry in {listing(held)}. "
                "Make that an input with a value in each row, or grow it with add_arms()."
            )
    return members


def _spare(dim: str, slot: int) -> str:
    return f"slot {slot} of {dim}"


def with_slots(dim: str, declared: Sequence[Label], members: int) -> list[Label]:
    """Return the declared labels, padded with dummy labels to make room for `members` in all.

    The model is read with these coords. A member that joined later has a dummy label in them.
    """
    return [*declared, *(_spare(dim, slot) for slot in range(len(declared), slots_for(members)))]


def with_labels(graph: ModelGraph, members: Members, naming: Naming) -> ModelGraph:
    """Return a graph whose categorical inputs accept labels, and no longer integer codes.

    These are the inputs that index an open dimension, and the inputs and outcomes in
    `naming.levels`. The graph also gets the codes for missing values, and `members` as its coords.
    """
    fields = dict(graph.fields)
    levels, gaps = naming.levels, naming.gaps
    for name in levels.keys() & fields.keys():
        length = max(levels[name].values()) + 1
        fields[name] = replace(fields[name], codes=levels[name], length=length, labelled=True)
    for name in gaps.keys() & fields.keys():
        fields[name] = replace(fields[name], gap=gaps[name])
    for dim, labels in members.items():
        codes = dict(zip(labels, range(len(labels)), strict=True))
        indices = [f for f in graph.fields.values() if _indexes(f, dim, graph)]
        if not indices:
            raise ModelError(
                f"{dim!r} cannot be open, as no input indexes it alone. Index it directly, as in "
                f"level[store], and give dims={dim!r} to every array that the input indexes."
            )
        step = naming.steps.get(dim)
        for index in indices:
            fields[index.name] = replace(index, codes=codes, labelled=True, open_dim=dim, step=step)
    return replace(
        graph, fields=fields, coords=graph.coords | {d: tuple(m) for d, m in members.items()}
    )


def _indexes(index: Field, dim: str, graph: ModelGraph) -> bool:
    return index.open_dim == dim or _spare(dim, len(graph.coords[dim]) - 1) in index.codes


def _prior_term(parameter: Parameter, declared: ModelGraph) -> Variable:
    """Return a term of a prior that can be compared between the padded and declared models.

    A random walk or AR process has one logp for all its days, which padding always changes. So the
    gradient of that logp on the first day is compared instead.
    """
    axis = time_axis(parameter)
    if axis is None:
        return parameter.logp
    days = next(p.shape[axis] for p in declared.parameters if p.name == parameter.name)
    (logp,) = without_checks(lift_shapes(inline([parameter.logp])))
    slopes: Any = grad(logp.sum(), parameter.value)
    return slopes[(slice(None),) * axis + (0,)] * float(days > 1)


@np.errstate(all="ignore")
def refuse_coupled_members(declared: ModelGraph, padded: Program, dims: Collection[str]) -> None:
    """Raise `ModelError` if adding spare slots changes a prior, a likelihood or the reward.

    The two models are compared at the same parameter values for the declared members.
    """
    graph, columns = padded.graph, dict(padded.probe)
    for name, index in graph.fields.items():
        if index.open_dim:
            columns[name] = columns[name] % len(declared.coords[index.open_dim])

    def parts(graph: ModelGraph) -> tuple[list[str], Kernel]:
        terms = {f"the prior of {p.name!r}": _prior_term(p, declared) for p in graph.parameters}
        terms |= {f"the Potential {name!r}": term for name, term in graph.potentials.items()}
        terms = dict(zip(terms, without_checks(lift_shapes(list(terms.values()))), strict=True))
        terms |= {f"the likelihood of {o.name!r}": o.logp for o in graph.outcomes.values()}
        terms["the reward"] = graph.reward
        return list(terms), Kernel(list(terms.values()), graph.theta, graph.columns, graph.n_rows)

    def cut(values: Any, shape: tuple[int, ...]) -> Any:
        corner: Any = (*map(slice, shape), ...)
        return np.asarray(values)[corner]

    (names, small), (_, large) = parts(declared), parts(graph)
    for theta in each(padded.probe_theta):
        own = [cut(values, p.shape) for values, p in zip(theta, declared.parameters, strict=True)]
        both = small.one(own, columns, PROBE_ROWS), large.one(theta, columns, PROBE_ROWS)
        for name, before, after in zip(names, *both, strict=True):
            # A Potential's terms for the spare slots would move the shared parameters.
            grew = name.startswith("the Potential") and np.shape(before) != np.shape(after)
            if grew or not np.allclose(before, cut(after, np.shape(before)), equal_nan=True):
                raise ModelError(
                    f"{listing(dims)} cannot be open, as {name} changes with the number of its "
                    "members. They must be independent given the shared parameters: use a Normal "
                    "for a ZeroSumNormal, and take no sum, mean or softmax over them. "
                    f"{TIME_REMEDY}"
                )
