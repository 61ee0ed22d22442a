"""Rewrites that make a logp stable and quick, and give it an axis of θ."""

from collections.abc import Sequence
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import EquilibriumGraphRewriter, node_rewriter, out2in
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.math import (
    local_mul_specialize,
    local_pow_specialize,
    log1p_neg_sigmoid,
)
from pytensor.tensor.rewriting.subtensor import local_blockwise_of_subtensor
from pytensor.tensor.shape import Shape, Shape_i

from bayesbandits.model.expressions import (
    expand_blockwise,
    inline,
    lift_shapes,
    op_of,
    rebuild,
    rewrite_graph,
    scalar_op_of,
    without_checks,
)


@node_rewriter([pt.switch])
def _choose_first(fgraph: Any, node: Apply) -> list[Variable] | None:
    """Rewrite switch(c, f(a), f(b)) as f(switch(c, a, b)), which halves a Bernoulli's work."""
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
    return without_checks(rewrite_graph(list(outputs), ("ShapeOpt", "canonicalize")))


def stabilize(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply the rewrites that PyMC's logps rely on, such as log(sigmoid(x)) to a softplus."""
    stages = ("ShapeOpt", "canonicalize", "stabilize")
    # The whole "specialize" stage would look for a C compiler's BLAS. These are what matter in it.
    chosen = [local_mul_specialize, local_pow_specialize, log1p_neg_sigmoid, _choose_first]
    last = EquilibriumGraphRewriter(chosen, max_use_ratio=10)
    return rewrite_graph(list(outputs), stages, custom_rewrite=last)


def trim_loops(outputs: Sequence[Variable]) -> list[Variable]:
    """Make each scan that draws random numbers store only the steps that are used.

    A rejection sampler would otherwise allocate room for 10,000 tries.
    """
    loops = [node for node in applys_between([], outputs) if isinstance(node.op, Scan)]
    if not any(isinstance(v.type, RandomType) for node in loops for v in node.inputs):
        return list(outputs)
    return rewrite_graph(list(outputs), ("ShapeOpt", "canonicalize", "scan_save_mem"))


def vectorize(
    outputs: Sequence[Variable], theta: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Return new θ variables and outputs, each with a leading axis of draws."""
    many = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in theta]
    outputs = rebuild(without_checks(lift_shapes(inline(outputs))), visit=_batchable)
    swaps = dict(zip(theta, many, strict=True))
    # Every θ has the same shape. Were that batched too, each would fill its own array in a loop.
    shapes = {
        v: swaps[v.owner.inputs[0]].shape[1:]
        for v in ancestors(outputs)
        if isinstance(op_of(v), Shape) and v.owner.inputs[0] in swaps
    }
    batched = vectorize_graph(rebuild(outputs, shapes), swaps)
    batched = [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (many[0].shape[0], *new.shape))
        for old, new in zip(outputs, batched, strict=True)
    ]
    # Slices have no batched form of their own until this rewrite runs.
    lower = out2in(local_blockwise_of_subtensor)
    return many, rewrite_graph(batched, include=("merge",), custom_rewrite=lower)


def _batchable(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Rewrite the ops that PyTensor would apply to one θ at a time, or not at all."""
    op = node.op
    if isinstance(op, Shape_i):
        return [inputs[0].shape[op.i]]
    if isinstance(op, IfElse):  # each θ may go its own way
        condition, *branches = inputs
        count = len(node.outputs)
        return [pt.switch(condition, *branches[i::count]) for i in range(count)]
    if isinstance(op, Blockwise) and isinstance(op.core_op, OpFromGraph):
        return expand_blockwise(node, inputs, _batchable)
    return None
