"""Simulates a reward model at a true θ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesbandits.analysis.columns import crossed
from bayesbandits.choice.problem import Problem
from bayesbandits.data.arms import Arms, arm_index
from bayesbandits.data.fields import as_given
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.tables import is_table, read_table
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.inference.particles.tempering import prior_points
from bayesbandits.model.for_policies import draw_outcomes, observed_reward, read_theta
from bayesbandits.model.program import Program
from bayesbandits.model.reward_model import as_reward_model
from bayesbandits.simulation.environment import Rounds, World


class ModelWorlds:
    """Simulates a model in each run, at a θ that is given or drawn from a posterior or prior."""

    def __init__(self, model: Any, theta: Any, contexts: Any) -> None:
        model = as_reward_model(model)
        self.program, self.sign = model._model, model._sign
        days = [field for field in self.program.open_inputs if field.step]
        # A table of days is a calendar, so it is played in order, and its days join the model.
        self._is_in_order = bool(days) and is_table(contexts)
        if self._is_in_order:
            self.program = Problem.of(model).admitting(find_newcomers(days, [contexts])).model
        self._draws = _read_posterior(self.program, theta) if _is_posterior(theta) else None
        if isinstance(theta, Mapping) and "noise_sd" in self.program.learned_settings:
            theta = {"variance": 1.0, **theta}
        self._theta = None if theta is None or self._draws else read_theta(self.program, theta)
        self._contexts = contexts
        if not callable(contexts):
            self._contexts = self._read({} if contexts is None else contexts)
        self.length = max(map(len, self._contexts.values())) if self._is_in_order else None
        try:
            self.start(np.random.default_rng(0))(2)
        except NotImplementedError as error:
            raise ModelError(f"the model's outcomes cannot be drawn: {error}") from error

    def _read(self, table: Any) -> dict[str, Array]:
        given, rows = read_table(table, "the contexts")
        self.program = self.program.reading(given)  # a column may be read only by a constraint
        schema, set_by_arms = self.program.schema, self.program.arms.columns
        columns = {n: schema.input(n, "the contexts").many(v, rows) for n, v in given.items()}
        needed = [name for name in schema.inputs if name not in set_by_arms]
        if set(columns) != set(needed) or (needed and not len(rows)):
            raise ValueError(
                f"the contexts must have rows of {listing(needed)}, not {listing(columns)}"
            )
        return columns

    def start(self, rng: np.random.Generator) -> World:
        theta = self._theta
        if self._draws:
            draw = rng.integers(len(next(iter(self._draws.values()))))
            theta = read_theta(self.program, {name: v[draw] for name, v in self._draws.items()})
        elif theta is None:
            point = prior_points(self.program, 1, rng)
            theta = [values[0] for values in self.program.space.theta(point)]
        # Outcomes at the points that a bandit chooses come from their own generator, so that no
        # choice changes the later contexts.
        own = rng.spawn(1)[0] if self.program.arms.region or self.program.schema.earlier else rng

        played = 0

        def rounds(n: int) -> Rounds:
            nonlocal played
            contexts = self._draw_contexts(n, rng, played)
            played += n
            truth = Truth(self.program, theta, contexts, own)
            return truth.rounds(self.program.arms, np.arange(n))

        return rounds

    def _draw_contexts(self, n: int, rng: np.random.Generator, played: int) -> dict[str, Array]:
        if self.length:  # rounds are drawn in blocks, which may reach past the horizon
            rows = np.minimum(played + np.arange(n), self.length - 1)
            return {name: column[rows] for name, column in self._contexts.items()}
        if not callable(self._contexts):
            rows = rng.integers(max(map(len, self._contexts.values()), default=1), size=n)
            return {name: column[rows] for name, column in self._contexts.items()}
        contexts = self._read(self._contexts(rng, n))
        if any(len(column) != n for column in contexts.values()):
            raise ValueError(
                f"the contexts function was asked for {n} rows, and gave another number. It must "
                "return exactly n rows."
            )
        return contexts


def _is_posterior(theta: Any) -> bool:
    return isinstance(theta, xr.DataTree | xr.Dataset)


def _read_posterior(program: Program, given: xr.DataTree | xr.Dataset) -> dict[str, Array]:
    """Return each free variable's draws along a first axis, in the order of the model's coords."""
    if isinstance(given, xr.DataTree):
        given = given.children.get("posterior", given).to_dataset()
    graph, found = program.graph, {}
    missing = [p.name for p in graph.parameters if p.name not in given]
    if missing:
        raise ValueError(
            f"the posterior in theta lacks {listing(missing)}. It has {listing(given.data_vars)}."
        )
    # `az.extract` stacks the chains and draws into one dimension.
    sampled = [*given.attrs.get("sample_dims", ["chain", "draw"]), "sample"]
    for parameter in graph.parameters:
        values = given[parameter.name]
        first = [dim for dim in dict.fromkeys(sampled) if dim in values.dims]
        declared = [
            dim for dim in graph.dims.get(parameter.name) or () if dim and dim in values.dims
        ]
        if not first or not values.size:
            raise ValueError(f"{parameter.name!r} in theta has no draws, by 'chain' and 'draw'")
        for dim in set(declared) & graph.coords.keys():
            places = values.get_index(dim).get_indexer(arm_index(graph.coords[dim]))
            if (places < 0).any():
                lacking = [c for c, at in zip(graph.coords[dim], places, strict=True) if at < 0]
                raise ValueError(f"{parameter.name!r} in theta lacks the {dim} {listing(lacking)}")
            values = values.isel({dim: places})
        order = declared if len(declared) == len(parameter.shape) else [...]
        array = values.transpose(*first, *order).to_numpy()
        found[parameter.name] = array.reshape(-1, *array.shape[len(first) :])
    return found


@dataclass(frozen=True)
class Truth:
    """The model at its true θ, in the contexts of a block of rounds."""

    program: Program
    theta: Theta
    contexts: dict[str, Array]
    rng: np.random.Generator

    def columns(self, arms: Arms, rounds: Array) -> tuple[Columns, int]:
        """Return input columns with a row for each (round, arm) pair, and the number of rows."""
        contexts = {name: column[rounds] for name, column in self.contexts.items()}
        columns = crossed(arms, contexts, len(rounds))
        # With lags, assume the same choice in the earlier periods, unless the arms include their
        # own earlier values.
        for name, field in self.program.schema.earlier.items():
            columns.setdefault(name, columns[field.earlier_of][:, None].repeat(field.shape[0], 1))
        return columns, len(rounds) * len(arms)

    def values(self, names: tuple[str | None, ...], columns: Columns, n: int) -> list[Array]:
        return self.program.quantities(names).one(self.theta, columns, n)

    def rounds(self, arms: Arms, rounds: Array) -> Rounds:
        program, theta, n = self.program, self.theta, len(rounds)
        columns, size = self.columns(arms, rounds)
        program.check_indices(columns, size)
        outcomes = draw_outcomes(program, theta, columns, size, self.rng)
        (means,) = program.reward.one(theta, columns, size)
        if not np.isfinite(means).all():
            raise ValueError(
                "the model's reward is not finite at this theta. Check theta and the contexts or, "
                "if theta is drawn, narrow the prior."
            )

        def rewards() -> Array:
            try:
                kernel = program.derive(observed_reward)
            except Unsuitable as reason:
                raise ModelError(
                    f"this environment needs a bandit with its outcomes: {reason}. Give the bandit "
                    "a model whose observed variables have the same names."
                ) from None
            return kernel.one(theta, {**columns, **outcomes}, size)[0].reshape(n, -1)

        by_arm = {name: v.reshape(n, len(arms), *v.shape[1:]) for name, v in outcomes.items()}
        contexts = as_given({k: v[rounds] for k, v in self.contexts.items()}, program.schema.inputs)
        named = rewards if program.graph.reward_name else None
        return Rounds(means.reshape(n, -1), by_arm, contexts, named, self, (columns, size))
