"""How threads and forked processes share a bandit."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from threading import RLock
from typing import Any, Protocol, cast
from weakref import WeakSet


class Locks:
    """Every call holds `selection`. One that changes or reads the posterior takes `fit` first.

    Slow work lets go of `selection`, which is all that `select` waits for. Ctrl-C can land while
    it is let go, so locks are not released by `with`: a failed call releases whatever it holds.
    """

    def __init__(self) -> None:
        self.fit, self.selection = RLock(), RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Locks, ()

    def apart[T](self, work: Callable[[], T]) -> T:
        """Let other threads select during some work, which must change nothing that they use."""
        self.selection.release()
        try:
            return work()
        finally:
            self.selection.acquire()

    def release_all(self) -> None:
        for lock in self.selection, self.fit:
            with suppress(RuntimeError):  # raised once this thread no longer holds it
                while True:
                    lock.release()


class Shared(Protocol):
    locks: Locks

    def before_fork(self) -> None: ...
    def after_fork(self) -> None: ...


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


_alive: WeakSet[Shared] = WeakSet()
_forking: list[Shared] = []
_registering = RLock()


def guard_across_forks(shared: Shared) -> None:
    with _registering:
        _alive.add(shared)


def _before_fork() -> None:
    """Wait until no thread is halfway through a change, or through a query."""
    _registering.acquire()
    for shared in list(_alive):
        shared.locks.selection.acquire()
        _forking.append(shared)
        shared.before_fork()


def _after_fork_in_parent() -> None:
    while _forking:
        _forking.pop().locks.selection.release()
    _registering.release()


def _after_fork_in_child() -> None:
    while _forking:
        shared = _forking.pop()
        shared.locks = Locks()  # a thread that held the old ones does not exist here
        shared.after_fork()
    _registering.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
