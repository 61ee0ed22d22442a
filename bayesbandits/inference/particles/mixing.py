"""Moves particles by MCMC until they are uncorrelated with where they began.

A coordinate's *memory* is the correlation, across particles, between its values now and at the
start. A move's *speed* is how fast it lowers that correlation, for each unit of work.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.errors import listing, warn
from bayesbandits.inference.draws import CHAINS
from bayesbandits.inference.particles.hamiltonian import HamiltonianMove
from bayesbandits.inference.particles.moves import (
    DifferenceMove,
    DiscreteMove,
    IndependenceMove,
    Move,
)
from bayesbandits.inference.particles.proposal import MOST_COORDINATES
from bayesbandits.inference.particles.target import Cloud, Posterior, Target
from bayesbandits.inference.weights import resample, systematic
from bayesbandits.model.program import Program
from bayesbandits.model.recentring import Recentring
from bayesbandits.progress import report

# These amounts of work are counted in evaluations of the density.
_REFIT_AFTER = 12
_ESCALATE_AFTER = 30
_EASY = 16
_LONG_WAIT, _LONG_WAIT_WITH_GRADIENTS = 100, 400
_MORE_PASSES = 4
# Above this many coordinates, moves without a gradient seldom suffice.
_FEW = 8
_FAR_OUT = 5  # in sds
# The memory that chains exported to ArviZ may keep, and the memory that counts as stuck.
_EXPORT_MEMORY, _STUCK = 0.08, 0.6
FEWEST_IN_A_CHAIN = 256
# Populations of 128 effective particles differ by about 0.09 sd.
_DISAGREE = 0.35


def is_differentiable(program: Program) -> bool:
    try:
        batches = program.probe_batches()
        Posterior(program, batches).gradient(program.space.pack(program.probe_theta))
    except (NotImplementedError, TypeError):  # PyTensor's NullTypeGradError is a TypeError
        return False
    return True


class Mixer(Stateful, ABC):
    """Runs MCMC moves, and favours those that best decorrelate the slowest coordinate.

    It starts with cheap moves. If they prove too slow it *escalates*, which adds the moves that are
    costly to prepare.
    """

    learned: ClassVar[tuple[str, ...]] = ("_tunings", "_speeds", "_escalated")
    budget: float = 600  # for one pass, in evaluations of the density
    evenly = True  # whether moves may use quasi-random proposals

    def __init__(self, names: Array, is_small: bool = True) -> None:
        """`names` gives, for each coordinate, the name of the parameter that it belongs to.

        Unless `is_small`, the mixer uses the costly moves from the start.
        """
        self.names, self._is_small, self._escalated = names, is_small, not is_small
        self._tunings: dict[str, dict[str, Any]] = defaultdict(dict)
        self._speeds: dict[str, Array] = {}

    def copy(self) -> Self:
        twin = copy(self)
        twin._tunings = defaultdict(dict, {name: dict(t) for name, t in self._tunings.items()})
        twin._speeds = dict(self._speeds)
        return twin

    @abstractmethod
    def _moves(self, cloud: Cloud, target: Target) -> dict[str, Move]: ...

    def mix(
        self, cloud: Cloud, target: Target, rng: np.random.Generator, goal: float | None = None
    ) -> tuple[Cloud, Array]:
        """Return the moved cloud, and each coordinate's correlation with its start.

        Moves go on until every correlation is below `goal`, or the budget is spent.
        """
        # Leaving a correlation r inflates the particles' error variance by about 1 / (1 - r²).
        return self._pass(cloud, target, rng, goal or (0.3 if self._escalated else 0.4), False)[:2]

    def refine(
        self, cloud: Cloud, target: Target, rng: np.random.Generator, goal: float
    ) -> tuple[Cloud, Array]:
        """Like `mix`, but it also fills the light tails that fitted proposals seldom reach.

        A tail is as slow to enter as to leave, so the coordinates' squares must also become
        uncorrelated with their starts. If that takes long, the far end of some tail is probably
        still empty. Each further pass fits its proposals to a fuller tail, and reaches further.
        """
        cloud, memory, work = self._pass(cloud, target, rng, goal, self._is_small)
        if self._is_small and work > _EASY:
            for _ in range(min(_MORE_PASSES, int(self.budget / work))):
                cloud, memory, _ = self._pass(cloud, target, rng, goal, True)
        return cloud, memory

    @np.errstate(all="ignore")
    def _pass(
        self, cloud: Cloud, target: Target, rng: np.random.Generator, goal: float, tails: bool
    ) -> tuple[Cloud, Array, float]:
        start, centres, spreads = self._standardised(cloud, target, tails)
        count = len(cloud.base)
        current = start
        moves, fitted = self._moves(cloud, target), dict[str, float]()
        memory = self._memory(start, start)
        work = 0.0
        now = (centres, spreads)
        effort = max(1, np.log(goal) / np.log(0.3))
        # Chance alone leaves the largest of many correlations this high.
        goal = max(goal, 0.03 + np.sqrt(2 * np.log(len(memory)) / count))
        while work < self.budget * effort and not np.isnan(memory).any():
            drifting = memory.max() < goal and self._drifting(centres, *now, count)
            if drifting:
                # MCMC leaves its target unchanged, so particles that drift have not reached it yet.
                start, centres, memory = current, now[0], self._memory(current, current)
            elif memory.max() < goal:
                break
            if not self._escalated and (drifting or work > _ESCALATE_AFTER * effort):
                self.escalate()
                moves, fitted = self._moves(cloud, target), {}
            name = self._choose(moves, int(memory.argmax()), work / effort, rng)
            move = moves[name]
            move.evenly = self.evenly
            if work >= fitted.get(name, -np.inf) + _REFIT_AFTER * move.cost**0.5:
                try:
                    move.fit(cloud, target, rng)
                except np.linalg.LinAlgError:  # the "difference" move needs no covariance
                    del moves[name]
                    continue
                fitted[name] = work
            report("Sampling the posterior")
            cost, previous = move.cost, current
            cloud = move.step(cloud, target, rng)
            current, new_centres, new_spreads = self._standardised(cloud, target, tails)
            now = (new_centres, new_spreads)
            memory, work = self._memory(start, current), work + cost
            kept = np.vecdot(previous, current) / np.vecdot(current, current).clip(1e-9)
            speed = -np.log(kept.max(0).clip(0.05, 1)) / cost
            self._speeds[name] = (speed + self._speeds.get(name, speed)) / 2
        return cloud, memory[:-1], work

    def escalate(self) -> None:
        self._escalated = True

    def _drifting(self, before: Array, centres: Array, spreads: Array, count: int) -> bool:
        shifts = (centres - before) / spreads
        noise = (3 / count) ** 0.5
        return np.abs(shifts.mean(1)).max() > 5 * noise or np.abs(shifts).max() > 12 * noise

    def _memory(self, start: Array, current: Array) -> Array:
        shape = (*start.shape[:2], CHAINS, -1)
        each = np.vecdot(start.reshape(shape), current.reshape(shape)) * (CHAINS / start.shape[2])
        # One stuck population must not hide behind the others.
        return np.maximum(each.sum(2) / CHAINS, each.max(2) - 0.2).max(0)

    def _choose(
        self, moves: dict[str, Move], slowest: int, work: float, rng: np.random.Generator
    ) -> str:
        for name in moves:
            if name not in self._speeds:
                return name
        speeds = np.array([self._speeds[name][slowest] for name in moves]) + 1e-9
        # A move can look fast yet leave some particles stuck, so a long wait evens the shares.
        long_wait = _LONG_WAIT if self._is_small else _LONG_WAIT_WITH_GRADIENTS
        shares = (speeds / speeds.max()) ** 3 + 0.03 + (work / long_wait) ** 2
        chances = (shares / [move.cost for move in moves.values()]).cumsum()
        return list(moves)[chances.searchsorted(rng.random() * chances[-1])]

    def _standardised(
        self, cloud: Cloud, target: Target, tails: bool
    ) -> tuple[Array, Array, Array]:
        """Standardise the coordinates and the log density within each population.

        Return the result, and the means and sds that were used. The result has
        shape (1, coordinates + 1, particles). With `tails`, the first axis has a second entry, for
        the standardised squares.
        """
        density = target.logp(cloud)
        values = np.vstack([cloud.points, density]).reshape(len(cloud.points) + 1, CHAINS, -1)
        values.clip(-1e100, 1e100, out=values)  # so that their squares are finite
        size = values.shape[2]
        mean = values.sum(2, keepdims=True) / size
        values -= mean
        spread = np.sqrt(np.vecdot(values, values)[..., None] / size)
        spread += 1e-9 * np.abs(mean) + 1e-100
        values *= 1 / spread
        if max(values.max(), -values.min()) > _FAR_OUT * (2 if tails else 1):
            # One particle far out in a heavy tail would otherwise speak for its whole population.
            low, middle, high = np.quantile(values[..., ::4], [0.1, 0.5, 0.9], 2, keepdims=True)
            reach = np.where(high > low, 2 * (high - low), np.inf)
            values.clip(middle - reach, middle + reach, out=values)
            values -= values.mean(2, keepdims=True)
            values /= np.sqrt(np.vecdot(values, values)[..., None] / size) + 1e-100
        forms = values[None]
        if tails:
            squares = values * values
            squares -= squares.mean(2, keepdims=True)
            squares /= squares.std(2, keepdims=True).clip(1)
            forms = np.stack([values, squares])
        return forms.reshape(len(forms), len(values), -1), mean, spread


class ThetaMixer(Mixer):
    """A `Mixer` for a model's parameters, whose target is a `Posterior`.

    Gradient moves need a full `Program`. A part of one, such as its hyperparameters, has no
    gradient.
    """

    def __init__(self, program: Any) -> None:
        super().__init__(
            program.space.names, int(np.count_nonzero(~program.space.discrete)) <= _FEW
        )
        self._program = program

    def _moves(self, cloud: Cloud, target: Any) -> dict[str, Move]:
        program, half = self._program, len(cloud.base) // 2
        smooth = np.flatnonzero(~program.space.discrete)
        whole = np.flatnonzero(program.space.discrete)
        moves: dict[str, Move] = {}

        def add(name: str, kind: type, coordinates: Array, *settings: object) -> None:
            moves[name] = kind(coordinates, self._tunings[name], *settings)

        is_whole = isinstance(program, Program)
        rows = sum(map(len, [*target.old, *target.new])) if is_whole else np.inf
        wants_gradients = smooth.size and self._escalated and is_whole
        if wants_gradients and program.derive(is_differentiable):
            recentring = program.derive(Recentring)
            if recentring.moved:
                add("recentred", HamiltonianMove, smooth, recentring)
            add("hamiltonian", HamiltonianMove, smooth)
        if 0 < smooth.size <= min(MOST_COORDINATES, half / 8):
            add("independence", IndependenceMove, smooth, 1, 0, rows)
        if smooth.size:
            add("difference", DifferenceMove, smooth)
            clusters = min(8, half // (16 * smooth.size + 32))
            if self._escalated and clusters > 1 and smooth.size <= MOST_COORDINATES:
                add("mixture", IndependenceMove, smooth, clusters, 0, rows)
        if whole.size:
            add("discrete", DiscreteMove, whole, program.space.bounds)
        return moves


def disagreement(points: Array) -> Array:
    """Return a boolean mask of the coordinates whose populations' means differ beyond chance.

    The points must be equally weighted.
    """
    spread = points.reshape(len(points), CHAINS, -1).mean(2).std(1, ddof=1)
    limit = _DISAGREE * max(1, (1024 / points.shape[1]) ** 0.5) * points.std(1)
    return spread > limit + 1e-12 * np.abs(points[:, 0])


def mixing_doubt(names: Array, points: Array | None = None, memory: Array | None = None) -> str:
    """Return a warning that names the parameters that failed to mix, or else an empty string."""
    if memory is not None and not memory.max() <= _STUCK:
        trouble, marked = "the particles could not move freely in", ~(memory <= _STUCK)
    elif points is not None:
        marked = disagreement(points)
        if not marked.any():
            return ""
        trouble = "the independent populations of particles disagree about"
    else:
        return ""
    # Coordinates past the named ones are the noise of a Gaussian's weights.
    named = np.append(names, "the weights")[np.flatnonzero(marked).clip(max=len(names))]
    return f"{trouble} {listing(dict.fromkeys(named.tolist()))}, so the posterior may be wrong."


def continue_chains(
    points: Array,
    log_weights: Array,
    length: int,
    mixer: Mixer,
    target: Target,
    rng: np.random.Generator,
) -> Array:
    """Turn weighted points into `CHAINS` chains of distinct, equally weighted ones, for ArviZ.

    The points are resampled and moved. Copies of one point stay side by side, so any correlation
    that the moves leave between them lowers the effective sample size that ArviZ reports.
    """
    size = max(length + length % 2, FEWEST_IN_A_CHAIN)
    start = target.evaluate(points.take(resample(log_weights, CHAINS * size, rng), axis=1))
    mixer.evenly = False  # ArviZ's errors assume independent chains
    cloud, memory = mixer.refine(start, target, rng, _EXPORT_MEMORY)
    doubt = mixing_doubt(mixer.names, cloud.points, memory)
    if doubt:
        warn(f"{doubt} Try narrower priors.")
    return cloud.points[:, systematic(np.ones((CHAINS, size)), length, rng)]
