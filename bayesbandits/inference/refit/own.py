"""Runs a user's `Engine`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import require_plain
from bayesbandits.data.types import Theta
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.engine import Density, Engine
from bayesbandits.inference.refit.base import DRAWS, RefitEngine
from bayesbandits.inference.settings import Schedule
from bayesbandits.model.program import Program

_MOST_ELEMENTS, _FEWEST_DRAWS = 2**24, 500


class OwnEngine(RefitEngine):
    learned = (*RefitEngine.learned, "_fit")

    def __init__(self, program: Program, rng: np.random.Generator, engine: Engine) -> None:
        self._engine, self.name, self._fit = engine, engine.name, None
        schedule = Schedule(refit_every=engine.refit_every, refit_growth=engine.refit_growth)
        super().__init__(program, rng, schedule)

    def state(self) -> dict[str, Any]:
        require_plain(self._fit)
        return super().state()

    def _fit_rows(self, batches: Sequence[Batch]) -> tuple[Theta, None]:
        self._fit = self._engine.fit(Density(self._program, batches), self._fit, self._rng)
        size = min(DRAWS, max(_FEWEST_DRAWS, _MOST_ELEMENTS // self._program.theta_size))
        return self._draw(self._fit, size, self._rng), None

    def _draw(self, fitted: Any, size: int, rng: np.random.Generator) -> Theta:
        return Density(self._program, ())._listed(self._engine.draw(fitted, size, rng), size)

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        fitted = self._fit
        if self.seen != self._fitted:  # chains cannot carry weights
            fitted = self._engine.fit(Density(self._program, self.evidence.batches()), fitted, rng)
        return ThetaDraws(self._program, self._draw(fitted, CHAINS * length, rng))
