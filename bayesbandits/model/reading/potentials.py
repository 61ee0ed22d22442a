"""Tells a Potential that is a likelihood term for each row from one that shapes the prior."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.random.op import RandomVariable

from bayesbandits.errors import ModelError, listing
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import (
    depends_on,
    op_of,
    reads_values,
    rebuild,
    scalar_op_of,
    unwrap,
    value_ancestors,
)
from bayesbandits.model.reading.axes import AxisFlow, Source
from bayesbandits.model.reading.indexing import index_uses
from bayesbandits.model.reading.refusals import GP_REMEDY

_BY_ROW = (
    "Give it one term for each row, or their sum. For a term that only some rows have, write "
    "pm.math.where(censored, term, 0)."
)


class RowSplitter:
    """Splits a Potential into terms with a value for each row, and terms that read no row."""

    def __init__(self, flow: AxisFlow, columns: Mapping[Variable, Source]) -> None:
        self._flow, self._columns = flow, columns

    def reads_rows(self, expression: Variable) -> bool:
        return reads_values([expression], self._columns)

    def split(self, name: str, part: Variable) -> tuple[list[Variable], list[Variable]]:
        if not self.reads_rows(part):
            return [], [part.sum()]
        axes = self._flow.axes(part)
        along = [a for a, sources in enumerate(axes) if sources & set(self._columns.values())]
        if len(along) == 1:
            others = [axis for axis in range(part.ndim) if axis not in along]
            return [part.sum(others) if others else part], []
        op, scalar, operands = op_of(part), scalar_op_of(part), part.owner.inputs
        op = getattr(op, "core_op", op)
        if isinstance(op, Sum | DimShuffle | ViewOp) or isinstance(scalar, ps.Identity):
            return self.split(name, operands[0])
        if isinstance(op, Dot) and part.ndim == 2:
            return self.split(name, operands[0].sum(0) * operands[1].sum(1))
        varying = [operand for operand in operands if self.reads_rows(operand)]
        lone = len(varying) == 1 and operands.count(varying[0]) == 1
        if part.ndim == 0 and isinstance(scalar, ps.Add | ps.Sub | ps.Neg):
            signs = {ps.Sub: [1, -1], ps.Neg: [-1]}.get(type(scalar), [1] * len(operands))
            scaled = list(zip(signs, operands, strict=True))
        elif part.ndim == 0 and lone and isinstance(scalar, ps.Mul):
            scaled = [(pt.mul(*(v for v in operands if v is not varying[0])), varying[0])]
        elif part.ndim == 0 and isinstance(scalar, ps.TrueDiv) and varying == operands[:1]:
            scaled = [(1 / operands[1].astype("float64"), varying[0])]
        else:
            raise self._refusal(name, part)
        terms, rest = [], []
        for factor, operand in scaled:
            own, other = self.split(name, operand)
            terms += [factor * term for term in own]
            rest += [factor * term for term in other]
        return terms, rest

    def _refusal(self, name: str, part: Variable) -> ModelError:
        read = value_ancestors([part])
        names = sorted(self._columns[v].name for v in read if v in self._columns)
        joint = any(isinstance(getattr(op_of(v), "core_op", None), Cholesky) for v in read)
        return ModelError(
            f"the Potential {name!r} reads {listing(names)}, but is not a sum over the rows. "
            f"{GP_REMEDY if joint else _BY_ROW}"
        )


def stand_in_outcome(model: pm.Model, reward: str | None) -> str:
    """Pick the `pm.Data` that is the outcome of a model whose whole likelihood is a Potential.

    Any other `pm.Data` that only a Potential reads becomes an input, which is reported along with
    the outcome. So the posterior is the same whichever is picked. Weights and masks, which enter
    linearly, are picked last.
    """
    leaves = {rv: rv.type() for rv in model.free_RVs}
    potentials = rebuild(model.potentials, leaves)
    rewards = rebuild([v for v in model.deterministics if v.name == reward], leaves)
    known, read = set(ancestors(rewards)), set(value_ancestors(potentials))
    data = [v for v in model.data_vars if v.ndim]
    lengths = {len(v.get_value(borrow=True)) for v in data if v in known and v in read}
    unknown = [v for v in data if v in read - known and len(v.get_value(borrow=True)) in lengths]
    if not unknown:
        gp = any(v.name.startswith("marginalapprox_loglik") for v in model.potentials)
        remedy = (
            "If its likelihood is a Potential, pass reward=, and name every array that has a value "
            "for each row, the outcome too, in inputs=."
        )
        raise ModelError(
            "the model has no observed variable. Give the outcome a placeholder, as in "
            'pm.Normal("y", mu, sigma, observed=[0.0]).'
            + (f" {GP_REMEDY if gp else remedy}" if potentials else "")
        )
    indices = {unwrap(use.index) for use in index_uses(potentials)}

    def rank(data: Variable) -> tuple[bool, bool, bool]:
        linear = all(is_affine(potential, [data]) for potential in potentials)
        return data in indices, data.dtype == "bool", linear

    return min(unknown, key=rank).name


def refuse_own_rows(
    name: str, potential: Variable, flow: AxisFlow, theta: Collection[Variable], has_data: bool
) -> None:
    """Refuse a Potential that scores data of its own, as for the censored part of a data set.

    Such data would count from the start, whereas the observed rows count only once they are
    learned. We recognise such a Potential by an axis that no parameter has. A smoothness penalty on
    differences has such an axis too, so an index that pairs up neighbours, or a square matrix, is
    allowed.

    If the observed values are only placeholders, `has_data` is false and the Potential is taken as
    a prior. It is then refused only if it reads a vector in a `pm.Data`, which may be a placeholder
    too.
    """
    variables, uses = value_ancestors([potential]), index_uses([potential])
    held = {
        source
        for variable in variables
        for sources in (flow.axes(variable) if depends_on([variable], theta) else ())
        if all(source.kind != "parameter" for source in sources)
        for source in sources
        if source.kind in ("array", "data")
    }
    indices = {unwrap(use.index) for use in uses}
    leaves = [v for v in variables if not v.owner and v not in indices and flow.axes(v)]
    values = {s for v in leaves if v.ndim == 1 for s in flow.axes(v)[0] & held}
    gathered = [use.array for use in uses if use.index.ndim]
    pairs_up = len(set(gathered)) < len(gathered)
    squares = {s for v in leaves if len(set(v.type.shape)) < v.ndim for s in flow.axes(v)[0]}
    if has_data:
        sources = values or (set() if pairs_up else held - squares)
    else:
        sources = {source for source in values if source.kind == "data"}
    if sources:
        arrays = sorted(repr(s.name) if s.kind == "data" else s.name for s in sources)
        raise ModelError(
            f"the Potential {name!r} holds rows of its own, in {' and '.join(arrays)}. A bandit "
            "would count them from the start, as part of the prior, whereas it counts the observed "
            "rows only once you pass them to learn(). If they are data, use pm.Censored, or write "
            "a term for every row from the outcome's own inputs. If they are meant as a prior, "
            "keep them in plain arrays, and give observed= a placeholder whose values are all "
            "alike."
        )


class _Undrawable(RandomVariable):
    name, signature = "undrawable", "->()"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, size: Any) -> NoReturn:
        raise NotImplementedError("its likelihood is known only by its logp, as for a Potential")


def undrawable(shape: Sequence[Any], dtype: str) -> Variable:
    """Return a random variable that raises if it is drawn from.

    It replaces the distribution of an outcome whose likelihood is known only by its logp.
    """
    rng = pt.random.shared_rng(seed=0)
    return _Undrawable(dtype=dtype).make_node(rng, shape).default_output()
