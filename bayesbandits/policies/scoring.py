"""The base of the policies that can score any row, and so can search a region."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from bayesbandits.data.types import Array, Columns
from bayesbandits.policies.base import PROPENSITY_DRAWS, Policy, chance_of_best, drawn_from
from bayesbandits.policies.situation import Situation

# Given some rows and their number, it returns scores by repeat and row. The highest is played.
type Scorer = Callable[[Columns, int], Array]
# Makes about this many Thompson choices within the limits. It returns the rows that they are among
# and, by choice and row, the chance of playing the row and the score that was drawn for it.
type ThompsonChoices = Callable[[int], tuple[Columns, Array, Array]]


class ScoringPolicy(Policy):
    """Plays the highest of its own scores, which take the place of a draw's rewards.

    The search of a region maximises them, among the points that every `Constraint` allows. A
    constraint with no chance is settled by one posterior draw, as it is for Thompson sampling.
    """

    # Whether its scores are costly estimates, which a search should not take to many digits.
    _is_rough = False
    # Whether `_scorer` is on the scale of the rewards, so that a budget can be paced by it.
    _scores_are_rewards = False

    @abstractmethod
    def _scorer(
        self,
        situation: Situation,
        rng: np.random.Generator,
        repeats: int,
        thompson: ThompsonChoices | None,
    ) -> Scorer:
        """Make the random draws of `repeats` independent choices, and return their scores.

        A search calls the function many times, so each call must use the same draws. It may
        return a single repeat that stands for them all. If the situation's arms have a region,
        its `inputs` hold only one point of each arm.
        """

    def _scores(self, situation: Situation, rng: np.random.Generator, repeats: int) -> Array:
        """Score listed candidates that no limit restricts, by repeat and candidate."""
        return self._scorer(situation, rng, repeats, None)(*situation._rows())

    def choose(self, situation: Situation, rng: np.random.Generator) -> int:
        return situation.best(self._scores(situation, rng, 1)[0], rng)

    def probabilities(self, situation: Situation, rng: np.random.Generator) -> Array:
        scores = self._scores(situation, rng, PROPENSITY_DRAWS)
        return chance_of_best(scores, np.full(len(scores), 1 / len(scores)))

    def _choose_with_chances(
        self, situation: Situation, rng: np.random.Generator
    ) -> tuple[int, Array]:
        return drawn_from(self.probabilities(situation, rng), rng)
