"""Gittins indices for Beta-Bernoulli arms (Gittins, 1979)."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, log
from typing import Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable, require_range
from bayesbandits.policies.base import ValuingPolicy
from bayesbandits.policies.situation import Situation

# The calculation looks ahead until the cumulative discount has fallen to this.
_LEAST_DISCOUNT = 0.003


@dataclass(kw_only=True)
class Gittins(ValuingPolicy):
    """Play the highest Gittins index, which earns the most discounted reward under the prior.

    The model must give each arm's Bernoulli outcome its own Beta prior, as `bernoulli_model` does.
    Computing an index takes milliseconds at a discount of 0.9, and tens of milliseconds at 0.99.
    Indices are cached.

    Parameters
    ----------
    discount : float, default 0.9
        What a reward is worth if it comes one round later, from 0 to 0.999.

    Notes
    -----
    No policy earns more on average over the prior, for one decision at a time with no delay. It may
    settle on a worse arm for ever, and a whole batch may go to one arm.

    Examples
    --------
    An unknown arm is worth trying before one that surely pays 0.65, but not one that pays 0.75:

    >>> import bayesbandits as bb
    >>> model = bb.bernoulli_model(["new", 0.65, 0.75], alpha=[1, 650, 750], beta=[1, 350, 250])
    >>> bandit = bb.Bandit(model, bb.Gittins(discount=0.9), seed=0)
    >>> [bandit.select(available=["new", known]).arm for known in (0.65, 0.75)]
    ['new', 0.75]
    """

    needs = ("posterior",)
    discount: float = 0.9

    def __post_init__(self) -> None:
        require_range("discount", self.discount, 0, 0.999)

    def _bind(self, model: Any, sign: int) -> None:
        if not _is_beta_bernoulli(model):
            raise Unsuitable(
                "each arm's reward must be the chance of a Bernoulli outcome, with a Beta prior of "
                "its own, as in bernoulli_model()"
            )

    def _indices(self, situation: Situation, rng: np.random.Generator) -> Array:
        good, bad = situation.beta_parameters()[:: situation.sign]
        states = zip(good.tolist(), bad.tolist(), strict=True)
        indices = np.array([gittins_index(a, b, self.discount) for a, b in states])
        return indices if situation.sign > 0 else indices - 1


def _is_beta_bernoulli(model: Any) -> bool:
    if not model.is_pymc:
        return False
    from bayesbandits.model.closed_forms.conjugacy import (  # imports PyMC
        conjugate_form,
        quantity_cells,
    )

    links, cells = model.derive(conjugate_form).links.values(), model.derive(quantity_cells, None)
    families = {link.family for link in links if cells and link.parameter == cells[0]}
    return families == {"Bernoulli"}


@lru_cache(maxsize=2**16)
def gittins_index(a: float, b: float, discount: float) -> float:
    """Return the Gittins index of a Bernoulli arm whose success rate has a Beta(a, b) posterior.

    The index is the highest ratio of expected discounted reward to expected discounted rounds that
    any stopping rule achieves.

    Each step finds the best stopping rule against a sure payment per round. That rule's reward per
    round becomes the next payment. This is Newton's method, and takes a few steps where bisection
    takes twenty.
    """
    depth = ceil(log(_LEAST_DISCOUNT) / log(discount)) if discount else 1
    successes, index = a + np.arange(depth + 1), a / (a + b)
    while True:
        # For each number of successes so far, the value of playing on. The real part is the
        # discounted reward, and the imaginary part is the discounted number of rounds.
        ahead = (successes / (a + b + depth) + 1j) / (1 - discount)
        for pulls in range(depth - 1, -1, -1):
            ahead *= discount * (ahead.real > index * ahead.imag)
            chance = successes[: pulls + 1] / (a + b + pulls)
            ahead = 1j + ahead[:-1] + chance * (1 + ahead[1:] - ahead[:-1])
        last, index = index, ahead.real.item() / ahead.imag.item()
        if index < last + 1e-7:
            return index
