"""Exact posteriors from sufficient statistics."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import Install, ModelEngine
from bayesbandits.inference.conjugate.families import CELLS, Cells, NormalCells, increments
from bayesbandits.model.closed_forms.conjugacy import conjugate_form, quantity_cells, reward_cells
from bayesbandits.model.program import Program

_REMEMBERED_SETTINGS = 4096
_REUSES = 64


def _priors(program: Program) -> list[Cells]:
    return [CELLS[family](*params) for family, params in program.derive(conjugate_form).priors]


class ConjugateEngine(ModelEngine):
    name = "conjugate"
    reversible = True
    learned = ("_rng", "_cells")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        form = program.derive(conjugate_form)
        self._links = form.links
        self._cells = _priors(program)
        self._shapes = form.shapes
        self._located: dict[tuple[str, Any], tuple[int, float]] = {}
        # Where each arm's reward is one cell: that parameter, and the cells if not all in order.
        self._at_arms: tuple[int, Array | None] | None = None
        arms, found = program.arms, program.derive(reward_cells)
        if found and arms.columns.keys() >= set(program.schema.reward_reads):
            where = found[1].one((), arms.columns, len(arms))[0]
            in_order = np.array_equal(where, np.arange(self._cells[found[0]].a.size))
            self._at_arms = found[0], None if in_order else np.array(where)

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        if len(outcomes) > 1:
            return None
        link = self._links[outcome := outcomes[0]]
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

    def _reward_cells(self, columns: Columns, n: int) -> tuple[Cells, Array] | None:
        if (found := self._program.derive(reward_cells)) is None:
            return None
        return self._cells[found[0]], found[1].one((), columns, n)[0]

    def chances_within(
        self, name: str, lower: float, upper: float, seed: Any, looking: bool = False
    ) -> Callable[[Columns, int], Array]:
        if (found := self._program.derive(quantity_cells, name)) is None:
            return super().chances_within(name, lower, upper, seed)

        def chances(columns: Columns, n: int) -> Array:
            cells, where = self._cells[found[0]], found[1].one((), columns, n)[0]
            below, within = cells.cdf(cells.a[where], cells.b[where], np.array([[lower], [upper]]))
            return within - below

        return chances

    def independent_rewards(self, columns: Columns, n: int) -> Any:
        found = self._reward_cells(columns, n)
        return found[0].marginals(found[1]) if found and np.unique(found[1]).size == n else None

    def reward_quantiles(
        self, columns: Columns, n: int, level: float, rng: np.random.Generator
    ) -> Array:
        if (found := self._reward_cells(columns, n)) is None:
            return super().reward_quantiles(columns, n, level, rng)
        cells, where = found
        return cells.quantile(cells.a[where], cells.b[where], level)

    def reward_moments(
        self, columns: Columns, n: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if (found := self._reward_cells(columns, n)) is None or not isinstance(
            found[0], NormalCells
        ):
            return super().reward_moments(columns, n, rng)
        return found[0].mean()[found[1]], found[0].b[found[1]] ** -0.5

    def reward_sample(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator, kept: dict[str, Any]
    ) -> tuple[Array, Array]:
        if (found := self._reward_cells(columns, n)) is None or found[0].a.size > 4 * n:
            return super().reward_sample(columns, n, size, rng, kept)
        cells, where = found
        state, uses = cells.a + 1j * cells.b, kept.get("uses", 0)
        if uses % _REUSES == 0:
            kept["draws"], kept["state"] = np.ascontiguousarray(cells.sample(size, rng).T), state
        for cell in (state != kept["state"]).nonzero()[0]:
            kept["draws"][cell] = cells.sample_cell(cell, size, rng)
        kept["state"], kept["uses"] = state, uses + 1
        return kept["draws"][where].T, np.ones(size)

    def centre(self) -> Theta:
        return [c.mean().reshape(shape) for c, shape in zip(self._cells, self._shapes, strict=True)]

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        return [
            cells.sample(chains * draws, rng).reshape(-1, *shape)
            for cells, shape in zip(self._cells, self._shapes, strict=True)
        ]
