"""Stopping rules. They read the posterior or the history, and change nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, log, sqrt
from typing import Any

import numpy as np

from bayesbandits.analysis.arm_table import posterior_columns
from bayesbandits.choice.rules import Rules
from bayesbandits.data.divergence import kl
from bayesbandits.data.rows import Rows
from bayesbandits.data.schema import Schema
from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable, require_chance, require_positive
from bayesbandits.inference.base import warn_of_doubt
from bayesbandits.inference.rewards import held_draws
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection, View
from bayesbandits.policies.base import Policy
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict

_DRAWS_FOR_AN_SD = 10_000


@dataclass(frozen=True, kw_only=True)
class Stop:
    """A stopping rule for `Bandit.verdict`, under any policy. Give one of the first four settings.

    A bandit with `forgetting` refuses every rule, because the rules assume fixed means.

    Parameters
    ----------
    p_best : float, optional
        Stop once an arm is best with this posterior probability.
    expected_loss : float, optional
        Stop once an arm's posterior mean shortfall from the best is this small.
    delta : float, optional
        The Chernoff rule (Garivier and Kaufmann, 2016), which ignores the model's priors. Whatever
        the arms' means, and however often you ask for a verdict, it stops on a wrong arm with
        chance at most `delta`. The rules that use the posterior limit errors only on average over
        the prior.
    sd : dict, optional
        Stop once the posterior sd of each variable named here is this small, in every element.
        Each is a free variable, or a Deterministic that reads no input. The verdict's `value` and
        `threshold` are those of the variable that is furthest from its goal.
    sigma : float, optional
        For `delta`, the noise's sub-Gaussian scale, as in `UCB`. Without `sigma`, rewards must
        be 0 or 1. The paper proves a threshold only for such rewards, so with `sigma` the threshold
        comes from a mixture martingale.

    Notes
    -----
    The Chernoff threshold is the proved one, ln(2 t (K - 1) / delta). With `sigma`, for two arms
    with n and m outcomes, it is (1 + 1 / min(n, m)) ln((K - 1) sqrt((n + 1)(m + 1)) / delta).

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    >>> counts = {"arm": ["A", "A", "B", "B"], "reward": [1, 0, 1, 0], "n": [120, 880, 100, 900]}
    >>> bandit.learn(counts, count="n")
    >>> bandit.verdict(bb.Stop(p_best=0.95)).stop, bandit.verdict(bb.Stop(expected_loss=1e-3)).stop
    (False, True)
    >>> bandit.verdict(bb.Stop(sd={"p": 0.02})).stop
    True
    """

    p_best: float | None = None
    expected_loss: float | None = None
    delta: float | None = None
    sd: Mapping[str, float] | None = field(default=None, hash=False)
    sigma: float | None = None

    def __post_init__(self) -> None:
        rules = self.p_best, self.expected_loss, self.delta, self.sd
        if sum(value is not None for value in rules) != 1:
            raise ValueError("Stop needs exactly one of p_best=, expected_loss=, delta= and sd=")
        if self.sigma is not None and self.delta is None:
            raise ValueError("sigma= goes only with delta=")
        if self.sd is not None:
            if not (isinstance(self.sd, Mapping) and self.sd):
                raise ValueError(
                    f'sd must be a dict by variable, such as {{"threshold": 0.1}}, not {self.sd!r}'
                )
            object.__setattr__(self, "sd", dict(self.sd))
            for name, value in self.sd.items():
                require_positive(f"the sd of {name!r}", value)
        for name, value in vars(self).items():
            if value is not None and name != "sd":
                (require_chance if name in ("p_best", "delta") else require_positive)(name, value)


# Maps a field of `Rules` to the settings of `Stop` whose guarantees it breaks, and the reason.
# "policy" stands for a policy's own stopping rule.
_BROKEN_BY = {
    "delay": (
        ("delta", "policy"),
        "it goes by the outcomes seen, which are all successes. Use Stop(p_best=)",
    ),
    "forgetting": (
        ("delta", "p_best", "expected_loss", "sd"),
        "it needs fixed means, and forgetting makes each verdict a fresh chance to stop wrongly",
    ),
}


def _refuse_pairing(rules: Rules, rule: Stop | None, policy: Policy) -> None:
    if rule is not None:
        kind = next(name for name, value in vars(rule).items() if value is not None)
        name = f"Stop({kind}=)"
    else:
        kind, name = "policy", f"{type(policy).__name__}'s verdict"
    for attribute, (kinds, reason) in _BROKEN_BY.items():
        setting = getattr(rules, attribute)
        if kind in kinds and setting:
            raise ValueError(f"{name} does not hold under {setting!r}: {reason}")


def require_rule(rule: Any) -> None:
    if not isinstance(rule, Stop | None):
        raise ValueError(f"a stopping rule must be a Stop, such as Stop(delta=0.05), not {rule!r}")


def require_sound_rule(loop: Loop, rule: Any) -> None:
    """Raise a ValueError if the stopping rule's guarantee would not hold for this bandit."""
    require_rule(rule)
    if rule is not None:
        _refuse_pairing(loop.rules, rule, loop.updater.agent.policy)
        if rule.sd is None:
            _require_highest_mean(loop.updater.agent.policy)


def judge_sds(view: View, goals: Mapping[str, float]) -> Verdict:
    """Return a verdict that names no arm, and stops if each variable's sd is within its goal."""
    view.program("Stop(sd=)")
    warn_of_doubt(view.engine)
    draws = held_draws(view.engine, _DRAWS_FOR_AN_SD, view.rng())
    sds = {}
    for name, values in draws.named(list(goals), "Stop(sd=)").items():
        variances = draws.weights @ (values - draws.weights @ values) ** 2
        sds[name] = sqrt(np.nan_to_num(variances, nan=inf, posinf=inf).max(initial=0))
    furthest = max(goals, key=lambda name: sds[name] / goals[name])
    sd, goal = sds[furthest], goals[furthest]
    if sd <= goal and view.unsettled:
        refuse_short_expiry(*view.unsettled.census.late)
    return Verdict(None, sd <= goal, sd, goal)


def judge(loop: Loop, rule: Stop | None, context: Any, available: Any) -> Verdict:
    verdict: Verdict | None
    with Inspection(loop, posterior=False, agent=True) as view:
        situation, (rows, _) = view.situation(context, available), view.remembered()
        if rule is not None and rule.delta is not None:
            verdict = _chernoff(view, situation, rows, rule.delta, rule.sigma)
        else:
            verdict = None if rule else _without_posterior(view, situation, rows)
    if verdict is None:
        with Inspection(loop) as view:
            verdict = _by_posterior(view, view.situation(context, available), rule)
    if verdict.stop and view.unsettled:
        refuse_short_expiry(*view.unsettled.census.late)
    return verdict


def refuse_short_expiry(late: int, reported: int) -> None:
    """Raise a ValueError if any outcomes came after their expiry, since more may still come."""
    if late:
        raise ValueError(
            f"{late:,} of the {reported:,} reported outcomes came after their Expiry, so an arm "
            "may lead only because its outcomes come sooner. Play on and ask again, or use a "
            "longer Expiry. If no more are to come, teach history() to a new bandit, and ask that."
        )


def _refuse_partial_expiry(rows: Rows, schema: Schema) -> None:
    """Raise a ValueError if an expired decision lacks one of the model's outcomes.

    That happens if the `Expiry` gives values to assume for only some of the outcomes. A sample mean
    would skip those decisions, and so be biased toward the reported ones.
    """
    expired = np.any([np.zeros(len(rows)), *rows.assumed.values()], 0)
    for name in schema.outcomes:
        if name not in rows.assumed and (expired & ~rows.has(name)).any():
            raise ValueError(
                f"the Expiry gives no {name!r}, so a verdict from sample means would leave out "
                "every decision that expired. Give it one, or use Stop(p_best=)."
            )


def _require_highest_mean(policy: Policy) -> None:
    if not policy._seeks_highest_mean:
        raise ValueError(f"{type(policy).__name__} does not seek the highest mean reward")


def _without_posterior(view: View, situation: Situation, rows: Rows) -> Verdict | None:
    """Return the policy's own verdict or, with no model, name the arm with the best sample mean.

    Return None if the verdict must come from the posterior.
    """
    policy = view.agent.policy
    own = policy._verdict(situation, view.rng())
    if own is not None:
        if own.threshold is not None:
            _refuse_pairing(view.rules, None, policy)
            _refuse_partial_expiry(rows, view.model.schema)
        return own
    _require_highest_mean(policy)
    if view.model.has_posterior:
        return None
    return Verdict(situation.labels[_leader(situation.pulls, situation.means)])


def _leader(pulls: Array, means: Array) -> int:
    return int(np.where(pulls > 0, means, -inf).argmax())


def _by_posterior(view: View, situation: Situation, rule: Any) -> Verdict:
    columns = posterior_columns(view, situation)
    chances, losses = columns["p_best"], columns["expected_loss"]
    if rule is not None and rule.p_best is not None:
        best = int(chances.argmax())
        chance = chances.item(best)
        return Verdict(situation.labels[best], chance >= rule.p_best, chance, rule.p_best)
    best = int(losses.argmin())
    loss = losses.item(best)
    if rule is None:
        return Verdict(situation.labels[best])
    return Verdict(situation.labels[best], loss <= rule.expected_loss, loss, rule.expected_loss)


def _sample_means(
    view: View, situation: Situation, rows: Rows, binary: bool
) -> tuple[Array, Array]:
    """Return each candidate's number of outcomes and its mean reward.

    They are computed from the history, because some policies keep no such statistics.
    """
    model = view.model
    if not model.arms.columns.keys() >= set(model.schema.reward_reads):
        raise ValueError("Stop(delta=) needs fixed means, so it takes no context")
    try:
        model.observed_reward()
    except Unsuitable as reason:
        raise ValueError(f"Stop(delta=) does not apply, because {reason}") from None
    _refuse_partial_expiry(rows, model.schema)
    arms = rows.positions(situation._arms.positions)
    kept = np.flatnonzero(rows.complete(model.schema) & (arms >= 0) & (rows.count > 0))
    rewards = model.observed_rewards(rows, kept) if kept.size else np.empty(0)
    odd = rewards[(rewards != 0) & (rewards != 1)]
    if binary and odd.size:
        raise ValueError(f"a reward is {odd[0]:g}, not 0 or 1, so Stop(delta=) also needs sigma=")
    pulls = np.bincount(arms[kept], rows.count[kept], len(situation))
    totals = np.bincount(arms[kept], rows.count[kept] * rewards, len(situation))
    return pulls, totals / np.maximum(pulls, 1)


def _chernoff(
    view: View, situation: Situation, rows: Rows, delta: float, sigma: float | None
) -> Verdict:
    pulls, means = _sample_means(view, situation, rows, binary=sigma is None)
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
        # is the product for two arms. Ville's inequality bounds that product for the best arm
        # paired with each other arm.
        needed = (1 + 1 / np.minimum(n, rival_n)) * (level + np.log((n + 1) * (rival_n + 1)) / 2)
    closest = int((evidence - needed).argmin())
    value, threshold = evidence.item(closest), needed.item(closest)
    return Verdict(label, value > threshold, value, threshold)
