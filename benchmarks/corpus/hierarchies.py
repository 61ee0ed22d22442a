"""Multilevel models, after the BUGS examples, Gelman and Hill, and PyMC's gallery."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
from scipy.special import expit

from benchmarks.corpus.case import Case, Rng, published

PER_ROW = "latent variable with one value for each row"


@published
def rats(rng: Rng) -> Case:
    rat, day = np.repeat(np.arange(10), 5), np.tile([-14.0, -7, 0, 7, 14], 10)
    weight = rng.normal(242, 14, 10)[rat] + rng.normal(6.2, 0.6, 10)[rat] * day
    with pm.Model() as model:
        tau_c, tau_a, tau_b = (pm.Gamma(f"tau_{part}", 1e-3, 1e-3) for part in "cab")
        alpha = pm.Normal("alpha", pm.Normal("alpha_c", 0, tau=1e-6), tau=tau_a, shape=10)
        beta = pm.Normal("beta", pm.Normal("beta_c", 0, tau=1e-6), tau=tau_b, shape=10)
        pm.Normal("Y", alpha[rat] + beta[rat] * day, tau=tau_c, observed=rng.normal(weight, 6))
    return Case(model, {"rat": range(10)}, {"rat": rat, "day": day})


def _seeds(rng: Rng, indexed: bool) -> Case:
    plate, n = np.arange(20), rng.integers(20, 80, 20)
    seed, root = plate // 10, plate // 5 % 2
    r = rng.binomial(n, expit(-0.5 + 1.3 * root - 0.8 * seed * root + rng.normal(0, 0.6, 20)))
    with pm.Model() as model:
        a0, a1, a2, a12 = (pm.Normal(f"alpha{i}", 0, tau=1e-6) for i in (0, 1, 2, 12))
        b = pm.Normal("b", 0, tau=pm.Gamma("tau", 1e-3, 1e-3), shape=20)
        logit = a0 + a1 * seed + a2 * root + a12 * seed * root + (b[plate] if indexed else b)
        pm.Binomial("r", n, pm.Deterministic("p", pm.math.invlogit(logit)), observed=r)
    inputs = {"seed": seed, "root": root, "n": n} | ({"plate": plate} if indexed else {})
    return Case(model, {"root": [0, 1]}, inputs, "p", None if indexed else PER_ROW)


@published
def seeds(rng: Rng) -> Case:
    return _seeds(rng, indexed=False)


@published
def seeds_as_advised(rng: Rng) -> Case:
    return _seeds(rng, indexed=True)


def _pumps(rng: Rng, indexed: bool) -> Case:
    pump, hours = np.arange(10), rng.lognormal(3, 1.2, 10).round(1)
    failures = rng.poisson(rng.gamma(0.8, 0.8, 10) * hours)
    with pm.Model() as model:
        theta = pm.Gamma("theta", pm.Exponential("alpha", 1), pm.Gamma("beta", 0.1, 1), shape=10)
        pm.Poisson("x", (theta[pump] if indexed else theta) * hours, observed=failures)
    if indexed:
        return Case(model, {"pump": pump}, {"pump": pump, "hours": hours})
    return Case(model, {"hours": [1, 10]}, {"hours": hours}, refusal=PER_ROW)


@published
def pumps(rng: Rng) -> Case:
    return _pumps(rng, indexed=False)


@published
def pumps_as_advised(rng: Rng) -> Case:
    return _pumps(rng, indexed=True)


def _schools(rng: Rng, indexed: bool) -> Case:
    school, error = np.arange(8), rng.uniform(9, 18, 8).round()
    with pm.Model() as model:
        eta = pm.Normal("eta", shape=8)
        theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * eta
        pm.Normal("y", theta[school] if indexed else theta, error, observed=rng.normal(8, error))
    if indexed:
        return Case(model, {"school": school}, {"school": school, "error": error})
    return Case(model, {"error": [9, 18]}, {"error": error}, refusal=PER_ROW)


@published
def eight_schools(rng: Rng) -> Case:
    return _schools(rng, indexed=False)


@published
def eight_schools_as_advised(rng: Rng) -> Case:
    return _schools(rng, indexed=True)


@published
def dyes(rng: Rng) -> Case:
    batch = np.repeat(np.arange(6), 5)
    grams = rng.normal(rng.normal(1525, 90, 6)[batch], 50)
    with pm.Model() as model:
        between, within = pm.Gamma("between", 1e-3, 1e-3), pm.Gamma("within", 1e-3, 1e-3)
        mu = pm.Normal("mu", pm.Normal("theta", 0, tau=1e-10), tau=between, shape=6)
        pm.Normal("y", mu[batch], tau=within, observed=grams)
    return Case(model, {"batch": range(6)}, {"batch": batch})


def _homes(rng: Rng) -> tuple[np.ndarray, ...]:
    county, floor, uranium = (
        rng.integers(10, size=90),
        rng.integers(2, size=90),
        rng.normal(size=10),
    )
    level = 1.5 + 0.4 * uranium + rng.normal(0, 0.3, 10)
    return county, floor, uranium, rng.normal(level[county] - 0.6 * floor, 0.7)


@published
def radon_with_uranium(rng: Rng) -> Case:
    county, floor, uranium, log_radon = _homes(rng)
    with pm.Model(coords={"county": [f"county {i}" for i in range(10)]}) as model:
        mu_a = pm.Normal("gamma_0", 0, 10) + pm.Normal("gamma_1", 0, 10) * uranium
        z = pm.Normal("z", dims="county")
        alpha = pm.Deterministic("alpha", mu_a + pm.HalfCauchy("sigma_a", 5) * z, dims="county")
        y_hat = alpha[county] + pm.Normal("beta", 0, 10) * floor
        pm.Normal("y", y_hat, pm.Uniform("sigma_y", 0, 100), observed=log_radon)
    return Case(model, {"floor": [0, 1]}, {"county_idx": county, "floor": floor})


@published
def radon_with_correlated_slopes(rng: Rng) -> Case:
    county, floor, _, log_radon = _homes(rng)
    with pm.Model() as model:
        spreads = pm.Exponential.dist(0.5, shape=2)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2.0, sd_dist=spreads)
        ab = pm.Normal("centre", 0, 5, shape=2) + pt.dot(chol, pm.Normal("z", shape=(2, 10))).T
        theta = ab[county, 0] + ab[county, 1] * floor
        pm.Normal("y", theta, pm.Exponential("sigma", 1), observed=log_radon)
    return Case(model, {"floor": [0, 1]}, {"county": county, "floor": floor})


@published
def radon_with_dims(rng: Rng) -> Case:
    county, floor, _, log_radon = _homes(rng)
    with pm.Model(coords={"county": range(10), "home": range(90)}) as model:
        where, low = pmd.as_xtensor(county, dims="home"), pmd.as_xtensor(floor, dims="home")
        offset = pmd.ZeroSumNormal("offset", core_dims="county") * pmd.HalfNormal("spread")
        mu = pmd.Normal("level", 0, 5) + offset.isel(county=where) + pmd.Normal("beta") * low
        pmd.Normal(
            "y", mu, pmd.HalfNormal("sigma"), observed=pmd.as_xtensor(log_radon, dims="home")
        )
    return Case(model, {"floor": [0, 1]}, {"county_idx": county, "floor": floor})


@published
def sleep_study(rng: Rng) -> Case:
    subject, days = np.repeat(np.arange(9), 8), np.tile(np.arange(8.0), 9)
    reaction = rng.normal(
        rng.normal(250, 25, 9)[subject] + rng.normal(10, 6, 9)[subject] * days, 25
    )
    with pm.Model(coords={"Subject": range(9)}) as model:
        mu = pm.Normal("Intercept", 300, 260) + pm.Normal("Days", 0, 50) * days
        for name, scale, term in [("1|Subject", 260, 1), ("Days|Subject", 50, days)]:
            offset = pm.Normal(f"{name}_offset", dims="Subject")
            effect = pm.Deterministic(name, offset * pm.HalfNormal(f"{name}_sigma", scale))
            mu += effect[subject] * term
        pm.Normal("Reaction", mu, pm.HalfStudentT("sigma", 4, 56), observed=reaction)
    return Case(model, {"days": [0, 4, 7]}, {"subject": subject, "days": days})


@published
def rugby(rng: Rng) -> Case:
    home, away = np.tile(np.nonzero(1 - np.eye(6)), 2)
    skill = rng.normal(0, 0.25, (2, 6))
    with pm.Model(coords={"team": list("ABCDEF")}) as model:
        edge, base = pm.Normal("edge", 0, 1), pm.Normal("intercept", 3, 1)
        attack = pm.Normal("atts_star", 0, pm.HalfNormal("sd_att", 2), dims="team")
        defence = pm.Normal("defs_star", 0, pm.HalfNormal("sd_def", 2), dims="team")
        attack, defence = attack - pt.mean(attack), defence - pt.mean(defence)
        for name, us, them, bonus in [("home", home, away, edge), ("away", away, home, 0)]:
            points = rng.poisson(np.exp(3 + skill[0, us] + skill[1, them]))
            theta = pt.exp(base + bonus + attack[us] + defence[them])
            pm.Poisson(f"{name}_points", theta, observed=points)
    inputs = {"home": home, "away": away}
    return Case(model, {"away": range(6)}, inputs, lambda v: v["home_points"] - v["away_points"])


@published
def rasch(rng: Rng) -> Case:
    student, item = np.repeat(np.arange(20), 6), np.tile(np.arange(6), 20)
    right = rng.binomial(1, expit(rng.normal(0, 1.3, 20)[student] - np.linspace(-1, 1, 6)[item]))
    with pm.Model() as model:
        ability = pm.Normal("ability", shape=20) * pm.HalfNormal("spread", 2)
        logit = ability[student] - pm.Normal("difficulty", 0, 3, shape=6)[item]
        pm.Bernoulli("right", logit_p=logit, observed=right)
    return Case(model, {"item": range(6)}, {"student": student, "item": item})


@published
def rat_tumours(rng: Rng) -> Case:
    strain, n = np.repeat([0, 1, 2], 12), rng.integers(15, 50, 36)
    tumours = rng.binomial(n, rng.beta(2 + strain, 12))
    with pm.Model() as model:
        phi = pm.Uniform("phi", 0, 1, shape=3)
        kappa = pm.Deterministic("kappa", pt.exp(pm.Exponential("kappa_log", 0.5)))
        alpha, beta = phi[strain] * kappa, (1 - phi[strain]) * kappa
        pm.BetaBinomial("y", n=n, alpha=alpha, beta=beta, observed=tumours)
    return Case(model, {"strain": range(3)}, {"strain": strain, "n": n})


@published
def lip_cancer_car(rng: Rng) -> Case:
    area, expected = np.tile(np.arange(8), 4), rng.gamma(5, 2, 32)
    links = np.eye(8, k=1) + np.eye(8, k=-1)
    cases = rng.poisson(expected * np.exp(0.5 * np.sin(area)))
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 1)
        phi = pm.CAR("phi", np.zeros(8), links, alpha=0.8, tau=tau)
        pm.Poisson("y", expected * pt.exp(pm.Normal("b0") + phi[area]), observed=cases)
    return Case(model, {"area": range(8)}, {"area": area, "expected": expected})
