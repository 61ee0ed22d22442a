"""Sparse sufficient statistics, for weights that form a chain with a border.

The *chain* holds weights that are linked only to their neighbours, such as a random walk over days.
The *border* holds weights that may be linked to any other.

The *front* is the border and, if the chain runs in time, a window of the latest days. New rows that
read only the front are summed in a dense array, `recent`. All other rows are *settled*: they are
kept as sparse terms, whose factorisation stays valid while `recent` grows.

Every vector ends in a constant 1, which carries the offsets.
"""

from copy import copy
from typing import Any, Self

import numpy as np

from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array
from bayesbandits.inference.gaussian.core.banded import ChainConditional, Front, Terms, sparse_rows
from bayesbandits.inference.gaussian.core.precision import Design
from bayesbandits.model.closed_forms.chain import BORDER, ChainForm, ChainPrior

# A window holds about this many weights of days to come, and at most this many of past days.
_WEIGHTS_AHEAD, _MOST_WEIGHTS_BEHIND = 72, 300
_SMALL_BORDER = 32
_READ = 1e-300  # marks a coefficient as read, even by a row that tells nothing


class ChainSums(Stateful):
    """The rows' log likelihood as a sparse quadratic form, with the methods of `Sums`."""

    learned = ("recent", "counts", "_diagonal", "_newest", "_behind")

    def __init__(self, form: ChainForm) -> None:
        self.form = form
        self.counts, self._diagonal = (
            np.zeros(form.noises),
            np.zeros((form.noises, len(form.last_days))),
        )
        self._newest, self._behind = 0, 2  # the latest day read, and how late rows have come
        self._settle([], Front(form, 0, 0, self._border()))

    def _settle(self, settled: list[Terms], front: Front) -> None:
        """Store the settled terms and the front, and empty `recent`.

        Cached Cholesky factors remember the `settled` list and the `version` token that they were
        made from. They are recomputed once either has been replaced by another object.
        """
        # Merging only parts of like size keeps them few, at little cost for each row.
        while len(settled) > 1 and len(settled[-2].values) < 2 * len(settled[-1].values):
            settled = [*settled[:-2], settled[-2].plus(settled[-1])]
        self.settled, self.front, self.version = settled, front, object()
        self.recent = np.zeros((len(self.counts), *[len(front.coefficients)] * 2))
        self.has_recent = False

    def _border(self) -> Array:
        """Return a boolean mask of the border's weights that belong in the front.

        That is all of them, unless the border is large and over a third of it is unread by any row.
        Then it is only the weights that have been read.
        """
        is_border, pattern = self.form.days == BORDER, self.form.values_pattern
        is_read = np.zeros(len(is_border) + 1, bool)
        is_read[pattern.inputs[self._diagonal.any(0)[pattern.outputs]]] = True
        read = is_border & is_read[:-1]
        is_few = is_border.sum() > max(_SMALL_BORDER, 1.5 * read.sum())
        return read if is_few else is_border

    def _widened(self) -> Front:
        """Return the front, with any weights of the border that rows have now read."""
        front = self.front
        if front.border.sum() == np.count_nonzero(self.form.days == BORDER):
            return front
        border = self._border()
        is_same = np.array_equal(border, front.border)
        return front if is_same else Front(self.form, front.start, front.stop, border)

    def state(self) -> dict[str, Any]:
        settled = [[own.noises, own.rows, own.columns, own.values] for own in self.settled]
        return super().state() | {
            "settled": settled,
            "front": [self.front.start, self.front.stop, self.front.border],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._settle([Terms(*own) for own in state["settled"]], Front(self.form, *state["front"]))
        super().restore(state)
        self.has_recent = bool(self.recent.any())

    def copy(self) -> Self:
        new = copy(self)
        new.recent, new.counts = self.recent.copy(), self.counts.copy()
        new._diagonal = self._diagonal.copy()
        return new

    def _with_recent(self) -> list[Terms]:
        if not self.has_recent:
            return list(self.settled)
        (noises, rows, columns), places = self.recent.nonzero(), self.front.coefficients
        values = self.recent[noises, rows, columns]
        return [*self.settled, Terms(noises, places[rows], places[columns], values)]

    def focus(self) -> None:
        """Move the window forward if the chain runs in time and the newest day is near its end."""
        if self.form.is_ordered and self._newest + 2 >= self.front.stop:
            self._move_window()

    def _move_window(self) -> None:
        each = int(np.count_nonzero(self.form.days == 0))
        behind = min(self._behind, max(_MOST_WEIGHTS_BEHIND // each, 2))
        stop = self._newest + 3 + max(_WEIGHTS_AHEAD // each, 1)
        self._settle(
            self._with_recent(),
            Front(self.form, max(self._newest - behind, 0), stop, self.front.border),
        )

    def add_row(
        self,
        slopes: Array,
        places: Array,
        noise: int,
        precision: float,
        shift: float,
        weight: float,
    ) -> None:
        self._newest = max(self._newest, int(self.form.last_days[places].max()))
        self._diagonal[noise, places] += precision * slopes[:-1] ** 2 + _READ
        self.counts[noise] += weight
        read, terms = np.append(places, -1), np.outer(slopes, slopes * precision)
        terms[-1] -= shift * slopes
        terms[:, -1] -= shift * slopes
        slots = self.front.slots[read]
        if slots.min() >= 0:
            self.recent[noise, slots[:, None], slots] += terms
            self.version, self.has_recent = object(), True
            if self.front.stop:
                self.focus()
            return
        rows, columns = (read % len(self.form.last_days))[np.indices(terms.shape).reshape(2, -1)]
        added = Terms(np.full(terms.size, noise), rows, columns, terms.ravel())
        self._settle([*self._with_recent(), added], self._widened())
        lateness = self._newest - int(self.form.first_days[places].min())
        self._behind = max(self._behind, 2 * lateness)
        is_outside = lateness > self._newest - self.front.start or self._newest >= self.front.stop
        if self.front.stop and is_outside:
            self._move_window()

    def add_rows(self, design: Design, precisions: Array, shifts: Array, weights: Array) -> Self:
        parts, size = self._with_recent(), len(self.form.last_days)
        for noise in np.unique(design.noises):
            own = design.noises == noise
            slopes, places = design.slopes[:, own], design.groups[:, own]
            # A row x adds x (precision x - shift e)' - shift e x', where e picks the constant.
            pulls = slopes * precisions[own]
            pulls[-1] -= shifts[own]
            rows = sparse_rows(slopes, places, size)
            total, last = (rows.T @ sparse_rows(pulls, places, size)).tocoo(), -shifts[own] @ rows
            read = last.nonzero()[0]
            entries = np.append(total.row, np.full(len(read), size - 1)), np.append(total.col, read)
            values = np.append(total.data, last[read])
            parts.append(Terms(np.full(len(values), noise), *entries, values))
            np.add.at(self._diagonal[noise], places, precisions[own] * slopes[:-1] ** 2 + _READ)
        self.counts += np.bincount(design.noises, weights, len(self.counts))
        self._newest = max(self._newest, int(self.form.last_days[design.groups].max()))
        self._settle(parts, self._widened())
        return self

    def informed(self) -> int:
        return int(np.count_nonzero(self._diagonal))

    def novelty(self, slopes: Array, places: Array, noise: int, precision: float) -> float:
        added = precision * slopes[:-1] ** 2
        return added.dot(1 / (self._diagonal[noise, places] + added + 1e-300))

    def given(self, prior: ChainPrior, counts: Array | None = None) -> ChainConditional:
        return ChainConditional(prior, self, counts)
