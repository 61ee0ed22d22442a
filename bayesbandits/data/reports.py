"""Reads the values that a user reports, for one decision or for many."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.fields import PLAIN_NUMBERS
from bayesbandits.data.ids import is_id
from bayesbandits.data.model import Model
from bayesbandits.data.reader import Table
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import is_table
from bayesbandits.data.types import Columns, Row
from bayesbandits.errors import listing


def read_values(report: Any, schema: Schema, known: Row | None = None) -> Row:
    if type(report) in (int, float) or not isinstance(report, Mapping | pd.Series):
        if len(schema.outcomes) > 1:
            raise ValueError(
                "the model has several outcomes, so give a dict with any of "
                f"{listing(schema.outcomes)}"
            )
        ((name, field),) = schema.outcomes.items()
        for conversion in schema.conversions:
            conversion.refuse_bare_number()
        return {name: field.one(report)}
    report = schema.resolve_aliases(dict(report.items()))
    if schema.conversions:
        report = _converted(report, schema, known or {})
    if report.keys().isdisjoint(schema.outcomes):
        raise ValueError(
            f"the update gives {listing(report)}, but no outcome: {listing(schema.outcomes)}"
        )
    return {
        name: (schema.outcomes.get(name) or schema.input(name, "the update")).one(value)
        for name, value in report.items()
    }


def read_many(reports: Any, n: int, model: Model) -> Columns:
    """Check the reports on n decisions. Return columns of floats, with NaN for missing values."""
    schema, outcomes = model.schema, listing(model.schema.outcomes)
    if isinstance(reports, list | tuple) and reports and isinstance(reports[0], Mapping):
        if not all(isinstance(report, Mapping) for report in reports):
            raise ValueError("some of the outcomes are dicts, and others are not. Use one form.")
        names = dict.fromkeys(name for report in reports for name in report)
        reports = {name: [report.get(name) for report in reports] for name in names}
    elif not is_table(reports):
        if len(schema.outcomes) > 1 and n:
            raise ValueError(f"the model has several outcomes, so give a table of {outcomes}")
        if isinstance(reports, list) and PLAIN_NUMBERS.issuperset(map(type, reports)):
            with suppress(OverflowError):  # the later check names the row that is too large
                reports = np.array(reports, float)
        reports = dict.fromkeys(schema.outcomes, reports)
        for conversion in schema.conversions if n else ():
            conversion.refuse_bare_number()
    table = Table(reports, model, "the outcomes")
    if len(table) != n:
        raise ValueError(f"there are {len(table)} outcomes for {n} decisions. Give one for each.")
    if n and table.columns.keys().isdisjoint(schema.outcomes):
        raise ValueError(f"the table has {listing(table.columns)}, but no outcome: {outcomes}")
    kept = (name for name in table.columns if name not in schema.raw_outcomes)
    fields = (schema.outcomes.get(name) or schema.input(name, "the outcomes") for name in kept)
    return {field.name: table.values(field.name) for field in fields}


def require_same_order(decisions: Any, ids: list[Any], reports: Any) -> None:
    """Refuse reports whose pandas index lists the decisions in another order.

    Reports are paired with decisions by position, so such an index would be ignored.
    """
    columns = reports.values() if isinstance(reports, Mapping) else [reports]
    for index in (c.index for c in columns if isinstance(c, pd.Series | pd.DataFrame)):
        # A default index says nothing of the ids, which may happen to be small numbers.
        orders = [] if index.equals(pd.RangeIndex(len(index))) else [ids]
        if isinstance(decisions, pd.Series):
            orders.append(decisions.index.tolist())
        for order in filter(lambda order: all(map(is_id, order)), orders):
            if order != index.tolist() and set(order) == set(index):
                raise ValueError(
                    "the index of the outcomes, or of their times, lists the decisions in another "
                    "order. Put them in one order, or use .to_numpy() to pair them by position."
                )


def _converted(report: dict[Any, Any], schema: Schema, known: Row) -> dict[Any, Any]:
    """Replace a report's raw values by the outcomes that the model's `observed=` computes."""
    for conversion in schema.conversions:
        name, given = conversion.outcome, known | report
        if report.keys().isdisjoint(conversion.own):
            continue
        if name not in report:
            (report[name],) = conversion.apply(given, None)
        elif conversion.function and given.keys() >= conversion.fields.keys():
            stated = schema.outcomes[name].one(report[name])
            conversion.compare(stated, conversion.apply(given, None)[0])
    return {name: value for name, value in report.items() if name not in schema.raw_outcomes}
