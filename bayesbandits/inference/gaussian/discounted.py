"""The gaussian engine under `Discount`, which ages its rows exactly and with no refit."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial
from math import isfinite, sqrt
from typing import Any, Self

import numpy as np
from scipy.linalg.blas import ddot

from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.types import Array, Row
from bayesbandits.inference.base import Fading, Install
from bayesbandits.inference.gaussian.blocks import BlockGaussian
from bayesbandits.inference.gaussian.fading import FadingGaussian
from bayesbandits.inference.gaussian.linear import GaussianEngine
from bayesbandits.model.closed_forms.gaussian import GaussianForm, gaussian_form
from bayesbandits.model.program import Program

# A row costs the cube of its block's size, so beyond this it is cheaper to refit now and then.
_WIDEST = 200


def gaussian_engine(program: Program, rng: np.random.Generator) -> GaussianEngine:
    """Return the form of the gaussian engine that best serves a `Discount`."""
    can_fade = _can_fade(program.derive(gaussian_form))
    return (DiscountedGaussianEngine if can_fade else GaussianEngine)(program, rng)


def _can_fade(form: GaussianForm) -> bool:
    table = form.table
    if table and table.members.size == form.size:
        return table.members.shape[1] <= _WIDEST
    return form.size <= _WIDEST


class DiscountedGaussianEngine(GaussianEngine, Fading):
    """It has a block for each arm of the model's table, until a row links them, or else one."""

    learned = ("_rng", "_fading", "_shape", "_by_arm")

    def __init__(self, program: Program, rng: np.random.Generator) -> None:
        super().__init__(program, rng)
        table = self._form.table
        self._by_arm = table is not None
        self._fading = FadingGaussian(table.members if table else np.arange(self._form.size)[None])
        self._prior = self._shape, self._scale
        self._drop_derived()

    @cached_property
    def _z(self) -> BlockGaussian:  # type: ignore[override]
        z = self._fading.as_blocks(self._form.size)
        z.aligned = self._by_arm
        return z

    @cached_property
    def _scale(self) -> float:  # type: ignore[override]
        return self._prior[1] + 0.5 * self._fading.misfit()

    def _drop_derived(self) -> None:
        vars(self).pop("_z", None)
        vars(self).pop("_scale", None)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._drop_derived()

    def discount(self, factor: float) -> None:
        self._fading.discount(factor)
        self._shape = self._prior[0] + factor * (self._shape - self._prior[0])
        self._drop_derived()

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        return self.prepare_aged(outcomes, row, 1.0)

    def prepare_aged(self, outcomes: Sequence[str], row: Row, weight: float) -> Install | None:
        if len(outcomes) > 1 or (located := self._locate(outcomes[0], row)) is None:
            return None
        return partial(self._add, located[0], located[1][None] * sqrt(weight), weight)

    def _add(self, block: int, rows: Array, weight: float) -> None:
        self._fading.add(block, rows)
        self._shape += 0.5 * weight
        self._drop_derived()

    def fit(self, batches: Sequence[Batch]) -> Self:
        new = copy(self)
        new._fading = self._fading.copy()
        for batch in batches:
            if not new._add_batch(batch):
                new._fading, new._by_arm = new._fading.joined(self._form.size), False
                new._add_batch(batch)
        return new

    def _add_batch(self, batch: Batch) -> bool:
        """Learn all the rows, or none if one of them is at no arm."""
        if len(batch) > 1:
            batch = self._program.likelihoods[batch.outcome].compress(batch)
        by_block: dict[int, list[tuple[Array, float]]] = {}
        for position, weight in enumerate(batch.weights.tolist()):
            if (located := self._locate(batch.outcome, batch.row(position))) is None:
                return False
            by_block.setdefault(located[0], []).append((located[1], weight))
        for block, found in by_block.items():
            rows, weights = zip(*found, strict=True)
            self._add(block, np.array(rows) * np.sqrt(weights)[:, None], sum(weights))
        return True

    def _locate(self, outcome: str, row: Row) -> tuple[int, Array] | None:
        """Return a row's block, and its slopes there and its value, in units of its noise."""
        table, members = self._form.table, self._fading.members
        scaled, block = np.empty(members.shape[1] + 1), None
        if table and self._by_arm and row.keys() >= self._program.arms.columns.keys():
            block = table.arms.get(table.key_of(row))
        if table and block is not None:
            scaled[:-1], offset = table.design(block, row)
            scaled[-1], noise = row[outcome] - offset, self._form.noises[block]
        else:
            linked, slopes, scaled[-1], noise = self._design(outcome, as_columns(row))
            block = int(np.count_nonzero(slopes[members], axis=1).argmax())
            scaled[:-1] = slopes[members[block]]
            if np.count_nonzero(scaled[:-1]) < len(linked):
                return None
        if not isfinite(ddot(scaled, scaled) / noise):
            raise self._program.impossible(outcome, row)
        return block, scaled / sqrt(noise)

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        table = self._form.table
        if not table or not self._by_arm:
            return None
        if n is not None:
            return super().draw_at_arms(contexts, n, scale)
        if self._form.variance:
            scale *= sqrt(self._variances(None, self._rng))
        x = table.vector(contexts)
        drawn, variances = self._fading.moments(table.slopes @ x)
        drawn += np.sqrt(variances) * self._rng.normal(0, scale, len(drawn))
        return drawn if table.offsets is None else drawn + table.offsets.dot(x)
