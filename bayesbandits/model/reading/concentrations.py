"""Keeps the logp of a BetaBinomial or DirichletMultinomial accurate at a huge concentration.

PyMC subtracts log gammas. Past about 1e15 their difference is rounding noise, often far above 0,
and particles would gather there. The distribution has long since reached its limit, a Binomial or a
Multinomial, so a capped concentration stands for any larger one.
"""

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesbandits.model.expressions import family_of, params_of

_MOST = 1e10  # where PyMC's own NegativeBinomial becomes a Poisson


def capped(dist: Variable) -> Variable:
    family = family_of(dist)
    if family == "BetaBinomial":
        n, alpha, beta = params_of(dist)
        excess = _excess(alpha + beta)
        return pm.BetaBinomial.dist(n=n, alpha=alpha / excess, beta=beta / excess)
    if family == "DirichletMultinomial":
        n, a = params_of(dist)
        return pm.DirichletMultinomial.dist(n, a / _excess(a.sum(-1, keepdims=True)))
    return dist


def _excess(total: Variable) -> Variable:
    return pt.maximum(total.astype("float64") / _MOST, 1)
