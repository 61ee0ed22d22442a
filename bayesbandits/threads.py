"""The locks of the whole process, and the one handler that makes a fork safe.

To avoid deadlock, a thread takes locks in this order: a bandit's `fit` lock, its `selection` lock,
`globals_lock`, `pytensor_lock`. A journal's connection is used only under its bandit's `selection`
lock.
"""

import os
from threading import RLock
from typing import Any, Protocol
from weakref import WeakSet

# PyMC, PyTensor, Numba and ArviZ swap the process's warning filters and their own settings as they
# work, and two overlapping threads would leave the wrong ones in place. Hold this lock to call
# those libraries. Also hold it for a slow import during a fit, because a forked child could never
# finish that import.
globals_lock = RLock()
# PyTensor's functions keep their working values in shared storage, and an op that holds an inner
# graph shares one function among all its users. So one thread runs them at a time.
pytensor_lock = RLock()

_FIRST_PATIENCE = 0.1  # seconds


class Shared(Protocol):
    locks: Any

    def before_fork(self) -> None: ...
    def after_fork(self) -> None: ...


class Closable(Protocol):
    def close_unless_busy(self) -> None: ...


_bandits: WeakSet[Shared] = WeakSet()
_connections: WeakSet[Closable] = WeakSet()
_registering = RLock()
_held: list[Any] = []  # the locks that the forking thread holds


def guard_across_forks(shared: Shared) -> None:
    with _registering:
        _bandits.add(shared)


def close_before_forks(connection: Closable) -> None:
    with _registering:
        _connections.add(connection)


def _before_fork() -> None:
    """Wait until no thread is halfway through a change, a query or a compilation.

    A user's policy or oracle may call one bandit from within another, in any order. So if a lock
    stays busy, the forking thread releases all the others, and waits for the busy lock first.
    """
    first, patience = _registering, _FIRST_PATIENCE
    while True:
        busy = _take_all(first, patience)
        if busy is None:
            break
        first, patience = busy, 2 * patience
    for shared in list(_bandits):
        shared.before_fork()
    for connection in list(_connections):
        connection.close_unless_busy()


def _take_all(first: Any, patience: float) -> Any:
    """Acquire every lock and return None, or else hold none and return the lock that was busy.

    It waits for `first` without limit, and up to `patience` seconds for each other lock.
    """
    first.acquire()
    taken = [first]
    try:
        if not _registering.acquire(timeout=patience):
            return _registering
        taken.append(_registering)
        selections = [shared.locks.selection for shared in _bandits]
        for lock in *selections, globals_lock, pytensor_lock:
            if not lock.acquire(timeout=patience):
                return lock
            taken.append(lock)
        _held[:], taken = taken, []
        return None
    finally:
        for lock in taken:
            lock.release()


def _release_all() -> None:
    held, _held[:] = list(_held), []
    for lock in held:
        lock.release()


def _after_fork_in_child() -> None:
    _release_all()
    for shared in list(_bandits):
        shared.locks = type(shared.locks)()  # a thread that held `fit` does not exist here
        shared.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_release_all, after_in_child=_after_fork_in_child
    )
