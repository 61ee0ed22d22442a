"""Regret bounds from the literature, and the competitive arms of a structured bandit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import exprel

from bayesbandits.data.arms import arm_index
from bayesbandits.data.divergence import FAMILIES, kl, require_family
from bayesbandits.data.fields import Field
from bayesbandits.data.model_free import MeansTable
from bayesbandits.data.types import Array, Label
from bayesbandits.errors import (
    require_count,
    require_positive,
    require_range,
)
from bayesbandits.policies.structured import signed_structure

__all__ = ["competitive_arms", "explore_then_commit", "lai_robbins", "linucb", "ucb", "ucb_c"]


def _require(horizon: int, **positive: float) -> None:
    require_count("horizon", horizon)
    for name, value in positive.items():
        require_positive(name, value)


def _gaps(means: Any, horizon: int, **positive: float) -> Array:
    _require(horizon, **positive)
    if np.ndim(means) != 1 or not len(means):
        raise ValueError(f"means must list each arm's mean reward, not {means!r}")
    checked = Field("means").many(means, range(len(means)))
    return checked.max() - checked


def explore_then_commit(means: Any, *, horizon: int, pulls: int, sigma: float = 1.0) -> float:
    """Bound the regret of `ExploreThenCommit`.

    Parameters
    ----------
    means : list of float
        The arms' true means.
    horizon, pulls : int
    sigma : float, default 1
        The noise's sub-Gaussian scale.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> round(bb.bounds.explore_then_commit([0, 0.5], horizon=1000, pulls=67), 1)
    40.1
    """
    gaps = _gaps(means, horizon, pulls=pulls, sigma=sigma)
    mistaken = np.exp(-pulls * gaps**2 / (4 * sigma**2))
    return float(gaps @ (pulls + max(0, horizon - pulls * len(gaps)) * mistaken))


def _competitive_pulls(gaps: Array, horizon: int, alpha: float, sigma: float) -> Array:
    if alpha <= 2:
        raise ValueError(f"the bound needs alpha above 2, not {alpha!r}")
    with np.errstate(divide="ignore"):
        return 8 * alpha * sigma**2 * np.log(horizon) / gaps**2 + 2 * alpha / (alpha - 2)


def ucb(means: Any, *, horizon: int, alpha: float = 4.0, sigma: float = 0.5) -> float:
    """Bound the regret of `UCB`: the sum of 8 alpha sigma² ln T / gap + 2 alpha gap / (alpha - 2).

    Parameters
    ----------
    means : list of float
    horizon : int
    alpha, sigma : float
        As in `UCB`; alpha must exceed 2.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> round(bb.bounds.ucb([0.9, 0.8], horizon=10_000))
    737
    """
    gaps = _gaps(means, horizon, alpha=alpha, sigma=sigma)
    return float(gaps[gaps > 0] @ _competitive_pulls(gaps[gaps > 0], horizon, alpha, sigma))


def lai_robbins(
    means: Any, *, horizon: int, family: str = "bernoulli", sigma: float = 1.0
) -> float:
    """Return ln T Σ gap / kl(mean, best mean): the least regret on independent arms, for large T.

    Finite runs can fall below it.

    Parameters
    ----------
    means : list of float
    horizon : int
    family, sigma
        As in `KLUCB`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> round(bb.bounds.lai_robbins([0.9, 0.8], horizon=10_000), 2)
    20.74
    """
    gaps, means = _gaps(means, horizon, sigma=sigma), np.asarray(means, float)
    require_family(family)
    if (means != means.clip(*FAMILIES[family])).any():
        raise ValueError(
            f"means lie outside the {family} family's range. Pass the family= that fits them."
        )
    rates = gaps[gaps > 0] / kl(means[gaps > 0], means.max(), family, sigma)
    return float(rates.sum() * np.log(horizon))


def linucb(
    *,
    features: int,
    horizon: int,
    length: float = 1.0,
    ridge: float = 1.0,
    sigma: float = 1.0,
    norm: float = 1.0,
    delta: float = 0.05,
) -> float:
    """Bound the regret of ``LinUCB(width="oful")``, with chance 1 - delta.

    It is 2 radius sqrt(2 T max(1, L² / ridge) D), where D = d ln(1 + T L² / (d ridge)) bounds the
    log determinant in the radius.

    Parameters
    ----------
    features : int
        The number of weights, d.
    horizon : int
    length : float, default 1
        The longest feature vector, L.
    ridge, sigma, norm, delta : float
        As in `LinUCB`.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> round(bb.bounds.linucb(features=5, horizon=10_000))
    13310
    """
    require_count("features", features)
    _require(horizon, length=length, ridge=ridge, sigma=sigma, norm=norm, delta=delta)
    require_range("delta", delta, 0, 1)
    log_det = features * np.log1p(horizon * length**2 / (features * ridge))
    radius = sigma * np.sqrt(log_det - 2 * np.log(delta)) + np.sqrt(ridge) * norm
    return float(2 * radius * np.sqrt(2 * horizon * max(1, length**2 / ridge) * log_det))


def _margins(model: Any, theta: Any) -> tuple[list[Label], Array, Array]:
    if isinstance(model, pd.DataFrame):
        table = MeansTable(model)
        matches = np.flatnonzero([label == theta for label in model.index])
        if matches.size != 1:
            raise ValueError(f"theta must be the label of one row of the table, not {theta!r}")
        means = table.structure.means[:, matches[0]]
        return list(table.arms.labels), means, table.structure.margins(means)
    from bayesbandits.model.for_policies import read_theta  # these import PyMC
    from bayesbandits.model.reward_model import as_reward_model

    model = as_reward_model(model)
    program, arms = model._model, model._model.arms
    structure = signed_structure(program, model._sign)
    means = model._sign * program.reward.one(read_theta(program, theta), arms.columns, len(arms))[0]
    return list(arms.labels), means, structure.margins(means)


def competitive_arms(model: Any, theta: Any) -> list[Label]:
    """List the arms that the best arm's rewards alone can never rule out, if `theta` is true.

    An arm is listed if it matches or beats the best arm at some θ that gives the best arm its true
    mean. The number of these arms is called C(θ).

    Parameters
    ----------
    model : RewardModel, or DataFrame of means by type and arm
    theta : dict, or a row's label

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> means = pd.DataFrame({"A": [2, 2, 0], "B": [1, 3, 1]}, index=["x", "y", "z"])
    >>> bb.bounds.competitive_arms(means, "x"), bb.bounds.competitive_arms(means, "y")
    (['A', 'B'], ['B'])
    """
    labels, _, margins = _margins(model, theta)
    return [label for label, margin in zip(labels, margins, strict=True) if margin == 0]


def _power_sum(first: float, last: float, power: float, unit: float = 1) -> float:
    """Return the sum of (t / unit)^-power for t from `first` to `last`.

    The first 10,000 terms are summed exactly, and the rest are approximated by an integral.
    """
    middle = min(last + 1, first + 10_000)
    head = ((np.arange(float(first), middle) / unit) ** -power).sum()
    start, span = (middle - 0.5) / unit, np.log((last + 0.5) / (middle - 0.5))
    return head + unit * start ** (1 - power) * span * exprel((1 - power) * span)


def ucb_c(
    model: Any, theta: Any, *, horizon: int, alpha: float = 3.0, sigma: float = 1.0
) -> pd.DataFrame:
    """Bound each arm's expected pulls under UCB-C, by both theorems of Gupta et al.

    The constants are loose. The bound for a non-competitive arm stays finite as the horizon grows
    only if alpha exceeds 3.

    Parameters
    ----------
    model, theta
        As in `competitive_arms`.
    horizon : int
    alpha, sigma : float
        As in `Competitive`; alpha must exceed 2.

    Returns
    -------
    pandas.DataFrame
        By arm: its `gap`; whether it is `competitive`; the bounds `logarithmic` (for any arm) and
        `constant` (infinite for a competitive one); and `regret`, the gap times the smaller bound.

    Examples
    --------
    >>> import pandas as pd
    >>> import bayesbandits as bb
    >>> means = pd.DataFrame({"A": [2, 0], "B": [1, 3]})
    >>> bb.bounds.ucb_c(means, 0, horizon=10_000, alpha=4)["regret"].round().tolist()
    [0.0, 304.0]
    """
    labels, means, margins = _margins(model, theta)
    gaps, count = _gaps(means, horizon, alpha=alpha, sigma=sigma), len(labels)
    logarithmic = _competitive_pulls(gaps, horizon, alpha, sigma)
    lost = 2 * count * _power_sum(1, horizon, alpha - 1)
    logarithmic, constant = logarithmic + lost, np.full(count, np.inf)
    for arm in np.flatnonzero(margins > 0):
        # The first t at which 16 K alpha sigma² ln t / t is below the least gap or margin, squared.
        slope = min(gaps[gaps > 0].min(), margins[arm]) ** 2 / (16 * count * alpha * sigma**2)
        first_round = 2.0
        if slope < np.log(2) / 2:
            first_round = np.ceil(brentq(lambda t, s=slope: np.log(t) / t - s, 4, 4 / slope**2))
        tail = _power_sum(count * first_round, horizon, alpha - 2, unit=count)
        constant[arm] = count * first_round + lost + 6 * count**3 * tail
    regret = gaps * np.where(gaps > 0, np.minimum(logarithmic, constant), 0)
    columns = {"gap": gaps, "competitive": margins == 0, "logarithmic": logarithmic}
    return pd.DataFrame(columns | {"constant": constant, "regret": regret}, arm_index(labels))
