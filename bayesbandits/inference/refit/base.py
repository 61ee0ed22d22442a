"""Engines that refit from all the rows, on a schedule."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from typing import ClassVar, Protocol, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Row, Theta
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.base import CHAINS, Install, ModelEngine
from bayesbandits.inference.evidence import Evidence
from bayesbandits.inference.particles.mixing import Mixer, is_differentiable
from bayesbandits.inference.particles.tempering import Tempering, is_vast, tame_points
from bayesbandits.inference.settings import Schedule
from bayesbandits.model.kernels.likelihood import is_possible
from bayesbandits.model.program import Program


class Fit(Protocol):
    """It is a `Stateful` too."""

    def points(self, size: int, rng: np.random.Generator) -> Array:
        """Draw independent points."""


class Draws(Stateful):
    """A fit that is a set of points."""

    learned = ("all",)

    def __init__(self, points: Array) -> None:
        self.all = points

    def points(self, size: int, rng: np.random.Generator) -> Array:
        return self.all[:, rng.integers(self.all.shape[1], size=size)]


def prior_points(program: Program, size: int, rng: np.random.Generator) -> Array:
    count = max(256, -(-size // 8) * 8)
    points = Tempering(Mixer(program, CHAINS), rng).prior(program, count)
    return points[:, np.linspace(0, count, size, endpoint=False, dtype=int)]


def start_points(program: Program, size: int, rng: np.random.Generator) -> Array:
    """Draw places for an optimiser to start from: the prior's, unless it is too vast."""
    points = prior_points(program, size, rng)
    return tame_points(program, size, rng) if is_vast(points) else points


def require_smooth(program: Program) -> None:
    if (discrete := program.space.discrete).any():
        names = dict.fromkeys(program.space.names[discrete].tolist())
        raise Unsuitable(f"{listing(names)} is discrete")
    if not program.derive(is_differentiable):
        raise Unsuitable("the model's logp has no gradient")


class RefitEngine(ModelEngine):
    """Decisions use the last fit. Looking fits afresh, so it shows every row, in any order."""

    exact = False
    learned: ClassVar[tuple[str, ...]] = ("_rng", "_evidence", "_seen", "_fitted", "_fit")

    def __init__(self, program: Program, rng: np.random.Generator, schedule: Schedule) -> None:
        super().__init__(program, rng)
        self._schedule, self._evidence = schedule, Evidence(program)
        self._seen = self._fitted = 0.0
        self._fit: Fit = self._refit([], None, rng)

    @abstractmethod
    def _refit(self, batches: Sequence[Batch], last: Fit | None, rng: np.random.Generator) -> Fit:
        """Fit the rows, for decisions."""

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        """Keep a row for the next refit, unless that is due."""
        if self._schedule.due(seen := self._seen + len(outcomes), self._fitted):
            return None
        self._require_possible([self._program.as_batch(outcome, [row]) for outcome in outcomes])

        def install() -> None:
            for outcome in outcomes:
                self._evidence.append(outcome, row)
            self._seen = seen

        return install

    def fit(self, batches: Sequence[Batch]) -> Self:
        self._require_possible(batches)
        new = copy(self)
        new._evidence = self._evidence.extended(batches)
        new._seen += sum(batch.weights.sum() for batch in batches)
        if self._schedule.due(new._seen, self._fitted):
            new._rng, new._fitted = deepcopy(self._rng), new._seen
            new._fit = self._refit(new._evidence.batches(), self._fit, new._rng)
        return new

    def _require_possible(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            if len(batch) == 1 and not self._explains(batch):
                raise self._program.impossible(batch.outcome, batch.row(0))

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
