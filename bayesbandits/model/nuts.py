"""The model's density as nutpie takes it: compiled once, with rows that can be swapped."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.expressions import rebuild
from bayesbandits.model.kernels.gradient import guarded
from bayesbandits.model.program import Program
from bayesbandits.model.recentring import Recentring
from bayesbandits.progress import report
from bayesbandits.threads import globals_lock


def density_for(program: Program, batches: Sequence[Batch], theta: Theta) -> "CompiledDensity":
    """Return the compiled log density, in its slower form if these rows need that at `theta`.

    They need it if their log likelihood is finite but its ordinary gradient is NaN or infinite.
    """
    careful = any(program.likelihoods[b.outcome].loses_gradient(theta, b) for b in batches)
    with globals_lock:
        return program.derive(_careful if careful else CompiledDensity)


def _careful(program: Program) -> "CompiledDensity":
    return CompiledDensity(program, careful=True)


class CompiledDensity:
    """The model's log density, compiled by nutpie.

    It is written in recentred coordinates, so that NUTS meets no funnel in a hierarchy.
    With `careful`, it is slower, but its gradient stays finite where the chain rule meets 0 × ∞.
    """

    def __init__(self, program: Program, careful: bool = False) -> None:
        graph, space = program.graph, program.space
        self.recentring = Recentring(program, multivariate=False)
        self._slots: dict[str, dict[str | None, str]] = {}
        self._empty: dict[str, Array] = {}
        with pm.Model(model=None) as flat:
            point = pm.Flat("point", shape=space.size)
            places = zip(space.pieces, space.slices, strict=True)
            recentred = [point[where].reshape(piece.type.shape) for piece, where in places]
            fit = {
                name: pytensor.shared(zeros, name, shape=zeros.shape)
                for name, zeros in self.recentring.no_data.items()
            }
            log_jacobian, *pieces = self.recentring.expressions(recentred, fit)
            swaps = dict(zip(space.pieces, pieces, strict=True))
            log_prior, potential, *theta = rebuild(space.expressions, swaps)
            total = log_prior + potential + log_jacobian
            for batch in program.probe_batches():
                rows = self._shared(batch)
                weights = rows.pop(None)
                leaves = {graph.columns[name]: column for name, column in rows.items() if name}
                leaves |= dict(zip(graph.theta, theta, strict=True))
                leaves[graph.n_rows] = weights.shape[0]
                (logp,) = rebuild([program.likelihoods[batch.outcome].logp], leaves)
                total += pt.sum(logp * weights)
            pm.Potential("density", guarded(total, [point]) if careful else total)
        report("Compiling the model for NUTS", is_long=True)
        self._compiled = nutpie.compile_pymc_model(flat)
        self._used = {variable.name for variable in self._compiled.shared_var_keys}

    def _shared(self, batch: Batch) -> dict[str | None, Any]:
        shared, slots = {}, self._slots.setdefault(batch.outcome, {})
        for name, column in [*batch.columns.items(), (None, batch.weights)]:
            slot = slots[name] = f"rows{len(self._empty)}"
            self._empty[slot] = column[:0]
            shared[name] = pytensor.shared(column, slot, shape=(None, *column.shape[1:]))
        return shared

    def sample(
        self, batches: Sequence[Batch], fit: Columns, **settings: Any
    ) -> tuple[Array, Array]:
        """Run NUTS on the rows, and return the draws and a boolean mask of the divergences.

        The draws are on PyMC's transformed scale, with shape (coordinates, chains, draws). `fit`
        comes from `Recentring.fit`, and sets the coordinates in which NUTS runs.
        """
        data = self._empty | dict(fit)
        for batch in batches:
            for name, slot in self._slots[batch.outcome].items():
                data[slot] = batch.weights if name is None else batch.columns[name]
        swapped = self._compiled.with_data(**{s: v for s, v in data.items() if s in self._used})
        # A blocking call would swallow Ctrl-C, and return the draws so far as if they were all.
        sampler = nutpie.sample(
            swapped, blocking=False, progress_bar=False, save_warmup=False, **settings
        )
        try:
            trace = None
            while trace is None:
                report("Sampling by NUTS")
                with suppress(TimeoutError):
                    trace = sampler.wait(timeout=0.2)
        finally:
            sampler.cancel()  # stops the threads, if they still run
        points = np.asarray(trace.posterior["point"]).transpose(2, 0, 1)
        if self.recentring.moved:
            points = self.recentring.points(points.reshape(len(points), -1), fit).reshape(
                points.shape
            )
        return points, np.asarray(trace.sample_stats["diverging"])
