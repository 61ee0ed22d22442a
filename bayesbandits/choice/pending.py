"""Shows a policy the inputs of the decisions that wait for an outcome."""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np

from bayesbandits.choice.choosing import Choice
from bayesbandits.data.history import History
from bayesbandits.data.types import Row
from bayesbandits.policies.situation import Situation

# Only this many of the newest rounds are searched, so that a choice does not slow as they grow.
_NEWEST = 4096


def pending_rows(history: History, settled: int | None) -> list[Row]:
    """List the inputs of the recent decisions with no outcome, from the row `settled` on."""
    start = min(max(settled or 0, len(history) - _NEWEST), len(history))
    rows = history.rows(start, names=history.outcomes)
    waiting = rows.decided & ~np.any([rows.has(name) for name in history.outcomes], 0)
    return [history.known(start + row) for row in np.flatnonzero(waiting).tolist()]


def awaiting(situation: Situation, rows: Sequence[Row]) -> Situation:
    """Return the same situation, with a shallow copy of its agent that has these `pending_rows`."""
    if not rows:
        return situation
    agent = copy(situation._agent)
    agent.pending_rows = tuple(rows)
    return Situation(agent, situation._arms, situation.context, situation._codes)


def with_pending(
    choose: Callable[[Situation], Choice], rows: list[Row]
) -> Callable[[Situation], Choice]:
    """Wrap `choose` so that the policy sees `rows`, and its own earlier choices, as pending."""

    def choose_next(situation: Situation) -> Choice:
        chosen, position, chance = choose(awaiting(situation, rows))
        rows.append(chosen._inputs(position))
        return chosen, position, chance

    return choose_next
