"""Writes each linear predictor as a sum of slopes × coefficients, and groups the coefficients.

A *slope* depends only on a row's inputs. A *coefficient* depends only on the parameters, which are
the Gaussian *weights* and the remaining *hyperparameters*.

`tau * z[g] * x` becomes the slope `x` on the coefficient `tau * z[g]`. Slopes then hold no
hyperparameter, so the rows can be summed once for all of their values.

A *group* is one level of an index input, such as `g`. A coefficient belongs to a group if only that
group's rows read it, and is otherwise *shared*. Its *slot* is its position among its group's
coefficients. A *probe* is a test vector at which an affine function is evaluated, to find its
slopes by finite differences.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import walk

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.generic_rows import index_columns, on_generic_rows
from bayesbandits.model.closed_forms.linearity import Kind, is_affine, kind_of
from bayesbandits.model.expressions import depends_on, inline, lift_shapes, rebuild
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import simplify

# A slope is computed as a finite difference over this step, which is exact for an affine function.
# With a step of 1, rounding would swamp the slope of an input such as (timestamp - 1.7e12) / 3.6e6.
STEP = 2.0**70
SHARED = -1
_NUMBERS_AT_ONCE = 2**21
_NOT_SCALES = "the hyperparameters do more than scale the weights"


@dataclass(frozen=True)
class Layout:
    """Which elements of a flat vector belong to one group alone, and which are shared.

    `own` holds the indices of each group's elements, with shape (slots, groups). A group with fewer
    elements than the others is padded with the index `size`. `shared` holds the other indices.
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
        """The length that the vector would have if every group were as large as the largest."""
        return self.own.size + len(self.shared)

    def probes(self) -> Array:
        """Return the test vectors for finite differences, with shape (probes, size).

        There is one for each slot, which is `STEP` at that slot of every group and 0 elsewhere.
        Then there is one for each shared element, and the last vector is all zeros.
        """
        steps = np.zeros((len(self.own) + len(self.shared) + 1, self.size + 1))
        for step, elements in zip(steps, [*self.own, *self.shared], strict=False):
            step[elements] = STEP
        return steps[:, :-1]


def probed_slopes(predictor: Kernel, probes: list[Array], columns: Columns, n: int) -> Array:
    """Return an affine predictor's slope along each probe, with shape (probes, rows).

    The last probe must be all zeros. Its place in the result holds the predictor's offsets.
    """
    step, parts = max(1, _NUMBERS_AT_ONCE // len(probes[0]) ** 2), []
    for start in range(0, n, step):
        some = {name: column[start : start + step] for name, column in columns.items()}
        (probed,) = predictor.batch(probes, some if n > step else columns, min(step, n - start))
        parts.append((probed - probed[-1]) * (1 / STEP))
        parts[-1][-1] = probed[-1]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def split(flat: Array, variables: Sequence[Variable]) -> list[Array]:
    """Cut the last axis into one array for each variable."""
    shapes = [variable.type.shape for variable in variables]
    pieces = np.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1], -1)
    # Kernels run fastest with the leading axis innermost.
    parts = zip(pieces, shapes, strict=True)
    return [piece.reshape((*flat.shape[:-1], *shape)).copy("F") for piece, shape in parts]


def flatten(expressions: Sequence[Variable]) -> Variable:
    return pt.concatenate([expression.ravel() for expression in expressions])


def slopes_at_zero(total: Variable, leaves: list[Variable]) -> Variable:
    """Return the gradient of a scalar as one vector, where all the leaves are 0."""
    slopes = flatten(grad(total, leaves, disconnected_inputs="ignore"))
    origin = {leaf: pt.constant(np.zeros(leaf.type.shape)) for leaf in leaves}
    return simplify(rebuild(lift_shapes([slopes]), origin))[0]


class Coefficients:
    """Some predictors, rewritten as affine functions of coefficients.

    `leaves` are the variables that stand for the coefficients. `predictors` are affine in the
    leaves, and read no parameter. `values` computes the coefficients from the parameters.

    The constructor takes a `ModelGraph` in which `parameters` lists only the Gaussian weights, and
    `given` lists the hyperparameters.
    """

    def __init__(
        self, graph: ModelGraph, predictors: list[Variable], trial: Theta, probe: Columns
    ) -> None:
        predictors = _look_up_by_level(inline(lift_shapes(predictors)), graph)
        parts = _parts_without_rows(predictors, graph)
        if any(kind_of(predictor, parts) > Kind.RATIONAL for predictor in predictors):
            raise Unsuitable(_NOT_SCALES)
        linear = [part for part in parts if depends_on([part], graph.theta)]
        for part in parts:  # such as an intercept with a Student-t prior
            is_new = part not in linear and part.dtype == "float64"
            if is_new and all(is_affine(predictor, [*linear, part]) for predictor in predictors):
                linear.append(part)
        held = Kernel(parts, [*graph.theta, *graph.given]).one(trial)
        stand_ins = {
            part: pt.tensor(dtype="float64", shape=np.shape(value))
            for part, value in zip(parts, held, strict=True)
        }
        others = [part for part in parts if part not in linear]
        for part in others:  # a scale that is written twice is one scale
            first = next(other for other in others if equal_computations([other], [part]))
            stand_ins[part] = stand_ins[first]
        scales = {stand_ins[part]: part.astype("float64") for part in others}
        predictors = lift_shapes(rebuild(predictors, stand_ins))
        self.leaves = [stand_ins[part] for part in linear]
        self.values = flatten(linear)

        rng = np.random.default_rng(1)
        self._fixed = _generic(list(scales), rng)
        self.predictors = rebuild(predictors, self._fixed)
        unknowns = [*self.leaves, *scales]
        self._by_row, self._groups = on_generic_rows(predictors, unknowns, graph, probe)
        if scales:
            self.values *= rebuild([self._factors(rng)], scales)[0]

    @property
    def size(self) -> int:
        return sum(prod(leaf.type.shape) for leaf in self.leaves)

    def _factors(self, rng: np.random.Generator) -> Variable:
        """Return the factor by which the hyperparameters multiply each coefficient's slopes.

        The factor is an expression of the *scales*, which are the parts of the predictors that read
        parameters but are not coefficients. `Unsuitable` is raised if it differs between rows.

        The scales take random values here, and not values computed from trial hyperparameters. A
        scale such as (levels > threshold) could be the same at every threshold that is tried.
        """
        scales = list(self._fixed)
        weighted = self._by_row * _random_weights(self._by_row.type.shape)
        summed = slopes_at_zero(weighted.sum(), self.leaves)
        (before,) = Kernel(rebuild([summed], self._fixed), []).one(())
        factors = (summed + (before == 0)) / (before + (before == 0))

        by_row = Kernel([self._by_row], [*self.leaves, *scales]).one
        fixed = [value.data for value in self._fixed.values()]
        moved = [value.data for value in _generic(scales, rng).values()]
        coefficients = rng.uniform(1, 2, self.size)
        (scaled,) = Kernel([factors * coefficients], scales).one(moved)
        (stated,) = by_row([*split(coefficients, self.leaves), *moved])
        (claimed,) = by_row([*split(scaled, self.leaves), *fixed])
        if not np.allclose(claimed, stated, rtol=1e-9, atol=1e-9 * np.abs(stated).mean()):
            raise Unsuitable(_NOT_SCALES)
        return factors

    def owners(self, columns: Sequence[str]) -> dict[str, Array]:
        """Return, for each index input in `columns`, the group of each coefficient.

        A coefficient that several groups read gets `SHARED` in place of a group.
        """
        (by_row,) = rebuild([self._by_row], self._fixed)
        count, n = self._by_row.type.shape
        weights = pt.tensor(dtype="float64", shape=(n,))
        total = (by_row * (_random_weights((count, 1)) * weights)).sum()
        kernel = Kernel([slopes_at_zero(total, self.leaves)], [weights])
        return {name: find_owners(kernel, self._groups[name]) for name in columns}


@np.errstate(all="ignore")
def find_owners(pull_back: Kernel, groups: Array, given: Theta = ()) -> Array:
    """For each input of a linear map, find the one group of outputs that it reaches, or SHARED.

    `pull_back` is the map's transpose. With random weights on the outputs, the weighted mean of the
    groups that an input reaches is a whole number only if it reaches just one group.
    """
    weights, marks = _random_weights(len(groups)), np.where(groups == SHARED, -np.pi * 1e3, groups)
    (total,), (marked,) = (pull_back.one([w, *given]) for w in (weights, weights * marks))
    mean = marked / total
    alone = (np.abs(mean - mean.round()) < 1e-7) & (mean > -0.5) & (mean < groups.max() + 0.5)
    return np.where(alone, mean.round(), SHARED).astype(int)


def _random_weights(size: int | tuple[int, ...]) -> Array:
    return np.random.default_rng(0).uniform(1, 2, size)


def _generic(variables: list[Variable], rng: np.random.Generator) -> dict[Variable, Variable]:
    return {v: pt.constant(rng.uniform(1, 2, v.type.shape), dtype="float64") for v in variables}


def _look_up_by_level(predictors: list[Variable], graph: ModelGraph) -> list[Variable]:
    """Turn exp(log_scale[g]) into exp(log_scale)[g], so that the rows only index a table."""
    tables, levels = {}, index_columns(graph)

    def parents(variable: Variable) -> list[Variable]:
        reads = graph.reads([variable])
        if not reads or not depends_on([variable], graph.given):
            return []
        shape = getattr(variable.type, "shape", ())
        has_rows_first = shape[:1] == (None,) and None not in shape[1:]
        by_level = len(reads) == 1 and reads[0] in levels and has_rows_first
        if not by_level or depends_on([variable], graph.theta):
            return variable.owner.inputs
        if kind_of(variable, _parts_without_rows([variable], graph)) > Kind.RATIONAL:
            column, length = graph.columns[reads[0]], levels[reads[0]]
            every = {
                column: pt.constant(np.arange(length, dtype=column.dtype)),
                graph.n_rows: pt.constant(length, dtype="int64"),
            }
            tables[variable] = rebuild([variable], every)[0][column]
        return []

    list(walk(predictors, parents))
    return rebuild(predictors, tables)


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
