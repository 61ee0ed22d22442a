"""What `Bandit.select` returns."""

from dataclasses import dataclass, field
from typing import Any

from bayesbandits.data.fields import as_given
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Label


@dataclass(slots=True, unsafe_hash=True)
class Decision:
    """One choice of an arm, waiting for its outcome.

    Attributes
    ----------
    arm : label
        The arm to play. If the only arm input is an `Interval` or a `Simplex`, its value.
    id : str
        Unique across bandits and processes, whatever the seed, unless it is your own.
        `Bandit.update` takes it in place of the decision.
    inputs : dict
        The arm's inputs and the context, as the model sees them: a coord is its position.
        An open dimension's labels, and a Bambi model's categories, stay as they were given.
    propensity : float or None
        The chance that this arm had, if the bandit logs propensities.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> decision = bandit.select(available=["B"])
    >>> decision.arm, decision.inputs
    ('B', {'arm_index': 1})
    >>> bandit.update(decision.id, 1)
    """

    arm: Label = field(compare=False)
    id: Any
    inputs: dict[str, Any] = field(compare=False)
    propensity: float | None = field(default=None, compare=False)


def with_labels(decisions: list[Decision], model: Model) -> list[Decision]:
    """Replace positions by labels in the decisions' inputs that users give only as labels."""
    for decision in decisions if model.has_labelled_fields else ():
        decision.inputs = as_given(decision.inputs, model.schema.inputs)
    return decisions


def decisions_in_bulk(token: str, rows: Rows) -> list[Decision]:
    inputs: list[dict[str, Any]] = [{} for _ in range(len(rows))]
    for name, column in rows.columns.items():
        for own, value in zip(inputs, column if column.ndim > 1 else column.tolist(), strict=True):
            own[name] = value
    ids = [f"{token}-{row}" for row in range(rows.start, rows.start + len(rows))]
    return list(map(Decision, map(rows.labels.__getitem__, rows.arm.tolist()), ids, inputs))
