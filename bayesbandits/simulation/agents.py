"""A bandit as a simulation starts it afresh for each run."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from typing import Any

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.rules import Rules
from bayesbandits.data.arms import Arms
from bayesbandits.data.fields import as_given
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.types import Label, Row
from bayesbandits.loop import changing, deciding, reporting
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Look
from bayesbandits.policies.situation import Situation
from bayesbandits.storage.arguments import write_arguments

_FIRST_RULES = "expiry", "forgetting", "propensities", "floor"  # those of the first release


@dataclass(frozen=True)
class Run:
    """`choose` gives a position among `arms`, and `observe` takes that choice's `ticket`."""

    agent: Agent
    arms: Arms
    choose: Callable[[Situation], int]
    observe: Callable[[Any, list[str], Row, bool], None]
    ticket: Callable[[int], Any]
    live: Loop | None = None  # if a history is kept


class _RulesText:
    """Writes rules without the later settings that are unused, so that old studies still resume."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    def __repr__(self) -> str:
        values = ((f, getattr(self._rules, f.name)) for f in fields(self._rules))
        kept = (f"{f.name}={v!r}" for f, v in values if f.name in _FIRST_RULES or v != f.default)
        return f"Rules({', '.join(kept)})"


class SimulatedBandit:
    def __init__(self, loop: Loop, labels: dict[str, list[Label]]) -> None:
        """The environment's `labels`, by input, join the bandit's open dimensions at the start."""
        with Look(loop, posterior=False) as view:
            problem = loop.problem.admitting(find_newcomers(view.model.open_inputs, [labels]))
            self._problem, self.model, self.sign = problem, problem.model, problem.sign
            self.arms, rules = problem.active(problem.model.arms), view.rules
            self._history = view.history.as_of(view.rounds)
            # Its engines are left behind: each run fits its own.
            self._policy, self._statistics = deepcopy((view.agent.policy, view.agent.statistics))
            self._given_policy, self._inference = loop.updater.given_policy, view.agent.inference
        if rules.expiry and rules.expiry.seconds:
            if not rules.expiry.rounds:
                raise ValueError("a simulation has no clock, so an Expiry needs rounds=")
            rules = replace(rules, expiry=replace(rules.expiry, seconds=None))
        if rules.reads_clock:
            raise ValueError(
                "a simulation has no clock, so forgetting and a Delay must be in rounds"
            )
        self._rules, self.constraints = replace(rules, propensities=False), rules.constraints
        self._needs_history = bool(rules.silence or rules.forgetting or rules.floor)
        self._needs_history |= self._policy._reads_origins

    def signature(self) -> str:
        """Return text that changes with the model, the settings or what has been learned."""
        settings = [
            *map(write_arguments, (self._given_policy, self._inference)),
            _RulesText(self._rules),
            self.sign,
            *(self.arms.region.parts.values() if self.arms.region else ()),
        ]
        found = sha256(
            f"{settings}{self.arms.labels}{self.model.outline()}{self.model.digest()}".encode()
        )
        learned = (b for (part, *_), b in self._history.buffers().items() if part != "time")
        for values in *self.arms.columns.values(), *learned:
            found.update(np.asarray(values).tobytes())
        return found.hexdigest()

    def start(self, seed: Any, live: bool = False) -> Run:
        if live or self._needs_history:
            return self._with_history(seed)
        agent = Agent(self.model, self.sign, self._policy, self._inference, seed)
        for rows in self._history.chunks():
            for install in agent.fit_engines(rows.batches(self.model.schema)):
                install()
        if (statistics := deepcopy(self._statistics)) is not None:
            statistics.pending[:] = statistics.waiting = 0
            agent.statistics = statistics
        ticket: Callable[[int], Label] = self.arms.labels.__getitem__
        return Run(agent, self.arms, agent.choose, agent.update, ticket)

    def _with_history(self, seed: Any) -> Run:
        live = Loop(self._problem, self._given_policy, self._inference, seed, self._rules)
        changing.restore(live, deepcopy(self._history))
        ids, known = [""], self.model.schema.fields

        def choose(situation: Situation) -> int:
            choice = deciding.propose(live, as_given(situation.context, known) or None)
            ids[0] = deciding.decide(live, [choice])[0].id
            return self.arms.positions[choice[0].labels[choice[1]]]

        def observe(decision_id: str, outcomes: list[str], row: Row, complete: bool) -> None:
            reporting.update(
                live, decision_id, as_given({name: row[name] for name in outcomes}, known)
            )

        return Run(live.updater.agent, self.arms, choose, observe, lambda _: ids[0], live)
