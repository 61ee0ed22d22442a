"""Writes out the last row of an expression, on a series of fixed length.

Shifts, convolutions and loops become plain arithmetic on each period's inputs. The closed forms can
then read it, and it takes a batch of θ at once.
"""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import chain
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, AllocEmpty, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.subtensor import IncSubtensor, Subtensor, unflatten_index_variables

from bayesbandits.model.expressions import (
    apply,
    depends_on,
    inline,
    op_of,
    rebuild,
    without_checks,
)
from bayesbandits.model.lags.series import Series
from bayesbandits.model.reading.axes import shape_of


class Window:
    """Some expressions, on a series of `length` periods.

    `periods` holds a variable for each input in each period, oldest first. `last` holds each
    expression's last row, as a function of those variables.
    """

    def __init__(self, series: Series, expressions: Sequence[Variable], length: int) -> None:
        self._shape, self._pick = cache(shape_of), cache(self._picked)
        self.periods = {
            name: [pt.tensor(dtype=v.dtype, shape=v.type.shape[1:]) for _ in range(length)]
            for name, v in series.columns.items()
        }
        self._theta, self._inputs = series.theta, list(chain(*self.periods.values()))
        swaps = {series.columns[name]: pt.stack(own) for name, own in self.periods.items()}
        swaps[series.n_rows] = pt.constant(length, dtype="int64")
        fixed = rebuild(series.freed(expressions), swaps, self._fixed)
        self.last = [
            self._pick(new, series.time_axes(old)[0], length - 1)
            for old, new in zip(expressions, fixed, strict=True)
        ]

    def by_row(self, columns: dict[str, list[Variable]], n_rows: Variable) -> list[Variable]:
        """Return the expressions in `last`, vectorised over a leading axis of rows.

        `columns` holds, for each input, one column for each period.
        """
        swaps = {
            period: column
            for name, own in columns.items()
            for period, column in zip(self.periods[name], own, strict=True)
        }
        by_row = rebuild(vectorize_graph(self.last, swaps), visit=_rows_as_a_matrix)
        return [
            new if new.ndim > old.ndim else pt.broadcast_to(new, (n_rows, *new.shape))
            for old, new in zip(self.last, by_row, strict=True)
        ]

    def _fixed(self, node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        """Rewrite a node for the fixed length: compute shapes and constants, and unroll scans."""
        op = node.op
        if isinstance(op, Shape | Shape_i):
            shape = np.array(self._shape(inputs[0]), np.int64)
            return [pt.constant(shape if isinstance(op, Shape) else shape[op.i])]
        if isinstance(op, Scan):
            return self._unrolled(op, inputs)
        if all(isinstance(variable, Constant) for variable in inputs):
            return _folded(apply(node, inputs)[0].owner)
        if isinstance(op, Subtensor | Alloc | Reshape):  # a new node knows its lengths
            return op.make_node(*inputs).outputs
        return None

    def _unrolled(self, op: Scan, inputs: list[Variable]) -> list[Variable] | None:
        info = op.info
        if info.as_while or info.n_mit_mot or not isinstance(inputs[0], Constant):
            return None
        taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
        traces = [
            [self._pick(buffer, 0, step) for step in range(-min(own))]
            for buffer, own in zip(buffers, taps, strict=True)
        ]
        traces += [[] for _ in range(info.n_nit_sot)]
        untraced = op.outer_untraced_sit_sot(inputs)
        arguments = [variable.type() for variable in op.fgraph.inputs]
        body = op.fgraph.bind(dict(zip(op.fgraph.inputs, arguments, strict=True)))
        body = without_checks(inline(body))
        for step in range(int(inputs[0].data)):
            given = [self._pick(sequence, 0, step) for sequence in op.outer_seqs(inputs)]
            given += [traces[state][tap] for state, own in enumerate(taps) for tap in own]
            given += [*untraced, *op.outer_non_seqs(inputs)]
            results = rebuild(body, dict(zip(arguments, given, strict=True)), self._fixed)
            for trace, result in zip(traces, results, strict=False):
                trace.append(result)
            untraced = results[len(traces) :]
        return [*map(pt.stack, traces), *untraced]

    def _picked(self, array: Variable, axis: int, position: int) -> Variable:
        """Return `array` at one position of an axis, without computing the others if possible."""
        if isinstance(array, Constant):
            return pt.constant(np.asarray(array.data.take(position, axis)))
        op, inputs = op_of(array), array.owner.inputs if array.owner else []
        found = None
        if isinstance(op, Elemwise):
            parts = [self._pick(v, axis, 0 if v.broadcastable[axis] else position) for v in inputs]
            found = op(*parts, return_list=True)[array.index]
        elif isinstance(op, SpecifyShape):
            found = self._pick(inputs[0], axis, position)
        elif isinstance(op, MakeVector):
            found = inputs[position].astype(array.dtype)
        elif isinstance(op, DimShuffle):
            found = self._from_shuffled(array.owner, axis, position)
        elif isinstance(op, Join):
            found = self._from_joined(array.owner, axis, position).astype(array.dtype)
        elif isinstance(op, Subtensor | IncSubtensor):
            found = self._from_indexed(array.owner, axis, position)
        elif isinstance(getattr(op, "core_op", op), Convolve1d) and axis == array.ndim - 1:
            found = self._from_convolved(array.owner, position)
        return array[(slice(None),) * axis + (position,)] if found is None else found

    def _from_shuffled(self, node: Apply, axis: int, position: int) -> Variable:
        order, (array,) = list(node.op.new_order), node.inputs
        source = order.pop(axis)
        if source != "x":
            array = self._pick(array, source, position)
            order = [other if other == "x" else other - (other > source) for other in order]
        return array if order == list(range(array.ndim)) else array.dimshuffle(order)

    def _from_joined(self, node: Apply, axis: int, position: int) -> Variable:
        if node.op.axis != axis:
            parts = [self._pick(part, axis, position) for part in node.inputs]
            return pt.concatenate(parts, node.op.axis - (node.op.axis > axis))
        for part in node.inputs:
            if position < self._shape(part)[axis]:
                break
            position -= self._shape(part)[axis]
        return self._pick(part, axis, position)

    def _from_indexed(self, node: Apply, axis: int, position: int) -> Variable | None:
        array, assigns = node.inputs[0], isinstance(node.op, IncSubtensor)
        indices = node.inputs[1 + assigns :]
        if not all(isinstance(index, Constant) for index in indices):
            return None
        entries = list(unflatten_index_variables([int(i.data) for i in indices], node.op.idx_list))
        entries += [slice(None)] * (array.ndim - len(entries))
        sliced = [at for at, entry in enumerate(entries) if isinstance(entry, slice)]
        source = axis if assigns else sliced[axis]
        if source not in sliced:
            return None
        places = range(self._shape(array)[source])[entries.pop(source)]
        if not assigns:
            return _indexed(self._pick(array, source, places[position]), entries)
        before, value = self._pick(array, axis, position), node.inputs[1]
        if position not in places:
            return before
        own = sliced.index(axis) - len(sliced) + value.ndim
        if own >= 0:
            value = self._pick(
                value, own, 0 if value.broadcastable[own] else places.index(position)
            )
        part = _indexed(before, entries)
        value = value if node.op.set_instead_of_inc else part + value
        if part is before:
            return (
                pt.broadcast_to(value, self._shape(before)) if value.type != before.type else value
            )
        return pt.set_subtensor(part, value)

    def _from_convolved(self, node: Apply, position: int) -> Variable | None:
        one, other, is_full = node.inputs
        if depends_on([other], self._inputs):
            one, other = other, one
        if not isinstance(is_full, Constant):
            return None
        axis = one.ndim - 1
        lengths = self._shape(one)[axis], self._shape(other)[axis]
        total = position if np.all(is_full.data) else position + min(lengths) - 1
        places = range(max(0, total - lengths[1] + 1), min(lengths[0], total + 1))
        values = [self._pick(one, axis, at) for at in reversed(places)]
        first = total - places[-1]
        if depends_on(values, self._theta):  # stacking these for each θ costs more than it saves
            terms = [v * self._pick(other, axis, lag) for lag, v in enumerate(values, first)]
            return reduce(pt.add, terms)
        weights = other if len(places) == lengths[1] else other[..., first : first + len(places)]
        return (pt.stack(values, -1)[..., None, :] @ weights[..., None]).squeeze((-2, -1))


def _rows_as_a_matrix(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Turn a product for each row into one product for them all, which is many times quicker."""
    if not isinstance(getattr(node.op, "core_op", None), Dot) or inputs[0].ndim < 3:
        return None
    rows, weights = inputs
    if not (rows.broadcastable[-2] and weights.broadcastable[0]):
        return None
    return [(rows.swapaxes(0, -2).squeeze(0) @ weights.squeeze(0))[None].swapaxes(0, -2)]


def _indexed(array: Variable, entries: list[Any]) -> Variable:
    return array if all(entry == slice(None) for entry in entries) else array[tuple(entries)]


@np.errstate(all="ignore")
def _folded(node: Apply) -> list[Variable]:
    """Compute a node whose inputs are all constants."""
    values = [variable.data for variable in node.inputs]
    if isinstance(node.op, AllocEmpty):  # its contents would differ from one reading to the next
        return [pt.constant(np.zeros([int(n) for n in values], node.op.dtype))]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, values, storage)
    return [
        pt.constant(np.array(value, output.dtype))
        if isinstance(output.type, pt.TensorType)
        else output.type.make_constant(value)
        for output, (value,) in zip(node.outputs, storage, strict=True)
    ]
