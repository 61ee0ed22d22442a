"""Structured bandits: the arms' means over a hidden θ.

The confidence set holds the values of θ that the policy still finds plausible. A type is one value
of a discrete θ, such as a type of user.
"""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.bandit import Bandit
from bayesbandits.choice.problem import Problem
from bayesbandits.data.structure import Structure
from bayesbandits.data.types import Array
from bayesbandits.errors import listing
from bayesbandits.loop.view import Inspection
from bayesbandits.plots.style import (
    BLUE,
    COLOURS,
    GREY,
    axes,
    legend,
    line_style,
    plain,
    plain_all,
    require_bandit,
    reward_title,
)
from bayesbandits.policies.structured import require_confident, signed_structure, structure_of

_MOST_NAMED, _MOST_TYPES, _MARKERS = 7, 20, "osD^v<>"


def structure(bandit: Bandit, coordinate: str | None = None, *, ax: Any = None) -> Any:
    """Plot the arms' means over θ, with the confidence set shaded and the competitive arms bold.

    An arm is competitive if it is best at some θ in the confidence set. Where θ is a vector or has
    over 20 types, each mean is a grey dot, and the best arm is marked at each θ in the confidence
    set.

    Parameters
    ----------
    bandit : Bandit
        With a `Competitive` or `UCBS` policy.
    coordinate : str, optional
        Where θ has several, the column of `Bandit.confidence_set` to plot along. The default is the
        first.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> means = pd.DataFrame({"A": [3, 1, 0], "B": [0, 1.5, 2]}, index=["young", "middle", "old"])
    >>> ax = bb.plots.structure(bb.Bandit(means, bb.Competitive(bb.UCB())))
    """
    with Inspection(require_bandit(bandit), posterior=False) as view:
        policy, situation = require_confident(view.agent.policy), view.situation()
        plausible, arms = policy._confidence_set(situation), view.model.arms
        competitive = [
            arms.positions[a] for a in compress(situation.labels, policy._competitive(situation))
        ]
        known, labels = structure_of(view.model), arms.labels
    ax, sign = axes(ax), view.agent.sign
    best = np.array(competitive)[(sign * known.means[competitive]).argmax(0)]
    x, shape = _theta_axis(ax, known, coordinate, rank=best + len(labels) * ~plausible)
    wins = np.bincount(best[plausible], minlength=len(labels))
    named = sorted(sorted(competitive, key=lambda arm: -wins[arm])[:_MOST_NAMED])
    if len(labels) <= _MOST_NAMED and shape in ("line", "types"):
        named = list(range(len(labels)))
    names = dict(zip(named, plain_all(labels[arm] for arm in named), strict=True))
    order, handles = x.argsort(kind="stable"), {}
    if shape in ("cloud", "crowd"):
        dots = {"color": GREY, "ms": 1.5, "alpha": 0.4, "rasterized": True}
        handles["others"] = ax.plot(np.tile(x, len(labels)), known.means.ravel(), ".", **dots)[0]
    for arm, means in enumerate(known.means):
        bold, position = arm in competitive, named.index(arm) if arm in named else None
        style: dict[str, Any] = {"color": "#444444" if bold else GREY, "lw": 0.8}
        if position is not None:
            style = line_style(position) | {"zorder": 3, "lw": 2.5 if bold else 0.8}
        if shape in ("line", "types"):
            marker = "o" if shape == "types" else ""
            (line,) = ax.plot(x[order], means[order], marker=marker, ms=2 + 3 * bold, **style)
        elif bold:
            style |= {"linestyle": "", "marker": "x" if position is None else _MARKERS[position]}
            where = plausible & (best == arm)
            (line,) = ax.plot(x[where], means[where], ms=4, **style)
        else:
            continue
        handles[names.get(arm, "others") + " (competitive)" * bold] = line
    if shape != "cloud":
        handles["confidence set" + " (empty)" * (not plausible.any())] = ax.fill_between(
            _edges(x[order]).repeat(2)[1:-1],
            0,
            1,
            where=plausible[order].repeat(2),
            transform=ax.get_xaxis_transform(),
            color=COLOURS[4],
            alpha=0.2,
            lw=0,
        )
    entries = sorted(handles, key=lambda name: name.startswith(("others", "confidence set")))
    legend(ax, [handles[name] for name in entries], entries, "Arm")
    ax.set_ylabel(reward_title("Mean reward", sign))
    return ax


def competitive_count(model: Any, coordinate: str | None = None, *, ax: Any = None) -> Any:
    """Plot C(θ), the number of arms that the best arm's rewards alone can never rule out.

    Parameters
    ----------
    model : RewardModel, or DataFrame of means by type and arm
    coordinate : str, optional
        As in `structure`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> ax = bb.plots.competitive_count(pd.DataFrame({"A": [2, 2, 0], "B": [1, 3, 1]}))
    """
    problem = Problem.of(model)
    known = signed_structure(problem.model, problem.sign)
    ax, counts = axes(ax, 3.5), np.zeros(len(known.theta), int)
    shown = np.arange(len(counts))[:: -(-len(counts) // 1000)]
    counts[shown] = [np.count_nonzero(known.margins(known.means[:, at]) == 0) for at in shown]
    x, shape = _theta_axis(ax, known, coordinate, rank=counts)
    shown = shown[x[shown].argsort(kind="stable")]
    if shape == "line":
        ax.step(x[shown], counts[shown], where="mid", color=BLUE)
    else:
        ax.plot(x[shown], counts[shown], "o", color=BLUE, ms=5 if shape == "types" else 2)
    ax.yaxis.get_major_locator().set_params(integer=True)
    ax.set(ylabel="Competitive arms, C(θ)", ylim=(0, max(counts) + 0.5))
    return ax


def _theta_axis(
    ax: Any, known: Structure, coordinate: str | None, rank: Array
) -> tuple[Array, str]:
    """Label the x axis, and return each θ's position on it and the name of the layout.

    The layout is "line" for a continuous θ, "types" for a few discrete values, "crowd" for many,
    and "cloud" for one coordinate of a vector. A crowd with no order of its own is sorted by
    `rank`.
    """
    theta = known.theta
    if coordinate is not None and coordinate not in theta.columns:
        raise ValueError(f"coordinate must be one of {listing(theta.columns)}, not {coordinate!r}")
    values = theta[coordinate or theta.columns[0]] if theta.shape[1] else theta.index
    title = plain(values.name or "θ")
    ax.set_xlabel(title)
    few = len(theta) <= _MOST_TYPES
    if theta.shape[1] > 1:
        return values.to_numpy(float), "cloud"
    if pd.api.types.is_float_dtype(values):
        return values.to_numpy(float), "line"
    if few:
        names = plain_all(values)
        tilt = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 45 else {}
        ax.set_xticks(range(len(theta)), names, **tilt)
        return np.arange(len(theta), dtype=float), "types"
    if pd.api.types.is_numeric_dtype(values):
        return values.to_numpy(float), "crowd"
    ax.set(xticks=[], xlabel=f"{title} ({len(theta):,} values, sorted)")
    return rank.argsort(kind="stable").argsort().astype(float), "crowd"


def _edges(x: Array) -> Array:
    """Return the edges of bins around the sorted points `x`, halfway between neighbours."""
    if len(x) == 1:
        return x + np.array([-0.5, 0.5])
    middles = (x[1:] + x[:-1]) / 2
    return np.concatenate([[2 * x[0] - middles[0]], middles, [2 * x[-1] - middles[-1]]])
