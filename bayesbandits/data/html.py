"""Notebook displays. All text is escaped, and kept from MathJax."""

from collections.abc import Mapping
from html import escape

import pandas as pd

_MOST_ROWS = 30


def card(title: str, facts: Mapping[str, str], table: pd.DataFrame | None = None) -> str:
    cell = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
    rows = "".join(
        f"<tr><th {cell}>{escape(name)}</th><td {cell}>{escape(text)}</td></tr>"
        for name, text in facts.items()
    )
    body = f"<table>{rows}</table>" if facts else ""
    if table is not None:
        body += table.to_html(max_rows=_MOST_ROWS, float_format="{:.4g}".format, border=0)
    # A dollar sign in an element of its own cannot open a formula.
    content = f"<p><strong>{escape(title)}</strong></p>{body}".replace("$", "<span>$</span>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
