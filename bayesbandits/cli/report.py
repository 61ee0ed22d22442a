"""A result as one HTML page, which loads nothing and runs no script."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from html import escape
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from bayesbandits.cli.output import Result
from bayesbandits.data.html import text_table

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2rem; font-size: 1.2rem }
div { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse }
th, td { padding: .2rem .8rem .2rem 0; text-align: left; vertical-align: top }
.numbers table { width: 100%; font-variant-numeric: tabular-nums }
.numbers tr { border-bottom: 1px solid #ddd }
.numbers :is(td, th + th) { text-align: right; white-space: nowrap }
.legend { color: #555; font-size: .9rem }
.warning { background: #fff4dd; border-left: 4px solid #e69f00; padding: .5rem 1rem }
img { max-width: 100% }
"""


def page(result: Result) -> str:
    header, *rows = result.shown_rows()
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(result.title)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(result.title)}</h1>",
        *(f'<p class="warning">Warning: {escape(text)}</p>' for text in result.warnings),
    ]
    if result.diagnosis and not result.diagnosis.ok:
        parts.append('<p class="warning">The <a href="#diagnosis">diagnosis</a> found trouble.</p>')
    parts += [
        f"<div>{text_table(result.shown_facts().items())}</div>",
        f'<div class="numbers">{text_table(rows, header)}</div>',
        f'<p class="legend">{escape(result.legend)}</p>',
        *(f"<h2>{escape(title)}</h2>{_image(title, draw)}" for title, draw in result.plots.items()),
    ]
    if result.diagnosis:
        checks = text_table(result.diagnosis.checks.itertuples())
        parts.append(f'<h2 id="diagnosis">Diagnosis</h2><div>{checks}</div>')
    return "\n".join([*parts, "</html>\n"])


def _image(title: str, draw: Callable[..., Any]) -> str:
    figure, image = Figure((8, 4), layout="constrained"), BytesIO()
    # Text is left to the browser, whose fonts cover scripts that Matplotlib's do not.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        ax = figure.subplots()
        draw(ax=ax)
        ax.spines[["top", "right"]].set_visible(False)
        figure.set_figheight(max(3.5, 1.3 + 0.26 * len(ax.get_yticks())))
        figure.savefig(image, format="svg", metadata={"Date": None})
    data = b64encode(image.getvalue()).decode()
    return f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{data}">'
