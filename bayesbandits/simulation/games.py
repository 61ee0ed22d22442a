"""Episodes that play their rounds, or measure regret, differently from `Episode`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bayesbandits.analysis.stopping import Stop
from bayesbandits.bandit import Bandit
from bayesbandits.choice.choosing import ask
from bayesbandits.data.fields import as_given
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.simulation.environment import Rounds
from bayesbandits.simulation.episode import Episode


class Discounted(Episode):
    def __init__(self, *arguments: Any, discount: float) -> None:
        super().__init__(*arguments)
        self._discount = discount

    def _gaps(self, scores: Array, chosen: Array, start: int) -> Array:
        worth = float(self._discount) ** (start + np.arange(len(chosen)))
        return worth * super()._gaps(scores, chosen, start)


class Hindsight(Episode):
    """Measures regret against the single arm that has paid most so far."""

    _paid: Array | float = 0.0

    def _gaps(self, scores: Array, chosen: Array, start: int) -> Array:
        totals, before = self._paid + scores.cumsum(0), np.max(self._paid)
        self._paid = totals[-1]
        return np.diff(totals.max(1), prepend=before) - scores[np.arange(len(chosen)), chosen]


class Rotting(Episode):
    """An episode in which an arm's mean falls as it is pulled.

    The environment's outcomes are only noise, to which this class adds the arm's current mean.
    """

    def __init__(self, *arguments: Any, means: Array) -> None:
        super().__init__(*arguments)
        self._means, self._times_pulled = means, [0] * means.shape[1]
        self._earned: list[float] = []
        # As means never rise, the best that n pulls can earn is the n highest of them.
        self._best = np.sort(means[means >= means[-1].max()])[::-1]

    def _outcomes(self, rounds: Rounds) -> dict[str, Callable[[int, int], Any]]:
        ((name, noise),) = super()._outcomes(rounds).items()
        self._earned, field = [], self._agent.model.schema.outcomes[name]

        def read(t: int, position: int) -> float:
            arm = self._columns.item(position)
            self._earned.append(
                self._means.item(min(self._times_pulled[arm], len(self._means) - 1), arm)
            )
            self._times_pulled[arm] += 1
            return field.one(self._earned[-1] + noise(t, position))

        return {name: read}

    def _gaps(self, scores: Array, chosen: Array, start: int) -> Array:
        return self._best.take(start + np.arange(len(chosen)), mode="clip") - self._earned


class Live(Episode):
    """Plays through `Bandit`'s public methods, with a full history."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self._run.live is not None
        self._bandit = Bandit._around(self._run.live)

    def _given(self, row: Row) -> Row | None:
        return as_given(row, self._agent.model.schema.fields) or None

    def _send(self, decision: Any, outcome: Row, due: int) -> None:
        if not self._plan.successes_only or np.any(next(iter(outcome.values()))):
            self._late[due].append((decision, outcome))

    def _deliver(self, now: int) -> None:
        for decision, outcome in self._late.pop(now, ()):
            self._bandit.update(decision, self._given(outcome))

    def _turns(
        self, rounds: Rounds, start: int, arrivals: Array, select: Callable[[Any], list[Any]]
    ) -> Iterator[list[int]]:
        """Yield the arms played in each round, once the outcomes that are due have arrived."""
        readers = self._outcomes(rounds)
        for t, situation in enumerate(self._situations(rounds, len(arrivals))):
            decisions = select(self._given(situation.context))
            positions = [self._arms.positions[decision.arm] for decision in decisions]
            for decision, position in zip(decisions, positions, strict=True):
                outcome = {name: read(t, position) for name, read in readers.items()}
                self._send(decision, outcome, arrivals.item(t, self._columns[position]))
            self._deliver(start + t)
            self.pulls[self._columns[positions]] += 1
            yield positions


class Sets(Live):
    """Measures regret against the set that the oracle chooses from the true means."""

    def __init__(self, *arguments: Any, oracle: Any, value: Any) -> None:
        super().__init__(*arguments)
        self._oracle, self._value = oracle, value

    def _worth(self, means: Array, positions: list[int]) -> float:
        if self._value is None:
            return self._sign * means[positions].sum()
        worth = self._value({self._arms.labels[at]: means.item(at) for at in positions})
        if np.ndim(worth) or np.asarray(worth).dtype.kind not in "biuf" or not np.isfinite(worth):
            raise ValueError(f"value must return a finite number, not {worth!r}")
        return self._sign * float(worth)

    def run(self, rounds: Rounds, start: int, arrivals: Array) -> Array:
        def select(context: Any) -> list[Any]:
            return self._bandit.select_set(self._oracle, context)

        means, gaps = rounds.means[:, self._columns], []
        for t, positions in enumerate(self._turns(rounds, start, arrivals, select)):
            if t == 0 or (means[t] != means[t - 1]).any():
                best = self._worth(means[t], ask(self._oracle, self._arms, self._sign * means[t]))
            gaps.append(best - self._worth(means[t], positions))
        return self._added(np.array(gaps))


class Identification(Live):
    """Best-arm identification. A run ends when the verdict says to stop.

    The regret is the gap between the best arm and the arm that the verdict names.
    """

    def __init__(self, *arguments: Any, stop: Stop | None) -> None:
        super().__init__(*arguments)
        self._stop, self._stopped, self._gap = stop, False, np.nan
        self._checkpoints = set(self._plan.checkpoints.tolist())

    def run(self, rounds: Rounds, start: int, arrivals: Array) -> Array:
        gaps = np.full(len(arrivals), self._gap)
        if self._stopped:
            return gaps
        if rounds.contexts or np.ptp(rounds.means, axis=0).any():
            raise ValueError(
                "a best arm needs means that never change, and no contexts. Give best_arm() such "
                "an environment."
            )
        turns = self._turns(rounds, start, arrivals, lambda _: [self._bandit.select()])
        for t, _ in enumerate(turns):
            if start + t + 1 in self._checkpoints:
                verdict = self._bandit.verdict(self._stop)
                gaps[t:] = self._gap = self._shortfall(self._sign * rounds.means[t], verdict.arm)
                if verdict.stop:
                    self._stopped = True
                    break
        return gaps

    def _shortfall(self, scores: Array, arm: Label) -> float:
        return scores.max() - scores[self._columns[self._arms.position(arm, "the verdict")]]
