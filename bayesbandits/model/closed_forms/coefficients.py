"""Splits predictors into rows' slopes and coefficients, and sorts the coefficients into groups.

`tau * z[g] * x` becomes the slope `x` on the coefficient `tau * z[g]`. Slopes then hold no
hyperparameter, so the rows can be summed once for all of their values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import depends_on, inline, lift_shapes, rebuild
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify

# A slope is read off as the change over this step. Over a step of 1, rounding would swamp that of
# an input such as (timestamp - 1.7e12) / 3.6e6.
STEP = 2.0**70
SHARED = -1


@dataclass(frozen=True)
class Layout:
    """Which elements of a flat vector belong to one group alone, and which are shared.

    `own` runs over slot and group. A group with fewer elements than others points past the end.
    """

    size: int
    own: Array
    shared: Array

    @classmethod
    def of(cls, owners: Array, groups: int) -> "Layout":
        members = np.flatnonzero(owners != SHARED)
        members = members[np.argsort(owners[members], kind="stable")]
        slots = np.arange(len(members)) - owners[members].searchsorted(owners[members])
        own = np.full((slots.max(initial=-1) + 1, groups), len(owners))
        own[slots, owners[members]] = members
        return cls(len(owners), own, np.flatnonzero(owners == SHARED))

    @property
    def padded(self) -> int:
        """The size with every group's slots filled."""
        return self.own.size + len(self.shared)

    def probes(self) -> Array:
        """Return a step in each slot of all groups at once, one in each shared element, and 0."""
        steps = np.zeros((len(self.own) + len(self.shared) + 1, self.size + 1))
        for step, elements in zip(steps, [*self.own, *self.shared], strict=False):
            step[elements] = STEP
        return steps[:, :-1]


def slopes_from(probed: Array) -> Array:
    """Turn an affine function's values at `Layout.probes` into its slopes, and then its offset."""
    slopes = (probed - probed[-1]) * (1 / STEP)
    slopes[-1] = probed[-1]
    return slopes


def split(flat: Array, variables: Sequence[Variable]) -> list[Array]:
    """Cut the last axis into one array for each variable."""
    shapes = [variable.type.shape for variable in variables]
    pieces = np.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1], -1)
    # Kernels run fastest with the leading axis innermost.
    parts = zip(pieces, shapes, strict=True)
    return [piece.reshape((*flat.shape[:-1], *shape)).copy("F") for piece, shape in parts]


def flatten(expressions: Sequence[Variable]) -> Variable:
    return pt.concatenate([expression.ravel() for expression in expressions])


class Coefficients:
    """`predictors` are affine in `leaves`, and read no parameter. `values` gives the leaves.

    The graph's parameters are the weights, and its `given` values are the hyperparameters.
    """

    def __init__(
        self, graph: ModelGraph, predictors: list[Variable], trial: Theta, probe: Columns
    ) -> None:
        self._graph = graph
        self._table = _covering_table(graph, probe)
        parts = _parts_without_rows(predictors := inline(lift_shapes(predictors)), graph)
        held = Kernel(parts, [*graph.theta, *graph.given]).one(trial)
        stand_ins = {
            part: pt.tensor(dtype=part.dtype, shape=np.shape(value))
            for part, value in zip(parts, held, strict=True)
        }
        predictors = lift_shapes(rebuild(predictors, stand_ins))
        linear = [part for part in parts if depends_on([part], graph.theta)]
        for part in parts:  # such as an intercept with a Student-t prior
            leaves = [stand_ins[each] for each in [*linear, part]]
            new = part not in linear and part.dtype == "float64"
            if new and all(is_affine(predictor, leaves) for predictor in predictors):
                linear.append(part)
        self.leaves = [stand_ins[part] for part in linear]
        self.values = flatten(linear)
        scales = {
            part: value for part, value in zip(parts, held, strict=True) if part not in linear
        }
        fixed = {stand_ins[part]: pt.constant(value) for part, value in scales.items()}
        self.predictors = rebuild(predictors, fixed)
        if scales:
            # Each coefficient takes on the factor by which hyperparameters scale its slopes.
            weights = _unrelated(self._rows)
            summed = self._summed_slopes(predictors, weights)
            (before,) = Kernel(rebuild([summed], fixed), []).one(())
            (now,) = rebuild([summed], {stand_ins[part]: part for part in scales})
            self.values *= (now + (before == 0)) / (before + (before == 0))

    @property
    def size(self) -> int:
        return sum(prod(leaf.type.shape) for leaf in self.leaves)

    @property
    def _rows(self) -> int:
        return len(next(iter(self._table.values())))

    def _summed_slopes(self, predictors: list[Variable], weights: Array | Variable) -> Variable:
        graph = self._graph
        total = pt.add(*[(p * weights).sum() * np.sqrt(i + np.e) for i, p in enumerate(predictors)])
        slopes = flatten(grad(total, self.leaves, disconnected_inputs="ignore"))
        known = {column: pt.constant(self._table[name]) for name, column in graph.columns.items()}
        known |= {leaf: pt.constant(np.zeros(leaf.type.shape)) for leaf in self.leaves}
        known[graph.n_rows] = pt.constant(self._rows, dtype="int64")
        return simplify(rebuild(lift_shapes([slopes]), known))[0]

    def owners(self, columns: Sequence[str]) -> dict[str, Array]:
        """For each index column, name the one group whose rows read each coefficient."""
        weights = pt.tensor(dtype="float64", shape=(self._rows,))
        kernel = Kernel([self._summed_slopes(self.predictors, weights)], [weights])
        return {name: find_owners(kernel, self._table[name]) for name in columns}


@np.errstate(all="ignore")
def find_owners(pull_back: Kernel, groups: Array, given: Theta = ()) -> Array:
    """Find the one group whose outputs each input of a linear map reaches.

    `pull_back` is the map's transpose. With unrelated weights on the outputs, an input's mean
    group is a whole number only if it reaches one group.
    """
    weights, marks = _unrelated(len(groups)), np.where(groups == SHARED, -np.pi * 1e3, groups)
    (total,), (marked,) = (pull_back.one([w, *given]) for w in (weights, weights * marks))
    mean = marked / total
    alone = (np.abs(mean - mean.round()) < 1e-7) & (mean > -0.5) & (mean < groups.max() + 0.5)
    return np.where(alone, mean.round(), SHARED).astype(int)


def _unrelated(size: int) -> Array:
    return np.random.default_rng(0).uniform(1, 2, size)


def _parts_without_rows(predictors: list[Variable], graph: ModelGraph) -> list[Variable]:
    """List the largest subexpressions that read parameters and no row."""
    found, rows = [], [*graph.columns.values(), graph.n_rows]

    def parents(variable: Variable) -> list[Variable]:
        if not depends_on([variable], [*graph.theta, *graph.given]):
            return []
        if depends_on([variable], rows):
            return variable.owner.inputs
        if not isinstance(variable.type, pt.TensorType):
            raise Unsuitable("a hyperparameter sets a slice")
        found.append(variable)
        return []

    list(walk(predictors, parents))
    return found


def index_columns(graph: ModelGraph) -> dict[str, int]:
    """Return the inputs that hold one index in each row, with their numbers of levels."""
    fields = (graph.fields[name] for name in graph.inputs)
    return {field.name: field.length for field in fields if field.length and not field.shape}


def _covering_table(graph: ModelGraph, probe: Columns) -> Columns:
    """Make up rows that reach every level of each index, and every combination if they are few."""
    levels, rng = index_columns(graph), np.random.default_rng(0)
    most = 256 + 8 * sum(prod(parameter.shape) for parameter in graph.parameters)
    combinations = prod(levels.values())
    rows = np.arange(max(min(2 * combinations, 2 * most), *levels.values(), 32))
    chosen = rng.integers(len(next(iter(probe.values()))), size=len(rows))
    table, stride = {name: column[chosen] for name, column in probe.items()}, 1
    for name, length in levels.items():
        spread = rows // stride if combinations <= most else rng.permutation(rows)
        table[name] = (spread % length).astype(table[name].dtype)
        stride = min(stride * length, most)
    return table
