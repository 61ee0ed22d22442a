"""Common reward models in one line. Each is an ordinary PyMC model.

They share a layout, which lets `Bandit` take one directly: a dimension "arm" whose coords are the
labels, an input "arm_index" into it, a context "x" if there is one, and an outcome "reward".
Only `preference_model`, whose arms are pairs, comes wrapped in a `RewardModel`.
"""

from collections.abc import Iterable
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesbandits.data.arms import arm_index, read_arm_labels
from bayesbandits.data.types import Label
from bayesbandits.errors import require_size
from bayesbandits.model.reward_model import RewardModel


def bernoulli_model(arms: int | Iterable[Label], *, alpha: Any = 1, beta: Any = 1) -> pm.Model:
    """Build independent success rates `p`, with Beta priors.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    alpha, beta : float or array, default 1
        The prior's successes and failures, for all arms or for each.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["red", "green"]), seed=0)
    >>> bandit.update(bandit.select(), 1)
    """
    with _model(arms) as model:
        _check((len(model.coords["arm"]),), alpha=alpha, beta=beta)
        p = pm.Beta("p", alpha, beta, dims="arm")
        pm.Bernoulli("reward", p[model["arm_index"]], observed=[0])
    return model


def poisson_model(arms: int | Iterable[Label], *, alpha: Any = 1, beta: Any = 1) -> pm.Model:
    """Build independent event rates `rate`, with Gamma priors.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    alpha, beta : float or array, default 1
        The prior's shape and rate, for all arms or for each. Its mean is alpha / beta.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.poisson_model(3, alpha=2, beta=0.5), seed=0)
    >>> bandit.update(bandit.select(), 7)
    """
    with _model(arms) as model:
        _check((len(model.coords["arm"]),), alpha=alpha, beta=beta)
        rate = pm.Gamma("rate", alpha, beta, dims="arm")
        pm.Poisson("reward", rate[model["arm_index"]], observed=[0])
    return model


def gaussian_model(
    arms: int | Iterable[Label],
    *,
    prior_mean: Any = 0,
    prior_sd: Any = 1,
    noise_sd: float | None = 1,
) -> pm.Model:
    """Build independent means `mu`, with Normal priors and Normal noise.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    prior_mean, prior_sd : float or array, default 0 and 1
        For all arms or for each.
    noise_sd : float or None, default 1
        None learns one `variance` for all arms, from an InverseGamma(2, 1) prior. `prior_sd` is
        then in units of the noise sd.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.gaussian_model(3, prior_sd=10, noise_sd=None), seed=0)
    >>> bandit.update(bandit.select(), -2.5)
    """
    with _model(arms) as model:
        _check((len(model.coords["arm"]),), prior_mean=prior_mean, prior_sd=prior_sd)
        noise, unit = _noise(noise_sd)
        mu = pm.Normal("mu", prior_mean, unit * np.asarray(prior_sd, float), dims="arm")
        pm.Normal("reward", mu[model["arm_index"]], noise, observed=[0.0])
    return model


def linear_model(
    arms: int | Iterable[Label], n_features: int, *, prior_sd: Any = 1, noise_sd: float | None = 1
) -> pm.Model:
    """Build a linear regression on the context `x` for each arm.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    n_features : int
        The length of `x`. There is no intercept: give `x` a constant entry for one.
    prior_sd : float or array, default 1
        The sd of the `weights`, whose prior mean is 0.
    noise_sd : float or None, default 1
        As in `gaussian_model`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.linear_model(3, n_features=2), seed=0)
    >>> bandit.update(bandit.select({"x": [1.0, 0.3]}), 0.8)
    """
    with _model(arms) as model:
        noise, unit = _noise(noise_sd)
        pm.Normal("reward", _predictor(model, n_features, prior_sd, unit), noise, observed=[0.0])
    return model


def logistic_model(arms: int | Iterable[Label], n_features: int, *, prior_sd: Any = 1) -> pm.Model:
    """Build a logistic regression on the context `x` for each arm.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    n_features : int
        The length of `x`. There is no intercept: give `x` a constant entry for one.
    prior_sd : float or array, default 1
        The sd of the `weights`, whose prior mean is 0.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.logistic_model(["news", "sport"], n_features=2), seed=0)
    >>> bandit.update(bandit.select({"x": [1.0, 0.3]}), 1)
    """
    with _model(arms) as model:
        pm.Bernoulli("reward", logit_p=_predictor(model, n_features, prior_sd), observed=[0])
    return model


def preference_model(items: int | Iterable[Label], *, prior_sd: Any = 1) -> RewardModel:
    """Build a Bradley-Terry model of duels, for `ThompsonDuels`.

    Each item has a `strength`, and the log odds that the first of two wins is their difference.

    Parameters
    ----------
    items : int or list of labels
        The labels, or their number.
    prior_sd : float or array, default 1
        The sd of the strengths, whose prior mean is 0.

    Returns
    -------
    RewardModel
        Its arms are all the ordered pairs, an item with itself included, and set the inputs
        "first_index" and "second_index". The outcome "reward" is 1 if the first wins.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.preference_model(["tea", "coffee"]), bb.ThompsonDuels(), seed=0)
    >>> bandit.learn({"arm": [("tea", "coffee")] * 5, "reward": [0] * 5})
    >>> bandit.verdict().arm
    'coffee'
    """
    labels, inputs = read_arm_labels(items), ["first_index", "second_index"]
    require_size("the number of pairs", len(labels) ** 2)
    _check((len(labels),), prior_sd=prior_sd)
    with pm.Model(coords={"item": labels}, model=None) as model:
        first, second = (pm.Data(name, np.array([0])) for name in inputs)
        strength = pm.Normal("strength", 0, np.asarray(prior_sd, float), dims="item")
        pm.Bernoulli("reward", logit_p=strength[first] - strength[second], observed=[0])
    codes, pairs = (list(product(values, repeat=2)) for values in (range(len(labels)), labels))
    return RewardModel(model, pd.DataFrame(codes, arm_index(pairs), inputs))


def _model(arms: Any) -> pm.Model:
    with pm.Model(coords={"arm": read_arm_labels(arms)}, model=None) as model:
        pm.Data("arm_index", np.array([0]))
    return model


def _noise(noise_sd: float | None) -> tuple[Any, Any]:
    """Return the noise sd, and the unit of the prior sds."""
    if noise_sd is not None:
        _check((), noise_sd=noise_sd)
        return noise_sd, 1.0
    noise = pm.math.sqrt(pm.InverseGamma("variance", 2, 1))
    return noise, noise


def _predictor(model: pm.Model, n_features: int, prior_sd: Any, unit: Any = 1.0) -> Any:
    if not isinstance(n_features, Integral) or n_features < 1:
        raise ValueError(f"n_features must be a positive whole number, not {n_features!r}")
    require_size("the number of weights", len(model.coords["arm"]) * int(n_features))
    _check((len(model.coords["arm"]), n_features), prior_sd=prior_sd)
    model.add_coord("feature", range(n_features))
    x = pm.Data("x", np.zeros((1, n_features)))
    weights = pm.Normal("weights", 0, unit * np.asarray(prior_sd, float), dims=("arm", "feature"))
    return (weights[model["arm_index"]] * x).sum(-1)


def _check(shape: tuple[int, ...], **settings: Any) -> None:
    for name, value in settings.items():
        values, least = np.asarray(value), -np.inf if name == "prior_mean" else 0
        if values.dtype.kind not in "iuf" or not ((values > least) & (values < np.inf)).all():
            rule = "finite" if least else "positive and finite"
            raise ValueError(f"{name} must be {rule}, not {value!r}")
        try:
            np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(
                f"{name} has shape {values.shape}, which does not fit {shape}"
            ) from None
