"""Exact posteriors from sufficient statistics."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import EXACT, Install, ModelEngine, Reversible
from bayesbandits.inference.conjugate.families import CELLS, Cells, increments
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.model.closed_forms.conjugacy import conjugate_form, quantity_cells
from bayesbandits.model.program import Program

_REMEMBERED_SETTINGS = 4096


def _priors(program: Program) -> list[Cells]:
    return [CELLS[family](*params) for family, params in program.derive(conjugate_form).priors]


class ConjugateEngine(ModelEngine, Reversible):
    name = "conjugate"
    assurance = EXACT
    learned = ("_rng", "_cells")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        form = program.derive(conjugate_form)
        self._links = form.links
        self._cells = _priors(program)
        self._shapes = form.shapes
        self._located: dict[tuple[str, Any], tuple[int, float]] = {}
        # If each arm's reward is one cell, this holds the parameter's index and the arms' cells.
        # The cells are None if the arms read all of them in order.
        self._at_arms: tuple[int, Array | None] | None = None
        arms, found = program.arms, program.derive(quantity_cells, None)
        if found and arms.columns.keys() >= set(program.schema.reward_reads):
            where = found[1].one((), arms.columns, len(arms))[0]
            in_order = np.array_equal(where, np.arange(self._cells[found[0]].a.size))
            self._at_arms = found[0], None if in_order else np.array(where)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        if len(outcomes) > 1:
            return None
        outcome = outcomes[0]
        link = self._links[outcome]
        cells, key = self._cells[link.parameter], (outcome, link.key_of(row))
        cell, known = self._located.get(key) or self._locate(key, row)
        possible, a, b = increments(link.family, row[outcome], known, cells)
        if not possible:
            raise self._program.impossible(outcome, row)
        return partial(cells.add, cell, a, b)

    def _locate(self, key: tuple[str, Any], row: Row) -> tuple[int, float]:
        if len(self._located) >= _REMEMBERED_SETTINGS:
            self._located.clear()
        columns = self._program.as_batch(key[0], [row]).columns
        cell, known = self._links[key[0]].locate.one((), columns, 1)
        self._located[key] = cell.item(), known.item()
        return self._located[key]

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if self._at_arms is None or columns is not self._program.arms.columns or scale != 1:
            return super().draw_rewards(columns, n, scale)
        parameter, where = self._at_arms
        values = self._cells[parameter].draw(self._rng)
        return values if where is None else values[where]

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._cells = [cells.copy() for cells in self._cells]
        for batch in batches:
            link = self._links[batch.outcome]
            cells = new._cells[link.parameter]
            where, known = link.locate.one((), batch.columns, len(batch))
            possible, a, b = increments(link.family, batch.columns[batch.outcome], known, cells)
            if not possible.all():
                raise self._program.impossible(batch.outcome, batch.row(possible.argmin()))
            cells.add_many(where, (a.T * batch.weights).T, b * batch.weights)
        if any(batch.weights.min() < 0 for batch in batches):
            for cells, prior in zip(new._cells, self._program.derive(_priors), strict=True):
                cells.keep_above(prior)
        return new

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng, self._cells = rng, [cells.copy() for cells in self._cells]

    def discount(self, factor: float) -> None:
        for cells, prior in zip(self._cells, self._program.derive(_priors), strict=True):
            cells.discount(factor, prior)

    def draw(self) -> Theta:
        rng = self._rng
        return [c.draw(rng).reshape(shape) for c, shape in zip(self._cells, self._shapes)]  # noqa: B905

    def marginals(self, columns: Columns, n: int, name: str | None = None) -> Cells | None:
        found = self._program.derive(quantity_cells, name)
        if found is None:
            return None
        parameter, locate = found
        return self._cells[parameter].take(locate.one((), columns, n)[0])

    def _centre(self) -> Theta:
        return [c.mean().reshape(shape) for c, shape in zip(self._cells, self._shapes, strict=True)]

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        parts = zip(self._cells, self._shapes, strict=True)
        return self._as_draws([cells.sample(size, rng).reshape(-1, *own) for cells, own in parts])

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self.draws(CHAINS * length, rng)
