"""A reward model as expressions of its parameters, inputs and outcomes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor

from bayesbandits.data.coords import Coords, coords_along
from bayesbandits.data.fields import Field
from bayesbandits.model.expressions import (
    family_of,
    lift_shapes,
    op_of,
    params_of,
    rebuild,
    without_checks,
)


@dataclass(frozen=True)
class Parameter:
    """A free variable. Its prior, `dist`, reads the `value` of the parameters before it."""

    name: str
    value: Variable
    dist: Variable
    logp: Variable
    transform: Any
    unconstrained_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.type.shape

    @property
    def discrete(self) -> bool:
        return not self.value.dtype.startswith("float")

    @property
    def family(self) -> str:
        return family_of(self.dist)

    @property
    def params(self) -> list[Variable]:
        return params_of(self.dist)


@dataclass(frozen=True)
class Outcome:
    """An observed variable, with its distribution's parameters and its logp for each row.

    Sometimes the logp is not just that of a PyMC distribution, as when a Potential adds to it. Then
    `family` is not a name of PyMC's and `params` is empty, so no closed form matches the outcome.
    """

    name: str
    family: str
    params: list[Variable]
    logp: Variable
    dist: Variable


@dataclass(frozen=True)
class ComputedIndex:
    """An index worked out from the inputs, into an axis of known length."""

    value: Variable
    length: int


@dataclass(frozen=True)
class Boundary:
    """The interval on which an HSGP is valid, for one of its inputs, `value`."""

    value: Variable
    lower: float
    upper: float


@dataclass(frozen=True)
class ObservedTransform:
    """The expression of raw columns that was passed as `observed=`, such as log(sales).

    `value` is that expression, or None if one row's result depends on other rows.
    """

    value: Variable | None
    columns: dict[str, Variable]
    fields: dict[str, Field]


@dataclass(frozen=True)
class ModelGraph:
    """What was read from a PyMC model. It shares no mutable value with that model."""

    parameters: list[Parameter]
    potentials: dict[str, Variable]
    outcomes: dict[str, Outcome]
    reward: Variable
    reward_name: str | None
    deterministics: dict[str, Variable]  # those that read no row
    # The Deterministics with a value for each row. Each is checked, and put through `for_any_rows`,
    # only when it is asked for.
    row_deterministics: dict[str, Variable]
    frozen_inputs: dict[str, list[str]]  # by row Deterministic, the constants it reads by row
    columns: dict[str, Variable]  # inputs and outcomes, rows first
    n_rows: Variable
    fields: dict[str, Field]
    aliases: dict[str, str]  # a pm.Data given as `observed=`, to its outcome
    constants: dict[str, Any]  # the value of each pm.Data that is not an input
    computed_indices: list[ComputedIndex]
    placeholders: Mapping[str, Any]  # only ever used to probe the graph
    dims: dict[str, tuple[str | None, ...]]
    coords: dict[str, tuple[Any, ...]]
    names: frozenset[str]
    given: Sequence[Variable] = ()  # discrete parameters that are treated as known
    boundaries: Sequence[Boundary] = ()
    observed_transforms: Mapping[str, ObservedTransform] = field(default_factory=dict)
    row_potentials: Sequence[str] = ()  # Potentials that have been added to an outcome's logp

    @property
    def theta(self) -> list[Variable]:
        return [parameter.value for parameter in self.parameters]

    @property
    def inputs(self) -> list[str]:
        return [name for name in self.columns if name not in self.outcomes]

    @property
    def earlier(self) -> dict[str, Field]:
        """The lagged inputs, by name. Each holds another input's values from earlier rows."""
        return {name: own for name, own in self.fields.items() if own.earlier_of}

    def row_dims(self, name: str) -> tuple[str | None, ...]:
        return row_dims(name, self.dims, self.aliases)

    def row_coords(self, name: str, shape: Sequence[int]) -> Coords:
        return coords_along(self.row_dims(name), self.coords, shape)

    def kept_up(self, expression: Variable) -> Variable:
        """Return an expression's steady state, with each lagged input set to its current value."""
        swaps = {
            self.columns[name]: pt.stack([self.columns[own.earlier_of]] * own.shape[0], 1)
            for name, own in self.earlier.items()
        }
        return rebuild([expression], swaps)[0] if swaps else expression

    def reads(self, expressions: Iterable[Variable]) -> list[str]:
        """Name the inputs and outcomes that the expressions depend on."""
        found = set(ancestors(list(expressions)))
        return [name for name, column in self.columns.items() if column in found]


def row_dims(name: str, dims: Mapping[str, Any], aliases: Mapping[str, str]) -> tuple[Any, ...]:
    """Return a variable's dims after the row axis. An outcome may take them from its pm.Data."""
    names = name, *(alias for alias, outcome in aliases.items() if outcome == name)
    return next((tuple(dims[own][1:]) for own in names if any(dims.get(own, ())[1:])), ())


def for_any_rows(
    expressions: Sequence[Variable], columns: Mapping[str, Variable], n_rows: Variable
) -> list[Variable]:
    """Rewrite per-row expressions to have length `n_rows`, and to raise no parameter errors."""
    return without_checks(count_rows(without_checks(expressions), columns, n_rows))


def count_rows(
    expressions: Sequence[Variable], columns: Mapping[str, Variable], n_rows: Variable
) -> list[Variable]:
    """Rewrite expressions to take each column's shape from `n_rows` and constants.

    The column's first axis has length `n_rows`, and its other axes have fixed lengths.
    """

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        picks_one = isinstance(node.op, Subtensor) and node.op.idx_list == (0,)
        if (
            picks_one
            and isinstance(op_of(inputs[0]), MakeVector)
            and isinstance(inputs[1], Constant)
        ):
            return [inputs[0].owner.inputs[inputs[1].data].astype(node.outputs[0].dtype)]
        if not isinstance(node.op, Shape | Shape_i) or inputs[0] not in columns.values():
            return None
        shape = [n_rows, *(pt.constant(n, dtype="int64") for n in inputs[0].type.shape[1:])]
        return [pt.stack(shape) if isinstance(node.op, Shape) else shape[node.op.i]]

    return rebuild(lift_shapes(expressions), visit=visit)
