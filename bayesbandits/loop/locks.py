"""How threads share a bandit."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from threading import RLock
from typing import Any, cast

from bayesbandits.progress import Watch
from bayesbandits.threads import Shared
from bayesbandits.threads import guard_across_forks as guard_across_forks


class Locks:
    """A bandit's two mutexes.

    Every call holds `selection`. A call that changes or inspects the posterior takes `fit` first.
    Slow work releases `selection`, which is the only lock that `select` waits for.

    Ctrl-C can arrive while `selection` is released, and a `with` block would then release it twice.
    So a failed call instead releases whichever locks it still holds.
    """

    def __init__(self) -> None:
        self.fit, self.selection = RLock(), RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()

    def run_unlocked[T](self, work: Callable[[], T]) -> T:
        """Run slow work with `selection` released, so that other threads can select meanwhile.

        The `fit` lock is not released. The work must change nothing that `select` uses.
        """
        self.selection.release()
        try:
            with Watch():
                return work()
        finally:
            self.selection.acquire()

    def release_all(self) -> None:
        for lock in self.selection, self.fit:
            with suppress(RuntimeError):  # raised once this thread no longer holds it
                while True:
                    lock.release()


def with_selection_lock[F: Callable[..., Any]](method: F) -> F:
    @wraps(method)
    def locked(self: Shared, *arguments: Any) -> Any:
        locks = self.locks
        try:
            locks.selection.acquire()
            result = method(self, *arguments)
            locks.selection.release()
            return result
        except BaseException:
            locks.release_all()
            raise

    return cast("F", locked)


def with_both_locks[F: Callable[..., Any]](method: F) -> F:
    @wraps(method)
    def locked(self: Shared, *arguments: Any) -> Any:
        locks = self.locks
        try:
            locks.fit.acquire()
            locks.selection.acquire()
            result = method(self, *arguments)
            locks.selection.release()
            locks.fit.release()
            return result
        except BaseException:
            locks.release_all()
            raise

    return cast("F", locked)
