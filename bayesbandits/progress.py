"""A progress bar that appears only once a call has taken two seconds.

Slow loops call `report` at each step, and the bar is redrawn only in those calls. So the bar needs
no thread of its own, which a fork would lose, and a quick call pays almost nothing.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from importlib.util import find_spec
from threading import current_thread, main_thread
from time import monotonic
from typing import Any

_PATIENCE = 2.0  # seconds before the bar appears
_BETWEEN_DRAWINGS = 0.1  # seconds

_watch: ContextVar["Watch | None"] = ContextVar("watch", default=None)


def watched[T](work: Callable[[], T]) -> T:
    """Run work that may be slow. If calls are nested, only the outermost shows a bar.

    The work runs in a copy of the context, so Ctrl-C cannot leave its watch behind.
    """
    if _watch.get() is not None:
        return work()
    watch, context = Watch(), copy_context()
    context.run(_watch.set, watch)
    try:
        return context.run(work)
    finally:
        watch.stop()


class Watch:
    """Times one call, and shows its bar."""

    _bar: Any = None

    def __init__(self) -> None:
        self._started = monotonic()
        self._due = self._started + _PATIENCE

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def show(self, text: str, share: float | None, is_long: bool) -> None:
        now = monotonic()
        if now < self._due and not is_long:
            return
        self._due = now + _BETWEEN_DRAWINGS
        if self._bar is None:
            self._bar = _new_bar()
        if self._bar is not None:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            text = f"{text} ({now - self._started:.0f} s)"
            self._bar.add_task(text, total=share and 1, completed=share or 0)
            self._bar.refresh()


def report(text: str, share: float | None = None, is_long: bool = False) -> None:
    """Update the progress bar with a description, and the `share` of the work that is done.

    With `is_long`, the bar appears at once. Outside `watched`, this does nothing.
    """
    watch = _watch.get()
    if watch is not None:
        watch.show(text, share, is_long)


def _new_bar() -> Any:
    """Start a bar, or return None if nobody would see it: in a log, a pipe or another thread."""
    if current_thread() is not main_thread() or sys.stderr is None:
        return None
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    console = Console(stderr=True)
    if not (find_spec("ipywidgets") if console.is_jupyter else console.is_terminal):
        return None
    quiet: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False, "transient": True}
    bar = Progress("{task.description}", BarColumn(), console=console, auto_refresh=False, **quiet)
    bar.start()
    return bar
