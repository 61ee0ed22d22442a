"""Each arm's lift over a control, round by round."""

from typing import Any

import numpy as np

from bayesbandits.analysis.lift import Lift
from bayesbandits.bandit import Bandit
from bayesbandits.data.types import Label
from bayesbandits.errors import require_size
from bayesbandits.loop.view import Inspection
from bayesbandits.plots.style import (
    GREY,
    axes,
    legend,
    line_style,
    plain,
    plain_all,
    require_bandit,
    reward_title,
)

_MOST_ARMS, _MARKS = 4, 300


def lift(
    bandit: Bandit,
    control: Label,
    context: Any = None,
    *,
    level: float = 0.95,
    bounds: tuple[float, float] | None = None,
    steps: int = 12,
    ax: Any = None,
) -> Any:
    """Plot `Bandit.lift` by round: the posterior's mean and interval, and the confidence sequence.

    The sequence at a round uses the outcomes of the decisions up to it, whenever they came.

    Parameters
    ----------
    bandit : Bandit
        If it has many arms, the four with the best lift are shown.
    control, context, level, bounds
        As in `Bandit.lift`.
    steps : int, default 12
        The number of refits of the posterior.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), propensities=True, floor=0.2, seed=0)
    >>> for _ in range(200):
    ...     bandit.update(decision := bandit.select(), decision.arm == "B")
    >>> ax = bb.plots.lift(bandit, "A")
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    require_size("steps", steps, least=2)
    with Inspection(require_bandit(bandit)) as view:
        request, sign = Lift(view, control, context, level, bounds), view.agent.sign
        if not view.rounds or not request.labels:
            raise ValueError("a plot of the lift needs some rounds, and an arm beside the control")
        marks = np.unique(np.linspace(1, view.rounds, _MARKS).round().astype(int))
        latest, bands = request.posterior(), request.bands(marks)
    if view.exact is None and not bands:
        raise ValueError(
            "there is neither a posterior nor a confidence sequence to plot. Give the bandit a "
            "model, or propensities=True and a floor=."
        )
    refits = np.unique(np.ceil(np.linspace(0, 1, steps + 1)[1:] ** 2 * view.rounds).astype(int))
    tables = []
    for mark in refits[:-1].tolist():
        with Inspection(bandit.as_of(mark)._loop) as earlier:
            tables.append(request.posterior(earlier))
    tables.append(latest)

    def path(label: Label, column: str) -> Any:
        return np.array([table[column].to_dict()[label] for table in tables])

    def merit(label: Label) -> float:
        if view.exact is not None:
            return sign * path(label, "mean")[-1]
        band = bands.get(label)
        if band is None:
            return -np.inf
        return band.lower[-1] if sign > 0 else -band.upper[-1]

    best = sorted(request.labels, key=merit, reverse=True)[:_MOST_ARMS]
    shown = [label for label in request.labels if label in best]
    ax, handles, late_bounds = axes(ax), [], [0.0]
    ax.axhline(0, color="black", lw=0.6)
    for position, label in enumerate(shown):
        style, lower, upper = line_style(position), path(label, "lower"), path(label, "upper")
        handles += ax.plot(refits, path(label, "mean"), **style, lw=2, zorder=3)
        ax.fill_between(refits, lower, upper, color=style["color"], alpha=0.15, lw=0)
        late_bounds += [*lower[len(refits) // 2 :], *upper[len(refits) // 2 :]]
        for side in (bands[label].lower, bands[label].upper) if label in bands else ():
            ax.plot(marks, side, **style, lw=0.9)
            late_bounds += side[len(marks) // 3 :].tolist()
    names = plain_all(shown)
    if view.exact is not None:
        handles.append(Patch(color=GREY, alpha=0.3, lw=0))
        names.append("Posterior")
    if bands:
        handles.append(Line2D([], [], color=GREY, lw=0.9))
        names.append("Confidence\nsequence")
    some = len(shown) < len(request.labels)
    legend(ax, handles, names, f"Best {len(shown)} of {len(request.labels)}" if some else None)
    # Fit the y axis to the later rounds, as the first intervals are wide enough to hide the rest.
    finite = np.array(late_bounds)[np.isfinite(late_bounds)]
    margin = 0.2 * np.ptp(finite)
    if margin:
        ax.set_ylim(finite.min() - margin, finite.max() + margin)
    title = reward_title(f"Lift over {plain(request.control)} ({100 * level:g}% intervals)", sign)
    ax.set(xlabel="Round", ylabel=title, xlim=(0, view.rounds))
    return ax
