"""What the Laplace and variational engines share: a Gaussian over the unconstrained parameters."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError, Unsuitable, warn
from bayesbandits.inference.base import Export
from bayesbandits.inference.particles.target import Target
from bayesbandits.inference.refit.base import Fit, RefitEngine, require_smooth, start_points
from bayesbandits.inference.refit.peaks import Peaks
from bayesbandits.inference.refit.quality import CHECK_DRAWS, Quality
from bayesbandits.inference.settings import Schedule
from bayesbandits.model.program import Program

MOST_PARAMETERS = 2000
# Decisions check their fit each time that the rows have grown this many times, from this many on.
_CHECK_GROWTH, _FIRST_CHECK = 4, 30


@dataclass
class NormalFit(Stateful):
    learned = ("mean", "root", "next_check")
    mean: Array
    root: Array
    next_check: float = _FIRST_CHECK

    def at(self, standard: Array) -> Array:
        return self.mean[:, None] + self.root @ standard

    def points(self, size: int, rng: np.random.Generator) -> Array:
        return self.at(rng.standard_normal((len(self.mean), size)))


class NormalEngine(RefitEngine):
    learned = (*RefitEngine.learned, "_peaks", "_prior")

    def __init__(self, program: Program, rng: np.random.Generator, schedule: Schedule) -> None:
        require_smooth(program)
        if program.space.size > MOST_PARAMETERS:
            raise Unsuitable(f"a dense covariance serves at most {MOST_PARAMETERS:,} parameters")
        self._peaks = Peaks(start_points(program, 256, rng))
        self._prior = NormalFit(self._peaks.centre, np.diag(self._peaks.spread))
        self._latest: tuple[float, NormalFit, Quality] | None = None
        super().__init__(program, rng, schedule)

    @abstractmethod
    def _approximate(self, target: Target, last: NormalFit | None) -> NormalFit:
        """Fit the target, starting from the last fit if there is one."""

    def _refit(self, batches: Sequence[Batch], last: Fit | None, rng: np.random.Generator) -> Fit:
        try:
            return self._checked_fit(batches, last)
        except ModelError as refusal:
            if last is None:
                raise
            # The first few rows often have no proper mode, and refusing them would stop the rest.
            warn(f"{refusal} Until a fit succeeds, decisions use the last one.")
            return last

    def _checked_fit(self, batches: Sequence[Batch], last: Fit | None) -> Fit:
        assert last is None or isinstance(last, NormalFit)
        target, rows = Target(self._program, batches), sum(b.weights.sum() for b in batches)
        if last is not None and rows < last.next_check:
            fit = self._approximate(target, last)
            fit.next_check = last.next_check
            return fit
        fit = self._approximate(target, None)
        if rows:
            self._judge(target, fit, self._quality(target, fit))
            fit.next_check = _CHECK_GROWTH * rows
        return fit

    def _quality(self, target: Target, fit: NormalFit) -> Quality:
        standard = np.random.default_rng(0).standard_normal((len(fit.mean), CHECK_DRAWS))
        points = fit.at(standard)
        return Quality.of(target.evaluate(points).base + (standard**2).sum(0) / 2, points)

    def _judge(self, target: Target, fit: NormalFit, quality: Quality) -> None:
        """Warn of a poor fit, and of a second mode, which Pareto k cannot see."""
        quality.warn_if_poor(self.name, "smc")
        if not quality.trouble:
            self._peaks.warn_of_rivals(
                self.name, target, np.linalg.norm(fit.root, axis=1), fit.mean
            )

    def _current(self) -> tuple[NormalFit, Quality]:
        target = Target(self._program, self._evidence.batches())
        if self._latest is None or self._latest[0] != self._seen:
            fit = self._approximate(target, None)
            self._latest = (self._seen, fit, self._quality(target, fit))
        return self._latest[1:]

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        fit, quality = self._current()
        self._judge(Target(self._program, self._evidence.batches()), fit, quality)
        return self._program.space.theta(fit.points(chains * draws, rng))

    def export(
        self, draws: int, columns: Columns | None, n: int, rng: np.random.Generator
    ) -> Export:
        export = super().export(draws, columns, n, rng)
        export.attrs |= self._current()[1].attrs()
        return export
