"""Moves particles until they have forgotten where they started."""

from collections import defaultdict
from copy import copy

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.particles.hamiltonian import HamiltonianMove
from bayesbandits.inference.particles.moves import (
    CurvedMove,
    DifferenceMove,
    DiscreteMove,
    IndependenceMove,
    Move,
)
from bayesbandits.inference.particles.target import Cloud, Target
from bayesbandits.model.program import Program
from bayesbandits.model.recentring import Recentring

# All in evaluations of the density.
_REFIT_AFTER = 12
_ESCALATE_AFTER = 30
_BUDGET = 600
_EASY = 16
_MORE_PASSES = 4
# Above this many coordinates, moves without a gradient seldom suffice.
_FEW = 8


def is_differentiable(program: Program) -> bool:
    try:
        batches = program.probe_batches()
        Target(program, batches).gradient(program.space.pack(program.probe_theta))
    except (NotImplementedError, TypeError):  # PyTensor's NullTypeGradError is a TypeError
        return False
    return True


class Mixer(Stateful):
    """Shares the work among moves by how fast each frees the slowest coordinate.

    It starts with cheap moves. Those that are costly to prepare join once those prove too slow.
    """

    learned = ("_tunings", "_speeds", "_escalated")

    def __init__(self, program: Program, populations: int) -> None:
        self._program, self.populations = program, populations
        self._tunings: dict[str, dict[str, float]] = defaultdict(dict)
        self._speeds: dict[str, Array] = {}
        self._escalated = int(np.count_nonzero(~program.space.discrete)) > _FEW

    def copy(self) -> "Mixer":
        twin = copy(self)
        twin._tunings = defaultdict(dict, {name: dict(t) for name, t in self._tunings.items()})
        twin._speeds = dict(self._speeds)
        return twin

    def _moves(self, particles: int) -> dict[str, Move]:
        program = self._program
        smooth, whole = (
            np.flatnonzero(~program.space.discrete),
            np.flatnonzero(program.space.discrete),
        )
        half = particles // (2 * self.populations)
        moves: dict[str, Move] = {}

        def add(name: str, kind: type, coordinates: Array, *settings: object) -> None:
            moves[name] = kind(coordinates, self.populations, self._tunings[name], *settings)

        if smooth.size and self._escalated and program.derive(is_differentiable):
            if (recentring := program.derive(Recentring)).moved:
                add("recentred", HamiltonianMove, smooth, recentring)
            add("hamiltonian", HamiltonianMove, smooth)
        if 1 < smooth.size <= _FEW and 3 * smooth.size * (smooth.size + 1) <= half:
            add("curved", CurvedMove, smooth, 1)
        if 0 < 4 * smooth.size <= half:
            add("independence", IndependenceMove, smooth, 1)
        if smooth.size:
            add("difference", DifferenceMove, smooth)
            if self._escalated and (components := min(6, half // (4 * smooth.size + 8))) > 1:
                add("mixture", IndependenceMove, smooth, components)
        if whole.size:
            add("discrete", DiscreteMove, whole)
        return moves

    def mix(
        self, cloud: Cloud, target: Target, rng: np.random.Generator, goal: float | None = None
    ) -> tuple[Cloud, Array]:
        """Return the moved cloud, and each coordinate's correlation with its start.

        Moves go on until all those are below `goal`, or the budget is spent.
        """
        # Leaving a correlation r inflates the particles' error variance by about 1 / (1 - r²).
        return self._pass(cloud, target, rng, goal or (0.3 if self._escalated else 0.4), False)[:2]

    def refine(
        self, cloud: Cloud, target: Target, rng: np.random.Generator, goal: float
    ) -> tuple[Cloud, Array]:
        """Like `mix`, but it also fills the thin tails that fitted proposals seldom reach.

        A tail is as slow to enter as to leave, so the coordinates' squares must forget their
        starts too. If that takes long, the far end of some tail is probably still empty. Each
        further pass fits its proposals to a fuller tail, and reaches further.
        """
        few = int(np.count_nonzero(~self._program.space.discrete)) <= _FEW
        cloud, memory, work = self._pass(cloud, target, rng, goal, few)
        if few and work > _EASY:
            for _ in range(min(_MORE_PASSES, int(_BUDGET / work))):
                cloud, memory, _ = self._pass(cloud, target, rng, goal, True)
        return cloud, memory

    @np.errstate(all="ignore")
    def _pass(
        self, cloud: Cloud, target: Target, rng: np.random.Generator, goal: float, tails: bool
    ) -> tuple[Cloud, Array, float]:
        start, centres, spreads = self._standardised(cloud, target, tails)
        count, current = len(cloud.base), start
        moves, fitted = self._moves(count), dict[str, float]()
        memory, work, now = self._memory(start, start), 0.0, (centres, spreads)
        effort = max(1, np.log(goal) / np.log(0.3))
        while work < _BUDGET * effort:
            drifting = memory.max() < goal and self._drifting(centres, *now, count)
            if drifting:
                # Moves leave the right distribution where it is. This one was not there yet.
                start, centres, memory = current, now[0], self._memory(current, current)
            elif memory.max() < goal:
                break
            if not self._escalated and (drifting or work > _ESCALATE_AFTER * effort):
                self.escalate()
                moves, fitted = self._moves(count), {}
            name = self._choose(moves, int(memory.argmax()), work / effort, rng)
            move = moves[name]
            if work >= fitted.get(name, -np.inf) + _REFIT_AFTER * move.cost**0.5:
                try:
                    move.fit(cloud, target, rng)
                except np.linalg.LinAlgError:  # the "difference" move needs no covariance
                    del moves[name]
                    continue
                fitted[name] = work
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
        shape = (*start.shape[:2], self.populations, -1)
        each = np.vecdot(start.reshape(shape), current.reshape(shape)) * (
            self.populations / start.shape[2]
        )
        # One stuck population must not hide behind the others.
        return np.maximum(each.sum(2) / self.populations, each.max(2) - 0.2).max(0)

    def _choose(
        self, moves: dict[str, Move], slowest: int, work: float, rng: np.random.Generator
    ) -> str:
        for name in moves:
            if name not in self._speeds:
                return name
        speeds = np.array([self._speeds[name][slowest] for name in moves]) + 1e-9
        # A move can look fast yet leave some particles stuck, so a long wait evens the shares.
        shares = (speeds / speeds.max()) ** 3 + 0.03 + (work / 100) ** 2
        chances = (shares / [move.cost for move in moves.values()]).cumsum()
        return list(moves)[chances.searchsorted(rng.random() * chances[-1])]

    def _standardised(
        self, cloud: Cloud, target: Target, tails: bool
    ) -> tuple[Array, Array, Array]:
        """Scale the coordinates and the log density within each population, and say by what.

        The result runs over form, coordinate and particle. With `tails`, squares are a second form.
        """
        density = cloud.base + target.power * cloud.extra
        values = np.vstack([cloud.points, density]).reshape(
            len(cloud.points) + 1, self.populations, -1
        )
        values.clip(-1e100, 1e100, out=values)  # so that their squares are finite
        size = values.shape[2]
        mean = values.sum(2, keepdims=True) / size
        values -= mean
        spread = np.sqrt(np.vecdot(values, values)[..., None] / size)
        spread += 1e-9 * np.abs(mean) + 1e-100
        values *= 1 / spread
        forms = values[None]
        if tails:
            squares = values * values
            squares -= squares.mean(2, keepdims=True)
            squares /= squares.std(2, keepdims=True).clip(1)
            forms = np.stack([values, squares])
        return forms.reshape(len(forms), len(values), -1), mean, spread
