"""A *problem*: a model with the arms and coords added to it, and a list of its retired arms.

An *open dimension* is a dimension of the model, such as stores, that new labels may join.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms
from bayesbandits.data.growth import Growth, is_table, read_new_labels
from bayesbandits.data.history import History
from bayesbandits.data.members import Members, find_newcomers
from bayesbandits.data.model import Model
from bayesbandits.data.model_free import Labels, MeansTable, refuse_several_models
from bayesbandits.data.types import Label


@dataclass(frozen=True)
class Problem:
    model: Model
    sign: int
    declared: int  # the arms that the user's model has
    coords: dict[str, list[Any]] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    retired: tuple[Label, ...] = ()

    @classmethod
    def of(cls, model: Any) -> "Problem":
        model, sign = _read(model)
        return cls(model, sign, len(model.arms))

    def reading(self, names: Iterable[str]) -> "Problem":
        """Return a problem whose model's inputs include the per-row data these quantities read."""
        model = self.model.reading(names)
        return self if model is self.model else replace(self, model=model)

    def active(self, arms: Arms) -> Arms:
        if not self.retired:
            return arms
        retired = set(self.retired)
        return arms.take(np.flatnonzero([label not in retired for label in arms.labels]))

    def adding(self, arms: Any, coords: Any, data: Any) -> "Problem":
        for name, given in {"coords": coords, "data": data}.items():
            if not isinstance(given, Mapping | None):
                raise ValueError(f"{name} must be a dict by name, not {type(given).__name__}")
        if self.retired and np.iterable(arms) and not is_table(arms):
            arms = read_new_labels(arms)
            if set(arms) <= set(self.retired):
                return replace(self, retired=tuple(a for a in self.retired if a not in arms))
        if self.model.arms.region:
            raise ValueError("arms with an Interval or a Simplex cannot grow. Use set_model().")
        growth = self.model.read_growth(arms, dict(coords or {}), dict(data or {}))
        for label in growth.labels:
            if label in self.retired:
                raise ValueError(f"arm {label!r} is retired. add_arms([{label!r}]) brings it back.")
            if label in self.model.arms.positions:
                raise ValueError(f"there is already an arm {label!r}")
        return self.grown(growth)

    def grown(self, growth: Growth) -> "Problem":
        """Return a problem with the arms and labels of `growth` that this one still lacks."""
        growth = growth.without(self.model.arms)
        known = {field.open_dim: len(field.codes) for field in self.model.open_inputs}
        joining = (len(new) > known[dim] for dim, new in growth.coords.items() if dim in known)
        if not growth.labels and not any(joining):
            return self
        coords, data = self.coords | growth.coords, self.data | growth.data
        return replace(self, model=self.model.grown(growth), coords=coords, data=data)

    def admitting(self, newcomers: Members) -> "Problem":
        """Return a problem whose open dimensions also have these new labels."""
        known = {field.open_dim: field.codes for field in self.model.open_inputs}
        coords = {dim: [*known[dim], *labels] for dim, labels in newcomers.items()}
        no_arms = {name: column[:0] for name, column in self.model.arms.columns.items()}
        return self.grown(Growth([], no_arms, coords))

    def with_members_of(self, history: History) -> "Problem":
        """Return a problem whose open dimensions also have the labels that a history knows."""
        labels = {name: list(field.codes) for name, field in history.fields.items()}
        return self.admitting(find_newcomers(self.model.open_inputs, [labels]))

    def retiring(self, label: Any) -> "Problem":
        arms = self.model.arms
        label = arms.labels[arms.position(label, "retire")]
        if label in self.retired:
            return self
        if len(self.retired) + 1 == len(arms):
            raise ValueError(f"arm {label!r} is the last one, and cannot be retired")
        return replace(self, retired=(*self.retired, label))

    def keeping_retired(self, retired: Any) -> "Problem":
        """Return a problem in which these arms are retired, ignoring any that its model lacks."""
        kept = tuple(label for label in retired if label in self.model.arms.positions)
        if len(kept) == len(self.model.arms):
            raise ValueError("all the model's arms have been retired")
        return replace(self, retired=kept)


def _read(model: Any) -> tuple[Model, int]:
    refuse_several_models(model)
    if isinstance(model, pd.DataFrame):
        return MeansTable(model), 1
    if isinstance(model, list | tuple | range | np.ndarray | pd.Index | pd.Series):
        return Labels(model), 1
    if not isinstance(getattr(model, "_model", None), Model):
        from bayesbandits.model.reward_model import as_reward_model  # imports PyMC

        model = as_reward_model(model)
    return model._model, model._sign
