"""Gradients that stay right where the chain rule meets 0 × ∞."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.expressions import inline, lift_shapes, rebuild, without_checks
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.kernels.rewrites import stabilize


class Gradient:
    """The gradient of a `total` in some of θ. It is zero for integer variables.

    A dose of zero in (k / dose) ** n, or the unused side of a switch, makes one step of the chain
    rule infinite and the next zero. The true gradient along that path is zero, but the product is
    NaN. A slower, *careful* form drops such terms, and is used only for the values of θ that need
    it.
    """

    def __init__(
        self,
        total: Variable,
        variables: Sequence[Variable],
        theta: Sequence[Variable],
        columns: Mapping[str, Variable] | None = None,
        n_rows: Variable | None = None,
    ) -> None:
        self._total, self._variables = total, variables
        self._leaves = theta, columns, n_rows

    @cached_property
    def _stable(self) -> Variable:
        return stabilize([self._total])[0]

    @cached_property
    def _value(self) -> Kernel:
        return Kernel([self._stable], *self._leaves, written=[self._total])

    @cached_property
    def plain(self) -> Kernel:
        outputs = without_checks(stabilize(slopes(self._stable, self._variables)))
        return Kernel(outputs, *self._leaves, written=slopes(self._total, self._variables))

    @cached_property
    def _careful(self) -> Kernel:
        def unguard(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
            return inputs if isinstance(node.op, _FiniteSlope) else None

        found = slopes(guarded(self._stable, self._variables), self._variables)
        return Kernel(rebuild(found, visit=unguard), *self._leaves)

    @np.errstate(all="ignore")
    def lost(self, theta: Theta, columns: Columns | None, n: int) -> tuple[list[Array], Array]:
        """Return the ordinary gradient for a batch of θ, and a boolean mask of where it failed.

        It has failed at each θ where the total is finite but the gradient is NaN or infinite.
        """
        found = self.plain.batch(theta, columns, n)
        if np.isfinite(sum(part.sum() for part in found)):
            return found, np.zeros(len(theta[0]), bool)
        lost = ~np.isfinite(sum(part.reshape(len(part), -1).sum(1) for part in found))
        if lost.any():  # where the total itself is not finite, there is no gradient to repair
            lost[lost] = np.isfinite(self._value.batch([v[lost] for v in theta], columns, n)[0])
        return found, lost

    def batch(self, theta: Theta, columns: Columns | None = None, n: int = 0) -> list[Array]:
        found, lost = self.lost(theta, columns, n)
        if lost.any():
            found = [part.copy() for part in found]
            again = self._careful.batch([values[lost] for values in theta], columns, n)
            for part, repaired in zip(found, again, strict=True):
                part[lost] = repaired
        return found


def slopes(total: Variable, variables: Sequence[Variable]) -> list[Variable]:
    smooth = [variable for variable in variables if variable.dtype.startswith("float")]
    found = dict(zip(smooth, grad(total, smooth, disconnected_inputs="ignore"), strict=True))
    zeros = [pt.constant(np.zeros(variable.type.shape)) for variable in variables]
    return without_checks(list(map(found.get, variables, zeros)))


class _FiniteSlope(TypeCastingOp):
    """Passes a value on unchanged, and passes back only the finite part of its gradient.

    It is not a ViewOp, which nutpie would rewrite away before it takes the gradient.
    """

    def make_node(self, value: Variable) -> Apply:
        return Apply(self, [value], [value.type()])

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        (slope,) = cotangents
        return [pt.switch(pt.abs(slope) < np.inf, slope, 0)]


def guarded(total: Variable, variables: Sequence[Variable]) -> Variable:
    """Return the same total, with a gradient that drops each step's infinite terms."""
    (total,), moving = inline(lift_shapes([total])), set(variables)
    for node in toposort([total]):
        if not moving.isdisjoint(node.inputs):
            moving.update(v for v in node.outputs if getattr(v, "dtype", "").startswith("float"))

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, Elemwise) or node.outputs[0] not in moving:
            return None
        # Broadcast first, or one bad row's slope would be summed with the good ones.
        wide = zip(node.inputs, inputs, pt.broadcast_arrays(*inputs), strict=True)
        passed = [_FiniteSlope()(full) if old in moving else new for old, new, full in wide]
        return node.op(*passed, return_list=True)

    return rebuild([total], visit=visit)[0]
