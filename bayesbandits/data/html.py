"""HTML for notebooks and reports. All text is escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import pandas as pd

_MOST_ROWS = 30
_FACT_STYLE = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'


def text_table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    """Return a table of text, in which the first cell of each row is the row's heading."""
    table = pd.DataFrame(map(list, rows), dtype=object).set_index(0).rename_axis(None)
    if header:
        table.columns = pd.Index(header[1:], name=header[0])
    # Without a formatter, pandas would show a line break as a backslash and an "n".
    return table.to_html(header=bool(header), formatters=[str] * table.shape[1], border=0)


def card(title: str, facts: Mapping[str, str], table: pd.DataFrame | None = None) -> str:
    """Return a notebook display: a title, some named facts and a table of numbers."""
    body = text_table(facts.items()) if facts else ""
    body = body.replace("<th>", f"<th {_FACT_STYLE}>").replace("<td>", f"<td {_FACT_STYLE}>")
    if table is not None:
        body += table.to_html(max_rows=_MOST_ROWS, float_format="{:.4g}".format, border=0)
    # MathJax cannot open a formula at a dollar sign that has an element of its own.
    content = f"<p><strong>{escape(title)}</strong></p>{body}".replace("$", "<span>$</span>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
