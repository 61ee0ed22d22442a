"""Closed-form posteriors of the continuous parameters, one for each discrete state.

A *state* is one joint value of all the discrete parameters.
"""

from copy import copy
from typing import Any, Protocol, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.conjugate.engine import CELLS, Cells, increments
from bayesbandits.inference.gaussian.core.root import RootGaussian
from bayesbandits.inference.gaussian.noise import Variance
from bayesbandits.model.closed_forms.conjugacy import conjugate_form_given_states
from bayesbandits.model.closed_forms.gaussian import gaussian_form_given_states
from bayesbandits.model.kernels.likelihood import IMPOSSIBLE
from bayesbandits.model.program import Program

_MOST_NUMBERS = 2**24


class Conditional(Protocol):
    def given(self, batch: Batch) -> tuple["Conditional", Array]:
        """Return the posteriors after some rows, and those rows' log evidence for each state."""

    def sample(self, states: Array, rng: np.random.Generator) -> Theta:
        """Draw the continuous parameters once for each listed state."""


def conditional_part(program: Program, states: Theta) -> Conditional:
    try:
        return ConjugateByState(program, states)
    except Unsuitable as not_conjugate:
        try:
            return GaussianByState(program, states)
        except Unsuitable as not_gaussian:
            reasons = " and ".join(dict.fromkeys(map(str, (not_conjugate, not_gaussian))))
            raise Unsuitable(f"given the discrete parameters, {reasons}") from None


def _require_room(numbers: int) -> None:
    if numbers > _MOST_NUMBERS:
        raise Unsuitable("a posterior for each of their values would be too large")


class ConjugateByState(Stateful):
    """A conjugate posterior for each state, where the states differ only in their priors.

    Each parameter's `Cells` holds all its elements under the first state, then all under the
    second, and so on.
    """

    learned = ("_cells",)

    def __init__(self, program: Program, states: Theta) -> None:
        self._program, self._count = program, len(states[0])
        _require_room(self._count * program.theta_size)
        form = program.derive(conjugate_form_given_states)
        self._links, self._shapes = form.links, form.shapes
        self._cells: list[Cells] = [CELLS[family](*params) for family, params in form.priors]

    @np.errstate(all="ignore")
    def given(self, batch: Batch) -> tuple[Self, Array]:
        link, new = self._links[batch.outcome], copy(self)
        old = self._cells[link.parameter]
        where, known = link.locate.one((), batch.columns, len(batch))
        possible, a, b = increments(link.family, batch.columns[batch.outcome], known, old)
        if not possible.all():
            raise self._program.impossible(batch.outcome, batch.row(possible.argmin()))
        touched, position = np.unique(where, return_inverse=True)
        more_a, more_b = np.zeros((len(touched), *old.a.shape[1:])), np.zeros(len(touched))
        np.add.at(more_a, position, (a.T * batch.weights).T)
        np.add.at(more_b, position, b * batch.weights)
        index = np.arange(self._count)[:, None] * (len(old.a) // self._count) + touched
        new._cells = list(self._cells)
        cells = new._cells[link.parameter] = old.copy()
        cells.a[index] += more_a
        cells.b[index] += more_b
        return new, (cells.log_normaliser(index) - old.log_normaliser(index)).sum(1)

    def sample(self, states: Array, rng: np.random.Generator) -> Theta:
        theta = []
        for cells, shape in zip(self._cells, self._shapes, strict=True):
            width = len(cells.a) // self._count
            index = states[:, None] * width + np.arange(width)
            theta.append(cells.sample_cells(index, rng).reshape(len(states), *shape))
        return theta


class GaussianByState(Stateful):
    """A Gaussian posterior for each state.

    If the states only shift the means, they share one covariance root. Otherwise each has its own.
    """

    def __init__(self, program: Program, states: Theta) -> None:
        self._states = states
        self._form = form = program.derive(gaussian_form_given_states)
        count = len(states[0])
        self._roots = 1 if form.shared_covariance else count
        _require_room(max(count * form.size, self._roots * form.size**2))
        identities = np.tile(np.eye(form.size), (self._roots, 1, 1))
        self._z = RootGaussian(np.zeros((count, 1, form.size)), identities)
        self._variance = Variance(form.variance, 0.0, np.zeros(count))

    def state(self) -> dict[str, Any]:
        return {"z": list(self._z), "variance": list(self._variance)}

    def restore(self, state: dict[str, Any]) -> None:
        self._z, self._variance = RootGaussian(*state["z"]), Variance(*state["variance"])

    @np.errstate(all="ignore")
    def given(self, batch: Batch) -> tuple[Self, Array]:
        z, misfit, evidence = self._z, 0.0, 0.0
        for row, weight in enumerate(batch.weights.tolist()):
            columns = {name: column[row : row + 1] for name, column in batch.columns.items()}
            slopes, offsets, sds = self._form.designs[batch.outcome].batch(self._states, columns, 1)
            slopes, sds = slopes[: self._roots, None], sds.reshape(-1, 1, 1)[: self._roots]
            errors = columns[batch.outcome].item() - offsets.reshape(-1, 1, 1) - z.mean @ slopes.mT
            projected, precision = z.project(slopes), weight / sds**2
            update = z.potter(projected, projected @ projected.mT, precision, precision * errors)
            z, misfit = z.after(update), misfit + (errors * update.step).ravel()
            evidence -= (np.log(update.growth) / 2 + weight * np.log(sds)).ravel()
        new = copy(self)
        new._variance, by_misfit = self._variance.after(float(batch.weights.sum()), misfit)
        new._z, total = z, evidence + by_misfit
        return new, np.where(np.isfinite(total), total, IMPOSSIBLE)

    def sample(self, states: Array, rng: np.random.Generator) -> Theta:
        z = rng.standard_normal((len(states), self._form.size))
        owners = states % self._roots
        for owner in np.unique(owners):
            z[owners == owner] = self._z.take(owner).spread(z[owners == owner])
        variance = self._variance._replace(misfit=self._variance.misfit[states])
        variances = variance.draw(len(states), rng)
        z = z * np.sqrt(variances)[:, None] + self._z.mean[states, 0]
        return self._form.theta.batch([z, variances, *(values[states] for values in self._states)])
