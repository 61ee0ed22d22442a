"""Reads a PyMC model into a `ModelGraph`, leaving the model as it was."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import CircularTransform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.data.coords import Coords, coords_along
from bayesbandits.data.fields import Field
from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    Substitution,
    depends_on,
    family_of,
    lift_shapes,
    params_of,
    reads_values,
    rebuild,
    unwrap,
    value_ancestors,
    without_checks,
)
from bayesbandits.model.graph import (
    ComputedIndex,
    ModelGraph,
    ObservedTransform,
    Outcome,
    Parameter,
    count_rows,
    for_any_rows,
    row_dims,
)
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.reading import refusals
from bayesbandits.model.reading.axes import Source, shape_of
from bayesbandits.model.reading.boundaries import find_boundaries
from bayesbandits.model.reading.indexing import index_uses, whole_numbers
from bayesbandits.model.reading.trace import Trace, widened


def read_model(
    model: pm.Model, reward: str | None, wanted: Collection[str], lags: int
) -> ModelGraph:
    """Read a PyMC model into a `ModelGraph`, or raise `ModelError`.

    Each `pm.Data` named in `wanted` becomes an input if it can, even if no outcome or reward reads
    it.
    """
    refusals.refuse_unreadable(model)
    graph = _Freezer(Trace(model, reward, wanted, lags)).graph()
    return replace(graph, reward=graph.kept_up(graph.reward))


class _Freezer:
    """Builds a `ModelGraph` from a `Trace`.

    To *freeze* an expression is to replace its constant data by copies, and its inputs by variables
    that take any number of rows.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace, model = trace, trace.model
        self.written = trace.written
        self.whole = whole_numbers(self.written)
        self.theta = {
            name: pt.TensorType(value.dtype, shape_of(model[name]))(name)
            for name, value in trace.theta.items()
        }
        self.columns = {name: self._input(name) for name in trace.inputs} | trace.values
        roots = [
            *trace.priors.values(),
            *trace.log_priors.values(),
            *trace.logps.values(),
            *trace.potentials.values(),
        ]
        leaves = list(ancestors([*roots, trace.reward, *trace.deterministics.values()]))
        fixed = {
            variable: pt.constant(variable.get_value(), name=variable.name)
            for variable in leaves
            if isinstance(variable, SharedVariable) and isinstance(variable.type, pt.TensorType)
        }
        # A constant, dense or sparse, can share its memory with the user's array.
        fixed |= {
            v: type(v)(v.type, v.data.copy(), v.name)
            for v in leaves
            if isinstance(v, pt.TensorConstant)
        }
        fixed |= {trace.theta[name]: value for name, value in self.theta.items()}
        fixed |= {trace.data[name]: self.columns[name] for name in trace.inputs}
        self.freeze = Substitution(fixed)
        lengths = {model.dim_lengths[dim]: trace.n_rows for dim in trace.row_dims}
        self.freeze_rows = Substitution(fixed | lengths)

    def _input(self, name: str) -> Variable:
        data = self.trace.data[name]
        dtype = widened(data.dtype) if data in self.whole or data.dtype == "bool" else "float64"
        return pt.TensorType(dtype, (None, *data.get_value(borrow=True).shape[1:]))(name)

    def per_row(self, *expressions: Variable) -> list[Variable]:
        """Return per-row expressions with their constants copied in, for any number of rows."""
        frozen = [self.freeze_rows(expression) for expression in expressions]
        return for_any_rows(frozen, self.columns, self.trace.n_rows)

    def whole_model(self, expression: Variable) -> Variable:
        """Return an expression that is not per row, such as a prior, with its constants copied in.

        It may still read the width of an input.
        """
        frozen = self.freeze(expression)
        if not depends_on([frozen], self.columns.values()):
            return frozen
        return count_rows([frozen], self.columns, self.trace.n_rows)[0]

    def graph(self) -> ModelGraph:
        trace, model = self.trace, self.trace.model
        (reward,) = self.per_row(trace.reward)
        outcomes = {name: self._outcome(name) for name in trace.logps}
        for outcome in outcomes.values():
            refusals.refuse_stray_randomness(repr(outcome.name), outcome.logp)
        refusals.refuse_stray_randomness("the reward", reward)
        fields, computed_indices = self._fields()
        parameters = [self._parameter(model[name]) for name in self.theta]
        potentials = {name: self.whole_model(v) for name, v in trace.potentials.items()}
        rows = {column: name for name, column in self.columns.items()}
        rows[trace.n_rows] = "the number of rows"
        priors = {p.name: pt.add(p.logp.sum(), p.dist.sum()) for p in parameters}
        refusals.refuse_reading_rows(priors, potentials, rows)
        frozen = {name: self.whole_model(v) for name, v in trace.deterministics.items()}
        row_free = {
            name: without_checks(lift_shapes([expression]))[0]
            for name, expression in frozen.items()
            if not depends_on([expression], rows)
        }
        for name, expression in (
            row_free | potentials | {p.name: p.logp for p in parameters}
        ).items():
            refusals.refuse_stray_randomness(repr(name), *lift_shapes([expression]))
        by_row = {n: v for n, v in trace.deterministics.items() if n not in row_free and v.ndim}
        transforms = _observed_transforms(trace, fields)
        columns = [*trace.inputs, *(name for t in transforms.values() for name in t.columns)]
        boxes = [replace(b, value=self.per_row(b.value)[0]) for b in find_boundaries(self.written)]
        return ModelGraph(
            parameters=parameters,
            potentials=potentials,
            outcomes=outcomes,
            reward=reward,
            reward_name=trace.reward_name,
            deterministics=row_free,
            row_deterministics={name: self.freeze_rows(v) for name, v in by_row.items()},
            frozen_inputs={name: self._frozen_inputs(v) for name, v in by_row.items()},
            columns=self.columns,
            n_rows=trace.n_rows,
            fields=fields,
            aliases=trace.aliases,
            constants={n: data.get_value() for n, data in trace.data.items() if n not in columns},
            computed_indices=computed_indices,
            placeholders={n: trace.data[n].get_value() for n in trace.inputs}
            | {name: data.copy() for name, data in trace.observed.items()},
            dims={name: tuple(dims) for name, dims in model.named_vars_to_dims.items()},
            coords={dim: tuple(c) for dim, c in model.coords.items() if c is not None},
            names=frozenset([*model.named_vars, *model.coords]),
            boundaries=[box for box in boxes if not depends_on([box.value], self.theta.values())],
            observed_transforms=transforms,
            row_potentials=trace.row_potentials,
        )

    def _frozen_inputs(self, expression: Variable) -> list[str]:
        """Name each pm.Data that an expression reads by row, but that was taken for a constant."""
        trace = self.trace
        read = set(ancestors([expression]))
        constants = [n for n, data in trace.data.items() if n not in trace.inputs and data in read]
        return [n for n in constants if Source("data", n) in trace.flow.axes(expression)[0]]

    def _outcome(self, name: str) -> Outcome:
        if name in self.trace.amended:
            family, dist = self.trace.amended[name]
            return Outcome(name, family, [], *self.per_row(self.trace.logps[name], dist))
        likelihood = self.trace.likelihoods[name]
        params = params_of(likelihood)
        if any(isinstance(getattr(p.owner, "op", None), RANDOM_OPS) for p in params):
            params = []  # a mixture's components: no fast engine looks at those
        logp, *params = self.per_row(self.trace.logps[name], *params)
        return Outcome(name, family_of(likelihood), params, logp, *self.per_row(likelihood))

    def _parameter(self, rv: Variable) -> Parameter:
        transform = self.trace.model.rvs_to_transforms[rv]
        if isinstance(transform, CircularTransform):
            transform = None  # unwrapped, the density repeats for ever
        value, dist = self.theta[rv.name], self.whole_model(self.trace.priors[rv.name])
        logp = self.whole_model(self.trace.log_priors[rv.name])
        shape = shape_of(transform.forward(rv, *rv.owner.inputs) if transform else rv)
        return Parameter(rv.name, value, dist, logp, transform, shape)

    def _fields(self) -> tuple[dict[str, Field], list[ComputedIndex]]:
        trace = self.trace
        leaves = {trace.data[name]: name for name in trace.inputs}
        leaves |= {value: name for name, value in trace.values.items()}
        lengths: dict[str, list[int]] = {name: [] for name in self.columns}
        coords: dict[str, set[Any]] = {name: set() for name in self.columns}
        computed = []
        for use in index_uses(self.written):
            if not reads_values([use.index], leaves):
                continue
            index, length = self.per_row(pt.as_tensor(use.index), use.array.shape[use.axis])
            if depends_on([index], self.theta.values()) or depends_on([length], [trace.n_rows]):
                continue
            name = leaves.get(unwrap(use.index))
            if name is None:
                computed.append(ComputedIndex(index, int(evaluate(length))))
                continue
            lengths[name].append(int(evaluate(length)))
            dims = [s.name for s in trace.flow.axes(use.array)[use.axis] if s.kind == "dim"]
            named = [trace.model.coords.get(dim) for dim in dims]
            coords[name] |= {c for c in named if c is not None and len(c) == lengths[name][-1]}
        fields = {}
        for leaf, name in leaves.items():
            column = self.columns[name]
            labels = coords[name].pop() if len(coords[name]) == 1 else ()
            fields[name] = Field(
                name,
                column.type.shape[1:],
                column.dtype,
                whole=leaf in self.whole or column.dtype != "float64",
                length=2 if column.dtype == "bool" else min(lengths[name], default=None),
                codes={str(s): code for code, s in enumerate(labels) if isinstance(s, str)},
                earlier_of=trace.earlier.get(name, ""),
                coords=_coords_of(trace, name, column.type.shape[1:]),
            )
        return fields, computed


def _coords_of(trace: Trace, name: str, shape: tuple[int, ...]) -> Coords:
    dims = row_dims(name, trace.model.named_vars_to_dims, trace.aliases)
    return coords_along(dims, trace.model.coords, shape)


def _observed_transforms(trace: Trace, fields: Mapping[str, Field]) -> dict[str, ObservedTransform]:
    """Read what a model computes in `observed=`, such as (sales - 100) / 10."""
    found = {}
    for rv in trace.model.observed_RVs:
        written = trace.swap(trace.model.rvs_to_values[rv])
        sources = trace.flow.axes(written)[0]
        leaves = {n: v for n, v in trace.data.items() if Source("data", n) in sources}
        leaves |= {n: v for n, v in trace.values.items() if Source("outcome", n) in sources}
        if leaves and rv.name not in leaves:
            found[rv.name] = _transform(trace, written, leaves, fields)
    return found


def _transform(
    trace: Trace, written: Variable, leaves: dict[str, Variable], known: Mapping[str, Field]
) -> ObservedTransform:
    fields = {n: known.get(n) or _raw_field(trace, n, leaf, written) for n, leaf in leaves.items()}
    columns = {n: pt.tensor(dtype=f.dtype, shape=(None, *f.shape)) for n, f in fields.items()}
    sources = trace.flow.axes(written)[0]
    try:
        refusals.refuse_fixed_rows("", sources)
        refusals.refuse_mixed_rows("", [written], trace.flow, sources)
    except ModelError:  # the model is still of use, with outcomes on its own scale
        return ObservedTransform(None, columns, fields)
    fixed = {
        leaf: pt.as_tensor(evaluate(leaf).copy())
        for leaf in ancestors([written])
        if not leaf.owner and isinstance(leaf.type, pt.TensorType) and leaf not in leaves.values()
    }
    frozen = rebuild([written], fixed | {leaves[name]: v for name, v in columns.items()})
    (value,) = for_any_rows(frozen, columns, trace.n_rows)
    alone = trace.n_rows not in value_ancestors([value])
    return ObservedTransform(value if alone else None, columns, fields)


def _raw_field(trace: Trace, name: str, data: Variable, written: Variable) -> Field:
    whole = data.dtype == "bool" or data in whole_numbers([written])
    uses = [use for use in index_uses([written]) if unwrap(use.index) is data]
    lengths = [int(evaluate(use.array.shape[use.axis])) for use in uses]
    shape = data.get_value(borrow=True).shape[1:]
    return Field(
        name,
        shape,
        widened(data.dtype) if whole else "float64",
        whole,
        2 if data.dtype == "bool" else min(lengths, default=None),
        coords=_coords_of(trace, name, shape),
    )
