"""What a search of a region maximises, and the limits that it keeps."""

from collections.abc import Sequence
from math import isnan
from typing import Any

import numpy as np

from bayesbandits.choice.constraints import Constraint
from bayesbandits.choice.search import Values
from bayesbandits.data.types import Array


def searched_names(program: Any, rules: Sequence[Constraint]) -> tuple[str, ...]:
    """Name what to compute for each rule. A cap on a maximum is a cap on each of its terms."""
    if not rules:
        return ()
    from bayesbandits.model.pieces import smooth_name  # imports PyMC

    return tuple(program.derive(smooth_name, rule.name, rule._side) for rule in rules)


def values_of(rules: Sequence[Constraint], sign: int, quantities: Sequence[Array]) -> Values:
    """`quantities` holds the rewards, and then each rule's quantity."""
    scores = defined(quantities[0] if sign > 0 else -1.0 * quantities[0])
    if not rules:
        return Values(scores)
    pairs = list(zip(rules, quantities[1:], strict=False))
    slacks = [rule._slacks(own) for rule, own in pairs if not rule._is_equality]
    return Values(scores, slacks, [rule._gaps(own) for rule, own in pairs if rule._is_equality])


def within_rates(values: Values, uses: Array, rates: Array) -> Values:
    """Add the limit that each budget's use, by point and budget, is at most its rate."""
    return values._replace(slacks=[*values.slacks, (rates - uses) / np.where(rates > 0, rates, 1)])


def defined(values: Array) -> Array:
    if values.size and isnan(values.item(values.argmax())):  # far quicker than max
        raise ValueError(
            "the reward or a budget's use is NaN for a possible value of the parameters. Look in "
            "the model for 0/0, or the log or root of a negative number."
        )
    return values
