"""Problems with no PyMC model: bare labels, or a table of mean rewards by hidden type."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms, read_arm_labels
from bayesbandits.data.fields import Field
from bayesbandits.data.growth import Growth
from bayesbandits.data.model import ARM, OUTCOME, Model
from bayesbandits.data.schema import Schema
from bayesbandits.data.structure import Structure
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError

_MODELS = frozenset(["Model", "RewardModel", "EstimatorModel"])  # by name, so as to import none


def refuse_several_models(given: Any) -> None:
    """Refuse a collection of models. Models are hashable, so they would pass for labels."""
    items = given.values() if isinstance(given, Mapping) else given
    kinds = set(map(type, items)) if isinstance(given, Mapping | list | tuple) else ()
    if any(base.__name__ in _MODELS for kind in kinds for base in kind.__mro__):
        raise ModelError(
            "a bandit takes one model for all its arms, and not a model for each. Give each "
            "parameter an entry for each arm, and index it by an input, as in "
            'pm.Normal("mean", shape=2)[pm.Data("which", np.array([0]))]. Then pass '
            'RewardModel(model, {"which": [0, 1]}).'
        )


class Labels(Model):
    """Arms that are only labels, with one numeric outcome and no likelihood."""

    kind = "a list of labels"

    def __init__(self, arms: Any) -> None:
        labels = read_arm_labels(arms)
        index = Field(ARM, dtype="int64", whole=True, length=len(labels))
        self.schema = Schema({ARM: index}, {OUTCOME: Field(OUTCOME)}, {}, {}, (), {OUTCOME: (ARM,)})
        self.arms = Arms(labels, {ARM: np.arange(len(labels))})


class MeansTable(Labels):
    """Each arm's mean reward (the columns) for each value of a hidden type (the rows)."""

    kind = "a table of means"

    def __init__(self, table: pd.DataFrame) -> None:
        super().__init__(table.columns)
        if table.empty:
            raise ValueError("the table of means has no rows; it needs one for each hidden type")
        means = [Field(str(arm)).many(column, table.index) for arm, column in table.items()]
        self.structure = Structure.finite(pd.DataFrame(index=table.index), np.column_stack(means))

    def readings(self, probes: dict[str, Any]) -> dict[str, Array]:
        return {"the table of means": self.structure.means}

    def digest(self) -> str:
        return sha256(self.structure.means.tobytes()).hexdigest()

    def read_growth(self, arms: Any, coords: dict[str, Any], data: dict[str, Any]) -> Growth:
        types = self.structure.theta.index
        if not isinstance(arms, pd.DataFrame) or not arms.index.equals(types):
            raise ValueError("the new arms must be a table of means, for the same types in order")
        growth = super().read_growth(arms.columns, coords, data)
        means = np.vstack([self.structure.means, MeansTable(arms).structure.means])
        return replace(growth, data={"means": means})

    def grown(self, growth: Growth) -> Self:
        new = super().grown(growth)
        new.structure = Structure.finite(self.structure.theta, growth.data["means"].T)
        return new
