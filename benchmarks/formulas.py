"""Bambi models against Bambi's own `fit` and `predict`, and the cost of a round.

Usage: python -m benchmarks.formulas [a position in FORMULAS ...]
"""

import sys
from time import process_time

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import bayesbandits as bb

ADS, STORES, ROWS, ROUNDS = ["bold", "plain", "video"], 30, 400, 300
FORMULAS = [
    ("spend ~ ad * scale(age) + device", "gaussian"),
    ("clicked ~ ad * device + scale(age)", "bernoulli"),
    ("visits ~ ad + bs(age, df=5) + offset(np.log(days))", "negativebinomial"),
    ("p(sold, shown) ~ ad + device + (1 | store)", "binomial"),
    ("spend ~ ad + scale(age) + (scale(age) | store)", "gaussian"),
]
UNSEEN = {4: 9999}  # by formula, a store that its rows lack


def sample(n: int, rng: np.random.Generator) -> pd.DataFrame:
    level, slope = np.random.default_rng(0).normal(0, [[0.6], [0.3]], (2, STORES))
    ad, store, age = rng.integers(3, size=n), rng.integers(STORES, size=n), rng.uniform(18, 70, n)
    mobile, days, shown = rng.integers(2, size=n), rng.integers(1, 8, n), rng.integers(5, 30, n)
    z = (age - 44) / 15
    effect = np.array([0.0, -0.3, 0.4])[ad] + 0.3 * mobile + level[store] + slope[store] * z
    return pd.DataFrame(
        {
            "ad": np.array(ADS)[ad],
            "store": 100 + store,
            "age": age,
            "device": np.where(mobile, "phone", "desktop"),
            "days": days,
            "shown": shown,
            "spend": rng.normal(20 + 3 * effect + z, 2),
            "clicked": rng.binomial(1, expit(effect + np.sin(2 * z))),
            "visits": rng.poisson(days * np.exp(effect - 0.2 * z**2)),
            "sold": rng.binomial(shown, expit(effect - 1)),
        }
    )


def gaps(ours: dict, theirs: dict) -> tuple[float, float]:
    """Return the largest gaps between two sets of (means, sds), in units of the second's sds."""
    found = [np.abs(np.subtract(ours[name], right)) / right[1] for name, right in theirs.items()]
    return max(np.max(gap[0]) for gap in found), max(np.max(gap[1]) for gap in found)


def moments(draws) -> tuple[np.ndarray, np.ndarray]:
    return draws.mean(("chain", "draw")).values, draws.std(("chain", "draw")).values


def from_population(fit, rng: np.random.Generator):
    """Replace each draw's group effects by new ones with that draw's spreads."""
    posterior = fit["posterior"].to_dataset()
    for name in posterior.data_vars:
        if "|" in name and f"{name}_sigma" in posterior:
            effects = posterior[name]
            fresh = effects.copy(data=rng.standard_normal(effects.shape))
            posterior[name] = fresh * posterior[f"{name}_sigma"]
    return xr.DataTree.from_dict({"posterior": posterior})


def compare(position: int, rows: int = ROWS, draws: int = 5000) -> dict[str, tuple[float, float]]:
    (formula, family), rng = FORMULAS[position], np.random.default_rng(position)
    spec = bmb.Model(formula, sample(rows, rng), family=family)
    model = bb.RewardModel(spec, {"ad": ADS}, open_dims=["store"] * (position in UNSEEN))
    (bandit := bb.Bandit(model, seed=0)).learn(model.rows)
    options = {"chains": 2, "cores": 1, "tune": 600, "nuts": {"target_accept": 0.9}}
    fit = spec.fit(draws, random_seed=1, progressbar=False, **options)
    ours, theirs = bandit.posterior(8000)["posterior"], fit["posterior"].data_vars
    names = [name for name in theirs if "__obs__" not in theirs[name].dims]
    found = {"parameters": gaps(*({n: moments(p[n]) for n in names} for p in (ours, theirs)))}

    contexts = {"new rows": sample(8, rng)}
    if position in UNSEEN:
        contexts["an unseen store"] = sample(8, rng).assign(store=UNSEEN[position])
    for what, table in contexts.items():
        cross = table.drop(columns="ad").merge(pd.DataFrame({"ad": ADS}), how="cross")
        predicted = spec.predict(
            fit, data=cross, inplace=False, sample_new_groups=True, random_seed=1
        )
        inputs = [name for name in model.rows.columns[:-1] if name != "ad"]
        summary = pd.concat(map(bandit.summary, table[inputs].to_dict("records")))
        right = moments(predicted["posterior"][spec.family.likelihood.parent])
        found[what] = gaps(ours := {"": (summary["mean"], summary["sd"])}, {"": right})
    if position in UNSEEN:
        # Bambi's `predict` picks one of the known stores for a new one. We draw from their prior.
        redrawn = from_population(fit, rng)
        predicted = spec.predict(redrawn, data=cross.assign(store=100), inplace=False)
        right = moments(predicted["posterior"][spec.family.likelihood.parent])
        found["a store drawn from the population"] = gaps(ours, {"": right})
    return found


def time_rounds(position: int) -> tuple[str, float]:
    (formula, family), rng = FORMULAS[position], np.random.default_rng(position)
    model = bb.RewardModel(bmb.Model(formula, sample(ROWS, rng), family=family), {"ad": ADS})
    (bandit := bb.Bandit(model, seed=0)).learn(model.rows)
    *inputs, outcome = (name for name in model.rows if name != "ad")
    rows, start = sample(2 * ROUNDS, rng).to_dict("records"), 0.0
    for played, row in enumerate(rows):
        start = process_time() if played == ROUNDS else start
        bandit.update(bandit.select({name: row[name] for name in inputs}), row[outcome])
    return bandit.engine.name, (process_time() - start) / ROUNDS


if __name__ == "__main__":
    for position in map(int, sys.argv[1:] or range(len(FORMULAS))):
        engine, seconds = time_rounds(position)
        print(f"{' as '.join(FORMULAS[position])}: {engine}, {seconds * 1e6:,.0f} µs a round")
        for what, (means, sds) in compare(position).items():
            print(f"  {what}: means {means:.3f} sd, sds {sds:.1%}", flush=True)
