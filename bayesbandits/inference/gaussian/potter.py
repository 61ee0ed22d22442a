"""Potter's square-root update, the one way that a covariance root takes in a row."""

from typing import Any


def potter(variance: Any, precision: Any, pull: Any) -> tuple[Any, Any]:
    """Return the factors of an update, for numbers or for arrays of them.

    The row's log likelihood has curvature `precision` and slope `pull` at its predictor's mean. Let
    R be the root, and p = R'x for the row's slopes x, so that the predictor's `variance` is p · p.
    The mean gains the first factor times Rp, and R loses the second factor times Rpp'. Rounding
    cannot make the covariance RR' indefinite.
    """
    growth = 1 + precision * variance
    return pull / growth, precision / (growth + growth**0.5)
