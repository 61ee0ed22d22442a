"""Models of the size that experiments have, each with a world to play it in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy.special import expit

import bayesbandits as bb

type Context = dict[str, Any] | None


@dataclass
class World:
    """The model's outcome is `y`, observed as the data `seen`."""

    model: pm.Model
    arms: dict[str, Any]
    context: Callable[[], Context]
    outcome: Callable[[Any, Context], float]
    reward: str | None = None

    def reward_model(self) -> bb.RewardModel:
        return bb.RewardModel(self.model, self.arms, self.reward)


def _inputs(features: int) -> tuple[Any, Any]:
    return pm.Data("arm", np.array([0])), pm.Data("x", np.zeros((1, features)))


def _seen(dtype: type = float) -> Any:
    return pm.Data("seen", np.zeros(1, dtype))


def _pooled(name: str, mean: Any, spread: Any, shape: Any, centred: bool) -> Any:
    if centred:
        return pm.Normal(name, mean, spread, shape=shape)
    return pm.Deterministic(name, mean + spread * pm.Normal(f"{name}_z", shape=shape))


def _regression(
    model: pm.Model, rng: np.random.Generator, weights: np.ndarray, draw: Callable[..., Any]
) -> World:
    """`draw` takes the arm and its predictor. The first feature is an intercept."""
    arms, features = weights.shape

    def context() -> Context:
        x = rng.normal(size=features)
        x[0] = 1
        return {"x": x}

    return World(
        model, {"arm": range(arms)}, context, lambda arm, c: draw(arm, weights[arm] @ c["x"])
    )


def learned_noise(rng: np.random.Generator, by_arm: bool = False) -> World:
    with pm.Model() as model:
        arm, x = _inputs(8)
        mean = (pm.Normal("w", shape=(5, 8))[arm] * x).sum(1)
        sd = pm.Exponential("sd", 1, shape=5)[arm] if by_arm else pm.HalfNormal("sd")
        pm.Normal("y", mean, sd, observed=_seen())
    sds = np.linspace(0.4, 1.2, 5) if by_arm else np.full(5, 0.7)
    weights = rng.normal(0, 0.35, (5, 8))
    return _regression(model, rng, weights, lambda arm, mean: rng.normal(mean, sds[arm]))


def pooled(
    rng: np.random.Generator, family: str = "logistic", features: int = 5, centred: bool = True
) -> World:
    """Ten arms whose weights share a mean and a spread."""
    scale = 1 if family in ("logistic", "binomial") else 0.4
    with pm.Model() as model:
        arm, x = _inputs(features)
        common, spread = (
            pm.Normal("common", 0, scale, shape=features),
            pm.HalfNormal("spread", scale),
        )
        eta = (_pooled("w", common, spread, (10, features), centred)[arm] * x).sum(1)
        if family == "logistic":
            pm.Bernoulli("y", logit_p=eta, observed=_seen(int))
        elif family == "binomial":
            pm.Binomial("y", 10, logit_p=eta, observed=_seen(int))
        elif family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=_seen(int))
        else:
            shape = pm.Gamma("shape", 2, 0.5)
            pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=shape, observed=_seen(int))
    draw = {
        "logistic": lambda _, eta: int(rng.random() < expit(eta)),
        "binomial": lambda _, eta: rng.binomial(10, expit(eta)),
        "poisson": lambda _, eta: rng.poisson(np.exp(eta)),
        "negative binomial": lambda _, eta: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
    }[family]
    weights = scale * (rng.normal(0, 0.7, features) + rng.normal(0, 0.4, (10, features)))
    return _regression(model, rng, weights, draw)


def several_spreads(rng: np.random.Generator) -> World:
    """Not centred, with a spread for each of 5 features: 105 weights."""
    with pm.Model() as model:
        arm, x = _inputs(5)
        spreads, z = pm.HalfCauchy("spreads", 0.5, shape=5), pm.Normal("z", shape=(20, 5))
        mean = x @ pm.Normal("common", shape=5) + (spreads * z[arm] * x).sum(1)
        pm.Normal("y", mean, pm.HalfStudentT("sd", 4, 1), observed=_seen())
    weights = rng.normal(0, 0.7, 5) + rng.normal(0, [0.5, 0.3, 0.3, 0.1, 0], (20, 5))
    return _regression(model, rng, weights, lambda _, mean: rng.normal(mean, 0.7))


def correlated_slopes(rng: np.random.Generator) -> World:
    with pm.Model() as model:
        arm, x = _inputs(3)
        root, *_ = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(2))
        w = pm.Normal("common", shape=3) + pm.Normal("z", shape=(30, 3)) @ root.T
        pm.Normal("y", (w[arm] * x).sum(1), pm.HalfNormal("sd"), observed=_seen())
    weights = rng.multivariate_normal([0.3, 0.5, -0.2], 0.1 + 0.1 * np.eye(3), 30)
    return _regression(model, rng, weights, lambda _, mean: rng.normal(mean, 0.7))


def gaussian_process(rng: np.random.Generator, approximate: bool = False) -> World:
    """Demand over 60 prices, with a learned length scale, amplitude and noise."""
    prices = np.linspace(-3, 3, 60)
    with pm.Model() as model:
        kernel = pm.gp.cov.Matern52(1, ls=pm.InverseGamma("length", 5, 5))
        kernel *= pm.HalfNormal("amplitude") ** 2
        if approximate:
            process = pm.gp.HSGP(m=[40], L=[6.0], cov_func=kernel)
        else:
            process = pm.gp.Latent(cov_func=kernel)
        curve = process.prior("f", X=prices[:, None])
        pm.Normal("y", curve[pm.Data("arm", np.array([0]))], pm.HalfNormal("sd"), observed=_seen())
    truth = np.sin(1.5 * prices + rng.normal()) - 0.1 * prices**2
    return World(
        model, {"arm": range(60)}, lambda: None, lambda arm, _: rng.normal(truth[arm], 0.5)
    )


def products(rng: np.random.Generator, count: int = 2000, centred: bool = True) -> World:
    """Each product's click rate, with a learned mean and spread."""
    with pm.Model() as model:
        logits = _pooled("logits", pm.Normal("common", -1), pm.HalfNormal("spread"), count, centred)
        pm.Bernoulli("y", logit_p=logits[pm.Data("arm", np.array([0]))], observed=_seen(int))
    rates = expit(rng.normal(-1.5, 0.7, count))
    return World(
        model, {"arm": range(count)}, lambda: None, lambda a, _: int(rng.random() < rates[a])
    )


def personal_dose(rng: np.random.Generator, width: int = 3) -> World:
    """An Emax curve whose baseline and potency vary with covariates: 10 parameters for three."""
    with pm.Model() as model:
        dose, x = pm.Data("dose", [0.0]), pm.Data("x", np.zeros((1, width)))
        baseline = pm.Normal("placebo") + x @ pm.Normal("on_baseline", 0, 0.5, shape=width)
        log_half = pm.Normal("log_half", 3) + x @ pm.Normal("on_half", 0, 0.5, shape=width)
        mean = baseline + pm.HalfNormal("most", 2) * dose / (pm.math.exp(log_half) + dose)
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=_seen())
        pm.Deterministic("benefit", mean - 0.004 * dose)

    def outcome(dose: float, context: Any) -> float:
        shift, log_half = np.array([[0.3, -0.2, 0], [0.6, -0.3, 0.2]]) @ context["x"][:3]
        return rng.normal(0.2 + shift + 1.4 * dose / (np.exp(2.6 + log_half) + dose), 0.5)

    doses = {"dose": [0, 2.5, 5, 10, 20, 40, 80, 160]}
    return World(model, doses, lambda: {"x": rng.normal(size=width)}, outcome, "benefit")


WORLDS: dict[str, Callable[[np.random.Generator], World]] = {
    "learned_noise": learned_noise,
    "pooled_logistic": pooled,
    "personal_dose": personal_dose,
    "noise_by_arm": partial(learned_noise, by_arm=True),
    "several_spreads": several_spreads,
    "correlated_slopes": correlated_slopes,
    "binomial": partial(pooled, family="binomial"),
    "poisson": partial(pooled, family="poisson", features=9),
    "negative_binomial": partial(pooled, family="negative binomial"),
    "gaussian_process": gaussian_process,
    "hsgp": partial(gaussian_process, approximate=True),
    "products": products,
    "many_products": partial(products, count=20_000),
    "wide_dose": partial(personal_dose, width=13),
}
