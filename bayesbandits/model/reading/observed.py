"""Reads what a model computes in `observed=`, such as (sales - 100) / 10."""

from collections.abc import Mapping

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.data.fields import Field
from bayesbandits.errors import ModelError
from bayesbandits.model.expressions import rebuild, unwrap, value_ancestors
from bayesbandits.model.graph import ObservedTransform, for_any_rows
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.reading import refusals
from bayesbandits.model.reading.axes import Source
from bayesbandits.model.reading.indexing import index_uses, whole_numbers
from bayesbandits.model.reading.trace import Trace, widened


def observed_transforms(trace: Trace, fields: Mapping[str, Field]) -> dict[str, ObservedTransform]:
    found = {}
    for rv in trace.model.observed_RVs:
        written = trace.swap(trace.model.rvs_to_values[rv])
        sources = trace.flow.axes(written)[0]
        leaves = {n: v for n, v in trace.data.items() if Source("data", n) in sources}
        leaves |= {n: v for n, v in trace.values.items() if Source("outcome", n) in sources}
        if leaves and rv.name not in leaves:
            found[rv.name] = _transform(trace, written, leaves, fields)
    return found


def _transform(
    trace: Trace, written: Variable, leaves: dict[str, Variable], known: Mapping[str, Field]
) -> ObservedTransform:
    fields = {n: known.get(n) or _field(n, leaf, written) for n, leaf in leaves.items()}
    columns = {n: pt.tensor(dtype=f.dtype, shape=(None, *f.shape)) for n, f in fields.items()}
    sources = trace.flow.axes(written)[0]
    try:
        refusals.refuse_fixed_rows("", sources)
        refusals.refuse_mixed_rows("", [written], trace.flow, sources)
    except ModelError:  # the model is still of use, with outcomes on its own scale
        return ObservedTransform(None, columns, fields)
    fixed = {
        leaf: pt.as_tensor(evaluate(leaf).copy())
        for leaf in ancestors([written])
        if not leaf.owner and isinstance(leaf.type, pt.TensorType) and leaf not in leaves.values()
    }
    frozen = rebuild([written], fixed | {leaves[name]: v for name, v in columns.items()})
    (value,) = for_any_rows(frozen, columns, trace.n_rows)
    alone = trace.n_rows not in value_ancestors([value])
    return ObservedTransform(value if alone else None, columns, fields)


def _field(name: str, data: Variable, written: Variable) -> Field:
    whole = data.dtype == "bool" or data in whole_numbers([written])
    uses = [use for use in index_uses([written]) if unwrap(use.index) is data]
    lengths = [int(evaluate(use.array.shape[use.axis])) for use in uses]
    return Field(
        name,
        data.get_value(borrow=True).shape[1:],
        widened(data.dtype) if whole else "float64",
        whole,
        2 if data.dtype == "bool" else min(lengths, default=None),
    )
