"""The posterior under a `Delay`. Every silent decision ages, so it is refitted from the history."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.silence import Delay
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError, listing
from bayesbandits.inference.base import Install, ModelEngine, warn_of_doubt
from bayesbandits.inference.draws import Export, ThetaDraws
from bayesbandits.inference.evidence import merge
from bayesbandits.inference.particles.engine import SMCEngine
from bayesbandits.inference.settings import SMC
from bayesbandits.model import censoring
from bayesbandits.model.program import Program

# Refit once the rounds and outcomes, or the seconds, have grown by this share. Each refit reads the
# history, so the cost of a round stays level.
_GROWTH = 0.02
# Ages within this ratio of each other count as their mean.
_BIN = 1.25
_MOST_SHIFT = 4  # of a log wait from its guess, in sds of its prior


class DelayedEngine(ModelEngine):
    """Particles over the model's parameters and the waits. Only `export` shows the waits."""

    name = "smc"
    why = "silence is censored"
    assurance = SMCEngine.assurance
    learned: ClassVar[tuple[str, ...]] = ("_particles", "_rounds", "_missed", "_began", "_time")

    def __init__(self, model: Any, rng: np.random.Generator, inference: Any, delay: Delay) -> None:
        if not isinstance(model, Program):
            raise ModelError(f"a Delay needs a PyMC model, and this bandit has {model.kind}")
        if inference not in ("auto", "smc") and not isinstance(inference, SMC):
            raise ModelError(f"a Delay needs the smc engine, and not inference={inference!r}")
        super().__init__(model, rng)
        guess = delay.rounds or delay.seconds or 1
        self._censored = model.derive(censoring.censored, guess, delay.time)
        self._delay, self.outcome = delay, censoring.censored_outcome(model.graph)
        self._own = len(model.graph.parameters)
        known_at_once = {*model.schema.reward_reads, *model.arms.columns}
        reads = self._censored.schema.outcome_reads[self.outcome]
        if late := [name for name in reads if name not in known_at_once and name[:2] != "::"]:
            raise ModelError(
                f"the chance or the wait of {self.outcome!r} reads {listing(late)}, which the "
                "reward does not, so a silent decision might lack it. Let the reward read it too."
            )
        settings = inference if isinstance(inference, SMC) else SMC()
        self._particles = SMCEngine(self._censored, rng, settings)
        self._rounds, self._missed, self._began, self._time = 0, 0.0, np.inf, 0.0

    # Learning. `prepare` and `fit` only count the rows, which `refitted` reads from the history.

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        return lambda: setattr(self, "_missed", self._missed + 1)

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._missed += sum(batch.weights.sum() for batch in batches)
        return new

    def is_due(self, rounds: int, now: float) -> bool:
        if self._missed + rounds - self._rounds > _GROWTH * self._rounds:
            return True
        seconds = self._time - self._began
        return bool(self._delay.seconds) and now - self._time > _GROWTH * seconds >= 0

    def refitted(self, chunks: Iterable[tuple[Rows, Array]], rounds: int, now: float) -> Self:
        """Return an engine for all the weighted rows, as old as they now are."""
        new, batches = copy(self), []
        new._rounds, new._missed, new._time = rounds, 0.0, now
        chunks = list(chunks)
        past = np.concatenate([[], *(rows.rounds[np.isnan(rows.time)] for rows, _ in chunks)])
        for rows, weights in chunks:
            new._began = np.fmin.reduce(rows.time, initial=new._began)
            batches += self._batches(rows, weights, *self._ages(rows, past, rounds, now))
        new._particles = self._particles.replaced(merge(self._censored, batches))
        warn_of_doubt(new._particles)
        return new

    def _ages(self, rows: Rows, past: Array, rounds: int, now: float) -> tuple[Array, Array]:
        """Return each row's age and its outcome's wait. The rounds in `past` took no time."""
        if self._delay.seconds:
            return now - rows.time, (np.nan if rows.happened is None else rows.happened) - rows.time
        ends: list[Any] = [rows.rounds, rounds, rows.arrival.get(self.outcome, 0)]
        start, *others = (end - past.searchsorted(end, "right") for end in ends)
        # A wait of k whole rounds ends, on average, halfway through the next.
        ages, waits = ((end - start).clip(0) + 0.5 for end in others)
        return ages, waits

    def _batches(self, rows: Rows, weights: Array, ages: Array, waits: Array) -> list[Batch]:
        name, schema = self.outcome, self._censored.schema
        outcomes, decided = rows.columns[name], np.isfinite(rows.time)
        waits = np.where(decided, waits, np.nan)
        if self._delay.time and self._delay.time in self._program.schema.outcomes:
            stated = rows.columns[self._delay.time]
            waits = np.where(np.isnan(stated), waits, stated)
        timed = (outcomes == 1) & np.isfinite(waits)
        states = np.where(decided & (outcomes != 0), censoring.BY_AGE, censoring.FINAL)
        states[timed] = censoring.AT_AGE
        ages = np.where(timed, waits, np.where(states == censoring.FINAL, 1.0, ages))
        arms = rows.positions(self._program.arms.positions)
        columns = rows.columns | {
            name: np.where(decided, np.nan_to_num(outcomes), outcomes),
            censoring.ARM: np.where(arms == NO_ARM, len(self._program.arms), arms),
            censoring.AGE: _binned(ages.clip(1e-6), 3 * (arms + 1) + states),
            censoring.STATE: states,
        }
        rows = replace(rows, columns=columns)
        for read in schema.outcome_reads[name]:
            if (lacking := rows.decided & (weights > 0) & ~rows.has(read)).any():
                raise ValueError(
                    f"the model needs {read!r}, which the history lacks for round "
                    f"{rows.rounds[lacking.argmax()]}. Under a Delay, a silent decision counts too."
                )
        return rows.batches(schema, weights)

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._particles.reseed(rng)

    # Drawing

    @property
    def doubt(self) -> str:  # type: ignore[override]
        return self._particles.doubt or self._doubt_of_the_guess()

    def draw(self) -> Theta:
        return self._particles.draw()[: self._own]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        return self._particles.draw_rewards(columns, n, scale)

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        draws = self._particles.draws(size, rng)
        return ThetaDraws(self._program, draws.theta[: self._own], draws.weights)

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        warn_of_doubt(self)
        return _WithWaits(self._program, self._particles.chains(length, rng))

    def _doubt_of_the_guess(self) -> str:
        """Far from its prior, a wait is traded against the rate, which is then wrong too."""
        guess = self._delay.rounds or self._delay.seconds
        if self._delay.time or not guess:
            return ""
        draws = self._particles.draws(1000, self._rng)  # it has particles, so uses no randomness
        shifts = draws.weights @ np.log(draws.theta[-1] / guess)
        shift = shifts[abs(shifts).argmax()]
        if abs(shift) <= _MOST_SHIFT:
            return ""
        return (
            f"an arm's mean wait seems to be about {guess * np.exp(shift):.2g}, so far from "
            f"the Delay's guess of {guess:g} that the rates may be wrong. Give a closer guess."
        )


class _WithWaits(ThetaDraws):
    """Draws of the model's own parameters, whose export also shows the waits."""

    def __init__(self, program: Program, whole: ThetaDraws) -> None:
        super().__init__(program, whole.theta[: len(program.graph.parameters)])
        self._whole = whole

    def export(self, columns: Columns | None, n: int) -> Export:
        return self._whole.export(columns, n)


def _binned(ages: Array, groups: Array) -> Array:
    """Replace each age by the mean of those near it in its group, so that the rows can merge."""
    bins = (np.log(ages) / np.log(_BIN)).astype(int)
    bins -= bins.min()
    bins += groups * (bins.max() + 1)
    return (np.bincount(bins, ages) / np.bincount(bins).clip(1))[bins]
