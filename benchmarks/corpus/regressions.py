"""Generalised linear models, mostly after PyMC's example gallery."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline
from scipy.special import expit, softmax

from benchmarks.corpus.case import Case, Rng, published


@published
def linear(rng: Rng) -> Case:
    x1, x2 = rng.normal(size=60), rng.normal(size=60) * 0.2
    y = 1 + x1 + 2.5 * x2 + rng.normal(size=60)
    with pm.Model() as model:
        alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10, shape=2)
        mu = alpha + beta[0] * x1 + beta[1] * x2
        pm.Normal("Y_obs", mu, pm.HalfNormal("sigma", 1), observed=y)
    return Case(model, {"x1": [-1, 0, 1]}, {"x1": x1, "x2": x2})


@published
def robust(rng: Rng) -> Case:
    x = np.linspace(0, 1, 50)
    y = 1 + 2 * x + 0.5 * rng.standard_t(2, 50)
    with pm.Model() as model:
        mu = pm.Normal("intercept", 0, 1) + pm.Normal("slope", 0, 1) * x
        nu = pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu=nu, mu=mu, sigma=pm.HalfCauchy("sigma", 10), observed=y)
    return Case(model, {"x": [0, 0.5, 1]}, {"x": x})


@published
def bioassay(rng: Rng) -> Case:
    dose, n = np.linspace(-0.9, 0.7, 5), np.array([5, 6, 5, 7, 5])
    deaths = rng.binomial(n, expit(0.8 + 4 * dose))
    with pm.Model() as model:
        logit = pm.Normal("alpha", 0, 10) + pm.Normal("beta", 0, 10) * dose
        theta = pm.Deterministic("theta", pm.math.invlogit(logit))
        pm.Binomial("deaths", n=n, p=theta, observed=deaths)
    return Case(model, {"dose": dose}, {"dose": dose, "n": n}, "theta")


@published
def poisson_with_interaction(rng: Rng) -> Case:
    data = pd.DataFrame(rng.random((80, 2)) < 0.5, columns=["alcohol", "nomeds"])
    data["nsneeze"] = rng.poisson(np.exp(1.1 * data.alcohol + 1.8 * data.nomeds))
    with pm.Model() as model:
        b0, b1, b2, b3 = (pm.Normal(f"beta{i}", 0, 10) for i in range(4))
        alcohol, nomeds = data.alcohol.to_numpy(), data.nomeds.to_numpy()
        theta = b0 + b1 * alcohol + b2 * nomeds + b3 * alcohol * nomeds
        pm.Poisson("y", pm.math.exp(theta), observed=data.nsneeze)
    return Case(model, {"nomeds": [False, True]}, {"alcohol": alcohol, "nomeds": nomeds})


@published
def roaches(rng: Rng) -> Case:
    treated, before, exposure = (
        rng.integers(2, size=70),
        rng.gamma(2, size=70),
        rng.gamma(9, 0.1, 70),
    )
    y = rng.negative_binomial(2, 2 / (2 + exposure * np.exp(1 + 0.5 * before - treated)))
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2.5, shape=3)
        rate = pm.Deterministic("rate", pt.exp(b[0] + b[1] * before + b[2] * treated))
        pm.NegativeBinomial("y", mu=rate * exposure, alpha=pm.Exponential("phi", 1), observed=y)
    inputs = {"treated": treated, "before": before, "exposure": exposure}
    return Case(model, {"treated": [0, 1]}, inputs, "rate")


@published
def ordinal(rng: Rng) -> Case:
    salary, remote = rng.normal(size=90), rng.integers(2, size=90)
    rating = np.digitize(salary + 0.7 * remote + rng.logistic(size=90), [-1, 0.3, 1.5])
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=ordered, initval=np.array([-1.0, 0, 1]))
        beta = pm.Normal("beta", 0, 1, size=2)
        pm.OrderedLogistic("y", beta[0] * salary + beta[1] * remote, cuts, observed=rating)
    return Case(model, {"remote": [0, 1]}, {"salary": salary, "remote": remote})


@published
def cherry_blossom_spline(rng: Rng) -> Case:
    year, knots = np.linspace(0, 1, 80), np.r_[0, 0, 0, np.linspace(0, 1, 7), 1, 1, 1]
    basis = BSpline.design_matrix(year, knots, 3).toarray()
    day = 104 + 4 * np.sin(7 * year) + rng.normal(0, 5, 80)
    with pm.Model(coords={"splines": range(9), "obs": range(80)}) as model:
        w = pm.Normal("w", 0, 3, dims="splines")
        mu = pm.Deterministic("mu", pm.Normal("a", 100, 5) + pm.math.dot(basis, w.T))
        pm.Normal("D", mu, pm.Exponential("sigma", 1), observed=day, dims="obs")
    return Case(model, {"basis": basis[::10]}, {"basis": basis})


@published
def horseshoe(rng: Rng) -> Case:
    x = rng.normal(size=(60, 6))
    y = 3 + x @ [2, 0, 0, -1, 0, 0] + rng.normal(size=60)
    with pm.Model(coords={"predictors": list("abcdef")}) as model:
        sigma = pm.HalfNormal("sigma", 5)
        tau = pm.HalfStudentT("tau", 2, 0.5 * sigma / np.sqrt(60))
        lam = pm.HalfStudentT("lam", 5, dims="predictors")
        c2 = pm.InverseGamma("c2", 2, 4)
        z = pm.Normal("z", dims="predictors")
        beta = pm.Deterministic("beta", z * tau * lam * pt.sqrt(c2 / (c2 + tau**2 * lam**2)))
        pm.Normal("scores", pm.Normal("beta0", 0, 10) + pt.dot(x, beta), sigma, observed=y)
    return Case(model, {"x": x[:5]}, {"x": x})


@published
def quantile(rng: Rng) -> Case:
    age = rng.uniform(2, 20, 60)
    bmi = 14 + 0.4 * age + rng.gamma(2, 1, 60)
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("a", 15, 5) + pm.Normal("b", 0, 1) * age)
        pm.AsymmetricLaplace("bmi", mu=mu, b=pm.HalfNormal("rate", 5), q=0.9, observed=bmi)
    return Case(model, {"age": [5, 10, 15]}, {"age": age}, "mu")


@published
def zero_inflated_fish(rng: Rng) -> Case:
    child, camper = rng.poisson(0.8, 90), rng.integers(2, size=90)
    fish = (rng.random(90) < 0.7) * rng.poisson(np.exp(1.2 - 0.6 * child + 0.7 * camper))
    with pm.Model() as model:
        b = pm.Normal("b", 0, 10, shape=2)
        theta = pm.math.exp(pm.Normal("a", 0, 10) + b[0] * child + b[1] * camper)
        pm.ZeroInflatedPoisson("fish", psi=pm.Beta("psi", 1, 1), mu=theta, observed=fish)
    return Case(model, {"camper": [0, 1]}, {"child": child, "camper": camper})


@published
def discrete_choice(rng: Rng) -> Case:
    cost = rng.gamma(4, 0.5, (80, 3))
    chosen = rng.multinomial(1, softmax([0.5, 0, 0] - cost, axis=1)).argmax(1)
    with pm.Model() as model:
        alpha = pt.concatenate([pm.Normal("alpha", 0, 1, shape=2), [0]])
        p = pm.Deterministic("p", pm.math.softmax(alpha + pm.Normal("beta") * cost, axis=1))
        pm.Categorical("choice", p, observed=chosen)
    return Case(model, {"cost": cost[:4]}, {"cost": cost}, lambda v: v["cost"][:, 0] * v["p"][:, 0])


@published
def mediation(rng: Rng) -> Case:
    x = rng.normal(size=60)
    m = 2 + 0.5 * x + rng.normal(0, 0.5, 60)
    y = 0.3 * x + 0.6 * m + rng.normal(0, 0.5, 60)
    with pm.Model() as model:
        x_data = pm.Data("x", x, dims="obs_id")
        im, iy, a, b, direct = (pm.Normal(n, 0, 10) for n in ("im", "iy", "a", "b", "cprime"))
        seen = pm.Normal("m", im + a * x_data, pm.HalfCauchy("sm", 1), observed=m, dims="obs_id")
        mu = iy + b * seen + direct * x_data
        pm.Normal("y", mu, pm.HalfCauchy("sy", 1), observed=y, dims="obs_id")
    return Case(model, {"x": [-1, 1]}, None, lambda v: (v["a"] * v["b"] + v["cprime"]) * v["x"])


@published
def conversion_and_value(rng: Rng) -> Case:
    variant = np.tile([0, 1], 60)
    bought = rng.random(120) < np.array([0.3, 0.4])[variant]
    buyer = variant[bought]
    spent = rng.exponential(np.array([10, 12])[buyer])
    with pm.Model() as model:
        theta, lam = pm.Beta("theta", 2, 5, shape=2), pm.Gamma("lam", 2, 20, shape=2)
        pm.Bernoulli("bought", theta[variant], observed=bought)
        pm.Exponential("spent", lam[buyer], observed=spent)
    arms, inputs = {"variant": [0, 1], "buyer": [0, 1]}, {"variant": variant, "buyer": buyer}
    return Case(model, arms, inputs, lambda v: (v["theta"] / v["lam"])[v["variant"]])


@published
def price_elasticity(rng: Rng) -> Case:
    price = rng.uniform(3, 9, 50).round(2)
    units = rng.poisson(np.exp(6 - 1.6 * np.log(price)))
    with pm.Model() as model:
        log_mu = pm.Normal("level", 5, 2) + pm.Normal("elasticity", -1, 1) * pm.math.log(price)
        pm.Poisson("units", pm.math.exp(log_mu), observed=units)
    return Case(
        model, {"price": [4, 6, 8]}, {"price": price}, lambda v: (v["price"] - 2) * v["units"]
    )


@published
def survey_weights(rng: Rng) -> Case:
    contact, weight = rng.uniform(0, 3, 80), rng.gamma(4, 0.25, 80)
    voted = rng.binomial(1, expit(contact - 1))
    with pm.Model() as model:
        logit = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * contact
        p = pm.Deterministic("p", pm.math.sigmoid(logit))
        pm.Potential("weighted", weight * pm.logp(pm.Bernoulli.dist(p), voted))
    inputs = {"contact": contact, "weight": weight, "voted": voted}
    return Case(model, {"contact": [0, 1, 3]}, inputs, "p")


@published
def hogg_outliers(rng: Rng) -> Case:
    from pymc_extras import marginalize

    x, error = rng.normal(size=30), rng.uniform(0.2, 0.4, 30)
    y = np.where(rng.random(30) < 0.15, rng.normal(0, 4, 30), 1 + 2 * x + rng.normal(0, error))
    with pm.Model() as model:
        line = pm.Normal("b0", 0, 5) + pm.Normal("b1", 0, 5) * x
        wild = pm.Bernoulli("is_outlier", pm.Uniform("share", 0, 0.5), shape=30)
        mu = pm.math.switch(wild, pm.Normal("centre", 0, 3), line)
        pm.Normal("y", mu, error + wild * pm.HalfNormal("spread", 5), observed=y)
    with pm.Model() as summed:
        inlier = pm.Normal.dist(pm.Normal("b0", 0, 5) + pm.Normal("b1", 0, 5) * x, error)
        outlier = pm.Normal.dist(pm.Normal("centre", 0, 3), error + pm.HalfNormal("spread", 5))
        share = pm.Uniform("share", 0, 0.5)
        pm.Mixture("y", [1 - share, share], [inlier, outlier], observed=y)
    model = marginalize(model, ["is_outlier"])
    return Case(model, {"x": [-1, 1]}, {"x": x, "error": error}, for_nuts=summed)
