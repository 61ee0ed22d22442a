"""Closed-form posteriors of the continuous parameters, one for each discrete state."""

from collections.abc import Sequence
from copy import copy
from typing import Protocol, Self

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.state import Stateful
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.conjugate.families import CELLS, Cells, increments
from bayesbandits.inference.gaussian.linear import SMALLEST_GAMMA
from bayesbandits.inference.gaussian.potter import potter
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
    """The states differ in their priors only. Each table of cells runs over state, then cell."""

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
    """States that only shift the means share one covariance root; others get one each."""

    learned = ("_means", "_roots", "_shape", "_scales")

    def __init__(self, program: Program, states: Theta) -> None:
        self._program, self._states = program, states
        self._form = form = program.derive(gaussian_form_given_states)
        count = len(states[0])
        roots = 1 if form.shared_covariance else count
        _require_room(max(count * form.size, roots * form.size**2))
        self._means, self._roots = (
            np.zeros((count, form.size)),
            np.tile(np.eye(form.size), (roots, 1, 1)),
        )
        self._shape, scale = form.variance or (0.0, 0.0)
        self._scales = np.full(count, scale)

    @np.errstate(all="ignore")
    def given(self, batch: Batch) -> tuple[Self, Array]:
        new, evidence = copy(self), np.zeros(len(self._means))
        design, roots = self._form.designs[batch.outcome], len(self._roots)
        for row, weight in enumerate(batch.weights.tolist()):
            columns = {name: column[row : row + 1] for name, column in batch.columns.items()}
            slopes, offsets, sds = design.batch(self._states, columns, 1)
            values = columns[batch.outcome].item() - offsets.ravel()
            evidence += new._condition(slopes[:roots], values, sds.ravel()[:roots], weight)
        return new, np.where(np.isfinite(evidence), evidence, IMPOSSIBLE)

    def _condition(self, slopes: Array, values: Array, sds: Array, weight: float) -> Array:
        noise = sds**2 / weight
        projected = (slopes[:, None] @ self._roots)[:, 0]
        spread = np.vecdot(projected, projected)
        variance = spread + noise
        gain = (self._roots @ projected[..., None])[..., 0]
        errors = values - np.vecdot(self._means, slopes)
        step, shrinkage = potter(spread, 1 / noise, errors / noise)
        self._means = self._means + gain * step[:, None]
        self._roots = self._roots - (gain * shrinkage[:, None])[..., None] * projected[:, None]
        misfit = errors**2 / (2 * variance)
        if self._form.variance:
            shape, scales = self._shape + weight / 2, self._scales + misfit
            misfit = shape * np.log(scales) - self._shape * np.log(self._scales)
            self._shape, self._scales = shape, scales
        return -misfit - np.log(variance / noise) / 2 - weight * np.log(sds)

    def sample(self, states: Array, rng: np.random.Generator) -> Theta:
        z, variance = rng.standard_normal((len(states), self._form.size)), np.ones(len(states))
        for root, members in self._by_root(states):
            z[members] = z[members] @ root.T
        if self._form.variance:
            gamma = rng.standard_gamma(self._shape, len(states))
            variance = self._scales[states] / np.maximum(gamma, SMALLEST_GAMMA)
            z *= np.sqrt(variance)[:, None]
        known = [values[states] for values in self._states]
        return self._form.theta.batch([z + self._means[states], variance, *known])

    def _by_root(self, states: Array) -> Sequence[tuple[Array, Array | slice]]:
        if len(self._roots) == 1:
            return [(self._roots[0], slice(None))]
        return [(self._roots[state], states == state) for state in np.unique(states)]
