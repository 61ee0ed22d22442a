"""What `Bandit.select` returns."""

from dataclasses import dataclass, field
from typing import Any

from bayesbandits.data.types import Label


@dataclass(slots=True, unsafe_hash=True)
class Decision:
    """One choice of an arm, waiting for its outcome.

    Attributes
    ----------
    arm : label
        The arm to play.
    id : str
        Unique across bandits and processes, whatever the seed. `Bandit.update` takes it in place
        of the decision.
    inputs : dict
        The arm's inputs and the context, as the model sees them: a coord is its position.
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

    arm: Label
    id: str
    inputs: dict[str, Any] = field(compare=False)
    propensity: float | None = field(default=None, compare=False)
