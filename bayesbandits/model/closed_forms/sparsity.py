"""Finds the sparse Jacobian of an affine function, from a few evaluations of the function.

A *probe* is a test vector of inputs, for a finite difference. Inputs that affect different outputs
can be stepped in the same probe (Curtis, Powell and Reid, 1974). The caller proposes *classes* of
inputs that may be stepped together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from bayesbandits.data.types import Array
from bayesbandits.model.closed_forms.coefficients import STEP

# A response this small, relative to the probe's largest, is rounding error.
_NEGLIGIBLE = 1e-11


@dataclass(frozen=True)
class Pattern:
    """The positions of a Jacobian's nonzero entries, in compressed sparse row form.

    An extra last column holds the function's value at 0.
    """

    probes: Array  # with shape (probes, inputs). The last probe is all zeros.
    starts: Array  # where each output's entries start
    inputs: Array  # for each entry, as are the next two
    outputs: Array
    probe_of: Array

    @classmethod
    def find(cls, function: Callable[[Array], Array], classes: Array) -> Self | None:
        """Return the pattern of `function`, or None if two inputs of one class affect one output.

        `function` takes and returns a matrix, with one row for each probe.
        """
        size, rng = len(classes), np.random.default_rng(0)
        members = classes == np.arange(classes.max() + 1)[:, None]
        marks = rng.uniform(1, 2, size)
        (base,) = function(np.zeros((1, size)))
        plain, placed, marked = (
            (function(members * (STEP * weights)) - base) / STEP
            for weights in (1.0, np.arange(size) + 1.0, marks)
        )
        reached = abs(marked) > _NEGLIGIBLE * abs(marked).max(1, keepdims=True)
        owners, outputs = reached.nonzero()
        inputs = (
            np.nan_to_num(placed[reached] / plain[reached]).round().clip(1, size).astype(int) - 1
        )
        if not np.allclose(plain[reached] * marks[inputs], marked[reached], 1e-6, 0):
            return None
        colours = _colours(reached)
        count = colours.max() + 1
        # Every output gets an entry, if only for its constant.
        constants = np.flatnonzero((base != 0) | ~reached.any(0))
        inputs = np.append(inputs, np.full(len(constants), size))
        outputs = np.append(outputs, constants)
        probe_of = np.append(colours[owners], np.full(len(constants), count))
        order = np.lexsort([inputs, outputs])
        probes = STEP * (colours[classes] == np.arange(count + 1)[:, None])
        starts = np.append(0, np.bincount(outputs).cumsum())
        return cls(probes, starts, inputs[order], outputs[order], probe_of[order])

    def entries(self, probed: Array) -> Array:
        """Return the nonzero entries of several Jacobians, with shape (functions, entries).

        `probed` holds the values at the probes, with shape (functions, probes, outputs).
        """
        slopes = (probed - probed[:, -1:]) * (1 / STEP)
        slopes[:, -1] = probed[:, -1]
        return slopes[:, self.probe_of, self.outputs]

    def matrix(self, entries: Array) -> sparse.csr_array:
        """Return the sparse matrix, with these entries, that maps [inputs, 1] to the outputs."""
        shape = len(self.starts) - 1, self.probes.shape[1] + 1
        return sparse.csr_array((entries, self.inputs, self.starts), shape)

    def expand(self, outputs: Array) -> tuple[Array, Array]:
        """Return the indices of these outputs' entries, and each entry's position in `outputs`."""
        lengths = np.diff(self.starts)[outputs]
        owners = np.repeat(np.arange(len(outputs)), lengths)
        shifts = self.starts[outputs + 1] - lengths.cumsum()
        return np.arange(len(owners)) + shifts[owners], owners


def _colours(reached: Array) -> Array:
    """Return a probe number for each class, so that classes in one probe share no output.

    `reached` is a boolean mask of the outputs that each class affects. The colouring is greedy.
    """
    taken, colours = list[Array](), []
    for own in reached:
        colour = next((c for c, other in enumerate(taken) if not other[own].any()), len(taken))
        if colour == len(taken):
            taken.append(np.zeros_like(own))
        taken[colour] |= own
        colours.append(colour)
    return np.array(colours)
