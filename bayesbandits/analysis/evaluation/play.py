"""Computes a bandit's choice probabilities and reward predictions for the rounds of a log.

`copy` is a copy of the bandit under evaluation. A propensity is the probability with which the
logging policy chose a row's arm.
"""

from functools import partial
from itertools import pairwise

import numpy as np

from bayesbandits.analysis.columns import crossed
from bayesbandits.analysis.evaluation.log import Log
from bayesbandits.data.fields import as_given
from bayesbandits.data.types import Array
from bayesbandits.errors import collect_doubts
from bayesbandits.inference.base import BaseEngine
from bayesbandits.inference.rewards import sample
from bayesbandits.loop import deciding, reporting
from bayesbandits.loop.loop import Loop
from bayesbandits.policies.base import PROPENSITY_DRAWS

# A context with this share of the rows gets precise chances. A rarer context gets a quick estimate,
# as the errors of many such estimates average out.
_COMMON = 0.02
_MOST_CHANCES = 50_000_000
_REFITS, _DRAWS, _ROWS_AT_ONCE = 12, 100, 4096


def frozen_chances(copy: Loop, log: Log, rng: np.random.Generator) -> Array:
    """Return the policy's probability of each arm, with shape (distinct contexts, arms)."""
    counts, policy = np.bincount(log.context), copy.updater.agent.policy
    if len(counts) * len(log.labels) > _MOST_CHANCES:
        raise ValueError(
            f"the log has {len(counts):,} distinct contexts for {len(log.labels):,} arms, and the "
            f"limit is {_MOST_CHANCES:,} pairs. Evaluate a part of it."
        )
    chances = np.zeros((len(counts), len(log.labels)))
    positions, arms = copy.problem.model.arms.positions, None
    for position, count in enumerate(counts):
        available = log.available_at(position, copy.offer.arms.positions)
        situation = copy.offer.situation(log.context_at(position), available)
        if situation._arms is not arms:
            arms = situation._arms
            offered, floors = [positions[a] for a in arms.labels], copy.rules.floors(arms.labels)
        is_common = count > max(1, _COMMON * len(log))
        limits = copy.limits
        if limits:
            size = PROPENSITY_DRAWS * (20 if is_common else 1)
            chances[position, offered] = limits.probabilities(
                copy.updater.agent, situation, rng, size
            )
            continue
        if is_common:
            own = policy.probabilities(situation, rng)
        else:
            own = policy._choose_with_chances(situation, rng)[1]
        chances[position, offered] = floors + (1 - floors.sum()) * own
    return chances


def predictions(
    copy: Loop, log: Log, chances: Array, rng: np.random.Generator
) -> tuple[int, Array, Array]:
    """Predict each row's reward from earlier rows only, for the doubly robust estimator.

    Return the number of leading rows that have no prediction, the predictions for the logged arms,
    and the predictions averaged over the policy's `chances`. Later rows would bias a prediction,
    because an adaptive logging policy chose them after it saw this row's outcome.
    """
    agent, n = copy.updater.agent, len(log)
    engine = agent.new_engine() if agent.model.has_posterior else None
    edges = np.unique(np.geomspace(max(1, n // 100), n, _REFITS).round().astype(int)).tolist()
    at_arm, under_policy, departure = np.zeros((3, n))
    residual, learned = log.rewards.copy(), 0
    for start, stop in pairwise(edges):
        block, mean = slice(start, stop), log.rewards[:start].mean()
        needed, which = np.unique(log.context[block], return_inverse=True)
        if engine is None:
            totals = np.bincount(log.arm[:start], log.rewards[:start], len(log.labels))
            pulls = np.bincount(log.arm[:start], minlength=len(log.labels))
            means = np.tile((totals + mean) / (pulls + 1), (len(needed), 1))
        else:
            # A poor fit only widens the interval, so its warnings are dropped.
            batches = log.rows(learned, start).batches(agent.model.schema)
            engine, _ = collect_doubts(partial(engine.fit, batches))
            means, _ = collect_doubts(partial(_posterior_means, engine, copy, log, needed, rng))
            learned = start
        departures = np.clip(means, log.rewards[:start].min(), log.rewards[:start].max()) - mean
        # Shrink the predictions toward the overall mean, by a factor fitted to the earlier rows.
        spread = departure @ departure
        trust = np.clip(departure @ residual / spread, 0, 1) if spread else 0.0
        departure[block] = departures[which, log.arm[block]]
        residual[block] -= mean
        at_arm[block] = mean + trust * departure[block]
        under_policy[block] = mean + trust * (chances[needed] * departures).sum(1)[which]
    return edges[0], at_arm, under_policy


def _posterior_means(
    engine: BaseEngine, copy: Loop, log: Log, contexts: Array, rng: np.random.Generator
) -> Array:
    arms, parts = copy.problem.model.arms, []
    step = max(1, _ROWS_AT_ONCE // len(arms))
    for some in np.split(contexts, range(step, len(contexts), step)):
        columns = crossed(arms, {name: c[some] for name, c in log.contexts.items()}, len(some))
        rewards, weights = sample(engine, columns, len(some) * len(arms), rng, _DRAWS)
        parts.append(np.average(rewards, 0, weights).reshape(-1, len(arms)))
    return np.nan_to_num(np.vstack(parts))


def replay_learning(copy: Loop, log: Log, rng: np.random.Generator) -> tuple[Array, Array]:
    """Replay the log to a bandit that learns from the rows that are kept.

    Return a boolean mask of the kept rows, and the arm that the bandit chose in each row. A row can
    be kept only if the bandit chose the logged arm. It is then kept with probability (smallest
    propensity) / (its propensity), so that every arm is equally likely to be kept.
    """
    model = copy.problem.model
    later = [n for n in log.columns if n not in model.arms.columns and n not in log.contexts]
    kept = rng.random(len(log)) * log.propensity <= log.propensity.min()
    chosen = np.zeros(len(log), int)
    for row in range(len(log)):
        at = log.context[row]
        available = log.available_at(at, copy.offer.arms.positions)
        situation, position, _ = choice = deciding.propose(copy, log.context_at(at), available)
        chosen[row] = model.arms.positions[situation.labels[position]]
        kept[row] &= chosen[row] == log.arm[row]
        if kept[row]:
            (decision,) = deciding.decide(copy, [choice])
            report = {name: log.columns[name][row] for name in later}
            reporting.update(copy, decision.id, as_given(report, log.fields))
    return kept, chosen
