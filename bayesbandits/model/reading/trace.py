"""Tells a model's inputs from its constants, by tracing axes through its graph."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.math import Sum

from bayesbandits.errors import ModelError, listing
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    Substitution,
    apply,
    expand,
    params_of,
    unwrap,
    value_ancestors,
    with_size,
)
from bayesbandits.model.kernels.numpy_backend import evaluate
from bayesbandits.model.reading import refusals
from bayesbandits.model.reading.axes import NOWHERE, AxisFlow, Source
from bayesbandits.model.reading.means import NoMean, mean_of


class Trace:
    """A model with a placeholder for each random variable, and its rows worked out."""

    def __init__(self, model: pm.Model, reward: str | None) -> None:
        self.model, self.reward_name = model, reward
        self.n_rows = pt.lscalar("n_rows")
        self.theta = {rv.name: rv.type(rv.name) for rv in model.free_RVs}
        self.observed = {rv.name: evaluate(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        self.values = {
            name: pt.TensorType(widened(data.dtype), (None, *data.shape[1:]))(name)
            for name, data in self.observed.items()
        }
        self.aliases = self._aliases()
        self.data = {v.name: v for v in model.data_vars if v.name not in self.aliases}
        self.swap = Substitution(
            {model[name]: value for name, value in (self.theta | self.values).items()}
            | {model[alias]: self.values[name] for alias, name in self.aliases.items()},
            _expand_rigid_ops,
        )
        self.priors = {rv.name: self._dist(rv) for rv in model.free_RVs}
        self.likelihoods = {rv.name: self._for_any_rows(rv) for rv in model.observed_RVs}
        self.log_priors = {n: self._logp(n, dist, self.theta[n]) for n, dist in self.priors.items()}
        self.logps = {name: self._row_logp(name) for name in self.likelihoods}
        self.potentials = {v.name: self.swap(v) for v in model.potentials}
        self._refuse_empty_densities()
        self.deterministics = {v.name: self.swap(v) for v in model.deterministics}
        self.reward = self._reward()
        self.flow = self._flow()
        self.inputs, self.row_dims = self._read_rows()

    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for rv in self.model.observed_RVs:
            data = unwrap(self.model.rvs_to_values[rv])
            if data in self.model.data_vars and aliases.setdefault(data.name, rv.name) != rv.name:
                raise ModelError(
                    f"{data.name!r} is observed by both {aliases[data.name]!r} and {rv.name!r}. "
                    "Give each outcome its own placeholder."
                )
        return aliases

    def _dist(self, rv: Variable) -> Variable:
        return apply(rv.owner, [self.swap(variable) for variable in rv.owner.inputs])[rv.index]

    def _for_any_rows(self, rv: Variable) -> Variable:
        batch_ndim = rv.ndim - (rv.owner.op.ndim_supp or 0)
        if batch_ndim == 0:
            refusals.refuse_one_observation(rv)
        trailing = self.observed[rv.name].shape[1:batch_ndim]
        return self.swap(with_size(rv, (self.n_rows, *trailing)))

    def _logp(self, name: str, dist: Variable, value: Variable) -> Variable:
        try:
            # A user's logp function may bring in variables that it closes over.
            return self.swap(pm.logp(dist, value, warn_rvs=False))
        except NotImplementedError as error:
            raise ModelError(f"PyMC has no logp for {name!r}: {error}") from error

    def _refuse_empty_densities(self) -> None:
        tilted = value_ancestors(self.potentials.values())
        for name, value in self.theta.items():
            shaped = value in tilted or self.model.rvs_to_transforms[self.model[name]] is not None
            refusals.refuse_empty_density(self.priors[name], self.log_priors[name], value, shaped)

    def _row_logp(self, name: str) -> Variable:
        logp = self._logp(name, self.likelihoods[name], self.values[name])
        if logp.ndim == 0:
            raise ModelError(f"the logp of {name!r} is one number. Return one for each row.")
        return logp.sum(tuple(range(1, logp.ndim))) if logp.ndim > 1 else logp

    def _reward(self) -> Variable:
        remedy = "Pass reward=, the name of a pm.Deterministic with each row's expected reward."
        if self.reward_name is not None:
            if not isinstance(self.reward_name, str) or self.reward_name not in self.deterministics:
                raise ModelError(
                    f"reward={self.reward_name!r} must be the name of a pm.Deterministic with each "
                    f"row's expected reward. The model's are: {listing(self.deterministics)}."
                )
            return self.deterministics[self.reward_name]
        if len(self.likelihoods) > 1:
            raise ModelError(f"the model has several outcomes: {listing(self.logps)}. {remedy}")
        ((name, likelihood),) = self.likelihoods.items()
        if likelihood.ndim > 1:
            raise ModelError(f"{name!r} has several values in each row. {remedy}")
        try:
            return self.swap(mean_of(likelihood))
        except NoMean as reason:
            raise ModelError(f"{name!r} gives no default reward: {reason}. {remedy}") from None

    def _flow(self) -> AxisFlow:
        seeds = {}
        for name, variable in (self.theta | self.values | self.data | self.deterministics).items():
            dims = self.model.named_vars_to_dims.get(name) or [None] * variable.ndim
            axes = [{Source("dim", dim)} if dim else set() for dim in dims]
            for axis, sources in enumerate(axes):
                # pm.gp.Latent hides its variable behind a matrix product.
                latent = name in self.theta or f"{name}_rotated_" in self.theta
                if latent and not variable.type.broadcastable[axis]:
                    sources.add(Source("parameter", name))
                elif name in self.values and axis == 0:
                    sources.add(Source("outcome", name))
                elif name in self.data and axis == 0:
                    sources.add(Source("data", name))
                elif name in self.data and variable.get_value(borrow=True).shape[axis] > 1:
                    sources.add(Source("array", f"axis {axis} of {name!r}"))
            seeds[variable] = tuple(map(frozenset, axes))
        lengths = {
            length: frozenset([Source("length", dim), Source("dim", dim)])
            for dim, length in self.model.dim_lengths.items()
        }
        return AxisFlow(seeds, lengths)

    def _read_rows(self) -> tuple[list[str], list[str]]:
        """Find the inputs, and the dimensions whose length is the number of rows."""
        reward = f"the reward {self.reward_name!r}" if self.reward_name else "the reward"
        if read := [n for n, v in self.values.items() if v in value_ancestors([self.reward])]:
            raise ModelError(
                f"{reward} reads the outcome {listing(read)}, which is unknown when an arm is "
                "chosen. Use its expected value: price * p, not price * bought."
            )
        if self.reward.ndim != 1:
            raise ModelError(
                f"{reward} must have one value per row, but has {self.reward.ndim} axes. Compute "
                "it from the pm.Data inputs that the arms set."
            )
        sources = NOWHERE
        for name, logp in self.logps.items():
            refusals.refuse_fixed_rows(repr(name), self.flow.axes(logp)[0])
            sources |= self.flow.axes(logp)[0]
        reward_sources = self.flow.axes(self.reward)[0]
        if self.reward_name and not any(source.kind == "data" for source in reward_sources):
            raise ModelError(
                f"{reward} reads no arm input. Compute it for each row from the pm.Data that the "
                "arms set, as in p[arm]."
            )
        refusals.refuse_fixed_rows(reward, reward_sources)
        sources |= reward_sources
        rows = {source for source in sources if source.kind in ("data", "outcome")}
        for name, likelihood in self.likelihoods.items():
            refusals.refuse_mixed_rows(repr(name), params_of(likelihood), self.flow, rows)
        if self.reward_name:
            refusals.refuse_mixed_rows(reward, [self.reward], self.flow, rows)
        inputs = [name for name in self.data if Source("data", name) in sources]
        return inputs, [source.name for source in sources if source.kind == "length"]


def widened(dtype: Any) -> str:
    return {"b": "bool", "f": "float64"}.get(np.dtype(dtype).kind, "int64")


def _expand_rigid_ops(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Open the ops, such as einsum, whose inner graph could not follow a change of dtype."""
    if isinstance(node.op, OpFromGraph) and not isinstance(node.op, (SymbolicOp, *RANDOM_OPS)):
        return expand(node, inputs, _expand_rigid_ops)
    if isinstance(node.op, Sum) and inputs[0].ndim == 0:
        # CAR's logp sums a scalar along an axis, which only PyTensor's rewrites make sense of.
        return [inputs[0].astype(node.outputs[0].dtype)]
    return None
