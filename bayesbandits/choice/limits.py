"""The constraints, budgets and regions of one bandit, checked against its model.

A *problem* is a model with the arms and coords added to it, and a list of its retired arms.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from bayesbandits.choice import choosing
from bayesbandits.choice.agent import Agent
from bayesbandits.choice.chances import Chance
from bayesbandits.choice.choosing import Choice
from bayesbandits.choice.constraints import Budget, Constraint, Escalation
from bayesbandits.choice.ledger import Ledger
from bayesbandits.choice.objectives import searched_names, values_of
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.request import TRIES, Request
from bayesbandits.choice.rules import Rules
from bayesbandits.choice.search import Objective, Point, Search
from bayesbandits.data.history import History
from bayesbandits.data.types import Array
from bayesbandits.errors import listing
from bayesbandits.inference.base import Drawn
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.rewards import held_draws
from bayesbandits.policies.base import PROPENSITY_DRAWS, Policy
from bayesbandits.policies.scoring import ScoringPolicy
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.thompson import ThompsonSampling

# An arm whose probability of meeting the constraints is below this is almost never chosen.
LEAST_FOR_A_RIVAL = 1 / TRIES

# Returns how much of a budget to reserve for late outcomes, and their expected use. It takes the
# budget's name, the most that each row may still use, and the requests refused since each row.
type LateUse = Callable[[Agent, str, Array, Array], tuple[float, float]]


class Limits:
    """A bandit's constraints, budgets and region, as they apply to one model and its history.

    Some limits rule arms out before the policy chooses: a constraint with a `chance`, an
    `Escalation`, and what is left of a budget. Other constraints, a budget's rate of spending and a
    region need a posterior draw. With any of those, this class makes Thompson sampling's choice
    itself. It does the same for a `ScoringPolicy`, whose scores replace the drawn rewards.
    """

    def __init__(
        self,
        rules: Rules,
        problem: Problem,
        policy: Policy,
        history: History,
        late_use: LateUse | None,
    ) -> None:
        self.late_use = late_use
        self.problem, self.history, self._rules = problem, history, rules
        given, arms = rules.constraints, problem.model.arms
        self.model: Any = problem.model
        self.constraints = [c for c in given if isinstance(c, Constraint)]
        self.by_chance = [c for c in self.constraints if c.chance is not None]
        self.by_draw = [c for c in self.constraints if c.chance is None]
        self.budgets = [c for c in given if isinstance(c, Budget)]
        self.ladders = {c: _ladder(c, problem) for c in given if isinstance(c, Escalation)}
        self._read = [c for c in given if not isinstance(c, Escalation)]
        for rule in self._read:
            self._check_quantity(rule)
        self.drawn = [*(arms.region.parts.values() if arms.region else ()), *self.by_draw]
        self.drawn += self.budgets
        refused = self.drawn
        if isinstance(policy, ScoringPolicy):  # a budget is paced by what the arms earn
            refused = [] if policy._scores_are_rewards else [*self.budgets]
        if refused and not (type(policy) is ThompsonSampling and policy.scale == 1):
            raise ValueError(
                f"{refused[0]} needs ThompsonSampling() or TSUCB(), and not {policy!r}"
            )
        if arms.region and (rules.propensities or rules.floor):
            raise ValueError(
                f"a point of {self.drawn[0]} has no chance of its own, so there can be no "
                "propensities and no floor. List the values as arms to have those."
            )
        self.names = (None, *(c.name for c in self.by_draw), *(b.name for b in self.budgets))
        bounds, escalating = list(map(self._bound, self.budgets)), [c.name for c in self.ladders]
        paced_by = {*self.model.schema.reward_reads, *self.reads} - arms.columns.keys()
        self.ledger = Ledger(
            self.budgets, bounds, history, escalating, sorted(paced_by) if self.budgets else []
        )

    def _check_quantity(self, rule: Constraint | Budget) -> None:
        if not self.model.is_pymc:
            raise ValueError(f"{rule} needs a PyMC model, and this bandit has {self.model.kind}")
        program, kernel = self.model, self.model.quantities((rule.name,))
        if program.is_known_carry_over(rule.name):
            raise ValueError(
                f"{rule.name!r} reads earlier rows, and {rule} would see only its value for a "
                "choice that is kept up. Pass the earlier value in as context, and limit a "
                "Deterministic of that."
            )
        if isinstance(rule, Budget):
            if kernel.outputs[0].ndim != 1:
                raise ValueError(
                    f"{rule.name!r} has several values in each row, but {rule} takes one"
                )
        elif rule._for_model(program) != rule:
            raise ValueError(
                f"this model has the coords of {rule.name!r} in another order than {rule} has. "
                "Keep their order."
            )

    def _bound(self, budget: Budget) -> Any:
        from bayesbandits.model.for_policies import greatest_use  # imports PyMC

        bound = greatest_use(self.model, budget.name)
        if bound is None and budget.name not in self.model.schema.outcomes:
            raise ValueError(
                f"{budget.name!r} depends on the parameters, so what is spent of it is never "
                "known. Give the Budget an outcome, or a known cost."
            )
        return bound

    @property
    def reads(self) -> set[str]:
        """The inputs that the constraints and budgets depend on."""
        return {name for rule in self._read for name in self.reads_of(rule)}

    def reads_of(self, rule: Constraint | Budget) -> set[str]:
        return set(self.model.quantities((rule.name,)).reads)

    def has_uncertain(self, rules: Sequence[Constraint]) -> bool:
        """Tell whether any of these constraints limits a quantity that depends on parameters."""
        from bayesbandits.model.for_policies import reads_theta  # imports PyMC

        return any(self.model.derive(reads_theta, rule.name) for rule in rules)

    def refuse_budget(self, call: str) -> None:
        if self.budgets:
            raise ValueError(
                f"{call} takes each round alone, so it cannot allow for {self.budgets[0]}"
            )

    def refuse_drawn(self, call: str) -> None:
        if self.drawn:
            raise ValueError(f"{call} cannot be used with {self.drawn[0]}")

    # What is ruled out before any draw

    def chances(self, engine: Any, situation: Situation) -> list[Array]:
        """Return each candidate's chance of meeting each of `constraints`, for an inspection."""
        self.require_inputs(situation)
        agent: Any = situation._agent
        seed, rows = agent.inspection_seed, (situation.inputs, len(situation))
        return [Chance(engine, rule, seed)(*rows) for rule in self.constraints]

    def require_inputs(self, situation: Situation) -> None:
        for rule in self._read:
            missing = situation._missing(self.model.quantities((rule.name,)).reads)
            if missing:
                raise ValueError(
                    f"{rule} depends on {missing[0]!r}, which the context does not give. "
                    f"{self.model.schema.how_to_give(missing[0])}."
                )

    def within_reach(self, situation: Situation, only_tried: bool = False) -> Array:
        """Return a boolean mask of the candidates that every `Escalation` allows.

        With `only_tried`, also leave out the lowest untried value, unless it is the lowest of all.
        """
        allowed = np.ones(len(situation), bool)
        for rule, ladder in self.ladders.items():
            untried = (value for value in ladder if not self.ledger.has_tried(rule.name, value))
            highest, values = next(untried, np.inf), situation.inputs[rule.name]
            is_begun = highest > ladder[0]
            allowed &= values < highest if only_tried and is_begun else values <= highest
        return allowed

    def standing(self, situation: Situation, chances: Sequence[Array]) -> tuple[Array, Array]:
        """Return boolean masks of the candidates that may be recommended, and of the rivals.

        A rival is an arm that may yet prove to meet the constraints, even if it is untried. The
        recommended arm must beat the rivals for the experiment to stop. If an `Escalation` lets
        `select` choose none of the rivals, their mask is all False.
        """
        self.ledger.update()
        nameable, rivals = self.within_reach(situation, True), np.ones(len(situation), bool)
        for rule, own in zip(self.constraints, chances, strict=True):
            nameable &= own >= rule._needed
            rivals &= own >= (rule.chance or LEAST_FOR_A_RIVAL)
        return nameable, rivals & (rivals & self.within_reach(situation)).any()

    # Choosing

    def chooser(self, agent: Agent, rules: Rules, copies: int = 1) -> Callable[[Situation], Choice]:
        """Return a function for one call's choices, each of which is played `copies` times."""
        return Request(self, agent, rules, copies, plays=True).choose

    def candidates(self, agent: Agent, situation: Situation) -> Array:
        return Request(self, agent, self._rules).candidates(situation)

    def probabilities(
        self,
        agent: Agent,
        situation: Situation,
        rng: np.random.Generator,
        size: int = 20 * PROPENSITY_DRAWS,
    ) -> Array:
        if situation._arms.region:
            self.refuse_drawn("probabilities(), like propensities,")
        request = Request(self, agent, self._rules)
        kept, chances = request.candidates(situation), np.zeros(len(situation))
        some = situation.take(kept)
        if self.drawn:
            if self.budgets and len(self.ledger.contexts):  # each draw has rows in many contexts
                size = min(size, 4 * PROPENSITY_DRAWS)
            draws = held_draws(agent.posterior, size, rng)
            chances[kept] = request.mean_mix(draws, some, rng)
        else:
            chances[kept] = choosing.probabilities(agent, some, self._rules, rng)
        return chances

    # Searching a region

    @cached_property
    def searched(self) -> tuple[list[Constraint], tuple[str | None, ...]]:
        """The constraints that a search checks under one draw, and the quantities it computes.

        The quantities are names: None for the reward, then the constraints', then the budgets'.
        """
        rules = [r for r in self.constraints if r.chance is None or not self.has_uncertain([r])]
        return rules, (None, *searched_names(self.model, rules), *(b.name for b in self.budgets))

    def objective(
        self, rules: Sequence[Constraint], drawn: Drawn, costly: Sequence[Any] = ()
    ) -> Objective:
        sign = self.problem.sign
        return Objective(lambda columns, n: values_of(rules, sign, drawn(columns, n)), costly)

    def best_points(self, situation: Situation, draws: ThetaDraws) -> tuple[Search, list[Point]]:
        """Find each draw's best point among those that meet every constraint under that draw."""
        self.require_inputs(situation)
        search = Search(situation._arms, situation.context)
        names = (None, *searched_names(self.model, self.constraints))
        return search, [search.best(self.objective(self.constraints, d(names))) for d in draws]

    def optima(self, situation: Situation, draws: ThetaDraws) -> dict[str, Array]:
        """Return each draw's best inputs within the region. They are NaN if none is allowed."""
        search, points = self.best_points(situation, draws)
        found = [(1 if point.is_allowed else nan, search.inputs(point)) for point in points]
        return {n: np.array([kept * row[n] for kept, row in found]) for n in search.arms.columns}


def rules_for(rules: Rules, problem: Problem) -> Rules:
    """Put labelled limits in the order of the model's coords, which is how they are saved."""
    model = problem.model
    own = [c._for_model(model) if isinstance(c, Constraint) else c for c in rules.constraints]
    return replace(rules, constraints=own)


def _ladder(rule: Escalation, problem: Problem) -> list[float]:
    """Return the distinct values that the active arms give an `Escalation`'s input, sorted."""
    arms = problem.active(problem.model.arms)
    steps = [name for name, column in arms.fixed.items() if column.ndim == 1]
    if rule.name not in steps:
        raise ValueError(
            f"{rule} needs an arm input with one listed number for each arm, and those are: "
            f"{listing(steps)}"
        )
    return np.unique(arms.columns[rule.name]).tolist()
