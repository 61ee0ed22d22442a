"""Fits in a thread of their own, so that `select` and `update` need not wait for them."""

import atexit
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from time import sleep
from typing import Any

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.errors import collect_doubts, require_flag
from bayesbandits.inference.engine import Engine
from bayesbandits.threads import globals_lock

# Once the posterior is behind by this many outcomes, and by this share of the rounds, each update
# sleeps for `_YIELD` seconds to let the fit run. That limits how stale decisions get, and no call
# waits for a whole fit.
_MOST_BEHIND, _MOST_SHARE, _YIELD = 100, 0.1, 0.005
_BETWEEN_STEPS = 0.0002  # seconds in which an inspection can take the locks
# These Python releases cannot start a thread once the main thread has returned, though a server's
# other threads may still run. So a spare thread is started in advance.
_NEEDS_SPARE = sys.version_info < (3, 12, 3)

type Step = Callable[[], bool]


class WouldWait(Exception):
    """Raised in place of starting slow work, so that the caller can hand it to a thread."""


class _Fitter(threading.Thread):
    """A daemon thread, so that it runs while other threads do but never keeps a process alive."""

    exiting = False

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.steps: SimpleQueue[Step | None] = SimpleQueue()

    def run(self) -> None:
        """Run the queued steps in turn, and queue a step again if it returns True.

        The thread ends when its queue is empty. The exception is `_spare`, which stays to take the
        steps if Python refuses to start a new thread.
        """
        while not self.exiting and (self is _spare or not self.steps.empty()):
            step = self.steps.get()
            if step is not None and step():
                self.steps.put(step)
                sleep(_BETWEEN_STEPS)
            del step  # or the spare would keep a bandit alive


_spare = _Fitter("bayesbandits-spare")


@atexit.register
def _finish_steps() -> None:
    """Let running steps end at exit. Killing a daemon inside compiled code can crash Python."""
    _Fitter.exiting = True
    for thread in threading.enumerate():
        if isinstance(thread, _Fitter) and thread.is_alive():
            thread.steps.put(None)
            thread.join()


def refuse_to_wait[T](work: Callable[[], T]) -> T:
    """Raise `WouldWait` in place of slow work, unless no background thread can be started."""
    if _NEEDS_SPARE and not (threading.main_thread().is_alive() or _spare.is_alive()):
        return work()
    raise WouldWait


class Background:
    """Runs fits in a thread that lives only while there is work, so nothing needs closing."""

    def __init__(self, always: bool) -> None:
        require_flag("background", always)
        # The bandit's `background=`. If false, only refits for another worker's correction run
        # here.
        self.always = bool(always)
        self.failure: Exception | None = None
        self._thread: _Fitter | None = None
        if always and _NEEDS_SPARE and not _spare.is_alive():
            with globals_lock, suppress(RuntimeError):  # it has been started, or it is too late
                _spare.start()

    def __reduce__(self) -> tuple[Any, ...]:
        return Background, (self.always,)

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, step: Step) -> None:
        """Repeat a step for as long as it returns True."""
        self._thread = thread = _Fitter("bayesbandits")
        guarded = partial(self._take, step)
        thread.steps.put(guarded)
        try:
            thread.start()
        except RuntimeError:
            self._thread = _spare
            if _spare.is_alive():
                _spare.steps.put(guarded)

    def finish(self) -> None:
        """Record that the thread is ending, so that later work starts a new one.

        Call with both of the bandit's locks held.
        """
        self._thread = None

    def _take(self, step: Step) -> bool:
        try:
            return step()
        except Exception as error:
            self.failure = error
            self.finish()
            return False

    def raise_failure(self) -> None:
        error = self.failure
        if error is not None:
            self.failure = None
            error.add_note(
                "This comes from an earlier fit in the background. This call has changed nothing, "
                "so repeat it. print(bandit) names any row that the posterior leaves out."
            )
            raise error

    def slow_down_if_stale(self, behind: int, rounds: int) -> None:
        if behind > _most_behind(rounds) and self.is_running:
            sleep(_YIELD)

    def describe(self, behind: int, rounds: int) -> str:
        return (
            f"{'fitting' if self.is_running else 'idle'}; decisions lack {behind} of the outcomes "
            f"so far, and past {_most_behind(rounds)} updates slow down"
        )


def _most_behind(rounds: int) -> int:
    return max(_MOST_BEHIND, int(_MOST_SHARE * rounds))


def rehearse(agent: Agent) -> None:
    """Run made-up rows through a throwaway agent, so that the model's functions compile early."""
    model: Any = agent.model
    if not model.is_pymc:
        return
    batches = model.probe_batches()

    def play() -> None:
        row = _first(model.probe)
        agent.verify([batch.outcome for batch in batches], row)
        for engine in agent.engines.values():
            engine.draw_rewards(model.probe, len(batches[0]))
            if not isinstance(agent.inference, Engine):
                heavy = [replace(batch, weights=8 * batch.weights) for batch in batches]
                engine.fit(heavy).prepare([batches[0].outcome], row)

    with np.errstate(all="ignore"), suppress(ValueError):
        collect_doubts(play)


def _first(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: c[0] if c.ndim > 1 else c[0].item() for name, c in columns.items()}
