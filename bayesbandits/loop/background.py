"""Fits in a thread of their own, so that `select` and `update` need not wait for them."""

import gc
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from threading import Thread, main_thread
from time import sleep
from typing import Any, NoReturn

from bayesbandits.choice.agent import Agent
from bayesbandits.inference.engine import Engine

# Once decisions lack this many outcomes, and this share of the rounds, each update yields these
# seconds to the fit. That bounds their staleness, and still nothing waits for a whole fit.
_MOST_BEHIND, _MOST_SHARE, _YIELD = 100, 0.1, 0.005
# NumPy lets go of the GIL many times a round, and by default waits 5 ms to get it back from a fit.
_SWITCH_INTERVAL = 0.0002


class WouldWait(Exception):
    """The work that is due is slow, and has not been begun."""


def refuse_to_wait(work: Callable[[], Any]) -> NoReturn:
    raise WouldWait


class Background:
    """Its thread lives only while there is something to fit, so nothing needs closing."""

    def __init__(self, always: bool) -> None:
        if always not in (True, False):
            raise ValueError(f"background must be True or False, not {always!r}")
        # It is `background=`. Without it, only another worker's correction is fitted here.
        self.always = bool(always)
        self.failure: Exception | None = None
        self._thread: Thread | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Background, (self.always,)

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, step: Callable[[], bool]) -> None:
        """Repeat a step for as long as it returns True."""
        self._thread = Thread(target=self._run, args=(step,), name="bayesbandits", daemon=False)
        with suppress(RuntimeError):  # Python is exiting
            self._thread.start()

    def finish(self) -> None:
        """Say, while a step still holds the locks, that any later news needs a new thread."""
        self._thread = None

    def _run(self, step: Callable[[], bool]) -> None:
        before = sys.getswitchinterval()
        sys.setswitchinterval(min(before, _SWITCH_INTERVAL))
        try:
            while step() and main_thread().is_alive():
                sleep(_SWITCH_INTERVAL)  # lets a look take the locks
        except Exception as error:
            self.failure = error
        finally:
            if before > 2 * _SWITCH_INTERVAL:  # or else another bandit's thread will restore it
                sys.setswitchinterval(before)

    def raise_failure(self) -> None:
        if (error := self.failure) is not None:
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
    """Play made-up rows on a spare agent, so that the model's kernels are written in advance."""
    model: Any = agent.model
    if not hasattr(model, "probe"):
        return
    batches = model.probe_batches()
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        agent.verify([batch.outcome for batch in batches], row := _first(model.probe))
        for engine in agent.engines.values():
            engine.draw_rewards(model.probe, len(batches[0]))
            if not isinstance(agent.inference, Engine):
                heavy = [replace(batch, weights=8 * batch.weights) for batch in batches]
                engine.fit(heavy).prepare([batches[0].outcome], row)
    model.derive(_collect_garbage)


def _collect_garbage(model: Any) -> None:
    """Reading a model makes so many objects that a full collection, of 0.1 s, would soon be due."""
    gc.collect()


def _first(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: c[0] if c.ndim > 1 else c[0].item() for name, c in columns.items()}
