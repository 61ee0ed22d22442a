"""Turns a log file into a table for `Bandit.learn` or `evaluate`.

A role is what a column is used for, such as "arm" or "outcome". `USUAL_NAMES` lists the roles.
"""

import re
from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.cli.logs.columns import USUAL_NAMES, LogColumns, LogFile
from bayesbandits.cli.logs.counts import LIKE_KEY, settle_counts
from bayesbandits.cli.logs.file import heading
from bayesbandits.cli.logs.margins import keep_data, refuse_totals
from bayesbandits.data.cells import cell_error
from bayesbandits.data.fields import Field
from bayesbandits.data.labels import label_text
from bayesbandits.data.model import Model
from bayesbandits.data.reader import STATUSES, parse_field, parse_labels
from bayesbandits.data.tables import free_name, marked
from bayesbandits.errors import listing

_LIKE_ARM = re.compile(r"control|treatment|test|(.*?)(?:(?<![a-z])[a-z]|\d+)")  # or "Ad B"


def read_plain(file: LogFile) -> pd.DataFrame:
    """Read a log with no model file. `attrs` maps each role in USUAL_NAMES to its heading."""
    roles = [role for role in USUAL_NAMES if role != "propensity" or file.propensities]
    names = [name for role in USUAL_NAMES for name in file.candidates(role)]
    measured = [*file.candidates("outcome"), *file.candidates("propensity")]
    log, found = LogColumns(file, [*names, "status", "available"], measured), dict[str, str]()
    for role in sorted(roles, key=lambda role: role not in file.named):
        name = log.find(file.candidates(role), role)
        if name in found.values() and role in file.named:
            other = next(other for other in found if found[other] == name)
            raise ValueError(f"the column {name!r} cannot be both --{other} and --{role}")
        if name is not None and name not in found.values():
            found[role] = name
    if file.wide or not found.keys() - {"by"}:
        return _read_wide(log, found.get("by"))
    required = ["arm", "outcome"] if file.arm is None else ["outcome"]
    if file.propensities:
        required.append("propensity")
    for role in required:
        if role not in found:
            raise log.lacks(USUAL_NAMES[role], role)
    sums = [found[role] for role in ("trials", "count", "outcome") if role in found]
    if len(sums) > 1:
        log.find_decimal(sums[0])
    keep_data(log, list(found.values()), found.get("arm"), sums[:1] if "count" in found else sums)
    settle_counts(log, found, None)
    arms = log.labels(found["arm"]) if "arm" in found else file.arm
    counts = {role: log.counts(found[role]) for role in ("trials", "count") if role in found}
    outcomes = log.numbers(found["outcome"])
    table = pd.DataFrame({"arm": arms, "outcome": outcomes} | counts, log.cells.index)
    for role, values in counts.items():
        lacking = np.isnan(values) & ~np.isnan(outcomes)
        if lacking.any():
            raise cell_error(log.cells[found[role]], lacking.argmax(), "must be a whole number")
    for name in [found["trials"], found["outcome"]] if "trials" in found else ():
        split = marked(log.cells[name], lambda cell: re.fullmatch(r"0\d\d", str(cell)))
        if split.any():
            problem = "looks like the end of a number that a comma has split. Remove such commas."
            raise cell_error(log.cells[name], split.argmax(), problem)
    if not file.no_totals:
        refuse_totals(table, log.cells[found.get("arm", found["outcome"])])
    if "by" in found:
        table["by"] = log.labels(found["by"], blank="(blank)")
    if file.propensities:
        table["propensity"] = log.numbers(found["propensity"])
    table = table.assign(**_as_in_a_history(log, ()))
    table.attrs = {"arm": "the file's name"} | {r: found[r] for r in roles if r in found}
    return table


def _read_wide(log: LogColumns, by: str | None) -> pd.DataFrame:
    """Read a log with a column for each arm. Without --wide, the headings must look like arms."""
    arms = [name for name in log.header if name != by and not LIKE_KEY.search(heading(name))]
    arms = [name for name in arms if heading(name) not in ("total", "sum")]
    names = [_LIKE_ARM.fullmatch(heading(name)) for name in arms]
    alike = all(names) and len({name[1] for name in names if name and name[1]}) < 2
    if len(arms) < 2 or not (log.file.wide or alike) or log.file.propensities:
        role = "arm" if log.file.arm is None else "outcome"
        raise log.lacks(USUAL_NAMES[role], role, " If it has a column for each arm, pass --wide.")
    log = LogColumns(log.file, log.header, arms)
    keep_data(log, [*filter(None, [by]), *arms], None, arms)
    values = pd.DataFrame({label_text(a): log.numbers(log.find([a]) or a) for a in arms})
    table = values.set_index(log.cells.index).melt(None, None, "arm", "outcome", ignore_index=False)
    table.attrs = {"arm": "each column's heading", "outcome": "its cells"}
    if by:
        table["by"], table.attrs["by"] = np.tile(log.labels(by, blank="(blank)"), len(arms)), by
    return table.dropna(subset="outcome").sort_index(kind="stable")


def _as_in_a_history(log: LogColumns, taken: Any) -> dict[str, pd.Series]:
    """Return the log's "status" and "available" columns, as `Bandit.history` writes them.

    A column that the log lacks is left out. So is "status" if it holds an unknown status, and
    "available" unless propensities are needed. If either name is in `taken`, the column is looked
    for under that name with a trailing underscore.
    """
    status, offered, kept = free_name("status", taken), free_name("available", taken), {}
    name = log.find([status])
    if name and log.cells[name].isin(STATUSES).all():
        kept[status] = log.cells[name]
    name = log.find([offered]) if log.file.propensities else None
    if name:
        kept[offered] = log.cells[name]
    return kept


def read_for_model(file: LogFile, model: Model, extra: Sequence[str] = ()) -> pd.DataFrame:
    """Read a log into a table of a model's inputs and outcomes, and the `extra` columns.

    The table also has the log's "arm" and "count" if they are there, and "propensity" if needed.
    """
    schema, arms = model.schema, model.arms
    fields = {n: f for c in schema.conversions for n, f in c.fields.items()} | schema.fields
    fields = {name: Field(name) for name in extra} | fields
    log, roles, found = _open_for_model(file, model, fields)
    lacking = [name for name in extra if name not in found]
    if lacking:
        raise log.lacks(lacking)
    used = list(dict.fromkeys([*roles.values(), *chain(*found.values())]))
    outcomes = [found[n][0] for n in [*schema.outcomes, *schema.raw_outcomes] if n in found]
    known = {label_text(a) for a in chain(arms.labels, *(f.codes for f in fields.values()))}
    keep_data(log, used, roles.get("arm"), outcomes[:1], known)
    roles["outcome"] = outcomes[0]
    settle_counts(log, roles, [name for name in used if name not in roles.values()])

    table: dict[str, Any] = {}
    for role, read in ("count", log.counts), ("propensity", log.numbers):
        if role in roles:
            table[free_name(role, schema.fields)] = read(roles[role])
    for name, columns in found.items():
        field = fields[name]
        if "arm" in roles and name in arms.fixed and (field.length or field.shape):
            continue  # the label says it, and the file may number its arms differently
        if field.shape and heading(columns[0]) == heading(f"{name}[0]"):
            entries = np.column_stack(list(map(log.numbers, columns)))
            table[name] = list(entries.reshape(-1, *field.shape))
        else:
            table[name] = parse_field(log.cells[columns[0]], field, log.decimal)
    for name, value in schema.constants.items():
        column = log.find([name])
        if column and column not in used:  # a model may have n and N
            table[name] = log.cells[column] if value.ndim else log.numbers(column)
    if "arm" in roles and arms.lone_region:
        table.setdefault(arms.lone_region, log.numbers(roles["arm"]))
    elif "arm" in roles or (file.arm and not table.keys() >= arms.columns.keys()):
        column = log.cells[roles["arm"]] if "arm" in roles else pd.Series(file.arm, log.cells.index)
        labels = table[free_name("arm", schema.fields)] = parse_labels(
            column, arms.lookup, log.decimal
        )
        unknown = ~marked(labels, arms.positions.__contains__)
        if unknown.any():
            problem = f"is not among the model's {listing(arms.labels)}"
            raise cell_error(column.rename(column.name or "arm"), unknown.argmax(), problem)
    else:
        lacking = [name for name in arms.columns if name not in table]
        if lacking:
            raise log.lacks([lacking[0], "arm"], "arm")
    table = schema.read_columns(table, log.cells.index) | _as_in_a_history(log, schema.fields)
    return pd.DataFrame(table, log.cells.index)


def _open_for_model(
    file: LogFile, model: Model, fields: dict[str, Field]
) -> tuple[LogColumns, dict[str, str], dict[str, list[str]]]:
    """Open a log, and return it with the heading for each role and the headings for each field.

    A field is an input or an outcome. A vector may have a column for each element.
    """
    schema, names = model.schema, {name: [name] for name in fields}
    for alias, outcome in schema.aliases.items():
        names[outcome].append(alias)
    lone = next(iter(schema.outcomes)) if len(schema.outcomes) == 1 else None
    if "outcome" in file.named:
        if lone is None:
            raise ValueError(f"--outcome cannot stand for all of {listing(schema.outcomes)}")
        names[lone] = [file.named["outcome"]]
    needed = ["arm", "count", "propensity"] if file.propensities else ["arm", "count"]
    ours = {
        role: [
            n if role in file.named else free_name(n, schema.fields) for n in file.candidates(role)
        ]
        for role in needed
    }
    entries = {n: [f"{n}[{i}]" for i in range(prod(f.shape))] for n, f in fields.items() if f.shape}
    measured = [*chain(*(names[n] for n in names if not fields[n].codes), *entries.values())]
    wanted = chain(measured, *names.values(), *ours.values(), ["status", "available"])
    log, found = LogColumns(file, wanted, measured), {}
    columns = {role: log.find(ours[role], role) for role in ours}
    roles = {role: name for role, name in columns.items() if name}
    if file.propensities and "propensity" not in roles:
        raise log.lacks(ours["propensity"], "propensity")
    for name in fields:
        parts = [log.find([entry]) for entry in entries.get(name, ())]
        if any(parts) and not all(parts):
            raise log.lacks([entries[name][parts.index(None)]])
        if not any(parts):
            parts = [log.find(names[name], "outcome" if name == lone else None)]
        if all(parts):
            found[name] = list(filter(None, parts))
    for name in schema.outcomes.keys() - found.keys():
        if not any(c.outcome == name and found.keys() >= set(c.own) for c in schema.conversions):
            raise log.lacks(names[name], "outcome" if name == lone else None)
    return log, roles, found
