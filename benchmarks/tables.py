"""`learn` and then `posterior()` on a table, beside nutpie compiling and sampling the same model.

Each contender runs in a new process with an empty cache, as a user's first fit of a model would.
Times are CPU seconds after the imports, so nutpie's four chains count as if on one core.
"""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pymc as pm
from pymc.distributions.transforms import ordered

import bayesbandits as bb

ROWS = 500


def ordered_mixture(rng: np.random.Generator) -> tuple[pm.Model, dict]:
    """Two kinds of customer, whose spending an offer shifts alike."""
    offer, kind = rng.integers(3, size=ROWS) / 2, rng.random(ROWS) < 0.35
    spent = rng.normal(np.where(kind, 2.0, -1.0) + 0.5 * offer, np.where(kind, 0.6, 0.9))
    with pm.Model() as model:
        centres = pm.Normal("centres", [-1, 1], 2, transform=ordered)
        shift = pm.Normal("lift") * pm.Data("offer", offer)
        shares, sds = pm.Dirichlet("shares", [2, 2]), pm.HalfNormal("sds", 1, shape=2)
        pm.NormalMixture("spent", shares, centres + shift[:, None], sds, observed=spent)
    return model, {"offer": [0, 0.5, 1]}


def ordered_cutpoints(rng: np.random.Generator) -> tuple[pm.Model, dict]:
    """Ratings from 0 to 4, with a continuous context, so that no two rows are alike."""
    offer, age = rng.integers(3, size=ROWS) / 2, rng.normal(size=ROWS)
    rating = np.digitize(rng.logistic(0.8 * offer - 0.5 * age), [-1.5, -0.3, 0.6, 2])
    with pm.Model() as model:
        cuts, slopes = (
            pm.Normal("cuts", [-1.5, -0.5, 0.5, 1.5], 2, transform=ordered),
            pm.Normal("slopes", shape=2),
        )
        liking = slopes[0] * pm.Data("offer", offer) + slopes[1] * pm.Data("age", age)
        pm.OrderedLogistic("rating", liking, cuts, observed=rating, compute_p=False)
    return model, {"offer": [0, 0.5, 1]}


def radon(rng: np.random.Generator) -> tuple[pm.Model, dict]:
    """919 homes in 85 counties of very different sizes, each with its own level and slope."""
    county = rng.choice(85, 919, p=rng.dirichlet(np.ones(85)))
    floor = 1.0 * (rng.random(919) < 0.17)
    levels, slopes = rng.normal([[1.5], [-0.65]], 0.3, (2, 85))
    with pm.Model() as model:
        spreads, z = pm.Exponential("spreads", 1, shape=2), pm.Normal("z", shape=(85, 2))
        own = (pm.Normal("common", 0, 10, shape=2) + spreads * z)[pm.Data("county", county)]
        seen = rng.normal(levels[county] + slopes[county] * floor, 0.72)
        mean = own[:, 0] + own[:, 1] * pm.Data("floor", floor)
        pm.Normal("log_radon", mean, pm.Exponential("sd", 1), observed=seen)
    return model, {"county": range(85)}


MODELS = {build.__name__: build for build in (radon, ordered_mixture, ordered_cutpoints)}


def fit(name: str, contender: str) -> dict:
    import arviz  # noqa: F401
    import nutpie

    (model, arms), start = MODELS[name](np.random.default_rng(0)), process_time()
    if contender == "nutpie":
        compiled = nutpie.compile_pymc_model(model)
        draws = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False).posterior
    else:
        bandit = bb.Bandit(reward_model := bb.RewardModel(model, arms), seed=0)
        bandit.learn(reward_model.rows)
        draws = bandit.posterior().posterior
    seconds = process_time() - start
    flat = np.hstack([draws[rv.name].to_numpy().reshape(4000, -1) for rv in model.free_RVs])
    return {"seconds": seconds, "mean": flat.mean(0).tolist(), "sd": flat.std(0).tolist()}


def in_new_process(name: str, contender: str, cache: str) -> dict:
    caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
    command = [sys.executable, "-m", "benchmarks.tables", name, contender]
    return json.loads(subprocess.check_output(command, env=os.environ | caches))


def main() -> None:
    for name in MODELS:
        with TemporaryDirectory() as cache:
            contenders = ("bayesbandits", "nutpie", "nutpie")
            ours, cold, warm = (in_new_process(name, who, cache) for who in contenders)
        shift = np.abs(np.subtract(ours["mean"], cold["mean"]) / cold["sd"]).max()
        stretch = np.abs(np.divide(ours["sd"], cold["sd"]) - 1).max()
        print(
            f"{name}: {ours['seconds']:.1f} s; nutpie {cold['seconds']:.1f} s "
            f"({cold['seconds'] / ours['seconds']:.1f}×), or {warm['seconds']:.1f} s on a second "
            f"run; means within {shift:.3f} sd, sds within {stretch:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(fit(*sys.argv[1:])))
    else:
        main()
