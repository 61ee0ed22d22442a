"""Arms that join a model, and the coords and constants that grow with them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesbandits.data.arms import Arms, has_labels, read_labels
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import is_table
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import listing


@dataclass(frozen=True)
class Growth:
    """The arms that `add_arms` adds, with the model's enlarged coords and constants."""

    labels: list[Label]
    columns: dict[str, Array]
    # `coords` and `data` hold the old values as well as the new ones.
    coords: dict[str, list[Any]] = field(default_factory=dict)
    data: dict[str, Array] = field(default_factory=dict)

    def without(self, arms: Arms) -> "Growth":
        new = [i for i, label in enumerate(self.labels) if label not in arms.positions]
        columns = {name: column[new] for name, column in self.columns.items()}
        return replace(self, labels=[self.labels[i] for i in new], columns=columns)

    def after(self, arms: Arms) -> Arms:
        columns = {n: np.concatenate([c, self.columns[n]]) for n, c in arms.columns.items()}
        return Arms([*arms.labels, *self.labels], columns)


def continued(own: Array, whole: Array) -> Array:
    """Return a copy of the larger array `whole`, with the model's array `own` at its start.

    `whole` may come from a file that was saved before the user edited the model. If its old entries
    were kept, they would undo that edit, and a comparison with the file would find no difference.
    """
    new = whole.astype(np.result_type(own, whole))
    new[tuple(map(slice, own.shape))] = own
    return new


def read_new_labels(arms: Any) -> list[Label]:
    is_list = not isinstance(arms, str) and not is_table(arms) and np.iterable(arms)
    labels = read_labels(arms, "arms") if is_list else []
    if not labels:
        raise ValueError(f"the new arms must be a list of labels, not {arms!r}")
    return list(Arms(labels, {}).labels)


def numbered(arms: Any, old: Arms) -> Growth:
    """Read new arms' labels, for a model whose only arm input is the arm's position."""
    labels, (name,) = read_new_labels(arms), old.columns
    return Growth(labels, {name: len(old) + np.arange(len(labels))})


def read_new_table(table: Any, old: Arms, schema: Schema) -> Growth:
    """Read new arms, and label them as `RewardModel` does. Numbers continue from the old arms."""
    if not is_table(table):
        raise ValueError(
            f"the new arms must be a DataFrame or dict with the columns {listing(old.columns)}"
        )
    new = Arms.declared(table, schema)
    if new.columns.keys() != old.columns.keys():
        raise ValueError(
            f"the new arms must set {listing(old.columns)}, not {listing(new.columns)}"
        )
    lone = len(new.columns) == 1 and next(iter(new.columns.values())).ndim == 1
    labels = new.labels if has_labels(table) or lone else range(len(old), len(old) + len(new))
    return Growth(list(labels), new.columns)
