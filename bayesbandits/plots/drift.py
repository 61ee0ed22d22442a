"""Each arm's reward along a dimension of time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbandits.bandit import Bandit
from bayesbandits.inference.rewards import held_draws
from bayesbandits.loop.changing import with_room_for
from bayesbandits.loop.view import Inspection
from bayesbandits.plots.style import (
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

_MOST_LINES, _MOST_DAYS, _DRAWS = 6, 400, 1000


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
        draws, sign = held_draws(view.engine, _DRAWS, view.rng()), view.agent.sign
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
