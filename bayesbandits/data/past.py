"""Reads and checks the table of past rows that is given to `learn`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.cells import is_blank, readings
from bayesbandits.data.fields import Field
from bayesbandits.data.lags import continued, require_periods
from bayesbandits.data.model import Model
from bayesbandits.data.reader import Table
from bayesbandits.data.rows import NO_ARM, Rows, present
from bayesbandits.data.tables import as_pandas, marked, row_name
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import listing, warn

COUNT_NAMES = ("count", "counts", "frequency", "freq")


def read_past(
    given: Any,
    count: Any,
    model: Model,
    censored: bool = False,
    latest: Any = None,
    timed: bool = False,
) -> Rows:
    """Check a table against the model, and return its rows.

    `censored` says that the bandit has an `Expiry` or a `Delay`. The pending rows of an exported
    history may then be failures that nobody will report.

    With lags, `latest` is `History.latest` of the rows before, and a period may have no outcome.

    `timed` says that the bandit forgets by the clock, so the rows of a history keep their times.
    """
    schema, arms, table = model.schema, model.arms, Table(given, model, "the table")
    outcomes = [name for name in schema.outcomes if name in table.columns]
    if not outcomes:
        raise ValueError(
            f"the table has no column for the outcome {listing(schema.outcomes)}; "
            f"its columns are {listing(table.columns)}"
        )
    time = table.own("time") if timed and table.is_history else None
    if time:
        table.columns[time] = _times(table, time)
    if table.is_history:
        table = _without_pending(table, censored, bool(schema.earlier))
        count = table.own("count") if count is None else count
    counts, arm = _counts(table, count), table.own("arm")
    if arm and arms.lone_region:
        table.columns.setdefault(arms.lone_region, table.columns.pop(arm))
        arm = None
    names = [name for name in schema.fields if name in table.columns and name not in schema.earlier]
    columns = {name: table.values(name) for name in names}
    # An arm input that has a column is taken as given, and a label supplies the others.
    lacking = [name for name in arms.fixed if arm and name not in columns]
    labels, positions = table.played(columns, known=bool(lacking))
    if arm:
        refuse_other_index(table, labels, positions, columns)
    columns |= {name: arms.columns[name][positions].astype(float) for name in lacking}
    seen = {name: present(columns[name]) for name in outcomes}
    empty = ~np.any(list(seen.values()), axis=0)
    if empty.any() and not schema.earlier:
        raise ValueError(
            f"{listing(outcomes)} in {table.where(empty)} is missing (NaN). Fill it in, or leave "
            "the row out."
        )
    for outcome in outcomes:
        for name in schema.outcome_reads[outcome] if seen[outcome].any() else ():
            if name in schema.earlier:
                continue
            if name not in columns:
                instead = ", or a column 'arm' of labels" if name in arms.fixed else ""
                table.require(name, instead)
            gaps = seen[outcome] & ~present(columns[name])
            if gaps.any():
                raise ValueError(
                    f"{name!r} in {table.where(gaps)} is missing (NaN). Fill it in, or leave the "
                    "row out."
                )
    past = Rows.past(labels, columns, counts)
    if time:
        past = replace(past, past_time=table.columns[time])
    require_periods(past, schema.lagged, table.rows)
    refuse_impossible(continued(past, latest), model, table.rows)
    return past


def refuse_impossible(past: Rows, model: Model, names: Sequence[Any]) -> None:
    for batch in past.batches(model.schema):
        kept = np.flatnonzero(past.has(batch.outcome) & (past.count > 0))

        def name(position: int, kept: Array = kept) -> str:
            return row_name(names, kept[position])

        model.check_indices(batch.columns, len(batch), name)
        bad = model.impossible_rows(batch)
        if bad.size:
            raise model.impossible(batch.outcome, batch.row(bad[0]), f" in {name(bad[0])}")


def _without_pending(table: Table, censored: bool, has_lags: bool) -> Table:
    """Leave out a history's pending decisions, unless the user has filled in their outcomes."""
    seen = table.seen()
    # With lags, a pending decision is a period whose inputs carry over.
    pending = table.has_status("pending") & ~seen & (not has_lags)
    taught = ~pending & ~table.has_status("cancelled")
    table.refuse_successes_alone(pending)
    early = taught & table.unsettled(seen, censored)
    if early.any():
        if censored and not table.has_status("expired").any():
            raise ValueError(
                f"the history has {pending.sum():,} pending decisions, and learn() cannot keep how "
                "long each has waited. Give them their outcomes or, to go on with the experiment, "
                "use save() and load(), or set_model()."
            )
        warn(
            f"{early.sum():,} outcomes are left out, with the pending decisions beside them, as "
            "only the successes of those rounds are known. To keep them, use save() and load().",
            UserWarning,
        )
    return table.take(taught & ~early)


def _times(table: Table, name: str) -> Array:
    """Return a history's times in Unix seconds.

    A row with no time takes that of the next decision, as it did in its own bandit, or else NaN.
    """
    given = pd.Series(as_pandas(table.columns[name]))
    cells = given if given.dtype.kind == "M" else given.astype(str)
    times = pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")
    bad = times.isna().to_numpy(copy=True)
    bad[bad] = ~marked(given[bad], lambda cell: cell is pd.NaT or is_blank(cell))
    if bad.any():
        raise ValueError(
            f"{name!r} in {table.where(bad)} is not a time such as 2026-01-31 09:30:00+00:00, so "
            "the row's age is unknown. Convert the column to datetimes, or drop it to count every "
            "row as new."
        )
    seconds = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    following = seconds.mask(table.has_status("past")).bfill()
    return np.where(seconds.isna(), following, seconds)


def _counts(table: Table, count: Any) -> Array:
    given, fields = table.columns, table.model.schema.fields
    if count is None:
        for name in given.keys() - fields.keys():
            like_count = str(name).lower().rstrip("_") in COUNT_NAMES
            if like_count and marked(given[name], lambda cell: readings(cell) != {1}).any():
                warn(
                    f"the column {name!r} is ignored. If it says how many times each row occurred, "
                    f"pass count={name!r}. If not, drop it.",
                    UserWarning,
                )
        return np.ones(len(table))
    if not isinstance(count, str) or count not in given:
        raise ValueError(f"count must name a column of the table ({listing(given)}), not {count!r}")
    if count in fields:
        raise ValueError(
            f"count={count!r} is a variable of the model, which already reads it. count is for a "
            "column that says how many times each row occurred."
        )
    counts = Field(count, whole=True).many(given[count], table.rows)
    if (counts < 0).any():
        raise ValueError(
            f"{count!r} in {table.where(counts < 0)} is negative; it must be 0 or more"
        )
    return counts


def refuse_other_index(table: Table, labels: Array, positions: Array, columns: Columns) -> None:
    """Refuse a row in which an input that indexes an array differs from that of the row's arm.

    Other inputs, such as a dose, may differ from the arm's. But a row with another index would
    update the parameters of an arm other than the one that its label names.
    """
    arms, inputs = table.model.arms, table.model.schema.inputs
    for name, own in arms.columns.items():
        if name not in columns or own.ndim > 1 or inputs[name].length is None:
            continue
        differs = (positions != NO_ARM) & (np.abs(columns[name] - own[positions]) > 0)
        if differs.any():
            row = int(differs.argmax())
            raise ValueError(
                f"{name!r} in {table.where(differs)} is {columns[name][row]:g}, but arm "
                f"{labels[row]!r} has {own[positions[row]]}. Drop the column that is wrong; "
                f"if the table comes from a model with other arms, that is {name!r}."
            )
        # The row of an arm that this model lacks may carry the index of an arm that it has.
        strange = (positions == NO_ARM) & pd.notna(labels) & np.isin(columns[name], own)
        if len(arms.columns) == 1 and strange.any():
            row = int(strange.argmax())
            taught = arms.labels[(own == columns[name][row]).argmax()]
            warn(
                f"{labels[row]!r} in {table.where(strange)} is not an arm, but by its {name!r} the "
                f"row teaches arm {taught!r}. If they are different arms, leave such rows out.",
                UserWarning,
            )
