"""Hands a posterior to a more careful engine when a check fails, and back when it passes."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy, deepcopy
from typing import Any, Protocol, Self, cast, runtime_checkable

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.errors import ModelError, Unsuitable
from bayesbandits.inference.base import BaseEngine, Install, ModelEngine, warn_of_doubt
from bayesbandits.inference.draws import Draws, ThetaDraws
from bayesbandits.inference.evidence import Evidence
from bayesbandits.model.program import Program

type Build = Callable[[Program, np.random.Generator], BaseEngine]

_TOO_SLOW = "smc would have been slow to learn so many rows at once"


class KeepsRows(Protocol):
    """What every engine on a ladder offers, besides being a `ModelEngine`."""

    seen: float  # its count of rows
    evidence: Evidence | None  # None if the rows are too large to keep


@runtime_checkable
class Graded(Protocol):
    def quality(self) -> dict[str, Any]:
        """Return diagnostics of the fit, which the export keeps after another engine takes over."""


class Ladder(ModelEngine):
    """Runs one of several engines, and warns only if all of them fail their checks.

    `rungs` builds the engines, from the quickest to the most careful. To *climb* is to move to a
    more careful engine, and a *descent* is a return to a quicker one. Trying another engine means
    fitting every row afresh, so a new try waits until the rows have doubled since the last.
    """

    learned = ("_rng", "_rung", "_next_climb", "_next_descent", "_handover", "_attrs", "current")

    def __init__(self, program: Program, rng: np.random.Generator, rungs: Sequence[Build]) -> None:
        self._program, self._rungs, self._rung = program, rungs, 0
        self._next_climb = self._next_descent = 0.0
        self._handover, self._attrs, self._why = "", dict[str, float](), ""
        self._rng = jumped(rng)
        self.current = self._build(0, rng)
        self._switch_if_due()

    def _build(self, rung: int, rng: np.random.Generator) -> ModelEngine:
        return cast("ModelEngine", self._rungs[rung](self._program, rng))

    @property
    def _kept(self) -> KeepsRows:
        return cast("KeepsRows", self.current)

    def restore(self, state: dict[str, Any]) -> None:
        if state["_rung"] != self._rung:
            self.current = self._build(state["_rung"], self._rng)
        super().restore(state)

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        is_slow = self._rung + 1 < len(self._rungs) and self.current.would_be_slow(batches)
        try:
            if not (
                is_slow and new._climb(self._all_rows_with(batches), _TOO_SLOW, despite_doubt=False)
            ):
                new.current = self.current.fit(batches)
        except Unsuitable as reason:
            failure = f"{self.name} could not learn the rows, because {reason}"
            rows = self._all_rows_with(batches)
            if not (rows and new._climb(rows, failure, despite_doubt=True)):
                raise ModelError(f'{failure}. Try inference="smc".') from None
        new._switch_if_due()
        return new

    def _all_rows_with(self, batches: Sequence[Batch]) -> list[Batch]:
        """Return the stored rows merged with `batches`, or [] if they were too large to keep."""
        evidence = self._kept.evidence
        return evidence.extended(batches).batches() if evidence else []

    def _switch_if_due(self) -> None:
        """Try a quicker engine if a try is due, and a more careful one if a check has failed."""
        engine = self._kept
        if self.doubt and self._handover == _TOO_SLOW:  # a slow answer is better than a wrong one
            self._handover, self._next_descent = "smc failed its check", 0.0
        if engine.evidence and self._rung and engine.seen >= self._next_descent:
            self._next_descent = 2 * engine.seen + 1
            self._take_first_sound(range(self._rung), engine.evidence.batches(), False)
        if engine.evidence and self.doubt and engine.seen >= self._next_climb:
            failure = f"{self.name} failed its check"
            if not self._climb(engine.evidence.batches(), failure, despite_doubt=False):
                self._next_climb = 2 * engine.seen + 1
        warn_of_doubt(self)

    def _climb(self, rows: Sequence[Batch], failure: str, despite_doubt: bool) -> bool:
        failed = self.current
        if not self._take_first_sound(range(self._rung + 1, len(self._rungs)), rows, despite_doubt):
            return False
        self._handover, self._next_descent = failure, 2 * self._kept.seen + 1
        if isinstance(failed, Graded):
            self._attrs = self._attrs | failed.quality()
        return True

    def _take_first_sound(
        self, rungs: Iterable[int], rows: Sequence[Batch], despite_doubt: bool
    ) -> bool:
        """Switch to the first of `rungs` that fits the rows, and tell whether one did.

        The engine must also pass its check, unless `despite_doubt` is true.
        """
        for rung in rungs:
            rng = deepcopy(self._rng)
            self._rng = jumped(self._rng)
            try:
                engine = self._build(rung, rng)
                if rung < self._rung and rows and not self.doubt and engine.would_be_slow(rows):
                    continue
                engine = engine.fit(rows) if rows else engine
            except (Unsuitable, ValueError):
                continue
            if despite_doubt or not engine.doubt:
                self.current, self._rung = engine, rung
                return True
        return False

    # The remaining methods delegate to the current engine.

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.current.name

    @property
    def why(self) -> str:
        return self._handover if self._rung else self._why

    @why.setter
    def why(self, reason: str) -> None:
        self._why = reason

    @property
    def assurance(self) -> str:  # type: ignore[override]
        return self.current.assurance

    @property
    def doubt(self) -> str:  # type: ignore[override]
        return self.current.doubt

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng = jumped(rng)
        self.current.reseed(rng)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        return self.current.prepare(outcomes, row)

    def draw(self) -> Theta:
        return self.current.draw()

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        return self.current.draw_rewards(columns, n, scale)

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        return self.current.draw_at_arms(contexts, n, scale)

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        return self.current.draws(size, rng)

    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> Draws:
        return self.current.draws_for_rewards(columns, n, size, rng)

    def lasting_draws(self, size: int, rng: np.random.Generator) -> Draws | None:
        return self.current.lasting_draws(size, rng)

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        warn_of_doubt(self)
        chains = self.current.chains(length, rng)
        chains.attrs = self._attrs | chains.attrs
        return chains


def jumped(rng: np.random.Generator) -> np.random.Generator:
    """Return an independent random stream for the next engine, without advancing `rng`."""
    return np.random.Generator(cast("np.random.PCG64", rng.bit_generator).jumped())
