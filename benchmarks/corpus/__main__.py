"""Each model of the corpus as a bandit, beside NUTS on the model as it was written.

Arguments pick models by name. NUTS's results are kept in the user's cache folder.
"""

import pickle
import re
import sys
import time
import traceback
import warnings
from collections import Counter
from hashlib import sha256
from typing import Any

import arviz as az
import numpy as np
import nutpie
import platformdirs
import xarray as xr
from pytensor.graph.traversal import ancestors

import bayesbandits as bb
from benchmarks.corpus import curves, hierarchies, regressions  # noqa: F401
from benchmarks.corpus.case import CORPUS, Case

MOST_SHIFT, MOST_STRETCH = 0.15, 0.15
ONE_BY_ONE = 5  # how many of the last rows arrive alone
# A short run of NUTS can itself be wrong under vague priors, so a long one settles a disagreement.
RUNS = {
    "short": {"draws": 2000, "tune": 500, "chains": 3, "target_accept": 0.95},
    "long": {"draws": 10_000, "tune": 3000, "chains": 4, "target_accept": 0.99},
}

type Moments = dict[str, tuple[np.ndarray, np.ndarray]]


def scaled(case: Case, posterior: xr.DataTree) -> xr.Dataset:
    """Take the free variables, the positive ones as logs: a precision may have no finite sd."""
    found = {}
    for rv in case.model.free_RVs:
        positive = getattr(case.model.rvs_to_transforms[rv], "name", None) == "log"
        found[rv.name] = np.log(posterior[rv.name]) if positive else posterior[rv.name]
    return xr.Dataset(found)


def moments(draws: xr.Dataset) -> Moments:
    return {
        name: (v.to_numpy().mean((0, 1)), v.to_numpy().std((0, 1))) for name, v in draws.items()
    }


def reference(name: str, case: Case, run: str) -> tuple[Moments, float]:
    """Return NUTS's moments, and their least effective sample size."""
    model = case.for_nuts or case.model
    key = sha256(model.str_repr().encode())
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    for leaf in ancestors([*model.basic_RVs, *model.potentials, *observed]):
        data = leaf.get_value() if hasattr(leaf, "get_value") else getattr(leaf, "data", None)
        key.update(data.tobytes() if isinstance(data, np.ndarray) else b"")
    folder = platformdirs.user_cache_path("bayesbandits") / "corpus"
    if not (path := folder / f"{name}-{run}-{key.hexdigest()[:12]}").exists():
        compiled = nutpie.compile_pymc_model(model)
        trace = nutpie.sample(compiled, seed=1, cores=1, progress_bar=False, **RUNS[run])
        draws = scaled(case, trace.posterior)
        least = min(float(ess.min()) for ess in az.ess(draws).values())
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps((moments(draws), least)))
    return pickle.loads(path.read_bytes())


def play(case: Case) -> tuple[bb.Bandit, Moments]:
    """Decide from the prior, learn the model's own rows, and play a round."""
    model = bb.RewardModel(case.model, case.arms, case.reward, inputs=case.inputs)
    bandit, rows, schema = bb.Bandit(model, seed=0), model.rows, model._model.schema
    first = rows.iloc[0].dropna()
    context = {n: first[n] for n in schema.inputs if n in first and n not in case.arms}
    bandit.select(context)
    bandit.learn(rows[: (start := max(len(rows) - ONE_BY_ONE, 1))])
    for row in range(start, len(rows)):
        bandit.learn(rows[row : row + 1])
    found = moments(scaled(case, bandit.posterior().posterior))
    if not np.isfinite(bandit.summary(context)["mean"]).all():
        raise ArithmeticError("an arm's expected reward is not finite")
    outcomes = {name: first[name] for name in schema.outcomes if name in first}
    bandit.update(bandit.select(context), outcomes)
    return bandit, found


def judge(name: str, case: Case) -> tuple[str, str, str]:
    """Return a verdict, the engine, and the evidence."""
    started = time.process_time()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            bandit, found = play(case)
    except bb.ModelError as error:
        truthful = case.refusal and case.refusal in str(error)
        return ("refused", "", str(error)[:90]) if truthful else ("WRONGLY REFUSED", "", str(error))
    except Exception:
        return "CRASHED", "", traceback.format_exc(limit=-4)
    seconds = time.process_time() - started
    for run in RUNS:
        truth, ess = reference(name, case, run)
        shifts = {n: np.max(np.abs(found[n][0] - mean) / sd) for n, (mean, sd) in truth.items()}
        stretches = {n: np.max(np.abs(found[n][1] / sd - 1)) for n, (_, sd) in truth.items()}
        if close := all(shifts[n] < MOST_SHIFT and stretches[n] < MOST_STRETCH for n in truth):
            break
    told = [str(w.message) for w in caught if w.category is bb.InferenceWarning]
    evidence = (
        f"{seconds:5.1f} s, means {worst(shifts, '.3f')}, "
        f"sds {worst(stretches, '.1%')}, ESS of {run} NUTS {ess:.0f}"
    )
    notes = [*told[:1], *re.findall("not collapsed: .*", str(bandit))]
    evidence += "".join(f"\n      {note[:160]}" for note in notes)
    if told:
        return "right, warns" if close else "warns", bandit.engine.name, evidence
    return "right" if close else "SILENTLY WRONG", bandit.engine.name, evidence


def worst(errors: dict[str, Any], style: str) -> str:
    name = max(errors, key=errors.get)
    return f"{errors[name]:{style}} ({name})"


def main(names: list[str]) -> bool:
    verdicts, engines = Counter(), Counter()
    for name in names or CORPUS:
        verdict, engine, evidence = judge(name, CORPUS[name](np.random.default_rng(0)))
        verdicts[verdict] += 1
        engines[engine or "no engine"] += 1
        print(f"{name:<34}{verdict:<16}{engine:<10}{evidence}", flush=True)
    for counts in (verdicts, engines):
        print(", ".join(f"{count} {label}" for label, count in counts.most_common()))
    return not any(verdict.isupper() for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
