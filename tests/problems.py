"""Models with data and exact posteriors, worked out without the library."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import bayesbandits as bb
from tests.support import index


@dataclass
class Problem:
    model: bb.RewardModel
    table: dict
    truth: dict  # a variable's name, to its posterior mean and sd


def moments(distribution):
    return distribution.mean(), distribution.std()


def rows(n=45, arms=3):
    rng = np.random.default_rng(11)
    return rng, rng.integers(arms, size=n)


THREE = {"arm": [0, 1, 2]}


def beta_bernoulli():
    rng, arm = rows()
    y = rng.random(45) < np.array([0.2, 0.5, 0.9])[arm]
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, [1, 2, 3])[index()], observed=[0])
    posterior = stats.beta(2 + np.bincount(arm, y), np.bincount(arm, ~y) + np.array([1, 2, 3]))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, {"p": moments(posterior)})


def beta_binomial():
    rng, arm = rows()
    n = rng.integers(0, 30, 45)
    y = rng.binomial(n, np.array([0.05, 0.1, 0.3])[arm])
    with pm.Model() as model:
        chance = pm.Deterministic("chance", pm.Uniform("p", shape=3)[index()])
        pm.Binomial("y", pm.Data("n", np.array([1])), chance, observed=[0])
    posterior = stats.beta(1 + np.bincount(arm, y), 1 + np.bincount(arm, n - y))
    table = {"arm": arm, "n": n, "y": y}
    return Problem(bb.RewardModel(model, THREE, "chance"), table, {"p": moments(posterior)})


def gamma_poisson():
    rng, arm = rows()
    hours = rng.uniform(0.5, 3, 45)
    y = rng.poisson(hours * np.array([0.5, 2, 6])[arm])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 0.5, shape=3)
        pm.Poisson("y", rate[index()] * pm.Data("hours", [1.0]), observed=[0])
    posterior = stats.gamma(2 + np.bincount(arm, y), scale=1 / (0.5 + np.bincount(arm, hours)))
    table = {"arm": arm, "hours": hours, "y": y}
    return Problem(bb.RewardModel(model, THREE), table, {"rate": moments(posterior)})


def gamma_exponential():
    rng, arm = rows()
    y = rng.exponential(np.array([0.5, 2, 6])[arm])
    with pm.Model() as model:
        pm.Exponential("y", pm.Exponential("rate", 2, shape=3)[index()], observed=[1.0])
    posterior = stats.gamma(1 + np.bincount(arm), scale=1 / (2 + np.bincount(arm, y)))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, {"rate": moments(posterior)})


def normal_normal(n=45, typical=False):
    """If `typical`, each arm's outcomes have exactly the spread that the model says."""
    rng, arm = rows(n)
    sd, noise = np.array([0.5, 1, 3]), rng.standard_normal(n)
    if typical:
        noise /= np.array([noise[arm == k].std() for k in range(3)])[arm]
    y = np.array([-2, 0, 4])[arm] + sd[arm] * noise
    with pm.Model() as model:
        i = index()
        pm.Normal("y", pm.Normal("mu", 1, 2, shape=3)[i], pt.constant(sd)[i], observed=[0.0])
    precision = 1 / 4 + np.bincount(arm) / sd**2
    truth = ((1 / 4 + np.bincount(arm, y) / sd**2) / precision, precision**-0.5)
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, {"mu": truth})


def dirichlet_categorical():
    rng, arm = rows(arms=2)
    y = rng.choice(3, 45, p=[0.6, 0.3, 0.1])
    with pm.Model() as model:
        chances = pm.Dirichlet("p", np.ones((2, 3)) * [1, 2, 3])[index()]
        pm.Categorical("y", chances, observed=[0])
        pm.Deterministic("stars", chances @ np.array([1.0, 2, 3]))
    counts = np.bincount(3 * arm + y).reshape(2, 3) + np.array([1, 2, 3])
    truth = moments(stats.beta(counts, counts.sum(1, keepdims=True) - counts))
    return Problem(
        bb.RewardModel(model, {"arm": [0, 1]}, "stars"), {"arm": arm, "y": y}, {"p": truth}
    )


def dirichlet_multinomial():
    rng, arm = rows(20, arms=2)
    y = rng.multinomial(5, [0.6, 0.3, 0.1], 20)
    with pm.Model() as model:
        chances = pm.Dirichlet("p", np.ones((2, 3)))[index()]
        pm.Multinomial("y", 5, chances, observed=[[5, 0, 0]])
        pm.Deterministic("first", chances[:, 0])
    counts = 1 + np.array([y[arm == k].sum(0) for k in range(2)])
    truth = moments(stats.beta(counts, counts.sum(1, keepdims=True) - counts))
    table = {"arm": arm, "y": y.tolist()}
    return Problem(bb.RewardModel(model, {"arm": [0, 1]}, "first"), table, {"p": truth})


def regression(design, y, mean, covariance, noise):
    precision = np.linalg.inv(covariance) + design.T @ design / noise**2
    posterior = np.linalg.inv(precision)
    return posterior @ (np.linalg.solve(covariance, mean) + design.T @ y / noise**2), posterior


def linear_per_arm():
    rng, arm = rows()
    x = rng.normal(size=(45, 2)) * (rng.random((45, 2)) < 0.7)
    y = (x * rng.normal(size=(3, 2))[arm]).sum(1) + 3 + 0.5 * rng.normal(size=45)
    with pm.Model() as model:
        w = pm.Normal("w", 0.5, 2, shape=(3, 2))
        pm.Normal("y", (w[index()] * pm.Data("x", np.zeros((1, 2)))).sum(1) + 3, 0.5, observed=[0])
    design = (np.eye(3)[arm][:, :, None] * x[:, None]).reshape(45, 6)
    mean, covariance = regression(design, y - 3, np.full(6, 0.5), 4 * np.eye(6), 0.5)
    truth = (mean.reshape(3, 2), np.sqrt(np.diag(covariance)).reshape(3, 2))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "x": x, "y": y}, {"w": truth})


def fixed_scale_pooling():
    rng, arm = rows(12)
    y = rng.normal(2 + 0.3 * arm)
    with pm.Model() as model:
        effect = pm.Normal("effect", 2 * pm.Normal("shared", 0.5, 1), 0.5, shape=3)
        pm.Normal("y", effect[index()], 1, observed=[0.0])
    prior = np.outer([1, 2, 2, 2], [1, 2, 2, 2]) + np.diag([0, 0.25, 0.25, 0.25])
    mean, covariance = regression(np.eye(4)[arm + 1], y, np.array([0.5, 1, 1, 1]), prior, 1)
    sd = np.sqrt(np.diag(covariance))
    truth = {"shared": (mean[0], sd[0]), "effect": (mean[1:], sd[1:])}
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, truth)


def gaussian_process():
    rng, arm = rows(25, arms=4)
    settings = np.linspace(0, 2, 5)
    kernel = np.exp(-((settings[:, None] - settings) ** 2)) + 1e-3 * np.eye(5)
    y = rng.normal(np.sin(2 * settings)[arm], 0.4)
    with pm.Model() as model:
        pm.Normal("y", pm.MvNormal("f", np.ones(5), kernel)[index()], 0.4, observed=[0.0])
    mean, covariance = regression(np.eye(5)[arm], y, np.ones(5), kernel, 0.4)
    truth = {"f": (mean, np.sqrt(np.diag(covariance)))}
    return Problem(bb.RewardModel(model, {"arm": range(5)}), {"arm": arm, "y": y}, truth)


def zero_sum_effects():
    rng, arm = rows(15)
    y = rng.normal(arm)
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("effect", 2, shape=3)[index()], 1, observed=[0.0])
    prior, design = 4 * (np.eye(3) - 1 / 3), np.eye(3)[arm]
    gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + np.eye(15))
    truth = (gain @ y, np.sqrt(np.diag(prior - gain @ design @ prior)))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, {"effect": truth})


def _unknown_noise(as_precision):
    rng, arm = rows()
    y = rng.normal(1 + 2 * arm, 1.5)
    with pm.Model() as model:
        dose = pm.Data("dose", [0.0])
        if as_precision:
            tau = pm.Gamma("tau", 3, 2)
            w = pm.MvNormal("w", np.array([0.0, 1.0]), tau=tau * np.eye(2) / 4)
            pm.Normal("y", w[0] + w[1] * dose, tau=tau, observed=[0.0])
        else:
            sd = pm.math.sqrt(pm.InverseGamma("variance", 3, 2))
            w = pm.Normal("w", [0, 1], 2 * sd)
            pm.Normal("y", w[0] + w[1] * dose, sd, observed=[0.0])
    design, start = np.column_stack([np.ones(45), arm]), np.array([0.0, 1.0])
    mean, covariance = regression(design, y, start, 4 * np.eye(2), 1)
    shape = 3 + 45 / 2
    scale = 2 + (y @ y + start @ start / 4 - mean @ np.linalg.solve(covariance, mean)) / 2
    truth = {"w": (mean, np.sqrt(np.diag(covariance) * scale / (shape - 1)))}
    if as_precision:
        truth["tau"] = moments(stats.gamma(shape, scale=1 / scale))
    else:
        truth["variance"] = moments(stats.invgamma(shape, scale=scale))
    return Problem(bb.RewardModel(model, {"dose": [0, 1, 2]}), {"dose": arm, "y": y}, truth)


def normal_inverse_gamma():
    return _unknown_noise(as_precision=False)


def normal_gamma():
    return _unknown_noise(as_precision=True)


def hidden_type():
    rng, arm = rows(14)
    means = np.array([[1.0, 0, 0], [0.6, 0.5, 0], [0, 0.4, 0.7], [0.5, 0.5, 0.5]])
    prior, y = np.array([0.1, 0.2, 0.3, 0.4]), rng.normal(means[1][arm] + 0.5)
    with pm.Model() as model:
        kind, lift = pm.Categorical("kind", prior), pm.DiscreteUniform("lift", -1, 1)
        pm.Normal("y", pm.Data("means", means)[kind, index()] + lift / 2, 1, observed=[0.0])
    kinds, lifts = np.meshgrid(range(4), [-1, 0, 1], indexing="ij")
    fitted = means[kinds][..., arm] + lifts[..., None] / 2
    weights = prior[kinds] * stats.norm.pdf(y, fitted).prod(-1)
    truth = {}
    for name, values in {"kind": kinds, "lift": lifts}.items():
        mean = np.average(values, weights=weights)
        truth[name] = (mean, np.sqrt(np.average((values - mean) ** 2, weights=weights)))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, truth)


def _mixed(log_evidence, prior, means, variances):
    """Combine each hidden type's evidence, posterior means and variances."""
    weights = prior * np.exp(log_evidence - np.max(log_evidence))
    truth = []
    for centres, spreads in [(np.arange(len(prior)), 0), (np.array(means), np.array(variances))]:
        mean = np.average(centres, 0, weights)
        truth.append((mean, np.sqrt(np.average(spreads + (centres - mean) ** 2, 0, weights))))
    return truth


TYPE_MEANS, TYPE_PRIOR = (
    np.array([[1.0, 0, 0], [0.5, 0.6, 0], [0, 0.2, 0.9]]),
    np.array([0.5, 0.3, 0.2]),
)


def _type_and_deviations(spreads, noises):
    rng, arm = rows(14)
    y, design = rng.normal(np.array([0.7, 0.4, 0.3])[arm], 0.8), np.eye(3)[arm]
    with pm.Model() as model:
        kind = pm.Categorical("kind", TYPE_PRIOR)
        spread, noise = (pt.constant(v)[kind] if np.ndim(v) else v for v in (spreads, noises))
        means = pm.Normal("mu", pm.Data("table", TYPE_MEANS)[kind], spread)
        pm.Normal("y", means[index()], noise, observed=[0.0])
    evidence, means, variances = [], [], []
    for centre, spread, noise in zip(
        TYPE_MEANS, *np.broadcast_arrays(spreads, noises, TYPE_PRIOR)[:2], strict=True
    ):
        marginal = spread**2 * design @ design.T + noise**2 * np.eye(14)
        evidence.append(stats.multivariate_normal.logpdf(y, centre[arm], marginal))
        mean, covariance = regression(design, y, centre, spread**2 * np.eye(3), noise)
        means.append(mean), variances.append(np.diag(covariance))
    truth = dict(zip(["kind", "mu"], _mixed(evidence, TYPE_PRIOR, means, variances), strict=True))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, truth)


def type_with_normal_deviations():
    return _type_and_deviations(0.4, 0.8)


def type_with_its_own_scales():
    return _type_and_deviations(np.array([0.3, 0.5, 0.8]), np.array([0.7, 0.8, 1.1]))


def type_with_unknown_noise():
    rng, arm = rows(14)
    y, design = rng.normal(np.array([0.7, 0.4, 0.3])[arm], 0.8), np.eye(3)[arm]
    with pm.Model() as model:
        kind, sd = (
            pm.Categorical("kind", TYPE_PRIOR),
            pm.math.sqrt(pm.InverseGamma("variance", 4, 3)),
        )
        means = pm.Data("table", TYPE_MEANS)[kind] + pm.Normal("deviation", 0, sd / 2, shape=3)
        pm.Normal("y", means[index()], sd, observed=[0.0])
    shape, evidence, means, variances = design @ design.T / 4 + np.eye(14), [], [], []
    for residual in y - TYPE_MEANS[:, arm]:
        evidence.append(stats.multivariate_t.logpdf(residual, shape=shape * 3 / 4, df=8))
        posterior = stats.invgamma(11, scale=3 + residual @ np.linalg.solve(shape, residual) / 2)
        means.append(posterior.mean()), variances.append(posterior.var())
    truth = dict(
        zip(["kind", "variance"], _mixed(evidence, TYPE_PRIOR, means, variances), strict=True)
    )
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, truth)


def type_with_beta_deviations():
    rng, arm = rows(24)
    y, a = rng.random(24) < np.array([0.6, 0.4, 0.3])[arm], 1 + 5 * TYPE_MEANS
    with pm.Model() as model:
        alpha = pt.constant(a)[pm.Categorical("kind", TYPE_PRIOR)]
        pm.Bernoulli("y", pm.Beta("p", alpha, 8 - alpha)[index()], observed=[0])
    wins, n = np.bincount(arm, y), np.bincount(arm)
    evidence = stats.betabinom.logpmf(wins, n, a, 8 - a).sum(1)
    posterior = stats.beta(a + wins, 8 - a + n - wins)
    truth = dict(zip(["kind", "p"], _mixed(evidence, TYPE_PRIOR, *posterior.stats()), strict=True))
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, truth)


def type_with_gamma_deviations():
    rng, arm = rows(9)
    y, rate = rng.poisson(2, 9), 2 / (1 + TYPE_MEANS)
    with pm.Model() as model:
        rates = pm.Gamma("rate", 4, pt.constant(rate)[pm.Categorical("kind", TYPE_PRIOR)])
        pm.Poisson("y", rates[index()], observed=[0])
    events, n = np.bincount(arm, y), np.bincount(arm)
    evidence = stats.nbinom.logpmf(events, 4, rate / (rate + n)).sum(1)
    posterior = stats.gamma(4 + events, scale=1 / (rate + n))
    truth = dict(
        zip(["kind", "rate"], _mixed(evidence, TYPE_PRIOR, *posterior.stats()), strict=True)
    )
    return Problem(bb.RewardModel(model, THREE), {"arm": arm, "y": y}, truth)


def two_outcomes():
    rng, arm = rows(30)
    bought, basket = rng.random(30) < 0.3, rng.normal(arm)
    with pm.Model() as model:
        i = index()
        p, mu = pm.Beta("p", 1, 1, shape=3)[i], pm.Normal("mu", 0, 1, shape=3)[i]
        pm.Bernoulli("bought", p, observed=[0])
        pm.Normal("basket", mu, 1, observed=[0.0])
        pm.Deterministic("revenue", p * mu)
    n = np.bincount(arm)
    truth = {
        "p": moments(stats.beta(1 + np.bincount(arm, bought), 1 + np.bincount(arm, ~bought))),
        "mu": (np.bincount(arm, basket) / (n + 1), (n + 1) ** -0.5),
    }
    table = {"arm": arm, "bought": bought, "basket": basket}
    return Problem(bb.RewardModel(model, THREE, "revenue"), table, truth)


# Each problem, and the engines that can serve it besides smc. "auto" must take the first.
PROBLEMS = {
    beta_bernoulli: ["conjugate"],
    beta_binomial: ["conjugate"],
    gamma_poisson: ["conjugate", "importance"],
    gamma_exponential: ["conjugate"],
    normal_normal: ["conjugate", "gaussian", "kalman"],
    dirichlet_categorical: ["conjugate"],
    dirichlet_multinomial: ["conjugate"],
    two_outcomes: ["conjugate", "importance"],
    linear_per_arm: ["gaussian", "kalman"],
    fixed_scale_pooling: ["gaussian", "kalman"],
    gaussian_process: ["gaussian", "kalman"],
    zero_sum_effects: ["gaussian", "kalman"],
    normal_inverse_gamma: ["gaussian", "collapsed", "importance"],
    normal_gamma: ["gaussian", "collapsed"],
    hidden_type: ["enumeration"],
    type_with_normal_deviations: ["enumeration"],
    type_with_its_own_scales: ["enumeration"],
    type_with_unknown_noise: ["enumeration"],
    type_with_beta_deviations: ["enumeration"],
    type_with_gamma_deviations: ["enumeration"],
}
