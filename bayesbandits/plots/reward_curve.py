"""The reward over an arm input, against the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.analysis.observations import reward_inputs
from bayesbandits.bandit import Bandit
from bayesbandits.data.arms import Arms
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import Unsuitable, listing
from bayesbandits.inference.base import CHAINS, ModelEngine
from bayesbandits.loop.view import Look, View
from bayesbandits.plots.style import (
    BLUE,
    ORANGE,
    axes,
    interval,
    legend,
    plain,
    require_bandit,
    reward_title,
)

_GRID, _MOST_POINTS, _FEW_OUTCOMES = 200, 25, 5


def curve(
    bandit: Bandit,
    feature: str | None = None,
    context: Mapping[str, Any] | None = None,
    *,
    ax: Any = None,
) -> Any:
    """Plot the expected reward over an arm input, with its 90% band and the rewards seen.

    The curve is continuous where the arms have only that input. Otherwise it joins the arms, or
    shows them apart if some share a value. The data are mean rewards, where outcomes tell the
    reward. Those from other contexts are moved to this one by the model's own estimate.

    Parameters
    ----------
    bandit : Bandit
    feature : str, optional
        An arm input with one number for each arm. The default is the only one.
    context : dict, optional
        As in `Bandit.select`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pymc as pm
    >>> import bayesbandits as bb
    >>> with pm.Model() as line:
    ...     y = pm.Normal("y", pm.Normal("slope") * pm.Data("dose", [0.0]), 1, observed=[0.0])
    >>> bandit = bb.Bandit(bb.RewardModel(line, {"dose": [0, 1, 2]}), seed=0)
    >>> bandit.learn({"dose": [1, 1, 2], "y": [0.4, 0.8, 1.1]})
    >>> ax = bb.plots.curve(bandit)
    """
    with Look(require_bandit(bandit)) as view:
        scalars = [name for name, column in view.arms.columns.items() if column.ndim == 1]
        feature = scalars[0] if feature is None and len(scalars) == 1 else feature
        if feature is None or feature not in scalars:
            raise ValueError(f"feature must be one of the arm inputs {listing(scalars)}")
        at, points = view.arms.columns[feature], view.arms
        if smooth := len(points.columns) == 1 and not view.model.schema.inputs[feature].whole:
            x = np.union1d(np.linspace(at.min(), at.max(), _GRID), at)
            points = Arms(x.tolist(), {feature: x})
        points = points.take(points.columns[feature].argsort(kind="stable"))
        columns = view.columns(context, points)
        rewards = view.engine.reward_posterior(columns, len(points), view.rng())
        reads = view.model.schema.reward_reads
        setting = {name: columns[name][:1] for name in reads if name not in points.columns}
        seen = _rewards_seen(view, feature, setting, smooth)
    ax, x, (mean, lower, upper) = axes(ax), points.columns[feature], interval(*rewards)
    if np.diff(x).all() and len(x) > 1:
        handles = {
            "Posterior mean": ax.plot(x, mean, color=BLUE)[0],
            "90% interval": ax.fill_between(x, lower, upper, color=BLUE, alpha=0.2, lw=0),
        }
    else:
        handles = {
            "Posterior mean": ax.plot(x, mean, "_", color=BLUE, ms=14, mew=2)[0],
            "90% interval": ax.vlines(x, lower, upper, color=BLUE, alpha=0.2, lw=8),
        }
    foot = ax.get_xaxis_transform()
    (handles["Arms"],) = ax.plot(at, np.full(len(at), 0.012), "^", c="k", ms=4, transform=foot)
    if len(firm := seen[seen["error"] > 0]):
        handles["Data ± 2 se" + ",\nmoved to this context" * bool(setting)] = ax.errorbar(
            firm["x"], firm["mean"], 2 * firm["error"], fmt="o", color=ORANGE, ms=4, lw=1
        )
    if len(loose := seen.drop(firm.index)):
        (handles["Too few data\nfor an error bar"],) = ax.plot(
            loose["x"], loose["mean"], "o", color=ORANGE, ms=4, mfc="none"
        )
    legend(ax, list(handles.values()), handles)
    ax.set(xlabel=plain(feature), ylabel=reward_title("Expected reward", view.agent.sign))
    return ax


def _rewards_seen(view: View, feature: str, setting: Columns, smooth: bool) -> pd.DataFrame:
    """Average the rewards by arm or, under a smooth curve, by value of the feature."""
    (rows, weights), schema = view.remembered(), view.model.schema
    usable = rows.complete(schema) & (rows.count > 0) & (smooth | (rows.arm != NO_ARM))
    kept = np.flatnonzero(np.all([usable, *map(rows.has, [feature, *schema.reward_reads])], 0))
    nothing = pd.DataFrame(columns=["x", "mean", "error"])
    if not kept.size or (setting and not isinstance(view.engine, ModelEngine)):
        return nothing
    try:
        view.model.observed_reward()
        rewards = view.model.observed_rewards(rows, kept)
    except (Unsuitable, ValueError):
        return nothing
    seen, rewards = rewards, rewards + (_shifts(view, rows, kept, setting) if setting else 0)
    x, counts, weights = rows.columns[feature][kept], rows.count[kept], weights[kept]
    levels, group = np.unique(x if smooth else rows.arm[kept], return_inverse=True)
    if smooth and len(levels) > _MOST_POINTS:
        bins = np.digitize(x, np.linspace(x.min(), x.max(), _MOST_POINTS, endpoint=False))
        group = np.unique(bins, return_inverse=True)[1]
    totals = np.bincount(group, counts * weights)

    def average(values: Array) -> Array:
        return np.bincount(group, counts * weights * values) / totals

    means, effective = average(rewards), totals / average(weights)
    spread = average((rewards - means[group]) ** 2)
    # A few outcomes, or a run of equal ones, would give a bar that is far too short.
    varied = np.sqrt(average((seen - average(seen)[group]) ** 2)) > 1e-12 * np.abs(average(seen))
    enough = (effective >= _FEW_OUTCOMES) & varied
    error = np.sqrt(spread / np.where(enough, effective - 1, np.nan))
    return pd.DataFrame({"x": average(x), "mean": means, "error": error})


def _shifts(view: View, rows: Rows, kept: Array, setting: Columns) -> Array:
    """Estimate how much more each row would have earned in the plotted context.

    Each arm is played in the contexts that suit it, so its plain mean can miss a right curve.
    """
    program, engine, n = view.program("a curve"), view.engine, len(kept)
    assert isinstance(engine, ModelEngine)
    theta, played = engine.sample(CHAINS, 25, view.rng()), reward_inputs(program.schema, rows, kept)
    moved = dict(played) | {name: value.repeat(n, 0) for name, value in setting.items()}
    return program.rewards(theta, moved, n).mean(0) - program.rewards(theta, played, n).mean(0)
