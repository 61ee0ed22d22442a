"""Asks the policy for one choice, a batch or a set, under the floor and with propensities."""

from collections.abc import Callable, Mapping, Sequence
from math import nan
from time import time
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.choice.agent import Agent
from bayesbandits.choice.rules import Rules
from bayesbandits.data.arms import Arms, arm_index
from bayesbandits.data.model import Model
from bayesbandits.data.rows import Rows
from bayesbandits.data.tables import read_table
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import listing
from bayesbandits.inference.weights import pick
from bayesbandits.policies.situation import Situation

# The situation that the policy saw, the position chosen among its candidates, and the propensity or
# NaN.
type Choice = tuple[Situation, int, float]

_BULK_FROM = 16


def choose(agent: Agent, situation: Situation, rules: Rules) -> tuple[int, float]:
    """Return a position among the candidates, and its propensity or NaN."""
    policy, rng, chance = agent.policy, agent.rng, nan
    floors = rules.floors(situation.labels) if rules.floor else None
    explores = floors is not None and rng.random() < floors.sum()
    if rules.propensities:
        position, chances = policy._choose_with_chances(situation, rng)
    elif not explores:
        position = policy.choose(situation, rng)
    if explores and floors is not None:
        position = pick(floors.cumsum(), rng)
    position = agent.checked(situation, position)
    if rules.propensities:
        chance = min(1.0, with_floors(chances, floors).item(position))
    return position, chance


def probabilities(
    agent: Agent, situation: Situation, rules: Rules, rng: np.random.Generator
) -> Array:
    return with_floors(agent.policy.probabilities(situation, rng), rules.floors(situation.labels))


def with_floors(chances: Array, floors: Array | None) -> Array:
    return chances if floors is None else floors + (1 - floors.sum(-1, keepdims=True)) * chances


def chooser(agent: Agent, rules: Rules) -> Callable[[Situation], Choice]:
    return lambda situation: (situation, *choose(agent, situation, rules))


def choose_all(
    agent: Agent, situations: Sequence[Situation], choose: Callable[[Situation], Choice]
) -> list[Choice]:
    """Make several choices, each of which sees the earlier ones as pending.

    The pending counts are restored afterwards, because nothing has been committed yet.
    """
    statistics = agent.statistics
    if statistics is None:
        return list(map(choose, situations))
    choices: list[Choice] = []
    pending, waiting = statistics.pending.copy(), statistics.waiting
    agent.broken += 1
    try:
        statistics.before_batch = pending
        for situation in situations:
            choice = choose(situation)
            choices.append(choice)
            agent.wait(choice[0].labels[choice[1]], 1)
    finally:
        statistics.before_batch = None
        statistics.pending[:], statistics.waiting = 0, waiting
        statistics.pending[: len(pending)] = pending
        agent.broken -= 1
    return choices


def choose_in_bulk(agent: Agent, arms: Arms, contexts: Any, rules: Rules) -> Rows | None:
    """Choose an arm for every context of a table at once, and return the decisions as rows.

    Return None if the choices must be made one at a time.
    """
    if (
        arms is not agent.model.arms
        or arms.region
        or rules.floor
        or rules.propensities
        or rules.constraints
    ):
        return None
    columns = _whole_columns(agent.model, contexts, rules.ignore_extra)
    if not columns:
        return None
    n = len(next(iter(columns.values())))
    chosen = agent.policy._choose_many(agent, columns, n)
    if chosen is None:
        return None
    inputs = {**{name: column[chosen] for name, column in arms.columns.items()}, **columns}
    return Rows(arms.labels, chosen, inputs, np.ones(n), np.full(n, time()), np.full(n, nan))


def _whole_columns(model: Model, contexts: Any, ignore_extra: bool) -> Columns | None:
    """Read a table of contexts, or return None so that each row is checked separately.

    Bad input gives None too, because the check of a single row has the better error message.
    """
    if not isinstance(contexts, pd.DataFrame | Mapping) or model.computes_indices:
        return None
    given, rows = read_table(contexts, "the contexts")
    given = {n: c for n, c in given.items() if n in model.schema.inputs or not ignore_extra}
    free = model.schema.inputs.keys() - model.arms.columns.keys()
    needed = free.intersection(model.schema.reward_reads)
    if len(rows) < _BULK_FROM or not needed <= given.keys() <= free:
        return None
    try:
        return {name: model.schema.inputs[name].many(c, rows) for name, c in given.items()}
    except ValueError:
        return None


def choose_set(agent: Agent, situation: Situation, oracle: Any, rules: Rules) -> list[Choice]:
    """Score the candidates once, and return the oracle's choices, each with a NaN propensity."""
    if rules.floor:
        raise ValueError("a floor cannot be kept within the sets that an oracle allows")
    if hasattr(oracle, "_check"):
        oracle._check(situation)
    scores = np.array(agent.policy._set_scores(situation, agent.rng), float)
    if np.isnan(scores).any():
        raise situation._undefined(int(np.isnan(scores).argmax()))
    if len(np.unique(scores)) < len(scores):  # an oracle would break ties the same way each time
        noise = agent.rng.random(len(scores))
        scores = scores * (1 - 1e-12 * noise) + 1e-300 * noise
    positions = ask(oracle, situation._arms, scores)
    agent.policy._check_set(len(positions))
    return [(situation, position, nan) for position in positions]


def ask(oracle: Any, arms: Arms, scores: Array) -> list[int]:
    """Return the positions of the arms that an oracle chooses."""
    require_oracle(oracle)
    chosen = oracle(pd.Series(scores, arm_index(arms.labels), name="score"))
    if isinstance(chosen, str | dict | pd.Series) or not np.iterable(chosen):
        raise ValueError(f"the oracle must return a list of labels, not {type(chosen).__name__}")
    labels = list(chosen)
    if any(isinstance(a, bool | np.bool_) for a in labels) and bool not in map(type, arms.labels):
        raise ValueError("the oracle must return a list of labels, not a boolean mask")
    positions = [arms.position(label, "the oracle's answer") for label in labels]
    if isinstance(chosen, set | frozenset):  # whose order changes from one process to the next
        positions.sort()
    if len(set(positions)) < len(positions):
        raise ValueError(f"the oracle chose an arm twice: {listing(labels)}")
    return positions


def require_oracle(oracle: Any) -> None:
    if not callable(oracle):
        raise ValueError(f"oracle must be a function, such as oracles.top_k(3), not {oracle!r}")
