"""Makes one call's choices under constraints, under budgets or within a region.

Each choice allows for what the call's earlier choices may spend. A *mix* gives each candidate arm a
probability of being played.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandits.choice import choosing
from bayesbandits.choice.agent import Agent
from bayesbandits.choice.chances import Chance
from bayesbandits.choice.choosing import Choice
from bayesbandits.choice.mixing import best_mixes
from bayesbandits.choice.objectives import defined, values_of, within_rates
from bayesbandits.choice.rules import Rules
from bayesbandits.choice.search import BROKEN, Objective, Point, Search, Values
from bayesbandits.choice.spending import Spending
from bayesbandits.data.arms import Arms
from bayesbandits.data.types import Array, Columns, Label, Row
from bayesbandits.errors import NoArmError
from bayesbandits.inference.base import Drawn
from bayesbandits.inference.draws import Draws
from bayesbandits.inference.rewards import held_draws
from bayesbandits.policies.base import PROPENSITY_DRAWS, drawn_from
from bayesbandits.policies.scoring import Scorer, ScoringPolicy
from bayesbandits.policies.situation import Situation

if TYPE_CHECKING:
    from bayesbandits.choice.limits import Limits

# A draw under which no arm meets the constraints is drawn again, up to this many times.
TRIES = 200
# A budget's linear programme uses fewer contexts if there are many arms or many draws.
_FEWEST_CONTEXTS, _MOST_CONTEXTS = 16, 128
_MOST_ROWS, _MOST_CELLS = 2**14, 2**19  # caps on contexts * arms, and on that times the draws


class Request:
    def __init__(
        self, limits: "Limits", agent: Agent, rules: Rules, copies: int = 1, plays: bool = False
    ) -> None:
        """Prepare for one call's choices, each of which will be played `copies` times.

        If `plays` is false, the call is only an inspection, and does not affect later choices.
        """
        self._limits, self._agent, self._rules = limits, agent, rules
        engine: Any = agent.censored or agent.engines.get("posterior")
        self._chances = [Chance(engine, rule, agent.inspection_seed) for rule in limits.by_chance]
        if limits.budgets or limits.ladders:
            limits.ledger.update()
        self._spending = Spending(limits, agent, copies, plays) if limits.budgets else None

    def choose(self, situation: Situation) -> Choice:
        if situation._arms.region:
            return self._choose_point(situation)
        kept = self.candidates(situation)
        some = situation if len(kept) == len(situation) else situation.take(kept)
        if not self._limits.drawn:
            return some, *choosing.choose(self._agent, some, self._rules)
        position, chance = self._choose_by_draw(some)
        if self._spending:
            self._spending.plan(some._inputs(position))
        return some, position, chance

    def candidates(self, situation: Situation) -> Array:
        self._limits.require_inputs(situation)
        allowed, rows = self._within_reach(situation), (situation.inputs, len(situation))
        for chance in self._chances:
            allowed = allowed & (chance(*rows) >= chance.rule.chance)
            _require_any(allowed, chance.rule)
        if self._spending:
            allowed = self._spending.affordable(situation.inputs, allowed)
        return np.flatnonzero(allowed)

    def _within_reach(self, situation: Situation) -> Array:
        allowed = self._limits.within_reach(situation)
        _require_any(allowed, *self._limits.ladders)
        return allowed

    def _scorer(
        self, situation: Situation, rng: np.random.Generator, repeats: int = 1
    ) -> Scorer | None:
        """Return a function for a `ScoringPolicy`'s scores, or None for any other policy.

        The scores are negated if the goal is to minimise, so that they can replace the rewards.
        """
        policy, sign = self._agent.policy, self._agent.sign
        if not isinstance(policy, ScoringPolicy):
            return None
        thompson = self._thompson_points if situation._arms.region else self._thompson_mixes
        scorer = policy._scorer(situation, rng, repeats, partial(thompson, situation, rng))
        return lambda columns, n: sign * scorer(columns, n)

    # Listed arms

    def _choose_by_draw(self, situation: Situation) -> tuple[int, float]:
        limits, agent = self._limits, self._agent
        engine: Any = agent.posterior
        if self._rules.propensities:
            draws = held_draws(engine, PROPENSITY_DRAWS, agent.rng)
            chances = self.mean_mix(draws, situation, agent.rng)
        else:
            most = _MOST_ROWS // len(situation)
            columns, shares = self._paced(situation.context, situation.inputs, len(situation), most)
            n, scorer = len(shares) * len(situation), self._scorer(situation, agent.rng)
            own = scorer(columns, n)[0] if scorer else None
            for _ in range(TRIES):
                values = engine.draw_quantities(limits.names)(columns, n)
                if own is not None:
                    values = [own, *values[1:]]
                chances = self._mixes([v[None] for v in values], shares, situation.labels)[0]
                if chances.any():
                    break
            _require_any(chances, *limits.by_draw)
        position = drawn_from(chances, agent.rng)[0]
        return position, min(chances.item(position), 1.0) if self._rules.propensities else nan

    def mean_mix(self, draws: Draws, situation: Situation, rng: np.random.Generator) -> Array:
        most = _MOST_CELLS // (len(draws.weights) * len(situation))
        columns, shares = self._paced(situation.context, situation.inputs, len(situation), most)
        n = len(shares) * len(situation)
        values = [draws.values(columns, n, name) for name in self._limits.names]
        scorer = self._scorer(situation, rng, min(len(draws.weights), PROPENSITY_DRAWS))
        if scorer:  # its rows of scores are recycled if there are more draws
            values[0] = np.resize(scorer(columns, n), values[0].shape)
        chances = draws.weights @ self._mixes(values, shares, situation.labels)
        _require_any(chances, *self._limits.by_draw)
        return chances / chances.sum()

    def _thompson_mixes(
        self, situation: Situation, rng: np.random.Generator, size: int
    ) -> tuple[Columns, Array, Array]:
        draws, n = held_draws(self._agent.posterior, size, rng), len(situation)
        picks = rng.choice(len(draws.weights), size, p=draws.weights) if draws.is_whole else None
        columns, shares = self._paced(
            situation.context, situation.inputs, n, _MOST_CELLS // (size * n)
        )
        values = [draws.values(columns, len(shares) * n, name) for name in self._limits.names]
        values = values if picks is None else [own[picks] for own in values]
        mixes = self._mixes(values, shares, situation.labels)
        return situation.inputs, mixes, self._agent.sign * values[0][:, :n]

    def _paced(
        self, context: Row, columns: Columns, n: int, most: int = _MOST_CONTEXTS
    ) -> tuple[Columns, Array]:
        """Return the rows repeated for each recent context, and the contexts' frequencies.

        A budget's linear programme spreads the spending over those contexts. With no budget, the
        rows are returned as they are.
        """
        if self._spending is None:
            return columns, np.ones(1)
        most = min(max(most, _FEWEST_CONTEXTS), _MOST_CONTEXTS)
        return self._spending.contexts.beside(context, columns, n, most)

    def _mixes(self, values: Sequence[Array], shares: Array, labels: Sequence[Label]) -> Array:
        """Return each draw's best mix, with shape (draws, candidates).

        A draw's row is all 0 if no candidate meets the constraints under that draw.
        """
        limits, (rewards, *others) = self._limits, values
        allowed = np.ones(rewards.shape, bool)
        for rule, own in zip(limits.by_draw, others, strict=False):
            allowed &= rule._holds(own, 2)
        shape = len(rewards), len(shares), len(labels)
        scores = np.where(allowed, self._agent.sign * defined(rewards), -np.inf).reshape(shape)
        allowed = allowed[:, : len(labels)]
        some, mixes = allowed.any(1), np.zeros(allowed.shape)
        if self._spending:
            uses = defined(np.stack(others[len(limits.by_draw) :], 2).reshape(*shape, -1)[some])
            mixes[some] = best_mixes(scores[some], uses, shares, self._spending.rates)[0]
        else:
            tops = scores[some, 0] == scores[some, 0].max(1, keepdims=True)
            mixes[some] = tops / tops.sum(1, keepdims=True)
        if not self._rules.floor:
            return mixes
        return choosing.with_floors(mixes, self._rules.floors(labels) * allowed)

    # Regions

    def _choose_point(self, situation: Situation) -> Choice:
        limits, agent = self._limits, self._agent
        limits.require_inputs(situation)
        if limits.ladders:
            situation = situation.take(np.flatnonzero(self._within_reach(situation)))
        arms, search = situation._arms, _search_of(situation)
        point, _ = self._search(search, situation.context, self._scorer(situation, agent.rng))
        inputs = search.inputs(point)
        if self._spending:
            self._spending.plan({**situation.context, **inputs})
        columns = {name: np.array([value]) for name, value in inputs.items()}
        chosen = Situation(agent, Arms([arms.labels[point.row]], columns), situation.context)
        if limits.model.computes_indices:
            limits.model.check_indices(chosen.inputs, 1)
        return chosen, 0, nan

    def _thompson_points(
        self, situation: Situation, rng: np.random.Generator, size: int
    ) -> tuple[Columns, Array, Array]:
        search = _search_of(situation)
        points, draws = zip(
            *(self._search(search, situation.context) for _ in range(size)), strict=True
        )
        rows, units = np.array([p.row for p in points]), np.array([p.units for p in points])
        columns = search.at(rows, units)
        rewards = np.array([drawn(columns, size)[0] for drawn in draws])
        return columns, np.eye(size), self._agent.sign * rewards

    def _search(
        self, search: Search, context: Row, scorer: Scorer | None = None
    ) -> tuple[Point, Drawn]:
        """Return the best allowed point under one posterior draw, and that draw as a function.

        If no point meets the constraints under a draw, draw again, up to `TRIES` times.
        """
        limits, engine, policy = self._limits, self._agent.posterior, self._agent.policy
        rules, names = limits.searched
        costly = [partial(c.slack, c.rule._needed) for c in self._chances if c.rule not in rules]
        if self._spending:
            self._spending.affordable(search.columns, np.ones(len(search.rows), bool))
        closest = None
        for _ in range(TRIES if limits.has_uncertain(rules) else 1):
            drawn = engine.draw_quantities(names)  # type: ignore[attr-defined]
            if scorer:
                drawn = partial(_rescored, scorer, drawn)
            objective = limits.objective(rules, drawn, costly)
            objective.is_rough = isinstance(policy, ScoringPolicy) and policy._is_rough
            # A local search that fails is slow. So skip a draw unless it comes closer to meeting
            # the limits than every earlier draw did.
            if closest and not search.comes_closer(objective, closest):
                continue
            if self._spending:
                point = self._search_at_pace(search, context, drawn, costly)
            else:
                point = search.best(objective)
            if point.is_allowed:
                return point, drawn
            closest = closest if closest and closest.rank > point.rank else point
        raise NoArmError(f"no arm is left by {_named([*limits.constraints, *limits.budgets])}")

    def _search_at_pace(
        self, search: Search, context: Row, drawn: Drawn, costly: Sequence[Callable[..., Array]]
    ) -> Point:
        """Return the best point whose use of each budget is within this context's rate.

        If a mix of grid points earns more, return a point drawn from that mix. If no point is
        within the rate, return the point that uses least.
        """
        spending, rules, sign = self._spending, self._limits.searched[0], self._agent.sign
        assert spending is not None

        def measure(columns: Columns, n: int) -> tuple[Values, Array]:
            found = drawn(columns, n)
            values = values_of(rules, sign, found)
            values = values._replace(slacks=[*values.slacks, spending.slacks(columns, n)])
            return values, defined(np.column_stack(found[1 + len(rules) :]))

        def paced(columns: Columns, n: int) -> Values:
            return within_rates(*measure(columns, n), rates)

        def thrifty(columns: Columns, n: int) -> Values:
            values, uses = measure(columns, n)
            return values._replace(scores=-uses @ (1 / spending.even_rates))

        # A linear programme over the grid sets how much this context may spend.
        contexts = len(spending.contexts.counts(context, _MOST_CONTEXTS))
        picks = np.arange(0, len(search.rows), 1 + len(search.rows) * (contexts - 1) // _MOST_ROWS)
        own = {name: column[picks] for name, column in search.columns.items()}
        columns, shares = self._paced(context, own, len(picks))
        values, uses = measure(columns, len(shares) * len(picks))
        scores = np.where(values.ranks() > BROKEN, values.scores, -np.inf).reshape(len(shares), -1)
        for slack in costly:
            scores[0, slack(own, len(picks)) < 0] = -np.inf
        rates, mixed, mix = spending.rates, -np.inf, None
        if np.isfinite(scores[0]).any():
            uses = uses.reshape(*scores.shape, -1)
            (mix,), (spare,) = best_mixes(scores[None], uses[None], shares, rates)
            used = mix > 0
            rates = mix[used] @ uses[0, used] + spare / shares[0]
            mixed = mix[used] @ scores[0, used]
        point = search.best(Objective(paced, costly))
        if mix is not None and not (point.is_allowed and point.rank >= mixed):
            pick = picks[drawn_from(mix, self._agent.rng)[0]]
            return Point(mixed, search.rows.item(pick), search.units[pick])
        return point if point.is_allowed else search.best(Objective(thrifty, costly))


def _search_of(situation: Situation) -> Search:
    cache = situation._cached()
    if "search" not in cache:
        cache["search"] = Search(situation._arms, situation.context)
    return cache["search"]


def _rescored(scorer: Scorer, drawn: Drawn, columns: Columns, n: int) -> list[Array]:
    return [scorer(columns, n)[0], *drawn(columns, n)[1:]]


def _require_any(allowed: Array, *rules: Any) -> None:
    if not allowed.any():
        raise NoArmError(f"no arm is left by {_named(rules)}")


def _named(rules: Sequence[Any]) -> str:
    return " and ".join(map(repr, rules))
