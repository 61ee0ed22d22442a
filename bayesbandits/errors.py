"""What the library raises and warns."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from math import inf
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np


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


class Unsuitable(Exception):
    """A fast engine does not apply to a model. The message says why."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    shown = [repr(name) for name in islice(names, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown) or "none"


_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextlib.contextmanager
def collecting_doubts() -> Iterator[list[str]]:
    """List this thread's `InferenceWarning`s instead of raising them. No filter is touched."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str, category: type[Warning] = InferenceWarning) -> None:
    """Raise a warning that points at the user's own line."""
    messages = _collected.get()
    if messages is not None and category is InferenceWarning:
        messages.append(message)
        return
    wrappers = Path(contextlib.__file__).with_suffix(""), Path(np.__file__).parent
    ours = tuple(map(str, (Path(__file__).parent, *wrappers)))
    warnings.warn(message, category, skip_file_prefixes=ours)


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")


def require_range(name: str, value: Any, least: float, most: float = inf) -> None:
    if not isinstance(value, Real) or not least <= float(value) <= most or value == inf:
        limit = f" to {most}" if most < inf else ""
        raise ValueError(f"{name} must be a number from {least}{limit}, not {value!r}")


def require_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")


def require_chance(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number between 0 and 1, not {value!r}")


def sign_of(minimize: Any) -> int:
    if minimize not in (True, False):
        raise ValueError(f"minimize must be True or False, not {minimize!r}")
    return -1 if minimize else 1
