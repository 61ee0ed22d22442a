"""Tells whether two models are the same, by their values and not by how they were written.

The keys of `outline` and `readings` are stored in users' files, so they must never change.
"""

from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from scipy import sparse

from bayesbandits.data.types import Array
from bayesbandits.model.expressions import lift_shapes, without_checks
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS, each
from bayesbandits.model.scales import converted

# A placeholder outcome may be impossible, and would then hide every difference.
_OUTCOMES = np.array([1, 0, 2, 0.5, 3])
_RAW = "raw outcomes"
_MOST_NUMBERS = 2**22
_POTENTIALS = "the sum of the Potentials"


def outline(graph: ModelGraph) -> dict[str, Any]:
    return {f"the parameter {p.name!r}": f"of shape {p.shape}" for p in graph.parameters}


def probes(program: Program) -> dict[str, Any]:
    """Return the test values of θ and the test rows at which `readings` evaluates a model.

    They are saved with a bandit, so that another model can later be evaluated at the same values.
    """
    rows = {n: c.copy() for n, c in program.probe.items() if n not in program.arms.columns}
    for name, field in program.schema.outcomes.items():
        values = _OUTCOMES % field.length if field.length else _OUTCOMES
        rows[name][: len(values)].T[...] = values
    names = [parameter.name for parameter in program.graph.parameters]
    found = {"theta": dict(zip(names, program.probe_theta, strict=True)), "rows": rows}
    return found | {_RAW: _OUTCOMES + 1}


@np.errstate(all="ignore")
def readings(program: Program, probes: dict[str, Any]) -> dict[str, Array]:
    """Evaluate the reward, likelihoods and priors at the test values from `probes`.

    Each probe row is tried with each arm, up to a limit on the size, and the arms are summed.
    """
    graph, arms = program.graph, program.arms
    theta = [probes["theta"][p.name].astype(p.value.dtype) for p in graph.parameters]
    width = PROBE_ROWS * sum(prod(field.shape) for field in graph.fields.values())
    count = min(len(arms), max(1, _MOST_NUMBERS // width))
    columns = {name: column[:count].repeat(PROBE_ROWS, 0) for name, column in arms.columns.items()}
    columns |= {name: np.concatenate([rows] * count) for name, rows in probes["rows"].items()}
    n = count * PROBE_ROWS
    by_row = {"the reward": program.rewards(theta, columns, n)}
    for name, likelihood in program.likelihoods.items():
        by_row[f"the likelihood of {name!r}"] = likelihood.by_row(theta, columns, n)
    found = {name: _total(v.reshape(-1, count, PROBE_ROWS)) for name, v in by_row.items()}
    for conversion in program.schema.conversions:
        values = converted(conversion, probes[_RAW])
        found[f"the transform of {conversion.outcome!r}"] = _total(values[..., None])
    names, kernel = program.derive(_prior_terms)
    for name, *terms in zip(names, *map(kernel.one, each(theta)), strict=True):
        found[name] = _total(np.reshape(terms, (len(terms), -1, 1)))
    return found | {_POTENTIALS: found.get(_POTENTIALS, np.zeros((len(theta[0]), 1)))}


def _prior_terms(program: Program) -> tuple[list[str], Kernel]:
    graph = program.graph
    terms = {f"the prior of {p.name!r}": p.logp for p in graph.parameters}
    if graph.potentials:
        terms[_POTENTIALS] = sum(potential.sum() for potential in graph.potentials.values())
    return list(terms), Kernel(without_checks(lift_shapes(list(terms.values()))), graph.theta)


def _total(values: Array) -> Array:
    """Sum the middle axis with unequal weights, so that swapping two arms changes the total.

    The arcsinh keeps one huge term from hiding the others.
    """
    squashed = np.arcsinh(np.nan_to_num(values.astype(float), nan=-1, posinf=1e9, neginf=-1e9))
    return np.linspace(1, 2, values.shape[1]) @ squashed


def digest(program: Program) -> str:
    """Hash the graph itself. Unlike `readings`, this depends on how the model was written."""
    graph, found = program.graph, sha256()
    outputs = [graph.reward, *graph.potentials.values()]
    outputs += [part.logp for part in (*graph.parameters, *graph.outcomes.values())]  # type: ignore[attr-defined]
    numbers = {variable: number for number, variable in enumerate(ancestors(outputs))}
    for variable in numbers:
        node = variable.owner
        if node:
            found.update(f"{node.op}{[numbers[parent] for parent in node.inputs]}".encode())
        elif isinstance(variable, Constant):
            data = variable.data
            data = np.array(sparse.find(data)) if sparse.issparse(data) else data
            found.update(data.tobytes() if hasattr(data, "tobytes") else repr(data).encode())
        else:
            found.update(str(variable.name).encode())
    return found.hexdigest()
