"""Each arm's expected reward, and its probability of being best."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.markers import CARETLEFT, CARETRIGHT

from bayesbandits.bandit import Bandit
from bayesbandits.errors import require_count
from bayesbandits.loop.view import Inspection
from bayesbandits.plots.path import ruled_out
from bayesbandits.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    axes,
    legend,
    plain_all,
    require_bandit,
    reward_title,
)


def arms(
    bandit: Bandit, context: Mapping[str, Any] | None = None, *, top: int = 25, ax: Any = None
) -> Any:
    """Plot each arm's expected reward with its 90% interval, and its chance of being best.

    Arms that a `Constraint` rules out are grey. The chances of being best still include them.

    Parameters
    ----------
    bandit : Bandit
    context : dict, optional
        As in `Bandit.select`.
    top : int, default 25
        With more arms than this, the likeliest to be best are shown, and the rest share a row.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesbandits as bb
    >>> ax = bb.plots.arms(bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0))
    """
    sign = require_bandit(bandit).problem.sign
    require_count("top", top)
    table = bandit.summary(context)
    with Inspection(bandit._loop) as view:
        table["barred"] = ruled_out(view, view.arms, context)
    order = np.lexsort([-sign * table["mean"], -table["p_best"].fillna(0), table["barred"]])
    if len(table) <= top:
        shown, rest = table, table[:0]
    else:
        shown, rest = map(table.take, np.split(order, [top]))
    ax = axes(ax, 1.3 + 0.26 * (len(shown) + bool(len(rest))))
    rows = np.arange(len(shown))
    barred = shown["barred"].to_numpy()
    leads = (rows == (0 if len(rest) else order[0])) & ~barred
    colours = np.select([leads, barred], [ORANGE, GREY], BLUE).tolist()
    ax.hlines(rows, shown["lower"], shown["upper"], colours, lw=2)
    ax.plot(shown["mean"][~leads & ~barred], rows[~leads & ~barred], "o", color=BLUE)
    ax.plot(shown["mean"][leads], rows[leads], "D", color=ORANGE)
    if barred.any():
        legend(ax, ax.plot(shown["mean"][barred], rows[barred], "x", color=GREY), ["Ruled out"])
        ax.get_legend().set(loc="lower right", bbox_to_anchor=(1, 1))
    names, totals = plain_all(shown.index), shown[["p_best", "pulls"]].to_numpy()
    if len(rest):
        # Far worse arms would squeeze the leaders' intervals, so an arrow stands for them.
        low, high = ax.set_xlim(ax.get_xlim())
        means = rest["mean"]
        ax.plot(means, np.full(len(rest), len(shown)), "|", color=GREY)
        for edge, arrow, past in ((low, CARETLEFT, means < low), (high, CARETRIGHT, means > high)):
            if past.any():
                ax.plot(edge, len(shown), marker=arrow, color="black")
        names.append(f"{len(rest)} others")
        totals = np.vstack([totals, [rest["p_best"].sum(skipna=False), rest["pulls"].sum()]])
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(len(names) - 0.5, -0.5), ylabel="Arm")
    believes = table["sd"].notna().any()
    title = "Expected reward (90% interval)" if believes else "Mean reward"
    ax.set_xlabel(reward_title(title, sign))
    beside = ax.secondary_yaxis("right")
    texts = [f"{_percent(chance)}({pulls:,.0f})" for chance, pulls in totals]
    beside.set_yticks(range(len(names)), texts)
    beside.set_ylabel("P(best) and (pulls)" if believes else "(Pulls)")
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    return ax


def _percent(chance: float) -> str:
    if np.isnan(chance):
        return ""
    if chance < 0.005:
        return "<1% "
    return ">99% " if chance > 0.995 else f"{chance:.0%} "
