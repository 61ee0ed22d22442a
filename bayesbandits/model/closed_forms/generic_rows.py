"""Makes up rows on which a predictor shows every slope that any real row could give it.

A feature such as `x > 100` may be zero in every row that we try. So each feature is replaced by
random values of its own. Two rational functions that agree at random values agree everywhere, with
probability 1.
"""

from math import prod

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import walk

from bayesbandits.data.types import Columns
from bayesbandits.model.closed_forms.linearity import Kind, kind_of
from bayesbandits.model.expressions import (
    lift_shapes,
    reads_values,
    rebuild,
    rewrite_graph,
    scalar_op_of,
)
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.reading.indexing import index_uses


def index_columns(graph: ModelGraph) -> dict[str, int]:
    """Return the inputs that hold one index in each row, with their numbers of levels."""
    # NumPy would take a column of booleans for a mask.
    fields = (graph.fields[name] for name in graph.inputs if graph.columns[name].dtype != "bool")
    return {field.name: field.length for field in fields if field.length and not field.shape}


def on_generic_rows(
    predictors: list[Variable], unknowns: list[Variable], graph: ModelGraph, probe: Columns
) -> tuple[Variable, Columns]:
    """Evaluate the predictors on made-up rows, leaving only the `unknowns` symbolic.

    Return an expression with shape (predictors, rows), and the values of each index input in those
    rows. The predictors must read nothing but the rows and the `unknowns`.
    """
    rng, levels = np.random.default_rng(0), index_columns(graph)
    free = [column for name, column in graph.columns.items() if name not in levels]
    # A feature that is written twice must take the same values in both places.
    predictors = rewrite_graph(predictors, include=("merge",))
    uses = index_uses(predictors)
    features = _features(predictors, unknowns, free, [use.index for use in uses], graph)
    uses = [use for use in uses if use.index in features]
    table = _covering_table(graph, probe, is_long=bool(uses))
    n = len(next(iter(table.values())))
    axes = lift_shapes([use.array.shape[use.axis] for use in uses])
    measure = Kernel([*features, *axes], unknowns, graph.columns, graph.n_rows)
    measured = measure.one([np.ones(v.type.shape) for v in unknowns], table, n)
    lengths = list(zip(uses, measured[len(features) :], strict=True))

    known = {column: pt.constant(table[name]) for name, column in graph.columns.items()}
    known[graph.n_rows] = pt.constant(n, dtype="int64")
    for feature, values in zip(features, measured, strict=False):
        limits = [length for use, length in lengths if use.index is feature]
        shape = np.shape(values)
        generic = rng.integers(min(limits), size=shape) if limits else rng.uniform(0.1, 0.9, shape)
        known[feature] = pt.constant(generic)

    def blend(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        """Replace a switch on a feature by a weighted average of its two branches.

        The condition has become a random fraction, so every row shows both branches' slopes. Return
        None for any other node.
        """
        is_switch = isinstance(scalar_op_of(node.outputs[0]), ps.Switch)
        if not is_switch or not reads_values([node.inputs[0]], free):
            return None
        share, chosen, otherwise = inputs
        return [share * chosen + (1 - share) * otherwise]

    by_row = [pt.broadcast_to(p, (n,)) for p in rebuild(predictors, known, blend)]
    return lift_shapes([pt.stack(by_row)])[0], {name: table[name] for name in levels}


def _features(
    predictors: list[Variable],
    unknowns: list[Variable],
    free: list[Variable],
    indices: list[Variable],
    graph: ModelGraph,
) -> list[Variable]:
    """List the largest subexpressions that read one of the `free` columns and no unknown.

    The `free` columns are all but the index inputs.
    """
    found, groups = [], [graph.columns[name] for name in index_columns(graph)]

    def parents(variable: Variable) -> list[Variable]:
        if not reads_values([variable], free):
            return []
        inputs = variable.owner.inputs if variable.owner else []
        if reads_values([variable], unknowns):
            return inputs
        # The zeros of a product such as one_hot[group] * x tell the groups apart, so they stay.
        if variable not in indices and reads_values([variable], groups):
            moving = [operand for operand in inputs if reads_values([operand], free)]
            if kind_of(variable, moving) <= Kind.RATIONAL:
                return inputs
        found.append(variable)
        return []

    list(walk(predictors, parents))
    return found


def _covering_table(graph: ModelGraph, probe: Columns, is_long: bool) -> Columns:
    """Make up rows that hold every level of each index input.

    The rows hold every combination of levels too, if there are few. With `is_long`, there are many
    more rows than parameter elements, so that random indices are likely to reach every element.
    """
    levels, rng = index_columns(graph), np.random.default_rng(0)
    most = 256 + 8 * sum(prod(parameter.shape) for parameter in graph.parameters)
    combinations = prod(levels.values())
    wanted = 2 * most if is_long else 2 * min(combinations, most)
    rows = np.arange(max(wanted, *levels.values(), 32))
    chosen = rng.integers(len(next(iter(probe.values()))), size=len(rows))
    table, stride = {name: column[chosen] for name, column in probe.items()}, 1
    for name, length in levels.items():
        spread = rows // stride if combinations <= most else rng.permutation(rows)
        table[name] = (spread % length).astype(table[name].dtype)
        stride = min(stride * length, most)
    return table
