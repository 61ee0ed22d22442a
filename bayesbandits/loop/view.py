"""Looking at a bandit: what an analysis may read, while the posterior is held still."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.offer import Offer
from bayesbandits.choice.rules import Rules
from bayesbandits.data.arms import Arms
from bayesbandits.data.history import History
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.base import BaseEngine, ModelEngine
from bayesbandits.loop.admission import looking_at
from bayesbandits.loop.loop import Loop
from bayesbandits.policies.situation import Situation

if TYPE_CHECKING:
    from bayesbandits.model.program import Program


@dataclass(frozen=True)
class View:
    loop: Loop
    agent: Agent
    arms: Arms  # those on offer, or points that cover their region
    history: History
    rounds: int
    rules: Rules
    exact: BaseEngine | None

    @property
    def model(self) -> Model:
        return self.agent.model

    @property
    def engine(self) -> BaseEngine:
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
        rows = self.history.rows(self.rules.oldest(self.rounds, self.history), self.rounds)
        return rows, self.loop.updater.weights(rows, self.rounds, self.history)

    def situation(self, context: Any = None, available: Any = None) -> Situation:
        """Check a request. A region is shown by points that cover it."""
        asked = self.request(context, available)
        if (arms := asked._arms).region is None:
            return asked
        return Situation(asked._agent, arms.covering(), asked.context)

    def request(self, context: Any = None, available: Any = None) -> Situation:
        with self.loop.locks.selection:
            offer = self.loop.offer
            if (agent := looking_at(offer.agent, context, available)) is not offer.agent:
                offer = Offer(agent, offer.problem)
            return offer.situation(context, available)

    def columns(self, context: Any, arms: Arms | None = None) -> Columns:
        """Check a context, and return the arms' inputs in it."""
        agent = looking_at(self.agent, context)
        return Situation._checked(agent, arms or self.arms, context, slice(0)).inputs

    def columns_if_known(self, context: Any) -> Columns | None:
        known = all(name in self.arms.columns for name in self.model.schema.reward_reads)
        return self.columns(context) if known or context is not None else None


class Look:
    """Gives a `View` of an up-to-date bandit. With `posterior`, other threads go on selecting.

    Leaving it releases all of the thread's locks, so it must hold no other call to the bandit.
    """

    def __init__(self, loop: Loop, posterior: bool = True) -> None:
        self._loop, self._posterior = loop, posterior

    def __enter__(self) -> View:
        loop, locks = self._loop, self._loop.locks
        try:
            locks.fit.acquire()
            locks.selection.acquire()
            loop.catch_up()
            updater, history, rounds, engine = loop.updater, loop.history, len(loop.history), None
            if self._posterior:
                updater.warn_of_rows_set_aside(history)
                engine = updater.current_engine(history, locks.apart)
                loop.recover()
            view = View(loop, updater.agent, loop.offer.shown, history, rounds, loop.rules, engine)
            # An estimator is fitted as it is drawn from, so no other thread may draw meanwhile.
            if isinstance(engine, ModelEngine):
                locks.selection.release()
            return view
        except BaseException:
            locks.release_all()
            raise

    def __exit__(self, *error: object) -> None:
        self._loop.locks.release_all()
