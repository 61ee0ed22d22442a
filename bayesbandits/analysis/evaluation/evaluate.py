"""Off-policy evaluation: estimates what a policy would have earned, from another policy's log."""

from typing import Any

import numpy as np
import pandas as pd

from bayesbandits.analysis.evaluation.log import NO_BOUNDS, Log, read_log, was_learned
from bayesbandits.analysis.evaluation.play import frozen_chances, predictions, replay_learning
from bayesbandits.analysis.evaluation.scores import Overlap, Scorer
from bayesbandits.data.members import find_newcomers
from bayesbandits.errors import is_number, require_count, require_flag, warn
from bayesbandits.loop import changing
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection


class OverlapWarning(UserWarning):
    """A log has too few rounds in which it chose as the evaluated policy would.

    Notes
    -----
    `evaluate` warns if the policy gives over 1% of its rounds to arms that the log lacks, or if the
    importance weights average significantly less than 1. It then widens the intervals, to allow any
    reward in the rounds that the log does not cover. It warns if the weights average significantly
    more than 1, as the propensities and the intervals are then wrong. It also warns if the
    effective sample size is under 100 and under half the rows.

    Examples
    --------
    >>> import warnings
    >>> import bayesbandits as bb
    >>> log = {"arm": ["A"] * 200, "reward": [0, 1] * 100, "propensity": [1.0] * 200}
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     table = bb.evaluate(bb.Bandit(["A", "B"], bb.UCB()), log, bounds=(0, 1))
    >>> caught[0].category is bb.OverlapWarning
    True
    """


def evaluate(
    bandit: Any,
    log: Any,
    *,
    learning: bool = False,
    reward: str | None = None,
    bounds: tuple[float, float] | None = None,
    level: float = 0.9,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate the mean reward per round that a bandit would have earned in a log's rounds.

    The bandit is not changed. It must not have learned from the log, or it will look better than
    it is. The log may come from an adaptive policy, if it is in the order of the decisions and
    each propensity is the true probability with which that row's arm was chosen.

    Parameters
    ----------
    bandit : Bandit
        It is offered each round's available arms, except the retired ones.
    log : pandas.DataFrame or dict of arrays
        A row for each decision, with the columns that `Bandit.learn` takes and a column
        "propensity". `Bandit.history` returns such a table. Rows with no outcome are left out. So
        are rows that were given to `learn` and not chosen by a bandit, which a history marks with
        "past" in its column "status". If the log was made under an `Expiry`, the first decision
        that still awaits its outcome is left out, with all the later ones. A column "available" may
        list each row's arms, with None for all of them.
    learning : bool, default False
        By default the policy is frozen as it is now. If True, a copy of the bandit plays through
        the log, and learns from rounds in which it chooses the logged arm. The only estimate is
        then "replay", its mean reward over those rounds.
    reward : str, optional
        A column with each row's reward. By default the model works it out from the outcomes.
    bounds : (float, float), optional
        The lowest and highest reward that one round can give. They follow from a model with
        Bernoulli outcomes, unless the size of the reward depends on the context. Without bounds,
        the intervals are NaN.
    level : float, default 0.9
        The intervals' coverage.
    seed : int, default 0

    Returns
    -------
    pandas.DataFrame
        A row for each estimator ("replay", "ips", "snips", "doubly_robust"): the `estimate`; its
        interval, `lower` to `upper`; `ess`, the effective sample size; and the `rows` that it used.
        `attrs` has the count of `pending` rows, and the log's own mean reward as `logged`.

    Warns
    -----
    OverlapWarning
        If the log has few or no rounds like those that the policy would play.
    UserWarning
        If the bounds are not known.

    Notes
    -----
    Each end of an interval is a quantile of a Bayesian bootstrap over the rows and one imaginary
    row. That row has the largest importance weight seen. Its reward is the lowest in `bounds` for
    the lower end, and the highest for the upper end. For 0/1 rewards with equal weights, this gives
    the Clopper–Pearson interval. `ess` is (Σ weight)² / Σ weight².

    The doubly robust estimator fits the bandit's model from its prior, or each arm's mean if there
    is no model, to earlier rows only. It refits up to 11 times, and does not score the first 1% of
    the log.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> log = {"arm": ["A", "B"] * 200, "reward": [0, 1, 0, 0] * 100, "propensity": [0.5] * 400}
    >>> always_b = bb.Bandit(["A", "B"], bb.UCB())
    >>> always_b.retire("A")
    >>> bb.evaluate(always_b, log, bounds=(0, 1)).loc[["snips"]].round(2)
               estimate  lower  upper    ess  rows
    estimator
    snips           0.5   0.44   0.56  200.0   400
    """
    if not hasattr(bandit, "_loop"):
        raise ValueError(f"bandit must be a Bandit, not {type(bandit).__name__}")
    if not is_number(level) or not 0.5 <= level < 1:
        raise ValueError(f"level must be a number from 0.5 to below 1, not {level!r}")
    require_flag("learning", learning)
    require_count("seed", seed, least=0, most=np.inf)
    with Inspection(bandit._loop, posterior=False) as view:
        problem = bandit._loop.problem
        if problem.model.schema.earlier:
            raise ValueError(
                "with lags=, a logged outcome depends on the log's earlier choices, and does not "
                "show what other choices would have earned. Learn the log, and simulate in "
                "Environment.from_model(model, bandit.posterior())."
            )
        if problem.model.arms.region:
            raise ValueError(
                "a bandit with an Interval or a Simplex picks points that no log has played, so it "
                "cannot be evaluated. Build it with the log's values as a list of arms."
            )
        limits = view.loop.limits
        if limits:
            limits.refuse_budget("evaluate")
        problem = problem.admitting(find_newcomers(problem.model.open_inputs, [log]))
        constrained, expires = limits.reads if limits else (), bool(view.rules.silence)
        rounds = read_log(log, problem.model, reward, bounds, constrained, expires)
        leaked = was_learned(rounds, view)
    if leaked:
        warn(
            "the bandit has learned from this log, so it will look better than it is. Evaluate "
            "bandit.as_of(round) on the rows after that round.",
            UserWarning,
        )
    # A copy, so that the live bandit is neither changed nor kept waiting.
    copy, rng = bandit.as_of(view.rounds)._loop, np.random.default_rng(seed)
    if problem.model.open_inputs:
        changing.change_arms(copy, lambda _: problem)
    results, overlap = (_learning if learning else _frozen)(copy, rounds, level, rng)
    trouble = overlap.trouble()
    if trouble:
        warn(trouble, OverlapWarning)
    if rounds.bounds is None:
        warn(f"there are no intervals, because {NO_BOUNDS}.", UserWarning)
    table = pd.DataFrame(list(results.values()), pd.Index(list(results), name="estimator"))
    table.attrs = {"pending": rounds.pending, "logged": float(rounds.rewards.mean())}
    return table


type Results = tuple[dict[str, dict[str, float]], Overlap]


def _frozen(copy: Loop, log: Log, level: float, rng: np.random.Generator) -> Results:
    chances, zeros = frozen_chances(copy, log, rng), np.zeros(len(log))
    weights = chances[log.context, log.arm] / log.propensity
    shares = np.bincount(log.context) @ chances / len(log)
    overlap = Overlap(weights, log.never_played(shares))
    scorer = Scorer(log.bounds, level, overlap.missing)
    kept = rng.random(len(log)) * weights.max() < weights
    start, at_arm, under_policy = predictions(copy, log, chances, rng)
    return {
        "replay": scorer.normalised(np.ones(kept.sum()), log.rewards[kept]),
        "ips": scorer.corrected(weights, log.rewards, zeros, zeros),
        "snips": scorer.normalised(weights, log.rewards),
        "doubly_robust": scorer.corrected(
            weights[start:], log.rewards[start:], at_arm[start:], under_policy[start:]
        ),
    }, overlap


def _learning(copy: Loop, log: Log, level: float, rng: np.random.Generator) -> Results:
    kept, chosen = replay_learning(copy, log, rng)
    shares = np.bincount(chosen, minlength=len(log.labels)) / len(log)
    overlap = Overlap(kept / log.propensity.min(), log.never_played(shares))
    scorer = Scorer(log.bounds, level, overlap.missing)
    return {"replay": scorer.normalised(np.ones(kept.sum()), log.rewards[kept])}, overlap
