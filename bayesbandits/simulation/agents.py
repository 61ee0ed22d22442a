"""Copies a bandit, so that each run of a simulation starts from the same state.

A bandit's rules are the arguments of `Bandit` that `Rules` holds, such as `expiry`, `floor` and
`constraints`.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from typing import Any

import numpy as np

from bayesbandits.choice.agent import Agent
from bayesbandits.data.arms import Arms
from bayesbandits.data.fields import as_given
from bayesbandits.data.members import find_newcomers
from bayesbandits.data.types import Label, Row
from bayesbandits.loop import changing, deciding, reporting
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection
from bayesbandits.policies.situation import Situation
from bayesbandits.storage.arguments import write_arguments


@dataclass(frozen=True)
class Run:
    """One bandit during one run.

    `choose` returns a position among `arms`. `ticket` turns that position into what `observe` needs
    to identify the choice: the decision's id if a history is kept, and otherwise the arm's label.
    """

    agent: Agent
    arms: Arms
    choose: Callable[[Situation], int]
    observe: Callable[[Any, list[str], Row, bool], None]
    ticket: Callable[[int], Any]
    live: Loop | None = None  # if a history is kept


class SimulatedBandit:
    def __init__(self, loop: Loop, labels: dict[str, list[Label]]) -> None:
        """Copy a bandit, and add the environment's coords to the copy's model.

        `labels` lists those coords by the name of the input that indexes them. They are added only
        to the dimensions that accept new coords while the bandit runs.
        """
        with Inspection(loop, posterior=False) as view:
            problem = loop.problem.admitting(find_newcomers(view.model.open_inputs, [labels]))
            self._problem, self.model, self.sign = problem, problem.model, problem.sign
            self.arms = problem.active(problem.model.arms)
            rules = view.rules
            self._history = view.history.as_of(view.rounds)
            # The bandit's engines are not copied, as each run fits its own.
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
        self.rules, self.constraints = replace(rules, propensities=False), rules.constraints
        self._needs_history = bool(rules.silence or rules.forgetting or rules.floor)
        self._needs_history |= bool(self.model.schema.earlier)
        self._needs_history |= self._policy._reads_origins or self._policy._reads_pending_rows

    def given_rules(self) -> dict[str, Any]:
        """Return the bandit's rules that differ from their defaults, by name.

        Defaults are left out so that a setting added in a later release does not change
        `signature`.
        """
        values = ((field, getattr(self.rules, field.name)) for field in fields(self.rules))
        return {field.name: value for field, value in values if value != field.default}

    def signature(self) -> str:
        """Return a hash of the bandit's model, settings and history."""
        return self.digest(repr(self.given_rules()))

    def digest(self, rules: str, policy: Any = None) -> str:
        """Hash the model, the settings and the history, with `rules` as the text for the rules."""
        settings = [
            *map(write_arguments, (policy or self._given_policy, self._inference)),
            rules,
            self.sign,
            *(self.arms.region.parts.values() if self.arms.region else ()),
        ]
        model = f"{self.arms.labels}{self.model.outline()}{self.model.digest()}"
        found = sha256(f"[{', '.join(map(str, settings))}]{model}".encode())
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
        statistics = deepcopy(self._statistics)
        if statistics is not None:
            statistics.pending[:] = statistics.waiting = 0
            agent.statistics = statistics
        ticket: Callable[[int], Label] = self.arms.labels.__getitem__
        return Run(agent, self.arms, agent.choose, agent.update, ticket)

    def _with_history(self, seed: Any) -> Run:
        live = Loop(self._problem, self._given_policy, self._inference, seed, self.rules)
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
