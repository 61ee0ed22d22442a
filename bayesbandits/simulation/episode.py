"""Plays one bandit through one run of an environment."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbandits.analysis.stopping import Stop
from bayesbandits.data.fields import Field, as_given
from bayesbandits.data.types import Array, Label, Row
from bayesbandits.errors import listing
from bayesbandits.policies.situation import Situation
from bayesbandits.simulation.agents import Run
from bayesbandits.simulation.environment import Environment, Rounds, is_law


@dataclass(frozen=True)
class Plan:
    horizon: int
    checkpoints: Array
    delay: Any
    batch: int
    together: bool = False
    successes_only: bool = False
    characteristics: bool = False
    stop: Stop | None = None


def play(episode: "Episode", environment: Environment, plan: Plan, seed: Any) -> dict[str, Array]:
    """Play one run, and return the regret at the checkpoints and the episode's totals, by name.

    Outcomes are drawn for all the arms, a block of rounds at a time, so they do not depend on what
    the bandit chooses.
    """
    world_rng, delay_rng = np.random.default_rng(seed).spawn(2)
    world = environment._start(world_rng)
    block = min(1024, max(1, 2**15 // len(environment.arms)))
    regret = []
    for start in range(0, plan.horizon, block):
        n = min(block, plan.horizon - start)
        rounds = world(block)
        arrivals = _arrivals(plan, environment.arms, start + np.arange(n), delay_rng)
        running = episode.run(rounds, start, arrivals)
        marks = plan.checkpoints[(plan.checkpoints > start) & (plan.checkpoints <= start + n)]
        regret.append(running[marks - start - 1])
    return {"regret": np.concatenate(regret)} | episode.totals()


def draw_delays(delay: Any, arms: list[Label], n: int, rng: np.random.Generator) -> Array:
    """Draw delays in whole rounds, with shape (n, arms), or (n, 1) if the arms share them."""
    laws = [delay[arm] for arm in arms] if isinstance(delay, Mapping) else [delay]
    drawn = [w.rvs(size=n, random_state=rng) if is_law(w) else np.full(n, w) for w in laws]
    delays = np.ceil(np.column_stack(drawn))
    if not (delays >= 0).all():
        raise ValueError("delay must never be negative")
    return delays


def _arrivals(plan: Plan, arms: list[Label], rounds: Array, rng: np.random.Generator) -> Array:
    """Return the round at whose end each outcome would be reported, with shape (rounds, arms)."""
    delays = draw_delays(plan.delay, arms, len(rounds), rng)
    due = np.minimum(rounds[:, None] + delays, plan.horizon).astype(int)
    return np.broadcast_to((due // plan.batch + 1) * plan.batch - 1, (len(rounds), len(arms)))


def _indices_by_label(environment: Environment, inputs: Mapping[str, Field]) -> dict[str, Field]:
    """Return the environment's index inputs that must reach the bandit as coords, not positions.

    The bandit's model may list the same coords in another order.
    """
    own = environment._program.schema.inputs if environment._program else {}
    return {
        name: replace(field, labelled=True)
        for name, field in own.items()
        if name in inputs and not field.labelled and field.codes.keys() & inputs[name].codes.keys()
        if len(field.codes) == field.length
    }


class Episode:
    """Plays one arm a round, and measures regret against the best arm of each round.

    Subclasses change how a round is played, or how regret is measured.
    """

    def __init__(self, run: Run, environment: Environment, plan: Plan) -> None:
        self._plan, self._sign = plan, environment._sign
        self._total = 0.0
        self.pulls = np.zeros(len(environment.arms), int)
        self._run, self._agent, self._arms = run, run.agent, run.arms
        self._flip = environment._sign * run.agent.sign
        self._columns = environment._positions(self._arms)
        self._inputs = [self._arms.row(position) for position in range(len(self._arms))]
        self._late: dict[int, list[tuple[Any, Row]]] = defaultdict(list)
        self._by_label = _indices_by_label(environment, run.agent.model.schema.inputs)

    def run(self, rounds: Rounds, start: int, arrivals: Array) -> Array:
        """Play some rounds, and return the cumulative regret after each."""
        chosen = self.play(rounds, start, arrivals)
        self.pulls += np.bincount(chosen, minlength=len(self.pulls))
        return self._added(self._gaps(self._sign * rounds.means[: len(chosen)], chosen, start))

    def totals(self) -> dict[str, Array]:
        return {"pulls": self.pulls}

    def _gaps(self, scores: Array, chosen: Array, start: int) -> Array:
        return scores.max(1) - scores[np.arange(len(chosen)), chosen]

    def _added(self, gaps: Array) -> Array:
        running = self._total + gaps.cumsum()
        self._total = running[-1]
        return running

    def _outcomes(self, rounds: Rounds) -> dict[str, Callable[[int, int], Any]]:
        """Return a dict that maps each outcome's name to a function `read(t, position)`.

        That function gives the outcome in round t of this block, for the bandit's arm at
        `position`.
        """
        return self._readers(rounds, self._columns)

    def _readers(self, rounds: Rounds, columns: Any) -> dict[str, Callable[[int, int], Any]]:
        """Return a function `read(t, position)` for each outcome of the bandit's model, by name.

        That function gives the outcome in round t, for the arm `columns[position]` of `rounds`.
        Outcomes are matched by name. If the bandit's only outcome matches none, it gets the reward.
        """
        fields, readers = self._agent.model.schema.outcomes, dict[str, Any]()
        for name, field in fields.items():
            model_free = not self._agent.model.has_posterior
            if name in rounds.outcomes and not (model_free and rounds.rewards):
                values = self._flip * rounds.outcomes[name]
            elif len(fields) == 1:
                values = self._flip * (
                    rounds.rewards() if rounds.rewards else next(iter(rounds.outcomes.values()))
                )
            else:
                raise ValueError(
                    f"the environment gives {listing(rounds.outcomes)}, not {name!r}. Give the "
                    "outcomes the same names in the bandit's model and the environment's."
                )
            values = values[:, columns]
            flat = values.reshape(-1, *values.shape[2:])
            checked = field.by_position.many(flat, range(len(flat))).reshape(values.shape)
            readers[name] = (lambda t, arm, v=checked: v[t, arm]) if field.shape else checked.item
        return readers

    def _situations(self, rounds: Rounds, n: int) -> Iterator[Situation]:
        agent, inputs = self._agent, self._agent.model.schema.inputs
        contexts = {name: v for name, v in rounds.contexts.items() if name in inputs}
        contexts = as_given(contexts, self._by_label)
        if not contexts:
            return iter([Situation._checked(agent, self._arms, None)] * n)
        rows = ({name: values[t] for name, values in contexts.items()} for t in range(n))
        return (Situation._checked(agent, self._arms, row) for row in rows)

    def play(self, rounds: Rounds, start: int, arrivals: Array) -> Array:
        choose, observe, ticket = self._run.choose, self._run.observe, self._run.ticket
        late, chosen = self._late, []
        readers = self._outcomes(rounds)
        names, pairs = list(readers), list(readers.items())
        arrival = arrivals[:, self._columns].item
        reports_all = not self._plan.successes_only
        for t, situation in enumerate(self._situations(rounds, len(arrivals))):
            position = choose(situation)
            chosen.append(position)
            row = self._inputs[position] | situation.context
            for name, read in pairs:
                row[name] = read(t, position)
            if reports_all or np.any(row[names[0]]):
                due = arrival(t, position)
                if due == start + t and not late:
                    observe(ticket(position), names, row, True)
                    continue
                late[due].append((ticket(position), row))
            for earlier, waiting in late.pop(start + t, ()):
                observe(earlier, names, waiting, True)
        return self._columns[chosen]


@dataclass(frozen=True)
class Game:
    """How an environment is played: its class of episode, and the name of its regret."""

    episode: Callable[[Run, Environment, Plan], Episode] = Episode
    measure: str = "Cumulative regret"
    live: bool = False  # whether the episode needs the run's history


def game_of(environment: Environment) -> Game:
    return environment._game or Game()
