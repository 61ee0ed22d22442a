"""How threads share a bandit."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any


class Turns:
    """Every call holds `brief`. A call that changes or reads the beliefs first takes `long`.

    Slow work lets go of `brief`, which is all that a selection waits for.
    """

    def __init__(self) -> None:
        self.long, self.brief = RLock(), RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Turns, ()

    @contextmanager
    def meanwhile(self) -> Iterator[None]:
        """Let other threads select. The work must leave alone all that a selection uses."""
        try:
            self.brief.release()
        except RuntimeError:  # not held, as in a simulation or within another `meanwhile`
            held = False
        else:
            held = True
        try:
            yield
        finally:
            if held:
                self.brief.acquire()
