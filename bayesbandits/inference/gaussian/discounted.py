"""The gaussian engine under `Discount`, which ages its rows exactly and with no refit."""

from collections.abc import Sequence

import numpy as np

from bayesbandits.data.types import Row
from bayesbandits.inference.base import Fading, Install
from bayesbandits.inference.gaussian.core.fading import FadingGaussian
from bayesbandits.inference.gaussian.linear import GaussianEngine
from bayesbandits.model.closed_forms.gaussian import GaussianForm, gaussian_form
from bayesbandits.model.program import Program

# A row costs the cube of its block's size, so beyond this it is cheaper to refit now and then.
_WIDEST = 200


def gaussian_engine(program: Program, rng: np.random.Generator) -> GaussianEngine:
    """Return a gaussian engine that discounts in place, or the plain one if that is too costly."""
    supports_discount = _supports_discount(program.derive(gaussian_form))
    return (DiscountedGaussianEngine if supports_discount else GaussianEngine)(program, rng)


def _supports_discount(form: GaussianForm) -> bool:
    table = form.table
    if table and table.members.size == form.size:
        return table.members.shape[1] <= _WIDEST
    return form.size <= _WIDEST


class DiscountedGaussianEngine(GaussianEngine, Fading):
    _storage = FadingGaussian
    _z: FadingGaussian

    def discount(self, factor: float) -> None:
        self._z.discount(factor)
        self._rows *= factor

    def prepare_aged(self, outcomes: Sequence[str], row: Row, weight: float) -> Install:
        return self.prepare(outcomes, row, weight)
