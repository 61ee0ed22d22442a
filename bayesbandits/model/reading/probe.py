"""Makes up the probe rows, and confirms on them that a model's rows are independent.

The *probe rows* are a few made-up rows of inputs and outcomes, on which a model is tested.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from bayesbandits.data.arms import Arms
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import RANDOM_OPS, depends_on, lift_shapes, op_of
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.reading.refusals import ROW_REMEDY

PROBE_ROWS = 7


def probe_columns(graph: ModelGraph, arms: Arms, rng: np.random.Generator) -> dict[str, Array]:
    """Make up rows that differ from each other and that the model is likely to accept."""
    columns, binned = {}, graph.reads(index.value for index in graph.computed_indices)
    chosen = np.resize(rng.permutation(len(arms)), PROBE_ROWS)
    for name, field in graph.fields.items():
        shape = (PROBE_ROWS, *field.shape)
        held = np.asarray(graph.placeholders[name], float)
        values = np.nan_to_num(np.resize(held, shape) if held.size else np.ones(shape))
        if name in arms.columns:
            values = arms.columns[name][chosen]
        elif field.length is not None:
            values = rng.integers(field.length, size=shape)
        elif not field.whole and name not in graph.outcomes and name not in binned:
            values = values + rng.uniform(0.1, 0.9, shape)
        columns[name] = values.astype(field.dtype)
    return columns


def each(theta: Theta) -> Iterator[Theta]:
    """Split a batch of θ into single values."""
    return zip(*theta, strict=True)


def refuse_dependent_rows(graph: ModelGraph, columns: Columns, draws: Theta) -> None:
    """Raise `ModelError` unless rows give the same values together as they do one at a time."""
    checks = {"the reward": [graph.reward]}
    for name, outcome in graph.outcomes.items():
        varying = [param for param in outcome.params if param.ndim and not param.broadcastable[0]]
        checks[repr(name)] = [outcome.logp, *(p for p in varying if graph.reads([p]))]
    for what, expressions in checks.items():
        kernel = Kernel(expressions, graph.theta, graph.columns, graph.n_rows).one
        for theta in each(draws):
            try:
                together = kernel(theta, columns, PROBE_ROWS)
                alone = [
                    kernel(theta, {n: c[row : row + 1] for n, c in columns.items()}, 1)
                    for row in range(PROBE_ROWS)
                ]
            except (ValueError, IndexError, AssertionError) as error:
                raise ModelError(
                    f"{what} cannot be evaluated for new rows ({error}). Each array with one "
                    "entry per row must be a pm.Data, and no shape may fix the number of rows."
                ) from error
            for joint, parts in zip(together, zip(*alone, strict=True), strict=True):
                separate = np.concatenate(parts)
                if joint.shape != separate.shape or not np.allclose(
                    joint, separate, rtol=1e-6, atol=1e-9, equal_nan=True
                ):
                    raise ModelError(
                        f"the rows of {what} depend on each other, or on their number or order. "
                        f"{ROW_REMEDY}"
                    )


def refuse_invalid_priors(graph: ModelGraph, theta: Theta) -> None:
    """Run PyMC's own checks on each prior whose parameters are fixed."""
    for parameter in graph.parameters:
        params = lift_shapes(parameter.params)
        others = [value for value in graph.theta if value is not parameter.value]
        if depends_on([parameter.logp], others) or any(
            isinstance(op_of(p), RANDOM_OPS) for p in params
        ):
            continue
        kernel = Kernel([*lift_shapes([parameter.logp]), *params], graph.theta)
        try:
            values = (v.data if issparse(v) else v for v in kernel.one(theta)[1:])
            if any(np.isnan(value).any() for value in values):
                raise ValueError("one of its parameters is NaN")
        except ValueError as error:
            raise ModelError(f"the prior of {parameter.name!r} is invalid: {error}") from error
