"""Tests many groups of rows at once against replicates, which are data simulated from the model.

Each group has a test statistic, which is a sum over its rows. The most extreme group in the
observed data is compared with the most extreme group in each replicate.
"""

from dataclasses import dataclass

import numpy as np

from bayesbandits.data.types import Array


@dataclass(frozen=True)
class Subject:
    """The messages to report if a group's statistic is unusually high or low."""

    high: str
    low: str  # empty if only a high statistic is a problem
    detail: str = ""  # a suffix; of the groups with one message, only the worst is reported


@dataclass(frozen=True)
class Finding:
    chance: float  # the p-value of the most extreme group
    descriptions: list[str]  # of the groups that stand out, worst first


def standardised(sums: Array) -> Array:
    """Transform each row of `sums`, with shape (groups, replicates), to roughly Normal(0, 1)."""
    z = (sums - sums.mean(1, keepdims=True)) / (sums.std(1, keepdims=True) + 1e-9)
    # Remove the skew, or a group of rare events would raise the critical value for all the groups.
    skew = (z**3).mean(1, keepdims=True)
    skew = np.where(np.abs(skew) < 1e-3, 1e-3, skew)
    unskewed = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
    return np.minimum(np.abs(z), np.abs(unskewed)) * np.sign(z)


class Extremes:
    def __init__(self) -> None:
        self._sums: list[Array] = []
        self._subjects: list[Subject] = []

    def add(self, sums: Array, subjects: list[Subject]) -> None:
        """Add groups to test. `sums` has shape (groups, 1 + replicates), with the data's first."""
        self._sums.append(sums)
        self._subjects += subjects

    def finding(self, level: float) -> Finding | None:
        if not self._subjects:
            return None
        z = standardised(np.vstack(self._sums))
        two_sided = np.array([[bool(subject.low)] for subject in self._subjects])
        sizes = np.where(two_sided, np.abs(z), z.clip(0))
        chances = 1 - np.sort(sizes.max(0)).searchsorted(sizes[:, 0]) / z.shape[1]
        details: dict[str, str] = {}
        for group in np.argsort(-sizes[:, 0])[: np.count_nonzero(chances <= level + 1e-9)]:
            subject = self._subjects[group]
            details.setdefault(subject.high if z[group, 0] > 0 else subject.low, subject.detail)
        return Finding(chances.min(), [text + detail for text, detail in details.items()])
