"""The default models that the command builds for a log with no model file.

A segment is a group of rows that have the same value in the column that `--by` names.
"""

from math import prod
from typing import Any
from warnings import warn

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats
from scipy.special import logit

import bayesbandits as bb
from bayesbandits.cli.logs.counts import names_successes
from bayesbandits.data.cells import cell_error
from bayesbandits.data.model import ARM, OUTCOME
from bayesbandits.data.types import Array
from bayesbandits.errors import is_number, listing

SEGMENT = "segment"
# This many rows, times the kurtosis of the outcomes, estimate a variance to within about a third.
_ENOUGH = 10
_WORDS = {
    "bernoulli": "a success rate for each arm",
    "poisson": "a Poisson rate for each arm",
    "normal": "a mean for each arm, with robust Normal errors that allow for zeros and long tails",
}


def choose_family(table: pd.DataFrame, family: str | None) -> str:
    outcomes = table["outcome"].dropna().rename(table.attrs["outcome"])
    if "trials" in table:
        if family not in (None, "bernoulli"):
            raise ValueError(
                f"--family {family} takes a row for each outcome, not counts of trials. Leave out "
                "--family or, if the log has no trials, pass --no-counts."
            )
        odd = outcomes % 1 != 0
        if not family and odd.any() and not names_successes(outcomes.name):
            raise cell_error(
                outcomes,
                odd.argmax(),
                "is not a whole number. If it counts successes, pass --family bernoulli. A rate, "
                "a mean or a total says nothing of the noise, so give a row for each outcome.",
            )
        return "bernoulli"
    binary = (outcomes == 0) | (outcomes == 1)
    if binary.all():
        return family or "bernoulli"
    counts = (outcomes >= 0) & (outcomes == outcomes.round())
    # Among many 0s and 1s, a 0.5 (or a 99 when there is no 2) is probably a typo or a special code.
    stray = outcomes.eq(1).sum() > (~binary).sum() and not (counts.all() and outcomes.eq(2).any())
    if family == "bernoulli" or (stray and not family):
        raise cell_error(
            outcomes,
            binary.argmin(),
            "is not 0 or 1. For counts of successes, name the trials' column with --trials. "
            "For events or measurements, pass --family normal.",
        )
    if family == "poisson" and not counts.all():
        raise cell_error(outcomes, counts.argmin(), "must be a whole number from 0")
    return family or "normal"


def own_model(rounds: pd.DataFrame, family: str, minimize: bool, trained: Array) -> tuple[Any, str]:
    """Return a model with weak priors on the scale of the outcomes, and a description of it.

    `trained` is a boolean mask of the training rows. Only they are used to estimate how the arms'
    noise differs.
    """
    coords = {n: rounds[n].cat.categories.tolist() for n in ("arm", SEGMENT) if n in rounds}
    for name in coords:
        labels = pd.Series(coords[name], dtype=object)
        folded = labels.str.normalize("NFKC").str.casefold().str.strip(".,;'\"")
        alike = labels[folded.duplicated(keep=False)].tolist()
        if alike:
            message = (
                f"differ only in case or form, and count as separate {name}s. If they are the "
                "same, spell them alike."
            )
            warn(f"the labels {listing(alike)} {message}", stacklevel=1)
    shape = tuple(map(len, coords.values()))
    cells = np.ravel_multi_index([rounds[name].cat.codes for name in coords], shape)
    values = rounds[OUTCOME].fillna(0).to_numpy()
    weights = np.nan_to_num(rounds.get("count", 1.0) * rounds[OUTCOME].notna())
    mean = weights @ values / max(weights.sum(), 1)
    coords = {f"{name}s" if name == SEGMENT else name: labels for name, labels in coords.items()}
    with pm.Model(coords=coords) as model:
        at = tuple(pm.Data(name, np.array([0])) for name in (ARM, SEGMENT)[: len(shape)])
        pooled = SEGMENT in rounds
        if family == "bernoulli":
            if pooled:
                centre = logit((weights @ values + 1) / (weights.sum() + 2))
                chance = pm.math.sigmoid(_pooled(centre, 1.0, *at))
            else:
                chance = pm.Beta("p", 1, 1, dims="arm")[at]
            pm.Bernoulli(OUTCOME, chance, observed=[0])
        elif family == "poisson":
            if pooled:
                rate = pm.math.exp(_pooled(np.log(mean or 1), 1.0, *at))
            else:
                rate = pm.Gamma("rate", 1, 1 / (mean or 1), dims="arm")[at]
            pm.Poisson(OUTCOME, rate, observed=[0])
            if weights @ _residuals(values, weights, cells) ** 2 > 2 * (weights @ values):
                message = "so the intervals are too narrow. Leave out --family."
                warn(f"the counts vary far more than a Poisson's do, {message}", stacklevel=1)
        else:
            noise = robust_noise(values, weights, cells, shape, trained)
            spread = np.sqrt(weights @ (values - mean) ** 2 / weights.sum())
            if pooled:
                centre = _pooled(mean, spread, *at)
            else:
                centre = pm.Normal("mu", mean, 5 * max(spread, noise.max()), dims="arm")[at[0]]
            pm.Normal(OUTCOME, centre, pm.math.constant(noise)[at], observed=[0.0])
    arms = pd.DataFrame({ARM: range(shape[0])}, pd.Index(coords["arm"], name="arm"))
    words = _WORDS[family] + (", pooled across segments" if pooled else "")
    goal = "lowest" if minimize else "highest"
    return bb.RewardModel(model, arms, minimize=minimize), f"{words}; the {goal} is best"


def _pooled(centre: float, unit: float, arm: Any, segment: Any) -> Any:
    """Return a linear predictor that sums effects of the arm, the segment and their interaction.

    The segment effects and the interactions have hierarchical priors. `centre` is the prior mean,
    and `unit` scales the prior sds.
    """
    level = pm.Normal("level", np.float64(centre), 1.5 * unit, dims="arm")
    shift = pm.Normal("shift", 0, pm.HalfNormal("shift_sd", unit), dims="segments")
    own = pm.Normal("own", 0, pm.HalfNormal("own_sd", unit / 2), dims=("segments", "arm"))
    return level[arm] + shift[segment] + own[segment, arm]


def _residuals(values: Array, weights: Array, cells: Array) -> Array:
    means = np.bincount(cells, weights * values) / np.maximum(np.bincount(cells, weights), 1)
    return values - means[cells]


def robust_noise(
    values: Array, weights: Array, cells: Array, shape: tuple[int, ...], trained: Array
) -> Array:
    """Return the noise sd to use in a Normal likelihood, with `shape` (arms,) or (arms, segments).

    A cell is one arm in one segment. Each cell has its own variance, so a huge outcome that shifts
    a cell's mean also widens that mean's interval. A cell with few rows may have missed the rare
    huge outcomes. So a variance below the whole log's is raised towards the log's. It is raised
    more if the cell has fewer rows, or if the log has heavier tails.
    """
    sizes, total, size = np.abs(_residuals(values, weights, cells)), weights.sum(), prod(shape)
    if not is_number(np.abs(values).max()):
        raise ValueError("the outcomes are too large. Give them in a larger unit.")
    if sizes @ weights <= 1e-13 * (weights @ np.abs(values)):
        raise ValueError(
            "no arm has two different outcomes, so there is no noise to judge by. Give one row "
            "for each outcome, and not a mean or a total for each arm. For counts of "
            "successes, name the trials' column with --trials."
        )
    scales = np.full(size // shape[0], weights @ sizes / total)
    segments = cells % len(scales)
    if len(scales) > 1:  # each segment has its own scale, as some may spend far more
        enough = _ENOUGH * (weights @ (sizes / scales[0]) ** 2) / total
        rows, sums = (np.bincount(segments, w, len(scales)) for w in (weights, weights * sizes))
        scales = (sums + enough * scales) / (rows + enough)
    squares = (sizes / scales[segments]) ** 2
    freedom = total - np.count_nonzero(np.bincount(cells, weights))
    pooled = weights @ squares / freedom
    enough = _ENOUGH * max(weights @ (squares / pooled) ** 2 / total, 3)
    sums = np.bincount(cells, weights * trained * squares, size)
    own = np.maximum(np.bincount(cells, weights * trained, size) - 1, 0)
    variance = np.maximum(sums / np.maximum(own, 1), (sums + enough * pooled) / (own + enough))
    # The variance is an estimate, so the 99% point is that of a Student-t.
    widening = stats.t.ppf(0.99, freedom) / stats.norm.ppf(0.99)
    return np.sqrt(variance).reshape(shape) * scales * widening
