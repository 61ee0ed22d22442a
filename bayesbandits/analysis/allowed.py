"""A verdict under constraints, or over a region."""

from typing import Any

from bayesbandits.analysis.stopping import Stop, judge, require_sound_rule
from bayesbandits.data.types import Array
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Look
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict

REGION_POINTS = 451  # among which a region's best point is sought


def judge_allowed(loop: Loop, rule: Stop | None, context: Any, available: Any) -> Verdict:
    """Name the best arm that the limits allow, and stop only if it also beats the undecided."""
    require_sound_rule(loop, rule)
    if loop.limits is None:
        return judge(loop, rule, context, available)
    with Look(loop, posterior=bool(loop.limits.constraints)) as view:
        asked, limits = view.request(context, available), loop.limits
        if asked._arms.region and rule is not None and rule.expected_loss is None:
            raise ValueError("no one point of a region is best. Use Stop(expected_loss=).")
        arms = asked._arms.covering(REGION_POINTS)
        situation = Situation(asked._agent, arms, asked.context)
        chances = limits.chances(view.exact, situation)
        with loop.locks.selection:
            nameable, rivals = limits.standing(situation, chances)

    def among(kept: Array) -> Verdict:
        if kept.all() and not asked._arms.region:
            return judge(loop, rule, context, available)
        return judge(loop, rule, context, arms.take(kept.nonzero()[0]).as_table(view.model.schema))

    if not nameable.any():
        return Verdict(None, not rivals.any())
    verdict = among(nameable)
    if verdict.stop and (rivals & ~nameable).any():
        wider = among(rivals)
        return wider if wider.arm == verdict.arm else Verdict(verdict.arm)
    return verdict
