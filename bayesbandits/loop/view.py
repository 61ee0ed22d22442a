"""What an analysis may read of an experiment."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.data.arms import Arms
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.base import Engine
from bayesbandits.loop.agent import Agent
from bayesbandits.loop.rules import Rules
from bayesbandits.policies.situation import Situation

if TYPE_CHECKING:
    from bayesbandits.model.program import Program


@dataclass(frozen=True)
class View:
    agent: Agent
    arms: Arms  # those on offer
    history: History
    rounds: int
    rules: Rules
    exact: Engine | None

    @property
    def model(self) -> Model:
        return self.agent.model

    @property
    def engine(self) -> Engine:
        if self.exact is None:
            raise ValueError(f"{self.model.kind} has no posterior. Give the bandit a RewardModel.")
        return self.exact

    def program(self, purpose: str) -> "Program":
        if not hasattr(self.model, "graph"):
            raise ValueError(f"{purpose} needs a PyMC model, and this bandit has {self.model.kind}")
        return self.model  # type: ignore[return-value]

    def rng(self) -> np.random.Generator:
        """Looking has its own stream, so that it never changes later choices."""
        return np.random.default_rng(self.agent.look_seed)

    def remembered(self) -> tuple[Rows, Array]:
        """Return the rows that are not forgotten, and their weights."""
        rows = self.history.rows(self.rules.oldest(self.rounds), self.rounds)
        return rows, self.rules.weights(rows.rounds, self.rounds) * np.ones(len(rows))

    def columns(self, context: Any, arms: Arms | None = None) -> Columns:
        """Check a context, and return the arms' inputs in it."""
        return Situation._checked(self.agent, arms or self.arms, context, slice(0))._columns

    def columns_if_known(self, context: Any) -> Columns | None:
        known = all(name in self.arms.columns for name in self.model.schema.reward_reads)
        return self.columns(context) if known or context is not None else None
