"""Rewrites a model from `pymc.dims` or `pymc_extras.marginalize` with ordinary variables."""

from dataclasses import dataclass, replace
from typing import Any

import pymc as pm
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.model.expressions import Substitution, expand, op_of

_KINDS = ("free_RVs", "observed_RVs", "deterministics", "potentials", "data_vars")


@dataclass(frozen=True)
class Entry:
    """One named variable of a model."""

    name: str
    kind: str
    variable: Variable
    dims: Any = None
    observed: Variable | None = None
    transform: Any = None


def plain(model: Any) -> Any:
    """Return an equivalent model that the reader can take, or the same one if it already can."""
    if not isinstance(model, pm.Model):
        return model
    entries = entries_of(model)
    variables = list(ancestors([entry.variable for entry in entries]))
    marginal, named = any(_is_marginal(op_of(v)) for v in variables), any(map(has_dims, variables))
    if not (marginal or named):
        return model
    entries = _unmarginalized(entries) if marginal else entries
    if named:
        from bayesbandits.model.reading.dims import lowered  # imports pymc.dims

        entries = lowered(entries)
    return assembled(model, entries)


def entries_of(model: pm.Model) -> list[Entry]:
    kinds = {variable: kind for kind in _KINDS for variable in getattr(model, kind)}
    return [
        Entry(
            name,
            kinds[variable],
            variable,
            model.named_vars_to_dims.get(name),
            model.rvs_to_values[variable] if kinds[variable] == "observed_RVs" else None,
            model.rvs_to_transforms.get(variable),
        )
        for name, variable in model.named_vars.items()
        if variable in kinds
    ]


def assembled(old: pm.Model, entries: list[Entry]) -> pm.Model:
    """Build a model from its variables, with the dimensions of an `old` one."""
    model = pm.Model(model=None)
    model.coords.update(old.coords)
    model.dim_lengths.update(old.dim_lengths)
    for entry in entries:
        entry.variable.name = entry.name
        getattr(model, entry.kind).append(entry.variable)
        if entry.kind in ("free_RVs", "observed_RVs"):
            model.create_value_var(
                entry.variable,
                default_transform=entry.transform,
                transform=pm.util.UNSET,
                value_var=entry.observed,
            )
        model.add_named_variable(entry.variable, entry.dims)
    return model


def _is_marginal(op: Any) -> bool:
    return any(kind.__name__ == "MarginalRV" for kind in type(op).__mro__)


def _unmarginalized(entries: list[Entry]) -> list[Entry]:
    """Bring back each variable that was summed out.

    One that is shared by all the rows makes them depend on each other, so it must be a parameter
    again. The reader itself sums out one that has a value for each row.
    """
    hidden: list[Entry] = []

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not _is_marginal(node.op):
            return None
        outputs = expand(node, inputs, visit)
        name = node.outputs[0].name or f"marginalized_{len(hidden)}"  # a nested one has lost it
        hidden.append(Entry(name, "free_RVs", outputs[0]))
        return outputs

    swap = Substitution({}, visit)
    entries = [replace(entry, variable=swap(entry.variable)) for entry in entries] + hidden
    named = {entry.variable for entry in entries}
    # Parents come first, as they have fewer ancestors.
    return sorted(entries, key=lambda entry: len(named.intersection(ancestors([entry.variable]))))


def has_dims(variable: Variable) -> bool:
    return hasattr(variable.type, "dims")
