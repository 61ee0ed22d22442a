"""Measures how much an error in a Gaussian approximation would change the decisions.

The measure is the change in each arm's chance of being best, in a few typical contexts. A measure
on all the weights at once would fail every large model, however good its decisions were.

The *residual* is the rows' log likelihood less that of their sites. A *point* holds the
hyperparameters and standard normal noise, as in `joint.py`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.evidence import has_few_distinct_rows
from bayesbandits.inference.gaussian.joint import Joint
from bayesbandits.inference.gaussian.sites import WIDE_NODES, misfits
from bayesbandits.inference.weights import relative
from bayesbandits.model.program import Program

# An approximation passes if no arm's chance would change by more than this.
TOLERANCE = 0.028
# The reward's quantiles may be this many times as far off, as only `summary` shows them.
_LOOSER_QUANTILES = 2
_MOST_CONTEXTS, _MOST_WATCHED = 10, 256
# The predictors of the rows that fit worst are checked too, as a request or a constraint may read
# them. Their tolerance is multiplied by the first factor if the same row can come again, and
# otherwise by the second.
_WORST_ROWS, _LOOSER_IF_REPEATED, _LOOSER_IF_UNIQUE = 32, 1.4, 2.2
# Only the errors of this many rows, those that fit worst, are propagated to the rewards.
_MOST_ROWS = 8000
_MOST_ELEMENTS = 2**23
_LEVELS = np.linspace(-2, 2, 9)


class Requests:
    """The test cases of a check: every arm, in a few contexts like those of the rows."""

    def __init__(self, program: Program, batches: Sequence[Batch], rng: np.random.Generator):
        self._program, arms = program, program.arms.covering()
        self.can_repeat = has_few_distinct_rows(program)
        names = [name for name in program.schema.reward_reads if name not in arms.columns]
        count = min(max(_MOST_WATCHED // len(arms), 1), _MOST_CONTEXTS) if names else 1
        self._shape = count, len(arms)
        seen = dict(program.probe)
        levels = rng.random(count)
        for batch in batches:
            seen |= batch.columns
        self._columns: Columns = {
            name: np.concatenate([column] * count) for name, column in arms.columns.items()
        }
        for name in names:
            self._columns[name] = _contexts_like(seen[name], levels, rng).repeat(len(arms), 0)

    @np.errstate(all="ignore")
    def rewards(self, joint: Joint, points: Array, rng: np.random.Generator) -> Array:
        """Return the expected rewards, with shape (points, contexts, arms)."""
        # All of a wide model's θ at once would fill the memory.
        count = 1 + points.shape[1] * self._program.theta_size // _MOST_ELEMENTS
        parts = np.array_split(points, min(count, points.shape[1]), axis=1)
        values = np.concatenate([self._rewards(joint, part, rng) for part in parts])
        return np.nan_to_num(values).clip(-1e100, 1e100).reshape(-1, *self._shape)

    def _rewards(self, joint: Joint, points: Array, rng: np.random.Generator) -> Array:
        count = self._shape[0] * self._shape[1]
        return self._program.rewards(joint.theta(points, rng), self._columns, count)


def _contexts_like(column: Array, levels: Array, rng: np.random.Generator) -> Array:
    """Return test values of one input, from the rows at the fractions `levels` along `column`.

    Each element that is not a whole number is taken from a separate random row instead. Continuous
    contexts do not repeat, so the check should use new combinations of values.
    """
    flat = column.reshape(len(column), -1)
    taken = flat[(levels * len(flat)).astype(int)]
    mixed = np.take_along_axis(flat, rng.integers(len(flat), size=taken.shape), 0)
    continuous = (taken % 1 != 0) & (mixed % 1 != 0) if flat.dtype.kind == "f" else False
    return np.where(continuous, mixed, taken).reshape(len(levels), *column.shape[1:])


def _watched(rewards: Array) -> Array:
    """Return the flat indices of the (context, arm) pairs whose rewards are checked.

    If there are too many, it keeps those whose draws reach highest and lowest.
    """
    flat = rewards.reshape(len(rewards), -1)
    if flat.shape[1] <= _MOST_WATCHED:
        return np.arange(flat.shape[1])
    half = _MOST_WATCHED // 2
    return np.union1d(flat.max(0).argsort()[-half:], flat.min(0).argsort()[:half])


@np.errstate(all="ignore")
def gap(
    joint: Joint, values: Array, corrections: Array, requests: Requests, draws: int, rng: Any
) -> float:
    """Estimate the largest error that the approximation makes in an arm's chance of being best.

    `values` are equally likely values of the hyperparameters, and `corrections` is the part of the
    residual that their weights already hold. At each value the model's own likelihood is
    integrated, row by row, over the row's predictor. That shows how the row's site is wrong about
    the predictor's cumulants. A row passes the error in its k-th cumulant on to a reward in
    proportion to the k-th power of their correlation. Importance weights on the whole posterior
    would give the same answer for a small model, but they are too noisy when many rows each fit a
    little badly.
    """
    points = joint.completed(values.repeat(draws, 1), rng)
    before = requests.rewards(joint, points, rng)
    watched = _watched(before)
    after = before.copy()
    logs = -corrections
    worst, cdf_errors = None, 0.0
    # The middle value goes first, as it chooses the rows to watch.
    for value in np.roll(np.arange(values.shape[1]), values.shape[1] // 2):
        some = slice(value * draws, (value + 1) * draws)
        misfit = _misfit(joint, points[:, some], worst)
        logs[value] += misfit.log_constant
        rewards = after[some].reshape(draws, -1)
        rewards[:, watched] = _corrected(rewards[:, watched], misfit)
        worst = misfit.rows
        own = _shifts(_LEVELS, misfit.standard[:, -_WORST_ROWS:], misfit)
        cdf_errors = cdf_errors + own * np.exp(-(_LEVELS**2) / 2) / np.sqrt(2 * np.pi)
    if not np.isfinite(logs.sum() + np.sum(cdf_errors) + after.sum()):
        return 1.0
    weights = relative(logs).repeat(draws)
    looser = _LOOSER_IF_REPEATED if requests.can_repeat else _LOOSER_IF_UNIQUE
    at_the_rows = np.abs(cdf_errors).max() / values.shape[1] / looser
    return max(_difference(before, after, weights / weights.sum(), watched), at_the_rows)


class _Misfit(NamedTuple):
    """How the rows' likelihoods differ from their sites, at one value of the hyperparameters."""

    rows: Array  # the indices of the rows that fit worst, with the very worst last
    standard: Array  # their centred predictors, by draw and row, with each column of length 1
    cumulants: Array  # what each would add to its predictor's first four cumulants
    log_constant: float  # the log of the mean of exp(residual)


def _misfit(joint: Joint, points: Array, chosen: Array | None) -> _Misfit:
    rows, pieces = joint.approximation.rows, list(joint.pieces(points))
    assert rows is not None
    means, variances = pieces[0][1].moments()
    sds, hyper = np.sqrt(variances), [own[:1] for own in pieces[0][1].hyper]
    logs, cumulants = misfits(rows.residuals(means + sds * WIDE_NODES[:, None], hyper))
    if chosen is None:
        chosen = abs(cumulants[:3]).sum(0).argsort()[-_MOST_ROWS:]
    # Single precision halves the time, and its rounding is nothing beside the sampling error.
    standard = np.empty((points.shape[1], len(chosen)), np.float32)
    scales = np.where(sds > 0, sds, 1)[chosen]
    for some, own, noise in pieces:
        deviations = own.predictors(noise).T[chosen].T
        deviations -= means[chosen]
        deviations /= scales
        standard[some] = deviations
    # Rows whose errors are correlated change the integral by more than the sum of their parts.
    pulls = cumulants[0, chosen]
    together = (np.var(standard @ pulls.astype(np.float32), dtype=float) - pulls @ pulls) / 2
    return _Misfit(chosen, _unit(standard), cumulants[:, chosen], logs.sum() + together)


def _unit(columns: Array) -> Array:
    columns /= np.sqrt(np.einsum("dc,dc->c", columns, columns)) + 1e-30
    return columns


def _shifts(levels: Array, scores: Array, misfit: _Misfit) -> Array:
    """Return how far the sites' errors move some quantities' quantiles (Cornish-Fisher expansion).

    `scores` holds standardised draws with shape (draws, quantities), and `levels` are quantiles of
    a standard normal. The result is in sds, with shape (quantities, levels).
    """
    correlations, power, errors = _unit(scores.astype(np.float32)).T @ misfit.standard, 1.0, []
    for own in misfit.cumulants:
        power = power * correlations
        errors.append(power @ own.astype(np.float32))
    squares = levels * levels
    terms = [np.ones(len(levels)), levels / 2, (squares - 1) / 6, levels * (squares - 3) / 24]
    return np.transpose(errors) @ terms


def _corrected(rewards: Array, misfit: _Misfit) -> Array:
    """Return the reward draws, each moved as far as the sites' errors would move its quantile."""
    levels, orders = _normal_levels(len(rewards)), rewards.T.argsort()
    moved = levels + _shifts(levels, _normal_scores(rewards, orders.T), misfit)
    corrected = rewards.T.copy()
    for draws, order, places in zip(corrected, orders, moved, strict=True):
        draws[order] = np.interp(places, levels, draws[order])
    return corrected.T


def _difference(before: Array, after: Array, weights: Array, watched: Array) -> float:
    """Return the largest change in a probability between two samples of the rewards.

    `before` is equally weighted, and `after` has `weights`. It compares each arm's chance of being
    highest and of being lowest and, more loosely, the CDFs of the `watched` rewards.
    """
    gaps, arms = [], before.shape[2]
    for best in np.argmax, np.argmin:
        for old, new in zip(best(before, 2).T, best(after, 2).T, strict=True):
            change = np.bincount(new, weights, arms) - np.bincount(old, minlength=arms) / len(old)
            gaps.append(abs(change).max())
    old, new = (each.reshape(len(each), -1)[:, watched] for each in (before, after))
    for level in np.sort(old, 0)[np.array([1, 5, 9]) * len(old) // 10]:
        change = weights @ (new <= level) - (old <= level).mean(0)
        gaps.append(abs(change).max() / _LOOSER_QUANTILES)
    return max(gaps)


def sensitivity(first: Array, second: Array) -> float:
    """Return the share of a reward's variance that is due to the hyperparameters, at worst.

    The two samples of the rewards have the same noise, and different hyperparameters. The share is
    also measured after subtracting the mean over the arms, which has no effect on which is best.
    """
    watched, shares = _watched(first), []
    for centred in 0, 1:
        pair = (each - centred * each.mean(2, keepdims=True) for each in (first, second))
        left, right = (_normal_scores(each.reshape(len(each), -1)[:, watched]) for each in pair)
        shares.append(np.quantile(((left - right) ** 2).mean(0) / 2, 0.9))
    return float(min(max(shares), 1))


def _normal_levels(count: int) -> Array:
    return ndtri((np.arange(count) + 0.5) / count)


def _normal_scores(values: Array, order: Array | None = None) -> Array:
    """Replace each column by the normal quantiles of its ranks, or by zeros if it is constant."""
    scores, order = np.empty(values.shape), values.argsort(0) if order is None else order
    np.put_along_axis(scores, order, _normal_levels(len(values))[:, None], 0)
    return scores * (np.ptp(values, 0) > 0)
