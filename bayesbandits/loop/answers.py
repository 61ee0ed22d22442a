"""A cache of what inspections have computed from one posterior.

An *inspection* is a call that reads a bandit and does not change it, such as `summary`.
"""

import pickle
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from bayesbandits.errors import collect_doubts, warn
from bayesbandits.progress import watched

# The oldest answers make way past this many answers, or this many numbers in all.
_MOST_ANSWERS, _MOST_NUMBERS = 256, 2**21


class Answers:
    """Inspections use a fixed seed, so a cached answer is the same as a recomputed one."""

    def __init__(self, engine: object = None) -> None:
        self.engine = engine
        self._kept: dict[bytes, tuple[Any, list[str], float]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Answers, ()

    def get[T](self, question: Any, size: float, work: Callable[[], T]) -> T:
        """Return `work()`, which holds about `size` numbers. The caller must not change it.

        The `question` is the cache key. It is plain data that names the work and everything that
        the work reads, except the posterior. Warnings from the work are repeated each time.
        """
        key, kept = blake2b(pickle.dumps(question)).digest(), self._kept
        if key in kept:
            answer, doubts, _ = kept.pop(key)
        else:
            answer, doubts = watched(lambda: collect_doubts(work))
        if size <= _MOST_NUMBERS:
            kept[key] = answer, doubts, size
        while len(kept) > _MOST_ANSWERS or sum(each[2] for each in kept.values()) > _MOST_NUMBERS:
            del kept[next(iter(kept))]
        for doubt in doubts:
            warn(doubt)
        return answer
