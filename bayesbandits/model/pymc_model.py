"""A `Program` that can grow new arms and members, and that the classical policies can query.

An *open dimension* accepts new labels, its *members*, while the bandit runs. It is padded with
*spare slots*, which are unused positions for future members.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from bayesbandits.data.arms import arm_index, has_labels
from bayesbandits.data.batch import as_columns
from bayesbandits.data.growth import Growth, read_new_labels, read_new_table
from bayesbandits.data.members import Members, find_newcomers, slots_for
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import is_table
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.errors import ModelError, listing
from bayesbandits.model import fingerprint
from bayesbandits.model.for_policies import observed_reward, reward_features
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.open_dims import (
    Naming,
    read_open_dims,
    refuse_coupled_members,
    with_labels,
    with_slots,
)
from bayesbandits.model.program import Program, schema_of
from bayesbandits.model.reading.boundaries import Boxes
from bayesbandits.model.reading.reader import read_model
from bayesbandits.model.reading.source import SourceModel, cannot_grow
from bayesbandits.model.time_dims import read_steps


class PyMCModel(Program):
    def __init__(self, graph: ModelGraph, arms: Any, source: SourceModel, naming: Naming) -> None:
        super().__init__(graph, arms)
        self._source, self._naming, self.exported_names = source, naming, naming.exported
        self._last_resized: tuple[Any, tuple[SourceModel, ModelGraph]] | None = None
        self._readings: dict[frozenset[str], Any] = {}
        self._find_labelled_fields()

    @classmethod
    def read(
        cls,
        model: Any,
        reward: str | None,
        arms: Any,
        open_dims: list[str],
        naming: Naming,
        lags: int = 0,
    ) -> Self:
        named = [name for name in arms if isinstance(name, str)] if is_table(arms) else []
        graph, source = read_model(model, reward, named, lags), SourceModel(model, lags)
        naming = replace(naming, declared=read_open_dims(open_dims, graph))
        if naming.declared:
            program = cls._opened(graph, arms, source, naming, named)
        else:
            program = cls(with_labels(graph, {}, naming), arms, source, naming)
        if lags and not program.schema.earlier:
            raise ModelError(
                f"lags={lags}, but no outcome or reward reads an earlier row. Write the carry-over "
                "in the model, from the pm.Data that the arms set, or leave out lags=."
            )
        # This check is not in the constructor, which also restores the arms that a saved file has
        # added. Such a file must still open.
        Boxes(program.graph).check_arms(program.arms.covering().columns)
        return program

    @classmethod
    def _opened(
        cls, graph: ModelGraph, arms: Any, source: SourceModel, naming: Naming, named: list[str]
    ) -> Self:
        """Return a program whose open dimensions are padded with spare slots.

        This reads the model again. `named` lists the inputs that the arms set.
        """
        members = naming.declared

        def padded(members: Members) -> tuple[SourceModel, ModelGraph]:
            slots = {d: with_slots(d, naming.declared[d], len(m)) for d, m in members.items()}
            larger, resized = source.resized(graph.reward_name, slots, {}, named)
            return larger, with_labels(resized, members, naming)

        larger, open_graph = padded(members)
        indices = [field for field in open_graph.fields.values() if field.open_dim]
        new = find_newcomers(indices, [arms])
        if new:
            larger, open_graph = padded({d: [*m, *new.get(d, ())] for d, m in members.items()})
        program = cls(open_graph, arms, larger, naming)
        refuse_coupled_members(graph, program, members)
        program._naming = replace(naming, steps=read_steps(graph, program, members))
        if any(dim in program._naming.steps for dim in new):
            raise ModelError("the arms name a day that the model lacks. Add it to the coords.")
        return program._relabelled(with_labels(open_graph, program._members, program._naming))

    def pymc_model(self) -> Any:
        return self._source.copy()

    def reading(self, names: Iterable[str]) -> Self:
        """Return a model that has as inputs all the per-row `pm.Data` that these quantities read.

        A `pm.Data` that no outcome or reward reads is otherwise taken for a constant. Return `self`
        if nothing changes.
        """
        graph = self.graph
        wanted = {read for name in names for read in graph.frozen_inputs.get(name, [name])}
        key = frozenset(wanted & graph.constants.keys())
        if not key:
            return self
        if key not in self._readings:
            source, new = self._source.resized(graph.reward_name, {}, {}, {*graph.inputs, *key})
            new = with_labels(new, self._members, self._naming)
            is_same = list(new.inputs) == list(graph.inputs)
            self._readings[key] = (
                None if is_same else type(self)(new, self.arms, source, self._naming)
            )
        return self._readings[key] or self

    def _find_labelled_fields(self) -> None:
        self.has_labelled_fields = any(field.labelled for field in self.schema.fields.values())
        self.open_inputs = [field for field in self.schema.inputs.values() if field.open_dim]
        self._members: Members = {d: list(self.graph.coords[d]) for d in self._naming.declared}

    def check_outcome(self, outcome: str, row: Row) -> None:
        if self.likelihoods[outcome].family not in ("Normal", "StudentT"):
            super().check_outcome(outcome, row)

    def observed_reward(self) -> Callable[[Row], float]:
        if self.graph.reward_name is None and not self.schema.earlier:
            return super().observed_reward()
        self.derive(observed_reward)
        return self._observed_reward

    def observed_rewards(self, rows: Rows, kept: Array) -> Array:
        if self.graph.reward_name is None:
            return super().observed_rewards(rows, kept)
        fields = {n: f for n, f in self.schema.fields.items() if rows.has(n)[kept].all()}
        columns = {name: rows.columns[name][kept].astype(f.dtype) for name, f in fields.items()}
        return self._rewards_seen(columns, len(kept))

    def _observed_reward(self, row: Row) -> float:
        return self._rewards_seen(as_columns(row), 1).item()

    def _rewards_seen(self, columns: Columns, n: int) -> Array:
        try:
            return self.derive(observed_reward).one((), columns, n)[0]
        except KeyError as error:
            raise ValueError(
                f"the policy needs {error} to work out the row's reward. Give it in the context or "
                "with the outcome."
            ) from None

    def built_on(self) -> Columns:
        return {name: self.graph.placeholders[name] for name in self.schema.fields}

    def features(self) -> Callable[..., list[Array]]:
        return self.derive(reward_features).row

    def outline(self) -> dict[str, Any]:
        return fingerprint.outline(self.graph)

    def probes(self) -> dict[str, Any]:
        return fingerprint.probes(self)

    def readings(self, probes: dict[str, Any]) -> dict[str, Array]:
        return fingerprint.readings(self, probes)

    def digest(self) -> str:
        return self.derive(fingerprint.digest)

    def _labelled_dim(self) -> str | None:
        """Return the dimension whose coords are the arms' labels, or None if there is none.

        The arms must set just one input, which is an integer index into those coords.
        """
        (name, column), *others = self.arms.columns.items()
        field = self.schema.inputs[name]
        if others or column.ndim > 1 or field.length is None or field.labelled:
            return None
        for dim, labels in self.graph.coords.items():
            if len(labels) == field.length and [labels[i] for i in column] == list(
                self.arms.labels
            ):
                return dim
        return None

    def read_growth(self, arms: Any, coords: dict[str, Any], data: dict[str, Any]) -> Growth:
        dim, (name, *others) = self._labelled_dim(), self.arms.columns
        labels = None if is_table(arms) or others else read_new_labels(arms)
        if labels and dim and dim not in coords:
            new = [label for label in labels if label not in self.graph.coords[dim]]
            coords = coords | {dim: new} if new else coords
        named = [d for d in coords if d in self._members]
        if named:
            raise ValueError(
                f"{listing(named)} is open, so it needs no coords: just use the labels"
            )
        coords = self._source.whole_coords(coords)
        data = self._source.whole_data(self.graph, coords, data)
        names = list(coords.get(dim, self.graph.coords[dim])) if dim else []
        if labels:
            values = [names.index(label) if label in names else label for label in labels]
            arms = pd.DataFrame({name: values}, arm_index(labels))
        for open_dim, new in find_newcomers(self.open_inputs, [arms]).items():
            coords[open_dim] = [*self._members[open_dim], *new]
        graph = self._resized(coords, data)[1]
        growth = read_new_table(arms, self.arms, schema_of(graph))
        Boxes(graph).check_arms(growth.columns)
        if dim and not has_labels(arms):
            growth = replace(growth, labels=[names[index] for index in growth.columns[name]])
        return replace(growth, coords=coords, data=data)

    def _resized(
        self, coords: dict[str, Any], data: dict[str, Any]
    ) -> tuple[SourceModel, ModelGraph]:
        members, coords = self._members, dict(coords)
        for dim, known in self._members.items():
            labels = coords.pop(dim, known)
            # This fails only for coords from a file that was saved with another model.
            if labels[: len(known)] != known:
                raise ValueError(f"the coords of {dim!r} differ")
            members = {**members, dim: labels}
            if slots_for(len(labels)) > slots_for(len(known)):
                coords[dim] = with_slots(dim, self._naming.declared[dim], len(labels))
        source, graph = self._source, self.graph
        if coords or data:
            # One call of add_arms comes here several times, and reading a model is slow.
            key = repr(coords), {name: values.tobytes() for name, values in data.items()}
            last = self._last_resized
            if last is None or last[0] != key:
                last = (
                    key,
                    self._source.resized(self.graph.reward_name, coords, data, self.graph.inputs),
                )
                self._last_resized = last
            source, graph = last[1]
        elif members == self._members:
            return source, graph
        return source, with_labels(graph, members, self._naming)

    def grown(self, growth: Growth) -> Self:
        source, graph = self._resized(growth.coords, growth.data)
        if source is self._source and not growth.labels:
            return self._relabelled(graph)
        try:
            new = type(self)(
                graph, growth.after(self.arms) if growth.labels else self.arms, source, self._naming
            )
        except (ValueError, IndexError) as error:
            if source is self._source:
                raise
            raise cannot_grow(error) from error
        if source is self._source:
            new.likelihoods = self.likelihoods  # keep the kernels that are already compiled
        return new

    def in_spare_slots(self, newcomers: Members) -> Self:
        """Return a copy with new members in its spare slots, without reading the model again."""
        members = dict(self._members)
        for dim, labels in newcomers.items():
            spare = slots_for(len(members[dim])) - len(members[dim])
            if len(labels) > spare:
                raise ValueError(
                    f"{listing(labels)} are all new to {dim!r}, and a call that only reads the "
                    f"bandit has room for only {spare} new labels just now. Ask about fewer at a "
                    "time, or call select() with them first."
                )
            members[dim] = [*members[dim], *labels]
        return self._relabelled(with_labels(self.graph, members, self._naming))

    def _relabelled(self, graph: ModelGraph) -> Self:
        new = copy(self)
        new.graph, new._derived, new._readings = graph, self._derived, {}
        new.schema = replace(self.schema, inputs={n: graph.fields[n] for n in self.schema.inputs})
        new._find_labelled_fields()
        return new

    def has_same_slots(self, other: Model) -> bool:
        return getattr(other, "space", None) is self.space
