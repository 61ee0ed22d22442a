"""Learns the CDF F of the wait for a success, jointly with each arm's rate p of successes.

A success that came between ages u and v has the likelihood p (F(v) - F(u)). A decision with no
success by age a has 1 - p F(a). Both are integrated over p, for each candidate F in a fixed list.
`laws.py` has those candidates, called *laws*, and tabulates them at ages called *edges*.

A decision is *young* until the engine has learned its outcome as final. A young decision with no
success so far is *quiet*.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, expit, logsumexp, softmax

from bayesbandits.data.types import Array
from bayesbandits.data.waits import Timing
from bayesbandits.inference.laws import EDGES, Laws, edge_of

_NODES = np.linspace(-6, 6, 15)  # in sds of logit p
_ARMS_AT_ONCE, _UNLIKELY, _GROUPS_OF_RATES = 16, 1e-5, 32


def _by_arm(arms: Array, count: int, keys: Array, weights: Array) -> tuple[Array, Array]:
    """Return the distinct keys, and the total weights with shape (arms, distinct keys)."""
    used = np.flatnonzero(np.bincount(keys, minlength=1))
    places = np.zeros(used.max(initial=0) + 1, int)
    places[used] = np.arange(len(used))
    totals = np.bincount(arms * len(used) + places[keys], weights, count * len(used))
    return used, totals.reshape(count, len(used))


@dataclass(frozen=True)
class Decisions:
    """Some decisions, as arrays with one element for each.

    A reported failure counts as no success so far.
    """

    count: int  # of the arms
    arms: Array
    weights: Array
    timing: Timing  # in the laws' units
    succeeded: Array
    failed: Array
    young: Array  # the others have been learned, and tell only of the waits


class Rates(NamedTuple):
    """The posterior of each arm's rate of successes. Its variance is `within` + `between`."""

    mean: Array
    within: Array  # the variance that would be left if the law were known
    between: Array  # the variance that comes from not knowing the law
    cdf: Array  # the mean of F, by arm and edge


class WaitEvidence:
    """The likelihood of some decisions, held as arrays with shape (arms, laws)."""

    def __init__(self, laws: Laws, decisions: Decisions) -> None:
        self._laws, self.shares_a_law = laws, laws.own_law_chance < 1
        count, arms, weights = decisions.count, decisions.arms, decisions.weights
        came, quiet = decisions.succeeded, decisions.young & ~decisions.succeeded
        ages, after, by = (edge_of(part[came]) for part in decisions.timing)
        by, ages = by.clip(1), ages.clip(1)
        low = np.minimum(after, by - 1) // laws.bin * laws.bin
        high = np.minimum(-(-by // laws.bin) * laws.bin, np.maximum(ages, by))
        spans, reports = _by_arm(arms[came], count, (high - low) * len(EDGES) + low, weights[came])
        lengths, lows = np.divmod(spans, len(EDGES))
        # A stray report is no likelier than any other to have come by now.
        edges, shares = np.unique(ages, return_counts=True)
        stray = laws.stray * (shares / max(len(ages), 1)) @ laws.cdf[edges] + 1e-300
        self._of_waits = reports @ np.log(abs(laws.cdf[lows + lengths] - laws.cdf[lows]) + stray)
        self._power = np.minimum(1, laws.most_reports / reports.sum(1).clip(1))[:, None]

        self.quiet_edges = edge_of(decisions.timing.ages[quiet])
        edges, waiting = _by_arm(arms[quiet], count, self.quiet_edges, weights[quiet])
        first, second = waiting @ laws.cdf[edges], waiting @ laws.cdf[edges] ** 2
        # An arm's quiet decisions act as `_size` of them that all have F = `_arrived`. This is
        # exact if they have one age, and to second order in p otherwise.
        self._arrived = (second / first.clip(1e-100)).clip(1e-100, 1)
        self._size = first / self._arrived
        self.quiet = waiting.sum(1)
        self.successes = np.bincount(arms, weights * (came & decisions.young), count)
        self._failures = np.bincount(arms, weights * (quiet & decisions.failed), count)

    def _of_quiet(self, arms: slice, laws: Array | slice, rates: Array, others: Array) -> Array:
        """Return the quiet decisions' log likelihood. `others` is 1 - `rates`."""
        size, arrived = self._size[arms, laws], self._arrived[arms, laws]
        unheard = others + rates * (1 - arrived)
        logp = size * np.log(unheard)
        if self._failures[arms].any():
            # Only a decision that is still silent can hold a success that is yet to come.
            total, failures = self.quiet[arms, None], self._failures[arms, None]
            share = (others * (total - size + size / unheard) / total.clip(1e-100)).clip(0, 1)
            enough = betainc(failures.clip(1e-100), total - failures + 1, share)
            logp += np.log(enough.clip(1e-300)) * (failures > 0)
        return logp

    def posterior(self, a: Array, b: Array, repeats: Array | float = 1.0) -> Rates:
        """Return the posterior of each arm's p, under Beta priors.

        Arms that share parameters have, in effect, copies of one prior. `repeats` gives the number
        of copies for each arm, so that the laws' posterior counts that prior only once.
        """

        def chances_of_laws(found: Array) -> Array:
            evidence, means, _, widths = found
            scale = self._laws.ignores_scale * np.log(means)
            # The prior's mass under the likelihood's peak is its height there, times that width.
            prior = a[:, None] * np.log(means) + b[:, None] * np.log1p(-means) + np.log(widths)
            extra_copies = np.reshape(1 - 1 / repeats, (-1, 1))
            return self._pooled(evidence - scale - (prior - scale) * extra_copies)

        # The mode alone shows which laws are likely enough to be worth a whole grid.
        found = self._integrate(a, b, slice(None), np.zeros(1))
        likely = np.flatnonzero(chances_of_laws(found).max(0) > _UNLIKELY)
        found[..., likely] = self._integrate(a, b, likely, _NODES)
        chances, means, variances = chances_of_laws(found), found[1], found[2]
        mean = np.vecdot(chances, means)
        between = np.vecdot(chances, (means - mean[:, None]) ** 2)
        return Rates(mean, np.vecdot(chances, variances), between, chances @ self._laws.cdf.T)

    def _integrate(self, a: Array, b: Array, laws: Array | slice, nodes: Array) -> Array:
        """Return the log evidence, the mean and variance of p, and the sd of logit p at its mode.

        The result has shape (4, arms, laws).
        """
        blocks = (slice(at, at + _ARMS_AT_ONCE) for at in range(0, len(a), _ARMS_AT_ONCE))
        parts = [self._on_grid(arms, laws, a[arms, None], b[arms, None], nodes) for arms in blocks]
        return np.concatenate(parts, 1)

    def _on_grid(self, arms: slice, laws: Array | slice, a: Array, b: Array, nodes: Array) -> Array:
        """Return the results of `_integrate` for some arms, by summing over a grid of logit p.

        The grid is centred on the mode, which is the root of a quadratic.
        """
        size, arrived = self._size[arms, laws], self._arrived[arms, laws]
        a = a + self.successes[arms, None]
        middle = a + b + arrived * (a + size)
        root = np.sqrt((middle**2 - 4 * a * arrived * (a + b + size)).clip(0))
        p = (2 * a / (middle + root)).clip(1e-12, 1 - 1e-12)
        bend = size * arrived * (1 - 2 * p + arrived * p**2) / (1 - p * arrived) ** 2
        sd = (p * (1 - p) * (a + b + bend)).clip(0.1) ** -0.5
        logits = np.log(p / (1 - p)) + sd * nodes[:, None, None]
        rates, others = expit(logits), expit(-logits)
        logp = a * np.log(rates) + b * np.log(others) + self._of_quiet(arms, laws, rates, others)
        top = logp.max(0)
        weights = np.exp(logp - top)
        total = weights.sum(0)
        mean = (weights * rates).sum(0) / total
        variance = (weights * (rates - mean) ** 2).sum(0) / total
        evidence = top + np.log(total * sd / np.exp(-(nodes**2) / 2).sum())
        return np.array([evidence, mean, variance, sd])

    def _pooled(self, of_rates: Array) -> Array:
        """Return each arm's posterior over the laws, where most arms are likely to share one."""
        log_prior, own_law_chance = self._laws.log_prior, self._laws.own_law_chance
        evidence = (of_rates + self._of_waits) * self._power
        # Each arm's likelihood of a law, relative to that of having its own.
        ratios = np.exp(evidence - logsumexp(evidence + log_prior, 1, keepdims=True))
        votes = np.log((1 - own_law_chance) * ratios + own_law_chance)
        shared = softmax(log_prior + votes.sum(0) - votes, 1)
        chances = ratios * ((1 - own_law_chance) * shared + own_law_chance * np.exp(log_prior))
        return chances / chances.sum(1, keepdims=True)

    def _draw_laws(
        self, arm: int, rates: Array, rng: np.random.Generator, among: slice = slice(None)
    ) -> Array:
        """Draw an arm's law once for each draw of its rate, from that arm's reports alone.

        The results are positions in `among`, the laws to choose from.
        """
        # There are many laws, so draws with nearly the same rate share one pass over them.
        groups = np.array_split(rates.argsort(), min(len(rates), _GROUPS_OF_RATES))
        middles = rates[[group[len(group) // 2] for group in groups], None, None].clip(0, 1 - 1e-12)
        logp = self._of_quiet(slice(arm, arm + 1), among, middles, 1 - middles)[:, 0]
        logp = self._laws.log_prior[among] + self._power[arm] * (logp + self._of_waits[arm, among])
        cumulative = np.exp((logp - logp.max(1, keepdims=True)).clip(-50)).cumsum(1)
        picks = np.empty(len(rates), int)
        for group, sums in zip(groups, cumulative, strict=True):
            picks[group] = sums.searchsorted(sums[-1] * rng.random(len(group)))
        return picks

    def draw_means(self, arm: int, rates: Array, rng: np.random.Generator, among: slice) -> Array:
        """Under `delay_laws`, draw an arm's mean wait once for each draw of its rate."""
        assert self._laws.log_means is not None
        picks = self._draw_laws(arm, rates, rng, among)
        return np.exp(rng.uniform(*self._laws.log_means[:, among][:, picks]))

    def draw_arrived(self, arm: int, rates: Array, ages: Array, rng: np.random.Generator) -> Array:
        """Draw an arm's F at some ages once for each of `rates`, with shape (rates, ages)."""
        return self._laws.cdf[edge_of(ages), self._draw_laws(arm, rates, rng)[:, None]]
