"""Checks a table of past rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms, is_label
from bayesbandits.data.fields import Field
from bayesbandits.data.history_table import (
    is_history,
    own_column,
    own_columns,
    refuse_successes_alone,
    restored,
    unsettled,
)
from bayesbandits.data.lags import continued, require_periods
from bayesbandits.data.model import Model
from bayesbandits.data.rows import NO_ARM, Rows, present
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import as_list, read_table, row_name, take
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing, require_storable, warn


def read_past(
    table: Any, count: Any, model: Model, censored: bool = False, latest: Any = None
) -> Rows:
    """If silence is `censored`, a history's pending rows may be its failures.

    With lags, the rows follow the `latest` of a history, and a period may have no outcome.
    """
    schema, arms = model.schema, model.arms
    given, rows = read_table(table, "the table")
    given = schema.read_columns(given, rows, own_columns(given, schema))
    outcomes = [name for name in schema.outcomes if name in given]
    if not outcomes:
        raise ValueError(
            f"the table has no column for the outcome {listing(schema.outcomes)}; "
            f"its columns are {listing(given)}"
        )
    arm = "arm" if "arm" in given and "arm" not in schema.fields else None
    if is_history(given, schema):
        given, rows = _without_pending(
            restored(given, rows, model), rows, outcomes, schema, censored
        )
        arm = own_column("arm", given, schema)
        count = own_column("count", given, schema) if count is None else count
    elif count is None:
        _warn_of_count(given, schema)
    if arm and (lone := arms.lone_region):
        given, arm = {lone: given[arm]} | given, None
    counts = _counts(given, count, rows, schema)
    columns = {
        name: field.many_with_gaps(given[name], rows)
        for name, field in schema.fields.items()
        if name in given and name not in schema.earlier
    }
    if arm:
        labels = _fill_from_labels(as_list(given[arm]), columns, rows, arms)
        _refuse_other_index(labels, columns, rows, model, given)
    else:
        labels = arms.matching(columns, len(rows))
    seen = {name: present(columns[name]) for name in outcomes}
    if (empty := ~np.any(list(seen.values()), axis=0)).any() and not schema.earlier:
        raise ValueError(
            f"{listing(outcomes)} in {row_name(rows, empty.argmax())} is missing (NaN)"
        )
    for outcome in outcomes:
        for name in schema.outcome_reads[outcome] if seen[outcome].any() else ():
            if name in schema.earlier:
                continue
            if name not in columns:
                instead = ", or a column 'arm' of labels" if name in arms.fixed else ""
                raise ValueError(
                    f"the table needs a column {name!r}{instead}; its columns are {listing(given)}"
                )
            if (gaps := seen[outcome] & ~present(columns[name])).any():
                raise ValueError(f"{name!r} in {row_name(rows, gaps.argmax())} is missing (NaN)")
    past = Rows.past(labels, columns, counts)
    require_periods(past, schema.lagged, rows)
    refuse_impossible(continued(past, latest), model, rows)
    return past


def refuse_impossible(past: Rows, model: Model, names: Sequence[Any]) -> None:
    for batch in past.batches(model.schema):
        kept = np.flatnonzero(past.has(batch.outcome) & (past.count > 0))

        def name(position: int, kept: Array = kept) -> str:
            return row_name(names, kept[position])

        model.check_indices(batch.columns, len(batch), name)
        if (bad := model.impossible_rows(batch)).size:
            raise model.impossible(batch.outcome, batch.row(bad[0]), f" in {name(bad[0])}")


def _without_pending(
    given: dict[Any, Any], rows: Sequence[Any], outcomes: list[str], schema: Schema, censored: bool
) -> tuple[dict[Any, Any], Sequence[Any]]:
    """Leave out a history's decisions that still wait, unless the user has filled them in."""
    statuses = np.array(as_list(given[own_column("status", given, schema)]), str)
    # With lags, a pending decision is a period whose inputs carry over.
    taught = ~np.isin(statuses, ["cancelled"] if schema.earlier else ["pending", "cancelled"])
    if taught.all() and not own_column("settled", given, schema):
        return given, rows
    values = [schema.outcomes[name].many_with_gaps(given[name], rows) for name in outcomes]
    taught |= np.any(list(map(present, values)), 0)
    statuses = np.where(taught & (statuses == "pending"), "observed", statuses)
    refuse_successes_alone(statuses, values)
    if (early := taught & unsettled(statuses, given, schema, censored)).any():
        if censored and "expired" not in statuses:
            raise ValueError(
                f"the history has {(statuses == 'pending').sum():,} pending decisions, and learn() "
                "cannot keep their ages. Give them their outcomes or, to go on with the "
                "experiment, use save() and load(), or set_model()."
            )
        warn(
            f"{early.sum():,} outcomes are left out, with the pending decisions beside them, as "
            "only the successes of those rounds are known. To keep them, use save() and load().",
            UserWarning,
        )
        taught &= ~early
    kept = np.flatnonzero(taught & (statuses != "cancelled"))
    return {name: take(column, kept) for name, column in given.items()}, pd.Index(rows)[kept]


def _warn_of_count(given: dict[Any, Any], schema: Schema) -> None:
    name = own_column("count", given, schema)
    if name and set(map(str, as_list(given[name]))) - {"1", "1.0"}:
        warn(
            f"the column {name!r} is ignored. If it says how many times each row occurred, pass "
            f"count={name!r}. If not, drop it.",
            UserWarning,
        )


def _counts(given: dict[Any, Any], count: Any, rows: Sequence[Any], schema: Schema) -> Array:
    if count is None:
        return np.ones(len(rows))
    if not isinstance(count, str) or count not in given:
        raise ValueError(f"count must name a column of the table ({listing(given)}), not {count!r}")
    if count in schema.inputs or count in schema.outcomes:
        raise ValueError(
            f"count={count!r} is a variable of the model, which already reads it. count is for a "
            "column that says how many times each row occurred."
        )
    counts = Field(count, whole=True).many(given[count], rows)
    if (counts < 0).any():
        raise ValueError(f"{count!r} in {row_name(rows, int(counts.argmin()))} is negative")
    return counts


def _fill_from_labels(
    labels: list[Any], columns: dict[str, Array], rows: Sequence[Any], arms: Arms
) -> list[Label | None]:
    """Supply the arm inputs that have no column. One that has a column is taken as given."""
    try:
        known = arms.positions.keys() >= set(labels)
    except TypeError:  # a cell that cannot be a label
        known = False
    labels = labels if known else arms.own_labels(labels)
    for label in () if known else labels:
        require_storable("a label in the table", label)
    if lacking := [name for name in arms.fixed if name not in columns]:
        if known:
            positions = [arms.positions[label] for label in labels]
        else:
            positions = [arms.position(a, row_name(rows, i)) for i, a in enumerate(labels)]
        columns |= {name: arms.columns[name][positions].astype(float) for name in lacking}
    elif not known and not all(map(is_label, labels)):
        pairs = zip(labels, arms.matching(columns, len(rows)), strict=True)
        return [label if is_label(label) else match for label, match in pairs]
    return labels


def _refuse_other_index(
    labels: list[Label | None],
    columns: dict[str, Array],
    rows: Sequence[Any],
    model: Model,
    given: Any,
) -> None:
    """A dose may differ from its arm's. An index that differs would teach another arm."""
    for name, own in model.arms.columns.items():
        if name in given and own.ndim == 1 and model.schema.inputs[name].length is not None:
            positions = np.array([model.arms.positions.get(a, NO_ARM) for a in labels], int)
            differs = (positions != NO_ARM) & (np.abs(columns[name] - own[positions]) > 0)
            if differs.any():
                row = int(differs.argmax())
                raise ValueError(
                    f"{name!r} in {row_name(rows, row)} is {columns[name][row]:g}, but arm "
                    f"{labels[row]!r} has {own[positions[row]]}. Drop the column that is wrong; "
                    f"if the table comes from a model with other arms, that is {name!r}."
                )
            if len(model.arms.columns) == 1 and (positions == NO_ARM).any():
                _warn_of_other_label(labels, name, columns[name], rows, model.arms)


def _warn_of_other_label(
    labels: list[Label | None], name: str, index: Array, rows: Sequence[Any], arms: Arms
) -> None:
    """An arm that this model lacks may have had the index that one of its own has."""
    strange = [i for i, a in enumerate(labels) if a is not None and a not in arms.positions]
    for row, match in zip(
        strange, arms.matching({name: index[strange]}, len(strange)), strict=True
    ):
        if match is not None:
            return warn(
                f"{labels[row]!r} in {row_name(rows, row)} is not an arm, but by its {name!r} the "
                f"row teaches arm {match!r}. If they are different arms, leave such rows out.",
                UserWarning,
            )
