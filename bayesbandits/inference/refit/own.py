"""Runs a user's `Engine` on a refit schedule."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import require_plain
from bayesbandits.data.types import Array, Theta
from bayesbandits.inference.engine import Density, Engine
from bayesbandits.inference.refit.base import RefitEngine
from bayesbandits.inference.settings import Schedule
from bayesbandits.model.program import Program


class OwnEngine(RefitEngine):
    def __init__(self, program: Program, rng: np.random.Generator, engine: Engine) -> None:
        self._engine, self.name = engine, engine.name
        schedule = Schedule(refit_every=engine.refit_every, refit_growth=engine.refit_growth)
        super().__init__(program, rng, schedule)

    def state(self) -> dict[str, Any]:
        require_plain(self._fit)
        return super().state()

    def _refit(self, batches: Sequence[Batch], last: Any, rng: np.random.Generator) -> Any:
        fitted = self._engine.fit(Density(self._program, batches), last, rng)
        self._draws(fitted, 1, rng)  # a fit that cannot be drawn from must not be installed
        return fitted

    def _draws(self, fitted: Any, size: int, rng: np.random.Generator) -> Theta:
        return Density(self._program, ())._listed(self._engine.draw(fitted, size, rng), size)

    def draw(self) -> Theta:
        return [values[0] for values in self._draws(self._fit, 1, self._rng)]

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        return ((self._draws(self._fit, n, rng), np.ones(n)) for n in self._chunks(size))

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        fitted = self._fit
        if self._seen != self._fitted:
            fitted = self._refit(self._evidence.batches(), fitted, rng)
        return self._draws(fitted, chains * draws, rng)
