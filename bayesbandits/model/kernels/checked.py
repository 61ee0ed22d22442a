"""Checks a generated function against PyTensor, before any of its results is used.

The *probe* rows are a few made-up, valid rows of the model.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.kernels.oracle import Leaves, Oracle

type Function = Callable[..., list[Array]]
type Arguments = tuple[Theta, Columns | None, int]

log = logging.getLogger("bayesbandits")

_TOLERANCE = 1e-6  # PyTensor keeps some constants, and their logarithms, in single precision
_MANY_ROWS = 2000


class Truth:
    """The reference values of some outputs: PyTensor's evaluation of the graph as `written`.

    Rewrites are meant to change the values that the written graph computes badly, such as log(1 -
    sigmoid(40)). Only for such values is PyTensor's result for the `rewritten` graph accepted too.
    """

    def __init__(
        self, written: Sequence[Variable], rewritten: Sequence[Variable], leaves: Leaves
    ) -> None:
        self._written, self._rewritten, self._leaves = written, rewritten, leaves

    @cached_property
    def function(self) -> Oracle:
        return Oracle(self._written, self._leaves)

    @cached_property
    def _perturbed(self) -> Oracle:
        return Oracle(self._written, self._leaves, perturbed=True)

    @cached_property
    def _stable(self) -> Oracle:
        return Oracle(self._rewritten, self._leaves)

    @np.errstate(all="ignore")
    def allows(self, found: Sequence[Array], arguments: Arguments) -> bool | None:
        """Tell whether the outputs for one θ are right, or None if PyTensor gives no number."""
        try:
            expected = [np.asarray(value, float) for value in self.function(*arguments)]
        except Exception:  # as when these parameters are invalid
            return None
        for i, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            if np.shape(ours) != theirs.shape:
                return False
            ours = np.asarray(ours, float)
            differs = ~_close(ours, theirs)
            if differs.any():
                differs &= ~self._explained_by_rounding(i, ours, theirs, arguments)
                if differs.any():
                    log.debug("output %d is %s, not %s", i, ours[differs][:3], theirs[differs][:3])
                    return False
        return all(np.isfinite(value).any() or not value.size for value in expected) or None

    def _explained_by_rounding(
        self, i: int, ours: Array, theirs: Array, arguments: Arguments
    ) -> Array:
        """Return a boolean mask of the mismatches in output `i` due to rounding or overflow."""
        try:
            noise = np.max([abs(self._perturbed(*arguments)[i] - theirs) for _ in range(3)], axis=0)
        except Exception:
            noise = np.full(theirs.shape, np.nan)
        explained = np.isfinite(noise) & (abs(ours - theirs) <= 4 * noise)
        lost = ~(noise < 0.01 * abs(theirs)) & (noise != 0)
        if lost.any():
            stable = np.asarray(self._stable(*arguments)[i], float)
            explained |= lost & (_close(ours, stable) | ~np.isfinite(ours) & ~np.isfinite(theirs))
        return explained


def _close(ours: Array, theirs: Array) -> Array:
    size = abs(theirs)
    floor = _TOLERANCE * min(1e-2, float(size.max(initial=0, where=np.isfinite(size)))) + 1e-12
    return np.isclose(ours, theirs, _TOLERANCE, floor, equal_nan=True)


class Checked:
    """A function that uses the first of several implementations that agrees with PyTensor.

    Each of `ways` builds one implementation, and `otherwise` builds the fallback. Each is tested on
    the arguments of the first call, and on the model's probe rows. The one that passes is given to
    `install`, so that later calls go straight to it.
    """

    def __init__(
        self,
        ways: Sequence[Callable[[], Function]],
        otherwise: Callable[[], Function],
        truth: Truth,
        probes: Callable[[Columns | None], Sequence[tuple[Columns | None, int]]],
        install: Callable[[Function], None],
        batched: bool = False,
    ) -> None:
        self._ways, self._otherwise, self._truth = ways, otherwise, truth
        self._probes, self._install, self._batched = probes, install, batched
        self._written: dict[int, Function] = {}
        self._function: Function = self._check_and_call
        self._trials = 0
        self.way = 0  # the position of the one in use

    def __call__(
        self, theta: Theta, columns: Mapping[str, Any] | None = None, n: int = 0, rng: Any = None
    ) -> list[Array]:
        return self._function(theta, columns, n)

    def _write(self, way: int) -> Function:
        if way not in self._written:
            self._written[way] = [*self._ways, self._otherwise][way]()
        return self._written[way]

    def _check_and_call(self, theta: Theta, columns: Columns | None, n: int) -> list[Array]:
        self._trials = trials = self._trials + 1
        # While calls give nothing to compare with, check only when their count is a power of 2.
        if trials > 8 and trials & (trials - 1) and self.way in self._written:
            return self._written[self.way](theta, columns, n)
        for way in range(self.way, len(self._ways)):
            try:
                function = self._write(way)
                found = function(theta, columns, n)
                verdicts = list(self._verdicts(function, found, (theta, columns, n)))
            except Exception as error:  # if the arguments are at fault, the last way says so
                log.debug("a generated function failed", exc_info=error)
                continue
            if False not in verdicts:
                self._adopt(way, function if True in verdicts else None)
                return found
        function = self._write(len(self._ways))
        found = function(theta, columns, n)
        self._adopt(len(self._ways), function)
        return found

    def _adopt(self, way: int, function: Function | None) -> None:
        if way > self.way:
            log.info("a generated function does not match PyTensor, so a slower one takes over")
        self.way, self._function = way, function or self._check_and_call
        if function:
            self._install(function)

    def _verdicts(
        self, function: Function, found: list[Array], arguments: Arguments
    ) -> Iterator[bool | None]:
        theta, columns, n = arguments
        probes = self._probes(columns)
        if self._batched:
            picks = np.unique(np.linspace(0, len(theta[0]) - 1, 3, dtype=int))[: len(theta[0])]
            yield from self._each(found, arguments, picks[: 1 if n > _MANY_ROWS else None])
            theta = [values[picks] for values in theta]
        else:
            yield self._truth.allows(found, arguments)
            # A first θ is often all zeros, which would hide most mistakes.
            if not probes and len(theta):
                probes = [(columns, n)]
            theta = list(map(_nudged, theta))
        for rows, count in probes:
            trial = (theta, rows, count)
            try:
                found = function(*trial)
            except Exception:
                continue  # made-up arguments may be invalid
            if self._batched:
                yield from self._each(found, trial, range(len(picks)))
            else:
                yield self._truth.allows(found, trial)

    def _each(self, found: list[Array], arguments: Arguments, picks: Any) -> Iterator[bool | None]:
        theta, columns, n = arguments
        if any(len(values) != len(theta[0]) for values in found):
            yield False
            return
        for i in picks:
            one = [values[i] for values in theta]
            yield self._truth.allows([values[i] for values in found], (one, columns, n))


def _nudged(value: Array) -> Array:
    """Return floats shrunk by a random factor, with zeros made slightly positive.

    Signs are kept, and probabilities stay below 1. Integers are returned unchanged.
    """
    value = np.asarray(value)
    if value.dtype.kind != "f":
        return value
    steps = np.random.default_rng(0).uniform(0.7, 0.95, value.shape)
    return np.where(value == 0, 1 - steps, value * steps).astype(value.dtype)
