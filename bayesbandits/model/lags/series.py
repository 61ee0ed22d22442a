"""Runs a model on made-up series of inputs, to find the parts of it that read other rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    Substitution,
    depends_on,
    inline,
    lift_shapes,
    op_of,
    reads_values,
    unwrap,
    without_checks,
)
from bayesbandits.model.kernels.oracle import Leaves, Oracle, evaluate
from bayesbandits.model.reading.axes import indexed_axes, is_enumeration
from bayesbandits.model.reading.indexing import INDEXING_OPS, index_uses, whole_numbers

# What PyTensor raises when lengths do not fit together.
MISFITS = (ValueError, TypeError, IndexError, AssertionError)


def misfit(error: Exception) -> ModelError:
    return ModelError(
        "with lags=, the model must run for any number of rows, and it does not "
        f"({str(error).partition(chr(10))[0]}). Take each length from an input, as in "
        "spend.shape[0], and put each array with one entry per row in a pm.Data."
    )


class Series:
    """A model's expressions as functions of θ and of a series of any length."""

    def __init__(
        self,
        roots: Sequence[Variable],
        inputs: Mapping[str, Variable],
        lengths: Sequence[Variable],
        priors: Mapping[Variable, Variable],
        lags: int,
    ) -> None:
        """Prepare the expressions in `roots` to run on a series of any length.

        `lengths` are the variables that stand for the number of rows, and `priors` maps each
        parameter to its distribution.
        """
        self.roots, self.inputs, self._priors = roots, inputs, priors
        self._rng, self.n_rows = np.random.default_rng(0), pt.lscalar()
        # Long enough to show how far a model reads, where that is well beyond its lags.
        self.length = 2 * lags + 64
        whole = whole_numbers(list(roots))
        self.columns = {
            name: pt.tensor(
                dtype=data.dtype if data in whole or data.dtype == "bool" else "float64",
                shape=(None, *data.get_value(borrow=True).shape[1:]),
            )
            for name, data in inputs.items()
        }
        (self._first,) = self.draws(1)
        self.theta = [
            pt.tensor(dtype=variable.dtype, shape=value.shape)
            for variable, value in zip(priors, self._first, strict=True)
        ]
        swaps = {
            v: pt.constant(v.get_value())
            for v in ancestors(roots)
            if isinstance(v, SharedVariable) and isinstance(v.type, pt.TensorType)
        }
        swaps |= dict(zip(priors, self.theta, strict=True)) | dict.fromkeys(lengths, self.n_rows)
        swaps |= {inputs[name]: column for name, column in self.columns.items()}
        self._swap, self._known = Substitution(swaps), set(swaps)

    def freed(self, expressions: Sequence[Variable]) -> list[Variable]:
        """Rewrite expressions so that `theta`, `columns` and `n_rows` are their only leaves."""
        return without_checks(inline(list(map(self._swap, expressions))))

    def function(self, freed: Sequence[Variable]) -> Oracle:
        return Oracle(freed, Leaves(self.theta, self.columns, self.n_rows))

    @cached_property
    def _samplers(self) -> list[Oracle]:
        leaves = Leaves(list(self._priors))
        return [Oracle(without_checks([prior]), leaves) for prior in self._priors.values()]

    def draws(self, size: int) -> list[Theta]:
        """Draw from the prior. A parameter that has only a logp takes a point in its support."""
        # The draws do not depend on the lags, so the lags= that an error suggests will pass.
        rng = np.random.default_rng(0)
        found: list[list[Array]] = [[] for _ in range(size)]
        for theta in found:
            for position, prior in enumerate(self._priors.values()):
                try:
                    (value,) = self._samplers[position](theta, rng=rng)
                except (NotImplementedError, ValueError):
                    point = without_checks(lift_shapes([support_point(prior)]))
                    self._samplers[position] = Oracle(point, Leaves(list(self._priors)))
                    (value,) = self._samplers[position](theta, rng=rng)
                theta.append(np.array(value))
        return list(found)

    def made_up(self, length: int, scale: float | None = None) -> Columns:
        """Make up `length` rows of random inputs.

        Real values are positive and below `scale`. By default each input's scale is the largest
        magnitude in its `pm.Data`.
        """
        found = {}
        for name, column in self.columns.items():
            held, shape = self.inputs[name].get_value(), (length, *column.type.shape[1:])
            if name not in self._options:
                size = scale or np.nan_to_num(np.abs(held)).max(initial=0) or 1.0
                found[name] = size * self._rng.uniform(0.1, 0.9, shape)
            else:
                found[name] = self._rng.choice(self._options[name], shape).astype(column.dtype)
        return found

    @cached_property
    def _options(self) -> dict[str, Array]:
        """The values from which to make up each integer or boolean input.

        There are at least two, unless the input indexes an axis of length 1.
        """
        uses, found = index_uses(self.roots), {}
        for name, data in self.inputs.items():
            if self.columns[name].dtype == "float64":
                continue
            held = np.unique(data.get_value()).astype(int)
            lengths = [use.array.shape[use.axis] for use in uses if unwrap(use.index) is data]
            if len(held) == 1:
                sizes = [int(evaluate(size)) for size in lift_shapes(self.freed(lengths))]
                held = np.arange(min(sizes)) if sizes else np.array([held[0], abs(held[0] - 1)])
            found[name] = held
        return found

    @cached_property
    def _values(self) -> dict[Variable, tuple[Array, Array]]:
        """The values of each array that reads no outcome, on two series that differ in length."""
        known = self._known | {v for v in ancestors(self.roots) if hasattr(v, "data")}
        for node in toposort(self.roots):
            if known.issuperset(node.inputs) and not isinstance(node.op, RANDOM_OPS):
                known.update(node.outputs)
        arrays = [v for v in ancestors(self.roots) if v in known and _is_array(v)]
        try:
            function = self.function(self.freed(arrays))
            both = [
                list(map(np.array, function(self._first, self.made_up(n), n)))
                for n in (self.length, self.length + 1)
            ]
        except MISFITS as error:
            raise misfit(error) from error
        return dict(zip(arrays, zip(*both, strict=True), strict=True))

    def time_axes(self, variable: Variable) -> list[int]:
        """Find the axes that grow with the series."""
        if variable not in self._values:
            return []
        short, long = self._values[variable]
        return np.flatnonzero(np.not_equal(short.shape, long.shape)).tolist()

    def _is_by_row(self, variable: Variable) -> bool:
        lengths = [self._values[variable][0].shape[axis] for axis in self.time_axes(variable)]
        return lengths == [self.length]

    def _reads_inputs(self, variable: Variable) -> bool:
        return reads_values([variable], self.inputs.values())

    def carried(self) -> list[Variable]:
        """Return the outermost expressions in which a row depends on other rows' inputs."""

        def is_carried(variable: Variable) -> bool:
            if not (variable.owner and self._is_by_row(variable)):
                return False
            return self._crosses_rows(variable.owner) and self._reads_inputs(variable)

        def parents(variable: Variable) -> Sequence[Variable]:
            if isinstance(op_of(variable), Shape | Shape_i | None) or is_carried(variable):
                return []
            return variable.owner.inputs

        return list(filter(is_carried, walk(self.roots, parents)))

    def _crosses_rows(self, node: Apply) -> bool:
        """Tell whether a node moves values between rows, as a shift or a scan does.

        An op that this misses stays in the model, and is refused when the model is read.
        """
        series = [operand for operand in node.inputs if self.time_axes(operand)]
        if isinstance(node.op, Scan) or not all(map(self._is_by_row, series)):
            return True
        if isinstance(node.op, Join):
            return node.op.axis in self.time_axes(node.outputs[0])
        if isinstance(node.op, INDEXING_OPS):
            along = self.time_axes(node.inputs[0])
            return any(axis in along and not _is_all(entry) for axis, entry in indexed_axes(node))
        # A shift may be followed by a mask that zeroes its first rows. Rewrite the two together.
        return isinstance(node.op, Elemwise) and any(map(self._is_mask, series))

    def _is_mask(self, variable: Variable) -> bool:
        values = self._values[variable][0]
        varies = (values != values.take([0], self.time_axes(variable)[0])).any()
        return bool(varies) and not self._reads_inputs(variable)

    def is_recursion(self, expression: Variable) -> bool:
        """Tell whether an expression holds a scan that passes a state from each row to the next."""
        for node in toposort([expression]):
            if isinstance(node.op, Scan) and depends_on(node.inputs, self.inputs.values()):
                states = [*node.op.outer_mitsot(node.inputs), *node.op.outer_sitsot(node.inputs)]
                if any(0 in self.time_axes(state) for state in states):
                    return True
        return False


def _is_array(variable: Variable) -> bool:
    return isinstance(variable.type, pt.TensorType) and variable.ndim > 0


def _is_all(entry: Variable | slice) -> bool:
    return entry == slice(None) if isinstance(entry, slice) else is_enumeration(entry)
