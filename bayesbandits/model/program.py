"""A reward model as array functions: all that bandits and engines see of it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bayesbandits.data.arms import Arms
from bayesbandits.data.batch import Batch
from bayesbandits.data.conversion import Conversion
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.model.expressions import depends_on, value_ancestors
from bayesbandits.model.graph import ModelGraph, for_any_rows
from bayesbandits.model.kernels.forward import ForwardSampler
from bayesbandits.model.kernels.kernel import Kernel, attach_probes
from bayesbandits.model.kernels.likelihood import Likelihood
from bayesbandits.model.kernels.reference import WIDER, Reference
from bayesbandits.model.kernels.space import ParameterSpace
from bayesbandits.model.pieces import SUFFIXES, pieces
from bayesbandits.model.reading.boundaries import Boxes
from bayesbandits.model.reading.means import NoMean, mean_of
from bayesbandits.model.reading.probe import (
    PROBE_ROWS,
    each,
    probe_columns,
    refuse_dependent_rows,
    refuse_invalid_priors,
)
from bayesbandits.model.reading.refusals import ROW_REMEDY, refuse_stray_randomness
from bayesbandits.model.reading.trials import trials_of

# The coords under this name list the settings that a builder has left to be learned from the rows.
LEARNED = "learned_from_rows"


def schema_of(graph: ModelGraph) -> Schema:
    earlier = graph.earlier
    # Later rows read a lagged input, so it must be known when the arm is chosen.
    deciding = [graph.reward, *(graph.columns[field.earlier_of] for field in earlier.values())]
    return Schema(
        inputs={name: graph.fields[name] for name in graph.inputs if name not in earlier},
        outcomes={name: graph.fields[name] for name in graph.outcomes},
        aliases=graph.aliases,
        constants=graph.constants,
        reward_reads=tuple(graph.reads(deciding)),
        outcome_reads={
            name: tuple(read for read in graph.reads([outcome.logp]) if read != name)
            for name, outcome in graph.outcomes.items()
        },
        conversions=[_conversion(graph, name) for name in graph.observed_transforms],
        earlier=earlier,
    )


def _conversion(graph: ModelGraph, outcome: str) -> Conversion:
    transform, function = graph.observed_transforms[outcome], None
    if transform.value is not None:
        function = partial(_convert, Kernel([transform.value], [], transform.columns, graph.n_rows))
    own = [name for name in transform.fields if name not in graph.fields]
    own = own or [name for name in transform.fields if name not in graph.reads([graph.reward])]
    return Conversion(outcome, transform.fields, tuple(own or transform.fields), function)


def _convert(kernel: Kernel, columns: Columns, n: int) -> Array:
    return kernel.one((), columns, n)[0]


class Program(Model):
    """A reward model's array functions.

    Several bandits may share one program. So it holds no bandit's state, and only caches what is
    derived from the model.
    """

    has_posterior = is_pymc = True

    def __init__(self, graph: ModelGraph, arms: Any) -> None:
        self.graph = graph
        self.likelihoods = {name: Likelihood(graph, name) for name in graph.outcomes}
        self.schema = schema_of(graph)
        self.binary_outcomes = [
            name
            for name, outcome in graph.outcomes.items()
            if outcome.family == "Bernoulli" and not graph.fields[name].shape
        ]
        self.space = ParameterSpace(graph)
        self.forward = ForwardSampler(graph)
        self.reward = self.kernel([graph.reward])
        self.learned_settings = graph.coords.get(LEARNED, ())
        self.theta_size = sum(prod(parameter.shape) for parameter in graph.parameters)
        self.computes_indices = bool(graph.computed_indices or graph.boundaries)
        self._boxes = Boxes(graph)
        self._indices = [
            (self.kernel([index.value]), index.length, graph.reads([index.value]))
            for index in graph.computed_indices
        ]
        self._derived: dict[Hashable, Any] = {}
        self._quantities: dict[tuple[str | None, ...], Kernel] = {(None,): self.reward}
        self.arms = arms if isinstance(arms, Arms) else Arms.declared(arms, self.schema)
        if self.arms.columns.keys().isdisjoint(self.reward.reads):
            raise ModelError(
                f"the reward reads no arm input, so every arm would tie. The arms set "
                f"{listing(self.arms.columns)}; the reward reads "
                f"{listing(self.reward.reads)}."
            )
        points = self.arms.covering()
        self._check_computed_indices(points.columns, len(points))
        rng = np.random.default_rng(0)
        self.probe = probe_columns(graph, points, rng)
        attach_probes(graph.columns, self.probe)
        self.probe_theta = self.forward.draw(3, rng).theta
        refuse_invalid_priors(graph, next(each(self.probe_theta)))
        refuse_dependent_rows(graph, self.probe, self.probe_theta)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    def support(self, outcome: str) -> str:
        return (
            f"the support of its {self.likelihoods[outcome].family} likelihood, for every value of "
            "the parameters that was tried"
        )

    def probe_rows(self) -> list[Columns]:
        return [{n: c[row : row + 1] for n, c in self.probe.items()} for row in range(PROBE_ROWS)]

    def kernel(self, outputs: Sequence[Variable]) -> Kernel:
        return Kernel(outputs, self.graph.theta, self.graph.columns, self.graph.n_rows)

    def quantities(self, names: tuple[str | None, ...]) -> Kernel:
        """Return a kernel that computes the named inputs, Deterministics or outcome means.

        A name of None means the reward. The kernel's `reads` names the inputs that it needs. It is
        built once for each tuple of names.
        """
        for name in names:
            if not isinstance(name, str | None):
                raise ValueError(f"a quantity's name must be text, not {name!r}")
        kernel = self._quantities.get(names)
        if kernel is None:
            outputs = [self.graph.kept_up(self._quantity(name)) for name in names]
            kernel = self._quantities[names] = self.kernel(outputs)
        return kernel

    def row_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one row of a quantity."""
        theta = [own[0] for own in self.probe_theta]
        return self.quantities((name,)).one(theta, self.probe_rows()[0], 1)[0].shape[1:]

    def is_known_carry_over(self, name: str) -> bool:
        """Tell whether a quantity reads earlier rows, and no parameter."""
        graph = self.graph
        if not (graph.earlier and name in graph.row_deterministics):
            return False
        written = value_ancestors([graph.row_deterministics[name]])
        carries = any(graph.columns[earlier] in written for earlier in graph.earlier)
        return carries and set(graph.theta).isdisjoint(written)

    def _quantity(self, name: str | None) -> Variable:
        """Return one quantity's expression, after checking that each row can be computed alone."""
        graph = self.graph
        if name in (None, graph.reward_name or next(iter(graph.outcomes))):
            return graph.reward
        if name in graph.inputs:
            return graph.columns[name]
        for side, suffix in SUFFIXES.items():
            if name and name.endswith(suffix):
                return pieces(self._quantity(name.removesuffix(suffix)), side)
        if name in graph.outcomes:
            try:
                written = mean_of(graph.outcomes[name].dist)
            except NoMean as reason:
                raise ModelError(
                    f"the outcome {name!r} cannot stand for its mean: {reason}. Write what you "
                    "need of it as a pm.Deterministic."
                ) from None
        elif name not in graph.row_deterministics:
            known = listing([*graph.row_deterministics, *graph.outcomes])
            raise ValueError(
                f"{name!r} is not a pm.Deterministic with a value for each row, nor an outcome. "
                f"The model's are: {known}."
            )
        elif graph.frozen_inputs[name]:
            frozen = graph.frozen_inputs[name]
            raise ModelError(
                f"{name!r} reads {listing(frozen)} row by row, but no outcome or reward does, so "
                "that is a constant of the model and holds only its placeholder. If it has one "
                "value for each arm, index it by an input."
            )
        else:
            written = graph.row_deterministics[name]
        (expression,) = for_any_rows([written], graph.columns, graph.n_rows)
        outcomes = [read for read in graph.reads([expression]) if read in graph.outcomes]
        if outcomes:
            raise ModelError(
                f"{name!r} reads the outcome {listing(outcomes)}, which is unknown when an arm is "
                "chosen. Use its expected value."
            )
        refuse_stray_randomness(repr(name), expression)
        alone = replace(graph, reward=expression, outcomes={})
        try:
            refuse_dependent_rows(alone, self.probe, self.probe_theta)
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{name!r} must have the rows on its first axis, for any number of rows. "
                f"{ROW_REMEDY}"
            ) from error
        return expression

    def probe_batches(self) -> list[Batch]:
        return [
            Batch(name, {n: self.probe[n] for n in likelihood.dtypes}, np.ones(PROBE_ROWS))
            for name, likelihood in self.likelihoods.items()
        ]

    def compile(self) -> None:
        for likelihood in self.likelihoods.values():
            likelihood.compile(self.probe_theta, self.probe)

    def derive[T](self, build: Callable[..., T], *given: Hashable) -> T:
        """Return `build(self, *given)`. The result, or an `Unsuitable` error, is cached."""
        key = (build, *given) if given else build
        if key not in self._derived:
            try:
                self._derived[key] = build(self, *given)
            except Unsuitable as reason:
                self._derived[key] = Unsuitable(*reason.args)
        found = self._derived[key]
        if type(found) is Unsuitable:
            raise Unsuitable(*found.args)
        return found

    def check_indices(
        self, columns: Columns, n: int, name_row: Callable[[int], str] | None = None
    ) -> None:
        """Refuse rows that lie outside an HSGP's boundary, or index past the end of an axis."""
        self._boxes.check_rows(columns, n, name_row)
        self._check_computed_indices(columns, n, name_row)

    def rows_beyond(self, rows: Rows, silence_counts: bool) -> dict[int, str]:
        if not self.graph.boundaries:
            return {}
        counted = rows.resolved(self.schema) | (rows.decided & silence_counts)
        return self._boxes.rows_beyond(rows, counted & (rows.count > 0))

    def _check_computed_indices(
        self, columns: Columns, n: int, name_row: Callable[[int], str] | None = None
    ) -> None:
        """Refuse an index that is out of range, as NumPy would silently wrap a negative one."""
        for kernel, length, reads in self._indices:
            if all(name in columns for name in reads):
                (index,) = kernel.one((), columns, n)
                outside = (index < 0) | (index >= length)
                if outside.any():
                    where = f" in {name_row(np.argwhere(outside)[0, 0])}" if name_row else ""
                    raise ValueError(
                        f"the model computes the index {index[outside].flat[0]} from "
                        f"{listing(reads)}{where}, but it must be from 0 to {length - 1}"
                    )

    def rewards(self, theta: Theta, columns: Columns, n: int, name: str | None = None) -> Array:
        """Return the expected reward, or the quantity `name`, with shape (draws, rows)."""
        kernel = self.quantities((name,))
        step = max(1, 2**21 // max(self.theta_size, sum(c.size for c in columns.values())))
        parts = [
            kernel.batch([value[start : start + step] for value in theta], columns, n)[0]
            for start in range(0, len(theta[0]), step)
        ]
        return np.concatenate(parts, dtype=float)

    def deterministics(self, theta: Theta) -> dict[str, Array]:
        values = self._deterministics.batch(theta) if self.graph.deterministics else []
        return dict(zip(self.graph.deterministics, values, strict=True))

    def variables(self, theta: Theta) -> dict[str, Array]:
        """Return the draws of each free variable, and of each Deterministic that reads no row."""
        pairs = zip(self.graph.parameters, theta, strict=True)
        return {p.name: own for p, own in pairs} | self.deterministics(theta)

    def named(
        self, variables: dict[str, Array], names: Iterable[str], where: str
    ) -> dict[str, Array]:
        """Return the draws of the named `variables`, each with shape (draws, elements).

        The padding that an open dimension keeps for future labels is dropped. `where` names the
        user's argument, for error messages.
        """
        graph, found = self.graph, {}
        for name in names:
            if name not in variables:
                is_by_row = name in graph.row_deterministics or name in graph.columns
                problem = "has a value for each row" if is_by_row else "is not in the model"
                raise ValueError(
                    f"{name!r} in {where} {problem}. Name a free variable, or a pm.Deterministic "
                    f"that reads no input. The model's are: {listing(variables)}."
                )
            dims = graph.dims.get(name) or ()
            kept = [slice(len(graph.coords[d]) if d in graph.coords else None) for d in dims]
            values = np.asarray(variables[name], float)[(slice(None), *kept)]
            found[name] = values.reshape(len(values), -1)
        return found

    @cached_property
    def _deterministics(self) -> Kernel:
        return self.kernel(list(self.graph.deterministics.values()))

    def trials(self, batch: Batch) -> Array:
        """Count the trials in each row: a Binomial's n, and 1 for most other outcomes."""
        trials = trials_of(self.graph.outcomes[batch.outcome].dist)
        if trials is None or depends_on([trials], self.graph.theta):
            return np.ones(len(batch))
        kernel = Kernel([trials], [], self.graph.columns, self.graph.n_rows)
        return np.broadcast_to(kernel.one((), batch.columns, len(batch))[0], len(batch))

    def impossible_rows(self, batch: Batch) -> Array:
        """Return the indices of rows that have zero likelihood under every θ that is tried.

        The values of θ come from the prior, and from a wider distribution.
        """
        likelihood, suspects = self.likelihoods[batch.outcome], np.arange(len(batch))
        for theta in self._trial_thetas():
            # A large batch usually fails for one reason, and a few rows show it.
            suspects = suspects[: 2**23 // len(theta[0])]
            blocks = likelihood.blocks(theta, batch.take(suspects))
            suspects = suspects[~np.concatenate([np.isfinite(logp).any(0) for logp, _ in blocks])]
            if not suspects.size:
                break
        return suspects

    def _trial_thetas(self) -> Iterator[Theta]:
        """Yield batches of θ: a few stored prior draws, more prior draws, and then wider draws."""
        yield self.probe_theta
        rng, size = np.random.default_rng(0), max(8, min(4096, 2**22 // self.theta_size))
        draws = self.forward.draw(min(size, 256), rng)
        yield draws.theta
        reference = Reference(self.space, self.space.pack(draws.theta, draws.unconstrained), WIDER)
        theta, log_prior, _ = self.space.unpack(reference.draw(size, rng))
        allowed = np.isfinite(log_prior)
        if allowed.any():
            yield [values[allowed] for values in theta]
