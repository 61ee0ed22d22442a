"""Choices with a floor on each arm's share, and the chance that each one had."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.data.arms import Arms, arm_index
from bayesbandits.data.types import Array
from bayesbandits.errors import listing
from bayesbandits.loop.agent import Agent
from bayesbandits.loop.rules import Rules
from bayesbandits.policies.situation import Situation

# A request, the position chosen among its candidates, and the propensity or NaN.
type Choice = tuple[Situation, int, float]


def choose_all(agent: Agent, situations: Sequence[Situation], rules: Rules) -> list[Choice]:
    """Let each choice see the earlier ones as pending, but leave none of them counted."""
    choices: list[Choice] = []
    try:
        for situation in situations:
            position, chance = _choose(agent, situation, rules)
            choices.append((situation, agent.commit(situation, position), chance))
    finally:
        for situation, position, _ in choices if agent.statistics is not None else ():
            agent.wait(situation.labels[position], -1)
    return choices


def _choose(agent: Agent, situation: Situation, rules: Rules) -> tuple[int, float]:
    policy, rng, uniform = agent.policy, agent.rng, rules.floor * situation._size
    rules.check_floor(situation._size)
    explores = uniform > 0 and rng.random() < uniform
    if not rules.propensities:
        return int(rng.integers(situation._size)) if explores else policy.choose(
            situation, rng
        ), nan
    position, chances = policy._choose_with_chances(situation, rng)
    if explores:
        position = int(rng.integers(situation._size))
    return position, min(1.0, rules.floor + (1 - uniform) * chances.item(position))


def choose_set(agent: Agent, situation: Situation, oracle: Any, rules: Rules) -> list[Choice]:
    """Score the candidates once, and let the oracle choose. No propensity is known."""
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
