"""What several of the policies for other problems share."""

from abc import abstractmethod

import numpy as np

from bayesbandits.data.types import Array, Row
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.policies.base import Policy, drawn_from
from bayesbandits.policies.situation import Situation

_LOGGING_DRAWS, _LOOKING_BATCHES = 200, 50


class Sampled(Policy):
    """Can make many independent choices at once, which is how it knows their chances."""

    @abstractmethod
    def _sample(self, situation: Situation, rng: np.random.Generator, n: int) -> Array: ...

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return self._sample(situation, rng, 1).item()

    def _shares(self, situation: Situation, rng: np.random.Generator) -> Array:
        choices = self._sample(situation, rng, _LOGGING_DRAWS)
        return np.bincount(choices, minlength=situation._size) / _LOGGING_DRAWS

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        return np.mean([self._shares(situation, rng) for _ in range(_LOOKING_BATCHES)], 0)

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        return drawn_from(self._shares(situation, rng), rng)


class Sequential(Policy):
    """Reads meaning into the order of the rows, so each must stand for one outcome."""

    def _check_forgetting(self) -> None:
        raise ValueError(f"{type(self).__name__} keeps its own time, so it takes no forgetting")

    def _check_row(self, row: Row, count: float) -> None:
        if count != 1:
            raise ValueError(
                f"{type(self).__name__} needs each outcome in a row of its own, in order, but a "
                f"row has the count {count:g}"
            )


def highest(scores: Array, rng: np.random.Generator) -> Array:
    """Return the position of the highest score along the last axis, breaking ties at random."""
    tied = scores == scores.max(-1, keepdims=True)
    return (tied + rng.random(scores.shape)).argmax(-1)


def require_maximising(sign: int) -> None:
    if sign < 0:
        raise Unsuitable("it seeks outcomes of 1, and the model has minimize=True")


def require_every_arm(policy: Policy, situation: Situation) -> None:
    if len(arms := situation._agent.model.arms) != situation._size or (
        situation._arms is not arms and situation._arms.positions.keys() != arms.positions.keys()
    ):
        raise ValueError(
            f"{type(policy).__name__} needs all its arms, and no others, on offer in every round, "
            f"but it is offered {listing(situation.labels)}. Leave out available=, and bring back "
            "any retired arm with add_arms()."
        )
