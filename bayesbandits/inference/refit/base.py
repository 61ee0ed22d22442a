"""Engines that refit from all the rows, on a schedule."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Protocol

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.base import CHAINS, ModelEngine
from bayesbandits.inference.evidence import Evidence, merge
from bayesbandits.inference.particles.mixing import Mixer, is_differentiable
from bayesbandits.inference.particles.tempering import Tempering
from bayesbandits.inference.settings import Schedule
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program


class Fit(Protocol):
    def points(self, size: int, rng: np.random.Generator) -> Array:
        """Draw independent points."""


class Draws:
    """A fit that is a set of points."""

    def __init__(self, points: Array) -> None:
        self.all = points

    def points(self, size: int, rng: np.random.Generator) -> Array:
        return self.all[:, rng.integers(self.all.shape[1], size=size)]


def prior_points(program: Program, size: int, rng: np.random.Generator) -> Array:
    count = max(256, -(-size // 8) * 8)
    points = Tempering(Mixer(program, CHAINS), rng).prior(program, count)
    return points[:, np.linspace(0, count, size, endpoint=False, dtype=int)]


def require_smooth(program: Program) -> None:
    if (discrete := program.space.discrete).any():
        names = dict.fromkeys(program.space.names[discrete].tolist())
        raise Unsuitable(f"{listing(names)} is discrete")
    if not program.derive(is_differentiable):
        raise Unsuitable("the model's logp has no gradient")


class RefitEngine(ModelEngine):
    """Decisions use the last fit. Looking fits afresh, so it shows every row, in any order."""

    exact = False

    def __init__(self, program: Program, rng: np.random.Generator, schedule: Schedule) -> None:
        super().__init__(program, rng)
        self._schedule, self._evidence = schedule, Evidence(program)
        self._seen = self._fitted = 0.0
        self._fit: Fit = self._refit([], None, rng)

    @abstractmethod
    def _refit(self, batches: Sequence[Batch], last: Fit | None, rng: np.random.Generator) -> Fit:
        """Fit the rows, for decisions."""

    def absorb(self, batches: Sequence[Batch]) -> None:
        program = self._program
        for batch in batches:
            if len(batch) == 1 and not self._explains(batch):
                raise program.impossible(batch.outcome, batch.row(0))
        seen = self._seen + sum(batch.weights.sum() for batch in batches)
        if self._schedule.due(seen, self._fitted):
            rows, rng = merge(program, [*self._evidence.batches(), *batches]), deepcopy(self._rng)
            with self.meanwhile():
                fit = self._refit(rows, self._fit, rng)
            self._fit = fit
            self._evidence, self._rng, self._fitted = Evidence(program, rows), rng, seen
        else:
            for batch in batches:
                self._evidence.extend(batch)
        self._seen = seen

    def _explains(self, batch: Batch) -> bool:
        program = self._program
        total = program.likelihoods[batch.outcome].total(program.probe_theta, batch)
        return bool(is_possible(total).any()) or not program.impossible_rows(batch).size

    def draw(self) -> Theta:
        return [values[0] for values in self._program.space.theta(self._fit.points(1, self._rng))]

    def ensemble(self, size: int, rng: np.random.Generator) -> Iterator[tuple[Theta, Array]]:
        if isinstance(self._fit, Draws):
            yield self._program.space.theta(self._fit.all), np.ones(self._fit.all.shape[1])
        else:
            for count in self._chunks(size):
                yield self._program.space.theta(self._fit.points(count, rng)), np.ones(count)
