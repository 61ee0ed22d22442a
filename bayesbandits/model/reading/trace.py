"""Tells a model's inputs from its constants, by tracing axes through its graph."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Second
from pytensor.tensor.basic import Choose
from pytensor.tensor.math import Sum
from pytensor.typed_list.basic import MakeList

from bayesbandits.data.own_rows import varies
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.expressions import (
    RANDOM_OPS,
    Substitution,
    apply,
    depends_on,
    expand,
    expand_blockwise,
    family_of,
    is_integer,
    op_of,
    params_of,
    rebuild,
    scalar_op_of,
    unwrap,
    value_ancestors,
    with_size,
)
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.lags.rewriting import rewritten
from bayesbandits.model.lags.series import Series
from bayesbandits.model.reading import labels, potentials, refusals
from bayesbandits.model.reading.axes import NOWHERE, AxisFlow, Source, Sources
from bayesbandits.model.reading.concentrations import capped
from bayesbandits.model.reading.means import NoMean, mean_of

_NAME_A_REWARD = "Pass reward=, the name of a pm.Deterministic with each row's expected reward."


class Trace:
    """Reads a model's logps and reward as expressions, and finds which `pm.Data` are inputs."""

    def __init__(
        self, model: pm.Model, reward: str | None, wanted: Collection[str], lags: int
    ) -> None:
        self.model, self.reward_name = model, reward
        self.n_rows = pt.lscalar("n_rows")
        self.theta = {rv.name: rv.type(rv.name) for rv in model.free_RVs}
        self.observed = {rv.name: evaluate(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        if not self.observed:
            name = potentials.stand_in_outcome(model, reward)
            self.observed[name] = model[name].get_value()
        self.values = {
            name: pt.TensorType(widened(data.dtype), (None, *data.shape[1:]))(name)
            for name, data in self.observed.items()
        }
        self.aliases = self._aliases()
        self.data = {v.name: v for v in model.data_vars if v.name not in self.aliases | self.values}
        self.swap = Substitution(
            {model[name]: value for name, value in (self.theta | self.values).items()}
            | {model[alias]: self.values[name] for alias, name in self.aliases.items()},
            _plainer,
        )
        self.priors = {rv.name: self._dist(rv) for rv in model.free_RVs}
        self.likelihoods = {rv.name: self._for_any_rows(rv) for rv in model.observed_RVs}
        self.log_priors = {n: self._logp(n, dist, self.theta[n]) for n, dist in self.priors.items()}
        self.logps = {name: self._row_logp(name) for name in self.values}
        self.potentials = {v.name: self.swap(v) for v in model.potentials}
        self._refuse_empty_densities()
        self.deterministics = {v.name: self.swap(v) for v in model.deterministics}
        self.reward = self._reward()
        self.flow = self._flow()
        self.earlier: dict[str, str] = {}  # maps each input of lagged values to its source input
        if lags:
            self._look_back(lags, wanted)
        # The per-row expressions as the author wrote them. Unlike the logps, they still show which
        # inputs are indices or counts.
        self.written = list(self.likelihoods.values())
        if reward:
            self.written.append(self.reward)
        # The family and the draws of each outcome whose logp is no longer its distribution's.
        self.amended: dict[str, tuple[str, Variable]] = {}
        self.row_potentials: list[str] = []
        self._refuse_unusable_reward()
        self._add_row_potentials()
        self._refuse_unknown_mean()
        for name in list(self.theta):
            self._sum_out(name)
        self.inputs, self.row_dims = self._read_rows()
        self.inputs += [n for n in self.data if n in wanted and self._could_be_input(n)]
        has_data = any(map(varies, self.observed.values()))
        for name, potential in self.potentials.items():
            potentials.refuse_own_rows(name, potential, self.flow, self.theta.values(), has_data)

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
            return self.swap(pm.logp(capped(dist), value, warn_rvs=False))
        except NotImplementedError as error:
            raise ModelError(
                f"PyMC has no logp for {name!r}: {error}. Use a distribution that has one, or give "
                "pm.CustomDist a logp=."
            ) from error

    def _refuse_empty_densities(self) -> None:
        tilted = value_ancestors(self.potentials.values())
        for name, value in self.theta.items():
            shaped = value in tilted or self.model.rvs_to_transforms[self.model[name]] is not None
            refusals.refuse_empty_density(self.priors[name], self.log_priors[name], value, shaped)

    def _row_logp(self, name: str) -> Variable:
        if name not in self.likelihoods:
            return pt.zeros((self.n_rows,))  # the Potentials are all of it
        logp = self._logp(name, self.likelihoods[name], self.values[name])
        if logp.ndim == 0:
            raise ModelError(f"the logp of {name!r} is one number. Return one for each row.")
        return logp.sum(tuple(range(1, logp.ndim))) if logp.ndim > 1 else logp

    def _reward(self) -> Variable:
        if self.reward_name is not None:
            if not isinstance(self.reward_name, str) or self.reward_name not in self.deterministics:
                raise ModelError(
                    f"reward={self.reward_name!r} must be the name of a pm.Deterministic with each "
                    f"row's expected reward. The model's are: {listing(self.deterministics)}."
                )
            return self.deterministics[self.reward_name]
        if len(self.likelihoods) > 1:
            raise ModelError(
                f"the model has several outcomes: {listing(self.logps)}. {_NAME_A_REWARD}"
            )
        ((name, likelihood),) = self.likelihoods.items()
        if likelihood.ndim > 1:
            raise ModelError(f"{name!r} has several values in each row. {_NAME_A_REWARD}")
        try:
            return self.swap(mean_of(likelihood))
        except NoMean as reason:
            raise ModelError(
                f"{name!r} gives no default reward: {reason}. {_NAME_A_REWARD}"
            ) from None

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

    def _look_back(self, lags: int, wanted: Collection[str]) -> None:
        """Rewrite each expression that reads earlier rows to read new inputs of lagged values."""
        sources = self._row_sources()
        along = {
            name: len(data.get_value(borrow=True))
            for name, data in self.data.items()
            if Source("data", name) in sources
        }
        # A convolution's weights also appear as a source of the row axis. Only their length tells
        # them from an input.
        sizes = {1, *map(len, self.observed.values()), *(along.get(name) for name in wanted)}
        inputs = {name: self.data[name] for name, size in along.items() if size in sizes}
        dims = self.model.dim_lengths
        lengths = [self.n_rows, *(dims[s.name] for s in sources if s.kind == "length")]
        parts = [self.likelihoods, self.logps, self.potentials]
        roots = [self.reward, *(root for part in parts for root in part.values())]
        priors = {self.theta[name]: prior for name, prior in self.priors.items()}
        series = Series(roots, inputs, lengths, priors, lags)
        found = rewritten(series, lags, priors, list(self.model.named_vars))
        swap = Substitution(found.replacements)
        for part in *parts, self.deterministics:
            part.update({name: swap(expression) for name, expression in part.items()})
        self.reward = swap(self.reward)
        self.data |= {data.name: data for data in found.earlier.values()}
        self.earlier = {data.name: name for name, data in found.earlier.items()}
        self.flow = self._flow()

    @property
    def _the_reward(self) -> str:
        return f"the reward {self.reward_name!r}" if self.reward_name else "the reward"

    def _row_sources(self) -> Sources:
        return NOWHERE.union(*(self.flow.axes(v)[0] for v in (*self.logps.values(), self.reward)))

    def _columns(self) -> dict[Variable, Source]:
        """Map each outcome, and each `pm.Data` known so far to be an input, to its `Source`."""
        sources = self._row_sources()
        found = {v: Source("data", n) for n, v in self.data.items() if Source("data", n) in sources}
        return found | {value: Source("outcome", name) for name, value in self.values.items()}

    def _add_row_potentials(self) -> None:
        """Move each Potential that reads the rows into an outcome's logp."""
        splitter = potentials.RowSplitter(self.flow, self._columns())
        names = [n for n, v in self.potentials.items() if splitter.reads_rows(v)]
        if not names:
            return
        for name in names:
            terms, rest = splitter.split(name, self.potentials.pop(name))
            term = self._with_outcomes(pt.add(*terms))
            read = [n for n, value in self.values.items() if value in value_ancestors([term])]
            if not read and len(self.values) > 1:
                raise ModelError(
                    f"the Potential {name!r} has a term for each row, but does not say which of "
                    f"{listing(self.values)} it arrives with. Write it as an observed "
                    "pm.CustomDist, whose logp may ignore its value."
                )
            outcome = (read or list(self.values))[-1]
            self.logps[outcome] += term
            self.written.append(term)
            self.row_potentials.append(name)
            if rest:
                self.potentials[name] = pt.add(*rest)
            likelihood = self.likelihoods.get(outcome)
            family = "Potential" if likelihood is None else f"{family_of(likelihood)} + Potential"
            self.amended[outcome] = family, self._undrawable(outcome)
            what, rows = f"the Potential {name!r}", set(self._columns().values())
            refusals.refuse_fixed_rows(
                what, {s for s in self.flow.axes(term)[0] if s.kind == "array"}
            )
            refusals.refuse_mixed_rows(what, [term], self.flow, rows)
        self._add_row_potentials()  # their inputs may be all that another one reads

    def _with_outcomes(self, term: Variable) -> Variable:
        """Replace any copy of an observed array in a Potential's term by that outcome."""
        arrays = [v for v in ancestors([term]) if isinstance(v, pt.TensorConstant) and v.ndim]
        along = [v for v in arrays if self.flow.axes(v)[0] & self.flow.axes(term)[0]]
        same = {
            array: self.values[name]
            for array in along
            for name, seen in self.observed.items()
            if np.unique(seen).size > 1 and np.array_equal(array.data, seen)
        }
        return rebuild([term], same)[0]

    def _undrawable(self, outcome: str) -> Variable:
        value = self.values[outcome]
        return potentials.undrawable((self.n_rows, *value.type.shape[1:]), value.dtype)

    def _sum_out(self, name: str) -> None:
        """Marginalise a discrete parameter with a value for each row, if only the rows read it."""
        value, source = self.theta[name], Source("parameter", name)
        outcomes = [n for n, logp in self.logps.items() if source in self.flow.axes(logp)[0]]
        if value.ndim != 1 or not outcomes:
            return
        others = [v for n, v in self.log_priors.items() if n != name]
        # A dimension that other parameters have too runs over arms or groups, and not over rows.
        dims = {s for n, v in self.theta.items() if n != name for a in self.flow.axes(v) for s in a}
        choices = labels.possible_values(self.priors[name])
        if (
            not choices
            or value in value_ancestors([*others, *self.potentials.values()])
            or not dims.isdisjoint(self.flow.axes(value)[0])
        ):
            return
        refusals.refuse_mixed_rows(repr(outcomes[0]), self.written, self.flow, [source])
        prior = self.swap(with_size(self.model[name], (self.n_rows,)))
        filled = [pt.full((self.n_rows,), choice, value.dtype) for choice in choices]
        label = labels.RowLabel(value, filled, [self._logp(name, prior, v) for v in filled])
        joint, before = 0, 0
        for outcome in outcomes:  # the chain rule: each is given the ones before it
            joint = joint + self.logps[outcome]
            after = label.log_mean(joint)
            self.logps[outcome], before = after - before, after
            written = self.likelihoods.get(outcome)
            family, dist = self.amended.get(outcome) or (family_of(written), written)
            dist = dist if outcome == outcomes[0] else self._undrawable(outcome)
            self.amended[outcome] = f"{family} mixture", rebuild([dist], {value: prior})[0]
        self.written = [prior, *(given(v) for v in self.written for given in label.given)]
        self.reward = label.mean(self.reward) if depends_on([self.reward], [value]) else self.reward
        for key, expression in list(self.deterministics.items()):
            if expression.ndim and source in self.flow.axes(expression)[0]:
                self.deterministics[key] = label.mean(expression)
            elif depends_on([expression], [value]):
                del self.deterministics[key]  # a summary of all the rows' labels
        del self.theta[name], self.priors[name], self.log_priors[name]

    def _refuse_unusable_reward(self) -> None:
        reward = self._the_reward
        read = [n for n, v in self.values.items() if v in value_ancestors([self.reward])]
        if read:
            raise ModelError(
                f"{reward} reads the outcome {listing(read)}, which is unknown when an arm is "
                "chosen. Use its expected value: price * p, not price * bought."
            )
        if self.reward.ndim != 1:
            raise ModelError(
                f"{reward} must have one value per row, but has {self.reward.ndim} axes. Compute "
                "it from the pm.Data inputs that the arms set."
            )

    def _refuse_unknown_mean(self) -> None:
        """Refuse the default reward if a Potential changes an outcome's likelihood.

        The Potential may reshape the distribution, as truncation does, so the mean is not known.
        """
        if self.row_potentials and not self.reward_name:
            raise ModelError(
                f"the Potential {listing(self.row_potentials)} changes the likelihood of "
                f"{listing(self.logps)}, whose mean may then differ from its distribution's. "
                f"{_NAME_A_REWARD}"
            )

    def _could_be_input(self, name: str) -> bool:
        """Tell whether a pm.Data has an entry for each row, and only Deterministics read it."""
        data, source = self.data[name], Source("data", name)
        learned = [*self.log_priors.values(), *self.logps.values(), *self.potentials.values()]
        if not data.ndim or data in ancestors([*learned, self.reward]):
            return False
        lengths = {len(self.data[other].get_value(borrow=True)) for other in self.inputs}
        readers = [v for v in self.deterministics.values() if data in ancestors([v])]
        by_row = all(v.ndim and source in self.flow.axes(v)[0] for v in readers)
        return by_row and len(data.get_value(borrow=True)) in lengths

    def _read_rows(self) -> tuple[list[str], list[str]]:
        """Find the inputs, and the dimensions whose length is the number of rows."""
        reward, sources = self._the_reward, self._row_sources()
        rows = {source for source in sources if source.kind in ("data", "outcome")}
        for name, logp in self.logps.items():
            refusals.refuse_convolved_rows(repr(name), [logp], self.flow, rows)
            refusals.refuse_latent_rows(repr(name), self.flow.axes(logp)[0])
        # Mixing comes first, as it can bring other lengths to the rows, such as a filter's.
        for name, likelihood in self.likelihoods.items():
            refusals.refuse_mixed_rows(repr(name), params_of(likelihood), self.flow, rows)
        for name, logp in self.logps.items():
            refusals.refuse_fixed_rows(repr(name), self.flow.axes(logp)[0])
        reward_sources = self.flow.axes(self.reward)[0]
        if self.reward_name and not any(source.kind == "data" for source in reward_sources):
            raise ModelError(
                f"{reward} reads no arm input. Compute it for each row from the pm.Data that the "
                "arms set, as in p[arm]."
            )
        refusals.refuse_fixed_rows(reward, reward_sources)
        if self.reward_name:
            refusals.refuse_mixed_rows(reward, [self.reward], self.flow, rows)
        inputs = [name for name in self.data if Source("data", name) in sources]
        return inputs, [source.name for source in sources if source.kind == "length"]


def widened(dtype: Any) -> str:
    return {"b": "bool", "f": "float64"}.get(np.dtype(dtype).kind, "int64")


def _plainer(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Replace an op by plainer ones with the same value, if it cannot be read as it is."""
    if isinstance(node.op, OpFromGraph) and not isinstance(node.op, (SymbolicOp, *RANDOM_OPS)):
        # An inner graph, such as einsum's, could not follow a change of dtype.
        return expand(node, inputs, _plainer)
    wraps = isinstance(getattr(node.op, "core_op", None), OpFromGraph)
    if wraps and any(map(is_integer, inputs)):
        return expand_blockwise(node, inputs, _plainer)
    if isinstance(node.op, Sum) and inputs[0].ndim == 0:
        # CAR's logp sums a scalar along an axis, which only PyTensor's rewrites make sense of.
        return [inputs[0].astype(node.outputs[0].dtype)]
    if isinstance(node.op, Choose) and isinstance(op_of(inputs[1]), MakeList):
        # A list has no axes to trace, but its stack has.
        index, *choices = pt.broadcast_arrays(inputs[0], *inputs[1].owner.inputs)
        return [node.op(index, pt.stack(choices))]
    if isinstance(scalar_op_of(node.outputs[0]), Second) and inputs[0].ndim == 0:
        return inputs[1:]  # a gradient starts from ones_like(total), which does not read the total
    return None
