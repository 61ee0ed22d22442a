"""Turns a log file into a table for `Bandit.learn` or `evaluate`."""

from collections.abc import Sequence

import pandas as pd

from bayesbandits.cli.logs.cells import (
    cell_error,
    read_known,
    read_texts,
)
from bayesbandits.cli.logs.columns import USUAL_NAMES, LogColumns, LogFile
from bayesbandits.cli.logs.totals import refuse_totals
from bayesbandits.data.model import Model
from bayesbandits.data.tables import free_name
from bayesbandits.errors import listing, warn

MOST_ARMS = 1000
_STATUSES = ("pending", "observed", "expired", "past", "cancelled")


def read_plain(file: LogFile) -> pd.DataFrame:
    """Read "arm" and "outcome", and whichever of "trials", "count" and "propensity" are there.

    The table's `attrs` map those to the file's own names. With no trials, "unread" lists the
    columns that look like them.
    """
    names = [name for role in USUAL_NAMES for name in file.candidates(role)]
    columns = LogColumns(file, [*names, "status", *["available"] * file.propensities])
    found = {role: columns.required(role) for role in ("arm", "outcome")}
    for role in ("trials", "count"):
        column = columns.role(role)
        if column is not None and all(column.name != other.name for other in found.values()):
            found[role] = column
    if found["arm"].name == found["outcome"].name:
        raise ValueError(f"the column {found['arm'].name!r} cannot be both the arm and the outcome")
    if not len(columns.rows):
        raise ValueError("it has no rows below its header")
    table = pd.DataFrame({"arm": read_texts(found["arm"])}, columns.rows, dtype=object)
    if (arms := table["arm"].nunique()) > MOST_ARMS:
        raise ValueError(
            f"the column {found['arm'].name!r} has {arms:,} different arms, and the limit is "
            f"{MOST_ARMS:,}"
        )
    table["outcome"] = columns.numbers(found["outcome"])
    seen = table["outcome"].notna().to_numpy()
    for role in ("trials", "count"):
        if role in found:
            table[role] = columns.counts(found[role], seen)
    if "trials" in found:
        for role in "trials", "outcome":
            columns.refuse_split_thousands(found[role])
        for bad, problem in [
            (table["outcome"] < 0, "is a count of successes, and cannot be negative"),
            (table["outcome"] > table["trials"], f"is more than its {found['trials'].name!r}"),
        ]:
            if bad.any():
                raise cell_error(found["outcome"], bad.argmax(), problem)
    if not file.no_totals:
        refuse_totals(table, found["arm"])
    _refuse_note(table, found["arm"])
    if file.propensities:
        found["propensity"] = columns.required("propensity")
        table["propensity"] = columns.numbers(found["propensity"])
        table = table.assign(**_available(columns, "available"))
    table = table.assign(**_status(columns, "status"))
    table.attrs = {role: column.name for role, column in found.items()}
    if "trials" not in found and (unread := columns.like_trials(table.attrs.values())):
        table.attrs["unread"] = unread
    return table


def _status(columns: LogColumns, name: str) -> dict[str, pd.Series]:
    """Keep the column that `Bandit.history` writes. Another of that name is the user's own."""
    column = columns.find([name])
    return {name: column} if column is not None and column.isin(_STATUSES).all() else {}


def _refuse_note(table: pd.DataFrame, written: pd.Series) -> None:
    arms, numbers = table["arm"], table.drop(columns="arm")
    last, alone = numbers.iloc[-1], (arms == arms.iloc[-1]).sum() == 1
    if alone and last.isna().all() and numbers.notna().any(axis=None):
        problem = "looks like a note. Delete the row or, if it is a new arm, move it up."
        raise cell_error(written, len(table) - 1, problem)


def _available(columns: LogColumns, name: str) -> dict[str, pd.Series]:
    return {} if (column := columns.find([name])) is None else {name: column}


def read_for_model(file: LogFile, model: Model, extra: Sequence[str] = ()) -> pd.DataFrame:
    """Read a model's inputs and outcomes, and "arm", "count", "propensity" and `extra` if there."""
    schema, arms = model.schema, model.arms
    names = {name: [name] for name in schema.fields}
    for alias, outcome in schema.aliases.items():
        names[outcome].append(alias)
    lone = next(iter(schema.outcomes)) if len(schema.outcomes) == 1 else None
    if "outcome" in file.named:
        if lone is None:
            raise ValueError(f"--outcome cannot stand for all of {listing(schema.outcomes)}")
        names[lone] = [file.named["outcome"]]
    ours = {
        role: [free_name(name, schema.fields) for name in file.candidates(role)]
        if role not in file.named
        else [file.named[role]]
        for role in ("arm", "count", *["propensity"] * file.propensities)
    }
    wanted = [name for group in (*names.values(), *ours.values(), extra) for name in group]
    wanted += schema.raw_outcomes
    wanted.append(status := free_name("status", schema.fields))
    offered = free_name("available", schema.fields)
    wanted += [offered] * file.propensities
    constants = [name for name in schema.constants if name not in wanted]
    wanted += constants
    columns = LogColumns(file, wanted, (name for name, f in schema.fields.items() if f.shape))
    found, table = {role: columns.find(ours[role], role) for role in ours}, {}
    for name in constants:
        column = columns.find([name])
        if column is not None and column.name not in schema.fields:  # a model may have n and N
            cells = column if schema.constants[name].ndim else columns.numbers(column)
            schema.check_constant(name, cells, columns.rows)
    for name, field in (item for c in schema.conversions for item in c.fields.items()):
        if name in schema.raw_outcomes and (raw := columns.field(field, [name], None)) is not None:
            table[name] = raw
    for name, field in schema.fields.items():
        if found["arm"] is not None and name in arms.columns and (field.length or field.shape):
            continue  # the label says it, and the file may number its arms differently
        values = columns.field(field, names[name], "outcome" if name == lone else None)
        if values is not None:
            table[name] = values
        elif name in schema.outcomes and not any(
            c.outcome == name and table.keys() >= set(c.own) for c in schema.conversions
        ):
            raise columns.lacks(names[name], "outcome" if name == lone else None)
    if found["arm"] is not None:
        labels = read_known(found["arm"], arms.labels, file.decimal)
        positions = [arms.positions[label] for label in labels]
        table = {
            n: list(schema.inputs[n].as_given(c[positions])) for n, c in arms.columns.items()
        } | table
        table[free_name("arm", schema.fields)] = pd.Series(labels, columns.rows, dtype=object)
    elif lacking := [name for name in arms.columns if name not in table]:
        raise columns.lacks([lacking[0], *ours["arm"][:1]], "arm")
    for role in ("count", "propensity"):
        if (column := found.get(role)) is not None:
            table[free_name(role, schema.fields)] = columns.numbers(column)
        elif role == "propensity" and file.propensities:
            raise columns.lacks(ours[role], role)
    for name in extra:
        if (column := columns.find([name])) is None:
            raise columns.lacks([name])
        table[name] = columns.numbers(column)
    if not len(columns.rows):
        raise ValueError("it has no rows below its header")
    if schema.conversions:
        table = schema.read_columns(table, columns.rows)
    if unread := columns.like_trials(wanted):
        warn(f"the model does not read {listing(unread)}, which may be the trials", UserWarning)
    table |= _status(columns, status) | _available(columns, offered)
    return pd.DataFrame(table, columns.rows)
