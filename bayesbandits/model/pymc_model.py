"""A program, with what a changing experiment and the classical policies ask of it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from bayesbandits.data.arms import has_labels
from bayesbandits.data.batch import as_columns
from bayesbandits.data.growth import Growth, read_new_labels, read_new_table
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import is_table
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.model import fingerprint
from bayesbandits.model.for_policies import observed_reward, reward_features
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.program import Program, schema_of
from bayesbandits.model.reading.source import Source, cannot_grow


class PyMCModel(Program):
    def __init__(self, graph: ModelGraph, arms: Any, source: Source) -> None:
        super().__init__(graph, arms)
        self._source = source
        self._last_resized: tuple[Any, tuple[Source, ModelGraph]] | None = None

    def check_outcome(self, outcome: str, row: Row) -> None:
        if self.likelihoods[outcome].family not in ("Normal", "StudentT"):
            super().check_outcome(outcome, row)

    def observed_reward(self) -> Callable[[Row], float]:
        if self.graph.reward_name is None:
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
            raise ValueError(f"the policy needs {error} to work out the row's reward") from None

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
        """Find the dimension, if any, that the one arm input indexes and that names the arms."""
        (name, column), *others = self.arms.columns.items()
        if others or column.ndim > 1 or (length := self.schema.inputs[name].length) is None:
            return None
        for dim, labels in self.graph.coords.items():
            if len(labels) == length and [labels[i] for i in column] == list(self.arms.labels):
                return dim
        return None

    def read_growth(self, arms: Any, coords: dict[str, Any], data: dict[str, Any]) -> Growth:
        dim, (name, *others) = self._labelled_dim(), self.arms.columns
        labels = None if is_table(arms) or others else read_new_labels(arms)
        if labels and dim and dim not in coords:
            new = [label for label in labels if label not in self.graph.coords[dim]]
            coords = coords | {dim: new} if new else coords
        coords = self._source.whole_coords(coords)
        data = self._source.whole_data(self.graph, coords, data)
        names = list(coords.get(dim, self.graph.coords[dim])) if dim else []
        if labels:
            values = [names.index(label) if label in names else label for label in labels]
            arms = pd.DataFrame({name: values}, pd.Index(labels, name="arm", tupleize_cols=False))
        growth = read_new_table(arms, self.arms, schema_of(self._resized(coords, data)[1]))
        if dim and not has_labels(arms):
            growth = replace(growth, labels=[names[index] for index in growth.columns[name]])
        return replace(growth, coords=coords, data=data)

    def _resized(self, coords: dict[str, Any], data: dict[str, Any]) -> tuple[Source, ModelGraph]:
        if not coords and not data:
            return self._source, self.graph
        # One call of add_arms comes here several times, and reading a model is slow.
        key = repr(coords), {name: values.tobytes() for name, values in data.items()}
        if (last := self._last_resized) is None or last[0] != key:
            last = key, self._source.resized(self.graph.reward_name, coords, data)
            self._last_resized = last
        return last[1]

    def grown(self, growth: Growth) -> Self:
        source, graph = self._resized(growth.coords, growth.data)
        arms = growth.after(self.arms)
        try:
            new = type(self)(graph, arms, source)
        except (ValueError, IndexError) as error:
            if graph is self.graph:
                raise
            raise cannot_grow(error) from error
        if graph is self.graph:
            new.likelihoods = self.likelihoods  # with whatever is compiled
        return new
