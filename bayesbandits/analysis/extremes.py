"""Tests many groups at once, by comparing the most extreme group with each replicate's."""

from dataclasses import dataclass

import numpy as np

from bayesbandits.data.types import Array


@dataclass(frozen=True)
class Subject:
    """What to say of a group that stands out."""

    high: str
    low: str  # empty where a low sum is no trouble
    detail: str = ""  # of groups that differ only in this, the worst is reported


@dataclass(frozen=True)
class Finding:
    chance: float  # that a right model gives so extreme a group
    descriptions: list[str]  # of the groups that stand out, worst first


def standardised(sums: Array) -> Array:
    """Put each group's sums on a Normal(0, 1) scale."""
    z = (sums - sums.mean(1, keepdims=True)) / (sums.std(1, keepdims=True) + 1e-9)
    # A group of rare events is skewed, and would set the bar for all. Its skew is taken out.
    skew = (z**3).mean(1, keepdims=True)
    skew = np.where(np.abs(skew) < 1e-3, 1e-3, skew)
    unskewed = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
    return np.minimum(np.abs(z), np.abs(unskewed)) * np.sign(z)


class Extremes:
    def __init__(self) -> None:
        self._sums: list[Array] = []
        self._subjects: list[Subject] = []

    def add(self, sums: Array, subjects: list[Subject]) -> None:
        """Take sums by group and replicate, with the observed ones first."""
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
