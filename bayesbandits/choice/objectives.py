"""What a search of a region maximises, and the limits that it keeps."""

from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np

from bayesbandits.choice.constraints import Constraint
from bayesbandits.choice.search import Values
from bayesbandits.data.types import Array


def searched_names(program: Any, rules: Sequence[Constraint]) -> tuple[str, ...]:
    """Return the name of the quantity that a search computes for each constraint.

    For an upper limit on a maximum, the search limits each of the maximum's terms instead.
    """
    if not rules:
        return ()
    from bayesbandits.model.pieces import smooth_name  # imports PyMC

    return tuple(program.derive(smooth_name, rule.name, rule._side) for rule in rules)


def values_of(rules: Sequence[Constraint], sign: int, quantities: Sequence[Array]) -> Values:
    """Return some points' scores, and how well the points meet each constraint.

    `quantities` holds the rewards, and then the quantity that each constraint limits.
    """
    scores = defined(quantities[0] if sign > 0 else -1.0 * quantities[0])
    if not rules:
        return Values(scores)
    pairs = list(zip(rules, quantities[1:], strict=False))
    slacks = [rule._slacks(own) for rule, own in pairs if not rule._is_equality]
    return Values(scores, slacks, [rule._gaps(own) for rule, own in pairs if rule._is_equality])


def within_rates(values: Values, uses: Array, rates: Array) -> Values:
    """Return `values` with the added limits that each budget's use is at most its rate.

    `uses` has shape (points, budgets).
    """
    return values._replace(slacks=[*values.slacks, (rates - uses) / np.where(rates > 0, rates, 1)])


def defined(values: Array) -> Array:
    if values.size and isnan(values.item(values.argmax())):  # far quicker than max
        raise ValueError(
            "the reward or a budget's use is NaN for a possible value of the parameters. Look in "
            "the model for 0/0, or the log or root of a negative number."
        )
    return values
