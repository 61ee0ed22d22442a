"""Builds the DataTree that ArviZ reads: the posterior, and groups such as `log_likelihood`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from bayesbandits.analysis.export import numbered, row_axes, to_dataset
from bayesbandits.analysis.observations import Observations, observations
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import listing
from bayesbandits.inference.draws import CHAINS, Export, ThetaDraws
from bayesbandits.loop.view import View

GROUPS = (
    "prior",
    "prior_predictive",
    "observed_data",
    "constant_data",
    "posterior_predictive",
    "log_likelihood",
    "log_prior",
    "sample_stats",
)
_MOST_NUMBERS = 2**28


def to_datatree(view: View, draws: int, context: Any, groups: Any) -> xr.DataTree:
    wanted = GROUPS if isinstance(groups, str) and groups == "all" else groups
    wanted = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)
    unknown = [name for name in wanted if name not in (*GROUPS, "posterior")]
    if unknown:
        raise ValueError(f'groups must be "all" or among {listing(GROUPS)}, not {listing(unknown)}')
    builder = _Builder(view, -(-draws // CHAINS), context)
    tree = {"posterior": builder.posterior}
    for name in wanted:
        try:
            tree[name] = getattr(builder, name)
        except _Lacking as reason:
            if not (isinstance(groups, str) and groups == "all"):
                raise ValueError(f"there is no {name}, because {reason}") from None
    return xr.DataTree.from_dict(tree)


def _with_waits(export: Export, waits: Array, view: View) -> Export:
    labels = tuple(view.model.arms.labels)
    name = free_name("mean_wait", {*export.variables, *export.reserved})
    dim = "arm" if export.coords.get("arm", labels) == labels else free_name("arm", export.coords)
    return replace(
        export,
        variables=export.variables | {name: waits},
        dims=export.dims | {name: (dim,)},
        coords=export.coords | {dim: labels},
    )


class _Lacking(Exception):
    """Raised when an ArviZ group cannot be built for this bandit. The message says why."""


class _Builder:
    def __init__(self, view: View, length: int, context: Any) -> None:
        self._view, self._size = view, CHAINS * length
        self._columns = view.columns_if_known(context)
        self._chains, self._rng = view.chains(length)
        self._export = export = self._chains.export(self._columns, len(view.arms))
        if view.unsettled and view.unsettled.learns_mean_waits:
            export = _with_waits(export, view.unsettled.mean_waits(self._chains, self._rng), view)
        if view.model.arms.region and self._columns is not None:
            export = self._with_optima(export, context)
        self.posterior = self._dataset(export, view.engine.name)
        self._sample_dims = self.posterior.attrs["sample_dims"]

    def _with_optima(self, export: Export, context: Any) -> Export:
        view, limits = self._view, self._view.loop.limits
        assert limits is not None
        if context is None and not limits.reads <= view.arms.columns.keys():
            return export
        variables, dims = dict(export.variables), dict(export.dims)
        for name, values in limits.optima(view.request(context), self._draws).items():
            own = free_name(f"optimal_{name}", variables)
            variables[own], dims[own] = values, self._program.graph.row_dims(name)
        return replace(export, variables=variables, dims=dims)

    def _dataset(self, export: Export, engine: str) -> xr.Dataset:
        model = self._view.model
        # The engine's coords lack any labels that joined an open dimension after it was built.
        members = {field.open_dim: tuple(field.codes) for field in model.open_inputs}
        export = replace(export, coords={**export.coords, **members})  # type: ignore[dict-item]
        names = model.exported_names
        variables, dims = (
            {names.get(n, n): v for n, v in d.items()} for d in (export.variables, export.dims)
        )
        export = replace(export, variables=variables, dims=dims)  # type: ignore[arg-type]
        return to_dataset(export, self._view.arms.labels, engine)

    @property
    def _program(self) -> Any:
        return self._draws.program

    @property
    def _draws(self) -> ThetaDraws:
        if not isinstance(self._chains, ThetaDraws):
            raise _Lacking(f"{self._view.model.kind} has no prior or likelihood")
        return self._chains

    @property
    def _theta(self) -> Theta:
        if self._draws.lacks_theta:
            raise _Lacking(self._draws.lacks_theta)
        return self._draws.theta

    @property
    def _in_prior_units(self) -> Theta:
        return self._theta and self._draws.in_prior_units

    @cached_property
    def _prior(self) -> ThetaDraws:
        engine: Any = self._view.engine
        return ThetaDraws(self._program, engine.prior_theta(self._size, self._rng))

    @cached_property
    def _seen(self) -> dict[str, Observations]:
        if self._view.rules.delay:
            raise _Lacking("under a Delay the outcomes seen are the successes alone")
        rows, weights = self._view.remembered()
        self._require_room(rows.count.sum(), 1)
        seen = observations(rows, weights, self._view.model.schema)
        if not seen:
            raise _Lacking("no outcome has been seen")
        return seen

    def _require_room(self, values: float, draws: int) -> None:
        if values * draws > _MOST_NUMBERS:
            raise ValueError(
                f"{int(values):,} outcomes times {draws:,} draws are over {_MOST_NUMBERS:,} "
                "numbers. Ask for fewer draws, or use diagnose(), which samples the rows."
            )

    def _by_row(self, values: dict[str, Array], sampled: bool) -> xr.Dataset:
        variables, coords = {}, dict[str, Any]()
        for name, array in values.items():
            axes = row_axes(self._view.model, name, array.shape[1 + sampled :], 1)
            dims, coords = [f"{name}_row", *axes], coords | axes
            if sampled:
                dims, array = self._sample_dims + dims, array.reshape(CHAINS, -1, *array.shape[1:])
            variables[name] = (dims, array)
        attrs = {"sample_dims": self._sample_dims if sampled else []}
        return numbered(xr.Dataset(variables, coords, attrs))

    def _by_draw(self, work: Callable[[Observations], Array]) -> xr.Dataset:
        self._require_room(sum(prod(seen.values.shape) for seen in self._seen.values()), self._size)
        try:
            return self._by_row({name: work(seen) for name, seen in self._seen.items()}, True)
        except NotImplementedError:
            raise _Lacking("the likelihood has only a logp, and cannot be drawn from") from None

    @property
    def prior(self) -> xr.Dataset:
        return self._dataset(self._prior.export(self._columns, len(self._view.arms)), "prior")

    @property
    def observed_data(self) -> xr.Dataset:
        return self._by_row({name: seen.values for name, seen in self._seen.items()}, False)

    @property
    def constant_data(self) -> xr.Dataset:
        """The inputs of the observed rows.

        Each outcome has its own rows, so an input that several outcomes read appears once for each,
        as "<input>_<outcome>".
        """
        schema, variables, coords = self._view.model.schema, {}, dict[str, Any]()
        reads = [(n, outcome) for outcome in self._seen for n in schema.outcome_reads[outcome]]
        for name, outcome in reads:
            if name in schema.inputs:
                values = schema.inputs[name].as_given(self._seen[outcome].batch.columns[name])
                axes = row_axes(self._view.model, name, values.shape[1:], 1)
                dims, coords = [f"{outcome}_row", *axes], coords | axes
                shared = [read for read, _ in reads].count(name) > 1
                variables[f"{name}_{outcome}" if shared else name] = (dims, values)
        return numbered(xr.Dataset(variables, coords, {"sample_dims": []}))

    @property
    def log_prior(self) -> xr.Dataset:
        values = self._program.space.log_priors(self._in_prior_units)
        # A multivariate prior has one density for the whole of its last axes.
        dims = {n: self._export.dims.get(n, ())[: v.ndim - 1] for n, v in values.items()}
        export = Export(None, values, dims, self._export.coords)
        return self._dataset(export, self._view.engine.name)

    @property
    def prior_predictive(self) -> xr.Dataset:
        return self._by_draw(lambda seen: seen.replicates(self._prior, self._rng)[:, 0])

    @property
    def posterior_predictive(self) -> xr.Dataset:
        return self._by_draw(lambda seen: seen.replicates(self._draws, self._rng)[:, 0])

    @property
    def log_likelihood(self) -> xr.Dataset:
        # ArviZ's loo raises on ties, which a discrete θ gives, as does a row that reads no θ.
        jitter = 1e-10 * self._rng.random((self._size, 1))
        return self._by_draw(lambda seen: seen.log_likelihood(self._program, self._theta) + jitter)

    @property
    def sample_stats(self) -> xr.Dataset:
        if self._view.rules.delay or self._view.agent.censored:
            raise _Lacking("while decisions are silent, the density also reads the waits")
        program, (rows, weights) = self._program, self._view.remembered()
        with np.errstate(all="ignore"):
            _, log_prior, potential = program.space.unpack(program.space.pack(self._in_prior_units))
        lp = log_prior + potential
        for batch in rows.batches(program.schema, weights):
            lp = lp + program.likelihoods[batch.outcome].total(self._theta, batch.grouped())
        stats = {"lp": lp, **self._export.stats}
        variables = {n: (self._sample_dims, v.reshape(CHAINS, -1).copy()) for n, v in stats.items()}
        coords = {dim: self.posterior[dim] for dim in self._sample_dims}
        return xr.Dataset(variables, coords, self.posterior.attrs)
