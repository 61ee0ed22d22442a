"""Sums out a discrete variable that has a value for each row, such as a mixture's label."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.model.expressions import Substitution, family_of, lift_shapes, params_of
from bayesbandits.model.kernels.oracle import evaluate

_MOST_VALUES = 32


def possible_values(prior: Variable) -> Sequence[int]:
    """List the values of a discrete variable, if they are few and fixed."""
    match family_of(prior), params_of(prior):
        case "Bernoulli", _:
            return range(2)
        case "Categorical", [p]:
            ends = [pt.constant(0), p.shape[-1] - 1]
        case "DiscreteUniform", [lower, upper]:
            ends = [lower, upper]
        case _:
            return ()
    ends = lift_shapes(ends)
    if not all(
        v.owner or isinstance(v, Constant) or hasattr(v, "get_value") for v in ancestors(ends)
    ):
        return ()
    low, high = int(np.min(evaluate(ends[0]))), int(np.max(evaluate(ends[1])))
    return range(low, high + 1) if high - low < _MOST_VALUES else ()


class RowLabel:
    """A discrete variable with a value for each row, which is to be summed out.

    `given` holds a substitution for each possible value, which fixes the variable at that value.
    """

    def __init__(
        self, value: Variable, filled: Sequence[Variable], log_priors: Sequence[Variable]
    ) -> None:
        self.given = [Substitution({value: constant}) for constant in filled]
        self._log_priors = log_priors

    def log_mean(self, logp: Variable) -> Variable:
        """Return each row's marginal logp, from its `logp` conditional on the label."""
        pairs = zip(self.given, self._log_priors, strict=True)
        return pt.logsumexp(pt.stack([given(logp) + prior for given, prior in pairs]), axis=0)

    def mean(self, expression: Variable) -> Variable:
        pairs = zip(self.given, self._log_priors, strict=True)
        pad = expression.ndim - 1
        return pt.add(
            *(given(expression) * pt.shape_padright(pt.exp(p), pad) for given, p in pairs)
        )
