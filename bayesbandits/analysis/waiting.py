"""Under an expiry a success counts at once, and silence later. This finds the harm that does."""

from time import time

import numpy as np

from bayesbandits.data.history import History
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array
from bayesbandits.errors import listing, warn
from bayesbandits.loop.expiry import Silence
from bayesbandits.loop.loop import Loop

# A bias of this many standard errors takes a 90% interval's coverage down to 86%.
_NOTABLE_BIAS, _FEWEST_SILENT = 0.5, 10
_MOST_LATE = 0.05


def _waiting(rows: Rows, silence: Silence) -> Array:
    return rows.decided & ~np.all([rows.has(name) for name in silence.outcomes], 0)


def _young(rows: Rows, silence: Silence, now: int) -> Array:
    passed = silence.expiry._has_passed(time() - rows.time, now - rows.rounds)
    return rows.decided & np.logical_not(passed)


def _expired(rows: Rows, silence: Silence) -> Array:
    none = np.zeros(len(rows), bool)
    return np.any([rows.assumed.get(name, none) for name in silence.outcomes], 0)


def _distances(rows: Rows, silence: Silence) -> Array:
    """Return how far each row's outcomes are from the expiry's, or NaN while it waits."""
    gaps = (rows.columns[name] - value for name, value in silence.outcomes.items())
    return np.sum([gap.sum(tuple(range(1, gap.ndim))) for gap in gaps], 0)


def unsettled(rows: Rows, silence: Silence | None, now: int) -> Array:
    """Mark the decisions that are too young to have resolved either way, unless all have."""
    if silence is None or not (waiting := _waiting(rows, silence)).any():
        return np.zeros(len(rows), bool)
    return np.logical_or.accumulate(waiting | _young(rows, silence, now)) & rows.decided


def refuse_partial_expiry(rows: Rows, schema: Schema) -> None:
    """A sample mean skips the rows that lack an outcome, which would be all the silent ones."""
    for name in schema.outcomes:
        if any((flags & ~rows.has(name)).any() for flags in map(np.bool_, rows.assumed.values())):
            raise ValueError(
                f"the Expiry gives no {name!r}, so a verdict from sample means would leave out "
                "every decision that expired. Give it one, or use Stop(p_best=)."
            )


def refuse_short_expiry(loop: Loop, rows: Rows, used: Array) -> None:
    """If many outcomes have outlived the expiry, more are on their way, and slow arms look poor."""
    if (silence := loop.silence) is None:
        return
    reported = used & rows.decided & (np.abs(_distances(rows, silence)) > 0)
    # The updater counts only what it has seen itself. The history tells the rest.
    seconds = 0 if rows.happened is None else rows.happened - rows.time
    rounds = np.max([rows.arrival.get(n, 0) - rows.rounds for n in silence.outcomes], 0)
    outlived = reported & silence.expiry._has_passed(seconds, rounds)
    late = max(loop.updater.progress.replaced, outlived.sum())
    if late > max(_MOST_LATE * reported.sum(), np.sqrt(reported.sum())):
        raise ValueError(
            f"{late:,} of the {reported.sum():,} reported outcomes came after their Expiry, so an "
            "arm may lead only because its outcomes come sooner. A verdict needs a longer Expiry. "
            "If no more are to come, teach history() to a new bandit, and ask that one."
        )


def describe_bias(loop: Loop, history: History) -> str | None:
    """Say so if the decisions that are bound to expire would move an arm's mean notably."""
    if (silence := loop.silence) is None:
        return None
    now = len(history)
    rows = history.rows(loop.rules.oldest(now, history), names=silence.outcomes)
    waiting, decided = _waiting(rows, silence), rows.decided
    reported = decided & ~waiting & ~_expired(rows, silence)
    if not waiting.any() or not reported.any():
        return None
    distances, recent = _distances(rows, silence), unsettled(rows, silence, now)
    if (old := decided & ~recent).any():
        silent_share = float(_expired(rows, silence)[old].mean())
    else:  # where failures are reported too, waiting says nothing of the outcome
        silent_share = float(distances[reported].all())
    # Decisions after the last report have added no success, so they add no bias.
    recent[np.flatnonzero(reported)[-1] + 1 :] = False
    weights = rows.count * loop.rules.weights(rows.rounds, now, history) * (rows.arm >= 0)

    def by_arm(values: Array) -> Array:
        return np.bincount(rows.arm.clip(0), weights * np.nan_to_num(values), len(rows.labels))

    silent = np.minimum(by_arm(recent & waiting), silent_share * by_arm(recent))
    seen, total, squares = by_arm(~np.isnan(distances)), by_arm(distances), by_arm(distances**2)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total / (size := seen + silent)
        error = np.sqrt((squares / size - mean**2) / size)
        biased = np.abs(total / seen - mean) > _NOTABLE_BIAS * error
    if not (biased := biased & (silent >= _FEWEST_SILENT)).any():
        return None
    labels = [rows.labels[code] for code in np.flatnonzero(biased).tolist()]
    return (
        f"the means of {listing(labels)} are biased: {waiting.sum():,} decisions are waiting to "
        "expire, while the outcomes reported beside them already count. verdict() leaves out both."
    )


def warn_of_bias(loop: Loop, history: History) -> None:
    if message := describe_bias(loop, history):
        warn(message, UserWarning)
