"""A verdict under constraints, or over a region."""

from typing import Any

from bayesbandits.analysis.stopping import Stop, judge, require_rule
from bayesbandits.errors import NoArmError
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Look
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict

REGION_POINTS = 451  # among which a region's best point is sought


def judge_allowed(loop: Loop, rule: Stop | None, context: Any, available: Any) -> Verdict:
    """Judge the arms that the constraints allow. With none, the verdict is to stop with none."""
    require_rule(rule)
    if loop.limits is None:
        return judge(loop, rule, context, available)
    with Look(loop, posterior=False) as view:
        asked = view.request(context, available)
        if asked._arms.region and rule is not None and rule.expected_loss is None:
            raise ValueError("no one point of a region is best. Use Stop(expected_loss=).")
        arms = asked._arms.covering(REGION_POINTS)
        try:
            allowed = loop.limits.nameable(Situation(asked._agent, arms, asked.context))
        except NoArmError:
            return Verdict(None, True)
    if asked._arms.region or not allowed.all():
        available = arms.take(allowed.nonzero()[0]).as_table(view.model.schema)
    return judge(loop, rule, context, available)
