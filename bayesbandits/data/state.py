"""What an engine or a policy has learned, as plain data that `save` can keep."""

from collections import deque
from datetime import date, timedelta
from numbers import Number
from types import NoneType
from typing import Any, ClassVar
from uuid import UUID

import numpy as np
import pandas as pd

_CONTAINERS = (list, tuple, set, frozenset, deque)
_PLAIN = (
    str,
    bytes,
    Number,
    NoneType,
    date,
    timedelta,
    UUID,
    pd.Interval,
    np.bool_,
    np.random.Generator,
)


class Unstorable(ValueError):
    """A value is not plain data, so `save` cannot store it."""


class Stateful:
    """An object whose learned attributes can be saved, and restored into a newly built one."""

    # The attributes that learning changes. Each is plain data, a `Stateful` or a list of them.
    learned: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        return {name: _state_of(getattr(self, name)) for name in self.learned}

    def restore(self, state: dict[str, Any]) -> None:
        for name in self.learned:
            part = getattr(self, name)
            if isinstance(part, Stateful):
                part.restore(state[name])
            elif _holds_parts(part):
                for each, own in zip(part, state[name], strict=True):
                    each.restore(own)
            else:
                setattr(self, name, state[name])


def _holds_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Stateful)


def _state_of(value: Any) -> Any:
    if isinstance(value, Stateful):
        return value.state()
    return [part.state() for part in value] if _holds_parts(value) else value


def require_plain(value: Any) -> None:
    """Refuse a user's value that would come back from a file as another type."""
    kind = type(value)
    if kind is dict or kind in _CONTAINERS:
        for item in value.items() if kind is dict else value:
            require_plain(item)
    elif value.dtype == object if kind is np.ndarray else not isinstance(value, _PLAIN):
        raise Unstorable(f"it holds a {kind.__name__}, which is not plain data")
