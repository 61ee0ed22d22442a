"""Composes PyMC models at random, from parts that have each misled a reader of graphs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ordered
from pytensor.conditional.op import ifelse

NAMES = ["half", "single", "1|g", "f", "i8", "a b", "θ", "n", "theta", "np", "v0", "it's", "lambda"]
REPEATS = np.array([2, 0, 2])


def lkj(name, scale):
    root, _, _ = pm.LKJCholeskyCov(f"{name} root", n=2, eta=4, sd_dist=pm.Gamma.dist(8, 8))
    return pm.MvNormal(name, scale * np.ones(2), chol=root, shape=(3, 2))


# Each gives a 3 × 2 table from a name and a positive scale, which may be learned.
PRIORS = {
    "normal": lambda name, s: pm.Normal(name, 0, s, shape=(3, 2)),
    "float32": lambda name, s: pm.Normal(name, 0, s, shape=(3, 2), dtype="float32"),
    "scalar": lambda name, s: pm.StudentT(name, 9, sigma=s) * np.arange(1, 7).reshape(3, 2) / 6,
    "column": lambda name, s: pm.Laplace(name, 0, s, shape=(3, 1)) + np.array([0, 1], "int8"),
    "row": lambda name, s: pm.Gamma(name, 3, 3 * s, shape=(1, 2)) * np.c_[[0.5, -1, 1]],
    "cube": lambda name, s: pm.Beta(name, 2, 1 + s, shape=(3, 1, 2))[:, 0],
    "above": lambda name, s: pm.TruncatedNormal(name, 0, s, lower=-0.5, shape=(3, 2)),
    "below": lambda name, s: pm.TruncatedNormal(name, 0, s, upper=0.5, shape=(3, 2)),
    "interval": lambda name, s: pm.Uniform(name, -s, 1, shape=(3, 2)),
    "simplex": lambda name, s: pm.Dirichlet(name, s + np.ones(3), shape=(2, 3)).T,
    "zero-sum": lambda name, s: pm.ZeroSumNormal(name, s, shape=(3, 2)),
    "ordered": lambda name, s: pm.Normal(name, [-1, 1], s, shape=(3, 2), transform=ordered),
    "walk": lambda name, s: (
        pm.GaussianRandomWalk(name, sigma=s, init_dist=pm.Normal.dist(), shape=(2, 3)).T
    ),
    "correlated": lkj,
    "switched": lambda name, s: pm.Normal(name, 0, s, shape=(3, 2))[
        pm.Categorical(f"{name} k", [0.2, 0.3, 0.5], shape=3)
    ],
}

# Each gives a 3 × 2 table from another.
TABLES = {
    "reverse": lambda w: w[::-1, ::-1],
    "repeat": lambda w: w[REPEATS] + w / 3,
    "negative": lambda w: w[np.array([-1, -3, 1])],
    "mixed ranks": lambda w: w[REPEATS[:, None], np.array([1, 0])],
    "split indices": lambda w: pt.stack([w, w * w])[np.array([0, 1]), :, np.array([1, 1])].T,
    "mask": lambda w: w + w[np.array([True, False, True])].sum(0),
    "reshape": lambda w: w.T.reshape((3, 2)),
    "set": lambda w: w[1:, 0].set(w[0] / 2),
    "set rows": lambda w: w[np.array([2, 0])].set(w[1] / 2),
    "add": lambda w: w[REPEATS].inc(w / 2),
    "add a number": lambda w: w[REPEATS, 1].inc(w[0, 0]),
    "fill": lambda w: pt.zeros((3, 2))[:2].set(w[1:])[2].set(1 - w[0]),
    "join": lambda w: pt.concatenate([np.array([[1, -1]]), w[:2]]),
    "add once": lambda w: pt.inc_subtensor(w[REPEATS], w[1], ignore_duplicates=True),
    "median": lambda w: w - pt.median(w, axis=0) / 2,
    "cumsum": lambda w: w.cumsum(0) / 2,
    "diff": lambda w: pt.diff(w, axis=0)[np.array([0, 1, 1])],
    "roll": lambda w: pt.roll(w, 1, axis=0),
    "tile": lambda w: pt.tile(w[:, :1], (1, 2)) - w / 2,
    "sort": lambda w: pt.sort(w, axis=0),
    "max": lambda w: w - w.max(0) / 2,
    "argmax": lambda w: w + w[w[:, 0].argmax()] / 2,
    "mean": lambda w: w - w.mean(1, keepdims=True) / 2,
    "product": lambda w: w + pt.tanh(w.prod(1, keepdims=True)),
    "softmax": lambda w: pt.special.softmax(w, axis=0),
    "logsumexp": lambda w: w - pt.logsumexp(w, axis=1, keepdims=True),
    "matmul": lambda w: pt.tanh(w @ w.T) @ w / 2,
    "outer": lambda w: pt.tanh(pt.outer(w[:, 0], w[1])),
    "cholesky": lambda w: w @ pt.linalg.cholesky(w.T @ w / 9 + np.eye(2)),
    "solve": lambda w: pt.linalg.solve(w @ w.T + np.eye(3), w),
    "ifelse": lambda w: ifelse(w[0, 0] > 0.1, w + 0.0, w / 2),
}

# Each gives a number for each row from a table, two features and an arm.
LOOKUPS = {
    "element": lambda w, x, arm: w[arm, 0] + x[:, 1],
    "weights": lambda w, x, arm: (w[arm] * x).sum(-1),
    "einsum": lambda w, x, arm: pt.einsum("nd,nd->n", x, w[arm]),
    "paired": lambda w, x, arm: (x @ w.T)[pt.arange(arm.shape[0]), arm],
    "mixed ranks": lambda w, x, arm: (w[arm[:, None], np.array([1, 1])] * x).mean(1),
    "computed": lambda w, x, arm: w.ravel()[2 * arm + (x[:, 0] > 0)],
    "one-hot": lambda w, x, arm: pt.eq(arm[:, None], np.arange(3)) @ w[:, 1] * x[:, 0],
    "whole numbers": lambda w, x, arm: w[0, 0] * (arm // 2) + w[1, 1] * arm / 2 + x @ w[2],
    "broadcast": lambda w, x, arm: (x[:, None] * w).max((1, 2)) - arm % 2,
}

ELEMENTWISE = {
    "tanh": pt.tanh,
    "sigmoid": pt.sigmoid,
    "softplus": pt.softplus,
    "log sigmoid": lambda v: pt.log(1 - pt.sigmoid(v)),
    "erf": pt.erf,
    "gammaln": lambda v: pt.gammaln(1 + pt.sigmoid(v)),
    "log1mexp": lambda v: pt.log1mexp(-0.1 - v**2),
    "power": lambda v: (1 + v**2) ** -0.5,
    "exponent": lambda v: 2 ** pt.sin(v),
    "abs": lambda v: abs(v - 0.123),
    "clip": lambda v: pt.clip(v, -0.61, 0.73) + v / 4,
    "lower bound": lambda v: pt.clip(v, -0.21, v + 1) + v / 4,
    "maximum": lambda v: pt.maximum(v, 0.17) + v / 4,
    "switch": lambda v: pt.switch(v > 0.13, v, v / 4),
    "flags": lambda v: v + (v > 0.19) * (v < 1.07),
    "floor": lambda v: v + pt.floor(v + 0.37).astype("int8") / 4,
}

# Each gives a distribution and its settings, from a predictor and a positive scale.
OUTCOMES = {
    "normal": lambda m, s: (pm.Normal, {"mu": m, "sigma": s}),
    "student": lambda m, s: (pm.StudentT, {"nu": 2 + s, "mu": m}),
    "gamma": lambda m, s: (pm.Gamma, {"alpha": 1 + s, "beta": pt.exp(-m)}),
    "bernoulli": lambda m, s: (pm.Bernoulli, {"logit_p": m}),
    "binomial": lambda m, s: (pm.Binomial, {"n": 4, "p": pt.sigmoid(m)}),
    "counts": lambda m, s: (pm.NegativeBinomial, {"mu": pt.exp(m), "alpha": s}),
    "inflated": lambda m, s: (pm.ZeroInflatedPoisson, {"psi": pt.sigmoid(m), "mu": s}),
    "ordinal": lambda m, s: (
        pm.OrderedLogistic,
        {"eta": m, "cutpoints": s * np.array([-1.0, 1.0]), "compute_p": False},
    ),
    "mixture": lambda m, s: (
        pm.NormalMixture,
        {"w": [0.3, 0.7], "mu": pt.stack([m, -m / 2], axis=-1), "sigma": s},
    ),
    "truncated below": lambda m, s: (pm.TruncatedNormal, {"mu": m, "sigma": s, "lower": 0}),
    "truncated above": lambda m, s: (pm.TruncatedNormal, {"mu": m, "sigma": s, "upper": 1}),
    "truncated logistic": lambda m, s: (pm.Truncated, {"dist": pm.Logistic.dist(m, s), "lower": 0}),
    "censored below": lambda m, s: (
        pm.Censored,
        {"dist": pm.Normal.dist(m, s), "lower": 0, "upper": None},
    ),
    "censored above": lambda m, s: (
        pm.Censored,
        {"dist": pm.Weibull.dist(1 + s, pt.exp(m)), "lower": None, "upper": 1},
    ),
}
_WHOLE = ("bernoulli", "binomial", "counts", "inflated", "ordinal")


class RandomModel:
    """`build(n)` writes the same model on the first n of its `rows`."""

    def __init__(self, seed, **chosen):
        rng = np.random.default_rng(seed)

        def pick(options, count=None):
            return rng.choice(list(options), count).tolist()

        def in_turn(options):  # so that a few dozen seeds use every part
            return list(options)[seed % len(options)]

        self.names = rng.permutation(NAMES).tolist()[:6]
        self.names = chosen.pop("names", self.names)
        self.parts = {
            "prior": in_turn(PRIORS),
            "learned scale": pick([False, True]),
            "tables": [in_turn(TABLES), *pick(TABLES, rng.integers(2))],
            "lookup": pick(LOOKUPS),
            "elementwise": [in_turn(ELEMENTWISE), *pick(ELEMENTWISE, rng.integers(2))],
            "outcome": in_turn(OUTCOMES),
        } | chosen
        x = rng.normal(size=(7, 2)).astype(pick(["float64", "float64", "float32"]))
        arm = rng.integers(3, size=7).astype(pick(["int64", "int32", "uint8"]))
        # Every outcome above allows these, and some of them lie on a censoring bound.
        y = np.array([1, 0, 1, 1, 0, 0, 1])
        if self.parts["outcome"] not in _WHOLE:
            y = np.where(y, 1.0, 0.0 if "below" in self.parts["outcome"] else 0.4)
        self.rows = dict(zip(self.names[:3], (x, arm, y), strict=True))

    def __repr__(self):
        return f"{self.parts}, named {self.names}"

    def build(self, n):
        parts, (x, arm, y, table, scale, noise) = self.parts, self.names
        with pm.Model() as model:
            inputs = [pm.Data(name, self.rows[name][:n]) for name in (x, arm)]
            spread = pm.LogNormal(scale, -0.5, 0.3) if parts["learned scale"] else 0.7
            w = PRIORS[parts["prior"]](table, spread)
            for name in parts["tables"]:
                w = TABLES[name](w)
            value = LOOKUPS[parts["lookup"]](w, *inputs)
            for name in parts["elementwise"]:
                value = ELEMENTWISE[name](value)
            value = pm.Deterministic("value", pt.arcsinh(value))
            family, settings = OUTCOMES[parts["outcome"]](value, pm.Gamma(noise, 9, 9))
            family(y, **settings, observed=self.rows[y][:n])
        return model
