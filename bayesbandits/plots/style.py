"""What all plots share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayesbandits.data.types import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#999999"
DASHES = ["-", "--", "-.", ":"]
_LONGEST = 28


def axes(ax: Any, height: float = 4.0) -> Any:
    from matplotlib import pyplot

    if ax is None:
        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(label: Any) -> str:
    """Shorten a user's text, and escape it so that Matplotlib does not read it as a formula."""
    return plain_all([label])[0]


def plain_all(labels: Iterable[Any]) -> list[str]:
    """Shorten and escape labels, but only as far as they stay distinct."""
    labels = list(labels)
    whole = [str(label) for label in labels]
    texts = list(map(rounded, labels))
    for attempt in ([_short(t) for t in texts], [_short(t) for t in _differences(texts)], whole):
        if len(set(attempt)) == len(set(whole)):
            break
    return [text.replace("$", r"\$") for text in attempt]


def rounded(label: Any, digits: int = 6) -> str:
    if isinstance(label, tuple):  # such as a point of a region
        return f"({', '.join(rounded(part, 3) for part in label)})"
    return f"{label:.{digits}g}" if isinstance(label, float) else str(label)


def _short(text: str) -> str:
    return f"{text[: _LONGEST - 10]}…{text[-9:]}" if len(text) > _LONGEST else text


def _differences(texts: list[str]) -> list[str]:
    """Shorten the long texts by cutting most of the prefix and suffix that they all share."""
    long = [text for text in texts if len(text) > _LONGEST]
    start, end = (max(_shared([t[::way] for t in long]) - 8, 0) for way in (1, -1))
    return [
        "…" * bool(start) + t[start : len(t) - end] + "…" * bool(end) if t in long else t
        for t in texts
    ]


def _shared(texts: list[str]) -> int:
    differs = (len(set(letters)) > 1 for letters in zip(*texts, strict=False))
    return next((i for i, differ in enumerate(differs) if differ), min(map(len, texts), default=0))


def reward_title(title: str, sign: int) -> str:
    return title if sign > 0 else f"{title}, lowest is best"


def line_style(position: int) -> dict[str, str]:
    return {"color": COLOURS[position % len(COLOURS)], "linestyle": DASHES[position % len(DASHES)]}


def legend(
    ax: Any, handles: Sequence[Any], labels: Iterable[str], title: str | None = None
) -> None:
    """Put a legend beside the axes, including any labels that start with an underscore."""
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    ax.legend(handles, list(labels), title=title, alignment="left", **place)


def interval(draws: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """Return the mean and the 90% interval, over the first axis."""
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    return np.average(draws, 0, weights), lower, upper


def require_bandit(bandit: Any) -> Any:
    """Check that the argument is a `Bandit`, and return the `Loop` that holds its state."""
    if not hasattr(bandit, "_loop"):
        raise ValueError(f"expected a Bandit, not {type(bandit).__name__}")
    return bandit._loop
