"""Rewrites that make a logp stable and quick, and its gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import applys_between
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.math import (
    local_mul_specialize,
    local_pow_specialize,
    log1p_neg_sigmoid,
)

from bayesbandits.model.expressions import op_of, scalar_op_of, without_checks


@node_rewriter([pt.switch])
def _choose_first(fgraph: Any, node: Apply) -> list[Variable] | None:
    """switch(c, f(a), f(b)) is f(switch(c, a, b)), which halves a Bernoulli's work."""
    condition, a, b = node.inputs
    if isinstance(scalar_op_of(a), ps.Neg | ps.Softplus) and op_of(a) == op_of(b):
        chosen = op_of(a)(pt.switch(condition, a.owner.inputs[0], b.owner.inputs[0]))
        return [chosen] if chosen.type == node.outputs[0].type else None
    for sign, (negated, plain) in ((-1.0, (a, b)), (1.0, (b, a))):
        if isinstance(scalar_op_of(negated), ps.Neg) and negated.owner.inputs[0] is plain:
            signed = plain * pt.switch(condition, sign, -sign).astype(plain.dtype)
            return [signed] if signed.type == node.outputs[0].type else None
    return None


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    return without_checks(rewrite_graph(list(outputs), ("ShapeOpt", "canonicalize"), clone=True))


def stabilize(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply the rewrites that PyMC's logps rely on, such as log(sigmoid(x)) to a softplus."""
    stages = ("ShapeOpt", "canonicalize", "stabilize")
    # The whole "specialize" stage would look for a C compiler's BLAS. These are what matter in it.
    chosen = [local_mul_specialize, local_pow_specialize, log1p_neg_sigmoid, _choose_first]
    last = EquilibriumGraphRewriter(chosen, max_use_ratio=10)
    return rewrite_graph(list(outputs), stages, custom_rewrite=last, clone=True)


def trim_loops(outputs: Sequence[Variable]) -> list[Variable]:
    """Keep only the last try of a rejection sampler, which otherwise makes room for 10,000."""
    loops = [node for node in applys_between([], outputs) if isinstance(node.op, Scan)]
    if not any(isinstance(v.type, RandomType) for node in loops for v in node.inputs):
        return list(outputs)
    return rewrite_graph(list(outputs), ("ShapeOpt", "canonicalize", "scan_save_mem"), clone=True)


def gradients(total: Variable, variables: Sequence[Variable]) -> list[Variable]:
    """Differentiate, giving zeros for whole-number variables and for those it does not read."""
    smooth = [variable for variable in variables if variable.dtype == "float64"]
    found = dict(zip(smooth, grad(total, smooth, disconnected_inputs="ignore"), strict=True))
    zeros = [pt.constant(np.zeros(variable.type.shape)) for variable in variables]
    return without_checks(stabilize(list(map(found.get, variables, zeros))))
