"""The table that `Bandit.summary` returns, with a row for each arm.

A region is the continuous set of inputs that an `Interval` or a `Simplex` lets an arm take. The
table shows a region at evenly spread points.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesbandits.analysis.winners import sample_winners
from bayesbandits.data.arms import arm_index
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Array, Label
from bayesbandits.inference.base import BaseEngine, warn_of_doubt
from bayesbandits.inference.rewards import sample
from bayesbandits.loop.view import View
from bayesbandits.policies.base import chance_of_best
from bayesbandits.policies.situation import Situation

_INTERVAL = (0.05, 0.95)
_COLUMNS = ("mean", "sd", "lower", "upper", "p_best", "expected_loss")
# Beyond this many arms, closed-form marginals are faster and more accurate than draws of every arm.
_MANY = 1000
_CACHE_SIZED = 2**17


def summarise(view: View, context: Any, available: Any) -> pd.DataFrame:
    situation, region = view.situation(context, available), view.model.arms.region
    labels = situation.labels
    pulls = _nearby_pulls(view, situation) if region else view.history.pulls(labels)
    if view.exact is None:
        return sample_table(labels, pulls, situation.means)
    table = _labelled(posterior_columns(view, situation), situation, pulls)
    limits = view.loop.limits
    if limits:
        chances = limits.chances(view.exact, situation)
        for rule, own in zip(limits.constraints, chances, strict=True):
            table[free_name(f"meets_{rule.name}", table.columns)] = own
    return table


def _nearby_pulls(view: View, situation: Situation) -> Array:
    """Return the number of outcomes nearest to each of the points that represent a region."""
    rows, points = view.history.rows(0, view.rounds), situation._arms.columns
    kept = np.all([rows.resolved(view.model.schema), *map(rows.has, points)], 0)
    places, played = (
        np.hstack([table[name].reshape(len(table[name]), points[name][0].size) for name in points])
        for table in (points, rows.columns)
    )
    scales = np.maximum(np.ptp(places.astype(float), axis=0), 1e-12 * (1 + abs(places[0])))
    nearest = KDTree(places / scales).query(played[kept] / scales)[1]
    return np.bincount(nearest, rows.count[kept], len(places)).astype(int)


def arm_table(
    engine: BaseEngine, situation: Situation, pulls: Array, rng: np.random.Generator
) -> pd.DataFrame:
    return _labelled(_columns(engine, situation, rng), situation, pulls)


def posterior_columns(view: View, situation: Situation) -> dict[str, Array]:
    """Return the posterior columns of the summary table by name, and cache them for reuse."""
    question = "arms", situation.inputs, len(situation)
    work = partial(_columns, view.engine, situation, view.rng())
    return view.answers.get(question, len(_COLUMNS) * len(situation), work)


def _labelled(columns: dict[str, Array], situation: Situation, pulls: Array) -> pd.DataFrame:
    return pd.DataFrame({"pulls": pulls} | columns, arm_index(situation.labels), copy=True)


def _columns(
    engine: BaseEngine, situation: Situation, rng: np.random.Generator
) -> dict[str, Array]:
    rows, sign = (situation.inputs, len(situation)), situation.sign
    warn_of_doubt(engine)
    exact = engine.marginals(*rows) if len(situation) > _MANY else None
    cells = exact and exact.independent()
    columns = cells and _from_marginals(cells.frozen(), sign, rng)
    columns = columns or _from_draws(*situation._scores(*sample(engine, *rows, rng)), sign)
    return dict(zip(_COLUMNS, columns, strict=True))


def _from_marginals(marginals: Any, sign: int, rng: np.random.Generator) -> list[Array] | None:
    means = marginals.mean()
    leader = int((sign * means).argmax())
    found = sample_winners(marginals, sign, leader, rng)
    if found is None:
        return None
    winners, shortfalls = found
    chances = np.bincount(winners, minlength=len(means)) / len(winners)
    losses = shortfalls.mean() + sign * (means[leader] - means)
    return [means, marginals.std(), *map(marginals.ppf, _INTERVAL), chances, losses]


def _from_draws(scores: Array, weights: Array, sign: int) -> list[Array]:
    """Return the columns in `_COLUMNS`, from weighted scores with shape (draws, arms).

    A score is a reward times `sign`, which is -1 if the goal is to minimise and otherwise 1. The
    arms are taken a few at a time, to save memory.
    """
    best, step = scores.max(1), max(1, _CACHE_SIZED // len(scores))
    parts, even = [], weights.min() == weights.max()
    for start in range(0, scores.shape[1], step):
        rewards = np.ascontiguousarray(scores[:, start : start + step].T)
        loss = (best - rewards) @ weights
        rewards = rewards * sign
        mean = rewards @ weights
        sd = np.sqrt((rewards - mean[:, None]) ** 2 @ weights)
        parts.append([mean, sd, *_interval(rewards, None if even else weights), loss])
    *moments, losses = np.concatenate(parts, 1)
    return [*moments, chance_of_best(scores, weights), losses]


def _interval(rewards: Array, weights: Array | None) -> list[Array]:
    """Return each arm's 5% and 95% quantiles, from rewards with shape (arms, draws).

    `np.quantile` does the same far more slowly.
    """
    if weights is None:
        ranks = np.ceil(np.multiply(_INTERVAL, rewards.shape[1])).astype(int) - 1
        return list(np.sort(rewards)[:, ranks].T)
    order, arms = rewards.argsort(), np.arange(len(rewards))
    cdf = weights[order].cumsum(1)
    return [rewards[arms, order[arms, (cdf >= level).argmax(1)]] for level in _INTERVAL]


def sample_table(labels: Sequence[Label], pulls: Array, means: Array) -> pd.DataFrame:
    table = pd.DataFrame(
        {"pulls": pulls, "mean": np.where(pulls, means, np.nan)}, arm_index(labels)
    )
    return table.assign(**dict.fromkeys(_COLUMNS[1:], np.nan))
