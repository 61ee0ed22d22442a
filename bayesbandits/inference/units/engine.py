"""Runs an engine on rows in standard units, and puts its answers back in the user's units.

The units follow the rows, so the prior is partly learned from them (empirical Bayes). They are
estimated again whenever the rows have doubled, and after a row that lies far outside them.

*Standard* rows have been centred and scaled, as `Units` describes. A *builder* is one of the
library's functions that make a model.
"""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import astuple
from math import inf
from typing import Any, Self, cast

import numpy as np
from scipy.linalg.blas import ddot

from bayesbandits.data.batch import Batch
from bayesbandits.data.model import ARM, LARGEST_SQUARED, OUTCOME
from bayesbandits.data.types import Array, Columns, Row, Theta
from bayesbandits.inference.base import BaseEngine, Fading, Install, Marginals, ModelEngine
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.evidence import Evidence
from bayesbandits.inference.ladder import Build, jumped
from bayesbandits.inference.units.estimates import Units, estimate
from bayesbandits.model.closed_forms.standard import standard_form
from bayesbandits.model.program import Program

# Under a discount the rows stop growing, so the units are estimated again after this many.
_MOST_BETWEEN_ESTIMATES = 100
# A row is far out if its squared size is this many times the usual one, and twice the largest so
# far.
_FAR = 25.0
# A prior sd that the user gave drifts with the learned variance between estimates. The next
# estimate then comes after only this share of the usual wait.
_SOONER = 0.05


def with_learned_units(program: Program, rng: np.random.Generator, build: Build) -> BaseEngine:
    """Return an engine that learns the rows' units, and wraps the engine that `build` makes.

    Raise `Unsuitable` unless the model is a builder's, with a setting left to be learned.
    """
    inner = cast("ModelEngine", build(program.derive(standard_form).program, rng))
    kind = FadingUnitsEngine if isinstance(inner, Fading) else UnitsEngine
    return kind(program, jumped(rng), build, inner)


class UnitsEngine(ModelEngine):
    learned = ("_rng", "_inner", "_evidence", "_seen", "_due", "_usual", "_far")

    def __init__(
        self, program: Program, rng: np.random.Generator, build: Build, inner: ModelEngine
    ) -> None:
        super().__init__(program, rng)
        self._form = form = program.derive(standard_form)
        self._build, self._inner = build, inner
        self._units, self._evidence = Units.as_written(form), Evidence(program)
        self._seen = self._due = 0.0  # the rows so far, and the count at the next estimate
        self._usual, self._far = 1.0, _FAR  # the mean squared length of standard features

    def state(self) -> dict[str, Any]:
        return super().state() | {"units": list(astuple(self._units))}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._units = Units(*state["units"])

    def reseed(self, rng: np.random.Generator) -> None:
        self._rng = jumped(rng)
        self._inner.reseed(rng)

    # Learning

    def _standard(self, rows: Row) -> Row:
        """Return one row, or columns of rows, converted from the user's units to standard units."""
        units, arms, y = self._units, rows[ARM], rows[OUTCOME]
        if self._form.has_features:
            x = rows["x"]
            features, offsets = units.features(x), units.offsets(x, arms)
        else:
            is_one = type(arms) is int
            features = units.gains if is_one else np.full((*np.shape(y), 1), units.gains)
            offsets = units.zeros.item(arms) if is_one else units.zeros[arms]
        if self._form.family == "Normal":
            y = (y - offsets) / units.unit
        return {ARM: arms, "x": features, OUTCOME: y}

    def _size(self, squared_length: Any, y: Any) -> Any:
        """Return a measure of how extreme a standard row is.

        It is the features' `squared_length` over its mean in earlier rows. Unless the outcome is
        Bernoulli, the square of `y`, in units of the outcomes' spread, is added.
        """
        units, size = self._units, squared_length / self._usual
        if self._form.family == "Bernoulli":
            return size
        if not units.spread:
            return np.where(y, inf, size)
        y = y * (units.unit / units.spread)
        return size + y * y

    def _prepare(
        self, row: Row, weight: float, prepare: Callable[[Row], Install | None]
    ) -> Install | None:
        if self._seen + weight >= self._due:
            return None
        standard = self._standard(row)
        x = standard["x"]
        if not self._size(ddot(x, x), float(standard[OUTCOME])) < self._far:
            return None
        try:
            step = prepare(standard)
        except ValueError:
            return None  # `fit` names the fault in the user's units
        if step is None:
            return None

        def install() -> None:
            step()
            self._evidence.append(OUTCOME, row, weight)
            self._seen += weight

        return install

    def prepare(self, outcomes: Sequence[str], row: Row) -> Install | None:
        return self._prepare(row, 1.0, lambda standard: self._inner.prepare(outcomes, standard))

    def _refuse_impossible(self, batch: Batch) -> None:
        sizes = [abs(column).reshape(len(batch), -1).max(1) for column in batch.columns.values()]
        y, bad = batch.columns[OUTCOME], np.max(sizes, 0) > LARGEST_SQUARED
        if self._form.family != "Normal":
            bad |= (y < 0) | (y > (1 if self._form.family == "Bernoulli" else inf))
        if bad.any():
            raise self._program.impossible(OUTCOME, batch.row(int(bad.argmax())))

    def _converted(self, batch: Batch) -> Batch:
        return Batch(OUTCOME, self._standard(batch.columns), batch.weights)

    def _largest_size(self, standard: Batch) -> float:
        x = standard.columns["x"]
        return float(self._size(np.vecdot(x, x), standard.columns[OUTCOME]).max())

    @np.errstate(over="ignore")
    def fit(self, batches: Sequence[Batch]) -> Self:
        added = Batch.join(*batches)
        self._refuse_impossible(added)
        new, standard = copy(self), self._converted(added)
        new._evidence, new._seen = self._evidence.plus([added]), self._seen + added.weights.sum()
        if new._seen < self._due and self._largest_size(standard) < self._far:
            new._inner = self._inner.fit([standard])
            return new
        new._evidence = new._evidence.extended([])
        (rows,) = new._evidence.batches()
        units = estimate(self._form, rows)
        if self._seen and units.is_close_to(self._units, self._form.holds_prior_sd):
            new._inner = self._inner.fit([standard])
        else:
            new._units = units
            new._far = _FAR
            new._rng = jumped(self._rng)
            standard = new._converted(rows)
            empty = self._build(self._form.program, deepcopy(self._rng))
            new._inner = cast("ModelEngine", empty).fit([standard])
            x = standard.columns["x"]
            new._usual = float(np.average(np.vecdot(x, x), weights=rows.weights)) or 1.0
        record = new._largest_size(new._converted(added))
        new._far = max(new._far, 2 * record if record < inf else 0)
        wait = max(rows.weights.sum(), min(new._seen, _MOST_BETWEEN_ESTIMATES))
        new._due = new._seen + wait * (_SOONER if self._form.holds_prior_sd else 1)
        return new

    # Drawing

    def _theta(self, standard: Theta) -> Theta:
        """Return one θ, or a batch of them, converted from standard units to the user's units."""
        *variance, weights = standard
        if self._form.has_features:
            weights = self._units.weights(weights)
        else:
            weights = self._units.weights(weights[..., None])[..., 0]
        return [*(values * self._units.unit**2 for values in variance), weights]

    def _converted_draws(self, standard: ThetaDraws) -> ThetaDraws:
        weights = standard.weights if standard.is_whole else None
        draws = ThetaDraws(self._program, self._theta(standard.theta), weights, self._centre)
        draws.attrs, draws.stats = standard.attrs, standard.stats
        *variance, own = standard.theta
        means = 0 if self._form.has_features else self._form.prior_means
        draws.in_prior_units = [*variance, own + means]
        return draws

    def draw(self) -> Theta:
        return self._theta(self._inner.draw())

    def draws(self, size: int, rng: np.random.Generator) -> ThetaDraws:
        return self._converted_draws(self._inner.draws(size, rng))

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        return self._converted_draws(self._inner.chains(length, rng))

    def prior_theta(self, size: int, rng: np.random.Generator) -> Theta:
        return self._theta(self._inner.prior_theta(size, rng))

    def _centre(self) -> Theta | None:
        centre = self._inner._centre()
        return centre and self._theta(centre)

    def _inner_rows(self, columns: Columns, n: int) -> tuple[Columns, Any, float]:
        """Return standard inputs, and the offsets and the factor that convert their rewards."""
        units, arms = self._units, columns[ARM]
        if self._form.family == "Poisson":
            is_all = columns is self._program.arms.columns
            return self._form.program.arms.columns if is_all else columns, 0.0, units.gains.item()
        x = columns["x"] if self._form.has_features else np.ones((n, 1))
        return {ARM: arms, "x": units.features(x)}, units.offsets(x, arms), units.unit

    def draw_rewards(self, columns: Columns, n: int, scale: float = 1.0) -> Array:
        if not self._form.is_plain:
            return super().draw_rewards(columns, n, scale)
        if self._form.family == "Normal" and not self._form.has_features:
            drawn = self._inner.draw_at_arms({"x": self._units.gains}, None, scale)
            if drawn is not None:
                return (drawn * self._units.unit + self._units.zeros)[columns[ARM]]
        rows, offsets, factor = self._inner_rows(columns, n)
        return self._inner.draw_rewards(rows, n, scale) * factor + offsets

    def draw_at_arms(self, contexts: Any, n: int | None, scale: float) -> Array | None:
        if not (self._form.is_plain and self._form.has_features):
            return None
        units, x = self._units, contexts["x"]
        drawn = self._inner.draw_at_arms({"x": units.features(x)}, n, scale)
        if drawn is None or self._form.family == "Bernoulli":
            return drawn
        return drawn * units.unit + x[..., units.anchor, None] * units.zeros

    def draws_for_rewards(
        self, columns: Columns, n: int, size: int, rng: np.random.Generator
    ) -> ThetaDraws:
        if not self._form.is_plain:
            return self.draws(size, rng)
        drawn = self._inner.draws_for_rewards(self._inner_rows(columns, n)[0], n, size, rng)
        return self._converted_draws(cast("ThetaDraws", drawn))

    def marginals(self, columns: Columns, n: int, name: str | None = None) -> Marginals | None:
        if name is not None or not self._form.is_plain:
            return None
        rows, offsets, factor = self._inner_rows(columns, n)
        standard = self._inner.marginals(rows, n)
        return standard and standard.rescaled(factor, offsets)

    # The remaining properties delegate to the inner engine.

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._inner.name

    @property
    def why(self) -> str:  # type: ignore[override]
        return f"{self._inner.why}, in units that are learned from the rows"

    @property
    def assurance(self) -> str:  # type: ignore[override]
        return self._inner.assurance

    @property
    def doubt(self) -> str:  # type: ignore[override]
        return self._inner.doubt


class FadingUnitsEngine(UnitsEngine, Fading):
    def discount(self, factor: float) -> None:
        cast("Fading", self._inner).discount(factor)
        self._evidence.discount(factor)

    def prepare_aged(self, outcomes: Sequence[str], row: Row, weight: float) -> Install | None:
        inner = cast("Fading", self._inner)
        return self._prepare(row, weight, lambda own: inner.prepare_aged(outcomes, own, weight))
