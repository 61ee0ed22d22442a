"""Top-two Thompson sampling (Russo, 2016)."""

from dataclasses import dataclass

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.errors import require_range
from bayesbandits.policies.base import Mixing, chance_of_best
from bayesbandits.policies.situation import Situation

_DRAWS = 128


@dataclass(kw_only=True)
class TopTwoThompson(Mixing):
    """Seek the best arm: play a posterior draw's winner, or else the winner of a draw that differs.

    The paper redraws until the winner differs, which takes ever longer. Here, if one arm wins all
    of 128 draws, the alternative to that winner is the arm that trails it by the fewest posterior
    sds.

    Parameters
    ----------
    beta : float, default 0.5
        The chance of playing the first winner. With independent arms, it is the best arm's share
        in the long run. 1 is Thompson sampling.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), bb.TopTwoThompson(), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0, 1], "n": [50, 50]}, count="n")
    >>> bandit.probabilities().round(2).to_dict()
    {'A': 0.5, 'B': 0.5}
    """

    needs = ("posterior",)
    _batches = 100
    beta: float = 0.5

    def __post_init__(self) -> None:
        require_range("beta", self.beta, 0, 1)

    def _chances(self, situation: Situation, rng: np.random.Generator) -> Array:
        if len(situation) == 1:
            return np.ones(1)
        scores, weights = situation.sample_scores(rng, _DRAWS)
        first = chance_of_best(scores, weights)
        # The most likely winner is handled separately, as its odds may be infinite.
        others, top = first.copy(), int(first.argmax())
        others[top] = 0
        rivals = others / others.sum() if others.any() else _nearest(scores, weights, top)
        odds = others / (1 - others)
        second = first[top] * rivals + first * (odds.sum() - odds)
        return self.beta * first + (1 - self.beta) * second


def _nearest(scores: Array, weights: Array, top: int) -> Array:
    """Return probabilities that put all their mass on the arm that trails `top` by fewest sds."""
    gaps = scores[:, [top]] - scores
    mean = weights @ gaps
    distances = mean / (np.sqrt(weights @ (gaps - mean) ** 2) + 1e-100)
    distances[top] = np.inf
    return chance_of_best(-distances[None], np.ones(1))
