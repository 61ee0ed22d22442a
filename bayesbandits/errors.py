"""The library's exceptions and warnings, and the checks of arguments that raise them."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterable
from contextvars import ContextVar, copy_context
from datetime import timedelta
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

MOST_AT_ONCE = 10_000_000
_LARGEST = 1e100
_BROKEN_TEXT = re.compile(r"[\0\ud800-\udfff]")


class ModelError(ValueError):
    """A PyMC model cannot serve as a reward model, or not with the engine asked for.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> try:
    ...     bb.Bandit(bb.logistic_model(2, n_features=3), inference="conjugate")
    ... except bb.ModelError:
    ...     print("refused")
    refused
    """


class NoArmError(ValueError):
    """The constraints leave no arm to choose. Nothing has been recorded.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> stock = bb.Budget("reward", 1, horizon=10)
    >>> bandit = bb.Bandit(bb.bernoulli_model(2), constraints=[stock])
    >>> bandit.update(bandit.select(), 1)
    >>> try:
    ...     bandit.select()
    ... except bb.NoArmError as error:
    ...     print(error)
    no arm is left by Budget(name='reward', total=1, horizon=10)
    """


class InferenceWarning(UserWarning):
    """An approximate posterior failed one of its own checks, and may be wrong.

    Examples
    --------
    As an error, it stops the update that caused it and leaves the bandit as it was:

    >>> import warnings
    >>> import bayesbandits as bb
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", bb.InferenceWarning)
    ...     bb.Bandit(bb.bernoulli_model(2), inference="smc").learn({"arm": [0], "reward": [1]})
    """


class JournalError(OSError):
    """A journal's database could not be read or written. The call can be tried again.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> try:
    ...     bb.Bandit(bb.bernoulli_model(2), journal="no/such/folder/ads.db")
    ... except bb.JournalError:
    ...     print("failed")
    failed
    """


class StaleModelError(RuntimeError):
    """Another worker has changed a journal's model, and this one still has the old one.

    The call's input is not at fault. Give the new model to `Bandit.set_model`, and call again.

    Examples
    --------
    >>> import tempfile
    >>> import bayesbandits as bb
    >>> with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    ...     one, other = (bb.Bandit(bb.bernoulli_model(2), journal=f"{folder}/a.db") for _ in "ab")
    ...     one.set_model(bb.bernoulli_model(2, beta=9))
    ...     try:
    ...         other.select()
    ...     except bb.StaleModelError:
    ...         print("stale")
    stale
    """


class Unsuitable(Exception):
    """An engine or a policy does not apply to a model. The message says why."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    shown = [repr(name) for name in islice(names, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown) or "none"


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def collect_doubts[T](work: Callable[[], T]) -> tuple[T, list[str]]:
    """Run `work`, and return its result with the `InferenceWarning`s that it would have raised.

    Other threads and the warning filters are not affected. This is no context manager, because
    Ctrl-C could skip the exit of one, and every later warning would then be lost.
    """
    messages: list[str] = []
    context = copy_context()
    context.run(_collected.set, messages)
    return context.run(work), messages


def warn(message: str, category: type[Warning] = InferenceWarning) -> None:
    """Raise a warning that points at the user's own line."""
    messages = _collected.get()
    if messages is not None and category is InferenceWarning:
        messages.append(message)
        return
    wrappers = Path(contextlib.__file__).with_suffix(""), Path(np.__file__).parent
    ours = tuple(map(str, (Path(__file__).parent, *wrappers)))
    warnings.warn(message, category, skip_file_prefixes=ours)


def is_number(value: Any) -> bool:
    """Return whether this is a real number that is small enough to square with no overflow."""
    number: Any = value.item() if isinstance(value, np.generic) else value
    real = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    return real and abs(number) < _LARGEST


def is_storable(name: Any) -> bool:
    """Return whether every table and database can store this id or label."""
    if isinstance(name, str):
        return name.isprintable() or not _BROKEN_TEXT.search(name)
    if isinstance(name, tuple | frozenset):
        return all(map(is_storable, name))
    return not isinstance(name, int) or is_number(name)


def require_storable(what: str, name: Any) -> None:
    if not is_storable(name):
        raise ValueError(
            f"{what} cannot be {name!r}. Text must have no NUL and no half of a character, such "
            f"as a cut emoji, and a whole number must be below {_LARGEST:g}."
        )


def require_count(name: str, value: Any, least: int = 1, most: float = 2**63 - 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value!r}")


def require_size(name: str, value: Any, least: int = 1) -> None:
    """Raise a ValueError unless `value` is a whole number from `least` to `MOST_AT_ONCE`."""
    require_count(name, value, least, MOST_AT_ONCE)


def require_range(name: str, value: Any, least: float, most: float = _LARGEST) -> None:
    if not is_number(value) or not least <= value <= most:
        raise ValueError(f"{name} must be a number from {least} to {most}, not {value!r}")


def require_positive(name: str, value: Any) -> None:
    if not is_number(value) or not float(value) > 0:
        raise ValueError(f"{name} must be a positive number below {_LARGEST:g}, not {value!r}")


def as_seconds(name: str, value: Any) -> Any:
    """Check a length of time, which may be a `timedelta`, and return it in seconds."""
    if isinstance(value, timedelta | np.timedelta64):
        value = float(value / np.timedelta64(1, "s"))
    require_positive(name, value)
    return value


def require_positive_or_none(name: str, value: Any) -> None:
    if value is not None:
        require_positive(name, value)


def require_chance(name: str, value: Any) -> None:
    if not is_number(value) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1, not {value!r}")


def require_flag(name: str, value: Any) -> None:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def sign_of(minimize: Any) -> int:
    require_flag("minimize", minimize)
    return -1 if minimize else 1
