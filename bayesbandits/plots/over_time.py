"""Plots over time: the posterior, the rewards, the allocation and the regret."""

from collections.abc import Mapping
from itertools import product
from math import inf
from typing import Any

import numpy as np
import xarray as xr

from bayesbandits.analysis.columns import crossed, typed
from bayesbandits.bandit import Bandit
from bayesbandits.data.rows import NO_ARM, Rows
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import listing, require_size
from bayesbandits.inference.rewards import held_draws
from bayesbandits.loop.changing import with_room_for
from bayesbandits.loop.view import Inspection, View
from bayesbandits.plots.path import coordinates
from bayesbandits.plots.style import (
    BLUE,
    COLOURS,
    GREY,
    axes,
    interval,
    legend,
    line_style,
    plain,
    plain_all,
    require_bandit,
    reward_title,
)

_MOST_LINES, _BINS, _REGRET_DRAWS, _MOST_DOTS = 6, 50, 200, 5000
_NO_ROUNDS = "the bandit has played no rounds. Call select() or learn() before this plot."
_MOST_DAYS, _DAY_DRAWS = 400, 1000


def posterior_over_time(
    bandit: Bandit,
    var_name: str | None = None,
    context: Mapping[str, Any] | None = None,
    *,
    steps: int = 12,
    ax: Any = None,
) -> Any:
    """Plot a variable's posterior median and 90% interval, refitted as of several rounds.

    Parameters
    ----------
    bandit : Bandit
    var_name : str, optional
        Any variable of `Bandit.posterior`. The default is the first. Of many elements, the six that
        end highest (lowest, when minimising) are named, and the others are grey.
    context : dict, optional
        The context for the variable "expected_reward".
    steps : int, default 12
        The number of refits, closer together at the start.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> bandit.learn({"arm": ["A", "B"] * 20, "reward": [0, 1, 1, 1] * 10})
    >>> ax = bb.plots.posterior_over_time(bandit, "p")
    """
    require_size("steps", steps, least=2)
    loop = require_bandit(bandit)
    rounds = len(loop.history)
    if not rounds:
        raise ValueError(_NO_ROUNDS)
    latest = bandit.posterior(1000, context).posterior
    if not latest.data_vars:
        raise ValueError(f"there is no variable to plot. Pass context=. {latest.attrs['caveat']}")
    var_name = next(iter(latest.data_vars)) if var_name is None else var_name
    if var_name not in latest.data_vars:
        raise ValueError(f"var_name must be one of {listing(latest.data_vars)}, not {var_name!r}")
    marks = np.unique(np.round(np.linspace(0, 1, steps) ** 2 * rounds).astype(int))
    earlier = [
        bandit.as_of(mark).posterior(1000, context).posterior for mark in marks[:-1].tolist()
    ]
    draws = [group[var_name].to_numpy() for group in [*earlier, latest]]
    flat = [values.reshape(np.prod(values.shape[:2]), -1) for values in draws]
    lower, median, upper = np.stack([np.nanquantile(v, [0.05, 0.5, 0.95], axis=0) for v in flat], 2)
    ax, names = axes(ax), _element_names(latest[var_name])
    named = np.sort(np.argsort(-loop.problem.sign * median[:, -1])[:_MOST_LINES])
    others = np.delete(median, named, 0)
    lines = [ax.plot(marks, median[i], **line_style(n), zorder=3)[0] for n, i in enumerate(named)]
    for line, i in zip(lines, named, strict=True):
        ax.fill_between(marks, lower[i], upper[i], color=line.get_color(), alpha=0.15, lw=0)
    labels = [names[i] for i in named]
    if len(others):
        lines += ax.plot(marks, others[:200].T, color=GREY, lw=0.5, alpha=0.4)[:1]
        labels.append(f"{len(others)} others")
    if len(names) > 1:
        legend(ax, lines, labels)
    if len(marks) > 3:
        # Fit the y axis to the later refits, as a vague prior is wide enough to hide the rest.
        low, high = np.vstack([lower[named], others])[:, 2:].min(), upper[named, 2:].max()
        if 0 < 3 * (high - low) < np.ptp(ax.get_ylim()):
            ax.set_ylim(low - 0.5 * (high - low), high + 0.5 * (high - low))
    ax.set(xlabel="Round", ylabel=f"{plain(var_name)} (median, 90% interval)", xlim=(0, rounds))
    return ax


def _element_names(variable: xr.DataArray) -> list[str]:
    coords = [plain_all(variable[dim].to_index()) for dim in variable.dims[2:]]
    return [", ".join(parts) for parts in product(*coords)]


def rewards_over_time(
    bandit: Bandit, context: Mapping[str, Any] | None = None, *, until: Any = None, ax: Any = None
) -> Any:
    """Plot each arm's expected reward, with its 90% interval, along an open dimension of time.

    Each day's estimate is smoothed: it uses all the rows so far, including those of later days.

    Parameters
    ----------
    bandit : Bandit
        If it has more than six arms, the six that are best on the last day are drawn.
    context : dict, optional
        Any inputs that the reward reads besides the day.
    until : label, optional
        A later day. The days past the newest are then a forecast, and a line marks where it starts.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pymc as pm
    >>> import bayesbandits as bb
    >>> with pm.Model(coords={"day": [0], "ad": ["A", "B"]}) as drifting:
    ...     level = pm.Normal("steps", 0, 0.3, dims=("day", "ad")).cumsum(0)
    ...     today, shown = pm.Data("today", [0]), pm.Data("shown", [0])
    ...     _ = pm.Normal("sales", level[today, shown], 1, observed=[0.0])
    >>> bandit = bb.Bandit(bb.RewardModel(drifting, {"shown": ["A", "B"]}, open_dims=["day"]))
    >>> bandit.update(bandit.select({"today": 2}), 1.5)
    >>> ax = bb.plots.rewards_over_time(bandit)
    """
    loop = require_bandit(bandit)
    inputs = [field for field in loop.problem.model.open_inputs if field.step]
    if len(inputs) != 1:
        raise ValueError(
            "the model must have one input that indexes an open dimension of time. To see how "
            "the posterior itself has changed, use posterior_over_time()."
        )
    name, newest = inputs[0].name, list(inputs[0].codes)[-1]
    last = {**(context or {}), name: newest if until is None else until}
    with Inspection(with_room_for(loop, last)) as view:
        days = list(view.agent.previewing(last).model.schema.inputs[name].codes)
        columns, count = view.columns(last), len(view.arms)
        draws, sign = held_draws(view.engine, _DAY_DRAWS, view.rng()), view.agent.sign
        best = np.sort(
            np.argsort(-sign * draws.weights @ draws.values(columns, count))[:_MOST_LINES]
        )
        shown = np.unique(np.linspace(0, columns[name][0], _MOST_DAYS).round().astype(int))
        ax = axes(ax)
        lines, x = [], [days[day] for day in shown]
        for place, arm in enumerate(best):
            own = {key: column[[arm]].repeat(len(shown), 0) for key, column in columns.items()}
            mean, lower, upper = interval(
                draws.values(own | {name: shown}, len(shown)), draws.weights
            )
            lines += ax.plot(x, mean, **line_style(place), zorder=3)
            ax.fill_between(x, lower, upper, color=lines[-1].get_color(), alpha=0.15, lw=0)
        legend(ax, lines, plain_all(view.arms.labels[arm] for arm in best))
    if x[-1] > newest:
        ax.axvline(newest, color=GREY, lw=1)
    if not isinstance(newest, int):
        from matplotlib.dates import ConciseDateFormatter  # Matplotlib is slow to import

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.margins(x=0)
    ax.set(
        xlabel=plain(inputs[0].open_dim),
        ylabel=reward_title("Expected reward (90% interval)", sign),
    )
    return ax


def allocation(bandit: Bandit, *, ax: Any = None) -> Any:
    """Plot each arm's share of the rounds over time or, with a region, the points played.

    Parameters
    ----------
    bandit : Bandit
        If it has many arms, the six most played are named, and the others share a band.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> decisions = bandit.select_many(100)
    >>> ax = bb.plots.allocation(bandit)
    """
    with Inspection(require_bandit(bandit), posterior=False) as view:
        region = view.model.arms.region
        rows = view.history.rows(0, view.rounds, names=tuple(region.parts) if region else ())
        order = view.model.arms.positions
    if not rows.count.any():
        raise ValueError(_NO_ROUNDS)
    if region:
        return _points_played(view, rows, axes(ax))
    pulls = np.bincount(rows.arm - NO_ARM, rows.count)[1:]
    played = int(np.count_nonzero(pulls))
    most = np.argsort(-pulls, kind="stable")[: played if played <= len(COLOURS) else _MOST_LINES]
    named = sorted(most.tolist(), key=lambda code: order.get(rows.labels[code], len(order)))
    edges = np.linspace(0, len(rows), min(_BINS, -(-len(rows) // 20)) + 1).round().astype(int)
    members = [rows.arm == code for code in named] + [~np.isin(rows.arm, named)]
    counts = np.add.reduceat(np.array(members) * rows.count, edges[:-1], axis=1)
    labels = plain_all(rows.labels[code] for code in named)
    if counts[-1].any():
        labels.append(f"{played - len(named)} others" if played > len(named) else "no arm")
    shares = (counts / counts.sum(0).clip(1e-300))[: len(labels)]
    ax, colours = axes(ax), [*COLOURS[: len(named)], "#CCCCCC"]
    bands = ax.stackplot(
        edges, np.hstack([shares, shares[:, -1:]]), colors=colours, step="post", ec="white", lw=0.5
    )
    legend(ax, bands[::-1], labels[::-1], "Arm")
    ax.set(xlabel="Round", ylabel="Share of rounds", xlim=(0, len(rows)), ylim=(0, 1))
    return ax


def _points_played(view: View, rows: Rows, ax: Any) -> Any:
    features, dots = coordinates(view.model.arms, view.model.schema), []
    inputs = {name for name, _ in features.values()}
    for position, (name, share) in enumerate(features.values()):
        kept, ends = np.flatnonzero(rows.has(name)), view.arms.columns[name]
        kept = kept[:: 1 + len(kept) // _MOST_DOTS]
        values = rows.columns[name][kept] if share is None else rows.columns[name][kept, share]
        if len(inputs) > 1:
            values = (values - ends.min()) / np.ptp(ends)
        dots += ax.plot(rows.rounds[kept], values, ".", c=line_style(position)["color"], ms=3)
    if len(dots) > 1:
        legend(ax, dots, plain_all(features))
    title = plain(*inputs) if len(inputs) == 1 else "Place in its range, from 0 to 1"
    ax.set(xlabel="Round", ylabel=title, xlim=(0, len(rows)))
    return ax


def regret(bandit: Bandit, *, ax: Any = None) -> Any:
    """Plot the cumulative regret, as the current posterior estimates it, with a 90% band.

    Each round is compared with the best of the current arms in that round's context, whether or
    not that arm was available then. Under each draw, only the arms that meet the constraints count.
    A region is evaluated at a lattice of points. For true regret, see `SimulationResult.plot`.

    Parameters
    ----------
    bandit : Bandit
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> bandit.learn({"arm": ["A", "B"] * 20, "reward": [0, 1, 1, 1] * 10})
    >>> ax = bb.plots.regret(bandit)
    """
    with Inspection(require_bandit(bandit)) as view:
        if not view.rounds:
            raise ValueError(_NO_ROUNDS)
        rows = view.history.rows(0, view.rounds)
        marks = np.unique(np.linspace(0, len(rows), 300).round().astype(int))
        mean, lower, upper = interval(_regret_draws(view, rows, marks))
    ax = axes(ax)
    ax.plot(marks, mean, color=BLUE)
    ax.fill_between(marks, lower, upper, color=BLUE, alpha=0.2, lw=0)
    ax.set(xlabel="Round", ylabel="Estimated cumulative regret (90% interval)", xlim=0, ylim=0)
    return ax


def _regret_draws(view: View, rows: Rows, marks: Array) -> Array:
    program, arms, sign = view.program("regret"), view.arms, view.agent.sign
    draws = view.draws(_REGRET_DRAWS)
    limits = view.loop.limits
    if limits:
        limits.refuse_budget("a plot of regret")
    reads = sorted({*program.schema.reward_reads, *(limits.reads if limits else ())})
    context = [name for name in reads if name not in arms.columns]

    def best(played: Columns, n: int) -> Array:
        if limits and not context and view.model.arms.region:
            points = limits.best_points(view.request(), draws)[1]  # type: ignore[arg-type]
            return np.array([[point.rank] for point in points])
        every = crossed(arms, {name: played[name] for name in context}, n), n * len(arms)
        scores = sign * draws.values(*every)
        for rule in limits.constraints if limits else ():
            scores[~rule._holds(draws.values(*every, rule.name), 2)] = -inf
        return scores.reshape(_REGRET_DRAWS, n, len(arms)).max(2)

    fixed = None if context else best({}, 1)
    scorable = np.flatnonzero(np.all([rows.has(name) for name in reads], 0))
    step = max(1, 2**14 // (len(arms) if context else 1))
    sums = np.zeros((len(marks), _REGRET_DRAWS))
    for start in range(0, len(scorable), step):
        kept = scorable[start : start + step]
        played = typed(rows, kept, reads, program.schema)
        got = sign * draws.values(played, len(kept))
        gaps = np.maximum((best(played, len(kept)) if fixed is None else fixed) - got, 0)
        np.add.at(sums, marks.searchsorted(kept + 1), (gaps * rows.count[kept]).T)
    return sums.cumsum(0).T
