"""The reward, or another quantity, over an arm input and against the data."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.analysis.columns import typed
from bayesbandits.bandit import Bandit
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.base import ModelEngine
from bayesbandits.inference.rewards import held_draws, sample
from bayesbandits.loop.view import Inspection, View
from bayesbandits.plots.path import Path, ruled_out
from bayesbandits.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    axes,
    interval,
    legend,
    plain,
    require_bandit,
    reward_title,
)

_DRAWS, _MOST_POINTS, _FEW_OUTCOMES = 4000, 25, 5


def curve(
    bandit: Bandit,
    feature: str | None = None,
    context: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    ax: Any = None,
) -> Any:
    """Plot the expected reward over an arm input, with its 90% band and the rewards seen.

    The curve is continuous if the arms set only that input. Otherwise it joins the arms, or shows
    them separately if some share a value. In a region, the curve passes through the point that
    looks best. Points that the constraints rule out are grey.

    The data are shown as means, if the quantity can be computed from the outcomes. Data from other
    contexts, or from points off the curve, are shifted by the model's estimate of the difference.
    Under a `Delay`, only the rows given to `learn` are shown.

    Parameters
    ----------
    bandit : Bandit
    feature : str, optional
        An arm input with one number for each arm. The default is the only one. A share of a
        `Simplex` is named by its coord or its position, as in "spend[tv]" or "spend[0]". The other
        shares keep their proportions.
    context : dict, optional
        As in `Bandit.select`.
    name : str, optional
        A quantity to draw in place of the reward, as in `Bandit.predict`, with any `Constraint` on
        it.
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
    with Inspection(require_bandit(bandit)) as view:
        path = Path(view, feature, context)
        columns, n = view.columns(context, path.points), len(path.points)
        reads = _reads(view, name, columns)
        band = partial(_band, view, name, columns, n)
        mean, lower, upper = view.answers.get(("curve", name, columns, n), 3 * n, band)
        setting = {read: columns[read][:1] for read in reads if read not in path.points.columns}
        seen = _seen(view, name, reads, path, setting)
        barred, limits = ruled_out(view, path.points, context), _limits(view, name)
    ax, x = axes(ax), path.x
    joined = np.diff(x).all() and len(x) > 1
    if joined:
        handles = {
            "Posterior mean": ax.plot(x, mean, color=BLUE)[0],
            "90% interval": ax.fill_between(x, lower, upper, color=BLUE, alpha=0.2, lw=0),
        }
    else:
        colours = np.where(barred, GREY, BLUE).tolist()
        handles = {
            "Posterior mean": ax.plot(x, mean, "_", color=BLUE, ms=14, mew=2)[0],
            "90% interval": ax.vlines(x, lower, upper, color=colours, alpha=0.2, lw=8),
        }
    foot = ax.get_xaxis_transform()
    at = path.listed
    if len(at):
        (handles["Arms"],) = ax.plot(at, np.full(len(at), 0.012), "^", c="k", ms=4, transform=foot)
    for limit in limits:
        handles["Limit"] = ax.axhline(limit, color="black", ls="--", lw=1)
    if barred.any() and joined:
        edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]].repeat(2)[1:-1]
        shade = {"color": GREY, "alpha": 0.25, "lw": 0, "transform": foot, "zorder": 0}
        handles["Ruled out"] = ax.fill_between(edges, 0, 1, barred.repeat(2), **shade)
    elif barred.any():
        (handles["Ruled out"],) = ax.plot(x[barred], mean[barred], "x", color="black")
    firm = seen[seen["error"] > 0]
    if len(firm):
        moved = ""
        if setting:
            moved = ",\nmoved to this context"
        elif path.is_slice:
            moved = ",\nmoved to the curve"
        handles[f"Data ± 2 se{moved}"] = ax.errorbar(
            firm["x"], firm["mean"], 2 * firm["error"], fmt="o", color=ORANGE, ms=4, lw=1
        )
    loose = seen.drop(firm.index)
    if len(loose):
        (handles["Too few data\nfor an error bar"],) = ax.plot(
            loose["x"], loose["mean"], "o", color=ORANGE, ms=4, mfc="none"
        )
    legend(ax, list(handles.values()), handles)
    title = plain(name) if name else reward_title("Expected reward", view.agent.sign)
    ax.set(xlabel=path.title, ylabel=title)
    return ax


def _band(view: View, name: str | None, columns: Columns, n: int) -> Any:
    if name is None:
        return interval(*sample(view.engine, columns, n, view.rng()))
    held = held_draws(view.engine, _DRAWS, view.rng())
    return interval(held.values(columns, n, name), held.weights)


def _reads(view: View, name: str | None, columns: Columns) -> list[str]:
    if name is None:
        return list(view.model.schema.reward_reads)
    kernel = view.program("a curve by name").quantities((name,))
    if kernel.outputs[0].ndim != 1:
        raise ValueError(
            f"{name!r} has several values in each row, but a curve takes one. Name a "
            "pm.Deterministic that picks one of them."
        )
    missing = [read for read in kernel.reads if read not in columns]
    if missing:
        raise ValueError(
            f"{name!r} depends on {missing[0]!r}. {view.model.schema.how_to_give(missing[0])}."
        )
    return list(kernel.reads)


def _limits(view: View, name: str | None) -> list[float]:
    if not (view.loop.limits and view.loop.limits.constraints):
        return []
    graph = view.program("a limit").graph
    name = name or graph.reward_name or next(iter(graph.outcomes))
    ends = (end for c in view.loop.limits.constraints if c.name == name for end in c._given)
    return [float(end) for end in ends if not end.ndim and np.isfinite(end)]


def _observed(view: View, name: str | None, rows: Rows, usable: Array) -> tuple[Array, Array]:
    """Return the positions of the rows whose outcomes give a value of `name`, and those values.

    If `name` is None, the values are the rewards.
    """
    schema = view.model.schema
    if name is None:
        kept = np.flatnonzero(usable & rows.complete(schema))
        view.model.observed_reward()
        return kept, view.model.observed_rewards(rows, kept) if kept.size else kept
    if name in schema.outcomes and not schema.earlier:
        kept = np.flatnonzero(usable & rows.has(name))
        return kept, rows.columns[name][kept]
    from bayesbandits.model.for_policies import observed_reward  # imports PyMC

    kernel = observed_reward(view.program("a curve"), name)
    if schema.outcomes.keys().isdisjoint(kernel.reads):
        raise Unsuitable("it is known without any outcome")
    kept = np.flatnonzero(np.all([usable, *map(rows.has, kernel.reads)], 0))
    return kept, kernel.one((), typed(rows, kept, kernel.reads, schema), len(kept))[0]


def _seen(
    view: View, name: str | None, reads: list[str], path: Path, setting: Columns
) -> pd.DataFrame:
    """Return the data points to plot, as a table of `x`, `mean` and standard `error`.

    The observed values are averaged by arm or, for a continuous curve, by position on the x axis.
    """
    rows, weights = view.remembered()
    smooth, moves = path.smooth, setting or path.is_slice
    usable = (rows.count > 0) & (smooth | (rows.arm != NO_ARM))
    usable &= np.all([rows.has(read) for read in (path.input, *reads)], 0)
    if view.rules.delay:  # of the decisions, only the successes have an outcome
        usable &= ~rows.decided
    nothing = pd.DataFrame(columns=["x", "mean", "error"])
    if not usable.any() or (moves and not isinstance(view.engine, ModelEngine)):
        return nothing
    try:
        kept, seen = _observed(view, name, rows, usable)
    except (Unsuitable, ValueError):
        return nothing
    if not kept.size:
        return nothing
    x, counts, weights = path.values(rows.columns)[kept], rows.count[kept], weights[kept]
    rewards = seen
    if moves:
        moved = {read: value.repeat(len(x), 0) for read, value in setting.items()}
        if path.is_slice:
            moved |= path.at(x)
        played = typed(rows, kept, reads, view.model.schema)
        rewards = seen + _shifts(view, name, played, moved, len(x))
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


def _shifts(view: View, name: str | None, played: Columns, moved: Columns, n: int) -> Array:
    """Return the posterior mean change in each row's value if `moved` replaces its `played` inputs.

    Each arm is played in the contexts that suit it, so its raw mean can miss even a correct curve.
    """
    draws = view.draws(100)
    after, before = (draws.values(columns, n, name) for columns in ({**played, **moved}, played))
    return draws.weights @ (after - before)
