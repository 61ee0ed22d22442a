"""Chooses within constraints, budgets and regions."""

from collections.abc import Callable, Sequence
from math import isnan, nan
from typing import Any

import numpy as np

from bayesbandits.choice import choosing
from bayesbandits.choice.agent import Agent
from bayesbandits.choice.choosing import Choice
from bayesbandits.choice.constraints import Budget, Constraint, Escalation
from bayesbandits.choice.ledger import Ledger
from bayesbandits.choice.mixing import best_mixes
from bayesbandits.choice.problem import Problem
from bayesbandits.choice.rules import Rules
from bayesbandits.choice.search import BROKEN, Score, Search, penalised
from bayesbandits.data.arms import Arms
from bayesbandits.data.history import History
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import NoArmError, listing
from bayesbandits.inference.base import Drawn
from bayesbandits.inference.draws import Draws, ThetaDraws
from bayesbandits.inference.rewards import chances_within, held_draws
from bayesbandits.policies.base import PROPENSITY_DRAWS, Policy, drawn_from
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.thompson import ThompsonSampling

# A draw under which no arm meets the constraints is drawn again, up to this many times.
_TRIES = 200
# So an arm that meets them less often than this is all but out of play.
_LEAST_FOR_A_RIVAL = 1 / _TRIES


class Limits:
    """The rules' constraints, as they apply to one model and its history.

    Chances, escalation and what is left of a budget rule arms out before any policy chooses. Other
    constraints, the pace of a budget and a region need the posterior draw, so Thompson sampling's
    choice is then made here.
    """

    def __init__(self, rules: Rules, problem: Problem, policy: Policy, history: History) -> None:
        self.problem, self.history, self._rules = problem, history, rules
        given, arms = rules.constraints, problem.model.arms
        self._model: Any = problem.model
        self.constraints = [c for c in given if isinstance(c, Constraint)]
        self._by_chance = [c for c in self.constraints if c.chance is not None]
        self._by_draw = [c for c in self.constraints if c.chance is None]
        self._budgets = [c for c in given if isinstance(c, Budget)]
        self._ladders = {c: _ladder(c, problem) for c in given if isinstance(c, Escalation)}
        self._read = [c for c in given if not isinstance(c, Escalation)]
        for rule in self._read:
            self._check_quantity(rule)
        self._drawn = [*(arms.region.parts.values() if arms.region else ()), *self._by_draw]
        self._drawn += self._budgets
        if self._drawn and not (type(policy) is ThompsonSampling and policy.scale == 1):
            raise ValueError(f"{self._drawn[0]} needs ThompsonSampling(), and not {policy!r}")
        if arms.region and (rules.propensities or rules.floor):
            raise ValueError(
                f"a point of {self._drawn[0]} has no chance of its own, so there can be no "
                "propensities and no floor. List the values as arms to have those."
            )
        self._names = (None, *(c.name for c in self._by_draw), *(b.name for b in self._budgets))
        self.ledger = Ledger(self._budgets, list(map(self._bound, self._budgets)), history)

    def _check_quantity(self, rule: Constraint | Budget) -> None:
        if not hasattr(self._model, "graph"):
            raise ValueError(f"{rule} needs a PyMC model, and this bandit has {self._model.kind}")
        if self._model.quantities((rule.name,)).outputs[0].ndim != 1:
            raise ValueError(f"{rule.name!r} has several values in each row, but {rule} takes one")

    def _bound(self, budget: Budget) -> Any:
        from bayesbandits.model.for_policies import greatest_use  # imports PyMC

        bound = greatest_use(self._model, budget.name)
        if bound is None and budget.name not in self._model.schema.outcomes:
            raise ValueError(
                f"{budget.name!r} depends on the parameters, so what is spent of it is never "
                "known. Give the Budget an outcome, or a known cost."
            )
        return bound

    @property
    def reads(self) -> set[str]:
        """The inputs that the constraints and budgets depend on."""
        return {name for rule in self._read for name in self._model.quantities((rule.name,)).reads}

    def refuse_budget(self, call: str) -> None:
        if self._budgets:
            raise ValueError(
                f"{call} takes each round alone, so it cannot allow for {self._budgets[0]}"
            )

    def refuse_drawn(self, call: str) -> None:
        if self._drawn:
            raise ValueError(f"{call} cannot be used with {self._drawn[0]}")

    # What is ruled out before any draw

    def chances(self, engine: Any, situation: Situation) -> list[Array]:
        """Return each candidate's chance of meeting each of `constraints`, for a look."""
        self._require_inputs(situation)
        agent: Any = situation._agent
        seed, rows = agent.look_seed, (situation.inputs, len(situation))
        return [
            chances_within(engine, rule.name, *rule._limits, seed)(*rows)
            for rule in self.constraints
        ]

    def _require_inputs(self, situation: Situation) -> None:
        for rule in self._read:
            if missing := situation._missing(self._model.quantities((rule.name,)).reads):
                raise ValueError(
                    f"{rule} depends on {missing[0]!r}, which the context does not give. Pass "
                    f"context={{{missing[0]!r}: ...}}."
                )

    def _within_reach(self, situation: Situation, only_tried: bool = False) -> Array:
        """Mark the candidates that escalation allows."""
        allowed = np.ones(len(situation), bool)
        for rule, ladder in self._ladders.items():
            untried = (value for value, labels in ladder if not self.ledger.has_tried(labels))
            highest, values = next(untried, np.inf), situation.inputs[rule.name]
            is_begun = highest > ladder[0][0]
            allowed &= values < highest if only_tried and is_begun else values <= highest
        return allowed

    def standing(self, situation: Situation, chances: Sequence[Array]) -> tuple[Array, Array]:
        """Mark the candidates that a verdict may name, and those that it must beat to stop.

        A rival may be untried, or still undecided. There is none once `select` can reach none.
        """
        self.ledger.update()
        nameable, rivals = self._within_reach(situation, True), np.ones(len(situation), bool)
        for rule, own in zip(self.constraints, chances, strict=True):
            nameable &= own >= rule._needed
            rivals &= own >= (rule.chance or _LEAST_FOR_A_RIVAL)
        return nameable, rivals & (rivals & self._within_reach(situation)).any()

    # Choosing

    def chooser(self, agent: Agent, rules: Rules, copies: int = 1) -> Callable[[Situation], Choice]:
        """Return a function for one call's choices, each of which is played `copies` times."""
        return _Request(self, agent, rules, copies).choose

    def candidates(self, agent: Agent, situation: Situation) -> Array:
        return _Request(self, agent, self._rules, 1).candidates(situation)

    def probabilities(
        self,
        agent: Agent,
        situation: Situation,
        rng: np.random.Generator,
        size: int = 20 * PROPENSITY_DRAWS,
    ) -> Array:
        if situation._arms.region:
            self.refuse_drawn("probabilities(), like propensities,")
        request = _Request(self, agent, self._rules, 1)
        kept, chances = request.candidates(situation), np.zeros(len(situation))
        some = situation.take(kept)
        if self._drawn:
            draws = held_draws(agent.posterior, size, rng)
            chances[kept] = request.mean_mix(draws, some.inputs, len(some), some.labels)
        else:
            chances[kept] = choosing.probabilities(agent, some, self._rules, rng)
        return chances

    def optima(self, agent: Agent, situation: Situation, draws: ThetaDraws) -> dict[str, Array]:
        """Return each draw's best inputs within the region. They are NaN if none is allowed."""
        arms, request = situation._arms, _Request(self, agent, self._rules, 1)
        assert arms.region is not None
        self._require_inputs(situation)
        search, found = Search(arms, arms.region, situation.context), []
        for draw in draws:
            scorer = request.scorer(draw, chances=False)
            row, inputs, score = search.best(scorer)
            lost = 1 if score > BROKEN else nan
            found.append({name: lost * value for name, value in (arms.row(row) | inputs).items()})
        return {name: np.array([row[name] for row in found]) for name in arms.columns}


class _Request:
    """The choices of one call. Each sees what the earlier ones may spend."""

    def __init__(self, limits: Limits, agent: Agent, rules: Rules, copies: int) -> None:
        self._limits, self._agent, self._rules, self._copies = limits, agent, rules, copies
        engine: Any = agent.censored or agent.engines.get("posterior")
        self._chances = [
            chances_within(engine, rule.name, *rule._limits, agent.look_seed)
            for rule in limits._by_chance
        ]
        self._planned: list[Array] = []
        if limits._budgets or limits._ladders:
            limits.ledger.update()

    def choose(self, situation: Situation) -> Choice:
        limits, arms = self._limits, situation._arms
        if arms.region:
            return self._choose_point(situation)
        kept = self.candidates(situation)
        some = situation if len(kept) == len(situation) else situation.take(kept)
        if not limits._drawn:
            return some, *choosing.choose(self._agent, some, self._rules)
        return some, *self._choose_by_draw(some.inputs, len(some), some.labels)

    def candidates(self, situation: Situation) -> Array:
        self._limits._require_inputs(situation)
        return self._allowed(situation.inputs, self._within_reach(situation))

    def _within_reach(self, situation: Situation) -> Array:
        _require_any(allowed := self._limits._within_reach(situation), *self._limits._ladders)
        return allowed

    def _allowed(self, columns: Columns, allowed: Array) -> Array:
        limits, n = self._limits, len(allowed)
        for rule, chances in zip(limits._by_chance, self._chances, strict=True):
            _require_any(allowed := allowed & (chances(columns, n) >= rule.chance), rule)
        if limits._budgets:
            left, most = limits.ledger.balance(self._planned)[0], limits.ledger.most(columns, n)
            for budget, own, rest in zip(limits._budgets, most, left, strict=True):
                fits = self._copies * own <= rest + 1e-9 * budget.total
                _require_any(allowed := allowed & np.where(np.isnan(own), rest > 0, fits), budget)
        return np.flatnonzero(allowed)

    def _choose_by_draw(
        self, columns: Columns, n: int, labels: Sequence[Label]
    ) -> tuple[int, float]:
        limits, agent = self._limits, self._agent
        engine: Any = agent.posterior
        if self._rules.propensities:
            draws = held_draws(engine, PROPENSITY_DRAWS, agent.rng)
            chances = self.mean_mix(draws, columns, n, labels)
        else:
            for _ in range(_TRIES):
                values = engine.draw_quantities(limits._names)(columns, n)
                if (chances := self._mixes([v[None] for v in values], labels)[0]).any():
                    break
            _require_any(chances, *limits._by_draw)
        position = drawn_from(chances, agent.rng)[0]
        if limits._budgets:
            self._planned += [limits.ledger.most(columns, n)[:, position]] * self._copies
        return position, min(chances.item(position), 1.0) if self._rules.propensities else nan

    def mean_mix(self, draws: Draws, columns: Columns, n: int, labels: Sequence[Label]) -> Array:
        values = [draws.values(columns, n, name) for name in self._limits._names]
        chances = draws.weights @ self._mixes(values, labels)
        _require_any(chances, *self._limits._by_draw)
        return chances / chances.sum()

    def _mixes(self, values: Sequence[Array], labels: Sequence[Label]) -> Array:
        """Return the chances of the candidates by draw, all 0 if none meets the constraints."""
        limits, (rewards, *others) = self._limits, values
        allowed = np.ones(rewards.shape, bool)
        for rule, own in zip(limits._by_draw, others, strict=False):
            allowed &= (own >= rule._limits[0]) & (own <= rule._limits[1])
        some, mixes = allowed.any(1), np.zeros(rewards.shape)
        scores = np.where(allowed, self._agent.sign * _defined(rewards), -np.inf)[some]
        if limits._budgets:
            uses = np.stack(others[len(limits._by_draw) :], 1)[some]
            mixes[some] = best_mixes(
                scores, _defined(uses), limits.ledger.balance(self._planned)[1]
            )
        else:
            tops = scores == scores.max(1, keepdims=True)
            mixes[some] = tops / tops.sum(1, keepdims=True)
        if not self._rules.floor:
            return mixes
        return choosing.with_floors(mixes, self._rules.floors(labels) * allowed)

    def _choose_point(self, situation: Situation) -> Choice:
        limits, agent = self._limits, self._agent
        limits._require_inputs(situation)
        if limits._ladders:
            situation = situation.take(np.flatnonzero(self._within_reach(situation)))
        arms, cache = situation._arms, situation._cached()
        if (search := cache.get("search")) is None:
            search = cache["search"] = Search(arms, arms.region, situation.context)  # type: ignore[arg-type]
        if limits._budgets:  # a mix of the grid's points
            kept = self._allowed(search.columns, np.ones(len(search.rows), bool))
            columns = {name: column[kept] for name, column in search.columns.items()}
            point = kept[self._choose_by_draw(columns, len(kept), ())[0]]
            row, inputs = (
                search.rows.item(point),
                {n: search.columns[n][point] for n in arms.columns},
            )
        else:
            row, inputs = self._search(search)
        columns = {name: np.array([value]) for name, value in (arms.row(row) | inputs).items()}
        chosen = Situation(agent, Arms([arms.labels[row]], columns), situation.context)
        if limits._model.computes_indices:
            limits._model.check_indices(chosen.inputs, 1)
        return chosen, 0, nan

    def _search(self, search: Search) -> tuple[int, Row]:
        engine: Any = self._agent.posterior
        for _ in range(_TRIES if self._limits._by_draw else 1):
            row, inputs, score = search.best(self.scorer(engine.draw_quantities))
            if score > BROKEN:
                return row, inputs
        raise NoArmError(f"no arm is left by {_named(self._limits.constraints)}")

    def scorer(self, draw: Callable[[Any], Drawn], chances: bool = True) -> Score:
        """Score points under one draw. Without `chances`, the draw must meet every limit."""
        limits, sign = self._limits, self._agent.sign
        drawn = limits._by_draw if chances else limits.constraints
        quantities = draw((None, *(rule.name for rule in drawn)))

        def score(columns: Columns, n: int) -> Array:
            rewards, *others = quantities(columns, n)
            scores = _defined(rewards if sign > 0 else -1.0 * rewards)
            if not limits.constraints:
                return scores
            excess = np.zeros(n)
            for rule, own in zip(drawn, others, strict=True):
                excess += rule._excess(own)
            if chances and self._chances:
                self._add_shortfalls(excess, columns, penalised(scores, excess))
            return penalised(scores, excess)

        return score

    def _add_shortfalls(self, excess: Array, columns: Columns, scores: Array) -> None:
        """Check the chances from the best point down, and stop at one that meets every limit.

        A chance takes thousands of draws, and the points below that one cannot be the best.
        """
        order, size = (-scores).argsort(kind="stable"), 4
        while len(order):
            some, order, size = order[:size], order[size:], 2 * size
            own = {name: column[some] for name, column in columns.items()}
            for rule, chance in zip(self._limits._by_chance, self._chances, strict=True):
                excess[some] += (rule._needed - chance(own, len(some))).clip(0)
            if (excess[some] == 0).any():
                return


def _ladder(rule: Escalation, problem: Problem) -> list[tuple[float, set[Label]]]:
    """List an input's values from the lowest, each with the arms that have it."""
    arms = problem.active(problem.model.arms)
    steps = [name for name, column in arms.fixed.items() if column.ndim == 1]
    if rule.name not in steps:
        raise ValueError(
            f"{rule} needs an arm input with one listed number for each arm, and those are: "
            f"{listing(steps)}"
        )
    found: dict[float, set[Label]] = {}
    for label, value in zip(arms.labels, arms.columns[rule.name].tolist(), strict=True):
        found.setdefault(value, set()).add(label)
    return sorted(found.items())


def _defined(values: Array) -> Array:
    if values.size and isnan(values.item(values.argmax())):  # far quicker than max
        raise ValueError(
            "the reward or a budget's use is NaN for a possible value of the parameters. Look in "
            "the model for 0/0, or the log or root of a negative number."
        )
    return values


def _require_any(allowed: Array, *rules: Any) -> None:
    if not allowed.any():
        raise NoArmError(f"no arm is left by {_named(rules)}")


def _named(rules: Sequence[Any]) -> str:
    return " and ".join(map(repr, rules))
