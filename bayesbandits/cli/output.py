"""Writes a command's result as text, JSON, CSV or an HTML page."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, isfinite, log10
from textwrap import fill
from typing import Any
from warnings import WarningMessage

import numpy as np
import pandas as pd
from rich.cells import cell_len, set_cell_size

from bayesbandits.analysis.diagnosis import Diagnosis


@dataclass
class Result:
    title: str
    facts: dict[str, Any]
    name: str  # the table's key in the JSON output
    table: pd.DataFrame
    legend: str
    shares: Sequence[str] = ()  # columns to show as percentages
    plots: dict[str, Callable[..., Any]] = field(default_factory=dict)  # each takes ax=
    diagnosis: Diagnosis | None = None
    warnings: list[str] = field(default_factory=list)

    def shown_facts(self) -> dict[str, str]:
        return {
            name.replace("_", " "): value if isinstance(value, str) else _numbers([value])[0]
            for name, value in self.facts.items()
        }

    def shown_rows(self) -> list[list[str]]:
        """Return the header, and then each row."""
        labels = self.table.index.to_frame()
        columns = [[str(name), *map(str, values)] for name, values in labels.items()]
        for name, values in self.table.items():
            shown = map(_percent, values) if name in self.shares else _numbers(values.tolist())
            columns.append([name, *shown])
        return [list(row) for row in zip(*columns, strict=True)]


def _percent(share: float) -> str:
    return f"{share:.1%}" if isfinite(share) else "-"


def _numbers(values: list[Any]) -> list[str]:
    """Round to four figures, or to as many as it takes to tell the values apart."""
    finite = np.array([value for value in values if isfinite(value)], float)
    scale = min(np.abs(finite).max(), 10 * np.ptp(finite) or np.inf) if finite.size else 0
    whole = all(isinstance(value, int) for value in values)
    places = 0 if whole or not scale else int(np.clip(4 - ceil(log10(scale)), 0, 12))
    return ["-" if value != value else f"{value:,.{places}f}" for value in values]


def deliver(result: Result, caught: Sequence[WarningMessage], arguments: Namespace) -> None:
    messages = [
        str(w.message) for w in caught if issubclass(w.category, UserWarning | RuntimeWarning)
    ]
    result.warnings = list(dict.fromkeys(" ".join(message.split()) for message in messages))
    if arguments.report:
        from bayesbandits.cli.report import page  # imports Matplotlib

        arguments.report.write_text(page(result), "utf-8", "replace")
    if arguments.csv:
        # The byte-order mark makes Excel read UTF-8.
        table = result.table.rename(index=_spreadsheet_text)
        table.to_csv(arguments.csv, encoding="utf-8-sig", float_format="%.10g")
    print(_json(result) if arguments.json else _text(result), flush=True)
    for message in result.warnings:
        print(f"bayesbandits: warning: {message}", file=sys.stderr)


def _spreadsheet_text(label: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula or a value."""
    risky = r"\W|\d|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d"
    return f"'{label}" if isinstance(label, str) and re.match(risky, label, re.I) else label


def _text(result: Result) -> str:
    rows, facts = result.shown_rows(), result.shown_facts()
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    indent = max(map(len, facts)) + 2
    lines = [*(f"{name + ':':<{indent}}{text}" for name, text in facts.items()), ""]
    labels = result.table.index.nlevels
    for row in rows:
        padded = map(set_cell_size, row[:labels], widths)
        lines.append("  ".join([*padded, *map(str.rjust, row[labels:], widths[labels:])]))
    lines += ["", fill(result.legend, 88)]
    return "\n".join(lines + (["", repr(result.diagnosis)] if result.diagnosis else []))


def _json(result: Result) -> str:
    def records(table: pd.DataFrame) -> list[dict[str, Any]]:
        return [
            {n: None if isinstance(v, float) and not isfinite(v) else v for n, v in row.items()}
            for row in table.reset_index().to_dict("records")
        ]

    content = result.facts | {result.name: records(result.table), "warnings": result.warnings}
    if result.diagnosis:
        content["diagnosis"] = records(result.diagnosis.checks)
    return json.dumps(content, indent=2, default=str)
