"""Prepares rows for a model that itself describes the wait for a success.

The engine of such a model learns from the censored likelihood directly.
"""

from dataclasses import replace

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array
from bayesbandits.data.waits import Timing
from bayesbandits.inference.evidence import merge
from bayesbandits.model import censoring
from bayesbandits.model.program import Program

# Ages within this ratio of each other are replaced by their mean, so that rows can merge.
_BIN = 1.25


def censored_batches(
    program: Program, time: str, rows: Rows, weights: Array, timing: Timing
) -> list[Batch]:
    """Return the rows as batches for the censored model, `censoring.censored(program, time)`.

    Each row gains columns for its age, the age after which its success came, and its kind of
    censoring. Similar ages are averaged, so that rows can merge.
    """
    censored, (name,) = program.derive(censoring.censored, time), program.binary_outcomes
    outcomes, decided = rows.columns[name], np.isfinite(rows.time)
    after, by = timing.after, timing.by
    states = np.where(decided & (outcomes != 0), censoring.BY_AGE, censoring.FINAL)
    if time in program.schema.outcomes:
        stated = (outcomes == 1) & rows.has(time)
        after, by = (np.where(stated, rows.columns[time], ends) for ends in (after, by))
        states[stated] = censoring.BY_AGE
    states[(states == censoring.BY_AGE) & (outcomes == 1) & (after == by)] = censoring.AT_AGE
    ages = np.where(states == censoring.FINAL, 1.0, np.where(outcomes == 1, by, timing.ages))
    after = np.where((states == censoring.BY_AGE) & (outcomes == 1), after, 0)

    ages = ages.clip(1e-6)
    steps = (np.log(np.array([ages, after.clip(1e-6)])) / np.log(_BIN)).astype(int)
    bins = np.unique(np.array([*steps, states, rows.arm]), return_inverse=True, axis=1)[1].ravel()
    columns = rows.columns | {
        name: np.where(decided, np.nan_to_num(outcomes), outcomes),
        censoring.AGE: (np.bincount(bins, ages) / np.bincount(bins))[bins],
        censoring.AFTER: (np.bincount(bins, after) / np.bincount(bins))[bins],
        censoring.STATE: states,
    }
    return merge(censored, replace(rows, columns=columns).batches(censored.schema, weights))
