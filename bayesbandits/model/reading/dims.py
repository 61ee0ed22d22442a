"""Lowers the variables of `pymc.dims` to ordinary tensors and distributions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.dims.distributions.censored import DimCensoredRV
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import IntervalTransform
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.rewriting.utils import lower_aligned

from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    Substitution,
    apply,
    op_of,
    rebuild,
    rewrite_graph,
)
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.reading.plain import Entry, has_dims


def lowered(entries: list[Entry]) -> list[Entry]:
    """Return the model's variables as ordinary tensors and distributions.

    A rewrite copies its whole graph, so each variable is lowered alone, with dummies in place of
    the other variables.
    """

    stand_ins = {
        e.variable: pt.tensor(dtype=e.variable.dtype, shape=e.variable.type.shape) for e in entries
    }
    detach = Substitution(
        {v: as_xtensor(new, v.type.dims) if has_dims(v) else new for v, new in stand_ins.items()}
    )
    done: dict[Variable, Variable] = {}
    found = []
    for entry in entries:
        old = entry.variable
        if entry.kind == "data_vars":
            new = pytensor.shared(old.get_value(), entry.name)
        else:
            written = apply(old.owner, list(map(detach, old.owner.inputs)))[old.index]
            (new,) = rebuild([_lower(written)], done)
        done[stand_ins[old]] = new
        if entry.kind in ("free_RVs", "observed_RVs") and has_dims(old):
            entry, done[stand_ins[old]] = _random_entry(entry, new)
        elif entry.kind in ("deterministics", "potentials"):
            entry = replace(entry, variable=new.copy())  # it may be another variable as it is
            done[stand_ins[old]] = entry.variable
        else:
            entry = replace(entry, variable=new)
        if entry.observed is not None:
            entry = replace(entry, observed=rebuild([_lower(detach(entry.observed))], done)[0])
        found.append(entry)
    return found


def _lower(expression: Variable) -> Variable:

    tensor = expression.values if has_dims(expression) else expression
    constants = {
        v: xtensor_from_tensor(pt.constant(v.data, v.name), v.type.dims)
        for v in ancestors([tensor])
        if has_dims(v) and isinstance(v, Constant)
    }
    (tensor,) = rebuild([tensor], constants, _before_lowering)
    (tensor,) = rewrite_graph([tensor], include=("lower_xtensor",))
    # Each generator is still one of pymc.dims, behind a cast.
    generators = [v for v in ancestors([tensor]) if isinstance(v.type, RandomType)]
    fresh = {
        v: pt.random.shared_rng(seed=0)
        for v in generators
        if v.owner and not v.owner.inputs[0].owner
    }
    return rebuild([tensor], fresh)[0]


def _before_lowering(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Rewrite a view or a censored distribution, which PyTensor's own lowering leaves alone."""

    if isinstance(node.op, ViewOp):
        return inputs
    if not isinstance(node.op, DimCensoredRV):
        return None
    inner, *bounds, rng = inputs
    dims = node.outputs[0].type.dims
    base = _untransposed(_lower(inner.transpose(*dims)))
    lower, upper = (_lower(lower_aligned(b, dims)) if b.ndim else _lower(b) for b in bounds)
    return [as_xtensor(pm.Censored.dist(base, lower, upper), dims), rng]


def _untransposed(rv: Variable) -> Variable:
    """Rewrite a transposed scalar random variable as one whose parameters are transposed."""
    if not isinstance(op_of(rv), DimShuffle):
        return rv
    order, node = rv.owner.op.new_order, _untransposed(rv.owner.inputs[0]).owner
    if not isinstance(node.op, RandomVariable) or node.op.ndim_supp:
        return rv
    rng, size, *params = node.inputs
    size = size if rv_size_is_none(size) else [size[axis] for axis in order]
    params = [p.dimshuffle(*order, *range(len(order), p.ndim)) for p in params]
    return node.op.make_node(rng, size, *params).default_output()


def _random_entry(entry: Entry, tensor: Variable) -> tuple[Entry, Variable]:
    """Return the `Entry` for a lowered random variable, and the tensor that other variables read.

    The entry's axes may be reordered, to keep those of one draw last. The tensor keeps the order
    that the user wrote.
    """
    rv = value = _untransposed(tensor)
    dims = entry.variable.type.dims
    while isinstance(op_of(rv), DimShuffle) and entry.observed is None:
        # The axes of one draw, such as a Dirichlet's, must stay last.
        dims, rv = tuple(dims[i] for i in np.argsort(rv.owner.op.new_order)), rv.owner.inputs[0]
    if not isinstance(op_of(rv), RANDOM_OPS) or any(map(has_dims, rv.owner.inputs)):
        raise ModelError(
            f"{entry.name!r} has no counterpart outside pymc.dims. Declare it with PyMC's ordinary "
            "distributions, such as pm.CustomDist, and pass them its parameters' .values."
        )
    transform = _transform(entry, rv, dims) if entry.transform else None
    return replace(entry, variable=rv, dims=dims, transform=transform), value


def _transform(entry: Entry, rv: Variable, dims: tuple[str, ...]) -> Any:

    name, usual = entry.transform.name, _default_transform(rv.owner.op, rv)
    if type(entry.transform).__module__.startswith("pymc."):
        if name == "interval":
            limits = (entry.transform.lower, entry.transform.upper)
            bounds = [evaluate(_lower(lower_aligned(limit, dims))) for limit in limits]
            if _has_bounds(usual, rv, bounds):
                return usual
            constants = tuple(None if np.isinf(b).all() else pt.constant(b) for b in bounds)
            return IntervalTransform(lambda *_: constants)
        if name == getattr(usual, "name", None):
            return usual
        if name in ("log", "logodds", "circular"):
            return getattr(pm.distributions.transforms, name)
    raise ModelError(
        f"the transform of {entry.name!r} has no counterpart outside pymc.dims. Declare that "
        "variable with PyMC's ordinary distributions and transforms."
    )


def _has_bounds(transform: Any, rv: Variable, bounds: list[Any]) -> bool:
    """Tell whether `transform` is an interval transform with exactly these fixed bounds.

    The caller then keeps PyMC's default transform, as the closed forms recognise no other.
    """
    if not isinstance(transform, IntervalTransform):
        return False
    for own, bound in zip(transform.args_fn(*rv.owner.inputs), bounds, strict=True):
        random = own is not None and any(isinstance(op_of(v), RANDOM_OPS) for v in ancestors([own]))
        if random or not np.all(np.isinf(bound) if own is None else evaluate(own) == bound):
            return False
    return True
