"""The points along which a curve is drawn.

A region is the continuous set of inputs that an `Interval` or a `Simplex` lets an arm take.
"""

from typing import Any

import numpy as np

from bayesbandits.analysis.allowed import best_point
from bayesbandits.data.arms import Arms
from bayesbandits.data.regions import Simplex
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import listing
from bayesbandits.loop.view import View
from bayesbandits.plots.style import plain
from bayesbandits.policies.situation import Situation

_GRID = 200


class Path:
    """The points on a curve's x axis: listed arms sorted by one input, or a line in a region."""

    def __init__(self, view: View, feature: str | None, context: Any) -> None:
        arms = view.loop.offer.arms
        features = coordinates(arms, view.model.schema)
        feature = next(iter(features)) if feature is None and len(features) == 1 else feature
        numbered = {f"{n}[{i}]": text for text, (n, i) in features.items() if i is not None}
        if feature is not None and feature not in features:
            feature = numbered.get(feature)
        if feature is None:
            raise ValueError(f"feature must be one of the arm inputs {listing(features)}")
        (self.input, self._share), self.title = features[feature], plain(feature)
        self._part = arms.region.parts[self.input] if arms.region else None
        self.is_slice = bool(arms.region) and (len(features) > 1 or bool(arms.fixed))
        self._best = _best_inputs(view, context) if self.is_slice else {}
        self.listed, values = np.empty(0), self.values(view.arms.columns)
        if not arms.region:
            self.listed = values
        else:
            held = [f"{n} = {_shown(v)}" for n, v in self._best.items() if n != self.input]
            if held:
                self.title += f", at {', '.join(map(plain, held))}"
        whole = view.model.schema.inputs[self.input].whole
        self.smooth = bool(arms.region) or (len(arms.columns) == 1 and not whole)
        if self.smooth:
            self.x = np.union1d(np.linspace(values.min(), values.max(), _GRID), self.listed)
            self.points = Arms(self.x.tolist(), self.at(self.x))
        else:
            self.x, self.points = np.sort(values), arms.take(values.argsort(kind="stable"))

    def values(self, columns: Columns) -> Array:
        return columns[self.input] if self._share is None else columns[self.input][:, self._share]

    def at(self, x: Array) -> dict[str, Array]:
        """Return the arm inputs at the positions `x` on the x axis of a continuous curve."""
        columns = {name: np.asarray(v)[None].repeat(len(x), 0) for name, v in self._best.items()}
        if not isinstance(self._part, Simplex) or self._share is None:
            return columns | {self.input: x}
        # The other shares keep their proportions above their floors, until they reach their caps.
        (lower, upper), own = self._part._limits, np.arange(self._part.n) == self._share
        rest = (self._part.total - x - lower[~own].sum()).clip(0)[:, None]
        above = (self._best[self.input] - lower)[~own] + 1e-12 * self._part.total
        room = (upper - lower)[~own]
        others = np.minimum(rest * above / above.sum(), room)
        room = np.minimum(room, self._part.total) - others
        others += (
            room * (rest - others.sum(1, keepdims=True)) / room.sum(1, keepdims=True).clip(1e-300)
        )
        return columns | {self.input: np.insert(lower[~own] + others, self._share, x, 1)}


def coordinates(arms: Arms, schema: Schema) -> dict[str, tuple[str, int | None]]:
    """Map each possible x axis to its input's name and, for a `Simplex`, the share's index."""
    if arms.region is None:
        return {name: (name, None) for name, column in arms.columns.items() if column.ndim == 1}
    found: dict[str, tuple[str, int | None]] = {}
    for name, part in arms.region.parts.items():
        if isinstance(part, Simplex):
            found |= {text: (name, i) for i, text in enumerate(schema.inputs[name].element_names)}
        else:
            found[name] = name, None
    return found


def ruled_out(view: View, arms: Arms, context: Any) -> Array:
    """Return a boolean mask of the arms that are too unlikely to meet some `Constraint`.

    The mask is all False if the context lacks an input that a constraint reads.
    """
    limits = view.loop.limits
    if limits is None or not limits.constraints:
        return np.zeros(len(arms), bool)
    asked = view.request(context)
    if not limits.reads <= {*arms.columns, *asked.context}:
        return np.zeros(len(arms), bool)
    chances = limits.chances(view.exact, Situation(asked._agent, arms, asked.context))
    return (np.transpose(chances) < [rule._needed for rule in limits.constraints]).any(1)


def _best_inputs(view: View, context: Any) -> dict[str, Any]:
    search, point = best_point(view, view.request(context))
    return search.inputs(point)


def _shown(value: Any) -> str:
    return np.array2string(np.asarray(value), formatter={"all": "{:.3g}".format})
