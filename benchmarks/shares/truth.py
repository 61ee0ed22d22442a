"""Each arm's true chance of being best, by NUTS, with checks and a cache on disk."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
from arviz_stats.base import array_stats
from nutpie.compile_pymc import CompiledPyMCModel

from benchmarks.shares.cases import Case
from benchmarks.shares.densities import DENSITIES
from benchmarks.shares.structure import Columns, Rows

CACHE = Path(__file__).parents[2] / "build" / "shares"
LEAST_ESS, MOST_RHAT, MOST_DIVERGENT = 6000, 1.01, 0.001
CHAINS, DRAWS, MOST_BATCHES = 2, 2400, 8
# The target acceptance rate and the centring, cheapest first.
ATTEMPTS = ((0.85, 1.0), (0.96, 1.0), (0.99, 0.3), (0.998, 1.0))


@dataclass(frozen=True)
class Truth:
    chances: list[float]
    error: float  # the largest standard error of a chance
    ess: float  # the least effective sample size of an arm's wins, among the contenders
    rhat: float
    divergent: float  # the share of the draws
    draws: int
    target_accept: float

    @property
    def doubtful(self) -> bool:
        sound = self.ess >= LEAST_ESS and self.rhat <= MOST_RHAT
        return not (sound and self.divergent <= MOST_DIVERGENT)

    def __str__(self) -> str:
        text = f"top {max(self.chances):.2f} se {self.error:.4f}"
        if self.doubtful:
            text += f" DOUBTFUL (ESS {self.ess:.0f}, R-hat {self.rhat:.3f},"
            text += f" {self.divergent:.2%} divergent)"
        return text


def truth_of(case: Case, rows: Rows) -> Truth:
    path = CACHE / f"{case.name}-{_digest(case, rows)}.json"
    if path.exists():
        return Truth(**json.loads(path.read_text()))
    attempts = []
    for target_accept, centring in ATTEMPTS:
        attempts.append(_sample(case, rows, target_accept, centring))
        if not attempts[-1].doubtful:
            break
    truth = min(attempts, key=lambda each: (each.doubtful, each.divergent, each.error))
    CACHE.mkdir(parents=True, exist_ok=True)
    # A study that is interrupted, or a second one beside it, must not find half a file.
    partial = path.with_suffix(f".{os.getpid()}.tmp")
    partial.write_text(json.dumps(asdict(truth)))
    partial.replace(path)
    return truth


def _digest(case: Case, rows: Rows) -> str:
    """Hash the name and the rows, and what else would change the truth if it were edited."""
    structure = case.structure
    described = [case.name, repr(structure.priors), repr(structure.family), case.context.tolist()]
    described += [column.tolist() for column in (rows.arms, rows.contexts, rows.outcomes)]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


@cache
def _compiled(density: str) -> tuple[CompiledPyMCModel, set[str]]:
    with pm.Model() as model:
        DENSITIES[density]()
    compiled = nutpie.compile_pymc_model(model, var_names=["weights"], freeze_model=False)
    return compiled, {variable.name for variable in compiled.shared_var_keys}


def _data(case: Case, rows: Rows, centring: float) -> Columns:
    structure, family = case.structure, case.structure.family
    data = structure.density_data(rows, centring)
    data["spread_prior"] = structure.priors.spread.as_data()
    data["trials"] = np.array(family.trials)
    for likelihood in ("normal", "binomial", "poisson", "negbin"):
        is_own = likelihood == family.likelihood
        data[f"is_{likelihood}"] = np.array(is_own)
        data[f"{likelihood}_y"] = rows.outcomes if is_own else np.zeros(0)
    counts = np.arange(data["negbin_y"].max(initial=0))
    data["rows_above"] = (data["negbin_y"] > counts[:, None]).sum(1)
    return data


def _sample(case: Case, rows: Rows, target_accept: float, centring: float) -> Truth:
    """Add chains until the effective sample size is enough, or until too many draws diverge."""
    compiled, names = _compiled(case.structure.density)
    data = _data(case, rows, centring)
    compiled = compiled.with_data(**{name: data[name] for name in names})
    weights, diverging = [], []
    for batch in range(MOST_BATCHES):
        trace = nutpie.sample(
            compiled,
            draws=DRAWS,
            tune=300,
            chains=CHAINS,
            cores=1,
            seed=batch + 1,
            target_accept=target_accept,
            save_warmup=False,
            progress_bar=False,
        )
        weights.extend(trace.posterior["weights"].values)
        diverging.extend(trace.sample_stats["diverging"].values)
        divergent = float(np.mean(diverging))
        truth = _summarise(case, np.array(weights), divergent, target_accept)
        if truth.ess >= LEAST_ESS or divergent > 3 * MOST_DIVERGENT:
            break
    return truth


def _summarise(case: Case, weights: np.ndarray, divergent: float, target_accept: float) -> Truth:
    """`weights` runs over chains, draws and weights."""
    scores = np.array([case.structure.scores(chain, case.context) for chain in weights])
    winners = scores.argmax(-1)
    chances = np.bincount(winners.ravel(), minlength=scores.shape[-1]) / winners.size
    # An arm that nearly always wins or loses has a small error, and a noisy estimate of its ESS.
    contenders = np.flatnonzero((chances > 0.03) & (chances < 0.97))
    ess, error = float(winners.size), np.sqrt((chances * (1 - chances)).max() / winners.size)
    if len(contenders):
        wins = (winners == contenders[:, None, None]).astype(float)
        sizes = array_stats.ess(wins, method="mean")
        variances = chances[contenders] * (1 - chances[contenders])
        ess, error = sizes.min(), np.sqrt(variances / sizes).max()
    # The folded R-hat of the arms' differences also sees chains that disagree about a spread.
    differences = np.moveaxis(scores - scores.mean(-1, keepdims=True), -1, 0)
    rhat = array_stats.rhat(differences[chances.argsort()[-4:]]).max()
    return Truth(
        chances=chances.tolist(),
        error=float(error),
        ess=float(ess),
        rhat=float(rhat),
        divergent=divergent,
        draws=winners.size,
        target_accept=target_accept,
    )
