"""The terms of a formula, which Bambi has parsed and fitted, as expressions of the columns."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from formulae import transforms
from formulae.terms.call_resolver import (
    LazyCall,
    LazyOperator,
    LazyVariable,
    get_function_from_module,
)
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from bayesbandits.data.types import Array, Label
from bayesbandits.errors import ModelError
from bayesbandits.model.kernels.oracle import evaluate

_NAMES = "abs clip cos exp expm1 log log10 log1p log2 maximum minimum power sin sqrt tanh where"
_FUNCTIONS: dict[Any, Any] = {getattr(np, name): getattr(pt, name) for name in _NAMES.split()}
_FUNCTIONS |= {operator.eq: pt.eq, operator.ne: pt.neq}
_FUNCTIONS |= dict.fromkeys([transforms.I, operator.pos], lambda x: x)


class Design:
    """The inputs of a formula. A column with `levels` holds integer codes, and the rest numbers."""

    def __init__(self, table: pd.DataFrame, levels: Mapping[str, Sequence[Label]]) -> None:
        self.table, self.levels = table, levels
        self.data: dict[str, Variable] = {}

    def column(self, name: str, dtype: str = "float64") -> Variable:
        if name not in self.data:
            values = self.table[name]
            if name not in self.levels and not pd.api.types.is_numeric_dtype(values):
                raise ModelError(
                    f"the response is computed from {name!r}, which does not hold numbers. Compute "
                    "it as a numeric column of the DataFrame, and use that in the formula."
                )
            if name in self.levels:
                values, dtype = pd.Index(self.levels[name]).get_indexer(values), "int64"
            self.data[name] = pytensor.shared(np.array(values, dtype), name)
        return self.data[name]

    def term(self, term: Any) -> Variable:
        """Return a term's design matrix as an expression, or a vector if it has one column."""
        return reduce(_interaction, map(self.component, term.components))

    def component(self, component: Any) -> Variable:
        """Translate one factor of a term, and check it on the rows that Bambi has evaluated."""
        wanted = np.asarray(component.value, float)
        wanted = wanted[:, 0] if wanted.shape[1:] == (1,) else wanted
        # Bambi has worked in the columns' own precision, and we work in float64.
        dtypes = self.table.dtypes[sorted(component.var_names & set(self.table))]
        coarse = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in dtypes)
        slack = 1e-9 + 1e-3 * np.abs(wanted).max() * coarse
        for translate in self._translated, self._left_to_formulae:
            try:
                found = translate(component)
            except NotImplementedError:
                continue
            found = found[:, 0] if found.ndim > wanted.ndim else found
            values = evaluate(found)
            if values.shape in (wanted.shape, ()) and np.allclose(values, wanted, 1e-7, slack):
                return found
        raise ModelError(
            f"the term {component.name!r} gives other values when it is evaluated again. Work it "
            "out as a column of the DataFrame, and use that in the formula."
        )

    def _translated(self, component: Any) -> Variable:
        names = sorted(component.var_names & set(self.table))
        if len(names) == 1 and names[0] in self.levels:
            return self._lookup(names[0], component.eval_new_data)
        if component.kind == "categoric":
            raise NotImplementedError
        if not hasattr(component, "call"):
            return self.column(component.name)
        # The argument of an offset may be a number, which formulae would wrap in a class.
        call = component.call.args[0] if component.kind == "offset" else component.call
        return pt.as_tensor(self.expression(call, component.env)).astype("float64")

    def _lookup(self, name: str, function: Any) -> Variable:
        """Return a function of a categorical column, as a table of its values indexed by level."""
        levels = pd.DataFrame({name: pd.Series(self.levels[name], dtype=self.table[name].dtype)})
        values = np.asarray(function(levels), float)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        return pt.constant(values, dtype="float64")[self.column(name)]

    def expression(self, node: Any, env: Any) -> Any:
        """Translate a node of formulae's call tree to PyTensor, or raise NotImplementedError."""
        names = sorted(_names(node) & set(self.table))
        if not names:
            value = node.eval(self.table, env)
            if np.ndim(value) and len(value) == len(self.table):
                raise ModelError(f"{node} in the formula must be a column of the DataFrame")
            return value
        if len(names) == 1 and names[0] in self.levels:
            try:
                return self._lookup(names[0], lambda levels: node.eval(levels, env))
            except (TypeError, ValueError):  # it is text
                raise NotImplementedError from None
        if isinstance(node, LazyVariable):
            return self.column(node.name)
        args = [self.expression(arg, env) for arg in node.args]
        if isinstance(node, LazyOperator):
            return _FUNCTIONS.get(node.op, node.op)(*args)
        fitted, function = node.stateful_transform, get_function_from_module(node.callee, env)
        if isinstance(fitted, transforms.Center | transforms.Scale):
            return fitted(*args)
        if isinstance(fitted, transforms.BSpline):
            return _spline(args[0], fitted.eval, fitted._knots, fitted._degree)
        if isinstance(fitted, transforms.Polynomial):
            seen = evaluate(args[0])
            return _spline(args[0], fitted.eval, np.array([seen.min(), seen.max()]), fitted.degree)
        if function is transforms.binary:
            success = [*args[1:], *(self.expression(v, env) for v in node.kwargs.values())]
            return pt.eq(args[0], success[0] if success else evaluate(args[0]).min())
        if function not in _FUNCTIONS or node.kwargs or any(isinstance(a, str) for a in args):
            raise NotImplementedError
        return _FUNCTIONS[function](*args)

    def _left_to_formulae(self, component: Any) -> Variable:
        names = sorted(component.var_names & set(self.table))
        levels = {name: self.levels[name] for name in names if name in self.levels}
        return _Component(component, names, levels)(*map(self.column, names))


def _names(node: Any) -> set[str]:
    if isinstance(node, LazyVariable):
        return {node.name}
    kwargs = node.kwargs.values() if isinstance(node, LazyCall) else ()
    return set().union(*map(_names, [*getattr(node, "args", ()), *kwargs]))


def _interaction(left: Variable, right: Variable) -> Variable:
    """Multiply every column of one by every column of the other, in formulae's order."""
    if left.ndim == right.ndim == 2:
        ours, theirs = np.indices([evaluate(side).shape[1] for side in (left, right)])
        return left[:, ours.ravel()] * right[:, theirs.ravel()]
    if left.ndim == right.ndim:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left * right[:, None]


def _spline(x: Variable, basis: Any, knots: Array, degree: int) -> Variable:
    """Return a piecewise polynomial basis at `x`, as a truncated power basis times a matrix.

    This form needs few ops.
    """
    edges, repeats = np.unique(knots, return_counts=True)
    centre, width = edges.mean(), np.ptp(edges) / 2
    # A knot that is repeated lets lower powers break too.
    pieces = [(-np.inf, centre, power) for power in range(degree + 1)]
    for knot, times in zip(edges[1:-1], repeats[1:-1], strict=True):
        pieces += [(knot, knot, power) for power in range(max(0, degree - times + 1), degree + 1)]
    starts, origins, powers = np.array(pieces).T

    def truncated(x: Any, where: Any) -> Any:
        return where(x[:, None] >= starts, ((x[:, None] - origins) / width) ** powers, 0.0)

    grid = np.linspace(edges[:-1], edges[1:], 2 * degree + 4)[1:-1].ravel()
    matrix = np.linalg.lstsq(truncated(grid, np.where), basis(grid))[0]
    beyond = np.r_[grid, edges[0] - width / 4, edges[-1] + width / 4]
    if not np.allclose(truncated(beyond, np.where) @ matrix, basis(beyond), 1e-7, 1e-9):
        raise NotImplementedError  # knots that crowd together
    return pt.dot(truncated(x, pt.switch), matrix)


class _Component(Op):
    """A slow op that calls formulae to evaluate a factor that has no PyTensor translation."""

    def __init__(self, component: Any, names: list[str], levels: dict[str, Any]) -> None:
        self.component, self.names, self.levels = component, names, levels
        self.width = np.shape(component.value)[1:]

    def __str__(self) -> str:
        return self.component.name

    def make_node(self, *columns: Variable) -> Apply:
        return Apply(self, columns, [pt.tensor(dtype="float64", shape=(None, *self.width))])

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any, ...]]:
        return [(shapes[0][0], *self.width)]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        table = {
            name: pd.Index(self.levels[name])[values] if name in self.levels else values
            for name, values in zip(self.names, inputs, strict=True)
        }
        values = self.component.eval_new_data(pd.DataFrame(table))
        outputs[0][0] = np.array(values, float).reshape(len(inputs[0]), *self.width)
