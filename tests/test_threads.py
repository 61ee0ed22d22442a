"""The library leaves the process as it found it, and neither a fork nor an exit can hang."""

import os
import re
import sys
import threading
import warnings
from pathlib import Path

import pytest

import bayesbandits as bb
from bayesbandits.errors import collect_doubts, warn
from bayesbandits.threads import globals_lock
from tests.storage.test_database import run_script

PACKAGE = Path(bb.__file__).parent


def test_only_the_commands_change_the_settings_of_the_process():
    calls = re.compile(
        r"^(?!\s*>>>).*(catch_warnings|setswitchinterval|\bgc\.|Py_IncRef|register_at_fork\()", re.M
    )
    sources = (path for path in PACKAGE.rglob("*.py") if path.parent.name not in ("cli", "logs"))
    assert [path.name for path in sources if calls.search(path.read_text("utf-8"))] == [
        "threads.py"
    ]


def test_pytensor_swaps_the_warning_filters_only_under_the_lock(monkeypatch):
    bb.Bandit(bb.logistic_model(2, 1))  # the first one imports much
    held, enter = [], warnings.catch_warnings.__enter__

    def watched(self):
        if "pytensor" in sys._getframe(1).f_code.co_filename:
            held.append(globals_lock._is_owned())
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", watched)
    bb.Bandit(bb.logistic_model(3, 2), background=True)
    assert held
    assert all(held)


def test_collecting_doubts_hides_nothing_from_another_thread():
    other = threading.Thread(target=warn, args=["theirs"])

    def work():
        warn("ours")
        other.start()
        other.join()

    with pytest.warns(bb.InferenceWarning, match="theirs"):
        _, ours = collect_doubts(work)
    assert ours == ["ours"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_fork_waits_for_locks_in_whatever_order_they_are_taken():
    run_script("""
        import faulthandler, os, threading, time
        import bayesbandits as bb
        from bayesbandits.threads import pytensor_lock

        faulthandler.dump_traceback_later(60, exit=True)
        bandits = [bb.Bandit([0, 1], bb.UCB()) for _ in range(2)]
        for outer, inner in bandits, bandits[::-1]:
            inside = threading.Event()

            def oracle(scores):
                inside.set()
                time.sleep(0.05)  # by when the fork has begun
                inner.select()
                with pytensor_lock:
                    return [0]

            threading.Thread(target=outer.select_set, args=[oracle]).start()
            inside.wait()
            if not (child := os.fork()):
                with pytensor_lock:
                    os._exit(len(outer.history()) != len(inner.history()))
            assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.slow
@pytest.mark.parametrize("early", [True, False])
def test_fits_go_on_after_the_main_thread_returns_and_then_python_exits(early):
    run_script(f"""
        import os, threading, time
        from bayesbandits.loop.background import Background, WouldWait, refuse_to_wait

        def serve(background):
            threading.main_thread().join()
            background, steps = background or Background(True), []
            try:
                refuse_to_wait(lambda: steps.extend(range(3)))
                if {early}:
                    os._exit(2)
            except WouldWait:
                background.start(lambda: steps.append(0) or True)  # there is always more to fit
            for _ in range(3000):
                if len(steps) >= 3:
                    return
                time.sleep(0.01)
            os._exit(1)

        threading.Thread(target=serve, args=[{early} and Background(True)]).start()
    """)
