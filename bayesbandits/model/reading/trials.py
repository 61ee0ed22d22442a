"""Finds how many trials one row of an outcome stands for."""

from functools import reduce

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.model.expressions import family_of, params_of, untruncated

# The position of the number of trials among a family's parameters.
_TRIALS = {
    "Binomial": 0,
    "BetaBinomial": 0,
    "Multinomial": 0,
    "DirichletMultinomial": 0,
    "HyperGeometric": 2,
}


def trials_of(rv: Variable) -> Variable | None:
    """Return an outcome's number of trials, such as a Binomial's n, or None if it has none.

    The result has a value for each row, or one value for all the rows.
    """
    family, inputs = family_of(rv), rv.owner.inputs
    if family in _TRIALS:
        trials = params_of(rv)[_TRIALS[family]]
        return trials.max(tuple(range(1, trials.ndim))) if trials.ndim > 1 else trials
    if family == "Censored":
        return trials_of(inputs[0])
    if family == "Truncated":
        return trials_of(untruncated(rv))
    if family == "Mixture":  # a zero-inflated Binomial, for one
        found = [trials for trials in map(trials_of, inputs[2:]) if trials is not None]
        return reduce(pt.maximum, found) if found else None
    return None
