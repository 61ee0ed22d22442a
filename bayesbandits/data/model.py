"""The interface that a bandit needs from every kind of model, whether or not it uses PyMC.

An *open dimension* is a dimension of the model, such as stores, that new labels may join.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from operator import itemgetter
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.batch import Batch, as_columns
from bayesbandits.data.fields import Field
from bayesbandits.data.growth import Growth, numbered
from bayesbandits.data.members import Members
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array, Columns, Row
from bayesbandits.errors import Unsuitable

ARM, OUTCOME = "arm_index", "reward"

# Engines square their inputs, and past this a float overflows.
LARGEST_SQUARED = 1e150


class Model:
    """A model's schema and arms. Several bandits may share a model, so none may change it."""

    schema: Schema
    arms: Arms
    kind = "this model"
    has_posterior = False
    is_pymc = False  # whether it is a `Program`, which was read from a PyMC model
    computes_indices = False
    open_inputs: Sequence[Field] = ()  # the inputs that index an open dimension
    has_labelled_fields = False
    binary_outcomes: Sequence[str] = ()  # the outcomes that are a single yes or no
    learned_settings: Sequence[str] = ()  # a builder's arguments that are estimated from the rows
    exported_names: Mapping[str, str] = MappingProxyType({})  # variables renamed for ArviZ

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def check_indices(
        self, columns: Columns, n: int, name_row: Callable[[int], str] | None = None
    ) -> None:
        """Refuse rows from which the model would compute an index that is out of range."""

    def rows_beyond(self, rows: Rows, silence_counts: bool) -> dict[int, str]:
        """Return {position: message} for the rows outside the range that the model is valid for.

        An example is an input beyond an HSGP's boundary. With `silence_counts`, decisions that have
        no report are checked too.
        """
        return {}

    def impossible_rows(self, batch: Batch) -> Array:
        """Return the positions of the rows that the model rules out."""
        return np.empty(0, int)

    def check_outcome(self, outcome: str, row: Row) -> None:
        """Refuse an impossible outcome, for callers that have no engine to check it."""
        if self.has_posterior and self.impossible_rows(self.as_batch(outcome, [row])).size:
            raise self.impossible(outcome, row)

    def check_row(self, outcomes: Sequence[str], row: Row) -> None:
        """Run every check that an engine would, on a row that is stored before it is learned."""
        self.check_row_indices(row)
        for outcome in outcomes:
            Model.check_outcome(self, outcome, row)

    def check_row_indices(self, row: Row) -> None:
        if self.computes_indices:
            self.check_indices(as_columns(row), 1)

    def observed_reward(self) -> Callable[[Row], float]:
        """Return the function that computes a row's reward from its outcomes."""
        return itemgetter(*self.schema.outcomes)

    def observed_rewards(self, rows: Rows, kept: Array) -> Array:
        return rows.columns[next(iter(self.schema.outcomes))][kept]

    def built_on(self) -> Columns:
        """Return the values that the inputs and outcomes held when the model was built."""
        return {}

    def features(self) -> Callable[..., list[Array]]:
        raise Unsuitable(f"{self.kind} has no features. Pass a model such as linear_model()")

    def read_growth(self, arms: Any, coords: dict[str, Any], data: dict[str, Any]) -> Growth:
        """Check the arguments of `add_arms`."""
        if coords or data:
            raise ValueError(f"{self.kind} has no coords or data to grow")
        return numbered(arms, self.arms)

    def grown(self, growth: Growth) -> Self:
        """Return a copy with more arms."""
        new = copy(self)
        new.arms = growth.after(self.arms)
        if ARM in self.arms.columns:
            index = replace(self.schema.inputs[ARM], length=len(new.arms))
            new.schema = replace(self.schema, inputs={**self.schema.inputs, ARM: index})
        return new

    def in_spare_slots(self, newcomers: Members) -> Self:
        """Return a copy in which these new labels take unused positions of open dimensions."""
        raise NotImplementedError

    def reading(self, names: Iterable[str]) -> "Model":
        """Return a model whose inputs include all per-row data that the variables `names` read."""
        return self

    def has_same_slots(self, other: "Model") -> bool:
        """Return whether the models can share a fit.

        They can if they differ only in the labels of their open dimensions, and not in size.
        """
        return self is other

    def outline(self) -> dict[str, Any]:
        """Describe each part of the model in plain data, so that a saved file can spot a change."""
        return {}

    def probes(self) -> dict[str, Any]:
        """Return test points at which `readings` can tell this model from a different one."""
        return {}

    def readings(self, probes: dict[str, Any]) -> dict[str, Array]:
        """Evaluate each part of the model at the test points `probes`, and return them by name.

        The points may come from another model that has the same `outline`.
        """
        return {}

    def digest(self) -> str:
        """Return text that changes with any change to the model, even one that has no effect."""
        return ""

    def support(self, outcome: str) -> str:
        raise NotImplementedError

    def impossible(self, outcome: str, row: Row, where: str = "") -> ValueError:
        """Return the error for a row whose outcome is outside the likelihood's support."""
        given = [f"{name} = {_show(row[name])}" for name in self.schema.outcome_reads[outcome]]
        for name in (*self.schema.outcome_reads[outcome], outcome):
            if np.abs(np.asarray(row[name], float)).max(initial=0) > LARGEST_SQUARED:
                return ValueError(f"{name!r}{where} is too large to learn: {_show(row[name])}")
        return ValueError(
            f"{outcome!r}{where} is {_show(row[outcome])}, which is outside "
            f"{self.support(outcome)}" + (f" (at {', '.join(given)})" if given else "")
        )

    def as_batch(self, outcome: str, rows: list[Row]) -> Batch:
        fields = self.schema.fields
        names = (*self.schema.outcome_reads[outcome], outcome)
        columns = {n: np.array([row[n] for row in rows], fields[n].dtype) for n in names}
        return Batch(outcome, columns, np.ones(len(rows)))


def _show(value: Any) -> str:
    return np.array2string(np.asarray(value), threshold=8, formatter={"all": "{:g}".format})
