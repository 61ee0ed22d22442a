"""Rewrites a model that declares its own delay, so that an unreported outcome is censored.

The *wait* is the time from a decision to its success. A decision with no report so far may have
failed, or its success may be still to come.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.data.fields import Field
from bayesbandits.data.types import Columns
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.graph import ModelGraph, Outcome, for_any_rows
from bayesbandits.model.program import Program

# The new inputs, under names that PyMC does not allow.
AFTER, AGE, STATE = "::after", "::age", "::state"
# The values of STATE. With BY_AGE, the outcome says whether a success had come by the time AGE, and
# any success came later than AFTER. With AT_AGE, the success came at exactly AGE. With FINAL, the
# outcome is known for good.
BY_AGE, AT_AGE, FINAL = 0, 1, 2


def censored(program: Program, time: str) -> Program:
    """Return a program whose binary outcome has a likelihood that allows for the wait.

    The parameters and the reward are unchanged. `time` names the observed variable that is the
    wait, or else a variable that is the mean of an exponential wait.
    """
    graph, (name,) = program.graph, program.binary_outcomes
    fields = [Field(AFTER), Field(AGE), Field(STATE, (), "int64", True, 3)]
    new = {field.name: pt.vector(dtype=field.dtype) for field in fields}
    graph = replace(
        graph,
        columns=graph.columns | new,
        fields=graph.fields | {field.name: field for field in fields},
        placeholders={**graph.placeholders, **dict.fromkeys(new, np.ones(1)), AFTER: np.zeros(1)},
    )
    age, after = new[AGE], new[AFTER]
    outcomes = dict(graph.outcomes)
    if time in outcomes and time != name:
        law = outcomes.pop(time).dist
        log_density, arrived = _own_law(law, age, graph)
        early = pt.switch(after > 0, _own_law(law, pt.switch(after > 0, after, age), graph)[1], 0.0)
    else:
        mean = _mean_wait(program, time)
        log_density = -pt.log(mean) - age / mean
        arrived, early = -pt.expm1(-age / mean), -pt.expm1(-after / mean)
    outcome = outcomes[name]
    arrived = pt.switch(pt.eq(new[STATE], FINAL), 1.0, arrived)
    between = pt.log(pt.maximum(arrived - early, 1e-300))
    chance = outcome.params[0]
    timing = pt.switch(pt.eq(new[STATE], AT_AGE), log_density, between)
    logp = pt.switch(graph.columns[name], pt.log(chance) + timing, pt.log1p(-chance * arrived))
    logp = pt.switch((chance >= 0) & (chance <= 1), logp, -np.inf)
    outcomes[name] = Outcome(name, "censored Bernoulli", [], logp, outcome.dist)
    censored = Program(replace(graph, outcomes=outcomes, observed_transforms={}), program.arms)
    known_at_once = {*program.schema.reward_reads, *program.arms.columns, *new}
    late = [read for read in censored.schema.outcome_reads[name] if read not in known_at_once]
    if late:
        raise ModelError(
            f"the wait for {name!r} reads {listing(late)}, which the reward does not, so a "
            "decision that has no report yet might lack it. Let the reward read it too."
        )
    return censored


def as_final(columns: Columns, n: int) -> Columns:
    """Add the inputs that tell a censored program that these rows' outcomes are final.

    It then gives the rows the same likelihood as the uncensored program does.
    """
    return {**columns, AFTER: np.zeros(n), AGE: np.ones(n), STATE: np.full(n, FINAL)}


def _own_law(dist: Variable, age: Variable, graph: ModelGraph) -> tuple[Variable, Variable]:
    """Return the log density and the CDF of the wait's distribution, at each row's age."""
    try:
        parts = [pm.logp(dist, age), pt.exp(pm.logcdf(dist, age))]
    except NotImplementedError:
        raise ModelError(
            "the distribution of the wait needs a logcdf, and has none. Use one that has, such as "
            "an Exponential, a Weibull or a LogNormal."
        ) from None
    if not dist.dtype.startswith("float"):
        raise ModelError(
            "the distribution of the wait must be continuous. Use one such as an Exponential, a "
            "Weibull or a LogNormal."
        )
    log_density, arrived = for_any_rows(parts, graph.columns, graph.n_rows)
    return log_density, arrived


def _mean_wait(program: Program, time: str) -> Variable:
    """Find the mean of an exponential wait: one scalar for all the rows, or a value for each."""
    graph = program.graph
    shared = {p.name: p.value for p in graph.parameters} | graph.deterministics
    if time in shared and shared[time].ndim:
        raise ModelError(
            f"{time!r} has several values, and none for each row. Name a pm.Deterministic that "
            f"indexes it, such as {time}[arm]."
        )
    return shared[time] if time in shared else program.quantities((time,)).outputs[0]
