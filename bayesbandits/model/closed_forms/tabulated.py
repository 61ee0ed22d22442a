"""Tabulates an affine predictor for arms that each have their own weights on the context.

The table replaces a pass over every weight, for each decision and outcome, by a few small products.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.model.closed_forms.coefficients import STEP
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import lift_shapes, without_checks
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program

_MOST_EVALUATIONS, _MOST_NUMBERS = 2500, 2**22
_ONE = np.ones(1)


@dataclass(frozen=True)
class ArmTable:
    """Arm k's predictor is offsets[k] · x + z[members[k]] · (slopes[k] @ x).

    z is the vector of all the weights, and `members[k]` indexes those of arm k. x joins the context
    inputs in `names` and then, if `has_constant`, a 1. Where every arm has the same slopes, only
    one copy is kept.
    """

    members: Array
    slopes: Array
    offsets: Array | None  # None where all are 0
    names: tuple[str, ...]
    has_constant: bool
    is_bare: bool  # whether x is simply the one input
    key_of: Callable[[Row], Any]
    arms: dict[Any, int]  # by the key of their inputs

    def vector(self, row: Row) -> Array:
        if self.is_bare:
            return row[self.names[0]]
        parts = [row[name] for name in self.names]
        return np.concatenate([*parts, _ONE] if self.has_constant else parts, axis=None)

    def matrix(self, columns: Columns, n: int) -> Array:
        parts = [columns[name].reshape(n, -1) for name in self.names]
        if self.is_bare:
            return parts[0]
        if self.has_constant:
            parts.append(np.ones((n, 1)))
        return np.hstack(parts)

    def design(self, arm: int, row: Row) -> tuple[Array, float]:
        """Return the predictor's slopes on the arm's own weights, and its offset, for one row."""
        x = self.vector(row)
        local = self.slopes[arm % len(self.slopes)].dot(x)
        return local, 0.0 if self.offsets is None else float(self.offsets[arm].dot(x))


def tabulate(program: Program, predictor: Variable, design: Kernel, size: int) -> ArmTable | None:
    graph, arms, fields = program.graph, program.arms, program.schema.fields
    reads = graph.reads([predictor])
    names = tuple(name for name in reads if name not in arms.columns)
    width = sum(prod(fields[name].shape) for name in names)
    evaluations = len(arms) * (width + 1)
    if not names or evaluations > _MOST_EVALUATIONS or evaluations * size > _MOST_NUMBERS:
        return None
    if any(name in graph.outcomes or fields[name].whole for name in names):
        return None
    if any(column.ndim > 1 for column in arms.columns.values()):
        return None
    (plain,) = without_checks(lift_shapes([predictor]))
    if not is_affine(plain, [graph.columns[name] for name in names]):
        return None

    def evaluate(arm: int, x: Array) -> Array:
        columns, start = {name: c[arm : arm + 1] for name, c in arms.columns.items()}, 0
        for name in names:
            shape = fields[name].shape
            stop = start + prod(shape)
            columns[name] = x[start:stop].reshape(1, *shape)
            start = stop
        return np.concatenate(design.row((), columns)[:2], axis=None)

    basis = np.eye(width + 1)[:, :-1]
    trial = np.random.default_rng(0).normal(0, 3, width)
    table = np.array([[evaluate(arm, STEP * x) for x in basis] for arm in range(len(arms))])
    table[:, :-1] = (table[:, :-1] - table[:, -1:]) / STEP
    tried = [evaluate(arm, trial) for arm in range(len(arms))]
    if not np.allclose(np.append(trial, 1) @ table, tried, 1e-10, 1e-12):
        return None
    return _split(table, names, program)


def _split(table: Array, names: tuple[str, ...], program: Program) -> ArmTable | None:
    """Build an `ArmTable`, or return None if the arms share weights or have unequal numbers.

    `table` has shape (arms, context values + 1, weights + 1). The extra entries are for the
    context's constant and for the offset.
    """
    used, arms = table[..., :-1].any(1), program.arms
    if used.sum(0).max() != 1 or np.ptp(used.sum(1)):
        return None
    members = used.nonzero()[1].reshape(len(used), -1)
    has_constant = bool(table[:, -1].any())
    table = table if has_constant else table[:, :-1]
    slopes = np.take_along_axis(table, members[:, None], 2).swapaxes(1, 2).copy()
    slopes = slopes[:1].copy() if (slopes == slopes[0]).all() else slopes
    offsets = table[..., -1].copy() if table[..., -1].any() else None
    is_vector = len(names) == len(program.schema.fields[names[0]].shape) == 1
    key_of = itemgetter(*arms.columns)
    keys = {key_of(arms.row(arm)): arm for arm in range(len(arms))}
    bare = is_vector and not has_constant
    return ArmTable(members, slopes, offsets, names, has_constant, bare, key_of, keys)
