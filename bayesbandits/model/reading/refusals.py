"""Refuses the models that a bandit cannot learn from one row at a time."""

from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

import numpy as np
import pymc as pm
from pymc.data import MinibatchOp
from pymc.distributions.simulator import SimulatorRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.reshape import SplitDims
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.signal.conv import AbstractConvolveNd
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.tensor.type import TensorType

from bayesbandits.data.model_free import refuse_several_models
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    depends_on,
    family_of,
    lift_shapes,
    op_of,
    params_of,
    value_ancestors,
)
from bayesbandits.model.reading.axes import (
    NOWHERE,
    AxisFlow,
    Source,
    Sources,
    constant_of,
    indexed_axes,
)

ROW_REMEDY = (
    "Each row must be a function of its own inputs alone. Replace statistics of an input, such as "
    "its mean, by fixed numbers, and pass running totals or earlier outcomes in as inputs. If a "
    "row reads the inputs of the n rows before it, as adstock does, give RewardModel lags=n."
)
_VECTOR_REMEDY = "If each decision yields a whole vector, give observed= a row axis first."
GP_REMEDY = (
    "For a Gaussian process, use pm.gp.HSGP on the input; or put pm.gp.Latent over a fixed array "
    "with one row for each arm, and index it by an input, as in f[arm]. Give the noise to the "
    'outcome: pm.Normal("y", f, sigma, observed=...).'
)


def refuse_unreadable(model: pm.Model) -> None:
    if not isinstance(model, pm.Model):
        refuse_several_models(model)
        raise ModelError(f"expected a pymc.Model, not {type(model).__name__}")
    if not model.free_RVs:
        raise ModelError(
            "the model has no free variable, so there is nothing to learn. Give a prior to at "
            "least one parameter."
        )
    for name, variable in model.named_vars.items():
        if not isinstance(variable.type, TensorType):
            raise ModelError(
                f"{name!r} is not a dense tensor. Give pm.Data a dense placeholder: contexts "
                "may still be sparse."
            )
        if name.endswith("_unobserved") and f"{name[:-11]}_observed" in model.named_vars:
            raise ModelError(
                f"{name[:-11]!r} has NaN in observed=, which PyMC turns into a latent variable for "
                "each row. Drop those rows, from observed= and from every input. Do not fill them "
                "in, as learn(model.rows) would take the filled values for data."
            )
    for rv in model.basic_RVs:
        _refuse_unusable(rv)
    for rv in model.free_RVs:
        family = family_of(rv)
        unbounded = family == "Uniform" and any(
            np.isinf(getattr(bound, "data", 0)).any()
            for bound in ancestors(params_of(rv))
            if isinstance(bound.type, TensorType)
        )
        if family in ("Flat", "HalfFlat") or unbounded:
            raise ModelError(
                f"{rv.name!r} has an improper prior ({family}), and the first decisions are drawn "
                "from the prior. Give it a proper one, such as a wide Normal or HalfNormal."
            )


def _refuse_unusable(rv: Variable) -> None:
    if isinstance(op_of(rv), MinibatchRandomVariable) or any(
        isinstance(op_of(variable), MinibatchOp) for variable in ancestors([rv])
    ):
        raise ModelError(
            f"{rv.name!r} is written for minibatches, but a bandit weighs its own rows. Remove "
            "total_size, and use pm.Data in place of pm.Minibatch."
        )
    if isinstance(op_of(rv), SimulatorRV):
        raise ModelError(
            f"{rv.name!r} is a pm.Simulator, whose logp is random and is no likelihood. Compute "
            "the simulation's mean with pm.math, and give it to a distribution such as pm.Normal. "
            "Or do without a likelihood: bb.EstimatorModel learns the reward from the inputs."
        )
    if not isinstance(op_of(rv), RANDOM_OPS):
        raise ModelError(
            f"{rv.name!r} is made by {op_of(rv)}, which is not one of PyMC's distributions. "
            "Declare it with pm.CustomDist."
        )


def refuse_empty_density(
    prior: Variable, logp: Variable, value: Variable, shaped_elsewhere: bool
) -> None:
    """Refuse a variable whose logp ignores its value, such as BART, which needs its own sampler.

    A constant logp is allowed if it is `shaped_elsewhere`, by a transform or a Potential.
    """
    is_bart = getattr(prior.owner.op, "name", None) == "BART"
    if is_bart or not (shaped_elsewhere or value in value_ancestors(lift_shapes([logp]))):
        remedy = (
            "BART can be fitted only by its own sampler. For a flexible curve use pm.gp.HSGP; for "
            "trees, use bb.EstimatorModel with a scikit-learn forest."
            if is_bart
            else "Give it a logp that is the density of its prior."
        )
        raise ModelError(
            f"the logp of {value.name!r} ignores its value, so the model does not say what its "
            f"prior is. {remedy}"
        )


def refuse_one_observation(rv: Variable) -> NoReturn:
    if rv.ndim == 0:
        remedy = (
            "Give it a placeholder with a row axis first, such as observed=[0.0], and parameters "
            "that come from pm.Data inputs."
        )
    elif family_of(rv).startswith(("Mv", "Kronecker")):
        remedy = f"{GP_REMEDY} {_VECTOR_REMEDY}"
    else:
        remedy = (
            "For a time series, give each step a row, and pass the values before it in as inputs. "
            + _VECTOR_REMEDY
        )
    raise ModelError(f"{rv.name!r} is one observation, with no axis of independent rows. {remedy}")


def refuse_latent_rows(what: str, sources: Collection[Source]) -> None:
    latent = sorted(source.name for source in sources if source.kind == "parameter")
    if latent:
        raise ModelError(
            f"{listing(latent)} is a latent variable with one value for each row of {what}, so it "
            "cannot serve new rows. For one value per arm or group, index it by a pm.Data, as in "
            f"{latent[0]}[arm]. For noise in each row, fold it into the likelihood (a StudentT or "
            f"NegativeBinomial, say). {GP_REMEDY}"
        )


def refuse_fixed_rows(what: str, sources: Collection[Source]) -> None:
    """Refuse a row axis that comes from something that cannot change length."""
    refuse_latent_rows(what, sources)
    arrays = sorted(source.name for source in sources if source.kind == "array")
    if arrays:
        raise ModelError(
            f"{what} takes its rows from {', '.join(arrays)}, whose length is fixed. Name each "
            'array as PyMC received it, as in RewardModel(..., inputs={"dose": dose}). Wrap it in '
            "pm.Data instead if you prefer, with the rows on its first axis. If it holds one value "
            "per arm, index it by an input."
        )


def refuse_mixed_rows(
    what: str, expressions: Sequence[Variable], flow: AxisFlow, rows: Collection[Source]
) -> None:
    """Refuse an op that sums over, reorders or picks among the rows."""
    for variable in reversed(value_ancestors(expressions)):
        node = variable.owner
        if node is None or isinstance(node.op, (*RANDOM_OPS, Shape, Shape_i)):
            continue
        survivors = NOWHERE.union(*(s for output in node.outputs for s in flow.axes(output)))
        for operand in node.inputs:
            for axis, sources in enumerate(flow.axes(operand)):
                carried = sources.intersection(rows)
                mixes = carried and (
                    survivors.isdisjoint(carried) or _runs_along(node, operand, axis, flow)
                )
                if mixes and not _is_in_doubt(operand, flow, carried):
                    raise _mixing(what, node, carried)


def refuse_convolved_rows(
    what: str, expressions: Sequence[Variable], flow: AxisFlow, rows: Collection[Source]
) -> None:
    """Refuse a convolution along the rows.

    Without this check, the error message would mistake the convolution's learned weights for a
    latent variable with a value for each row.
    """
    ops = {v: getattr(op_of(v), "core_op", op_of(v)) for v in value_ancestors(expressions)}
    convolved = [variable for variable, op in ops.items() if isinstance(op, AbstractConvolveNd)]
    refuse_mixed_rows(what, convolved, flow, rows)


def _is_in_doubt(operand: Variable, flow: AxisFlow, rows: Collection[Source]) -> bool:
    """Tell whether several of an operand's axes may be the rows, as an earlier op hid its shapes.

    A later numerical check, on made-up rows, then decides whether the rows are mixed.
    """
    candidates = [sources for sources in flow.axes(operand) if not sources.isdisjoint(rows)]
    return len(candidates) > 1 and depends_on([operand], flow.guessed)


def _mixing(what: str, node: Apply, carried: Collection[Source]) -> ModelError:
    names = listing(sorted({source.name for source in carried}))
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, AdvancedSubtensor) and any(v.dtype == "bool" for v in node.inputs[1:]):
        return ModelError(
            f"{what} picks among the rows of {names} with a mask, so that their positions depend "
            "on each other. Keep every row, with pm.math.where(mask, value, other)."
        )
    return ModelError(
        f"the rows of {what} depend on each other: {type(op).__name__} acts across the rows of "
        f"{names}. {ROW_REMEDY}"
    )


def _runs_along(node: Apply, operand: Variable, axis: int, flow: AxisFlow) -> bool:
    op = node.op
    if isinstance(op, Blockwise):
        axis, op = axis - op.batch_ndim(node), op.core_op
        return axis >= 0 and isinstance(op, AbstractConvolveNd)
    if isinstance(op, Subtensor | IncSubtensor) and operand is node.inputs[0]:
        entry = dict(indexed_axes(node)).get(axis, slice(None))
        return not _takes_all(entry, flow, flow.axes(operand)[axis])
    if isinstance(op, AdvancedIncSubtensor | SplitDims):
        return False
    along = getattr(op, "axis", ())
    if along is None:
        return isinstance(op, CAReduce) or operand.type.ndim > 0
    return axis in np.atleast_1d(along) % operand.type.ndim


def _takes_all(entry: Variable | slice, flow: AxisFlow, axis: Sources) -> bool:
    """Tell whether a slice looks like x[0:len(x)], as in a scan.

    If it does drop rows, a later numerical check on made-up rows finds that.
    """
    if not isinstance(entry, slice) or entry.step is not None:
        return False
    from_first = entry.start is None or constant_of(entry.start) == 0
    return from_first and (entry.stop is None or not flow.length(entry.stop).isdisjoint(axis))


def refuse_reading_rows(
    priors: Mapping[str, Variable], potentials: Mapping[str, Variable], rows: Mapping[Variable, str]
) -> None:
    """Refuse a prior or Potential that reads an input or an outcome."""
    for name, expression in (*priors.items(), *potentials.items()):
        read = [rows[variable] for variable in ancestors([expression]) if variable in rows]
        if read:
            if name in potentials:
                raise ModelError(
                    f"the Potential {name!r} reads {listing(read)}, which changes with every row. "
                    "Give it one term for each row, or let it read only parameters and constants."
                )
            raise ModelError(
                f"the prior of {name!r} reads {listing(read)}, whose values are placeholders. "
                "Give it a shape and parameters that do not depend on the rows."
            )


def refuse_stray_randomness(what: str, expression: Variable) -> None:
    for variable in ancestors([expression]):
        if isinstance(op_of(variable), RANDOM_OPS):
            raise ModelError(
                f"{what} reads a {family_of(variable)} draw that is not a variable of the model. "
                "Declare it with a name instead of with .dist()."
            )
