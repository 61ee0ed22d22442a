"""Reads a sparse Jacobian off an affine function, with a few probes for any number of inputs.

Inputs that reach different outputs can be stepped in one probe (Curtis, Powell and Reid, 1974).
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
    """Where a Jacobian is not zero, row by row. A last column holds the function's value at 0."""

    probes: Array  # by probe and input. The last is all zeros.
    starts: Array  # of each output's entries
    inputs: Array  # by entry
    outputs: Array
    probe_of: Array

    @classmethod
    def find(cls, function: Callable[[Array], Array], classes: Array) -> Self | None:
        """Return None if two inputs of one class reach the same output.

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
        """Turn a function's values, by case, probe and output, into entries by case."""
        slopes = (probed - probed[:, -1:]) * (1 / STEP)
        slopes[:, -1] = probed[:, -1]
        return slopes[:, self.probe_of, self.outputs]

    def matrix(self, entries: Array) -> sparse.csr_array:
        """Return the matrix that multiplies the inputs followed by a 1."""
        shape = len(self.starts) - 1, self.probes.shape[1] + 1
        return sparse.csr_array((entries, self.inputs, self.starts), shape)

    def expand(self, outputs: Array) -> tuple[Array, Array]:
        """List the entries of some outputs. Also return which of the outputs each belongs to."""
        lengths = np.diff(self.starts)[outputs]
        owners = np.repeat(np.arange(len(outputs)), lengths)
        shifts = self.starts[outputs + 1] - lengths.cumsum()
        return np.arange(len(owners)) + shifts[owners], owners


def _colours(reached: Array) -> Array:
    """Give each class the first probe in which no other class reaches its outputs."""
    taken, colours = list[Array](), []
    for own in reached:
        colour = next((c for c, other in enumerate(taken) if not other[own].any()), len(taken))
        if colour == len(taken):
            taken.append(np.zeros_like(own))
        taken[colour] |= own
        colours.append(colour)
    return np.array(colours)
