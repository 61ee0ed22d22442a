"""RAW-UCB (Seznec, Ménard, Lazaric and Valko, 2020).

A score is a reward, negated if the goal is to minimise. An arm's scores are stored in blocks of 1,
2, 4, ... consecutive scores, and each block keeps only its size and its sum.
"""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import (
    require_count,
    require_positive_or_none,
    require_range,
)
from bayesbandits.policies.base import CountingPolicy, Sequential
from bayesbandits.policies.situation import Situation

# An arm's scores in blocks of 1, 2, 4, ..., newest first: their sizes and their sums. A window
# starts at the latest score, and ends where a block does.
type Blocks = tuple[list[int], list[float]]


def add_score(blocks: Blocks, score: float, per_size: int) -> None:
    """Add a score to an arm's blocks in place, as a new block of size 1.

    Whenever more than `per_size` blocks have the same size, the oldest two of them are merged.
    """
    sizes, sums = blocks
    sizes.insert(0, 1)
    sums.insert(0, score)
    first = 0
    while first + per_size < len(sizes) and sizes[first + per_size] == sizes[first]:
        extra = first + per_size
        first = extra - 1
        sizes[first] += sizes.pop(extra)
        sums[first] += sums.pop(extra)


def tightest_bound(blocks: Blocks, width: float, pending: float) -> float:
    """Return the lowest upper bound on the mean, over windows of an arm's latest scores.

    A window of h scores gives their mean + width / sqrt(h + pending). With no scores, return inf.
    """
    least, length, total = np.inf, 0, 0.0
    for size, part in zip(*blocks, strict=True):
        length, total = length + size, total + part
        least = min(least, total / length + width / sqrt(length + pending))
    return least


@dataclass(kw_only=True)
class RAWUCB(Sequential, CountingPolicy):
    """For arms that only get worse: play the highest of the tightest recent upper bounds.

    An arm's index is the least, over windows h, of the mean of its last h rewards plus
    sqrt(2 alpha sigma² ln t / h). The windows are spaced geometrically, so cost and memory grow
    with the logarithm of the pulls. Unlike in the paper's efficient variant, every window ends at
    the latest reward.

    Parameters
    ----------
    alpha : float, default 1
        The theory uses 4.
    sigma : float, optional
        As in `UCB`.
    windows : int, default 2
        The most windows for each doubling of h. Every h below this is used.

    Notes
    -----
    The policy needs no rate of decay. It refuses forgetting, and rows with a count. For arms that
    may also improve, use another policy with forgetting. A pending decision narrows each bound.
    Rewards count in the order that they arrive. If the policy is rebuilt from the history, they
    count in the order of their decisions.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["stale", "steady"], bb.RAWUCB(sigma=0.1), seed=0)
    >>> rewards = [1] * 90 + [0] * 10 + [0.5] * 100
    >>> bandit.learn({"arm": ["stale"] * 100 + ["steady"] * 100, "reward": rewards})
    >>> bandit.select().arm
    'steady'
    """

    alpha: float = 1.0
    sigma: float | None = None
    windows: int = 2

    def __post_init__(self) -> None:
        require_range("alpha", self.alpha, 0)
        require_positive_or_none("sigma", self.sigma)
        require_count("windows", self.windows, least=2)
        self._recent: dict[Label, Blocks] = {}

    def observe(self, arm: Label, score: float, row: Row, count: float) -> None:
        add_score(self._recent.setdefault(arm, ([], [])), score, self.windows)

    def _rule(self, situation: Situation) -> Array:
        sigmas = np.broadcast_to(self.sigma or situation.sub_gaussian_scales, len(situation))
        widths = sigmas * sqrt(2 * self.alpha * log(situation.round))
        blocks = [self._recent.get(arm, ([], [])) for arm in situation.labels]
        return np.array(
            list(map(tightest_bound, blocks, widths.tolist(), situation.pending.tolist()))
        )
