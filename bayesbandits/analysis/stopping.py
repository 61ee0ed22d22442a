"""Rules for ending an experiment. They only look."""

from dataclasses import dataclass
from math import inf, log
from typing import Any

import numpy as np

from bayesbandits.data.divergence import kl
from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable, require_chance, require_positive, warn
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Look, View
from bayesbandits.policies.base import chance_of_best
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Stop:
    """A stopping rule for `Bandit.verdict`, under any policy. Give one of the first three settings.

    Parameters
    ----------
    p_best : float, optional
        Stop once an arm is best with this posterior probability.
    expected_loss : float, optional
        Stop once an arm's posterior mean shortfall from the best is this small.
    delta : float, optional
        The Chernoff rule (Garivier and Kaufmann, 2016), which ignores the model's priors. Whatever
        the arms' means, and however often you look, it stops on a wrong arm with chance at most
        `delta`. The posterior rules promise that only on average over the prior.
    sigma : float, optional
        For `delta`, the noise's sub-Gaussian scale, as in `UCB`. Without it, rewards must be 0 or
        1. The paper proves no threshold for this case, so it takes one from a mixture martingale.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> counts = {"arm": ["A", "A", "B", "B"], "reward": [1, 0, 1, 0], "n": [120, 880, 100, 900]}
    >>> bandit.learn(counts, count="n")
    >>> bandit.verdict(bb.Stop(p_best=0.95)).stop, bandit.verdict(bb.Stop(expected_loss=1e-3)).stop
    (False, True)
    """

    p_best: float | None = None
    expected_loss: float | None = None
    delta: float | None = None
    sigma: float | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.p_best, self.expected_loss, self.delta)) != 1:
            raise ValueError("Stop needs exactly one of p_best=, expected_loss= and delta=")
        if self.sigma is not None and self.delta is None:
            raise ValueError("sigma= goes only with delta=")
        for name, value in vars(self).items():
            if value is not None:
                (require_chance if name in ("p_best", "delta") else require_positive)(name, value)


def require_rule(rule: Any) -> None:
    if not isinstance(rule, Stop | None):
        raise ValueError(f"a stopping rule must be a Stop, such as Stop(delta=0.05), not {rule!r}")


def judge(loop: Loop, rule: Stop | None, context: Any, available: Any) -> Verdict:
    require_rule(rule)
    with Look(loop, posterior=False) as view:
        policy, situation = view.agent.policy, view.situation(context, available)
        if rule is None and (own := policy._verdict(situation, view.rng())) is not None:
            return own
        if not policy._seeks_highest_mean:
            raise ValueError(f"{type(policy).__name__} does not seek the highest mean reward")
        if rule is not None and rule.delta is not None:
            return _chernoff(view, situation, rule.delta, rule.sigma)
        if rule is None and not view.model.has_posterior:
            return Verdict(situation.labels[_leader(situation.pulls, situation.means)])
    with Look(loop) as view:
        situation = view.situation(context, available)
        if caveat := view.engine.caveat:
            warn(f'{caveat} For a verdict that you can trust, use inference="nuts".')
        rewards = view.engine.reward_posterior(situation.inputs, situation._size, view.rng())
        return _by_posterior(situation, rule, *situation._scores(*rewards))


def _leader(pulls: Array, means: Array) -> int:
    return int(np.where(pulls > 0, means, -inf).argmax())


def _by_posterior(situation: Situation, rule: Any, scores: Array, weights: Array) -> Verdict:
    if rule is not None and rule.p_best is not None:
        chances = chance_of_best(scores, weights)
        chance = chances.item(best := int(chances.argmax()))
        return Verdict(situation.labels[best], chance >= rule.p_best, chance, rule.p_best)
    losses = weights @ (scores.max(1, keepdims=True) - scores)
    loss = losses.item(best := int(losses.argmin()))
    if rule is None:
        return Verdict(situation.labels[best])
    return Verdict(situation.labels[best], loss <= rule.expected_loss, loss, rule.expected_loss)


def _sample_means(view: View, situation: Situation, binary: bool) -> tuple[Array, Array]:
    """Count from the history, as a policy that reads a posterior keeps no statistics."""
    model = view.model
    if view.rules.forgetting or not model.arms.columns.keys() >= set(model.schema.reward_reads):
        raise ValueError("Stop(delta=) needs fixed means, so it takes no forgetting and no context")
    try:
        model.observed_reward()
    except Unsuitable as reason:
        raise ValueError(f"Stop(delta=) does not apply, because {reason}") from None
    rows = view.remembered()[0]
    arms = rows.positions(situation._arms.positions)
    kept = np.flatnonzero(rows.complete(model.schema) & (arms >= 0) & (rows.count > 0))
    rewards = model.observed_rewards(rows, kept) if kept.size else np.empty(0)
    if binary and (odd := rewards[(rewards != 0) & (rewards != 1)]).size:
        raise ValueError(f"a reward is {odd[0]:g}, not 0 or 1, so Stop(delta=) also needs sigma=")
    pulls = np.bincount(arms[kept], rows.count[kept], situation._size)
    totals = np.bincount(arms[kept], rows.count[kept] * rewards, situation._size)
    return pulls, totals / np.maximum(pulls, 1)


def _chernoff(view: View, situation: Situation, delta: float, sigma: float | None) -> Verdict:
    pulls, means = _sample_means(view, situation, binary=sigma is None)
    leader = _leader(pulls, view.agent.sign * means)
    label, others = situation.labels[leader], np.arange(len(pulls)) != leader
    if not others.any() or not pulls.all():
        return Verdict(label, not others.any())
    n, m, rival_n, rival_m = pulls[leader], means[leader], pulls[others], means[others]
    pooled = (n * m + rival_n * rival_m) / (n + rival_n)
    law = ("gaussian", sigma) if sigma else ("bernoulli", 1.0)
    evidence = n * kl(m, pooled, *law) + rival_n * kl(rival_m, pooled, *law)
    level = log(len(rival_n) / delta)
    if sigma is None:
        needed = np.full(len(rival_n), level + log(2 * pulls.sum()))
    else:
        # At an arm's true mean, exp(n kl n / (n + 1)) / sqrt(n + 1) is a supermartingale, and so
        # is the product for two arms. Ville's inequality bounds it for the best and each other.
        needed = (1 + 1 / np.minimum(n, rival_n)) * (level + np.log((n + 1) * (rival_n + 1)) / 2)
    closest = int((evidence - needed).argmin())
    value, threshold = evidence.item(closest), needed.item(closest)
    return Verdict(label, value > threshold, value, threshold)
