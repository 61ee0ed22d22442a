"""Learns the law F of the wait for a success, jointly with each arm's rate p of successes.

A success that came between ages u and v has the likelihood p (F(v) - F(u)). A decision with no
success by age a has 1 - p F(a). Both are integrated over p, for each law in a fixed list.
"""

from dataclasses import dataclass
from functools import cache
from math import log

import numpy as np
from scipy.special import betainc, expit, logsumexp, softmax

from bayesbandits.data.types import Array
from bayesbandits.data.waits import Timing

# Ages are rounded up to these edges, so that the cost does not grow with the decisions.
_SHORTEST, _STEP = 1e-7, log(1.04)
_EDGES = np.append(0, _SHORTEST * np.exp(_STEP * np.arange(650)))
_NODES = np.linspace(-6, 6, 15)  # in sds of logit p
_ARMS_AT_ONCE = 16


@dataclass(frozen=True)
class Laws:
    """Candidates for an arm's law of the wait."""

    scales: Array
    cdf: Array  # by edge and law
    log_prior: Array
    apart: float  # the prior chance that an arm does not share the others' law
    stray: float  # the likelihood of a wait that a law all but rules out
    most_reports: float  # no law is exactly right, so an arm's reports count as at most this many


@cache
def exponential_laws() -> Laws:
    """For a `Delay`, in units of its guess: each arm's mean wait is LogNormal(0, 1)."""
    logs = np.arange(-180, 181) / 20
    cdf = -np.expm1(-_EDGES[:, None] / np.exp(logs))
    return Laws(np.exp(logs), cdf, -(logs**2) / 2 - logsumexp(-(logs**2) / 2), 1.0, 1e-12, np.inf)


@cache
def bounded_laws() -> Laws:
    """For an `Expiry`, in units of it: Weibull laws cut off there, some with a slow, flat tail."""
    shapes, shape_chances = np.array([0.5, 1, 2, 6]), np.array([0.1, 0.7, 0.15, 0.05])
    tails, tail_chances = np.array([0, 0.15, 0.5]), np.array([0.98, 0.018, 0.002])
    # Waits far below the expiry are over so soon that coarse steps will do.
    scales = np.append(np.geomspace(_SHORTEST / 4, 1e-3, 14)[:-1], np.geomspace(1e-3, 2, 35))
    scale, shape, tail = (part.ravel() for part in np.meshgrid(scales, shapes, tails))
    ages = _EDGES.clip(0, 1)[:, None]
    cdf = np.expm1(-((ages / scale) ** shape)) / np.expm1(-(scale**-shape))
    chances = np.einsum("i,j,k->ijk", shape_chances, np.ones(len(scales)), tail_chances).ravel()
    cdf = (1 - tail) * cdf + tail * ages
    return Laws(scale, cdf, np.log(chances / chances.sum()), 0.1, 1e-5, 200)


def _edge(ages: Array) -> Array:
    with np.errstate(divide="ignore"):
        steps = np.ceil(np.log(ages / _SHORTEST) / _STEP - 1e-9).clip(0, len(_EDGES) - 2)
    return (steps.astype(int) + 1) * (ages > 0)


def _by_arm(arms: Array, count: int, keys: Array, weights: Array) -> tuple[Array, Array]:
    """Return the distinct keys, and the total weight by arm and key."""
    used = np.flatnonzero(np.bincount(keys, minlength=1))
    places = np.zeros(used.max(initial=0) + 1, int)
    places[used] = np.arange(len(used))
    totals = np.bincount(arms * len(used) + places[keys], weights, count * len(used))
    return used, totals.reshape(count, len(used))


@dataclass(frozen=True)
class Decisions:
    """Arrays by decision. A reported failure counts as no success so far."""

    count: int  # of the arms
    arms: Array
    weights: Array
    timing: Timing  # in the laws' units
    succeeded: Array
    failed: Array
    young: Array  # the others have been learned, and tell only of the waits


class WaitEvidence:
    """What some decisions say, as arrays by arm and law."""

    def __init__(self, laws: Laws, decisions: Decisions) -> None:
        self._laws, count, arms, weights = laws, decisions.count, decisions.arms, decisions.weights
        came, quiet = decisions.succeeded, decisions.young & ~decisions.succeeded
        high = _edge(decisions.timing.by[came]).clip(1)
        low = np.minimum(_edge(decisions.timing.after[came]), high - 1)
        spans, reports = _by_arm(arms[came], count, (high - low) * len(_EDGES) + low, weights[came])
        lengths, lows = np.divmod(spans, len(_EDGES))
        self._of_waits = reports @ np.log(laws.cdf[lows + lengths] - laws.cdf[lows] + laws.stray)
        self._power = np.minimum(1, laws.most_reports / reports.sum(1).clip(1))[:, None]

        self.quiet_edges = _edge(decisions.timing.ages[quiet])
        edges, waiting = _by_arm(arms[quiet], count, self.quiet_edges, weights[quiet])
        first, second = waiting @ laws.cdf[edges], waiting @ laws.cdf[edges] ** 2
        # An arm's quiet decisions act as `_size` of them that all have F = `_arrived`. This is
        # exact if they have one age, and to second order in p otherwise.
        self._arrived = (second / first.clip(1e-100)).clip(1e-100, 1)
        self._size = first / self._arrived
        self.quiet = waiting.sum(1)
        self.successes = np.bincount(arms, weights * (came & decisions.young), count)
        self._failures = np.bincount(arms, weights * (quiet & decisions.failed), count)

    def _of_quiet(self, arms: slice, rates: Array, others: Array) -> Array:
        """Return the quiet decisions' log likelihood. `others` is 1 - `rates`."""
        size, arrived = self._size[arms], self._arrived[arms]
        unheard = others + rates * (1 - arrived)
        logp = size * np.log(unheard)
        if self._failures[arms].any():
            # Only a decision that is still silent can hold a success that is yet to come.
            total, failures = self.quiet[arms, None], self._failures[arms, None]
            share = (others * (total - size + size / unheard) / total.clip(1e-100)).clip(0, 1)
            enough = betainc(failures.clip(1e-100), total - failures + 1, share)
            logp += np.log(enough.clip(1e-300)) * (failures > 0)
        return logp

    def posterior(self, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """Return each arm's mean and variance of p, and its mean F by edge, under Beta priors."""
        blocks = (slice(at, at + _ARMS_AT_ONCE) for at in range(0, len(a), _ARMS_AT_ONCE))
        parts = [self._integrate(arms, a[arms, None], b[arms, None]) for arms in blocks]
        evidence, means, variances = np.concatenate(parts, 1)
        chances = self._pooled(self._power * (evidence + self._of_waits))
        mean = np.vecdot(chances, means)
        variance = np.vecdot(chances, variances + (means - mean[:, None]) ** 2)
        return mean, variance, chances @ self._laws.cdf.T

    def _integrate(self, arms: slice, a: Array, b: Array) -> Array:
        """Sum over a grid of logit p about its mode, which is the root of a quadratic."""
        size, arrived, a = self._size[arms], self._arrived[arms], a + self.successes[arms, None]
        middle = a + b + arrived * (a + size)
        root = np.sqrt((middle**2 - 4 * a * arrived * (a + b + size)).clip(0))
        p = (2 * a / (middle + root)).clip(1e-12, 1 - 1e-12)
        bend = size * arrived * (1 - 2 * p + arrived * p**2) / (1 - p * arrived) ** 2
        sd = (p * (1 - p) * (a + b + bend)).clip(0.1) ** -0.5
        logits = np.log(p / (1 - p)) + sd * _NODES[:, None, None]
        rates, others = expit(logits), expit(-logits)
        logp = a * np.log(rates) + b * np.log(others) + self._of_quiet(arms, rates, others)
        top = logp.max(0)
        weights = np.exp(logp - top)
        total = weights.sum(0)
        mean = (weights * rates).sum(0) / total
        variance = (weights * (rates - mean) ** 2).sum(0) / total
        return np.array([top + np.log(total * sd), mean, variance])

    def _pooled(self, evidence: Array) -> Array:
        """Return each arm's posterior over the laws, where most arms are likely to share one."""
        log_prior, apart = self._laws.log_prior, self._laws.apart
        # Each arm's likelihood of a law, relative to that of having its own.
        ratios = np.exp(evidence - logsumexp(evidence + log_prior, 1, keepdims=True))
        votes = np.log((1 - apart) * ratios + apart)
        shared = softmax(log_prior + votes.sum(0) - votes, 1)
        chances = ratios * ((1 - apart) * shared + apart * np.exp(log_prior))
        return chances / chances.sum(1, keepdims=True)

    def draw_scales(self, arm: int, rates: Array, rng: np.random.Generator) -> Array:
        """Draw the scale of an arm's own law, once for each draw of its rate."""
        laws, rates = self._laws, rates.clip(0, 1 - 1e-12)[:, None, None]
        logp = self._of_quiet(slice(arm, arm + 1), rates, 1 - rates)[:, 0]
        logp += laws.log_prior + self._of_waits[arm]
        picks = (logp + rng.gumbel(size=logp.shape)).argmax(1)
        step = laws.scales[1] / laws.scales[0]
        return laws.scales[picks] * step ** rng.uniform(-0.5, 0.5, len(picks))
