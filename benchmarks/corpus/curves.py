"""Nonlinear responses, time series and survival."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import erf

from benchmarks.corpus.case import Case, Rng, published


@published
def dugongs(rng: Rng) -> Case:
    age = np.sort(rng.uniform(1, 30, 27)).round(1)
    length = rng.normal(2.65 - 0.97 * 0.87**age, 0.08)
    with pm.Model() as model:
        alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10)
        mu = alpha - beta * pm.Uniform("gamma", 0.5, 1) ** age
        pm.Normal("Y", mu, tau=pm.Gamma("tau", 1e-3, 1e-3), observed=length)
    return Case(model, {"age": [1, 10, 30]}, {"age": age})


@published
def golf_putting(rng: Rng) -> Case:
    feet, tries = np.arange(2.0, 21), rng.integers(150, 900, 19)
    margin = (4.25 - 1.68) / 24
    holed = rng.binomial(tries, erf(np.arcsin(margin / feet) / 0.027 / np.sqrt(2)))
    with pm.Model() as model:
        distance = pm.Data("distance", feet, dims="obs_id")
        z = pt.arcsin(margin / distance) / pm.HalfNormal("variance_of_shot")
        p = pm.Deterministic("p", pt.erf(z / pt.sqrt(2.0)), dims="obs_id")
        pm.Binomial("success", n=tries, p=p, observed=holed, dims="obs_id")
    return Case(model, {"distance": [3, 10]}, {"tries": tries}, "p")


@published
def media_saturation(rng: Rng) -> Case:
    spend, season = rng.gamma(2, 0.3, (80, 2)), np.sin(np.arange(80) / 8)
    revenue = 5000 + np.tanh(spend * [1.5, 0.7]) @ [3000, 2000] + rng.normal(400 * season, 300)
    with pm.Model(coords={"channel": ["search", "video"]}) as model:
        lam, beta = pm.Gamma("lam", 3, 1, dims="channel"), pm.HalfNormal("beta", dims="channel")
        saturated = (1 - pt.exp(-lam * spend)) / (1 + pt.exp(-lam * spend))
        mu = pm.Normal("base", 0, 2) + (beta * saturated).sum(-1) + pm.Normal("gamma") * season
        scaled = pm.Data("revenue", revenue) / revenue.max()
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=scaled)
    arms = {"spend": np.array([[1, 0], [0.5, 0.5], [0, 1]])}
    return Case(model, arms, {"spend": spend, "season": season})


@published
def sigmoid_emax(rng: Rng) -> Case:
    dose = np.tile([0.0, 5, 15, 50, 100], 12)
    response = rng.normal(1 + 4 * dose**1.5 / (20**1.5 + dose**1.5), 0.8)
    with pm.Model() as model:
        hill, ed50 = pm.LogNormal("hill", 0, 0.5), pm.LogNormal("ed50", 3, 1)
        mu = pm.Normal("e0", 0, 5) + pm.Normal("emax", 0, 5) * dose**hill / (
            ed50**hill + dose**hill
        )
        pm.Normal("response", mu, pm.HalfNormal("sigma", 2), observed=response)
    return Case(model, {"dose": dose[:5]}, {"dose": dose}, lambda v: v["response"] - v["dose"] / 50)


@published
def one_compartment(rng: Rng) -> Case:
    hours, dose = np.tile([0.5, 1, 2, 4, 8, 12, 24], 4), np.repeat([2.0, 3, 4, 5], 7)
    level = dose * 2.1 * (np.exp(-0.08 * hours) - np.exp(-1.5 * hours)) * rng.lognormal(0, 0.15, 28)
    with pm.Model() as model:
        ka, ke = pm.LogNormal("ka", 0.5, 0.4), pm.LogNormal("ke", -2.5, 0.4)
        curve = ka / (ka - ke) * (pt.exp(-ke * hours) - pt.exp(-ka * hours))
        mu = pt.log(curve * dose / pm.LogNormal("volume", -0.7, 0.5))
        pm.LogNormal("level", mu, pm.HalfNormal("sigma", 0.5), observed=level)
    return Case(model, {"dose": [2, 5]}, {"hours": hours, "dose": dose})


@published
def hsgp(rng: Rng) -> Case:
    x = np.sort(rng.uniform(0, 10, 60))
    with pm.Model() as model:
        eta, ell = pm.Exponential("eta", 1), pm.InverseGamma("ell", mu=2, sigma=0.7)
        gp = pm.gp.HSGP(m=[14], c=1.5, cov_func=eta**2 * pm.gp.cov.Matern52(1, ls=ell))
        f = gp.prior("f", X=pm.Data("X", x[:, None]))
        pm.Normal("y", f, pm.HalfNormal("sigma", 1), observed=rng.normal(np.sin(x), 0.5))
    return Case(model, {"X": np.linspace(0, 10, 11)[:, None]})


@published
def latent_gp_on_a_grid(rng: Rng) -> Case:
    grid, cell = np.linspace(0, 1, 8)[:, None], rng.integers(8, size=50)
    with pm.Model() as model:
        cov = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("ell", 4, 10))
        f = pm.gp.Latent(cov_func=cov).prior("f", X=grid)
        pm.Poisson("y", pt.exp(f[cell]), observed=rng.poisson(np.exp(np.sin(cell))))
    return Case(model, {"cell": range(8)}, {"cell": cell})


@published
def air_passengers(rng: Rng) -> Case:
    t = np.linspace(0, 1, 60)
    waves = np.column_stack([f(10 * np.pi * k * t) for k in (1, 2) for f in (np.sin, np.cos)])
    y = (0.3 + 0.5 * t) * (1 + waves @ [0.1, -0.1, 0.05, 0]) + rng.normal(0, 0.03, 60)
    with pm.Model() as model:
        trend = pm.Normal("alpha", 0, 0.5) + pm.Normal("beta", 0, 0.5) * t
        seasonality = pm.math.dot(pm.Normal("fourier", 0, 0.1, shape=4), waves.T)
        pm.Normal("y", trend * (1 + seasonality), pm.HalfNormal("sigma", 0.1), observed=y)
    return Case(model, {"waves": waves[:12]}, {"t": t, "waves": waves})


@published
def rolling_regression(rng: Rng) -> Case:
    month, x = np.repeat(np.arange(10), 6), rng.normal(size=60)
    y = rng.normal(rng.normal(0, 0.4, 10).cumsum()[month] * x, 0.5)
    with pm.Model() as model:
        step, start = pm.Exponential("step", 2), pm.Normal.dist(0, 10)
        beta = pm.GaussianRandomWalk("beta", sigma=step, init_dist=start, shape=10)
        pm.Normal("y", beta[month] * x, pm.HalfNormal("sigma"), observed=y)
    return Case(model, {"x": [-1, 1]}, {"month": month, "x": x})


@published
def coal_mining(rng: Rng) -> Case:
    from pymc_extras import marginalize

    years = np.arange(1870, 1930)
    disasters = rng.poisson(np.where(years < 1892, 3.1, 0.9))
    with pm.Model() as model:
        switchpoint = pm.DiscreteUniform("switchpoint", years.min(), years.max())
        early, late = pm.Exponential("early_rate", 1), pm.Exponential("late_rate", 1)
        pm.Poisson(
            "disasters", pm.math.switch(switchpoint >= years, early, late), observed=disasters
        )
    with pm.Model() as summed:
        early, late = pm.Exponential("early_rate", 1), pm.Exponential("late_rate", 1)
        each = pm.Poisson.dist(pm.math.switch(years[:, None] >= years, early, late))
        pm.Potential("disasters", pm.math.logsumexp(pm.logp(each, disasters).sum(1)))
    model = marginalize(model, ["switchpoint"])
    return Case(model, {"year": [1880, 1920]}, {"year": years}, for_nuts=summed)


def _lifetimes(rng: Rng) -> tuple[np.ndarray, ...]:
    treated, limit = rng.integers(2, size=60), rng.uniform(5, 25, 60)
    life = rng.weibull(1.5, 60) * np.exp(2 + 0.6 * treated)
    return treated, limit, np.minimum(life, limit), life > limit


@published
def weibull_censored(rng: Rng) -> Case:
    treated, limit, time, _ = _lifetimes(rng)
    with pm.Model() as model:
        log_scale = pm.Normal("b0", 2, 2) + pm.Normal("b1", 0, 1) * treated
        scale = pm.Deterministic("scale", pt.exp(log_scale))
        latent = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
        pm.Censored("time", latent, lower=None, upper=limit, observed=time)
    return Case(model, {"treated": [0, 1]}, {"treated": treated, "limit": limit}, "scale")


@published
def exponential_survival_by_potential(rng: Rng) -> Case:
    treated, _, time, censored = _lifetimes(rng)
    event = 1 - censored
    with pm.Model() as model:
        lam = pm.Deterministic("lam", pt.exp(pm.Normal("b0", 0, 3) + pm.Normal("b1") * treated))
        pm.Potential("survival", (event * pt.log(lam) - lam * time).sum())
    inputs = {"treated": treated, "time": time, "event": event}
    return Case(model, {"treated": [0, 1]}, inputs, lambda v: 1 / v["lam"])


@published
def weibull_split_in_two(rng: Rng) -> Case:
    treated, _, time, censored = _lifetimes(rng)
    with pm.Model() as model:
        alpha, beta = pm.Gamma("alpha", 2, 1), pm.LogNormal("beta", 2, 1, shape=2)
        pm.Weibull("y_obs", alpha, beta[treated[~censored]], observed=time[~censored])
        pm.Potential("y_cens", -((time[censored] / beta[treated[censored]]) ** alpha))
    return Case(
        model, {"treated": [0, 1]}, {"treated": treated[~censored]}, refusal="rows of its own"
    )


@published
def truncated_regression(rng: Rng) -> Case:
    x = rng.uniform(-10, 10, 120)
    y = rng.normal(x, 2)
    x, y = x[abs(y) < 5], y[abs(y) < 5]
    with pm.Model() as model:
        mu = pm.Normal("slope", 0, 1) * x + pm.Normal("intercept", 0, 1)
        normal = pm.Normal.dist(mu, pm.HalfNormal("sigma", 1))
        pm.Truncated("y", normal, lower=-5, upper=5, observed=y)
    return Case(model, {"x": [-3, 3]}, {"x": x})
