"""Common reward models in one line. Each is an ordinary PyMC model.

They share a layout, which lets `Bandit` take one directly: a dimension "arm" whose coords are the
labels, an input "arm_index" into it, a context "x" if there is one, and an outcome "reward".
Only `preference_model`, whose arms are pairs, comes wrapped in a `RewardModel`.

A setting that is left as "auto" is written into the model as a 0 or a 1, and its name is listed in
the coords under `LEARNED`. The bandit then works in units that it learns from the rows.
"""

from collections.abc import Iterable
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesbandits.data.arms import arm_index, read_arm_labels
from bayesbandits.data.coords import in_order
from bayesbandits.data.types import Label
from bayesbandits.errors import require_size
from bayesbandits.model.program import LEARNED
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
        alpha, beta = _checked([model.coords["arm"]], alpha=alpha, beta=beta)
        p = pm.Beta("p", alpha, beta, dims="arm")
        pm.Bernoulli("reward", p[model["arm_index"]], observed=[0])
    return model


def poisson_model(arms: int | Iterable[Label], *, alpha: Any = 1, beta: Any = "auto") -> pm.Model:
    """Build independent event rates `rate`, with Gamma priors.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    alpha : float or array, default 1
        The prior's shape, for all arms or for each.
    beta : float or array, default "auto"
        The prior's rate, so that its mean is alpha / beta. By default it is learned, so that the
        prior mean is the average of the arms' mean counts.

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
        if "beta" in _mark_learned(model, beta=beta):
            beta = 1
        alpha, beta = _checked([model.coords["arm"]], alpha=alpha, beta=beta)
        rate = pm.Gamma("rate", alpha, beta, dims="arm")
        pm.Poisson("reward", rate[model["arm_index"]], observed=[0])
    return model


def gaussian_model(
    arms: int | Iterable[Label],
    *,
    prior_mean: Any = "auto",
    prior_sd: Any = "auto",
    noise_sd: float | str | None = "auto",
) -> pm.Model:
    """Build independent means `mu`, with Normal priors and Normal noise.

    Whatever you leave out is learned from the rewards, so they may be in any unit.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    prior_mean, prior_sd : float or array, default "auto"
        For all arms or for each. By default the prior is centred on the rewards so far, and is
        twice as wide as their spread.
    noise_sd : float or None, default "auto"
        By default the model learns one `variance` for all arms. With None it also learns the
        variance, but a `prior_sd` that you give is then in units of the noise sd, and the
        variance's prior is InverseGamma(2, 1).

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.gaussian_model(3), seed=0)
    >>> bandit.update(bandit.select(), 54.9)
    """
    with _model(arms) as model:
        learned = _mark_learned(model, prior_mean=prior_mean, prior_sd=prior_sd, noise_sd=noise_sd)
        prior_mean = 0 if "prior_mean" in learned else prior_mean
        prior_sd = 1 if "prior_sd" in learned else prior_sd
        arms = model.coords["arm"]
        prior_mean, prior_sd = _checked([arms], prior_mean=prior_mean, prior_sd=prior_sd)
        noise, unit = _noise(noise_sd, learned)
        mu = pm.Normal("mu", prior_mean, unit * np.asarray(prior_sd, float), dims="arm")
        pm.Normal("reward", mu[model["arm_index"]], noise, observed=[0.0])
    return model


def linear_model(
    arms: int | Iterable[Label],
    n_features: int,
    *,
    prior_sd: Any = "auto",
    noise_sd: float | str | None = "auto",
) -> pm.Model:
    """Build a linear regression on the context `x` for each arm.

    Whatever you leave out is learned from the rows, so rewards and features may be in any units.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    n_features : int
        The length of `x`. There is no intercept: give `x` a constant entry for one.
    prior_sd : float or array, default "auto"
        The sd of the `weights`, whose prior mean is then 0. By default the prior lets the features
        together move the reward by twice its spread, and is centred on the rewards so far if `x`
        has a constant entry.
    noise_sd : float or None, default "auto"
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
        learned = _mark_learned(model, prior_sd=prior_sd, noise_sd=noise_sd)
        noise, unit = _noise(noise_sd, learned)
        pm.Normal("reward", _predictor(model, n_features, prior_sd, unit), noise, observed=[0.0])
    return model


def logistic_model(
    arms: int | Iterable[Label], n_features: int, *, prior_sd: Any = "auto"
) -> pm.Model:
    """Build a logistic regression on the context `x` for each arm.

    Whatever you leave out is learned from the rows, so the features may be in any units.

    Parameters
    ----------
    arms : int or list of labels
        The labels, or their number.
    n_features : int
        The length of `x`. There is no intercept: give `x` a constant entry for one.
    prior_sd : float or array, default "auto"
        The sd of the `weights`, whose prior mean is 0. By default, a typical change in one feature
        moves the log odds by about 1, or by less where there are many.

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
        _mark_learned(model, prior_sd=prior_sd)
        pm.Bernoulli("reward", logit_p=_predictor(model, n_features, prior_sd), observed=[0])
    return model


def preference_model(items: int | Iterable[Label], *, prior_sd: Any = 1) -> RewardModel:
    """Build a Bradley-Terry model of duels, for `ThompsonDuels`.

    Each item has a `strength`, and the log odds that the first of two items wins is the
    difference of their strengths.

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
    (prior_sd,) = _checked([labels], prior_sd=prior_sd)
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


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _mark_learned(model: pm.Model, **settings: Any) -> list[str]:
    """Return the names of the "auto" settings, and record them in the model's coords.

    They go in the coords so that a copy of the model has them too.
    """
    if "noise_sd" in settings and settings["noise_sd"] is None and _is_auto(settings["prior_sd"]):
        settings["noise_sd"] = "auto"
    learned = [name for name, value in settings.items() if _is_auto(value)]
    if learned:
        model.add_coord(LEARNED, learned)
    return learned


def _noise(noise_sd: Any, learned: list[str]) -> tuple[Any, Any]:
    """Return the noise sd, and the number by which to multiply the prior sds.

    The multiplier is the noise sd if `noise_sd` is None, or if `noise_sd` and `prior_sd` are both
    "auto". Otherwise it is 1.
    """
    if noise_sd is not None and "noise_sd" not in learned:
        _checked([], noise_sd=noise_sd)
        return noise_sd, 1.0
    noise = pm.math.sqrt(pm.InverseGamma("variance", 2, 1))
    return noise, noise if noise_sd is None or "prior_sd" in learned else 1.0


def _predictor(model: pm.Model, n_features: int, prior_sd: Any, unit: Any = 1.0) -> Any:
    if not isinstance(n_features, Integral) or n_features < 1:
        raise ValueError(f"n_features must be a positive whole number, not {n_features!r}")
    require_size("the number of weights", len(model.coords["arm"]) * int(n_features))
    prior_sd = 1 if _is_auto(prior_sd) else prior_sd
    (prior_sd,) = _checked([model.coords["arm"], range(n_features)], prior_sd=prior_sd)
    model.add_coord("feature", range(n_features))
    x = pm.Data("x", np.zeros((1, n_features)))
    weights = pm.Normal("weights", 0, unit * np.asarray(prior_sd, float), dims=("arm", "feature"))
    return (weights[model["arm_index"]] * x).sum(-1)


def _checked(coords: list[Any], **settings: Any) -> list[Any]:
    """Validate prior settings that must broadcast to `coords`, and return their values.

    A setting that has labels, such as a Series, is reordered to match the coords.
    """
    shape, found = tuple(map(len, coords)), []
    for name, value in settings.items():
        values = np.asarray(value)
        least = -np.inf if name == "prior_mean" else 0
        if values.dtype.kind not in "iuf" or not ((values > least) & (values < np.inf)).all():
            rule = "finite" if least else "positive and finite"
            raise ValueError(f"{name} must be {rule}, not {value!r}")
        try:
            np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(
                f"{name} has shape {values.shape}, which does not fit {shape}"
            ) from None
        found.append(in_order(value, tuple(coords[len(shape) - values.ndim :]), name))
    return found
