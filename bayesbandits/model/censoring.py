"""Rewrites a model for successes that come late, and for silence that may yet end in one."""

from dataclasses import replace
from math import log

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.data.fields import Field
from bayesbandits.data.tables import free_name
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.graph import ModelGraph, Outcome, Parameter, for_any_rows
from bayesbandits.model.program import Program

# The new inputs, under names that PyMC does not allow.
ARM, AGE, STATE = "::arm", "::age", "::state"
# A row's outcome is that by its age, or came at exactly that age, or is final.
BY_AGE, AT_AGE, FINAL = 0, 1, 2


def censored_outcome(graph: ModelGraph) -> str:
    found = [name for name, outcome in graph.outcomes.items() if outcome.family == "Bernoulli"]
    if len(found) != 1 or graph.fields[found[0]].shape:
        raise ModelError(
            f"a Delay needs exactly one pm.Bernoulli outcome, and the model has {listing(found)}"
        )
    return found[0]


def censored(program: Program, guess: float, time: str | None) -> Program:
    """Return a program with the same reward, whose first parameters are the model's own."""
    graph, name = program.graph, censored_outcome(program.graph)
    # One more slot serves the labels that come only in `available=`.
    slots = len(program.arms) + 1
    fields = [Field(ARM, (), "int64", True, slots), Field(AGE), Field(STATE, (), "int64", True, 3)]
    new = {field.name: pt.vector(dtype=field.dtype) for field in fields}
    graph = replace(
        graph,
        columns=graph.columns | new,
        fields=graph.fields | {field.name: field for field in fields},
        placeholders={**graph.placeholders, **dict.fromkeys(new, np.ones(1))},
    )
    age, outcomes = new[AGE], dict(graph.outcomes)
    if time in outcomes and time != name:
        log_density, arrived = _own_law(outcomes.pop(time).dist, age, graph)
    else:
        if time is None:
            graph = _with_waits(graph, program, guess)
        mean = graph.theta[-1][new[ARM]] if time is None else _mean_wait(program, time)
        log_density, arrived = -pt.log(mean) - age / mean, -pt.expm1(-age / mean)
    outcome, arrived = outcomes[name], pt.switch(pt.eq(new[STATE], FINAL), 1.0, arrived)
    chance, timing = (
        outcome.params[0],
        pt.switch(pt.eq(new[STATE], AT_AGE), log_density, pt.log(arrived)),
    )
    logp = pt.switch(graph.columns[name], pt.log(chance) + timing, pt.log1p(-chance * arrived))
    logp = pt.switch((chance >= 0) & (chance <= 1), logp, -np.inf)
    outcomes[name] = Outcome(name, "censored Bernoulli", [], logp, outcome.dist)
    return Program(replace(graph, outcomes=outcomes, observed_transforms={}), program.arms)


def _own_law(dist: Variable, age: Variable, graph: ModelGraph) -> tuple[Variable, Variable]:
    try:
        parts = [pm.logp(dist, age), pt.exp(pm.logcdf(dist, age))]
    except NotImplementedError:
        raise ModelError("the distribution of the wait needs a logcdf, and has none") from None
    if not dist.dtype.startswith("float"):
        raise ModelError("the distribution of the wait must be continuous, as waits are binned")
    log_density, arrived = for_any_rows(parts, graph.columns, graph.n_rows)
    return log_density, arrived


def _mean_wait(program: Program, time: str) -> Variable:
    """A variable that reads no row has one value for all the arms."""
    graph = program.graph
    shared = {p.name: p.value for p in graph.parameters} | graph.deterministics
    if time in shared and shared[time].ndim:
        raise ModelError(
            f"{time!r} has several values, and none for each row. Name a pm.Deterministic that "
            f"indexes it, such as {time}[arm]."
        )
    return shared[time] if time in shared else program.quantities((time,)).outputs[0]


def _with_waits(graph: ModelGraph, program: Program, guess: float) -> ModelGraph:
    labels, name = tuple(program.arms.labels), free_name("mean_wait", graph.names)
    dim = "arm" if graph.coords.get("arm", labels) == labels else free_name("arm", graph.coords)
    value = pt.tensor(name, dtype="float64", shape=(len(labels) + 1,))
    dist = pm.LogNormal.dist(log(guess), 1.0, shape=value.type.shape)
    (logp,) = for_any_rows([pm.logp(dist, value)], {}, graph.n_rows)
    waits = Parameter(name, value, dist, logp, pm.distributions.transforms.log, value.type.shape)
    return replace(
        graph,
        parameters=[*graph.parameters, waits],
        dims=graph.dims | {name: (dim,)},
        coords=graph.coords | {dim: labels},
    )
