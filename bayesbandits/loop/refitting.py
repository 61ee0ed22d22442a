"""Fits a new agent or engine to a frozen copy of the history, and says when that is due.

An *agent* is a policy with the inference engines and arm statistics that it needs.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.rules import Rules
from bayesbandits.data.forgetting import Discount, Window
from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Row
from bayesbandits.inference.base import BaseEngine
from bayesbandits.loop.unsettled import Unsettled

# An engine that cannot remove a row refits once it lacks this share of the outcomes that came after
# their expiry.
_MOST_DEFERRED = 0.05
_LEAST_BETWEEN_RECOUNTS = 64
# The search for rows that cannot be learned stops narrowing after this many failed fits.
_MOST_FAILURES = 200


@dataclass
class Progress:
    """How far the agent has followed the history."""

    clock: int = 0  # the round that its weights are aged to
    built: int = 0  # the round of its last full refit
    built_at: float = 0.0  # and the time
    awaited_from: int = 0  # earlier decisions no longer count as pending
    replaced: int = 0  # late outcomes that took an expiry's place
    deferred: int = 0  # those of them that wait for a refit
    outdated: int = 0  # changes that need a refit at once
    empty: bool = False  # it was fitted to no outcome, and has had none since

    def needs_refit(
        self, agent: Agent, forgetting: Discount | Window | None, history: History
    ) -> bool:
        if agent.broken or self.outdated or self.deferred > _MOST_DEFERRED * self.replaced:
            return True
        if forgetting is None:
            return False
        if forgetting._by_clock:
            return history.now() - self.built_at >= forgetting._lag
        if agent.ages and not agent.reversible and agent.statistics is None:
            return False  # it has no pending counts to refresh, and never removes a row
        if agent.ages or self.empty:
            # Only to drop the pending decisions that are too old to matter.
            return len(history) - self.built >= max(forgetting._memory, _LEAST_BETWEEN_RECOUNTS)
        return len(history) - self.built >= forgetting._lag


class Frozen:
    """A copy of the rows that are not forgotten. It can be read once, with no lock held."""

    def __init__(
        self,
        history: History,
        rules: Rules,
        unsettled: Unsettled | None,
        corrected: tuple[int, Row] = (-1, {}),
    ) -> None:
        self._history, self._rules, self._corrected = history, rules, corrected
        self.rounds, self.unsettled = len(history), unsettled
        self.settled = unsettled.settled if unsettled else None
        self.awaited_from = oldest = rules.oldest(self.rounds, history)
        if rules.forgetting and rules.ages_by_round:
            self.awaited_from = max(0, self.rounds - rules.forgetting._memory)
        self.time, self._chunks = history.now(), history.frozen(oldest)

    def weighted(self, left_out: Iterable[int] = ()) -> Iterator[tuple[Rows, Array]]:
        for rows in self._chunks:
            row = self._corrected[0] - rows.start
            if 0 <= row < len(rows):
                for name, value in self._corrected[1].items():
                    rows.columns[name][row] = value
            weights = self._rules.weights(rows.rounds, self.rounds, self._history, self.time)
            yield rows.settled(self.settled, self._history.outcomes), weights * kept(rows, left_out)


def kept(rows: Rows, left_out: Iterable[int]) -> Array:
    """Return a weight for each row: 0 if the row is in `left_out`, and otherwise 1."""
    listed = list(left_out)
    return 1.0 - np.isin(rows.rounds - 1, listed) if listed else np.ones(len(rows))


@dataclass
class Rebuilt:
    """A new agent, and how things stood when its rows were copied from the history."""

    agent: Agent
    rows: Frozen
    before: Progress
    queued: int
    empty: bool = True
    set_aside: dict[int, str] = field(default_factory=dict)

    def progress(self, old: Progress) -> Progress:
        """Return the new agent's `Progress`, keeping any refit that fell due during its fit."""
        return Progress(
            clock=self.rows.rounds,
            built=self.rows.rounds,
            built_at=self.rows.time,
            awaited_from=self.rows.awaited_from,
            replaced=old.replaced,
            deferred=old.deferred - self.before.deferred,
            outdated=old.outdated - self.before.outdated,
            empty=self.empty,
        )


def fit_agent(
    new_agent: Callable[[], Agent],
    frozen: Frozen,
    before: Progress,
    queued: int,
    excused: set[int] | None,
) -> Rebuilt:
    """Fit a new agent to the frozen rows, and set aside any row that cannot be learned.

    If `excused` is a set, only its rows may be set aside, and a failure elsewhere is raised.
    """
    agent = new_agent()
    built = Rebuilt(agent, frozen, before, queued)
    schema, agent.settled = agent.model.schema, frozen.settled
    for rows, weights in frozen.weighted():
        built.set_aside |= agent.model.rows_beyond(rows, frozen.unsettled is not None)
        weights = weights * kept(rows, built.set_aside)
        built.set_aside |= _learn_what_is_possible(agent, rows, weights, excused)
        built.empty &= not rows.resolved(schema).any()
        agent.wait_for(rows, ~rows.complete(schema) & (rows.rounds > frozen.awaited_from))
    if frozen.unsettled and "posterior" in agent.engines:
        agent.play_from(frozen.unsettled.engine(agent, agent.posterior))
    return built


def fit_engine(agent: Agent, frozen: Frozen, left_out: Iterable[int]) -> BaseEngine:
    """Return an engine with every row at its present weight."""
    engine = agent.new_engine()
    for rows, weights in frozen.weighted(left_out):
        batches = rows.batches(agent.model.schema, weights)
        if batches:
            engine = engine.fit(batches)
    return (frozen.unsettled and frozen.unsettled.engine(agent, engine)) or engine


def _learn_what_is_possible(
    agent: Agent, rows: Rows, weights: Array, excused: set[int] | None
) -> dict[int, str]:
    """Learn the rows, and bisect to find any that fail. Return their errors by row."""
    set_aside: dict[int, str] = {}
    spans, failures, order = [(0, len(rows))], 0, np.arange(len(rows))
    while spans:
        start, stop = spans.pop()
        try:
            agent.learn(rows, weights * ((order >= start) & (order < stop)))
        except Warning:
            raise
        except Exception as error:
            failures += 1
            failed = range(rows.start + start, rows.start + stop)
            if excused is not None and not any(row in failed for row in excused):
                raise
            if len(failed) > 1 and failures < _MOST_FAILURES:
                spans += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
            else:
                set_aside |= dict.fromkeys(failed, str(error))
    return set_aside
