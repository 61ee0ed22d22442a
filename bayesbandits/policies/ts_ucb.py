"""TS-UCB (Baek and Farias, arXiv 2006.06372)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import require_size
from bayesbandits.inference import rewards as posterior
from bayesbandits.policies.scoring import Scorer, ScoringPolicy, ThompsonChoices
from bayesbandits.policies.situation import Situation

# When pending decisions narrow an sd, the prior counts as this many pulls.
_PRIOR_PULLS = 2
# Many repeats of a choice share this many draws of the best reward.
_MOST_DRAWS = 2000
_MOST_PENDING_POINTS = 256
# This is added to each sd, so that the index is finite even if a reward is known exactly.
_LEAST_SD = 1e-150


@dataclass(kw_only=True)
class TSUCB(ScoringPolicy):
    """Play the arm with the least (f - mean) / sd, where f estimates the best reward.

    The mean and sd are those of the arm's posterior, and f is the average, over a few posterior
    draws, of the best reward. It takes any model that `ThompsonSampling` does, and usually has
    less regret, because it explores an arm only while the arm's upper bound is among the highest.

    Parameters
    ----------
    draws : int, default 8
        The number of posterior draws that f averages. With more, the choice is less random.

    Notes
    -----
    Pending decisions narrow an arm's sd as if they were pulls, so a batch spreads over the arms.
    Under an `Expiry` or a `Delay` the posterior already allows for earlier pending decisions, so
    only those made in the same call narrow the sd. Many arms have a chance of exactly 0, so give
    the bandit a `floor` if its log is meant for off-policy evaluation.

    The rule is the same as playing the highest mean + z × sd, for the z at which that equals f.
    In a region, under a `Budget`, or under a `Constraint` with no `chance`, the bandit first makes
    `draws` Thompson choices within the limits. z is then how far those choices' drawn rewards lie
    above their means, in sds. The bandit plays the highest mean + z × sd within the limits.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), bb.TSUCB(), seed=0)
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0, 1], "n": [50, 50]}, count="n")
    >>> bandit.select().arm
    'B'
    """

    needs = ("posterior", "counts")
    _from_model = ("_reads_pending_rows",)
    _scores_are_rewards = True
    draws: int = 8

    def __post_init__(self) -> None:
        require_size("draws", self.draws)

    def _bind(self, model: Model, sign: int) -> None:
        self._reads_pending_rows = model.arms.region is not None

    def _bounds(
        self, situation: Situation, rng: np.random.Generator, repeats: int
    ) -> tuple[Array, Array, Array]:
        """Return the scores' posterior means and sds, and `repeats` estimates of the best score."""
        size = max(self.draws, min(repeats * self.draws, _MOST_DRAWS))
        engine, sign = situation._agent.posterior, situation.sign
        means, sds, rewards = posterior.moments_and_draws(engine, *situation._rows(), rng, size)
        best = rewards.max(1) if sign > 0 else -rewards.min(1)
        if repeats == 1:
            targets = best.sum(keepdims=True) / size
        else:
            targets = best[rng.integers(size, size=(repeats, self.draws))].mean(1)
        if targets.item(0) != targets.item(0) or repeats > 1:
            situation._scores(rewards, np.ones(size))  # names an arm whose reward is NaN
        if situation.total_pending:
            sds = sds * _narrowing(*_counts(situation))
        return means if sign > 0 else -means, sds + _LEAST_SD, targets

    def _scores(self, situation: Situation, rng: np.random.Generator, repeats: int) -> Array:
        means, sds, targets = self._bounds(situation, rng, repeats)
        return (means - targets[:, None]) / sds

    def _set_scores(self, situation: Situation, rng: np.random.Generator) -> Array:
        means, sds, target = self._bounds(situation, rng, 1)
        return means + max(((target - means) / sds).min(), 0) * sds

    def _scorer(
        self,
        situation: Situation,
        rng: np.random.Generator,
        repeats: int,
        thompson: ThompsonChoices | None,
    ) -> Scorer:
        assert thompson is not None
        moments = _moments(situation, rng)
        size = max(self.draws, min(repeats * self.draws, _MOST_DRAWS))
        columns, mixes, scores = thompson(size)
        means, sds = moments(columns, mixes.shape[1])
        gains, widths = np.vecdot(mixes, scores - means), mixes @ sds
        picks = rng.integers(len(gains), size=(repeats, self.draws)) if repeats > 1 else None
        levels = gains[picks].sum(1).clip(0) / (widths[picks].sum(1) + _LEAST_SD)

        def bounds(columns: Columns, n: int) -> Array:
            means, sds = moments(columns, n)
            return means + levels[:, None] * sds

        return bounds


def _counts(situation: Situation) -> tuple[Array, Array]:
    """Return each candidate's counts of decisions that the posterior has and has not learned from.

    Under an `Expiry` or a `Delay`, the posterior also learns from the lack of a report. A decision
    that still awaits its outcome then counts as learned, unless it was made in the current batch.
    """
    agent: Any = situation._agent
    if agent.censored is None:
        return situation.pulls, situation.pending
    tally = agent.tally
    earlier = tally.pending if tally.before_batch is None else tally.before_batch
    earlier = np.pad(earlier, (0, len(tally.pending) - len(earlier)))[situation._codes]
    return situation.pulls + earlier, situation.pending - earlier


def _narrowing(pulls: Array | float, pending: Array) -> Array:
    return np.sqrt((pulls + _PRIOR_PULLS) / (pulls + _PRIOR_PULLS + pending))


def _moments(
    situation: Situation, rng: np.random.Generator
) -> Callable[[Columns, int], tuple[Array, Array]]:
    """Return a function that gives the posterior mean and sd of the score at rows of inputs.

    Every call uses the same draws, as a search needs. Pending decisions narrow the sds.
    """
    agent = situation._agent
    draws = posterior.few_draws(agent.posterior, posterior.DRAWS_FOR_MOMENTS, rng)
    reads, fields = agent.model.schema.reward_reads, agent.model.schema.inputs
    pulls, pending = (own.sum() for own in _counts(situation))
    newest = agent.pending_rows[-round(pending) :] if round(pending) else ()
    waiting = [row for row in newest if row.keys() >= set(reads)]

    def deviations(columns: Columns, n: int) -> tuple[Array, Array, Array]:
        scores = agent.sign * draws.values(columns, n)
        means = draws.weights @ scores
        return means, np.sqrt(draws.weights @ (scores - means) ** 2) + _LEAST_SD, scores - means

    if waiting:
        some = waiting[-_MOST_PENDING_POINTS:]
        points = {x: np.array([row[x] for row in some], fields[x].dtype) for x in reads}
        _, scales, at_pending = deviations(points, len(some))
        at_pending = (draws.weights[:, None] * at_pending / scales).T

    def moments(columns: Columns, n: int) -> tuple[Array, Array]:
        means, sds, own = deviations(columns, n)
        if waiting:  # a pending point counts by its squared correlation with each row's reward
            nearby = ((at_pending @ own / sds) ** 2).mean(0) * len(waiting)
            return means, sds * _narrowing(pulls, nearby)
        if situation._arms.region:
            return means, sds
        return means, sds * np.resize(_narrowing(*_counts(situation)), n)

    return moments
