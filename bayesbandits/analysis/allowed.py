"""Verdicts for a bandit that has constraints, or whose arms form a continuous region.

A region is the continuous set of inputs that an `Interval` or a `Simplex` lets an arm take. A
verdict names the arm that looks best, and says whether to stop the experiment.
"""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesbandits.analysis.stopping import (
    Stop,
    judge,
    judge_sds,
    refuse_short_expiry,
    require_sound_rule,
)
from bayesbandits.choice.chances import Chance
from bayesbandits.choice.limits import LEAST_FOR_A_RIVAL
from bayesbandits.choice.objectives import searched_names
from bayesbandits.choice.search import Point, Search
from bayesbandits.data.batch import as_columns
from bayesbandits.data.types import Array, Columns
from bayesbandits.inference.base import warn_of_doubt
from bayesbandits.inference.rewards import few_draws, held_draws
from bayesbandits.loop.loop import Loop
from bayesbandits.loop.view import Inspection, View
from bayesbandits.policies.situation import Situation
from bayesbandits.policies.verdict import Verdict

_DRAWS_FOR_A_MEAN, _DRAWS_FOR_A_LOSS = 2000, 400


def judge_allowed(loop: Loop, rule: Stop | None, context: Any, available: Any) -> Verdict:
    """Return a verdict that names the best of the arms that meet the constraints.

    A stopping rule about the best arm is met only if that arm also beats every arm that may yet
    prove to meet the constraints.
    """
    require_sound_rule(loop, rule)
    if rule is not None and rule.sd is not None:
        with Inspection(loop) as view:
            verdict = judge_sds(view, rule.sd)
        if context is None and available is None and not can_name_arm(loop):
            return verdict
        best = judge_allowed(loop, None, context, available)
        return replace(verdict, arm=best.arm, stop=verdict.stop or (best.arm is None and best.stop))
    if loop.limits is None:
        return judge(loop, rule, context, available)
    with Inspection(loop, bool(loop.limits.constraints or loop.problem.model.arms.region)) as view:
        situation, limits = view.request(context, available), loop.limits
        arms = situation._arms
        if arms.region:
            work = partial(_judge_region, view, situation, rule)
            if limits.constraints or available is not None:  # more than the posterior matters
                return work()
            question = "verdict", rule, situation.context, list(arms.labels)
            return deepcopy(view.answers.get(question, 0, work))
        chances = limits.chances(view.exact, situation)
        with loop.locks.selection:
            nameable, rivals = limits.standing(situation, chances)

    def among(kept: Array) -> Verdict:
        if kept.all():
            return judge(loop, rule, context, available)
        return judge(loop, rule, context, arms.take(kept.nonzero()[0]).as_table(view.model.schema))

    if not nameable.any():
        return Verdict(None, not rivals.any())
    verdict = among(nameable)
    if verdict.stop and (rivals & ~nameable).any():
        wider = among(rivals)
        return wider if wider.arm == verdict.arm else Verdict(verdict.arm)
    return verdict


def can_name_arm(loop: Loop) -> bool:
    """Return whether a verdict can name a best arm without being given a context."""
    model, limits = loop.problem.model, loop.limits
    reads = {*model.schema.reward_reads, *(limits.reads if limits else ())}
    return loop.updater.agent.policy._seeks_highest_mean and reads <= model.arms.columns.keys()


def _judge_region(view: View, situation: Situation, rule: Stop | None) -> Verdict:
    if rule is not None and rule.expected_loss is None:
        raise ValueError("no one point of a region is best. Use Stop(expected_loss=).")
    limits = view.loop.limits
    assert limits is not None
    limits.require_inputs(situation)
    warn_of_doubt(view.engine)
    with view.loop.locks.selection:
        limits.ledger.update()
        tried, reached = (limits.within_reach(situation, only) for only in (True, False))

    def best_among(kept: Array, undecided: bool) -> tuple[Search, Point] | None:
        if not kept.any():
            return None
        search, point = best_point(view, situation.take(np.flatnonzero(kept)), undecided)
        return (search, point) if point.is_allowed else None

    found = best_among(tried, False)
    if found is None:
        return Verdict(None, best_among(reached, True) is None)
    search, point = found
    inputs = search.inputs(point)
    label = search.arms.point_label(point.row, inputs)
    if rule is None or rule.expected_loss is None:
        return Verdict(label)
    # Under each draw, the loss is measured from the best point that meets the constraints.
    draws: Any = few_draws(view.engine, _DRAWS_FOR_A_LOSS, view.rng())
    named = view.agent.sign * draws.values(as_columns({**situation.context, **inputs}), 1)[:, 0]
    best = np.array([point.rank for point in limits.best_points(situation, draws)[1]])
    loss = float(draws.weights @ (best - named).clip(0))
    if loss <= rule.expected_loss and view.unsettled:
        refuse_short_expiry(*view.unsettled.census.late)
    return Verdict(label, loss <= rule.expected_loss, loss, rule.expected_loss)


def best_point(view: View, situation: Situation, undecided: bool = False) -> tuple[Search, Point]:
    """Return a `Search` of the region, and the allowed point with the best posterior mean.

    A point is allowed if it meets each constraint with a posterior probability of at least that
    constraint's `chance`. If a constraint has no `chance`, the probability needed is 0.5. With
    `undecided` it is only `LEAST_FOR_A_RIVAL`, so points that may yet prove to meet the constraint
    count too. An equality has no chance of holding exactly, so it is checked at the posterior mean.
    """
    limits, engine = view.loop.limits, view.engine
    assert limits is not None
    known = {*situation._arms.columns, *situation.context}
    usable = [rule for rule in limits.constraints if known >= limits.reads_of(rule)]
    by_mean = [r for r in usable if r._is_equality or not limits.has_uncertain([r])]
    draws = held_draws(engine, _DRAWS_FOR_A_MEAN, view.rng())
    names = (None, *searched_names(view.model, by_mean))

    def means(columns: Columns, n: int) -> list[Array]:
        found = (draws.values(columns, n, name) for name in names)
        return [_mean(values, draws.weights) for values in found]

    costly = [
        partial(
            Chance(engine, rule, view.agent.inspection_seed).slack,
            (rule.chance or LEAST_FOR_A_RIVAL) if undecided else rule._needed,
        )
        for rule in usable
        if rule not in by_mean
    ]
    search = Search(situation._arms, situation.context)
    return search, search.best(limits.objective(by_mean, means, costly))


def _mean(values: Array, weights: Array) -> Array:
    """Return the weighted mean over draws, with no rounding error if all the draws are equal."""
    return values[0] if (values == values[0]).all() else np.tensordot(weights, values, 1)
