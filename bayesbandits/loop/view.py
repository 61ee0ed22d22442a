"""Inspecting a bandit: what an analysis may read, while the posterior is held still.

The *unsettled* decisions are those from the first that still waits for a report on, under an
`Expiry` or a `Delay`.
"""

from copy import deepcopy
from dataclasses import dataclass
from math import inf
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
from bayesbandits.inference.base import BaseEngine, ModelEngine, warn_of_doubt
from bayesbandits.inference.draws import CHAINS, Draws, ThetaDraws
from bayesbandits.inference.weights import effective_size
from bayesbandits.loop.answers import Answers
from bayesbandits.loop.current import current
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.refitting import kept
from bayesbandits.loop.unsettled import Unsettled
from bayesbandits.policies.situation import Situation

if TYPE_CHECKING:
    from bayesbandits.model.program import Program


@dataclass(frozen=True)
class View:
    """What an analysis may read during an `Inspection`."""

    loop: Loop
    agent: Agent
    arms: Arms  # those on offer, or points that cover their region
    history: History
    rounds: int
    rules: Rules
    exact: BaseEngine | None
    unsettled: Unsettled | None
    answers: Answers

    @property
    def model(self) -> Model:
        return self.agent.model

    @property
    def engine(self) -> BaseEngine:
        if self.exact is None:
            raise ValueError(f"{self.model.kind} has no posterior. Give the bandit a RewardModel.")
        return self.exact

    def program(self, purpose: str) -> "Program":
        if not self.model.is_pymc:
            raise ValueError(f"{purpose} needs a PyMC model, and this bandit has {self.model.kind}")
        return self.model  # type: ignore[return-value]

    def rng(self) -> np.random.Generator:
        """Return the random stream for inspections, which never affects later choices."""
        return np.random.default_rng(self.agent.inspection_seed)

    def chains(self, length: int) -> tuple[Draws, np.random.Generator]:
        """Return cached chains of posterior draws, and the generator's state after them."""
        engine, rng = self.engine, self.rng()
        size = self._numbers_in(CHAINS * length)
        chains, rng = self.answers.get(
            ("chains", length), size, lambda: (engine.chains(length, rng), rng)
        )
        return chains, deepcopy(rng)

    def draws(self, size: int) -> Draws:
        """Return equally weighted draws, resampled from those that decisions use.

        If their effective sample size is below `size`, return MCMC chains instead. `size` must be a
        multiple of `CHAINS`.
        """
        engine, rng = self.engine, self.rng()

        def resampled() -> Draws | None:
            draws = engine.draws(size, rng)
            is_enough = not draws.is_whole or effective_size(draws.weights[None]) >= size
            return (
                draws.resampled(size, rng) if isinstance(draws, ThetaDraws) and is_enough else None
            )

        warn_of_doubt(engine)
        found = self.answers.get(("draws", size), self._numbers_in(size), resampled)
        return found or self.chains(size // CHAINS)[0]

    def _numbers_in(self, draws: int) -> float:
        engine = self.engine
        return draws * engine._program.theta_size if isinstance(engine, ModelEngine) else inf

    def remembered(self) -> tuple[Rows, Array]:
        """Return the rows that are not forgotten, and their weights."""
        rows = self.settled_rows(self.rules.oldest(self.rounds, self.history))
        weights = self.rules.weights(rows.rounds, self.rounds, self.history)
        return rows, weights * kept(rows, self.loop.updater.set_aside)

    def settled_rows(self, start: int = 0) -> Rows:
        """Return the rows, less the outcomes of unsettled decisions, which are a biased sample."""
        rows = self.history.rows(start, self.rounds)
        return rows.settled(
            self.unsettled.settled if self.unsettled else None, self.history.outcomes
        )

    def situation(self, context: Any = None, available: Any = None) -> Situation:
        """Check a context and its candidates, and return them as a `Situation`.

        A continuous region is replaced by arms at evenly spread points.
        """
        asked = self.request(context, available)
        arms = asked._arms
        if arms.region is None:
            return asked
        return Situation(asked._agent, arms.covering(), asked.context)

    def request(self, context: Any = None, available: Any = None) -> Situation:
        with self.loop.locks.selection:
            offer, agent = self.loop.offer, self.agent.previewing(context, available)
            if agent is not offer.agent:
                offer = Offer(agent, offer.problem)
            return offer.situation(context, available)

    def columns(self, context: Any, arms: Arms | None = None) -> Columns:
        """Check a context, and return the arms' inputs in it."""
        agent = self.agent.previewing(context)
        return Situation._checked(agent, arms or self.arms, context, slice(0)).inputs

    def columns_if_known(self, context: Any) -> Columns | None:
        known = all(name in self.arms.columns for name in self.model.schema.reward_reads)
        return self.columns(context) if known or context is not None else None


class Inspection:
    """A context manager that brings a bandit up to date, and gives a `View` of it.

    With `posterior`, the view has an engine that is fitted to every row, and other threads can
    usually go on selecting. Without `posterior`, the view allows for unsettled decisions only if
    `agent` is true.

    Leaving the block releases all the locks that this thread holds on the bandit. So the block must
    make no other call to the same bandit.
    """

    def __init__(self, loop: Loop, posterior: bool = True, agent: bool = False) -> None:
        self._loop, self._posterior, self._agent = loop, posterior, agent

    def __enter__(self) -> View:
        loop, locks = self._loop, self._loop.locks
        try:
            locks.fit.acquire()
            locks.selection.acquire()
            loop.catch_up()
            loop.expire()
            history, agent, engine, unsettled = loop.history, loop.updater.agent, None, None
            rounds, answers = len(history), Answers()
            if self._posterior:
                loop.updater.warn_of_rows_set_aside(history)
            if self._posterior or self._agent:
                agent, engine, unsettled, answers = current(loop, self._posterior)
                loop.recover()
            if engine and unsettled and unsettled.learns_mean_waits:
                unsettled.warn_of_guess(engine, np.random.default_rng(agent.inspection_seed))
            view = View(
                loop,
                agent,
                loop.offer.shown,
                history,
                rounds,
                loop.rules,
                engine,
                unsettled,
                answers,
            )
            # An estimator is fitted as it is drawn from, so no other thread may draw meanwhile.
            if isinstance(engine, ModelEngine):
                locks.selection.release()
            return view
        except BaseException:
            locks.release_all()
            raise

    def __exit__(self, *error: object) -> None:
        self._loop.locks.release_all()
