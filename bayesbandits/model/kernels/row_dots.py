"""Computes `(weights[index] * x).sum(-1)` for a batch of θ, as products of matrices.

As written, it makes an array of draws by rows by features, which is slow for many features.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.math import Sum
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesbandits.data.types import Array
from bayesbandits.model.expressions import op_of, rebuild, scalar_op_of

_FEWEST_FEATURES = 16
_TERMS_FOR_A_CALL = 2000  # one more call to NumPy costs about as much as this many terms


def with_row_dots(outputs: Sequence[Variable]) -> list[Variable]:
    return rebuild(outputs, visit=_fused)


def _fused(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    if not isinstance(node.op, Sum) or node.op.axis != (2,) or inputs[0].ndim != 3:
        return None
    if not isinstance(scalar_op_of(inputs[0]), ps.Mul) or len(inputs[0].owner.inputs) != 2:
        return None
    factors = inputs[0].owner.inputs
    for picked, x in factors, factors[::-1]:
        op = op_of(picked)
        if not isinstance(op, AdvancedSubtensor) or op.idx_list != (slice(None), 0):
            continue
        weights, index = picked.owner.inputs
        is_index = index.ndim == 1 and index.dtype != "bool" and not index.type.broadcastable[0]
        is_wide = (weights.type.shape[-1] or 0) >= _FEWEST_FEATURES
        by_row = x.type.broadcastable == (True, False, False)
        if is_index and is_wide and by_row and weights.dtype == x.dtype == "float64":
            return [_RowDots(node.outputs[0].type)(weights, index, x)]
    return None


class _RowDots(Op):
    def __init__(self, output: pt.TensorType) -> None:
        self._output = output

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [self._output()])

    def perform(self, node: Apply, inputs: list[Array], outputs: list[list[Any]]) -> None:
        weights, index, (x,) = inputs
        used = np.unique(index)
        if len(weights) * x.size < _TERMS_FOR_A_CALL * len(used):
            outputs[0][0] = np.vecdot(weights[:, index], x)
            return
        dots = np.empty((len(index), len(weights)))
        for code in used:
            rows = np.flatnonzero(index == code)
            dots[rows] = x[rows] @ weights[:, code].T
        outputs[0][0] = dots.T
