"""Lets any engine learn from decisions that may yet end in a success.

Let p be the chance of a success, and F the CDF of the wait for it. A decision with no success by
age a has the likelihood 1 - p F(a), which few engines can represent. So these decisions enter as
ordinary successes and failures, with weights. The weights give each arm's p the mean and variance
that it has under the true likelihood, with F unknown. That is one step of expectation propagation.

`waits.py` defines *young* and *quiet* decisions, and `laws.py` the *edges* at which F is
tabulated.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.fields import Field
from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.base import BaseEngine
from bayesbandits.inference.draws import Draws, ThetaDraws
from bayesbandits.inference.laws import Laws
from bayesbandits.inference.pooling import Pooling
from bayesbandits.inference.rewards import few_draws
from bayesbandits.inference.waits import Decisions, WaitEvidence

_DRAWS_FOR_A_RATE, _DRAWS_FOR_A_ROW = 500, 32
_ROWS_FOR_RATES, _ROWS_AT_ONCE = 512, 4096
# An arm's failures are shared among its contexts according to their chances of success. A fit
# changes those chances, so it is repeated until the shares move by less than this many standard
# errors.
_CONVERGED, _MOST_FITS = 0.3, 6
_NEGLIGIBLE, _NEWEST = 1e-6, 1000


def _matching(
    evidence: WaitEvidence, a: Array, b: Array, pooling: Pooling | None = None
) -> tuple[Array, Array, Array, Array]:
    """Find the pseudo-counts that give each arm's rate its posterior mean and variance.

    The prior is Beta(a, b). Return, for each arm: the weight of one success, the total weight of
    the failures, the posterior mean of the rate, and F at each edge.
    """
    rates = evidence.posterior(a, b, pooling.repeats if pooling else 1.0)
    mean, variance = rates.mean, rates.within + rates.between
    # Where no weights can match the variance too, the mean is still matched.
    size, odds = mean * (1 - mean) / variance - 1, (1 - mean) / mean
    successes = np.clip(np.maximum(mean * size, b / odds) - a, 0, evidence.successes)
    failures = np.clip((a + successes) * odds - b, 0, evidence.quiet)
    if pooling:
        kept = pooling.share_to_keep(rates, a + b, successes + failures)
        successes, failures = kept * successes, kept * failures
    return successes / evidence.successes.clip(1e-300), failures, mean, rates.cdf


def weights_for_amounts(decisions: Decisions, settled: Array, laws: Laws) -> Array:
    """Return each decision's weight as a row, for an outcome that is a count or an amount.

    Only young decisions get a weight above 0. A success is any value other than the one assumed
    when no report comes. The weights are right if a wait does not depend on its amount. No model
    gives the chance of such a success, so its Beta prior is counted from each arm's `settled`
    decisions, whose outcomes are final.
    """
    arms, weights, count = decisions.arms, decisions.weights, decisions.count
    evidence, came = WaitEvidence(laws, decisions), decisions.succeeded
    a, b = (0.5 + np.bincount(arms, weights * (settled & own), count) for own in (came, ~came))
    each, failures, rates, cdf = _matching(evidence, a, b)
    quiet = decisions.young & ~came
    found = weights * each[arms] * (decisions.young & came)
    arms = arms[quiet]
    arrived = cdf[arms, evidence.quiet_edges].clip(1e-9, 1)
    shares = weights[quiet] * arrived / (1 - rates[arms] * arrived).clip(1e-9)
    found[quiet] = shares * (failures / np.bincount(arms, shares, count).clip(1e-100))[arms]
    return found


class CensoredRows:
    """Turns the young decisions of one yes-or-no outcome into weighted rows for an engine.

    `silent` is the value of the outcome if no report ever comes. A success is the opposite value.
    """

    def __init__(
        self, outcome: Field, silent: int, inputs: Columns, decisions: Decisions, laws: Laws
    ) -> None:
        """`inputs` has the young decisions' values of each input that the outcome depends on."""
        self._outcome, self._values = outcome.name, np.array([1 - silent, silent], outcome.dtype)
        self._silent, self._decisions, self._count = silent, decisions, decisions.count
        self.evidence = WaitEvidence(laws, decisions)
        self._arms, self._inputs = decisions.arms[decisions.young], inputs
        self._weights = decisions.weights[decisions.young]

    @cached_property
    def _contexts(self) -> tuple[Array, Array]:
        """Group the young decisions that have the same arm and inputs.

        Return the index of one decision from each group, and the group of each decision.
        """
        examples = np.full(self._count, -1)
        examples[self._arms] = np.arange(len(self._arms))
        if all((c == c[examples[self._arms]]).all() for c in self._inputs.values()):
            return examples[examples >= 0], (examples >= 0).cumsum()[self._arms] - 1
        columns = {**self._inputs, "::arm": self._arms}
        return Batch(self._outcome, columns, self._weights).groups(list(columns))

    @property
    def size(self) -> int:
        """The number of distinct rows."""
        return len(self._contexts[0])

    def _chances(self, draws: Draws, rows: Array) -> Array:
        """Return the chance of success of some young decisions, with shape (draws, rows)."""
        columns = {name: column[rows] for name, column in self._inputs.items()}
        chances = draws.values(columns, len(rows), self._outcome).clip(1e-9, 1 - 1e-9)
        return 1 - chances if self._silent else chances

    def rates(self, draws: Draws) -> Array:
        """Return each arm's mean chance of success, with shape (draws, arms).

        The mean is over an evenly spaced sample of the arm's young decisions. An arm with none gets
        0.5.
        """
        sizes = np.bincount(self._arms, minlength=self._count)
        rates = np.full((len(draws.weights), self._count), 0.5)
        present = np.flatnonzero(sizes)
        if not present.size:
            return rates
        each = 1 if self.size == len(present) else max(1, _ROWS_FOR_RATES // len(present))
        places = (sizes[present, None] * (np.arange(each) + 0.5) / each).astype(int)
        places += (sizes.cumsum() - sizes)[present, None]
        rows = self._arms.astype(np.min_scalar_type(self._count)).argsort(kind="stable")[places]
        rates[:, present] = self._chances(draws, rows.ravel()).reshape(-1, *rows.shape).mean(2)
        return rates

    def late_successes(
        self, draws: Draws, silent: Array, older: Array, rng: np.random.Generator
    ) -> tuple[int, Array]:
        """Count the unsettled decisions with no report, and the successes still to come.

        The second result is an expected number for each draw. Here `silent` is a boolean mask of
        the decisions with no report, and `older` is a time to add to each decision's age. Both
        cover all the decisions, settled or not.
        """
        young = self._decisions.young
        rows, ages = np.flatnonzero(silent[young]), (self._decisions.timing.ages + older)[young]
        # The newest rows matter most, so only the earlier ones are sampled.
        earlier, newest = rows[:-_NEWEST], rows[-_NEWEST:]
        sampled = earlier[:: 1 + len(earlier) // _NEWEST]
        weights = np.append(
            np.full(len(sampled), len(earlier) / max(len(sampled), 1)), np.ones(len(newest))
        )
        some, expected = np.append(sampled, newest), np.zeros(len(draws.weights))
        if len(some):
            rates, chances = self.rates(draws), self._chances(draws, some)
        for arm in np.unique(self._arms[some]).tolist():
            own = self._arms[some] == arm
            arrived = self.evidence.draw_arrived(arm, rates[:, arm], ages[some[own]], rng)
            p = chances[:, own]
            expected += (p * (1 - arrived) / (1 - p * arrived)) @ weights[own]
        return len(rows), expected

    def _pseudo_counts(self, draws: Draws) -> tuple[Array, Array, Array, Array]:
        """Return the results of `_matching`, under a Beta prior fitted to draws of each rate."""
        rates = self.rates(draws)
        mean = draws.weights @ rates
        size = mean * (1 - mean) / (draws.weights @ (rates - mean) ** 2 + 1e-300) - 1
        # An estimator's replicates are no posterior, and can agree on a rate that is far off.
        size = size.clip(1, 1e6 if isinstance(draws, ThetaDraws) else 2)
        a, b = (mean * size).clip(0.5), ((1 - mean) * size).clip(0.5)
        pooling = None
        if self.evidence.shares_a_law and isinstance(draws, ThetaDraws):
            pooling = Pooling.find(rates, draws.weights, self.evidence.quiet)
        return _matching(self.evidence, a, b, pooling)

    def fit(
        self,
        base: BaseEngine,
        others: Sequence[Batch],
        guess: BaseEngine | None,
        rng: np.random.Generator,
    ) -> BaseEngine | None:
        """Return `base` fitted to these rows and `others`, or None if there are no rows.

        `guess` is an earlier result to start from, if there is one.
        """
        arms, (rows, places) = self._arms, self._contexts
        each, failures, rates, cdf = self._pseudo_counts(few_draws(base, _DRAWS_FOR_A_RATE, rng))
        quiet = ~self._decisions.succeeded[self._decisions.young]
        successes = np.bincount(places, self._weights * ~quiet) * each[arms[rows]]
        arrived = cdf[arms[quiet], self.evidence.quiet_edges].clip(1e-9, 1)

        def failures_by_row(chances: Array) -> Array:
            """Share each arm's total weight of failures among its distinct rows.

            The shares are in proportion to the weights w for which w log(1 - p) has the same
            derivative in p as log(1 - p F).
            """
            own = chances[places[quiet]]
            weights = self._weights[quiet] * arrived * (1 - own) / (1 - own * arrived)
            weights = np.bincount(places[quiet], weights, len(rows))
            totals = np.bincount(arms[rows], weights, self._count)
            return weights * (failures / totals.clip(1e-100))[arms[rows]]

        def fit(failures: Array, scales: Array | float = 1.0) -> BaseEngine | None:
            batches = [self._batch(scales * successes, scales * failures), *others]
            return base.fit([b for b in batches if len(b)]) if any(map(len, batches)) else None

        rates = rates[arms[rows]]
        if len(rows) == len(np.unique(arms[rows])) or not failures.any():
            return fit(failures_by_row(rates))
        typical = np.bincount(arms[quiet], arrived, self._count) / np.bincount(
            arms[quiet], minlength=self._count
        ).clip(1)
        seed, last = rng.integers(2**63), None
        chances = self._means(guess, seed) if guess else rates
        weights = failures_by_row(chances)
        for _ in range(_MOST_FITS):
            # Silence tells least where a success is likely, so such rows count for less.
            own, usual = ((1 - p) / (1 - p * typical[arms[rows]]) for p in (chances, rates))
            engine = fit(weights, np.minimum(own / usual, 1))
            if engine is None:
                break
            chances = self._means(engine, seed)
            wanted, total = failures_by_row(chances), weights.sum()
            if abs(wanted - weights).sum() <= max(_CONVERGED * total**0.5, 0.003 * total):
                break
            extrapolated = _extrapolated(weights, wanted, last)
            last = weights, wanted
            weights = extrapolated
        return engine

    def _means(self, engine: BaseEngine, seed: Any) -> Array:
        rows = self._contexts[0]
        draws = few_draws(engine, _DRAWS_FOR_A_ROW, np.random.default_rng(seed))
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        return np.concatenate([draws.weights @ self._chances(draws, part) for part in parts])

    def _batch(self, successes: Array, failures: Array) -> Batch:
        """Return a batch with a weighted success and a weighted failure for each distinct row.

        The rows stay in the order in which they were played, which matters to a Kalman filter.
        """
        order = self._contexts[0].argsort()
        rows = self._contexts[0][order].repeat(2)
        columns = {name: column[rows] for name, column in self._inputs.items()}
        columns[self._outcome] = np.tile(self._values, len(order))
        weights = np.column_stack([successes, failures])[order].ravel()
        return Batch(self._outcome, columns, weights).take(weights > _NEGLIGIBLE)


def _extrapolated(used: Array, wanted: Array, last: tuple[Array, Array] | None) -> Array:
    """Take a secant step toward the weights' fixed point, as plain iteration can be slow.

    A fit with the weights `used` implied the weights `wanted`. `last` is the previous such pair.
    """
    if last is None:
        return wanted
    step = used - last[0]
    slope = np.clip((wanted - last[1]) @ step / (step @ step + 1e-300), 0, 0.8)
    return np.maximum(used + (wanted - used) / (1 - slope), wanted / 4)
