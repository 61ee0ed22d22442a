import gc
import os
import sys
import time
from fnmatch import fnmatchcase
from importlib import import_module

import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
# PyTensor otherwise copies the stack into every variable, which takes a tenth of its time.
os.environ.setdefault("PYTENSOR_FLAGS", "traceback__limit=0")

from tests.sharing import shared_readings  # noqa: F401

collect_ignore = ["journal_worker.py"]  # a script, which doctest would run by importing it

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leave to the slow suite the cases of a `sweep` whose ids match none of its patterns."""
    for item in items:
        sweep = item.get_closest_marker("sweep")
        if sweep and not any(fnmatchcase(item.callspec.id, kept) for kept in sweep.args):
            item.add_marker("slow")


def pytest_collection_finish():
    """Spare the garbage collector from walking all the imported modules, time after time."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def clock(monkeypatch):
    """Stop the package's clock. A test moves it with `clock[0] += seconds`."""
    import_module("bayesbandits.bandit")  # the package loads its parts only when they are used
    now = [1e9]
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("bayesbandits") else ():
            if value is time.time:
                monkeypatch.setattr(module, key, lambda: now[0])
    return now
