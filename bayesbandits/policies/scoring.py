"""The base class of policies that can score any row of inputs, and so can search a region.

A region is the continuous set of inputs that an `Interval` or a `Simplex` lets an arm take. A score
is the number that a policy maximises to make its choice.
"""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from bayesbandits.data.types import Array, Columns
from bayesbandits.policies.base import PROPENSITY_DRAWS, Policy, chance_of_best, drawn_from
from bayesbandits.policies.situation import Situation

# Takes input columns and the number of rows, and returns scores with shape (repeats, rows). A
# repeat is one independent choice, which plays the row with the highest score.
type Scorer = Callable[[Columns, int], Array]
# Makes about the given number of Thompson choices within the constraints. It returns the candidate
# rows and two arrays with shape (choices, rows): the probability of playing the row, and its drawn
# score.
type ThompsonChoices = Callable[[int], tuple[Columns, Array, Array]]


class ScoringPolicy(Policy):
    """Plays the highest of its own scores, where Thompson sampling would use drawn rewards.

    The search of a region maximises the scores, among the points that every `Constraint` allows. A
    constraint with no `chance` is checked under one posterior draw, as in Thompson sampling.
    """

    # Whether the scores are costly estimates, which a search should not maximise precisely.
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
        """Return a function that scores rows of inputs, for `repeats` independent choices.

        A search calls that function many times, so the random draws are made once, here. The
        function returns scores with shape (repeats, rows), or (1, rows) if all the repeats are the
        same.

        If the arms have a region, `situation.inputs` holds only a placeholder value for each
        continuous input. The function must score the rows that it is given, not those placeholders.
        """

    def _scores(self, situation: Situation, rng: np.random.Generator, repeats: int) -> Array:
        """Score a list of candidates with no constraints, with shape (repeats, candidates)."""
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
