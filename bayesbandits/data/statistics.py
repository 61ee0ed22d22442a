"""Each arm's count and mean reward, for the policies that need no posterior."""

from collections.abc import Sequence

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Label

# An arm whose pulls have faded below this is untried again.
_NONE = 1e-12


class ArmStatistics(Stateful):
    """Arrays by code. The model's arms have the first codes, in order; other labels follow."""

    learned = ("_codes", "pulls", "pending", "means", "seen", "waiting")

    def __init__(self, labels: Sequence[Label]) -> None:
        self._codes = {label: code for code, label in enumerate(labels)}
        self.pulls, self.pending, self.means = np.zeros((3, len(labels)))
        self.seen = self.waiting = 0.0

    def code(self, label: Label) -> int:
        if (code := self._codes.setdefault(label, len(self._codes))) >= len(self.pulls):
            grown = np.pad([self.pulls, self.pending, self.means], [(0, 0), (0, code)])
            self.pulls, self.pending, self.means = grown
        return code

    def codes(self, labels: Sequence[Label]) -> Array:
        return np.array([self.code(label) for label in labels])

    def wait(self, code: int, count: int) -> None:
        """Change the decisions that are pending."""
        self.pending[code] += count
        self.waiting += count

    def add(self, code: int, score: float, count: float = 1.0) -> None:
        """Count a score. A negative count takes it back."""
        pulls, mean = self.pulls.item(code) + count, self.means.item(code)
        if pulls < _NONE:
            pulls = mean = 0.0
        else:
            mean += (score - mean) * count / pulls
        self.pulls[code], self.means[code] = pulls, mean
        self.seen += count

    def add_many(self, codes: Array, scores: Array, counts: Array) -> None:
        touched, group = np.unique(codes, return_inverse=True)
        weights, sums = np.bincount(group, counts), np.bincount(group, counts * scores)
        for code, weight, total in zip(touched.tolist(), weights.tolist(), sums, strict=True):
            if weight:
                self.add(code, total / weight, weight)

    def discount(self, factor: float) -> None:
        self.pulls *= factor
        self.seen *= factor
        self.pulls[self.pulls < _NONE] = 0
