"""The base classes of structured policies, in which the arms' means depend on a hidden θ.

A `Structure` is a table of the arms' means at many values of θ. A score is a reward, negated if the
goal is to minimise.
"""

from math import log
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.model_free import MeansTable
from bayesbandits.data.structure import Structure
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, Unsuitable
from bayesbandits.policies.base import Policy
from bayesbandits.policies.situation import Situation


def structure_of(model: Any, sweep: bool = False) -> Structure:
    """Return the arms' means at many values of θ.

    With `sweep`, the values lie along one curve: at each value, all the coordinates of θ are at the
    same quantile of their priors.
    """
    if isinstance(model, MeansTable):
        return model.structure
    if not model.is_pymc:
        raise Unsuitable(f"{model.kind} has no hidden θ. Pass a RewardModel, or a table of means")
    if model.arms.region:
        raise Unsuitable("an Interval or a Simplex has no list of arms. List its values")
    from bayesbandits.inference import grid  # imports PyMC

    return model.derive(grid.swept_structure if sweep else grid.structure)


def signed_structure(model: Any, sign: int) -> Structure:
    """Return a model's `Structure` with its means times `sign`, or raise a `ModelError`."""
    try:
        return structure_of(model).signed(sign)
    except Unsuitable as reason:
        raise ModelError(f"the model is not a structured bandit, because {reason}") from None


def regions_of(model: Any) -> Array:
    """Return, for each arm, the one coordinate of θ that its mean depends on."""
    if not model.is_pymc:
        raise Unsuitable(f"{model.kind} has no coordinates of θ to group the arms by")
    from bayesbandits.inference import grid  # imports PyMC

    return model.derive(grid.regions)


class Structured(Policy):
    """A policy that knows each arm's mean score at each θ, and uses every arm's outcomes."""

    _from_model: tuple[str, ...] = ("_structure", "_every")
    _sweep = False

    def _bind(self, model: Model, sign: int) -> None:
        self._structure: Structure = structure_of(model, self._sweep).signed(sign)
        self._every = np.arange(len(model.arms))

    def _candidates(self, situation: Situation) -> Array:
        """Return the candidates' positions among the model's arms."""
        every = situation.all_arms
        if every is situation:
            return self._every
        positions = situation.positions
        for name, column in every.inputs.items() if situation.restricted else ():
            if not np.array_equal(column[positions], situation.inputs[name]):
                raise ValueError(
                    f"{type(self).__name__} needs fixed arms, but available sets {name!r}. Give "
                    "available= only a list of labels."
                )
        return positions

    def _observed(self, situation: Situation) -> tuple[Array, Array]:
        """Return every arm's pulls and mean score."""
        every = situation.all_arms
        return every.pulls, every.means


class Confident(Structured):
    """A policy that keeps a confidence set for θ.

    The set holds each θ at which every arm's mean is within `_widths` of its observed mean.
    """

    sigma: float | None
    _level: float  # the squared width after one pull, over sigma² ln t

    def _widths(self, situation: Situation, pulls: Array) -> Array:
        """Return the half-width of each candidate's interval, given each candidate's `pulls`."""
        level = self._level * log(max(situation.total_pulls, 2))
        return (self.sigma or situation.sub_gaussian_scales) * np.sqrt(level / (pulls + 1e-100))

    def _confidence_set(self, situation: Situation) -> Array:
        pulls, means = self._observed(situation)
        return self._structure.consistent(means, self._widths(situation.all_arms, pulls))

    def _competitive(self, situation: Situation) -> Array:
        """Return a boolean mask of the candidates that are best at some θ in the confidence set.

        If there is no such candidate, the mask is all True.
        """
        best = self._structure.may_be_best(self._candidates(situation))
        kept = (best & self._confidence_set(situation)).any(1)
        return kept if kept.any() else ~kept


def require_confident(policy: object) -> Confident:
    if not isinstance(policy, Confident):
        raise ValueError(
            "only Competitive and UCBS keep a confidence set. Give the bandit one of those "
            "policies."
        )
    return policy
