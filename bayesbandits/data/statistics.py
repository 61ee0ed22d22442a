"""Each arm's count, mean and spread, for the policies that need no posterior."""

from collections.abc import Sequence
from math import inf

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Label

# An arm whose discounted pulls have fallen below this counts as untried again.
_LEAST_PULLS = 1e-12
# An arm's noise is estimated as if it had this many more pulls, with the variance of all scores.
_PRIOR_PULLS = 2


class ArmStatistics(Stateful):
    """Running statistics, in arrays that are indexed by a code for each arm.

    The model's arms have the first codes, in order, and other labels follow. A score is a reward,
    negated if the goal is to minimise. `seen` and `waiting` total `pulls` and `pending`.
    """

    learned = ("_codes", "pulls", "pending", "means", "_squares", "seen", "waiting", "low", "high")

    def __init__(self, labels: Sequence[Label]) -> None:
        self._codes = {label: code for code, label in enumerate(labels)}
        # `_squares` sums each arm's squared deviations from its mean.
        self.pulls, self.pending, self.means, self._squares = np.zeros((4, len(labels)))
        self.low, self.high = inf, -inf  # the extreme scores, which are never forgotten
        self.seen = self.waiting = 0.0
        self.before_batch: Array | None = None  # what was pending, while a batch is being chosen

    def code(self, label: Label) -> int:
        code = self._codes.setdefault(label, len(self._codes))
        if code >= len(self.pulls):
            grown = np.pad(
                [self.pulls, self.pending, self.means, self._squares], [(0, 0), (0, code)]
            )
            self.pulls, self.pending, self.means, self._squares = grown
        return code

    def codes(self, labels: Sequence[Label]) -> Array:
        return np.array([self.code(label) for label in labels])

    def wait(self, code: int, count: int) -> None:
        """Add `count`, which may be negative, to an arm's pending decisions."""
        self.pending[code] += count
        self.waiting += count

    def add(self, code: int, score: float, count: float = 1.0) -> None:
        """Add a score `count` times. A negative count removes it."""
        pulls, mean = self.pulls.item(code) + count, self.means.item(code)
        if pulls < _LEAST_PULLS:
            pulls = mean = self._squares[code] = 0.0
        else:
            deviation = score - mean
            mean += deviation * count / pulls
            self._squares[code] = self._squares.item(code) + count * deviation * (score - mean)
        self.pulls[code], self.means[code] = pulls, mean
        self.seen += count
        if not self.low <= score <= self.high:
            self.low, self.high = min(self.low, score), max(self.high, score)

    def add_many(self, codes: Array, scores: Array, counts: Array) -> None:
        self.low, self.high = min(self.low, scores.min()), max(self.high, scores.max())
        for own in counts > 0, counts < 0:
            touched, group = np.unique(codes[own], return_inverse=True)
            weights = np.bincount(group, counts[own])
            means = np.bincount(group, counts[own] * scores[own]) / weights
            self._squares[touched] += np.bincount(
                group, counts[own] * (scores[own] - means[group]) ** 2
            )
            for code, weight, mean in zip(
                touched.tolist(), weights.tolist(), means.tolist(), strict=True
            ):
                self.add(code, min(max(mean, self.low), self.high), weight)

    def moments(self) -> tuple[float, float]:
        """Return the scores' mean and variance, with equal weight for each arm that was tried."""
        shares = np.minimum(self.pulls, 1)
        total = shares.sum() or 1.0
        mean = shares.dot(self.means) / total
        between = shares.dot((self.means - mean) ** 2)
        within = (self._squares / np.maximum(self.pulls, 1)).sum()
        return mean, max(between + within, 0) / total

    def noise_sds(self) -> Array:
        """Estimate each arm's noise sd, erring on the high side while it has few pulls."""
        variance = self.moments()[1]
        if not (variance and self.high > self.low):  # any scale then leads to the same choices
            return np.ones(len(self.pulls))
        freedom, squares = np.maximum(self.pulls - 1, 0), np.maximum(self._squares, 0)
        own = (squares + _PRIOR_PULLS * variance) / (freedom + _PRIOR_PULLS)
        # An arm that has yet to show a rare large reward is taken to be as noisy as the others.
        pooled = squares.sum() / max(freedom.sum(), 1)
        return np.sqrt(np.maximum(own, pooled))

    def discount(self, factor: float) -> None:
        self.pulls *= factor
        self._squares *= factor
        self.seen *= factor
        self.pulls[self.pulls < _LEAST_PULLS] = 0
