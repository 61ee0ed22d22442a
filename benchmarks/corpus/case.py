"""A model as its author wrote it, and what a user would add to make a bandit of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

type Rng = np.random.Generator


@dataclass(frozen=True)
class Case:
    model: pm.Model
    arms: dict[str, Any]
    inputs: dict[str, np.ndarray] | None = None
    reward: Any = None
    refusal: str | None = None  # what a truthful refusal would say, if the model deserves one
    # The same posterior with its labels summed by hand: pymc-extras 0.12 has no logp on PyMC 6.5.
    for_nuts: pm.Model | None = None


CORPUS: dict[str, Callable[[Rng], Case]] = {}


def published(build: Callable[[Rng], Case]) -> Callable[[Rng], Case]:
    CORPUS[build.__name__] = build
    return build
